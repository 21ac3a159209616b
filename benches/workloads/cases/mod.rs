//! Lists the workloads and their performance bounds, in five suites. The submodules make each
//! workload's inputs and check its results.
//!
//! Sizes and distributions are those of the peers, and must change together with them.

mod classics;
mod folds;
mod gradients;
mod graphs;
mod grids;
mod images;
mod irregular;
mod layers;
mod maps;
mod nested;
mod products;
mod scans;
mod solvers;
mod stepping;
mod tables;

use std::ops::Range;

use accel::*;
use half::bf16;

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
    /// The time that it must stay under on the GPU, whatever the peers take.
    pub max_milliseconds: f64,
    /// How many extra copies of its inputs the workload may hold in device memory, if its suite
    /// bounds that.
    pub copies: u64,
    /// Whether its time depends on the host, which must then be idle.
    pub times_the_host: bool,
    pub run: Case,
    /// The same work written without nesting, or the function of a gradient, and how many times as long the
    /// workload may take.
    pub twin: Option<(Case, f64)>,
    /// The most device memory that it may hold beyond its inputs and outputs.
    pub max_extra_bytes: Option<u64>,
}

const fn workload(name: &'static str, floor: f64, run: Case) -> Workload {
    Workload {
        name,
        floor,
        max_milliseconds: f64::INFINITY,
        copies: 0,
        times_the_host: false,
        run,
        twin: None,
        max_extra_bytes: None,
    }
}

const fn with_twin(name: &'static str, run: Case, twin: Case) -> Workload {
    Workload { twin: Some((twin, 1.25)), ..workload(name, 0.7, run) }
}

/// A set of workloads that share their peers and a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Suite {
    /// One primitive or fusion each, at which the compiler's kernels were tuned.
    Core,
    /// Programs that were written plainly from the manual, after the algorithms of public suites.
    Ordinary,
    /// More such programs, at odd sizes, which were written after the compiler's rules.
    Classics,
    /// Programs that are written for one slice, and run for all.
    Nested,
    /// Programs that take derivatives.
    Gradients,
}

impl Suite {
    const ALL: [Suite; 5] =
        [Suite::Core, Suite::Ordinary, Suite::Classics, Suite::Nested, Suite::Gradients];

    pub fn name(self) -> &'static str {
        match self {
            Suite::Core => "core",
            Suite::Ordinary => "ordinary",
            Suite::Classics => "classics",
            Suite::Nested => "nested",
            Suite::Gradients => "gradients",
        }
    }

    /// The least allowed geometric mean of its ratios.
    pub fn min_mean(self) -> f64 {
        match self {
            Suite::Core => 1.4,
            Suite::Ordinary => 1.55,
            Suite::Classics => 1.25,
            Suite::Nested => 2.0,
            Suite::Gradients => 1.5,
        }
    }

    fn workloads(self) -> &'static [Workload] {
        match self {
            Suite::Core => CORE,
            Suite::Ordinary => ORDINARY,
            Suite::Classics => CLASSICS,
            Suite::Nested => NESTED,
            Suite::Gradients => GRADIENTS,
        }
    }
}

/// Some of one suite's workloads.
pub struct Selection {
    pub suite: Suite,
    pub workloads: Vec<&'static Workload>,
}

impl Selection {
    /// The workloads that have these names or whose suite has, or all if there are no names. A
    /// suite of which none is chosen is left out.
    pub fn named(names: &[String]) -> Outcome<Vec<Selection>> {
        let workloads = Suite::ALL.into_iter().flat_map(Suite::workloads).map(|one| one.name);
        let known = Vec::from_iter(Suite::ALL.map(Suite::name).into_iter().chain(workloads));
        if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(format!("{name} is not one of {known:?}").into());
        }
        let is_named = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
        let select = |suite: Suite| {
            let is_chosen = |one: &&Workload| is_named(suite.name()) || is_named(one.name);
            let workloads = Vec::from_iter(suite.workloads().iter().filter(is_chosen));
            (!workloads.is_empty()).then_some(Selection { suite, workloads })
        };
        Ok(Suite::ALL.into_iter().filter_map(select).collect())
    }

    /// Whether it is all of its suite. Only then does a bound on the mean apply.
    pub fn is_whole(&self) -> bool {
        self.workloads.len() == self.suite.workloads().len()
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.workloads.iter().map(|workload| workload.name).collect()
    }
}

const CORE: &[Workload] = &[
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
    Workload {
        max_milliseconds: 3.5,
        copies: 1,
        times_the_host: true,
        ..workload("relax", 3.0, grids::relax)
    },
    Workload { times_the_host: true, ..workload("tiny", 2.0, folds::tiny) },
    Workload { times_the_host: true, ..workload("round_trip", 3.5, maps::round_trip) },
];

