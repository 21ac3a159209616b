//! Runs the [wide form](WideSum) of a scatter in place of the scatter.

use super::call::Call;
use super::{Device, Environment};
use crate::array::Column;
use crate::error::Result;
use crate::ir::{ArrayId, Sizes, Work};
use crate::plan::{Pass, WideSum};

impl<D: Device> Call<'_, D> {
    /// The wide form of the scatter in a pass, if that is needed. Parts of a pass that `is_split` add
    /// to the target in turn, so their schedule does not bound the runs of additions.
    pub(super) fn wide_sum<'p>(
        &self,
        pass: &'p Pass,
        sizes: &Sizes,
        is_split: impl FnOnce() -> bool,
    ) -> Option<&'p WideSum> {
        pass.wide_sum().filter(|wide| {
            wide.is_needed(sizes, || match self.session.is_some() || is_split() {
                true => u64::MAX,
                false => self.planned.device.longest_sum(pass, sizes),
            })
        })
    }

    /// Runs `wide` for `pass`, whose `defaults` it takes.
    pub(super) fn in_wide_sum(
        &mut self,
        pass: &Pass,
        wide: &WideSum,
        defaults: &mut [Column],
        state: &mut Environment,
    ) -> Result<()> {
        // An earlier attempt may have defined them.
        pass.writes.iter().for_each(|write| state.columns[write.array] = None);
        // The columns that only these kernels hold, each until the last that uses it.
        let mut own = Vec::new();
        for (array, column) in pass.defaults().into_iter().zip(defaults) {
            let column = std::mem::replace(column, Column::empty(column.ty()));
            if state.columns[array].is_none() {
                state.columns[array] = Some(column);
                own.push(array);
            }
        }
        let (kernels, results) = (wide.kernels(&state.sizes), pass.results());
        for (position, &kernel) in kernels.iter().enumerate() {
            let is_needed = |array: &ArrayId| {
                let uses =
                    |later: &&Pass| [later.reads(), later.defaults()].concat().contains(array);
                kernels[position + 1..].iter().any(uses)
            };
            let is_given = |array: &ArrayId| own.contains(array) && !is_needed(array);
            state.given.extend(kernel.defaults().into_iter().filter(is_given));
            let mut defaults = state.take(kernel.defaults())?;
            self.whole_or_split(kernel, &mut defaults, state)?;
            own.extend(kernel.results().into_iter().filter(|array| !results.contains(array)));
            own.iter().filter(|array| !is_needed(array)).for_each(|&a| state.columns[a] = None);
        }
        Ok(())
    }
}
