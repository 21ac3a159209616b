//! Spells out operations on `f16` and `bf16`, which the IR can only convert to and from `f32`.
//!
//! An `f32` has more than twice the digits of either, so rounding its `+`, `-`, `*`, `/` or `sqrt`
//! again gives the correctly rounded half. A wider value could land on a tie that it was only near,
//! so it is first *rounded to odd*: if it is inexact, to the neighbour whose last bit is set. No
//! tie of a narrower type is odd.

use accel_ir::{Binary, Op, Type, Unary};

use crate::Handle;
use crate::scalar::{op, zero};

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
    // In this type the product is exact. That of two `bf16` can leave the range of `f32`.
    let wide = if a.ty() == Type::F16 { Type::F32 } else { Type::F64 };
    let (product, addend) = (a.cast(wide).binary(Mul, b.cast(wide)), c.cast(wide));
    // Knuth's two-sum gives what the sum lost, or NaN if the sum is not finite.
    let sum = product.binary(Add, addend);
    let share = sum.binary(Sub, product);
    let lost = product.binary(Sub, sum.binary(Sub, share)).binary(Add, addend.binary(Sub, share));
    let is_negative = |x: Handle| x.binary(Lt, zero(wide));
    let is_inexact = zero(wide).binary(Lt, lost.unary(Unary::Abs));
    let overshot = is_inexact.binary(And, is_negative(lost).binary(Ne, is_negative(sum)));
    to_odd(sum, is_inexact, overshot).cast(a.ty())
}

/// `x as to`, where either type is a half.
pub(super) fn cast(x: Handle, to: Type) -> Handle {
    let from = x.ty();
    if from == Type::F32 || to == Type::F32 {
        return op(to, Op::Cast, &[x]);
    }
    let single = match from {
        Type::F64 => narrowed(x),
        // The integers that `f32` rounds are beyond the range of `f16` anyway.
        Type::I32 | Type::U32 if to == Type::BF16 => narrowed(x.cast(Type::F64)),
        Type::I64 | Type::U64 if to == Type::BF16 => narrowed(floated(x)),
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
fn narrowed(x: Handle) -> Handle {
    let nearest = x.cast(Type::F32);
    let [exact, rounded] = [x, nearest.cast(Type::F64)].map(|x| x.unary(Unary::Abs));
    to_odd(nearest, exact.binary(Binary::Ne, rounded), exact.binary(Binary::Lt, rounded))
}

/// A 64-bit integer as an `f64`. One that has too many digits is rounded to odd at bit 11.
fn floated(x: Handle) -> Handle {
    use Binary::{Add, And, Lt, Or};
    let (low, high) = (Handle::Const(x.ty(), 0x7ff), Handle::Const(x.ty(), !0x7ff));
    let odd = x.binary(Or, x.binary(And, low).binary(Add, low)).binary(And, high);
    let nearest = x.cast(Type::F64);
    let limit = Handle::Const(Type::F64, ((1u64 << 53) as f64).to_bits());
    nearest.unary(Unary::Abs).binary(Lt, limit).select(nearest, odd.cast(Type::F64))
}
