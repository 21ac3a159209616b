//! Soft references, by which an `Exp` that was made outside any closure refers to the graph.
//!
//! An `Exp` is `Copy`, so it cannot say when it is done with the arrays that it reads, and must not
//! keep them alive. A soft reference therefore does not keep its node. When that node is dropped it
//! leaves its *remains*: its operation and soft references to its dependencies, with input arrays
//! held weakly. The node is rebuilt from those if the `Exp` is used again, which works for as long
//! as the inputs live. Each thread keeps a few megabytes of the latest remains, and of the small
//! inputs in them, so that an `Exp` of a small temporary array can be used many times.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::graph::{Node, NodeKind, Ref};
use crate::array::RawArray;
use crate::error::Error;

/// The most that one thread keeps of dropped nodes and of their input arrays.
const KEPT_BYTES: usize = 8 << 20;
/// The memory of a node, and of each scalar operation in it, roughly.
const NODE_BYTES: usize = 512;
const OPERATION_BYTES: usize = 80;

/// One output of a node that may have been dropped.
#[derive(Clone)]
pub(super) struct SoftRef {
    slot: Arc<Slot>,
    output: usize,
}

/// What a node shares with the soft references to it.
pub(super) struct Slot(Mutex<State>);

struct State {
    node: Weak<Node>,
    /// `None` until the node has been dropped.
    remains: Option<Weak<Remains>>,
    keeper: Weak<Keeper>,
}

enum Remains {
    Operation(NodeKind, Vec<SoftRef>),
    Input { array: Weak<RawArray>, shape: Arc<RawArray>, _kept: Option<Arc<RawArray>> },
}

/// Owns the remains that one thread's soft references may need.
#[derive(Default)]
pub(super) struct Keeper(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// Oldest first, each with its size.
    remains: VecDeque<(Arc<Remains>, usize)>,
    bytes: usize,
}

impl Keeper {
    fn keep(&self, remains: Arc<Remains>, bytes: usize) {
        // Evicted remains may hold a user's closure, so they are dropped after the lock.
        let mut evicted = Vec::new();
        let mut kept = self.0.lock();
        kept.remains.push_back((remains, bytes));
        kept.bytes += bytes;
        while kept.bytes > KEPT_BYTES
            && let Some((oldest, bytes)) = kept.remains.pop_front()
        {
            kept.bytes -= bytes;
            evicted.push(oldest);
        }
    }
}

impl Remains {
    /// The remains of an input, and their size. A file is never kept open.
    fn of_input(array: Arc<RawArray>) -> (Remains, usize) {
        let bytes: usize = array.columns.iter().map(|column| column.bytes()).sum();
        let is_kept =
            bytes <= KEPT_BYTES / 2 && array.columns.iter().all(|one| one.backing().is_none());
        let shape = Arc::new(RawArray { shape: array.shape.clone(), columns: Default::default() });
        let weak = Arc::downgrade(&array);
        let remains = Remains::Input { array: weak, shape, _kept: is_kept.then_some(array) };
        (remains, NODE_BYTES + if is_kept { bytes } else { 0 })
    }
}

impl Node {
    /// Leaves the remains of a node that is being dropped, if a soft reference may need them.
    pub(super) fn leave_remains(&mut self) {
        let Some(slot) = self.slot.take().filter(|slot| Arc::strong_count(slot) > 1) else {
            return;
        };
        let Some(keeper) = slot.0.lock().keeper.upgrade() else {
            slot.0.lock().remains = Some(Weak::new());
            return;
        };
        let (remains, bytes) = match std::mem::replace(&mut self.kind, NodeKind::Const(0)) {
            NodeKind::Use(array) => Remains::of_input(array),
            kind => {
                let bytes = NODE_BYTES + OPERATION_BYTES * (kind.operations() + self.deps.len());
                let deps = self.deps.iter().map(|dep| SoftRef::new(dep, &keeper)).collect();
                (Remains::Operation(kind, deps), bytes)
            }
        };
        let remains = Arc::new(remains);
        slot.0.lock().remains = Some(Arc::downgrade(&remains));
        keeper.keep(remains, bytes);
    }
}

impl SoftRef {
    pub fn new(target: &Ref, keeper: &Arc<Keeper>) -> SoftRef {
        let slot = target.node.slot.get_or_init(|| {
            let node = Arc::downgrade(&target.node);
            Arc::new(Slot(Mutex::new(State { node, remains: None, keeper: Weak::new() })))
        });
        slot.0.lock().keeper = Arc::downgrade(keeper);
        SoftRef { slot: slot.clone(), output: target.output }
    }

    /// The target, rebuilt if it was dropped. Whatever is gone for good becomes the error `lost`.
    pub fn upgrade(&self, lost: impl Fn() -> Error) -> Ref {
        // Graphs are too deep for recursion. Each entry has the dependencies that are rebuilt so far.
        let mut unfinished: Vec<(SoftRef, Arc<Remains>, Vec<Ref>)> = Vec::new();
        let mut next = self.clone();
        loop {
            let mut found = match next.find() {
                Ok(target) => Some(target),
                Err(None) => Some(Ref::poison(lost())),
                Err(Some(remains)) => {
                    unfinished.push((next, remains, Vec::new()));
                    None
                }
            };
            next = loop {
                let Some((soft, remains, mut deps)) = unfinished.pop() else {
                    return found.expect("the first reference was found or rebuilt");
                };
                deps.extend(found);
                if let Remains::Operation(_, wanted) = &*remains
                    && let Some(dep) = wanted.get(deps.len()).cloned()
                {
                    unfinished.push((soft, remains, deps));
                    break dep;
                }
                found = Some(soft.rebuild(&remains, deps).unwrap_or_else(|| Ref::poison(lost())));
            };
        }
    }

    /// The target, or else its remains if they are still kept.
    fn find(&self) -> Result<Ref, Option<Arc<Remains>>> {
        loop {
            let state = self.slot.0.lock();
            match (state.node.upgrade(), &state.remains) {
                (Some(node), _) => return Ok(Ref { node, output: self.output }),
                (None, Some(remains)) => return Err(remains.upgrade()),
                // Another thread is dropping the node, and is about to leave its remains.
                (None, None) => drop(state),
            }
            std::thread::yield_now();
        }
    }

    fn rebuild(&self, remains: &Remains, deps: Vec<Ref>) -> Option<Ref> {
        let (kind, output) = match remains {
            Remains::Operation(kind, _) => (kind.clone(), self.output),
            Remains::Input { array, shape, .. } => match array.upgrade() {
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
        (state.node, state.remains) = (Arc::downgrade(&node), None);
        Some(Ref { node, output })
    }
}
