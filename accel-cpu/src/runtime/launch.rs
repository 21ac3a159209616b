//! Works out a launch's arguments, and runs its tasks.

use std::sync::Arc;

use accel_ir::error::{Result, internal};
use accel_ir::{Op, Sizes, inverse};
use accel_opt::kernel::{Kernel, Purpose};
use accel_runtime::exec::{Binding, Launch};
use accel_runtime::settings::Topic;
use smallvec::SmallVec;

use super::crew::{Order, Stop};
use super::memory::{Block, Lines};
use super::meter::Meter;
use super::module::{Memory, Module, with_scratch};
use super::{Executable, Processor};

pub(super) type Arguments = SmallVec<[u64; 16]>;

/// The instructions that a point takes, roughly. A byte of memory counts as half of one.
pub(super) fn cost(kernel: &Kernel) -> u64 {
    let bytes: usize = kernel.layout().accesses.iter().map(|access| access.bytes).sum();
    kernel.instructions() + bytes as u64 / 2 + 1
}

/// The word for each operand of a launch.
pub(super) fn words(launch: &Launch<'_, Block>) -> impl Iterator<Item = Result<u64>> {
    let operands = launch.kernel.operands().zip(&launch.bindings).enumerate();
    operands.map(|(k, (operand, binding))| match binding {
        Binding::Value(bits) => Ok(*bits),
        Binding::Buffer { buffer, .. }
            if operand.is_scalar_input && k < launch.kernel.reads.len() =>
        {
            Ok(buffer.column.host()?.get(0).unwrap_or(0) as u64)
        }
        // Element 0 may lie before the buffer. The kernel then never touches it.
        Binding::Buffer { buffer, origin } => {
            Ok(buffer.address.wrapping_sub(origin * operand.ty.bytes() as u64))
        }
        Binding::Empty => Ok(0),
    })
}

/// Where the words of the operands start among a kernel's arguments.
pub(super) fn first_operand(kernel: &Kernel) -> usize {
    kernel.outer.len() + kernel.inner.as_ref().map_or(0, Vec::len) + 1
}

/// All the arguments of a kernel, around the words of its operands.
pub(super) fn arguments(
    executable: &Executable,
    kernel: &Kernel,
    sizes: &Sizes,
    operands: impl Iterator<Item = Result<u64>>,
) -> Result<Arguments> {
    let space = kernel.outer.iter().chain(kernel.inner.iter().flatten());
    let mut args: Arguments = space.map(|&size| sizes[size] as u64).collect();
    args.push(match &kernel.purpose {
        Purpose::Scatter { shape, .. } => sizes.count(shape),
        _ => 0,
    });
    for word in operands {
        args.push(word?);
    }
    args.extend(executable.source.sizes.iter().map(|&(op, ty)| match op {
        Op::Inverse(size) => inverse(sizes[size], ty),
        Op::Size(size) => sizes[size] as u64,
        _ => unreachable!("the printer names nothing else as a size"),
    }));
    Ok(args)
}

/// Turns the outcome of some kernels into a result. If they only noted a failure, `again` runs
/// their twins.
pub(super) fn explain(
    kernel: &Kernel,
    outcome: Result<(), Stop>,
    again: Option<impl FnOnce() -> Result<Result<(), Stop>>>,
) -> Result<()> {
    let stop = match (outcome, again) {
        (Ok(()), _) => return Ok(()),
        (Err(Stop::Check(_)), Some(again)) => {
            again()?.err().ok_or_else(|| internal("a check failed only once"))?
        }
        (Err(stop), _) => stop,
    };
    Err(stop.into_error(&kernel.checks))
}

pub(super) fn launch(
    processor: &Processor,
    executable: &Executable,
    launch: &Launch<'_, Block>,
) -> Result<()> {
    let (kernel, options) = (launch.kernel, &processor.options);
    let args = arguments(executable, kernel, launch.sizes, words(launch))?;
    let cost = executable.cost.saturating_mul(
        executable.variant.short.filter(|_| kernel.fusion.is_some()).map_or(1, u64::from),
    );
    let division =
        options.tuning.divide(&executable.variant, launch, cost, || processor.threads() as u64);
    let (number, schedule, count) =
        (kernel.number + 1, executable.variant.schedule, division.first.count());
    options.log.say(Topic::Launch, format_args!("pass {number} as {schedule:?} in {count} tasks"));

    let (origin, scratch_bytes) = (launch.geometry.outer.start, executable.source.scratch_bytes);
    let order = if division.is_chained { Order::Ascending } else { Order::Any };
    let (meter, signal) = (Meter::begin(launch, count), launch.signal.unwrap_or(0));
    let run = |module: &Arc<Module>| {
        let mut lines = Lines::zeroed(division.shared_bytes)?;
        // A scan works on a copy of its state, since it may have to run again.
        let state = launch.resume.as_ref().map(|resume| resume.state);
        state.into_iter().for_each(|state| lines.load(state));
        let shared = lines.address();
        let outcome = [division.first].into_iter().chain(division.finish).try_for_each(|tasks| {
            let (module, args, meter) = (module.clone(), args.clone(), meter.clone());
            processor.crew.share(tasks.count(), order, move |turn| {
                let task = |scratch| {
                    let (stretch, memory) =
                        (tasks.stretch(turn.number), Memory { origin, shared, scratch, signal });
                    // SAFETY: the launch holds its columns, and `lines` lives, until the tasks are
                    // done. Those write apart, but for a scatter's overwrites of whole elements, of
                    // which any may win.
                    unsafe { module.call(&args, stretch, memory, turn) }
                };
                meter.run(|| with_scratch(scratch_bytes, task))
            })
        });
        state.filter(|_| outcome.is_ok()).into_iter().for_each(|state| lines.store(state));
        Ok(outcome)
    };
    let again = executable.source.has_twin.then_some(|| run(&processor.reporting(executable)?));
    explain(kernel, run(&executable.module)?, again)
}
