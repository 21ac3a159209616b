//! Counter-based random numbers: each is a pure function of a seed and a position.
//!
//! The generator is Philox4x32-10, of Salmon, Moraes, Dror and Shaw (SC 2011). Users rely on
//! getting the same integers from every release, so no integer that this file computes may ever
//! change.

use std::f64::consts::TAU;

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Check, Fault, Type};
use accel_trace::{Handle, Handles, OpBuilder, scalar};

use super::elt::flatten;
use super::index::checked_shape;
use super::scalar::lift;
use super::{Acc, AnyInt, Exp, Float, Int, IntoExp, IntoShape, Lift};

const MULTIPLIERS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];
const ROUNDS: usize = 10;

/// An endless sequence of random numbers, any of which can be computed by itself.
///
/// It has no state to pass along. Draw number `n` depends on the seed and on `n` alone, so it fuses
/// like any arithmetic, and the same `n` gives the same number again. Give each draw its own `n`,
/// whatever its kind, and each thread of a simulation its own [`stream`](Self::stream).
///
/// Integers and uniform floats are the same on every back end and in every release. Normal floats
/// may differ in their last bits, as `ln` and `cos` do. The generator is Philox4x32-10, which is
/// not fit for cryptography.
///
/// A `Random` belongs to the thread that made it. If its seed and streams are Rust numbers, it may
/// be kept for any number of runs. Otherwise it expires as an [`Exp`] does, so keep the seed's
/// array instead.
///
/// ```
/// use accel::*;
///
/// let random = Random::new(42);
/// let noise = random.normals::<f32, _>([100, 10]);
/// assert!(run(noise.sum_all())?.item()?.abs() < 150.0);
///
/// // A walk of 16 steps for each of 50 walkers.
/// let ends = iota(50).map(|walker| {
///     let own = random.stream(walker);
///     for_(0, 16, |step, at| at + own.integer(step, -1i32, 2), 0i32)
/// });
/// assert!(run(ends.abs().maximum())?.item()? <= 16);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Random {
    key: Exp<u64>,
    /// The high half of the counter.
    stream: Exp<u64>,
}

fn philox(key: Exp<u64>, counter: [Exp<u64>; 2]) -> [Exp<u64>; 2] {
    let halves = |x: Exp<u64>| [x.cast::<u32>(), (x >> 32).cast::<u32>()];
    let (mut key, [[mut a, mut b], [mut c, mut d]]) = (halves(key), counter.map(halves));
    for _ in 0..ROUNDS {
        let [m, n] = MULTIPLIERS;
        [a, b, c, d] = [c.mul_hi(n) ^ b ^ key[0], c * n, a.mul_hi(m) ^ d ^ key[1], a * m];
        key = [0, 1].map(|k| key[k] + KEY_STEPS[k]);
    }
    [[a, b], [c, d]].map(|[low, high]| low.cast::<u64>() | (high.cast::<u64>() << 32))
}

/// [`philox`], evaluated on the host for operands that are known while tracing.
fn host_philox(key: u64, counter: [u64; 2]) -> [u64; 2] {
    let halves = |x: u64| [x as u32, (x >> 32) as u32];
    let (mut key, [[mut a, mut b], [mut c, mut d]]) = (halves(key), counter.map(halves));
    for _ in 0..ROUNDS {
        let [m, n] = MULTIPLIERS.map(u64::from);
        let [p, q] = [m * u64::from(a), n * u64::from(c)].map(halves);
        [a, b, c, d] = [q[1] ^ b ^ key[0], q[0], p[1] ^ d ^ key[1], p[0]];
        key = [0, 1].map(|k| key[k].wrapping_add(KEY_STEPS[k]));
    }
    [[a, b], [c, d]].map(|[low, high]| u64::from(low) | (u64::from(high) << 32))
}

/// The first `digits` bits, as a number in `[0, 1)`. `T` holds it exactly.
fn fraction<T: Float>(bits: Exp<u64>, digits: u32) -> Exp<T> {
    let whole = bits >> (64 - digits);
    let whole: Exp<T> = if digits <= 32 { whole.cast::<u32>().cast() } else { whole.cast() };
    whole * 0.5f64.powi(digits as i32)
}

/// The number of significand bits of `T`, including the implicit one.
fn digits<T: Float>() -> u32 {
    1 + -T::__TYPE.float(T::EPSILON.__to_bits() as u64).log2() as u32
}

/// The Box-Muller transform.
fn normal<T: Float>([first, second]: [Exp<u64>; 2]) -> Exp<T> {
    // A uniform float would drop the small values that make the tails. `| 1` rules out `ln(0)`.
    let radius = ((first | 1).cast::<T>() * 0.5f64.powi(64)).ln() * -2.0;
    radius.sqrt() * (fraction::<T>(second, digits::<T>()) * TAU).cos()
}

