//! Holds the classics of linear algebra.

use accel::*;

use super::super::{M, S, T3, V};

/// The shortest paths between all pairs of vertices.
pub fn floyd_warshall(lengths: M<i32>) -> M<i32> {
    let through = |k: S<i64>, d: M<i32>| {
        d.imap(|[i, j], direct| direct.min(d.at([i, k.the()]) + d.at([k.the(), j])))
    };
    afor(lengths.extent(0), through, &lengths)
}

/// The correlation of each pair of columns.
pub fn correlation(data: M) -> M {
    let rows = data.extent(0);
    let centred = &data - data.transpose().mean().replicate(0, &rows);
    let norms = (&centred * &centred).transpose().sum().sqrt();
    let scaled = centred / norms.replicate(0, &rows);
    scaled.transpose().matmul(&scaled)
}

/// An update of rank two, and then a product with the transpose and one with the matrix.
pub fn gemver(a: M, [u1, v1, u2, v2]: [V; 4], y: V, z: V) -> (M, V) {
    let a = a.imap(|[i, j], a| a + u1.at([i]) * v1.at([j]) + u2.at([i]) * v2.at([j]));
    let x = (a.transpose() * y.replicate(0, a.extent(1))).sum() * 1.2 + z;
    let w = (&a * x.replicate(0, a.extent(0))).sum() * 1.5;
    (a, w)
}

/// The two products of a step of BiCGSTAB.
pub fn bicg(a: M, p: V, r: V) -> (V, V) {
    let s = (a.transpose() * r.replicate(0, a.extent(1))).sum();
    (s, (&a * p.replicate(0, a.extent(0))).sum())
}

/// Both factors of an LU decomposition without pivoting, in one matrix.
pub fn lu(matrix: M) -> M {
    let eliminate = |k: S<i64>, a: M| {
        let k = k.the();
        let factors = generate([a.extent(0)], |[i]| a.at([i, k]) / a.at([k, k]));
        a.imap(exp!(|[i, j], x| {
            if i <= k || j < k {
                x
            } else if j == k {
                factors.at([i])
            } else {
                x - factors.at([i]) * a.at([k, j])
            }
        }))
    };
    afor(matrix.extent(0), eliminate, &matrix)
}

/// The orthonormal factor of a QR decomposition, by the modified Gram-Schmidt process.
pub fn gramschmidt(matrix: M<f64>) -> M<f64> {
    let orthogonalise = |k: S<i64>, a: M<f64>| {
        let column = a.index_axis(1, &k);
        let q = &column / (&column * &column).sum().sqrt();
        let r = (a.transpose() * q.replicate(0, a.extent(1))).sum();
        let k = k.the();
        a.imap(exp!(|[i, j], x| {
            if j < k {
                x
            } else if j == k {
                q.at([i])
            } else {
                x - q.at([i]) * r.at([j])
            }
        }))
    };
    afor(matrix.extent(1), orthogonalise, &matrix)
}

/// Forward substitution with the lower triangle of a matrix, a row at a time.
pub fn trisolv(lower: M<f64>, b: V<f64>) -> V<f64> {
    let solve = |i: S<i64>, x: V<f64>| {
        let row = lower.index_axis(0, &i);
        let known = (&row * &x).sum();
        let unknown = (b.index_axis(0, &i) - known) / row.index_axis(0, &i);
        x.update(0, &i, unknown.replicate(0, 1))
    };
    afor(b.len(), solve, fill([b.len()], 0.0))
}

/// Solves the Yule-Walker equations of the autocorrelations `r` by Durbin's recursion.
pub fn durbin(r: V<f64>) -> V<f64> {
    let extend = |k: S<i64>, (y, beta): (V<f64>, S<f64>)| {
        let k = k.the();
        let mirrored = |xs: &V<f64>, i: Exp<i64>| xs.at_with([k - 1 - i], Boundary::Constant(0.0));
        let alpha = -(y.imap(|[i], y| y * mirrored(&r, i)).sum() + r.at([k])) / &beta;
        let y =
            y.imap(|[i], own| select(i.eq(k), alpha.the(), own + alpha.the() * mirrored(&y, i)));
        (y, (1.0 - &alpha * &alpha) * beta)
    };
    afor(r.len(), extend, (fill([r.len()], 0.0), unit(1.0))).0
}

/// Contracts the last axis of a tensor with a matrix.
pub fn doitgen(a: T3, c: M) -> T3 {
    let shape = [a.extent(0), a.extent(1), c.extent(1), c.extent(0)];
    generate(shape, |[r, q, p, s]| a.at([r, q, s]) * c.at([s, p])).sum()
}

/// A symmetric update of the lower triangle of `c`.
pub fn syrk(a: M, c: M) -> M {
    let updated = a.matmul(a.transpose()) * 1.5 + &c * 1.2;
    izip_with(|[i, j], new, old| select(j.le(i), new, old), updated, &c)
}

/// One step of training the first layer of a perceptron, with momentum. Returns the new weights and
/// their change.
pub fn backprop(input: V, weights: M, change: M, errors: V) -> (M, M) {
    let inputs = input.replicate(1, weights.extent(1));
    let hidden = (&weights * &inputs).transpose().mean().map(|x| 1.0 / (1.0 + (-x).exp()));
    let deltas = &hidden * (1.0 - &hidden) * errors;
    let change = deltas.replicate(0, input.len()) * inputs * 0.3 + change * 0.3;
    (weights + &change, change)
}
