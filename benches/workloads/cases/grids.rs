//! Sets up and checks the workloads on a square grid: the transpose and the stencils.

use accel::Matrix;

use super::{SIDE, matrix};
use crate::check::{Within, close, elements, equal, in_parts};
use crate::measure::Outcome;
use crate::programs;
use crate::trial::{Report, Trial};

/// The position `step` away from `at`, or the nearest one that exists.
fn clamped(at: usize, step: isize, side: usize) -> usize {
    at.saturating_add_signed(step).min(side - 1)
}

pub fn transpose(trial: &Trial) -> Outcome<Report> {
    let side = trial.scale.side(SIDE);
    let m = matrix(trial, [side, side])?;
    let xs = m.as_slice()?;
    let want = |at: usize| xs[at % side * side + at / side];
    trial.run(programs::transposed, |f| f.call(&m), |got| equal(got, [side, side], want))
}

/// The mean of the four neighbours.
fn mean<T: Copy + Into<f64>>(grid: &[T], side: usize, row: usize, column: usize) -> f64 {
    let at = |y, x| grid[clamped(row, y, side) * side + clamped(column, x, side)].into();
    0.25 * (at(-1, 0) + at(1, 0) + at(0, -1) + at(0, 1))
}

pub fn jacobi(trial: &Trial) -> Outcome<Report> {
    // Three additions each round a number under 4, and the sum is then divided by 4.
    const WITHIN: Within = Within::Absolute(1e-7);
    let side = trial.scale.side(SIDE);
    let m = matrix(trial, [side, side])?;
    let xs = m.as_slice()?;
    let want = |at: usize| mean(xs, side, at / side, at % side);
    trial.run(programs::jacobi, |f| f.call(&m), |got| close(got, [side, side], WITHIN, want))
}

/// One row of the blurred grid. The blurs along the two axes commute, so this needs no other row.
fn blurred(grid: &[f32], side: usize, row: usize) -> Vec<f64> {
    const GAUSS: [(isize, f64); 5] = [(-2, 0.0625), (-1, 0.25), (0, 0.375), (1, 0.25), (2, 0.0625)];
    let down = Vec::from_iter((0..side).map(|x| {
        let term = |&(d, g): &(isize, f64)| g * f64::from(grid[clamped(row, d, side) * side + x]);
        GAUSS.iter().map(term).sum::<f64>()
    }));
    (0..side).map(|x| GAUSS.iter().map(|&(d, g)| g * down[clamped(x, d, side)]).sum()).collect()
}

pub fn edges(trial: &Trial) -> Outcome<Report> {
    // Each blurred element may be off by 3e-7, and each of two gradients weighs eight of them.
    const WITHIN: Within = Within::Absolute(5e-6);
    let side = trial.scale.side(SIDE);
    let m = matrix(trial, [side, side])?;
    let xs = m.as_slice()?;
    let check = |got: &Matrix<f32>| {
        let got = elements(got, [side, side])?;
        let outcomes = in_parts(side, |range| {
            let beside = |row: usize, step: isize| blurred(xs, side, clamped(row, step, side));
            let mut rows = [Vec::new(), beside(range.start, -1), beside(range.start, 0)];
            for row in range {
                rows.rotate_left(1);
                rows[2] = beside(row, 1);
                let [above, level, below] = &rows;
                for x in 0..side {
                    let (left, right) = (clamped(x, -1, side), clamped(x, 1, side));
                    let down = |x: usize| above[x] + 2.0 * level[x] + below[x];
                    let across = |row: &[f64]| row[left] + 2.0 * row[x] + row[right];
                    let (gx, gy) = (down(right) - down(left), across(below) - across(above));
                    let at = row * side + x;
                    WITHIN.check(at, got[at], (gx * gx + gy * gy).sqrt())?;
                }
            }
            Ok(())
        });
        outcomes.into_iter().collect()
    };
    trial.run(programs::edges, |f| f.call(&m), check)
}

pub fn relax(trial: &Trial) -> Outcome<Report> {
    // A step adds a rounding error under 1e-7, and averaging damps earlier errors. On the full
    // grid, one step too many or too few is off by over 1e-3.
    const WITHIN: Within = Within::Absolute(1e-5);
    let side = trial.scale.side(512);
    let m = matrix(trial, [side, side])?;
    let check = |got: &Matrix<f32>| {
        let mut grid = Vec::from_iter(m.as_slice()?.iter().copied().map(f64::from));
        let mut next = grid.clone();
        for _ in 0..1000 {
            for (row, cells) in next.chunks_mut(side).enumerate() {
                cells
                    .iter_mut()
                    .enumerate()
                    .for_each(|(x, cell)| *cell = mean(&grid, side, row, x));
            }
            std::mem::swap(&mut grid, &mut next);
            if grid.iter().zip(&next).all(|(new, old)| (new - old).abs() <= 1e-9) {
                break;
            }
        }
        close(got, [side, side], WITHIN, |at| grid[at])
    };
    trial.run(programs::relax, |f| f.call(&m), check)
}
