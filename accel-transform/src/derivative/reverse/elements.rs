//! This module reverses element functions. One generate computes the adjoint of each read at each point,
//! and those are then [transposed](crate::derivative::transpose).

use accel_ir::build::{Column, control, ids, read};
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::{
    ArrayId, ArrayOp, Block, Code, Derivative, Flow, IdVec, Instr, Kind, Op, SizeId, SizeOp, Value,
};
use rustc_hash::FxHashMap;

use super::lift::lift;
use super::scalar::{Read, reverse};
use super::scalar_loops::{is_hard, unrolled};
use super::{Adjoints, Reverse};
use crate::derivative::activity;
use crate::derivative::algebra::{slope_type, type_of};
use crate::derivative::emit::{Emit, over, port};
use crate::derivative::transpose::{Access, Source, Transposer, with_affine_reads};

/// One scatter or fold takes the adjoints of at most this many reads.
const MAX_FIELDS: usize = 32;

/// The positions at which there is an adjoint, and those adjoints.
pub(super) fn present(adjoints: &Adjoints) -> (Vec<usize>, Vec<Column>) {
    adjoints.iter().enumerate().filter_map(|(k, own)| Some((k, (*own)?))).unzip()
}

/// The values at some positions, and then their `adjoints`.
pub(super) fn seeded(values: &[Value], positions: &[usize], adjoints: Vec<Value>) -> Vec<Value> {
    positions.iter().map(|&k| values[k]).chain(adjoints).collect()
}

impl Reverse<'_, '_> {
    pub fn generate(&mut self, op: &ArrayOp, adjoints: &Adjoints) {
        let (positions, adjoints) = present(adjoints);
        self.elements(&op.space, |out, index| {
            let values = inline(out, &mut Plain, &op.element, index);
            seeded(&values, &positions, read(out, &adjoints, index))
        });
    }

    /// Contributes to all that `element` reads at the points of `space`. It gives some values, and then
    /// their adjoints.
    pub fn elements(
        &mut self,
        space: &[SizeId],
        element: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>,
    ) {
        self.function(space, over(space.len(), element));
    }

    fn function(&mut self, space: &[SizeId], code: Code) {
        let active = self.active_values(&code);
        if !code.body.stmts.iter().any(|stmt| is_hard(stmt, &code, &active)) {
            return self.straight(space, &code);
        }
        let mut targets =
            Vec::from_iter(code.reads().into_iter().filter(|own| self.active.contains(own)));
        targets.sort_unstable();
        targets.dedup();
        match unrolled(&code, &active) {
            Some((short, limits)) if limits.is_empty() => self.function(space, short),
            Some((short, limits)) => {
                let tests = Vec::from_iter(
                    limits.into_iter().map(|(size, most)| self.out.size_by(size, SizeOp::Le, most)),
                );
                let is_short = self.out.reduce(SizeOp::Min, &tests);
                self.choice(Flow::Guard(is_short), &targets, |this, which| match which {
                    0 => this.function(space, short.clone()),
                    _ => this.deferred(space, &code, &active, &targets),
                });
            }
            None => self.deferred(space, &code, &active, &targets),
        }
    }

    fn active_values(&self, code: &Code) -> IdVec<Value, bool> {
        activity::values(code, &self.active, &[], &code.body.yields[..code.body.yields.len() / 2])
    }

    /// Reverses a function without hard loops.
    fn straight(&mut self, space: &[SizeId], code: &Code) {
        let (space, code) = &with_affine_reads(self.out, space, code, &self.active);
        let (active, mut transposer) =
            (self.active_values(code), Transposer::new(code, self.facts, self.is_final));
        let (mut out, index) = Builder::new(&code.types(&code.body.params));
        let (mut yields, mut columns) = (Vec::new(), FxHashMap::default());
        let (mut accesses, mut known) = (Vec::<Access>::new(), FxHashMap::default());
        for Read { source, adjoint, happens, index, may_fail } in
            reverse(&mut out, code, &active, &index, self.out.signature)
        {
            let def = &code.values[source];
            let Op::Read(target) = def.op else { unreachable!("it is a read") };
            let shape = self.out.shape(target);
            let mut stored = |value: Value| {
                *columns.entry(value).or_insert_with(|| {
                    let column = self.out.new_columns(space, &[type_of(&out, value)])[0];
                    yields.push((value, column.id));
                    column
                })
            };
            let at =
                known.entry((def.args.clone(), happens, shape.clone())).or_insert(accesses.len());
            if accesses.get(*at).is_none_or(|own| own.targets.len() == MAX_FIELDS) {
                let opaque = |k: usize| {
                    (!transposer.is_affine(def.args[k], shape[k])).then(|| stored(index[k]))
                };
                let index = (0..shape.len()).map(opaque).collect();
                let source = Source {
                    space: space.clone(),
                    adjoints: Vec::new(),
                    flag: stored(happens),
                    index,
                };
                *at = accesses.len();
                accesses.push(Access {
                    index: def.args.to_vec(),
                    targets: Vec::new(),
                    source,
                    may_fail,
                });
            }
            accesses[*at].targets.push(target);
            accesses[*at].source.adjoints.push(stored(adjoint));
        }
        let (yields, results): (Vec<Value>, Vec<ArrayId>) = yields.into_iter().unzip();
        let (site, kind) = (self.out.site, Kind::Generate { barrier: false });
        let op = ArrayOp { site, space: space.clone(), element: out.finish(yields), kind, results };
        self.out.body.push(Instr::Work(Box::new(op)));
        for (target, part) in transposer.parts(self.out, accesses) {
            self.add_part(target, part);
        }
    }

    /// Leaves the reverse of a function with hard loops to the next round, as a derivative of nested code.
    fn deferred(
        &mut self,
        space: &[SizeId],
        code: &Code,
        active: &IdVec<Value, bool>,
        targets: &[ArrayId],
    ) {
        let like = |this: &mut Self, &target: &ArrayId| {
            this.out.new_columns(&this.out.shape(target), &[this.out.column(target).ty])[0]
        };
        let [variables, results] =
            [(); 2].map(|()| Vec::from_iter(targets.iter().map(|own| like(self, own))));
        let mut code = code.clone();
        code.rename_reads(&targets.iter().copied().zip(ids(&variables)).collect());
        let (body, yields) = self.aside(|this| {
            let mut columns = lift(this.out, space, &code, active);
            let adjoints = columns.split_off(columns.len() / 2);
            let values = Vec::from_iter(
                columns.iter().map(|&own| this.out.converted(Some(own), space, slope_type(own.ty))),
            );
            vec![port(space, &values), port(space, &adjoints)]
        });
        let init = targets
            .iter()
            .map(|&own| port(&self.out.shape(own), &[self.out.column(own)]))
            .collect();
        let [params, mut defined] = [&variables, &results].map(|all| {
            Vec::from_iter(all.iter().map(|own| self.out.signature.result_port(own.id)))
        });
        defined.splice(..0, self.out.signature.ports_like(&yields[..1]));
        let flow = Flow::Derivative(Derivative::Reverse);
        self.out.body.push(control(
            self.out.site,
            flow,
            init,
            vec![Block { params, body, yields }],
            defined,
        ));
        self.add_columns(targets, &Vec::from_iter(results.into_iter().map(Some)));
    }
}
