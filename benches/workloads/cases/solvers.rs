//! Sets up and checks the ordinary programs that solve linear systems or price options.

use accel::*;

use super::{floats, random, random_at, shaped};
use crate::check::{Within, close, each, elements, sample};
use crate::measure::Outcome;
use crate::programs::{M, S, T3, V, dense, simulations};
use crate::trial::{Report, Trial};

/// Runs a solver of tridiagonal systems that lie along `axis`, and checks it against the Thomas
/// algorithm.
fn banded(
    trial: &Trial,
    program: fn(M, M, M, M) -> M,
    shape: [usize; 2],
    axis: usize,
) -> Outcome<Report> {
    // The diagonals dominate, so errors die away along a system. Its unknowns are under 2.
    const WITHIN: Within = Within::Absolute(2e-6);
    let band = |stream, range| floats(trial, shape, stream, range);
    let (below, diagonal) = (band(1, -1.0..0.0)?, band(2, 2.5..3.5)?);
    let (above, right) = (band(3, -1.0..0.0)?, band(4, 0.0..1.0)?);
    let bands = [below.as_slice()?, diagonal.as_slice()?, above.as_slice()?, right.as_slice()?];
    let check = |got: &Matrix<f32>| {
        let (got, strides) = (elements(got, shape)?, [shape[1], 1]);
        each(shape[1 - axis], |system| {
            let (mut rows, mut c, mut d, mut x) = (Vec::new(), 0.0, 0.0, 0.0);
            for at in (0..shape[axis]).map(|i| system * strides[1 - axis] + i * strides[axis]) {
                let [below, diagonal, above, right] = bands.map(|band| f64::from(band[at]));
                let pivot = diagonal - below * c;
                (c, d) = (above / pivot, (right - below * d) / pivot);
                rows.push((at, c, d));
            }
            rows.into_iter().rev().try_for_each(|(at, c, d)| {
                x = d - c * x;
                WITHIN.check(at, got[at], x)
            })
        })
    };
    trial.run(program, |f| f.call((&below, &diagonal, &above, &right)), check)
}

pub fn tridiagonal(trial: &Trial) -> Outcome<Report> {
    let shape = trial.scale.pick([256, 65536], [256, 65536], [24, 50]);
    banded(trial, simulations::tridiagonal, shape, 0)
}

pub fn tridiagonal_scan(trial: &Trial) -> Outcome<Report> {
    banded_rows(trial, simulations::tridiagonal_scan)
}

pub fn banded_rows(trial: &Trial, program: fn(M, M, M, M) -> M) -> Outcome<Report> {
    let shape = trial.scale.pick([65536, 256], [16384, 256], [20, 72]);
    banded(trial, program, shape, 1)
}

pub fn batched_cholesky(trial: &Trial) -> Outcome<Report> {
    cholesky_by(trial, simulations::batched_cholesky)
}

pub fn cholesky_by(trial: &Trial, program: fn(T3) -> T3) -> Outcome<Report> {
    // A diagonal element is near 16 and is rounded up to 15 times, before its root is taken.
    const WITHIN: Within = Within::Absolute(3e-6);
    const N: usize = 16;
    let shape = [trial.scale.pick(1 << 17, 1 << 14, 5), N, N];
    // The matrices are symmetric and their diagonals dominate, so they are positive definite.
    let element = |[m, i, j]: [Exp<i64>; 3]| {
        let n = N as i64;
        random_at((m * n + i.min(j)) * n + i.max(j), 1) + N as f32 * i.eq(j).cast::<f32>()
    };
    let a = trial.input(generate(shape, element))?;
    let xs = a.as_slice()?;
    let check = |got: &Array<f32, Dim3>| {
        let got = elements(got, shape)?;
        each(shape[0], |matrix| {
            let mut factor = [[0.0; N]; N];
            (matrix * N * N..).take(N * N).try_for_each(|at| {
                let (i, j) = (at / N % N, at % N);
                if j <= i {
                    let known: f64 = (0..j).map(|k| factor[i][k] * factor[j][k]).sum();
                    let rest = f64::from(xs[at]) - known;
                    factor[i][j] = if i == j { rest.sqrt() } else { rest / factor[j][j] };
                }
                WITHIN.check(at, got[at], factor[i][j])
            })
        })
    };
    trial.run(program, |f| f.call(&a), check)
}

