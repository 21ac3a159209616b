//! Recovers the speed of sound inside a box from what its walls hear.

#[path = "../common/mod.rs"]
mod common;
mod program;

use accel::*;
use common::picture::{Output, heat};
use common::{Outcome, by_backend, check, timed, up_to};
use program::{BACKGROUND, Search};

/// Recovers the speed of sound inside a box from what its walls hear. The picture has the hidden speeds on
/// the left, and those that were found on the right.
#[derive(clap::Parser)]
struct Arguments {
    /// Cells along each side [default: 16, 96 on the CPU, 256 on a GPU]
    #[arg(long, value_parser = up_to(1 << 12))]
    size: Option<usize>,
    /// Steps of gradient descent [default: 15, or 40 on the CPU or a GPU]
    #[arg(long, value_parser = up_to(1 << 20))]
    steps: Option<usize>,
    #[command(flatten)]
    output: Output,
}

fn main() -> std::process::ExitCode {
    common::start(recover)
}

fn recover(Arguments { size, steps, output }: Arguments) -> Outcome {
    let (side, steps) =
        (size.unwrap_or(by_backend(16, 96, 256)?), steps.unwrap_or(by_backend(15, 40, 40)?));
    let truth = run(program::hidden_speeds(side))?;
    let heard = run(program::listen(&use_(&truth), side))?;

    let mut search = run(Search::new(side))?;
    let improve = run1(|search: Search, heard: Acc<f32, Dim3>, rate: Acc<f32, Dim0>| {
        search.improve(heard, rate, side)
    })?;
    improve.warm_up((&search, &heard, 0.0))?;
    timed(&format!("{steps} gradients on {side} × {side} cells"), || {
        for done in 0..steps {
            search = improve.call((&search, &heard, program::rate(done, steps)))?;
            if done % steps.div_ceil(10) == 0 {
                println!("step {done:3}: misfit {:.1e}", search.misfit.item()?);
            }
        }
        Ok(())
    })?;
    output.save(
        concat(1, &truth, &search.speeds).map(|speed| heat((speed - BACKGROUND) * 18.0 + 0.5)),
    )?;

    let error = program::relative_error(search.speeds.as_slice()?, truth.as_slice()?);
    check("the share of the hidden pattern that was missed", error, 0.5)
}
