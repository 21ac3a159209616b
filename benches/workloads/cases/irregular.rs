//! Sets up and checks the workloads whose data decides where they read or write.

use accel::{Vector, zip};

use super::{N, random};
use crate::check::{SEQUENTIAL_SUM, Within, close, equal, in_parts, same};
use crate::measure::Outcome;
use crate::programs::{self, V};
use crate::trial::{Report, Trial};

const BINS: usize = 256;
const CENTRES: usize = 16;

fn bins(trial: &Trial, values: V) -> Outcome<Report> {
    let x = trial.input(values)?;
    let xs = x.as_slice()?;
    let check = |got: &Vector<i64>| {
        let parts = in_parts(xs.len(), |part| {
            let mut counts = [0; BINS];
            xs[part].iter().for_each(|&x| counts[(f64::from(x) * BINS as f64) as usize] += 1);
            counts
        });
        equal(got, [BINS], |bin| parts.iter().map(|counts| counts[bin]).sum())
    };
    trial.run(programs::bins, |f| f.call(&x), check)
}

pub fn histogram(trial: &Trial) -> Outcome<Report> {
    bins(trial, random(trial.scale.len(N), 1))
}

pub fn histogram_skewed(trial: &Trial) -> Outcome<Report> {
    bins(trial, random(trial.scale.len(N), 1).map(|x| x.powi(16)))
}

/// The index of the first nearest centre. It is computed in `f32`, so that near ties are resolved
/// as in the program.
fn nearest((x, y): (f32, f32), centres: &[(f32, f32)]) -> usize {
    let distances = centres.iter().map(|&(cx, cy)| (x - cx) * (x - cx) + (y - cy) * (y - cy));
    let closer = |best: (usize, f32), next: (usize, f32)| if next.1 < best.1 { next } else { best };
    distances.enumerate().fold((0, f32::INFINITY), closer).0
}

pub fn kmeans(trial: &Trial) -> Outcome<Report> {
    // A scatter promises no grouping of its sums. Adding 2^16 partial sums sequentially has a
    // standard deviation of 5e-6. Adding all of a centre's 2^22 points sequentially is too
    // inaccurate to pass.
    const WITHIN: Within = Within::Relative(5e-5);
    let n = trial.scale.len(N / 4);
    let points = trial.input(zip(random(n, 1), random(n, 2)))?;
    let centres = trial.input(zip(random(CENTRES, 3), random(CENTRES, 4)))?;
    let check = |got: &Vector<(f32, f32)>| {
        same("the shape", got.shape(), [CENTRES])?;
        let (points, centres) = (points.to_vec()?, centres.to_vec()?);
        let parts = in_parts(n, |part| {
            let mut sums = [[0.0; 3]; CENTRES];
            for &(x, y) in &points[part] {
                let sum = &mut sums[nearest((x, y), &centres)];
                *sum = [sum[0] + f64::from(x), sum[1] + f64::from(y), sum[2] + 1.0];
            }
            sums
        });
        got.to_vec()?.into_iter().enumerate().try_for_each(|(at, (x, y))| {
            let sum = |field: usize| parts.iter().map(|sums| sums[at][field]).sum::<f64>();
            WITHIN.check(at, x, sum(0) / sum(2))?;
            WITHIN.check(at, y, sum(1) / sum(2))
        })
    };
    trial.run(programs::kmeans, |f| f.call((&points, &centres)), check)
}

/// The offsets and the columns of a square matrix. The lengths of its rows follow a power law, in a
/// shuffled order, and each row's entries lie at every third column from the diagonal on.
fn sparse_pattern(rows: usize) -> (Vec<i32>, Vec<i32>) {
    let (mut offsets, mut columns) = (vec![0], Vec::with_capacity(16 * rows));
    for row in 0..rows {
        let rank = row * 2_654_435_761 % rows;
        let length = (8.0 * (rows as f64 / (rank + 1) as f64).sqrt()) as usize;
        columns.extend((0..length).map(|k| ((row + 3 * k) % rows) as i32));
        offsets.push(columns.len() as i32);
    }
    (offsets, columns)
}

pub fn spmv(trial: &Trial) -> Outcome<Report> {
    let rows = trial.scale.len(1 << 22);
    let (offsets, columns) = sparse_pattern(rows);
    let (values, x) = (trial.input(random(columns.len(), 1))?, trial.input(random(rows, 2))?);
    let (offsets, columns) = (trial.place(offsets.into())?, trial.place(columns.into())?);
    let check = |got: &Vector<f32>| {
        let (offsets, columns) = (offsets.as_slice()?, columns.as_slice()?);
        let (values, xs) = (values.as_slice()?, x.as_slice()?);
        close(got, [rows], SEQUENTIAL_SUM, |row| {
            let entries = offsets[row] as usize..offsets[row + 1] as usize;
            entries.map(|k| f64::from(values[k]) * f64::from(xs[columns[k] as usize])).sum()
        })
    };
    trial.run(programs::spmv, |f| f.call((&offsets, &columns, &values, &x)), check)
}
