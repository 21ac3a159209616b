//! Implements the workloads as a user of ndarray would: on one thread, by whole-array operations,
//! and with `Zip` for long formulas.

use accel::{Dim1, Dim2, Matrix, Vector};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, Zip, aview1, s};

use super::peer_bench::{PeerBench, agree};
use super::simd::option;
use crate::measure::Outcome;

fn vector<'a>(bench: &'a PeerBench, position: usize) -> Outcome<ArrayView1<'a, f32>> {
    bench.vector(position).map(aview1)
}

fn matrix<'a>(bench: &'a PeerBench) -> Outcome<ArrayView2<'a, f32>> {
    let (xs, width) = bench.matrix()?;
    Ok(ArrayView2::from_shape((xs.len() / width, width), xs)?)
}

pub fn saxpy(bench: &PeerBench) -> Outcome<f64> {
    let (x, y) = (vector(bench, 0)?, vector(bench, 1)?);
    bench.time_allocating::<f32, Dim1, _>(|| 2.5 * &x + y)
}

pub fn round_trip(bench: &PeerBench) -> Outcome<f64> {
    let x = vector(bench, 0)?;
    bench.time_allocating::<f32, Dim1, _>(|| x.mapv(|x| x * 2.0 + 1.0))
}

/// Times one of ndarray's sums. ndarray keeps only eight accumulators, which lose digits at these
/// lengths, so the result is checked on a prefix of the input.
fn summing(
    bench: &PeerBench,
    sum: impl Fn(usize) -> f32,
    exact: impl Fn(usize) -> f64,
    len: usize,
) -> Outcome<f64> {
    let part = len.min(1 << 16);
    agree(&[f64::from(sum(part))], &[(0..part).map(exact).sum()])?;
    Ok(bench.time(0.0, |out| *out = sum(len))?.0)
}

pub fn dot(bench: &PeerBench) -> Outcome<f64> {
    let (x, y) = (vector(bench, 0)?, vector(bench, 1)?);
    summing(bench, |n| x.slice(s![..n]).dot(&y.slice(s![..n])), |k| f64::from(x[k] * y[k]), x.len())
}

pub fn stats(bench: &PeerBench) -> Outcome<f64> {
    let x = vector(bench, 0)?;
    let all = |n: usize| {
        let x = x.slice(s![..n]);
        std::hint::black_box((
            x.fold(f32::INFINITY, |a, &b| a.min(b)),
            x.fold(f32::NEG_INFINITY, |a, &b| a.max(b)),
        ));
        x.sum() + x.dot(&x)
    };
    summing(bench, all, |k| f64::from(x[k] + x[k] * x[k]), x.len())
}

pub fn black_scholes(bench: &PeerBench) -> Outcome<f64> {
    let (s, x, t) = (vector(bench, 0)?, vector(bench, 1)?, vector(bench, 2)?);
    let (time, [calls, puts]) = bench.time(<[Array1<f32>; 2]>::default(), |out| {
        let (mut calls, mut puts) = (Array1::zeros(s.len()), Array1::zeros(s.len()));
        Zip::from(&mut calls).and(&mut puts).and(s).and(x).and(t).for_each(
            |call, put, &s, &x, &t| {
                (*call, *put) = option(s, x, t, f32::exp, f32::ln);
            },
        );
        *out = [calls, puts];
    })?;
    let ours = bench.result::<(Vector<f32>, Vector<f32>)>()?;
    agree(&calls.to_vec(), ours.0.as_slice()?)
        .and(agree(&puts.to_vec(), ours.1.as_slice()?))
        .map(|()| time)
}

pub fn softmax(bench: &PeerBench) -> Outcome<f64> {
    let m = matrix(bench)?;
    bench.time_allocating::<f32, Dim2, _>(|| {
        let top = m.map_axis(Axis(1), |row| row.fold(f32::NEG_INFINITY, |a, &b| a.max(b)));
        let powers = (&m - &top.insert_axis(Axis(1))).mapv_into(f32::exp);
        let sums = powers.sum_axis(Axis(1)).insert_axis(Axis(1));
        powers / &sums
    })
}

pub fn sum_rows(bench: &PeerBench) -> Outcome<f64> {
    let m = matrix(bench)?;
    bench.time_allocating::<f32, Dim1, _>(|| m.sum_axis(Axis(1)))
}

pub fn sum_columns(bench: &PeerBench) -> Outcome<f64> {
    let m = matrix(bench)?;
    bench.time_allocating::<f32, Dim1, _>(|| m.sum_axis(Axis(0)))
}

pub fn scan(bench: &PeerBench) -> Outcome<f64> {
    let x = aview1(bench.vector::<i32>(0)?);
    bench.time_allocating::<i32, Dim1, _>(|| {
        let mut sums = x.to_owned();
        sums.accumulate_axis_inplace(Axis(0), |&before, own| *own += before);
        sums
    })
}

pub fn filter(bench: &PeerBench) -> Outcome<f64> {
    let x = vector(bench, 0)?;
    bench.time_allocating::<f32, Dim1, _>(|| {
        Array1::from_iter(x.iter().copied().filter(|&x| x > 0.5))
    })
}

pub fn transpose(bench: &PeerBench) -> Outcome<f64> {
    let m = matrix(bench)?;
    bench.time_allocating::<f32, Dim2, _>(|| m.t().as_standard_layout().into_owned())
}

