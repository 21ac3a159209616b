//! Plans overlapped tiling for a fused kernel.
//!
//! The first axis is cut into tiles, and all of the unfused kernels run on one tile before the
//! next, so that their intermediate arrays stay in the cache. Each tile recomputes the halo rows
//! that it needs from its neighbours, which makes the tiles independent.

use accel_ir::Sizes;
use accel_opt::kernel::{Kernel, Operand};

use super::{Schedule, Tuning, Variant, read_mask};

/// A tile is at least this many times as high as its overlap, which bounds the redundant work.
const MIN_HEIGHT_PER_OVERLAP: u64 = 4;
/// A tile's intermediate arrays may exceed [`Tuning::overlapped_tile_bytes`] by at most this
/// factor.
const MAX_SCRATCH_FACTOR: u64 = 256;

/// How a fused kernel is cut along its first axis.
#[derive(Debug, Clone, Copy)]
pub struct OverlappedTiles {
    /// The number of rows in a tile.
    pub height: u64,
    pub count: u64,
}

impl OverlappedTiles {
    /// Whether a column is internal to the fused kernel, and so exists only one tile at a time.
    pub fn is_intermediate(fused: &Kernel, operand: &Operand) -> bool {
        fused.operands().all(|own| own.array != operand.array)
    }

    /// The bytes of one row of a column.
    pub fn row_bytes(sizes: &Sizes, operand: &Operand) -> u64 {
        sizes.count(&operand.shape[1..]).saturating_mul(operand.ty.bytes() as u64)
    }
}

impl Tuning {
    /// The kernels that run on each tile. A part that one kernel would run without tiles stays
    /// fused, so that tiles change no result.
    pub(crate) fn tile_kernels<'k>(&self, fused: &'k Kernel, sizes: &Sizes) -> Vec<&'k Kernel> {
        fused.chosen(&|part| self.suits_short_folds(part, sizes))
    }

    /// The tiles of a fused kernel, if it can be tiled. Tiling changes no result.
    pub(crate) fn overlapped_tiles(
        &self,
        fused: &Kernel,
        sizes: &Sizes,
    ) -> Option<OverlappedTiles> {
        let points = sizes.count(&fused.space());
        let halos = fused.layout().halos.as_ref().filter(|_| points >= self.large)?;
        let kernels = self.tile_kernels(fused, sizes);
        let writes = kernels.iter().flat_map(|kernel| &kernel.writes);
        let held = writes.filter(|write| OverlappedTiles::is_intermediate(fused, write));
        let held = held
            .fold(0u64, |all, write| all.saturating_add(OverlappedTiles::row_bytes(sizes, write)));
        let rows = sizes[fused.outer[0]] as u64;
        let overlap = halos.iter().map(|[before, after]| before + after).max()?;
        let height = (self.overlapped_tile_bytes / held.max(points / rows * 4))
            .max(MIN_HEIGHT_PER_OVERLAP * overlap)
            .max(1);

        let is_by_rows = |kernel: &&Kernel| {
            let schedule = self.choose_variant(kernel, sizes).schedule;
            matches!(
                schedule,
                Schedule::Points | Schedule::Fold | Schedule::Scan | Schedule::Columns(_)
            ) && !kernel.layout().may_tear
        };
        let fits = held.saturating_mul(height + overlap)
            <= MAX_SCRATCH_FACTOR * self.overlapped_tile_bytes;
        (fits && kernels.len() > 1 && kernels.iter().all(is_by_rows))
            .then_some(OverlappedTiles { height, count: rows.div_ceil(height) })
    }

    /// Chooses the variant of each of the kernels that run on each tile.
    pub(crate) fn choose_tile_variants(
        &self,
        fused: &Kernel,
        sizes: &Sizes,
    ) -> Vec<(usize, Variant)> {
        let all = self.tile_kernels(fused, sizes);
        all.iter()
            .map(|own| (own.slot, self.choose_tile_variant(fused, &all, own, sizes)))
            .collect()
    }

    fn choose_tile_variant(
        &self,
        fused: &Kernel,
        all: &[&Kernel],
        kernel: &Kernel,
        sizes: &Sizes,
    ) -> Variant {
        let variant = self.choose_variant(kernel, sizes);
        let is_last = all.last().is_some_and(|last| last.slot == kernel.slot);
        // Of the kernels that read a column, the one with the most arithmetic prefetches it. Memory
        // would otherwise be idle while that kernel works from the cache.
        let prefetcher = |read: &Operand| {
            let reads = |kernel: &&Kernel| kernel.reads.iter().any(|own| own.array == read.array);
            all.iter().copied().filter(reads).max_by_key(|kernel| kernel.instructions())
        };
        let prefetched = read_mask(kernel, |read| {
            !OverlappedTiles::is_intermediate(fused, read)
                && prefetcher(read).is_some_and(|own| own.slot == kernel.slot)
        });
        Variant {
            streams: variant.streams
                && is_last
                && kernel.writes.iter().all(|one| !OverlappedTiles::is_intermediate(fused, one)),
            prefetched_reads: variant.prefetched_reads & prefetched,
            ..variant
        }
    }
}
