//! Soft references, by which an `Exp` that was made outside any closure refers to the graph.
//!
//! An `Exp` is `Copy`, so it has no destructor to release the arrays that it reads, and must not
//! keep them alive. A soft reference therefore does not own its node. When the node is dropped, it
//! leaves a `SavedNode` behind: its operation and soft references to its dependencies, with input
//! arrays held weakly. If the `Exp` is used again, the node is rebuilt from that record, which
//! works for as long as the inputs live.
//!
//! Each thread caches its most recently saved nodes, and a few megabytes of their small input
//! arrays, so that an `Exp` that reads a small temporary array can be used many times.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use accel_ir::error::Error;
use accel_runtime::array::RawArray;
use parking_lot::Mutex;

use super::{Node, NodeKind, Ref};

/// The capacities of a thread's caches of saved nodes and of their input arrays.
const SAVED_NODE_BYTES: usize = 32 << 20;
const INPUT_BYTES: usize = 8 << 20;
/// Rough sizes in memory of a node, and of each scalar operation in it.
const NODE_BYTES: usize = 512;
const OPERATION_BYTES: usize = 80;

/// One output of a node that may have been dropped.
#[derive(Clone)]
pub(crate) struct SoftRef {
    slot: Arc<Slot>,
    output: usize,
}

/// What a node shares with the soft references to it.
pub(super) struct Slot(Mutex<State>);

struct State {
    node: Weak<Node>,
    /// `None` until the node has been dropped.
    saved: Option<Weak<SavedNode>>,
    cache: Weak<SoftCache>,
}

/// What is needed to rebuild a node that has been dropped.
enum SavedNode {
    Operation(NodeKind, Vec<SoftRef>),
    Input { array: Weak<RawArray>, shape: Arc<RawArray> },
}

/// Owns the saved nodes and the small input arrays that one thread's soft references may need.
#[derive(Default)]
pub(crate) struct SoftCache {
    saved: FifoCache<SavedNode, SAVED_NODE_BYTES>,
    inputs: FifoCache<RawArray, INPUT_BYTES>,
}

/// Keeps the most recent items that fit in `LIMIT` bytes. The mutex holds the items with their
/// sizes, oldest first, and then the total size.
struct FifoCache<T, const LIMIT: usize>(Mutex<(SizedItems<T>, usize)>);

type SizedItems<T> = VecDeque<(Arc<T>, usize)>;

impl<T, const LIMIT: usize> Default for FifoCache<T, LIMIT> {
    fn default() -> Self {
        FifoCache(Mutex::default())
    }
}

impl<T, const LIMIT: usize> FifoCache<T, LIMIT> {
    fn keep(&self, item: Arc<T>, bytes: usize) {
        // An evicted item may hold a user's closure, so drop it only after releasing the lock.
        let mut evicted = Vec::new();
        let (items, total) = &mut *self.0.lock();
        items.push_back((item, bytes));
        *total += bytes;
        while *total > LIMIT
            && let Some((oldest, bytes)) = items.pop_front()
        {
            *total -= bytes;
            evicted.push(oldest);
        }
    }
}

impl SoftCache {
    /// Saves an input node. The array itself is cached too, if it is small and not backed by a
    /// file.
    fn save_input(&self, array: Arc<RawArray>) -> SavedNode {
        let bytes: usize = array.columns.iter().map(|column| column.bytes()).sum();
        let shape = Arc::new(RawArray { shape: array.shape.clone(), columns: Default::default() });
        let saved = SavedNode::Input { array: Arc::downgrade(&array), shape };
        if bytes <= INPUT_BYTES / 2 && array.columns.iter().all(|one| one.backing().is_none()) {
            self.inputs.keep(array, NODE_BYTES + bytes);
        }
        saved
    }
}

