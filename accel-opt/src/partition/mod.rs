//! Decides how a pass is run in parts: on several devices, or one after another on a device that
//! cannot hold all of it. Nothing here touches a device; `exec::parts` does as it says.
//!
//! `derive` makes the forms of a pass that parts and their joining need. `shards` gives each member
//! of a team its points, from the shapes alone. `ways` chooses the `chunks` of a share that fit some
//! memory. A share is grouped as one launch would be however it is cut, so that memory never changes a
//! float's bits.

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

/// A buffer that holds a window starts at a multiple of this many elements, and a share at a multiple
/// of this many points. So both are aligned for any tile.
pub const WINDOW_ALIGNMENT: u64 = 32;

/// Where a device's kernel for a pass may be cut, without changing how it groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Units {
    /// Ranges of the outer loop start at multiples of this.
    pub outer: u64,
    /// If the inner loop may be cut, the points of a leaf. A fold joins its leaves as a binary tree,
    /// in which each aligned run of a power of two is a node.
    pub inner: Option<u64>,
    /// The state that a scan of one row keeps from leaf to leaf.
    pub carry_bytes: u64,
}

impl Units {
    /// Those of a kernel that takes only whole rows.
    pub fn of_rows(outer: u64) -> Units {
        Units { outer: outer.max(1), inner: None, carry_bytes: 0 }
    }
}
