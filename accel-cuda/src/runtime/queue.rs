//! Receives the launches of one call, and either submits each at once or holds them back to build a
//! CUDA graph. A single launch is submitted through `Driver::launch`, which `driver/nvidia.rs`
//! implements with `cuLaunchKernel`.
//!
//! A launch that is held back keeps its module and its buffers alive. When a plan makes the same
//! sequence of launches twice in a row, the sequence becomes a graph, which later calls update and
//! replay.

use std::sync::Arc;

use accel_ir::error::{Error, Result, Site};
use accel_runtime::settings::{Synchrony, Topic};
use parking_lot::Mutex;

use super::context::Context;
use super::module::Module;
use super::{Allocation, Gpu};
use crate::driver::{Graph, KernelLaunch, Node, Word};

/// From this many launches on, a graph starts sooner than the separate launches.
const WORTH_A_GRAPH: usize = 4;
/// A batch frees nothing until it is flushed, so it ends once it refers to this many bytes.
/// Launches that move more than this run long enough to hide their launch overhead.
const BATCH_BYTES: u64 = 16 << 20;
/// A batch also ends once it holds more than the memory limit divided by this.
const BATCH_SHARE: u64 = 64;
const BATCH_LAUNCHES: usize = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    /// Each launch is submitted at once.
    #[default]
    Direct,
    /// Launches are held back until the batch is flushed or full.
    Batch,
    /// Launches are only recorded, as one iteration of a graph loop.
    Record,
}

/// The launches of a call that are not queued yet, with all that they need.
#[derive(Debug, Default)]
pub struct Queue {
    pub(super) mode: Mode,
    pub(super) work: Vec<KernelLaunch>,
    /// Whether some launch has an address that a graph loop could not find and exchange: one that
    /// is offset, or passed in device memory.
    pub(super) is_opaque: bool,
    modules: Vec<Arc<Module>>,
    buffers: Vec<Allocation>,
    held_bytes: u64,
    /// The error that kept held-back launches from starting. No step can be retried after it.
    launch_error: Option<Error>,
}

/// What a launch is, for logs and profiles.
#[derive(Debug, Clone, Copy)]
pub(super) struct Label<'a> {
    pub sites: &'a [Site],
    /// The size of the arrays that it reads and writes.
    pub bytes: u64,
}

impl Queue {
    pub(super) fn new(mode: Mode) -> Queue {
        Queue { mode, ..Queue::default() }
    }

    /// The argument for a buffer, which is kept until the next launch is queued.
    pub(super) fn address(&mut self, buffer: &Allocation) -> Word {
        self.held_bytes += buffer.bytes as u64;
        self.buffers.push(buffer.clone());
        Word::Address(buffer.address)
    }

    /// Like [`address`](Self::address) for scratch memory, which does not count towards the size of
    /// a batch.
    pub(super) fn scratch(&mut self, buffer: Allocation) -> Word {
        Word::Address(self.buffers.push_mut(buffer).address)
    }

    pub(super) fn push(
        &mut self,
        gpu: &Gpu,
        module: &Arc<Module>,
        [blocks, threads]: [u32; 2],
        arguments: Vec<Word>,
        label: Label<'_>,
    ) -> Result<()> {
        let work = KernelLaunch {
            function: module.function,
            blocks,
            threads,
            arguments,
            ..KernelLaunch::default()
        };
        self.push_launch(gpu, module, work, label)
    }

    /// As [`push`](Self::push), for a launch that is already described.
    pub(super) fn push_launch(
        &mut self,
        gpu: &Gpu,
        module: &Arc<Module>,
        work: KernelLaunch,
        label: Label<'_>,
    ) -> Result<()> {
        let (context, name, KernelLaunch { blocks, threads, .. }) =
            (&gpu.context, &module.name, &work);
        context.say(Topic::Launch, format_args!("{name} on {blocks} blocks of {threads}"));
        if self.mode == Mode::Direct {
            let outcome = gpu.profiler.time(context, name, label, || launch(context, &work));
            self.buffers.clear();
            return outcome;
        }
        self.work.push(work);
        self.modules.push(module.clone());
        let is_full = self.held_bytes > BATCH_BYTES.min(context.limit / BATCH_SHARE)
            || self.work.len() > BATCH_LAUNCHES;
        if self.mode == Mode::Batch && is_full { self.release(context) } else { Ok(()) }
    }

