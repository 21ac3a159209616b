//! This pass removes the initial contents of a loop's state where the loop overwrites them unseen.
//!
//! A loop that collects one slice in each iteration starts from a `fill`, whose stores are dead.
//! That state instead starts from a scatter of no elements and without defaults, which only
//! allocates.

use accel_ir::build::BlockBuilder;
use accel_ir::error::Site;
use accel_ir::poly::SizeForms;
use accel_ir::{
    ArrayId, Block, Control, Dataflow, Flow, HostStmt, Instr, Kind, Op, Program, Requirement, Rule,
    Signature, SizeDef, SizeId, SizeOp, columns_of, sizes_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::updates::{Start, Update};
use crate::analysis::Extents;

/// Leaves each state that its loop overwrites uninitialised. Returns whether there was any, in
/// which case the program has sizes that `extents` lacks, and must be simplified again.
pub(crate) fn drop_overwritten_states(program: &mut Program, extents: &Extents) -> bool {
    let known = program.signature.size_count;
    block(&mut program.body, extents, &mut program.signature, &mut FxHashMap::default());
    program.signature.size_count > known
}

fn block(
    body: &mut Vec<Instr>,
    extents: &Extents,
    signature: &mut Signature,
    generated: &mut FxHashMap<ArrayId, Site>,
) {
    for mut instr in std::mem::take(body) {
        match &mut instr {
            Instr::Work(op) if op.kind == (Kind::Generate { barrier: false }) => {
                generated.extend(op.results.iter().map(|&array| (array, op.site)));
            }
            Instr::Control(control) => {
                let overwritten = overwritten_columns(control, extents);
                control
                    .blocks
                    .iter_mut()
                    .for_each(|own| block(&mut own.body, extents, signature, generated));
                let columns = control.init.iter_mut().flat_map(|port| &mut port.columns);
                for (column, _) in columns.zip(overwritten).filter(|&(_, is_dead)| is_dead) {
                    let Some(&site) = generated.get(column) else { continue };
                    let array = signature.arrays[*column].clone();
                    let mut out = BlockBuilder { signature, site, body: Vec::new() };
                    *column = out.allocate(&array.shape, &[array.ty])[0].id;
                    body.append(&mut out.body);
                }
            }
            _ => {}
        }
        body.push(instr);
    }
}

/// For each column of a counted loop's state, whether the loop writes all of it and reads none.
///
/// The host checks that each update is in bounds. So if there are as many iterations as slices, and
/// no two of them update the same slice, then every slice is updated.
fn overwritten_columns(control: &Control, extents: &Extents) -> Vec<bool> {
    let Flow::For(count) = control.flow else { return Vec::new() };
    let step = &control.blocks[0];
    let (flow, slopes) = (Dataflow::of(&step.body, &step.yields), slopes(step));
    let equal = checked_extents(step, extents);
    let mut yielded = FxHashMap::<ArrayId, usize>::default();
    columns_of(&step.yields).for_each(|array| *yielded.entry(array).or_default() += 1);
    let is_overwritten = |shape: &[SizeId], current: ArrayId, next: ArrayId| {
        let at = flow.producer(next)?;
        let update = Update::of(flow.op(at)?, extents, &equal)?;
        let Start::Size(start) = update.start else { return None };
        let targets = update.scatter.defaults.iter().zip(&update.op.results);
        let mut is_read = false;
        update.op.element.each_op(|op| is_read |= op == Op::Read(current));
        let is_unseen = targets.filter(|(own, _)| **own == current).eq([(&current, &next)])
            && !is_read
            && flow.users(current) == [at]
            && flow.users(next) == [step.body.len()]
            && yielded[&next] == 1;
        let is_covered = extents.form(update.op.space[update.axis]).as_constant() == Some(1)
            && extents.form(shape[update.axis]) == extents.form(count)
            && matches!(slopes.get(&start), Some(Some(-1 | 1)));
        Some(is_unseen && is_covered)
    };
    let shapes = control.init.iter().flat_map(|port| port.columns.iter().map(|_| &port.shape));
    let columns = columns_of(&step.params[1..]).zip(columns_of(&step.yields));
    (shapes.zip(columns))
        .map(|(shape, (current, next))| is_overwritten(shape, current, next) == Some(true))
        .collect()
}

/// The extents of targets and of their blocks that a step checks to be equal.
fn checked_extents(step: &Block, extents: &Extents) -> Vec<[SizeId; 2]> {
    let mut equal = Vec::new();
    for instr in &step.body {
        if let Instr::Host(HostStmt::Require(Requirement { rule, operands, .. })) = instr
            && let Rule::EqualBeside(axis) = *rule
        {
            let (target, block) = operands.split_at(operands.len() / 2);
            let others = (0..target.len()).filter(|&k| k != axis);
            equal.extend(others.map(|k| [target[k], block[k]].map(|n| extents.canonical(n))));
        }
    }
    equal.retain(|[a, b]| a != b);
    equal
}

/// For each size that a counted loop's step defines, by how much it grows from one iteration to the
/// next, if that is a known constant.
fn slopes(step: &Block) -> FxHashMap<SizeId, Option<i64>> {
    let mut slopes = FxHashMap::from_iter(sizes_of(&step.params).map(|size| (size, None)));
    let mut varying = FxHashSet::from_iter(columns_of(&step.params));
    for instr in &step.body {
        let of = |size| slopes.get(&size).copied().unwrap_or(Some(0i64));
        let slope = match *instr {
            Instr::Host(HostStmt::Size(_, def)) => match def {
                SizeDef::Const(_) => Some(0),
                SizeDef::Read(array) if array == step.params[0].columns[0] => Some(1),
                SizeDef::Read(array) => (!varying.contains(&array)).then_some(0),
                SizeDef::Binary(op, a, b, _) => of(a).zip(of(b)).and_then(|(a, b)| match op {
                    SizeOp::Add | SizeOp::WrappingAdd => a.checked_add(b),
                    SizeOp::Sub | SizeOp::WrappingSub => a.checked_sub(b),
                    _ => ([a, b] == [0, 0]).then_some(0),
                }),
            },
            _ => None,
        };
        slopes.extend(instr.new_sizes().into_iter().map(|size| (size, slope)));
        varying.extend(instr.results());
    }
    slopes
}

#[cfg(test)]
mod tests {
    use accel_ir::{Instr, Kind, Program};

    use crate::testing::*;

    type V = Acc<f32, Dim1>;
    type K = Acc<i64, Dim0>;

    fn is_dropped(count: usize, step: impl Fn(K, V) -> V) -> bool {
        let mut program: Program = traced(afor(count, step, fill([8], 0.0)));
        program = crate::counters::compute_sizes_on_host(program);
        let extents = super::super::simplify(&mut program);
        let has_changed = super::drop_overwritten_states(&mut program, &extents);
        let allocates =
            |instr: &Instr| matches!(instr, Instr::Work(op) if matches!(op.kind, Kind::Scatter(_)));
        assert_eq!(program.body.iter().any(allocates), has_changed);
        has_changed
    }

    #[test]
    fn a_loop_may_collect_what_another_has_collected() {
        let xs = use_(Array::from_vec([4, 2], vec![0.0f32; 8]).unwrap());
        let blank = fill(xs.shape(), 7.0f32);
        let copy = |xs: Acc<f32, Dim2>| {
            let step = |k: K, ys: Acc<f32, Dim2>| {
                ys.update(0, &k, xs.index_axis(0, &k).sin().replicate(0, 1))
            };
            afor(blank.extent(0), step, &blank)
        };
        check(&planned(copy(copy(xs))), &["!7.0"]);
    }

    #[test]
    fn a_state_is_dead_only_if_every_slice_is_written_and_none_is_read() {
        let one = || fill([1], 1.0f32);
        assert!(is_dropped(8, |k, xs| xs.update(0, k, one())));
        assert!(is_dropped(8, |k, xs| xs.update(0, 7 - k, one())));
        assert!(!is_dropped(7, |k, xs| xs.update(0, k, one())));
        assert!(!is_dropped(8, |k, xs| xs.update(0, k / 2, one())));
        assert!(!is_dropped(8, |k, xs| xs.update(0, &k - &k, one())));
        assert!(!is_dropped(8, |k, xs| xs.update(0, k, fill([0], 1.0f32))));
        assert!(!is_dropped(8, |k, xs| xs.update(0, k, one().map(|x| x + xs.at([3])))));
        assert!(!is_dropped(8, |k, xs| xs.update(0, k, xs.sum().flatten())));
    }
}
