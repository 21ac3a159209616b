//! Launches the fused kernel of a loop over arrays, which runs many iterations with the state on
//! chip.
//!
//! Each launch reads the state from its columns and writes new ones, except for the columns that
//! the loop updates in place. A launch that must be partitioned is cut along the first axis, with
//! halos for all its iterations. If the device cannot do that, the loop's own kernels run instead.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::ops::Range;

use accel_ir::Sizes;
use accel_ir::error::{Error, ErrorKind, Result, internal};
use accel_opt::kernel::Kernel;
use accel_opt::partition::Split;
use accel_opt::pipeline::{Pipeline, sliced_loop};
use rustc_hash::FxBuildHasher;

use super::Call;
use crate::array::{Column, RawArray};
use crate::exec::{Binding, Device, Environment, Launch, PipelineLaunches, Slices};

/// A loop looks for failed checks once in this many launches.
const LAUNCHES_BETWEEN_CHECKS: u64 = 64;

/// A fused loop, and how the device has chosen to launch it.
struct FusedLoop<'a, D: Device> {
    kernel: &'a Kernel,
    pipeline: &'a Pipeline,
    launches: PipelineLaunches<D::Variant>,
    sliced: OnceCell<(Kernel, Split)>,
}

impl<D: Device> FusedLoop<'_, D> {
    /// The kernel for a range of the first axis, and its forms, if a launch can be cut along that.
    fn sliced(&self, sizes: &Sizes) -> Option<&(Kernel, Split)> {
        let Slices { halo, .. } = self.launches.slices?;
        Some(self.sliced.get_or_init(|| {
            let sliced = sliced_loop(self.kernel, halo);
            let split = Split::of(&sliced, sizes.len());
            (sliced, split)
        }))
    }
}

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
        let launches = self.compiled.pipeline_variant(kernel, &state.sizes, iterations.clone());
        if let Some(session) = self.session {
            // Ranks with different devices could cut the loop differently.
            let cuts = launches.as_ref().map(|own| (own.iterations, own.is_exact, own.slices));
            let choices =
                session.agree(("loop", kernel.slot), None, FxBuildHasher.hash_one(cuts))?;
            if choices.iter().any(|choice| *choice != choices[0]) {
                return Ok(0);
            }
        }
        let Some(launches) = launches else { return Ok(0) };
        let fused = FusedLoop { kernel, pipeline, launches, sliced: OnceCell::new() };
        let mut columns = Vec::from_iter(arrays.iter_mut().flat_map(|array| &mut array.columns));
        let most = fused.launches.iterations.min(i64::MAX as u64) as i64;
        let mut next = iterations.start;
        while next < iterations.end && (!fused.launches.is_exact || most <= iterations.end - next) {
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
            let outcome = self.advance(&fused, state, &mut columns, &range);
            let own = pipeline.state.iter().chain(pipeline.carried.iter().map(|one| &one.result));
            own.for_each(|&array| state.columns[array] = None);
            match outcome {
                Ok(true) => next = range.end,
                Err(error) if !self.may_retry(&error) => return Err(error),
                _ => break,
            }
        }
        Ok(next - iterations.start)
    }

    /// Whether the work that failed with `error` may still succeed in another form.
    fn may_retry(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::OutOfMemory && !self.has_lost_work && self.session.is_none()
    }

    /// Replaces the state's `columns` by those after some iterations, or returns false if the
    /// kernel would have to be partitioned and cannot be. After an error the state is unchanged.
    fn advance(
        &mut self,
        fused: &FusedLoop<'_, D>,
        state: &mut Environment,
        columns: &mut [&mut Column],
        iterations: &Range<i64>,
    ) -> Result<bool> {
        let FusedLoop { kernel, pipeline, .. } = *fused;
        for (&array, column) in pipeline.state.iter().zip(columns.iter()) {
            // A second reference would make an update in place copy the column.
            state.columns[array] =
                (!pipeline.in_memory.contains_key(&array)).then(|| Column::clone(column));
        }
        let iterations = iterations.start as u64..iterations.end as u64;
        let is_alone = self.compiled.group.runs_kernels_whole();
        let sliced = if is_alone { None } else { fused.sliced(&state.sizes) };
        let is_whole = self.runs_whole(sliced.map_or(kernel, |(own, _)| own), state, &[])
            && columns.iter().all(|column| column.backing().is_none());
        let launch = |call: &mut Self| call.launch_iterations(fused, state, columns, &iterations);
        match (is_whole && self.session.is_none())
            .then_some(launch)
            .map(|launch| self.retry_if_out_of_memory(launch))
        {
            Some(Ok(())) => {}
            Some(Err(error)) if !self.may_split(&error) => return Err(error),
            None if is_whole => return Ok(false),
            _ => {
                let Some((sliced, split)) = fused.sliced(&state.sizes) else { return Ok(false) };
                let repeat = Some((fused.launches.variant.clone(), iterations));
                self.run_split(sliced, split, repeat, &[], state)?;
            }
        }
        for carried in &pipeline.carried {
            *columns[carried.position] = state.column(carried.result)?.clone();
        }
        Ok(true)
    }

    /// Queues one launch of some iterations over the whole state.
    fn launch_iterations(
        &mut self,
        FusedLoop { kernel, pipeline, launches, .. }: &FusedLoop<'_, D>,
        state: &mut Environment,
        columns: &mut [&mut Column],
        iterations: &Range<u64>,
    ) -> Result<()> {
        // An attempt that ran out of memory may have left some results defined.
        kernel.writes.iter().for_each(|write| state.columns[write.array] = None);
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
        launch.geometry.inner = iterations.clone();
        self.launch(launch, &executable)
    }
}
