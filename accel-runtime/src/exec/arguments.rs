//! Holds the arguments and the results of a call as flat lists of untyped arrays.
//!
//! The typed API flattens tuples, structs and `Vec`s of arrays into these lists, and rebuilds them
//! afterwards. An argument may also be the pending result of an asynchronous call.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use accel_ir::error::Result;

use super::Promise;
use crate::array::RawArray;

/// The length of each `Vec` in a group of arrays, in order.
pub type Lengths = VecDeque<usize>;

/// The arrays that a call returned.
#[derive(Debug, Clone)]
pub struct Results {
    /// The arrays, in order.
    pub items: VecDeque<RawArray>,
    /// The lengths of the `Vec`s among the results, which their Rust type does not give.
    pub lengths: Lengths,
}

impl Results {
    /// Wraps a flat list of arrays, and the lengths of the `Vec`s that they belong to.
    pub fn new(items: VecDeque<RawArray>, lengths: Lengths) -> Self {
        Results { items, lengths }
    }
}

/// The arguments of a call.
#[derive(Debug, Default)]
pub struct Inputs {
    /// The arrays that are already available, in order.
    pub items: Vec<Arc<RawArray>>,
    /// The lengths of the `Vec`s among the arguments, which their Rust type does not give.
    pub lengths: Lengths,
    pub(super) placeholders: Vec<Placeholder>,
}

/// Marks the positions in [`Inputs::items`] and [`Inputs::lengths`] at which the results of an
/// earlier call are to be inserted. The number of those results is not known until that call has
/// run.
#[derive(Debug)]
pub(super) struct Placeholder {
    pub(super) item: usize,
    pub(super) length: usize,
    pub(super) promise: Promise,
}

impl Inputs {
    /// Appends a placeholder for the results of an earlier call. [`resolve`](super::resolve) fills
    /// it.
    pub fn push_pending(&mut self, promise: Promise) {
        self.placeholders.push(Placeholder {
            item: self.items.len(),
            length: self.lengths.len(),
            promise,
        });
    }
}

/// The user's implementation of an array function. It takes a device and the arguments, and returns
/// `None` to leave the call to the fallback.
pub type CustomCode = Box<
    dyn Fn(Arc<dyn Any + Send + Sync>, &[RawArray]) -> Result<Option<Vec<RawArray>>> + Send + Sync,
>;
