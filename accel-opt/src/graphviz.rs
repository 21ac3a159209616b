//! This module prints a plan in Graphviz's DOT language. Steps are clusters, and columns are the
//! edges between them.

use std::fmt::{self, Display};

use accel_ir::text::{Text, commas};
use accel_ir::{ArrayId, Block, Control, Flow, Port, Signature, columns_of};
use rustc_hash::FxHashMap;

use crate::kernel::{Kernel, Plan, Purpose, Step};

/// The plan as a `digraph`.
pub fn graphviz(plan: &Plan) -> String {
    let signature = &plan.signature;
    let (text, producers, edges) = (Text::default(), FxHashMap::default(), Vec::new());
    let mut graph = Graph { signature, text, producers, edges, names: 0 };
    graph.text.open("digraph plan {");
    graph.text.line("graph [fontname=monospace, labeljust=l];");
    graph.text.line("node [fontname=monospace];");
    graph.text.line("edge [fontname=monospace];");
    for (at, port) in signature.inputs.iter().enumerate() {
        let node = graph.node("ellipse", [format!("input {}", at + 1)]);
        graph.defines(node, port.columns.iter().copied());
    }
    plan.body.iter().for_each(|step| graph.step(step, ""));
    for (at, port) in signature.outputs.iter().enumerate() {
        let node = graph.node("ellipse", [format!("output {}", at + 1)]);
        graph.reads(node, port.columns.iter().copied());
    }
    // An edge inside a cluster would draw both its ends into that cluster.
    graph.edges.iter().for_each(|edge| graph.text.line(edge));
    graph.text.close("}");
    graph.text.finish()
}

#[derive(Clone, Copy)]
struct Node(usize);

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", self.0)
    }
}

struct Graph<'a> {
    signature: &'a Signature,
    text: Text,
    /// The node that defines each column.
    producers: FxHashMap<ArrayId, Node>,
    edges: Vec<String>,
    /// How many nodes and clusters have been named.
    names: usize,
}

