//! Decides how each kernel of a call runs: fused or unfused, and whole or partitioned.
//!
//! These choices depend on sizes, on free memory and on where the inputs are, so they are made anew
//! at each call. In an MPI job, all ranks must make the same choices. Kernels that do not run whole
//! go to [`partitioned`](crate::exec::partitioned).

use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::{Error, ErrorKind, Result, internal};
use accel_ir::{ArrayId, Binary, Op, Sizes, Work};
use accel_opt::kernel::{Kernel, Operand, Step};
use accel_opt::partition::Split;

use super::Call;
use crate::array::Column;
use crate::exec::partitioned::{Columns, PartitionedKernel};
use crate::exec::{Counter, Device, Environment, Sink};

fn bytes(operand: &Operand, sizes: &Sizes) -> u64 {
    sizes.count(&operand.shape).saturating_mul(operand.ty.bytes() as u64)
}

impl<D: Device> Call<'_, D> {
    /// Whether to run a fused kernel itself here, rather than its unfused fallback.
    pub(super) fn should_fuse(
        &self,
        kernel: &Kernel,
        state: &Environment,
        defaults: &[Column],
    ) -> Result<bool> {
        // A stencil chain that wraps around would need both ends of its input in one window.
        let wraps = || {
            let mut wraps = false;
            kernel.code.each_op(|op| wraps |= op == Op::Binary(Binary::Wrap));
            wraps && !self.runs_whole(kernel, state, defaults)
        };
        let mut suits = self.compiled.prefers_fused(kernel, &state.sizes)
            && !((kernel.recomputes_halos()
                || self.compiled.device.memory_limit().is_none())
                && wraps())
            // The parts of a fused column scan would each write all over its result.
            && (!kernel.is_interchanged() || self.runs_whole(kernel, state, defaults))
            && self
                .wide_sum(kernel, &state.sizes, || !self.runs_whole(kernel, state, defaults))
                .is_none();
        if let Some(session) = self.session {
            suits = !session.agree(("suits", kernel.slot), None, suits.into())?.contains(&0);
        }
        Ok(suits)
    }

    /// Whether a kernel should run as one launch on this device, with all its operands whole.
    pub(super) fn runs_whole(
        &self,
        kernel: &Kernel,
        state: &Environment,
        defaults: &[Column],
    ) -> bool {
        let (group, sizes) = (&self.compiled.group, &state.sizes);
        if kernel.outer.iter().any(|&extent| sizes[extent] == 0) {
            return true;
        }
        // A small kernel runs redundantly on every rank, unless it is a scatter: each rank could
        // resolve the collisions differently.
        let may_be_unsharded =
            !group.splitting.is_forced && (self.session.is_none() || defaults.is_empty());
        let is_small = || kernel.whole(sizes).points() < group.splitting.least_points;
        let needed = || kernel.operands().map(|one| bytes(one, sizes)).fold(0, u64::saturating_add);
        let reads = kernel.reads.iter().filter_map(|read| state.columns[read.array].as_ref());
        (group.runs_kernels_whole() || may_be_unsharded && is_small())
            && self.compiled.device.memory_limit().is_none_or(|room| needed() <= room)
            && reads.chain(defaults).all(|column| column.backing().is_none())
            && kernel.writes.iter().all(|write| self.sink(write, sizes).is_none())
    }

    /// Whether a kernel whose single launch failed with `error` may still succeed in chunks.
    pub(super) fn may_split(&self, error: &Error) -> bool {
        // A rank cannot retry alone, since the other ranks would not follow.
        let can_retry = self.session.is_none() && self.recording.is_none() && !self.has_lost_work;
        error.kind() == ErrorKind::OutOfMemory
            && self.compiled.device.memory_limit().is_some()
            && can_retry
    }

    /// The sink to which a kernel may stream an output. The output must be large, and must be a
    /// result that goes to a file, either whole or after a trim.
    fn sink(&self, write: &Operand, sizes: &Sizes) -> Option<&Arc<dyn Sink>> {
        let (plan, sinks) = (&self.compiled.plan, self.request.sinks);
        let is_large = || bytes(write, sizes) > self.compiled.group.splitting.chunk_bytes;
        if sinks.is_empty() || self.session.is_some() || !is_large() {
            return None;
        }
        let trims_to = |step: &Step, result: ArrayId| {
            let Step::Trim(trim) = step else { return false };
            trim.sources
                .iter()
                .zip(&trim.result.columns)
                .any(|pair| pair == (&write.array, &result))
        };
        let found = sinks.iter().find(|(position, _)| {
            let result = plan.signature.outputs[*position].columns[0];
            result == write.array || plan.body.iter().any(|step| trims_to(step, result))
        });
        found.map(|(_, sink)| sink)
    }

    /// Runs a kernel in shards or chunks, and defines its outputs in `state`.
    pub(super) fn run_partitioned(
        &mut self,
        kernel: &Kernel,
        defaults: &[Column],
        state: &mut Environment,
    ) -> Result<()> {
        let derive = || Box::new(Split::of(kernel, state.sizes.len()));
        let split = self.compiled.kernels[kernel.slot].split.get_or_init(derive);
        self.run_split(kernel, split, None, defaults, state)
    }

    /// As [`run_partitioned`](Self::run_partitioned), given the kernel's forms. For a fused loop,
    /// `repeat` is as in [`PartitionedKernel`].
    pub(super) fn run_split(
        &mut self,
        kernel: &Kernel,
        split: &Split,
        repeat: Option<(D::Variant, Range<u64>)>,
        defaults: &[Column],
        state: &mut Environment,
    ) -> Result<()> {
        self.expect_host_control()?;
        kernel.writes.iter().for_each(|write| state.columns[write.array] = None);
        let (compiled, sizes) = (self.compiled, &state.sizes);
        let mut columns =
            Columns::from_iter(kernel.defaults().into_iter().zip(defaults.iter().cloned()));
        for read in &kernel.reads {
            columns.insert(read.array, state.column(read.array)?.clone());
        }
        let sink = |write: &Operand| Some((write.array, self.sink(write, sizes)?.clone()));
        // A loop writes its results many times over.
        let sinks = kernel.writes.iter().filter(|_| repeat.is_none()).filter_map(sink).collect();
        let partitioned = PartitionedKernel {
            compiled,
            session: self.session,
            request: self.request,
            kernel,
            split,
            sizes,
            sinks,
            repeat,
        };
        let mut results = partitioned.run(columns)?;
        kernel
            .writes
            .iter()
            .for_each(|write| state.columns[write.array] = results.remove(&write.array));
        Ok(())
    }

    /// Prepares for work that the host drives in shards or chunks.
    pub(super) fn expect_host_control(&mut self) -> Result<()> {
        if self.recording.is_some() {
            return Err(internal("only the host can run work in shards or chunks"));
        }
        // Shards and chunks have failure records of their own, so they would not see an earlier
        // failure, and would trust inputs that it has left invalid.
        self.check_failures()
    }

    /// Makes some columns whole in this process, for work that is never partitioned.
    pub(super) fn gather(&self, columns: &[&Column]) -> Result<()> {
        self.session.map_or(Ok(()), |session| session.gather(columns.iter().copied()))?;
        for column in columns.iter().filter(|column| column.is_on_disk()) {
            self.compiled.device.exec_counters().add(Counter::Read, column.host()?.bytes().len());
        }
        Ok(())
    }
}
