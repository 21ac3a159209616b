//! This module defines the semantics of the pure scalar operations: Rust's own arithmetic, applied
//! to the [bit patterns](super::Type) of values.
//!
//! The interpreter and constant folding both use it, so they cannot disagree.

use crate::{Binary, Op, Type, Unary};

/// The [bits](Type) of a value of any scalar type. Only a `c64` uses more than the low 64.
pub type Bits = u128;

/// Applies a pure operation whose first argument has type `from` and whose result has type `to`.
///
/// Gives `None` for an operation that is not pure arithmetic, or for an integer division by zero.
#[inline]
pub fn apply(op: Op, from: Type, to: Type, args: &[Bits]) -> Option<Bits> {
    // Only the first four cases can involve a value of more than 64 bits.
    Some(match (op, args) {
        (Op::Select, &[test, a, b]) => [b, a][usize::from(test != 0)],
        (Op::Unary(Unary::Re), &[z]) => to.wrap(z as u64).into(),
        (Op::Unary(Unary::Im), &[z]) => z >> to.width(),
        (Op::Binary(Binary::Complex), &[re, im]) => re | im << from.width(),
        (_, &[a]) => arithmetic(op, from, to, &[a as u64])?.into(),
        (_, &[a, b]) => arithmetic(op, from, to, &[a as u64, b as u64])?.into(),
        (_, &[a, b, c]) => arithmetic(op, from, to, &[a as u64, b as u64, c as u64])?.into(),
        _ => return None,
    })
}

#[inline]
fn arithmetic(op: Op, from: Type, to: Type, args: &[u64]) -> Option<u64> {
    Some(match (op, args) {
        (Op::Unary(op), &[a]) => match from {
            Type::F32 => single::unary(op, f32::from_bits(a as u32))?.to_bits().into(),
            Type::F64 => double::unary(op, f64::from_bits(a))?.to_bits(),
            _ => to.wrap(int_unary(op, from, a)?),
        },
        (Op::Binary(op), &[a, b]) => match from {
            Type::F32 => single::binary(op, a, b)?,
            Type::F64 => double::binary(op, a, b)?,
            _ => to.wrap(int_binary(op, from, a, b)?),
        },
        (Op::MulAdd, &[a, b, c]) if from == Type::F32 => {
            let [a, b, c] = [a, b, c].map(|bits| f32::from_bits(bits as u32));
            a.mul_add(b, c).to_bits().into()
        }
        (Op::MulAdd, &[a, b, c]) => {
            let [a, b, c] = [a, b, c].map(f64::from_bits);
            a.mul_add(b, c).to_bits()
        }
        (Op::Cast, &[a]) => cast(from, to, a),
        (Op::Bitcast, &[a]) => to.wrap(a),
        _ => return None,
    })
}

/// Rust's `as`, between types that are not complex. A cast to a 16-bit float rounds only once.
pub fn cast(from: Type, to: Type, bits: u64) -> u64 {
    match to {
        _ if from == to => bits,
        _ if from.is_float() => to.round(from.float(bits)),
        // Straight from the integer: going through `f64` would round twice.
        Type::F32 => (from.int(bits) as f32).to_bits().into(),
        Type::F64 => (from.int(bits) as f64).to_bits(),
        Type::F16 | Type::BF16 => {
            // Rounding to odd makes the integer exact as an `f64` and keeps it on the same side of
            // every tie, so the second rounding is correct.
            let x = from.int(bits);
            let odd = if x.abs() < 1 << 53 { x } else { (x | ((x & 0x7ff) + 0x7ff)) & !0x7ff };
            to.round(odd as f64)
        }
        _ => to.wrap(bits),
    }
}

fn int_unary(op: Unary, ty: Type, a: u64) -> Option<u64> {
    let own_bits = ty.unsigned().wrap(a);
    let unused = 64 - ty.width();
    Some(match op {
        Unary::Neg => a.wrapping_neg(),
        Unary::Abs => ty.int(a).unsigned_abs() as u64,
        Unary::Not => !a,
        Unary::CountOnes => own_bits.count_ones().into(),
        Unary::LeadingZeros => (own_bits.leading_zeros() - unused).into(),
        Unary::ReverseBits => own_bits.reverse_bits() >> unused,
        _ => return None,
    })
}

