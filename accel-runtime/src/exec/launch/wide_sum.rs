//! Runs the [wide form](WideSum) of a scatter, which accumulates in `f64`, in place of the scatter.
//!
//! The wide form costs extra kernels and memory, so it is used only where one element could receive
//! enough additions in a row to lose accuracy.

use accel_ir::error::Result;
use accel_ir::{ArrayId, Sizes, Work};
use accel_opt::kernel::{Kernel, WideSum};

use super::Call;
use crate::array::Column;
use crate::exec::{Device, Environment};

impl<D: Device> Call<'_, D> {
    /// Returns the wide form of a scatter kernel, if these sizes need it. If the kernel `is_split`,
    /// its shards and chunks add to the target one after another, so the device's bound on a run of
    /// additions does not hold.
    pub(super) fn wide_sum<'p>(
        &self,
        kernel: &'p Kernel,
        sizes: &Sizes,
        is_split: impl FnOnce() -> bool,
    ) -> Option<&'p WideSum> {
        kernel.wide_sum().filter(|wide| {
            wide.is_needed(sizes, || match self.session.is_some() || is_split() {
                true => u64::MAX,
                false => self.compiled.device.longest_sum(kernel, sizes),
            })
        })
    }

    /// Runs the kernels of `wide` in place of `kernel`, and consumes `defaults`.
    pub(super) fn run_wide_sum(
        &mut self,
        kernel: &Kernel,
        wide: &WideSum,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        // An attempt that ran out of memory may have left some outputs defined.
        kernel.writes.iter().for_each(|write| state.columns[write.array] = None);
        // The columns that only these kernels use. Each is freed after its last use.
        let mut temporaries = Vec::new();
        for (array, column) in kernel.defaults().into_iter().zip(defaults) {
            let column = std::mem::replace(column, Column::empty(column.ty()));
            if state.columns[array].is_none() {
                state.columns[array] = Some(column);
                temporaries.push(array);
            }
        }
        let (steps, results) = (wide.kernels(&state.sizes), kernel.results());
        for (position, &step) in steps.iter().enumerate() {
            let is_needed = |array: &ArrayId| {
                let uses =
                    |later: &&Kernel| [later.reads(), later.defaults()].concat().contains(array);
                steps[position + 1..].iter().any(uses)
            };
            let is_moved = |array: &ArrayId| temporaries.contains(array) && !is_needed(array);
            state.moved.extend(step.defaults().into_iter().filter(is_moved));
            let mut defaults = state.take(step.defaults())?;
            self.run_whole_or_partitioned(step, &mut defaults, state)?;
            temporaries.extend(step.results().into_iter().filter(|array| !results.contains(array)));
            temporaries
                .iter()
                .filter(|array| !is_needed(array))
                .for_each(|&a| state.columns[a] = None);
        }
        Ok(())
    }
}
