//! This module makes a pipeline of straight-line code: of kernels that share their first axis, and
//! that read each other's results only within their own *slice* along it.
//!
//! Slices are then independent. All the stages can run on one slice while it stays on chip,
//! whatever they fold, scan or gather within it, and the fused kernel can be cut between any two
//! slices.

use std::collections::BTreeSet;

use accel_ir::{ArrayId, Signature, SizeId, Work};
use rustc_hash::FxHashMap;

use super::{Access, Pipeline, Stage};
use crate::kernel::{Kernel, Nesting, Operand};

/// More stages, or more statements in all of them, would take long to compile.
const MAX_STAGES: usize = 12;
const MAX_STATEMENTS: usize = 1024;

/// The kernel that runs all of `parts` on one slice after another, and stores only `outputs`.
/// Returns `None` unless a stage folds or scans, and one stage has the axes of all the others.
pub(crate) fn fuse_slices(
    parts: &[&Kernel],
    outputs: &[ArrayId],
    signature: &Signature,
) -> Option<Kernel> {
    let kernels = Vec::from_iter(parts.iter().flat_map(|part| part.stages()));
    let space = kernels.iter().map(|kernel| kernel.space()).max_by_key(Vec::len)?;
    let (&extent, within) = space.split_first().filter(|(_, within)| !within.is_empty())?;
    let is_sliced = |kernel: &&Kernel| {
        let is_plain =
            |write: &Operand| write.shape.first() == Some(&extent) && write.default.is_none();
        kernel.outer.first() == Some(&extent)
            && is_among(&kernel.space(), &space)
            && kernel.writes.iter().all(is_plain)
    };
    let statements: usize = kernels.iter().map(|kernel| kernel.statement_count).sum();
    let fits = kernels.len() <= MAX_STAGES && statements <= MAX_STATEMENTS;
    let cooperates = kernels.iter().any(|kernel| kernel.inner.is_some());
    (fits && cooperates && kernels.iter().all(is_sliced)).then_some(())?;

    let writes = kernels.iter().flat_map(|kernel| &kernel.writes);
    let columns: FxHashMap<_, _> = writes.map(|write| (write.array, write.clone())).collect();
    let stage = |&kernel: &&Kernel| {
        let stage = Stage::of(kernel.clone(), &columns, None, &Default::default())?;
        stage.accesses.iter().all(stays_in_slice).then_some(stage)
    };
    let stages = kernels.iter().map(stage).collect::<Option<_>>()?;

    let mut seen = BTreeSet::new();
    let reads = kernels.iter().flat_map(|kernel| &kernel.reads);
    let reads = reads.filter(|read| !columns.contains_key(&read.array) && seen.insert(read.array));
    let reads = Vec::from_iter(reads.cloned());
    let writes = Vec::from_iter(outputs.iter().map(|array| columns[array].clone()));
    let sizes = kernels.iter().flat_map(|kernel| kernel.sizes());
    let sizes = BTreeSet::from_iter(sizes.chain(reads.iter().flat_map(|read| read.shape.clone())));
    let pipeline = Pipeline {
        stages,
        outputs: outputs.to_vec(),
        columns,
        sizes: Vec::from_iter(sizes),
        ..Pipeline::default()
    };
    Some(Kernel {
        inner: Some(within.to_vec()),
        nesting: Some(Nesting { depth: 1, rank: space.len(), length: None }),
        unfused: parts.iter().copied().cloned().collect(),
        ..pipeline.into_kernel(&[extent], [reads, writes], signature)
    })
}

/// Whether each of `extents` has an axis of its own in `space`.
fn is_among(extents: &[SizeId], space: &[SizeId]) -> bool {
    let count = |shape: &[SizeId], size| shape.iter().filter(|&own| own == size).count();
    extents.iter().all(|size| count(extents, size) <= count(space, size))
}

fn stays_in_slice(access: &Access) -> bool {
    let first = access.index[0].as_ref();
    first.is_some_and(|near| near.axis == 0 && near.is_own() && near.bounds.is_empty())
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    type M = Acc<f32, Dim2>;

    /// For each kernel of a program over a matrix, its stages if it is a pipeline, and otherwise 0.
    fn stages(program: impl Fn(M) -> M) -> Vec<usize> {
        let plan = planned(program(use_(Matrix::from_vec([2, 2], vec![0.0; 4]).unwrap())));
        let work = plan.work().into_iter();
        work.map(|kernel| kernel.pipeline.as_ref().map_or(0, |own| own.stages.len())).collect()
    }

    fn normalised(m: M) -> M {
        &m / m.sum().replicate(1, m.extent(1))
    }

    #[test]
    fn folds_and_scans_of_rows_mix() {
        assert_eq!(stages(|m| normalised(m).scanl1(Exp::max)), [2]);
        assert_eq!(stages(|m| normalised(m.scanr1(Exp::max)).scanl1(Exp::min)), [3]);
    }

    #[test]
    fn a_read_of_another_slice_ends_a_pipeline() {
        assert_eq!(stages(|m| normalised(m.scanl1(Exp::max).reverse(0))), [0, 0]);
    }

    #[test]
    fn a_stored_array_ends_a_pipeline() {
        assert_eq!(stages(|m| normalised(m).compute().scanl1(Exp::max)), [0, 0]);
    }
}
