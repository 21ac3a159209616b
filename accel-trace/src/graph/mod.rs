//! The graph of array operations and sizes that a traced program consists of.
//!
//! Nodes are immutable and reference-counted, so a graph may be shared between threads, and a node
//! that is used twice is lowered once. A [`Ref`] names one output of a node, and a [`View`] groups
//! the `Ref`s that make up an array. Building a node never fails: an error becomes a *poison* node,
//! which is reported only if a run depends on it.

mod limit;
mod soft;

use std::fmt;
use std::sync::{Arc, OnceLock};

use accel_ir::error::{Error, Site};
use accel_ir::{ArrayOp, Capacity, Control, Id, Kind, Rule, SizeOp, Type, columns_of};
use accel_runtime::array::RawArray;

pub(crate) use self::limit::too_many_operations;
use self::soft::Slot;
pub(crate) use self::soft::{SoftCache, SoftRef};
use crate::arena::UniqueId;
use crate::callers;

/// The most nodes that [`View::with_fresh_producers`] copies.
const MAX_FRESH_PRODUCERS: usize = 32;

/// One step of a computation. Its outputs are sizes or columns.
pub(super) struct Node {
    pub kind: NodeKind,
    pub deps: Vec<Ref>,
    /// An upper bound on the number of operations in this node and everything that it depends on.
    pub operations: usize,
    /// When it was made, on the clock that numbers regions. Work on sizes is as old as its newest
    /// operand.
    pub born: UniqueId,
    /// The outermost region whose [captured](crate::nested) parameters it depends on, if any.
    pub captures: Option<UniqueId>,
    /// Whether its outputs are sizes that need no element of any array.
    is_shape_only: bool,
    /// Shared with the soft references to this node. It is created along with the first of them.
    slot: OnceLock<Arc<Slot>>,
}

#[derive(Clone)]
pub(super) enum NodeKind {
    /// An array that exists. Its outputs are its extents, then its columns.
    Use(Arc<RawArray>),
    /// A parameter of a function, with outputs as for `Use`.
    Param(Site),
    /// A [captured](crate::nested) parameter of a scalar region. Its outputs are columns of rank 0.
    Captured(Site, UniqueId),
    /// An error, which stands in for any size or column.
    Poison(Error),
    /// A size.
    Const(i64),
    /// A size that the device gives.
    Capacity(Capacity),
    /// A size, computed from the node's two dependencies.
    Arithmetic(SizeOp, Site),
    /// A size, read from a column of rank 0.
    ReadSize,
    /// Checks that the sizes that it depends on satisfy a rule, and outputs the same sizes.
    Require(Rule, Site),
    /// An operation whose outputs are its results. Its size and array ids are positions in `deps`.
    Array(Box<ArrayOp>),
    /// Sorts the columns that it depends on. If `is_hashed`, the last dependency is the width of
    /// the hash.
    Sort { site: Site, keys: usize, is_hashed: bool },
    /// Truncates columns to the length that the last dependency holds. Its outputs are as for
    /// `Use`.
    Trim,
    /// Control flow. Its ids are positions in `deps`, and its blocks have no bodies until lowering.
    /// The `Vec` gives the block that uses each dependency, if any. Each result has outputs as for
    /// `Use`.
    Control(Box<Control>, Vec<Option<usize>>),
}

impl NodeKind {
    /// How many operations this node counts towards the limit on a program's size.
    pub fn operations(&self) -> usize {
        match self {
            NodeKind::Array(op) => 1 + op.codes().map(|code| code.values.len()).sum::<usize>(),
            _ => 1,
        }
    }

    /// Where the user called this operation, if the node is an array operation.
    pub fn site(&self) -> Option<Site> {
        if let NodeKind::Array(op) = self { Some(op.site) } else { None }
    }
}

impl Node {
    /// Creates a node. It becomes a poison node if it would make its program too large.
    pub fn new(kind: NodeKind, deps: Vec<Ref>) -> Arc<Node> {
        let (kind, deps, operations) = match limit::bound(&kind, &deps) {
            Ok(operations) => (kind, deps, operations),
            Err(error) => (NodeKind::Poison(error), Vec::new(), 1),
        };
        let is_shape_only =
            matches!(kind, NodeKind::Const(_) | NodeKind::Arithmetic(..) | NodeKind::Require(..))
                && deps.iter().all(Ref::is_shape_only);
        let born = match kind {
            NodeKind::Arithmetic(..) | NodeKind::Require(..) => {
                deps.iter().map(|dep| dep.node.born).max()
            }
            _ => None,
        };
        let (born, captures) = (born.unwrap_or_else(UniqueId::fresh), free_captures(&kind, &deps));
        Arc::new(Node {
            kind,
            deps,
            operations,
            born,
            captures,
            is_shape_only,
            slot: OnceLock::new(),
        })
    }
}