    /// Submits the launches that are held back, and switches to submitting each later launch at
    /// once.
    pub(super) fn release(&mut self, context: &Context) -> Result<()> {
        let held = std::mem::take(self);
        let outcome = match held.launch_error {
            Some(launch_error) => Err(launch_error),
            None => held.work.iter().try_for_each(|work| launch(context, work)),
        };
        outcome.inspect_err(|error| self.launch_error = Some(error.clone()))
    }

    /// Ends a batch.
    pub(super) fn flush(mut self, context: &Arc<Context>, replay: &Replay) -> Result<()> {
        let is_long = self.work.len() >= WORTH_A_GRAPH;
        // While another thread has the graph, single launches are quicker than waiting for it.
        let Some(mut kept) = is_long.then(|| replay.0.try_lock()).flatten() else {
            return self.release(context);
        };
        let function = |work: &KernelLaunch| work.function;
        let is_same =
            |old: &[KernelLaunch]| old.iter().map(function).eq(self.work.iter().map(function));
        let earlier = kept.take().filter(|old| is_same(&old.work));
        let graph = match earlier {
            Some(Replayed { graph: Some(graph), work, .. }) => {
                for (position, new) in self.work.iter().enumerate() {
                    if *new != work[position] {
                        context.driver.update_graph(&graph.graph, position, new)?;
                    }
                }
                Some(graph)
            }
            Some(_) => {
                let nodes: Vec<Node> = self.work.iter().cloned().map(Node::Kernel).collect();
                Some(OwnedGraph::new(context, 0, &nodes)?)
            }
            // A graph is made only for kernels that come twice in a row.
            None => None,
        };
        match &graph {
            Some(graph) => {
                graph.launch()?;
                context.counters.lock().launches += self.work.len() as u64;
            }
            None => self.work.iter().try_for_each(|work| launch(context, work))?,
        }
        *kept = Some(Replayed { graph, work: self.work, _modules: self.modules });
        Ok(())
    }
}

fn launch(context: &Context, work: &KernelLaunch) -> Result<()> {
    // A kernel with `Local`s needs memory for the stacks of its threads.
    context.making_room(|| context.driver.launch(context.stream, work))?;
    context.counters.lock().launches += 1;
    if context.options.synchrony == Synchrony::Launches { context.synchronize() } else { Ok(()) }
}

/// The last batch of a plan, kept so that the next call can replay it as a graph.
#[derive(Debug, Default)]
pub struct Replay(Mutex<Option<Replayed>>);

#[derive(Debug)]
struct Replayed {
    graph: Option<OwnedGraph>,
    work: Vec<KernelLaunch>,
    _modules: Vec<Arc<Module>>,
}

/// A graph, destroyed in its context when it is dropped. Its modules must outlive it.
#[derive(Debug)]
pub(super) struct OwnedGraph {
    context: Arc<Context>,
    graph: Graph,
}

impl OwnedGraph {
    pub fn new(context: &Arc<Context>, conditions: usize, nodes: &[Node]) -> Result<OwnedGraph> {
        let graph = context
            .making_room(|| context.driver.create_graph(context.handle, conditions, nodes))?;
        Ok(OwnedGraph { context: context.clone(), graph })
    }

    pub fn launch(&self) -> Result<()> {
        let context = &self.context;
        context.say(Topic::Launch, format_args!("graph {:#x}", self.graph.executable.0));
        context.making_room(|| context.driver.launch_graph(context.stream, &self.graph))?;
        context.counters.lock().graph_launches += 1;
        Ok(())
    }
}

impl Drop for OwnedGraph {
    fn drop(&mut self) {
        self.context.finalize(|driver| driver.destroy_graph(&self.graph));
    }
}
