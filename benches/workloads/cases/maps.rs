//! Sets up and checks the element-wise workloads.

use std::time::Instant;

use accel::Vector;

use super::{N, between, random};
use crate::check::{Within, close, each, elements, equal};
use crate::measure::{Outcome, median, milliseconds};
use crate::programs;
use crate::trial::{FirstCall, Report, Trial};

/// Two roundings of numbers under 4, each of at most 1.2e-7.
const AFFINE: Within = Within::Absolute(2.5e-7);

pub fn saxpy(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.len(N);
    let (x, y) = (trial.input(random(n, 1))?, trial.input(random(n, 2))?);
    let (xs, ys) = (x.as_slice()?, y.as_slice()?);
    let want = |at: usize| 2.5 * f64::from(xs[at]) + f64::from(ys[at]);
    trial.run(programs::saxpy, |f| f.call((&x, &y)), |got| close(got, [n], AFFINE, want))
}

fn cnd(d: f64) -> f64 {
    let k = 1.0 / (1.0 + 0.2316419 * d.abs());
    let terms = [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153];
    let c = 0.3989422804 * (-0.5 * d * d).exp() * terms.iter().fold(0.0, |sum, t| (sum + t) * k);
    if d > 0.0 { 1.0 - c } else { c }
}

pub fn black_scholes(trial: &Trial) -> Outcome<Report> {
    // A result is a difference of terms of up to 100, whose ulp is 7.6e-6.
    const WITHIN: Within = Within::Absolute(5e-5);
    let n = trial.scale.len(N / 4);
    let price = trial.input(between(n, 1, 5.0, 30.0))?;
    let strike = trial.input(between(n, 2, 1.0, 100.0))?;
    let years = trial.input(between(n, 3, 0.25, 10.0))?;
    let inputs = [price.as_slice()?, strike.as_slice()?, years.as_slice()?];
    let check = |(calls, puts): &(Vector<f32>, Vector<f32>)| {
        let (calls, puts) = (elements(calls, [n])?, elements(puts, [n])?);
        each(n, |at| {
            let [s, x, t] = inputs.map(|input| f64::from(input[at]));
            let v = 0.3 * t.sqrt();
            let d1 = ((s / x).ln() + 0.065 * t) / v;
            let (c1, c2, e) = (cnd(d1), cnd(d1 - v), x * (-0.02 * t).exp());
            WITHIN.check(at, calls[at], s * c1 - e * c2)?;
            WITHIN.check(at, puts[at], e * (1.0 - c2) - s * (1.0 - c1))
        })
    };
    trial.run(programs::black_scholes, |f| f.call((&price, &strike, &years)), check)
}

pub fn mandelbrot(trial: &Trial) -> Outcome<Report> {
    let side = trial.scale.side(8192);
    // The orbit is chaotic, so `f64` would give different counts. In `f32`, every operation gives
    // the same bits as in Rust.
    let steps = |at: usize| {
        let (row, column, side) = ((at / side) as f32, (at % side) as f32, side as f32);
        let (cr, ci) = (3.0 * column / side - 2.0, 3.0 * row / side - 1.5);
        let (mut x, mut y, mut n) = (0.0f32, 0.0f32, 0);
        while n < 256 && x * x + y * y <= 4.0 {
            (x, y, n) = (x * x - y * y + cr, 2.0 * x * y + ci, n + 1);
        }
        n
    };
    trial.run(programs::mandelbrot, |f| f.call(side as i64), |got| equal(got, [side, side], steps))
}

pub fn round_trip(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.len(N);
    let items = trial.compute(random(n, 1))?.into_vec()?;
    // Each call needs a vector that the device has not seen, and making that is not timed.
    let call = |inspect: &dyn Fn(&Vector<f32>) -> Outcome<()>| -> Outcome<f64> {
        let host = Vector::from(items.clone());
        let start = Instant::now();
        let out = programs::round_trip(&trial.backend, &host)?;
        let time = start.elapsed();
        inspect(&out)?;
        // As for the peers, freeing the result counts.
        let start = Instant::now();
        drop(out);
        Ok((time + start.elapsed()).as_secs_f64())
    };
    let seconds = call(&|got| match trial.steps.checks {
        true => close(got, [n], AFFINE, |at| 2.0 * f64::from(items[at]) + 1.0),
        false => Ok(()),
    })?;
    let bytes = size_of_val(&items[..]) as u64;
    if trial.backend.as_cpu().is_some() {
        // The CPU uploads nothing, so every call can use the same vector.
        let host = trial.place(Vector::from(items.clone()))?;
        trial.note(programs::round_trip(&trial.backend, &host)?);
        let call = || programs::round_trip(&trial.backend, &host).map(drop);
        let first = FirstCall { seconds, inputs: bytes, outputs: bytes };
        return trial.finish(first, &|| milliseconds(&trial.backend, call), &call);
    }
    trial.finish(
        FirstCall { seconds, inputs: bytes, outputs: bytes },
        &|| median(|| Ok(1e3 * call(&|_| Ok(()))?)),
        &|| programs::round_trip(&trial.backend, &Vector::from(items.clone())).map(drop),
    )
}
