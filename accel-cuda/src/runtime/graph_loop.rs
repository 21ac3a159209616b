//! Runs a loop on the device, as a CUDA graph with a conditional while node built from one recorded
//! iteration.
//!
//! The node's body holds an even number of iterations. Every other one has the buffers of the old
//! and the new state exchanged (double buffering), so no state is copied. Each trip around the node
//! costs as much as four launches, so the body is unrolled to many iterations, whose kernels do
//! nothing once the loop has ended.

use std::sync::atomic::Ordering;
use std::time::Duration;

use accel_ir::error::Result;
use accel_runtime::exec::{LoopProgress, LoopReplay};

use super::context::Event;
use super::queue::{Label, OwnedGraph, Queue};
use super::{Allocation, Gpu};
use crate::driver::{KernelLaunch, Node, Word};
use crate::skeleton::loops::{self, COPIED_BYTES};

/// The size of `LoopControl` in `loop_control.cuh`.
pub(super) const CONTROL_BYTES: usize = 32;
/// The body of a graph holds about this many launches.
const BODY_LAUNCHES: usize = 32;
/// The body has at most this many blocks, since even idle blocks take time to start.
const BODY_BLOCKS: usize = 1 << 15;
/// One graph makes at most this many launches, so that the epoch of the look-back state cannot
/// wrap.
const LAUNCHES_PER_GRAPH: i64 = 1 << 29;
/// A cancellable loop returns to the host about this often.
const CANCEL_INTERVAL: Duration = Duration::from_millis(10);

/// Records a copy as a kernel launch, so that an iteration consists only of launches.
pub(super) fn copy(
    gpu: &Gpu,
    queue: &mut Queue,
    from: &Allocation,
    bytes: usize,
) -> Result<Allocation> {
    let (to, threads) = (Allocation::new(&gpu.context, bytes)?, gpu.tuning.threads);
    let [words, width] = [to.bytes as u64 / 4, threads.into()].map(Word::Plain);
    let arguments = vec![queue.address(&to), queue.address(from), words, width, Word::Control];
    let blocks = (to.bytes as u64).div_ceil(COPIED_BYTES * u64::from(threads)) as u32;
    let label = Label { sites: &[], bytes: 2 * bytes as u64 };
    queue.push(gpu, &gpu.module(&loops::copy())?, [blocks, threads], arguments, label)?;
    Ok(to)
}

/// Builds the graph's while node. Also returns the granularity: the loop can stop only at multiples
/// of this many iterations.
fn body(
    iteration: &[KernelLaunch],
    decider: &KernelLaunch,
    plan: &LoopReplay<'_, Allocation>,
) -> (Node, i64) {
    let address = |buffer: &Allocation| Word::Address(buffer.address);
    let [test, failure] = [plan.test, plan.failure].map(|b| b.map_or(Word::Plain(0), address));
    let control = address(plan.counter);
    let decide = |iterations: usize, is_last: bool| {
        let [iterations, is_last] = [iterations as u64, is_last.into()].map(Word::Plain);
        let arguments = vec![control, iterations, test, failure, is_last, Word::Condition(0)];
        KernelLaunch { arguments, ..*decider }
    };
    let reads_counter = iteration.iter().any(|work| work.arguments.contains(&control));
    let counts_each = reads_counter || plan.test.is_some() || plan.failure.is_some();
    let mut iteration = iteration.to_vec();
    if counts_each {
        let mut last = iteration.last_mut().into_iter().flat_map(|work| &mut work.arguments);
        match last.find(|word| **word == Word::EndsIteration) {
            Some(word) => *word = Word::Plain(1),
            None => iteration.push(decide(1, false)),
        }
    }

    let blocks = iteration.iter().map(|work| work.blocks as usize).sum::<usize>().max(1);
    let most = (BODY_LAUNCHES / iteration.len().max(1)).min(BODY_BLOCKS / blocks);
    // A loop that does not count each iteration can be cancelled only at the end of the body, so
    // keep the body short.
    let most = if plan.cancel.is_some() && !counts_each { 0 } else { most };
    let iterations = most.max(1).next_multiple_of(2);
    let mut body: Vec<KernelLaunch> =
        iteration.iter().cycle().take(iterations * iteration.len()).cloned().collect();
    for (position, work) in body.iter_mut().enumerate() {
        let is_odd = position / iteration.len() % 2 == 1;
        for word in &mut work.arguments {
            *word = match *word {
                Word::Control => control,
                Word::Test => test,
                other => other,
            };
            let mut pairs = plan.swaps.iter().flat_map(|&[a, b]| [(a, b), (b, a)]);
            let other = pairs.find(|(a, _)| is_odd && address(a) == *word);
            *word = other.map_or(*word, |(_, b)| address(b));
        }
    }
    body.push(decide(if counts_each { 0 } else { iterations }, true));
    let unit = if counts_each { 1 } else { iterations as i64 };
    (Node::While(0, body.into_iter().map(Node::Kernel).collect()), unit)
}

