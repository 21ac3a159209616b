//! How a sort is cut up.

use accel_ir::Type;

use super::Tuning;

/// The values of one digit of a key.
pub const DIGITS: u64 = 256;

impl Tuning {
    /// The threads of a block that moves elements.
    pub fn sort_threads(&self) -> u32 {
        2 * self.threads
    }

    /// The room for an element of any of `columns`, in bytes, and the keys of each such thread.
    pub fn sort_tile(&self, columns: &[Type]) -> (usize, usize) {
        let widest = columns.iter().map(|ty| ty.bytes()).fold(4, usize::max);
        (widest, (2 * self.shared_bytes / widest / self.sort_threads() as usize).max(1))
    }
}
