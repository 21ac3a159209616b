//! Tests the methods of integers and floats against Rust's own, or against arithmetic in `i128`.

use accel::*;

use super::{equal, same_float};
use crate::arrays::vector;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere:
        bits_and_signs,
        divisions,
        overflow,
        powers,
        roots_around_squares,
        floats,
        generic_code,
        whole_arrays,
        what_panics_in_rust_is_an_error,
    );
}

/// What stands for `None` among results that are widened to `i64`.
const NONE: i64 = 0x0123_4567_89ab_cdef;

fn or_none<T: Int>(x: Exp<Option<T>>) -> Exp<i64> {
    x.map(|x| x.cast::<i64>()).unwrap_or(NONE)
}

fn plain<T: Into<i128>>(x: Option<T>) -> i64 {
    x.map_or(NONE, |x| x.into() as i64)
}

fn floor(a: i128, b: i128) -> i128 {
    if b < 0 { (-a).div_euclid(-b) } else { a.div_euclid(b) }
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

#[allow(clippy::unnecessary_cast)]
fn bits_and_signs(on: &Target) {
    macro_rules! check {
        ($($T:ident $S:ident $U:ident)*) => {$(
            let wide = |x: $T| x as i128;
            agree!(on, awkward_integers!($T), i64, equal, |a, b|
                a.count_ones() => a.count_ones();
                a.count_zeros() => a.count_zeros();
                a.leading_zeros() => a.leading_zeros();
                a.trailing_zeros() => a.trailing_zeros();
                a.leading_ones() => a.leading_ones();
                a.trailing_ones() => a.trailing_ones();
                a.rotate_left(b.cast::<u32>()) => a.rotate_left(b as u32);
                a.rotate_right(b.cast::<u32>()) => a.rotate_right(b as u32);
                a.rotate_left(3) => a.rotate_left(3);
                a.unbounded_shl(b.cast::<u32>()) => a.unbounded_shl(b as u32);
                a.unbounded_shr(b.cast::<u32>()) => a.unbounded_shr(b as u32);
                a.reverse_bits() => a.reverse_bits();
                a.swap_bytes() => a.swap_bytes();
                a.to_be() => a.to_be();
                a.is_positive() => (wide(a) > 0);
                a.is_negative() => (wide(a) < 0);
                a.signum() => wide(a).signum();
                a.cast_signed() => a as $S;
                a.cast_unsigned() => a as $U;
                a.unsigned_abs() => wide(a).abs();
                a.abs_diff(b) => a.abs_diff(b);
                a.midpoint(b) => a.midpoint(b);
                a.mul_hi(b) => (wide(a).wrapping_mul(wide(b)) >> $T::BITS) as $T;
                a.gcd(b) => gcd(wide(a), wide(b)) as $T;
            );
        )*};
    }
    check!(i8 i8 u8 i16 i16 u16 i32 i32 u32 i64 i64 u64);
    check!(u8 i8 u8 u16 i16 u16 u32 i32 u32 u64 i64 u64);
}

#[allow(clippy::unnecessary_cast)]
fn divisions(on: &Target) {
    macro_rules! check {
        ($($T:ident)*) => {$(
            let wide = |x: $T| x as i128;
            let multiple = |a: $T, b: $T| -floor(-wide(a), wide(b)) * wide(b);
            // The same values serve as dividends and divisors, so a zero divisor is replaced.
            let safe = |b: Exp<$T>| select(b.eq(0), 5, b);
            let by = |b: $T| if b == 0 { 5 } else { b };
            agree!(on, awkward_integers!($T), i64, equal, |a, b|
                a.div_floor(safe(b)) => floor(wide(a), wide(by(b))) as $T;
                a.mod_floor(safe(b)) => (wide(a) - floor(wide(a), wide(by(b))) * wide(by(b)));
                a.div_ceil(safe(b)) => -floor(-wide(a), wide(by(b))) as $T;
                a.div_euclid(safe(b)) => a.wrapping_div_euclid(by(b));
                a.rem_euclid(safe(b)) => a.wrapping_rem_euclid(by(b));
                a.rem_euclid(7) => a.rem_euclid(7);
                a.saturating_div(safe(b)) => a.saturating_div(by(b));
                a.wrapping_div(safe(b)) => a.wrapping_div(by(b));
                a.overflowing_rem(safe(b)).0 => a.overflowing_rem(by(b)).0;
                a.overflowing_rem(safe(b)).1 => a.overflowing_rem(by(b)).1;
                a.next_multiple_of(safe(b)) => multiple(a, by(b)) as $T;
                a.is_multiple_of(b) => (wide(a).checked_rem(wide(b)).unwrap_or(wide(a)) == 0);
                or_none(a.checked_div(b)) => plain(a.checked_div(b));
                or_none(a.checked_rem(b)) => plain(a.checked_rem(b));
                or_none(a.checked_div_euclid(b)) => plain(a.checked_div_euclid(b));
                or_none(a.checked_rem_euclid(b)) => plain(a.checked_rem_euclid(b));
                or_none(a.checked_next_multiple_of(b)) =>
                    plain($T::try_from(multiple(a, by(b))).ok().filter(|_| b != 0));
            );
        )*};
    }
    check!(i8 i16 i32 i64 u8 u16 u32 u64);
}

#[allow(clippy::unnecessary_cast)]
fn overflow(on: &Target) {
    macro_rules! check {
        ($($T:ident $S:ident $U:ident)*) => {$(
            let wide = |x: $T| x as i128;
            let fit = |x: i128| plain($T::try_from(x).ok());
            let clamp = |x: i128| x.clamp(wide($T::MIN), wide($T::MAX));
            let (signed, unsigned) = (|x: $T| x as $S as i128, |x: $T| x as $U as i128);
            let long = |a, b| wide(a).wrapping_mul(wide(b)).wrapping_add(wide(a) + wide(b));
            agree!(on, awkward_integers!($T), i64, equal, |a, b|
                a.wrapping_add(b) => a.wrapping_add(b);
                a.overflowing_mul(b).0 => a.overflowing_mul(b).0;
                a.overflowing_mul(b).1 => a.overflowing_mul(b).1;
                or_none(a.checked_add(b)) => plain(a.checked_add(b));
                or_none(a.checked_sub(b)) => plain(a.checked_sub(b));
                or_none(a.checked_neg()) => plain(a.checked_neg());
                or_none(a.checked_abs()) => fit(wide(a).abs());
                or_none(a.checked_shl(b.cast::<u32>())) => plain(a.checked_shl(b as u32));
                or_none(a.checked_shr(b.cast::<u32>())) => plain(a.checked_shr(b as u32));
                or_none(a.checked_add_signed(b.cast_signed())) => fit(wide(a) + signed(b));
                or_none(a.checked_sub_unsigned(b.cast_unsigned())) => fit(wide(a) - unsigned(b));
                or_none(a.checked_signed_diff(b)) => plain($S::try_from(wide(a) - wide(b)).ok());
                a.saturating_add(b) => a.saturating_add(b);
                a.saturating_sub(b) => a.saturating_sub(b);
                a.saturating_mul(b) => a.saturating_mul(b);
                a.saturating_neg() => clamp(-wide(a));
                a.saturating_abs() => clamp(wide(a).abs());
                a.saturating_add_signed(b.cast_signed()) => clamp(wide(a) + signed(b));
                a.saturating_sub_signed(b.cast_signed()) => clamp(wide(a) - signed(b));
                a.saturating_add_unsigned(b.cast_unsigned()) => clamp(wide(a) + unsigned(b));
                a.saturating_sub_unsigned(b.cast_unsigned()) => clamp(wide(a) - unsigned(b));
                a.carrying_add(b, true).0 => (wide(a) + wide(b) + 1) as $T;
                a.carrying_add(b, true).1 => (fit(wide(a) + wide(b) + 1) == NONE);
                a.borrowing_sub(b, true).0 => (wide(a) - wide(b) - 1) as $T;
                a.borrowing_sub(b, true).1 => (fit(wide(a) - wide(b) - 1) == NONE);
                a.carrying_mul_add(b, a, b).0 => long(a, b) as $U;
                a.carrying_mul_add(b, a, b).1 => (long(a, b) >> $T::BITS) as $T;
            );
        )*};
    }
    check!(i8 i8 u8 i16 i16 u16 i32 i32 u32 i64 i64 u64);
    check!(u8 i8 u8 u16 i16 u16 u32 i32 u32 u64 i64 u64);
}

#[allow(clippy::unnecessary_cast)]
fn powers(on: &Target) {
    macro_rules! check {
        ($($T:ident)*) => {$(
            let wide = |x: $T| x as i128;
            let next_power = |x: $T| (wide(x).max(0) as u128).next_power_of_two();
            agree!(on, awkward_integers!($T), i64, equal, |a, b|
                a.pow(b.cast::<u32>()) => a.wrapping_pow(b as u32);
                a.pow(0) => 1;
                a.pow(2) => a.wrapping_pow(2);
                or_none(a.checked_pow(7)) => plain(a.checked_pow(7));
                or_none(a.checked_pow(b.cast::<u32>())) => plain(a.checked_pow(b as u32));
                a.saturating_pow(b.cast::<u32>()) => a.saturating_pow(b as u32);
                a.is_power_of_two() => (next_power(a) as i128 == wide(a));
                a.next_power_of_two() => next_power(a) as $T;
                or_none(a.checked_next_power_of_two()) => plain($T::try_from(next_power(a)).ok());
                a.max(1).ilog2() => a.max(1).ilog2();
                a.max(1).ilog10() => a.max(1).ilog10();
                a.max(1).ilog(b.max(2)) => a.max(1).ilog(b.max(2));
                a.max(0).isqrt() => wide(a).max(0).isqrt();
                or_none(a.checked_ilog2()) => plain(a.checked_ilog2());
                or_none(a.checked_ilog10()) => plain(a.checked_ilog10());
                or_none(a.checked_ilog(b)) => plain(a.checked_ilog(b));
                or_none(a.checked_isqrt()) => plain(wide(a).checked_isqrt());
            );
        )*};
    }
    check!(i8 i16 i32 i64 u8 u16 u32 u64);
}

fn roots_around_squares(on: &Target) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut around = |root: u32| [root, random.u32(1..=root)].map(|root| u64::from(root).pow(2));
    let squares = (0..2000).flat_map(|k| [u32::MAX - k, 65535 - k]).flat_map(&mut around);
    let values: Vec<u64> = squares.flat_map(|square| [square - 1, square, square + 1]).collect();
    let want: Vec<_> = values.iter().map(|&x| (x.isqrt(), (x as u32).isqrt())).collect();
    on.check(vector(&values).map(|x| (x.isqrt(), x.cast::<u32>().isqrt())), &[want.len()], &want);
}

