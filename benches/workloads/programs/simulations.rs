//! Holds the ordinary programs that step through time or solve equations. All but one are array
//! loops.

use accel::*;

use super::{M, S, T3, V};

pub fn heat3d(u: T3<f64>) -> T3<f64> {
    let step = |w: Window<f64, Dim3>| {
        let around = w.at([-1, 0, 0])
            + w.at([1, 0, 0])
            + w.at([0, -1, 0])
            + w.at([0, 1, 0])
            + w.at([0, 0, -1])
            + w.at([0, 0, 1]);
        w.at([0, 0, 0]) + 0.125 * (around - 6.0 * w.at([0, 0, 0]))
    };
    afor(20, |_, u| u.stencil(step, Boundary::Constant(0.0)), u)
}

/// Ten steps of the acoustic wave equation, of eighth order in space.
#[allow(clippy::assign_op_pattern)]
pub fn wave3d(before: T3, now: T3, speed: T3) -> T3 {
    let laplacian = |w: Window<f32, Dim3>| {
        let mut sum = 3.0 * -2.8472222 * w.at([0, 0, 0]);
        for (r, c) in [(1, 1.6f32), (2, -0.2), (3, 0.025396825), (4, -0.0017857143)] {
            sum = sum
                + c * (w.at([-r, 0, 0])
                    + w.at([r, 0, 0])
                    + w.at([0, -r, 0])
                    + w.at([0, r, 0])
                    + w.at([0, 0, -r])
                    + w.at([0, 0, r]));
        }
        sum
    };
    let step = |_, (before, now): (T3, T3)| {
        let next = &now * 2.0 - before + &speed * now.stencil(laplacian, Boundary::Constant(0.0));
        (now, next)
    };
    afor(10, step, (before, now)).1
}

pub const EX: [i32; 9] = [0, 1, 0, -1, 0, 1, -1, -1, 1];
pub const EY: [i32; 9] = [0, 0, 1, 0, -1, 1, 1, -1, -1];
pub const WEIGHT: [f32; 9] = [
    4.0 / 9.0,
    1.0 / 9.0,
    1.0 / 9.0,
    1.0 / 9.0,
    1.0 / 9.0,
    1.0 / 36.0,
    1.0 / 36.0,
    1.0 / 36.0,
    1.0 / 36.0,
];

/// Ten steps of D2Q9 lattice Boltzmann on a torus.
pub fn lbm(cells: M<[f32; 9]>) -> M<[f32; 9]> {
    let collide = |f: [Exp<f32>; 9]| -> [Exp<f32>; 9] {
        let rho: Exp<f32> = f.into_iter().sum();
        let ux = (f[1] - f[3] + f[5] - f[6] - f[7] + f[8]) / rho;
        let uy = (f[2] - f[4] + f[5] + f[6] - f[7] - f[8]) / rho;
        std::array::from_fn(|q| {
            let eu = EX[q] as f32 * ux + EY[q] as f32 * uy;
            let rest =
                WEIGHT[q] * rho * (1.0 + 3.0 * eu + 4.5 * eu * eu - 1.5 * (ux * ux + uy * uy));
            f[q] + 1.2 * (rest - f[q])
        })
    };
    let stream = |w: Window<[f32; 9], Dim2>| -> [Exp<f32>; 9] {
        std::array::from_fn(|q| w.at([-EY[q], -EX[q]])[q])
    };
    afor(10, |_, cells| cells.map(collide).stencil(stream, Boundary::Wrap), cells)
}

pub fn life(board: M<u8>) -> M<u8> {
    let rule = |w: Window<u8, Dim2>| {
        let around = [[-1, -1], [-1, 0], [-1, 1], [0, -1], [0, 1], [1, -1], [1, 0], [1, 1]];
        let n: Exp<u8> = around.into_iter().map(|d| w.at(d)).sum();
        (n.eq(3) | (n.eq(2) & w.at([0, 0]).eq(1))).cast::<u8>()
    };
    afor(50, |_, board| board.stencil(rule, Boundary::Wrap), board)
}

/// The cheapest way down to each cell of the last row.
pub fn pathfinder(wall: M<i32>) -> V<i32> {
    let step = |row: S<i64>, cost: V<i32>| {
        wall.index_axis(0, row + 1)
            + cost.stencil(|w| w.at([-1]).min(w.at([0])).min(w.at([1])), Boundary::Clamp)
    };
    afor(wall.extent(0) - 1, step, wall.index_axis(0, 0))
}

