//! The arguments and the results of a call, without their Rust types.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use accel_ir::error::Result;

use super::Promise;
use crate::array::RawArray;

/// The length of each `Vec` in a group of arrays, in order.
pub type Lengths = VecDeque<usize>;

/// The arrays that a call gave.
#[derive(Debug, Clone)]
pub struct Results {
    /// The arrays, in order.
    pub items: VecDeque<RawArray>,
    /// What their Rust type does not say of their structure.
    pub lengths: Lengths,
}

impl Results {
    /// A group of these arrays.
    pub fn new(items: VecDeque<RawArray>, lengths: Lengths) -> Self {
        Results { items, lengths }
    }
}

/// The arguments of a call.
#[derive(Debug, Default)]
pub struct Inputs {
    /// The arrays that are known, in order.
    pub items: Vec<Arc<RawArray>>,
    /// What their Rust type does not say of their structure.
    pub lengths: Lengths,
    pub(super) gaps: Vec<Gap>,
}

/// Where the results of an earlier call belong. How many they are is not known until it has run.
#[derive(Debug)]
pub(super) struct Gap {
    pub(super) item: usize,
    pub(super) length: usize,
    pub(super) promise: Promise,
}

impl Inputs {
    /// Adds the results of an earlier call.
    pub fn leave_gap(&mut self, promise: Promise) {
        self.gaps.push(Gap { item: self.items.len(), length: self.lengths.len(), promise });
    }
}

/// The user's implementation of an array function. It takes a device and the arguments, and gives
/// `None` if it declines.
pub type CustomCode = Box<
    dyn Fn(Arc<dyn Any + Send + Sync>, &[RawArray]) -> Result<Option<Vec<RawArray>>> + Send + Sync,
>;
