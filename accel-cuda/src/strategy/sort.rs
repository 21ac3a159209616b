//! How a sort is cut up.

use accel_core::ir::Type;

use super::Tuning;

/// The values of one digit of a key.
pub const DIGITS: u64 = 256;

/// The parts of one launch of a sort.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SortCut {
    /// The keys of each block: a whole number of tiles.
    pub span: u64,
    /// The blocks.
    pub blocks: u64,
}

impl Tuning {
    /// The room for an element of any of `columns`, in bytes, and the keys of a thread in each tile.
    pub fn sort_tile(&self, columns: &[Type]) -> (usize, usize) {
        let widest = columns.iter().map(|ty| ty.bytes()).fold(4, usize::max);
        (widest, (self.shared_bytes / widest / self.threads as usize).max(1))
    }

    /// Cuts up `len` elements of `columns`.
    pub fn sort_cut(&self, columns: &[Type], len: u64) -> SortCut {
        let tile = self.sort_tile(columns).1 as u64 * u64::from(self.threads);
        let span = len.div_ceil(tile).div_ceil(self.busy_blocks) * tile;
        SortCut { span, blocks: len.div_ceil(span) }
    }
}
