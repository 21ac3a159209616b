//! Times tracing and planning for programs of two lengths. It needs no GPU.

use std::time::Instant;

use accel::*;
use accel_core::lang::views;
use accel_trace::lower;

use crate::measure::{Outcome, in_new_process, median};

const LENGTHS: [usize; 2] = [4_000, 40_000];
/// Ten times the program may take this many times as long.
const MAX_RATIO: f64 = 15.0;

type V = Acc<f32, Dim1>;
type Builder = fn(V, usize) -> V;

/// Builds a chain of `steps` values, each computed from the previous value and from a random
/// earlier one.
fn random_dag<X: Clone>(first: X, steps: usize, step: impl Fn(usize, &X, &X) -> X) -> X {
    let (mut values, mut random) = (vec![first], fastrand::Rng::with_seed(0));
    for k in 0..steps {
        values.push(step(k, &values[k], &values[random.usize(..=k)]));
    }
    values[steps].clone()
}

const PROGRAMS: [(&str, Builder); 7] = [
    ("scalar code", |xs, n| xs.map(|x| random_dag(x, n / 2, |_, &a, &b| a * b + a))),
    ("whole-array operators", |xs, n| random_dag(xs, n / 2, |_, a, b| a * b + a)),
    ("folds, scans and stencils", |xs, n| {
        random_dag(xs, n / 2, |k, a, b| match k % 4 {
            0 => a - b.sum(),
            1 => a.scanl1(|x, y| x + y) * b,
            2 => a.stencil(|w| w.at([-1]) + w.at([1]), Boundary::Clamp) + b,
            _ => a.reverse(0) * b,
        })
    }),
    ("loops and updates", |xs, n| {
        random_dag(xs, n / 4, |k, a, b| match k % 3 {
            0 => afor(2, |_, state| &state * b + &state, a),
            1 => acond(a.len().gt(1), || a + b, || a),
            _ => a.update(0, 0, b.take(1)),
        })
    }),
    ("products and reshapes", |xs, n| {
        let weights = xs.replicate(0, xs.len());
        let layer = |x: V, _| &x + x.reshape((1, x.len())).matmul(&weights).sin().flatten();
        (0..n / 16).fold(xs, layer)
    }),
    ("nested once", |xs, n| nested(xs, n, 1)),
    ("nested four deep", |xs, n| nested(xs, n, 4)),
];

/// A program whose operations lie within `depth` maps over slices, and vary with all of them.
fn nested(xs: V, length: usize, depth: usize) -> V {
    if depth > 0 {
        return xs.amap(|x| nested(&xs * x, length, depth - 1).sum());
    }
    random_dag(xs, length / 2, |k, a, b| if k % 4 == 0 { a - b.sum() } else { a * b + a })
}

/// The flag that makes this binary plan one program and print the time. The next two arguments are
/// the program's index and its length.
pub const ONCE: &str = "--plan-once";

/// The milliseconds that it takes to trace and plan a program.
fn time(build: Builder, length: usize) -> Outcome<f64> {
    let start = Instant::now();
    let results = Vec::from(views(build(use_(Vector::from(vec![1.0; 8])), length)).items);
    accel_opt::plan(lower(&[], &results)?.program, accel_cuda::strategy::COST_MODEL)?;
    Ok(1e3 * start.elapsed().as_secs_f64())
}

pub fn once() -> Outcome<()> {
    let number = |k: usize| std::env::args().nth(k).unwrap_or_default().parse::<usize>();
    let (_, build) = PROGRAMS.get(number(2)?).ok_or("there is no such program")?;
    println!("{}", time(*build, number(3)?)?);
    Ok(())
}

/// Prints the times in a new process, and the ratio when planning is repeated in this one. In real
/// use a program is planned once, in fresh memory. Repetition favours a short program, which stays
/// in the processor's cache and in the allocator's pages.
pub fn report() -> Outcome<()> {
    let [few, many] = LENGTHS;
    println!("| Program | {few} operations (ms) | {many} (ms) | Ratio | Ratio when repeated |");
    println!("|---|---|---|---|---|");
    let mut steep = Vec::new();
    for (number, (name, build)) in PROGRAMS.into_iter().enumerate() {
        let fresh = |length: usize| {
            in_new_process(|c| c.args([ONCE, &number.to_string(), &length.to_string()]))
        };
        // The two lengths take turns, since the speed of a shared machine drifts.
        let mut shorts = Vec::new();
        let long = median(|| {
            shorts.push(fresh(few)?);
            fresh(many)
        })?;
        let short = median(|| Ok(shorts.remove(0)))?;
        let repeated = median(|| time(build, many))? / median(|| time(build, few))?;
        println!("| {name} | {short:.1} | {long:.1} | {:.1} | {repeated:.1} |", long / short);
        steep.extend((long / short > MAX_RATIO).then_some(name));
    }
    if steep.is_empty() {
        Ok(())
    } else {
        Err(format!("planning is not linear for {steep:?}").into())
    }
}