/// The Thomas algorithm, a row at a time. Each column is a system.
pub fn tridiagonal(below: M, diagonal: M, above: M, right: M) -> M {
    let n = diagonal.extent(0);
    let zeros = fill([diagonal.extent(1)], 0.0f32);
    let forward = |i: S<i64>, (cs, ds, c, d): (M, M, V, V)| {
        let a = below.index_axis(0, &i);
        let pivot = diagonal.index_axis(0, &i) - &a * c;
        let c = above.index_axis(0, &i) / &pivot;
        let d = (right.index_axis(0, &i) - a * d) / pivot;
        (cs.update(0, &i, c.replicate(0, 1)), ds.update(0, &i, d.replicate(0, 1)), c, d)
    };
    let blank = fill(diagonal.shape(), 0.0f32);
    let (cs, ds, _, _) = afor(&n, forward, (&blank, &blank, &zeros, &zeros));
    let backward = |round: S<i64>, (xs, x): (M, V)| {
        let i = &n - 1 - round;
        let x = ds.index_axis(0, &i) - cs.index_axis(0, &i) * x;
        (xs.update(0, &i, x.replicate(0, 1)), x)
    };
    afor(&n, backward, (&blank, &zeros)).0
}

/// The same recurrences as three scans, as in FinPar. Each row is a system.
pub fn tridiagonal_scan(below: M, diagonal: M, above: M, right: M) -> M {
    // c[i] = above[i] / (diagonal[i] - below[i] * c[i - 1]) is a Moebius map, and those compose as
    // 2 x 2 matrices.
    let maps =
        zip_with3(|a, b, c| [lift(0.0f32), c / b, -a / b, lift(1.0f32)], &below, &diagonal, &above);
    let composed = maps.scanl1(|p, q| {
        let scale = 1.0 / (q[2] * p[1] + q[3] * p[3]);
        [
            (q[0] * p[0] + q[1] * p[2]) * scale,
            (q[0] * p[1] + q[1] * p[3]) * scale,
            (q[2] * p[0] + q[3] * p[2]) * scale,
            lift(1.0f32),
        ]
    });
    let cs = composed.map(|m| m[1] / m[3]);
    let pivots = diagonal - &below * cs.stencil(|w| w.at([0, -1]), Boundary::Constant(0.0));
    let ds = zip(-below / &pivots, right / &pivots)
        .scanl1(|(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2))
        .map(|(_, d)| d);
    zip(-cs, ds).scanr1(|(a1, b1), (a2, b2)| (a1 * a2, b2 * a1 + b1)).map(|(_, x)| x)
}

/// The lower factor of each matrix, a column at a time.
pub fn batched_cholesky(matrices: T3) -> T3 {
    let eliminate = |k: S<i64>, a: T3| {
        let k = k.the();
        a.imap(exp!(|[m, i, j], x| {
            if j > i {
                0.0f32
            } else if j < k {
                x
            } else if j == k {
                x / a.at([m, k, k]).sqrt()
            } else {
                x - a.at([m, i, k]) * a.at([m, j, k]) / a.at([m, k, k])
            }
        }))
    };
    afor(matrices.extent(1), eliminate, &matrices)
}

/// European calls on a binomial tree. A row keeps its width, and its tail goes stale.
pub fn binomial(price: V, strike: V, years: V, steps: S<i64>) -> V {
    let width = Size::new(&steps) + 1;
    let dt = years / steps.cast::<f32>();
    let (jump, growth) = (dt.sqrt() * 0.3, (&dt * 0.02).exp());
    let p = (&growth - (-&jump).exp()) / (jump.exp() - (-&jump).exp());
    let (up, down) =
        ((&p / &growth).replicate(1, &width), ((1.0 - &p) / &growth).replicate(1, &width));
    let leaves = generate([price.len(), width], |[o, j]| {
        (price.at([o]) * (jump.at([o]) * (2 * j - steps.the()).cast::<f32>()).exp()
            - strike.at([o]))
        .max(0.0)
    });
    afor(&steps, |_, v| &up * v.stencil(|w| w.at([0, 1]), Boundary::Clamp) + &down * &v, leaves)
        .index_axis(1, 0)
}

/// A hundred iterations of conjugate gradients on Poisson's equation.
pub fn cg(b: M<f64>) -> M<f64> {
    let poisson = |w: Window<f64, Dim2>| {
        4.0 * w.at([0, 0]) - w.at([-1, 0]) - w.at([1, 0]) - w.at([0, -1]) - w.at([0, 1])
    };
    let step = |_, (x, r, p, rr): (M<f64>, M<f64>, M<f64>, S<f64>)| {
        let ap = p.stencil(poisson, Boundary::Constant(0.0));
        let alpha = &rr / (&p * &ap).sum_all();
        let (x, r) = (x + &p * &alpha, r - ap * &alpha);
        let next = (&r * &r).sum_all();
        let p = &r + p * (&next / rr);
        (x, r, p, next)
    };
    afor(100, step, (fill(b.shape(), 0.0), &b, &b, (&b * &b).sum_all())).0
}
