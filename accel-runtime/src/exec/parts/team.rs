//! Shares a pass among the members of a team. A device by itself is a team of one.

use accel_ir::error::Result;
use accel_opt::kernel::{Geometry, Operand};
use accel_opt::partition::{Axis, Carrying, Form, Output, Shards, Sized, Steps, shard};
use parking_lot::Mutex;

use super::joining::Outcome;
use super::member::{Made, Member, Task, scalar_of};
use super::results::Fold;
use super::{Columns, Job};
use crate::array::{Column, Host};
use crate::exec::Device;
use crate::exec::executor::Planned;
use crate::parallel;

/// The share of one member, with what it may read.
struct Assignment<'a> {
    member: usize,
    task: Task<'a>,
    segments: &'a [Geometry],
    columns: Columns,
}

impl<'a, D: Device> Job<'a, D> {
    /// Gives the columns that the pass defines.
    pub fn run(mut self, columns: Columns) -> Result<Columns> {
        let (split, team, whole) = (self.split, &self.planned.team, self.kernel.whole(self.sizes));
        let scalar = scalar_of(&columns);
        let rows = Sized { form: &split.rows, sizes: self.sizes, scalar: &scalar };
        let is_shared = team.size() > 1
            && whole.points() >= team.splitting.least_points
            && !whole.inner.is_empty();
        let units = || self.variant_of(&self.planned.device, &split.rows).1;
        let shards = is_shared.then(|| shard(split, rows, units(), team.size())).flatten();
        let steps =
            split.steps.as_ref().filter(|_| shards.as_ref().is_some_and(|s| s.axis == Axis::Inner));
        let inside = split.steps.iter().flat_map(|steps| steps.part.writes());
        for (write, output) in split.rows.writes().chain(inside) {
            // Where a member's packed elements belong is not known until those before it are done.
            let is_adrift = matches!(output, Output::Packed(_)) && shards.is_some();
            if is_adrift || output == Output::Scattered {
                self.sinks.remove(&write.array);
            }
        }
        for write in self.kernel.writes.iter() {
            let shape = Vec::from_iter(write.shape.iter().map(|&size| self.sizes[size] as usize));
            self.sinks.get(&write.array).map_or(Ok(()), |sink| sink.begin(&shape))?;
        }
        self.request.watch.inspect(|watch| watch.begin_kernel(whole.points()));
        match (shards, steps) {
            (Some(shards), Some(steps)) => self.by_steps(steps, &shards.members, &columns),
            (Some(shards), None) => self.by_rows(Task::Rows, &shards.members, &columns),
            (None, _) => self.alone(Task::Rows, &columns),
        }
    }

