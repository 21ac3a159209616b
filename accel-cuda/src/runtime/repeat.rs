//! Runs a recorded round as a graph with a loop in it.
//!
//! The loop's body holds an even number of rounds, every other one with the old and the new state
//! exchanged, so no state is copied. A kernel of one thread counts them and sets the condition.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use accel_core::error::Result;
use accel_core::exec::{Progress, Repetition};

use super::queue::{Label, OwnedGraph, Queue};
use super::{Allocation, Gpu};
use crate::driver::{Node, Word, Work};
use crate::skeleton::loops::{self, COPIED_BYTES};

/// The words that the deciding kernel keeps: the round, the end, and whether the test was false.
pub(super) const CONTROL_BYTES: usize = 24;
/// A loop that needs no decision between its rounds makes one after about this many launches.
const LAUNCHES_UNDECIDED: usize = 32;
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
    let arguments = vec![queue.address(&to), queue.address(from), words, width];
    let blocks = (to.bytes as u64).div_ceil(COPIED_BYTES * u64::from(threads)) as u32;
    let label = Label { sites: &[], bytes: 2 * bytes as u64 };
    queue.push(gpu, &gpu.module(&loops::copy())?, [blocks, threads], arguments, label)?;
    Ok(to)
}

/// The graph's one step, and the number of rounds that it runs at a time.
fn body(round: &[Work], decider: &Work, plan: &Repetition<'_, Allocation>) -> (Node, i64) {
    let address = |buffer: &Allocation| Word::Address(buffer.address);
    let exchange = |word: &mut Word| {
        let mut pairs = plan.swaps.iter().flat_map(|&[a, b]| [(a, b), (b, a)]);
        *word = pairs.find(|(a, _)| address(a) == *word).map_or(*word, |(_, b)| address(b));
    };
    let kernels = |work: &[Work], is_odd: bool| -> Vec<Node> {
        let mut work = work.to_vec();
        work.iter_mut().flat_map(|one| &mut one.arguments).filter(|_| is_odd).for_each(exchange);
        work.into_iter().map(Node::Kernel).collect()
    };
    let decide = |rounds: usize, inner: usize| {
        let [test, failure] = [plan.test, plan.failure].map(|b| b.map_or(Word::Plain(0), address));
        let (counter, rounds) = (address(plan.counter), Word::Plain(rounds as u64));
        let arguments =
            vec![counter, rounds, test, failure, Word::Condition(0), Word::Condition(inner)];
        Work { arguments, ..*decider }
    };
    let reads_counter = round.iter().any(|work| work.arguments.contains(&address(plan.counter)));
    if reads_counter || plan.test.is_some() || plan.failure.is_some() {
        let mut nodes = kernels(&[round, &[decide(1, 1)]].concat(), false);
        nodes.push(Node::If(1, kernels(&[round, &[decide(1, 0)]].concat(), true)));
        return (Node::While(0, nodes), 1);
    }
    let launches = if plan.cancel.is_some() { 0 } else { LAUNCHES_UNDECIDED };
    let rounds = (launches / round.len().max(1)).max(1).next_multiple_of(2);
    let mut nodes: Vec<Node> = (0..rounds).flat_map(|k| kernels(round, k % 2 == 1)).collect();
    nodes.push(Node::Kernel(decide(rounds, 0)));
    (Node::While(0, nodes), rounds as i64)
}

pub(super) fn repeat(
    gpu: &Gpu,
    round: &Queue,
    plan: &Repetition<'_, Allocation>,
) -> Result<Progress> {
    let (context, mut progress) = (&gpu.context, Progress::default());
    if round.is_opaque {
        return Ok(progress);
    }
    // Until the graph is launched, the host can still take the loop.
    let Ok(module) = gpu.module(&loops::decide()) else { return Ok(progress) };
    let decider = Work { function: module.function, blocks: 1, threads: 1, arguments: Vec::new() };
    let (node, unit) = body(&round.work, &decider, plan);
    let launches = round.work.len().max(1) as i64;
    let total =
        (plan.rounds.end - plan.rounds.start).min(LAUNCHES_PER_GRAPH / launches) / unit * unit;
    let graph = OwnedGraph::new(context, if unit == 1 { 2 } else { 1 }, &[node]);
    let Ok(graph) = context.watch(graph) else { return Ok(progress) };

    // Each launch of the graph starts from the old state, so only the last may run an odd number.
    let mut stretch = if plan.cancel.is_some() { 2 } else { total };
    while progress.rounds < total {
        let (first, began) = (plan.rounds.start + progress.rounds, Instant::now());
        let end = first + stretch.min(total - progress.rounds);
        let mut control = [first, end, 0].map(i64::to_ne_bytes);
        context.driver.upload(context.stream, plan.counter.address, control.as_flattened())?;
        graph.launch()?;
        context.driver.download(
            context.stream,
            control.as_flattened_mut(),
            plan.counter.address,
        )?;
        let [next, _, is_over] = control.map(i64::from_ne_bytes);
        progress = Progress { rounds: next - plan.rounds.start, is_over: is_over != 0 };
        context.counters.lock().device_rounds += (next - first) as u64;
        gpu.links.wear(((next - first) * launches) as u32);
        let is_cancelled = plan.cancel.is_some_and(|flag| flag.load(Ordering::Relaxed));
        if next < end || progress.is_over || is_cancelled || has_failed(plan)? {
            break;
        } else if began.elapsed() < ATTENTION {
            stretch = stretch.saturating_mul(2);
        }
    }
    Ok(progress)
}

fn has_failed(plan: &Repetition<'_, Allocation>) -> Result<bool> {
    let mut number = [0; 8];
    plan.failure.map(|record| super::transfer::download(record, &mut number, false)).transpose()?;
    Ok(number != [0; 8])
}
