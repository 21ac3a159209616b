//! This module decides how a kernel is run in parts: on several devices at once, or piece by piece
//! on a device that cannot hold all of it. Nothing here touches a device; the runtime carries out
//! these decisions.
//!
//! There are two levels of parts:
//!
//! - A *shard* is the points that one member of a device group runs. `shards` derives them from
//!   shapes alone.
//! - A *chunk* is one launch within a shard. `chunking` chooses `chunks` that fit the device's
//!   memory.
//!
//! Chunk sizes depend on free memory, so results must be bit-identical for any chunking. The chunks
//! of a shard therefore group operands exactly as a single launch would. `derive` makes the forms
//! of a kernel that run the parts and combine their results.

mod aliases;
mod chunking;
mod chunks;
mod derive;
mod describe;
mod form;
mod names;
mod outputs;
mod shards;
mod subarrays;

pub use chunking::{Budget, Candidate, Shortfall, cut};
pub use chunks::{Chunk, Chunks};
pub use derive::{Carrying, Combiner, Split, Steps};
pub use describe::{SORT, describe, refusal};
pub use form::{Form, Output, Sized};
pub use shards::{Axis, Shards, shard};
pub use subarrays::Subarray;

/// A buffer that holds a window starts at a multiple of this many elements, and a shard starts at a
/// multiple of this many points. Both are then aligned for any tile.
pub const WINDOW_ALIGNMENT: u64 = 32;

/// Where a compiled kernel may be cut without changing how it groups operands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Units {
    /// Ranges of the outer loop start at multiples of this.
    pub outer: u64,
    /// If the inner loop may be cut, the number of points in a leaf. A fold combines its leaves in
    /// a binary tree, in which each aligned run of a power of two of leaves is a node.
    pub inner: Option<u64>,
    /// The size of the state that a scan of one row carries from leaf to leaf.
    pub carry_bytes: u64,
}

impl Units {
    /// The units of a kernel that takes only whole rows.
    pub fn of_rows(outer: u64) -> Units {
        Units { outer: outer.max(1), inner: None, carry_bytes: 0 }
    }
}
