//! Rejects a program that has too many operations while it is still being traced, before it can
//! exhaust memory.
//!
//! Nodes are shared, so summing over a node's dependencies overcounts its operations. Each node
//! keeps that sum as an upper bound, and the graph is counted exactly only when the bound exceeds
//! the limit. Exact counts are spaced out so that they take a constant fraction of the time spent
//! tracing. As a result, a program may overshoot the limit by half before it is rejected.

use std::cell::Cell;
use std::ptr::from_ref;

use accel_ir::error::{Error, ErrorKind, Result, Site, error};
use accel_ir::limits::MAX_OPERATIONS;
use rustc_hash::FxHashSet;

use super::{Node, NodeKind, Ref};

thread_local! {
    /// How many more operations this thread must trace before its next exact count.
    static UNTIL_NEXT_COUNT: Cell<usize> = const { Cell::new(0) };
}

/// The error for a program that exceeds the limit at `site`.
pub(crate) fn too_many_operations(site: Option<Site>) -> Error {
    let what = format!("the program has more than {MAX_OPERATIONS} operations");
    let hint = "write long repetitions with `afor` or `for_`";
    match site {
        Some(site) => site.advise(ErrorKind::Limit, what, hint),
        None => error(ErrorKind::Limit, format!("{what}; {hint}")),
    }
}

/// An upper bound on the operations of a new node and everything that it depends on, or an error if
/// the node is found to exceed the limit.
pub(super) fn bound(kind: &NodeKind, deps: &[Ref]) -> Result<usize> {
    let (own, mut bound) = (kind.operations(), 0usize);
    for run in deps.chunk_by(|a, b| a.identity().0 == b.identity().0) {
        match &run[0].node.kind {
            // Poison every later node too, so that the rest of a rejected program takes no memory.
            NodeKind::Poison(error) if error.kind() == ErrorKind::Limit => {
                return Err(error.clone());
            }
            _ => bound = bound.saturating_add(run[0].node.operations),
        }
    }
    let wait = UNTIL_NEXT_COUNT.get().saturating_sub(own);
    UNTIL_NEXT_COUNT.set(wait);
    if bound.saturating_add(own) <= MAX_OPERATIONS || wait > 0 {
        return Ok(bound.saturating_add(own));
    }
    let exact = own + count(deps);
    UNTIL_NEXT_COUNT.set(exact / 2);
    if exact > MAX_OPERATIONS { Err(too_many_operations(kind.site())) } else { Ok(exact) }
}

fn count(roots: &[Ref]) -> usize {
    let mut pending: Vec<&Node> = roots.iter().map(|root| &*root.node).collect();
    let (mut seen, mut operations) = (FxHashSet::default(), 0);
    while let Some(node) = pending.pop() {
        if seen.insert(from_ref(node)) {
            operations += node.kind.operations();
            pending.extend(node.deps.iter().map(|dep| &*dep.node));
        }
    }
    operations
}
