//! Expands operations on complex numbers into operations on their real parts, since the IR can only
//! split a complex number and join two parts.
//!
//! The operators follow the formulas of the `num-complex` crate step by step, so their results are
//! bit-identical to that crate's. Where an intermediate value would overflow or underflow although
//! the result is in range, a rarely taken slow path evaluates the same formula on scaled or widened
//! operands. An operation that has no meaning for complex numbers is recorded unchanged, and the
//! verifier rejects it.

use std::f64::consts::LN_2;
use std::ops;

use accel_ir::{Binary, Op, Type, Unary};

use super::{choose, op, zero};
use crate::{Handle, Handles};

/// The real or the imaginary part of a complex number. It has Rust's operators to keep the formulas
/// readable.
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

    /// `other` if `test` is true, else `self`.
    fn unless(self, test: Handle, other: Real) -> Real {
        Real(test.select(other.0, self.0))
    }

    fn abs(self) -> Real {
        self.map(Unary::Abs)
    }

    fn is_finite(self) -> Handle {
        self.abs().is(Binary::Lt, f64::INFINITY)
    }

    fn at_least(self, x: f64) -> Handle {
        self.like(x).with(Binary::Le, self).0
    }

    /// `single` if this value is an `f32`, and `double` if it is an `f64`.
    fn by_type(self, single: f64, double: f64) -> f64 {
        if self.0.ty() == Type::F32 { single } else { double }
    }

    fn least_normal(self) -> f64 {
        self.by_type(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
    }
}

fn all(tests: impl IntoIterator<Item = Handle>) -> Handle {
    tests.into_iter().reduce(|a, b| a.binary(Binary::And, b)).expect("there is a test")
}

/// Records a branch that yields `fast` if `is_fine`, and otherwise what `slow` computes.
fn with_slow_path<const N: usize>(
    is_fine: Handle,
    fast: [Real; N],
    slow: impl Fn() -> [Real; N],
) -> [Real; N] {
    let branch = |which| if which == 0 { fast } else { slow() }.map(|Real(x)| x);
    let chosen = choose(is_fine, |which| Handles::from_slice(&branch(which)));
    std::array::from_fn(|k| Real(chosen[k]))
}

fn split(z: Handle) -> [Real; 2] {
    let part = z.ty().part().unwrap_or(z.ty());
    [Unary::Re, Unary::Im].map(|which| Real(op(part, Op::Unary(which), &[z])))
}

fn join([re, im]: [Real; 2]) -> Handle {
    re.0.binary(Binary::Complex, im.0)
}

/// The plain formula for a result. It has the derivatives that the special cases of the careful one
/// lose on the axes.
fn polar(radius: Real, angle: Real) -> Handle {
    join([Unary::Cos, Unary::Sin].map(|trig| radius * angle.map(trig)))
}

