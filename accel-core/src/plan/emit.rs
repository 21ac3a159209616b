//! Writes the code of each pass, following a [`Placement`].

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::placement::{Nest, Placement};
use super::{Pass, Step};
use crate::ir::{
    Args, ArrayId, ArrayOp, Binary, Def, Fold, IdVec, Instr, Kind, Loop, Op, Program, Sink, SizeId,
    Stmt, Store, Type, Value,
};
use crate::simplify::{Builder, Rules, Runs, inline};

/// The host statements and the passes of a program, in the order in which they run.
pub(super) fn steps(program: &Program, placement: &Placement) -> Vec<Step> {
    let mut needed = IdVec::filled(program.signature.arrays.len(), false);
    program.signature.output_columns().for_each(|array| needed[array] = true);
    let mut roots: Vec<&Nest> = placement.nests.iter().filter(|n| n.outer.is_none()).collect();
    roots.sort_by_key(|nest| Reverse(nest.level));
    let mut host = placement.host.iter().peekable();

    // Backwards, so that a column is stored only if a later step really loads it.
    let mut steps = Vec::new();
    loop {
        let level = roots.last().map_or(usize::MAX, |nest| nest.level);
        if let Some(&(at, _)) = host.next_if(|(_, before)| *before < level) {
            let Instr::Host(stmt) = &program.body[at] else { unreachable!("it is a host step") };
            stmt.array().into_iter().for_each(|array| needed[array] = true);
            steps.push(Step::Host(stmt.clone()));
        } else if let Some(root) = roots.pop() {
            let known = FxHashMap::default();
            let fuser = Fuser { program, placement, needed: &needed, known, evaluated: Vec::new() };
            if let Some(pass) = fuser.pass(root) {
                pass.reads.iter().for_each(|operand| needed[operand.array] = true);
                steps.push(Step::Pass(Box::new(pass)));
            }
        } else {
            steps.reverse();
            return steps;
        }
    }
}

struct Fuser<'a> {
    program: &'a Program,
    placement: &'a Placement,
    needed: &'a IdVec<ArrayId, bool>,
    /// The elements that were computed in this pass.
    known: FxHashMap<(ArrayId, Args), Value>,
    evaluated: Vec<usize>,
}

impl Rules for Fuser<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let Op::Read(array) = def.op else { return out.push(def) };
        let key = (array, def.args.clone());
        if let Some(&value) = self.known.get(&key).filter(|&&value| out.is_visible(value)) {
            return value;
        }
        match self.placement.producers[array].filter(|&at| self.placement.inlined[at]) {
            Some(at) => {
                let values = self.element(out, at, &def.args);
                self.remember(at, &def.args, &values);
                self.known[&key]
            }
            None => out.push(def),
        }
    }
}

impl<'a> Fuser<'a> {
    fn pass(mut self, root: &Nest) -> Option<Pass> {
        let (mut out, _) = Builder::new(&[]);
        let index = open_loop(&mut out, &root.space);
        if let Some(inner) = root.inner {
            self.inner_loop(&mut out, &self.placement.nests[inner], &index);
        }
        self.members(&mut out, root, &index);
        let body = out.close(Vec::new());
        let extents = root.space.iter().map(|&extent| out.size(extent)).collect();
        let (operator, results) = Default::default();
        out.stmt(Stmt::Loop(Box::new(Loop {
            extents,
            body,
            operator,
            sink: Sink::Fold,
            results,
            tile: None,
        })));

        self.evaluated.sort_unstable();
        self.evaluated.dedup();
        let mut sites: Vec<_> = self.evaluated.iter().map(|&at| self.op(at).site).collect();
        sites.dedup();
        let is_input = |array| self.placement.producers[array].is_none();
        Pass::new(out.finish(Vec::new()), sites, &self.program.signature, is_input)
    }

