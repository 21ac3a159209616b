//! This module reverses loops over arrays.
//!
//! The reverse of an iteration computes it again from its state, and carries the adjoints of that state
//! and of all that the loop reads from outside. It is written first, and shows which of the state it
//! needs: only that goes on the [tape](super::tape). An `awhile` is run once to count its iterations, and
//! is then a counted loop.

use accel_ir::build::{Column, ids};
use accel_ir::{
    ArrayId, Block, Control, Flow, Instr, Kind, Port, Renaming, SizeDef, SizeId, SizeOp, Type,
    Work, columns_of, sizes_of,
};
use rustc_hash::FxHashMap;

use super::tape::{Loop, Tape};
use super::{Adjoints, Reverse};
use crate::dependence::dependents;
use crate::derivative::adjoint::Adjoint;
use crate::derivative::algebra::int;
use crate::derivative::emit::{Emit, port};
use crate::derivative::prune::{dependences, sweep};

impl Reverse<'_, '_> {
    /// Appends the reverse of a loop, and returns what must run in the loop's place.
    pub fn repeat(&mut self, mut original: Control, adjoints: &Adjoints) -> Vec<Instr> {
        let (mut forward, mut repeat) = self.aside(|this| this.counted(&mut original));
        let (depends, inside) = self.placement(&repeat.step);
        let is_hoisted = |(instr, &inside): (&Instr, &bool)| {
            !inside && !self.positions(&instr.results()).is_empty()
        };
        if !repeat.step.body.iter().zip(&inside).any(is_hoisted) {
            let everything = vec![true; inside.len()];
            forward.extend(self.iterations(
                (&repeat, original),
                &everything,
                Renaming::default(),
                adjoints,
            ));
            return forward;
        }

        // Loop-invariant work is reversed once. It may rely on the loop's checks, which its test thus needs.
        let starts = match original.flow {
            Flow::For(_) => self.pass_count_through(&mut original, &mut repeat),
            _ => repeat.count,
        };
        let (targets, mut original) = (
            self.active_uses([&Instr::Control(Box::new(original.clone()))], [].into_iter()),
            Some(original),
        );
        self.choice(Flow::Guard(starts), &targets, |this, _| match original.take() {
            Some(original) => {
                let (mut names, all) = (Renaming::default(), repeat.step.body.iter().zip(&depends));
                let invariants = this.copy(
                    &mut names,
                    all.filter(|(_, depends)| !**depends).map(|(instr, _)| instr),
                );
                this.sweep(invariants, |this| {
                    forward.extend(this.iterations((&repeat, original), &inside, names, adjoints))
                });
            }
            None => this.add_columns(&Vec::from_iter(columns_of(&repeat.init)), adjoints),
        });
        forward
    }

    /// A loop as a counted one. An `awhile` is appended, with a counter.
    fn counted(&mut self, original: &mut Control) -> Loop {
        let (mut step, init) =
            (original.blocks[original.blocks.len() - 1].clone(), original.init.clone());
        let count = match original.flow {
            Flow::For(count) => count,
            _ => {
                let counter = |this: &mut Self| this.out.new_columns(&[], &[Type::I64])[0];
                let (mut counting, [tested, own, total]) =
                    (original.clone(), [(); 3].map(|()| counter(self)));
                let (next, more) = self.aside(|this| {
                    this.out.scalar(|out| {
                        let own = own.at(out, &[]);
                        out.offset(own, 1)
                    })
                });
                counting.init.push(port(&[], &[self.out.scalar(|out| int(out, 0))]));
                counting
                    .blocks
                    .iter_mut()
                    .zip([tested, own])
                    .for_each(|(block, own)| block.params.push(port(&[], &[own])));
                counting.blocks[1].body.extend(next);
                counting.blocks[1].yields.push(port(&[], &[more]));
                counting.results.push(port(&[], &[total]));
                // The count is that of the slowest slice, so none may stop early.
                counting.settles = false;
                self.out.body.push(Instr::Control(Box::new(counting)));
                step.params.insert(0, port(&[], &[counter(self)]));
                self.out.define(SizeDef::Read(total.id))
            }
        };
        let extents = sizes_of(&step.params).zip(sizes_of(&init));
        let steady = extents.filter(|&(own, _)| self.facts.is_steady(own)).collect();
        Loop { step, init, count, steady }
    }

