//! Holds the benchmarked programs, written as a user would write them. They are timed unchanged,
//! with default settings. This file has those of the suite `core`, and its submodules have those of
//! the other suites.

// The coefficients are written as they are published.
#![allow(clippy::excessive_precision)]

pub mod classics;
pub mod dense;
pub mod doubles;
pub mod gradients;
pub mod graphs;
pub mod nested;
pub mod simulations;
pub mod tables;

use accel::*;

type Real = f32;
pub type V<T = f32> = Acc<T, Dim1>;
pub type M<T = f32> = Acc<T, Dim2>;
pub type S<T = f32> = Acc<T, Dim0>;
pub type T3<T = f32> = Acc<T, Dim3>;
pub type T4<T = f32> = Acc<T, Dim4>;

pub fn saxpy(x: V, y: V) -> V {
    zip_with(|x, y| 2.5 * x + y, x, y)
}

/// The program of both `dot` and `tiny`.
pub fn dot(x: V, y: V) -> S {
    fold(|a, b| a + b, 0.0, zip_with(|x, y| x * y, x, y))
}

fn cnd(d: Exp<f32>) -> Exp<f32> {
    let k = 1.0 / (1.0 + 0.2316419 * d.abs());
    let poly = k
        * (0.31938153
            + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))));
    let c = 0.3989422804 * (-0.5 * d * d).exp() * poly;
    select(d.gt(0.0), 1.0 - c, c)
}

pub fn black_scholes(price: V, strike: V, years: V) -> (V, V) {
    unzip(zip_with3(
        |s, x, t| {
            let v = 0.3 * t.sqrt();
            let d1 = ((s / x).ln() + 0.065 * t) / v;
            let (c1, c2, e) = (cnd(d1), cnd(d1 - v), x * (-0.02 * t).exp());
            (s * c1 - e * c2, e * (1.0 - c2) - s * (1.0 - c1))
        },
        price,
        strike,
        years,
    ))
}

pub fn stats(x: V) -> (S, S, S, S) {
    (x.minimum(), x.maximum(), x.sum(), (&x * &x).sum())
}

pub fn softmax(m: M) -> M {
    let width = m.extent(1);
    let e = (&m - m.maximum().replicate(1, &width)).exp();
    &e / e.sum().replicate(1, &width)
}

/// The program of both `sum_short_rows` and `sum_long_rows`.
pub fn sum_rows(m: M) -> V {
    m.sum()
}

pub fn sum_columns(m: M) -> V {
    m.transpose().sum()
}

pub fn scan(x: V<i32>) -> V<i32> {
    x.scanl1(|a, b| a + b)
}

pub fn recurrence(a: V, b: V) -> V {
    zip(a, b).scanl1(|(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2)).map(|(_, y)| y)
}

pub fn large(x: V) -> V {
    x.filter(|x| x.gt(0.5))
}

/// The program of both `histogram` and `histogram_skewed`.
pub fn bins(x: V) -> V<i64> {
    x.map(|x| (x * 256.0).cast::<i32>()).histogram(256)
}

pub fn kmeans(points: V<(f32, f32)>, centres: V<(f32, f32)>) -> V<(f32, f32)> {
    let nearest = generate([points.len(), centres.len()], |[i, c]| {
        let ((x, y), (cx, cy)) = (points.at([i]), centres.at([c]));
        (x - cx).powi(2) + (y - cy).powi(2)
    })
    .argmin();
    points
        .map(|(x, y)| (x, y, 1i32))
        .reduce_by_index(
            |a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2),
            (0.0, 0.0, 0),
            centres.len(),
            nearest,
        )
        .map(|(x, y, n)| (x / n.cast::<f32>(), y / n.cast::<f32>()))
}

pub fn spmv(offsets: V<i32>, cols: V<i32>, vals: V, x: V) -> V {
    (vals * gather(cols, x)).fold_seg(|a, b| a + b, 0.0, Segments::offsets(offsets))
}

pub fn transposed(m: M) -> M {
    m.transpose()
}

pub fn jacobi(m: &M) -> M {
    m.stencil(
        |w| 0.25 * (w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1])),
        Boundary::Clamp,
    )
}

pub fn edges(m: M) -> M {
    let gauss = [(-2, 0.0625f32), (-1, 0.25), (0, 0.375), (1, 0.25), (2, 0.0625)];
    m.stencil(|w| gauss.iter().map(|&(d, g)| g * w.at([0, d])).sum::<Exp<f32>>(), Boundary::Clamp)
        .stencil(
            |w| gauss.iter().map(|&(d, g)| g * w.at([d, 0])).sum::<Exp<f32>>(),
            Boundary::Clamp,
        )
        .stencil(
            |w| {
                let gx = w.at([-1, 1]) + 2.0 * w.at([0, 1]) + w.at([1, 1])
                    - w.at([-1, -1])
                    - 2.0 * w.at([0, -1])
                    - w.at([1, -1]);
                let gy = w.at([1, -1]) + 2.0 * w.at([1, 0]) + w.at([1, 1])
                    - w.at([-1, -1])
                    - 2.0 * w.at([-1, 0])
                    - w.at([-1, 1]);
                (gx * gx + gy * gy).sqrt()
            },
            Boundary::Clamp,
        )
}

pub fn nbody(bodies: V<([f32; 3], f32)>) -> V<[f32; 3]> {
    generate([bodies.len(), bodies.len()], |[i, j]| {
        let ((p, _), (q, mass)) = (bodies.at([i]), bodies.at([j]));
        let d = [0, 1, 2].map(|k| q[k] - p[k]);
        let r = (d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + 0.01).rsqrt();
        d.map(|d| d * (mass * r * r * r))
    })
    .fold(|a, b| [0, 1, 2].map(|k| a[k] + b[k]), [0.0; 3])
}

pub fn mandelbrot(side: S<i64>) -> Acc<i32, Dim2> {
    generate([&side, &side], |[row, col]| {
        let side = side.the().cast::<f32>();
        let (cr, ci) = (3.0 * col.cast::<f32>() / side - 2.0, 3.0 * row.cast::<f32>() / side - 1.5);
        while_(
            |(x, y, n)| n.lt(256) & (x * x + y * y).le(4.0),
            |(x, y, n)| (x * x - y * y + cr, 2.0 * x * y + ci, n + 1),
            (0.0f32, 0.0f32, 0i32),
        )
        .2
    })
}

pub fn sorted(x: V<i32>) -> V<i32> {
    x.sort()
}

pub fn relax(m: M) -> M {
    awhile(
        |(_, change, steps)| change.gt(1e-9) & steps.lt(1000),
        |(m, _, steps)| {
            let next = jacobi(&m);
            let change = (&next - m).abs().maximum_all();
            (next, change, steps + 1)
        },
        (m, unit(1.0f32), unit(0i32)),
    )
    .0
}

/// From a vector that the GPU has not seen to a slice on the host.
pub fn round_trip(backend: &Backend, host: &Vector<f32>) -> Result<Vector<f32>> {
    let out = backend.run(map(|x| x * 2.0 + 1.0, use_(host)))?;
    out.as_slice()?;
    Ok(out)
}
