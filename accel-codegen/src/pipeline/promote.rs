//! Computes on integers of 8 and 16 bits in whole registers (integer promotion).
//!
//! The assembler would otherwise keep such values in half registers, and spend as many instructions
//! on packing and masking them as on arithmetic. Sums, products and bitwise operations have the
//! right low bits whatever the high bits of their operands hold, so only a comparison needs a mask,
//! and not even that if range analysis shows the high bits to be zero.

use accel_ir::builder::Builder;
use accel_ir::{Binary, Def, Op, Type, Value};
use rustc_hash::FxHashMap;

fn is_narrow(ty: Type) -> bool {
    ty.is_int() && ty.bytes() < 4
}

/// For a narrow integer, a `u32` with the same low bits. Any other value is returned as it is.
fn widened(out: &mut Builder, value: Value) -> Value {
    let def = &out.values()[value];
    if !is_narrow(def.ty) {
        return value;
    }
    let is_truncation = |source: &Value| {
        let from = out.values()[*source].ty;
        def.op == Op::Cast
            && (from == Type::Bool || from.is_int() && from.bytes() >= def.ty.bytes())
    };
    let source = def.args.first().copied().filter(is_truncation);
    out.cast(source.unwrap_or(value), Type::U32)
}

/// Promotes operations, and knows upper bounds of the `u32`s that they give.
#[derive(Default)]
pub(super) struct Promotion {
    bounds: FxHashMap<Value, u64>,
}

impl Promotion {
    fn bound(&self, out: &Builder, wide: Value) -> u64 {
        let def = &out.values()[wide];
        let by_definition = match def.op {
            Op::Const(bits) => bits,
            Op::Cast if out.values()[def.args[0]].ty == Type::Bool => 1,
            _ => u32::MAX.into(),
        };
        self.bounds.get(&wide).map_or(by_definition, |&known| known.min(by_definition))
    }

    /// Notes that each of `others` was computed as one of `defined` was, in an earlier step or by
    /// another thread, and so has their bound.
    pub fn share_bound(&mut self, out: &mut Builder, defined: &[Value], others: &[Value]) {
        let Some(ty) = defined.first().map(|&one| out.values()[one].ty).filter(|&ty| is_narrow(ty))
        else {
            return;
        };
        let bounds = defined.iter().map(|&one| {
            let wide = widened(out, one);
            self.bound(out, wide)
        });
        // A greater value would not survive its passage through a buffer of the narrow type.
        if let Some(bound) = bounds.max().filter(|&bound| i128::from(bound) <= ty.range().1) {
            self.bounds.extend(others.iter().map(|&other| (widened(out, other), bound)));
        }
    }

    /// Computes `def` on whole registers, if it is an operation on narrow integers that allows
    /// that.
    pub fn promote(&mut self, out: &mut Builder, def: &Def) -> Option<Value> {
        use Binary::*;
        if def.op == Op::Cast && is_narrow(def.ty) {
            // Widening the result now, where CSE will find it, ends the life of a `bool` behind it.
            let narrow = out.push(def.clone());
            widened(out, narrow);
            return Some(narrow);
        }
        let ty = def.args.last().map(|&arg| out.values()[arg].ty).filter(|&ty| is_narrow(ty))?;
        let compares = match def.op {
            Op::Binary(Add | Sub | Mul | And | Or | Xor) | Op::Select => false,
            Op::Binary(Eq | Ne) => true,
            Op::Binary(Lt | Le | Min | Max) if ty.range().0 == 0 => true,
            _ => return None,
        };
        let low_bits = (1 << ty.width()) - 1;
        let operand = |&arg: &Value| match widened(out, arg) {
            wide if compares && self.bound(out, wide) > low_bits => {
                let mask = out.constant(Type::U32, low_bits);
                out.binary(And, wide, mask)
            }
            wide => wide,
        };
        let args = Vec::from_iter(def.args.iter().map(operand));
        let [a, b] = [2, 1].map(|back| self.bound(out, args[args.len() - back]));
        let bound = match def.op {
            Op::Binary(Add) => a + b,
            Op::Binary(Mul) => a * b,
            Op::Binary(And) => a.min(b),
            Op::Binary(Min | Max) => low_bits,
            Op::Select => a.max(b),
            _ => u64::MAX,
        };
        let wide = out.push(Def::new(if def.ty == ty { Type::U32 } else { def.ty }, def.op, &args));
        self.bounds.entry(wide).or_insert(bound);
        Some(out.cast(wide, def.ty))
    }
}

/// As [`Builder::while_loop`], for a bounded loop that keeps its narrow integers and its
/// `bool`s in whole registers.
pub(super) fn while_loop(
    out: &mut Builder,
    init: &[Value],
    mut region: impl FnMut(&mut Builder, usize, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let types = out.types(init);
    let widen = |out: &mut Builder, state: &[Value]| {
        let wide = |(&one, &ty)| {
            if ty == Type::Bool { out.cast(one, Type::U32) } else { widened(out, one) }
        };
        Vec::from_iter(state.iter().zip(&types).map(wide))
    };
    let narrow = |out: &mut Builder, state: &[Value]| {
        let zero = out.constant(Type::U32, 0);
        let own = |(&one, &ty)| {
            if ty == Type::Bool { out.binary(Binary::Ne, one, zero) } else { out.cast(one, ty) }
        };
        Vec::from_iter(state.iter().zip(&types).map(own))
    };
    let init = widen(out, init);
    let last = out.while_loop(init, true, |out, which, state| {
        let state = narrow(out, state);
        let yields = region(out, which, &state);
        if which == 0 { yields } else { widen(out, &yields) }
    });
    narrow(out, &last)
}
