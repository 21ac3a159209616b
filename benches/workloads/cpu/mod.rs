//! Times the CPU back end. The suite `core` runs beside rayon and ndarray, on the same threads and
//! the same inputs, and [`jax`] has the other suites.

mod jax;
pub mod libraries;
mod ndarray_peers;
mod peer_bench;
mod rayon_folds;
mod rayon_grids;
mod rayon_maps;
mod rayon_scans;
mod simd;

use std::cell::Cell;
use std::rc::Rc;

use accel::{Backend, Cpu};

use self::peer_bench::PeerBench;
use crate::cases::{Selection, Suite, Workload};
use crate::measure::{Outcome, geometric_mean, guarded, milliseconds, verdict};
use crate::trial::{Report, Scale, Steps, Trial};

/// The least allowed values of a peer's time over ours.
const MIN_RATIO: f64 = 0.8;
const MIN_RAYON_MEAN: f64 = 1.3;
const MIN_NDARRAY_MEAN: f64 = 3.0;
/// What `tiny` may take beyond a plain loop.
const MAX_OVERHEAD_MICROSECONDS: f64 = 2.0;

/// Runs a peer, checks its result against ours, and gives its milliseconds.
type Peer = fn(&PeerBench) -> Outcome<f64>;

/// The rayon version of a workload, and the ndarray version if ndarray can express the workload.
fn peers(name: &str) -> Outcome<(Peer, Option<Peer>)> {
    use ndarray_peers as nd;
    use rayon_folds as folds;
    use rayon_grids as grids;
    use rayon_maps as maps;
    use rayon_scans as scans;
    Ok(match name {
        "saxpy" => (maps::saxpy, Some(nd::saxpy)),
        "dot" | "tiny" => (folds::dot, Some(nd::dot)),
        "black_scholes" => (maps::black_scholes, Some(nd::black_scholes)),
        "stats" => (folds::stats, Some(nd::stats)),
        "softmax" => (folds::softmax, Some(nd::softmax)),
        "sum_short_rows" | "sum_long_rows" => (folds::sum_rows, Some(nd::sum_rows)),
        "sum_columns" => (folds::sum_columns, Some(nd::sum_columns)),
        "scan" => (scans::scan, Some(nd::scan)),
        "recurrence" => (scans::recurrence, None),
        "filter" => (scans::filter, Some(nd::filter)),
        "histogram" | "histogram_skewed" => (folds::histogram, None),
        "kmeans" => (folds::kmeans, None),
        "spmv" => (folds::spmv, None),
        "transpose" => (grids::transpose, Some(nd::transpose)),
        "jacobi" => (grids::jacobi, Some(nd::jacobi)),
        "edges" => (grids::edges, Some(nd::edges)),
        "nbody" => (folds::nbody, Some(nd::nbody)),
        "mandelbrot" => (maps::mandelbrot, Some(nd::mandelbrot)),
        "sort" => (scans::sort, None),
        "relax" => (grids::relax, Some(nd::relax)),
        "round_trip" => (maps::round_trip, Some(nd::round_trip)),
        _ => return Err(format!("{name} has no peer on the CPU").into()),
    })
}

/// One row of the table. Times are in milliseconds, except for `first_seconds`.
struct Row {
    ours: f64,
    first_seconds: f64,
    rayon: Option<f64>,
    ndarray: Option<f64>,
}

/// A trial with no cache on disk, so that its first result includes compiling.
fn cold_trial(scale: Scale, steps: Steps) -> Outcome<Trial> {
    Ok(Trial::on_host(Backend::from(Cpu::builder().cache_limit(0).build()?), scale, steps))
}

/// A time with three significant digits.
fn rounded(time: f64) -> String {
    format!("{time:.*}", (2.0 - time.log10().floor()).max(0.0) as usize)
}

fn row(workload: &Workload, scale: Scale, steps: Steps, with_peers: bool) -> Outcome<Row> {
    let mut trial = cold_trial(scale, steps)?;
    let (times, (rayon, ndarray)) = (Rc::new(Cell::new([None; 2])), peers(workload.name)?);
    let noted = times.clone();
    if with_peers {
        trial.custom_timer = Some(Box::new(move |arrays, call| {
            let bench = |our_call| PeerBench {
                arrays,
                is_timed: steps.times,
                our_call,
                our_time: Cell::default(),
            };
            let close = bench(Some(call));
            noted.set([Some(rayon(&close)?), ndarray.map(|peer| peer(&bench(None))).transpose()?]);
            Ok(close.our_time.get())
        }));
    }
    let Report { milliseconds: ours, first_seconds, .. } = (workload.run)(&trial)?;
    let [rayon, ndarray] = times.get();
    Ok(Row { ours, first_seconds, rayon, ndarray })
}

