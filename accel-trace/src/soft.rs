//! Soft references, by which an `Exp` that was made outside any closure refers to the graph.
//!
//! An `Exp` is `Copy`, so it cannot say when it is done with the arrays that it reads, and must not
//! keep them alive. A soft reference therefore does not keep its node. When that node is dropped it
//! leaves its *remains*: its operation and soft references to its dependencies, with input arrays
//! held weakly. The node is rebuilt from those if the `Exp` is used again, which works for as long
//! as the inputs live. Each thread keeps the latest remains, and a few megabytes of the small
//! inputs in them, so that an `Exp` of a small temporary array can be used many times.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use accel_ir::error::Error;
use accel_runtime::array::RawArray;
use parking_lot::Mutex;

use crate::graph::{Node, NodeKind, Ref};

/// The most that one thread keeps of dropped nodes, and of their input arrays.
const REMAINS_BYTES: usize = 32 << 20;
const INPUT_BYTES: usize = 8 << 20;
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
    Input { array: Weak<RawArray>, shape: Arc<RawArray> },
}

/// Owns what one thread's soft references may need.
#[derive(Default)]
pub(super) struct Keeper {
    remains: Latest<Remains, REMAINS_BYTES>,
    inputs: Latest<RawArray, INPUT_BYTES>,
}

/// The latest items that fit in `LIMIT` bytes: oldest first, each with its size, and then the total.
struct Latest<T, const LIMIT: usize>(Mutex<(SizedItems<T>, usize)>);

type SizedItems<T> = VecDeque<(Arc<T>, usize)>;

impl<T, const LIMIT: usize> Default for Latest<T, LIMIT> {
    fn default() -> Self {
        Latest(Mutex::default())
    }
}

impl<T, const LIMIT: usize> Latest<T, LIMIT> {
    fn keep(&self, item: Arc<T>, bytes: usize) {
        // What is evicted may hold a user's closure, so it is dropped after the lock.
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

impl Keeper {
    /// The remains of an input, which is itself kept for a while if it is small and not a file.
    fn remains_of(&self, array: Arc<RawArray>) -> Remains {
        let bytes: usize = array.columns.iter().map(|column| column.bytes()).sum();
        let shape = Arc::new(RawArray { shape: array.shape.clone(), columns: Default::default() });
        let remains = Remains::Input { array: Arc::downgrade(&array), shape };
        if bytes <= INPUT_BYTES / 2 && array.columns.iter().all(|one| one.backing().is_none()) {
            self.inputs.keep(array, NODE_BYTES + bytes);
        }
        remains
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
            NodeKind::Use(array) => (keeper.remains_of(array), NODE_BYTES),
            kind => {
                let bytes = NODE_BYTES + OPERATION_BYTES * (kind.operations() + self.deps.len());
                let deps = self.deps.iter().map(|dep| SoftRef::new(dep, &keeper)).collect();
                (Remains::Operation(kind, deps), bytes)
            }
        };
        let remains = Arc::new(remains);
        slot.0.lock().remains = Some(Arc::downgrade(&remains));
        keeper.remains.keep(remains, bytes);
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
            Remains::Input { array, shape } => match array.upgrade() {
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
