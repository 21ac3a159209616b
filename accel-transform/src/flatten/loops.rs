//! This module flattens `awhile`, `afor` and `ascan`. Each stays one loop, whose state has the axes
//! of its levels.
//!
//! If the number of iterations varies, the loop runs until the last slice is done, and a slice that
//! is done keeps its state.

use accel_ir::build::function;
use accel_ir::{Binary, Block, Control, Flow, Fold, Instr, Kind, Port, Rule, SizeId, Stack, Type};

use super::arrays::{ArrayRef, Extent, Group, Source};
use super::ports::{Carried, Carrier};
use super::variance::Role;
use super::{Flattener, Level};

/// An old loop, as its flat step sees it.
struct Loop<'a, 'c> {
    control: &'a Control,
    role: Role,
    /// The number of iterations of each slice, unless it is an `awhile`.
    count: Option<Extent>,
    /// Those of the old state, and then those of an `ascan`'s outputs, or that of the flag which says
    /// whether a slice of an `awhile` goes on.
    carriers: &'c [Carrier],
}

impl<'a> Flattener<'a> {
    pub fn flat_loop(&mut self, control: &'a Control) -> Vec<Group> {
        let (role, states) = (self.variance.role(control), control.init.len());
        let mut init = Vec::from_iter(control.init.iter().map(|port| self.group(port)));
        let mut carriers = self.carriers(&control.results);
        let count = match &control.flow {
            &Flow::For(count) => Some(count),
            Flow::Stack(stack) => Some(stack.count),
            _ => None,
        };
        let count = count.map(|count| self.extents(&[count])[0]);
        if let (Flow::Stack(stack), Some(count)) = (&control.flow, count) {
            self.note_level(control, "in turn");
            let outputs = self.outputs(control, (stack, count), &init, &mut carriers[states..]);
            init.extend(outputs);
        } else if role.test != 0 {
            self.note("runs until its last slice is done".into());
        }
        if control.flow == Flow::While && role.test != 0 {
            carriers.push(Carrier::scalar(role.test, Type::Bool));
            init.push(self.run(&control.blocks[0], &init).remove(0));
        }

        // Inside, a uniform extent takes a name of its own. The step's checks then unify it with others.
        let mut inner = carriers.clone();
        for carrier in inner[..states].iter_mut().filter(|own| self.is_rectangular(own)) {
            carrier.shape.fill(Carried::Uniform);
        }
        let (old, init) =
            (Loop { control, role, count, carriers: &inner }, self.send(&carriers, &init));
        let (flow, mut blocks) = match count {
            Some(count) => (Flow::For(self.most(count)), Vec::new()),
            None => (Flow::While, vec![self.test_block(&old, &init)]),
        };
        blocks.push(self.step_block(&old, &init));
        let (at, results) = (self.out.body.len(), self.control(flow, init, blocks, &carriers));
        if let Instr::Control(flat) = &mut self.out.body[at] {
            (flat.settles, flat.is_pinned) =
                (control.settles || count.is_none() && role.test != 0, control.is_pinned);
        }
        results
    }

    /// Flattens an old block into the open one, with `args` for its parameters.
    fn run(&mut self, block: &'a Block, args: &[Group]) -> Vec<Group> {
        self.bind(&block.params, args);
        self.block(&block.body, &block.yields)
    }

    /// Folds a scalar over all its slices, from zero.
    fn over_slices(&mut self, op: Binary, array: ArrayRef) -> ArrayRef {
        let (levels, ty) = (self.array(array).levels, self.array(array).ty);
        let operator = function(&[ty; 2], |out, both| vec![out.binary(op, both[0], both[1])]);
        let fold = Fold {
            kept: 0,
            operator,
            seed: Some(function(&[], |out, _| out.zeros(&[ty]))),
            offsets: None,
        };
        let (space, scalar) = (self.layout(levels, &[]), self.layout(0, &[]));
        let total = self.emit(Kind::Fold(Box::new(fold)), &space, 0, |point, out, _| {
            vec![point.read(out, array, &[])]
        });
        self.stored(&total, &scalar)[0]
    }

