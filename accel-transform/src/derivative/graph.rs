//! This module holds a graph of dependences between columns, sizes and scalar values. Searching it
//! answers in linear time what would otherwise take a fixed point around each loop.

use accel_ir::{ArrayId, SizeId, Value};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Array(ArrayId),
    Size(SizeId),
    /// A value of the function that has this number.
    Value(u32, Value),
    /// A node that only joins others.
    Hub(u32),
}

impl From<ArrayId> for Node {
    fn from(array: ArrayId) -> Node {
        Node::Array(array)
    }
}

impl From<SizeId> for Node {
    fn from(size: SizeId) -> Node {
        Node::Size(size)
    }
}

#[derive(Default)]
pub(super) struct Graph {
    numbers: FxHashMap<Node, usize>,
    /// For each node, those that depend on it, and those that it depends on.
    neighbours: Vec<[Vec<usize>; 2]>,
    serials: u32,
}

/// Some nodes of a graph.
pub(super) struct Reached<'a> {
    graph: &'a Graph,
    flags: Vec<bool>,
}

impl Graph {
    /// A new hub.
    pub fn hub(&mut self) -> Node {
        self.serials += 1;
        Node::Hub(self.serials)
    }

    /// Names the values of a new function.
    pub fn function(&mut self) -> impl Fn(Value) -> Node + Copy + use<> {
        self.serials += 1;
        let serial = self.serials;
        move |value| Node::Value(serial, value)
    }

    fn number(&mut self, node: Node) -> usize {
        *self.numbers.entry(node).or_insert_with(|| {
            self.neighbours.push(Default::default());
            self.neighbours.len() - 1
        })
    }

    /// Records that `to` depends on `from`.
    pub fn edge(&mut self, from: impl Into<Node>, to: impl Into<Node>) {
        let (from, to) = (self.number(from.into()), self.number(to.into()));
        self.neighbours[from][0].push(to);
        self.neighbours[to][1].push(from);
    }

    /// Records that `to` depends on each of `from`.
    pub fn join(&mut self, from: impl IntoIterator<Item: Into<Node>>, to: impl Into<Node>) {
        let to = to.into();
        from.into_iter().for_each(|own| self.edge(own, to));
    }

    /// Records that each of `to` depends on `from`.
    pub fn fork(&mut self, from: impl Into<Node>, to: impl IntoIterator<Item: Into<Node>>) {
        let from = from.into();
        to.into_iter().for_each(|own| self.edge(from, own));
    }

    /// Records that each of `to` depends on its partner in `from`.
    pub fn pairs(
        &mut self,
        from: impl IntoIterator<Item: Into<Node>>,
        to: impl IntoIterator<Item: Into<Node>>,
    ) {
        from.into_iter().zip(to).for_each(|(from, to)| self.edge(from, to));
    }

    /// The `sources`, and all that depends on them.
    pub fn after(&self, sources: impl IntoIterator<Item: Into<Node>>) -> Reached<'_> {
        self.search(sources, 0)
    }

    /// The `sinks`, and all that they depend on.
    pub fn before(&self, sinks: impl IntoIterator<Item: Into<Node>>) -> Reached<'_> {
        self.search(sinks, 1)
    }

    fn search(&self, starts: impl IntoIterator<Item: Into<Node>>, direction: usize) -> Reached<'_> {
        let mut flags = vec![false; self.neighbours.len()];
        let mut pending =
            Vec::from_iter(starts.into_iter().filter_map(|own| self.numbers.get(&own.into())));
        while let Some(&next) = pending.pop() {
            if !std::mem::replace(&mut flags[next], true) {
                pending.extend(&self.neighbours[next][direction]);
            }
        }
        Reached { graph: self, flags }
    }
}

impl Reached<'_> {
    /// Whether a node that has an edge is one of these.
    pub fn contains(&self, node: impl Into<Node>) -> bool {
        self.graph.numbers.get(&node.into()).is_some_and(|&number| self.flags[number])
    }
}
