//! This module flattens a map over slices, and allocates the outputs of a loop over slices.

use accel_ir::build::ids;
use accel_ir::{Binary, Control, Kind, Rule, Scatter, SizeOp, Stack, Type};

use super::arrays::{ArrayRef, Extent, Group, Source};
use super::ports::{Carried, Carrier};
use super::variance::{GATES, Levels};
use super::{Flattener, Level};

impl<'a> Flattener<'a> {
    pub fn flat_map(&mut self, control: &'a Control, stack: &Stack) -> Vec<Group> {
        let (role, carriers) = (self.variance.role(control), &self.carriers(&control.results));
        let count = self.extents(&[stack.count])[0];
        if role.gate == 0 {
            return self.map(control, count, carriers);
        }
        let has_any = self.scalar(role.test, |point, out| point.is_positive(out, count));
        let (gate, zeros) = (self.gate(role.gate, has_any, role.test), self.zeros(carriers));
        self.if_any_passes(gate, carriers, &zeros, |flat| flat.map(control, count, carriers))
    }

    /// Says which level the slices of `control` are. Only the levels that it varies with count.
    pub fn note_level(&mut self, control: &Control, how: &str) {
        let varies = control.results.iter().fold(0, |all, port| all | self.variance.of_port(port));
        let depth = self.levels.iter().filter(|level| level.bit & varies & !GATES != 0).count() + 1;
        self.note(format!("is level {depth}, and takes its slices {how}"));
    }

    fn map(&mut self, control: &'a Control, count: Extent, carriers: &[Carrier]) -> Vec<Group> {
        let (block, bit) = (&control.blocks[0], self.variance.role(control).slices);
        self.note_level(control, "all at once");
        let outputs =
            self.within(Level { site: control.site, bit, count, current: None }, |flat| {
                let levels = flat.parallel(flat.variance.of_port(&block.params[0]));
                let number = flat.add(levels, Type::I64, Source::Slice(bit), 0);
                flat.bind(&block.params, &[Group::scalar(number)]);
                let outputs = flat.block(&block.body, &block.yields).into_iter().zip(carriers);
                Vec::from_iter(
                    outputs.map(|(own, carrier)| {
                        (flat.common_shape(&own, carrier, number), own.columns)
                    }),
                )
            });
        let stacked = |((shape, columns), carrier): ((Vec<Extent>, Vec<ArrayRef>), &Carrier)| {
            let layout = self.layout(carrier.levels, &shape);
            let in_place = |&column: &ArrayRef| match &self.array(column).source {
                Source::Stored(stored, own) if own.levels() == carrier.levels | bit => {
                    self.lie_alike(own, &layout).then_some(*stored)
                }
                _ => None,
            };
            let columns =
                columns.iter().map(in_place).collect::<Option<Vec<_>>>().unwrap_or_else(|| {
                    self.emit(Kind::Generate { barrier: false }, &layout, 0, |point, out, index| {
                        point.enter(bit, index[0]);
                        point.read_all(out, &columns, &index[1..])
                    })
                });
            Group { shape, columns: self.stored(&columns, &layout) }
        };
        outputs.into_iter().zip(carriers).map(stacked).collect()
    }

    /// The shape of an output of the innermost level once it is stacked. Checks that all slices
    /// agree with the first.
    fn common_shape(&mut self, output: &Group, carrier: &Carrier, number: ArrayRef) -> Vec<Extent> {
        let Level { bit, count, .. } = self.levels[self.levels.len() - 1];
        let (mut shape, mut may_differ) = (vec![count], false);
        for (&own, &carried) in output.shape.iter().zip(&carrier.shape[1..]) {
            let levels = match (carried, own, count) {
                (Carried::Known(known), ..) => {
                    shape.push(known);
                    continue;
                }
                (Carried::Uniform, Extent::Uniform(own), Extent::Uniform(count)) => {
                    let has_any = self.out.size_by(count, SizeOp::Min, 1);
                    shape.push(Extent::Uniform(self.out.size(own, SizeOp::Mul, has_any)));
                    continue;
                }
                (Carried::Uniform, ..) => 0,
                (Carried::Varying(levels), ..) => levels,
            };
            may_differ |= self.levels_of(own) & bit != 0;
            let first = self.scalar(levels, |point, out| {
                let (has_any, zero) = (point.is_positive(out, count), out.constant(Type::I64, 0));
                point.enter(bit, zero);
                out.if_else(has_any, |out, which| {
                    vec![if which == 0 { point.extent(out, own) } else { zero }]
                })[0]
            });
            shape.push(self.as_extent(first));
        }
        if may_differ {
            let (zero, number) = (self.constant(0), Extent::Varying(number));
            self.require_of(
                Rule::Stacks,
                [&[zero], &shape[1..], &[number], &output.shape].concat(),
                0,
            );
        }
        shape
    }

    /// Columns for the outputs of a loop over slices, with no contents yet.
    pub fn allocate(&mut self, carrier: &Carrier, shape: Vec<Extent>) -> Group {
        if carrier.types.is_empty() {
            return Group { shape, columns: Vec::new() };
        }
        let layout = self.layout(carrier.levels, &shape);
        let target = self.shape(&layout);
        self.require_of(Rule::Shape, target.iter().copied().map(Extent::Uniform).collect(), 0);
        let columns = self.out.allocate(&target, &carrier.types);
        Group { shape, columns: self.stored(&columns, &layout) }
    }

    /// Writes the output of slice `number` into its place, for each slice of `levels`.
    pub fn collect(
        &mut self,
        whole: &Group,
        output: &Group,
        number: ArrayRef,
        levels: [Levels; 2],
    ) -> Group {
        if whole.columns.is_empty() {
            return whole.clone();
        }
        let (target, space) =
            (self.layout(levels[0], &whole.shape), self.layout(levels[1], &whole.shape[1..]));
        let defaults = ids(&self.columns_in(&target, &whole.columns));
        let scatter =
            Scatter { shape: self.shape(&target), defaults, operator: None, compacts: false };
        let columns =
            self.emit(Kind::Scatter(Box::new(scatter)), &space, 0, |point, out, index| {
                let to = [&[point.read(out, number, &[])], index].concat();
                let (always, address) =
                    (out.constant(Type::Bool, 1), point.address(out, &target, &to));
                [vec![always], address, point.read_all(out, &output.columns, index)].concat()
            });
        Group { shape: whole.shape.clone(), columns: self.stored(&columns, &target) }
    }

    /// The number of the slice that a loop over `count` slices takes in an iteration.
    pub fn slice_number(&mut self, stack: &Stack, count: Extent, iteration: ArrayRef) -> ArrayRef {
        if !stack.is_reversed {
            return iteration;
        }
        self.scalar(self.levels_of(count), |point, out| {
            let (count, done) = (point.extent(out, count), point.read(out, iteration, &[]));
            let left = out.binary(Binary::Sub, count, done);
            out.offset(left, -1)
        })
    }
}
