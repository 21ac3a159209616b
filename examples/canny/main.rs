//! Finds the edges in a picture.

#[path = "../common/mod.rs"]
mod common;
mod program;

use std::path::{Path, PathBuf};

use accel::*;
use common::picture::Output;
use common::{Outcome, by_backend, check, timed, up_to};

/// A picture from the ray tracer.
const SAMPLE: &[u8] = include_bytes!("sample.png");

/// Finds the edges in a picture, by Canny's method.
#[derive(clap::Parser)]
struct Arguments {
    /// A PNG or JPEG file [default: a built-in sample]
    image: Option<PathBuf>,
    /// An edge ends where the gradient falls to this, in grey levels a pixel
    #[arg(long, default_value_t = 2.0)]
    low: f32,
    /// An edge is kept if its gradient rises above this somewhere
    #[arg(long, default_value_t = 6.0)]
    high: f32,
    /// Copies of the picture along each axis [default: 1; of the sample, 4 on the CPU and 8 on a GPU]
    #[arg(long, value_parser = up_to(64))]
    tiles: Option<usize>,
    #[command(flatten)]
    output: Output,
}

fn main() -> std::process::ExitCode {
    common::start(find_edges)
}

fn find_edges(Arguments { image, low, high, tiles, output }: Arguments) -> Outcome {
    if !(0.0..=high).contains(&low) {
        return Err(format!("--low must be from 0 to --high ({high}), and is {low}").into());
    }
    let tiles = tiles.unwrap_or(if image.is_some() { 1 } else { by_backend(1, 4, 8)? });
    let image = read(image.as_deref(), tiles)?;
    let [height, width] = image.shape();

    let canny = run1(program::canny)?;
    canny.warm_up((&image, low, high))?;
    let edges = timed(&format!("{width} × {height} pixels"), || canny.call((&image, low, high)))?;
    output.save(use_(&edges).map(|is_edge| [select(is_edge, 0u8, 255); 3]))?;

    let want = program::canny_on_host(&image, low, high)?;
    let wrong = edges.as_slice()?.iter().zip(&want).filter(|(got, want)| got != want).count();
    check("pixels that differ from plain Rust", wrong as f64, 0.0)
}

/// The grey levels of a file, or else of the sample.
fn read(path: Option<&Path>, tiles: usize) -> Outcome<Matrix<u8>> {
    let decode = |path| image::ImageReader::open(path)?.with_guessed_format()?.decode();
    let image = match path {
        Some(path) => {
            decode(path).map_err(|why| format!("cannot read {}: {why}", path.display()))?
        }
        None => image::load_from_memory(SAMPLE)?,
    };
    let (height, width) = (image.height() as usize, image.width() as usize);
    let grey = Matrix::from_vec([height, width], image.into_luma8().into_raw())?;
    let tiled = use_(grey).replicate(1, tiles).replicate(0, tiles);
    Ok(run(tiled.reshape([tiles * height, tiles * width]))?)
}
