//! Holds the classics of statistics and signal processing, and others that work row by row.

use accel::*;

use super::super::{M, S, T3, T4, V};

fn times(a: &M, x: &V) -> V {
    (a * x.replicate(0, a.extent(0))).sum()
}

fn softmax(x: &M) -> M {
    let e = (x - x.maximum().replicate(1, x.extent(1))).exp();
    &e / e.sum().replicate(1, x.extent(1))
}

/// The sum of two scaled products with one vector.
pub fn gesummv(a: M, b: M, x: V) -> V {
    times(&a, &x) * 1.5 + times(&b, &x) * 1.2
}

/// The factors that balance the columns of a matrix, after fifty steps of Sinkhorn's iteration.
pub fn sinkhorn(k: M) -> V {
    let step = |_, v: V| 1.0 / times(&k.transpose(), &(1.0 / times(&k, &v)));
    afor(50, step, fill([k.extent(1)], 1.0))
}

/// A filter with a finite impulse response.
pub fn fir(x: V, taps: V) -> V {
    generate([x.len() - taps.len() + 1, taps.len()], |[i, k]| x.at([i + k]) * taps.at([k])).sum()
}

/// A separable blur with 15 weights, along the rows and then along the columns.
pub fn blur(image: M, weights: V) -> M {
    let along = |x: M, [di, dj]: [i64; 2]| {
        let shape = [x.extent(0), x.extent(1), weights.len()];
        generate(shape, |[i, j, k]| {
            x.at_with([i + (k - 7) * di, j + (k - 7) * dj], Boundary::Clamp) * weights.at([k])
        })
        .sum()
    };
    along(along(image, [0, 1]), [1, 0])
}

/// The cumulative distribution of each row of logits.
pub fn cumulative_softmax(logits: M) -> M {
    softmax(&logits).scanl1(|a, b| a + b)
}

/// The greatest fall from a peak of each row's running total.
pub fn drawdown(returns: M) -> V {
    let wealth = returns.scanl1(|a, b| a + b);
    (wealth.scanl1(Exp::max) - wealth).maximum()
}

/// Normalises each plane of `[image, channel, row, column]`.
pub fn instance_norm(x: T4) -> T4 {
    let spread = |each: M| each.replicate(2, x.extent(2)).replicate(3, x.extent(3));
    let centred = &x - spread(x.mean().mean());
    &centred / spread((centred.powi(2).mean().mean() + 1e-5).sqrt())
}

/// The share of each centre of a Gaussian mixture in each point.
pub fn mixture(points: M, centres: M) -> M {
    let offsets = points.replicate(1, centres.extent(0)) - centres.replicate(0, points.extent(0));
    softmax(&-offsets.powi(2).sum())
}

/// The last state of a recurrent network, for inputs of `[time, sequence, feature]`.
pub fn rnn(inputs: T3, weights: M) -> M {
    let step = |t: S<i64>, h: M| (h.matmul(&weights) * 0.01 + inputs.index_axis(0, t)).tanh();
    afor(inputs.extent(0), step, inputs.index_axis(0, 0))
}

/// The net flux of each variable into each cell of an unstructured mesh, whose faces have these
/// `neighbours` and `normals`.
pub fn flux(cells: M, neighbours: M<i32>, normals: T3) -> M {
    let shape = [cells.extent(0), cells.extent(1), neighbours.extent(1)];
    generate(shape, |[i, variable, face]| {
        let (j, first) = (neighbours.at([i, face]).cast::<i64>(), lift(0i64));
        let squares = (0..3i64).map(|axis| normals.at([i, face, lift(axis)]).powi(2));
        let density = cells.at([i, first]) + cells.at([j, first]);
        squares.sum::<Exp<f32>>().sqrt()
            * (cells.at([i, variable]) - cells.at([j, variable]))
            * density
    })
    .sum()
}
