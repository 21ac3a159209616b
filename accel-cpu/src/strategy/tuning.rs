//! The sizes and thresholds from which schedules are chosen.

/// The sizes and thresholds from which schedules are chosen. Tests shrink them, so that small
/// inputs reach every path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tuning {
    /// The most points that are staged in L1 at a time. It must be a power of two.
    pub strip: u64,
    /// The number of points in a fixed-size batch, which is held in registers. It must be a power
    /// of two.
    pub lanes: u64,
    /// The bytes that a scan stages in L2 while it waits for the earlier blocks.
    pub block_bytes: u64,
    /// The most steps that a lane folds sequentially. It must be a power of two.
    pub sequential_steps: u64,
    /// A launch of at most this many points is compiled with less optimisation.
    pub tiny_points: u64,
    /// A launch of at least this many points gets a variant that is specialised for its shape.
    pub large: u64,
    /// The least work, in simple instructions, that is worth waking a thread for.
    pub task_work: u64,
    /// The fewest points in a partition of a scatter that has private bins.
    pub partition_points: u64,
    /// Arrays of this many bytes do not stay in the caches, so they are prefetched when read and
    /// written with streaming stores.
    pub streamed_bytes: u64,
    /// The target size of the intermediate arrays of one overlapped tile. A tile of a transpose
    /// takes twice as much.
    pub overlapped_tile_bytes: u64,
    /// The overlapped tiles of a loop must have room for this many iterations. Fewer would not
    /// repay the redundant rows, and the copy of each tile to the result.
    pub overlapped_iterations: u64,
    /// The most that the arrays of one tile of a loop may take.
    pub loop_tile_bytes: u64,
    /// The bytes of the longest row that is sorted by merging.
    pub merged_bytes: u64,
    /// The number of keys that one thread sorts by itself.
    pub sort_leaf_keys: u64,
    /// A `matmul` with fewer multiplications than this does not repay the library's packing of its
    /// operands.
    pub library_products: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            strip: 256,
            lanes: 64,
            block_bytes: 64 << 10,
            sequential_steps: 1024,
            tiny_points: 64,
            large: 1 << 14,
            task_work: 1 << 18,
            partition_points: 1 << 16,
            streamed_bytes: 16 << 20,
            overlapped_tile_bytes: 32 << 10,
            overlapped_iterations: 8,
            loop_tile_bytes: 2 << 20,
            merged_bytes: 4 << 10,
            sort_leaf_keys: 1 << 15,
            // A debug build does not optimise the library, which is then far slower than a kernel.
            library_products: if cfg!(debug_assertions) { usize::MAX } else { 1 << 10 },
        }
    }
}