    /// The greatest count of any slice.
    pub fn most(&mut self, count: Extent) -> SizeId {
        match count {
            Extent::Uniform(count) => count,
            Extent::Varying(counts) => {
                let most = self.over_slices(Binary::Max, counts);
                let most = self.as_extent(most);
                self.most(most)
            }
        }
    }

    fn test_block(&mut self, old: &Loop<'a, '_>, like: &[Port]) -> Block {
        let params = self.out.signature.ports_like(like);
        self.new_block(params, |flat, ports| {
            let test = match old.role.test {
                0 => {
                    let state = flat.receive(old.carriers, ports);
                    flat.run(&old.control.blocks[0], &state).remove(0)
                }
                _ => {
                    let flags = flat.receive(
                        &old.carriers[old.carriers.len() - 1..],
                        &ports[ports.len() - 1..],
                    );
                    Group::scalar(flat.over_slices(Binary::Or, flags[0].columns[0]))
                }
            };
            vec![flat.port(0, &test)]
        })
    }

    fn step_block(&mut self, old: &Loop<'a, '_>, like: &[Port]) -> Block {
        let mut params = self.out.signature.ports_like(like);
        let counter = old.count.map(|_| self.out.new_columns(&[], &[Type::I64]));
        params.splice(
            ..0,
            counter.iter().map(|own| Port { shape: Vec::new(), columns: vec![own[0].id] }),
        );
        self.new_block(params, |flat, ports| {
            let (state, scalar) = (
                flat.receive(old.carriers, &ports[ports.len() - like.len()..]),
                flat.layout(0, &[]),
            );
            let iteration = counter.map(|own| flat.stored(&own, &scalar)[0]);
            let next = flat.step(old, iteration, &state);
            flat.send(old.carriers, &next)
        })
    }

    /// The whole flat state after one more iteration.
    fn step(
        &mut self,
        old: &Loop<'a, '_>,
        iteration: Option<ArrayRef>,
        state: &[Group],
    ) -> Vec<Group> {
        let (Role { test: levels, gate, .. }, states) = (old.role, old.control.init.len());
        if levels == 0 {
            return self.step_of_all(old, iteration, state);
        }
        let goes_on = match old.count.zip(iteration) {
            None => state[states].columns[0],
            Some((count, iteration)) => self.scalar(levels, |point, out| {
                let (done, count) = (point.read(out, iteration, &[]), point.extent(out, count));
                out.binary(Binary::Lt, done, count)
            }),
        };
        let advance = |flat: &mut Self| {
            let mut next = flat.step_of_all(old, iteration, state);
            let merged = flat.merge((goes_on, gate != 0), &old.carriers[..states], [&next, state]);
            next.splice(..states, merged);
            next
        };
        let mut next = match gate {
            0 => advance(self),
            bit => {
                let gate = self.gate(bit, goes_on, levels);
                self.within(gate, advance)
            }
        };
        if old.count.is_none() {
            // A slice that is done stays so, even if its test now groups floats differently.
            let test = self.run(&old.control.blocks[0], &next).remove(0).columns[0];
            next.push(Group::scalar(self.scalar(levels, |point, out| {
                let both = point.read_all(out, &[goes_on, test], &[]);
                out.binary(Binary::And, both[0], both[1])
            })));
        }
        next
    }

