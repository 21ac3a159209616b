//! Builds the graph node for array-level control flow: a conditional, a loop or a foreign call.
//!
//! The caller has already traced each block, on parameters from [`View::parameter`]. The node only
//! records each block's parameters and yields. `scopes` decides later which other nodes go inside
//! the blocks.

use accel_ir::error::Site;
use accel_ir::{Block, Control, Derivative, Flow, Id, Native, Port, Stack};

use crate::graph::NodeKind;
use crate::{Ref, View};

/// The kind of control flow, with whatever decides which block runs. See [`Flow`].
#[derive(Debug)]
pub enum ControlKind {
    /// A conditional on a `bool` column of rank 0.
    If(Ref),
    /// A choice between two equivalent blocks, by whether a size is positive.
    Guard(Ref),
    /// A loop whose first block computes the test.
    While,
    /// A counted loop, with the size that gives its number of iterations.
    For(Ref),
    /// A foreign call. The back end either makes the call or runs the fallback block.
    Foreign(Native),
    /// A derivative of the first block.
    Derivative(Derivative),
    /// A [`Stack`], whose fields these are.
    #[allow(missing_docs)]
    Stack { count: Ref, is_reversed: bool, extents: Vec<Vec<Option<Ref>>> },
}

/// The dependencies of a control node, each with the block that uses it, if any.
#[derive(Default)]
struct Dependencies {
    deps: Vec<Ref>,
    owners: Vec<Option<usize>>,
}

impl Dependencies {
    fn add<I: Id>(&mut self, dep: &Ref, block: Option<usize>) -> I {
        self.deps.push(dep.clone());
        self.owners.push(block);
        I::new(self.deps.len() - 1)
    }

    fn ports(&mut self, views: &[View], block: Option<usize>) -> Vec<Port> {
        let port = |view: &View| Port {
            shape: view.shape.iter().map(|extent| self.add(extent, block)).collect(),
            columns: view.columns.iter().map(|(column, _)| self.add(column, block)).collect(),
        };
        views.iter().map(port).collect()
    }
}

/// Builds a control node, and returns its results. Each of `blocks` is a pair of its parameters,
/// made by [`View::parameter`], and its yields. The results have the ranks and types of the last
/// block's yields, except that the outputs of a stack have one more axis, and a [`Derivative`] has its own.
pub fn control(
    site: Site,
    control_kind: ControlKind,
    init: &[View],
    blocks: &[[Vec<View>; 2]],
) -> Vec<View> {
    let mut all = Dependencies::default();
    let flow = match &control_kind {
        ControlKind::If(test) => Flow::If(all.add(test, None)),
        ControlKind::Guard(size) => Flow::Guard(all.add(size, None)),
        ControlKind::While => Flow::While,
        &ControlKind::Derivative(kind) => Flow::Derivative(kind),
        ControlKind::Foreign(native) => Flow::Foreign(native.clone()),
        ControlKind::For(count) => Flow::For(all.add(count, None)),
        &ControlKind::Stack { ref count, is_reversed, ref extents } => {
            let count = all.add(count, None);
            let mut known = |own: &Option<Ref>| own.as_ref().map(|size| all.add(size, None));
            let extents =
                extents.iter().map(|shape| shape.iter().map(&mut known).collect()).collect();
            Flow::Stack(Box::new(Stack { count, is_reversed, extents }))
        }
    };
    let mut control = Control {
        site,
        flow,
        init: all.ports(init, None),
        blocks: Vec::new(),
        fused: None,
        settles: false,
        is_pinned: false,
        results: Vec::new(),
    };
    for (number, params_and_yields) in blocks.iter().enumerate() {
        let [params, yields] =
            params_and_yields.each_ref().map(|views| all.ports(views, Some(number)));
        control.blocks.push(Block { params, body: Vec::new(), yields });
    }
    let like = match control_kind {
        ControlKind::Derivative(kind) => &kind.results(init, &blocks[0][1]),
        _ => blocks.last().map_or(&[][..], |[_, yields]| yields),
    };
    let is_stack = matches!(control_kind, ControlKind::Stack { .. });
    let rank = |k: usize| like[k].shape.len() + usize::from(is_stack && k >= init.len());
    let count = (0..like.len()).map(|k| rank(k) + like[k].columns.len()).sum();
    let kind = NodeKind::Control(Box::new(control), all.owners);
    let mut outputs = Ref::outputs(kind, all.deps, count).into_iter();
    let result = |(k, view): (usize, &View)| View {
        shape: outputs.by_ref().take(rank(k)).collect(),
        columns: outputs.by_ref().take(view.columns.len()).zip(view.types()).collect(),
    };
    like.iter().enumerate().map(result).collect()
}
