//! The numbers behind the schedules.

/// The numbers behind the schedules. Tests shrink them, so that small inputs reach every path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tuning {
    /// The most points that are staged at a time, within the first cache: a power of two.
    pub strip: u64,
    /// The points of a long line that are held in registers at a time: a power of two.
    pub lanes: u64,
    /// The bytes that a scan stages while it waits for the blocks before it, within the second
    /// cache.
    pub block_bytes: u64,
    /// The most steps that a lane folds one after the other: a power of two.
    pub span: u64,
    /// A launch of no more points than this is not worth the compiler's effort.
    pub slight: u64,
    /// A launch of this many points gets a kernel that is made for its shape.
    pub large: u64,
    /// The simple instructions that are worth waking a thread for.
    pub task_work: u64,
    /// A scatter gives this many points bins of their own, or more.
    pub group: u64,
    /// Arrays of this many bytes leave the caches anyway. They are asked for early, and written past them.
    pub streamed_bytes: u64,
    /// What the stages of a joint pass hand each other at a time; also half the box of a transpose.
    pub overlapped_tile_bytes: u64,
    /// One thread sorts this many keys by itself.
    pub leaf: u64,
    /// A `matmul` with fewer products than this is not worth its library's packing.
    pub library_products: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            strip: 256,
            lanes: 64,
            block_bytes: 64 << 10,
            span: 1024,
            slight: 64,
            large: 1 << 14,
            task_work: 1 << 18,
            group: 1 << 16,
            streamed_bytes: 16 << 20,
            overlapped_tile_bytes: 32 << 10,
            leaf: 1 << 15,
            // A debug build does not optimise the library, which is then far slower than a kernel.
            library_products: if cfg!(debug_assertions) { usize::MAX } else { 1 << 10 },
        }
    }
}
