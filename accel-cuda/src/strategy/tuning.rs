//! The tuning parameters that the choice of schedules depends on.
//!
//! A few follow from the attributes of the GPU, and the rest are constants.

use accel_codegen::variant::NARROW_LIMIT;

use super::Chip;
use crate::driver::Properties;

/// The threads of a block of the usual size.
const THREADS: u32 = 256;
/// The prefetch distance is at most L2's size divided by this, since stores pass through L2 too.
const L2_SHARE: u32 = 12;

/// The tuning parameters of the schedules. Tests shrink them, so that small inputs reach every
/// path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tuning {
    /// The usual threads of a block: a power of two, from 64 to 256.
    pub threads: u32,
    /// The fan-in of the tree that combines the results of blocks, from 2 to `threads`.
    pub fan_in: u32,
    /// The bytes of the narrowest column that a thread folds in one iteration.
    pub fold_tile_bytes: usize,
    /// The usual iterations of a warp on one row, whether it has the row to itself or shares it in
    /// a grid that fills the GPU.
    pub iterations: u64,
    /// The number of blocks that keeps the GPU busy.
    pub busy_blocks: u64,
    /// The threads that one multiprocessor holds at a time.
    pub resident_threads: u32,
    /// A launch of at least this many points gets a variant that is specialised for its shape.
    pub large: u64,
    /// The percentage of a stencil's points that may lie in its border. Each border point costs as
    /// much as a whole box.
    pub border_percent: u32,
    /// The bytes that a thread holds in registers: of a row, or of a single-pass scan during its
    /// look-back.
    pub register_bytes: usize,
    /// The prefetch distance of a single-pass scan.
    pub prefetch_bytes: usize,
    /// The shared memory that a block may use for a histogram or for staging a tile.
    pub shared_bytes: usize,
    /// The shared memory that a block may use for per-thread histograms. Every GPU gives a block 48
    /// KiB.
    pub private_bytes: usize,
    /// The number of locks that the elements of a scatter's target share.
    pub locks: u64,
    /// Positions and offsets are 32 bits wide in a kernel whose loops and arrays all have fewer
    /// points than this.
    pub narrow_limit: u64,
    /// Arguments beyond this many are passed in memory. Kernels may have 4096 bytes of them.
    pub max_arguments: usize,
    /// Pageable memory travels through page-locked buffers of this many bytes.
    pub staging_bytes: usize,
    /// What a loop over arrays may use to keep its state on chip.
    pub chip: Chip,
}

impl Tuning {
    /// For a card with these attributes.
    pub fn for_card(card: &Properties) -> Tuning {
        let mut tuning = Tuning::new(
            card.multiprocessors,
            card.resident_threads,
            card.l2_bytes,
            card.shared_bytes,
        );
        tuning.chip.has_grid_barrier = card.has_cooperative_launches;
        tuning
    }

    fn new(
        multiprocessors: u32,
        resident_threads: u32,
        l2_bytes: u32,
        shared_bytes: u32,
    ) -> Tuning {
        Tuning {
            threads: THREADS,
            fan_in: 256,
            fold_tile_bytes: 32,
            iterations: 8,
            busy_blocks: u64::from(resident_threads / THREADS * multiprocessors).max(4),
            resident_threads,
            large: 1 << 16,
            border_percent: 1,
            register_bytes: 128,
            prefetch_bytes: 1 << (l2_bytes / L2_SHARE).max(1).ilog2(),
            shared_bytes: 16 << 10,
            private_bytes: 48 << 10,
            locks: 1 << 18,
            narrow_limit: NARROW_LIMIT,
            max_arguments: 500,
            staging_bytes: 2 << 20,
            chip: Chip {
                multiprocessors,
                shared_bytes,
                max_threads: 1024,
                max_points: 64,
                launch_cycles: 4000,
                has_grid_barrier: true,
            },
        }
    }

    pub(super) fn multiprocessors(&self) -> u64 {
        self.busy_blocks.div_ceil((self.resident_threads / THREADS).into())
    }
}

/// The tuning for an H100.
impl Default for Tuning {
    fn default() -> Tuning {
        Tuning::new(132, 2048, 50 << 20, 227 << 10)
    }
}
