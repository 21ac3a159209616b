//! Implements with rayon the workloads on square grids.

use accel::Dim2;
use rayon::prelude::*;

use super::peer_bench::{PeerBench, agree};
use super::simd::{fold, greater};
use crate::measure::Outcome;

/// The rows that a thread takes at a time.
const BLOCK_ROWS: usize = 64;

/// A tiled transpose. Each tile passes through a buffer, so that both the input and the output are
/// accessed contiguously.
pub fn transpose(bench: &PeerBench) -> Outcome<f64> {
    let (xs, side) = bench.matrix()?;
    bench.time_into_buffer::<f32, Dim2>(|out| {
        out.par_chunks_mut(BLOCK_ROWS * side).enumerate().for_each(|(k, out)| {
            let mut held = [[0.0; BLOCK_ROWS]; BLOCK_ROWS];
            for corner in (0..side).step_by(BLOCK_ROWS) {
                for (j, line) in held.iter_mut().enumerate() {
                    line.copy_from_slice(&xs[(corner + j) * side + k * BLOCK_ROWS..][..BLOCK_ROWS]);
                }
                for i in 0..BLOCK_ROWS {
                    let out = &mut out[i * side + corner..][..BLOCK_ROWS];
                    out.iter_mut().zip(&held).for_each(|(out, line)| *out = line[i]);
                }
            }
        });
    })
}

fn row_of(xs: &[f32], side: usize, row: usize, step: isize) -> &[f32] {
    &xs[row.saturating_add_signed(step).min(side - 1) * side..][..side]
}

/// Applies the stencil `point` at each column of `rows`. The interior runs in a loop that
/// vectorises, and the border clamps its reads.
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

pub fn jacobi(bench: &PeerBench) -> Outcome<f64> {
    let (xs, side) = bench.matrix()?;
    bench.time_into_buffer::<f32, Dim2>(|out| {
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

/// Makes one pass over memory, keeping the last three blurred rows in buffers.
pub fn edges(bench: &PeerBench) -> Outcome<f64> {
    let (xs, side) = bench.matrix()?;
    bench.time_into_buffer::<f32, Dim2>(|out| {
        out.par_chunks_mut(BLOCK_ROWS * side).enumerate().for_each(|(k, out)| {
            let (mut rows, mut spare) = ([(); 3].map(|()| vec![0.0; side]), vec![0.0; side]);
            blur(&mut rows[1], &mut spare, xs, (k * BLOCK_ROWS).saturating_sub(1));
            blur(&mut rows[2], &mut spare, xs, k * BLOCK_ROWS);
            for (row, out) in (k * BLOCK_ROWS..).zip(out.chunks_mut(side)) {
                rows.rotate_left(1);
                blur(&mut rows[2], &mut spare, xs, (row + 1).min(side - 1));
                sobel(out, rows.each_ref().map(Vec::as_slice));
            }
        });
    })
}

fn step(next: &mut [f32], grid: &[f32], side: usize) -> f32 {
    let block_rows = side.div_ceil(rayon::current_num_threads()).max(BLOCK_ROWS / 2);
    let of = |(k, next): (usize, &mut [f32])| {
        let mut changes = vec![0.0; side];
        for (row, next) in (k * block_rows..).zip(next.chunks_mut(side)) {
            smooth(next, grid, row);
            let pairs = next.iter().zip(&grid[row * side..]);
            changes
                .iter_mut()
                .zip(pairs)
                .for_each(|(most, (new, old))| *most = greater(*most, (new - old).abs()));
        }
        fold(&changes, 0.0, greater)
    };
    next.par_chunks_mut(block_rows * side).enumerate().map(of).reduce(|| 0.0, greater)
}

pub fn relax(bench: &PeerBench) -> Outcome<f64> {
    let (xs, side) = bench.matrix()?;
    let (time, [theirs, _]) = bench.time([xs.to_vec(), xs.to_vec()], |[grid, next]| {
        grid.copy_from_slice(xs);
        // The loop runs inside the pool, so that no step has to wake a thread outside it.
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
    agree(&theirs, &bench.ours::<f32, Dim2>()?).map(|()| time)
}
