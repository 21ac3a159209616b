//! This module differentiates scalar code in forward mode, in several directions at once.

use accel_ir::build::Column;
use accel_ir::builder::{Builder, Copier, Plain};
use accel_ir::{ArrayId, Code, Def, IdVec, If, Op, Region, Stmt, Value, While};
use rustc_hash::FxHashMap;

use crate::derivative::activity::{self, Active};
use crate::derivative::algebra::{choose, nonzero, or_zero, slope_type};
use crate::derivative::slopes::{Point, has_slope};

/// A tangent for each direction.
pub(in crate::derivative) type Directions = Vec<Option<Value>>;

/// The tangents of some columns.
#[derive(Default)]
pub(in crate::derivative) struct Tangents {
    pub columns: FxHashMap<ArrayId, Column>,
}

impl Tangents {
    /// Copies some code with `args` for its parameters. `seeds` has the number of directions, and the
    /// tangents of the parameters at some positions; those of columns lie in the first direction.
    /// Returns what the code yields, and for each direction the tangents of the `wanted` yields.
    pub fn inline(
        &self,
        out: &mut Builder,
        code: &Code,
        args: &[Value],
        (directions, seeds): (usize, Vec<(usize, Directions)>),
        wanted: &[usize],
    ) -> (Vec<Value>, Vec<Vec<Option<Value>>>) {
        let columns = Active::from_iter(
            code.reads().into_iter().filter(|own| self.columns.contains_key(own)),
        );
        let tangents =
            FxHashMap::from_iter(seeds.into_iter().map(|(k, own)| (code.body.params[k], own)));
        let wanted = Vec::from_iter(wanted.iter().map(|&k| code.body.yields[k]));
        let active =
            &activity::values(code, &columns, &Vec::from_iter(tangents.keys().copied()), &wanted);
        let read = &|out: &mut Builder, array, index: &[Value]| {
            let first = self.columns.get(&array).map(|own| own.at(out, index));
            (0..directions).map(|k| first.filter(|_| k == 0)).collect()
        };
        let mut duals = Duals {
            code,
            active,
            copier: &mut Copier::new(&code.values),
            tangents,
            directions,
            read,
        };
        duals.copier.bind(&code.body.params, args);
        duals.stmts(out, &code.body.stmts);
        let direction = |k: usize| wanted.iter().map(|&own| duals.tangent(own, k)).collect();
        let found = (0..directions).map(direction).collect();
        (duals.copier.translate(out, &mut Plain, &code.body.yields), found)
    }
}

/// Gives the tangents of a column at an index.
pub(in crate::derivative) type ReadTangents<'a> =
    dyn Fn(&mut Builder, ArrayId, &[Value]) -> Directions + 'a;

/// A copy of scalar code that also computes tangents.
pub(in crate::derivative) struct Duals<'a, 'c> {
    pub code: &'c Code,
    pub active: &'a IdVec<Value, bool>,
    pub copier: &'a mut Copier<'c>,
    /// The tangents of the values of the source. A value that is missing has none.
    pub tangents: FxHashMap<Value, Directions>,
    pub directions: usize,
    pub read: &'a ReadTangents<'a>,
}

impl Duals<'_, '_> {
    pub fn tangent(&self, value: Value, direction: usize) -> Option<Value> {
        self.tangents.get(&value).and_then(|own| own[direction])
    }

    pub fn stmts(&mut self, out: &mut Builder, stmts: &[Stmt]) {
        for stmt in stmts {
            match stmt {
                Stmt::If(choice) if self.has_active(&choice.results) => self.choice(out, choice),
                Stmt::While(repeat) if self.has_active(&repeat.results) => self.repeat(out, repeat),
                _ => self.copier.stmts(out, &mut Plain, std::slice::from_ref(stmt)),
            }
            if let &Stmt::Let(value) = stmt
                && self.active[value]
            {
                let tangents = self.operation(out, value);
                self.tangents.insert(value, tangents);
            }
        }
    }

    fn has_active(&self, values: &[Value]) -> bool {
        values.iter().any(|&own| self.active[own])
    }

    fn operation(&mut self, out: &mut Builder, value: Value) -> Directions {
        let (source, result) =
            (&self.code.values[value], self.copier.translate_one(out, &mut Plain, value));
        let point = Point {
            def: Def { args: self.copier.translate(out, &mut Plain, &source.args), ..*source },
            result,
        };
        if let Op::Read(array) = source.op {
            return (self.read)(out, array, &point.def.args);
        }
        let direction = |direction: usize| {
            let of_arg = |(k, &arg)| {
                self.tangent(arg, direction).filter(|_| has_slope(&self.code.values, source, k))
            };
            point.push_forward(out, &Vec::from_iter(source.args.iter().enumerate().map(of_arg)))
        };
        (0..self.directions).map(direction).collect()
    }

    /// The copies of `values`, and then the tangents of those whose partners in `like` are active.
    fn pack(&mut self, out: &mut Builder, values: &[Value], like: &[Value]) -> Vec<Value> {
        let mut all: Vec<Value> = self.copier.translate(out, &mut Plain, values);
        for k in (0..values.len()).filter(|&k| self.active[like[k]]) {
            let (own, ty) =
                (out.values()[all[k]].clone(), slope_type(self.code.values[values[k]].ty));
            for direction in 0..self.directions {
                // A tangent fails where its value does.
                all.push(match own.op {
                    Op::Fail(_) => out.push(Def { ty, ..own.clone() }),
                    _ => or_zero(out, self.tangent(values[k], direction), ty),
                });
            }
        }
        all
    }

    /// The inverse of [`pack`](Self::pack).
    fn unpack(&mut self, out: &Builder, values: &[Value], like: &[Value], packed: &[Value]) {
        self.copier.bind(values, packed);
        let active = values.iter().zip(like).filter(|(_, like)| self.active[**like]);
        for ((&value, _), own) in active.zip(packed[values.len()..].chunks(self.directions)) {
            self.tangents.insert(value, own.iter().map(|&own| nonzero(out, own)).collect());
        }
    }

    fn region(&mut self, out: &mut Builder, region: &Region, like: &[Value]) -> Vec<Value> {
        self.stmts(out, &region.stmts);
        self.pack(out, &region.yields, like)
    }

    fn choice(&mut self, out: &mut Builder, choice: &If) {
        let test = self.copier.translate_one(out, &mut Plain, choice.test);
        let results = choose(out, test, |out, which| {
            self.region(out, &choice.branches[which], &choice.results)
        });
        self.unpack(out, &choice.results, &choice.results, &results);
    }

    fn repeat(&mut self, out: &mut Builder, repeat: &While) {
        let [test, step] = &repeat.regions;
        let init = self.pack(out, &repeat.init, &step.params);
        let results = out.while_loop(init, repeat.is_bounded, |out, which, state| {
            if which == 0 {
                return self.copier.region(out, &mut Plain, test, state);
            }
            self.unpack(out, &step.params, &step.params, state);
            self.region(out, step, &step.params)
        });
        self.unpack(out, &repeat.results, &step.params, &results);
    }
}
