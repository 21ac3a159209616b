//! Computes the grid and the arguments of a launch, and pushes the launch onto the [`Queue`].
//!
//! Each [`Argument`] of the kernel's signature becomes one 64-bit word. The context must be
//! current.

use accel_ir::error::{ErrorKind, Result, error};
use accel_ir::inverse;
use accel_opt::kernel::Purpose;
use accel_runtime::exec::{Binding, Launch, ScanResume};

use super::memory::Scratch;
use super::queue::{Label, Queue};
use super::{Allocation, AnyVariant, Executable, Gpu, sort, transfer};
use crate::driver::{KernelLaunch, Word};
use crate::skeleton::{Argument, Signature};
use crate::strategy::Grid;

const MAX_BLOCKS: u64 = i32::MAX as u64;

/// A number of blocks, if one grid can have that many.
pub(super) fn grid_size(blocks: u64) -> Result<u32> {
    if blocks > MAX_BLOCKS {
        let what = format!("a pass needs {blocks} blocks of threads, and a GPU runs {MAX_BLOCKS}");
        return Err(error(ErrorKind::Limit, what));
    }
    Ok(blocks as u32)
}

pub(super) fn launch(
    gpu: &Gpu,
    queue: &mut Queue,
    executable: &Executable,
    launch: &Launch<'_, Allocation>,
) -> Result<()> {
    let (kernel, outer, tuning) = (launch.kernel, &launch.geometry.outer, &gpu.tuning);
    let grid = match &executable.variant {
        _ if let Purpose::RadixSort { key, results } = &kernel.purpose => {
            return sort::sort_produced(gpu, queue, executable, launch, (*key, results));
        }
        AnyVariant::Kernel(variant) => tuning.grid(variant, launch),
        AnyVariant::Pipeline(variant) => {
            let slices = kernel.holds_slices().then_some(outer.end - outer.start);
            tuning.pipeline_grid(variant, launch.sizes, slices)
        }
    };
    launch_grid(gpu, queue, executable, launch, (&grid, &[]))
}

