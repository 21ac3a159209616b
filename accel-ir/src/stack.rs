//! This module describes nested parallelism: a block that runs for each slice of some arrays, and
//! whose outputs are stacked. Only a traced program has it, since flattening removes it.

use crate::SizeId;

/// The parameters of [`Flow::Stack`](crate::Flow::Stack).
///
/// The block takes the number of a slice as an `i64` of rank 0, and then the state. It yields the
/// next state, and then the slice's *outputs*. The results are the last state, and then each output
/// stacked along a new first axis. Without a state, the slices are independent.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The number of slices.
    pub count: SizeId,
    /// Whether the last slice is taken first.
    pub is_reversed: bool,
    /// For each axis of each output, its extent in the slice that is taken first, if that is known
    /// before the block runs. With no slices, any other extent is 0.
    pub extents: Vec<Vec<Option<SizeId>>>,
}

impl Stack {
    /// The sizes that the description uses.
    pub fn sizes(&self) -> impl Iterator<Item = SizeId> {
        self.extents.iter().flatten().flatten().copied().chain([self.count])
    }
}
