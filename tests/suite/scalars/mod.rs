//! Tests scalar operations against plain Rust, on every pair of a set of awkward values.

use accel::*;

use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        integers,
        booleans,
        exact_float_operations,
        library_functions,
        casts,
        literals_keep_their_bits,
        nothing_is_contracted_or_rewritten,
    );
    #[cfg(feature = "complex")]
    complex::register(suite);
    #[cfg(feature = "half")]
    half_floats::register(suite);
    methods::register(suite);
}

/// Compares pairs of expressions, one of `Exp`s and one of plain values, on all pairs of `$values`.
/// They become one kernel, and each result is widened to `$Out` first.
macro_rules! agree {
    ($on:expr, $values:expr, $Out:ty, $same:expr, |$a:ident, $b:ident| $($ours:expr => $rust:expr;)*) => {{
        let values = $values;
        let pairs: Vec<_> = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).collect();
        let results = $on.eval(vector(&pairs).map(|($a, $b)| [$($ours.cast::<$Out>()),*]));
        for (&($a, $b), got) in pairs.iter().zip(results) {
            let want = [$((stringify!($ours), $rust as $Out)),*];
            for (got, (what, want)) in got.into_iter().zip(want) {
                let ty = std::any::type_name_of_val(&$a);
                assert!($same(got, want), "{what} on {ty} {:?}, {:?} is {got:?}, not {want:?}", $a, $b);
            }
        }
    }};
}

macro_rules! awkward_integers {
    ($T:ident) => {{
        let small = [
            0i64,
            1,
            2,
            3,
            7,
            8,
            31,
            32,
            33,
            63,
            64,
            65,
            100,
            -1,
            -2,
            -7,
            -100,
            0x5a5a_1234_5678_9abc,
        ];
        let edges = [$T::MIN, $T::MIN + 1, $T::MAX, $T::MAX - 1, $T::MAX / 2 + 1];
        small.iter().map(|&x| x as $T).chain(edges).collect::<Vec<$T>>()
    }};
}

macro_rules! awkward_floats {
    ($T:ident) => {{
        let finite =
            [0.0, 0.3, 0.5, 1.0, 1.5, 2.5, 3.0, 127.5, 300.0, 2147483648.0, 1e10, 9.3e18, 2e19];
        let edges = [$T::INFINITY, $T::MAX, $T::MIN_POSITIVE, $T::from_bits(1), 1.0 + $T::EPSILON];
        let positive = finite.into_iter().chain(edges).chain([0.5 - $T::EPSILON / 4.0]);
        positive.flat_map(|x: $T| [x, -x]).chain([$T::NAN]).collect::<Vec<$T>>()
    }};
}

// These modules use the macros above, so they must be declared after them.
#[cfg(feature = "complex")]
mod complex;
#[cfg(feature = "half")]
mod half_floats;
mod methods;

pub fn equal<T: PartialEq>(a: T, b: T) -> bool {
    a == b
}

pub fn same_float(a: f64, b: f64) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

#[allow(clippy::unnecessary_cast, clippy::modulo_one)]
fn integers(on: &Target) {
    macro_rules! check {
        ($($T:ident)*) => {$(
            agree!(on, awkward_integers!($T), i64, equal, |a, b|
                (a + b) => a.wrapping_add(b);
                (a - b) => a.wrapping_sub(b);
                (a * b) => a.wrapping_mul(b);
                (a * b / 3) => a.wrapping_mul(b) / 3;
                (a + 100 + 100 - 1).lt(a) => (a.wrapping_add(100).wrapping_add(99) < a);
                cond(b.ne(0), || a / b, || 0) => if b != 0 { a.wrapping_div(b) } else { 0 };
                cond(b.ne(0), || a % b, || 0) => if b != 0 { a.wrapping_rem(b) } else { 0 };
                (a / !0) => a.wrapping_div(!0);
                (a % !0) => a.wrapping_rem(!0);
                (-a) => a.wrapping_neg();
                (!a + 1) => a.wrapping_neg();
                (-a.cast::<i64>()).cast::<i16>() => (a as i64).wrapping_neg() as i16;
                (-a).cast::<i16>() => a.wrapping_neg() as i16;
                (-a).lt(0) => (i128::from(a.wrapping_neg()) < 0);
                a.abs() => (a as i128).unsigned_abs() as $T;
                (a & b | !a ^ 5) => (a & b | !a ^ 5);
                (a << b) => a.wrapping_shl(b as u32);
                (a >> b) => a.wrapping_shr(b as u32);
                (a >> 64) => a;
                a.min(b) => a.min(b);
                a.max(b) => a.max(b);
                a.clamp(2, 40) => a.clamp(2, 40);
                a.eq(b) => (a == b);
                a.ne(b) => (a != b);
                a.lt(b) => (a < b);
                a.le(b) => (a <= b);
                a.gt(b) => (a > b);
                a.ge(b) => (a >= b);
            );
        )*};
    }
    check!(i8 i16 i32 i64 u8 u16 u32 u64);
}

