//! Sets up and checks the ordinary programs that apply a stencil again and again. Each reference
//! takes the same steps over the whole grid, a row at a time on all cores.

use accel::*;
use rayon::prelude::*;

use super::{floats, random, random_at, shaped, uniform_integers};
use crate::check::{Within, close, each, equal, same};
use crate::measure::Outcome;
use crate::programs::simulations::{self, EX, EY, WEIGHT};
use crate::trial::{Report, Trial};

fn widened(xs: &[f32]) -> Vec<f64> {
    xs.par_iter().map(|&x| f64::from(x)).collect()
}

/// Writes one row of a symmetric stencil on a cube that is zero outside. `weights[r]` weighs each
/// of the six neighbours at distance `r`, or the centre.
fn star(out: &mut [f64], cube: &[f64], row: usize, weights: &[f64]) {
    let side = out.len();
    let line = |row: usize| &cube[row * side..][..side];
    out.iter_mut().zip(line(row)).for_each(|(sum, x)| *sum = weights[0] * x);
    for (r, weight) in weights.iter().enumerate().skip(1) {
        let add = |out: &mut [f64], xs: &[f64]| {
            out.iter_mut().zip(xs).for_each(|(sum, x)| *sum += weight * x);
        };
        add(&mut out[r..], line(row));
        add(out, &line(row)[r..]);
        for (at, stride) in [(row % side, 1), (row / side, side)] {
            if at >= r {
                add(out, line(row - r * stride));
            }
            if at + r < side {
                add(out, line(row + r * stride));
            }
        }
    }
}

pub fn heat3d(trial: &Trial) -> Outcome<Report> {
    // The reference adds in another order.
    const WITHIN: Within = Within::Absolute(1e-14);
    let side = trial.scale.pick(384, 160, 11);
    let u = shaped(trial, [side; 3], |n| random(n, 1).cast::<f64>())?;
    let check = |got: &Array<f64, Dim3>| {
        let (mut now, mut next) = (u.to_vec()?, vec![0.0; u.len()]);
        for _ in 0..20 {
            let rows = next.par_chunks_mut(side).enumerate();
            rows.for_each(|(row, out)| star(out, &now, row, &[0.25, 0.125]));
            std::mem::swap(&mut now, &mut next);
        }
        close(got, [side; 3], WITHIN, |at| now[at])
    };
    trial.run(simulations::heat3d, |f| f.call(&u), check)
}

pub fn wave3d(trial: &Trial) -> Outcome<Report> {
    // Nothing damps the error of a step, which is about 5e-7, and later steps amplify it.
    const WITHIN: Within = Within::Absolute(2e-5);
    const WEIGHTS: [f32; 5] = [3.0 * -2.847222, 1.6, -0.2, 0.025396825, -0.0017857143];
    let side = trial.scale.pick(384, 192, 11);
    let cube = |stream, range| floats(trial, [side; 3], stream, range);
    let (first, second, speed) = (cube(1, 0.0..1.0)?, cube(2, 0.0..1.0)?, cube(3, 0.02..0.07)?);
    let check = |got: &Array<f32, Dim3>| {
        let (mut before, mut now) = (widened(first.as_slice()?), widened(second.as_slice()?));
        let speeds = speed.as_slice()?;
        for _ in 0..10 {
            before.par_chunks_mut(side).enumerate().for_each(|(row, out)| {
                let mut laplacians = vec![0.0; side];
                star(&mut laplacians, &now, row, &WEIGHTS.map(f64::from));
                for ((x, laplacian), at) in out.iter_mut().zip(laplacians).zip(row * side..) {
                    *x = 2.0 * now[at] - *x + f64::from(speeds[at]) * laplacian;
                }
            });
            std::mem::swap(&mut before, &mut now);
        }
        close(got, [side; 3], WITHIN, |at| now[at])
    };
    trial.run(simulations::wave3d, |f| f.call((&first, &second, &speed)), check)
}

