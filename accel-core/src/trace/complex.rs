//! Spells out operations on complex numbers, which the IR can only split and join.
//!
//! The operators follow the formulas of the `num-complex` crate step by step, and so give its bits.
//! What has no meaning for a complex number is recorded as it is, for the verifier to refuse.

use std::ops;

use super::Handle;
use super::scalar::{op, zero};
use crate::ir::{Binary, Op, Type, Unary};

/// A part of a complex number, with operators so that the formulas can be read.
#[derive(Clone, Copy)]
struct Real(Handle);

macro_rules! operators {
    ($($Op:ident $op:ident)*) => {$(
        impl ops::$Op for Real {
            type Output = Real;

            fn $op(self, right: Real) -> Real {
                self.with(Binary::$Op, right)
            }
        }
    )*};
}
operators!(Add add Sub sub Mul mul Div div Rem rem);

impl Real {
    fn map(self, unary: Unary) -> Real {
        Real(self.0.unary(unary))
    }

    fn with(self, binary: Binary, right: Real) -> Real {
        Real(self.0.binary(binary, right.0))
    }

    /// A constant of the same type.
    fn like(self, x: f64) -> Real {
        Real(Handle::Const(self.0.ty(), self.0.ty().round(x)))
    }

    fn is(self, comparison: Binary, x: f64) -> Handle {
        self.with(comparison, self.like(x)).0
    }

    /// `other` if `test` is true, else this.
    fn unless(self, test: Handle, other: Real) -> Real {
        Real(test.select(other.0, self.0))
    }
}

fn split(z: Handle) -> [Real; 2] {
    let part = z.ty().part().unwrap_or(z.ty());
    [Unary::Re, Unary::Im].map(|which| Real(op(part, Op::Unary(which), &[z])))
}

fn join([re, im]: [Real; 2]) -> Handle {
    re.0.binary(Binary::Complex, im.0)
}

/// `unary(z)`.
pub(super) fn unary(unary: Unary, z: Handle) -> Handle {
    let [re, im] = split(z);
    match unary {
        Unary::Re => re.0,
        Unary::Im => im.0,
        Unary::Neg => join([re.map(unary), im.map(unary)]),
        Unary::Exp => join(exp(re, im)),
        Unary::Ln => join([re.with(Binary::Hypot, im).map(unary), im.with(Binary::Atan2, re)]),
        Unary::Sqrt => join(sqrt(re, im)),
        _ => op(z.ty(), Op::Unary(unary), &[z]),
    }
}

/// `z binary w`.
pub(super) fn binary(binary: Binary, z: Handle, w: Handle) -> Handle {
    let (left, right) = (split(z), split(w));
    let partwise = |binary, a: [Real; 2], b: [Real; 2]| [0, 1].map(|k| a[k].with(binary, b[k]));
    match binary {
        Binary::Add | Binary::Sub => join(partwise(binary, left, right)),
        Binary::Mul => join(multiply(left, right)),
        Binary::Div => join(divide(left, right)),
        Binary::Rem => {
            let whole = divide(left, right).map(|part| part - part % part.like(1.0));
            join(partwise(Binary::Sub, left, multiply(right, whole)))
        }
        Binary::Eq | Binary::Ne => {
            let [re, im] = partwise(binary, left, right);
            re.0.binary(if binary == Binary::Eq { Binary::And } else { Binary::Or }, im.0)
        }
        _ => op(z.ty(), Op::Binary(binary), &[z, w]),
    }
}

/// `x as to`, where `to` is complex.
pub(super) fn cast(x: Handle, to: Type) -> Handle {
    let part = to.part().unwrap_or(to);
    let parts = if x.ty().is_complex() { split(x) } else { [Real(x), Real(zero(part))] };
    join(parts.map(|Real(x)| Real(x.cast(part))))
}

fn multiply([a, b]: [Real; 2], [c, d]: [Real; 2]) -> [Real; 2] {
    [a * c - b * d, a * d + b * c]
}

fn divide([a, b]: [Real; 2], [c, d]: [Real; 2]) -> [Real; 2] {
    let norm_sqr = c * c + d * d;
    [(a * c + b * d) / norm_sqr, (b * c - a * d) / norm_sqr]
}

fn exp(re: Real, im: Real) -> [Real; 2] {
    let radius = re.map(Unary::Exp);
    let [x, y] = [Unary::Cos, Unary::Sin].map(|wave| radius * im.map(wave));
    // A radius of 0 or infinity stands even if the angle means nothing, and a real stays real.
    let has_no_angle = im.map(Unary::Abs).is(Binary::Lt, f64::INFINITY).unary(Unary::Not);
    let is_pole = |at| has_no_angle.binary(Binary::And, re.is(Binary::Eq, at));
    let (vanishes, explodes) = (is_pole(f64::NEG_INFINITY), is_pole(f64::INFINITY));
    [
        x.unless(vanishes.binary(Binary::Or, explodes), radius),
        y.unless(vanishes, radius).unless(im.is(Binary::Eq, 0.0), im),
    ]
}

/// Finds the larger part by a sum that cannot cancel, and the smaller from it. Going through the
/// angle would be slower, and would lose the real part near the negative axis.
fn sqrt(re: Real, im: Real) -> [Real; 2] {
    let (x, y) = (re.map(Unary::Abs), im.map(Unary::Abs));
    // Scaled by an even power of two, the sum neither overflows nor loses digits as a subnormal.
    let is_small = x.with(Binary::Max, y).is(Binary::Lt, 1.0);
    let pick = |small, large| re.like(large).unless(is_small, re.like(small));
    let (scale, unscale) = (pick(2f64.powi(56), 0.25), pick(2f64.powi(-28), 2.0));
    let sum = x * scale + (x * scale).with(Binary::Hypot, y * scale);
    let larger = (sum * re.like(0.5)).map(Unary::Sqrt) * unscale;
    let smaller = (y / (larger + larger)).unless(y.is(Binary::Eq, 0.0), y);
    let is_infinite = y.is(Binary::Eq, f64::INFINITY);
    let [larger, smaller] = [larger, smaller].map(|part| part.unless(is_infinite, y));
    let is_left = re.is(Binary::Lt, 0.0);
    [larger.unless(is_left, smaller), smaller.unless(is_left, larger).with(Binary::CopySign, im)]
}
