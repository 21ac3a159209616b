//! Holds the programs of the suite `nested`, which are written for one slice and run for all.

use accel::*;

use super::{M, S, T3, T4, V};

fn dot(a: &V, b: &V) -> S {
    (a * b).sum()
}

fn matvec(m: &M, x: &V) -> V {
    m.amap(|row| dot(&row, x))
}

/// Where each segment starts and ends.
fn bounds(offsets: V<i32>) -> (V<i64>, V<i64>) {
    let offsets = offsets.cast::<i64>();
    (offsets.take(offsets.len() - 1), offsets.skip(1))
}

pub fn layer_norm(x: M, gain: V, bias: V) -> M {
    x.amap(|row| (&row - row.mean()) * (row.variance(0) + 1e-5).rsqrt() * gain + bias)
}

/// `[image, channel, row, column]`, with the statistics of this batch.
pub fn batch_norm(x: T4, gain: V, bias: V) -> T4 {
    let channels = amap(
        |(channel, gain, bias)| {
            let all = channel.flatten();
            (channel - all.mean()) * (all.variance(0) + 1e-5).rsqrt() * gain + bias
        },
        (x.swap_axes(0, 1), gain, bias),
    );
    channels.swap_axes(0, 1)
}

/// The town that is nearest to each house on a road.
pub fn nearest(houses: V, towns: V) -> V<i64> {
    houses.map(|house| (&towns - house).abs().argmin().the())
}

/// `[batch, head, position, feature]`.
pub fn attention(q: T4, k: T4, v: T4) -> T4 {
    let scale = unit(q.extent(3)).cast::<f32>().rsqrt();
    let head = |(queries, keys, values): (M, M, M)| {
        queries.amap(|query| {
            let scores = matvec(&keys, &query) * scale;
            let weights = (&scores - scores.maximum()).exp();
            matvec(&values.transpose(), &weights) / weights.sum()
        })
    };
    amap(|heads| amap(head, heads), (q, k, v))
}

/// CSR times a vector.
pub fn spmv(offsets: V<i32>, columns: V<i32>, values: V, x: V) -> V {
    let products = values * x.gather(columns);
    let (starts, ends) = bounds(offsets);
    zip_with(|from, to| products.slice(0, unit(from)..unit(to)).sum().the(), starts, ends)
}

/// CSR times a matrix.
pub fn spmm(offsets: V<i32>, columns: V<i32>, values: V, dense: M) -> M {
    amap(
        |(from, to)| {
            let rows = dense.gather_axis(0, columns.slice(0, &from..&to));
            matvec(&rows.transpose(), &values.slice(0, from..to))
        },
        bounds(offsets),
    )
}

/// Each row is a tridiagonal system.
pub fn thomas(below: M, diagonal: M, above: M, right: M) -> M {
    let zero = unit(0.0f32);
    amap(
        |system| {
            let (_, eliminated) = ascan(
                |(c, d), (below, diagonal, above, right)| {
                    let pivot = diagonal - &below * c;
                    let row = (above / &pivot, (right - below * d) / pivot);
                    (row.clone(), row)
                },
                (&zero, &zero),
                system,
            );
            let (_, solution) = ascanr(
                |next, (c, d)| {
                    let x = d - c * next;
                    (x.clone(), x)
                },
                &zero,
                eliminated,
            );
            solution
        },
        (below, diagonal, above, right),
    )
}

/// The lower factor of each matrix, a column at a time.
pub fn cholesky(matrices: T3) -> T3 {
    let eliminate = |k: S<i64>, a: M| {
        let (column, k) = (a.index_axis(1, &k), k.the());
        let column = &column / column.at([k]).sqrt();
        a.imap(exp!(|[i, j], x| {
            if j > i {
                0.0f32
            } else if j < k {
                x
            } else if j == k {
                column.at([i])
            } else {
                x - column.at([i]) * column.at([j])
            }
        }))
    };
    matrices.amap(|a| afor(a.extent(0), eliminate, a))
}

/// European calls on a binomial tree, which loses a node each step.
pub fn binomial(price: V, strike: V, years: V, steps: S<i64>) -> V {
    let (rate, volatility) = (0.02, 0.3);
    amap(
        |(price, strike, years)| {
            let dt = years / steps.cast::<f32>();
            let (jump, growth) = (dt.sqrt() * volatility, (dt * rate).exp());
            let p = (&growth - (-&jump).exp()) / (jump.exp() - (-&jump).exp());
            let (up, down) = (&p / &growth, (1.0 - p) / growth);
            let rises = (iota(&steps + 1) * 2 - &steps).cast::<f32>();
            let leaves = ((rises * jump).exp() * price - strike).max(0.0);
            afor(&steps, |_, v| v.skip(1) * up + v.take(v.len() - 1) * down, leaves)
                .index_axis(0, 0)
        },
        (price, strike, years),
    )
}

/// Levenshtein's distance between each pair of rows.
pub fn edit_distance(left: M<u8>, right: M<u8>) -> V<i32> {
    amap(
        |(a, b)| {
            let insertions = iota(b.len() + 1).cast::<i32>();
            let next_row = |above: V<i32>, letter: S<u8>| {
                let deleted = &above + 1;
                let replaced = above.take(b.len()) + b.ne(letter).cast::<i32>();
                let best = deleted.take(1).concat(0, deleted.skip(1).min(replaced));
                ((best - &insertions).scanl1(Exp::min) + &insertions, ())
            };
            a.ascan(next_row, &insertions).0.index_axis(0, b.len())
        },
        (left, right),
    )
}

/// Conjugate gradients, each system until its own residual is small.
pub fn small_cg(matrices: T3, rights: M) -> M {
    amap(
        |(a, b)| {
            let enough = dot(&b, &b) * 1e-10;
            let (x, ..) = awhile(
                |(_, r, _)| dot(&r, &r).gt(enough),
                |(x, r, p)| {
                    let ap = matvec(&a, &p);
                    let alpha = dot(&r, &r) / dot(&p, &ap);
                    let next = &r - ap * &alpha;
                    let beta = dot(&next, &next) / dot(&r, &r);
                    (x + &p * alpha, next.clone(), next + p * beta)
                },
                (fill(b.shape(), 0.0f32), &b, &b),
            );
            x
        },
        (matrices, rights),
    )
}

/// The median of each segment.
pub fn group_median(offsets: V<i32>, values: V) -> V {
    amap(
        |(from, to)| {
            let sorted = values.slice(0, from..to).sort();
            let n = sorted.len();
            (sorted.index_axis(0, (&n - 1) / 2) + sorted.index_axis(0, n / 2)) / 2.0
        },
        bounds(offsets),
    )
}

/// The softmax of each row.
pub fn softmax(m: M) -> M {
    m.amap(|row| {
        let weights = (&row - row.maximum()).exp();
        &weights / weights.sum()
    })
}
