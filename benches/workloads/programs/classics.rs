//! Holds programs after the algorithms of PolyBench, NPBench and Rodinia. Each was written before
//! its plan was looked at, to test whether the compiler's rules carry over to new programs.

use accel::*;

use super::{M, S, T3, V};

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
