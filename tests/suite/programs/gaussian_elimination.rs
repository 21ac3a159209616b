//! Tests Gauss-Jordan elimination, a loop in which each iteration indexes by a pivot that it has
//! just computed.

use accel::*;

use super::assert_close;
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.everywhere: gauss_jordan);
}

/// Solves `[A | b]`, with partial pivoting.
fn solve(augmented: Acc<f64, Dim2>) -> Acc<f64, Dim1> {
    let n = augmented.extent(0);
    let step = |k: Acc<i64, Dim0>, m: Acc<f64, Dim2>| {
        let pivot = m.index_axis(1, &k).skip(&k).abs().argmax() + &k;
        let m = m.backpermute(m.shape(), |[i, j]| {
            [select(i.eq(&k), pivot.the(), select(i.eq(&pivot), k.the(), i)), j]
        });
        m.imap(|[i, j], x| {
            let scaled = m.at((&k, j)) / m.at([&k, &k]);
            select(i.eq(&k), scaled, x - m.at((i, &k)) * scaled)
        })
    };
    afor(&n, step, augmented).index_axis(1, &n)
}

fn gauss_jordan(on: &Target) {
    let (solve, mut random) = (on.run1(solve).unwrap(), fastrand::Rng::with_seed(1));
    for n in [2, 37] {
        let want: Vec<f64> = (0..n).map(|_| 10.0 * random.f64()).collect();
        let equation = |i: usize| {
            let mut row: Vec<f64> = (0..n).map(|_| random.f64() - 0.5).collect();
            // A zero diagonal cannot be solved without pivoting.
            row[i] = 0.0;
            row.push(row.iter().zip(&want).map(|(a, x)| a * x).sum());
            row
        };
        let system = Matrix::from_vec([n, n + 1], (0..n).flat_map(equation).collect()).unwrap();
        assert_close(solve.call(system).unwrap().as_slice().unwrap(), &want, 1e-10);
    }
}
