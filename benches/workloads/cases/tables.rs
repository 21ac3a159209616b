//! Sets up and checks the ordinary programs that sort, select, group and join.

use std::collections::HashMap;

use accel::*;

use super::{below, between, floats, offsets, random, random_bits};
use crate::check::{Within, close, each, elements, equal, same, sample, sampled, total};
use crate::measure::Outcome;
use crate::programs::{V, tables};
use crate::trial::{Report, Trial};

/// The rows of a table.
fn rows(trial: &Trial) -> usize {
    trial.scale.len(1 << 26)
}

fn doubles(len: usize, stream: u64) -> V<f64> {
    random(len, stream).cast()
}

/// Distinct numbers under 2^30 give distinct keys of 62 bits.
fn sparse_key(number: Exp<i64>) -> Exp<i64> {
    ((random_bits(number, 7) >> 32).cast::<i64>() << 30) | number
}

pub fn top_k(trial: &Trial) -> Outcome<Report> {
    let shape @ [rows, len] = trial.scale.pick([1024, 50257], [256, 50257], [3, 400]);
    let xs = floats(trial, shape, 1, -1.0..1.0)?;
    let check = |(values, indices): &(Matrix<f32>, Matrix<i64>)| {
        let (xs, values, indices) =
            (xs.as_slice()?, elements(values, [rows, 50])?, elements(indices, [rows, 50])?);
        each(rows, |row| {
            let mut want = Vec::from_iter(xs[row * len..][..len].iter().copied().zip(0..));
            want.sort_by(|a, b| b.0.total_cmp(&a.0));
            let got = (50 * row..50 * (row + 1)).map(|at| (values[at], indices[at]));
            same("a row", &Vec::from_iter(got)[..], &want[..50])
        })
    };
    trial.run(tables::top_k, |f| f.call(&xs), check)
}

pub fn sort_rows(trial: &Trial) -> Outcome<Report> {
    let shape @ [rows, len] = [trial.scale.len(1 << 18), 256];
    let xs = floats(trial, shape, 1, -1.0..1.0)?;
    let check = |got: &Matrix<f32>| {
        let (xs, got) = (xs.as_slice()?, elements(got, shape)?);
        each(rows, |row| {
            let mut want = xs[row * len..][..len].to_vec();
            want.sort_by(f32::total_cmp);
            same("a row", &got[row * len..][..len], &want)
        })
    };
    trial.run(tables::sort_rows, |f| f.call(&xs), check)
}

pub fn median(trial: &Trial) -> Outcome<Report> {
    let xs = floats(trial, [trial.scale.len(1 << 27)], 1, 0.0..1.0)?;
    let check = |got: &Scalar<f32>| {
        let want = *xs.to_vec()?.select_nth_unstable_by((xs.len() - 1) / 2, f32::total_cmp).1;
        same("the median", got.item()?, want)
    };
    trial.run(tables::median, |f| f.call(&xs), check)
}

pub fn argsort_f32(trial: &Trial) -> Outcome<Report> {
    let xs = trial.input(between(rows(trial), 1, -0.5, 0.5))?;
    let check = |got: &Vector<i64>| {
        // Pairs that rise strictly have distinct indices, so these are a permutation.
        let (xs, got) = (xs.as_slice()?, elements(got, [xs.len()])?);
        let pair = |at: usize| (xs[got[at] as usize], got[at]);
        each(xs.len() - 1, |at| same("the order of two neighbours", pair(at) < pair(at + 1), true))
    };
    trial.run(tables::argsort_f32, |f| f.call(&xs), check)
}

pub fn sort_i64(trial: &Trial) -> Outcome<Report> {
    let xs = trial.input(iota(rows(trial)).map(|at| random_bits(at, 1).cast::<i64>() >> 1))?;
    let check = |got: &Vector<i64>| {
        let mut want = xs.to_vec()?;
        want.sort_unstable();
        equal(got, [want.len()], |at| want[at])
    };
    trial.run(tables::sort_i64, |f| f.call(&xs), check)
}

pub fn searchsorted(trial: &Trial) -> Outcome<Report> {
    let sorted = trial.input(below(rows(trial) / 4, 1 << 31, 1).cast::<i32>().sort())?;
    let xs = trial.input(below(rows(trial), 1 << 31, 2).cast::<i32>())?;
    let check = |got: &Vector<i64>| {
        let (sorted, xs, got) = (sorted.as_slice()?, xs.as_slice()?, elements(got, [xs.len()])?);
        sample(xs.len(), 1 << 22, |at| {
            same("a place", got[at], sorted.partition_point(|&own| own < xs[at]) as i64)
        })
    };
    trial.run(tables::searchsorted, |f| f.call((&sorted, &xs)), check)
}

pub fn group_by_sum(trial: &Trial) -> Outcome<Report> {
    let n = rows(trial);
    let (keys, values) =
        (trial.input(below(n, n / 64, 1).map(sparse_key))?, trial.input(doubles(n, 2))?);
    let check = |(distinct, sums): &(Vector<i64>, Vector<f64>)| {
        // The low bits of a key are its number.
        let mut groups = vec![None; n / 64];
        for (&key, value) in keys.as_slice()?.iter().zip(values.as_slice()?) {
            groups[key as usize % (1 << 30)].get_or_insert((key, 0.0)).1 += value;
        }
        let mut want = Vec::from_iter(groups.into_iter().flatten());
        want.sort_by_key(|group| group.0);
        equal(distinct, [want.len()], |at| want[at].0)?;
        close(sums, [want.len()], Within::Relative(1e-13), |at| want[at].1)
    };
    trial.run(tables::group_by_sum, |f| f.call((&keys, &values)), check)
}

