//! Launches the fused kernel of a loop over arrays, which runs many iterations with the state on
//! chip.
//!
//! Each launch reads the state from its columns and writes new ones, except for the columns that
//! the loop updates in place. The fused kernel is never partitioned: if its operands do not fit the
//! device, the loop's own kernels run instead.

use std::ops::Range;

use accel_ir::error::{ErrorKind, Result, internal};
use accel_opt::kernel::Kernel;
use accel_opt::pipeline::Pipeline;

use super::Call;
use crate::array::{Column, RawArray};
use crate::exec::{Binding, Device, Environment, Launch, LoopLaunches};

/// A loop looks for failed checks once in this many launches.
const LAUNCHES_BETWEEN_CHECKS: u64 = 64;

impl<D: Device> Call<'_, D> {
    /// See [`Evaluator::iterate`](crate::exec::Evaluator::iterate).
    pub(super) fn run_fused_loop(
        &mut self,
        kernel: &Kernel,
        state: &mut Environment,
        arrays: &mut [RawArray],
        iterations: Range<i64>,
    ) -> Result<i64> {
        let pipeline =
            kernel.pipeline.as_deref().ok_or_else(|| internal("a loop has no pipeline"))?;
        let Some(launches) = self.compiled.loop_variant(kernel, &state.sizes, iterations.clone())
        else {
            return Ok(0);
        };
        let mut columns = Vec::from_iter(arrays.iter_mut().flat_map(|array| &mut array.columns));
        let most = launches.iterations.min(i64::MAX as u64) as i64;
        let mut next = iterations.start;
        while next < iterations.end && (!launches.is_exact || most <= iterations.end - next) {
            if next > iterations.start {
                // Only the host's own test tells whether a `while` loop goes on.
                if pipeline.test.is_some() {
                    break;
                }
                if self.request.watch.is_some() {
                    self.compiled.device.synchronize()?;
                    self.request.unless_cancelled()?;
                }
                if self.launches.is_multiple_of(LAUNCHES_BETWEEN_CHECKS) {
                    self.check_failures()?;
                }
            }
            let range = next..iterations.end.min(next.saturating_add(most));
            let outcome = self.retry_if_out_of_memory(|call| {
                let outcome =
                    call.advance(kernel, pipeline, &launches, state, &mut columns, range.clone());
                let own =
                    pipeline.state.iter().chain(pipeline.carried.iter().map(|one| &one.result));
                own.for_each(|&array| state.columns[array] = None);
                outcome
            });
            match outcome {
                Ok(true) => next = range.end,
                Err(error) if error.kind() != ErrorKind::OutOfMemory || self.has_lost_work => {
                    return Err(error);
                }
                _ => break,
            }
        }
        Ok(next - iterations.start)
    }

    /// Replaces the state's `columns` by those after some iterations, or returns false if the
    /// kernel would have to be partitioned. After an error the state is unchanged.
    fn advance(
        &mut self,
        kernel: &Kernel,
        pipeline: &Pipeline,
        launches: &LoopLaunches<D::Variant>,
        state: &mut Environment,
        columns: &mut [&mut Column],
        iterations: Range<i64>,
    ) -> Result<bool> {
        for (&array, column) in pipeline.state.iter().zip(columns.iter()) {
            // A second reference would make an update in place copy the column.
            state.columns[array] =
                (!pipeline.in_memory.contains_key(&array)).then(|| Column::clone(column));
        }
        if !self.runs_whole(kernel, state, &[])
            || columns.iter().any(|column| column.backing().is_some())
        {
            return Ok(false);
        }
        let executable = self.executable(kernel, launches.variant.clone())?;
        let mut bindings: Vec<_> =
            kernel.reads.iter().map(|read| self.bind(read, state)).collect::<Result<_>>()?;
        for (write, carried) in kernel.writes.iter().zip(&pipeline.carried) {
            bindings.push(match pipeline.shifted_from(carried) {
                Some(source) if launches.is_exact && launches.iterations == 1 => {
                    state.columns[write.array] = state.columns[source.current].clone();
                    Binding::Empty
                }
                _ => {
                    let default = write.default.map(|_| &mut *columns[carried.position]);
                    self.create_output(write, default, state)?
                }
            });
        }
        let mut launch = Launch { bindings, ..Launch::whole(kernel, &state.sizes) };
        launch.geometry.inner = iterations.start as u64..iterations.end as u64;
        self.launch(launch, &executable)?;
        for carried in &pipeline.carried {
            *columns[carried.position] = state.column(carried.result)?.clone();
        }
        Ok(true)
    }
}
