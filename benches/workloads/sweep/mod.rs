//! Looks for performance cliffs. It times simple programs over many shapes and element types, and
//! requires each to reach a fraction of the bandwidth of a copy. It needs no peer.
//!
//! Calls follow each other on the same input, so the smallest points get some help from the cache.

mod elements;
mod point;
mod points;
mod row_updates;

use std::collections::HashSet;

use accel::*;
use point::{MIN_BYTES, Point, Program, compare};

use crate::cases::uniform;
use crate::check::in_parallel;
use crate::measure::{Outcome, guarded, milliseconds, milliseconds_briefly, verdict};
use crate::programs::V;
use crate::trial::Steps;

pub const MIN_PERCENT: f64 = 60.0;
/// The number of elements in a checked call. The interpreter takes under a second for so many, and
/// their sum is exact.
const CHECKED: usize = 1 << 19;
const TINY: usize = 300;

/// The points whose names contain one of `filters`, and whether the loop of updates is among them.
fn chosen(filters: &[String]) -> Outcome<(Vec<Point>, bool)> {
    let is_chosen = |name: &str| filters.is_empty() || filters.iter().any(|f| name.contains(f));
    let (mut points, mut names) = (points::all(), HashSet::new());
    if let Some(twin) = points.iter().find(|point| !names.insert(point.name.clone())) {
        return Err(format!("two points are named {}", twin.name).into());
    }
    points.retain(|point| is_chosen(&point.name));
    if points.is_empty() && !is_chosen(row_updates::NAME) {
        return Err(format!("the name of no point contains one of {filters:?}").into());
    }
    Ok((points, is_chosen(row_updates::NAME)))
}

/// Runs each point once on the interpreter, and returns what went wrong. The interpreter is the
/// reference for other back ends, so this checks only that each point's result is exact and not
/// trivial.
pub fn smoke(filters: &[String]) -> Outcome<Vec<String>> {
    let (points, has_loop) = chosen(filters)?;
    let (backend, mut problems) = (Backend::from(Interpreter), Vec::new());
    let mut note = |name: &str, outcome: Outcome<()>| {
        println!("{name} {}", if outcome.is_ok() { "ok" } else { "FAILED" });
        problems.extend(outcome.err().map(|error| format!("{name}: {error}")));
    };
    for point in &points {
        let run = || point.reference(&point.inputs(&backend, point.shape_of(TINY))?).map(drop);
        note(&point.name, guarded(run));
    }
    if has_loop {
        note(row_updates::NAME, guarded(|| row_updates::check(&backend, 9, [12, 200])));
    }
    Ok(problems)
}

/// The bytes a millisecond that a copy of 1 GiB reads and writes. It is the faster of the driver's
/// copy and of a map, so that slow maps cannot lower the bar.
pub fn copy_bandwidth(gpu: &Cuda) -> Outcome<f64> {
    const COUNT: usize = 1 << 28;
    let xs = uniform(gpu, COUNT, 1, 0.0, 1.0)?;
    // An array that its caller still holds is copied before it is updated.
    let copy = gpu.run1(|xs: V| xs.update(0, 0, fill([1], 0.0f32)))?;
    let map = gpu.run1(|xs: V| xs + 1.0)?;
    let time = milliseconds(gpu, || copy.call(&xs))?.min(milliseconds(gpu, || map.call(&xs))?);
    Ok((2 * COUNT * size_of::<f32>()) as f64 / time)
}

/// Compiles a point's kernels by running it, and compares a smaller call with the interpreter's.
fn ready(backend: &Backend, point: &Point, checks: bool) -> Outcome<Program> {
    let program = point.prepare(backend)?;
    if checks {
        let inputs = point.inputs(backend, point.shape_of(CHECKED))?;
        compare(&program(&inputs)?, &point.reference(&inputs)?)?;
    }
    program(&point.inputs(backend, point.full_shape())?)?;
    Ok(program)
}

/// Prints a point's line, and gives its percentage of `bandwidth`.
fn time(
    gpu: &Cuda,
    point: &Point,
    program: &Program,
    bandwidth: f64,
    steps: Steps,
) -> Outcome<f64> {
    let backend = Backend::from(gpu.clone());
    let inputs = point.inputs(&backend, point.full_shape())?;
    let bytes = point.bytes(&inputs, &program(&inputs)?);
    if bytes < MIN_BYTES {
        return Err(format!("it moves only {bytes} bytes").into());
    }
    let call = || program(&inputs).map(drop);
    let time = milliseconds_briefly(&backend, &call)?;
    let percent = 100.0 * bytes as f64 / time / bandwidth;
    println!("{:<36} {time:>9.4} ms {percent:>5.1}%", point.name);
    if steps.profiles && percent < MIN_PERCENT {
        let (done, profile) = gpu.profile(call)?;
        done?;
        println!("{profile}");
    }
    Ok(percent)
}

pub fn report(filters: &[String], steps: Steps) -> Outcome<()> {
    let (points, has_loop) = chosen(filters)?;
    let gpu = Cuda::new(0)?;
    let backend = Backend::from(gpu.clone());
    let programs =
        in_parallel(points.len(), |k| guarded(|| ready(&backend, &points[k], steps.checks)));
    let bandwidth = copy_bandwidth(&gpu)?;
    println!("A copy moves {:.0} GB/s.", bandwidth / 1e6);

    let (mut slow, mut problems) = (Vec::new(), Vec::new());
    for (point @ Point { name, .. }, program) in points.iter().zip(programs) {
        match guarded(|| time(&gpu, point, &program?, bandwidth, steps)) {
            Ok(percent) => slow.extend((percent < MIN_PERCENT).then_some((percent, name))),
            Err(error) => {
                println!("{name} failed: {error}");
                problems.push(format!("{name}: {error}"));
            }
        }
    }
    if has_loop && let Err(error) = guarded(|| row_updates::report(&backend, steps.checks)) {
        problems.push(format!("{}: {error}", row_updates::NAME));
    }

    let summary = format!("{} of {} points are under {MIN_PERCENT}%", slow.len(), points.len());
    println!("\n{summary}");
    slow.sort_by(|a, b| a.0.total_cmp(&b.0));
    slow.iter().for_each(|(percent, name)| println!("{name:<36} {percent:>5.1}%"));
    problems.extend((!slow.is_empty()).then_some(summary));
    verdict(problems)
}
