//! This module classifies how the points of a kernel write each of its columns, by inspecting the
//! indices of its stores.

use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{ArrayId, Binary, Loop, Op, Region, Sink, Stmt, Store, Type, Value};
use rustc_hash::FxHashMap;

use super::Output;
use crate::analysis::fieldwise;
use crate::kernel::Kernel;

fn each_store<'a>(region: &'a Region, mut visit: impl FnMut(&'a Store)) {
    region.each_stmt(&mut |stmt, _| {
        if let Stmt::Store(store) = stmt {
            visit(store);
        }
    });
}

/// Records how one store writes a column. If two stores disagree, the column counts as scattered.
fn record(found: &mut FxHashMap<ArrayId, Output>, array: ArrayId, output: Output) {
    let known = found.entry(array).or_insert(output);
    if *known != output {
        *known = Output::Scattered;
    }
}

/// Classifies the stored columns, for parts that hold whole rows. A column that is never stored is
/// left out.
pub(super) fn of_rows(kernel: &Kernel, outer: &Loop) -> FxHashMap<ArrayId, Output> {
    let of_slices = kernel.writes.iter().filter(|_| kernel.pipeline.is_some());
    let mut found = FxHashMap::from_iter(of_slices.map(|write| (write.array, Output::Own)));
    each_store(&outer.body, |store| {
        let is_own = store.index.starts_with(&outer.body.params)
            && kernel
                .writes
                .iter()
                .any(|w| w.array == store.array && w.shape.starts_with(&kernel.outer));
        record(&mut found, store.array, if is_own { Output::Own } else { Output::Scattered });
    });
    found
}

/// Classifies the columns that the inner loop stores, for parts of that loop. Also returns whether
/// a part needs the prefix of the earlier parts.
pub(super) fn of_steps(
    kernel: &Kernel,
    outer: &Loop,
    nest: &Loop,
) -> (FxHashMap<ArrayId, Output>, bool) {
    let (values, space, rank) = (&kernel.code.values, kernel.space(), nest.extents.len());
    let sweep = if let Sink::Scan { sweep, .. } = &nest.sink { Some(sweep) } else { None };
    let scanned = sweep.map_or(&[][..], |sweep| &sweep.params[rank..][..2 * nest.results.len()]);
    let ops = fieldwise(&nest.operator, values).unwrap_or_default();
    let counts = |k: usize| {
        let def = &values[nest.body.yields[k]];
        (def.op, def.ty, ops.get(k)) == (Op::Cast, Type::I64, Some(&Binary::Add))
            && values[def.args[0]].ty == Type::Bool
    };
    let (mut found, mut forms, mut places) = (FxHashMap::default(), Forms::default(), 0);
    for region in [&nest.body].into_iter().chain(sweep) {
        let axes = &region.params[..rank];
        let mut is_mirrored = |at: Value| {
            let last = Poly::from(Atom::Size(space[space.len() - 1])).minus(&1.into());
            last.and_then(|last| last.minus(&Atom::Value(axes[0]).into()))
                == Some(forms.of(values, at))
        };
        each_store(region, |store| {
            let Some(write) = kernel.writes.iter().find(|write| write.array == store.array) else {
                return;
            };
            let within =
                store.index.strip_prefix(&outer.body.params[..]).filter(|_| write.shape == space);
            let before = &scanned[scanned.len() / 2..];
            // Only a filter scatters to a running count without a default.
            let field = before.iter().position(|&place| store.index[..] == [place]);
            let field =
                field.filter(|&k| counts(k) && write.default.is_none() && kernel.outer.is_empty());
            let output = match (within, field) {
                (Some(index), _) if index == axes => Output::Own,
                (Some(&[at]), _) if is_mirrored(at) => Output::Mirrored,
                (_, Some(field)) => Output::Compacted(field),
                _ => Output::Scattered,
            };
            places += usize::from(matches!(output, Output::Compacted(_)));
            record(&mut found, store.array, output);
        });
    }
    let mut uses = 0;
    if let Some(sweep) = sweep {
        sweep.each_use(values, &mut |value| uses += usize::from(scanned.contains(&value)));
    }
    // A scan does not group its total as a fold would, but that affects only floats.
    let is_exact = kernel.element.iter().all(|ty| ty.is_int() || *ty == Type::Bool);
    let needs_prefix = sweep.is_some() && (uses > places || !is_exact);
    for output in
        found.values_mut().filter(|output| needs_prefix && matches!(output, Output::Compacted(_)))
    {
        *output = Output::Scattered;
    }
    (found, needs_prefix)
}
