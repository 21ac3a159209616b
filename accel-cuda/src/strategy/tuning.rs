//! The numbers behind the schedules.

use accel_codegen::variant::NARROW_LIMIT;

use crate::driver::Properties;

/// The threads of a block of the usual size.
const THREADS: u32 = 256;
/// Memory is asked for no further ahead than this share of L2, since stores pass through that too.
const L2_SHARE: u32 = 12;

/// The numbers behind the schedules. Tests shrink them, so that small inputs reach every path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tuning {
    /// The usual threads of a block: a power of two, from 64 to 256.
    pub threads: u32,
    /// How many blocks' results are folded at a time. From 2 to `threads`.
    pub fan_in: u32,
    /// The bytes of its narrowest column that a thread folds in one round.
    pub fold_tile_bytes: usize,
    /// The rounds of a warp that works on a row alone, or with the others of a busy grid.
    pub iterations: u64,
    /// The number of blocks that keeps the GPU busy.
    pub busy_blocks: u64,
    /// The threads that one multiprocessor holds at a time.
    pub resident_threads: u32,
    /// A launch of this many points gets a kernel that is made for its shape.
    pub large: u64,
    /// Of every 100 points, how many may lie around a stencil's boxes. Each costs as much as a box.
    pub edge_percent: u32,
    /// The bytes that a thread holds of a row, or of a long scan while it waits for those before it.
    pub held_bytes: usize,
    /// A block of a long scan asks for the memory that lies this far beyond its own.
    pub lead_bytes: usize,
    /// The shared memory of a block for bins, or for a tile that passes through it.
    pub shared_bytes: usize,
    /// The same for the bins of single threads. A block has 48 KiB on every GPU.
    pub private_bytes: usize,
    /// Places that are updated under a lock share this many.
    pub locks: u64,
    /// Positions and offsets are 32 bits wide in a pass whose spaces are all smaller than this.
    pub narrow_limit: u64,
    /// Arguments beyond this many are passed in memory. Kernels may have 4096 bytes of them.
    pub max_arguments: usize,
    /// Pageable memory travels through page-locked buffers of this many bytes.
    pub staging_bytes: usize,
}

impl Tuning {
    /// For a card with these attributes.
    pub fn for_card(card: &Properties) -> Tuning {
        Tuning::new(card.multiprocessors, card.resident_threads, card.l2_bytes)
    }

    fn new(multiprocessors: u32, resident_threads: u32, l2_bytes: u32) -> Tuning {
        Tuning {
            threads: THREADS,
            fan_in: 256,
            fold_tile_bytes: 32,
            iterations: 8,
            busy_blocks: u64::from(resident_threads / THREADS * multiprocessors).max(4),
            resident_threads,
            large: 1 << 16,
            edge_percent: 1,
            held_bytes: 128,
            lead_bytes: 1 << (l2_bytes / L2_SHARE).max(1).ilog2(),
            shared_bytes: 16 << 10,
            private_bytes: 48 << 10,
            locks: 1 << 18,
            narrow_limit: NARROW_LIMIT,
            max_arguments: 500,
            staging_bytes: 2 << 20,
        }
    }

    pub(super) fn multiprocessors(&self) -> u64 {
        self.busy_blocks.div_ceil((self.resident_threads / THREADS).into())
    }
}

/// For an H100.
impl Default for Tuning {
    fn default() -> Tuning {
        Tuning::new(132, 2048, 50 << 20)
    }
}
