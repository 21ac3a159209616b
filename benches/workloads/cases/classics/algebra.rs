//! Sets up and checks the classics of linear algebra.

use accel::*;

use super::Grid;
use crate::cases::{floats, random, random_at, shaped, uniform_integers};
use crate::check::{Within, close, equal, in_parallel, sampled, total};
use crate::measure::Outcome;
use crate::programs::classics;
use crate::trial::{Report, Trial};

/// A matrix whose diagonal dominates, so that no pivot is small.
fn dominant(n: usize) -> Acc<f32, Dim2> {
    generate([n, n], |[i, j]| random_at(i * n as i64 + j, 1) + n as f32 * i.eq(j).cast::<f32>())
}

pub fn floyd_warshall(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(1501, 701, 27);
    let lengths = shaped(trial, [n, n], |count| uniform_integers(count, 1000) + 1)?;
    let check = |got: &Matrix<i32>| {
        let mut d = lengths.to_vec()?;
        for k in 0..n {
            let onward = d[k * n..][..n].to_vec();
            for row in d.chunks_mut(n) {
                let first = row[k];
                row.iter_mut().zip(&onward).for_each(|(d, rest)| *d = (first + rest).min(*d));
            }
        }
        equal(got, [n, n], |at| d[at])
    };
    trial.run(classics::floyd_warshall, |f| f.call(&lengths), check)
}

pub fn correlation(trial: &Trial) -> Outcome<Report> {
    let [rows, n] = trial.scale.pick([20001, 601], [8001, 501], [45, 21]);
    let data = floats(trial, [rows, n], 1, 0.0..1.0)?;
    let check = |got: &Matrix<f32>| {
        let xs = data.as_slice()?;
        let columns = in_parallel(n, |j| {
            let column = || xs[j..].iter().step_by(n).map(|&x| f64::from(x));
            let mean = column().sum::<f64>() / rows as f64;
            let norm = column().map(|x| (x - mean).powi(2)).sum::<f64>().sqrt();
            Vec::from_iter(column().map(|x| (x - mean) / norm))
        });
        let want =
            |at: usize| columns[at / n].iter().zip(&columns[at % n]).map(|(a, b)| a * b).sum();
        sampled(got, [n, n], Within::Absolute(2e-5), want)
    };
    trial.run(classics::correlation, |f| f.call(&data), check)
}

/// The products of a matrix's transpose with `left`, and of the matrix with what `right` makes of
/// those.
fn both_products(
    element: impl Fn(usize, usize) -> f64 + Sync,
    [rows, columns]: [usize; 2],
    left: &[f32],
    right: impl Fn(usize, f64) -> f64 + Sync,
) -> [Vec<f64>; 2] {
    let down =
        in_parallel(columns, |j| (0..rows).map(|i| element(i, j) * f64::from(left[i])).sum());
    let across =
        in_parallel(rows, |i| (0..columns).map(|j| element(i, j) * right(j, down[j])).sum());
    [down, across]
}

pub fn gemver(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(9001, 7001, 53);
    let vector = |stream| floats(trial, [n], stream, 0.0..1.0);
    let (a, y, z) = (floats(trial, [n, n], 1, 0.0..1.0)?, vector(2)?, vector(3)?);
    let update = [vector(4)?, vector(5)?, vector(6)?, vector(7)?];
    let check = |(updated, w): &(Matrix<f32>, Vector<f32>)| {
        let (a, z) = (a.as_slice()?, z.as_slice()?);
        let [u1, v1, u2, v2] = update.each_ref().map(|xs| xs.as_slice().unwrap_or_default());
        let element = |i: usize, j: usize| {
            let term = |u: &[f32], v: &[f32]| f64::from(u[i]) * f64::from(v[j]);
            f64::from(a[i * n + j]) + term(u1, v1) + term(u2, v2)
        };
        let x = |j: usize, sum: f64| 1.2 * sum + f64::from(z[j]);
        let [_, across] = both_products(element, [n, n], y.as_slice()?, x);
        close(updated, [n, n], Within::Absolute(5e-7), |at| element(at / n, at % n))?;
        close(w, [n], Within::Relative(2e-5), |i| 1.5 * across[i])
    };
    trial.run(classics::gemver, |f| f.call((&a, update.each_ref(), &y, &z)), check)
}

