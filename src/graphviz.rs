//! Draws the plan of an [`Explanation`] as a Graphviz graph.

use crate::Explanation;

impl Explanation {
    /// The plan in the language of [Graphviz](https://graphviz.org), for `dot -Tsvg`.
    ///
    /// Each pass and each sort is a cluster that lists the operations fused into it, with their
    /// source lines. A choice or a loop is a cluster around the clusters of its blocks. Each edge
    /// is one column, with its name in the printed plan, its type and its extents. A dashed edge
    /// carries a loop's state to the next iteration, and a dotted edge carries a condition. The
    /// picture is for people, and may change between releases.
    ///
    /// ```
    /// # use accel::*;
    /// let xs = iota(8).cast::<f32>().exp();
    /// let graph = explain(&xs / xs.sum())?.graphviz();
    /// assert!(graph.starts_with("digraph") && graph.contains("pass 1: fold"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn graphviz(&self) -> String {
        accel_opt::graphviz(&self.plan)
    }
}