#[allow(clippy::bool_comparison)]
fn booleans(on: &Target) {
    agree!(on, [false, true], u8, equal, |a, b|
        (a & b) => (a & b);
        (a | b) => (a | b);
        (a ^ b) => (a ^ b);
        (!a) => !a;
        (a & true | false) => a;
        a.and(|| b) => (a && b);
        a.or(|| b) => (a || b);
        a.lt(b) => (a < b);
        a.max(b) => a.max(b);
    );
}

#[allow(clippy::unnecessary_cast)]
fn exact_float_operations(on: &Target) {
    macro_rules! check {
        ($($T:ident)*) => {$(
            agree!(on, awkward_floats!($T), f64, same_float, |a, b|
                (a + b) => (a + b);
                (a - b) => (a - b);
                (a * b) => (a * b);
                (a / b) => (a / b);
                (a % b) => (a % b);
                (a / 3.0) => (a / 3.0);
                (-a) => -a;
                a.abs() => a.abs();
                a.sqrt() => a.sqrt();
                a.recip() => a.recip();
                a.mul_add(b, -1.0) => a.mul_add(b, -1.0);
                a.floor() => a.floor();
                a.ceil() => a.ceil();
                a.trunc() => a.trunc();
                a.fract() => a.fract();
                a.round() => a.round();
                a.round_ties_even() => a.round_ties_even();
                a.copysign(b) => a.copysign(b);
                a.powi(3) => (a * (a * a));
                a.powi(-2) => (1.0 / (a * a));
                a.powi(b.eq(1.0).cast::<i32>()) => if b == 1.0 { a } else { 1.0 };
                a.min(b) => if a == b && a.is_sign_positive() { b } else if a == b { a } else { a.min(b) };
                a.max(b) => if a == b && a.is_sign_negative() { b } else if a == b { a } else { a.max(b) };
                a.clamp(-1.0, 2.0) => a.clamp(-1.0, 2.0);
                a.is_nan() => u8::from(a.is_nan());
                a.is_finite() => u8::from(a.is_finite());
                a.is_infinite() => u8::from(a.is_infinite());
                a.eq(b) => u8::from(a == b);
                a.ne(b) => u8::from(a != b);
                a.lt(b) => u8::from(a < b);
                a.le(b) => u8::from(a <= b);
                a.gt(b) => u8::from(a > b);
                a.ge(b) => u8::from(a >= b);
            );
        )*};
    }
    check!(f32 f64);
}

/// The error that the documentation allows a library function, on any back end.
const ULPS: f64 = 5.0;

fn library_functions(on: &Target) {
    macro_rules! check {
        ($($T:ident)*) => {$(
            let close = |got: $T, want: $T| {
                let ulp = (want.abs().next_up() - want.abs()) as f64;
                same_float(got.into(), want.into()) || ((got - want) as f64).abs() <= ULPS * ulp
            };
            let values = [-30.0, -2.5, -0.75, -1e-9, 0.0, 1e-3, 0.3, 0.99, 1.25, 3.0, 77.7, $T::INFINITY, $T::NAN];
            let wide = |x: $T| x as f64;
            agree!(on, values, $T, close, |a, b|
                a.rsqrt() => wide(a).sqrt().recip();
                a.cbrt() => wide(a).cbrt();
                a.exp() => wide(a).exp();
                a.exp2() => wide(a).exp2();
                a.exp_m1() => wide(a).exp_m1();
                a.ln() => wide(a).ln();
                a.log2() => wide(a).log2();
                a.log10() => wide(a).log10();
                a.ln_1p() => wide(a).ln_1p();
                a.sin() => wide(a).sin();
                a.cos() => wide(a).cos();
                a.tan() => wide(a).tan();
                a.asin() => wide(a).asin();
                a.acos() => wide(a).acos();
                a.atan() => wide(a).atan();
                a.sinh() => wide(a).sinh();
                a.cosh() => wide(a).cosh();
                a.tanh() => wide(a).tanh();
                a.asinh() => wide(a).asinh();
                a.acosh() => wide(a).acosh();
                a.atanh() => wide(a).atanh();
                a.powf(b) => wide(a).powf(wide(b));
                a.hypot(b) => wide(a).hypot(wide(b));
                a.atan2(b) => wide(a).atan2(wide(b));
            );
            let errors = on.eval(vector::<$T>(&[-0.5, 1.0]).erf());
            let want = [-0.520_499_877_813_046_5f64, 0.842_700_792_949_714_9];
            assert!(errors.iter().zip(want).all(|(&got, want)| close(got, want as $T)), "{errors:?}");
        )*};
    }
    #[allow(clippy::unnecessary_cast, clippy::useless_conversion)]
    {
        check!(f32 f64);
    }
}

