//! Runs a fused kernel in overlapped tiles.
//!
//! Each task runs all of the unfused kernels, in order, on one tile of the first axis and its halo.
//! The intermediate arrays live in the thread's scratch memory.

use std::sync::Arc;

use accel_ir::error::{Result, internal};
use accel_ir::{ArrayId, Check};
use accel_opt::kernel::Kernel;
use accel_runtime::exec::Launch;
use accel_runtime::settings::Topic;

use super::launch::{Arguments, arguments, first_operand, into_result, words};
use super::memory::HostBuffer;
use super::module::{Memory, Module, with_scratch};
use super::progress::ProgressMeter;
use super::workers::{GAVE_UP, Order, TaskContext, TaskError};
use super::{Executable, Processor};
use crate::strategy::{OverlappedTiles, Phase, TaskRange};

/// A column that exists only one tile at a time.
#[derive(Debug, Clone, Copy)]
struct Intermediate {
    array: ArrayId,
    /// The column's offset in the scratch.
    offset: u64,
    row_bytes: u64,
    /// The number of halo rows that it holds before the tile's own rows.
    before: u64,
}

/// An unfused kernel whose arguments are complete but for the addresses of the intermediates.
#[derive(Clone)]
struct TileKernel {
    module: Arc<Module>,
    args: Arguments,
    /// The intermediates that the kernel uses, each with its index among the arguments.
    intermediates: Vec<(usize, Intermediate)>,
    halo: [u64; 2],
    /// The points of its outer loop in one row of the first axis.
    stride: u64,
    /// The points of its inner loop.
    length: u64,
    /// The index of each of the kernel's checks among those of the fused kernel.
    checks: Vec<i64>,
    /// The address of the cancellation flag, or 0.
    signal: u64,
}

impl TileKernel {
    /// # Safety
    /// As for [`Module::call`]; `scratch` has room for all intermediates, `stage` is the kernel's
    /// own scratch, and the earlier kernels have run on this tile.
    unsafe fn run(
        &self,
        [first, end]: [u64; 2],
        extent: u64,
        [scratch, stage]: [u64; 2],
        context: TaskContext<'_>,
    ) -> Result<(), TaskError> {
        let mut args = self.args.clone();
        for &(position, Intermediate { offset, row_bytes, before, .. }) in &self.intermediates {
            args[position] =
                (scratch + offset).wrapping_sub(first.saturating_sub(before) * row_bytes);
        }
        let rows = first.saturating_sub(self.halo[0]) * self.stride
            ..extent.min(end + self.halo[1]) * self.stride;
        let task_range = TaskRange {
            phase: Phase::Whole,
            rows,
            steps: 0..self.length,
            partition: 0,
            partitions: 1,
        };
        let memory = Memory { signal: self.signal, scratch: stage, ..Memory::default() };
        // SAFETY: the halos ensure that these rows touch only those rows of an intermediate that
        // the scratch holds.
        let outcome = unsafe { self.module.call(&args, task_range, memory, context) };
        outcome.map_err(|failure| renumbered(failure, &self.checks))
    }
}

/// The position of each of `checks` among those of a fused kernel, or -1 where that lacks it.
pub(super) fn check_numbers(checks: &[Check], fused: &Kernel) -> Vec<i64> {
    let position =
        |check| fused.checks.iter().position(|own| own == check).map_or(-1, |k| k as i64);
    checks.iter().map(position).collect()
}

/// Gives a failed check its number in a fused kernel. `checks` has those numbers for the kernel
/// that failed.
pub(super) fn renumbered(mut failure: TaskError, checks: &[i64]) -> TaskError {
    if let TaskError::Check(words) = &mut failure
        && words[0] != GAVE_UP
    {
        words[0] = checks.get((words[0] as usize).wrapping_sub(1)).map_or(0, |known| known + 1);
    }
    failure
}