#[inline]
fn int_binary(op: Binary, ty: Type, a: u64, b: u64) -> Option<u64> {
    let (x, y) = (ty.int(a), ty.int(b));
    let count = b as u32 % ty.width();
    Some(match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => x.checked_div(y)? as u64,
        Binary::Rem => x.checked_rem(y)? as u64,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => a << count,
        Binary::Shr => (x >> count) as u64,
        Binary::Eq => (x == y).into(),
        Binary::Ne => (x != y).into(),
        Binary::Lt => (x < y).into(),
        Binary::Le => (x <= y).into(),
        Binary::Min => x.min(y) as u64,
        Binary::Max => x.max(y) as u64,
        Binary::MulHi => (x.wrapping_mul(y) >> ty.width()) as u64,
        Binary::InBounds => (0 <= x && x < y).into(),
        Binary::Clamp | Binary::Mirror | Binary::Wrap if y <= 1 => 0,
        Binary::Clamp => x.clamp(0, y - 1) as u64,
        Binary::Mirror => (y - 1 - (x.rem_euclid(2 * y - 2) - (y - 1)).abs()) as u64,
        Binary::Wrap => x.rem_euclid(y) as u64,
        _ => return None,
    })
}

macro_rules! floats {
    ($($name:ident: $F:ident, $Bits:ident;)*) => {$(
        mod $name {
            use super::{Binary, Unary};

            type Libm = libm::Libm<$F>;

            #[inline]
            pub fn unary(op: Unary, x: $F) -> Option<$F> {
                Some(match op {
                    Unary::Neg => -x,
                    Unary::Abs => x.abs(),
                    Unary::Sqrt => x.sqrt(),
                    Unary::Floor => x.floor(),
                    Unary::Ceil => x.ceil(),
                    Unary::Trunc => x.trunc(),
                    Unary::Round => x.round(),
                    Unary::RoundTiesEven => x.round_ties_even(),
                    Unary::Rsqrt => f64::from(x).sqrt().recip() as $F,
                    Unary::Cbrt => x.cbrt(),
                    Unary::Erf => Libm::erf(x),
                    Unary::Exp => x.exp(),
                    Unary::Exp2 => x.exp2(),
                    Unary::ExpM1 => x.exp_m1(),
                    Unary::Ln => x.ln(),
                    Unary::Log2 => x.log2(),
                    Unary::Log10 => x.log10(),
                    Unary::Ln1p => x.ln_1p(),
                    Unary::Sin => x.sin(),
                    Unary::Cos => x.cos(),
                    Unary::Tan => x.tan(),
                    Unary::Asin => x.asin(),
                    Unary::Acos => x.acos(),
                    Unary::Atan => x.atan(),
                    Unary::Sinh => x.sinh(),
                    Unary::Cosh => x.cosh(),
                    Unary::Tanh => x.tanh(),
                    // The standard library's versions of these three lose digits near the ends
                    // of their domains.
                    Unary::Asinh => Libm::asinh(x),
                    Unary::Acosh if x < 1.0 => $F::NAN,
                    Unary::Acosh => Libm::acosh(x),
                    Unary::Atanh => Libm::atanh(x),
                    Unary::Re | Unary::Im => return None,
                    Unary::Not | Unary::CountOnes | Unary::LeadingZeros | Unary::ReverseBits => {
                        return None;
                    }
                })
            }

            #[inline]
            pub fn binary(op: Binary, a: u64, b: u64) -> Option<u64> {
                let (x, y) = ($F::from_bits(a as $Bits), $F::from_bits(b as $Bits));
                let result = match op {
                    Binary::Eq => return Some((x == y).into()),
                    Binary::Ne => return Some((x != y).into()),
                    Binary::Lt => return Some((x < y).into()),
                    Binary::Le => return Some((x <= y).into()),
                    Binary::Add => x + y,
                    Binary::Sub => x - y,
                    Binary::StrongMul if x == 0.0 || y == 0.0 => 0.0,
                    Binary::Mul | Binary::StrongMul => x * y,
                    Binary::Div => x / y,
                    Binary::Rem => x % y,
                    Binary::Min | Binary::Max if x.is_nan() => y,
                    Binary::Min | Binary::Max if y.is_nan() => x,
                    Binary::Minimum | Binary::Maximum if x.is_nan() || y.is_nan() => {
                        $F::from_bits($Bits::MAX >> 1)
                    }
                    Binary::Min | Binary::Minimum => std::cmp::min_by(x, y, $F::total_cmp),
                    Binary::Max | Binary::Maximum => std::cmp::max_by(x, y, $F::total_cmp),
                    Binary::CopySign => x.copysign(y),
                    Binary::Powi => powi(x, b as i32),
                    Binary::Powf => x.powf(y),
                    Binary::Hypot => x.hypot(y),
                    Binary::Atan2 => x.atan2(y),
                    _ => return None,
                };
                Some(result.to_bits().into())
            }

            /// Squares and multiplies in a fixed order, which the standard library does not
            /// promise.
            fn powi(mut base: $F, exponent: i32) -> $F {
                let (mut product, mut rest) = (1.0, exponent.unsigned_abs());
                while rest != 0 {
                    if rest & 1 != 0 {
                        product *= base;
                    }
                    base *= base;
                    rest >>= 1;
                }
                if exponent < 0 { 1.0 / product } else { product }
            }
        }
    )*};
}

floats! {
    single: f32, u32;
    double: f64, u64;
}
