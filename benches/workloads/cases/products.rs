//! Sets up and checks the ordinary programs that are contractions.

use super::floats;
use crate::check::{Within, close, sampled};
use crate::measure::Outcome;
use crate::programs::{T3, dense};
use crate::trial::{Report, Trial};

pub fn conv2d(trial: &Trial) -> Outcome<Report> {
    // Each of 576 additions rounds a sum that is seldom over 32.
    const WITHIN: Within = Within::Absolute(1e-4);
    let shape @ [_, channels, side, _] =
        trial.scale.pick([32, 64, 56, 56], [16, 64, 56, 56], [2, 5, 9, 9]);
    let x = floats(trial, shape, 1, -1.0..1.0)?;
    let w = floats(trial, [channels, channels, 3, 3], 2, -1.0..1.0)?;
    let (xs, ws, plane) = (x.as_slice()?, w.as_slice()?, side * side);
    let want = |at: usize| {
        let (image, filter) = (at / plane / channels, at / plane % channels);
        let inside = |at: usize| at.checked_sub(1).filter(|&at| at < side);
        let tap = |tap: usize| {
            let (row, column) = (inside(at / side % side + tap / 3)?, inside(at % side + tap % 3)?);
            let terms = (0..channels).map(|channel| {
                f64::from(xs[(image * channels + channel) * plane + row * side + column])
                    * f64::from(ws[(filter * channels + channel) * 9 + tap])
            });
            Some(terms.sum::<f64>())
        };
        (0..9).filter_map(tap).sum()
    };
    trial.run(dense::conv2d, |f| f.call((&x, &w)), |got| sampled(got, shape, WITHIN, want))
}

pub fn matvec(trial: &Trial) -> Outcome<Report> {
    // The sums reach 200, and a typical term is 0.25.
    const WITHIN: Within = Within::Absolute(1e-3);
    let [rows, width] = trial.scale.pick([16384, 16384], [12288, 16384], [40, 300]);
    let m = floats(trial, [rows, width], 1, -1.0..1.0)?;
    let x = floats(trial, [width], 2, -1.0..1.0)?;
    let (ms, xs) = (m.as_slice()?, x.as_slice()?);
    let want = |row: usize| {
        ms[row * width..].iter().zip(xs).map(|(&m, &x)| f64::from(m) * f64::from(x)).sum()
    };
    trial.run(dense::matvec, |f| f.call((&m, &x)), |got| close(got, [rows], WITHIN, want))
}

pub fn min_plus(trial: &Trial) -> Outcome<Report> {
    // A result is one sum under 2, rounded once.
    const WITHIN: Within = Within::Absolute(6e-8);
    let n = trial.scale.pick(2048, 1024, 36);
    let (a, b) = (floats(trial, [n, n], 1, 0.0..1.0)?, floats(trial, [n, n], 2, 0.0..1.0)?);
    let (left, right) = (a.as_slice()?, b.as_slice()?);
    let want = |at: usize| {
        let term = |k: usize| f64::from(left[at / n * n + k]) + f64::from(right[k * n + at % n]);
        (0..n).map(term).fold(f64::INFINITY, f64::min)
    };
    trial.run(dense::min_plus, |f| f.call((&a, &b)), |got| sampled(got, [n, n], WITHIN, want))
}

fn tiny_products(trial: &Trial, program: fn(T3, T3) -> T3) -> Outcome<Report> {
    // Four products under 1 and three sums under 4 are rounded.
    const WITHIN: Within = Within::Absolute(5e-7);
    let shape = [trial.scale.pick(1 << 22, 1 << 21, 300), 4, 4];
    let (a, b) = (floats(trial, shape, 1, -1.0..1.0)?, floats(trial, shape, 2, -1.0..1.0)?);
    let (left, right) = (a.as_slice()?, b.as_slice()?);
    let want = |at: usize| {
        let (row, column) = (at / 4 * 4, at / 16 * 16 + at % 4);
        (0..4).map(|k| f64::from(left[row + k]) * f64::from(right[column + 4 * k])).sum()
    };
    trial.run(program, |f| f.call((&a, &b)), |got| close(got, shape, WITHIN, want))
}

pub fn matmul_4x4(trial: &Trial) -> Outcome<Report> {
    tiny_products(trial, dense::matmul_4x4)
}

pub fn matmul_4x4_fused(trial: &Trial) -> Outcome<Report> {
    tiny_products(trial, dense::matmul_4x4_fused)
}
