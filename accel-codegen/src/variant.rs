//! The queries that every back end makes about a kernel and its sizes to choose a kernel variant.
//!
//! A variant is everything that the generated code is specialised for. Sizes are passed as
//! arguments, so one variant serves many launches.

use std::ops::Range;

use accel_ir::{SizeId, Sizes};
use accel_opt::kernel::{ContiguousAxis, Contraction, Kernel, Layout};

use crate::tile::MAX_SHIFT;

/// A loop of up to this many iterations may be fully unrolled.
pub const MAX_UNROLLED_LENGTH: u64 = 16;
/// The last axis of a map may be compiled in if it has at most this many indices.
pub const MAX_TINY_EXTENT: u64 = 4;
/// Positions below this fit an `i32`, with room for the shifts of a tile.
pub const NARROW_LIMIT: u64 = (1 << 31) - 4 * MAX_SHIFT;

/// A contraction is tiled only if the operands of one output take more bytes than this.
const MIN_CONTRACTED_BYTES: u64 = 128;
/// A contraction is tiled only if each side has at least this many indices.
const MIN_SIDE: u64 = 4;

/// A kernel, with the sizes of one launch.
#[derive(Debug, Clone, Copy)]
pub struct SizedKernel<'a> {
    /// The kernel.
    pub kernel: &'a Kernel,
    /// The kernel's memory access patterns.
    pub layout: &'a Layout,
    /// The values of the sizes.
    pub sizes: &'a Sizes,
    /// The points of the outer loop.
    pub rows: u64,
    /// The points of the inner loop, or 1 if there is none.
    pub length: u64,
    large: u64,
}

impl<'a> SizedKernel<'a> {
    /// A launch of `large` points or more is worth a variant that is made for its shape.
    pub fn new(kernel: &'a Kernel, sizes: &'a Sizes, large: u64) -> Self {
        let length = sizes.count(kernel.inner.as_deref().unwrap_or_default());
        let (layout, rows) = (kernel.layout(), sizes.count(&kernel.outer));
        SizedKernel { kernel, layout, sizes, rows, length, large }
    }

    /// Whether the launch is worth a variant that is made for its shape.
    pub fn is_large(&self) -> bool {
        self.rows.saturating_mul(self.length) >= self.large
    }

    /// The value of a size.
    pub fn extent(&self, size: SizeId) -> u64 {
        self.sizes[size] as u64
    }

    /// Whether every position in the loops and the operands is below `limit`.
    pub fn is_narrow(&self, limit: u64) -> bool {
        // Even if one extent is zero, the other extents must fit.
        let points = |shape: &[SizeId]| {
            shape.iter().fold(1u64, |all, &n| all.saturating_mul(self.extent(n).max(1)))
        };
        let operands = self.kernel.operands().map(|operand| &operand.shape);
        operands
            .chain([&self.kernel.outer])
            .chain(&self.kernel.inner)
            .all(|one| points(one) < limit)
    }

    /// The points of a line of the innermost loop: its last axis, and the axes that are
    /// [merged](Layout::merged_axes) with it.
    pub fn line(&self) -> u64 {
        let space = self.kernel.inner.as_ref().unwrap_or(&self.kernel.outer);
        self.sizes.count(&space[space.len().saturating_sub(1 + self.layout.merged_axes)..])
    }

    /// The checks that a variant leaves out, as in [`Tiling`](crate::tile::Tiling). A small launch
    /// keeps them all, so that its variant serves any sizes.
    pub fn proven_checks(&self) -> u64 {
        let is_long = || self.layout.has_loops || self.kernel.nesting.is_some();
        let is_worthwhile = self.is_large() || is_long() && self.rows >= self.large / 16;
        if is_worthwhile { self.layout.checks.proven(self.sizes) } else { 0 }
    }

