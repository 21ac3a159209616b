//! Runs the chunks of one shard on one device.
//!
//! For each chunk, this module loads the inputs, launches the kernel and stores the results. A
//! *resident* shard fits the device, so its results stay there. Otherwise each chunk's results go
//! to the host or to a file, and the three stages overlap. Chunk sizes depend on free memory, so
//! the results must be bit-identical for any chunking.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{Sizes, Type};
use accel_opt::kernel::{Geometry, Purpose};
use accel_opt::partition::{Candidate, Chunk, Chunks, Output, SizedForm};

use super::Columns;
use super::chunk_results::{ChunkDestination, ChunkOutput, PartialFold, ReductionStack, count_of};
use super::pipeline::overlap;
use super::shard_runner::{ShardOutputs, ShardRunner};
use super::windows::{Retention, WindowBinder, to_usize};
use crate::array::{Backing, Column, CopyRange, Host, HostBuilder, Piece};
use crate::exec::{Binding, Counter, Device, Launch, ScanResume};
use crate::settings::Topic;

/// The bindings of a form's operands, with the reads first. An operand that is not yet bound is
/// `None`.
type Bindings<D> = Vec<Option<Binding<<D as Device>::Buffer>>>;

/// A chunk whose inputs are on the device.
struct LoadedChunk<'a, D: Device> {
    chunk: Chunk,
    bindings: Bindings<D>,
    /// The sizes of the call, with the pitches of this chunk's packed sub-arrays filled in.
    sizes: Cow<'a, Sizes>,
}

/// The state that is the same for all chunks of a shard.
struct ChunkContext<'a, D: Device> {
    sized: SizedForm<'a>,
    chunks: &'a Chunks<'a>,
    columns: &'a Columns,
    binder: WindowBinder<'a, D>,
    /// The operands that are bound once and used by every chunk.
    persistent: Bindings<D>,
}

/// The state that is carried from each chunk to the next.
struct ChunkLoop<'a, D: Device> {
    context: &'a ChunkContext<'a, D>,
    executable: Arc<D::Executable>,
    stack: ReductionStack,
    /// The device memory in which a scan passes its state from chunk to chunk.
    state: Option<D::Buffer>,
    state_bytes: u64,
    /// For each field that counts the elements kept by a stream compaction, the count so far.
    counts: Vec<usize>,
}

/// Runs all the chunks of one form, and returns the shard's piece of each output.
pub(super) fn run<D: Device>(
    runner: &mut ShardRunner<'_, D>,
    &Candidate { sized, units, .. }: &Candidate<'_>,
    chunks: &Chunks<'_>,
    columns: &Columns,
) -> Result<ShardOutputs> {
    let (partitioned, device, form) = (runner.partitioned, runner.binder.device, sized.form);
    let (kernel, shard) = (&form.kernel, chunks.shard());
    let executable = runner.call.executable(kernel, partitioned.variant_of(device, form).0)?;
    let how = if chunks.is_resident() { "at once" } else { "in chunks" };
    device.log().say(Topic::Launch, format_args!("pass {} on {shard} {how}", kernel.number + 1));

    let binder = WindowBinder { device, spares: runner.binder.spares.clone() };
    let mut context = ChunkContext { sized, chunks, columns, binder, persistent: Vec::new() };
    context.bind_reads()?;
    let mut destinations = Vec::new();
    for (k, (write, output)) in form.writes().enumerate() {
        let window = context.written(k, &shard);
        let stays = output == Output::Scattered || chunks.is_resident() || window.is_empty();
        let (binding, destination) = match (output, partitioned.sinks.get(&write.array)) {
            (Output::Total(_), _) => (None, None),
            _ if stays => (Some(context.binder.target(write, columns, &window)?), None),
            (_, Some(sink)) => (None, Some(ChunkDestination::File(sink.clone(), Vec::new()))),
            _ => (
                None,
                Some(ChunkDestination::Host(
                    HostBuilder::new(write.ty, window.len())?,
                    window.start,
                )),
            ),
        };
        context.persistent.push(binding);
        destinations.push(destination);
    }

    let mut chunk_loop = ChunkLoop {
        context: &context,
        executable,
        stack: ReductionStack::default(),
        state: None,
        state_bytes: units.carry_bytes,
        counts: vec![0; kernel.element.len()],
    };
    let load = |chunk| context.load(chunk);
    let mut work = |loaded| chunk_loop.step(runner, loaded);
    let mut store = |chunk_outputs: Vec<ChunkOutput>| {
        chunk_outputs.into_iter().try_for_each(|ChunkOutput { write, piece }| {
            destinations[write]
                .as_mut()
                .map_or(Ok(()), |destination| destination.store(piece, device.exec_counters()))
        })
    };
    if chunks.is_resident() || chunks.iter().nth(1).is_none() {
        chunks.iter().try_for_each(|chunk| store(work(load(chunk)?)?))?;
    } else {
        overlap(chunks.iter(), load, work, store)?;
    }

    let mut produced = ShardOutputs::default();
    for (k, ((write, output), destination)) in form.writes().zip(destinations).enumerate() {
        let window = context.written(k, &shard);
        let range = match output {
            Output::Compacted(field) => 0..chunk_loop.counts[field],
            _ => window.clone(),
        };
        let piece = match (output, destination, &context.persistent[kernel.reads.len() + k]) {
            (Output::Total(field), ..) => {
                let pieces = Backing::Pieces(chunk_loop.stack.pieces(field));
                Some(Piece::new(
                    range,
                    0,
                    Column::backed(write.ty, partitioned.count(write), pieces),
                ))
            }
            (_, Some(destination), _) => destination.finish(range),
            (_, _, Some(binding)) => {
                let piece = context.binder.piece(write.ty, binding, &window);
                piece.map(|piece| Piece { range, ..piece })
            }
            _ => None,
        };
        produced.extend(piece.map(|piece| (write.array, piece)));
    }
    Ok(produced)
}

