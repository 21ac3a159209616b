//! Chooses a box of points for each thread of a map whose time would go to index arithmetic.
//!
//! Much of the work of a resampling, a strided window or a shuffle of channels depends on only some
//! axes. A thread therefore takes a few adjacent points, with all of a tiny last axis, and walks
//! with them along one earlier axis. CSE shares the terms within the box, and those that ignore the
//! walked axis are hoisted out of the walk.

use accel_codegen::tile::{Lines, ThreadMapping};
use accel_codegen::variant::MAX_TINY_EXTENT;
use accel_ir::limits::MAX_RANK;
use accel_opt::kernel::{Axes, Operand};

use super::{Chooser, MAX_TILE_STATEMENTS, Schedule, Variant, power_dividing, power_within};

/// The most loads and stores of a box, which are all in flight at once.
const MAX_ACCESSES: usize = 128;
/// The most boxes that a thread walks over.
const MAX_WALK: u64 = 8;
/// A map is bound by memory if it issues at most this many instructions for each byte.
const WORK_PER_BYTE: f64 = 8.0;
/// Boxes whose rows are not aligned to words are stored piecemeal, which takes as long as this many
/// instructions for each point.
const UNALIGNED_WORK: f64 = 56.0;
/// The instructions that split one axis off a position.
const DIVISION_WORK: f64 = 5.0;
/// The instructions that find a point of the border.
const BORDER_WORK: f64 = 100.0;

impl Chooser<'_> {
    /// The estimated instructions for each point, if a thread takes a box with these `extents` and
    /// finds it with some `divisions`.
    fn work_in_boxes(&self, extents: &[u64], divisions: usize) -> f64 {
        let sharers = |axes: Axes| -> u64 {
            (0..extents.len()).filter(|k| axes >> k & 1 == 0).map(|k| extents[k]).product()
        };
        let own = self.layout.work_by_axes.iter().map(|&(axes, n)| n as f64 / sharers(axes) as f64);
        // An address takes an instruction for each axis, but only once for each box.
        let accesses = self.layout.accesses.len() as f64;
        let per_box = DIVISION_WORK * divisions as f64 + accesses * extents.len() as f64;
        own.sum::<f64>() + 2.0 * accesses + per_box / sharers(0) as f64
    }

    /// The variant in which threads walk with boxes, if it saves much of the work of the `flat`
    /// one.
    pub(super) fn walked_boxes(&self, flat: &Variant) -> Option<Variant> {
        let (kernel, layout) = (self.kernel, self.layout);
        if layout.is_dense || layout.work_by_axes.is_empty() || !self.aligned {
            return None;
        }
        let (rank, extent) = (kernel.outer.len(), |axis: usize| self.extent(kernel.outer[axis]));
        let (mut extents, last) = ([1; MAX_RANK], rank - 1);
        let is_shared = flat.run().in_row || flat.tiling.lines == Lines::One;
        extents[last] = if is_shared { flat.run().width as u64 } else { 1 };
        let before = self.work_in_boxes(&extents[..rank], last);
        // A map that gathers may touch only a part of an input, but no more than it accesses.
        let stored = |one: &Operand| self.sizes.count(&one.shape) as f64 * one.ty.bytes() as f64;
        let accessed: usize = layout.accesses.iter().map(|access| access.bytes).sum();
        let bytes = kernel.operands().map(stored).sum::<f64>() / self.rows as f64;
        if before <= WORK_PER_BYTE * bytes.min(accessed as f64) {
            return None;
        }

        let is_tiny = extent(last) <= MAX_TINY_EXTENT && layout.borders[last] == [0; 2];
        let along = last - usize::from(is_tiny);
        extents[last] = if is_tiny { extent(last) } else { 1 };
        let room = 2 * MAX_TILE_STATEMENTS / (kernel.size_bucket() * extents[last] as usize);
        let room = room.min(MAX_ACCESSES / (layout.accesses.len() * extents[last] as usize));
        extents[along] = power_within(room.min(4)) as u64;
        let unroll = extents.map(|count| count as u8);

        let threads = self.rows / (extents[along] * if is_tiny { extent(last) } else { 1 });
        let spare = threads / (self.tuning.busy_blocks * u64::from(self.tuning.threads));
        let walk = |axis: usize| {
            let mut extents = extents;
            extents[axis] *= power_within(spare.min(extent(axis) / 16).min(MAX_WALK));
            let share = |axis: usize| {
                let [from, to] = self.interior(axis, extents[axis], [0, extent(axis)]);
                (to - from) as f64 / extent(axis) as f64
            };
            let inside: f64 = (0..rank).map(share).product();
            // A thread finds its box by true divisions.
            let work = inside * self.work_in_boxes(&extents[..rank], 4 * last);
            (work + (1.0 - inside) * (before + BORDER_WORK), axis, extents[axis] as u8)
        };
        let walks = (0..along).rev().map(walk).min_by(|a, b| a.0.total_cmp(&b.0));
        let (after, axis, steps) =
            walks.unwrap_or_else(|| (self.work_in_boxes(&extents[..rank], 4 * last), 0, 1));
        let row_bytes = self.sizes.count(&kernel.outer[along..]) * self.narrowest() as u64;
        // Wide elements in rows that no box divides are stored faster by a flat map.
        let has_vectors = is_tiny || extent(along).is_multiple_of(extents[along]);
        (has_vectors || self.narrowest() < 4).then_some(())?;
        let is_aligned = along == 0 || row_bytes.is_multiple_of(4);
        let after = if is_aligned { after } else { after.max(UNALIGNED_WORK) };

        let unit = power_dividing(extents[along] as usize, extent(along));
        let mut variant = match steps {
            1 => self.variant(Schedule::Stencil, ThreadMapping::Boxes(unroll), unit),
            _ => {
                let mapping = ThreadMapping::WalkedBoxes(unroll, axis);
                self.variant(Schedule::WalkedBoxes(steps), mapping, unit)
            }
        };
        variant.tiling.short = is_tiny.then_some(extent(last) as u32);
        (after <= 0.75 * before && room > 0)
            .then_some(Variant { threads: self.tuning.threads / 2, ..variant })
    }
}
