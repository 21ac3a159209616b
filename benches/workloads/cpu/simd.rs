//! Holds the vectorisable helpers that the rayon peers share. The peers are safe Rust with no
//! intrinsics, written so that the compiler vectorises them, and they write to reused memory.
//!
//! The peers need not keep accel's promises: they use fused multiply-adds, ignore NaNs, and have an
//! `exp` and an `ln` that are right only for ordinary arguments.

/// The elements that a thread takes at a time.
pub const CHUNK: usize = 1 << 15;
/// Four vectors of AVX2.
pub const LANES: usize = 32;

/// Folds with one accumulator for each SIMD lane, and then combines the accumulators.
#[inline(always)]
pub fn fold(xs: &[f32], seed: f32, op: impl Fn(f32, f32) -> f32) -> f32 {
    let ((whole, rest), mut lanes) = (xs.as_chunks::<LANES>(), [seed; LANES]);
    for chunk in whole {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &x)| *lane = op(*lane, x));
    }
    lanes.into_iter().chain(rest.iter().copied()).fold(seed, op)
}

#[inline(always)]
pub fn sum(xs: &[f32]) -> f32 {
    fold(xs, 0.0, |a, b| a + b)
}

#[inline(always)]
pub fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
pub fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[inline(always)]
pub fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    highest_first[1..].iter().fold(highest_first[0], |sum, &term| sum.mul_add(x, term))
}

/// The exponential of a number up to 88.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const SHIFTER: f32 = 12_582_912.0;
    let x = greater(x, -87.0);
    let shifted = x.mul_add(std::f32::consts::LOG2_E, SHIFTER);
    let rest = (shifted - SHIFTER).mul_add(-std::f32::consts::LN_2, x);
    let power = polynomial(rest, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
    f32::from_bits(power.to_bits().wrapping_add(shifted.to_bits() << 23))
}

/// The natural logarithm of a positive normal number.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let exponent = x.to_bits().wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let near = f32::from_bits(x.to_bits().wrapping_sub((exponent << 23) as u32));
    let ratio = (near - 1.0) / (near + 1.0);
    let rest = ratio * polynomial(ratio * ratio, [2.0 / 7.0, 0.4, 2.0 / 3.0, 2.0]);
    (exponent as f32).mul_add(std::f32::consts::LN_2, rest)
}

/// The prices of a call and a put, with the given `exp` and `ln`.
#[inline(always)]
#[allow(clippy::excessive_precision)]
pub fn option(
    s: f32,
    x: f32,
    t: f32,
    exp: impl Fn(f32) -> f32,
    ln: impl Fn(f32) -> f32,
) -> (f32, f32) {
    let cnd = |d: f32| {
        let k = 1.0 / d.abs().mul_add(0.2316419, 1.0);
        let poly =
            k * polynomial(k, [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153]);
        let c = 0.3989422804 * exp(-0.5 * d * d) * poly;
        if d > 0.0 { 1.0 - c } else { c }
    };
    let v = 0.3 * t.sqrt();
    let d1 = t.mul_add(0.065, ln(s / x)) / v;
    let (c1, c2, e) = (cnd(d1), cnd(d1 - v), x * exp(-0.02 * t));
    (s * c1 - e * c2, e * (1.0 - c2) - s * (1.0 - c1))
}