pub fn bicg(trial: &Trial) -> Outcome<Report> {
    let shape @ [rows, columns] = trial.scale.pick([14001, 11003], [11001, 9003], [47, 61]);
    let a = floats(trial, shape, 1, 0.0..1.0)?;
    let (p, r) = (floats(trial, [columns], 2, 0.0..1.0)?, floats(trial, [rows], 3, 0.0..1.0)?);
    let check = |(s, q): &(Vector<f32>, Vector<f32>)| {
        let (a, p) = (a.as_slice()?, p.as_slice()?);
        let element = |i: usize, j: usize| f64::from(a[i * columns + j]);
        let [down, across] = both_products(element, shape, r.as_slice()?, |j, _| p[j].into());
        close(s, [columns], Within::Relative(2e-5), |j| down[j])?;
        close(q, [rows], Within::Relative(2e-5), |i| across[i])
    };
    trial.run(classics::bicg, |f| f.call((&a, &p, &r)), check)
}

pub fn lu(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(1301, 701, 25);
    let matrix = trial.input(dominant(n))?;
    let check = |got: &Matrix<f32>| {
        let mut a = Grid::of(&matrix)?;
        for k in 0..n {
            let (done, rest) = a.cells.split_at_mut((k + 1) * n);
            let pivots = &done[k * n + k..];
            for row in rest.chunks_mut(n) {
                let factor = row[k] / pivots[0];
                row[k..].iter_mut().zip(pivots).for_each(|(x, pivot)| *x -= factor * pivot);
                row[k] = factor;
            }
        }
        a.check(got, Within::Both { absolute: 2e-6, relative: 1e-5 })
    };
    trial.run(classics::lu, |f| f.call(&matrix), check)
}

pub fn gramschmidt(trial: &Trial) -> Outcome<Report> {
    let shape @ [rows, columns] = trial.scale.pick([2001, 601], [1001, 401], [31, 13]);
    let matrix = shaped(trial, shape, |n| random(n, 1).cast::<f64>())?;
    let check = |got: &Matrix<f64>| {
        let xs = matrix.as_slice()?;
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let mut done = Vec::<Vec<f64>>::new();
        for j in 0..columns {
            let mut column = Vec::from_iter((0..rows).map(|i| xs[i * columns + j]));
            for q in &done {
                let along = dot(q, &column);
                column.iter_mut().zip(q).for_each(|(x, q)| *x -= q * along);
            }
            let norm = dot(&column, &column).sqrt();
            done.push(column.iter().map(|x| x / norm).collect());
        }
        close(got, shape, Within::Absolute(1e-12), |at| done[at % columns][at / columns])
    };
    trial.run(classics::gramschmidt, |f| f.call(&matrix), check)
}

pub fn trisolv(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(3001, 6001, 29);
    let (lower, b) = (
        trial.input(dominant(n).cast::<f64>())?,
        shaped(trial, [n], |n| random(n, 2).cast::<f64>())?,
    );
    let check = |got: &Vector<f64>| {
        let mut x = Vec::<f64>::new();
        for (row, b) in lower.as_slice()?.chunks(n).zip(b.as_slice()?) {
            x.push((b - row.iter().zip(&x).map(|(l, x)| l * x).sum::<f64>()) / row[x.len()]);
        }
        close(got, [n], Within::Absolute(1e-15), |at| x[at])
    };
    trial.run(classics::trisolv, |f| f.call((&lower, &b)), check)
}

