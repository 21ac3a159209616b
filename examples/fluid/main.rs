//! Simulates two shear layers as they roll up into vortices.

#[path = "../common/mod.rs"]
mod common;
mod program;

use accel::*;
use common::picture::{Output, heat};
use common::{Outcome, by_backend, check, progress, timed, up_to};
use program::Fluid;

/// Simulates two shear layers as they roll up into vortices.
#[derive(clap::Parser)]
struct Arguments {
    /// Cells along each side [default: 36, 256 on the CPU, 768 on a GPU]
    #[arg(long, value_parser = up_to(1 << 14))]
    size: Option<usize>,
    /// Steps in time [default: the size, in which the flow crosses the square once]
    #[arg(long, value_parser = up_to(1 << 30))]
    steps: Option<usize>,
    /// Sweeps for the pressure in each step [default: 12, 40 on the CPU, 80 on a GPU]
    #[arg(long, value_parser = up_to(1 << 20))]
    sweeps: Option<usize>,
    #[command(flatten)]
    output: Output,
}

fn main() -> std::process::ExitCode {
    common::start(simulate)
}

fn simulate(Arguments { size, steps, sweeps, output }: Arguments) -> Outcome {
    let side = size.unwrap_or(by_backend(36, 256, 768)?);
    let (steps, sweeps) = (steps.unwrap_or(side), sweeps.unwrap_or(by_backend(12, 40, 80)?));

    let mut fluid = run(program::shear_layers(side))?;
    let step = run1(|fluid: Fluid| program::step(fluid, sweeps))?;
    step.warm_up(&fluid)?;
    timed(&format!("{steps} steps of {side} × {side} cells"), || {
        for _ in progress::steps(steps) {
            // Nothing reads the arrays between steps, so they stay on the GPU.
            fluid = step.call(&fluid)?;
        }
        Ok(())
    })?;
    output.save(map(heat, &fluid.dye))?;

    let error = program::error_of_step(&fluid, &step.call(&fluid)?, sweeps)?;
    check("difference from plain Rust in one more step", error, 1e-5)
}