/// `unary(z)`.
pub(super) fn unary(unary: Unary, z: Handle) -> Handle {
    let [re, im] = split(z);
    match unary {
        Unary::Re => re.0,
        Unary::Im => im.0,
        Unary::Neg => join([re.map(unary), im.map(unary)]),
        Unary::Exp => join(exp(re, im)).with_slope_of(polar(re.map(Unary::Exp), im)),
        Unary::Ln => join([ln_norm(re, im), im.with(Binary::Atan2, re)]),
        Unary::Sqrt => {
            let (norm, angle) = (re.with(Binary::Hypot, im), im.with(Binary::Atan2, re));
            join(sqrt(re, im)).with_slope_of(polar(norm.map(Unary::Sqrt), angle * re.like(0.5)))
        }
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

/// `1 / z`.
pub fn inverse(z: Handle) -> Handle {
    let w = split(z);
    let terms = |_: [Real; 2], [c, d]: [Real; 2]| {
        let negative_zero = c.like(-0.0);
        [[c, negative_zero], [d.map(Unary::Neg), negative_zero]]
    };
    join(quotient([1.0, 0.0].map(|part| w[0].like(part)), w, terms))
}

/// `z * w`, for operands that are known to be far from overflow.
pub fn multiply_in_range(z: Handle, w: Handle) -> Handle {
    join(product(split(z), split(w)))
}

fn product([a, b]: [Real; 2], [c, d]: [Real; 2]) -> [Real; 2] {
    [a * c - b * d, a * d + b * c]
}

/// `z * w`, recomputed on halved operands if it overflows. Halving is enough because no term
/// exceeds the larger part of the product by more than a factor of √2.
fn multiply(z: [Real; 2], w: [Real; 2]) -> [Real; 2] {
    let fast = product(z, w);
    with_slow_path((fast[0] + fast[1]).is_finite(), fast, || {
        let [z, w] = [z, w].map(|parts| parts.map(|part| part * part.like(0.5)));
        let rescaled = product(z, w).map(|part| part * part.like(4.0));
        [0, 1].map(|k| {
            let is_better = all([fast[k].is_finite().unary(Unary::Not), rescaled[k].is_finite()]);
            fast[k].unless(is_better, rescaled[k])
        })
    })
}

fn divide(z: [Real; 2], w: [Real; 2]) -> [Real; 2] {
    quotient(z, w, |[a, b], [c, d]| [[a * c, b * d], [b * c, (a * d).map(Unary::Neg)]])
}

/// `z / w`. Each part of the result is the sum of two `terms`, divided by the squared norm of `w`.
fn quotient(
    z: [Real; 2],
    w: [Real; 2],
    terms: impl Fn([Real; 2], [Real; 2]) -> [[Real; 2]; 2],
) -> [Real; 2] {
    let norm_sqr = |[c, d]: [Real; 2]| c * c + d * d;
    let formula = |z, w| terms(z, w).map(|[first, second]| (first + second) / norm_sqr(w));
    let (fast, square, least) = (formula(z, w), norm_sqr(w), w[0].least_normal());
    let sums = terms(z, w).map(|[first, second]| (first + second).abs());
    // Underflow in a numerator matters only if the division then magnifies the error.
    let is_normal = square.with(Binary::Min, sums[0]).with(Binary::Min, sums[1]).at_least(least);
    let is_precise = square.at_least(1.0).binary(Binary::Or, is_normal);
    with_slow_path(all([(square + sums[0] + sums[1]).is_finite(), is_precise]), fast, || {
        let rescaled = without_overflow(z, w, formula);
        let has_value = all(z.into_iter().chain(w).map(Real::is_finite));
        let epsilon = square.like(4.0 * square.by_type(f32::EPSILON.into(), f64::EPSILON));
        [0, 1].map(|k| {
            let [first, second] = terms(z, w)[k].map(Real::abs);
            let smallest = first.with(Binary::Max, second).with(Binary::Min, square);
            let is_sound = all([square.is_finite(), sums[k].is_finite(), smallest.at_least(least)]);
            let is_close =
                (fast[k] - rescaled[k]).abs().with(Binary::Lt, rescaled[k].abs() * epsilon).0;
            let is_right = is_sound.binary(Binary::Or, is_close);
            fast[k].unless(all([has_value, is_right.unary(Unary::Not)]), rescaled[k])
        })
    })
}

/// Evaluates a formula for `z / w` so that no square or product leaves the range. `f32` operands
/// are widened to `f64`, and `f64` operands are scaled towards 1 by powers of two.
fn without_overflow(
    z: [Real; 2],
    w: [Real; 2],
    formula: impl Fn([Real; 2], [Real; 2]) -> [Real; 2],
) -> [Real; 2] {
    let cast = |parts: [Real; 2], ty| parts.map(|Real(x)| Real(x.cast(ty)));
    if z[0].0.ty() == Type::F32 {
        return cast(formula(cast(z, Type::F64), cast(w, Type::F64)), Type::F32);
    }
    // After scaling, the larger part of each operand lies between 2^-374 and 2^401.
    let scale = |[re, im]: [Real; 2]| {
        let (larger, power) = (re.abs().with(Binary::Max, im.abs()), |n| 2f64.powi(n));
        let up = re.like(power(700)).unless(larger.at_least(power(-300)), re.like(1.0));
        up.unless(larger.at_least(power(300)), re.like(power(-700)))
    };
    let (of_z, of_w) = (scale(z), scale(w));
    let scaled = formula(z.map(|part| part * of_z), w.map(|part| part * of_w));
    let cancel = of_z.with(Binary::Eq, of_w).0;
    scaled.map(|part| (part * of_w / of_z).unless(cancel, part))
}

/// The logarithm of the norm. It is accurate even where the norm itself overflows or is subnormal.
fn ln_norm(re: Real, im: Real) -> Real {
    let norm = re.with(Binary::Hypot, im);
    let is_normal = all([norm.is_finite(), norm.at_least(re.least_normal())]);
    let [norm, shift] = with_slow_path(is_normal, [norm, re.like(0.0)], || {
        let pick = |small: f64, large| re.like(small).unless(norm.at_least(1.0), re.like(large));
        let scale = pick(2f64.powi(56), 0.5);
        [(re * scale).with(Binary::Hypot, im * scale), pick(56.0 * LN_2, -LN_2)]
    });
    norm.map(Unary::Ln) - shift
}

fn exp(re: Real, im: Real) -> [Real; 2] {
    let (radius, cos_sin) = (re.map(Unary::Exp), [Unary::Cos, Unary::Sin].map(|trig| im.map(trig)));
    let overflows = radius.is(Binary::Eq, f64::INFINITY);
    let [x, y] =
        with_slow_path(overflows.unary(Unary::Not), cos_sin.map(|trig| radius * trig), || {
            // The radius overflows, but a part of the result may not, so apply it as three factors.
            let half = (re * re.like(0.5)).with(Binary::Min, re.like(re.by_type(88.0, 709.0)));
            let [root, rest] = [half, re - half - half].map(|power| power.map(Unary::Exp));
            cos_sin.map(|trig| trig * root * root * rest)
        });
    // A radius of 0 or infinity is kept even if the angle is not finite, and a real operand gives a
    // real result.
    let has_no_angle = im.map(Unary::Abs).is(Binary::Lt, f64::INFINITY).unary(Unary::Not);
    let is_pole = |at| has_no_angle.binary(Binary::And, re.is(Binary::Eq, at));
    let (vanishes, explodes) = (is_pole(f64::NEG_INFINITY), is_pole(f64::INFINITY));
    [
        x.unless(vanishes.binary(Binary::Or, explodes), radius),
        y.unless(vanishes, radius).unless(im.is(Binary::Eq, 0.0), im),
    ]
}

/// The principal square root. The larger part comes from a sum that cannot cancel, and the smaller
/// part is derived from the larger. Going through the angle would be slower, and would lose the
/// real part near the negative axis.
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
