//! The graph of array computations and sizes.

use std::fmt;
use std::sync::{Arc, OnceLock};

use accel_ir::error::{Error, Site};
use accel_ir::{ArrayOp, Control, Rule, SizeOp, Type};
use accel_runtime::array::RawArray;

use crate::limit;
use crate::soft::Slot;

/// One step of a computation. Its outputs are sizes or columns.
pub(super) struct Node {
    pub kind: NodeKind,
    pub deps: Vec<Ref>,
    /// An upper bound on the operations that it needs, its own included.
    pub operations: usize,
    /// Whether its outputs are sizes that need no element of any array.
    is_shape_only: bool,
    /// Made when the node first gets a soft reference.
    pub slot: OnceLock<Arc<Slot>>,
}

#[derive(Clone)]
pub(super) enum NodeKind {
    /// An array that exists. Its outputs are its extents, then its columns.
    Use(Arc<RawArray>),
    /// A parameter of a function, with outputs as for `Use`.
    Param(Site),
    /// A mistake, standing for any output.
    Poison(Error),
    /// A size.
    Const(i64),
    /// A size, from the two that it depends on.
    Arithmetic(SizeOp, Site),
    /// A size, from a column of rank 0.
    ReadSize,
    /// Passes on the sizes that it depends on, once they are seen to keep a rule.
    Require(Rule, Site),
    /// An operation whose outputs are its results. Its size and array ids are positions in `deps`.
    Array(Box<ArrayOp>),
    /// Sorts the columns that it depends on. If `is_bounded`, the last dependency is the bound.
    Sort { site: Site, is_bounded: bool },
    /// Shortens the columns that it depends on to the last. Its outputs are as for `Use`.
    Trim,
    /// Its ids are positions in `deps`, and its blocks have no bodies yet. For each dependency there
    /// is the block that it belongs to, if any. Its outputs are as for `Use`, for each result.
    Control(Box<Control>, Vec<Option<usize>>),
}

impl NodeKind {
    /// What it counts towards the limit on the size of a program.
    pub fn operations(&self) -> usize {
        match self {
            NodeKind::Array(op) => 1 + op.codes().map(|code| code.values.len()).sum::<usize>(),
            _ => 1,
        }
    }

    /// The user's operation, if it is one on arrays.
    pub fn site(&self) -> Option<Site> {
        if let NodeKind::Array(op) = self { Some(op.site) } else { None }
    }
}

impl Node {
    /// A node, which is poisoned if it makes its program too large.
    pub fn new(kind: NodeKind, deps: Vec<Ref>) -> Arc<Node> {
        let (kind, deps, operations) = match limit::bound(&kind, &deps) {
            Ok(operations) => (kind, deps, operations),
            Err(error) => (NodeKind::Poison(error), Vec::new(), 1),
        };
        let is_shape_only =
            matches!(kind, NodeKind::Const(_) | NodeKind::Arithmetic(..) | NodeKind::Require(..))
                && deps.iter().all(Ref::is_shape_only);
        Arc::new(Node { kind, deps, operations, is_shape_only, slot: OnceLock::new() })
    }
}

impl Drop for Node {
    // A long chain would overflow the stack if each node dropped the next.
    fn drop(&mut self) {
        self.leave_remains();
        let mut pending = std::mem::take(&mut self.deps);
        while let Some(dep) = pending.pop() {
            if let Some(mut node) = Arc::into_inner(dep.node) {
                node.leave_remains();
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

    /// A key for looking it up, never for ordering.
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

    /// Stands for any size or column, and fails the run that needs it.
    pub fn poison(error: Error) -> Ref {
        Ref::first(NodeKind::Poison(error), Vec::new())
    }

    /// A size that is a number.
    pub fn constant(value: i64) -> Ref {
        Ref::first(NodeKind::Const(value), Vec::new())
    }

    /// A size that is computed from two others.
    pub fn arithmetic(site: Site, op: SizeOp, a: Ref, b: Ref) -> Ref {
        Ref::first(NodeKind::Arithmetic(op, site), vec![a, b])
    }

    /// A size that is the element of an `i64` column of rank 0.
    pub fn read_size(column: Ref) -> Ref {
        Ref::first(NodeKind::ReadSize, vec![column])
    }

    /// The same sizes, with a check that runs in any program that uses one of them.
    pub fn require(site: Site, rule: Rule, sizes: Vec<Ref>) -> Vec<Ref> {
        let count = sizes.len();
        Ref::outputs(NodeKind::Require(rule, site), sizes, count)
    }
}

/// An array computation, without its Rust types. Zipping and unzipping only regroup columns, and
/// asking for the shape is no use of them.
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

    /// What an operation gives when it was misused.
    pub fn poisoned(error: Error, rank: usize, types: &[Type]) -> View {
        View::source(NodeKind::Poison(error), rank, types)
    }

    /// The same shape, with other columns.
    pub fn with(&self, columns: &[(Ref, Type)]) -> View {
        View { shape: self.shape.clone(), columns: columns.to_vec() }
    }

    /// The columns, stably sorted by the first in row-major order. See [`Sort`](accel_ir::Sort).
    pub fn sorted(&self, site: Site, bound: Option<&Ref>) -> View {
        let deps = self.columns.iter().map(|(column, _)| column).chain(bound).cloned().collect();
        let kind = NodeKind::Sort { site, is_bounded: bound.is_some() };
        let columns = Ref::outputs(kind, deps, self.columns.len()).into_iter().zip(self.types());
        View { shape: self.shape.clone(), columns: columns.collect() }
    }

    /// The first `count` elements of a vector that has as many. `count` is an `i64` of rank 0.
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
