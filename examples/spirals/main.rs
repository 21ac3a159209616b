//! Trains a small network to tell three spiral arms apart.

#[path = "../common/mod.rs"]
mod common;
mod program;

use accel::*;
use common::picture::{Output, Pixel};
use common::{Outcome, by_backend, check, timed, up_to};
use program::{Training, spirals};

const SIDE: usize = 180;
/// The most points that the picture shows.
const DOTS: usize = 900;

/// Trains a small network to tell three spiral arms apart. The picture shows the points over the classes
/// that the network gives the plane.
#[derive(clap::Parser)]
struct Arguments {
    /// Points to learn from [default: 300, 6000 on the CPU, 100000 on a GPU]
    #[arg(long, value_parser = up_to(1 << 26))]
    size: Option<usize>,
    /// Units in each of the two hidden layers [default: 12, or 64 on the CPU or a GPU]
    #[arg(long, value_parser = up_to(1 << 12))]
    width: Option<usize>,
    /// Steps of training
    #[arg(long, default_value_t = 200, value_parser = up_to(1 << 30))]
    steps: usize,
    #[command(flatten)]
    output: Output,
}

fn main() -> std::process::ExitCode {
    common::start(train)
}

fn picture(
    layers: &[Matrix<f32>],
    points: Acc<f32, Dim2>,
    arms: Acc<i64, Dim1>,
) -> Acc<Pixel, Dim2> {
    let colours = use_(Vector::from(vec![[200u8, 50, 40], [30, 130, 70], [40, 80, 200]]));
    let plane = generate([SIDE, SIDE, 2], |[i, j, axis]| {
        (select(axis.eq(0), i, j).cast::<f32>() + 0.5) * (2.0 / SIDE as f32) - 1.0
    });
    let layers = Vec::from_iter(layers.iter().map(use_));
    let classes = program::scores(&layers, plane.reshape([SIDE * SIDE, 2])).argmax();
    let pale = colours.gather(classes).map(|pixel| pixel.map(|level| level / 4 + 190));
    let place = |[i]: [Exp<i64>; 1], _| {
        [0, 1].map(|axis| ((points.at([i, lift(axis)]) + 1.0) * (SIDE as f32 / 2.0)).cast::<i64>())
    };
    permute(|dot, _| dot, pale.reshape([SIDE, SIDE]), place, colours.gather(arms.take(DOTS)))
}

fn train(Arguments { size, width, steps, output }: Arguments) -> Outcome {
    let (count, width) =
        (size.unwrap_or(by_backend(300, 6000, 100_000)?), width.unwrap_or(by_backend(12, 64, 64)?));
    let (points, arms) = run(spirals(count, 1))?;

    let (mut training, step) = (run(Training::new(width))?, run1(Training::step)?);
    step.warm_up((&training, &points, &arms))?;
    timed(&format!("{steps} steps on {count} points"), || {
        for done in 0..steps {
            training = step.call((&training, &points, &arms))?;
            if done % steps.div_ceil(10) == 0 {
                println!("step {done:3}: loss {:.4}", training.loss.item()?);
            }
        }
        Ok(())
    })?;
    output.save(picture(&training.layers, use_(&points), use_(&arms)))?;

    let (points, arms) = run(spirals(3000, 2))?;
    let error = program::error_rate(&training.layers, points.as_slice()?, arms.as_slice()?)?;
    check("the share of new points that get the wrong arm", error, 0.03)
}
