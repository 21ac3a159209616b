//! Runs one share of a pass on one device, in the largest chunks that there is room for.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::ArrayId;
use accel_ir::error::{ErrorKind, Result};
use accel_opt::kernel::Geometry;
use accel_opt::partition::{Budget, Candidate, Combiner, Form, Shards, Sized, Steps, cut, refusal};
use rustc_hash::FxHashMap;

use super::binding::{Binder, Stay, narrow};
use super::results::Fold;
use super::{Columns, Job, flow};
use crate::array::Piece;
use crate::exec::call::Call;
use crate::exec::executor::Planned;
use crate::exec::{Device, Launch};

/// The piece of each column that a share has made, unless that went to a file. The piece of a packed
/// column starts at 0.
pub(super) type Made = FxHashMap<ArrayId, Piece>;

/// What a share is to do.
#[derive(Clone, Copy)]
pub(super) enum Task<'a> {
    /// All the work of some rows.
    Rows,
    /// Just this form.
    Form(&'a Form),
}

/// One device, at work on one pass.
pub(super) struct Member<'a, D: Device> {
    pub job: &'a Job<'a, D>,
    pub call: Call<'a, D>,
    pub binder: Binder<'a, D>,
}

pub(super) fn scalar_of(columns: &Columns) -> impl Fn(ArrayId) -> Option<u64> + Sync {
    |array| Some(columns.get(&array)?.host().ok()?.get(0)? as u64)
}

impl<'a, D: Device> Member<'a, D> {
    /// Gives a member to `action`, with its device current.
    pub fn with<T>(
        job: &'a Job<'a, D>,
        planned: &'a Planned<D>,
        action: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let _entered = planned.device.enter()?;
        let binder = Binder { device: &*planned.device, spares: Arc::default() };
        let call = Call { request: job.request, ..Call::new(planned, D::Queue::default()) };
        let mut member = Member { job, call, binder };
        let outcome = action(&mut member)?;
        member.call.end();
        Ok(outcome)
    }

    /// Runs a share. If the device has less memory than it seemed to, runs it again with the device to
    /// itself, and then in ever smaller chunks.
    pub fn run(
        &mut self,
        task: Task<'_>,
        segments: &[Geometry],
        columns: &Columns,
    ) -> Result<Made> {
        let device = self.binder.device;
        let (Some(turns), Some(limit)) = (device.turns(), device.room()) else {
            let mut unbounded = u64::MAX;
            return self.attempt(task, segments, columns, &mut unbounded);
        };
        let is_full = |outcome: &Result<Made>| {
            outcome.as_ref().is_err_and(|why| why.kind() == ErrorKind::OutOfMemory)
        };
        let (shared, mut room) = (turns.read(), limit);
        let mut outcome = self.attempt(task, segments, columns, &mut room);
        drop(shared);
        if !is_full(&outcome) || room == 0 {
            return outcome;
        }
        let (_alone, mut room) = (turns.write(), limit);
        while is_full(&outcome) {
            let next = self.attempt(task, segments, columns, &mut room);
            if room == 0 && next.is_err() {
                // The device's own complaint says more than a refusal of less room would.
                break;
            }
            (outcome, room) = (next, room / 2);
        }
        outcome
    }

    /// Leaves in `room` how much of that it has tried to use, which is none if that would not do.
    fn attempt(
        &mut self,
        task: Task<'_>,
        segments: &[Geometry],
        columns: &Columns,
        room: &mut u64,
    ) -> Result<Made> {
        let (job, split, scalar) = (self.job, self.job.split, scalar_of(columns));
        let mut forms = vec![job.form(task)];
        if let Task::Rows = task {
            forms.extend(split.flat.iter().chain(split.steps.as_ref().map(|steps| &steps.part)));
            forms.extend(&split.framed);
        }
        let sizes = Vec::from_iter(forms.iter().map(|form| form.sizes(job.sizes)));
        let candidates = Vec::from_iter(forms.iter().zip(&sizes).map(|(form, sizes)| Candidate {
            sized: Sized { form, sizes, scalar: &scalar },
            units: job.variant_of(self.binder.device, form).1,
            is_by_rows: split.steps.as_ref().filter(|_| form.has_totals()).map(Steps::is_by_rows),
        }));
        let splitting = job.planned.team.splitting;
        let budget = Budget {
            room: std::mem::take(room),
            chunk: splitting.chunk_bytes,
            prefers_chunks: splitting.is_forced || job.has_files(forms[0], columns),
        };
        let (chosen, chunks) = cut(&candidates, segments, budget)
            .map_err(|short| refusal(forms[0], short, budget.room))?;
        *room = chunks.bytes.max(1);
        let mut made = flow::run(self, chosen, &chunks, columns)?;

        // The inner loop was cut, so what follows that is still to do.
        let is_unfinished = matches!(task, Task::Rows) && chosen.is_by_rows.is_some();
        if let Some(steps) = &split.steps
            && is_unfinished
            && !steps.finish.outputs.is_empty()
        {
            let (mut columns, mut room) = (columns.clone(), budget.room);
            for &array in &steps.totals {
                columns.insert(array, job.column(&steps.part, array, made.remove(&array)));
            }
            let rows = Shards::span(segments).map(|shard| Geometry { inner: 0..1, ..shard });
            let finish = Task::Form(&steps.finish);
            made.extend(self.attempt(finish, rows.as_slice(), &columns, &mut room)?);
        }
        Ok(made)
    }

    /// Combines two elements in each of some places.
    pub fn combine(
        &mut self,
        combiner: &Combiner,
        places: Range<u64>,
        operands: [Fold; 2],
        columns: &Columns,
    ) -> Result<Fold> {
        let (job, form, mut columns) = (self.job, &combiner.form, columns.clone());
        columns.extend(combiner.operands.concat().into_iter().zip(operands.concat()));
        let (geometry, window) = (Geometry { outer: places.clone(), inner: 0..1 }, narrow(places));
        let windows =
            Sized { form, sizes: job.sizes, scalar: &scalar_of(&columns) }.windows(&geometry);
        let (mut bindings, mut fold) = (vec![None; windows.len()], Fold::new());
        self.binder.bind_all(form, &columns, &windows, |_| Some(Stay::Brief), &mut bindings)?;
        for write in &form.kernel.writes {
            let binding = self.binder.target(write, &columns, &window)?;
            let piece = self.binder.piece(write.ty, &binding, &window);
            fold.push(job.column(form, write.array, piece));
            bindings.push(Some(binding));
        }
        let launch = Launch {
            geometry,
            bindings: bindings.into_iter().flatten().collect(),
            ..Launch::whole(&form.kernel, job.sizes)
        };
        let executable =
            self.call.executable(&form.kernel, self.binder.device.choose_variant(&launch))?;
        self.call.launch(launch, &executable)?;
        self.call.raise().map(|()| fold)
    }
}
