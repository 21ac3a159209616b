//! Runs many iterations of a loop over arrays on one cache-sized tile after another.
//!
//! A task keeps its rows of every array that the loop defines in scratch memory, and calls the
//! loop's own kernels on them. The first iteration reads the state where it lies, and the rows of
//! the last are copied to the results.

use std::ops::Range;
use std::sync::Arc;

use accel_ir::error::{Result, internal};
use accel_ir::{ArrayId, Type};
use accel_opt::pipeline::{Carried, Pipeline};
use accel_runtime::exec::Launch;
use accel_runtime::settings::Topic;
use rustc_hash::FxHashMap;

use super::launch::{Arguments, arguments, first_operand, into_result, words};
use super::memory::{AlignedMemory, HostBuffer};
use super::module::{Memory, Module, with_scratch};
use super::overlapped_tiles::{check_numbers, renumbered};
use super::workers::{Order, TaskContext, TaskError};
use super::{Executable, Processor};
use crate::strategy::{LoopTiles, Phase, TaskRange};

const CACHE_LINE: u64 = 64;

/// All that the tasks of a launch share.
#[derive(Clone)]
struct TiledLoop {
    stages: Vec<Stage>,
    columns: Vec<Column>,
    /// For each carried column: itself, the column that replaces it, and the address of its result.
    carried: Vec<(usize, usize, u64)>,
    counter: Option<usize>,
    /// As [`Pipeline::flags`]. A task looks at them itself, in place of the last stage.
    flags: Option<usize>,
    iterations: Range<u64>,
    /// The rows of the whole axis, and of one tile.
    rows: [u64; 2],
    reach: [u64; 2],
    margins: [u64; 2],
    wraps: bool,
}

#[derive(Clone)]
struct Stage {
    module: Arc<Module>,
    args: Arguments,
    /// For each operand: its position among the arguments, its column, and whether it goes by
    /// value.
    operands: Vec<(usize, usize, bool)>,
    /// As [`LoopTiles::halos`].
    halo: Option<[u64; 2]>,
    /// The points of its outer and of its inner loop.
    points: [u64; 2],
    /// The index of each of its checks among those of the loop.
    checks: Vec<i64>,
}

#[derive(Clone, Copy)]
struct Column {
    /// The bytes of a row, or of the whole column if it lacks the axis.
    bytes: u64,
    is_tiled: bool,
    home: Home,
}

#[derive(Clone, Copy)]
enum Home {
    /// It is an operand at this address.
    At(u64),
    /// It is a scalar with these bits.
    Bits(u64),
    /// A stage defines it, in one of this many buffers. The state may still hold the others.
    Scratch(u64),
}

pub(super) fn launch(
    processor: &Processor,
    tiles: &LoopTiles,
    executables: &[Executable],
    launch: &Launch<'_, HostBuffer>,
) -> Result<()> {
    let (fused, options) = (launch.kernel, &processor.options);
    let pipeline = fused.pipeline.as_deref().ok_or_else(|| internal("a loop has no pipeline"))?;
    let height =
        options.tuning.loop_tile_height(pipeline, tiles, launch.sizes, processor.threads() as u64);
    let tiled = TiledLoop::new(pipeline, tiles, executables, launch, height)?;
    let (count, Range { start, end }) = (tiled.rows[0].div_ceil(height), &tiled.iterations);
    options.log.say(
        Topic::Launch,
        format_args!("iterations {start}..{end} in {count} tiles of {height} rows"),
    );
    let run = |tiled: TiledLoop| {
        processor.workers.run_tasks(count, Order::Any, move |context| tiled.task(context))
    };
    let rerun = executables.iter().any(|one| one.source.has_reporting_version).then_some(|| {
        let mut reporting = tiled.clone();
        for (stage, executable) in reporting.stages.iter_mut().zip(executables) {
            stage.module = processor.reporting(executable)?;
        }
        Ok(run(reporting))
    });
    into_result(fused, run(tiled.clone()), rerun)
}

