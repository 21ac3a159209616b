//! Tests the Graphviz rendering of plans.

use std::process::Command;

use accel::*;

use crate::arrays::vector;
use crate::harness::{Suite, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: columns_are_edges_between_kernels, sorts_and_control_flow_are_clusters);
}

/// The graph of a computation. If `dot` is installed, it must accept the graph with no syntax
/// error.
fn graph(arrays: impl Arrays) -> String {
    let graph = explain(arrays).unwrap().graphviz();
    assert_eq!(graph.matches('{').count(), graph.matches('}').count(), "{graph}");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &graph).unwrap();
    if let Ok(output) = Command::new("dot").arg("-Tsvg").arg(file.path()).output() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !complaint.contains("syntax"), "{complaint}\n{graph}");
    }
    graph
}

fn columns_are_edges_between_kernels() {
    let xs = vector(&[1.0f32, 2.0, 3.0]);
    let (total, line) = (xs.sum(), line!());
    let graph = graph(&xs / total);
    for label in ["input 1", "pass 1: fold", "pass 2: map", "output 1", ": f32[]"] {
        assert!(graph.contains(label), "{graph}");
    }
    assert!(graph.contains(&format!("graphviz.rs:{line}\\l")), "{graph}");
    // There are four edges: from the input to both kernels, from the fold to the map, and from the
    // map to the output.
    assert_eq!([" -> ", "subgraph cluster_"].map(|what| graph.matches(what).count()), [4, 2]);
}

fn sorts_and_control_flow_are_clusters() {
    let grown = awhile(|xs| xs.sum().lt(20), |xs| xs * 2, sort(vector(&[3i64, 1, 2])));
    let counted = afor(3, |k, xs| concat(0, xs, fill([&k], k.the())), grown);
    let chosen = acond(counted.len().gt(0), || counted.maximum(), || unit(-1i64));
    let graph = graph(chosen);
    for label in ["sort", "awhile at", "test", "step", "afor at", "acond at", "then", "else"] {
        assert!(graph.contains(&format!("label=\"{label}")), "{label} in {graph}");
    }
    assert_eq!(graph.matches("style=dashed").count(), 2, "{graph}");
}
