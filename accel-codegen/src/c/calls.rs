//! Chooses the runs of statements that become [outlined](super::outline) functions, and prints the
//! calls to those functions.
//!
//! A run qualifies if it computes only scalars, is costly enough to be worth a call, and has few
//! enough inputs and outputs to pass them in registers.

use std::slice;

use accel_ir::text::commas;
use accel_ir::{Op, Stmt, Value};
use accel_opt::analysis::compile_cost::{COSTLY, cost};
use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{each_nested, literals, runs};
use super::{Printer, names};

/// The highest [`cost`] of one outlined function.
const MAX_FUNCTION_COST: usize = 256;
/// More arguments and results than this would not pass in registers.
const MAX_PASSED: usize = 24;

/// Statements that become one call.
pub(super) struct Call<'s> {
    pub stmts: &'s [Stmt],
    inputs: Vec<Value>,
    outputs: Vec<Value>,
}

impl Printer<'_> {
    /// Chooses the calls that replace runs of `stmts`, keyed by the position of each run's first
    /// statement.
    pub(super) fn calls<'s>(&mut self, stmts: &'s [Stmt]) -> FxHashMap<usize, Call<'s>> {
        if self.uses.is_empty() {
            self.uses = self.count_uses(&self.code.body.stmts).into_iter().collect();
        }
        let (values, mut worklist, mut at) = (&self.code.values, Vec::new(), 0);
        for alike in stmts.chunk_by(|a, b| self.can_outline(a) && self.can_outline(b)) {
            for run in runs(alike, values, MAX_FUNCTION_COST) {
                worklist.extend(self.can_outline(&run[0]).then_some((at, run)));
                at += run.len();
            }
        }
        let mut calls = FxHashMap::default();
        while let Some((at, run)) = worklist.pop() {
            let (call, half) = (self.as_call(run), run.len() / 2);
            if cost(run, values) < COSTLY || call.outputs.is_empty() {
                continue;
            } else if call.inputs.len() + call.outputs.len() <= MAX_PASSED {
                calls.insert(at, call);
            } else if half > 0 {
                worklist.extend([(at, &run[..half]), (at + half, &run[half..])]);
            }
        }
        calls
    }

    /// Whether a statement only computes scalars. A branch or a loop must also be short and hold no
    /// costly operation, since such an operation gets a function of its own inside the branch or
    /// loop.
    fn can_outline(&self, stmt: &Stmt) -> bool {
        let (values, whole) = (&self.code.values, slice::from_ref(stmt));
        if cost(whole, values) > MAX_FUNCTION_COST {
            return false;
        }
        let mut is_eligible = true;
        each_nested(whole, &mut |inner| {
            is_eligible &= inner.results().iter().all(|&value| self.ty(value).as_local().is_none());
            is_eligible &= match *inner {
                Stmt::Let(value)
                    if inner != stmt && cost(&[Stmt::Let(value)], values) >= COSTLY =>
                {
                    false
                }
                Stmt::Let(value) => match values[value].op {
                    Op::Unary(_) | Op::Binary(_) | Op::MulAdd | Op::Select => true,
                    Op::Cast | Op::Bitcast => true,
                    Op::Read(array) => {
                        self.dialect.outlines_effects && self.arrays[&array].1.is_none()
                    }
                    Op::Fail(_) => self.dialect.outlines_effects,
                    _ => false,
                },
                Stmt::If(_) => true,
                Stmt::While(_) => self.dialect.outlines_effects,
                _ => false,
            };
        });
        is_eligible
    }

    /// How often the text of some statements names each value, in the order of first use.
    fn count_uses(&self, stmts: &[Stmt]) -> Vec<(Value, usize)> {
        let (mut positions, mut counts) = (FxHashMap::default(), Vec::new());
        each_nested(stmts, &mut |stmt| {
            if matches!(stmt, Stmt::Let(value) if self.folded_offsets.contains(value)) {
                return;
            }
            let yields = stmt.regions().into_iter().flat_map(|region| region.yields.clone());
            for value in stmt.operands(&self.code.values).into_iter().chain(yields) {
                let value = self.value_in_scope(value);
                let position = *positions.entry(value).or_insert(counts.len());
                counts.extend((position == counts.len()).then_some((value, 0)));
                counts[position].1 += 1;
            }
        });
        counts
    }

    fn as_call<'s>(&self, stmts: &'s [Stmt]) -> Call<'s> {
        let mut defined = FxHashSet::<Value>::default();
        each_nested(stmts, &mut |stmt| {
            defined.extend(stmt.results());
            defined.extend(stmt.regions().into_iter().flat_map(|region| &region.params));
        });
        let uses = self.count_uses(stmts);
        let literals = literals(stmts, &self.code.values, |_| true);
        let is_input = |&&(value, count): &&(Value, usize)| match self.code.values[value].op {
            // A constant that is used once probably differs in the next similar run. Passing it as
            // an argument lets both runs share the function.
            Op::Const(_) => count == 1 && !literals.contains(&value),
            _ => !defined.contains(&value),
        };
        let inputs = uses.iter().filter(is_input).map(|&(value, _)| value).collect();
        let uses = FxHashMap::from_iter(uses);
        let results = stmts.iter().flat_map(Stmt::results).copied();
        let outputs = results.filter(|value| uses.get(value) != self.uses.get(value)).collect();
        Call { stmts, inputs, outputs }
    }

    pub(super) fn call(&mut self, Call { stmts, inputs, outputs }: &Call<'_>) {
        let mut args = Vec::from_iter(inputs.iter().map(|&input| self.name(input)));
        let caller = self.begin_function();
        let mut params = Vec::new();
        for (k, &input) in inputs.iter().enumerate() {
            params.push(format!("{} arg{k}", self.ty(input)));
            self.bind(input, format!("arg{k}"));
        }
        let columns = self.columns(stmts).into_iter();
        let mut shared = Vec::from_iter(
            columns.map(|(array, ty)| (format!("const {ty}*"), self.address(array, None))),
        );
        let (mut can_fail, mut polls) = (false, false);
        each_nested(stmts, &mut |stmt| {
            can_fail |= matches!(stmt, Stmt::Let(_)) && !self.cannot_fail_or_loop(stmt);
            polls |= self.polls && matches!(stmt, Stmt::While(_));
        });
        if polls {
            self.text.line("u32 spins = 0;");
        }
        if can_fail || polls {
            let failure = [("Failure", names::FAILURE), ("u64", names::FIRST_CHECK)];
            shared.extend(failure.map(|(ty, name)| (ty.to_string(), name.to_string())));
        }
        for (ty, name) in shared {
            params.push(format!("{ty} {name}"));
            args.push(name);
        }
        self.stmts(stmts);
        let results =
            Vec::from_iter(outputs.iter().map(|&value| (self.ty(value), self.name(value))));
        let function = self.end_function(caller, &params, &results);

        let mut sources = vec![format!("{function}({})", commas(args))];
        if outputs.len() > 1 {
            let all = self.temporary("results");
            self.text.line(format_args!("const {function}_results {all} = {};", sources[0]));
            sources = (0..outputs.len()).map(|k| format!("{all}.field{k}")).collect();
        }
        for (&value, source) in outputs.iter().zip(sources) {
            let (ty, name) = (self.ty(value), self.name(value));
            self.text.line(format_args!("const {ty} {name} = {source};"));
        }
    }
}
