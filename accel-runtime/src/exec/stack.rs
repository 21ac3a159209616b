//! Runs nested parallelism by its definition: one slice after another, with the outputs copied into
//! place. Only the interpreter meets it, so its results are an independent check on flattening.

use accel_ir::error::{Result, in_slice};
use accel_ir::{Control, Rule, Stack, Work, element_count};

use super::control_flow::{Evaluator, Walk};
use crate::array::{Host, RawArray};

/// One output of all the slices.
struct Stacked {
    /// The extents of a slice.
    shape: Vec<i64>,
    columns: Vec<Host>,
}

impl<K> Walk<'_, K> {
    pub(super) fn stack<W: Work>(
        &mut self,
        control: &Control<W>,
        stack: &Stack,
        mut arrays: Vec<RawArray>,
    ) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        let (count, states) = (self.state.sizes[stack.count], arrays.len());
        let number = |step: i64| if stack.is_reversed { count - 1 - step } else { step };
        let (site, signature) = (control.site, self.signature);
        let allocate = |output: usize, shape: Vec<i64>| {
            let whole = [&[count], &shape[..]].concat();
            Rule::Shape.check(&whole, site)?;
            let len = element_count(&whole).unwrap_or(0) as usize;
            let columns = control.results[states + output].columns.iter();
            let columns = columns.map(|&array| Host::zeroed(signature.arrays[array].ty, len));
            Ok(Stacked {
                shape,
                columns: columns.collect::<Result<_>>().map_err(|e| site.claim(e))?,
            })
        };

        let mut stacked = Vec::new();
        for step in 0..count {
            let (block, slice) = (&control.blocks[0], number(step));
            arrays = (self.counted_iteration(block, Host::I64(vec![slice].into()).into(), arrays))
                .map_err(|error| in_slice(error, Some(slice)))?;
            for (position, output) in arrays.split_off(states).into_iter().enumerate() {
                let shape = Vec::from_iter(output.shape.iter().map(|&extent| extent as i64));
                if step == 0 {
                    stacked.push(allocate(position, shape.clone())?);
                }
                let Stacked { shape: first, columns } = &mut stacked[position];
                Rule::Stacks.check(&[&[number(0)], &first[..], &[slice], &shape].concat(), site)?;
                for (to, from) in columns.iter_mut().zip(&output.columns) {
                    let (from, start) = (from.host()?, slice as usize * output.count());
                    (0..output.count()).for_each(|k| to.set(start + k, from.get(k).unwrap_or(0)));
                }
            }
        }
        for (position, extents) in stack.extents.iter().enumerate().filter(|_| count == 0) {
            let shape = extents.iter().map(|size| size.map_or(0, |size| self.state.sizes[size]));
            stacked.push(allocate(position, shape.collect())?);
        }
        arrays.extend(stacked.into_iter().map(|Stacked { shape, columns }| RawArray {
            shape: [count].into_iter().chain(shape).map(|extent| extent as usize).collect(),
            columns: columns.into_iter().map(Into::into).collect(),
        }));
        Ok(arrays)
    }
}