    /// Makes a loop carry its count as the extent of an array without columns, and returns that result.
    fn pass_count_through(&mut self, original: &mut Control, repeat: &mut Loop) -> SizeId {
        let [own, result] = [(); 2].map(|()| self.out.signature.defining_port(1, &[]));
        for (step, init) in
            [(&mut original.blocks[0], &mut original.init), (&mut repeat.step, &mut repeat.init)]
        {
            init.push(port(&[repeat.count], &[]));
            step.params.push(own.clone());
            step.yields.push(own.clone());
        }
        repeat.steady.insert(own.shape[0], repeat.count);
        original.results.push(result.clone());
        self.out.size(repeat.count, SizeOp::Min, result.shape[0])
    }

    /// For each instruction of a step, whether it varies, and whether it is reversed in each iteration. An
    /// invariant generate is so if it has more axes and elements than what it reads, since its adjoint
    /// would be larger.
    fn placement(&mut self, step: &Block) -> (Vec<bool>, Vec<bool>) {
        let (depends, mut expanded) =
            (dependents(step, self.out.signature).0, FxHashMap::<ArrayId, usize>::default());
        let mark = self.facts.mark();
        self.facts.learn(&step.body, self.out.signature);
        let is_inside = |(instr, &depends): (&Instr, &bool)| match instr {
            Instr::Work(op) if !depends && matches!(op.kind, Kind::Generate { .. }) => {
                let rank = |own: ArrayId| {
                    let shape = self.out.shape(own);
                    let is_reshape = self.facts.is_reshape(&shape, &op.space);
                    let rank = if is_reshape { op.space.len() } else { shape.len() };
                    expanded.get(&own).copied().unwrap_or(rank)
                };
                let most =
                    op.reads().into_iter().filter(|own| self.active.contains(own)).map(rank).max();
                let most = most.filter(|&most| most < op.space.len());
                expanded.extend(
                    most.iter().flat_map(|&most| op.results.iter().map(move |&own| (own, most))),
                );
                most.is_some()
            }
            _ => depends,
        };
        let inside = step.body.iter().zip(&depends).map(is_inside).collect();
        self.facts.forget_since(mark);
        (depends, inside)
    }

