//! Sets up and checks the classics of statistics and signal processing.

use accel::*;

use super::Grid;
use crate::cases::{floats, shaped, uniform_integers};
use crate::check::{Within, close, in_parallel, sampled};
use crate::measure::Outcome;
use crate::programs::classics;
use crate::trial::{Report, Trial};

/// Row `i` of some rows of `width` elements.
fn row(xs: &[f32], width: usize, i: usize) -> impl Iterator<Item = f64> + Clone {
    xs[i * width..][..width].iter().map(|&x| x.into())
}

fn dot(a: impl Iterator<Item = f64>, b: impl Iterator<Item = f64>) -> f64 {
    a.zip(b).map(|(a, b)| a * b).sum()
}

pub fn gesummv(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(9001, 7001, 21);
    let [a, b] = [floats(trial, [n, n], 1, 0.0..1.0)?, floats(trial, [n, n], 2, 0.0..1.0)?];
    let x = floats(trial, [n], 3, 0.0..1.0)?;
    let check = |got: &Vector<f32>| {
        let (a, b, x) = (a.as_slice()?, b.as_slice()?, row(x.as_slice()?, n, 0));
        let want = |i| 1.5 * dot(row(a, n, i), x.clone()) + 1.2 * dot(row(b, n, i), x.clone());
        close(got, [n], Within::Relative(1e-5), want)
    };
    trial.run(classics::gesummv, |f| f.call((&a, &b, &x)), check)
}

pub fn sinkhorn(trial: &Trial) -> Outcome<Report> {
    let [m, n] = trial.scale.pick([3001, 3003], [2001, 2003], [9, 11]);
    let matrix = floats(trial, [m, n], 1, 0.0..1.0)?;
    let check = |got: &Vector<f32>| {
        let (k, mut v) = (matrix.as_slice()?, vec![1.0; n]);
        for _ in 0..50 {
            let u = in_parallel(m, |i| 1.0 / dot(row(k, n, i), v.iter().copied()));
            let column = |j: usize| k[j..].iter().step_by(n).map(|&x| f64::from(x));
            v = in_parallel(n, |j| 1.0 / dot(column(j), u.iter().copied()));
        }
        close(got, [n], Within::Relative(1e-4), |j| v[j])
    };
    trial.run(classics::sinkhorn, |f| f.call(&matrix), check)
}

pub fn fir(trial: &Trial) -> Outcome<Report> {
    let (n, width) = (trial.scale.pick(30_000_001, 10_000_001, 201), 63);
    let [x, taps] = [floats(trial, [n], 1, 0.0..1.0)?, floats(trial, [width], 2, 0.0..1.0)?];
    let check = |got: &Vector<f32>| {
        let (x, taps) = (x.as_slice()?, taps.as_slice()?);
        let want = |i: usize| dot(row(&x[i..], width, 0), row(taps, width, 0));
        sampled(got, [n - width + 1], Within::Relative(1e-5), want)
    };
    trial.run(classics::fir, |f| f.call((&x, &taps)), check)
}

pub fn blur(trial: &Trial) -> Outcome<Report> {
    let image = floats(trial, trial.scale.pick([6001, 6003], [3001, 3003], [19, 21]), 1, 0.0..1.0)?;
    let weights = floats(trial, [15], 2, 0.0..1.0)?;
    let check = |got: &Matrix<f32>| {
        let weights = row(weights.as_slice()?, 15, 0);
        let along = |x: Grid, [di, dj]: [isize; 2]| {
            x.imap(|i, j, _| dot((-7..=7).map(|k| x.at(i + k * di, j + k * dj)), weights.clone()))
        };
        along(along(Grid::of(&image)?, [0, 1]), [1, 0]).check(got, Within::Relative(1e-5))
    };
    trial.run(classics::blur, |f| f.call((&image, &weights)), check)
}

pub fn cumulative_softmax(trial: &Trial) -> Outcome<Report> {
    let [m, n] = trial.scale.pick([20001, 4001], [8001, 4001], [7, 41]);
    let logits = floats(trial, [m, n], 1, 0.0..1.0)?;
    let check = |got: &Matrix<f32>| {
        let logits = logits.as_slice()?;
        let want = |at: usize| {
            let exps = row(logits, n, at / n).map(f64::exp);
            exps.clone().take(at % n + 1).sum::<f64>() / exps.sum::<f64>()
        };
        sampled(got, [m, n], Within::Relative(1e-5), want)
    };
    trial.run(classics::cumulative_softmax, |f| f.call(&logits), check)
}

