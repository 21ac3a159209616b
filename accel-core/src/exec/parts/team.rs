//! Shares a pass among the members of a team, and joins what they make. A device by itself is a team
//! of one.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::binding::narrow;
use super::member::{Made, Member, Task, scalar_of};
use super::results::Fold;
use super::{Columns, Session};
use crate::array::{Backing, Column, Host, Piece, Store};
use crate::error::{Result, internal};
use crate::exec::executor::Planned;
use crate::exec::{Device, Launch, Request, Sink};
use crate::ir::{ArrayId, Sizes};
use crate::parallel;
use crate::plan::{Geometry, Operand, Pass};
use crate::split::{
    Axis, Carrying, Combiner, Form, Output, Shares, Sized, Split, Steps, Units, share,
};

/// One run of one pass, in parts.
pub(in crate::exec) struct Job<'a, D: Device> {
    /// That of this process's first device.
    pub planned: &'a Planned<D>,
    pub session: Option<&'a Session<'a>>,
    pub request: Request<'a>,
    pub pass: &'a Pass,
    pub split: &'a Split,
    pub sizes: &'a Sizes,
    /// The writes that may go straight to a file.
    pub sinks: FxHashMap<ArrayId, Arc<dyn Sink>>,
}

/// The share of one member, with what it may read.
struct Assignment<'a> {
    member: usize,
    task: Task<'a>,
    segments: &'a [Geometry],
    columns: Columns,
}

/// What one member has made. Of another rank's, nothing is known here.
struct Outcome {
    member: usize,
    share: Geometry,
    made: Made,
}

impl<'a, D: Device> Job<'a, D> {
    /// Gives the columns that the pass defines.
    pub fn run(mut self, columns: Columns) -> Result<Columns> {
        let (split, team, whole) = (self.split, &self.planned.team, self.pass.whole(self.sizes));
        let scalar = scalar_of(&columns);
        let rows = Sized { form: &split.rows, sizes: self.sizes, scalar: &scalar };
        let is_shared = team.size() > 1
            && whole.points() >= team.splitting.least_points
            && !whole.inner.is_empty();
        let units = || self.class_of(&self.planned.device, &split.rows).1;
        let shares = is_shared.then(|| share(split, rows, units(), team.size())).flatten();
        let steps =
            split.steps.as_ref().filter(|_| shares.as_ref().is_some_and(|s| s.axis == Axis::Inner));
        let inside = split.steps.iter().flat_map(|steps| steps.part.writes());
        let scatters = |(write, output): &(&Operand, Output)| match output {
            // Where a member's elements belong is not known until those before it are done.
            Output::Packed(_) => shares.is_some(),
            _ => *output == Output::Scattered && self.sinks.contains_key(&write.array),
        };
        for (write, _) in Vec::from_iter(split.rows.writes().chain(inside).filter(scatters)) {
            self.sinks.remove(&write.array);
        }
        for write in self.pass.writes.iter() {
            let shape = Vec::from_iter(write.shape.iter().map(|&size| self.sizes[size] as usize));
            self.sinks.get(&write.array).map_or(Ok(()), |sink| sink.begin(&shape))?;
        }
        self.request.begin_pass(whole.points());
        match (shares, steps) {
            (Some(shares), Some(steps)) => self.by_steps(steps, &shares.members, &columns),
            (Some(shares), None) => self.by_rows(Task::Rows, &shares.members, &columns),
            (None, _) => self.alone(Task::Rows, &columns),
        }
    }

    /// The class of a form on a device, and where that may be cut.
    pub(super) fn class_of(&self, device: &D, form: &Form) -> (D::Class, Units) {
        let launch =
            Launch::whole(if form.keeps_class { self.pass } else { &form.pass }, self.sizes);
        let class = device.classify(&launch);
        let units = device.units(&class, &launch);
        (class, units)
    }

    pub(super) fn count(&self, operand: &Operand) -> usize {
        self.sizes.count(&operand.shape) as usize
    }

    pub(super) fn is_large_file(&self, column: &Column) -> bool {
        column.is_on_disk() && column.bytes() as u64 > self.planned.team.splitting.chunk_bytes
    }

    /// A write of a form, of which there is at most one piece, and that here.
    pub(super) fn column(&self, form: &Form, array: ArrayId, piece: Option<Piece>) -> Column {
        let write =
            form.pass.writes.iter().find(|write| write.array == array).expect("the form writes it");
        Column::backed(write.ty, self.count(write), Backing::Pieces(piece.into_iter().collect()))
    }