    /// The old state and the stacked outputs after one more iteration of every slice that is open.
    fn step_of_all(
        &mut self,
        old: &Loop<'a, '_>,
        iteration: Option<ArrayRef>,
        state: &[Group],
    ) -> Vec<Group> {
        let (control, step) = (old.control, &old.control.blocks[old.control.blocks.len() - 1]);
        let (state, stacked) = state.split_at(control.init.len());
        let (Flow::Stack(stack), Some((count, iteration))) =
            (&control.flow, old.count.zip(iteration))
        else {
            return self.run(
                step,
                &[Vec::from_iter(iteration.map(Group::scalar)), state.to_vec()].concat(),
            );
        };
        let number = self.slice_number(stack, count, iteration);
        let mut next = self.slice_of(control, count, number, state);
        for (k, whole) in stacked.iter().enumerate() {
            let (at, extents) = (state.len() + k, step.yields[state.len() + k].shape.iter());
            let is_known = |(&own, known): (&SizeId, &Option<SizeId>)| {
                known.is_some_and(|known| self.origins.origin(known) == self.origins.origin(own))
            };
            let levels = old.carriers[at].levels;
            if !extents.zip(&stack.extents[k]).all(is_known) {
                let zero = self.add(0, Type::I64, Source::Zero, 0);
                let [first, number] =
                    [self.slice_number(stack, count, zero), number].map(|own| self.as_extent(own));
                let operands = [&[first], &whole.shape[1..], &[number], &next[at].shape].concat();
                self.require_of(Rule::Stacks, operands, old.role.test | old.role.gate);
            }
            next[at] = self.collect(whole, &next[at], number, [levels, levels | old.role.gate]);
        }
        next
    }

    /// What the block of an `ascan` yields for one slice.
    fn slice_of(
        &mut self,
        control: &'a Control,
        count: Extent,
        number: ArrayRef,
        state: &[Group],
    ) -> Vec<Group> {
        let level = Level {
            site: control.site,
            bit: self.variance.role(control).slices,
            count,
            current: Some(number),
        };
        self.within(level, |flat| {
            flat.run(&control.blocks[0], &[&[Group::scalar(number)], state].concat())
        })
    }

    /// Allocates the stacked outputs of an `ascan`, after which all their extents are known. An extent
    /// that was not comes from running the first slice ahead of the loop.
    fn outputs(
        &mut self,
        control: &'a Control,
        (stack, count): (&Stack, Extent),
        init: &[Group],
        carriers: &mut [Carrier],
    ) -> Vec<Group> {
        let shape_only = |own: &Carrier| Carrier {
            levels: own.levels,
            shape: own.shape.clone(),
            types: Vec::new(),
        };
        let shapes = &Vec::from_iter(carriers.iter().map(shape_only));
        let (mut found, role) = (self.zeros(shapes), self.variance.role(control));
        let first = |flat: &mut Self| {
            let zero = flat.add(0, Type::I64, Source::Zero, 0);
            let number = flat.slice_number(stack, count, zero);
            let outputs = flat.slice_of(control, count, number, init).split_off(init.len());
            let stacked = |own: Group| Group {
                shape: [vec![count], own.shape].concat(),
                columns: Vec::new(),
            };
            Vec::from_iter(outputs.into_iter().map(stacked))
        };
        if stack.extents.iter().flatten().any(Option::is_none) {
            let none = &found;
            found = match (count, role.test) {
                (Extent::Uniform(count), 0) => {
                    self.choose(Flow::Guard(count), shapes, |flat, which| {
                        if which == 0 { first(flat) } else { none.clone() }
                    })
                }
                _ => {
                    let has_any =
                        self.scalar(role.test, |point, out| point.is_positive(out, count));
                    let gate = self.gate(role.gate, has_any, role.test);
                    self.if_any_passes(gate, shapes, none, |flat| {
                        let own = first(flat);
                        flat.merge((has_any, true), shapes, [&own, none])
                    })
                }
            };
        }
        let allocated = |(carrier, Group { shape, .. }): (&mut Carrier, Group)| {
            carrier.shape = shape.iter().copied().map(Carried::Known).collect();
            self.allocate(carrier, shape)
        };
        carriers.iter_mut().zip(found).map(allocated).collect()
    }
}