pub fn durbin(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.pick(3001, 6001, 27);
    // Such small correlations make a positive definite system.
    let r = shaped(trial, [n], |n| random(n, 1).cast::<f64>() / (2 * n) as f64)?;
    let check = |got: &Vector<f64>| {
        let (r, mut y, mut beta) = (r.as_slice()?, Vec::<f64>::new(), 1.0);
        for k in 0..n {
            let alpha = -(r[k] + y.iter().rev().zip(r).map(|(y, r)| y * r).sum::<f64>()) / beta;
            y = y.iter().zip(y.iter().rev()).map(|(a, b)| a + alpha * b).chain([alpha]).collect();
            beta *= 1.0 - alpha * alpha;
        }
        close(got, [n], Within::Absolute(1e-15), |at| y[at])
    };
    trial.run(classics::durbin, |f| f.call(&r), check)
}

pub fn doitgen(trial: &Trial) -> Outcome<Report> {
    let shape @ [_, _, n] = trial.scale.pick([501, 443, 161], [251, 223, 161], [5, 7, 19]);
    let (a, c) = (floats(trial, shape, 1, 0.0..1.0)?, floats(trial, [n, n], 2, 0.0..1.0)?);
    let (xs, cs) = (a.as_slice()?, c.as_slice()?);
    let want = |at: usize| {
        (0..n).map(|s| f64::from(xs[at / n * n + s]) * f64::from(cs[s * n + at % n])).sum()
    };
    let check = |got: &_| sampled(got, shape, Within::Relative(2e-6), want);
    trial.run(classics::doitgen, |f| f.call((&a, &c)), check)
}

pub fn syrk(trial: &Trial) -> Outcome<Report> {
    let [n, depth] = trial.scale.pick([4001, 501], [2001, 401], [23, 17]);
    let (a, c) = (floats(trial, [n, depth], 1, 0.0..1.0)?, floats(trial, [n, n], 2, 0.0..1.0)?);
    let (xs, cs) = (a.as_slice()?, c.as_slice()?);
    let want = |at: usize| {
        let [i, j] =
            [at / n, at % n].map(|row| xs[row * depth..][..depth].iter().map(|&x| f64::from(x)));
        let product: f64 = i.zip(j).map(|(a, b)| a * b).sum();
        if at % n <= at / n { 1.5 * product + 1.2 * f64::from(cs[at]) } else { cs[at].into() }
    };
    let check = |got: &_| sampled(got, [n, n], Within::Relative(4e-6), want);
    trial.run(classics::syrk, |f| f.call((&a, &c)), check)
}

pub fn backprop(trial: &Trial) -> Outcome<Report> {
    let shape @ [n, units] = [trial.scale.pick(4_000_001, 2_000_001, 301), 17];
    let (input, errors) = (floats(trial, [n], 1, 0.0..1.0)?, floats(trial, [units], 2, 0.0..1.0)?);
    let (weights, change) =
        (floats(trial, shape, 3, 0.0..1.0)?, floats(trial, shape, 4, 0.0..1.0)?);
    let check = |got: &(Matrix<f32>, Matrix<f32>)| {
        let (xs, es, ws, cs) =
            (input.as_slice()?, errors.as_slice()?, weights.as_slice()?, change.as_slice()?);
        let deltas = Vec::from_iter((0..units).map(|j| {
            let sum = total(n, |i| f64::from(xs[i]) * f64::from(ws[i * units + j]));
            let hidden = 1.0 / (1.0 + (-sum / n as f64).exp());
            hidden * (1.0 - hidden) * f64::from(es[j])
        }));
        let step =
            |at: usize| 0.3 * (deltas[at % units] * f64::from(xs[at / units]) + f64::from(cs[at]));
        close(&got.0, shape, Within::Absolute(5e-7), |at| f64::from(ws[at]) + step(at))?;
        close(&got.1, shape, Within::Absolute(5e-7), step)
    };
    trial.run(classics::backprop, |f| f.call((&input, &weights, &change, &errors)), check)
}
