//! Takes the chunks of one form through one device: their inputs in, a launch each, their results out.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{Sizes, Type};
use accel_opt::kernel::{Geometry, Purpose};
use accel_opt::partition::{Candidate, Chunk, Chunks, Output, Sized};

use super::Columns;
use super::binding::{Binder, Stay, narrow};
use super::member::{Made, Member};
use super::pipeline::overlap;
use super::results::{Drain, Fold, Parcel, Pile, count_of};
use crate::array::{Backing, Column, Draft, Host, Piece, Stretch};
use crate::exec::{Binding, Count, Device, Launch, Resume};
use crate::settings::Topic;

/// For each operand of a form, reads first, its binding if it has one yet.
type Bindings<D> = Vec<Option<Binding<<D as Device>::Buffer>>>;

/// A chunk whose inputs are on the device.
struct Loaded<'a, D: Device> {
    chunk: Chunk,
    bindings: Bindings<D>,
    /// With the pitches of its frames.
    sizes: Cow<'a, Sizes>,
}

/// What is the same for all chunks.
struct Setting<'a, D: Device> {
    sized: Sized<'a>,
    chunks: &'a Chunks<'a>,
    columns: &'a Columns,
    binder: Binder<'a, D>,
    /// The operands that are bound once for all of them.
    lasting: Bindings<D>,
}

/// What passes from each chunk to the next.
struct Flow<'a, D: Device> {
    setting: &'a Setting<'a, D>,
    executable: Arc<D::Executable>,
    pile: Pile,
    /// The state of a scan that resumes, and its size.
    state: Option<D::Buffer>,
    state_bytes: u64,
    /// For each field that counts what is packed, how much that is so far.
    counts: Vec<usize>,
}

/// Runs all the chunks of one form.
pub(super) fn run<D: Device>(
    member: &mut Member<'_, D>,
    &Candidate { sized, units, .. }: &Candidate<'_>,
    chunks: &Chunks<'_>,
    columns: &Columns,
) -> Result<Made> {
    let (job, device, form) = (member.job, member.binder.device, sized.form);
    let (kernel, shard) = (&form.kernel, chunks.shard());
    let executable = member.call.executable(kernel, job.variant_of(device, form).0)?;
    let how = if chunks.is_resident() { "at once" } else { "in chunks" };
    device.log().say(Topic::Launch, format_args!("pass {} on {shard} {how}", kernel.number + 1));

    let binder = Binder { device, spares: member.binder.spares.clone() };
    let mut setting = Setting { sized, chunks, columns, binder, lasting: Vec::new() };
    setting.bind_reads()?;
    let mut drains = Vec::new();
    for (k, (write, output)) in form.writes().enumerate() {
        let window = setting.written(k, &shard);
        let stays = output == Output::Scattered || chunks.is_resident() || window.is_empty();
        let (binding, drain) = match (output, job.sinks.get(&write.array)) {
            (Output::Total(_), _) => (None, None),
            _ if stays => (Some(setting.binder.target(write, columns, &window)?), None),
            (_, Some(sink)) => (None, Some(Drain::File(sink.clone(), Vec::new()))),
            _ => (None, Some(Drain::Host(Draft::new(write.ty, window.len())?, window.start))),
        };
        setting.lasting.push(binding);
        drains.push(drain);
    }

    let mut flow = Flow {
        setting: &setting,
        executable,
        pile: Pile::default(),
        state: None,
        state_bytes: units.carry_bytes,
        counts: vec![0; kernel.element.len()],
    };
    let load = |chunk| setting.load(chunk);
    let mut work = |loaded| flow.step(member, loaded);
    let mut store = |parcels: Vec<Parcel>| {
        parcels.into_iter().try_for_each(|Parcel { write, piece }| {
            drains[write].as_mut().map_or(Ok(()), |drain| drain.take(piece, device.tally()))
        })
    };
    if chunks.is_resident() || chunks.iter().nth(1).is_none() {
        chunks.iter().try_for_each(|chunk| store(work(load(chunk)?)?))?;
    } else {
        overlap(chunks.iter(), load, work, store)?;
    }

    let mut made = Made::default();
    for (k, ((write, output), drain)) in form.writes().zip(drains).enumerate() {
        let window = setting.written(k, &shard);
        let range = match output {
            Output::Packed(field) => 0..flow.counts[field],
            _ => window.clone(),
        };
        let piece = match (output, drain, &setting.lasting[kernel.reads.len() + k]) {
            (Output::Total(field), ..) => {
                let pieces = Backing::Pieces(flow.pile.pieces(field));
                Some(Piece::new(range, 0, Column::backed(write.ty, job.count(write), pieces)))
            }
            (_, Some(drain), _) => drain.finish(range),
            (_, _, Some(binding)) => {
                let piece = setting.binder.piece(write.ty, binding, &window);
                piece.map(|piece| Piece { range, ..piece })
            }
            _ => None,
        };
        made.extend(piece.map(|piece| (write.array, piece)));
    }
    Ok(made)
}

