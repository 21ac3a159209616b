//! This pass puts a check after each arithmetic operation that has an [`Origin`].

use accel_ir::builder::{Builder, Copier, Plain};
use accel_ir::{
    ArithmeticChecks, Binary, Def, Given, Op, Origin, Program, Region, Stmt, Type, Unary, Value,
};
use rustc_hash::FxHashMap;

use super::{Special, checked};

/// Checks the user's own operations in a traced program, and drops their origins.
pub fn check_operations(program: &mut Program, checks: ArithmeticChecks) {
    program.each_work_mut(&mut |op| {
        for code in op.codes_mut() {
            let origins = std::mem::take(&mut code.origins);
            if origins.is_empty() || checks == ArithmeticChecks::default() {
                continue;
            }
            let (mut out, params) = Builder::new(&code.types(&code.body.params));
            let origins = origins.iter().map(|own| (own.result, own)).collect();
            let mut checker = Checker { checks, origins, copier: Copier::new(&code.values) };
            let yields = checker.region(&mut out, &code.body, &params);
            *code = out.finish(yields);
        }
    });
}

struct Checker<'a> {
    checks: ArithmeticChecks,
    origins: FxHashMap<Value, &'a Origin>,
    copier: Copier<'a>,
}

impl Checker<'_> {
    fn region(&mut self, out: &mut Builder, region: &Region, args: &[Value]) -> Vec<Value> {
        self.copier.bind(&region.params, args);
        for stmt in &region.stmts {
            let operands: Vec<Value> =
                self.copier.translate(out, &mut Plain, &stmt.operands(self.copier.source()));
            let results = match stmt {
                Stmt::If(choice) => {
                    out.if_else(operands[0], |out, k| self.region(out, &choice.branches[k], &[]))
                }
                Stmt::While(repeat) => {
                    out.while_loop(operands, repeat.is_bounded, |out, k, now| {
                        self.region(out, &repeat.regions[k], now)
                    })
                }
                _ => {
                    let def = &self.copier.source()[stmt.results()[0]];
                    vec![out.push(Def { args: operands.into(), ..*def })]
                }
            };
            for (&old, mut new) in stmt.results().iter().zip(results) {
                if let Some(origin) = self.origins.get(&old) {
                    new = self.check(out, origin, new);
                }
                self.copier.bind(&[old], &[new]);
            }
        }
        self.copier.translate(out, &mut Plain, &region.yields)
    }

    fn check(&mut self, out: &mut Builder, origin: &Origin, mut result: Value) -> Value {
        let operands = Vec::from_iter(origin.operands.iter().map(|&operand| match operand {
            Given::Value(value) => self.copier.translate_one(out, &mut Plain, value),
            Given::Const(ty, bits) => out.constant(ty, bits),
        }));
        let Def { ty, op, .. } = self.copier.source()[origin.result];
        for kind in Special::wanted(self.checks).filter(|_| ty.is_inexact()) {
            let [is_so, was_so] = [&[result][..], &operands].map(|own| kind.is_among(out, own));
            let is_new = out.binary(Binary::Lt, was_so, is_so);
            result = checked(out, (origin.site, kind.complaint()), is_new, result, &operands);
        }
        if self.checks.overflow
            && ty.is_int()
            && let Some(is_bad) = has_wrapped(out, op, result, &operands)
        {
            let complaint = format!("the result overflows {ty}");
            result = checked(out, (origin.site, &complaint), is_bad, result, &operands);
        }
        result
    }
}

/// Whether an integer operation has overflowed, as Rust's debug builds define that.
fn has_wrapped(out: &mut Builder, op: Op, result: Value, operands: &[Value]) -> Option<Value> {
    use Binary::*;
    let ty = out.values()[result].ty;
    let [zero, least, ones] = [0, ty.range().0 as u64, u64::MAX].map(|raw| out.constant(ty, raw));
    Some(match (op, operands) {
        // A sum is less than one operand just if the other is negative.
        (Op::Binary(Add), &[a, b]) => {
            let [falls, should] = [(result, a), (b, zero)].map(|(x, y)| out.binary(Lt, x, y));
            out.binary(Ne, falls, should)
        }
        (Op::Binary(Sub), &[a, b]) => {
            let [rises, should] = [(a, result), (b, zero)].map(|(x, y)| out.binary(Lt, x, y));
            out.binary(Ne, rises, should)
        }
        (Op::Binary(Mul), &[a, b]) => {
            let (high, is_negative) = (out.binary(MulHi, a, b), out.binary(Lt, result, zero));
            let extension = out.select(is_negative, ones, zero);
            out.binary(Ne, high, extension)
        }
        (Op::Binary(Div | Rem), &[a, b]) if ty.is_signed() => {
            let [first, second] = [(a, least), (b, ones)].map(|(x, y)| out.binary(Eq, x, y));
            out.binary(And, first, second)
        }
        (Op::Binary(Shl | Shr), &[_, count]) => {
            let (count, width) =
                (out.cast(count, Type::U64), out.constant(Type::U64, ty.width().into()));
            out.binary(Le, width, count)
        }
        (Op::Unary(Unary::Neg | Unary::Abs), &[a]) if ty.is_signed() => out.binary(Eq, a, least),
        (Op::Unary(Unary::Neg), &[a]) => out.binary(Ne, a, zero),
        _ => return None,
    })
}
