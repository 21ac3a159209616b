//! Finds the electric potential of some charges in an earthed box.

#[path = "../common/mod.rs"]
mod common;
mod program;

use accel::*;
use common::picture::{Output, heat};
use common::progress::Progress;
use common::{Outcome, by_backend, check, timed, up_to};
use program::Solver;

/// The norm of the residual to reach, as a share of the first.
const TOLERANCE: f64 = 1e-7;
/// The iterations between two updates of the progress display.
const BURST: i64 = 100;

/// Finds the electric potential of some charges in an earthed box, by conjugate gradients.
#[derive(clap::Parser)]
struct Arguments {
    /// Points along each side [default: 64, 512 on the CPU, 1536 on a GPU]
    #[arg(long, value_parser = up_to(1 << 14))]
    size: Option<usize>,
    /// The most rounds, rounded up to a hundred [default: ten times the size]
    #[arg(long, value_parser = up_to(1 << 30))]
    steps: Option<usize>,
    #[command(flatten)]
    output: Output,
}

fn main() -> std::process::ExitCode {
    common::start(solve)
}

fn solve(Arguments { size, steps, output }: Arguments) -> Outcome {
    let side = size.unwrap_or(by_backend(64, 512, 1536)?);
    let max_iterations = steps.unwrap_or(10 * side) as i64;

    let charges = run(program::charges(side))?;
    let mut solver = run(Solver::new(use_(&charges)))?;
    let first = solver.error.item()?;
    let goal = first * TOLERANCE.powi(2);
    let improve = run1(|s: Solver, goal: Acc<f64, Dim0>| s.improve(program::poisson, goal, BURST))?;
    improve.warm_up((&solver, goal))?;
    timed(&format!("{side} × {side} unknowns"), || {
        let mut progress = Progress::start();
        while solver.error.item()? > goal && solver.iterations.item()? < max_iterations {
            solver = improve.call((&solver, goal))?;
            // The error falls roughly geometrically, so its logarithm measures progress.
            progress.show((first / solver.error.item()?).log(first / goal));
        }
        Ok(())
    })?;
    println!("{} rounds", solver.iterations.item()?);

    // Rounding to a few levels shows the lines of equal potential.
    let potential = use_(&solver.x).cast::<f32>();
    let level = 0.5 + 0.5 * &potential / potential.abs().maximum_all();
    output.save(((level * 24.0).round() / 24.0).map(heat))?;

    // Rounding lets the true residual drift a little from the solver's own.
    check("relative residual", program::relative_residual(&solver.x, &charges)?, 2.0 * TOLERANCE)
}
