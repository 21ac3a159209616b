//! Runs a recorded round as a graph with a loop in it.
//!
//! The loop's body holds an even number of rounds, every other one with the old and the new state
//! exchanged, so no state is copied. Going round the graph's loop costs as much as four launches, so
//! the body holds many rounds, whose kernels do nothing once the loop has ended.

use std::sync::atomic::Ordering;
use std::time::Duration;

use accel_ir::error::Result;
use accel_runtime::exec::{Advance, Repetition};

use super::context::Event;
use super::queue::{Label, OwnedGraph, Queue};
use super::{Allocation, Gpu};
use crate::driver::{Node, Word, Work};
use crate::skeleton::loops::{self, COPIED_BYTES};

/// The size of `Control` in `round.cuh`.
pub(super) const CONTROL_BYTES: usize = 32;
/// The body of a graph holds about this many launches...
const BODY_LAUNCHES: usize = 32;
/// ...with no more blocks than this, since even idle blocks take time to start.
const BODY_BLOCKS: usize = 1 << 15;
/// One graph makes no more launches than this, so that the epoch of its scratch cannot wrap.
const LAUNCHES_PER_GRAPH: i64 = 1 << 29;
/// A loop that may be cancelled comes back to the host about this often.
const ATTENTION: Duration = Duration::from_millis(10);

/// Notes a copy as a launch, so that a round consists of nothing else.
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

/// The graph's one step, and the number of rounds that it runs at a time.
fn body(round: &[Work], decider: &Work, plan: &Repetition<'_, Allocation>) -> (Node, i64) {
    let address = |buffer: &Allocation| Word::Address(buffer.address);
    let [test, failure] = [plan.test, plan.failure].map(|b| b.map_or(Word::Plain(0), address));
    let control = address(plan.counter);
    let decide = |iterations: usize, is_last: bool| {
        let [iterations, is_last] = [iterations as u64, is_last.into()].map(Word::Plain);
        let arguments = vec![control, iterations, test, failure, is_last, Word::Condition(0)];
        Work { arguments, ..*decider }
    };
    let reads_counter = round.iter().any(|work| work.arguments.contains(&control));
    let counts_each = reads_counter || plan.test.is_some() || plan.failure.is_some();
    let mut round = round.to_vec();
    if counts_each {
        let mut last = round.last_mut().into_iter().flat_map(|work| &mut work.arguments);
        match last.find(|word| **word == Word::EndsRound) {
            Some(word) => *word = Word::Plain(1),
            None => round.push(decide(1, false)),
        }
    }

    let blocks = round.iter().map(|work| work.blocks as usize).sum::<usize>().max(1);
    let most = (BODY_LAUNCHES / round.len().max(1)).min(BODY_BLOCKS / blocks);
    // What is not counted round by round cannot be cancelled before the end of the body.
    let most = if plan.cancel.is_some() && !counts_each { 0 } else { most };
    let iterations = most.max(1).next_multiple_of(2);
    let mut body: Vec<Work> =
        round.iter().cycle().take(iterations * round.len()).cloned().collect();
    for (position, work) in body.iter_mut().enumerate() {
        let is_odd = position / round.len() % 2 == 1;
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
    round: &Queue,
    plan: &Repetition<'_, Allocation>,
) -> Result<Advance> {
    let (context, mut progress) = (&gpu.context, Advance::default());
    if round.is_opaque {
        return Ok(progress);
    }
    // Until the graph is launched, the host can still take the loop.
    let Ok(module) = gpu.module(&loops::decide()) else { return Ok(progress) };
    let decider = Work { function: module.function, blocks: 1, threads: 1, arguments: Vec::new() };
    let (node, unit) = body(&round.work, &decider, plan);
    let launches = round.work.len().max(1) as i64;
    let total = (plan.iterations.end - plan.iterations.start).min(LAUNCHES_PER_GRAPH / launches)
        / unit
        * unit;
    let graph = OwnedGraph::new(context, 1, &[node]);
    let Ok(graph) = context.watch(graph) else { return Ok(progress) };

    // Each launch of the graph starts from the old state, so only the last may run an odd number.
    let mut stretch = if plan.cancel.is_some() { 2 } else { total };
    while progress.iterations < total {
        let first = plan.iterations.start + progress.iterations;
        let end = first + stretch.min(total - progress.iterations);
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
        progress = Advance { iterations: next - plan.iterations.start, is_over: is_over != 0 };
        context.counters.lock().device_rounds += (next - first) as u64;
        gpu.links.wear(((next - first) * launches) as u32);
        let is_cancelled = plan.cancel.is_some_and(|flag| flag.load(Ordering::Relaxed));
        if next < end || progress.is_over || is_cancelled || has_failed(plan)? {
            break;
        } else if let (Some(began), Some(ended)) = (began, ended) {
            stretch = next_stretch(stretch, context.driver.elapsed(began.handle, ended.handle)?);
        }
    }
    Ok(progress)
}

/// The even number of rounds to run next, after so many `took` this long.
fn next_stretch(iterations: i64, took: Duration) -> i64 {
    if took < ATTENTION {
        return 2 * iterations;
    }
    let excess = (took.as_nanos() / ATTENTION.as_nanos()) as i64;
    (iterations / excess / 2).max(1) * 2
}

fn has_failed(plan: &Repetition<'_, Allocation>) -> Result<bool> {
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
    fn a_stretch_follows_the_cost_of_its_rounds() {
        let after = |millis| next_stretch(64, Duration::from_millis(millis));
        assert_eq!([9, 10, 19, 20, 30, 9000].map(after), [128, 64, 64, 32, 20, 2]);
    }
}
