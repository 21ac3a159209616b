//! Runs one shard of a kernel on one device, in the largest chunks that fit its memory.
//!
//! This module chooses the form of the kernel and the chunking, and `chunk_loop` runs the chunks.
//! The free memory is only an estimate, so a shard that runs out is retried with smaller chunks.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::ArrayId;
use accel_ir::error::{ErrorKind, Result};
use accel_opt::kernel::Geometry;
use accel_opt::partition::{
    Budget, Candidate, Combiner, Form, InnerForms, Shards, SizedForm, cut, out_of_memory,
};
use rustc_hash::FxHashMap;

use super::chunk_results::PartialFold;
use super::windows::{Retention, WindowBinder, to_usize};
use super::{Columns, PartitionedKernel, chunk_loop};
use crate::array::Piece;
use crate::exec::compiled_plan::CompiledPlan;
use crate::exec::launch::Call;
use crate::exec::{Device, Launch};

/// A shard's piece of each output column, except for outputs that went to a file. The piece from a
/// stream compaction starts at position 0, since its offset is not yet known.
pub(super) type ShardOutputs = FxHashMap<ArrayId, Piece>;

/// The work that a shard does.
#[derive(Clone, Copy)]
pub(super) enum ShardTask<'a> {
    /// All of the kernel's work for some rows, in whichever form fits best.
    Rows,
    /// Only this form of the kernel.
    Form(&'a Form),
}

/// Runs shards of one kernel on one device.
pub(super) struct ShardRunner<'a, D: Device> {
    pub partitioned: &'a PartitionedKernel<'a, D>,
    pub call: Call<'a, D>,
    pub binder: WindowBinder<'a, D>,
}

pub(super) fn scalar_of(columns: &Columns) -> impl Fn(ArrayId) -> Option<u64> + Sync {
    |array| Some(columns.get(&array)?.host().ok()?.get(0)? as u64)
}

impl<'a, D: Device> ShardRunner<'a, D> {
    /// Calls `action` with a runner for the device of `compiled`, which is current meanwhile.
    pub fn with<T>(
        partitioned: &'a PartitionedKernel<'a, D>,
        compiled: &'a CompiledPlan<D>,
        action: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let _entered = compiled.device.enter()?;
        let binder = WindowBinder { device: &*compiled.device, spares: Arc::default() };
        let call =
            Call { request: partitioned.request, ..Call::new(compiled, D::Queue::default()) };
        let mut runner = ShardRunner { partitioned, call, binder };
        let outcome = action(&mut runner)?;
        runner.call.end();
        Ok(outcome)
    }

    /// Runs a shard. If the device runs out of memory, retries with exclusive use of the device,
    /// and then with ever smaller chunks.
    pub fn run(
        &mut self,
        task: ShardTask<'_>,
        segments: &[Geometry],
        columns: &Columns,
    ) -> Result<ShardOutputs> {
        let device = self.binder.device;
        let (Some(lock), Some(limit)) = (device.allocation_lock(), device.memory_limit()) else {
            let mut unbounded = u64::MAX;
            return self.attempt(task, segments, columns, &mut unbounded);
        };
        let is_full = |outcome: &Result<ShardOutputs>| {
            outcome.as_ref().is_err_and(|why| why.kind() == ErrorKind::OutOfMemory)
        };
        let (shared, mut room) = (lock.read(), limit);
        let mut outcome = self.attempt(task, segments, columns, &mut room);
        drop(shared);
        if !is_full(&outcome) || room == 0 {
            return outcome;
        }
        let (_exclusive, mut room) = (lock.write(), limit);
        while is_full(&outcome) {
            let next = self.attempt(task, segments, columns, &mut room);
            if room == 0 && next.is_err() {
                // Keep the device's own error, which says more than a refusal to fit a smaller
                // budget.
                break;
            }
            (outcome, room) = (next, room / 2);
        }
        outcome
    }