    /// The plan of a member, if that is in this process.
    fn local(&self, member: usize) -> Option<&'a Planned<D>> {
        match (self.session, member) {
            (Some(session), _) => (session.rank() == member).then_some(self.planned),
            (None, 0) => Some(self.planned),
            (None, _) => self.planned.others.get(member - 1),
        }
    }

    /// Runs a task that is not shared: on the first device, or on each rank.
    fn alone(&self, task: Task<'a>, columns: &Columns) -> Result<Columns> {
        let form = self.form(task);
        let whole = vec![form.kernel.whole(self.sizes)];
        // Colliding writes could leave each rank with another result.
        let Some(session) = self.session.filter(|_| !form.outputs.contains(&Output::Scattered))
        else {
            return self.by_rows(task, &[whole], columns);
        };
        let columns = self.localise(form, &vec![whole.clone(); session.size()], columns)?;
        let mut made =
            Member::with(self, self.planned, |member| member.run(task, &whole, &columns))?;
        let column = |write: &Operand| {
            (write.array, self.column(form, write.array, made.remove(&write.array)))
        };
        Ok(form.kernel.writes.iter().map(column).collect())
    }

    fn by_rows(
        &self,
        task: Task<'a>,
        shards: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let (form, here) = (self.form(task), self.localise(self.form(task), shards, columns)?);
        let (outcomes, mut results) = self.spread(form, assign(task, shards, &here), &here)?;
        results.extend(self.concatenate(form, &outcomes, &[])?);
        Ok(results)
    }

    fn by_steps(
        &self,
        steps: &'a Steps,
        shards: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let here = self.localise(&steps.part, shards, columns)?;
        let mut assignments = assign(Task::Form(&steps.part), shards, &here);
        let mut total = None;
        if let Some(Carrying { survey, carried, carry, first }) = &steps.carrying {
            let mut earlier = assign(Task::Form(survey), shards, &here);
            earlier.pop();
            let folds = self.folds(steps, &self.together(earlier)?)?;
            for (fold, next) in folds.into_iter().zip(&mut assignments[1..]) {
                let so_far = self.extend(&steps.combine, total.take(), fold, &here)?;
                next.task = Task::Form(carried);
                next.columns.extend(carry.iter().copied().zip(so_far.clone()));
                let start = next.segments[0].inner.start as i64;
                next.columns.insert(*first, Host::I64(vec![start]).into());
                total = Some(so_far);
            }
        }
        let (outcomes, mut results) = self.spread(&steps.part, assignments, &here)?;
        // `total` holds all but the last share of a scan.
        let skipped = if steps.carrying.is_some() { outcomes.len() - 1 } else { 0 };
        let unfolded = &outcomes[skipped..];
        let is_wanted = steps.part.packs() || !steps.finish.outputs.is_empty();
        let folds = self.folds(steps, if is_wanted { unfolded } else { &[] })?;
        results.extend(self.concatenate(&steps.part, &outcomes, &folds)?);
        if !steps.finish.outputs.is_empty() {
            for fold in folds {
                total = Some(self.extend(&steps.combine, total, fold, &here)?);
            }
            let mut columns = columns.clone();
            columns.extend(steps.totals.iter().copied().zip(total.into_iter().flatten()));
            results.extend(self.alone(Task::Form(&steps.finish), &columns)?);
        }
        Ok(results)
    }

    /// Runs the assignments of this process, all at once.
    fn together(&self, assignments: Vec<Assignment<'_>>) -> Result<Vec<Outcome>> {
        let made = Vec::from_iter(assignments.iter().map(|_| Mutex::new(Made::default())));
        let own = assignments
            .iter()
            .zip(&made)
            .filter_map(|pair| Some((self.local(pair.0.member)?, pair)));
        let own = Vec::from_iter(own);
        parallel::waiting(own.into_iter(), |(planned, (one, made))| {
            *made.lock() = Member::with(self, planned, |member| {
                member.run(one.task, one.segments, &one.columns)
            })?;
            Ok(())
        })?;
        let outcome = |(one, made): (&Assignment<'_>, Mutex<Made>)| {
            Some(Outcome {
                member: one.member,
                shard: Shards::span(one.segments)?,
                made: made.into_inner(),
            })
        };
        Ok(assignments.iter().zip(made).filter_map(outcome).collect())
    }

    /// Runs some assignments. Gives their outcomes, and the columns that they scatter to.
    fn spread(
        &self,
        form: &Form,
        mut assignments: Vec<Assignment<'_>>,
        here: &Columns,
    ) -> Result<(Vec<Outcome>, Columns)> {
        let scattered = form.writes().filter(|(_, output)| *output == Output::Scattered);
        let targets = Vec::from_iter(scattered.map(|(write, _)| write.array));
        let named = |columns: Fold| Columns::from_iter(targets.iter().copied().zip(columns));
        if targets.is_empty() {
            return Ok((self.together(assignments)?, Columns::default()));
        }
        let Some((identities, merge)) = &self.split.merge else {
            // Without an identity to start from, each member goes on from the one before.
            let (mut outcomes, mut so_far) = (Vec::new(), Columns::default());
            for mut assignment in assignments {
                assignment.columns.extend(so_far);
                let outcome = self.together(vec![assignment])?;
                so_far = named(self.collect(form, &targets, &outcome)?.concat());
                outcomes.extend(outcome);
            }
            return Ok((outcomes, so_far));
        };
        if let [_, later @ ..] = &mut assignments[..]
            && !later.is_empty()
        {
            let writes = merge.form.kernel.writes.iter().zip(identities);
            let blanks = writes.map(|(write, &bits)| self.blank(write, bits));
            let blanks = named(blanks.collect::<Result<_>>()?);
            later.iter_mut().for_each(|one| one.columns.extend(blanks.clone()));
        }
        let (outcomes, mut merged) = (self.together(assignments)?, None);
        for copy in self.collect(form, &targets, &outcomes)? {
            merged = Some(self.extend(merge, merged, copy, here)?);
        }
        Ok((outcomes, named(merged.unwrap_or_default())))
    }

    /// A target that holds `bits` everywhere.
    fn blank(&self, write: &Operand, bits: u64) -> Result<Column> {
        let mut host = Host::zeroed(write.ty, self.count(write))?;
        if bits != 0 {
            (0..self.count(write)).for_each(|k| host.set(k, bits.into()));
        }
        Ok(host.into())
    }
}

/// An assignment for each member that has points.
fn assign<'a>(
    task: Task<'a>,
    shards: &'a [Vec<Geometry>],
    columns: &Columns,
) -> Vec<Assignment<'a>> {
    let busy = shards.iter().enumerate().filter(|(_, segments)| !segments.is_empty());
    busy.map(|(member, segments)| Assignment { member, task, segments, columns: columns.clone() })
        .collect()
}
