//! This module finds the range of ranks that a program reads from a sort.
//!
//! It bounds the last coordinate of each read by polynomials of sizes. If the reader is a generate,
//! only the part of its own index space that is read in turn counts.

use accel_ir::build::BlockBuilder;
use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{ArrayId, ArrayOp, Code, Dataflow, Def, Kind, Op, SizeId, SizeOp, Stmt, Work};

use super::Rows;
use crate::analysis::LoopInvariance;

/// The analysis of one sort gives up after it has looked at this many operations.
const MAX_VISITS: usize = 64;

/// A range of ranks. It lies within a row, and is empty only if the row is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub first: SizeId,
    pub count: SizeId,
}

/// The least and the greatest of some coordinates.
type Interval = [Poly; 2];

impl Window {
    /// Defines the window of the sort at position `at`. Returns `None` if any rank may be read.
    pub fn read_from(
        block: &mut BlockBuilder<'_>,
        flow: &Dataflow<'_>,
        at: usize,
        rows: &Rows<'_>,
        invariance: &LoopInvariance,
    ) -> Option<Window> {
        let mut demand = Demand { flow, visits: 0 };
        let intervals = demand.of(&flow.body[at].results(), rows.outer().len())?;
        // The sort cannot wait for a size that is computed after it, and must not be repeated in
        // each iteration of a loop for the sake of one.
        let depth = invariance.depth(flow.body[at].results()[0]);
        let is_known = |atom| match atom {
            Atom::Size(size) => {
                flow.size_producer(size).is_none_or(|producer| producer < at)
                    && invariance.size_depth(size) <= depth
            }
            Atom::Value(_) => false,
        };
        let is_whole = intervals.is_empty() || intervals.contains(&whole(rows.len())?);
        (!is_whole && intervals.iter().flatten().flat_map(Poly::atoms).all(is_known))
            .then_some(())?;

        let [least, greatest] = [(0, SizeOp::Min), (1, SizeOp::Max)].map(|(end, op)| {
            let ends = Vec::from_iter(intervals.iter().map(|own| evaluate(block, &own[end])));
            block.reduce(op, &ends)
        });
        let last = block.size_by(rows.len(), SizeOp::Sub, 1);
        let first = block.size(least, SizeOp::Min, last);
        let first = block.size_by(first, SizeOp::Max, 0);
        let greatest = block.size(greatest, SizeOp::Max, first);
        let greatest = block.size(greatest, SizeOp::Min, last);
        let beyond = block.size(greatest, SizeOp::Sub, first);
        Some(Window { first, count: block.size_by(beyond, SizeOp::Add, 1) })
    }

    /// This window if the size `holds` is 1, and a whole row of `len` if it is 0.
    pub fn or_whole(self, block: &mut BlockBuilder<'_>, holds: SizeId, len: SizeId) -> Window {
        let omitted = block.size(len, SizeOp::Sub, self.count);
        let [first, omitted] =
            [self.first, omitted].map(|size| block.size(size, SizeOp::Mul, holds));
        Window { first, count: block.size(len, SizeOp::Sub, omitted) }
    }
}

fn whole(extent: SizeId) -> Option<Interval> {
    Some([0.into(), Poly::from(Atom::Size(extent)).minus(&1.into())?])
}

/// Computes a polynomial of sizes on the host, wrapping as scalar code does.
fn evaluate(block: &mut BlockBuilder<'_>, poly: &Poly) -> SizeId {
    let mut terms = Vec::new();
    for term in poly.terms() {
        let sizes = term.factors.iter().filter_map(|atom| match atom {
            Atom::Size(size) => Some(*size),
            Atom::Value(_) => None,
        });
        let mut factors = Vec::from_iter(sizes);
        if term.coefficient != 1 || factors.is_empty() {
            factors.push(block.constant(term.coefficient));
        }
        terms.push(block.reduce(SizeOp::WrappingMul, &factors));
    }
    if terms.is_empty() { block.constant(0) } else { block.reduce(SizeOp::WrappingAdd, &terms) }
}

struct Demand<'a> {
    flow: &'a Dataflow<'a>,
    visits: usize,
}

impl Demand<'_> {
    /// Intervals that cover every coordinate along `axis` at which one of `arrays` is read.
    fn of(&mut self, arrays: &[ArrayId], axis: usize) -> Option<Vec<Interval>> {
        let mut users = Vec::from_iter(arrays.iter().flat_map(|&array| self.flow.users(array)));
        users.sort_unstable();
        users.dedup();
        let mut intervals = Vec::new();
        for &user in users {
            self.visits += 1;
            let op = self.flow.op(user).filter(|_| self.visits <= MAX_VISITS)?;
            (!op.defaults().iter().any(|default| arrays.contains(default))).then_some(())?;
            for (position, code) in op.codes().enumerate() {
                for coordinate in coordinates(code, arrays, axis) {
                    let found = self.bounds(op, position == 0, &coordinate)?;
                    let new =
                        Vec::from_iter(found.into_iter().filter(|own| !intervals.contains(own)));
                    intervals.extend(new);
                    (intervals.len() <= MAX_VISITS).then_some(())?;
                }
            }
        }
        Some(intervals)
    }

    /// The intervals of a coordinate in one of the functions of `op`.
    fn bounds(
        &mut self,
        op: &ArrayOp,
        is_element: bool,
        coordinate: &Poly,
    ) -> Option<Vec<Interval>> {
        let Some(Atom::Value(value)) =
            coordinate.atoms().find(|atom| matches!(atom, Atom::Value(_)))
        else {
            return Some(vec![[coordinate.clone(), coordinate.clone()]]);
        };
        let axis = op.element.body.params.iter().position(|&own| is_element && own == value)?;
        let (slope, rest) = coordinate.split(Atom::Value(value))?;
        rest.atoms().all(|atom| matches!(atom, Atom::Size(_))).then_some(())?;
        let inner = is_harmless(op).then(|| self.of(&op.results, axis)).flatten();
        let moved = |[low, high]: Interval| match slope.as_constant()? {
            1 => Some([rest.plus(&low)?, rest.plus(&high)?]),
            -1 => Some([rest.minus(&high)?, rest.minus(&low)?]),
            _ => None,
        };
        inner.unwrap_or(vec![whole(op.space[axis])?]).into_iter().map(moved).collect()
    }
}

/// The coordinate along `axis` of each read of one of `arrays`.
fn coordinates(code: &Code, arrays: &[ArrayId], axis: usize) -> Vec<Poly> {
    let (mut forms, mut found) = (Forms::default(), Vec::new());
    code.body.each_stmt(&mut |stmt, _| {
        if let Stmt::Let(value) = stmt
            && let Def { op: Op::Read(array), args, .. } = &code.values[*value]
            && arrays.contains(array)
        {
            found.push(forms.of(&code.values, args[axis]));
        }
    });
    found.dedup();
    found
}

/// Whether `op` is a generate that could run on wrong elements without any effect.
fn is_harmless(op: &ArrayOp) -> bool {
    let mut has_effects = false;
    op.element.each_op(|op| has_effects |= matches!(op, Op::Fail(_) | Op::Native(..)));
    op.element.body.each_stmt(&mut |stmt, _| {
        has_effects |= matches!(stmt, Stmt::While(repeat) if !repeat.is_bounded);
    });
    matches!(op.kind, Kind::Generate { .. }) && !has_effects
}