const ORDINARY: &[Workload] = &[
    workload("layer_norm", 0.93, layers::layer_norm),
    workload("cross_entropy", 0.9, layers::cross_entropy),
    workload("batch_norm", 0.75, layers::batch_norm),
    workload("gelu_bias", 0.93, layers::gelu_bias),
    workload("adam_step", 0.93, layers::adam_step),
    workload("embedding", 0.93, layers::embedding),
    workload("attention", 0.8, layers::attention),
    workload("mlp", 0.9, layers::mlp),
    workload("conv2d", 0.5, products::conv2d),
    workload("matvec", 0.93, products::matvec),
    workload("min_plus", 3.3, products::min_plus),
    workload("matmul_4x4", 1.0, products::matmul_4x4),
    workload("matmul_4x4_fused", 0.93, products::matmul_4x4_fused),
    workload("cumsum_columns", 2.0, images::cumsum_columns),
    workload("nhwc_to_nchw", 0.93, images::nhwc_to_nchw),
    workload("resize", 1.2, images::resize),
    workload("monte_carlo", 0.88, solvers::monte_carlo),
    workload("heat3d", 1.6, stepping::heat3d),
    workload("wave3d", 1.0, stepping::wave3d),
    workload("lbm", 3.5, stepping::lbm),
    workload("life", 3.0, stepping::life),
    workload("pathfinder", 4.0, stepping::pathfinder),
    workload("tridiagonal", 4.0, solvers::tridiagonal),
    workload("tridiagonal_scan", 2.2, solvers::tridiagonal_scan),
    workload("batched_cholesky", 2.0, solvers::batched_cholesky),
    workload("binomial", 8.0, solvers::binomial),
    workload("cg", 1.5, solvers::cg),
    workload("top_k", 3.0, tables::top_k),
    workload("sort_rows", 2.5, tables::sort_rows),
    workload("median", 6.0, tables::median),
    workload("embedding_grad", 1.0, graphs::embedding_grad),
    workload("deposit", 0.8, graphs::deposit),
    workload("bfs", 3.0, graphs::bfs),
    workload("components", 0.95, graphs::components),
    workload("spmm_seg", 1.0, graphs::spmm_seg),
    workload("group_by_sum", 3.0, tables::group_by_sum),
    workload("join", 1.8, tables::join),
    workload("tpch_q1", 1.6, tables::tpch_q1),
    workload("argsort_f32", 0.95, tables::argsort_f32),
    workload("sort_i64", 0.95, tables::sort_i64),
    workload("segmented_cumsum", 3.0, tables::segmented_cumsum),
    workload("rolling_mean", 0.95, tables::rolling_mean),
    workload("searchsorted", 3.0, tables::searchsorted),
    workload("bincount", 0.85, graphs::bincount),
    workload("filter_table", 1.35, tables::filter_table),
];

const CLASSICS: &[Workload] = &[
    workload("jacobi_2d", 0.7, classics::jacobi_2d),
    workload("fdtd_2d", 0.7, classics::fdtd_2d),
    workload("floyd_warshall", 0.7, classics::floyd_warshall),
    workload("correlation", 0.7, classics::correlation),
    workload("gemver", 0.7, classics::gemver),
    workload("bicg", 0.7, classics::bicg),
    workload("hdiff", 0.7, classics::hdiff),
    workload("srad", 0.7, classics::srad),
    workload("lu", 0.7, classics::lu),
    workload("needleman_wunsch", 0.7, classics::needleman_wunsch),
    workload("gramschmidt", 0.7, classics::gramschmidt),
    workload("trisolv", 0.7, classics::trisolv),
    workload("durbin", 0.7, classics::durbin),
    workload("doitgen", 0.7, classics::doitgen),
    workload("syrk", 0.7, classics::syrk),
    workload("backprop", 0.7, classics::backprop),
    workload("max_pool", 0.7, classics::max_pool),
    workload("deriche", 0.7, classics::deriche),
    workload("hotspot3d", 0.7, classics::hotspot3d),
    workload("channel_flow", 0.7, classics::channel_flow),
    workload("gesummv", 0.7, classics::gesummv),
    workload("sinkhorn", 0.7, classics::sinkhorn),
    workload("fir", 0.7, classics::fir),
    workload("blur", 0.7, classics::blur),
    workload("cumulative_softmax", 0.7, classics::cumulative_softmax),
    workload("drawdown", 0.7, classics::drawdown),
    workload("instance_norm", 0.7, classics::instance_norm),
    workload("mixture", 0.7, classics::mixture),
    workload("rnn", 0.7, classics::rnn),
    workload("flux", 0.7, classics::flux),
];

