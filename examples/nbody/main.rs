//! Simulates the encounter of two galaxies.

#[path = "../common/mod.rs"]
mod common;
mod program;

use accel::*;
use common::picture::{Output, Pixel, heat};
use common::{Outcome, by_backend, check, progress, timed, up_to};
use program::{Body, BodyExp};

/// Simulates the encounter of two galaxies, with gravity between every pair of bodies.
#[derive(clap::Parser)]
struct Arguments {
    /// Bodies [default: 80, 4096 on the CPU, 32768 on a GPU]
    #[arg(long, value_parser = up_to(1 << 24))]
    size: Option<usize>,
    /// Steps in time
    #[arg(long, value_parser = up_to(1 << 30), default_value_t = 200)]
    steps: usize,
    #[command(flatten)]
    output: Output,
}

fn main() -> std::process::ExitCode {
    common::start(simulate)
}

fn simulate(Arguments { size, steps, output }: Arguments) -> Outcome {
    let count = size.unwrap_or(by_backend(80, 4096, 32768)?);

    let mut bodies = run(program::galaxies(count, 1))?;
    let step = run1(program::step)?;
    step.warm_up(&bodies)?;
    timed(&format!("{steps} steps of {count} bodies"), || {
        for _ in progress::steps(steps) {
            bodies = step.call(&bodies)?;
        }
        Ok(())
    })?;
    output.save(from_above(use_(&bodies), (4 * count.isqrt()).clamp(256, 1024)))?;

    // Orbits are chaotic, so only a single step can be compared.
    let error = program::error_of_step(&bodies.to_vec()?, &step.call(&bodies)?.to_vec()?);
    check("difference from plain Rust in one more step", error, 1e-5)
}

/// A square picture, which is brighter where more bodies are.
fn from_above(bodies: Acc<Body, Dim1>, side: usize) -> Acc<Pixel, Dim2> {
    const VIEW: f32 = 8.0;
    let pixel = |body: BodyExp| {
        let [x, y, _] = body.position.map(|at| (at / VIEW + 0.5) * side as f32);
        let is_seen = x.min(y).ge(0.0) & x.max(y).lt(side as f32);
        // The histogram drops a `None`.
        is_seen.then_some(y.cast::<i64>() * side as i64 + x.cast::<i64>())
    };
    let counts = bodies.map(pixel).histogram(side * side).reshape([side, side]).cast::<f32>();
    (&counts / counts.maximum_all()).powf(0.3).map(heat)
}