#[allow(clippy::unnecessary_cast)]
fn casts(on: &Target) {
    macro_rules! check {
        ($values:expr) => {
            let values = $values;
            let casts = vector(&values).map(|x| {
                let signed = (x.cast::<i8>(), x.cast::<i16>(), x.cast::<i32>(), x.cast::<i64>());
                let unsigned = (x.cast::<u8>(), x.cast::<u16>(), x.cast::<u32>(), x.cast::<u64>());
                let twice = (x.cast::<i8>().cast::<u32>(), x.cast::<u64>().cast::<i16>());
                (signed, unsigned, twice, x.cast::<f32>(), x.cast::<f64>())
            });
            for (x, (signed, unsigned, twice, single, double)) in
                values.into_iter().zip(on.eval(casts))
            {
                assert_eq!(signed, (x as i8, x as i16, x as i32, x as i64), "{x:?}");
                assert_eq!(unsigned, (x as u8, x as u16, x as u32, x as u64), "{x:?}");
                assert_eq!(twice, (x as i8 as u32, x as u64 as i16), "{x:?}");
                assert!(
                    same_float(single.into(), (x as f32).into()) && same_float(double, x as f64),
                    "{x:?}"
                );
            }
        };
    }
    check!(awkward_floats!(f32));
    check!(awkward_floats!(f64));
    check!(awkward_integers!(i8));
    check!(awkward_integers!(u16));
    check!(awkward_integers!(i32));
    check!(awkward_integers!(u32));
    check!(awkward_integers!(i64));
    // The last of these would round twice on its way through `f64`.
    check!([awkward_integers!(u64), vec![(1 << 60) + (1 << 36) + 1]].concat());
}

fn literals_keep_their_bits(on: &Target) {
    let singles =
        [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -0.0, f32::from_bits(1), 0.1, f32::MAX];
    let doubles =
        [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -0.0, f64::from_bits(1), 1.0 + f64::EPSILON];
    let all = (singles, doubles, [i64::MIN, i64::MAX], u64::MAX, i32::MIN, i8::MIN);
    let as_seed = fill([0], all).fold(|a, _| a, all);
    for got in [on.eval(fill([1], all))[0], on.eval(as_seed)[0]] {
        assert_eq!(got.0.map(f32::to_bits), singles.map(f32::to_bits));
        assert_eq!(got.1.map(f64::to_bits), doubles.map(f64::to_bits));
        assert_eq!((got.2, got.3, got.4, got.5), (all.2, all.3, all.4, all.5));
    }
}

#[allow(clippy::eq_op, clippy::unnecessary_cast)]
fn nothing_is_contracted_or_rewritten(on: &Target) {
    let xs = vector(&[1.0 + 2f32.powi(-12)]);
    let squares = &xs * &xs;
    on.check(&squares - squares.maximum(), &[1], &[0.0]);
    agree!(on, awkward_floats!(f64), f64, same_float, |a, b|
        (a + 0.0) => (a + 0.0);
        (a * 0.0) => (a * 0.0);
        (a - a) => (a - a);
        (a / a) => (a / a);
        (a + b - b) => (a + b - b);
        (a + 0.1 + 0.2) => (a + 0.1 + 0.2);
        (a * b + a) => (a * b + a);
        a.le(a) => u8::from(a <= a);
    );
}
