//! Times the operations that sort, select, group and join on keys that are spread in several ways,
//! and at two sizes. It also times `rolling` at two widths. It needs no peer.

use accel::*;

use crate::cases::random_bits;
use crate::measure::{Outcome, guarded, milliseconds, verdict};
use crate::programs::{M, V};

const LEN: usize = 50_000_000;
/// A prime, so that the keys of every spread reach all bins.
const BINS: usize = 1_000_003;
/// No spread may take more than this many times as long as the uniform one.
const MAX_SKEW: f64 = 3.0;
/// Ten times the keys may take this many times as long.
const MAX_GROWTH: f64 = 12.0;
/// Neither width of a window may take more than this many times as long as the other.
const MAX_WIDTH_RATIO: f64 = 2.0;

/// Gives the key at a position, of `len` keys below `len`.
type Spread = fn(Exp<i64>, i64) -> Exp<i64>;

const SPREADS: [(&str, Spread); 6] = [
    ("Uniform", |at, len| (random_bits(at, 1) >> 1).cast::<i64>() % (len / 64) * 64),
    ("Equal", |_, _| lift(7i64)),
    ("Sorted", |at, _| at / 64 * 64),
    ("Reversed", |at, len| (len - 1 - at) / 64 * 64),
    // Key `k` has a probability in proportion to about `1 / k`.
    ("Zipf", |at, len| {
        let share = (random_bits(at, 1) >> 11).cast::<f64>() / (1u64 << 53) as f64;
        (share * (len as f64).ln()).exp().cast::<i64>() - 1
    }),
    // The factor is a prime, so this is a permutation.
    ("Distinct", |at, len| at * 2_654_435_761 % len),
];

/// Spreads numbers over all 64 bits, in their order.
fn widened(keys: &V<i64>) -> V<i64> {
    let factor = i64::MAX / LEN as i64;
    keys * factor
}

fn in_rows(keys: V<i64>, len: usize) -> M {
    keys.take(keys.len() / len * len).cast::<f32>().reshape((keys.len() / len, len))
}

/// Each gives one vector, so that they have one type.
type Program = fn(V<i64>) -> V<i64>;

const PROGRAMS: [(&str, Program); 9] = [
    ("sort", |keys| widened(&keys).sort()),
    ("sort of rows", |keys| in_rows(keys, 500).argsort().flatten()),
    ("top_k", |keys| keys.top_k(100).1),
    ("top_k of rows", |keys| in_rows(keys, 10_000).top_k(10).1.flatten()),
    ("median", |keys| keys.cast::<f32>().median().cast::<i64>().flatten()),
    ("reduce_by_key", |keys| {
        let (distinct, sums) = keys.reduce_by_key(|a, b| a + b, widened(&keys));
        distinct + sums
    }),
    ("join", |keys| {
        let (i, j) = widened(&keys).join(widened(&(iota(keys.len() / 16) * 16)));
        i + j
    }),
    ("lower_bound", |keys| keys.lower_bound(keys.take(keys.len() / 4).sort())),
    ("histogram", |keys| (keys % BINS as i64).histogram(BINS)),
];

fn time(on: &Backend, program: Program, spread: Spread, len: usize) -> Outcome<f64> {
    let (keys, function) = (on.run(iota(len).map(|at| spread(at, len as i64)))?, on.run1(program)?);
    function.call(&keys)?;
    milliseconds(on, || function.call(&keys).map(drop))
}

/// Prints the row of a program, and gives the bounds that it breaks.
fn row(on: &Backend, name: &str, program: Program) -> Outcome<Vec<String>> {
    let times = SPREADS.iter().map(|&(_, spread)| time(on, program, spread, LEN));
    let times = times.collect::<Outcome<Vec<_>>>()?;
    let growth = times[0] / time(on, program, SPREADS[0].1, LEN / 10)?;
    println!(
        "| {name} |{} {growth:.1} |",
        String::from_iter(times.iter().map(|ms| format!(" {ms:.2} |")))
    );
    let skewed = SPREADS.iter().zip(&times).filter(|(_, ms)| **ms > MAX_SKEW * times[0]);
    let mut problems =
        Vec::from_iter(skewed.map(|((spread, _), _)| format!("{name} is slow on {spread} keys")));
    problems.extend((growth > MAX_GROWTH).then(|| format!("{name} grows {growth:.1} times")));
    Ok(problems)
}

fn rolling_maxima(on: &Backend) -> Outcome<Vec<String>> {
    let xs = on.run(iota(LEN).map(|at| random_bits(at, 1).cast::<f32>()))?;
    let roll = on.run1(|xs: V, width: Acc<i64, Dim0>| xs.rolling(Exp::max, width))?;
    let time = |width: i64| {
        roll.call((&xs, width))?;
        milliseconds(on, || roll.call((&xs, width)).map(drop))
    };
    let (narrow, wide) = (time(10)?, time(10_000)?);
    println!(
        "\nA rolling maximum takes {narrow:.2} ms at width 10, and {wide:.2} ms at width 10,000."
    );
    let is_uneven = narrow.max(wide) > MAX_WIDTH_RATIO * narrow.min(wide);
    Ok(Vec::from_iter(is_uneven.then(|| "`rolling` depends on its width".into())))
}

/// Prints the table of milliseconds, on the default back end.
pub fn report() -> Outcome<()> {
    let (on, mut problems) = (Backend::from_env()?, Vec::new());
    let heads = String::from_iter(SPREADS.map(|(spread, _)| format!(" {spread} |")));
    println!("| Operation |{heads} Growth |\n{}|", "|---".repeat(SPREADS.len() + 2));
    for (name, program) in PROGRAMS {
        problems.extend(
            guarded(|| row(&on, name, program))
                .unwrap_or_else(|why| vec![format!("{name}: {why}")]),
        );
    }
    problems.extend(rolling_maxima(&on)?);
    verdict(problems)
}