impl<'a, D: Device> ChunkContext<'a, D> {
    fn written(&self, write: usize, part: &Geometry) -> Range<usize> {
        to_usize(self.sized.written(write, part))
    }

    /// Binds the reads that every chunk will use.
    fn bind_reads(&mut self) -> Result<()> {
        let ChunkContext { sized, chunks, columns, ref binder, ref mut persistent } = *self;
        let windows = sized.windows(&chunks.shard());
        let retention = |k: usize| {
            let (column, window) = (&columns[&sized.form.sources[k]], to_usize(windows[k].clone()));
            let is_all = window.len() * column.ty().bytes() == column.bytes();
            match chunks.is_resident() {
                // If the device has most of the window already, bind it for each segment instead,
                // so that only the segments at the edges need copies.
                true => (!binder.holds_most(column, &window)).then_some(Retention::Cached),
                false => chunks.stays_on_device[k].then_some(if is_all {
                    Retention::Cached
                } else {
                    Retention::Isolated
                }),
            }
        };
        *persistent = vec![None; windows.len()];
        binder.bind_all(sized.form, columns, &windows, retention, persistent)
    }

    /// Brings the inputs of a chunk to the device. Outputs are bound here only if they have a
    /// default, which must be copied in.
    fn load(&self, chunk: Chunk) -> Result<LoadedChunk<'a, D>> {
        let ChunkContext { sized, chunks, columns, ref binder, .. } = *self;
        let (_entered, kernel) = (binder.device.enter()?, &sized.form.kernel);
        let (mut bindings, mut sizes, part) =
            (self.persistent.clone(), Cow::Borrowed(sized.sizes), &chunk.part);
        let (reads, writes) = bindings.split_at_mut(kernel.reads.len());
        for (k, subarray) in sized.subarrays(part).into_iter().enumerate() {
            let Some(subarray) = subarray.filter(|_| reads[k].is_none()) else { continue };
            reads[k] = Some(binder.bind_subarray(&columns[&sized.form.sources[k]], &subarray)?);
            for (&size, &pitch) in kernel.reads[k].shape.iter().zip(&subarray.pitches).skip(1) {
                sizes.to_mut()[size] = pitch as i64;
            }
        }
        if reads.iter().any(Option::is_none) {
            let retention =
                if chunks.is_resident() { Retention::Transient } else { Retention::Isolated };
            binder.bind_all(
                sized.form,
                columns,
                &sized.windows(part),
                |_| Some(retention),
                reads,
            )?;
        }
        for (k, (write, binding)) in kernel.writes.iter().zip(writes).enumerate() {
            if binding.is_none() && write.default.is_some() {
                *binding = Some(binder.target(write, columns, &self.written(k, part))?);
            }
        }
        Ok(LoadedChunk { chunk, bindings, sizes })
    }

    /// Binds the remaining outputs of a chunk. Returns the piece of each output that belongs to
    /// this chunk alone, and `None` for those that persist across chunks.
    fn bind_writes(&self, part: &Geometry, all: &mut Bindings<D>) -> Result<Vec<Option<Piece>>> {
        let (form, mut pieces) = (self.sized.form, Vec::new());
        let bindings = &mut all[form.kernel.reads.len()..];
        for (k, ((write, output), slot)) in form.writes().zip(bindings).enumerate() {
            let window = self.written(k, part);
            let persists =
                slot.is_some() && (self.chunks.is_resident() || output == Output::Scattered);
            let binding = match slot {
                Some(binding) => binding,
                None => slot.insert(self.binder.target(write, self.columns, &window)?),
            };
            pieces.push(if persists {
                None
            } else {
                self.binder.piece(write.ty, binding, &window)
            });
        }
        Ok(pieces)
    }
}

