//! The second form of a scatter that adds narrow floats, which accumulates in `f64`.
//!
//! A scatter adds into its target one value after another, so a place that gets many values stalls
//! or drifts. Only the sizes say whether any place can get many. So such a scatter is planned twice,
//! and a launch takes the wide form if its schedule could make a long run of additions. That form
//! copies the target into accumulators, scatters into those, and rounds them back.

use accel_ir::{Shape, Sizes};

use super::Kernel;

/// A target with this many elements for each point is converted only where the points go.
const SPARSE: u64 = 8;

/// The kernels that stand in for a scatter whose sums could be long.
#[derive(Debug, Clone)]
pub struct WideSum {
    /// The scatter itself, into accumulators.
    pub scatter: Kernel,
    /// What fills the accumulators and what rounds them, for each element of the target.
    pub dense: [Kernel; 2],
    /// The same, only for the elements that some point goes to.
    pub sparse: [Kernel; 2],
    /// The axes along which points may go to one place.
    pub(crate) colliding: Shape,
    /// The most additions in a row that the narrow form gets right.
    pub(crate) accurate_run: u64,
}

impl WideSum {
    /// Whether it is needed, if the schedule makes at most `longest_run` additions in a row.
    pub fn is_needed(&self, sizes: &Sizes, longest_run: impl FnOnce() -> u64) -> bool {
        sizes.count(&self.colliding) > self.accurate_run && longest_run() > self.accurate_run
    }

    /// The kernels to run, in order.
    pub fn kernels(&self, sizes: &Sizes) -> [&Kernel; 3] {
        let is_sparse =
            sizes.count(&self.dense[0].outer) / SPARSE > sizes.count(&self.scatter.outer);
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