impl<'a, D: Device> Setting<'a, D> {
    fn written(&self, write: usize, part: &Geometry) -> Range<usize> {
        narrow(self.sized.written(write, part))
    }

    /// Binds the reads that last.
    fn bind_reads(&mut self) -> Result<()> {
        let Setting { sized, chunks, columns, ref binder, ref mut lasting } = *self;
        let windows = sized.windows(&chunks.shard());
        let stay = |k: usize| {
            let (column, window) = (&columns[&sized.form.sources[k]], narrow(windows[k].clone()));
            let is_all = window.len() * column.ty().bytes() == column.bytes();
            match chunks.is_resident() {
                // If most of it is here, only the segments at the edges need copies.
                true => (!binder.holds_most(column, &window)).then_some(Stay::Kept),
                false => chunks.steady[k].then_some(if is_all { Stay::Kept } else { Stay::Alone }),
            }
        };
        *lasting = vec![None; windows.len()];
        binder.bind_all(sized.form, columns, &windows, stay, lasting)
    }

    /// Brings the inputs of a chunk to the device. Its writes are bound only if they start as something.
    fn load(&self, chunk: Chunk) -> Result<Loaded<'a, D>> {
        let Setting { sized, chunks, columns, ref binder, .. } = *self;
        let (_entered, kernel) = (binder.device.enter()?, &sized.form.kernel);
        let (mut bindings, mut sizes, part) =
            (self.lasting.clone(), Cow::Borrowed(sized.sizes), &chunk.part);
        let (reads, writes) = bindings.split_at_mut(kernel.reads.len());
        for (k, subarray) in sized.subarrays(part).into_iter().enumerate() {
            let Some(subarray) = subarray.filter(|_| reads[k].is_none()) else { continue };
            reads[k] = Some(binder.bind_subarray(&columns[&sized.form.sources[k]], &subarray)?);
            for (&size, &pitch) in kernel.reads[k].shape.iter().zip(&subarray.pitches).skip(1) {
                sizes.to_mut()[size] = pitch as i64;
            }
        }
        if reads.iter().any(Option::is_none) {
            let stay = if chunks.is_resident() { Stay::Brief } else { Stay::Alone };
            binder.bind_all(sized.form, columns, &sized.windows(part), |_| Some(stay), reads)?;
        }
        for (k, (write, binding)) in kernel.writes.iter().zip(writes).enumerate() {
            if binding.is_none() && write.default.is_some() {
                *binding = Some(binder.target(write, columns, &self.written(k, part))?);
            }
        }
        Ok(Loaded { chunk, bindings, sizes })
    }

    /// Binds the other writes of a chunk. Gives the piece of each that does not last.
    fn bind_writes(&self, part: &Geometry, all: &mut Bindings<D>) -> Result<Vec<Option<Piece>>> {
        let (form, mut pieces) = (self.sized.form, Vec::new());
        let bindings = &mut all[form.kernel.reads.len()..];
        for (k, ((write, output), slot)) in form.writes().zip(bindings).enumerate() {
            let window = self.written(k, part);
            let lasts =
                slot.is_some() && (self.chunks.is_resident() || output == Output::Scattered);
            let binding = match slot {
                Some(binding) => binding,
                None => slot.insert(self.binder.target(write, self.columns, &window)?),
            };
            pieces.push(if lasts { None } else { self.binder.piece(write.ty, binding, &window) });
        }
        Ok(pieces)
    }
}

