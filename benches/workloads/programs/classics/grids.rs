//! Holds the classics that work on neighbours in a grid or a table.

use accel::*;

use super::super::{M, S, T3, T4, V};

/// Forty steps of Jacobi's method, which leave the edge as it is.
pub fn jacobi_2d(a: M<f64>) -> M<f64> {
    let (rows, columns) = (a.extent(0).get(), a.extent(1).get());
    let step = |w: Window<f64, Dim2>| {
        let [i, j] = w.index();
        let is_inside = i.gt(0) & i.lt(rows - 1) & j.gt(0) & j.lt(columns - 1);
        let sum = w.at([0, 0]) + w.at([0, -1]) + w.at([0, 1]) + w.at([1, 0]) + w.at([-1, 0]);
        select(is_inside, 0.2 * sum, w.at([0, 0]))
    };
    afor(40, |_, a| a.stencil(step, Boundary::Clamp), &a)
}

/// Maxwell's equations on a staggered grid. `source` drives the first row, one value a step.
pub fn fdtd_2d(ex: M, ey: M, hz: M, source: V) -> (M, M, M) {
    let step = |t: S<i64>, (ex, ey, hz): (M, M, M)| {
        let ey = ey - hz.stencil(|w| w.at([0, 0]) - w.at([-1, 0]), Boundary::Clamp) * 0.5;
        let ey = ey.imap(|[i, _], e| select(i.eq(0), source.at([t.the()]), e));
        let ex = ex - hz.stencil(|w| w.at([0, 0]) - w.at([0, -1]), Boundary::Clamp) * 0.5;
        let curl = ex.stencil(|w| w.at([0, 1]) - w.at([0, 0]), Boundary::Clamp)
            + ey.stencil(|w| w.at([1, 0]) - w.at([0, 0]), Boundary::Clamp);
        (ex, ey, hz - curl * 0.7)
    };
    afor(source.len(), step, (ex, ey, hz))
}

/// COSMO's horizontal diffusion with a flux limiter. The field has two more points on each side
/// than the coefficients.
pub fn hdiff(field: T3<f64>, coefficients: T3<f64>) -> T3<f64> {
    let (rows, columns) = (coefficients.extent(0), coefficients.extent(1));
    // The part of `xs` that starts at `[i, j]`, and has `[di, dj]` more points than the result.
    let part = |xs: &T3<f64>, [i, j]: [usize; 2], [di, dj]: [usize; 2]| {
        xs.slice(0, Size::new(i)..&rows + (i + di)).slice(1, Size::new(j)..&columns + (j + dj))
    };
    let near = |at| part(&field, at, [2, 2]);
    let laplacian =
        near([1, 1]) * 4.0 - (near([2, 1]) + near([0, 1]) + near([1, 2]) + near([1, 0]));
    let flux = |[i, j]: [usize; 2]| {
        let flux = part(&laplacian, [1, 1], [i, j]) - part(&laplacian, [j, i], [i, j]);
        let slope = part(&field, [2, 2], [i, j]) - part(&field, [1 + j, 1 + i], [i, j]);
        zip_with(|flux, slope| select((flux * slope).gt(0.0), 0.0, flux), flux, slope)
    };
    let change = |flux: &T3<f64>, at| part(flux, at, [0, 0]) - part(flux, [0, 0], [0, 0]);
    let divergence = change(&flux([1, 0]), [1, 0]) + change(&flux([0, 1]), [0, 1]);
    part(&field, [2, 2], [0, 0]) - coefficients * divergence
}

/// Twenty steps of speckle-reducing anisotropic diffusion.
pub fn srad(image: M) -> M {
    let step = |_, image: M| {
        let count = image.len().get().cast::<f32>();
        let (mean, square) = (image.sum_all() / count, (&image * &image).sum_all() / count);
        let speckle = (square / (&mean * &mean) - 1.0).the();
        let slopes = |w: Window<f32, Dim2>| {
            [[-1, 0], [1, 0], [0, -1], [0, 1]].map(|offset| w.at(offset) - w.at([0, 0]))
        };
        let conductance = |w: Window<f32, Dim2>| {
            let ([n, s, west, e], here) = (slopes(w), w.at([0, 0]));
            let gradient = (n * n + s * s + west * west + e * e) / (here * here);
            let laplacian = (n + s + west + e) / here;
            let q = (0.5 * gradient - 0.0625 * laplacian * laplacian)
                / (1.0 + 0.25 * laplacian).powi(2);
            (1.0 / (1.0 + (q - speckle) / (speckle * (1.0 + speckle)))).clamp(0.0, 1.0)
        };
        let diffuse = |w: Window<f32, Dim2>, c: Window<f32, Dim2>| {
            let [n, s, west, e] = slopes(w);
            w.at([0, 0]) + 0.125 * (c.at([0, 0]) * (n + west) + c.at([1, 0]) * s + c.at([0, 1]) * e)
        };
        let conductances = image.stencil(conductance, Boundary::Clamp);
        stencil2(diffuse, Boundary::Clamp, &image, Boundary::Clamp, conductances)
    };
    afor(20, step, image)
}

