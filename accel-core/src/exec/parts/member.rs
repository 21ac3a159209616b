//! Runs one share of a pass on one device.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::binding::{Binder, Stay, narrow};
use super::pipeline::overlap;
use super::results::{Drain, Fold, Parcel, Pile};
use super::{Columns, Job};
use crate::array::{Backing, Column, Draft, Host, Piece, Stretch};
use crate::error::{ErrorKind, Result, internal};
use crate::exec::call::Call;
use crate::exec::executor::Planned;
use crate::exec::{Binding, Count, Device, Launch, Resume};
use crate::ir::{ArrayId, Type, Work};
use crate::plan::Geometry;
use crate::settings::Topic;
use crate::split::{
    Budget, Chunk, Chunks, Combiner, Form, Output, Shares, Sized, Units, cut, refusal,
};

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
    job: &'a Job<'a, D>,
    call: Call<'a, D>,
    binder: Binder<'a, D>,
}

/// A chunk with its inputs on the device. Its writes are bound only if they start as something.
type Loaded<B> = (Chunk, Vec<Option<Binding<B>>>);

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
        let mut member = Member { job, call: Call::new(planned, D::Queue::default()), binder };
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
            return self.attempt(task, segments, columns, &mut u64::MAX.clone());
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
        let (job, scalar) = (self.job, scalar_of(columns));
        let (split, sized) = (job.split, |form| Sized { form, sizes: job.sizes, scalar: &scalar });
        let forms = match task {
            Task::Form(form) => vec![form],
            Task::Rows => [&split.rows]
                .into_iter()
                .chain(&split.flat)
                .chain(split.steps.as_ref().map(|s| &s.part))
                .collect(),
        };
        let by_rows = split.steps.as_ref().map(|steps| steps.is_by_rows());
        let way = |&form: &&'_ Form| {
            let units = job.class_of(self.binder.device, form).1;
            (
                units,
                by_rows.filter(|_| form.outputs.iter().any(|one| matches!(one, Output::Total(_)))),
            )
        };
        let ways = Vec::from_iter(
            forms
                .iter()
                .zip(forms.iter().map(way))
                .map(|(form, (units, by_rows))| (sized(form), units, by_rows)),
        );
        let splitting = job.planned.team.splitting;
        let is_large_file =
            |array: &ArrayId| columns.get(array).is_some_and(|one| job.is_large_file(one));
        let (sources, defaults) = (&forms[0].sources, forms[0].pass.defaults());
        let has_files = sources.iter().chain(&defaults).any(is_large_file)
            || forms[0].pass.writes.iter().any(|write| job.sinks.contains_key(&write.array));
        let budget = Budget {
            room: std::mem::take(room),
            chunk: splitting.chunk_bytes,
            prefers_chunks: has_files || splitting.is_forced,
        };
        let (position, chunks) =
            cut(&ways, segments, budget).map_err(|short| refusal(forms[0], short, budget.room))?;
        *room = chunks.bytes.max(1);
        let (sized, units, is_inner) = ways[position];
        let mut made = self.chunks(sized, units, &chunks, columns)?;
        if let (Task::Rows, Some(_), Some(steps)) = (task, is_inner, &split.steps)
            && !steps.finish.outputs.is_empty()
        {
            let mut columns = columns.clone();
            columns.extend(
                steps
                    .totals
                    .iter()
                    .map(|&array| (array, job.column(&steps.part, array, made.remove(&array)))),
            );
            let rows = Shares::span(segments).map(|share| Geometry { inner: 0..1, ..share });
            made.extend(self.attempt(
                Task::Form(&steps.finish),
                rows.as_slice(),
                &columns,
                &mut budget.room.clone(),
            )?);
        }
        Ok(made)
    }

    /// Runs all the chunks of one form.
    fn chunks(
        &mut self,
        sized: Sized<'_>,
        units: Units,
        chunks: &Chunks,
        columns: &Columns,
    ) -> Result<Made> {
        let (job, form, device) = (self.job, sized.form, self.binder.device);
        let (pass, share) = (&form.pass, chunks.share());
        let kernel = self.call.planned.kernel(pass, job.class_of(device, form).0)?;
        let how = if chunks.is_resident { "at once" } else { "in chunks" };
        device
            .log()
            .say(Topic::Launch, format_args!("pass {} on {share:?} {how}", pass.number + 1));

        let mut lasting = self.lasting(sized, chunks, columns)?;
        let mut drains = Vec::new();
        for (k, (write, output)) in form.writes().enumerate() {
            let window = narrow(sized.written(k, &share));
            let stays = output == Output::Scattered || chunks.is_resident || window.is_empty();
            let is_total = matches!(output, Output::Total(_));
            lasting.push(
                (stays && !is_total)
                    .then(|| self.binder.target(write, columns, &window))
                    .transpose()?,
            );
            drains.push(match job.sinks.get(&write.array) {
                _ if stays || is_total => None,
                Some(sink) => Some(Drain::File(sink.clone(), Vec::new())),
                None => Some(Drain::Host(Draft::new(write.ty, window.len())?, window.start)),
            });
        }

        let binder = &Binder { device, spares: self.binder.spares.clone() };
        let stay = if chunks.is_resident { Stay::Brief } else { Stay::Alone };
        let load = |chunk: Chunk| -> Result<Loaded<D::Buffer>> {
            let _entered = device.enter()?;
            let mut bindings = lasting.clone();
            if bindings[..pass.reads.len()].iter().any(Option::is_none) {
                binder.bind_all(
                    form,
                    columns,
                    &sized.windows(&chunk.part),
                    |_| Some(stay),
                    &mut bindings,
                )?;
            }
            for (k, (write, binding)) in
                pass.writes.iter().zip(&mut bindings[pass.reads.len()..]).enumerate()
            {
                if binding.is_none() && write.default.is_some() {
                    *binding = Some(binder.target(
                        write,
                        columns,
                        &narrow(sized.written(k, &chunk.part)),
                    )?);
                }
            }
            Ok((chunk, bindings))
        };
        let mut flow = Flow {
            sized,
            units,
            columns,
            kernel,
            is_resident: chunks.is_resident,
            pile: Pile::default(),
            state: None,
            counts: vec![0; pass.element.len()],
        };
        let mut work = |loaded| self.chunk(&mut flow, loaded);
        let mut store = |parcels: Vec<Parcel>| {
            parcels.into_iter().try_for_each(|Parcel { write, piece }| {
                drains[write].as_mut().map_or(Ok(()), |drain| drain.take(piece, device.tally()))
            })
        };
        if chunks.is_resident || chunks.iter().nth(1).is_none() {
            chunks.iter().try_for_each(|chunk| store(work(load(chunk)?)?))?;
        } else {
            overlap(chunks.iter(), load, work, store)?;
        }

        let mut made = Made::default();
        for (k, ((write, output), drain)) in form.writes().zip(drains).enumerate() {
            let window = narrow(sized.written(k, &share));
            let range = if let Output::Packed(field) = output {
                0..flow.counts[field]
            } else {
                window.clone()
            };
            let piece = match (output, drain, &lasting[pass.reads.len() + k]) {
                (Output::Total(field), ..) => {
                    let piece = |(rows, fold): &(Range<u64>, Fold)| {
                        Piece::new(narrow(rows.clone()), 0, fold[field].clone())
                    };
                    let pieces = Backing::Pieces(flow.pile.done.iter().map(piece).collect());
                    Some(Piece::new(range, 0, Column::backed(write.ty, job.count(write), pieces)))
                }
                (_, Some(drain), _) => drain.finish(range),
                (_, _, Some(binding)) => self
                    .binder
                    .piece(write.ty, binding, &window)
                    .map(|piece| Piece { range, ..piece }),
                _ => None,
            };
            made.extend(piece.map(|piece| (write.array, piece)));
        }
        Ok(made)
    }

    /// The reads that are bound once for all chunks.
    fn lasting(
        &self,
        sized: Sized<'_>,
        chunks: &Chunks,
        columns: &Columns,
    ) -> Result<Vec<Option<Binding<D::Buffer>>>> {
        let (form, windows) = (sized.form, sized.windows(&chunks.share()));
        let stay = |k: usize| {
            let (column, window) = (&columns[&form.sources[k]], narrow(windows[k].clone()));
            // Then only the edges of the share need copies.
            let has_most = |(range, ..): (Range<usize>, _, _)| {
                2 * range.end.min(window.end).saturating_sub(range.start.max(window.start))
                    > window.len()
            };
            let is_spread = || column.backing().is_some() && self.binder.held(column).any(has_most);
            match chunks.is_resident {
                true => (!is_spread()).then_some(Stay::Kept),
                false if window.len() * column.ty().bytes() == column.bytes() => {
                    chunks.steady[k].then_some(Stay::Kept)
                }
                false => chunks.steady[k].then_some(Stay::Alone),
            }
        };
        let mut bindings = vec![None; windows.len()];
        self.binder.bind_all(form, columns, &windows, stay, &mut bindings).map(|()| bindings)
    }

    /// Launches one chunk. Gives what has to leave the device.
    fn chunk(
        &mut self,
        flow: &mut Flow<'_, D>,
        (Chunk { part, tree }, mut bindings): Loaded<D::Buffer>,
    ) -> Result<Vec<Parcel>> {
        let (job, sized, device) = (self.job, flow.sized, self.binder.device);
        let (form, steps) = (sized.form, job.split.steps.as_ref());
        job.request.unless_cancelled()?;
        let mut pieces = Vec::new();
        for (k, (write, binding)) in
            form.pass.writes.iter().zip(&mut bindings[form.pass.reads.len()..]).enumerate()
        {
            let window = narrow(sized.written(k, &part));
            let is_own =
                !flow.is_resident && form.outputs[k] != Output::Scattered || binding.is_none();
            if binding.is_none() {
                *binding = Some(self.binder.target(write, flow.columns, &window)?);
            }
            pieces.push(
                binding
                    .as_ref()
                    .filter(|_| is_own)
                    .and_then(|one| self.binder.piece(write.ty, one, &window)),
            );
        }
        let is_scan = matches!(form.pass.purpose, crate::plan::Purpose::Scan(_));
        let resumes =
            is_scan && part != tree && steps.is_some_and(|steps| steps.carrying.is_some());
        if resumes && part.inner.start == tree.inner.start {
            let len = flow.units.carry_bytes.div_ceil(8) as usize;
            let zeros =
                Stretch { at: 0, column: Host::zeroed(Type::U64, len)?.into(), range: 0..len };
            flow.state = Some(device.assemble(Type::U64, len, &[zeros])?);
        }
        let resume = flow
            .state
            .as_ref()
            .filter(|_| resumes)
            .map(|state| Resume { whole: tree.inner.clone(), state });
        let bindings = bindings.into_iter().flatten().collect();
        let launch = Launch {
            geometry: part.clone(),
            bindings,
            resume,
            ..Launch::whole(&form.pass, job.sizes)
        };
        self.call.launch(launch, |_| Ok(flow.kernel.clone()))?;
        device.tally().add(Count::Parts, 1);
        if !flow.is_resident {
            // Only then is the memory of its inputs really free for the next.
            device.synchronize()?;
        }
        self.call.raise()?;
        if form.pass.inner.is_some() == job.pass.inner.is_some() {
            job.request.advance(part.points());
        }

        let totals = form
            .writes()
            .zip(&pieces)
            .filter(|((_, output), _)| matches!(output, Output::Total(_)));
        let fold: Fold = totals
            .map(|((write, _), piece)| job.column(form, write.array, piece.clone()))
            .collect();
        let (before, mut parcels) = (flow.counts.clone(), Vec::new());
        for (write, (output, piece)) in form.outputs.iter().zip(pieces).enumerate() {
            let piece = match *output {
                Output::Packed(field) => {
                    let count =
                        fold[field].host()?.get(0).ok_or_else(|| internal("a count is missing"))?;
                    flow.counts[field] = before[field] + count as usize;
                    piece.map(|piece| Piece {
                        range: before[field]..flow.counts[field],
                        origin: before[field],
                        ..piece
                    })
                }
                Output::Own | Output::Mirrored => piece,
                Output::Total(_) | Output::Scattered => None,
            };
            parcels.extend(piece.map(|piece| Parcel { write, piece }));
        }
        // A scan that resumes gives the fold of all its chunks with the last.
        let is_last = part.inner.end == tree.inner.end;
        if let Some(steps) = steps.filter(|_| !fold.is_empty() && (is_last || !resumes)) {
            let combine = |rows: &Range<u64>, folds| {
                self.combine(&steps.combine, rows.clone(), folds, flow.columns)
            };
            flow.pile.push(fold, &tree, is_last, combine)?;
        }
        Ok(parcels)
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
        for write in &form.pass.writes {
            let binding = self.binder.target(write, &columns, &window)?;
            fold.push(job.column(
                form,
                write.array,
                self.binder.piece(write.ty, &binding, &window),
            ));
            bindings.push(Some(binding));
        }
        let launch = Launch {
            geometry,
            bindings: bindings.into_iter().flatten().collect(),
            ..Launch::whole(&form.pass, job.sizes)
        };
        let planned = self.call.planned;
        self.call.launch(launch, |launch| {
            planned.kernel(launch.pass, planned.device.classify(launch))
        })?;
        self.call.raise().map(|()| fold)
    }
}

/// What passes from each chunk of a form to the next.
struct Flow<'a, D: Device> {
    sized: Sized<'a>,
    units: Units,
    columns: &'a Columns,
    kernel: Arc<D::Kernel>,
    is_resident: bool,
    pile: Pile,
    /// That of a scan that resumes.
    state: Option<D::Buffer>,
    /// For each field that counts what is packed, how much that is so far.
    counts: Vec<usize>,
}