impl Node {
    /// Saves a node that is being dropped, if a soft reference may need to rebuild it.
    pub(super) fn save_for_rebuild(&mut self) {
        let Some(slot) = self.slot.take().filter(|slot| Arc::strong_count(slot) > 1) else {
            return;
        };
        let Some(cache) = slot.0.lock().cache.upgrade() else {
            slot.0.lock().saved = Some(Weak::new());
            return;
        };
        let (saved, bytes) = match std::mem::replace(&mut self.kind, NodeKind::Const(0)) {
            NodeKind::Use(array) => (cache.save_input(array), NODE_BYTES),
            kind => {
                let bytes = NODE_BYTES + OPERATION_BYTES * (kind.operations() + self.deps.len());
                let deps = self.deps.iter().map(|dep| SoftRef::new(dep, &cache)).collect();
                (SavedNode::Operation(kind, deps), bytes)
            }
        };
        let saved = Arc::new(saved);
        slot.0.lock().saved = Some(Arc::downgrade(&saved));
        cache.saved.keep(saved, bytes);
    }
}

impl SoftRef {
    pub fn new(target: &Ref, cache: &Arc<SoftCache>) -> SoftRef {
        let slot = target.node.slot.get_or_init(|| {
            let node = Arc::downgrade(&target.node);
            Arc::new(Slot(Mutex::new(State { node, saved: None, cache: Weak::new() })))
        });
        slot.0.lock().cache = Arc::downgrade(cache);
        SoftRef { slot: slot.clone(), output: target.output }
    }

    /// The target, rebuilt if it was dropped. A node that cannot be rebuilt becomes a poison node
    /// with the error `lost()`.
    pub fn upgrade(&self, lost: impl Fn() -> Error) -> Ref {
        // Graphs are too deep for recursion. Each entry of this stack is a node being rebuilt, with
        // those of its dependencies that are ready.
        let mut unfinished: Vec<(SoftRef, Arc<SavedNode>, Vec<Ref>)> = Vec::new();
        let mut next = self.clone();
        loop {
            let mut found = match next.find() {
                Ok(target) => Some(target),
                Err(None) => Some(Ref::poison(lost())),
                Err(Some(saved)) => {
                    unfinished.push((next, saved, Vec::new()));
                    None
                }
            };
            next = loop {
                let Some((soft, saved, mut deps)) = unfinished.pop() else {
                    return found.expect("the first reference was found or rebuilt");
                };
                deps.extend(found);
                if let SavedNode::Operation(_, wanted) = &*saved
                    && let Some(dep) = wanted.get(deps.len()).cloned()
                {
                    unfinished.push((soft, saved, deps));
                    break dep;
                }
                found = Some(soft.rebuild(&saved, deps).unwrap_or_else(|| Ref::poison(lost())));
            };
        }
    }

    /// The target if it is alive, or else its saved node if that is still cached.
    fn find(&self) -> Result<Ref, Option<Arc<SavedNode>>> {
        loop {
            let state = self.slot.0.lock();
            match (state.node.upgrade(), &state.saved) {
                (Some(node), _) => return Ok(Ref { node, output: self.output }),
                (None, Some(saved)) => return Err(saved.upgrade()),
                // Another thread is dropping the node, and is about to save it.
                (None, None) => drop(state),
            }
            std::thread::yield_now();
        }
    }

    fn rebuild(&self, saved: &SavedNode, deps: Vec<Ref>) -> Option<Ref> {
        let (kind, output) = match saved {
            SavedNode::Operation(kind, _) => (kind.clone(), self.output),
            SavedNode::Input { array, shape } => match array.upgrade() {
                Some(array) => (NodeKind::Use(array), self.output),
                // The extents of an array outlive its elements.
                None if self.output < shape.shape.len() => {
                    let node = Node::new(NodeKind::Use(shape.clone()), deps);
                    return Some(Ref { node, output: self.output });
                }
                None => return None,
            },
        };
        let node = Node::new(kind, deps);
        node.slot.get_or_init(|| self.slot.clone());
        let mut state = self.slot.0.lock();
        (state.node, state.saved) = (Arc::downgrade(&node), None);
        Some(Ref { node, output })
    }
}