pub fn join(trial: &Trial) -> Outcome<Report> {
    let n = rows(trial);
    let (probes, keys) = (
        trial.input(below(n, n / 8, 1).map(sparse_key))?,
        trial.input(iota(n / 16).map(sparse_key))?,
    );
    let payloads = trial.input(below(n / 16, 1000, 2))?;
    let check = |got: &Scalar<i64>| {
        let table: HashMap<_, _> = keys.as_slice()?.iter().zip(payloads.as_slice()?).collect();
        let probes = probes.as_slice()?;
        let want = total(n, |at| table.get(&probes[at]).map_or(0.0, |&&payload| payload as f64));
        same("the sum", got.item()?, want as i64)
    };
    trial.run(tables::join, |f| f.call((&probes, &keys, &payloads)), check)
}

pub fn tpch_q1(trial: &Trial) -> Outcome<Report> {
    let n = rows(trial);
    let (flag, status) =
        (trial.input(below(n, 3, 1).cast::<u8>())?, trial.input(below(n, 2, 2).cast::<u8>())?);
    let (shipped, quantity) = (
        trial.input(below(n, 2500, 3).cast::<i32>())?,
        trial.input((below(n, 50, 4) + 1).cast::<f64>())?,
    );
    let scaled = |stream, scale: f64| trial.input(doubles(n, stream) * scale);
    let (price, discount, tax) = (scaled(5, 1000.0)?, scaled(6, 0.1)?, scaled(7, 0.08)?);
    let check = |got: &Vector<[f64; 5]>| {
        let (flag, status, shipped) = (flag.as_slice()?, status.as_slice()?, shipped.as_slice()?);
        let columns =
            [quantity.as_slice()?, price.as_slice()?, discount.as_slice()?, tax.as_slice()?];
        let mut want = [[0.0; 5]; 6];
        for at in (0..n).filter(|&at| shipped[at] <= 2450) {
            let [quantity, price, discount, tax] = columns.map(|column| column[at]);
            let (net, sums) =
                (price * (1.0 - discount), &mut want[usize::from(2 * flag[at] + status[at])]);
            sums.iter_mut()
                .zip([quantity, price, net, net * (1.0 + tax), 1.0])
                .for_each(|(sum, term)| *sum += term);
        }
        let got = Vector::from(got.to_vec()?.concat());
        close(&got, [30], Within::Relative(1e-10), |at| want[at / 5][at % 5])
    };
    trial.run(
        tables::tpch_q1,
        |f| f.call((&flag, &status, &shipped, &quantity, &price, &discount, &tax)),
        check,
    )
}

pub fn segmented_cumsum(trial: &Trial) -> Outcome<Report> {
    let n = 2 * rows(trial);
    let (xs, offsets) = (trial.input(below(n, 10, 1).cast::<i32>())?, trial.input(offsets(n, 50))?);
    let check = |got: &Vector<i32>| {
        let (xs, offsets, got) = (xs.as_slice()?, offsets.as_slice()?, elements(got, [n])?);
        each(offsets.len() - 1, |segment| {
            let mut sum = 0;
            (offsets[segment] as usize..offsets[segment + 1] as usize).try_for_each(|at| {
                sum += xs[at];
                same("a running sum", got[at], sum)
            })
        })
    };
    trial.run(tables::segmented_cumsum, |f| f.call((&xs, &offsets)), check)
}

pub fn rolling_mean(trial: &Trial) -> Outcome<Report> {
    let xs = trial.input(doubles(rows(trial), 1))?;
    let check = |got: &Vector<f64>| {
        let xs = xs.as_slice()?;
        sampled(got, [xs.len() - 999], Within::Absolute(1e-9), |at| {
            xs[at..at + 1000].iter().sum::<f64>() / 1000.0
        })
    };
    trial.run(tables::rolling_mean, |f| f.call(&xs), check)
}

pub fn filter_table(trial: &Trial) -> Outcome<Report> {
    let n = rows(trial);
    let (id, code) = (trial.input(iota(n))?, trial.input(below(n, 1 << 20, 1).cast::<i32>())?);
    let (score, amount) = (trial.input(random(n, 2))?, trial.input(doubles(n, 3))?);
    let kind = trial.input(below(n, 5, 4).cast::<u8>())?;
    type Table = (Vector<i64>, Vector<i32>, Vector<f32>, Vector<f64>, Vector<u8>);
    let check = |got: &Table| {
        let (code, score, amount, kind) =
            (code.as_slice()?, score.as_slice()?, amount.as_slice()?, kind.as_slice()?);
        let kept = Vec::from_iter((0..n).filter(|&at| score[at] < 0.5 && kind[at] != 0));
        equal(&got.0, [kept.len()], |at| kept[at] as i64)?;
        equal(&got.1, [kept.len()], |at| code[kept[at]])?;
        equal(&got.2, [kept.len()], |at| score[kept[at]])?;
        equal(&got.3, [kept.len()], |at| amount[kept[at]])?;
        equal(&got.4, [kept.len()], |at| kind[kept[at]])
    };
    trial.run(tables::filter_table, |f| f.call((&id, &code, &score, &amount, &kind)), check)
}
