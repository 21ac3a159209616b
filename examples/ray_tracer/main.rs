//! Renders spheres of glass, metal and clay.

#[path = "../common/mod.rs"]
mod common;
mod program;

use accel::*;
use common::picture::Output;
use common::{Outcome, by_backend, check, progress, timed, up_to};
use program::vector::{Vec3Exp, vec3};

/// Renders spheres of glass, metal and clay, by following random paths of light.
#[derive(clap::Parser)]
struct Arguments {
    /// The width in pixels [default: 112, 640 on the CPU, 1920 on a GPU]
    #[arg(long, value_parser = up_to(1 << 14))]
    size: Option<usize>,
    /// Paths for each pixel [default: 2, 16 on the CPU, 256 on a GPU]
    #[arg(long, value_parser = up_to(1 << 16))]
    steps: Option<usize>,
    #[command(flatten)]
    output: Output,
}

fn main() -> std::process::ExitCode {
    common::start(render)
}

fn render(Arguments { size, steps, output }: Arguments) -> Outcome {
    let width = size.unwrap_or(by_backend(112, 640, 1920)?);
    let (height, samples) = ((9 * width).div_ceil(16), steps.unwrap_or(by_backend(2, 16, 256)?));

    let scene = Vector::from(program::scene());
    let mut film = run(fill([height, width], vec3(0.0, 0.0, 0.0)))?;
    let expose = run1(program::expose)?;
    expose.warm_up((&film, &scene, 0))?;
    timed(&format!("{samples} paths for each of {width} × {height} pixels"), || {
        for sample in progress::steps(samples) {
            film = expose.call((&film, &scene, sample as i64))?;
        }
        Ok(())
    })?;
    // The square root is near enough to the gamma curve of a screen.
    let develop = |light: Exp<f32>| (255.0 * (light / samples as f32).sqrt()).cast::<u8>();
    output.save(map(|Vec3Exp { x, y, z }| [x, y, z].map(develop), &film))?;

    let stride = (film.len() * samples).div_ceil(by_backend(2000, 20_000, 200_000)?);
    let error = program::error(&Backend::from_env()?, &film, &scene.to_vec()?, samples, stride)?;
    check("difference of sampled pixels from plain Rust", error, 2e-3)
}