/// The last row of the scores of a global alignment. A gap costs 2, a match earns 3 and a mismatch
/// costs 1. The gaps within a row are a running maximum.
pub fn needleman_wunsch(down: V<u8>, across: V<u8>) -> V<i32> {
    let gaps = iota(across.len() + 1).cast::<i32>() * 2;
    let next = |i: S<i64>, above: V<i32>| {
        let letter = down.at([i.the()]);
        let best = above.imap(exp!(|[j], score| {
            if j == 0 {
                score - 2
            } else {
                let reward = if across.at([j - 1]) == letter { 3i32 } else { -1 };
                (score - 2).max(above.at([j - 1]) + reward)
            }
        }));
        (best + &gaps).scanl1(Exp::max) - &gaps
    };
    afor(down.len(), next, -&gaps)
}

/// The maximum of each window of 3 by 3, at strides of 2, of `[image, row, column, channel]`.
pub fn max_pool(x: T4) -> T4 {
    let pooled = |axis: usize| (x.extent(axis) - 1) / 2;
    generate([x.extent(0), pooled(1), pooled(2), x.extent(3)], |[n, i, j, c]| {
        let tap = |k: i64| x.at([n, 2 * i + k / 3, 2 * j + k % 3, c]);
        (1..9).map(tap).fold(tap(0), Exp::max)
    })
}

/// Deriche's recursive smoothing filter, along the columns and then along the rows.
pub fn deriche(image: M) -> M {
    let sweep = |xs: &M, row: &dyn Fn(S<i64>) -> Size| {
        let step = |k: S<i64>, (ys, x1, y1, y2): (M, V, V, V)| {
            let (i, x) = (row(k.clone()), xs.index_axis(0, row(k)));
            let y = &x * 0.11 - x1 * 0.06 + &y1 * 0.84 - y2 * 0.3;
            (ys.update(0, i, y.replicate(0, 1)), x, y, y1)
        };
        let zeros = fill([xs.extent(1)], 0.0f32);
        afor(xs.extent(0), step, (fill(xs.shape(), 0.0f32), &zeros, &zeros, &zeros)).0
    };
    let smooth = |xs: M| sweep(&xs, &Size::new) + sweep(&xs, &|k| xs.extent(0) - 1 - k);
    smooth(smooth(image).transpose()).transpose()
}

/// A hundred steps of the temperature in the layers of a chip.
pub fn hotspot3d(temperature: T3, power: T3) -> T3 {
    let conduct = |w: Window<f32, Dim3>| {
        0.4 * w.at([0, 0, 0])
            + 0.12 * (w.at([0, -1, 0]) + w.at([0, 1, 0]) + w.at([0, 0, -1]) + w.at([0, 0, 1]))
            + 0.05 * (w.at([-1, 0, 0]) + w.at([1, 0, 0]))
    };
    afor(100, |_, t| t.stencil(conduct, Boundary::Clamp) + &power * 0.3 + 1.6, temperature)
}

/// Twenty steps of viscous flow in a periodic box. Each relaxes the pressure thirty times.
pub fn channel_flow(u: M<f64>, v: M<f64>) -> (M<f64>, M<f64>) {
    type Field = M<f64>;
    let slope = |f: &Field, [i, j]: [i32; 2]| {
        f.stencil(|w| 0.5 * (w.at([i, j]) - w.at([-i, -j])), Boundary::Wrap)
    };
    let around = |f: &Field| {
        f.stencil(|w| w.at([-1, 0]) + w.at([1, 0]) + w.at([0, -1]) + w.at([0, 1]), Boundary::Wrap)
    };
    let step = |_, (u, v, p): (Field, Field, Field)| {
        let source = (slope(&u, [0, 1]) + slope(&v, [1, 0])) * 10.0;
        let p = afor(30, |_, p| (around(&p) - &source) * 0.25, p);
        let advance = |f: &Field, axis| {
            let carried = &u * slope(f, [0, 1]) + &v * slope(f, [1, 0]);
            f + (around(f) - f * 4.0 - carried - slope(&p, axis)) * 0.1
        };
        (advance(&u, [0, 1]), advance(&v, [1, 0]), p.clone())
    };
    let (u, v, _) = afor(20, step, (&u, v, fill(u.shape(), 0.0)));
    (u, v)
}
