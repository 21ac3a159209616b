//! The queries that every back end makes about a kernel and its sizes to choose a kernel variant.
//!
//! A variant is everything that the generated code is specialised for. Sizes are passed as
//! arguments, so one variant serves many launches.

use accel_ir::{SizeId, Sizes};
use accel_opt::kernel::{ContiguousAxis, Fusion, Kernel, Layout};

use crate::tile::MAX_SHIFT;

/// A loop of up to this many iterations may be fully unrolled.
pub const MAX_UNROLLED_LENGTH: u64 = 16;
/// Positions below this fit an `i32`, with room for the shifts of a tile.
pub const NARROW_LIMIT: u64 = (1 << 31) - 4 * MAX_SHIFT;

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

    /// Whether to fully unroll a loop of `length` iterations, given a budget of `most` statements.
    pub fn can_unroll(&self, length: u64, most: u64) -> bool {
        self.is_large()
            && length <= MAX_UNROLLED_LENGTH
            && length * self.kernel.size_bucket() as u64 <= most
    }

    /// The length of the folds that each point of a fused kernel holds, if they are to be unrolled
    /// into at most `most` statements.
    pub fn unrolled_folds(&self, most: u64) -> Option<u32> {
        let Some(Fusion::ShortFolds(length)) = self.kernel.fusion else { return None };
        let length = self.extent(length);
        self.can_unroll(length, most).then_some(length as u32)
    }

    /// Whether each point of a fused kernel should run its folds of `length` elements sequentially.
    /// Short folds always should. Longer ones must have at most `longest` elements, the launch must
    /// be large, and the reads of adjacent points must coalesce.
    pub fn suits_short_folds(&self, length: u64, longest: u64) -> bool {
        let folds = &self.kernel.unfused[..self.kernel.unfused.len() - 1];
        let is_coalesced =
            || folds.iter().all(|fold| fold.layout().contiguous_axis != ContiguousAxis::Inner);
        length <= MAX_UNROLLED_LENGTH || length <= longest && self.is_large() && is_coalesced()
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
