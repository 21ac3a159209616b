//! Times a call in the same way as the peers do.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Instant;

use accel::Backend;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const BATCHES: usize = 5;
const INTERLEAVED_BATCHES: usize = 11;
const BATCH_SECONDS: f64 = 0.03;
const MAX_CALLS: f64 = 200.0;
const SHORT_BATCH_SECONDS: f64 = 0.004;

type Call<'a> = &'a dyn Fn() -> accel::Result<()>;

/// The seconds that each of `calls` back-to-back calls takes.
fn batch(backend: &Backend, call: Call<'_>, calls: u32) -> Outcome<f64> {
    let start = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    backend.synchronize()?;
    Ok(start.elapsed().as_secs_f64() / f64::from(calls))
}

/// The median over five batches of back-to-back calls, each closed by a synchronisation.
pub fn milliseconds<T>(
    backend: &(impl Clone + Into<Backend>),
    call: impl Fn() -> accel::Result<T>,
) -> Outcome<f64> {
    let (backend, call) = (backend.clone().into(), || call().map(drop));
    batch(&backend, &call, 1)?;
    let calls = (BATCH_SECONDS / batch(&backend, &call, 1)?).clamp(1.0, MAX_CALLS) as u32;
    median(|| Ok(1e3 * batch(&backend, &call, calls)?))
}

/// The median time of each of two calls on the host. Their batches alternate, so that other load on
/// the machine slows both alike.
pub fn milliseconds_interleaved(calls: [Call<'_>; 2]) -> Outcome<[f64; 2]> {
    let (host, mut times) = (Backend::from(accel::Interpreter), [Vec::new(), Vec::new()]);
    let mut counts = [1; 2];
    for pair in 0..2 + INTERLEAVED_BATCHES {
        for k in 0..2 {
            let seconds = batch(&host, calls[k], counts[k])?;
            match pair {
                0 | 1 => counts[k] = (2.0 * BATCH_SECONDS / seconds).clamp(1.0, MAX_CALLS) as u32,
                _ => times[k].push(1e3 * seconds),
            }
        }
    }
    Ok(times
        .map(|mut times| *times.select_nth_unstable_by(INTERLEAVED_BATCHES / 2, f64::total_cmp).1))
}

/// As [`milliseconds`] with short batches, for when there are hundreds of calls to time. A call
/// that is slower than all the batches together is timed twice only.
pub fn milliseconds_briefly(backend: &Backend, call: Call<'_>) -> Outcome<f64> {
    backend.synchronize()?;
    let once = batch(backend, call, 1)?.min(batch(backend, call, 1)?);
    if once > SHORT_BATCH_SECONDS * BATCHES as f64 {
        return Ok(1e3 * once);
    }
    let calls = (SHORT_BATCH_SECONDS / once).clamp(1.0, MAX_CALLS) as u32;
    median(|| Ok(1e3 * batch(backend, call, calls)?))
}

/// Turns a panic into an error, so that the jobs after this one still run.
pub fn guarded<T>(job: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|_| Err("it panicked".into()))
}

/// Fails with all of `problems`, if there are any.
pub fn verdict(problems: Vec<String>) -> Outcome<()> {
    if problems.is_empty() { Ok(()) } else { Err(problems.join("\n").into()) }
}

/// The geometric mean, if there are any ratios.
pub fn geometric_mean(ratios: &[f64]) -> Option<f64> {
    let sum: f64 = ratios.iter().map(|ratio| ratio.ln()).sum();
    (!ratios.is_empty()).then(|| (sum / ratios.len() as f64).exp())
}

/// The median of five measurements.
pub fn median(mut measure: impl FnMut() -> Outcome<f64>) -> Outcome<f64> {
    let mut times = (0..BATCHES).map(|_| measure()).collect::<Outcome<Vec<f64>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[BATCHES / 2])
}

/// The number that a new process of this program prints.
pub fn in_new_process(set_up: impl FnOnce(&mut Command) -> &mut Command) -> Outcome<f64> {
    let output = set_up(&mut Command::new(std::env::current_exe()?)).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    text.trim().parse().map_err(|_| String::from_utf8_lossy(&output.stderr).into())
}
