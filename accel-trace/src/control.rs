//! Builds the node of a choice or a loop over arrays.

use accel_ir::error::Site;
use accel_ir::{Block, Control, Flow, Id, Native, Port};

use crate::graph::NodeKind;
use crate::{Ref, View};

/// What decides which block runs. See [`Flow`].
#[derive(Debug)]
pub enum Head {
    /// A `bool` column of rank 0.
    If(Ref),
    /// The first block does.
    While,
    /// A size.
    For(Ref),
    /// The back end does.
    Foreign(Native),
}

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

/// The results of control flow. Each block is its parameters, which [`View::parameter`] made, and
/// what it yields. The results are like the yields of the last.
pub fn control(site: Site, head: Head, init: &[View], blocks: &[[Vec<View>; 2]]) -> Vec<View> {
    let mut all = Dependencies::default();
    let flow = match &head {
        Head::If(test) => Flow::If(all.add(test, None)),
        Head::While => Flow::While,
        Head::Foreign(native) => Flow::Foreign(native.clone()),
        Head::For(count) => Flow::For(all.add(count, None)),
    };
    let mut control = Control {
        site,
        flow,
        init: all.ports(init, None),
        blocks: Vec::new(),
        results: Vec::new(),
    };
    for (number, ends) in blocks.iter().enumerate() {
        let [params, yields] = ends.each_ref().map(|views| all.ports(views, Some(number)));
        control.blocks.push(Block { params, body: Vec::new(), yields });
    }
    let like = blocks.last().map_or(&[][..], |[_, yields]| yields);
    let count = like.iter().map(|view| view.shape.len() + view.columns.len()).sum();
    let kind = NodeKind::Control(Box::new(control), all.owners);
    let mut outputs = Ref::outputs(kind, all.deps, count).into_iter();
    let result = |view: &View| View {
        shape: outputs.by_ref().take(view.shape.len()).collect(),
        columns: outputs.by_ref().take(view.columns.len()).zip(view.types()).collect(),
    };
    like.iter().map(result).collect()
}