#[allow(clippy::unnecessary_cast)]
fn floats(on: &Target) {
    macro_rules! check {
        ($($T:ident)*) => {$(
            agree!(on, awkward_floats!($T), f64, same_float, |a, b|
                a.signum() => a.signum();
                a.midpoint(b) => a.midpoint(b);
                a.div_euclid(b) => a.div_euclid(b);
                a.rem_euclid(b) => a.rem_euclid(b);
                a.to_degrees() => a.to_degrees();
                a.to_radians() => a.to_radians();
                a.next_up() => a.next_up();
                a.next_down() => a.next_down();
                (a.to_bits() >> 16) => (a.to_bits() >> 16);
                Exp::<$T>::from_bits(a.to_bits() ^ 1) => $T::from_bits(a.to_bits() ^ 1);
                a.is_sign_negative() => u8::from(a.is_sign_negative());
                a.is_sign_positive() => u8::from(a.is_sign_positive());
                a.is_normal() => u8::from(a.is_normal());
                a.is_subnormal() => u8::from(a.is_subnormal());
            );
        )*};
    }
    check!(f32 f64);
    let close = |got: f64, want: f64| (got / want - 1.0).abs() < 1e-14;
    agree!(on, [0.3f64, 2.0, 81.0], f64, close, |a, b|
        a.log(b) => a.log(b);
        a.sin_cos().0 => a.sin();
        a.sin_cos().1 => a.cos();
    );
}

