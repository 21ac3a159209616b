//! This module recognises the arithmetic that tracing spells as operations on bits: the signs of
//! halves, and rounding to odd.

use crate::{Binary, Def, Op, Type, Unary, Value, Values};

/// The arithmetic operation that a value stands for, if it ends such a spelling.
pub(crate) fn meaning(values: &Values, value: Value) -> Option<Def> {
    let (ty, bits) = (values[value].ty, operand(values, value, Op::Bitcast)?);
    let source = |bits: Value| operand(values, bits, Op::Bitcast).filter(|&x| values[x].ty == ty);
    let masked = |bits: Value, op: Binary, mask: u64| {
        let &[own, constant] = &values[bits].args[..] else { return None };
        (values[bits].op == Op::Binary(op) && values[constant].op == Op::Const(mask))
            .then_some(())?;
        source(own).filter(|_| ty.is_half())
    };
    let magnitude = |bits| masked(bits, Binary::And, 0x7fff);
    let unary = |op, x| Def::new(ty, Op::Unary(op), &[x]);
    let is_flag =
        |flag| operand(values, flag, Op::Cast).is_some_and(|own| values[own].ty == Type::Bool);
    let joined = |[a, b]: [Value; 2]| {
        if let Some(x) = magnitude(a) {
            // The sign of a constant has been folded.
            return match (masked(b, Binary::And, 0x8000), values[b].op) {
                (Some(sign), _) => Some(Def::new(ty, Op::Binary(Binary::CopySign), &[x, sign])),
                (None, Op::Const(0x8000)) => {
                    Some(Def::new(ty, Op::Binary(Binary::CopySign), &[x, value]))
                }
                _ => None,
            };
        }
        let nearest = source(operand(values, a, Op::Binary(Binary::Sub))?)?;
        (is_flag(b) && is_flag(values[a].args[1])).then(|| Def::new(ty, Op::Cast, &[nearest]))
    };
    match (values[bits].op, &values[bits].args[..]) {
        (Op::Binary(Binary::Or), &[a, b]) => joined([a, b]).or_else(|| joined([b, a])),
        (Op::Binary(Binary::Xor), _) => Some(unary(Unary::Neg, masked(bits, Binary::Xor, 0x8000)?)),
        _ => Some(unary(Unary::Abs, magnitude(bits)?)),
    }
}

/// The first argument of a value that `op` computes.
fn operand(values: &Values, value: Value, op: Op) -> Option<Value> {
    values[value].args.first().copied().filter(|_| values[value].op == op)
}