pub fn drawdown(trial: &Trial) -> Outcome<Report> {
    let [m, n] = trial.scale.pick([30001, 2521], [15001, 2521], [7, 41]);
    let returns = floats(trial, [m, n], 1, -0.5..0.5)?;
    let check = |got: &Vector<f32>| {
        let returns = returns.as_slice()?;
        let step = |[wealth, peak, fall]: [f64; 3], x: f64| {
            [wealth + x, peak.max(wealth + x), fall.max(peak - wealth - x)]
        };
        let want = |i| row(returns, n, i).fold([0.0, f64::MIN, 0.0], step)[2];
        close(got, [m], Within::Absolute(1e-3), want)
    };
    trial.run(classics::drawdown, |f| f.call(&returns), check)
}

pub fn instance_norm(trial: &Trial) -> Outcome<Report> {
    let shape = trial.scale.pick([31, 129, 121, 123], [31, 129, 121, 123], [2, 3, 5, 7]);
    let (x, plane) = (floats(trial, shape, 1, 0.0..1.0)?, shape[2] * shape[3]);
    let check = |got: &Array<f32, Dim4>| {
        let x = x.as_slice()?;
        let moments = in_parallel(x.len() / plane, |i| {
            let mean = row(x, plane, i).sum::<f64>() / plane as f64;
            [mean, row(x, plane, i).map(|x| (x - mean).powi(2)).sum::<f64>() / plane as f64]
        });
        close(got, shape, Within::Absolute(1e-5), |at| {
            let [mean, variance] = moments[at / plane];
            (f64::from(x[at]) - mean) / (variance + 1e-5).sqrt()
        })
    };
    trial.run(classics::instance_norm, |f| f.call(&x), check)
}

pub fn mixture(trial: &Trial) -> Outcome<Report> {
    let (n, k) = (trial.scale.pick(2_000_001, 1_000_001, 21), 33);
    let [points, centres] =
        [floats(trial, [n, 3], 1, 0.0..1.0)?, floats(trial, [k, 3], 2, 0.0..1.0)?];
    let check = |got: &Matrix<f32>| {
        let (points, centres) = (points.as_slice()?, centres.as_slice()?);
        let density = |i, j| {
            let offsets = row(points, 3, i).zip(row(centres, 3, j)).map(|(a, b)| a - b);
            (-dot(offsets.clone(), offsets)).exp()
        };
        let want =
            |at: usize| density(at / k, at % k) / (0..k).map(|j| density(at / k, j)).sum::<f64>();
        sampled(got, [n, k], Within::Relative(1e-5), want)
    };
    trial.run(classics::mixture, |f| f.call((&points, &centres)), check)
}

pub fn rnn(trial: &Trial) -> Outcome<Report> {
    let shape @ [_, m, n] = trial.scale.pick([301, 63, 257], [301, 63, 257], [5, 3, 7]);
    let (inputs, weights) =
        (floats(trial, shape, 1, -1.0..1.0)?, floats(trial, [n, n], 2, -1.0..1.0)?);
    let check = |got: &Matrix<f32>| {
        let (xs, w) = (inputs.as_slice()?, weights.as_slice()?);
        let states = in_parallel(m, |i| {
            (0..shape[0]).fold(Vec::from_iter(row(xs, n, i)), |h, t| {
                let column = |j: usize| w[j..].iter().step_by(n).map(|&x| f64::from(x));
                let next =
                    |(j, x): (usize, f64)| (0.01 * dot(h.iter().copied(), column(j)) + x).tanh();
                row(xs, n, t * m + i).enumerate().map(next).collect()
            })
        });
        close(got, [m, n], Within::Absolute(1e-5), |at| states[at / n][at % n])
    };
    trial.run(classics::rnn, |f| f.call((&inputs, &weights)), check)
}

pub fn flux(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(2_000_003, 1_000_003, 23);
    let (cells, normals) =
        (floats(trial, [n, 5], 1, 0.0..1.0)?, floats(trial, [n, 4, 3], 2, 0.0..1.0)?);
    let nearby = |at: Exp<i64>, step: Exp<i32>| ((at / 4).cast::<i32>() + step) % n as i32;
    let neighbours = shaped(trial, [n, 4], |count| {
        uniform_integers(count, 2000).imap(|[at], step| nearby(at, step))
    })?;
    let check = |got: &Matrix<f32>| {
        let (u, normals, neighbours) =
            (cells.as_slice()?, normals.as_slice()?, neighbours.as_slice()?);
        let through = |i: usize, variable: usize, face: usize| {
            let (j, normal) = (neighbours[face] as usize, row(normals, 3, face));
            let [own, other] = [i, j].map(|cell| [0, variable].map(|k| f64::from(u[5 * cell + k])));
            dot(normal.clone(), normal).sqrt() * (own[1] - other[1]) * (own[0] + other[0])
        };
        let want = |at: usize| (0..4).map(|face| through(at / 5, at % 5, at / 5 * 4 + face)).sum();
        close(got, [n, 5], Within::Absolute(1e-5), want)
    };
    trial.run(classics::flux, |f| f.call((&cells, &neighbours, &normals)), check)
}