/// Runs and checks each workload and its peers in Rust once, and gives what went wrong.
pub fn smoke(selections: &[Selection]) -> Outcome<Vec<String>> {
    Cpu::new()?;
    let steps = Steps { checks: true, times: false, profiles: false };
    let mut problems = Vec::new();
    for Selection { suite, workloads } in selections {
        for &workload in workloads {
            let outcome = guarded(|| match suite {
                Suite::Core => row(workload, Scale::TINY, steps, true).map(drop),
                _ => (workload.run)(&cold_trial(Scale::TINY, steps)?).map(drop),
            });
            let name = workload.name;
            println!("{name} on the CPU {}", if outcome.is_ok() { "ok" } else { "FAILED" });
            problems.extend(outcome.err().map(|error| format!("{name} on the CPU: {error}")));
        }
    }
    Ok(problems)
}

/// Whether the peers were built for narrower vectors than this processor has.
fn peers_lack_native_simd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2") && !cfg!(target_feature = "avx2")
        || is_x86_feature_detected!("avx512f") && !cfg!(target_feature = "avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Prints a table for each suite.
pub fn report(selections: &[Selection], steps: Steps, with_peers: bool) -> Outcome<()> {
    let mut problems = Vec::new();
    for selection in selections {
        println!("The suite `{}`, on {} threads.\n", selection.suite.name(), Cpu::new()?.threads());
        problems.extend(match selection.suite {
            Suite::Core => beside_rayon(selection, steps, with_peers)?,
            _ => jax::report(selection, steps, with_peers)?,
        });
        println!();
    }
    verdict(problems)
}

/// Prints the table, and gives what went wrong or falls short.
fn beside_rayon(selection: &Selection, steps: Steps, with_peers: bool) -> Outcome<Vec<String>> {
    let workloads = &selection.workloads;
    if with_peers && peers_lack_native_simd() {
        return Err("the peers need RUSTFLAGS='-C target-cpu=native'".into());
    }
    println!(
        "| Workload | accel (ms) | rayon (ms) | Ratio | ndarray (ms) | Ratio | First result (s) |"
    );
    println!("|---|---|---|---|---|---|---|");
    let (mut ratios, mut problems) = ([Vec::new(), Vec::new()], Vec::new());
    // `tiny` measures only the overhead of a call, which has a bound of its own.
    for &workload in workloads.iter().filter(|workload| workload.name != "tiny") {
        let name = workload.name;
        let Row { ours, first_seconds, rayon, ndarray } =
            match guarded(|| row(workload, Scale::CPU, steps, with_peers)) {
                Ok(row) => row,
                Err(error) => {
                    problems.push(format!("{name}: {error}"));
                    continue;
                }
            };
        let cells = [rayon, ndarray]
            .map(|time| time.map_or(" | ".into(), |t| format!("{} | {:.2}", rounded(t), t / ours)));
        println!(
            "| `{name}` | {} | {} | {} | {first_seconds:.2} |",
            rounded(ours),
            cells[0],
            cells[1]
        );
        for (ratios, time) in ratios.iter_mut().zip([rayon, ndarray]) {
            ratios.extend(time.map(|time| time / ours));
        }
        let short = rayon.map(|time| time / ours).filter(|&ratio| ratio < MIN_RATIO);
        problems.extend(
            short.map(|ratio| format!("{name} is at {ratio:.3} of rayon, under {MIN_RATIO}")),
        );
    }
    println!();
    let bounds = [("rayon", MIN_RAYON_MEAN), ("ndarray", MIN_NDARRAY_MEAN)];
    for (ratios, (peer, least)) in ratios.iter().zip(bounds) {
        let Some(mean) = geometric_mean(ratios) else { continue };
        println!("Geometric mean of {} ratios to {peer}: {mean:.2}", ratios.len());
        if selection.is_whole() && mean < least {
            problems.push(format!("the geometric mean beside {peer} is under {least}"));
        }
    }
    if workloads.iter().any(|workload| workload.name == "tiny") {
        problems.extend(overhead()?);
    }
    Ok(problems)
}

/// Times a prepared `dot` of 1,024 elements beside a plain loop.
fn overhead() -> Outcome<Option<String>> {
    use std::hint::black_box;
    let (cpu, xs) = (Cpu::new()?, accel::Vector::from(vec![0.5f32; 1024]));
    let (dot, items) = (cpu.run1(crate::programs::dot)?, xs.as_slice()?);
    let ours = 1e3 * milliseconds(&cpu, || dot.call((&xs, &xs))?.item())?;
    let plain = || black_box(items).iter().zip(black_box(items)).map(|(x, y)| x * y).sum::<f32>();
    let plain = 1e3 * milliseconds(&cpu, || Ok(black_box(plain())))?;
    println!("A prepared dot of 1,024 takes {ours:.2} µs, and a plain loop {plain:.2} µs.");
    let is_slow = ours - plain >= MAX_OVERHEAD_MICROSECONDS;
    Ok(is_slow.then(|| format!("that is {MAX_OVERHEAD_MICROSECONDS} µs more, or worse")))
}
