//! This module defines the wide form of a scatter that adds narrow floats, which accumulates in
//! `f64`.
//!
//! A scatter adds values to its target one at a time, so the sum in an element that receives many
//! values stalls or drifts. Only the sizes say whether any element can receive many. So such a
//! scatter is planned twice, and a launch takes the wide form if its kernel variant could make a
//! long run of additions. The wide form copies the target into accumulators, scatters into those,
//! and rounds them back.

use accel_ir::{Shape, Sizes};

use super::Kernel;

/// If the target has more than this many elements for each point of the scatter, only the elements
/// that the points go to are converted.
const SPARSE_RATIO: u64 = 8;

/// The kernels that replace a scatter whose sums could be long.
#[derive(Debug, Clone)]
pub struct WideSum {
    /// The scatter itself, into accumulators.
    pub scatter: Kernel,
    /// The kernel that fills the accumulators and the kernel that rounds them, over every element
    /// of the target.
    pub dense: [Kernel; 2],
    /// As `dense`, but only over the elements that some point goes to.
    pub sparse: [Kernel; 2],
    /// The extents of the axes along which several points may go to the same element.
    pub(crate) colliding: Shape,
    /// The longest run of sequential additions for which the narrow form is accurate enough.
    pub(crate) accurate_run: u64,
}

impl WideSum {
    /// Whether the wide form is needed, given that the narrow form would make at most `longest_run`
    /// sequential additions.
    pub fn is_needed(&self, sizes: &Sizes, longest_run: impl FnOnce() -> u64) -> bool {
        sizes.count(&self.colliding) > self.accurate_run && longest_run() > self.accurate_run
    }

    /// The kernels to run, in order.
    pub fn kernels(&self, sizes: &Sizes) -> [&Kernel; 3] {
        let is_sparse =
            sizes.count(&self.dense[0].outer) / SPARSE_RATIO > sizes.count(&self.scatter.outer);
        let [fill, round] = if is_sparse { &self.sparse } else { &self.dense };
        [fill, &self.scatter, round]
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Kernel> {
        self.dense.iter().chain(&self.sparse).chain([&self.scatter])
    }

    pub(crate) fn all_mut(&mut self) -> impl Iterator<Item = &mut Kernel> {
        self.dense.iter_mut().chain(&mut self.sparse).chain([&mut self.scatter])
    }
}
