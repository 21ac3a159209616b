//! Turns the short branches of a stage into selections (if-conversion).
//!
//! A thread's points then form straight-line code, and what a branch reads of loop-invariant arrays
//! is loaded ahead of the iteration that needs it. Such a read has its index clamped, which is safe
//! because no operand of a pipeline is empty, unless the launch holds only a window of it.

use accel_ir::{ArrayId, Binary, Code, Def, If, Op, Region, Stmt, Type, Value, Values};
use accel_opt::analysis::compile_cost::cost;
use accel_opt::pipeline::{Stage, Variance};

/// The most that the two sides of a converted branch may cost.
const MAX_COST: usize = 64;

/// The loop-invariant arrays that may be read ahead.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReadAhead {
    /// Only those of rank 0.
    Scalars,
    /// Also those of which many points read one element in each iteration.
    Broadcasts,
    /// Also those whose elements stay in registers.
    Held,
}

struct Converter<'a> {
    values: &'a mut Values,
    stage: &'a Stage,
    ahead: ReadAhead,
    is_on_chip: &'a dyn Fn(ArrayId) -> Option<bool>,
    /// The parameters of the stage's loops.
    axes: Vec<Value>,
}

/// Converts the branches of `code`, whose values have the numbers that they have in `stage`. For a
/// read that depends on the loop's state, `is_on_chip` says whether it stays on chip.
pub(super) fn speculate(
    code: &mut Code,
    stage: &Stage,
    ahead: ReadAhead,
    is_on_chip: &dyn Fn(ArrayId) -> Option<bool>,
) {
    let loops = std::iter::successors(code.body.first_loop(), |nest| nest.body.first_loop());
    let axes = loops.flat_map(|nest| nest.body.params.clone()).collect();
    Converter { values: &mut code.values, stage, ahead, is_on_chip, axes }.region(&mut code.body);
}

impl Converter<'_> {
    fn region(&mut self, region: &mut Region) {
        for mut stmt in std::mem::take(&mut region.stmts) {
            let is_wanted = matches!(stmt, Stmt::If(_))
                && self.is_harmless(&stmt)
                && cost(std::slice::from_ref(&stmt), self.values) <= MAX_COST;
            match stmt {
                Stmt::If(choice) if is_wanted => self.convert(*choice, &mut region.stmts),
                _ => {
                    stmt.regions_mut().into_iter().for_each(|inner| self.region(inner));
                    region.stmts.push(stmt);
                }
            }
        }
    }

    /// A check that has been proved never takes its second branch.
    fn reached_branches(&self, choice: &If) -> usize {
        if self.values[choice.test].op == Op::Const(1) { 1 } else { 2 }
    }

    /// Whether a statement is safe and cheap where the program would not have reached it.
    fn is_harmless(&self, stmt: &Stmt) -> bool {
        match stmt {
            Stmt::If(choice) => {
                let reached = &choice.branches[..self.reached_branches(choice)];
                reached.iter().flat_map(|own| &own.stmts).all(|own| self.is_harmless(own))
            }
            Stmt::Let(value) => match self.values[*value] {
                Def { op: Op::Read(array), .. } => {
                    (self.is_on_chip)(array).unwrap_or_else(|| self.is_shared_read(*value))
                }
                Def { op: Op::Binary(Binary::Div | Binary::Rem), ty, .. } => !ty.is_int(),
                Def { op, .. } => {
                    op.is_floating()
                        || matches!(
                            op,
                            Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Cast | Op::MulAdd
                        )
                }
            },
            _ => false,
        }
    }

    /// Whether a read of a loop-invariant array serves all the iterations, or many points of one.
    fn is_shared_read(&self, read: Value) -> bool {
        let index = &self.values[read].args;
        let is_counter = |at: &Value| matches!(self.values[*at].op, Op::Read(_));
        let is_plain = |at: &Value| {
            self.axes.contains(at) || is_counter(at) && self.values[*at].args.is_empty()
        };
        match self.stage.variance[read] {
            _ if index.is_empty() => true,
            _ if self.ahead == ReadAhead::Scalars => false,
            Variance::Invariant => self.ahead == ReadAhead::Held,
            _ => index.iter().all(is_plain) && !self.axes.iter().all(|axis| index.contains(axis)),
        }
    }

    fn convert(&mut self, choice: If, stmts: &mut Vec<Stmt>) {
        let (reached, If { test, branches, results }) = (self.reached_branches(&choice), choice);
        for (k, &result) in results.iter().enumerate() {
            let args = [test, branches[0].yields[k], branches[reached - 1].yields[k]];
            self.values[result] = Def::new(self.values[result].ty, Op::Select, &args);
        }
        for stmt in branches.into_iter().take(reached).flat_map(|branch| branch.stmts) {
            match stmt {
                Stmt::If(inner) => self.convert(*inner, stmts),
                Stmt::Let(value) => {
                    self.clamp_index(value, stmts);
                    stmts.push(stmt);
                }
                _ => unreachable!("a harmless branch has no other statements"),
            }
        }
        stmts.extend(results.into_iter().map(Stmt::Let));
    }

    /// If `value` reads an operand, moves its index into that operand.
    fn clamp_index(&mut self, value: Value, stmts: &mut Vec<Stmt>) {
        let op = self.values[value].op;
        let operand = self.stage.kernel.reads.iter().find(|own| op == Op::Read(own.array));
        for (k, &extent) in operand.iter().flat_map(|own| &own.shape).enumerate() {
            let extent = self.values.push(Def::new(Type::I64, Op::Size(extent), &[]));
            let args = [self.values[value].args[k], extent];
            let within = self.values.push(Def::new(Type::I64, Op::Binary(Binary::Clamp), &args));
            stmts.push(Stmt::Let(within));
            self.values[value].args[k] = within;
        }
    }
}