/// Finds [`Node::captures`]. A control node binds its parameters, and inner regions are already bound.
fn free_captures(kind: &NodeKind, deps: &[Ref]) -> Option<UniqueId> {
    let outermost = deps.iter().filter_map(|dep| dep.node.captures).min();
    match kind {
        NodeKind::Captured(_, region) => Some(*region),
        NodeKind::Control(control, _) => {
            let params = control.blocks.iter().flat_map(|block| columns_of(&block.params));
            let bound = params.filter_map(|param| deps[param.index()].node.captures).min();
            outermost.filter(|&region| bound.is_none_or(|bound| region < bound))
        }
        _ => outermost,
    }
}

impl Drop for Node {
    // A long chain would overflow the stack if each node dropped the next.
    fn drop(&mut self) {
        self.save_for_rebuild();
        let mut pending = std::mem::take(&mut self.deps);
        while let Some(dep) = pending.pop() {
            if let Some(mut node) = Arc::into_inner(dep.node) {
                node.save_for_rebuild();
                pending.append(&mut node.deps);
            }
        }
    }
}

/// One output of a node: a size or a column.
#[derive(Clone)]
pub struct Ref {
    pub(super) node: Arc<Node>,
    pub(super) output: usize,
}

impl fmt::Debug for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ref").finish_non_exhaustive()
    }
}

impl PartialEq for Ref {
    fn eq(&self, other: &Ref) -> bool {
        self.identity() == other.identity()
    }
}

impl Ref {
    /// The outputs of a new node.
    pub(super) fn outputs(kind: NodeKind, deps: Vec<Ref>, count: usize) -> Vec<Ref> {
        let node = Node::new(kind, deps);
        (0..count).map(|output| Ref { node: node.clone(), output }).collect()
    }

    fn first(kind: NodeKind, deps: Vec<Ref>) -> Ref {
        Ref { node: Node::new(kind, deps), output: 0 }
    }

    /// A key for hash maps. It is an address, so ordering by it would make programs
    /// nondeterministic.
    pub(super) fn identity(&self) -> (usize, usize) {
        (Arc::as_ptr(&self.node).addr(), self.output)
    }

    /// Whether it is a size that needs no element of any array.
    pub(super) fn is_shape_only(&self) -> bool {
        match &self.node.kind {
            NodeKind::Use(array) => self.output < array.shape.len(),
            _ => self.node.is_shape_only,
        }
    }

    /// Stands in for any size or column, and makes a run that depends on it fail with `error`.
    pub fn poison(error: Error) -> Ref {
        Ref::first(NodeKind::Poison(error), Vec::new())
    }

    /// A constant size.
    pub fn constant(value: i64) -> Ref {
        Ref::first(NodeKind::Const(value), Vec::new())
    }

    /// A property of the device, as a size.
    pub fn capacity(capacity: Capacity) -> Ref {
        Ref::first(NodeKind::Capacity(capacity), Vec::new())
    }

    /// The value of a size, if it is a constant.
    pub fn as_constant(&self) -> Option<i64> {
        if let NodeKind::Const(value) = self.node.kind { Some(value) } else { None }
    }

    /// The value of a size, if a few steps find it from the shapes of arrays that exist.
    pub fn known(&self) -> Option<i64> {
        fn find(mut size: &Ref, budget: &mut usize) -> Option<i64> {
            while let NodeKind::Require(..) = size.node.kind {
                size = &size.node.deps[size.output];
            }
            *budget = budget.checked_sub(1)?;
            match &size.node.kind {
                NodeKind::Const(value) => Some(*value),
                NodeKind::Use(array) => Some(*array.shape.get(size.output)? as i64),
                NodeKind::Arithmetic(op, site) => {
                    let deps = &size.node.deps;
                    op.apply(find(&deps[0], budget)?, find(&deps[1], budget)?, *site).ok()
                }
                _ => None,
            }
        }
        find(self, &mut 1000)
    }

    /// A size that is computed from two others.
    pub fn arithmetic(site: Site, op: SizeOp, a: Ref, b: Ref) -> Ref {
        let site =
            if matches!(op, SizeOp::Div | SizeOp::Rem) { callers::noted(site) } else { site };
        Ref::first(NodeKind::Arithmetic(op, site), vec![a, b])
    }

    /// A size that is the element of an `i64` column of rank 0.
    pub fn read_size(column: Ref) -> Ref {
        Ref::first(NodeKind::ReadSize, vec![column])
    }