/// The grid, with its edges repeated `by` times.
fn padded(m: ArrayView2<'_, f32>, by: usize) -> Array2<f32> {
    let (rows, columns) = m.dim();
    let mut wide = Array2::zeros((rows + 2 * by, columns + 2 * by));
    wide.slice_mut(s![by..by + rows, by..by + columns]).assign(&m);
    for (axis, len) in [(Axis(0), rows), (Axis(1), columns)] {
        for (from, to) in (0..by).flat_map(|k| [(by, k), (by + len - 1, by + len + k)]) {
            let edge = wide.index_axis(axis, from).to_owned();
            wide.index_axis_mut(axis, to).assign(&edge);
        }
    }
    wide
}

/// The neighbours at an offset, in a grid that was padded.
fn shifted(wide: &Array2<f32>, by: usize, [y, x]: [isize; 2]) -> ArrayView2<'_, f32> {
    let ([y, x], (rows, columns)) = ([y, x].map(|step| by.saturating_add_signed(step)), wide.dim());
    wide.slice(s![y..y + rows - 2 * by, x..x + columns - 2 * by])
}

fn smooth(m: ArrayView2<'_, f32>) -> Array2<f32> {
    let wide = padded(m, 1);
    let [a, b, c, d] = [[-1, 0], [1, 0], [0, -1], [0, 1]].map(|offset| shifted(&wide, 1, offset));
    (&a + &b + c + d) * 0.25
}

pub fn jacobi(bench: &PeerBench) -> Outcome<f64> {
    let m = matrix(bench)?;
    bench.time_allocating::<f32, Dim2, _>(|| smooth(m))
}

fn correlate(m: ArrayView2<'_, f32>, terms: &[([isize; 2], f32)]) -> Array2<f32> {
    let (wide, mut sums) = (padded(m, 2), Array2::zeros(m.dim()));
    terms.iter().for_each(|&(offset, weight)| sums.scaled_add(weight, &shifted(&wide, 2, offset)));
    sums
}

pub fn edges(bench: &PeerBench) -> Outcome<f64> {
    let gauss =
        [(-2, 0.0625), (-1, 0.25), (0, 0.375), (1, 0.25), (2, 0.0625)].map(|(d, g)| ([0, d], g));
    let sobel = [
        ([-1, 1], 1.0),
        ([0, 1], 2.0),
        ([1, 1], 1.0),
        ([-1, -1], -1.0),
        ([0, -1], -2.0),
        ([1, -1], -1.0),
    ];
    let (m, transposed) = (matrix(bench)?, |([y, x], weight): ([isize; 2], f32)| ([x, y], weight));
    bench.time_allocating::<f32, Dim2, _>(|| {
        let blurred = correlate(correlate(m, &gauss).view(), &gauss.map(transposed));
        let (gx, gy) =
            (correlate(blurred.view(), &sobel), correlate(blurred.view(), &sobel.map(transposed)));
        Zip::from(&gx).and(&gy).map_collect(|x, y| (x * x + y * y).sqrt())
    })
}

pub fn relax(bench: &PeerBench) -> Outcome<f64> {
    let m = matrix(bench)?;
    bench.time_allocating::<f32, Dim2, _>(|| {
        let mut grid = m.to_owned();
        for _ in 0..1000 {
            let next = smooth(grid.view());
            let change = Zip::from(&next)
                .and(&grid)
                .fold(0.0, |most: f32, new, old| most.max((new - old).abs()));
            grid = next;
            if change <= 1e-9 {
                break;
            }
        }
        grid
    })
}

pub fn nbody(bench: &PeerBench) -> Outcome<f64> {
    let bodies = bench.input::<Vector<([f32; 3], f32)>>(0)?.to_vec()?;
    let axes = [0, 1, 2].map(|k| Array1::from_iter(bodies.iter().map(|body| body.0[k])));
    let masses = Array1::from_iter(bodies.iter().map(|body| body.1));
    let pull = |k: usize| {
        let d = axes.each_ref().map(|axis| axis - axis[k]);
        let pulls =
            Zip::from(&d[0]).and(&d[1]).and(&d[2]).and(&masses).map_collect(|x, y, z, mass| {
                let square = x * x + y * y + z * z + 0.01;
                mass / (square * square.sqrt())
            });
        d.map(|d| d.dot(&pulls))
    };
    let (time, theirs) =
        bench.time(Vec::new(), |out| *out = (0..bodies.len()).flat_map(pull).collect())?;
    agree(&theirs, bench.ours::<[f32; 3], Dim1>()?.as_flattened()).map(|()| time)
}

pub fn mandelbrot(bench: &PeerBench) -> Outcome<f64> {
    let side = bench.result::<Matrix<i32>>()?.shape()[0];
    let steps = |(row, column): (usize, usize)| {
        let [ci, cr] =
            [(row, 1.5), (column, 2.0)].map(|(k, shift)| 3.0 * k as f32 / side as f32 - shift);
        let (mut x, mut y, mut n) = (0.0f32, 0.0f32, 0);
        while n < 256 && x * x + y * y <= 4.0 {
            (x, y, n) = (x * x - y * y + cr, 2.0 * x * y + ci, n + 1);
        }
        n
    };
    bench.time_allocating::<i32, Dim2, _>(|| Array2::from_shape_fn((side, side), steps))
}