    /// Appends the reverse of all the iterations, for the instructions that are `inside`. `names` has the
    /// copies of the others. Returns what must run in place of the loop, or after it if it is an `awhile`.
    fn iterations(
        &mut self,
        (repeat, original): (&Loop, Control),
        inside: &[bool],
        mut names: Renaming,
        adjoints: &Adjoints,
    ) -> Vec<Instr> {
        let (step, state) = (&repeat.step, repeat.state());
        let body = Vec::from_iter(
            step.body.iter().zip(inside).filter(|(_, inside)| **inside).map(|(instr, _)| instr),
        );
        let params = Vec::from_iter(columns_of(&step.params));
        let outer = self
            .active_uses(body.iter().copied(), columns_of(&step.yields))
            .into_iter()
            .filter(|own| !params.contains(own));
        let targets = Vec::from_iter(outer.map(|own| names.array(own)));

        // The reverse carries the adjoints of the active state, port by port, and then those of the targets.
        let (carried, mut init, mut given) = (
            Vec::from_iter(state.iter().map(|own| self.positions(&own.columns))),
            Vec::new(),
            adjoints,
        );
        for (result, carried) in original.results.iter().zip(&carried) {
            init.push(port(
                &result.shape,
                &Vec::from_iter(
                    carried.iter().map(|&k| self.or_zeros(given[k], result.columns[k])),
                ),
            ));
            given = &given[result.columns.len()..];
        }
        let mut outside =
            Vec::from_iter(targets.iter().map(|own| self.adjoints.remove(own).unwrap_or_default()));
        for (&target, own) in targets.iter().zip(&mut outside) {
            init.push(port(&self.out.shape(target), &[self.or_zeros(own.base.take(), target)]));
        }
        let pick = |ports: &[Port]| {
            Vec::from_iter(
                ports
                    .iter()
                    .zip(&carried)
                    .flat_map(|(own, carried)| carried.iter().map(|&k| own.columns[k])),
            )
        };

        let (arriving, loops) = (self.out.signature.ports_like(&init), self.loops);
        let (mut reverse, (current, yields)) = self.block(|this| {
            let current = this.fresh_state(repeat);
            names.bind(&step.params, &current);
            let (mut forward, next) =
                (this.copy(&mut names, body.iter().copied()), names.ports(&step.yields));
            let shapes = next
                .iter()
                .map(|own| own.shape.clone())
                .chain(targets.iter().map(|&own| this.out.shape(own)));
            let shapes =
                Vec::from_iter(shapes.zip(&arriving).filter(|(_, own)| !own.columns.is_empty()));
            forward.extend(
                this.aside(|this| {
                    shapes.iter().for_each(|(shape, own)| this.out.equate(&own.shape, shape))
                })
                .0,
            );
            let all = Vec::from_iter(columns_of(&arriving).map(|own| Some(this.out.column(own))));
            let (of_state, of_targets) = all.split_at(all.len() - targets.len());
            this.add_columns(&targets, of_targets);
            this.loops += 1;
            this.sweep(forward, |this| this.add_columns(&pick(&next), of_state));
            let all = [pick(&current[1..]), targets.clone()].concat();
            let mut sums = Vec::from_iter(
                this.take(&all).into_iter().zip(&all).map(|(sum, &own)| this.or_zeros(sum, own)),
            )
            .into_iter();
            let shapes = current[1..]
                .iter()
                .map(|own| own.shape.clone())
                .chain(targets.iter().map(|&own| this.out.shape(own)));
            let leaving = |(shape, like): (Vec<SizeId>, &Port)| match like.columns.len() {
                0 => like.clone(),
                count => port(&shape, &Vec::from_iter(sums.by_ref().take(count))),
            };
            let yields = Vec::from_iter(shapes.zip(&arriving).map(leaving));
            (current, yields)
        });
        self.loops = loops;

        let (graph, root) = dependences(&reverse, &yields, self.out.signature);
        let live = graph.before([root]);
        sweep(&mut reverse, &live);
        let (columns, sizes) = (
            |own: ArrayId| live.contains(names.array(own)),
            |own: SizeId| live.contains(names.size(own)),
        );
        let reverse = Block { params: [current, arriving].concat(), body: reverse, yields };
        let (forward, tape) = self
            .aside(|this| Tape::record(this.out, repeat, original, (&columns, &sizes), this.tapes));
        let results = tape.play(self.out, repeat, &reverse, init);

        let (of_state, of_targets) = results.split_at(state.len());
        of_state
            .iter()
            .zip(&repeat.init)
            .filter(|(own, _)| !own.columns.is_empty())
            .for_each(|(own, first)| self.out.equate(&own.shape, &first.shape));
        for ((&target, own), sum) in targets.iter().zip(outside).zip(of_targets) {
            self.out.equate(&sum.shape, &self.out.shape(target));
            self.adjoints
                .insert(target, Adjoint { base: Some(self.out.column(sum.columns[0])), ..own });
        }
        let sums = Vec::from_iter(columns_of(of_state).map(|own| Some(self.out.column(own))));
        self.add_columns(&pick(&repeat.init), &sums);
        forward
    }

    /// Parameters like those of a step, and as active. A steady extent is the initial one.
    fn fresh_state(&mut self, repeat: &Loop) -> Vec<Port> {
        let fresh = |own: &Port| {
            let extent = |size: &SizeId| {
                repeat.steady.get(size).copied().unwrap_or_else(|| self.out.signature.new_size())
            };
            let shape = Vec::from_iter(own.shape.iter().map(extent));
            let types =
                Vec::from_iter(own.columns.iter().map(|&column| self.out.column(column).ty));
            let columns: Vec<Column> = self.out.new_columns(&shape, &types);
            let active = self.positions(&own.columns);
            self.active.extend(active.into_iter().map(|k| columns[k].id));
            Port { shape, columns: ids(&columns) }
        };
        repeat.step.params.iter().map(fresh).collect()
    }
}
