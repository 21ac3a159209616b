//! Holds what the applications share: argument parsing, timing, checks, progress and pictures.

// Each application compiles this module for itself, and none needs all of it.
#![allow(dead_code)]

pub mod picture;
pub mod progress;

use std::process::ExitCode;
use std::time::Instant;

use accel::Backend;
use clap::Parser;
use clap::builder::RangedU64ValueParser;

/// A result whose error is shown to the user.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Runs an application with the command line's arguments.
pub fn start<Arguments: Parser>(application: fn(Arguments) -> Outcome) -> ExitCode {
    match application(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Parses an argument from 1 to `most`.
pub fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

/// Picks a default: what keeps a GPU busy for a moment would take the interpreter hours.
pub fn by_backend<T>(interpreter: T, cpu: T, gpu: T) -> Outcome<T> {
    Ok(match Backend::from_env()? {
        backend if backend.as_cuda().is_some() => gpu,
        backend if backend.as_cpu().is_some() => cpu,
        _ => interpreter,
    })
}

/// Does `work`, and prints how long it took.
pub fn timed<T>(what: &str, work: impl FnOnce() -> accel::Result<T>) -> Outcome<T> {
    // A call may return while the GPU is still busy, so wait for it at both ends.
    accel::synchronize()?;
    let start = Instant::now();
    let result = work()?;
    accel::synchronize()?;
    println!("{what}: {:.1?} on {:?}", start.elapsed(), Backend::from_env()?);
    Ok(result)
}

/// Prints a measure of how wrong the result is, and fails if that is over `limit` or is NaN.
pub fn check(what: &str, error: f64, limit: f64) -> Outcome {
    let shown = |x: f64| if x.fract() == 0.0 { format!("{x}") } else { format!("{x:.1e}") };
    let report = format!("{what}: {} (at most {})", shown(error), shown(limit));
    if error <= limit {
        println!("check passed, {report}");
        Ok(())
    } else {
        Err(format!("check failed, {report}").into())
    }
}