    /// The loop that folds, and after it the seeds.
    fn inner_loop(&mut self, out: &mut Builder, nest: &Nest, row: &[Value]) {
        let space = &nest.space[row.len()..];
        let index = [row, &open_loop(out, space)].concat();
        let yields = self.members(out, nest, &index);
        let types = out.types(&yields);
        let body = out.close(yields);

        // Sibling folds become one, whose operator applies each of theirs to its own columns.
        let mut start = 0;
        let mut folds = Vec::new();
        for &at in nest.members.iter().rev() {
            if let Kind::Fold(fold) = &self.op(at).kind {
                folds.push((at, &**fold, start..start + self.op(at).results.len()));
                start += self.op(at).results.len();
            }
        }
        let params = out.open(Runs::Repeatedly, &types.repeat(2));
        let (left, right) = params.split_at(types.len());
        let mut combined = Vec::new();
        for (_, fold, columns) in &folds {
            let args = [&left[columns.clone()], &right[columns.clone()]].concat();
            combined.extend(inline(out, self, &fold.operator, &args));
        }
        let operator = out.close(combined);

        let extents: Vec<Value> = space.iter().map(|&extent| out.size(extent)).collect();
        let results = out.bound(&types);
        let (folded, lengths) = (results.clone(), extents.clone());
        out.stmt(Stmt::Loop(Box::new(Loop {
            extents,
            body,
            operator,
            sink: Sink::Fold,
            results,
            tile: None,
        })));
        for (at, fold, columns) in folds {
            let values = self.seeded(out, fold, &folded[columns], &lengths);
            self.define(out, at, row, &values);
        }
    }

    fn seeded(
        &mut self,
        out: &mut Builder,
        fold: &Fold,
        folded: &[Value],
        extents: &[Value],
    ) -> Vec<Value> {
        let Some(seed) = &fold.seed else { return folded.to_vec() };
        let seed = inline(out, self, seed, &[]);
        let (zero, mut has_points) = (out.constant(Type::I64, 0), out.constant(Type::Bool, 1));
        for &extent in extents {
            let is_positive = out.binary(Binary::Lt, zero, extent);
            has_points = out.binary(Binary::And, has_points, is_positive);
        }
        out.choose(has_points, |out, which| match which {
            0 => inline(out, self, &fold.operator, &[&seed, folded].concat()),
            _ => seed.clone(),
        })
    }

    /// Evaluates the members of a loop at its index, and gives the elements that are to be folded.
    fn members(&mut self, out: &mut Builder, nest: &Nest, index: &[Value]) -> Vec<Value> {
        let mut to_fold = Vec::new();
        for &at in nest.members.iter().rev() {
            let values = self.element(out, at, index);
            match self.op(at).kind {
                Kind::Generate { .. } => self.define(out, at, index, &values),
                Kind::Fold(_) => to_fold.extend(values),
            }
        }
        to_fold
    }

    fn element(&mut self, out: &mut Builder, at: usize, index: &[Value]) -> Vec<Value> {
        self.evaluated.push(at);
        inline(out, self, &self.op(at).element, index)
    }

    /// Records the results of an operation at `index`, and stores those that a later step needs.
    fn define(&mut self, out: &mut Builder, at: usize, index: &[Value], values: &[Value]) {
        self.remember(at, index, values);
        for (&array, &value) in self.op(at).results.iter().zip(values) {
            if self.needed[array] {
                out.stmt(Stmt::Store(Store { array, index: index.into(), value }));
            }
        }
    }

    fn remember(&mut self, at: usize, index: &[Value], values: &[Value]) {
        for (&array, &value) in self.op(at).results.iter().zip(values) {
            self.known.insert((array, index.into()), value);
        }
    }

    fn op(&self, at: usize) -> &'a ArrayOp {
        match &self.program.body[at] {
            Instr::Array(op) => op,
            Instr::Host(_) => unreachable!("only array operations are placed in loops"),
        }
    }
}

fn open_loop(out: &mut Builder, space: &[SizeId]) -> Vec<Value> {
    let runs = if space.is_empty() { Runs::AtMostOnce } else { Runs::Repeatedly };
    out.open(runs, &vec![Type::I64; space.len()])
}
