//! This module differentiates scalar code in reverse mode, from its results back to its reads.
//!
//! A branch is computed again before it is reversed. A loop here has few inputs, so it is run again in
//! forward mode with a direction for each, and needs no memory.

use std::collections::BTreeMap;

use accel_ir::builder::{Builder, Copier, Plain, Runs};
use accel_ir::{
    Binary, Code, Def, IdVec, If, Op, Region, Signature, Stmt, Type, Unary, Value, While,
};
use rustc_hash::FxHashMap;

use super::scalar_loops::inputs;
use crate::derivative::algebra::{
    add, all, basis, components, compose, dimension, dot, slope_type, type_of, unary, zero,
};
use crate::derivative::forward::Duals;
use crate::derivative::slopes::{Point, has_slope};

/// The adjoint of a read.
pub(super) struct Read {
    /// The read, in the source.
    pub source: Value,
    /// Zero where the read does not happen.
    pub adjoint: Value,
    pub happens: Value,
    pub index: Vec<Value>,
    pub may_fail: bool,
}

/// What the reverse of a region contributes.
#[derive(Default)]
struct Scope {
    /// The adjoints of values of the source.
    adjoints: BTreeMap<Value, Value>,
    reads: Vec<Read>,
}

impl Scope {
    fn add(&mut self, out: &mut Builder, value: Value, adjoint: Option<Value>) {
        let sum = add(out, self.adjoints.get(&value).copied(), adjoint);
        self.adjoints.extend(sum.map(|sum| (value, sum)));
    }
}

/// Copies `code`, which yields some values and then their adjoints, and reverses it.
pub(super) fn reverse(
    out: &mut Builder,
    code: &Code,
    active: &IdVec<Value, bool>,
    index: &[Value],
    signature: &Signature,
) -> Vec<Read> {
    let mut sweep = Sweep { code, active, signature, copier: Copier::new(&code.values) };
    let yields = sweep.copier.region(out, &mut Plain, &code.body, index);
    let adjoints = Vec::from_iter(yields[yields.len() / 2..].iter().copied().map(Some));
    sweep.region(out, &code.body.stmts, &code.body.yields, &adjoints).reads
}

struct Sweep<'a> {
    code: &'a Code,
    active: &'a IdVec<Value, bool>,
    signature: &'a Signature,
    copier: Copier<'a>,
}

