//! Sorts what does not fit one device, or is shared among several, by regular sampling.
//!
//! Rows that fit are simply sorted a few at a time. A longer row takes two rounds. The first sorts
//! consecutive *runs*. Evenly spaced samples of all runs then give splitters, which cut each run
//! into a range for each *bucket*, and the second round sorts each bucket. Samples are ordered by
//! their key and then their position, so no bucket overflows however the keys are distributed, and
//! the result is that of one stable sort. Each element crosses the bus twice in each direction.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::{ErrorKind, Result, internal};
use parking_lot::Mutex;

use super::Session;
use super::chunk_results::ChunkDestination;
use super::pipeline::overlap;
use crate::array::{Backing, Column, CopyRange, Host, HostBuilder, Piece};
use crate::exec::compiled_plan::CompiledPlan;
use crate::exec::{Counter, Device, Request, SortLaunch};
use crate::parallel;

/// A device holds up to this many times a part: three for its sort, and the parts on their way in
/// and out.
const PARTS_ON_DEVICE: u64 = 8;
/// A sort that runs out of memory is tried again with parts of half the size, up to this often.
const MAX_RETRIES: u32 = 4;
/// A part has at least this many elements, however small a chunk is asked for.
const MIN_PART: usize = 64;

/// The work of cutting a row's runs into buckets grows with the square of their number.
const MAX_RUNS: usize = 4096;
/// A sort that is split only because a test asks for that has about this many parts at most.
const MAX_FORCED_PARTS: u64 = 32;

/// One sort, in parts.
pub(in crate::exec) struct PartitionedSort<'a, D: Device> {
    /// The plan for the first device of this process.
    pub compiled: &'a CompiledPlan<D>,
    pub session: Option<&'a Session<'a>>,
    pub request: Request<'a>,
    /// The whole sort. It has no buffers.
    pub launch: &'a SortLaunch<'a, D::Buffer>,
}

/// The ranges of the sources that one device sorts together, as rows of `row_len`.
struct Part {
    ranges: Vec<Range<usize>>,
    row_len: usize,
}

impl Part {
    fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }
}

/// The sorted parts of one member of the group, one after another.
struct Sorted {
    /// The numbers of those parts.
    parts: Range<usize>,
    /// A piece of each column. It has no elements here if the member is another rank.
    pieces: Vec<Piece>,
}

impl<'a, D: Device> PartitionedSort<'a, D> {
    pub fn run(&self, columns: &[Column]) -> Result<Vec<Column>> {
        let (group, bytes) = (&self.compiled.group, self.launch.kind.element_bytes());
        let plans = [self.compiled].into_iter().chain(&self.compiled.others);
        let mut room =
            plans.filter_map(|plan| plan.device.memory_limit()).min().unwrap_or(u64::MAX)
                / PARTS_ON_DEVICE;
        if group.splitting.is_forced {
            let share = self.launch.rows * self.launch.len * bytes / MAX_FORCED_PARTS;
            room = room.min(group.splitting.chunk_bytes.max(share));
        }
        if let Some(session) = self.session {
            room = session.agree("sorts in parts", None, room)?.into_iter().fold(room, u64::min);
        }
        let attempt = |retries: u32| {
            self.in_parts(columns, ((room / bytes) as usize >> retries).max(MIN_PART), retries > 0)
        };
        // A rank cannot retry alone, since the other ranks would not follow.
        let mut retries = (1..=MAX_RETRIES).filter(|_| self.session.is_none());
        let mut outcome = attempt(0);
        while outcome.as_ref().is_err_and(|why| why.kind() == ErrorKind::OutOfMemory)
            && let Some(retry) = retries.next()
        {
            outcome = attempt(retry);
        }
        outcome
    }

    /// Sorts in parts of at most `most` elements.
    fn in_parts(&self, columns: &[Column], most: usize, is_exclusive: bool) -> Result<Vec<Column>> {
        let (rows, len, members) =
            (self.launch.rows as usize, self.launch.len as usize, self.compiled.group.size());
        let whole_rows = |range: Range<usize>| Part { ranges: vec![range], row_len: len };
        if len <= most && rows >= members {
            let step = (most / len).min(rows.div_ceil(members)) * len;
            let parts = Vec::from_iter(cut(0..rows * len, step).map(whole_rows));
            return Ok(self.columns(&self.sort_parts(columns, &parts, is_exclusive)?));
        }
        // A bucket may exceed its usual length by a quarter.
        let usual = (most * 4 / 5).min((rows * len).div_ceil(members)).clamp(1, len);
        if len.div_ceil(usual) > MAX_RUNS.max(members) {
            let what = format!(
                "cannot sort a row of {len} elements when the device has room for {usual},"
            );
            let why = format!("a sort takes at most {MAX_RUNS} runs, so raise the memory limit");
            return Err(self.launch.site.advise(ErrorKind::OutOfMemory, what, &why));
        }
        let runs = (0..rows).flat_map(|row| cut(row * len..(row + 1) * len, usual));
        let runs =
            Vec::from_iter(runs.map(|range| Part { row_len: range.len(), ranges: vec![range] }));
        let sorted = self.sort_parts(columns, &runs, is_exclusive)?;
        if runs.len() == rows || self.launch.kind.hashed_bytes.is_some() {
            return Ok(self.columns(&sorted));
        }
        let buckets = self.buckets(&runs, &sorted, usual)?;
        let runs = self.columns(&sorted);
        drop(sorted);
        Ok(self.columns(&self.sort_parts(&runs, &buckets, is_exclusive)?))
    }