pub fn cg(trial: &Trial) -> Outcome<Report> {
    // The reference groups its sums otherwise, and a hundred iterations amplify that.
    const WITHIN: Within = Within::Both { absolute: 1e-7, relative: 1e-9 };
    // A smaller grid would converge, and then divide zero by zero.
    let side = trial.scale.pick(1024, 512, 32);
    let b = shaped(trial, [side; 2], |n| random(n, 1).cast::<f64>())?;
    let check = |got: &Matrix<f64>| {
        let dot = |xs: &[f64], ys: &[f64]| xs.iter().zip(ys).map(|(x, y)| x * y).sum::<f64>();
        let (mut x, mut r, mut p) = (vec![0.0; b.len()], b.to_vec()?, b.to_vec()?);
        let (mut ap, mut rr) = (x.clone(), dot(&r, &r));
        for _ in 0..100 {
            for (row, out) in ap.chunks_mut(side).enumerate() {
                let at = |y: usize, x: usize| if y.max(x) < side { p[y * side + x] } else { 0.0 };
                for (x, out) in out.iter_mut().enumerate() {
                    let before = at(row.wrapping_sub(1), x) + at(row, x.wrapping_sub(1));
                    *out = 4.0 * at(row, x) - before - at(row + 1, x) - at(row, x + 1);
                }
            }
            let alpha = rr / dot(&p, &ap);
            x.iter_mut().zip(&p).for_each(|(x, p)| *x += alpha * p);
            r.iter_mut().zip(&ap).for_each(|(r, ap)| *r -= alpha * ap);
            let previous = std::mem::replace(&mut rr, dot(&r, &r));
            p.iter_mut().zip(&r).for_each(|(p, r)| *p = r + rr / previous * *p);
        }
        close(got, [side; 2], WITHIN, |at| x[at])
    };
    trial.run(simulations::cg, |f| f.call(&b), check)
}

pub fn binomial(trial: &Trial) -> Outcome<Report> {
    binomial_by(trial, simulations::binomial)
}

pub fn binomial_by(trial: &Trial, program: fn(V, V, V, S<i64>) -> V) -> Outcome<Report> {
    let [n, steps] = trial.scale.pick([4096, 1024], [256, 1024], [6, 40]);
    // The two weights are rounded once, so every step repeats their error, on prices of up to 30.
    let within = Within::Absolute(1e-5 * steps as f64);
    let (price, strike) = (floats(trial, [n], 1, 5.0..30.0)?, floats(trial, [n], 2, 1.0..40.0)?);
    let years = floats(trial, [n], 3, 0.25..2.0)?;
    let inputs = [price.as_slice()?, strike.as_slice()?, years.as_slice()?];
    let check = |got: &Vector<f32>| {
        let got = elements(got, [n])?;
        sample(n, 512, |at| {
            let [price, strike, years] = inputs.map(|input| f64::from(input[at]));
            let dt = years / steps as f64;
            let (jump, growth) = (0.3 * dt.sqrt(), (0.02 * dt).exp());
            let p = (growth - (-jump).exp()) / (2.0 * jump.sinh());
            let leaf = |j: usize| price * (jump * (2.0 * j as f64 - steps as f64)).exp() - strike;
            let mut values = Vec::from_iter((0..=steps).map(|j| leaf(j).max(0.0)));
            while values.len() > 1 {
                values =
                    values.windows(2).map(|v| (p * v[1] + (1.0 - p) * v[0]) / growth).collect();
            }
            within.check(at, got[at], values[0])
        })
    };
    trial.run(program, |f| f.call((&price, &strike, &years, steps as i64)), check)
}

pub fn monte_carlo(trial: &Trial) -> Outcome<Report> {
    let paths: i64 = trial.scale.pick(1 << 28, 1 << 22, 1 << 13);
    // The payoff's moments, by the rectangle rule over ten standard deviations each way.
    let moment = |power: i32| {
        let term = |z: f64| {
            let payoff = (100.0 * (0.2 * z + 0.03).exp() - 100.0).max(0.0);
            payoff.powi(power) * (-0.5 * z * z).exp() / std::f64::consts::TAU.sqrt()
        };
        (-10_000..10_000).map(|k| 1e-3 * term(1e-3 * f64::from(k))).sum::<f64>()
    };
    let check = |got: &Scalar<f32>| {
        let standard_error = ((moment(2) - moment(1).powi(2)) / paths as f64).sqrt();
        Within::Absolute(4.0 * standard_error).check(0, got.item()?, moment(1))
    };
    trial.run(dense::monte_carlo, |f| f.call((1u64, paths)), check)
}