/// Queues one launch of a kernel. `sorting` has its [`Argument::Sort`]s.
pub(super) fn launch_grid(
    gpu: &Gpu,
    queue: &mut Queue,
    executable: &Executable,
    launch: &Launch<'_, Allocation>,
    (grid, sorting): (&Grid, &[Word]),
) -> Result<()> {
    let (context, kernel, tuning) = (&gpu.context, launch.kernel, &gpu.tuning);
    let (outer, resume) = (&launch.geometry.outer, launch.resume.as_ref());
    let inner = resume.map_or(&launch.geometry.inner, |resume| &resume.whole);
    let (threads, is_cooperative) = match &executable.variant {
        AnyVariant::Kernel(variant) => (variant.threads, false),
        AnyVariant::Pipeline(variant) => {
            (variant.schedule.threads(), variant.schedule.is_cooperative())
        }
    };
    let (blocks, &Signature { shared_bytes, exchange_bytes, .. }) =
        (grid.blocks, &executable.signature);
    let has_test = kernel.pipeline.as_ref().is_some_and(|pipeline| pipeline.test.is_some());
    let progress = has_test.then(|| Allocation::zeroed(context, 8)).transpose()?;
    let bins = if let Purpose::Scatter { shape, .. } = &kernel.purpose {
        launch.sizes.count(shape)
    } else {
        0
    };
    let blocks = grid_size(blocks)?;

    let (slots, slot_bytes) = ((grid.trees * grid.slots) as usize, grid.slot_bytes);
    let reserve = |queue: &mut Queue, scratch: &Scratch, bytes: usize| match bytes {
        0 => Ok(Word::Plain(0)),
        _ => Ok(queue.scratch(scratch.reserve(context, bytes)?)),
    };
    let types = || kernel.operands().map(|operand| operand.ty);
    let word = |argument: &Argument| {
        Ok(Word::Plain(match *argument {
            Argument::Column(k) => match &launch.bindings[k] {
                // The buffer is in host memory, so without a copy every thread would read it over
                // the bus.
                Binding::Buffer { buffer, .. } if buffer.is_on_host && k < kernel.reads.len() => {
                    return Ok(queue.address(&transfer::copy(buffer, buffer.bytes)?));
                }
                Binding::Buffer { buffer, origin: 0 } => return Ok(queue.address(buffer)),
                // The buffer holds a window of the array, so element 0 lies before it. The kernel
                // accesses only the window.
                Binding::Buffer { buffer, origin } => {
                    let bytes = types().nth(k).map_or(0, |ty| ty.bytes() as u64);
                    queue.is_opaque = true;
                    queue.address(buffer).bits(&[]).wrapping_sub(origin * bytes)
                }
                Binding::Value(_) | Binding::Empty => 0,
            },
            Argument::Value(k) => match launch.bindings[k] {
                Binding::Value(bits) => bits,
                _ => 0,
            },
            Argument::Size(size) => launch.sizes[size] as u64,
            Argument::Inverse(size, ty) => inverse(launch.sizes[size], ty),
            Argument::FailureFlag => context.result_slots.failure_flag(context)?,
            Argument::Signal => launch.signal.unwrap_or(0),
            Argument::Failure => launch.failure.map_or(0, |(record, _)| record.address),
            Argument::FirstCheck => launch.failure.map_or(0, |(_, first)| first),
            Argument::OuterBegin => outer.start,
            Argument::OuterEnd => outer.end,
            Argument::InnerBegin => inner.start,
            Argument::InnerEnd => inner.end,
            Argument::Span => grid.span,
            Argument::Blocks => grid.row_blocks,
            Argument::FirstBlock => grid.first_block,
            Argument::Slots => grid.slots,
            Argument::Trees => grid.trees,
            Argument::Axis(axis, k) => grid.axes[axis][k],
            Argument::BorderBlocks => grid.border_blocks,
            Argument::Bins => bins,
            Argument::Control => return Ok(Word::Control),
            Argument::EndsIteration => return Ok(Word::EndsIteration),
            Argument::Sort(k) => return Ok(sorting[k]),
            Argument::Test => return Ok(Word::Test),
            Argument::Exchange => {
                return reserve(queue, &gpu.partials, exchange_bytes as usize);
            }
            Argument::Barrier => return reserve(queue, &gpu.barrier, 4),
            Argument::Progress => progress.as_ref().map_or(0, |progress| progress.address),
            Argument::Partials => return reserve(queue, &gpu.partials, slots * slot_bytes),
            Argument::Arrivals => return reserve(queue, &gpu.zeros, 4 * slots),
            Argument::Locks => {
                return reserve(queue, &gpu.zeros, 4 * bins.min(tuning.locks) as usize);
            }
            Argument::LookbackState => match resume {
                None => return reserve(queue, &gpu.lookback_state, grid.lookback_bytes() as usize),
                Some(ScanResume { state, .. }) => {
                    // Resetting the counter restarts the tickets in the first epoch, which is that
                    // of the nodes that earlier chunks published.
                    context.driver.zero(context.stream, state.address, 8)?;
                    return Ok(queue.address(state));
                }
            },
        }))
    };
    let mut words: Vec<Word> =
        executable.signature.arguments.iter().map(word).collect::<Result<_>>()?;
    if executable.signature.is_indirect {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.bits(&[]).to_le_bytes()).collect();
        words = vec![queue.address(&transfer::upload(context, &bytes, false)?)];
        queue.is_opaque = true;
    }

    let stored = kernel.operands().zip(&launch.bindings).filter_map(|pair| match pair {
        (operand, Binding::Buffer { buffer, .. }) => Some(
            (launch.sizes.count(&operand.shape) * operand.ty.bytes() as u64)
                .min(buffer.bytes as u64),
        ),
        _ => None,
    });
    let bytes = if gpu.profiler.is_active() { stored.sum() } else { 0 };
    let label = Label { sites: &kernel.sites, bytes };
    let (function, blocks, arguments) = (executable.module.function, blocks, words);
    let work = KernelLaunch { function, blocks, threads, shared_bytes, is_cooperative, arguments };
    queue.push_launch(gpu, &executable.module, work, label)?;
    // Only the first part of a loop that is cut counts its iterations.
    if kernel.pipeline.as_ref().is_some_and(|pipeline| pipeline.is_loop()) && outer.start == 0 {
        let mut iterations = (inner.end - inner.start).to_ne_bytes();
        progress
            .map(|progress| transfer::download(&progress, 0, &mut iterations, false))
            .transpose()?;
        context.counters.lock().device_rounds += u64::from_ne_bytes(iterations);
    }
    Ok(())
}
