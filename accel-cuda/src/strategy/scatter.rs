//! Chooses the schedule of a scatter.
//!
//! The choice depends on whether the operator has hardware atomics, and on whether the target's
//! elements (its bins) are few enough to privatise for each thread or each block.

use accel_codegen::tile::VECTOR_BYTES;
use accel_ir::{Binary, Sizes, Type};
use accel_opt::kernel::Kernel;
use accel_runtime::exec::Launch;

use super::{Chooser, Schedule, Tuning, Variant, WARP, power_within, struct_bytes};

/// A block gets a private histogram only if it has at least this many points for each bin.
pub(super) const POINTS_PER_BIN: u64 = 8;
/// A thread records the private bins that it has used in one 32-bit mask.
const MAX_PRIVATE_BINS: u64 = 32;

/// Whether the hardware has an atomic instruction that means exactly this operation.
pub fn is_atomic(op: Binary, ty: Type) -> bool {
    use Binary::*;
    match ty {
        Type::I32 | Type::U32 | Type::I64 | Type::U64 => {
            matches!(op, Add | Min | Max | And | Or | Xor)
        }
        Type::F32 | Type::F64 => op == Add,
        _ => false,
    }
}

impl Tuning {
    /// The longest chain of additions that a scatter makes towards one element, which bounds its
    /// rounding error: the additions into a private bin, and then one for each block.
    pub fn longest_sum(&self, kernel: &Kernel, sizes: &Sizes) -> u64 {
        let (variant, points) =
            (self.choose_variant(kernel, sizes, true), sizes.count(&kernel.outer));
        let blocks = self.grid::<()>(&variant, &Launch::whole(kernel, sizes)).blocks.max(1);
        match variant.schedule {
            Schedule::ThreadHistogram(_) => points / (blocks * u64::from(variant.threads)) + blocks,
            Schedule::DirectScatter => 1,
            Schedule::BlockHistogram(_) => points / blocks + blocks,
            _ => points,
        }
    }
}

impl Chooser<'_> {
    pub(super) fn scatter(
        &self,
        fieldwise: Option<&[Binary]>,
        bins: u64,
        collides: bool,
    ) -> Variant {
        let (tuning, element) = (self.tuning, &self.kernel.element);
        let (bytes, threads) = (struct_bytes(element), tuning.threads as usize);
        let has_atomics = fieldwise
            .is_some_and(|ops| ops.iter().zip(element).all(|(&op, &ty)| is_atomic(op, ty)));
        // A float atomic in shared memory is a compare-and-swap loop, which is slow under
        // contention, and the atomics of many fields add up.
        let is_contended =
            !has_atomics || element.len() > 2 || element.iter().any(|ty| ty.is_float());
        // The number of bins is rounded up to two binary digits, so that few variants are compiled.
        let own = bins.clamp(4, MAX_PRIVATE_BINS + 1);
        let own = own.next_multiple_of(1 << (own.ilog2() - 1));
        // Wide bins take smaller blocks, several of which must share a multiprocessor.
        let owners = tuning.private_bytes / (own as usize * bytes.next_multiple_of(4).max(4));
        let fits = own <= MAX_PRIVATE_BINS && owners >= 2 * WARP as usize;
        let room = tuning.shared_bytes / bytes;
        let schedule = if !collides {
            Schedule::DirectScatter
        } else if is_contended && fits && self.is_large() && bins > 0 {
            Schedule::ThreadHistogram(own as u32)
        } else if !has_atomics {
            Schedule::WarpAggregated(power_within(
                tuning.shared_bytes / (threads / WARP as usize) / (8 + bytes),
            ) as u32)
        } else if (1..=room as u64).contains(&bins) && self.rows / POINTS_PER_BIN >= bins {
            Schedule::BlockHistogram(room as u32)
        } else {
            // A block that has few points cannot repay many private bins.
            let share = if self.rows >= 256 * tuning.large { 1 } else { 8 };
            Schedule::GlobalAtomics((tuning.shared_bytes / share / (4 + bytes)).max(1) as u32)
        };
        let is_light =
            matches!(schedule, Schedule::BlockHistogram(_)) && self.kernel.nesting.is_none();
        let tile_bytes = if is_light { tuning.fold_tile_bytes } else { VECTOR_BYTES };
        let width =
            if self.kernel.outer.is_empty() { 1 } else { self.width(tile_bytes, 4 + bytes) };
        let mut variant = self.runs(schedule, width);
        if let Schedule::ThreadHistogram(_) = schedule {
            variant.threads = power_within(owners).min(threads) as u32;
        }
        variant
    }
}
