//! This module classifies the coordinates at which an element function reads.

use accel_ir::build::BlockBuilder;
use accel_ir::builder::Builder;
use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{Binary, Code, Def, IdVec, Op, Region, SizeId, SizeOp, Stmt, Value};

use crate::derivative::algebra::int;
use crate::derivative::facts::Facts;

/// An offset that takes more operations is not computed again.
const MAX_OPERATIONS: usize = 32;

/// An affine function of the axes. The atoms of its polynomials are the same at all points.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Linear {
    pub slopes: Vec<Poly>,
    pub rest: Poly,
}

impl Linear {
    /// The axes that it depends on.
    pub fn axes(&self) -> impl Iterator<Item = usize> {
        (0..self.slopes.len()).filter(|&axis| !self.slopes[axis].terms().is_empty())
    }

    /// The axis that it follows with a slope of 1, if it depends on no other.
    pub fn shifted_axis(&self) -> Option<usize> {
        let &[axis] = &Vec::from_iter(self.axes())[..] else { return None };
        (self.slopes[axis].as_constant() == Some(1)).then_some(axis)
    }
}

#[derive(Clone)]
pub(super) enum Coordinate {
    Linear(Linear),
    /// Brought within the extent by a boundary rule.
    Bounded(Binary, Linear),
    Opaque,
}

impl Coordinate {
    pub fn linear(&self) -> Option<&Linear> {
        match self {
            Coordinate::Linear(own) | Coordinate::Bounded(_, own) => Some(own),
            Coordinate::Opaque => None,
        }
    }
}

pub(super) struct Indices<'a> {
    code: &'a Code,
    facts: &'a Facts,
    forms: Forms<'static>,
    /// For each value that is the same at all points and harmless anywhere, its operations.
    uniform: IdVec<Value, Option<usize>>,
    is_data: IdVec<Value, bool>,
}

impl<'a> Indices<'a> {
    pub fn of(code: &'a Code, facts: &'a Facts) -> Self {
        let mut uniform = IdVec::<Value, Option<usize>>::default();
        for (_, def) in code.values.iter() {
            let is_harmless = match def.op {
                Op::Binary(Binary::Div | Binary::Rem) => {
                    matches!(code.values[def.args[1]].op, Op::Const(1..))
                }
                Op::Read(_) => def.args.is_empty(),
                op => matches!(
                    op,
                    Op::Const(_)
                        | Op::Size(_)
                        | Op::Unary(_)
                        | Op::Binary(_)
                        | Op::Select
                        | Op::Cast
                ),
            };
            let operations = def.args.iter().try_fold(1, |all, &arg| Some(all + uniform[arg]?));
            uniform.push(operations.filter(|&all| is_harmless && all <= MAX_OPERATIONS));
        }
        let mut found = Indices {
            code,
            facts,
            forms: Forms::default(),
            uniform,
            is_data: IdVec::filled(code.values.len(), false),
        };
        found.find_data(&code.body);
        found
    }

    fn find_data(&mut self, region: &Region) {
        for stmt in &region.stmts {
            stmt.regions().into_iter().for_each(|inner| self.find_data(inner));
            let mut is_data = matches!(*stmt, Stmt::Let(value) if matches!(&self.code.values[value],
                Def { op: Op::Read(array), args, .. } if !args.is_empty() && !self.facts.is_regular(*array)));
            stmt.each_use(&self.code.values, &mut |used| is_data |= self.is_data[used]);
            stmt.results().iter().for_each(|&result| self.is_data[result] = is_data);
        }
    }

    /// Whether any of some values depends on the elements of an array that is data.
    pub fn depends_on_data(&self, values: &[Value]) -> bool {
        values.iter().any(|&value| self.is_data[value])
    }

    fn form(&mut self, value: Value) -> Poly {
        self.facts.expand(&self.forms.of(&self.code.values, value))
    }

    fn split(&self, mut rest: Poly) -> Option<Linear> {
        let mut slopes = Vec::new();
        for &axis in &self.code.body.params {
            let slope;
            (slope, rest) = rest.split(Atom::Value(axis))?;
            slopes.push(slope);
        }
        let is_uniform =
            |atom| !matches!(atom, Atom::Value(value) if self.uniform[value].is_none());
        let is_linear = slopes.iter().chain([&rest]).flat_map(Poly::atoms).all(is_uniform);
        is_linear.then_some(Linear { slopes, rest })
    }

    pub fn coordinate(&mut self, value: Value, extent: SizeId) -> Coordinate {
        let (form, def) = (self.form(value), &self.code.values[value]);
        if let Some(linear) = self.split(form) {
            return Coordinate::Linear(linear);
        }
        let Op::Binary(rule @ (Binary::Clamp | Binary::Mirror | Binary::Wrap)) = def.op else {
            return Coordinate::Opaque;
        };
        let [inner, bound] = [0, 1].map(|k| self.form(def.args[k]));
        let linear = self.split(inner).filter(|_| bound == self.facts.form(extent));
        linear.map_or(Coordinate::Opaque, |own| Coordinate::Bounded(rule, own))
    }

    /// The position of an index in row-major order, if that is affine, as it is for a reshape.
    pub fn position(&mut self, index: &[Value], shape: &[SizeId]) -> Option<Linear> {
        let mut position = Poly::default();
        for (&at, &extent) in index.iter().zip(shape) {
            position = position.times(&self.facts.form(extent))?.plus(&self.form(at))?;
        }
        self.split(position)
    }

    /// Computes a polynomial of a [`Linear`].
    pub fn evaluate(&self, out: &mut Builder, form: &Poly) -> Value {
        let zero = int(out, 0);
        form.terms().iter().fold(zero, |sum, term| {
            let coefficient = int(out, term.coefficient);
            let product = term.factors.iter().fold(coefficient, |product, &atom| {
                let factor = match atom {
                    Atom::Size(size) => out.size(size),
                    Atom::Value(value) => self.copy(out, value),
                };
                out.binary(Binary::Mul, product, factor)
            });
            out.binary(Binary::Add, sum, product)
        })
    }

    fn copy(&self, out: &mut Builder, value: Value) -> Value {
        let def = &self.code.values[value];
        let args = def.args.iter().map(|&arg| self.copy(out, arg)).collect();
        out.push(Def { args, ..*def })
    }

    /// Computes a linear function, leaving out the axes that have no value.
    pub fn apply(&self, out: &mut Builder, linear: &Linear, index: &[Option<Value>]) -> Value {
        let rest = self.evaluate(out, &linear.rest);
        linear.axes().fold(rest, |sum, axis| {
            let Some(at) = index[axis] else { return sum };
            let slope = self.evaluate(out, &linear.slopes[axis]);
            let term = out.binary(Binary::Mul, at, slope);
            out.binary(Binary::Add, term, sum)
        })
    }
}

/// Has the host compute a polynomial whose atoms are all sizes.
pub(super) fn on_host(out: &mut BlockBuilder<'_>, form: &Poly) -> SizeId {
    let mut terms = vec![out.constant(0)];
    for term in form.terms() {
        let mut factors = vec![out.constant(term.coefficient)];
        factors.extend(
            term.factors
                .iter()
                .filter_map(|atom| if let Atom::Size(size) = *atom { Some(size) } else { None }),
        );
        terms.push(out.reduce(SizeOp::Mul, &factors));
    }
    out.reduce(SizeOp::Add, &terms)
}