    /// The kernel's contraction, if the launch is large and each operand would be used often enough
    /// to repay its staging. Also returns the extents of the batch and of each side.
    pub fn contraction(&self) -> Option<(Contraction, [u64; 3])> {
        let contraction = self.layout.contraction.filter(|_| self.is_large())?;
        let extents = self.group_ranges(&contraction, &(0..self.rows)).map(|range| range.end);
        let bytes: usize = contraction.sides.iter().map(|side| side.bytes).sum();
        let is_deep = self.length.saturating_mul(bytes as u64) > MIN_CONTRACTED_BYTES;
        (is_deep && extents[1].min(extents[2]) >= MIN_SIDE).then_some((contraction, extents))
    }

    /// The positions in the batch and in each side of a contraction that make up `rows`, which must
    /// be a box that is not empty.
    pub fn group_ranges(&self, contraction: &Contraction, rows: &Range<u64>) -> [Range<u64>; 3] {
        contraction.groups(self.kernel.outer.len()).map(|axes| {
            let [first, last] = [rows.start, rows.end - 1].map(|mut rest| {
                let (mut position, mut stride) = (0, 1);
                for (axis, &size) in self.kernel.outer.iter().enumerate().rev() {
                    let extent = self.extent(size);
                    if axes >> axis & 1 == 1 {
                        (position, stride) = (position + rest % extent * stride, stride * extent);
                    }
                    rest /= extent;
                }
                position
            });
            first..last + 1
        })
    }

    /// The scan itself, without any map that was fused into it. Its schedule is chosen from this,
    /// so that the fused kernel and its fallback give the same bits.
    pub fn unfused_scan(&self) -> SizedKernel<'a> {
        match self.kernel.is_interchanged() {
            true => Self::new(&self.kernel.unfused[0], self.sizes, self.large),
            false => *self,
        }
    }

    /// The number of columns that are adjacent in memory, if the launch is a large scan down
    /// several columns.
    pub fn adjacent_columns(&self) -> Option<u64> {
        let axis = self.layout.column_axis.filter(|_| self.is_large())?;
        let is_plain = self.kernel.nesting.is_none();
        Some(self.extent(self.kernel.outer[axis])).filter(|&columns| is_plain && columns > 1)
    }

    /// Whether to fully unroll a loop of `length` iterations, given a budget of `most` statements.
    pub fn can_unroll(&self, length: u64, most: u64) -> bool {
        self.is_large()
            && length <= MAX_UNROLLED_LENGTH
            && length * self.kernel.size_bucket() as u64 <= most
    }

    /// The length of the folds that each point of a fused kernel holds, if they are to be unrolled
    /// into at most `most` statements.
    pub fn unrolled_folds(&self, most: u64) -> Option<u32> {
        let length = self.extent(self.kernel.point_folds()?);
        self.can_unroll(length, most).then_some(length as u32)
    }

    /// Whether each point of a fused kernel should run its folds of `length` elements sequentially.
    /// Short folds always should. Longer ones must have at most `longest` elements, the launch must
    /// be large, and the reads of adjacent points must coalesce. A deep contraction gains more from
    /// tiles than from this fusion.
    pub fn suits_short_folds(&self, length: u64, longest: u64) -> bool {
        let folds = &self.kernel.unfused[..self.kernel.unfused.len() - 1];
        let is_coalesced =
            || folds.iter().all(|fold| fold.layout().contiguous_axis != ContiguousAxis::Inner);
        let is_tiled =
            |fold| SizedKernel::new(fold, self.sizes, self.large).contraction().is_some();
        let is_deep = || length >= 2 * MAX_UNROLLED_LENGTH && folds.iter().any(is_tiled);
        length <= MAX_UNROLLED_LENGTH
            || length <= longest && self.is_large() && is_coalesced() && !is_deep()
    }
}

/// The greatest power of two that is at most `limit`, or 1.
pub fn power_within<N: Count>(limit: N) -> N {
    limit.power_within()
}

/// An unsigned integer that counts points or bytes.
pub trait Count {
    /// See [`power_within`].
    fn power_within(self) -> Self;
}

macro_rules! counts {
    ($($N:ty),*) => {$(
        impl Count for $N {
            fn power_within(self) -> Self {
                1 << self.max(1).ilog2()
            }
        }
    )*};
}
counts!(u64, usize);