pub(super) fn launch(
    processor: &Processor,
    executables: &[(usize, Executable)],
    launch: &Launch<'_, HostBuffer>,
) -> Result<()> {
    let (fused, sizes, options) = (launch.kernel, launch.sizes, &processor.options);
    let found = options.tuning.overlapped_tiles(fused, sizes).zip(fused.layout().halos.as_ref());
    let (OverlappedTiles { height, .. }, halos) =
        found.ok_or_else(|| internal("a fused kernel has lost its overlapped tiles"))?;
    let bound =
        fused.operands().zip(words(launch)).map(|(operand, word)| Ok((operand.array, word?)));
    let bound = bound.collect::<Result<Vec<_>>>()?;

    let (mut pipeline, mut held, mut scratch_bytes) = (Vec::new(), Vec::new(), 0);
    // Only the stages of a pipeline stay fused in a tile, and those have no halos.
    let kernels = options.tuning.tile_kernels(fused, sizes);
    for ((kernel, (_, executable)), &halo) in kernels.into_iter().zip(executables).zip(halos) {
        for write in
            kernel.writes.iter().filter(|write| OverlappedTiles::is_intermediate(fused, write))
        {
            let row_bytes = OverlappedTiles::row_bytes(sizes, write);
            held.push(Intermediate {
                array: write.array,
                offset: scratch_bytes,
                row_bytes,
                before: halo[0],
            });
            scratch_bytes += ((halo[0] + height + halo[1]) * row_bytes).next_multiple_of(64) + 64;
        }
        let word = |array| bound.iter().find(|(own, _)| *own == array).map_or(0, |(_, word)| *word);
        let intermediates =
            (first_operand(kernel)..).zip(kernel.operands()).filter_map(|(position, operand)| {
                Some((position, *held.iter().find(|one| one.array == operand.array)?))
            });
        pipeline.push(TileKernel {
            module: executable.module.clone(),
            args: arguments(
                executable,
                kernel,
                sizes,
                kernel.operands().map(|operand| Ok(word(operand.array))),
            )?,
            intermediates: intermediates.collect(),
            halo,
            stride: launch.sizes.count(&kernel.outer[1..]),
            length: launch.sizes.count(kernel.inner.as_deref().unwrap_or_default()),
            checks: check_numbers(&kernel.checks, fused),
            signal: launch.signal.unwrap_or(0),
        });
    }

    let stage_bytes = executables.iter().map(|(_, own)| own.source.scratch_bytes).fold(0, u64::max);
    let (range, extent) = (launch.slices(), sizes[fused.outer[0]] as u64);
    let (number, count) = (fused.number + 1, (range.end - range.start).div_ceil(height));
    options.log.say(
        Topic::Launch,
        format_args!("pass {number} in {count} overlapped tiles of {height} rows"),
    );
    let meter = ProgressMeter::begin(launch, count);
    let run = |pipeline: Vec<TileKernel>| {
        let (range, meter) = (range.clone(), meter.clone());
        processor.workers.run_tasks(count, Order::Any, move |context| {
            let first = range.start + context.number * height;
            let tile = [first, range.end.min(first + height)];
            let task = |scratch| {
                // SAFETY: the launch holds its columns until the tasks are done, and each tile
                // writes only its own rows of them.
                pipeline.iter().try_for_each(|step| unsafe {
                    step.run(tile, extent, [scratch, scratch + scratch_bytes], context)
                })
            };
            meter.run(|| with_scratch(scratch_bytes + stage_bytes, task))
        })
    };
    let rerun = executables
        .iter()
        .any(|(_, executable)| executable.source.has_reporting_version)
        .then_some(|| {
            let reporting = |(step, (_, executable)): (&TileKernel, &(_, _))| {
                Ok(TileKernel { module: processor.reporting(executable)?, ..step.clone() })
            };
            Ok(run(pipeline.iter().zip(executables).map(reporting).collect::<Result<_>>()?))
        });
    into_result(fused, run(pipeline.clone()), rerun)
}