fn collide(f: &mut [f64; 9]) {
    let rho: f64 = f.iter().sum();
    let velocity = |e: [i32; 9]| (0..9).map(|q| f64::from(e[q]) * f[q]).sum::<f64>() / rho;
    let (ux, uy) = (velocity(EX), velocity(EY));
    for (q, f) in f.iter_mut().enumerate() {
        let eu = f64::from(EX[q]) * ux + f64::from(EY[q]) * uy;
        let shape = 1.0 + 3.0 * eu + 4.5 * eu * eu - 1.5 * (ux * ux + uy * uy);
        *f += 1.2 * (f64::from(WEIGHT[q]) * rho * shape - *f);
    }
}

/// The position `step` away from `at` on a ring.
fn wrapped(at: usize, step: i32, side: usize) -> usize {
    match at.checked_add_signed(step as isize) {
        None => side - 1,
        Some(at) if at == side => 0,
        Some(at) => at,
    }
}

pub fn lbm(trial: &Trial) -> Outcome<Report> {
    // A population is under 1, and each step adds a few roundings.
    const WITHIN: Within = Within::Absolute(2e-6);
    let side = trial.scale.pick(4096, 1024, 14);
    let populations = |at: Exp<i64>| -> [Exp<f32>; 9] {
        std::array::from_fn(|q| WEIGHT[q] * (1.0 + 0.5 * random_at(at * 9 + q as i64, 1)))
    };
    let cells = shaped(trial, [side; 2], |n| iota(n).map(populations))?;
    let check = |got: &Matrix<[f32; 9]>| {
        same("the shape", got.shape(), [side; 2])?;
        let mut now: Vec<_> = cells.to_vec()?.into_par_iter().map(|f| f.map(f64::from)).collect();
        let mut next = now.clone();
        for _ in 0..10 {
            now.par_iter_mut().for_each(collide);
            next.par_chunks_mut(side).enumerate().for_each(|(row, out)| {
                let rows = EY.map(|e| wrapped(row, -e, side) * side);
                for (x, f) in out.iter_mut().enumerate() {
                    *f = std::array::from_fn(|q| now[rows[q] + wrapped(x, -EX[q], side)][q]);
                }
            });
            std::mem::swap(&mut now, &mut next);
        }
        let got = got.to_vec()?;
        each(got.len(), |at| (0..9).try_for_each(|q| WITHIN.check(at, got[at][q], now[at][q])))
    };
    trial.run(simulations::lbm, |f| f.call(&cells), check)
}

pub fn life(trial: &Trial) -> Outcome<Report> {
    let side = trial.scale.pick(8192, 4096, 30);
    let board = shaped(trial, [side; 2], |n| random(n, 1).lt(0.375).cast::<u8>())?;
    let check = |got: &Matrix<u8>| {
        let (mut now, mut next) = (board.to_vec()?, vec![0; board.len()]);
        for _ in 0..50 {
            next.par_chunks_mut(side).enumerate().for_each(|(row, out)| {
                let [above, level, below] =
                    [-1, 0, 1].map(|step| &now[wrapped(row, step, side) * side..][..side]);
                let column = |x: usize| above[x] + level[x] + below[x];
                let mut sums = vec![column(side - 1)];
                sums.extend((0..side).map(column));
                sums.push(column(0));
                for ((cell, &old), three) in out.iter_mut().zip(level).zip(sums.windows(3)) {
                    let neighbours = three[0] + three[1] + three[2] - old;
                    *cell = u8::from((neighbours == 3) | (neighbours == 2) & (old == 1));
                }
            });
            std::mem::swap(&mut now, &mut next);
        }
        equal(got, [side; 2], |at| now[at])
    };
    trial.run(simulations::life, |f| f.call(&board), check)
}

pub fn pathfinder(trial: &Trial) -> Outcome<Report> {
    let shape @ [_, width] = trial.scale.pick([1000, 100_000], [1000, 100_000], [30, 200]);
    let wall = shaped(trial, shape, |n| uniform_integers(n, 10))?;
    let check = |got: &Vector<i32>| {
        let costs = wall.as_slice()?.chunks(width).fold(vec![0; width], |costs, row| {
            let least = |x: usize| {
                costs[x.saturating_sub(1)].min(costs[x]).min(costs[(x + 1).min(width - 1)])
            };
            (0..width).map(|x| row[x] + least(x)).collect()
        });
        equal(got, [width], |at| costs[at])
    };
    trial.run(simulations::pathfinder, |f| f.call(&wall), check)
}
