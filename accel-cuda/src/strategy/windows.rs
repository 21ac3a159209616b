//! Chooses the boxes of a fold over a sliding window.
//!
//! With the window's extents compiled in, such a fold is a stencil. Each thread takes a box of
//! results that extends along the sliding axes, and CSE loads each element once for all of them.

use accel_codegen::tile::ThreadMapping;
use accel_codegen::variant::power_within;
use accel_ir::limits::MAX_RANK;

use super::{Chooser, MAX_TILE_STATEMENTS, Schedule, Variant, power_dividing};

/// The unrolled window of one result has at most this many statements, by the kernel's size bucket.
const MAX_WINDOW_STATEMENTS: u64 = 4 * MAX_TILE_STATEMENTS as u64;
/// The same for a whole box. Its results share most of their statements.
const MAX_BOX_STATEMENTS: u64 = 32 * MAX_TILE_STATEMENTS as u64;
/// A window of at least this many elements repays a box that is twice as long, although the
/// accesses of a warp then spread over more lines.
const LONG_WINDOW: u64 = 32;

impl Chooser<'_> {
    pub(super) fn sliding_window(&self) -> Option<Variant> {
        let (kernel, layout) = (self.kernel, self.layout);
        let nested = kernel.point_folds().map_or(1, |size| self.extent(size));
        let window = self.length.saturating_mul(nested);
        let statements = window.saturating_mul(kernel.size_bucket() as u64);
        let suits = layout.sliding_axes != 0
            && kernel.inner.as_ref()?.len() == 1
            && self.rows >= self.tuning.large
            && (1..=MAX_WINDOW_STATEMENTS).contains(&statements)
            && !layout.has_loops
            && !layout.has_locals;
        suits.then_some(())?;

        let last = kernel.outer.len() - 1;
        let (mut unroll, mut room) =
            ([1; MAX_RANK], power_within(MAX_BOX_STATEMENTS / statements).min(16));
        for axis in (0..=last).rev().filter(|axis| layout.sliding_axes >> axis & 1 == 1) {
            let is_alone = layout.sliding_axes.count_ones() == 1;
            let wanted = if is_alone && (axis < last || window >= LONG_WINDOW) { 8 } else { 4 };
            let count = room.min(wanted).min(power_within(self.extent(kernel.outer[axis]) / 8));
            (unroll[axis], room) = (count as u8, room / count);
        }
        let unit = power_dividing(unroll[last].into(), self.extent(kernel.outer[last]));
        let mut variant = self.variant(Schedule::Stencil, ThreadMapping::Boxes(unroll), unit);
        variant.tiling.short = Some(self.length as u32);
        variant.tiling.point_folds = kernel.point_folds().map(|_| nested as u32);
        Some(Variant { threads: self.tuning.threads / 2, ..variant })
    }
}
