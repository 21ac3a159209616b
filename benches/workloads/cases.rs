//! Each workload's inputs, its check against `f64`, and its floor.

use std::time::Instant;

use accel::*;

use crate::measure::{Outcome, median, milliseconds};
use crate::programs;

const N: usize = 1 << 28;

pub struct Workload {
    pub name: &'static str,
    /// The least allowed value of the best peer's time over ours.
    pub floor: f64,
    /// Checks the result, and then gives the time of a call in milliseconds.
    pub time: fn(&Cuda) -> Outcome<f64>,
}

pub const WORKLOADS: &[Workload] = &[
    Workload { name: "saxpy", floor: 0.95, time: saxpy },
    Workload { name: "dot", floor: 0.93, time: dot },
    Workload { name: "black_scholes", floor: 0.93, time: black_scholes },
    Workload { name: "tiny", floor: 2.0, time: tiny },
    Workload { name: "round_trip", floor: 3.5, time: round_trip },
];

/// `n` numbers on the GPU, uniform in `low..high`, from the SplitMix64 stream `stream`.
pub fn uniform(gpu: &Cuda, n: usize, stream: u64, low: f32, high: f32) -> Result<Vector<f32>> {
    gpu.run(iota(n).map(|i| {
        let z = (i.cast::<u64>() + (stream << 40)) * 0x9e37_79b9_7f4a_7c15;
        let z = (z ^ (z >> 30)) * 0xbf58_476d_1ce4_e5b9;
        let z = (z ^ (z >> 27)) * 0x94d0_49bb_1331_11eb;
        (z >> 40).cast::<f32>() / (1 << 24) as f32 * (high - low) + low
    }))
}

/// Checks every element against `want` of its position, within `tolerance`.
fn check(got: &[f32], tolerance: f64, want: impl Fn(usize) -> f64 + Sync) -> Outcome<()> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let is_wrong = |&at: &usize| {
        let error = (f64::from(got[at]) - want(at)).abs();
        error.is_nan() || error > tolerance
    };
    let wrong = std::thread::scope(|scope| {
        let part = |k: usize| k * got.len() / threads..(k + 1) * got.len() / threads;
        let searches: Vec<_> = (0..threads)
            .map(part)
            .map(|mut part| scope.spawn(move || part.find(is_wrong)))
            .collect();
        searches.into_iter().find_map(|search| search.join().expect("a check does not panic"))
    });
    wrong.map_or(Ok(()), |at| Err(format!("element {at} is {}, not {}", got[at], want(at)).into()))
}

fn saxpy(gpu: &Cuda) -> Outcome<f64> {
    let (x, y) = (uniform(gpu, N, 1, 0.0, 1.0)?, uniform(gpu, N, 2, 0.0, 1.0)?);
    let (function, xs, ys) = (gpu.run1(programs::saxpy)?, x.as_slice()?, y.as_slice()?);
    let want = |at: usize| 2.5 * f64::from(xs[at]) + f64::from(ys[at]);
    check(function.call((&x, &y))?.as_slice()?, 5e-7, want)?;
    milliseconds(gpu, || function.call((&x, &y)))
}

fn dot(gpu: &Cuda) -> Outcome<f64> {
    let (x, y) = (uniform(gpu, N, 1, 0.0, 1.0)?, uniform(gpu, N, 2, 0.0, 1.0)?);
    let (function, pairs) = (gpu.run1(programs::dot)?, x.as_slice()?.iter().zip(y.as_slice()?));
    let want: f64 = pairs.map(|(&x, &y)| f64::from(x) * f64::from(y)).sum();
    check(function.call((&x, &y))?.as_slice()?, 1e-6 * want, |_| want)?;
    milliseconds(gpu, || function.call((&x, &y)))
}

fn black_scholes(gpu: &Cuda) -> Outcome<f64> {
    fn cnd(d: f64) -> f64 {
        let k = 1.0 / (1.0 + 0.2316419 * d.abs());
        let terms = [1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153];
        let c =
            0.3989422804 * (-0.5 * d * d).exp() * terms.iter().fold(0.0, |sum, t| (sum + t) * k);
        if d > 0.0 { 1.0 - c } else { c }
    }
    let price = uniform(gpu, N / 4, 1, 5.0, 30.0)?;
    let (strike, years) =
        (uniform(gpu, N / 4, 2, 1.0, 100.0)?, uniform(gpu, N / 4, 3, 0.25, 10.0)?);
    let inputs = [price.as_slice()?, strike.as_slice()?, years.as_slice()?];
    let want = |at: usize| {
        let [s, x, t] = inputs.map(|input| f64::from(input[at]));
        let v = 0.3 * t.sqrt();
        let d1 = ((s / x).ln() + 0.065 * t) / v;
        let (c1, c2, e) = (cnd(d1), cnd(d1 - v), x * (-0.02 * t).exp());
        (s * c1 - e * c2, e * (1.0 - c2) - s * (1.0 - c1))
    };
    let function = gpu.run1(programs::black_scholes)?;
    let (call, put) = function.call((&price, &strike, &years))?;
    check(call.as_slice()?, 5e-5, |at| want(at).0)?;
    check(put.as_slice()?, 5e-5, |at| want(at).1)?;
    milliseconds(gpu, || function.call((&price, &strike, &years)))
}

fn tiny(gpu: &Cuda) -> Outcome<f64> {
    let (x, y) = (uniform(gpu, 1024, 1, 0.0, 1.0)?, uniform(gpu, 1024, 2, 0.0, 1.0)?);
    let (function, pairs) = (gpu.run1(programs::dot)?, x.as_slice()?.iter().zip(y.as_slice()?));
    let want: f64 = pairs.map(|(&x, &y)| f64::from(x) * f64::from(y)).sum();
    check(function.call((&x, &y))?.as_slice()?, 1e-6 * want, |_| want)?;
    milliseconds(gpu, || function.call((&x, &y))?.item())
}

fn round_trip(gpu: &Cuda) -> Outcome<f64> {
    let items = uniform(gpu, N, 1, 0.0, 1.0)?.into_vec()?;
    median(|| {
        let host = Vector::from(items.clone());
        let start = Instant::now();
        let out = programs::round_trip(gpu, &host)?;
        let time = start.elapsed();
        check(out.as_slice()?, 5e-7, |at| 2.0 * f64::from(items[at]) + 1.0)?;
        // As for the peers, freeing the result counts.
        let start = Instant::now();
        drop(out);
        Ok(1e3 * (time + start.elapsed()).as_secs_f64())
    })
}
