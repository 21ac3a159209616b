//! This module finds which axes of a kernel each statement depends on. A statement that ignores an
//! axis need be computed only once for all the points of a tile that differ along that axis alone.

use std::collections::BTreeMap;

use accel_ir::{Binary, IdVec, Op, Stmt, Value, Values};

use super::{Kernel, Purpose};
use crate::analysis::statement_cost;

/// A set of axes, with bit `k` for axis `k`.
pub type Axes = u32;

/// The axes that the values of some straight-line statements depend on.
#[derive(Debug)]
pub struct Dependence<'a> {
    values: &'a Values,
    axes: IdVec<Value, Axes>,
}

impl<'a> Dependence<'a> {
    /// Analyses `stmts`, which must be in order, and in which the values `axes` are the index.
    pub fn new<'s>(
        values: &'a Values,
        axes: &[Value],
        stmts: impl IntoIterator<Item = &'s Stmt>,
    ) -> Self {
        let mut found = Dependence { values, axes: IdVec::filled(values.len(), 0) };
        axes.iter().enumerate().for_each(|(k, &axis)| found.axes[axis] = 1 << k);
        for stmt in stmts {
            let axes = found.of(stmt);
            stmt.results().iter().for_each(|&value| found.axes[value] = axes);
        }
        found
    }

    /// The axes that a statement depends on.
    pub fn of(&self, stmt: &Stmt) -> Axes {
        let mut axes = 0;
        stmt.each_use(self.values, &mut |value| axes |= self.axes[value]);
        axes
    }

    /// The axes that a value depends on.
    pub fn of_value(&self, value: Value) -> Axes {
        self.axes[value]
    }
}

/// The estimated instructions of a statement, those of its regions included.
pub(super) fn work(stmt: &Stmt, values: &Values) -> u64 {
    let nested = stmt.regions().into_iter().map(|r| crate::analysis::region_cost(r, values));
    statement_cost(stmt, values) + nested.sum::<u64>()
}

/// The instructions of one point of a map with several axes, by the axes that they depend on.
pub(super) fn work_by_axes(kernel: &Kernel) -> Vec<(Axes, u64)> {
    let is_wanted = kernel.purpose == Purpose::Map && kernel.outer.len() > 1;
    let Some(nest) = kernel.code.body.first_loop().filter(|_| is_wanted) else { return Vec::new() };
    let (values, body) = (&kernel.code.values, &nest.body);
    let dependence = Dependence::new(values, &body.params, &body.stmts);
    let mut found = BTreeMap::new();
    for stmt in &body.stmts {
        *found.entry(dependence.of(stmt)).or_default() += work(stmt, values);
    }
    found.into_iter().collect()
}

/// The number of branches of a map whose test compares the index along the last axis.
pub(super) fn branches_on_last_axis(kernel: &Kernel) -> usize {
    let (values, mut count) = (&kernel.code.values, 0);
    let nest = kernel.code.body.first_loop().filter(|_| kernel.purpose == Purpose::Map);
    let Some((nest, last)) = nest.and_then(|nest| Some((nest, nest.body.params.last()?))) else {
        return 0;
    };
    nest.body.each_stmt(&mut |stmt, _| {
        let Stmt::If(choice) = stmt else { return };
        let test = &values[choice.test];
        let compares =
            matches!(test.op, Op::Binary(Binary::Eq | Binary::Ne | Binary::Lt | Binary::Le));
        count += usize::from(compares && test.args.contains(last));
    });
    count
}
