//! Runs the [wide form](WideSum) of a scatter in place of the scatter.

use accel_ir::error::Result;
use accel_ir::{ArrayId, Sizes, Work};
use accel_opt::kernel::{Kernel, WideSum};

use super::call::Call;
use super::{Device, Environment};
use crate::array::Column;

impl<D: Device> Call<'_, D> {
    /// The wide form of the scatter in a pass, if that is needed. Parts of a pass that `is_split` add
    /// to the target in turn, so their schedule does not bound the runs of additions.
    pub(super) fn wide_sum<'p>(
        &self,
        kernel: &'p Kernel,
        sizes: &Sizes,
        is_split: impl FnOnce() -> bool,
    ) -> Option<&'p WideSum> {
        kernel.wide_sum().filter(|wide| {
            wide.is_needed(sizes, || match self.session.is_some() || is_split() {
                true => u64::MAX,
                false => self.planned.device.longest_sum(kernel, sizes),
            })
        })
    }

    /// Runs `wide` for `kernel`, whose `defaults` it takes.
    pub(super) fn in_wide_sum(
        &mut self,
        kernel: &Kernel,
        wide: &WideSum,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        // An earlier attempt may have defined them.
        kernel.writes.iter().for_each(|write| state.columns[write.array] = None);
        // The columns that only these kernels hold, each until the last that uses it.
        let mut own = Vec::new();
        for (array, column) in kernel.defaults().into_iter().zip(defaults) {
            let column = std::mem::replace(column, Column::empty(column.ty()));
            if state.columns[array].is_none() {
                state.columns[array] = Some(column);
                own.push(array);
            }
        }
        let (steps, results) = (wide.kernels(&state.sizes), kernel.results());
        for (position, &step) in steps.iter().enumerate() {
            let is_needed = |array: &ArrayId| {
                let uses =
                    |later: &&Kernel| [later.reads(), later.defaults()].concat().contains(array);
                steps[position + 1..].iter().any(uses)
            };
            let is_given = |array: &ArrayId| own.contains(array) && !is_needed(array);
            state.given.extend(step.defaults().into_iter().filter(is_given));
            let mut defaults = state.take(step.defaults())?;
            self.whole_or_split(step, &mut defaults, state)?;
            own.extend(step.results().into_iter().filter(|array| !results.contains(array)));
            own.iter().filter(|array| !is_needed(array)).for_each(|&a| state.columns[a] = None);
        }
        Ok(())
    }
}