impl Graph<'_> {
    fn node(&mut self, shape: &str, lines: impl IntoIterator<Item = impl Display>) -> Node {
        self.names += 1;
        let node = Node(self.names);
        self.text.line(format_args!("{node} [shape={shape}, label={}];", quoted(lines)));
        node
    }

    fn cluster<R>(&mut self, title: impl Display, inside: impl FnOnce(&mut Self) -> R) -> R {
        self.names += 1;
        self.text.open(format_args!("subgraph cluster_{} {{", self.names));
        self.text.line(format_args!("label={};", quoted([title])));
        let result = inside(self);
        self.text.close("}");
        result
    }

    fn defines(&mut self, node: Node, columns: impl IntoIterator<Item = ArrayId>) {
        self.producers.extend(columns.into_iter().map(|column| (column, node)));
    }

    fn reads(&mut self, node: Node, columns: impl IntoIterator<Item = ArrayId>) {
        self.edges(node, columns, "");
    }

    fn edges(&mut self, to: Node, columns: impl IntoIterator<Item = ArrayId>, style: &str) {
        for column in columns {
            let (from, about) = (self.producers[&column], &self.signature.arrays[column]);
            let label = quoted([format!("{column}: {}[{}]", about.ty, commas(&about.shape))]);
            self.edges.push(format!("{from} -> {to} [label={label}{style}];"));
        }
    }

    /// Draws a step, with `note` appended to its title.
    fn step(&mut self, step: &Step, note: &str) {
        let node = match step {
            Step::Work(kernel) => {
                let title = format!("pass {}: {}{note}", kernel.number + 1, kind(kernel));
                self.cluster(title, |graph| graph.node("box", &kernel.sites))
            }
            Step::Sort(sort) => {
                self.cluster(format!("sort{note}"), |graph| graph.node("box", [sort.site]))
            }
            Step::Trim(_) => self.node("box", [format!("trim{note}")]),
            // A host statement is part of the data flow only if it waits for a column.
            Step::Host(stmt) if stmt.array().is_some() => self.node("note", [stmt]),
            Step::Control(control) => return self.control(control, note),
            Step::Hoisted(inner) => return self.step(inner, " (first round only)"),
            Step::Host(_) | Step::Free(_) | Step::Move(_) => return,
        };
        self.reads(node, step.reads().into_iter().chain(step.takes()));
        self.defines(node, step.results());
    }

    fn control(&mut self, control: &Control<Kernel>, note: &str) {
        let Control { site, flow, init, blocks, results, .. } = control;
        self.cluster(format!("{site}{note}"), |graph| {
            let end = match flow {
                Flow::If(test) => graph.conditional(Some(*test), blocks),
                Flow::Versions(_) | Flow::Guard(_) | Flow::Derivative(_) => {
                    graph.conditional(None, blocks)
                }
                Flow::Foreign(native) => graph.foreign(&native.to_string(), init, &blocks[0]),
                Flow::Stack(_) => graph.array_loop("each slice", init, blocks),
                Flow::While => graph.array_loop("while", init, blocks),
                Flow::For(count) => graph.array_loop(&format!("{count} times"), init, blocks),
            };
            graph.defines(end, columns_of(results));
        });
    }

    /// Draws a conditional, and returns the node at which its branches meet. A choice by size has
    /// no column as its `test`.
    fn conditional(&mut self, test: Option<ArrayId>, blocks: &[Block<Kernel>]) -> Node {
        let chosen = self.node("diamond", ["choose"]);
        self.edges(chosen, test, ", style=dotted");
        for (block, title) in blocks.iter().zip(["then", "else"]) {
            self.block(title, block);
            self.reads(chosen, columns_of(&block.yields));
        }
        chosen
    }

    /// Draws a native function and its fallback, and returns the node at which they meet.
    fn foreign(&mut self, label: &str, args: &[Port], fallback: &Block<Kernel>) -> Node {
        let native = self.node("component", [label]);
        self.reads(native, columns_of(args));
        self.defines(native, columns_of(&fallback.params));
        self.block("fallback", fallback);
        self.edges(native, columns_of(&fallback.yields), ", style=dashed");
        native
    }

    /// Draws a loop, and returns the node that holds its state. The last block is the step, and any
    /// other is the test.
    fn array_loop(&mut self, label: &str, init: &[Port], blocks: &[Block<Kernel>]) -> Node {
        let state = self.node("hexagon", [label]);
        self.reads(state, columns_of(init));
        for (at, block) in blocks.iter().enumerate() {
            let is_step = at + 1 == blocks.len();
            self.defines(state, columns_of(&block.params));
            self.block(if is_step { "step" } else { "test" }, block);
            let style = if is_step { ", style=dashed" } else { ", style=dotted" };
            self.edges(state, columns_of(&block.yields), style);
        }
        state
    }

    fn block(&mut self, title: &str, block: &Block<Kernel>) {
        self.cluster(title, |graph| block.body.iter().for_each(|step| graph.step(step, "")));
    }
}

fn kind(kernel: &Kernel) -> &'static str {
    match kernel.purpose {
        Purpose::Map => "map",
        Purpose::Fold => "fold",
        Purpose::Segments => "segmented fold",
        Purpose::Scan(_) => "scan",
        Purpose::Sort { .. } | Purpose::RadixSort { .. } => "sort of rows",
        Purpose::Scatter { .. } => "scatter",
    }
}

/// A label that shows `lines` as they are, each flush left.
fn quoted(lines: impl IntoIterator<Item = impl Display>) -> String {
    // Some versions of `dot` refuse a string of more than 16 KiB, but all join strings with `+`.
    let lines = lines.into_iter().map(|line| format!("\"{}\\l\"", escaped(&line.to_string())));
    let label = lines.collect::<Vec<_>>().join(" + ");
    if label.is_empty() { "\"\"".into() } else { label }
}

fn escaped(line: &str) -> String {
    // Graphviz reads HTML's entities in every label.
    let line = line.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
    line.replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_escaped() {
        assert_eq!(
            quoted([r#"src\new "a".rs"#, "&lt;\n"]),
            r#""src\\new \"a\".rs\l" + "&amp;lt; \l""#
        );
        assert_eq!(quoted([""; 0]), r#""""#);
    }
}
