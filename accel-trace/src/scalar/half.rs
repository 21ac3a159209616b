//! Expands operations on `f16` and `bf16` (*halves*) into `f32` operations, since the IR can only
//! convert halves to and from `f32`.
//!
//! An `f32` has more than twice the significand bits of either type, so rounding an `f32` result of
//! `+`, `-`, `*`, `/` or `sqrt` a second time gives the correctly rounded half. Other values suffer
//! from double rounding: the first rounding could land exactly on a tie that the value was only
//! near. Those values are first *rounded to odd*, that is, to the neighbour whose last bit is set
//! if they are inexact. That is safe because no tie of a narrower type is odd.

use accel_ir::{Binary, Op, Type, Unary};

use super::{op, zero};
use crate::Handle;

const SIGN: Handle = Handle::Const(Type::U16, 0x8000);
const MAGNITUDE: Handle = Handle::Const(Type::U16, 0x7fff);

fn masked(x: Handle, mask: Handle) -> Handle {
    x.bitcast(Type::U16).binary(Binary::And, mask)
}

/// `unary(x)`. A change of sign works on the bits, since a conversion loses the sign of a NaN.
pub(super) fn unary(unary: Unary, x: Handle) -> Handle {
    match unary {
        Unary::Neg => x.bitcast(Type::U16).binary(Binary::Xor, SIGN).bitcast(x.ty()),
        Unary::Abs => masked(x, MAGNITUDE).bitcast(x.ty()),
        _ => x.cast(Type::F32).unary(unary).cast(x.ty()),
    }
}

/// `a binary b`, where `a` is a half.
pub(super) fn binary(binary: Binary, a: Handle, b: Handle) -> Handle {
    if binary == Binary::CopySign {
        return masked(a, MAGNITUDE).binary(Binary::Or, masked(b, SIGN)).bitcast(a.ty());
    }
    let b = if b.ty().is_half() { b.cast(Type::F32) } else { b };
    let result = a.cast(Type::F32).binary(binary, b);
    if result.ty() == Type::Bool { result } else { result.cast(a.ty()) }
}

/// `a * b + c`, rounded once.
pub(super) fn mul_add(a: Handle, b: Handle, c: Handle) -> Handle {
    use Binary::{Add, And, Lt, Mul, Ne, Sub};
    // The product is exact in `wide`. A product of two `bf16` can leave the range of `f32`.
    let wide = if a.ty() == Type::F16 { Type::F32 } else { Type::F64 };
    let (product, addend) = (a.cast(wide).binary(Mul, b.cast(wide)), c.cast(wide));
    // Knuth's two-sum gives the rounding error of the sum, or NaN if the sum is not finite.
    let sum = product.binary(Add, addend);
    let rounded_addend = sum.binary(Sub, product);
    let error = product
        .binary(Sub, sum.binary(Sub, rounded_addend))
        .binary(Add, addend.binary(Sub, rounded_addend));
    let is_negative = |x: Handle| x.binary(Lt, zero(wide));
    let is_inexact = zero(wide).binary(Lt, error.unary(Unary::Abs));
    let overshot = is_inexact.binary(And, is_negative(error).binary(Ne, is_negative(sum)));
    to_odd(sum, is_inexact, overshot).cast(a.ty())
}

/// `x as to`, where either type is a half.
pub(super) fn cast(x: Handle, to: Type) -> Handle {
    let from = x.ty();
    if from == Type::F32 || to == Type::F32 {
        return op(to, Op::Cast, &[x]);
    }
    let single = match from {
        Type::F64 => to_odd_f32(x),
        // The integers that `f32` rounds are beyond the range of `f16` anyway.
        Type::I32 | Type::U32 if to == Type::BF16 => to_odd_f32(x.cast(Type::F64)),
        Type::I64 | Type::U64 if to == Type::BF16 => to_odd_f32(to_odd_f64(x)),
        _ => x.cast(Type::F32),
    };
    single.cast(to)
}

/// Turns a float that was rounded to nearest into one that is rounded to odd. `overshot` says that
/// the rounding raised the magnitude.
fn to_odd(nearest: Handle, is_inexact: Handle, overshot: Handle) -> Handle {
    let bits = nearest.ty().unsigned();
    let truncated = nearest.bitcast(bits).binary(Binary::Sub, overshot.cast(bits));
    truncated.binary(Binary::Or, is_inexact.cast(bits)).bitcast(nearest.ty())
}

/// An `f64` as an `f32`, rounded to odd.
fn to_odd_f32(x: Handle) -> Handle {
    let nearest = x.cast(Type::F32);
    let [exact, rounded] = [x, nearest.cast(Type::F64)].map(|x| x.unary(Unary::Abs));
    to_odd(nearest, exact.binary(Binary::Ne, rounded), exact.binary(Binary::Lt, rounded))
}

/// A 64-bit integer as an `f64`. An integer of more than 53 bits is first rounded to odd at bit 11,
/// so that the conversion is exact.
fn to_odd_f64(x: Handle) -> Handle {
    use Binary::{Add, And, Lt, Or};
    let (low, high) = (Handle::Const(x.ty(), 0x7ff), Handle::Const(x.ty(), !0x7ff));
    let odd = x.binary(Or, x.binary(And, low).binary(Add, low)).binary(And, high);
    let nearest = x.cast(Type::F64);
    let limit = Handle::Const(Type::F64, ((1u64 << 53) as f64).to_bits());
    nearest.unary(Unary::Abs).binary(Lt, limit).select(nearest, odd.cast(Type::F64))
}
