//! With rayon: the workloads on square grids.

use accel::Dim2;
use rayon::prelude::*;

use super::lanes::{fold, greater};
use super::race::{Race, agree};
use crate::measure::Outcome;

/// The rows that a thread takes at a time.
const BAND: usize = 64;

/// Each box passes through a buffer, so that both memories are met in runs.
pub fn transpose(race: &Race) -> Outcome<f64> {
    let (xs, side) = race.matrix()?;
    race.filling::<f32, Dim2>(|out| {
        out.par_chunks_mut(BAND * side).enumerate().for_each(|(k, out)| {
            let mut held = [[0.0; BAND]; BAND];
            for corner in (0..side).step_by(BAND) {
                for (j, line) in held.iter_mut().enumerate() {
                    line.copy_from_slice(&xs[(corner + j) * side + k * BAND..][..BAND]);
                }
                for i in 0..BAND {
                    let out = &mut out[i * side + corner..][..BAND];
                    out.iter_mut().zip(&held).for_each(|(out, line)| *out = line[i]);
                }
            }
        });
    })
}

fn row_of(xs: &[f32], side: usize, row: usize, step: isize) -> &[f32] {
    &xs[row.saturating_add_signed(step).min(side - 1) * side..][..side]
}

/// Writes `point` of the rows around each column: in a loop that vectorises, and clamped near the
/// ends.
#[inline(always)]
fn across<const ROWS: usize, const WIDTH: usize>(
    out: &mut [f32],
    rows: [&[f32]; ROWS],
    point: impl Fn(&[[f32; WIDTH]; ROWS]) -> f32,
) {
    let (side, reach) = (out.len(), WIDTH / 2);
    let inside = &mut out[reach..side - reach];
    let views: [[&[f32]; WIDTH]; ROWS] =
        rows.map(|row| std::array::from_fn(|k| &row[k..][..inside.len()]));
    for x in 0..inside.len() {
        inside[x] = point(&std::array::from_fn(|r| std::array::from_fn(|k| views[r][k][x])));
    }
    for x in (0..reach).chain(side - reach..side) {
        out[x] =
            point(&rows.map(|row| {
                std::array::from_fn(|k| row[(x + k).saturating_sub(reach).min(side - 1)])
            }));
    }
}

#[inline(never)]
fn smooth(out: &mut [f32], xs: &[f32], row: usize) {
    let rows = [-1, 0, 1].map(|step| row_of(xs, out.len(), row, step));
    across(out, rows, |w: &[[f32; 3]; 3]| 0.25 * (w[0][1] + w[2][1] + w[1][0] + w[1][2]));
}

pub fn jacobi(race: &Race) -> Outcome<f64> {
    let (xs, side) = race.matrix()?;
    race.filling::<f32, Dim2>(|out| {
        out.par_chunks_mut(side).enumerate().for_each(|(row, out)| smooth(out, xs, row))
    })
}

#[inline(always)]
fn gauss(w: [f32; 5]) -> f32 {
    (w[0] + w[4]).mul_add(0.0625, (w[1] + w[3]).mul_add(0.25, w[2] * 0.375))
}

#[inline(never)]
fn blur(out: &mut [f32], spare: &mut [f32], xs: &[f32], row: usize) {
    let rows = [-2, -1, 0, 1, 2].map(|step| row_of(xs, out.len(), row, step));
    across(spare, rows, |w: &[[f32; 1]; 5]| gauss(w.map(|[x]| x)));
    across(out, [spare], |[w]| gauss(*w));
}

#[inline(never)]
fn sobel(out: &mut [f32], rows: [&[f32]; 3]) {
    across(out, rows, |w: &[[f32; 3]; 3]| {
        let gx = (w[1][2] - w[1][0]).mul_add(2.0, (w[0][2] - w[0][0]) + (w[2][2] - w[2][0]));
        let gy = (w[2][1] - w[0][1]).mul_add(2.0, (w[2][0] - w[0][0]) + (w[2][2] - w[0][2]));
        gx.mul_add(gx, gy * gy).sqrt()
    });
}

/// One pass, with three blurred rows at hand.
pub fn edges(race: &Race) -> Outcome<f64> {
    let (xs, side) = race.matrix()?;
    race.filling::<f32, Dim2>(|out| {
        out.par_chunks_mut(BAND * side).enumerate().for_each(|(k, out)| {
            let (mut rows, mut spare) = ([(); 3].map(|()| vec![0.0; side]), vec![0.0; side]);
            blur(&mut rows[1], &mut spare, xs, (k * BAND).saturating_sub(1));
            blur(&mut rows[2], &mut spare, xs, k * BAND);
            for (row, out) in (k * BAND..).zip(out.chunks_mut(side)) {
                rows.rotate_left(1);
                blur(&mut rows[2], &mut spare, xs, (row + 1).min(side - 1));
                sobel(out, rows.each_ref().map(Vec::as_slice));
            }
        });
    })
}

fn step(next: &mut [f32], grid: &[f32], side: usize) -> f32 {
    let band = side.div_ceil(rayon::current_num_threads()).max(BAND / 2);
    let of = |(k, next): (usize, &mut [f32])| {
        let mut changes = vec![0.0; side];
        for (row, next) in (k * band..).zip(next.chunks_mut(side)) {
            smooth(next, grid, row);
            let pairs = next.iter().zip(&grid[row * side..]);
            changes
                .iter_mut()
                .zip(pairs)
                .for_each(|(most, (new, old))| *most = greater(*most, (new - old).abs()));
        }
        fold(&changes, 0.0, greater)
    };
    next.par_chunks_mut(band * side).enumerate().map(of).reduce(|| 0.0, greater)
}

pub fn relax(race: &Race) -> Outcome<f64> {
    let (xs, side) = race.matrix()?;
    let (time, [theirs, _]) = race.time([xs.to_vec(), xs.to_vec()], |[grid, next]| {
        grid.copy_from_slice(xs);
        // From inside the pool, a step wakes no thread outside it.
        rayon::scope(|_| {
            for _ in 0..1000 {
                let change = step(next, grid, side);
                std::mem::swap(grid, next);
                if change <= 1e-9 {
                    break;
                }
            }
        });
    })?;
    agree(&theirs, &race.ours::<f32, Dim2>()?).map(|()| time)
}