impl Sweep<'_> {
    /// Reverses statements that have been copied, and whose first `yields` have `adjoints`.
    fn region(
        &mut self,
        out: &mut Builder,
        stmts: &[Stmt],
        yields: &[Value],
        adjoints: &[Option<Value>],
    ) -> Scope {
        let mut scope = Scope::default();
        for (&value, &adjoint) in
            yields.iter().zip(adjoints).filter(|(value, _)| self.active[**value])
        {
            scope.add(out, value, adjoint);
        }
        for stmt in stmts.iter().rev() {
            let adjoints =
                Vec::from_iter(stmt.results().iter().map(|own| scope.adjoints.remove(own)));
            match (stmt, &adjoints[..]) {
                _ if adjoints.iter().all(Option::is_none) => {}
                (&Stmt::Let(value), &[Some(adjoint)]) => {
                    self.operation(out, &mut scope, value, adjoint)
                }
                (Stmt::If(choice), _) => self.choice(out, &mut scope, choice, &adjoints),
                (Stmt::While(repeat), _) => self.repeat(out, &mut scope, (stmt, repeat), &adjoints),
                _ => unreachable!("fusion comes later"),
            }
        }
        scope
    }

    fn operation(&mut self, out: &mut Builder, scope: &mut Scope, value: Value, adjoint: Value) {
        let (source, result) =
            (&self.code.values[value], self.copier.translate_one(out, &mut Plain, value));
        let point = Point {
            def: Def { args: self.copier.translate(out, &mut Plain, &source.args), ..*source },
            result,
        };
        if let Op::Read(_) = source.op {
            let (happens, index) = (out.constant(Type::Bool, 1), point.def.args.to_vec());
            return scope.reads.push(Read {
                source: value,
                adjoint,
                happens,
                index,
                may_fail: false,
            });
        }
        for (k, &arg) in source.args.iter().enumerate() {
            if self.active[arg] && has_slope(&self.code.values, source, k) {
                let sum = point.pull_back(out, k, adjoint, scope.adjoints.get(&arg).copied());
                scope.adjoints.extend(sum.map(|sum| (arg, sum)));
            }
        }
    }

    /// Each branch yields what it contributes, and zeros for what the other does. A failed check fails
    /// for all of them instead.
    fn choice(
        &mut self,
        out: &mut Builder,
        scope: &mut Scope,
        choice: &If,
        adjoints: &[Option<Value>],
    ) {
        let (test, is_check) = (
            self.copier.translate_one(out, &mut Plain, choice.test),
            choice.is_check(&self.code.values),
        );
        let (mut inner, mut exports, mut failures) =
            (Vec::new(), [Vec::new(), Vec::new()], Vec::new());
        let mut branches = [0, 1].map(|which| {
            let branch = &choice.branches[which];
            out.open(Runs::AtMostOnce, &[]);
            let yields = self.copier.region(out, &mut Plain, branch, &[]);
            let own = self.region(out, &branch.stmts, &branch.yields, adjoints);
            let of_reads = own.reads.iter().flat_map(|read| {
                [read.adjoint, read.happens].into_iter().chain(read.index.iter().copied())
            });
            exports[which] = own.adjoints.values().copied().chain(of_reads).collect();
            inner.push(own);
            if let Some(failure) = yields
                .iter()
                .map(|&own| out.values()[own].clone())
                .find(|def| which == 1 && matches!(def.op, Op::Fail(_)))
            {
                let mut failed = FxHashMap::default();
                let fail = |&like: &Value| match type_of(out, like) {
                    ty if ty.as_local().is_some() => zero(out, ty),
                    ty => {
                        *failed.entry(ty).or_insert_with(|| out.push(Def { ty, ..failure.clone() }))
                    }
                };
                failures = exports[0].iter().map(fail).collect();
            }
            let others = if which == 1 && failures.is_empty() {
                zeros(out, &exports[0])
            } else {
                failures.clone()
            };
            out.close([others, exports[which].clone()].concat())
        });
        // A zero `Local` is no constant, so the first branch gets those from outside.
        branches[0].yields.extend(zeros(out, &exports[1]));
        let results = merged(out, test, branches);

        let (mut results, tests) = (results.into_iter(), [test, unary(out, Unary::Not, test)]);
        for (own, test) in inner.into_iter().zip(tests) {
            own.adjoints
                .into_keys()
                .zip(&mut results)
                .for_each(|(value, adjoint)| scope.add(out, value, Some(adjoint)));
            for mut read in own.reads {
                let mut next = || results.next().expect("each export has a result");
                let (adjoint, happens) = (next(), next());
                read.happens =
                    if !is_check && out.as_const(read.happens).is_some() { test } else { happens };
                for at in &mut read.index {
                    *at = Some(next()).filter(|_| !out.is_visible(*at)).unwrap_or(*at);
                }
                scope.reads.push(Read { adjoint, may_fail: read.may_fail || is_check, ..read });
            }
        }
    }

    fn repeat(
        &mut self,
        out: &mut Builder,
        scope: &mut Scope,
        (stmt, repeat): (&Stmt, &While),
        adjoints: &[Option<Value>],
    ) {
        let (inputs, values) = (inputs(stmt, self.code, self.active), &self.code.values);
        let types = Vec::from_iter(inputs.iter().map(|own| slope_type(values[own.value].ty)));
        let (directions, mut first, mut seeds) =
            (types.iter().copied().map(dimension).sum(), 0, Vec::new());
        for &ty in &types {
            let own = first..first + dimension(ty);
            seeds.push(Vec::from_iter(
                (0..directions).map(|k| own.contains(&k).then(|| basis(out, ty, k - first))),
            ));
            first = own.end;
        }
        let places = Vec::from_iter(inputs.iter().map(|own| {
            let array = own.column?;
            let index: Vec<Value> = self.copier.translate(out, &mut Plain, &values[own.value].args);
            Some((array, index))
        }));
        let read = &|_: &mut Builder, array, index: &[Value]| {
            let place = Some((array, index.to_vec()));
            let input = places.iter().position(|own| *own == place);
            input.map_or(vec![None; directions], |k| seeds[k].clone())
        };
        let tangents = inputs.iter().map(|own| own.value).zip(seeds.iter().cloned()).collect();
        let mut duals = Duals {
            code: self.code,
            active: self.active,
            copier: &mut self.copier,
            tangents,
            directions,
            read,
        };
        duals.stmts(out, std::slice::from_ref(stmt));

        let mut directions = 0..;
        for ((input, ty), place) in inputs.iter().zip(types).zip(places.clone()) {
            let component = |direction: usize| {
                let pairs = repeat
                    .results
                    .iter()
                    .zip(adjoints)
                    .filter_map(|(&own, &adjoint)| adjoint.zip(duals.tangent(own, direction)));
                let pairs = Vec::from_iter(
                    pairs.flat_map(|(a, b)| components(out, a).into_iter().zip(components(out, b))),
                );
                let widest =
                    pairs.iter().map(|pair| type_of(out, pair.0)).max_by_key(|ty| ty.bytes())?;
                dot(out, widest, pairs)
            };
            let parts = Vec::from_iter(directions.by_ref().take(dimension(ty)).map(component));
            let adjoint = compose(out, ty, &parts);
            let Some((array, index)) = place else {
                scope.add(out, input.value, Some(adjoint));
                continue;
            };
            // The loop may never reach a read whose index is outside.
            let within = Vec::from_iter(index.iter().zip(&self.signature.arrays[array].shape).map(
                |(&at, &extent)| {
                    let extent = out.size(extent);
                    out.binary(Binary::InBounds, at, extent)
                },
            ));
            let happens = all(out, &within);
            scope.reads.push(Read {
                source: input.value,
                adjoint,
                happens,
                index,
                may_fail: false,
            });
        }
    }
}

fn zeros(out: &mut Builder, like: &[Value]) -> Vec<Value> {
    like.iter().map(|&own| zero(out, type_of(out, own))).collect()
}

/// Appends a choice between two regions, and returns its results. Equal ones are one value.
fn merged(out: &mut Builder, test: Value, mut branches: [Region; 2]) -> Vec<Value> {
    if branches.iter().all(|branch| branch.stmts.is_empty()) {
        return out.if_else(test, |_, which| branches[which].yields.clone());
    }
    let [first, second] = branches.each_mut().map(|own| std::mem::take(&mut own.yields));
    let (mut known, mut results) = (FxHashMap::default(), Vec::new());
    let result = |pair: (Value, Value)| {
        *known.entry(pair).or_insert_with(|| {
            branches[0].yields.push(pair.0);
            branches[1].yields.push(pair.1);
            results.extend(out.bound(&out.types(&[pair.0])));
            results[results.len() - 1]
        })
    };
    let all = first.into_iter().zip(second).map(result).collect();
    out.stmt(Stmt::If(Box::new(If { test, branches, results })));
    all
}
