//! Holds the ordinary programs that sort, select, group and join.

use accel::*;

use super::{M, S, V};

pub fn top_k(x: M) -> (M, M<i64>) {
    let indices = (-&x).argsort().take(50);
    (indices.imap(|[row, _], k| x.at([row, k])), indices)
}

pub fn sort_rows(x: M) -> M {
    x.sort()
}

/// The lower median.
pub fn median(x: V) -> S {
    x.sort().index_axis(0, (x.len() - 1) / 2)
}

pub fn argsort_f32(xs: V) -> V<i64> {
    xs.argsort()
}

pub fn sort_i64(xs: V<i64>) -> V<i64> {
    xs.sort()
}

pub fn searchsorted(sorted: V<i32>, xs: V<i32>) -> V<i64> {
    xs.lower_bound(sorted)
}

pub fn group_by_sum(keys: V<i64>, values: V<f64>) -> (V<i64>, V<f64>) {
    values.reduce_by_key(|a, b| a + b, keys)
}

/// The sum of the payloads that the probes find. It sorts and searches.
pub fn join(probes: V<i64>, keys: V<i64>, payloads: V<i64>) -> S<i64> {
    let (keys, payloads) = keys.zip(payloads).sort_by_key(|(key, _)| key).unzip();
    let found = |probe: Exp<i64>, at: Exp<i64>| {
        cond(at.lt(keys.len().get()).and(|| keys.at([at]).eq(probe)), || payloads.at([at]), || 0)
    };
    zip_with(found, &probes, probes.lower_bound(&keys)).sum()
}

/// For each of six groups: the quantity, the price, that with the discount, that with tax too, and
/// the count.
pub fn tpch_q1(
    flag: V<u8>,
    status: V<u8>,
    shipped: V<i32>,
    quantity: V<f64>,
    price: V<f64>,
    discount: V<f64>,
    tax: V<f64>,
) -> V<[f64; 5]> {
    let (groups, terms) = zip6(flag * 2 + status, shipped, quantity, price, discount, tax)
        .filter(|row| row.1.le(2450))
        .map(|(group, _, quantity, price, discount, tax)| {
            let net = price * (1.0 - discount);
            (group, [quantity, price, net, net * (1.0 + tax), lift(1.0f64)])
        })
        .unzip();
    terms.reduce_by_index(|a, b| [0, 1, 2, 3, 4].map(|k| a[k] + b[k]), [0.0; 5], 6, groups)
}

pub fn segmented_cumsum(xs: V<i32>, offsets: V<i32>) -> V<i32> {
    xs.scanl1_seg(|a, b| a + b, Segments::offsets(offsets))
}

pub fn rolling_mean(xs: V<f64>) -> V<f64> {
    let sums = xs.scanl(|a, b| a + b, 0.0);
    (sums.skip(1000) - sums.take(sums.len() - 1000)) / 1000.0
}

pub fn filter_table(
    id: V<i64>,
    code: V<i32>,
    score: V,
    amount: V<f64>,
    kind: V<u8>,
) -> (V<i64>, V<i32>, V, V<f64>, V<u8>) {
    zip5(id, code, score, amount, kind)
        .filter(|(_, _, score, _, kind)| score.lt(0.5) & kind.ne(0))
        .unzip()
}