    /// The plan for a member's device, or `None` if the member is another rank.
    fn local(&self, member: usize) -> Option<&'a CompiledPlan<D>> {
        self.compiled.of_member(self.session, member)
    }

    fn columns(&self, sorted: &[Sorted]) -> Vec<Column> {
        let column = |(k, &ty): (usize, &Type)| {
            let pieces = sorted.iter().map(|own| own.pieces[k].clone()).collect();
            let backing = match self.session {
                Some(session) => session.distributed_backing(pieces),
                None => Backing::Pieces(pieces),
            };
            Column::backed(ty, (self.launch.rows * self.launch.len) as usize, backing)
        };
        self.launch.kind.types.iter().enumerate().map(column).collect()
    }

    /// Gives each member some consecutive parts to sort.
    fn sort_parts(
        &self,
        columns: &[Column],
        parts: &[Part],
        is_exclusive: bool,
    ) -> Result<Vec<Sorted>> {
        let (members, mut end) = (self.compiled.group.size(), 0);
        let share =
            |member: usize| member * parts.len() / members..(member + 1) * parts.len() / members;
        let mut columns = columns.to_vec();
        if let Some(session) = self.session {
            let windows =
                |member| parts[share(member)].iter().flat_map(|part| part.ranges.clone()).collect();
            let windows = Vec::from_iter((0..members).map(windows));
            columns = session
                .fetch(&Vec::from_iter(columns.iter().map(|column| (column, windows.clone()))))?;
        }
        let unsorted = |member: usize| {
            let origin = end;
            end += parts[share(member)].iter().map(Part::len).sum::<usize>();
            let piece = Piece {
                range: origin..end,
                origin,
                rank: self.session.map_or(0, |_| member),
                column: None,
            };
            Mutex::new(Sorted { parts: share(member), pieces: vec![piece; columns.len()] })
        };
        let all = Vec::from_iter((0..members).map(unsorted));
        self.request.watch.inspect(|watch| watch.begin_kernel(end as u64));
        let own =
            all.iter().enumerate().filter_map(|(member, own)| Some((self.local(member)?, own)));
        parallel::waiting(Vec::from_iter(own).into_iter(), |(plan, own)| {
            let (device, mut own) = (&*plan.device, own.lock());
            let lock = device.allocation_lock();
            let _shared = lock.filter(|_| !is_exclusive).map(|lock| lock.read());
            let _exclusive = lock.filter(|_| is_exclusive).map(|lock| lock.write());
            let sorted = self.sort_on(device, &columns, &parts[own.parts.clone()])?;
            own.pieces
                .iter_mut()
                .zip(sorted)
                .for_each(|(piece, column)| piece.column = Some(column));
            Ok(())
        })?;
        Ok(all.into_iter().map(Mutex::into_inner).collect())
    }

    /// Sorts some parts on one device. A single part stays there, and several go to the host.
    fn sort_on(&self, device: &D, columns: &[Column], parts: &[Part]) -> Result<Vec<Column>> {
        let (_entered, types) = (device.enter()?, &self.launch.kind.types);
        let load = |part: &Part| {
            let _entered = device.enter()?;
            let buffers = columns.iter().map(|column| assemble(device, column, part).map(Arc::new));
            Ok((buffers.collect::<Result<Vec<_>>>()?, part.len(), part.row_len as u64))
        };
        let (kind, site) = (self.launch.kind, self.launch.site);
        let work = |(columns, count, len): (Vec<_>, usize, u64)| {
            self.request.unless_cancelled()?;
            let launch = SortLaunch { kind, columns, rows: count as u64 / len, len, site };
            let buffers = device.sort(&mut D::Queue::default(), &launch)?;
            // The memory of this part's sources is free for the next only once the sort has ended.
            device.synchronize()?;
            device.exec_counters().add(Counter::Parts, 1);
            self.request.watch.inspect(|watch| watch.advance(count as u64));
            let wrap = |(&ty, buffer)| device.wrap_buffer(ty, count, Arc::new(buffer));
            Ok(Vec::from_iter(types.iter().zip(buffers).map(wrap)))
        };
        if let [only] = parts {
            return work(load(only)?);
        }
        let (len, mut done) = (parts.iter().map(Part::len).sum(), 0);
        let on_host = |&ty| Ok(ChunkDestination::Host(HostBuilder::new(ty, len)?, 0));
        let mut destinations = types.iter().map(on_host).collect::<Result<Vec<_>>>()?;
        overlap(parts.iter(), load, work, |sorted| {
            let range = done..done + sorted[0].bytes() / types[0].bytes();
            done = range.end;
            destinations.iter_mut().zip(sorted).try_for_each(|(destination, column)| {
                destination
                    .store(Piece::new(range.clone(), range.start, column), device.exec_counters())
            })
        })?;
        Ok(destinations.into_iter().filter_map(|one| one.finish(0..len)?.column).collect())
    }

    /// Has each member compute `count(run)` numbers for each of its runs, from the piece of the
    /// keys that holds the run. Returns the numbers of all runs in every process.
    fn of_each_run(
        &self,
        sorted: &[Sorted],
        count: impl Fn(usize) -> usize,
        numbers: impl Fn(usize, &Piece) -> Result<Vec<u64>>,
    ) -> Result<Vec<u64>> {
        let mut all = Vec::new();
        for (member, Sorted { parts, pieces }) in sorted.iter().enumerate() {
            let own = self
                .local(member)
                .map(|_| parts.clone().map(|run| numbers(run, &pieces[0])).collect());
            let own: Option<Vec<Vec<u64>>> = Option::transpose(own)?;
            let column = own.map(|own| Column::from(Host::U64(own.concat().into())));
            all.push((member, Type::U64, parts.clone().map(&count).sum(), column));
        }
        let all = match self.session {
            Some(session) => session.broadcast(all)?,
            None => all.into_iter().map(|(.., column)| column).collect(),
        };
        let mut joined = Vec::new();
        for column in all.iter().flatten() {
            let host = column.host()?;
            joined.extend((0..).map_while(|k| host.get(k)).map(|bits| bits as u64));
        }
        Ok(joined)
    }

    /// Cuts the sorted `runs` of each row into as many buckets, of about `usual` elements each.
    fn buckets(&self, runs: &[Part], sorted: &[Sorted], usual: usize) -> Result<Vec<Part>> {
        let in_row = runs.len() / self.launch.rows as usize;
        // A bucket is off by at most a step for each run.
        let step = (usual / (4 * in_row)).max(1);
        let places = |run: usize| runs[run].ranges[0].clone().step_by(step);
        let keys = self.of_each_run(
            sorted,
            |run| places(run).len(),
            |run, keys| places(run).map(|at| ordinal(keys, at)).collect(),
        )?;
        let mut samples = Vec::from_iter(keys.into_iter().zip((0..runs.len()).flat_map(places)));
        let per_row = samples.len() / self.launch.rows as usize;
        samples.chunks_mut(per_row).for_each(<[_]>::sort_unstable);

        let starts = self.of_each_run(
            sorted,
            |_| in_row,
            |run, keys| {
                let (samples, Range { mut start, end }) =
                    (&samples[run / in_row * per_row..], runs[run].ranges[0].clone());
                let first_of = |bucket: usize| {
                    let (splitter, mut end) = (samples[bucket * per_row / in_row], end);
                    while start < end {
                        let middle = start.midpoint(end);
                        let is_before = (ordinal(keys, middle)?, middle) < splitter;
                        (start, end) = if is_before { (middle + 1, end) } else { (start, middle) };
                    }
                    Ok(start as u64)
                };
                (0..in_row).map(first_of).collect()
            },
        )?;
        let bucket = |number: usize| {
            let (first, bucket) = (number / in_row * in_row, number % in_row);
            let range = |run: usize| {
                let starts = &starts[run * in_row..][..in_row];
                starts[bucket] as usize
                    ..starts.get(bucket + 1).map_or(runs[run].ranges[0].end, |&end| end as usize)
            };
            let ranges =
                Vec::from_iter((first..first + in_row).map(range).filter(|own| !own.is_empty()));
            Part { row_len: ranges.iter().map(Range::len).sum(), ranges }
        };
        Ok((0..runs.len()).map(bucket).filter(|part| part.row_len > 0).collect())
    }
}

