//! Generates the steps of random programs that compute in other types: floats, narrow integers, and
//! derived structs and enums. They use only operations that must give the same bits on every back
//! end.

use accel::*;

use super::pool::{Named, Pool, Rank, StepRng};
use super::steps::{compose, partner};

type Formula<T> = (fn(Exp<T>, Exp<T>) -> Exp<T>, &'static str);

/// Formulas of two operands, each with its text.
macro_rules! formulas {
    (|$a:ident, $b:ident| $($body:expr),* $(,)?) => {
        &[$((|$a, $b| $body, stringify!($body))),*]
    };
}

/// A type that random formulas work in.
trait Number: Num {
    const FORMULAS: &[Formula<Self>];

    fn from_word(x: Exp<i64>) -> Exp<Self>;
    /// Equal words mean equal bits, except that all NaNs give one word.
    fn to_word(x: Exp<Self>) -> Exp<i64>;
}

macro_rules! floats {
    ($($T:ident $Bits:ident $Other:ident),*) => {$(
        impl Number for $T {
            const FORMULAS: &[Formula<$T>] = formulas!(|a, b|
                a + b,
                a - b,
                a * b,
                a / b,
                a * b + a,
                a / 3.0 - b * 0.1,
                a.abs().sqrt() - b,
                a.min(b),
                a.max(-b),
                a.floor() + b,
                a.cast::<$Other>().cast::<$T>() - b,
                a.cast::<i32>().cast::<$T>() + b.cast::<u8>().cast::<$T>(),
                a.cast::<i64>().cast::<$T>() * b,
                select(a.lt(b), a + 1.0, b),
            );

            /// Half of the values are sevenths, near enough to each other to round and to cancel.
            /// The rest are arbitrary bit patterns, which cover overflow and subnormals but are
            /// never a signalling NaN.
            fn from_word(x: Exp<i64>) -> Exp<$T> {
                let any = Exp::<$T>::from_bits((x >> 1).cast::<$Bits>() ^ (x << 7).cast::<$Bits>());
                let any = select(any.is_nan(), lift($T::NAN), any);
                select((x & 1).eq(0), (x % 1000).cast::<$T>() / 7.0, any)
            }

            fn to_word(x: Exp<$T>) -> Exp<i64> {
                select(x.is_nan(), lift(-1i64), x.to_bits().cast::<i64>())
            }
        }
    )*};
}
floats!(f32 u32 f64, f64 u64 f32);

macro_rules! narrow_integers {
    ($($T:ident),*) => {$(
        impl Number for $T {
            // C++ widens these types, so most formulas use a wrapped value where its top bits count.
            const FORMULAS: &[Formula<$T>] = formulas!(|a, b|
                a * b + a,
                (a + b) >> 1,
                (a - b).max(b),
                (a * b) / (b | 1),
                (a + b) % (b | 1),
                (a << 3).min(!b),
                select((a + b).lt(a), a ^ b, b),
            );

            fn from_word(x: Exp<i64>) -> Exp<$T> {
                x.cast()
            }

            fn to_word(x: Exp<$T>) -> Exp<i64> {
                x.cast()
            }
        }
    )*};
}
narrow_integers!(u8, i16);

#[derive(Clone, Copy, Elt)]
struct Reading {
    level: i16,
    weight: f64,
}

#[derive(Clone, Copy, Elt)]
enum Event {
    Idle,
    Word(i64),
    Pair { small: u8, real: f32 },
    Read(Reading, Option<u8>),
}

fn to_event(x: Exp<i64>) -> Exp<Event> {
    let (small, which) = ((x >> 2).cast::<u8>(), x.rem_euclid(5));
    let reading = ReadingExp { level: x.cast::<i16>(), weight: x.cast::<f64>() };
    let pair = EventExp::Pair { small, real: x.cast::<f32>() };
    let read = EventExp::Read(lift(reading), which.eq(3).then_some(small));
    let plain = select(which.eq(0), Event::Idle, EventExp::Word(x));
    select(which.lt(2), plain, select(which.eq(2), pair, read))
}

fn from_event(event: Exp<Event>) -> Exp<i64> {
    event.match_(|event| match event {
        EventExp::Idle => lift(11i64),
        EventExp::Word(x) => !x,
        EventExp::Pair { small, real } => f32::to_word(real) * 256 + small.cast::<i64>(),
        EventExp::Read(ReadingExp { level, weight }, small) => {
            f64::to_word(weight) + level.cast::<i64>() * small.unwrap_or(3).cast::<i64>()
        }
    })
}

/// A step that keeps the shape.
pub fn step<D: Rank>(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    match rng.below(8) {
        0 | 1 => formula::<f32, D>(pool, rng, x),
        2 | 3 => formula::<f64, D>(pool, rng, x),
        4 => formula::<u8, D>(pool, rng, x),
        5 => formula::<i16, D>(pool, rng, x),
        _ => {
            let ys = D::unwrap(&x.any).map(to_event).compute().map(from_event);
            pool.add(ys, &x.shape, format!("{x}.map(to_event).compute().map(from_event)"))
        }
    }
}

/// Applies three formulas in turn, each to the previous result and the second operand.
fn formula<T: Number, D: Rank>(pool: &mut Pool, rng: &mut StepRng, x: &Named) -> Named {
    let (y, is_stored) = (partner(pool, rng, x), rng.below(4) == 0);
    let chain = [(); 3].map(|()| T::FORMULAS[rng.below(T::FORMULAS.len())]);
    let (xs, ys) = (D::unwrap(&x.any), D::unwrap(&y.any));
    let (a, b) = (xs.map(T::from_word), ys.map(T::from_word));
    let zs = chain.iter().fold(a, |a, (f, _)| zip_with(f, a, &b));
    let (zs, stored) = if is_stored { (zs.compute(), ".compute()") } else { (zs, "") };
    let (ty, texts) =
        (std::any::type_name::<T>(), chain.map(|(_, text)| text.replace(char::is_whitespace, "")));
    // Adding the operand keeps later steps from seeing few distinct values.
    let text = format!("{x} * 2 + formula::<{ty}>({x}, {y}, {texts:?}){stored}");
    pool.add(&xs * 2 + zs.map(T::to_word), &x.shape, text)
}

/// A fold, scan or sort along the last axis, or else a [`step`].
pub fn row_step<D: Rank + HasAxis<Smaller: Rank>>(
    pool: &mut Pool,
    rng: &mut StepRng,
    x: &Named,
) -> Named {
    let (xs, outer) = (D::unwrap(&x.any), &x.shape[..D::RANK - 1]);
    // Every partial sum of these is an integer that an `f32` holds, so the grouping cannot matter.
    let small = &xs % 8;
    assert!(8 * x.len() <= 1 << f32::MANTISSA_DIGITS);
    let (ys, text) = match rng.below(20) {
        _ if outer.iter().product::<usize>() > pool.max_len => return step::<D>(pool, rng, x),
        0 => {
            let sums = small.cast::<f32>().sum().cast();
            return pool.add(sums, outer, format!("({x} % 8).cast::<f32>().sum()"));
        }
        1 => {
            let sums = xs.cast::<u8>().sum().cast();
            return pool.add(sums, outer, format!("{x}.cast::<u8>().sum()"));
        }
        2 => (
            small.cast::<f32>().scanl1(|a, b| a + b).cast(),
            format!("({x} % 8).cast::<f32>().scanl1(add)"),
        ),
        3 => (
            small.cast::<f64>().scanr1(|a, b| a + b).cast(),
            format!("({x} % 8).cast::<f64>().scanr1(add)"),
        ),
        4 => {
            (xs.cast::<i16>().scanl1(|a, b| a + b).cast(), format!("{x}.cast::<i16>().scanl1(add)"))
        }
        5 => (xs.sort_by_key(f32::from_word), format!("{x}.sort_by_key(f32::from_word)")),
        6 => {
            // The last event that is not idle, which is associative but does not commute.
            let latest = |a: Exp<Event>, b: Exp<Event>| {
                select(b.match_(|b| lift(matches!(b, EventExp::Idle))), a, b)
            };
            (
                zip_with(compose, xs.map(to_event).scanl1(latest).map(from_event), &xs),
                format!("zip_with(compose, {x}.map(to_event).scanl1(latest).map(from_event), {x})"),
            )
        }
        _ => return step::<D>(pool, rng, x),
    };
    pool.add(ys, &x.shape, text)
}
