//! Refuses a program that is too large while it is being traced, before it has filled the memory.
//!
//! Nodes are shared, so a node cannot know exactly how many operations it needs. It keeps an upper
//! bound instead, and is counted exactly when that passes the limit. Counts are spaced so that they
//! cost a constant share of tracing, which lets a program overshoot the limit by half.

use std::cell::Cell;
use std::ptr::from_ref;

use accel_ir::error::{Error, ErrorKind, Result, Site, error};
use accel_ir::limits::MAX_OPERATIONS;
use rustc_hash::FxHashSet;

use crate::graph::{Node, NodeKind, Ref};

thread_local! {
    /// The operations that this thread must trace before it counts again.
    static UNTIL_NEXT_COUNT: Cell<usize> = const { Cell::new(0) };
}

/// The error for a program that passes the limit at `site`.
pub(super) fn too_many_operations(site: Option<Site>) -> Error {
    let what = format!("the program has more than {MAX_OPERATIONS} operations");
    let hint = "write long repetitions with `afor` or `for_`";
    match site {
        Some(site) => site.advise(ErrorKind::Limit, what, hint),
        None => error(ErrorKind::Limit, format!("{what}; {hint}")),
    }
}

/// An upper bound on the operations that a new node needs, its own included.
pub(super) fn bound(kind: &NodeKind, deps: &[Ref]) -> Result<usize> {
    let (own, mut bound) = (kind.operations(), 0usize);
    for run in deps.chunk_by(|a, b| a.identity().0 == b.identity().0) {
        match &run[0].node.kind {
            // The rest of a refused program then takes no memory.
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