impl TiledLoop {
    fn new(
        pipeline: &Pipeline,
        tiles: &LoopTiles,
        executables: &[Executable],
        launch: &Launch<'_, HostBuffer>,
        height: u64,
    ) -> Result<Self> {
        let (fused, sizes, rows) = (launch.kernel, launch.sizes, tiles.rows(launch.sizes));
        let (mut columns, mut numbers) = (Vec::new(), FxHashMap::<ArrayId, usize>::default());
        let mut add = |array: ArrayId, ty: Type, len: u64, home: Home| {
            let is_tiled = tiles.tiled.contains(&array);
            numbers.insert(array, columns.len());
            columns.push(Column {
                bytes: len / if is_tiled { rows } else { 1 } * ty.bytes() as u64,
                is_tiled,
                home,
            });
        };
        let words = words(launch).collect::<Result<Vec<u64>>>()?;
        let (read_words, results) = words.split_at(fused.reads.len());
        for (read, &word) in fused.reads.iter().zip(read_words) {
            let home = if read.is_scalar_input { Home::Bits(word) } else { Home::At(word) };
            add(read.array, read.ty, sizes.count(&read.shape), home);
        }
        pipeline.counter.into_iter().for_each(|counter| add(counter, Type::I64, 1, Home::Bits(0)));
        for (carried, &result) in pipeline.carried.iter().zip(results) {
            let versions = pipeline.in_memory.iter().filter(|&(_, &root)| root == carried.current);
            versions.for_each(|(&array, _)| {
                add(array, pipeline.columns[&array].ty, 0, Home::At(result))
            });
        }
        for write in pipeline
            .stages
            .iter()
            .flat_map(|stage| &stage.kernel.writes)
            .filter(|write| write.default.is_none())
        {
            let ends_here = |carried: &&Carried| {
                let chain = std::iter::successors(Some(*carried), |one| pipeline.shifted_from(one));
                chain.take(pipeline.carried.len()).any(|one| one.next == write.array)
            };
            let buffers = 1 + pipeline.carried.iter().filter(ends_here).count() as u64;
            add(write.array, write.ty, sizes.count(&write.shape), Home::Scratch(buffers));
        }
        let mut stages = Vec::new();
        for ((stage, executable), &halo) in
            pipeline.stages.iter().zip(executables).zip(&tiles.halos)
        {
            let kernel = &stage.kernel;
            let operand = |(k, one): (usize, &accel_opt::kernel::Operand)| {
                (
                    first_operand(kernel) + k,
                    numbers[&one.array],
                    k < kernel.reads.len() && one.is_scalar_input,
                )
            };
            stages.push(Stage {
                module: executable.module.clone(),
                args: arguments(executable, kernel, sizes, kernel.operands().map(|_| Ok(0)))?,
                operands: kernel.operands().enumerate().map(operand).collect(),
                halo,
                points: [&kernel.outer[..], kernel.inner.as_deref().unwrap_or_default()]
                    .map(|shape| sizes.count(shape)),
                checks: check_numbers(&executable.checks, fused),
            });
        }
        stages.truncate(stages.len() - usize::from(pipeline.flags.is_some()));
        let on_chip = pipeline
            .carried
            .iter()
            .zip(results)
            .filter(|(one, _)| !pipeline.in_memory.contains_key(&one.current));
        let iterations = launch.geometry.inner.clone();
        Ok(TiledLoop {
            stages,
            columns,
            carried: on_chip
                .map(|(one, &result)| (numbers[&one.current], numbers[&one.next], result))
                .collect(),
            counter: pipeline.counter.map(|counter| numbers[&counter]),
            flags: pipeline.flags.map(|flags| numbers[&flags]),
            margins: tiles.margins(iterations.end - iterations.start),
            iterations,
            rows: [rows, height],
            reach: tiles.reach,
            wraps: tiles.wraps,
        })
    }

    /// The rows within `margins` of a tile. They are two ranges if they wrap around an end of the
    /// axis.
    fn around(&self, tile: &Range<u64>, [before, after]: [u64; 2]) -> [Range<u64>; 2] {
        let rows = self.rows[0];
        let inside = tile.start.saturating_sub(before)..rows.min(tile.end + after);
        match (before.saturating_sub(tile.start), (tile.end + after).saturating_sub(rows)) {
            _ if !self.wraps => [inside, 0..0],
            _ if before + (tile.end - tile.start) + after >= rows => [0..rows, 0..0],
            (0, beyond) => [inside, 0..beyond],
            (short, _) => [inside, rows - short..rows],
        }
    }

    fn task(&self, context: TaskContext<'_>) -> Result<(), TaskError> {
        let [rows, height] = self.rows;
        let tile = context.number * height..rows.min((context.number + 1) * height);
        let [near, far] = self.around(&tile, self.margins);
        // Kernels compute addresses from true indices, so a tile that wraps needs room for the
        // whole axis. The system maps only the pages that it touches.
        let held = if far.is_empty() { near } else { 0..rows };
        let (mut buffers, mut bytes) = (Vec::new(), 0u64);
        for column in &self.columns {
            let (first, len) =
                if column.is_tiled { (held.start, held.end - held.start) } else { (0, 1) };
            let count = match column.home {
                Home::At(_) => 0,
                Home::Bits(_) => 1,
                Home::Scratch(count) => count,
            };
            let room = (len * column.bytes).next_multiple_of(CACHE_LINE) + CACHE_LINE;
            buffers.push(Vec::from_iter(
                (0..count).map(|k| (bytes + k * room).wrapping_sub(first * column.bytes)),
            ));
            bytes += count * room;
        }
        let mut run = |scratch: u64| {
            buffers.iter_mut().flatten().for_each(|offset| *offset = offset.wrapping_add(scratch));
            // SAFETY: each buffer has room for the rows within the margins of the tile.
            unsafe { self.run(&tile, &buffers, context) }
        };
        match far.is_empty() {
            true => with_scratch(bytes, run),
            false => AlignedMemory::zeroed(bytes)
                .map_err(TaskError::Error)
                .and_then(|mut memory| run(memory.address())),
        }
    }

