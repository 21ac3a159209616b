//! This module passes arrays into and out of the blocks of control flow.
//!
//! Both sides agree on a [`Carrier`] for each array. Only the elements and the extents cross over,
//! and the receiving side lays out any new ragged axis again.

use accel_ir::build::control;
use accel_ir::limits::MAX_RANK;
use accel_ir::{Block, Flow, Port, Type};

use super::Flattener;
use super::arrays::{Extent, Group, Source};
use super::variance::Levels;

/// How an extent crosses the edge of a block.
#[derive(Clone, Copy)]
pub(super) enum Carried {
    /// It need not, since both sides know it.
    Known(Extent),
    /// As a size.
    Uniform,
    /// As a column, for each slice of these levels.
    Varying(Levels),
}

/// How a [`Group`] crosses the edge of a block.
#[derive(Clone)]
pub(super) struct Carrier {
    pub levels: Levels,
    pub shape: Vec<Carried>,
    pub types: Vec<Type>,
}

impl Carrier {
    pub fn scalar(levels: Levels, ty: Type) -> Carrier {
        Carrier { levels, shape: Vec::new(), types: vec![ty] }
    }
}

impl Flattener<'_> {
    /// The carrier for an old parameter or result.
    pub fn carrier(&mut self, old: &Port) -> Carrier {
        let carried =
            |&size| match (self.origins.link(size), self.parallel(self.variance.sizes[size])) {
                (Some(origin), _) => Carried::Known(self.extent_from(origin)),
                (None, 0) => Carried::Uniform,
                (None, levels) => Carried::Varying(levels),
            };
        Carrier {
            shape: old.shape.iter().map(carried).collect(),
            levels: self.parallel(self.variance.of_port(old)),
            types: old.columns.iter().map(|&column| self.old.arrays[column].ty).collect(),
        }
    }

    pub fn carriers(&mut self, old: &[Port]) -> Vec<Carrier> {
        old.iter().map(|port| self.carrier(port)).collect()
    }

    /// Whether each logical axis is a physical one, so that one port carries everything.
    pub fn is_rectangular(&self, carrier: &Carrier) -> bool {
        let levels = self.axes(carrier.levels, &[]);
        let is_uniform =
            |own: &Carried| matches!(own, Carried::Uniform | Carried::Known(Extent::Uniform(_)));
        levels.len() + carrier.shape.len() <= MAX_RANK
            && carrier.shape.iter().all(is_uniform)
            && levels.iter().all(|axis| matches!(axis.extent, Extent::Uniform(_)))
    }

    /// Zeros, in which each extent that is not known is 0.
    pub fn zeros(&mut self, carriers: &[Carrier]) -> Vec<Group> {
        let group = |carrier: &Carrier| {
            let extent = |own: &Carried| {
                if let Carried::Known(known) = *own { known } else { self.constant(0) }
            };
            let shape = carrier.shape.iter().map(extent).collect();
            Group {
                shape,
                columns: carrier.types.iter().map(|&ty| self.add(0, ty, Source::Zero, 0)).collect(),
            }
        };
        carriers.iter().map(group).collect()
    }

    /// The ports that pass `groups` on.
    pub fn send(&mut self, carriers: &[Carrier], groups: &[Group]) -> Vec<Port> {
        let mut ports = Vec::new();
        for (carrier, group) in carriers.iter().zip(groups) {
            let (mut group, is_rectangular) = (group.clone(), self.is_rectangular(carrier));
            for (&carried, extent) in carrier.shape.iter().zip(&mut group.shape) {
                match (carried, *extent) {
                    // The array's own name for the extent says best how it lies.
                    (Carried::Known(Extent::Uniform(_)), Extent::Uniform(_)) if is_rectangular => {}
                    (Carried::Known(known), _) => *extent = known,
                    (Carried::Uniform, _) if is_rectangular => {}
                    (Carried::Uniform, own) => {
                        ports.push(self.port(0, &Group { shape: vec![own], columns: Vec::new() }));
                    }
                    (Carried::Varying(levels), own) => {
                        let column = match own {
                            Extent::Varying(column) if self.array(column).levels == levels => {
                                column
                            }
                            _ => self.scalar(levels, |point, out| point.extent(out, own)),
                        };
                        *extent = Extent::Varying(column);
                        ports.push(self.port(levels, &Group::scalar(column)));
                    }
                }
            }
            if is_rectangular || !carrier.types.is_empty() {
                ports.push(self.port(carrier.levels, &group));
            }
        }
        ports
    }

    /// The arrays that have arrived in `ports`.
    pub fn receive(&mut self, carriers: &[Carrier], ports: &[Port]) -> Vec<Group> {
        let (mut ports, mut groups) = (ports.iter(), Vec::new());
        let mut next = || ports.next().expect("each carrier has its ports");
        for carrier in carriers {
            let whole = self.is_rectangular(carrier).then(&mut next);
            let carried = |(axis, &own): (usize, &Carried)| match (own, whole) {
                (Carried::Known(known), _) => known,
                (Carried::Uniform, Some(port)) => {
                    Extent::Uniform(port.shape[port.shape.len() - carrier.shape.len() + axis])
                }
                (Carried::Uniform, None) => Extent::Uniform(next().shape[0]),
                (Carried::Varying(levels), _) => {
                    Extent::Varying(self.adopt(next(), levels, Vec::new()).columns[0])
                }
            };
            let shape = carrier.shape.iter().enumerate().map(carried).collect();
            groups.push(match carrier.types.is_empty() {
                true => Group { shape, columns: Vec::new() },
                false => self.adopt(whole.unwrap_or_else(&mut next), carrier.levels, shape),
            });
        }
        groups
    }

    /// Gives the columns of a port the extents of their layout, which equal the port's own.
    fn adopt(&mut self, port: &Port, levels: Levels, shape: Vec<Extent>) -> Group {
        let layout = self.layout(levels, &shape);
        port.columns
            .iter()
            .for_each(|&column| self.out.signature.arrays[column].shape = self.shape(&layout));
        let columns = Vec::from_iter(port.columns.iter().map(|&column| self.out.column(column)));
        Group { shape, columns: self.stored(&columns, &layout) }
    }

    /// A new block, whose instructions and yields `body` writes.
    pub fn new_block(
        &mut self,
        params: Vec<Port>,
        body: impl FnOnce(&mut Self, &[Port]) -> Vec<Port>,
    ) -> Block {
        self.run_pending_checks();
        let (outer, mark) = (std::mem::take(&mut self.out.body), self.layouts.mark());
        let yields = body(self, &params);
        self.run_pending_checks();
        self.layouts.forget_since(mark);
        Block { params, body: std::mem::replace(&mut self.out.body, outer), yields }
    }

    /// Appends control flow, and returns its results.
    pub fn control(
        &mut self,
        flow: Flow,
        init: Vec<Port>,
        blocks: Vec<Block>,
        carriers: &[Carrier],
    ) -> Vec<Group> {
        let results = self.out.signature.ports_like(&blocks[blocks.len() - 1].yields);
        self.out.body.push(control(self.out.site, flow, init, blocks, results.clone()));
        self.receive(carriers, &results)
    }
}
