//! The programs, as a user would write them. They are timed as they stand, with default settings.

// The coefficients are written as they are published.
#![allow(clippy::excessive_precision)]

use accel::*;

pub type V<T = f32> = Acc<T, Dim1>;
pub type M<T = f32> = Acc<T, Dim2>;
pub type S<T = f32> = Acc<T, Dim0>;

pub fn saxpy(x: V, y: V) -> V {
    zip_with(|x, y| 2.5 * x + y, x, y)
}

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

fn jacobi(m: &M) -> M {
    m.stencil(
        |w| 0.25 * (w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1])),
        Boundary::Clamp,
    )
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
pub fn round_trip(gpu: &Cuda, host: &Vector<f32>) -> Result<Vector<f32>> {
    let out = gpu.run(map(|x| x * 2.0 + 1.0, use_(host)))?;
    out.as_slice()?;
    Ok(out)
}
