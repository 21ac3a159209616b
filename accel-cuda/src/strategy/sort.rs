//! Chooses the block size and the tile size of the radix sort.

use accel_ir::Type;

use super::Tuning;

/// The number of values of one digit of a key.
pub const RADIX: u64 = 256;

impl Tuning {
    /// The threads of a block in the kernel that sorts by one digit.
    pub fn sort_threads(&self) -> u32 {
        2 * self.threads
    }

    /// Returns the bytes of shared memory for one element of any of `columns`, and the number of
    /// keys for each thread.
    pub fn sort_tile(&self, columns: &[Type]) -> (usize, usize) {
        let widest = columns.iter().map(|ty| ty.bytes()).fold(4, usize::max);
        (widest, (2 * self.shared_bytes / widest / self.sort_threads() as usize).max(1))
    }
}
