//! Spells out operations on complex numbers, which the IR can only split and join.
//!
//! The operators follow the formulas of the `num-complex` crate step by step, and so give its bits.
//! Where those would overflow or underflow on the way to a result that is in range, a branch that is
//! seldom taken computes the same formula again on scaled or widened operands.
//! What has no meaning for a complex number is recorded as it is, for the verifier to refuse.

use std::f64::consts::LN_2;
use std::ops;

use accel_ir::{Binary, Op, Type, Unary};

use crate::scalar::{choose, op, zero};
use crate::{Handle, Handles};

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

    fn abs(self) -> Real {
        self.map(Unary::Abs)
    }

    fn is_finite(self) -> Handle {
        self.abs().is(Binary::Lt, f64::INFINITY)
    }

    fn at_least(self, x: f64) -> Handle {
        self.like(x).with(Binary::Le, self).0
    }

    /// One of two constants, for `f32` and for `f64`.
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

/// `usual` if `is_fine`, and else what `careful` computes.
fn unless_fine<const N: usize>(
    is_fine: Handle,
    usual: [Real; N],
    careful: impl Fn() -> [Real; N],
) -> [Real; N] {
    let branch = |which| if which == 0 { usual } else { careful() }.map(|Real(x)| x);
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

/// `unary(z)`.
pub(super) fn unary(unary: Unary, z: Handle) -> Handle {
    let [re, im] = split(z);
    match unary {
        Unary::Re => re.0,
        Unary::Im => im.0,
        Unary::Neg => join([re.map(unary), im.map(unary)]),
        Unary::Exp => join(exp(re, im)),
        Unary::Ln => join([ln_norm(re, im), im.with(Binary::Atan2, re)]),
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

/// A term of a product exceeds its larger part by at most √2, so halving the operands is enough.
fn multiply(z: [Real; 2], w: [Real; 2]) -> [Real; 2] {
    let usual = product(z, w);
    unless_fine((usual[0] + usual[1]).is_finite(), usual, || {
        let [z, w] = [z, w].map(|parts| parts.map(|part| part * part.like(0.5)));
        let again = product(z, w).map(|part| part * part.like(4.0));
        [0, 1].map(|k| {
            let is_better = all([usual[k].is_finite().unary(Unary::Not), again[k].is_finite()]);
            usual[k].unless(is_better, again[k])
        })
    })
}

fn divide(z: [Real; 2], w: [Real; 2]) -> [Real; 2] {
    quotient(z, w, |[a, b], [c, d]| [[a * c, b * d], [b * c, (a * d).map(Unary::Neg)]])
}

/// `z / w`, each part of which is the sum of two `terms` over the square of the norm of `w`.
fn quotient(
    z: [Real; 2],
    w: [Real; 2],
    terms: impl Fn([Real; 2], [Real; 2]) -> [[Real; 2]; 2],
) -> [Real; 2] {
    let norm_sqr = |[c, d]: [Real; 2]| c * c + d * d;
    let formula = |z, w| terms(z, w).map(|[first, second]| (first + second) / norm_sqr(w));
    let (usual, square, least) = (formula(z, w), norm_sqr(w), w[0].least_normal());
    let sums = terms(z, w).map(|[first, second]| (first + second).abs());
    // What underflows in a sum matters only if the division then magnifies it.
    let is_normal = square.with(Binary::Min, sums[0]).with(Binary::Min, sums[1]).at_least(least);
    let is_precise = square.at_least(1.0).binary(Binary::Or, is_normal);
    unless_fine(all([(square + sums[0] + sums[1]).is_finite(), is_precise]), usual, || {
        let again = without_overflow(z, w, formula);
        let has_value = all(z.into_iter().chain(w).map(Real::is_finite));
        let epsilon = square.like(4.0 * square.by_type(f32::EPSILON.into(), f64::EPSILON));
        [0, 1].map(|k| {
            let [first, second] = terms(z, w)[k].map(Real::abs);
            let smallest = first.with(Binary::Max, second).with(Binary::Min, square);
            let is_sound = all([square.is_finite(), sums[k].is_finite(), smallest.at_least(least)]);
            let is_close = (usual[k] - again[k]).abs().with(Binary::Lt, again[k].abs() * epsilon).0;
            let is_right = is_sound.binary(Binary::Or, is_close);
            usual[k].unless(all([has_value, is_right.unary(Unary::Not)]), again[k])
        })
    })
}

/// Evaluates a formula for `z / w` where no square or product leaves the range: in `f64` for `f32`,
/// and else with both operands scaled towards 1 by powers of two.
fn without_overflow(
    z: [Real; 2],
    w: [Real; 2],
    formula: impl Fn([Real; 2], [Real; 2]) -> [Real; 2],
) -> [Real; 2] {
    let cast = |parts: [Real; 2], ty| parts.map(|Real(x)| Real(x.cast(ty)));
    if z[0].0.ty() == Type::F32 {
        return cast(formula(cast(z, Type::F64), cast(w, Type::F64)), Type::F32);
    }
    // The larger part of each then lies between 2^-374 and 2^401.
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

/// The logarithm of the norm, which may itself overflow or be subnormal.
fn ln_norm(re: Real, im: Real) -> Real {
    let norm = re.with(Binary::Hypot, im);
    let is_normal = all([norm.is_finite(), norm.at_least(re.least_normal())]);
    let [norm, shift] = unless_fine(is_normal, [norm, re.like(0.0)], || {
        let pick = |small: f64, large| re.like(small).unless(norm.at_least(1.0), re.like(large));
        let scale = pick(2f64.powi(56), 0.5);
        [(re * scale).with(Binary::Hypot, im * scale), pick(56.0 * LN_2, -LN_2)]
    });
    norm.map(Unary::Ln) - shift
}

fn exp(re: Real, im: Real) -> [Real; 2] {
    let (radius, waves) = (re.map(Unary::Exp), [Unary::Cos, Unary::Sin].map(|wave| im.map(wave)));
    let overflows = radius.is(Binary::Eq, f64::INFINITY);
    let [x, y] = unless_fine(overflows.unary(Unary::Not), waves.map(|wave| radius * wave), || {
        // A part may be in range all the same, so the radius is applied as three factors.
        let half = (re * re.like(0.5)).with(Binary::Min, re.like(re.by_type(88.0, 709.0)));
        let [root, rest] = [half, re - half - half].map(|power| power.map(Unary::Exp));
        waves.map(|wave| wave * root * root * rest)
    });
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