    /// The same sizes, with a check that runs in any program that uses one of them.
    pub fn require(site: Site, rule: Rule, sizes: Vec<Ref>) -> Vec<Ref> {
        let count = sizes.len();
        Ref::outputs(NodeKind::Require(rule, callers::noted(site)), sizes, count)
    }
}

/// An array computation, without its Rust types. Each extent and each column is a separate [`Ref`],
/// so zipping and unzipping only regroup columns, and using the shape does not compute the
/// elements.
#[derive(Debug, Clone)]
pub struct View {
    /// The extents.
    pub shape: Vec<Ref>,
    /// A column for each primitive field, with the type of that field.
    pub columns: Vec<(Ref, Type)>,
}

impl View {
    fn source(kind: NodeKind, rank: usize, types: &[Type]) -> View {
        let mut shape = Ref::outputs(kind, Vec::new(), rank + types.len());
        let columns = shape.drain(rank..).zip(types.iter().copied()).collect();
        View { shape, columns }
    }

    /// An array that exists.
    pub fn of(array: &Arc<RawArray>) -> View {
        let types: Vec<Type> = array.columns.iter().map(|column| column.ty()).collect();
        View::source(NodeKind::Use(array.clone()), array.shape.len(), &types)
    }

    /// A new parameter of the function that `site` traces.
    pub fn parameter(site: Site, rank: usize, types: &[Type]) -> View {
        View::source(NodeKind::Param(site), rank, types)
    }

    /// The result of an operation that was misused. A run that depends on it fails with `error`.
    pub fn poisoned(error: Error, rank: usize, types: &[Type]) -> View {
        View::source(NodeKind::Poison(error), rank, types)
    }

    /// Its extents, and then its columns.
    pub(super) fn refs(&self) -> impl Iterator<Item = &Ref> + Clone {
        self.shape.iter().chain(self.columns.iter().map(|(column, _)| column))
    }

    /// The same shape, with other columns.
    pub fn with(&self, columns: &[(Ref, Type)]) -> View {
        View { shape: self.shape.clone(), columns: columns.to_vec() }
    }

    /// The same array, from copies of the nearest generates that produce it. A node that two blocks
    /// use is stored before both, whereas a copy can fuse into the one block that uses it.
    pub fn with_fresh_producers(&self) -> View {
        fn fresh(own: &Ref, copies: &mut Vec<[Arc<Node>; 2]>, budget: &mut usize) -> Ref {
            let Node { kind, deps, .. } = &*own.node;
            let is_fusible = matches!(kind, NodeKind::Array(op) if op.kind == Kind::Generate { barrier: false } && !op.space.is_empty());
            let node = match copies.iter().find(|[original, _]| Arc::ptr_eq(original, &own.node)) {
                Some([_, copy]) => copy.clone(),
                None if !is_fusible || *budget == 0 => own.node.clone(),
                None => {
                    *budget -= 1;
                    let copy = Node::new(
                        kind.clone(),
                        deps.iter().map(|dep| fresh(dep, copies, budget)).collect(),
                    );
                    copies.push([own.node.clone(), copy.clone()]);
                    copy
                }
            };
            Ref { node, output: own.output }
        }
        let (mut copies, mut budget) = (Vec::new(), MAX_FRESH_PRODUCERS);
        let column = |(own, ty): &(Ref, Type)| (fresh(own, &mut copies, &mut budget), *ty);
        View { shape: self.shape.clone(), columns: self.columns.iter().map(column).collect() }
    }

    /// Each row, stably sorted by the first `keys` columns. See [`Sort`](accel_ir::Sort).
    pub fn sorted(&self, site: Site, keys: usize, hashed: Option<&Ref>) -> View {
        if keys == 0 {
            return self.clone();
        }
        let deps = self.columns.iter().map(|(column, _)| column).chain(hashed).cloned().collect();
        let kind = NodeKind::Sort { site, keys, is_hashed: hashed.is_some() };
        let columns = Ref::outputs(kind, deps, self.columns.len()).into_iter().zip(self.types());
        View { shape: self.shape.clone(), columns: columns.collect() }
    }

    /// The first `count` elements of a vector, which must have at least that many. `count` is an
    /// `i64` column of rank 0.
    pub fn trimmed(&self, count: &Ref) -> View {
        let deps = self.columns.iter().map(|(column, _)| column).chain([count]).cloned().collect();
        let mut shape = Ref::outputs(NodeKind::Trim, deps, 1 + self.columns.len());
        let columns = shape.drain(1..).zip(self.types()).collect();
        View { shape, columns }
    }

    /// The types of the columns.
    pub fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|(_, ty)| *ty).collect()
    }
}
