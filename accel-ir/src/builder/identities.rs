//! This module folds constants and applies algebraic identities to each new definition.
//!
//! Every rule must hold for every input: integers wrap, and floats include NaN, infinities and -0.

use super::Builder;
use crate::{Binary, Def, Op, Type, Unary, Value, eval};

/// Returns a simpler value equal to `def`, or else puts `def` into its canonical form.
pub(super) fn apply(out: &mut Builder, def: &mut Def) -> Option<Value> {
    if let Some(bits) = fold(out, def) {
        return Some(out.constant(def.ty, bits));
    }
    match (def.op, &def.args[..]) {
        (Op::Unary(part @ (Unary::Re | Unary::Im)), &[z]) => {
            let inner = &out.values()[z];
            let is_constructed = inner.op == Op::Binary(Binary::Complex);
            is_constructed.then(|| inner.args[usize::from(part == Unary::Im)])
        }
        (Op::Binary(Binary::Complex), &[re, im]) => {
            let (re, im) = (&out.values()[re], &out.values()[im]);
            let are_parts = (re.op, im.op) == (Op::Unary(Unary::Re), Op::Unary(Unary::Im));
            (are_parts && re.args == im.args).then(|| re.args[0])
        }
        (Op::Binary(Binary::Slope), &[a, b]) => {
            (a == b || out.as_const(a).is_some() && out.as_const(b).is_some()).then_some(a)
        }
        (Op::Binary(op), &[a, b]) => {
            // Put constants on the right and sort other operands, so CSE matches `a + b` with
            // `b + a`.
            let rank = |value| (out.as_const(value).is_some(), value);
            if op.commutes() && rank(b) < rank(a) {
                def.args.swap(0, 1);
            }
            binary(out, op, def.args[0], def.args[1])
        }
        (Op::Foreign(..), &[fallback, ..]) => Some(fallback),
        (Op::Unary(Unary::Not), &[a]) => {
            let inner = &out.values()[a];
            (inner.op == Op::Unary(Unary::Not)).then(|| inner.args[0])
        }
        (Op::Select, &[test, a, b]) => match out.as_const(test) {
            Some(bits) => Some(if bits != 0 { a } else { b }),
            None => (a == b).then_some(a),
        },
        (Op::Extract, &[local, index]) => {
            let packed = Some(&out.values()[local]).filter(|inner| inner.op == Op::Pack)?;
            packed.args.get(out.as_const(index)? as usize).copied()
        }
        (Op::Cast, &[a]) => cast(out, a, def.ty),
        _ => None,
    }
}

/// The value of `def`, if its arguments are constants and every back end would compute the same
/// bits.
fn fold(out: &Builder, def: &Def) -> Option<u64> {
    match def.op {
        Op::Unary(op) if op.is_approximate() => return None,
        Op::Binary(op) if op.is_approximate() => return None,
        Op::Binary(Binary::Slope) => return None,
        _ => {}
    }
    let from = out.values()[*def.args.first()?].ty;
    let mut args = [0; 3];
    for (slot, &arg) in args.iter_mut().zip(&def.args) {
        *slot = out.as_const(arg)?.into();
    }
    // A `c64` with an imaginary part is too wide to be a constant.
    eval::apply(def.op, from, def.ty, args.get(..def.args.len())?)?.try_into().ok()
}

fn binary(out: &mut Builder, op: Binary, a: Value, b: Value) -> Option<Value> {
    use Binary::*;
    let ty = out.values()[a].ty;
    if op == StrongMul {
        return strong_product(out, a, b).or_else(|| strong_product(out, b, a));
    }
    if ty.is_float() {
        let neutral = match op {
            Mul | Div => 1.0,
            Add => -0.0,
            _ => return None,
        };
        return (out.as_const(b) == Some(ty.round(neutral))).then_some(a);
    }
    let Some(constant) = out.as_const(b) else {
        return match op {
            And | Or | Min | Max if a == b => Some(a),
            Sub | Xor if a == b => Some(out.constant(ty, 0)),
            Eq | Ne | Lt | Le if a == b => {
                Some(out.constant(Type::Bool, matches!(op, Eq | Le).into()))
            }
            _ => None,
        };
    };
    let all_ones = ty.wrap(u64::MAX);
    match (op, constant) {
        (Add | Sub | Or | Xor | Shl | Shr, 0) | (Mul | Div, 1) => Some(a),
        (Mul | And, 0) => Some(b),
        (And, _) if constant == all_ones => Some(a),
        (Or, _) if constant == all_ones => Some(b),
        (Sub, _) => Some(out.offset(a, (constant as i64).wrapping_neg())),
        (Add, _) => {
            let inner = &out.values()[a];
            let &[base, earlier] = &inner.args[..] else { return None };
            let earlier = out.as_const(earlier).filter(|_| inner.op == Op::Binary(Add))?;
            Some(out.offset(base, earlier.wrapping_add(constant) as i64))
        }
        _ => None,
    }
}

/// A strong product without its tests, if `factor` is a constant or a choice between two.
fn strong_product(out: &mut Builder, other: Value, factor: Value) -> Option<Value> {
    let Def { ty, op, args } = out.values()[factor].clone();
    let is_plain =
        |value: &Value| out.as_const(*value).is_some_and(|own| ty.float(own).is_finite());
    match op {
        Op::Const(bits) if ty.float(bits) == 0.0 => Some(out.constant(ty, 0)),
        _ if is_plain(&factor) => Some(out.binary(Binary::Mul, other, factor)),
        Op::Select if args[1..].iter().all(is_plain) => {
            let [a, b] = [1, 2].map(|k| out.binary(Binary::StrongMul, other, args[k]));
            Some(out.select(args[0], a, b))
        }
        _ => None,
    }
}

fn cast(out: &mut Builder, value: Value, to: Type) -> Option<Value> {
    let inner = &out.values()[value];
    if inner.ty == to {
        return Some(value);
    }
    // Between integers, an intermediate cast to a type at least as wide as the final one changes
    // nothing.
    let source = *inner.args.first().filter(|_| inner.op == Op::Cast)?;
    let all_integers = !out.values()[source].ty.is_float() && inner.ty.is_int() && to.is_int();
    (all_integers && to.bytes() <= inner.ty.bytes()).then(|| out.cast(source, to))
}
