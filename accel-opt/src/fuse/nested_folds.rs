//! This module merges a fold of folds, as in `terms.sum().sum()`, into one fold over the axes of
//! both, if that is a contraction. A convolution then sums over its channels and its taps in one
//! tiled loop.

use accel_ir::builder::{Builder, Copier, Plain, Runs};
use accel_ir::{ArrayId, Binary, Code, Kind, Loop, Op, Region, Stmt, Type, Value, Work};

use super::Unit;
use crate::analysis::fieldwise;
use crate::kernel::{Kernel, Purpose};

/// The kernel that folds all the elements of `first`, whose results only `second` folds.
pub(super) fn merged(
    unit: &Unit<'_>,
    first: &Kernel,
    second: &Kernel,
    kept: &[ArrayId],
) -> Option<Kernel> {
    let is_chain = first.outer == second.space() && second.purpose == Purpose::Fold;
    (is_chain && kept.is_empty() && first.purpose == Purpose::Fold && second.outer.len() > 1)
        .then_some(())?;
    let op = unit.op(unit.producers[&first.writes[0].array]);
    let Kind::Fold(fold) = &op.kind else { return None };
    let (_, nest, _) = second.code.body.first_loop()?.body.split_at_loop()?;
    let operations = fieldwise(&nest.operator, &second.code.values)?;
    // A seed enters once for each inner fold, so it must be the zero of a sum.
    let is_zero = |seed: &Code| {
        seed.body.yields.iter().all(|&value| seed.values[value].op == Op::Const(0))
            && operations.iter().all(|&operation| operation == Binary::Add)
    };
    let suits = first.results() == op.results
        && first.element.len() == op.results.len()
        && fieldwise(&fold.operator.body, &fold.operator.values).as_ref() == Some(&operations)
        && fold.seed.as_ref().is_none_or(is_zero)
        && only_reads(second, &op.results);
    suits.then_some(())?;

    let code = merged_code(&first.code, &second.code, fold.seed.is_some())?;
    let writes = Vec::from_iter(second.writes.iter().map(|write| (write.array, write.default)));
    let sites = [&first.sites[..], &second.sites].concat();
    let is_input = |array| !unit.producers.contains_key(&array);
    let kernel = Kernel::new(code, &writes, sites, unit.signature, is_input);
    let reads_first = kernel.reads().iter().any(|array| op.results.contains(array));
    (!reads_first && kernel.layout().contraction.is_some()).then_some(kernel)
}

/// Whether the inner loop of a fold does nothing but read `columns`, each at its own index.
fn only_reads(fold: &Kernel, columns: &[ArrayId]) -> bool {
    let Some(outer) = fold.code.body.first_loop() else { return false };
    let Some(Loop { body, .. }) = outer.body.first_loop() else { return false };
    let index = [&outer.body.params[..], &body.params].concat();
    let is_read = |(&value, &column): (&Value, &ArrayId)| {
        let def = &fold.code.values[value];
        def.op == Op::Read(column) && def.args[..] == index
    };
    body.yields.len() == columns.len()
        && body.yields.iter().zip(columns).all(is_read)
        && !body.stmts.iter().any(Stmt::writes)
}

fn merged_code(first: &Code, second: &Code, adds_zero: bool) -> Option<Code> {
    let (mut out, _) = Builder::new(&[]);
    let (mut inner, mut outer) = (Copier::new(&first.values), Copier::new(&second.values));
    let (hoisted, terms, _) = first.body.split_at_loop()?;
    inner.stmts(&mut out, &mut Plain, hoisted);
    let (hoisted, rows, _) = second.body.split_at_loop()?;
    outer.stmts(&mut out, &mut Plain, hoisted);
    let [(before_terms, taps, _), (before, steps, after)] =
        [terms.body.split_at_loop()?, rows.body.split_at_loop()?];
    let axes = |region: &Region| vec![Type::I64; region.params.len()];

    let row = out.open(Runs::Repeatedly, &axes(&rows.body));
    outer.bind(&rows.body.params, &row);
    outer.stmts(&mut out, &mut Plain, before);
    let index = out.open(Runs::Repeatedly, &[axes(&steps.body), axes(&taps.body)].concat());
    let (step, tap) = index.split_at(steps.extents.len());
    inner.bind(&terms.body.params, &[&row, step].concat());
    inner.stmts(&mut out, &mut Plain, before_terms);
    let element = inner.region(&mut out, &mut Plain, &taps.body, tap);
    let body = out.close(element);

    let mut extents: Vec<Value> = outer.translate(&mut out, &mut Plain, &steps.extents);
    extents.extend(inner.translate::<Vec<_>>(&mut out, &mut Plain, &taps.extents));
    let operator = outer.whole(&mut out, &mut Plain, &steps.operator, |_, _, _| {});
    let mut totals = out.nest(Loop { extents, body, operator, ..Loop::default() });
    // Adding the zero turns a sum of negative zeros into a positive one.
    for total in totals.iter_mut().filter(|_| adds_zero) {
        let zero = out.constant(out.values()[*total].ty, 0);
        *total = out.binary(Binary::Add, zero, *total);
    }
    outer.bind(&steps.results, &totals);
    outer.stmts(&mut out, &mut Plain, after);
    let body = out.close(Vec::new());
    let extents = outer.translate(&mut out, &mut Plain, &rows.extents);
    out.nest(Loop { extents, body, ..Loop::default() });
    Some(out.finish(Vec::new()))
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn terms() -> Acc<f32, Dim4> {
        let cube = || use_(Array::from_vec([2, 2, 2], vec![0.0f32; 8]).unwrap());
        let (x, w) = (cube(), cube());
        x.replicate(1, w.extent(0)) * w.replicate(0, x.extent(0))
    }

    #[test]
    fn a_contraction_over_two_axes_is_one_fold() {
        for plan in [planned(terms().sum().sum()), planned(terms().maximum().maximum())] {
            let [kernel] = plan.work()[..] else { panic!("{plan}") };
            assert!(kernel.layout().contraction.is_some() && kernel.unfused.is_empty(), "{plan}");
        }
    }

    #[test]
    fn other_operators_and_seeds_keep_both_folds() {
        let seeded = terms().fold(|a, b| a + b, 1.0).sum();
        for plan in
            [planned(terms().sum().maximum()), planned(seeded), planned(terms().sum().abs().sum())]
        {
            assert_eq!(plan.work()[0].stages().len(), 2, "{plan}");
        }
    }
}
