//! This module decides how a kernel is run in parts: on several devices at once, or piece by piece
//! on a device that cannot hold all of it. Nothing here touches a device; the runtime carries out
//! these decisions.
//!
//! There are two levels of parts:
//!
//! - A *shard* is the points that one member of a device group runs. `shards` derives them from
//!   shapes alone.
//! - A *chunk* is one launch within a shard. `chunking` chooses `chunks` that fit the device's
//!   memory.
//!
//! Chunk sizes depend on free memory, so results must be bit-identical for any chunking. The chunks
//! of a shard therefore group operands exactly as a single launch would. `derive` makes the forms
//! of a kernel that run the parts and combine their results.

mod aliases;
mod chunking;
mod chunks;
mod derive;
mod describe;
mod form;
mod names;
mod outputs;
mod shards;
mod subarrays;

pub use chunking::{Budget, Candidate, Shortfall, cut};
pub use chunks::{Chunk, Chunks};
pub use derive::{Combiner, InnerForms, ShardedScan, Split};
pub use describe::{describe, out_of_memory};
pub use form::{Form, Output, SizedForm};
pub use shards::{Axis, Shards, shard};
pub use subarrays::Subarray;

/// A buffer that holds a window starts at a multiple of this many elements, and a shard starts at a
/// multiple of this many points. Both are then aligned for any tile.
pub const WINDOW_ALIGNMENT: u64 = 32;

/// Where a compiled kernel may be cut without changing how it groups operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CutUnits {
    /// Ranges of the outer loop start at multiples of this.
    pub outer: u64,
    /// If the inner loop may be cut, the number of points in a leaf. A fold combines its leaves in
    /// a binary tree, in which each aligned run of a power of two of leaves is a node.
    pub inner: Option<u64>,
    /// The size of the state that a scan of one row carries from leaf to leaf.
    pub carry_bytes: u64,
    /// Whether each range of the outer loop must be a box: one index along some axes, a range along
    /// the next, and all of the rest. `outer` must then be 1.
    pub in_boxes: bool,
}

impl CutUnits {
    /// The units of a kernel that takes only whole rows.
    pub fn of_rows(outer: u64) -> CutUnits {
        CutUnits { outer: outer.max(1), inner: None, carry_bytes: 0, in_boxes: false }
    }
}

#[cfg(test)]
mod tests {
    use accel_ir::Sizes;

    use super::*;
    use crate::kernel::Kernel;
    use crate::testing::*;

    const LEN: u64 = 1 << 16;
    const UNITS: CutUnits =
        CutUnits { outer: 32, inner: Some(256), carry_bytes: 0, in_boxes: false };

    /// The last kernel of a plan, and sizes that are all `LEN`.
    fn last_kernel(results: impl Arrays) -> (Kernel, Sizes) {
        let plan = planned(results);
        (plan.work().pop().unwrap().clone(), Sizes::filled(plan.signature.size_count, LEN as i64))
    }

    fn described(results: impl Arrays) -> String {
        let (kernel, sizes) = last_kernel(results);
        describe(&kernel, &sizes)
    }

    fn blurred() -> Acc<f32, Dim1> {
        input::<f32>().stencil(|w| w.at([-1]) + w.at([1]), Boundary::Clamp)
    }

    /// Cuts a whole map into chunks that fit `room` bytes.
    fn chunked(map: impl Arrays, room: u64) -> Result<Vec<Chunk>, Shortfall> {
        let (kernel, sizes) = last_kernel(map);
        let (split, whole) = (Split::of(&kernel, sizes.len()), [kernel.whole(&sizes)]);
        let sized = SizedForm { form: &split.rows, sizes: &sizes, scalar: &|_| None };
        let candidates = [Candidate { sized, units: UNITS, is_by_rows: None }];
        let budget = Budget { room, chunk: room, prefers_chunks: false };
        let chunks = Vec::from_iter(cut(&candidates, &whole, budget)?.1.iter());
        assert!(chunks.iter().all(|chunk| sized.bytes(&chunk.part) <= room));
        Ok(chunks)
    }

    #[test]
    fn inputs_are_cut_as_their_reads_allow() {
        check(&described(input::<f32>().sin()), &["a0 is cut,", "is concatenated"]);
        check(&described(blurred()), &["a0 is cut with a halo of 2 elements"]);
        check(&described(input::<f32>().gather(input::<i64>())), &["is needed whole"]);
    }

    #[test]
    fn partial_results_are_combined_as_their_operation_requires() {
        let xs = input::<f32>();
        check(&described(xs.sum()), &["folds are combined in order"]);
        check(&described(xs.scanl1(|a, b| a + b)), &["the scan is carried"]);
        check(&described(xs.filter(|x| x.gt(0.0))), &["lengths are added up"]);
        check(&described(input::<i64>().histogram(4)), &["copies are combined in order"]);
    }

    #[test]
    fn points_that_read_a_halo_are_a_section_of_their_own() {
        let (kernel, sizes) = last_kernel(blurred());
        let split = Split::of(&kernel, sizes.len());
        let rows = SizedForm { form: &split.rows, sizes: &sizes, scalar: &|_| None };
        let members = shard(&split, rows, UNITS, 2).unwrap().members;
        let sections = |k: usize| Vec::from_iter(members[k].iter().map(|part| part.outer.clone()));
        let (middle, edge) = (LEN / 2, WINDOW_ALIGNMENT);
        assert_eq!(sections(0), [0..middle - edge, middle - edge..middle]);
        assert_eq!(sections(1), [middle..middle + edge, middle + edge..LEN]);
    }

    #[test]
    fn chunks_cover_every_point_once_and_in_order() {
        assert_eq!(chunked(blurred(), 16 * LEN).unwrap().len(), 1);
        let chunks = chunked(blurred(), LEN).unwrap();
        assert!(chunks.len() > 1);
        assert!(chunks.into_iter().flat_map(|chunk| chunk.part.outer).eq(0..LEN));
    }

    #[test]
    fn a_gather_from_an_array_that_does_not_fit_is_refused() {
        let shortfall = chunked(input::<f32>().gather(input::<i64>()), LEN).unwrap_err();
        assert!(shortfall.bytes >= 4 * LEN);
        assert_eq!(shortfall.reader.unwrap().operation, "gather");
    }
}
