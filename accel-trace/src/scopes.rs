//! Sorts the nodes of a graph topologically, and assigns each to a block of the program.
//!
//! A node goes into the innermost block that contains all its uses, wherever the user built it. So
//! a branch that is not taken, or a loop with no iterations, computes nothing and cannot fail. This
//! places loop-invariant nodes inside loops; `accel-opt` later marks them to be computed only once.

use std::ptr::from_ref;

use accel_ir::error::{ErrorKind, Result};
use accel_ir::limits::{MAX_ARRAY_NESTING, MAX_OPERATIONS};
use rustc_hash::FxHashMap;

use crate::Ref;
use crate::graph::{Node, NodeKind, too_many_operations};

/// The program's top level, or one block of a control node.
#[derive(Default)]
pub(super) struct Scope<'a> {
    /// Its nodes, each after all that it depends on.
    pub nodes: Vec<&'a Node>,
    parent: usize,
    depth: usize,
}

/// The scopes of a program. The first is the top level.
pub(super) struct Scopes<'a> {
    pub all: Vec<Scope<'a>>,
    /// For each control node, the scope of its first block. The scopes of its other blocks come
    /// next.
    pub first_block: FxHashMap<*const Node, usize>,
}

/// The nodes that `roots` need, each after all that it depends on.
fn topological_order<'a>(roots: impl Iterator<Item = &'a Ref>) -> Result<Vec<&'a Node>> {
    let (mut order, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
    let mut operations = 0;
    for root in roots {
        let mut stack = vec![(&*root.node, 0)];
        while let Some((node, next)) = stack.pop() {
            if next == 0 && !seen.insert(from_ref(node)) {
                continue;
            }
            if let Some(dep) = node.deps.get(next) {
                stack.extend([(node, next + 1), (&*dep.node, 0)]);
                continue;
            }
            order.push(node);
            operations += node.kind.operations();
            if operations > MAX_OPERATIONS {
                return Err(too_many_operations(node.kind.site()));
            }
        }
    }
    Ok(order)
}

impl<'a> Scopes<'a> {
    pub fn new(roots: impl Iterator<Item = &'a Ref> + Clone) -> Result<Self> {
        let mut scopes = Scopes { all: vec![Scope::default()], first_block: FxHashMap::default() };
        let mut homes: FxHashMap<*const Node, usize> =
            roots.clone().map(|root| (from_ref(&*root.node), 0)).collect();
        for node in topological_order(roots)?.into_iter().rev() {
            let (home, first_block) = (homes[&from_ref(node)], scopes.all.len());
            scopes.all[home].nodes.push(node);
            let mut owners = &[][..];
            if let NodeKind::Control(control, blocks) = &node.kind {
                let depth = scopes.all[home].depth + 1;
                if depth > MAX_ARRAY_NESTING {
                    let what =
                        format!("array control flow nests more than {MAX_ARRAY_NESTING} deep");
                    return Err(control.site.blame(ErrorKind::Limit, what));
                }
                let inner = |_| Scope { nodes: Vec::new(), parent: home, depth };
                scopes.all.extend(control.blocks.iter().map(inner));
                scopes.first_block.insert(node, first_block);
                owners = blocks;
            }
            for (k, dep) in node.deps.iter().enumerate() {
                let user =
                    owners.get(k).copied().flatten().map_or(home, |block| first_block + block);
                let known = homes.entry(from_ref(&*dep.node)).or_insert(user);
                *known = scopes.common_ancestor(*known, user);
            }
        }
        scopes.all.iter_mut().for_each(|scope| scope.nodes.reverse());
        Ok(scopes)
    }

    /// The innermost scope that contains both `a` and `b`.
    fn common_ancestor(&self, mut a: usize, mut b: usize) -> usize {
        while a != b {
            let deeper = if self.all[a].depth >= self.all[b].depth { &mut a } else { &mut b };
            *deeper = self.all[*deeper].parent;
        }
        a
    }
}
