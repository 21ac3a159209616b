//! Sets up and checks the ordinary programs that rearrange, resample or scan an image.

use accel::*;

use super::{floats, shaped, uniform_integers};
use crate::check::{Within, elements, equal, in_parts, sampled};
use crate::measure::Outcome;
use crate::programs::dense;
use crate::trial::{Report, Trial};

pub fn cumsum_columns(trial: &Trial) -> Outcome<Report> {
    // One thread may add a whole column. Its sums reach 300, and its error then has a standard
    // deviation of 1e-3. A typical term is 0.5.
    const WITHIN: Within = Within::Absolute(1e-2);
    let shape @ [rows, width] = trial.scale.pick([16384, 8192], [8192, 8192], [100, 50]);
    let x = floats(trial, shape, 1, -1.0..1.0)?;
    let xs = x.as_slice()?;
    let check = |got: &Matrix<f32>| {
        let got = elements(got, shape)?;
        let outcomes = in_parts(width, |columns| {
            let mut sums = vec![0.0; columns.len()];
            for row in 0..rows {
                for (at, sum) in (row * width + columns.start..).zip(&mut sums) {
                    *sum += f64::from(xs[at]);
                    WITHIN.check(at, got[at], *sum)?;
                }
            }
            Ok(())
        });
        outcomes.into_iter().collect()
    };
    trial.run(dense::cumsum_columns, |f| f.call(&x), check)
}

pub fn nhwc_to_nchw(trial: &Trial) -> Outcome<Report> {
    let shape @ [images, height, width, channels] =
        trial.scale.pick([128, 112, 112, 64], [64, 112, 112, 64], [2, 5, 6, 64]);
    let x = floats(trial, shape, 1, -1.0..1.0)?;
    let (xs, plane) = (x.as_slice()?, height * width);
    let want = |at: usize| {
        let (image, channel) = (at / plane / channels, at / plane % channels);
        xs[(image * plane + at % plane) * channels + channel]
    };
    let check = |got: &Array<f32, Dim4>| equal(got, [images, channels, height, width], want);
    trial.run(dense::nhwc_to_nchw, |f| f.call(&x), check)
}

pub fn resize(trial: &Trial) -> Outcome<Report> {
    // The scale is 8/5, so every weight is a number of sixteenths and `f32` rounds nothing.
    const WITHIN: Within = Within::Absolute(0.0);
    let from = trial.scale.pick([4320, 7680], [1440, 2560], [15, 20]);
    let [height, width] = from.map(|extent| extent * 8 / 5);
    let image = shaped(trial, [from[0], from[1], 3], |n| uniform_integers(n, 256).cast::<u8>())?;
    let pixels = image.as_slice()?;
    // The two nearest source positions on an axis, each with its weight.
    let nearest = |at: usize, axis: usize| {
        let at = (at as f64 + 0.5) * 0.625 - 0.5;
        let (low, share) = (at.floor(), at - at.floor());
        [(low, 1.0 - share), (low + 1.0, share)]
            .map(|(at, weight)| ((at.max(0.0) as usize).min(from[axis] - 1), weight))
    };
    let want = |at: usize| {
        let mut sum = 0.5;
        for (row, down) in nearest(at / 3 / width, 0) {
            for (column, across) in nearest(at / 3 % width, 1) {
                sum += down * across * f64::from(pixels[(row * from[1] + column) * 3 + at % 3]);
            }
        }
        f64::floor(sum)
    };
    let check = |got: &Array<u8, Dim3>| sampled(got, [height, width, 3], WITHIN, want);
    trial.run(dense::resize, |f| f.call((&image, height as i64, width as i64)), check)
}
