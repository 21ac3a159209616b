//! Sets up and checks the nested programs. One that has a flat twin shares its inputs and its check.

use accel::*;

use super::graphs::{entries, sparse_rows};
use super::{below, floats, graphs, layers, offsets, random, random_at, shaped, solvers};
use crate::check::{SEQUENTIAL_SUM, Within, close, elements, equal, same, sample};
use crate::measure::Outcome;
use crate::programs::{self, V, nested};
use crate::trial::{Report, Trial};

pub fn layer_norm(trial: &Trial) -> Outcome<Report> {
    layers::layer_norm_by(trial, nested::layer_norm)
}

pub fn batch_norm(trial: &Trial) -> Outcome<Report> {
    layers::batch_norm_by(trial, nested::batch_norm)
}

pub fn attention(trial: &Trial) -> Outcome<Report> {
    layers::attention_by(trial, nested::attention)
}

pub fn spmm(trial: &Trial) -> Outcome<Report> {
    graphs::spmm_by(trial, nested::spmm)
}

pub fn thomas(trial: &Trial) -> Outcome<Report> {
    solvers::banded_rows(trial, nested::thomas)
}

pub fn cholesky(trial: &Trial) -> Outcome<Report> {
    solvers::cholesky_by(trial, nested::cholesky)
}

pub fn binomial(trial: &Trial) -> Outcome<Report> {
    solvers::binomial_by(trial, nested::binomial)
}

pub fn nearest(trial: &Trial) -> Outcome<Report> {
    let [n, count] = trial.scale.pick([1 << 20, 1024], [1 << 18, 1024], [70, 33]);
    let (houses, towns) =
        (floats(trial, [n], 1, 0.0..1000.0)?, floats(trial, [count], 2, 0.0..1000.0)?);
    let check = |got: &Vector<i64>| {
        let (houses, towns) = (houses.as_slice()?, towns.as_slice()?);
        equal(got, [n], |at| {
            let distance = |town: usize| (towns[town] - houses[at]).abs();
            (0..count).min_by(|&a, &b| distance(a).total_cmp(&distance(b))).map_or(-1, |k| k as i64)
        })
    };
    trial.run(nested::nearest, |f| f.call((&houses, &towns)), check)
}

fn spmv_by(trial: &Trial, program: fn(V<i32>, V<i32>, V, V) -> V) -> Outcome<Report> {
    let n = trial.scale.len(1 << 22);
    let (offsets, columns) = sparse_rows(trial, n)?;
    let (values, x) = (trial.input(random(16 * n, 1))?, trial.input(random(n, 2))?);
    let check = |got: &Vector<f32>| {
        let (offsets, columns) = (offsets.as_slice()?, columns.as_slice()?);
        let (values, xs) = (values.as_slice()?, x.as_slice()?);
        let term = |k: usize| f64::from(values[k]) * f64::from(xs[columns[k] as usize]);
        close(got, [n], SEQUENTIAL_SUM, |row| entries(offsets, row).map(term).sum())
    };
    trial.run(program, |f| f.call((&offsets, &columns, &values, &x)), check)
}

pub fn spmv(trial: &Trial) -> Outcome<Report> {
    spmv_by(trial, nested::spmv)
}

pub fn flat_spmv(trial: &Trial) -> Outcome<Report> {
    spmv_by(trial, programs::spmv)
}

fn levenshtein(a: &[u8], b: &[u8]) -> i32 {
    let mut row = Vec::from_iter(0..=b.len() as i32);
    for letter in a {
        let mut corner = row[0];
        row[0] += 1;
        for (k, other) in b.iter().enumerate() {
            let best = (corner + i32::from(letter != other)).min(row[k].min(row[k + 1]) + 1);
            corner = std::mem::replace(&mut row[k + 1], best);
        }
    }
    row[b.len()]
}

pub fn edit_distance(trial: &Trial) -> Outcome<Report> {
    let shape @ [n, len] = trial.scale.pick([1 << 16, 128], [1 << 12, 128], [5, 20]);
    let letters = |stream| shaped(trial, shape, |count| below(count, 4, stream).cast::<u8>());
    let (left, right) = (letters(1)?, letters(2)?);
    let check = |got: &Vector<i32>| {
        let (left, right) = (left.as_slice()?, right.as_slice()?);
        equal(got, [n], |at| levenshtein(&left[at * len..][..len], &right[at * len..][..len]))
    };
    trial.run(nested::edit_distance, |f| f.call((&left, &right)), check)
}

pub fn small_cg(trial: &Trial) -> Outcome<Report> {
    // The program stops at 1e-5 of a right side whose length is under 8, by a residual that drifts.
    const RESIDUAL: Within = Within::Absolute(1e-4);
    let [n, side] = trial.scale.pick([1 << 14, 64], [1 << 11, 64], [6, 12]);
    // The other entries move an eigenvalue by under 5, so the matrices are positive definite. Their
    // diagonals differ, and so do their numbers of iterations.
    let element = |[m, i, j]: [Exp<i64>; 3]| {
        let other = random_at((m * side as i64 + i.min(j)) * side as i64 + i.max(j), 1) - 0.5;
        select(i.eq(j), random_at(m, 2) * 18.0 + 6.0, other)
    };
    let matrices = trial.input(generate([n, side, side], element))?;
    let rights = floats(trial, [n, side], 3, 0.0..1.0)?;
    let check = |got: &Matrix<f32>| {
        let (matrices, rights, got) =
            (matrices.as_slice()?, rights.as_slice()?, elements(got, [n, side])?);
        sample(n * side, 1 << 18, |row| {
            let terms = matrices[row * side..][..side].iter().zip(&got[row / side * side..]);
            let product: f64 = terms.map(|(&a, &x)| f64::from(a) * f64::from(x)).sum();
            RESIDUAL.check(row, product, rights[row].into())
        })
    };
    trial.run(nested::small_cg, |f| f.call((&matrices, &rights)), check)
}

pub fn group_median(trial: &Trial) -> Outcome<Report> {
    let n = trial.scale.len(1 << 26);
    let (offsets, values) = (trial.input(offsets(n, 64))?, trial.input(random(n, 1))?);
    let check = |got: &Vector<f32>| {
        let (offsets, values, got) =
            (offsets.as_slice()?, values.as_slice()?, elements(got, [n / 64])?);
        sample(got.len(), 1 << 18, |segment| {
            let mut own = values[entries(offsets, segment)].to_vec();
            own.sort_by(f32::total_cmp);
            same("a median", got[segment], (own[(own.len() - 1) / 2] + own[own.len() / 2]) / 2.0)
        })
    };
    trial.run(nested::group_median, |f| f.call((&offsets, &values)), check)
}
