//! Sets up and checks the workloads that fold a whole array, its rows or its columns.

use accel::{Matrix, Scalar, Vector, zip_with4};

use super::{N, SIDE, matrix, random};
use crate::check::{
    SEQUENTIAL_SUM, TREE_SUM, Within, close, each, elements, in_parts, same, total,
};
use crate::measure::Outcome;
use crate::programs;
use crate::trial::{Report, Trial};

fn dot_of(trial: &Trial, n: usize, is_read: bool) -> Outcome<Report> {
    let (x, y) = (trial.input(random(n, 1))?, trial.input(random(n, 2))?);
    let (xs, ys) = (x.as_slice()?, y.as_slice()?);
    let want = |_| total(n, |at| f64::from(xs[at]) * f64::from(ys[at]));
    trial.run(
        programs::dot,
        |f| {
            let sum = f.call((&x, &y))?;
            if is_read {
                sum.item()?;
            }
            Ok(sum)
        },
        |got| close(got, [], TREE_SUM, want),
    )
}

pub fn dot(trial: &Trial) -> Outcome<Report> {
    dot_of(trial, trial.scale.len(N), false)
}

pub fn tiny(trial: &Trial) -> Outcome<Report> {
    dot_of(trial, 1024, true)
}

pub fn stats(trial: &Trial) -> Outcome<Report> {
    type S = Scalar<f32>;
    let n = trial.scale.len(N);
    let x = trial.input(random(n, 1))?;
    let xs = x.as_slice()?;
    let extreme = |pick: fn(f32, f32) -> f32| {
        in_parts(n, |part| xs[part].iter().copied().reduce(pick)).into_iter().flatten().reduce(pick)
    };
    let check = |(least, greatest, sum, squares): &(S, S, S, S)| {
        same("the minimum", Some(least.item()?), extreme(f32::min))?;
        same("the maximum", Some(greatest.item()?), extreme(f32::max))?;
        TREE_SUM.check(2, sum.item()?, total(n, |at| f64::from(xs[at])))?;
        TREE_SUM.check(3, squares.item()?, total(n, |at| f64::from(xs[at]).powi(2)))
    };
    trial.run(programs::stats, |f| f.call(&x), check)
}

pub fn softmax(trial: &Trial) -> Outcome<Report> {
    // The error of a tree sum, plus 5 ulps for `exp` in both the numerator and the denominator.
    const WITHIN: Within = Within::Relative(5.5e-6);
    let shape @ [rows, width] = [65536, 4096].map(|full| trial.scale.side(full));
    let m = matrix(trial, shape)?;
    let xs = m.as_slice()?;
    let check = |got: &Matrix<f32>| {
        let got = elements(got, shape)?;
        each(rows, |row| {
            let places = row * width..(row + 1) * width;
            // The elements are under 1, so the maximum need not be taken off.
            let powers = Vec::from_iter(xs[places.clone()].iter().map(|&x| f64::from(x).exp()));
            let sum: f64 = powers.iter().sum();
            places.zip(powers).try_for_each(|(at, power)| WITHIN.check(at, got[at], power / sum))
        })
    };
    trial.run(programs::softmax, |f| f.call(&m), check)
}

fn sum_rows(trial: &Trial, shape @ [rows, width]: [usize; 2]) -> Outcome<Report> {
    let m = matrix(trial, shape)?;
    let xs = m.as_slice()?;
    let want = |row: usize| xs[row * width..][..width].iter().copied().map(f64::from).sum();
    trial.run(programs::sum_rows, |f| f.call(&m), |got| close(got, [rows], TREE_SUM, want))
}

pub fn sum_short_rows(trial: &Trial) -> Outcome<Report> {
    sum_rows(trial, [trial.scale.len(N / 16), 16])
}

pub fn sum_long_rows(trial: &Trial) -> Outcome<Report> {
    sum_rows(trial, [16, trial.scale.len(N / 16)])
}

pub fn sum_columns(trial: &Trial) -> Outcome<Report> {
    let side = trial.scale.side(SIDE);
    let m = matrix(trial, [side, side])?;
    let xs = m.as_slice()?;
    let check = |got: &Vector<f32>| {
        let partials = in_parts(side, |rows| {
            let mut sums = vec![0.0; side];
            for row in xs[rows.start * side..rows.end * side].chunks(side) {
                sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(x));
            }
            sums
        });
        close(got, [side], SEQUENTIAL_SUM, |column| partials.iter().map(|sums| sums[column]).sum())
    };
    trial.run(programs::sum_columns, |f| f.call(&m), check)
}

pub fn nbody(trial: &Trial) -> Outcome<Report> {
    // The forces cancel, so the tolerance is relative to the sum of their magnitudes. Adding 2^15
    // of them sequentially has a standard deviation of 3e-6, and each is off by 1e-6 from `rsqrt`
    // cubed.
    const RELATIVE_ERROR: f64 = 3e-5;
    let n = trial.scale.side(32768);
    let [x, y, z, mass] = [1, 2, 3, 4].map(|stream| random(n, stream));
    let input = trial.input(zip_with4(|x, y, z, mass| ([x, y, z], mass), x, y, z, mass))?;
    let check = |got: &Vector<[f32; 3]>| {
        same("the shape", got.shape(), [n])?;
        let (got, bodies) = (got.to_vec()?, input.to_vec()?);
        each(n, |at| {
            let (mut sum, mut size) = ([0.0; 3], [0.0; 3]);
            for &(q, mass) in &bodies {
                let d = [0, 1, 2].map(|k| f64::from(q[k]) - f64::from(bodies[at].0[k]));
                let square = d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + 0.01;
                let pull = f64::from(mass) / (square * square.sqrt());
                for k in 0..3 {
                    sum[k] += d[k] * pull;
                    size[k] += d[k].abs() * pull;
                }
            }
            (0..3).try_for_each(|k| {
                Within::Absolute(RELATIVE_ERROR * size[k]).check(at, got[at][k], sum[k])
            })
        })
    };
    trial.run(programs::nbody, |f| f.call(&input), check)
}
