//! This module finds the bounds checks of a stage whose indices are affine in its axes and in the
//! iteration number. The host can prove those from the sizes, once for all the iterations.

use std::ops::Range;

use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{ArrayId, Binary, Code, Op, SizeId, Sizes, Stmt, Value};

/// A test that `0 <= index < extent`, on which a check depends.
#[derive(Debug)]
pub(super) struct Guard {
    pub test: Value,
    /// The index and `extent - 1 - index`, neither of which may be negative.
    slacks: [Vec<Term>; 2],
}

/// A product of a constant, some sizes and at most one variable.
#[derive(Debug)]
struct Term {
    coefficient: i64,
    sizes: Vec<SizeId>,
    variable: Option<Variable>,
}

#[derive(Debug, Clone, Copy)]
enum Variable {
    Axis(usize),
    Counter,
}

/// The guards of `code`, whose loops have the parameters `axes`.
pub(super) fn guards(code: &Code, axes: &[Value], counter: Option<ArrayId>) -> Vec<Guard> {
    let (values, mut pending) = (&code.values, Vec::new());

    code.body.each_stmt(&mut |stmt, _| {
        if let Stmt::If(check) = stmt
            && check.is_check(values)
        {
            pending.push(check.test);
        }
    });
    let variable = |value: Value| match values[value].op {
        Op::Read(array) if Some(array) == counter => Some(Variable::Counter),
        _ => axes.iter().position(|&axis| axis == value).map(Variable::Axis),
    };
    let terms = |poly: Poly| {
        let term = |term: &accel_ir::poly::Term| {
            let mut own = Term { coefficient: term.coefficient, sizes: Vec::new(), variable: None };
            for &atom in &term.factors {
                match atom {
                    Atom::Size(size) => own.sizes.push(size),
                    Atom::Value(_) if own.variable.is_some() => return None,
                    Atom::Value(value) => own.variable = Some(variable(value)?),
                }
            }
            Some(own)
        };
        poly.terms().iter().map(term).collect::<Option<Vec<Term>>>()
    };
    let (mut forms, mut found) = (Forms::default(), Vec::new());
    let mut seen = rustc_hash::FxHashSet::default();
    while let Some(test) = pending.pop() {
        match values[test].op {
            _ if !seen.insert(test) => {}
            Op::Binary(Binary::And) => pending.extend(&values[test].args),
            Op::Binary(Binary::InBounds) => {
                let [index, extent] = [0, 1].map(|k| forms.of(values, values[test].args[k]));
                let room = extent.minus(&index).and_then(|room| room.minus(&1.into()));
                let slacks = terms(index).zip(room.and_then(terms));
                found.extend(slacks.map(|slacks| Guard { test, slacks: slacks.into() }));
            }
            _ => {}
        }
    }
    found
}

impl Guard {
    /// Whether the test holds at every point of `space`, in each of `iterations`.
    pub fn always_holds(&self, space: &[SizeId], sizes: &Sizes, iterations: &Range<i64>) -> bool {
        let least = |term: &Term| {
            let ends = match term.variable {
                None => [1, 1],
                Some(Variable::Axis(axis)) => [0, sizes[space[axis]] - 1],
                Some(Variable::Counter) => [iterations.start, iterations.end - 1],
            };
            let factor = term
                .sizes
                .iter()
                .try_fold(term.coefficient, |all, &n| all.checked_mul(sizes[n]))?;
            Some(factor.checked_mul(ends[0])?.min(factor.checked_mul(ends[1])?))
        };
        self.slacks.iter().all(|terms| {
            let sum = terms.iter().try_fold(0i64, |sum, term| sum.checked_add(least(term)?));
            sum.is_some_and(|sum| sum >= 0)
        })
    }
}
