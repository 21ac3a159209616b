//! Sizes the cache tiles of a [contraction](accel_opt::kernel::Contraction).
//!
//! A task takes tiles of outputs. For each leaf of steps, it packs the operands of both sides of a
//! tile, which then stay in L2, and a narrow panel of the right side stays in L1. Each output folds
//! a leaf in order and combines the leaves as a balanced tree, so only the leaves affect a result.

use std::ops::Range;

use accel_codegen::variant::{SizedKernel, power_within};
use accel_ir::struct_bytes;
use accel_opt::kernel::Contraction;
use accel_runtime::exec::Launch;

use super::{Chooser, Schedule, Tuning};

/// The bytes of one index's operands over a leaf, at most. A panel of them then fills half of L1.
const LEAF_BYTES: u64 = 1280;
/// The registers could not hold a block of wider elements or operands than these.
const MAX_ELEMENT_BYTES: usize = 32;
const MAX_OPERAND_BYTES: usize = 512;

/// The extents of a cache tile. Each is a power of two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CacheTile {
    /// The indices of the left side, and of the right side.
    pub sides: [u64; 2],
    /// The steps of a leaf.
    pub depth: u64,
}

impl CacheTile {
    /// The number of tiles that cover these ranges of the batch and of each side.
    pub(super) fn count(&self, ranges: &[Range<u64>; 3]) -> u64 {
        let [batch, left, right] = ranges.each_ref().map(|range| range.end - range.start);
        batch * left.div_ceil(self.sides[0]) * right.div_ceil(self.sides[1])
    }

    /// The outputs of a tile.
    pub fn outputs(&self) -> u64 {
        self.sides[0] * self.sides[1]
    }
}

impl Chooser<'_> {
    pub(super) fn tiled_contraction(&self) -> Option<Schedule> {
        let ((Contraction { sides, .. }, _), tuning) = (self.contraction()?, self.tuning);
        let (element, operands) =
            (struct_bytes(&self.kernel.element), sides[0].bytes.max(sides[1].bytes));
        let depth = power_within((LEAF_BYTES / operands as u64).min(tuning.sequential_steps));
        let height = power_within(2 * tuning.strip / element as u64).max(8);
        let tile = CacheTile { sides: [height, tuning.strip.max(32)], depth: depth.max(8) };
        (element <= MAX_ELEMENT_BYTES && operands <= MAX_OPERAND_BYTES)
            .then_some(Schedule::Contraction(tile))
    }
}

impl Tuning {
    /// The positions that a launch of a contraction covers in its batch and in each side.
    pub(crate) fn contraction_ranges<B>(&self, launch: &Launch<'_, B>) -> [Range<u64>; 3] {
        let sized = SizedKernel::new(launch.kernel, launch.sizes, self.large);
        let contraction = sized.layout.contraction.expect("the schedule is a contraction's");
        sized.group_ranges(&contraction, &launch.geometry.outer)
    }
}
