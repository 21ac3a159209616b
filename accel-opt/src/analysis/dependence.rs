//! This module finds the values of scalar code that depend on some of its parameters, through data
//! or through control.

use accel_ir::{IdVec, Op, Region, Stmt, Value, Values};

/// The values of a region that may change when some parameters do. What a failed check reports does
/// not count, since its value is always zero.
#[derive(Debug)]
pub struct Dependents(IdVec<Value, bool>);

impl Dependents {
    /// Analyses `region` for the parameters `roots`.
    pub fn of(values: &Values, region: &Region, roots: impl IntoIterator<Item = Value>) -> Self {
        let mut found = Dependents(IdVec::filled(values.len(), false));
        roots.into_iter().for_each(|root| found.0[root] = true);
        // Each round follows every loop once more, so nested loops need no rounds of their own.
        while found.visit(values, region) {}
        found
    }

    /// Whether a value depends on the roots.
    pub fn contains(&self, value: Value) -> bool {
        self.0[value]
    }

    /// Whether a branch or a sequential loop takes the same path for any values of the roots.
    pub fn is_uniform(&self, stmt: &Stmt) -> bool {
        match stmt {
            Stmt::If(choice) => !self.0[choice.test],
            Stmt::While(repeat) => !self.0[repeat.regions[0].yields[0]],
            _ => false,
        }
    }

    /// Returns whether the state of some loop has newly become dependent.
    fn visit(&mut self, values: &Values, region: &Region) -> bool {
        let mut has_grown = false;
        for stmt in &region.stmts {
            stmt.regions().into_iter().for_each(|inner| has_grown |= self.visit(values, inner));
            let is_divergent = !self.is_uniform(stmt);
            match stmt {
                Stmt::Let(value) if matches!(values[*value].op, Op::Fail(_)) => {}
                Stmt::If(choice) => {
                    for (k, &result) in choice.results.iter().enumerate() {
                        let mut sources = choice.branches.iter().map(|branch| branch.yields[k]);
                        self.0[result] = is_divergent || sources.any(|own| self.0[own]);
                    }
                }
                Stmt::While(repeat) => {
                    let [test, step] = &repeat.regions;
                    for (k, &result) in repeat.results.iter().enumerate() {
                        let depends =
                            is_divergent || self.0[repeat.init[k]] || self.0[step.yields[k]];
                        has_grown |= depends && !self.0[result];
                        [result, test.params[k], step.params[k]]
                            .into_iter()
                            .for_each(|own| self.0[own] |= depends);
                    }
                }
                _ => {
                    let mut depends = false;
                    stmt.each_use(values, &mut |value| depends |= self.0[value]);
                    stmt.results().iter().for_each(|&result| self.0[result] = depends);
                }
            }
        }
        has_grown
    }
}