    fn form(&self, task: Task<'a>) -> &'a Form {
        if let Task::Form(form) = task { form } else { &self.split.rows }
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
        let whole = vec![form.pass.whole(self.sizes)];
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
        Ok(form.pass.writes.iter().map(column).collect())
    }

    fn by_rows(
        &self,
        task: Task<'a>,
        shares: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let (form, here) = (self.form(task), self.localise(self.form(task), shares, columns)?);
        let (outcomes, mut results) = self.spread(form, assign(task, shares, &here), &here)?;
        results.extend(self.concatenate(form, &outcomes, &[])?);
        Ok(results)
    }

    fn by_steps(
        &self,
        steps: &'a Steps,
        shares: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let here = self.localise(&steps.part, shares, columns)?;
        let mut assignments = assign(Task::Form(&steps.part), shares, &here);
        let mut total = None;
        if let Some(Carrying { survey, carried, carry, first }) = &steps.carrying {
            let mut earlier = assign(Task::Form(survey), shares, &here);
            earlier.pop();
            let folds = self.folds(steps, &self.together(earlier)?)?;
            for (fold, next) in folds.into_iter().zip(&mut assignments[1..]) {
                let so_far = self.extend(&steps.combine, total.take(), fold, &here)?;
                next.task = Task::Form(carried);
                next.columns.extend(carry.iter().copied().zip(so_far.clone()));
                next.columns
                    .insert(*first, Host::I64(vec![next.segments[0].inner.start as i64]).into());
                total = Some(so_far);
            }
        }
        let (outcomes, mut results) = self.spread(&steps.part, assignments, &here)?;
        let (is_carried, is_packed) = (
            steps.carrying.is_some(),
            steps.part.outputs.iter().any(|one| matches!(one, Output::Packed(_))),
        );
        let unfolded = if is_carried { &outcomes[outcomes.len() - 1..] } else { &outcomes };
        let is_wanted = is_packed || !steps.finish.outputs.is_empty();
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

    /// The columns, with all that this process's share may read of them in this process.
    fn localise(
        &self,
        form: &Form,
        shares: &[Vec<Geometry>],
        columns: &Columns,
    ) -> Result<Columns> {
        let is_spread =
            |array: &ArrayId| matches!(columns[array].backing(), Some(Backing::Ranks(_)));
        let mut arrays = Vec::from_iter(columns.keys().copied().filter(is_spread));
        let Some(session) = self.session.filter(|_| !arrays.is_empty()) else {
            return Ok(columns.clone());
        };
        arrays.sort_unstable();
        let mut needs = Vec::from_iter(
            arrays.iter().map(|array| (&columns[array], vec![Vec::new(); session.size()])),
        );
        let sized = Sized { form, sizes: self.sizes, scalar: &scalar_of(columns) };
        for (rank, share) in
            shares.iter().enumerate().filter_map(|(k, own)| Some((k, Shares::span(own)?)))
        {
            let reads = form.sources.iter().copied().zip(sized.windows(&share));
            let defaults = form
                .pass
                .writes
                .iter()
                .enumerate()
                .filter_map(|(k, write)| Some((write.default?, sized.written(k, &share))));
            for (array, window) in reads.chain(defaults) {
                let Ok(position) = arrays.binary_search(&array) else { continue };
                let (own, window): (&mut Vec<Range<usize>>, _) =
                    (&mut needs[position].1[rank], narrow(window));
                own.extend((!own.contains(&window)).then_some(window));
            }
        }
        let mut here = columns.clone();
        here.extend(arrays.iter().copied().zip(session.fetch(&needs)?));
        Ok(here)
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
                share: Shares::span(one.segments)?,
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
        let targets = Vec::from_iter(
            form.writes()
                .filter(|(_, output)| *output == Output::Scattered)
                .map(|(write, _)| write.array),
        );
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
        let mut blanks = Fold::new();
        for (write, bits) in
            merge.form.pass.writes.iter().zip(identities).filter(|_| assignments.len() > 1)
        {
            let mut host = Host::zeroed(write.ty, self.count(write))?;
            (0..self.count(write)).filter(|_| *bits != 0).for_each(|k| host.set(k, (*bits).into()));
            blanks.push(host.into());
        }
        assignments
            .iter_mut()
            .skip(1)
            .for_each(|later| later.columns.extend(named(blanks.clone())));
        let (outcomes, mut merged) = (self.together(assignments)?, None);
        for copy in self.collect(form, &targets, &outcomes)? {
            merged = Some(self.extend(merge, merged, copy, here)?);
        }
        Ok((outcomes, named(merged.unwrap_or_default())))
    }

    fn folds(&self, steps: &Steps, outcomes: &[Outcome]) -> Result<Vec<Fold>> {
        self.collect(&steps.part, &steps.totals, outcomes)
    }

    /// Each member's copy of some writes that it has made whole, in every process.
    fn collect(&self, form: &Form, arrays: &[ArrayId], outcomes: &[Outcome]) -> Result<Vec<Fold>> {
        let mut all = Vec::new();
        for (Outcome { member, made, .. }, &array) in
            outcomes.iter().flat_map(|one| arrays.iter().map(move |a| (one, a)))
        {
            let column = self.column(form, array, made.get(&array).cloned());
            all.push((*member, column.ty(), column.bytes() / column.ty().bytes(), Some(column)));
        }
        let all = match self.session {
            Some(session) => session.broadcast(all)?,
            None => all.into_iter().map(|(.., column)| column).collect(),
        };
        Ok(all.chunks(arrays.len()).map(|own| own.iter().flatten().cloned().collect()).collect())
    }

    /// `next`, after `so_far` if there is any.
    fn extend(
        &self,
        combiner: &Combiner,
        so_far: Option<Fold>,
        next: Fold,
        columns: &Columns,
    ) -> Result<Fold> {
        let places = combiner.form.pass.whole(self.sizes).outer;
        let Some(so_far) = so_far.filter(|_| !places.is_empty()) else { return Ok(next) };
        Member::with(self, self.planned, |member| {
            member.combine(combiner, places, [so_far, next], columns)
        })
    }

    /// Lays the members' pieces end to end. `folds` has each member's, if anything is packed.
    fn concatenate(&self, form: &Form, outcomes: &[Outcome], folds: &[Fold]) -> Result<Columns> {
        let (sized, mut results) =
            (Sized { form, sizes: self.sizes, scalar: &|_| None }, Columns::default());
        for (k, (write, output)) in form.writes().enumerate() {
            if matches!(output, Output::Total(_) | Output::Scattered) {
                continue;
            }
            let (mut pieces, mut packed) = (Vec::new(), 0);
            for (position, Outcome { member, share, made }) in outcomes.iter().enumerate() {
                let own = made.get(&write.array).cloned();
                let (range, shift) = match output {
                    Output::Packed(field) => {
                        let count = folds[position][field]
                            .host()?
                            .get(0)
                            .ok_or_else(|| internal("a count is missing"))?;
                        packed += count as usize;
                        (packed - count as usize..packed, packed - count as usize)
                    }
                    // A filter that one member runs whole may have filled only the start.
                    _ if self.session.is_none()
                        && let Some(own) = &own =>
                    {
                        (own.range.clone(), 0)
                    }
                    _ => (narrow(sized.written(k, share)), 0),
                };
                let (origin, column) =
                    own.map_or((range.start, None), |own| (own.origin + shift, own.column));
                pieces.push(Piece {
                    range,
                    origin,
                    rank: self.session.map_or(0, |_| *member),
                    column,
                });
            }
            let backing = match (self.sinks.get(&write.array), self.session) {
                (Some(sink), _) => {
                    // A member that could not cut its share has kept its piece.
                    for piece in pieces {
                        super::results::Drain::File(sink.clone(), Vec::new())
                            .take(piece, self.planned.device.tally())?;
                    }
                    Backing::File(sink.clone() as Arc<dyn Store>)
                }
                (None, Some(_)) => Backing::Ranks(pieces),
                (None, None) => Backing::Pieces(pieces),
            };
            results.insert(write.array, Column::backed(write.ty, self.count(write), backing));
        }
        if let Some(session) = self.session {
            let least = self.planned.team.splitting.least_points.max(2);
            let small = form.pass.writes.iter().filter(|write| (self.count(write) as u64) < least);
            session.gather(small.filter_map(|write| results.get(&write.array)))?;
        }
        Ok(results)
    }
}

/// An assignment for each member that has points.
fn assign<'a>(
    task: Task<'a>,
    shares: &'a [Vec<Geometry>],
    columns: &Columns,
) -> Vec<Assignment<'a>> {
    let busy = shares.iter().enumerate().filter(|(_, segments)| !segments.is_empty());
    busy.map(|(member, segments)| Assignment { member, task, segments, columns: columns.clone() })
        .collect()
}