pub(super) fn repeat(
    gpu: &Gpu,
    iteration: &Queue,
    plan: &LoopReplay<'_, Allocation>,
) -> Result<LoopProgress> {
    let (context, mut progress) = (&gpu.context, LoopProgress::default());
    if iteration.is_opaque {
        return Ok(progress);
    }
    // Until the graph is launched, any failure just leaves the loop to the host.
    let Ok(module) = gpu.module(&loops::decide()) else { return Ok(progress) };
    let decider = KernelLaunch {
        function: module.function,
        blocks: 1,
        threads: 1,
        ..KernelLaunch::default()
    };
    let (node, unit) = body(&iteration.work, &decider, plan);
    let launches = iteration.work.len().max(1) as i64;
    let total = (plan.iterations.end - plan.iterations.start).min(LAUNCHES_PER_GRAPH / launches)
        / unit
        * unit;
    let graph = OwnedGraph::new(context, 1, &[node]);
    let Ok(graph) = context.watch(graph) else { return Ok(progress) };

    // Each launch of the graph starts from the old state's buffers, so only the last launch may run
    // an odd number of iterations.
    let mut batch = if plan.cancel.is_some() { 2 } else { total };
    while progress.iterations < total {
        let first = plan.iterations.start + progress.iterations;
        let end = first + batch.min(total - progress.iterations);
        let mut control = [first, end, 0, 0].map(i64::to_ne_bytes);
        context.driver.upload(context.stream, plan.counter.address, control.as_flattened())?;
        // The host's clock would also count the wait for other threads' work.
        let mark = || plan.cancel.map(|_| Event::now(context, true)).transpose();
        let began = mark()?;
        graph.launch()?;
        let ended = mark()?;
        context.driver.download(
            context.stream,
            control.as_flattened_mut(),
            plan.counter.address,
        )?;
        let [next, _, is_over, _] = control.map(i64::from_ne_bytes);
        progress = LoopProgress { iterations: next - plan.iterations.start, is_over: is_over != 0 };
        context.counters.lock().device_rounds += (next - first) as u64;
        gpu.lookback_state.add_uses(((next - first) * launches) as u32);
        let is_cancelled = plan.cancel.is_some_and(|flag| flag.load(Ordering::Relaxed));
        if next < end || progress.is_over || is_cancelled || has_failed(plan)? {
            break;
        } else if let (Some(began), Some(ended)) = (began, ended) {
            batch = next_batch(batch, context.driver.elapsed(began.handle, ended.handle)?);
        }
    }
    Ok(progress)
}

/// The even number of iterations for the next launch, given how long the last `iterations` took.
fn next_batch(iterations: i64, took: Duration) -> i64 {
    if took < CANCEL_INTERVAL {
        return 2 * iterations;
    }
    let excess = (took.as_nanos() / CANCEL_INTERVAL.as_nanos()) as i64;
    (iterations / excess / 2).max(1) * 2
}

fn has_failed(plan: &LoopReplay<'_, Allocation>) -> Result<bool> {
    let mut number = [0; 8];
    plan.failure
        .map(|record| super::transfer::download(record, 0, &mut number, false))
        .transpose()?;
    Ok(number != [0; 8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_follows_the_cost_of_its_iterations() {
        let after = |millis| next_batch(64, Duration::from_millis(millis));
        assert_eq!([9, 10, 19, 20, 30, 9000].map(after), [128, 64, 64, 32, 20, 2]);
    }
}
