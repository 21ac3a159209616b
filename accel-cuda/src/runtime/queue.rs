//! Takes the launches of one call: passes each on, or holds them back for a graph.

use std::sync::Arc;

use accel_ir::error::{Error, Result, Site};
use accel_runtime::settings::{Synchrony, Topic};
use parking_lot::Mutex;

use super::context::Context;
use super::module::Module;
use super::{Allocation, Gpu};
use crate::driver::{Graph, Node, Word, Work};

/// A graph starts sooner than this many launches.
const WORTH_A_GRAPH: usize = 4;
/// A batch frees nothing until it is flushed, so it ends once it refers to this many bytes. Launches
/// that move more take long enough to hide their own cost.
const BATCH_BYTES: u64 = 16 << 20;
/// Nor may it hold more than this share of the memory limit.
const BATCH_SHARE: u64 = 64;
const BATCH_LAUNCHES: usize = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Direct,
    Batch,
    /// Nothing is passed on.
    Round,
}

/// The launches of a call that are not queued yet, with all that they need.
#[derive(Debug, Default)]
pub struct Queue {
    pub(super) mode: Mode,
    pub(super) work: Vec<Work>,
    /// Whether some launch finds addresses in memory, where they cannot be changed.
    pub(super) is_opaque: bool,
    modules: Vec<Arc<Module>>,
    buffers: Vec<Allocation>,
    held_bytes: u64,
    /// Why launches that were held back never started. No step can be tried again after that.
    loss: Option<Error>,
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

    /// The same for memory that the context keeps anyway.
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
        let (context, name) = (&gpu.context, &module.name);
        context.say(Topic::Launch, format_args!("{name} on {blocks} blocks of {threads}"));
        let work = Work { function: module.function, blocks, threads, arguments };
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

    /// Passes on what a batch holds, and from now on each launch as it comes.
    pub(super) fn release(&mut self, context: &Context) -> Result<()> {
        let held = std::mem::take(self);
        let outcome = match held.loss {
            Some(loss) => Err(loss),
            None => held.work.iter().try_for_each(|work| launch(context, work)),
        };
        outcome.inspect_err(|error| self.loss = Some(error.clone()))
    }

    /// Ends a batch.
    pub(super) fn flush(mut self, context: &Arc<Context>, replay: &Replay) -> Result<()> {
        let is_long = self.work.len() >= WORTH_A_GRAPH;
        // While another thread has the graph, single launches are quicker than waiting for it.
        let Some(mut kept) = is_long.then(|| replay.0.try_lock()).flatten() else {
            return self.release(context);
        };
        let function = |work: &Work| work.function;
        let is_same = |old: &[Work]| old.iter().map(function).eq(self.work.iter().map(function));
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

fn launch(context: &Context, work: &Work) -> Result<()> {
    // A kernel with `Local`s needs memory for the stacks of its threads.
    context.making_room(|| context.driver.launch(context.stream, work))?;
    context.counters.lock().launches += 1;
    if context.options.synchrony == Synchrony::Launches { context.synchronize() } else { Ok(()) }
}

/// The last batch of a plan.
#[derive(Debug, Default)]
pub struct Replay(Mutex<Option<Replayed>>);

#[derive(Debug)]
struct Replayed {
    graph: Option<OwnedGraph>,
    work: Vec<Work>,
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
