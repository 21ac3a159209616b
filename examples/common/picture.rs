//! Colours pictures on the device, and writes them to files.

use std::path::PathBuf;

use accel::*;
use image::{ColorType, ImageFormat};

use super::Outcome;

/// Red, green and blue.
pub type Pixel = [u8; 3];

/// Where a picture goes.
#[derive(clap::Args)]
pub struct Output {
    /// The picture to write, a .png or a .jpg [default: in the temporary folder]
    #[arg(long, value_name = "FILE", value_parser = picture_path)]
    output: Option<PathBuf>,
}

/// Refuses a path that cannot work now, rather than after a long run.
fn picture_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    if !ImageFormat::from_path(&path).is_ok_and(|format| format.writing_enabled()) {
        return Err("the name must end in .png or .jpg");
    }
    match path.parent() {
        Some(folder) if folder != "" && !folder.is_dir() => Err("there is no such folder"),
        _ => Ok(path),
    }
}

impl Output {
    /// Computes a picture, writes it, and prints where it is.
    pub fn save(self, picture: Acc<Pixel, Dim2>) -> Outcome {
        let name = concat!("accel-", env!("CARGO_CRATE_NAME"), ".png");
        let path = self.output.unwrap_or_else(|| std::env::temp_dir().join(name));
        let picture = run(picture)?;
        let ([height, width], pixels) = (picture.shape(), picture.to_vec()?);
        let (width, height) = (width.try_into()?, height.try_into()?);
        image::save_buffer(&path, pixels.as_flattened(), width, height, ColorType::Rgb8)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        println!("wrote {}", path.display());
        Ok(())
    }
}

/// Colours a level from 0 to 1: from night blue through red and orange to cream.
pub fn heat(level: Exp<f32>) -> [Exp<u8>; 3] {
    let x = level.clamp(0.0, 1.0);
    let red = 0.03 + 1.7 * x;
    let green = 0.03 + 0.92 * x * x;
    let blue = 0.12 + x * (1.6 + x * (3.6 * x - 4.5));
    // As in Rust, the cast saturates.
    [red, green, blue].map(|channel| (255.0 * channel).cast())
}
