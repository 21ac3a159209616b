//! Times tracing and planning for programs of two lengths. It needs no GPU.

use std::time::Instant;

use accel::*;
use accel_core::lang::views;
use accel_core::plan::Plan;
use accel_core::trace::lower;

use crate::measure::Outcome;

const LENGTHS: [usize; 2] = [4_000, 40_000];
/// Ten times the program may take this many times as long.
const MOST: f64 = 15.0;
const RUNS: usize = 5;

type V = Acc<f32, Dim1>;
type Builder = fn(V, usize) -> V;

/// Each value is made from the one before and from one drawn from all so far.
fn tangle<X: Clone>(first: X, steps: usize, step: impl Fn(usize, &X, &X) -> X) -> X {
    let (mut values, mut random) = (vec![first], fastrand::Rng::with_seed(0));
    for k in 0..steps {
        values.push(step(k, &values[k], &values[random.usize(..=k)]));
    }
    values[steps].clone()
}

const PROGRAMS: [(&str, Builder); 4] = [
    ("scalar code", |xs, n| xs.map(|x| tangle(x, n / 2, |_, &a, &b| a * b + a))),
    ("whole-array operators", |xs, n| tangle(xs, n / 2, |_, a, b| a * b + a)),
    ("folds, scans and stencils", |xs, n| {
        tangle(xs, n / 2, |k, a, b| match k % 4 {
            0 => a - b.sum(),
            1 => a.scanl1(|x, y| x + y) * b,
            2 => a.stencil(|w| w.at([-1]) + w.at([1]), Boundary::Clamp) + b,
            _ => a.reverse(0) * b,
        })
    }),
    ("loops and updates", |xs, n| {
        tangle(xs, n / 4, |k, a, b| match k % 3 {
            0 => afor(2, |_, state| &state * b + &state, a),
            1 => acond(a.len().gt(1), || a + b, || a),
            _ => a.update(0, 0, b.take(1)),
        })
    }),
];

/// The least time of some runs, in milliseconds.
fn time(build: Builder, length: usize) -> Outcome<f64> {
    let mut least = f64::INFINITY;
    for _ in 0..RUNS {
        let start = Instant::now();
        let results = Vec::from(views(build(use_(Vector::from(vec![1.0; 8])), length)).items);
        Plan::new(lower(&[], &results)?.program)?;
        least = least.min(1e3 * start.elapsed().as_secs_f64());
    }
    Ok(least)
}

pub fn report() -> Outcome<()> {
    let [few, many] = LENGTHS;
    println!("| Program | {few} operations (ms) | {many} (ms) | Ratio |\n|---|---|---|---|");
    let mut steep = Vec::new();
    for (name, build) in PROGRAMS {
        let (short, long) = (time(build, few)?, time(build, many)?);
        println!("| {name} | {short:.1} | {long:.1} | {:.1} |", long / short);
        steep.extend((long / short > MOST).then_some(name));
    }
    if steep.is_empty() {
        Ok(())
    } else {
        Err(format!("planning is not linear for {steep:?}").into())
    }
}