fn generic_code(on: &Target) {
    fn shared<T: Num + Ordered>(a: Exp<T>, b: Exp<T>) -> Exp<T> {
        a.rem_euclid(b).midpoint(a.div_euclid(b)) + a.signum()
    }
    fn integer<T: Int>(a: Exp<T>) -> Exp<T> {
        a.signum().abs_diff(a).count_ones().cast()
    }
    fn float<T: Float>(a: Exp<T>) -> Exp<T> {
        Exp::from_bits(a.rem_euclid(4.0).to_bits().swap_bytes().swap_bytes())
    }
    let all = vector(&[(-7i32, -7f32)])
        .map(|(i, x)| (shared(i, lift(4)), shared(x, lift(4.0)), integer(i), float(x)));
    on.check(all, &[1], &[(-1, -1.5, 2, 1.0)]);
}

fn whole_arrays(on: &Target) {
    let (xs, ys) = (vector(&[-2.0f32, 0.5, 4.0]), vector(&[1.0f32, f32::NAN, 0.0]));
    let extremes = zip3(xs.min(&ys), xs.max(1.0), xs.clamp(xs.sum() - 2.5, ys.max(3.0)));
    on.check(extremes, &[3], &[(-2.0, 1.0, 0.0), (0.5, 1.0, 0.5), (0.0, 4.0, 3.0)]);
    let powers = zip3(xs.powi(iota(3).cast::<i32>()), xs.powf(0.0), ys.clamp(0.0, 1.0).is_nan());
    on.check(powers, &[3], &[(1.0, 1.0, false), (0.5, 1.0, true), (16.0, 1.0, false)]);
    assert_eq!(on.run(xs.min(vector(&[1.0f32]))).unwrap_err().kind(), ErrorKind::Shape);
}

fn what_panics_in_rust_is_an_error(on: &Target) {
    let (zero, domain) = (ErrorKind::DivideByZero, ErrorKind::OutOfBounds);
    let xs = vector(&[-3i16]);
    let text = "cannot divide -3 by zero in rem_euclid";
    on.fails(xs.map(|x| x.rem_euclid(x + 3)), zero, text);
    let text = "cannot divide 18446744073709551613 by zero in next_multiple_of";
    on.fails(xs.map(|x| x.cast::<u64>().next_multiple_of(0)), zero, text);
    on.fails(xs.map(|x| (x + 3).ilog2()), domain, "cannot take the logarithm of 0 in ilog2");
    on.fails(xs.map(|x| x.ilog10()), domain, "cannot take the logarithm of -3 in ilog10");
    on.fails(xs.map(|x| (-x).ilog(x + 4)), domain, "cannot take a logarithm to base 1 in ilog");
    on.fails(xs.map(|x| x.isqrt()), domain, "cannot take the square root of -3 in isqrt");
}
