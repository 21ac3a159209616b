//! Launches a kernel: builds its arguments, runs its tasks on the workers, and turns a failed check
//! into an error.

use std::sync::Arc;

use accel_ir::error::{Result, internal};
use accel_ir::{Op, Sizes, inverse};
use accel_opt::kernel::{Kernel, Purpose};
use accel_runtime::exec::{Binding, Launch};
use accel_runtime::settings::Topic;
use smallvec::SmallVec;

use super::memory::{AlignedMemory, HostBuffer};
use super::module::{Memory, Module, with_scratch};
use super::progress::ProgressMeter;
use super::workers::{Order, TaskError};
use super::{Executable, Processor};
use crate::strategy::Schedule;

pub(super) type Arguments = SmallVec<[u64; 16]>;

/// The approximate cost of a point in instructions. A byte of memory traffic counts as half an
/// instruction.
pub(super) fn cost(kernel: &Kernel) -> u64 {
    let bytes: usize = kernel.layout().accesses.iter().map(|access| access.bytes).sum();
    kernel.instructions() + bytes as u64 / 2 + 1
}

/// The argument word for each operand of a launch: an address, or the bits of a scalar.
pub(super) fn words(launch: &Launch<'_, HostBuffer>) -> impl Iterator<Item = Result<u64>> {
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

/// The index of the first operand among a kernel's arguments.
pub(super) fn first_operand(kernel: &Kernel) -> usize {
    kernel.outer.len() + kernel.inner.as_ref().map_or(0, Vec::len) + 1
}

/// Builds a kernel's arguments from its sizes and the words of its operands.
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

/// Turns the outcome of a launch into a result. If the kernels only flagged a failure, `rerun` runs
/// their reporting versions to find which check failed.
pub(super) fn into_result(
    kernel: &Kernel,
    outcome: Result<(), TaskError>,
    rerun: Option<impl FnOnce() -> Result<Result<(), TaskError>>>,
) -> Result<()> {
    let failure = match (outcome, rerun) {
        (Ok(()), _) => return Ok(()),
        (Err(TaskError::Check(_)), Some(rerun)) => {
            rerun()?.err().ok_or_else(|| internal("a check failed only once"))?
        }
        (Err(failure), _) => failure,
    };
    Err(failure.into_error(&kernel.checks))
}

pub(super) fn launch(
    processor: &Processor,
    executable: &Executable,
    launch: &Launch<'_, HostBuffer>,
) -> Result<()> {
    let (kernel, options) = (launch.kernel, &processor.options);
    let mut args = arguments(executable, kernel, launch.sizes, words(launch))?;
    if let Schedule::Contraction(_) = executable.variant.schedule {
        let ranges = options.tuning.contraction_ranges(launch);
        args.extend(ranges.iter().flat_map(|range| [range.start, range.end]));
    }
    let cost = executable.cost.saturating_mul(
        executable.variant.short.filter(|_| kernel.nesting.is_some()).map_or(1, u64::from),
    );
    let plan =
        options.tuning.plan_tasks(&executable.variant, launch, cost, || processor.threads() as u64);
    let (number, schedule, count) = (kernel.number + 1, executable.variant.schedule, plan.count());
    options.log.say(Topic::Launch, format_args!("pass {number} as {schedule:?} in {count} tasks"));

    let (origin, scratch_bytes) = (launch.geometry.outer.start, executable.source.scratch_bytes);
    let order = if plan.looks_back { Order::Ascending } else { Order::Any };
    let (meter, signal) = (ProgressMeter::begin(launch, count), launch.signal.unwrap_or(0));
    let run = |module: &Arc<Module>| {
        let mut shared_memory = AlignedMemory::zeroed(plan.shared_bytes)?;
        // A scan works on a copy of its state, since it may have to run again.
        let state = launch.resume.as_ref().map(|resume| resume.state);
        state.into_iter().for_each(|state| shared_memory.load(state));
        let shared = shared_memory.address();
        let outcome = plan.phases().try_for_each(|tasks| {
            let (module, args, meter) = (module.clone(), args.clone(), meter.clone());
            processor.workers.run_tasks(tasks.count(), order, move |context| {
                let task = |scratch| {
                    let (task_range, memory) = (
                        tasks.task_range(context.number),
                        Memory { origin, shared, scratch, signal },
                    );
                    // SAFETY: the launch's columns and `shared_memory` live until the tasks are
                    // done. Tasks write disjoint memory, except for a scatter's overwrites of whole
                    // elements, of which any may win.
                    unsafe { module.call(&args, task_range, memory, context) }
                };
                meter.run(|| with_scratch(scratch_bytes, task))
            })
        });
        state.filter(|_| outcome.is_ok()).into_iter().for_each(|state| shared_memory.store(state));
        Ok(outcome)
    };
    let rerun = executable
        .source
        .has_reporting_version
        .then_some(|| run(&processor.reporting(executable)?));
    into_result(kernel, run(&executable.module)?, rerun)
}
