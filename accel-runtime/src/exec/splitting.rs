//! Decides which passes of a call run in parts, and hands those to [`parts`](super::parts).

use std::sync::Arc;

use accel_ir::error::{Error, ErrorKind, Result, internal};
use accel_ir::{ArrayId, Binary, Op, Sizes, Work};
use accel_opt::kernel::{Fusion, Kernel, Operand, Step};
use accel_opt::partition::Split;

use super::call::Call;
use super::parts::{Columns, Job};
use super::{Count, Device, Environment, Sink};
use crate::array::Column;

fn bytes(operand: &Operand, sizes: &Sizes) -> u64 {
    sizes.count(&operand.shape).saturating_mul(operand.ty.bytes() as u64)
}

impl<D: Device> Call<'_, D> {
    /// The passes to run for one that may be joint.
    pub(super) fn chosen<'p>(
        &self,
        kernel: &'p Kernel,
        state: &Environment,
        defaults: &[Column],
    ) -> Result<&'p [Kernel]> {
        if kernel.unfused.is_empty() {
            return Ok(std::slice::from_ref(kernel));
        }
        // A chain that wraps around would need both ends of its input in one window.
        let wraps = || {
            let mut wraps = false;
            kernel.code.each_op(|op| wraps |= op == Op::Binary(Binary::Wrap));
            wraps && !self.is_plain(kernel, state, defaults)
        };
        let mut suits = self.planned.device.suits(kernel, &state.sizes)
            && !((kernel.fusion == Some(Fusion::Stencils) || self.planned.device.room().is_none())
                && wraps())
            && self
                .wide_sum(kernel, &state.sizes, || !self.is_plain(kernel, state, defaults))
                .is_none();
        if let Some(session) = self.session {
            suits = !session.agree(("suits", kernel.slot), None, suits.into())?.contains(&0);
        }
        Ok(kernel.chosen(|_| suits))
    }

    /// Whether a pass should be one launch on this device, with its operands whole.
    pub(super) fn is_plain(
        &self,
        kernel: &Kernel,
        state: &Environment,
        defaults: &[Column],
    ) -> bool {
        let (team, sizes) = (&self.planned.team, &state.sizes);
        if kernel.outer.iter().any(|&extent| sizes[extent] == 0) {
            return true;
        }
        // Each rank could settle the collisions of a scatter in another way.
        let may_be_alone =
            !team.splitting.is_forced && (self.session.is_none() || defaults.is_empty());
        let is_small = || kernel.whole(sizes).points() < team.splitting.least_points;
        let needed = || kernel.operands().map(|one| bytes(one, sizes)).fold(0, u64::saturating_add);
        let reads = kernel.reads.iter().filter_map(|read| state.columns[read.array].as_ref());
        (team.is_plain() || may_be_alone && is_small())
            && self.planned.device.room().is_none_or(|room| needed() <= room)
            && reads.chain(defaults).all(|column| column.backing().is_none())
            && kernel.writes.iter().all(|write| self.sink(write, sizes).is_none())
    }

    /// Whether a pass that has failed as one launch may yet succeed in parts.
    pub(super) fn may_split(&self, error: &Error) -> bool {
        // The other ranks would not know.
        let is_free = self.session.is_none() && self.recording.is_none() && !self.has_lost_work;
        error.kind() == ErrorKind::OutOfMemory && self.planned.device.room().is_some() && is_free
    }

    /// The file that a large column will end in, whole or trimmed, if its pass may write it there.
    fn sink(&self, write: &Operand, sizes: &Sizes) -> Option<&Arc<dyn Sink>> {
        let (plan, sinks) = (&self.planned.plan, self.request.sinks);
        let is_large = || bytes(write, sizes) > self.planned.team.splitting.chunk_bytes;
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

    pub(super) fn in_parts(
        &mut self,
        kernel: &Kernel,
        defaults: &[Column],
        state: &mut Environment,
    ) -> Result<()> {
        if self.recording.is_some() {
            return Err(internal("only the host can run a pass in parts"));
        }
        kernel.writes.iter().for_each(|write| state.columns[write.array] = None);
        // A part trusts its inputs.
        self.raise()?;
        let (planned, sizes) = (self.planned, &state.sizes);
        let mut columns =
            Columns::from_iter(kernel.defaults().into_iter().zip(defaults.iter().cloned()));
        for read in &kernel.reads {
            columns.insert(read.array, state.column(read.array)?.clone());
        }
        let sink = |write: &Operand| Some((write.array, self.sink(write, sizes)?.clone()));
        let sinks = kernel.writes.iter().filter_map(sink).collect();
        let split = planned.stages[kernel.slot]
            .split
            .get_or_init(|| Box::new(Split::of(kernel, sizes.len())));
        let job = Job {
            planned,
            session: self.session,
            request: self.request,
            kernel,
            split,
            sizes,
            sinks,
        };
        let mut results = job.run(columns)?;
        kernel
            .writes
            .iter()
            .for_each(|write| state.columns[write.array] = results.remove(&write.array));
        Ok(())
    }

    /// Makes some columns whole in this process, for work that is never split.
    pub(super) fn gather(&self, columns: &[&Column]) -> Result<()> {
        self.session.map_or(Ok(()), |session| session.gather(columns.iter().copied()))?;
        for column in columns.iter().filter(|column| column.is_on_disk()) {
            self.planned.device.tally().add(Count::Read, column.host()?.bytes().len());
        }
        Ok(())
    }
}