    /// Runs all the iterations on a tile, and stores its rows of the results.
    ///
    /// # Safety
    /// `buffers` has the addresses of row 0 of each column's buffers, which hold the rows within
    /// the margins of `tile`. No other task has these rows, and the launch holds its operands
    /// meanwhile.
    unsafe fn run(
        &self,
        tile: &Range<u64>,
        buffers: &[Vec<u64>],
        context: TaskContext<'_>,
    ) -> Result<(), TaskError> {
        let cell = |address: u64| std::ptr::with_exposed_provenance_mut::<u64>(address as usize);
        let address = |(column, own): (&Column, &Vec<u64>)| match column.home {
            Home::At(address) => address,
            Home::Bits(bits) => {
                // SAFETY: a buffer is aligned, and has at least a cache line.
                unsafe { cell(own[0]).write(bits.to_le()) };
                own[0]
            }
            Home::Scratch(_) => own[0],
        };
        let mut addresses = Vec::from_iter(self.columns.iter().zip(buffers).map(address));
        // Which buffer of which column holds each column now, and each column of the state.
        let mut holders = Vec::from_iter((0..buffers.len()).map(|column| (column, 0)));
        let (mut state, mut args) = (Vec::<((usize, usize), u64)>::new(), Arguments::new());
        for iteration in self.iterations.clone() {
            // SAFETY: as above.
            self.counter
                .into_iter()
                .for_each(|counter| unsafe { cell(addresses[counter]).write(iteration.to_le()) });
            for (column, own) in buffers.iter().enumerate().filter(|(_, own)| own.len() > 1) {
                let is_free = |&k: &usize| state.iter().all(|&(holder, _)| holder != (column, k));
                let free = (0..own.len()).find(is_free).expect("a column has a buffer to spare");
                (holders[column], addresses[column]) = ((column, free), own[free]);
            }
            let later = self.iterations.end - 1 - iteration;
            for stage in &self.stages {
                args.clone_from(&stage.args);
                for &(position, column, is_by_value) in &stage.operands {
                    args[position] = addresses[column];
                    if is_by_value {
                        // SAFETY: a scalar lies in a buffer, whose first word can be read.
                        let word = u64::from_le(unsafe { cell(addresses[column]).read() });
                        args[position] = word & u64::MAX >> (64 - 8 * self.columns[column].bytes);
                    }
                }
                let [outer, inner] = stage.points;
                let parts = stage.halo.map_or([0..outer, 0..0], |halo| {
                    let rows =
                        self.around(tile, [0, 1].map(|end| halo[end] + self.reach[end] * later));
                    rows.map(|rows| {
                        rows.start * (outer / self.rows[0])..rows.end * (outer / self.rows[0])
                    })
                });
                for rows in parts.into_iter().filter(|rows| !rows.is_empty()) {
                    let range = TaskRange {
                        phase: Phase::Whole,
                        rows,
                        steps: 0..inner,
                        partition: 0,
                        partitions: 1,
                    };
                    // SAFETY: the halos ensure that these rows touch only rows within the margins.
                    let outcome =
                        unsafe { stage.module.call(&args, range, Memory::default(), context) };
                    outcome.map_err(|failure| renumbered(failure, &stage.checks))?;
                }
            }
            state.clear();
            state.extend(self.carried.iter().map(|&(_, next, _)| (holders[next], addresses[next])));
            for (&(current, ..), &next) in self.carried.iter().zip(&state) {
                (holders[current], addresses[current]) = next;
            }
            if let Some(flags) = self.flags {
                let Column { bytes, is_tiled, .. } = self.columns[flags];
                let rows = if is_tiled { tile.clone() } else { 0..1 };
                let first = cell(addresses[flags].wrapping_add(rows.start * bytes)).cast::<u8>();
                // SAFETY: a stage has just written these rows.
                let flags = unsafe {
                    std::slice::from_raw_parts(first, ((rows.end - rows.start) * bytes) as usize)
                };
                if flags.iter().all(|&flag| flag == 0) {
                    break;
                }
            }
        }
        for &(current, _, result) in &self.carried {
            let Column { bytes, is_tiled, .. } = self.columns[current];
            let rows = if is_tiled { tile.clone() } else { 0..u64::from(tile.start == 0) };
            let [from, to] = [addresses[current], result]
                .map(|at| cell(at.wrapping_add(rows.start * bytes)).cast::<u8>());
            // SAFETY: the state has these rows, and only this task writes them to the new result.
            unsafe {
                std::ptr::copy_nonoverlapping(from, to, ((rows.end - rows.start) * bytes) as usize)
            };
        }
        Ok(())
    }
}