impl<D: Device> ChunkLoop<'_, D> {
    /// Runs one chunk, and returns the results that must leave the device.
    fn step(
        &mut self,
        runner: &mut ShardRunner<'_, D>,
        LoadedChunk { chunk, mut bindings, sizes }: LoadedChunk<'_, D>,
    ) -> Result<Vec<ChunkOutput>> {
        let (partitioned, form, Chunk { part, tree }) =
            (runner.partitioned, self.context.sized.form, &chunk);
        partitioned.request.unless_cancelled()?;
        let pieces = self.context.bind_writes(part, &mut bindings)?;
        let steps = partitioned.split.steps.as_ref();
        let resumes = matches!(form.kernel.purpose, Purpose::Scan(_))
            && part != tree
            && steps.is_some_and(|steps| steps.sharded_scan.is_some());
        self.launch(runner, &chunk, bindings, &sizes, resumes)?;
        if form.kernel.inner.is_some() == partitioned.kernel.inner.is_some() {
            partitioned.request.watch.inspect(|watch| watch.advance(part.points()));
        }

        let mut fold = PartialFold::new();
        for ((write, output), piece) in form.writes().zip(&pieces) {
            if let Output::Total(_) = output {
                fold.push(partitioned.column(form, write.array, piece.clone()));
            }
        }
        let chunk_outputs = self.chunk_outputs(pieces, &fold)?;
        // A scan that resumes across chunks yields the fold of all of them with its last chunk.
        if let Some(steps) = steps.filter(|_| !fold.is_empty() && (chunk.is_last() || !resumes)) {
            self.stack.push(fold, &chunk, |rows, folds| {
                runner.combine(&steps.combine, rows.clone(), folds, self.context.columns)
            })?;
        }
        Ok(chunk_outputs)
    }

    fn launch(
        &mut self,
        runner: &mut ShardRunner<'_, D>,
        Chunk { part, tree }: &Chunk,
        bindings: Bindings<D>,
        sizes: &Sizes,
        resumes: bool,
    ) -> Result<()> {
        let (ChunkContext { sized, chunks, .. }, device) =
            (self.context, self.context.binder.device);
        if resumes && part.inner.start == tree.inner.start {
            let len = self.state_bytes.div_ceil(8) as usize;
            let column = Host::zeroed(Type::U64, len)?.into();
            let zeros = CopyRange { at: 0, column, range: 0..len };
            self.state = Some(device.assemble(Type::U64, len, &[zeros])?);
        }
        let state = self.state.as_ref().filter(|_| resumes);
        let inner =
            runner.partitioned.repeat.as_ref().map_or(&part.inner, |(_, iterations)| iterations);
        let launch = Launch {
            geometry: Geometry { outer: part.outer.clone(), inner: inner.clone() },
            bindings: bindings.into_iter().flatten().collect(),
            resume: state.map(|state| ScanResume { whole: tree.inner.clone(), state }),
            ..Launch::whole(&sized.form.kernel, sizes)
        };
        runner.call.launch(launch, &self.executable)?;
        device.exec_counters().add(Counter::Parts, 1);
        if !chunks.is_resident() {
            // The memory of this chunk's inputs is free for the next only once the launch has
            // ended.
            device.synchronize()?;
        }
        runner.call.check_failures()
    }

    /// Picks the pieces of a chunk that are results, and places each within the shard's output.
    fn chunk_outputs(
        &mut self,
        pieces: Vec<Option<Piece>>,
        fold: &PartialFold,
    ) -> Result<Vec<ChunkOutput>> {
        let (before, mut chunk_outputs) = (self.counts.clone(), Vec::new());
        let outputs = &self.context.sized.form.outputs;
        for (write, (&output, piece)) in outputs.iter().zip(pieces).enumerate() {
            let piece = match output {
                Output::Compacted(field) => {
                    self.counts[field] = before[field] + count_of(fold, field)?;
                    let range = before[field]..self.counts[field];
                    piece.map(|piece| Piece { origin: range.start, range, ..piece })
                }
                Output::Own | Output::Mirrored => piece,
                Output::Total(_) | Output::Scattered => None,
            };
            chunk_outputs.extend(piece.map(|piece| ChunkOutput { write, piece }));
        }
        Ok(chunk_outputs)
    }
}
