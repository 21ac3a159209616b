//! This pass checks the floats that each scalar function gives.
//!
//! Each float gets an *excuse*: a `bool` that says whether it was computed from a NaN or an infinity that
//! the function did not make itself. A result of that kind without an excuse is a failure.

use accel_ir::builder::{Builder, Copier, Plain};
use accel_ir::error::Site;
use accel_ir::{ArithmeticChecks, Binary, Code, Def, Op, Program, Region, Stmt, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Special, checked};
use crate::derivative::inline_libraries;

/// A failure shows at most this many of the inputs that the result comes from.
const MAX_SHOWN: usize = 4;

/// Checks all the functions of a program that has no derivatives left.
pub fn check_results(program: &mut Program, checks: ArithmeticChecks) {
    inline_libraries(program);
    for kind in Special::wanted(checks) {
        program.each_work_mut(&mut |op| {
            let site = op.site;
            op.codes_mut().for_each(|code| *code = check(code, kind, site));
        });
    }
}

fn check(code: &Code, kind: Special, site: Site) -> Code {
    let (mut out, params) = Builder::new(&code.types(&code.body.params));
    let (copier, excuses) = (Copier::new(&code.values), FxHashMap::default());
    let mut checker = Checker { kind, copier, excuses, passed: FxHashMap::default() };
    let all = checker.region(&mut out, &code.body, &params);
    let (yields, excuses) = all.split_at(code.body.yields.len());
    let check = |(&result, &excuse): (&Value, &Value)| {
        if !out.values()[result].ty.is_inexact() {
            return result;
        }
        let (is_so, inputs) =
            (kind.is_among(&mut out, &[result]), inputs(&out, &checker.passed, result));
        let is_new = out.binary(Binary::Lt, excuse, is_so);
        checked(&mut out, (site, kind.complaint()), is_new, result, &inputs)
    };
    let yields = yields.iter().zip(excuses).map(check).collect();
    out.finish(yields)
}

/// Whether an operation computes a float from its arguments, and does not just fetch one.
fn is_arithmetic(op: Op) -> bool {
    matches!(op, Op::Unary(_) | Op::Binary(_) | Op::MulAdd | Op::Select | Op::Cast | Op::Native(..))
}

/// The first few floats from which straight-line code computes `result`.
fn inputs(out: &Builder, passed: &FxHashMap<Value, Value>, result: Value) -> Vec<Value> {
    let (mut pending, mut seen, mut found) = (vec![result], FxHashSet::default(), Vec::new());
    while let Some(value) = pending.pop().filter(|_| found.len() < MAX_SHOWN) {
        let def = &out.values()[value];
        match def.op {
            _ if !def.ty.is_inexact() || !seen.insert(value) => {}
            _ if let Some(&inner) = passed.get(&value) => pending.push(inner),
            op if is_arithmetic(op) => pending.extend(def.args.iter().rev()),
            Op::Const(_) => {}
            _ => found.extend((value != result).then_some(value)),
        }
    }
    found
}

struct Checker<'a> {
    kind: Special,
    copier: Copier<'a>,
    /// The excuse of each value of the source that is computed, and not fetched.
    excuses: FxHashMap<Value, Value>,
    /// The value that each result of a check passes on, where that is computed before the check.
    passed: FxHashMap<Value, Value>,
}

impl Checker<'_> {
    /// The copies of some values, and then their excuses.
    fn copies(&mut self, out: &mut Builder, values: &[Value]) -> Vec<Value> {
        let copies: Vec<Value> = self.copier.translate(out, &mut Plain, values);
        let excuses =
            Vec::from_iter(values.iter().zip(&copies).map(
                |(old, &new)| match self.excuses.get(old) {
                    _ if !out.values()[new].ty.is_inexact() => out.constant(Type::Bool, 0),
                    Some(&excuse) => excuse,
                    None => self.kind.is_among(out, &[new]),
                },
            ));
        [copies, excuses].concat()
    }

    /// Records the copies of some values, which their excuses may follow.
    fn bind(&mut self, values: &[Value], copies: &[Value]) {
        self.copier.bind(values, copies);
        self.excuses.extend(values.iter().copied().zip(copies[values.len()..].iter().copied()));
    }

    fn region(&mut self, out: &mut Builder, region: &Region, args: &[Value]) -> Vec<Value> {
        self.bind(&region.params, args);
        for stmt in &region.stmts {
            let mut operands = self.copies(out, &stmt.operands(self.copier.source()));
            let results = match stmt {
                Stmt::If(choice) => {
                    let mut first = Vec::new();
                    let results = out.if_else(operands[0], |out, k| {
                        let yields = self.region(out, &choice.branches[k], &[]);
                        first.extend(yields.iter().filter(|_| k == 0));
                        yields
                    });
                    let pairs = results.iter().copied().zip(first);
                    let is_check = choice.is_check(self.copier.source());
                    self.passed
                        .extend(pairs.filter(|&(a, b)| is_check && a != b && out.is_visible(b)));
                    results
                }
                Stmt::While(repeat) => {
                    out.while_loop(operands, repeat.is_bounded, |out, k, now| {
                        let yields = self.region(out, &repeat.regions[k], now);
                        if k == 0 { vec![yields[0]] } else { yields }
                    })
                }
                _ => {
                    let def = &self.copier.source()[stmt.results()[0]];
                    let excuses = operands.split_off(def.args.len());
                    let value = out.push(Def::new(def.ty, def.op, &operands));
                    let excuse = match def.op {
                        Op::Select => Some(out.select(operands[0], excuses[1], excuses[2])),
                        op if is_arithmetic(op) => {
                            excuses.into_iter().reduce(|a, b| out.binary(Binary::Or, a, b))
                        }
                        _ => None,
                    };
                    [value].into_iter().chain(excuse).collect()
                }
            };
            self.bind(stmt.results(), &results);
        }
        self.copies(out, &region.yields)
    }
}
