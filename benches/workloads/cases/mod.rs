//! Lists the workloads and their performance bounds. The submodules make each workload's inputs and
//! check its results.
//!
//! Sizes and distributions are those of the peers, and must change together with them.

mod folds;
mod grids;
mod irregular;
mod maps;
mod scans;

use accel::*;

use crate::measure::Outcome;
use crate::programs::V;
use crate::trial::{Report, Trial};

const N: usize = 1 << 28;
const SIDE: usize = 1 << 14;

type Case = fn(&Trial) -> Outcome<Report>;

pub struct Workload {
    pub name: &'static str,
    /// The least allowed value of the best peer's time over ours.
    pub floor: f64,
    /// How many extra copies of its inputs the workload may hold in device memory.
    pub copies: u64,
    /// Whether its time depends on the host, which must then be idle.
    pub times_the_host: bool,
    pub run: Case,
}

const fn workload(name: &'static str, floor: f64, run: Case) -> Workload {
    Workload { name, floor, copies: 0, times_the_host: false, run }
}

pub const WORKLOADS: &[Workload] = &[
    workload("saxpy", 0.95, maps::saxpy),
    workload("dot", 0.93, folds::dot),
    workload("black_scholes", 0.93, maps::black_scholes),
    workload("stats", 0.93, folds::stats),
    workload("softmax", 0.93, folds::softmax),
    workload("sum_short_rows", 0.9, folds::sum_short_rows),
    workload("sum_long_rows", 0.9, folds::sum_long_rows),
    workload("sum_columns", 0.9, folds::sum_columns),
    workload("scan", 0.95, scans::scan),
    workload("recurrence", 2.0, scans::recurrence),
    Workload { copies: 1, ..workload("filter", 0.9, scans::filter) },
    workload("histogram", 0.9, irregular::histogram),
    workload("histogram_skewed", 0.9, irregular::histogram_skewed),
    workload("kmeans", 12.0, irregular::kmeans),
    workload("spmv", 0.9, irregular::spmv),
    workload("transpose", 0.93, grids::transpose),
    workload("jacobi", 0.95, grids::jacobi),
    workload("edges", 3.0, grids::edges),
    workload("nbody", 0.85, folds::nbody),
    workload("mandelbrot", 3.5, maps::mandelbrot),
    Workload { copies: 1, ..workload("sort", 0.7, scans::sort) },
    Workload { copies: 1, times_the_host: true, ..workload("relax", 3.0, grids::relax) },
    Workload { times_the_host: true, ..workload("tiny", 2.0, folds::tiny) },
    Workload { times_the_host: true, ..workload("round_trip", 3.5, maps::round_trip) },
];

/// The bits at position `at` of the SplitMix64 stream `stream`.
pub fn random_bits(at: Exp<i64>, stream: u64) -> Exp<u64> {
    let z = (at.cast::<u64>() + (stream << 40)) * 0x9e37_79b9_7f4a_7c15;
    let z = (z ^ (z >> 30)) * 0xbf58_476d_1ce4_e5b9;
    let z = (z ^ (z >> 27)) * 0x94d0_49bb_1331_11eb;
    z ^ (z >> 31)
}

/// `n` integers of `bits` random bits.
fn integers(n: usize, bits: u64) -> V<i32> {
    iota(n).map(|at| (random_bits(at, 1) >> (64 - bits)).cast::<i32>())
}

/// `n` numbers, uniform in `0..1`.
fn random(n: usize, stream: u64) -> V {
    iota(n).map(|at| (random_bits(at, stream) >> 40).cast::<f32>() / (1 << 24) as f32)
}

fn between(n: usize, stream: u64, low: f32, high: f32) -> V {
    random(n, stream) * (high - low) + low
}

/// `n` numbers on the GPU, uniform in `low..high`, from the stream `stream`.
pub fn uniform(gpu: &Cuda, n: usize, stream: u64, low: f32, high: f32) -> Result<Vector<f32>> {
    gpu.run(between(n, stream, low, high))
}

/// An input that is uniform in `0..1`.
fn matrix(trial: &Trial, [rows, columns]: [usize; 2]) -> Result<Matrix<f32>> {
    trial.place(trial.compute(random(rows * columns, 1))?.reshape([rows, columns])?)
}