impl<D: Device> Flow<'_, D> {
    /// Runs one chunk. Gives what has to leave the device.
    fn step(
        &mut self,
        member: &mut Member<'_, D>,
        Loaded { chunk, mut bindings, sizes }: Loaded<'_, D>,
    ) -> Result<Vec<Parcel>> {
        let (job, form, Chunk { part, tree }) = (member.job, self.setting.sized.form, &chunk);
        job.request.unless_cancelled()?;
        let pieces = self.setting.bind_writes(part, &mut bindings)?;
        let steps = job.split.steps.as_ref();
        let resumes = matches!(form.kernel.purpose, Purpose::Scan(_))
            && part != tree
            && steps.is_some_and(|steps| steps.carrying.is_some());
        self.launch(member, &chunk, bindings, &sizes, resumes)?;
        if form.kernel.inner.is_some() == job.kernel.inner.is_some() {
            job.request.watch.inspect(|watch| watch.advance(part.points()));
        }

        let mut fold = Fold::new();
        for ((write, output), piece) in form.writes().zip(&pieces) {
            if let Output::Total(_) = output {
                fold.push(job.column(form, write.array, piece.clone()));
            }
        }
        let parcels = self.parcels(pieces, &fold)?;
        // A scan that resumes gives the fold of all its chunks with the last.
        if let Some(steps) = steps.filter(|_| !fold.is_empty() && (chunk.is_last() || !resumes)) {
            self.pile.push(fold, &chunk, |rows, folds| {
                member.combine(&steps.combine, rows.clone(), folds, self.setting.columns)
            })?;
        }
        Ok(parcels)
    }

    fn launch(
        &mut self,
        member: &mut Member<'_, D>,
        Chunk { part, tree }: &Chunk,
        bindings: Bindings<D>,
        sizes: &Sizes,
        resumes: bool,
    ) -> Result<()> {
        let (Setting { sized, chunks, .. }, device) = (self.setting, self.setting.binder.device);
        if resumes && part.inner.start == tree.inner.start {
            let len = self.state_bytes.div_ceil(8) as usize;
            let column = Host::zeroed(Type::U64, len)?.into();
            let zeros = Stretch { at: 0, column, range: 0..len };
            self.state = Some(device.assemble(Type::U64, len, &[zeros])?);
        }
        let state = self.state.as_ref().filter(|_| resumes);
        let launch = Launch {
            geometry: part.clone(),
            bindings: bindings.into_iter().flatten().collect(),
            resume: state.map(|state| Resume { whole: tree.inner.clone(), state }),
            ..Launch::whole(&sized.form.kernel, sizes)
        };
        member.call.launch(launch, &self.executable)?;
        device.tally().add(Count::Parts, 1);
        if !chunks.is_resident() {
            // Only then is the memory of its inputs really free for the next.
            device.synchronize()?;
        }
        member.call.raise()
    }

    /// The pieces of a chunk that are results, each with its place among those of the share.
    fn parcels(&mut self, pieces: Vec<Option<Piece>>, fold: &Fold) -> Result<Vec<Parcel>> {
        let (before, mut parcels) = (self.counts.clone(), Vec::new());
        let outputs = &self.setting.sized.form.outputs;
        for (write, (&output, piece)) in outputs.iter().zip(pieces).enumerate() {
            let piece = match output {
                Output::Packed(field) => {
                    self.counts[field] = before[field] + count_of(fold, field)?;
                    let range = before[field]..self.counts[field];
                    piece.map(|piece| Piece { origin: range.start, range, ..piece })
                }
                Output::Own | Output::Mirrored => piece,
                Output::Total(_) | Output::Scattered => None,
            };
            parcels.extend(piece.map(|piece| Parcel { write, piece }));
        }
        Ok(parcels)
    }
}
