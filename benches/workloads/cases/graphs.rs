//! Sets up and checks the ordinary programs that scatter, or follow the edges of a graph.

use std::collections::VecDeque;

use accel::*;

use super::{below, floats, offset, offsets, random_below, uniform_integers};
use crate::check::{Within, close, equal, sampled};
use crate::measure::Outcome;
use crate::programs::graphs::{self, GRID};
use crate::programs::{M, V};
use crate::trial::{Report, Trial};

pub fn embedding_grad(trial: &Trial) -> Outcome<Report> {
    let [tokens, words, width] =
        trial.scale.pick([1 << 17, 50257, 768], [1 << 15, 12577, 768], [60, 21, 16]);
    let (grads, ids) = (
        floats(trial, [tokens, width], 1, -1.0..1.0)?,
        trial.input(uniform_integers(tokens, words))?,
    );
    let check = |got: &Matrix<f32>| {
        let (grads, mut rows) = (grads.as_slice()?, vec![Vec::new(); words]);
        ids.as_slice()?.iter().enumerate().for_each(|(token, &id)| rows[id as usize].push(token));
        close(got, [words, width], Within::Absolute(1e-5), |at| {
            rows[at / width].iter().map(|token| f64::from(grads[token * width + at % width])).sum()
        })
    };
    trial.run(graphs::embedding_grad, |f| f.call((&grads, &ids, words as i64)), check)
}

pub fn deposit(trial: &Trial) -> Outcome<Report> {
    let (particles, side) = ([trial.scale.len(1 << 25)], GRID as usize);
    let (x, y) = (
        floats(trial, particles, 1, 0.0..GRID as f32)?,
        floats(trial, particles, 2, 0.0..GRID as f32)?,
    );
    let charge = floats(trial, particles, 3, 0.0..1.0)?;
    let check = |got: &Matrix<f32>| {
        let mut want = vec![0.0; side * side];
        for ((&x, &y), &charge) in x.as_slice()?.iter().zip(y.as_slice()?).zip(charge.as_slice()?) {
            let shares = |at: f32| {
                let (cell, part) = (at as usize, f64::from(at.fract()));
                [(cell % side, 1.0 - part), ((cell + 1) % side, part)]
            };
            for ((row, a), (column, b)) in
                shares(y).into_iter().flat_map(|a| shares(x).map(|b| (a, b)))
            {
                want[row * side + column] += f64::from(charge) * a * b;
            }
        }
        close(got, [side; 2], Within::Both { absolute: 1e-6, relative: 1e-5 }, |at| want[at])
    };
    trial.run(graphs::deposit, |f| f.call((&x, &y, &charge)), check)
}

pub fn bincount(trial: &Trial) -> Outcome<Report> {
    let (len, bins) = (trial.scale.len(1 << 27), trial.scale.len(1 << 22));
    let keys = trial.input(uniform_integers(len, bins))?;
    let check = |got: &Vector<i64>| {
        let mut want = vec![0; bins];
        keys.as_slice()?.iter().for_each(|&key| want[key as usize] += 1);
        equal(got, [bins], |at| want[at])
    };
    trial.run(graphs::bincount, |f| f.call((&keys, bins as i64)), check)
}

/// The offsets and the columns of `n` rows of 1 to 31 entries, with rising random columns.
pub fn sparse_rows(trial: &Trial, n: usize) -> Result<(Vector<i32>, Vector<i32>)> {
    let start = |row| offset(row, 16 * n, 16);
    let columns: V<i64> = iota(16 * n).map(|entry| {
        let row = entry / 16 - entry.lt(start(entry / 16)).cast::<i64>();
        let band = n as i64 / (start(row + 1) - start(row));
        (entry - start(row)) * band + random_below(entry, band, 6)
    });
    Ok((trial.input(offsets(16 * n, 16))?, trial.input(columns.cast())?))
}

pub fn entries(offsets: &[i32], row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

pub fn bfs(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.len(1 << 22);
    let (offsets, targets) = sparse_rows(trial, n)?;
    let check = |got: &Vector<i32>| {
        let (mut want, mut queue) = (vec![-1; n], VecDeque::from([0]));
        want[0] = 0;
        while let Some(from) = queue.pop_front() {
            for &to in &targets.as_slice()?[entries(offsets.as_slice()?, from)] {
                if want[to as usize] < 0 {
                    want[to as usize] = want[from] + 1;
                    queue.push_back(to as usize);
                }
            }
        }
        equal(got, [n], |at| want[at])
    };
    trial.run(graphs::bfs, |f| f.call((&offsets, &targets)), check)
}

pub fn components(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.len(1 << 22);
    let (us, vs) = (
        trial.input(below(2 * n, n, 1).cast::<i32>())?,
        trial.input(below(2 * n, n, 2).cast::<i32>())?,
    );
    let check = |got: &Vector<i32>| {
        // Union-find, in which a parent is never above its child.
        let mut parents = Vec::from_iter(0..n);
        for (&u, &v) in us.as_slice()?.iter().zip(vs.as_slice()?) {
            let [a, b] = [u as usize, v as usize].map(|mut at| {
                while parents[at] != at {
                    (parents[at], at) = (parents[parents[at]], parents[at]);
                }
                at
            });
            parents[a.max(b)] = a.min(b);
        }
        (0..n).for_each(|at| parents[at] = parents[parents[at]]);
        equal(got, [n], |at| parents[at] as i32)
    };
    trial.run(graphs::components, |f| f.call((&us, &vs, n as i64)), check)
}

pub fn spmm_seg(trial: &Trial) -> Outcome<Report> {
    spmm_by(trial, graphs::spmm_seg)
}

pub fn spmm_by(trial: &Trial, program: fn(V<i32>, V<i32>, V, M) -> M) -> Outcome<Report> {
    const WIDTH: usize = 64;
    let n = trial.scale.pick(1 << 20, 1 << 18, 40);
    let (offsets, columns) = sparse_rows(trial, n)?;
    let (values, dense) =
        (floats(trial, [16 * n], 1, 0.0..1.0)?, floats(trial, [n, WIDTH], 2, 0.0..1.0)?);
    let check = |got: &Matrix<f32>| {
        let (offsets, columns) = (offsets.as_slice()?, columns.as_slice()?);
        let (values, dense) = (values.as_slice()?, dense.as_slice()?);
        sampled(got, [n, WIDTH], Within::Relative(2e-6), |at| {
            let term = |k: usize| {
                f64::from(values[k]) * f64::from(dense[columns[k] as usize * WIDTH + at % WIDTH])
            };
            entries(offsets, at / WIDTH).map(term).sum()
        })
    };
    trial.run(program, |f| f.call((&offsets, &columns, &values, &dense)), check)
}