const NESTED: &[Workload] = &[
    with_twin("nested_layer_norm", nested::layer_norm, layers::layer_norm),
    with_twin("nested_batch_norm", nested::batch_norm, layers::batch_norm),
    workload("nested_nearest", 0.7, nested::nearest),
    Workload {
        twin: Some((layers::attention, 2.0)),
        // Its scores would take 512 MiB.
        max_extra_bytes: Some(128 << 20),
        ..workload("nested_attention", 0.7, nested::attention)
    },
    with_twin("nested_spmv", nested::spmv, nested::flat_spmv),
    with_twin("nested_spmm", nested::spmm, graphs::spmm_seg),
    with_twin("nested_thomas", nested::thomas, solvers::tridiagonal),
    with_twin("nested_cholesky", nested::cholesky, solvers::batched_cholesky),
    with_twin("nested_binomial", nested::binomial, solvers::binomial),
    workload("nested_edit_distance", 0.7, nested::edit_distance),
    workload("nested_small_cg", 0.7, nested::small_cg),
    workload("nested_group_median", 0.7, nested::group_median),
];

/// A gradient may take `$most` times as long as its function.
macro_rules! gradient {
    ($name:ident, $most:literal) => {
        Workload {
            twin: Some((gradients::$name::<true>, $most)),
            ..workload(stringify!($name), 0.7, gradients::$name::<false>)
        }
    };
}

const GRADIENTS: &[Workload] = &[
    gradient!(logsumexp, 4.0),
    gradient!(polynomial_fit, 4.0),
    gradient!(gaussian_mixture, 4.0),
    gradient!(mlp_step, 4.0),
    gradient!(heat_inversion, 4.0),
    gradient!(linear_recurrence, 4.0),
    gradient!(greeks, 4.0),
    gradient!(forces, 4.0),
    gradient!(kmeans_hessian, 6.0),
    gradient!(per_example_gradients, 4.0),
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

/// The integer at position `at` of a stream that is uniform in `0..end`, for an `end` up to 2^32.
fn random_below(at: Exp<i64>, end: Exp<i64>, stream: u64) -> Exp<i64> {
    (((random_bits(at, stream) >> 32) * end.cast::<u64>()) >> 32).cast()
}

/// `n` integers, uniform in `0..end`.
fn below(n: usize, end: usize, stream: u64) -> V<i64> {
    iota(n).map(|at| random_below(at, lift(end as i64), stream))
}

fn uniform_integers(n: usize, end: usize) -> V<i32> {
    below(n, end, 5).cast()
}

/// Where segment `k` starts, when `total` elements are cut into segments of about `mean`.
fn offset(k: Exp<i64>, total: usize, mean: i64) -> Exp<i64> {
    let inner = k * mean + random_below(k, lift(mean), 8);
    select(k.eq(0), 0, select(k.eq(total as i64 / mean), total as i64, inner))
}

fn offsets(total: usize, mean: i64) -> V<i32> {
    iota(total / mean as usize + 1).map(|k| offset(k, total, mean)).cast()
}

/// The number at position `at` of a stream that is uniform in `0..1`.
fn random_at(at: Exp<i64>, stream: u64) -> Exp<f32> {
    (random_bits(at, stream) >> 40).cast::<f32>() / (1 << 24) as f32
}

/// `n` numbers, uniform in `0..1`.
fn random(n: usize, stream: u64) -> V {
    iota(n).map(|at| random_at(at, stream))
}

fn between(n: usize, stream: u64, low: f32, high: f32) -> V {
    random(n, stream) * (high - low) + low
}

/// `n` numbers on the GPU, uniform in `low..high`, from the stream `stream`.
pub fn uniform(gpu: &Cuda, n: usize, stream: u64, low: f32, high: f32) -> Result<Vector<f32>> {
    gpu.run(between(n, stream, low, high))
}

/// An input of this shape, whose elements `flat` gives from their number.
fn shaped<T: Elt, S: Extents>(
    trial: &Trial,
    shape: S,
    flat: impl FnOnce(usize) -> V<T>,
) -> Result<Array<T, S::Dim>> {
    trial.place(trial.compute(flat(shape.as_ref().iter().product()))?.reshape(shape)?)
}

/// An input that is uniform in `0..1`.
fn matrix(trial: &Trial, shape: [usize; 2]) -> Result<Matrix<f32>> {
    shaped(trial, shape, |n| random(n, 1))
}

/// An input that is uniform in `range`.
fn floats<S: Extents>(
    trial: &Trial,
    shape: S,
    stream: u64,
    range: Range<f32>,
) -> Result<Array<f32, S::Dim>> {
    shaped(trial, shape, |n| between(n, stream, range.start, range.end))
}

/// An input that is uniform in `-limit..limit`, rounded to `bf16`.
fn halves<S: Extents>(
    trial: &Trial,
    shape: S,
    stream: u64,
    limit: f32,
) -> Result<Array<bf16, S::Dim>> {
    shaped(trial, shape, |n| between(n, stream, -limit, limit).cast::<bf16>())
}