/// Cuts `range` into ranges of `step`, of which the last may be shorter.
fn cut(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(step).map(move |start| start..range.end.min(start + step))
}

/// Copies the elements of a part to a device.
fn assemble<D: Device>(device: &D, column: &Column, part: &Part) -> Result<D::Buffer> {
    let (mut all, mut len) = (Vec::new(), 0);
    for range in &part.ranges {
        let stretches = column.stretches(range.clone(), None)?.into_iter();
        all.extend(stretches.map(|one| CopyRange { at: one.at + len, ..one }));
        len += range.len();
    }
    if column.is_on_disk() {
        device.exec_counters().add(Counter::Read, len * column.ty().bytes());
    }
    device.assemble(column.ty(), len, &all)
}

/// A number that has the order of the key at `position`.
fn ordinal(keys: &Piece, position: usize) -> Result<u64> {
    let column = keys.column.as_ref().ok_or_else(|| internal("a run is on another rank"))?;
    let (ty, mut bytes) = (column.ty(), [0; 8]);
    column.read(position - keys.origin, &mut bytes[..ty.bytes()])?;
    let (bits, sign) = (u64::from_le_bytes(bytes), 1 << (ty.width() - 1));
    Ok(match ty.is_float() {
        true if ty.float(bits).is_nan() => u64::MAX,
        true if bits & sign != 0 => sign - (bits ^ sign),
        false if !ty.is_signed() => bits,
        _ => bits ^ sign,
    })
}