    /// Runs a shard within a budget of `room` bytes. On return, `room` is the memory that the
    /// chosen chunking needs, or zero if no chunking fits the budget.
    fn attempt(
        &mut self,
        task: ShardTask<'_>,
        segments: &[Geometry],
        columns: &Columns,
        room: &mut u64,
    ) -> Result<ShardOutputs> {
        let (partitioned, split, scalar) =
            (self.partitioned, self.partitioned.split, scalar_of(columns));
        let mut forms = vec![partitioned.form(task)];
        if let ShardTask::Rows = task {
            forms.extend(split.flat.iter().chain(split.steps.as_ref().map(|steps| &steps.part)));
            forms.extend(&split.with_subarrays);
        }
        let sizes = Vec::from_iter(forms.iter().map(|form| form.sizes(partitioned.sizes)));
        let candidates = Vec::from_iter(forms.iter().zip(&sizes).map(|(form, sizes)| Candidate {
            sized: SizedForm { form, sizes, scalar: &scalar },
            units: partitioned.variant_of(self.binder.device, form).1,
            is_by_rows:
                split.steps.as_ref().filter(|_| form.has_totals()).map(InnerForms::is_by_rows),
        }));
        let splitting = partitioned.compiled.group.splitting;
        let budget = Budget {
            room: std::mem::take(room),
            chunk: splitting.chunk_bytes,
            prefers_chunks: splitting.is_forced || partitioned.has_files(forms[0], columns),
        };
        let (chosen, chunks) = cut(&candidates, segments, budget)
            .map_err(|short| out_of_memory(forms[0], short, budget.room))?;
        *room = chunks.bytes.max(1);
        let mut produced = chunk_loop::run(self, chosen, &chunks, columns)?;

        // If the chunks cut the inner loop, the code after that loop has yet to run.
        let is_unfinished = matches!(task, ShardTask::Rows) && chosen.is_by_rows.is_some();
        if let Some(steps) = &split.steps
            && is_unfinished
            && !steps.finish.outputs.is_empty()
        {
            let (mut columns, mut room) = (columns.clone(), budget.room);
            for &array in &steps.totals {
                columns
                    .insert(array, partitioned.column(&steps.part, array, produced.remove(&array)));
            }
            let rows = Shards::span(segments).map(|shard| Geometry { inner: 0..1, ..shard });
            let finish = ShardTask::Form(&steps.finish);
            produced.extend(self.attempt(finish, rows.as_slice(), &columns, &mut room)?);
        }
        Ok(produced)
    }

    /// Launches `combiner` to combine two partial folds element by element, over the range
    /// `places`.
    pub fn combine(
        &mut self,
        combiner: &Combiner,
        places: Range<u64>,
        operands: [PartialFold; 2],
        columns: &Columns,
    ) -> Result<PartialFold> {
        let (partitioned, form, mut columns) = (self.partitioned, &combiner.form, columns.clone());
        columns.extend(combiner.operands.concat().into_iter().zip(operands.concat()));
        let (geometry, window) =
            (Geometry { outer: places.clone(), inner: 0..1 }, to_usize(places));
        let windows = SizedForm { form, sizes: partitioned.sizes, scalar: &scalar_of(&columns) }
            .windows(&geometry);
        let (mut bindings, mut fold) = (vec![None; windows.len()], PartialFold::new());
        self.binder.bind_all(
            form,
            &columns,
            &windows,
            |_| Some(Retention::Transient),
            &mut bindings,
        )?;
        for write in &form.kernel.writes {
            let binding = self.binder.target(write, &columns, &window)?;
            let piece = self.binder.piece(write.ty, &binding, &window);
            fold.push(partitioned.column(form, write.array, piece));
            bindings.push(Some(binding));
        }
        let launch = Launch {
            geometry,
            bindings: bindings.into_iter().flatten().collect(),
            ..Launch::whole(&form.kernel, partitioned.sizes)
        };
        let executable =
            self.call.executable(&form.kernel, self.binder.device.choose_variant(&launch))?;
        self.call.launch(launch, &executable)?;
        self.call.check_failures().map(|()| fold)
    }
}
