//! This pass applies CSE to folds, so that equal folds keep one accumulator and read their input
//! once. It does the same for sorts that are repeated often.
//!
//! It numbers the generates and scans of a block by value too, since equal folds may read equal
//! arrays that were traced apart. It does not merge those: within a kernel the builder's CSE does
//! that, and across kernels a shared array might have to be stored.

use std::collections::hash_map::Entry;

use accel_ir::builder::Builder;
use accel_ir::error::Site;
use accel_ir::{ArrayId, ArrayOp, Def, Instr, Kind, Op, Program, Signature, Type};
use rustc_hash::FxHashMap;

/// This many equal sorts stay apart, since each may select its own few ranks faster than one sort
/// finds them all.
const SEPARATE_SORTS: usize = 4;

/// Replaces each fold that repeats an earlier one of its block by a view of the earlier results.
pub(crate) fn share_folds(program: &mut Program) {
    if block(&mut program.body, &program.signature) {
        super::remove_dead_columns(program);
    }
}

/// Returns whether any fold or sort was replaced.
fn block(body: &mut [Instr], signature: &Signature) -> bool {
    let mut sorts = FxHashMap::<_, Vec<Vec<ArrayId>>>::default();
    let is_fold = |op: &ArrayOp| matches!(op.kind, Kind::Fold(_));
    let folds = body.iter().filter(|instr| matches!(instr, Instr::Work(op) if is_fold(op))).count();
    let mut representatives = FxHashMap::<ArrayId, ArrayId>::default();
    let (mut known, mut has_changed) = (FxHashMap::default(), false);
    let anywhere = Site::here("");
    for instr in body {
        let op = match instr {
            Instr::Work(op) if folds > 1 => op,
            Instr::Control(control) => {
                control
                    .blocks
                    .iter_mut()
                    .for_each(|inner| has_changed |= block(&mut inner.body, signature));
                continue;
            }
            Instr::Sort(sort) => {
                let source = |array| *representatives.get(array).unwrap_or(array);
                let key = (Vec::from_iter(sort.sources.iter().map(source)), sort.keys, sort.hashed);
                let earlier = sorts.entry(key).or_default();
                if let Some(shared) = earlier.get(SEPARATE_SORTS - 1) {
                    *instr =
                        Instr::Work(Box::new(view_of(shared, sort.site, &sort.results, signature)));
                    has_changed = true;
                } else {
                    earlier.push(sort.results.clone());
                }
                continue;
            }
            _ => continue,
        };
        if !matches!(op.kind, Kind::Fold(_) | Kind::Scan(_) | Kind::Generate { barrier: false }) {
            continue;
        }
        let mut key = ArrayOp::clone(op);
        key.codes_mut().for_each(|code| code.rename_reads(&representatives));
        // Equal checks fail together, and the first is reported. So segments that several
        // operations share are validated once.
        for def in key.codes_mut().flat_map(|code| code.values.items_mut()) {
            if let Op::Fail(check) = &mut def.op {
                check.site = anywhere;
            }
        }
        match known.entry((key.space, key.element, key.kind)) {
            Entry::Vacant(entry) => _ = entry.insert(key.results),
            Entry::Occupied(earlier) => {
                representatives.extend(op.results.iter().zip(earlier.get()));
                if is_fold(op) {
                    **op = view_of(earlier.get(), op.site, &op.results, signature);
                    has_changed = true;
                }
            }
        }
    }
    has_changed
}

/// A generate that defines `results` by reading `sources`.
fn view_of(sources: &[ArrayId], site: Site, results: &[ArrayId], signature: &Signature) -> ArrayOp {
    let space = signature.arrays[results[0]].shape.clone();
    let (mut out, index) = Builder::new(&vec![Type::I64; space.len()]);
    let read = |&source: &ArrayId| {
        out.push(Def::new(signature.arrays[source].ty, Op::Read(source), &index))
    };
    let yields = sources.iter().map(read).collect();
    ArrayOp {
        site,
        space,
        element: out.finish(yields),
        kind: Kind::Generate { barrier: false },
        results: results.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn segments_are_validated_once() {
        let (numbers, xs) = (input::<i32>(), input::<f32>());
        for segments in [Segments::offsets(&numbers), Segments::lengths(&numbers)] {
            let sums = xs.fold_seg(|a, b| a + b, 0.0, segments.clone());
            let plan = planned((sums, xs.fold_seg(Exp::max, 0.0, segments)));
            // The checks are folded into a `u32`.
            let fields = plan.work().into_iter().flat_map(|kernel| kernel.element.clone());
            assert_eq!(fields.filter(|&ty| ty == accel_ir::Type::U32).count(), 1, "{plan}");
        }
    }

    fn accumulators(results: impl Arrays) -> usize {
        planned(results).work().iter().map(|kernel| kernel.element.len()).sum()
    }

    #[test]
    fn equal_folds_keep_one_accumulator() {
        let xs = input::<f32>();
        assert_eq!(accumulators((xs.sum(), xs.sum())), 1);
        assert_eq!(accumulators(xs.sin().sum() + xs.sin().mean()), 1);
    }

    #[test]
    fn folds_that_differ_in_any_part_stay() {
        let xs = input::<f32>();
        assert_eq!(accumulators((xs.sum(), xs.product(), xs.sin().sum())), 3);
        assert_eq!(accumulators((xs.sum(), xs.fold(|a, b| a + b, 1.0))), 2);
        assert_eq!(accumulators((xs.sum(), input::<f32>().sum())), 2);
    }
}