impl Random {
    /// The sequence of a seed, which may be a constant, an expression or an array of rank 0.
    ///
    /// ```
    /// # use accel::*;
    /// let roll = run1(|seed: Acc<u64, Dim0>| Random::new(seed).integers([3], 1u8, 7))?;
    /// assert_eq!(roll.call(7)?.to_vec()?, roll.call(7)?.to_vec()?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(seed: impl IntoExp<u64>) -> Random {
        Random { key: Exp::from_operand(seed), stream: lift(0u64) }
    }

    /// Another sequence for each `k`, unrelated to this one and to each other. Streams may have
    /// streams of their own.
    ///
    /// ```
    /// # use accel::*;
    /// let firsts = run(iota(2).map(|k| Random::new(1).stream(k).bits(0)))?;
    /// assert_ne!(firsts.get([0])?, firsts.get([1])?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn stream(self, k: impl AnyInt) -> Random {
        let k = k.__int().cast(Type::U64);
        let [key, stream] = match [self.key.handle, k, self.stream.handle] {
            // Evaluate constants now: a constant never goes stale, but operations that are recorded
            // outside a closure eventually do.
            [Handle::Const(_, key), Handle::Const(_, k), Handle::Const(_, stream)] => {
                host_philox(key, [k, !stream]).map(lift)
            }
            _ => philox(self.key, [Exp::of(k), !self.stream]),
        };
        Random { key, stream }
    }

    fn block(self, n: impl AnyInt) -> [Exp<u64>; 2] {
        philox(self.key, [Exp::of(n.__int().cast(Type::U64)), self.stream])
    }

    /// Draw `n` as 64 random bits.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(Random::new(0).bits(0)))?.item()?, 0xe169_c58d_6627_e8d5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bits(self, n: impl AnyInt) -> Exp<u64> {
        self.block(n)[0]
    }

    /// Draw `n` as a float that is uniform in `[0, 1)`: a multiple of half of `T::EPSILON`.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(Random::new(0).uniform::<f32>(0)))?.item()?, 0.88052016);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn uniform<T: Float>(self, n: impl AnyInt) -> Exp<T> {
        fraction(self.bits(n), digits::<T>())
    }

    /// Draw `n` as a normal float, with mean 0 and variance 1.
    ///
    /// ```
    /// # use accel::*;
    /// let heights = iota(1000).map(|i| Random::new(3).normal::<f64>(i) * 7.0 + 170.0);
    /// assert!((run(heights.sum())?.item()? / 1000.0 - 170.0).abs() < 1.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn normal<T: Float>(self, n: impl AnyInt) -> Exp<T> {
        match T::__TYPE.is_half() {
            true => normal::<f32>(self.block(n)).cast(),
            false => normal(self.block(n)),
        }
    }

    /// Draw `n` as an integer that is uniform in `low..high`. No value's chance is off by more than
    /// 2^-128.
    ///
    /// # Errors
    /// `Empty` unless `low < high`.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(Random::new(0).integer(0, 1u8, 7)))?.item()?, 6);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn integer<T: Int>(
        self,
        n: impl AnyInt,
        low: impl Lift<Elt = T>,
        high: impl IntoExp<T>,
    ) -> Exp<T> {
        self.between(Site::here("integer"), n, low, high)
    }

    fn between<T: Int>(
        self,
        site: Site,
        n: impl AnyInt,
        low: impl Lift<Elt = T>,
        high: impl IntoExp<T>,
    ) -> Exp<T> {
        let (low, high) = (Exp::<T>::of(flatten(low)[0]), Exp::from_operand(high));
        let ([first, second], span) = (self.block(n), high.cast::<u64>() - low.cast::<u64>());
        // The integer part of `span` times a 128-bit fraction.
        let middle = first * span;
        let offset = first.mul_hi(span) + (middle + second.mul_hi(span)).lt(middle).cast::<u64>();
        let fault = Fault::Other(ErrorKind::Empty, "the range {0}..{1} is empty");
        let (ends, value) =
            ([low, high].map(|end| end.handle.cast(Type::I64)), low + offset.cast::<T>());
        Exp::of(scalar::ensure(Check::new(fault, site), low.lt(high).handle, &ends, value.handle))
    }

    /// An array whose element at each position in row-major order is that [`uniform`](Self::uniform).
    ///
    /// # Errors
    /// As for [`generate`](super::array::generate).
    ///
    /// ```
    /// # use accel::*;
    /// let xs = Random::new(0).uniforms::<f32, _>([2, 3]);
    /// assert_eq!(run(xs)?.get([0, 0])?, 0.88052016);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn uniforms<T: Float, S: IntoShape>(self, shape: S) -> Acc<T, S::Dim> {
        random_array(Site::here("uniforms"), shape, |n| self.uniform(n))
    }

    /// As [`uniforms`](Self::uniforms), for [`normal`](Self::normal).
    ///
    /// ```
    /// # use accel::*;
    /// let xs = Random::new(0).normals::<f32, _>([1000]);
    /// assert!((run((&xs * &xs).sum())?.item()? / 1000.0 - 1.0).abs() < 0.2);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn normals<T: Float, S: IntoShape>(self, shape: S) -> Acc<T, S::Dim> {
        random_array(Site::here("normals"), shape, |n| self.normal(n))
    }

    /// As [`uniforms`](Self::uniforms), for [`integer`](Self::integer).
    ///
    /// ```
    /// # use accel::*;
    /// let dice = Random::new(0).integers([1000], 1i32, 7);
    /// assert_eq!(run(dice.minimum().zip(dice.maximum()))?.item()?, (1, 6));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn integers<T: Int, S: IntoShape>(
        self,
        shape: S,
        low: impl Lift<Elt = T>,
        high: impl IntoExp<T>,
    ) -> Acc<T, S::Dim> {
        let site = Site::here("integers");
        random_array(site, shape, |n| self.between(site, n, low, high))
    }
}

fn random_array<T, S: IntoShape>(
    site: Site,
    shape: S,
    draw: impl FnOnce(Exp<i64>) -> Exp<T>,
) -> Acc<T, S::Dim> {
    let shape = checked_shape(site, shape);
    Acc::of(OpBuilder::new(site).generate(&shape, |index| {
        let extents: Handles = shape.iter().map(scalar::size).collect();
        Handles::from_elem(draw(Exp::of(scalar::position(index, &extents))).handle, 1)
    }))
}
