//! Implements the element-wise workloads with rayon.

use accel::{Dim1, Dim2, Matrix, Vector};
use rayon::prelude::*;

use super::peer_bench::{PeerBench, agree};
use super::simd::{CHUNK, LANES, exp, ln, option};
use crate::measure::Outcome;

pub fn saxpy(bench: &PeerBench) -> Outcome<f64> {
    let (xs, ys) = (bench.vector::<f32>(0)?, bench.vector::<f32>(1)?);
    bench.time_into_buffer::<f32, Dim1>(|out| {
        (out.par_chunks_mut(CHUNK), xs.par_chunks(CHUNK), ys.par_chunks(CHUNK))
            .into_par_iter()
            .for_each(|(out, xs, ys)| {
                out.iter_mut().zip(xs).zip(ys).for_each(|((out, x), &y)| *out = x.mul_add(2.5, y));
            });
    })
}

pub fn round_trip(bench: &PeerBench) -> Outcome<f64> {
    let xs = bench.vector::<f32>(0)?;
    bench.time_into_buffer::<f32, Dim1>(|out| {
        out.par_chunks_mut(CHUNK).zip(xs.par_chunks(CHUNK)).for_each(|(out, xs)| {
            out.iter_mut().zip(xs).for_each(|(out, x)| *out = x.mul_add(2.0, 1.0));
        });
    })
}

#[inline(never)]
fn price(calls: &mut [f32], puts: &mut [f32], [s, x, t]: [&[f32]; 3]) {
    for ((call, put), ((&s, &x), &t)) in calls.iter_mut().zip(puts).zip(s.iter().zip(x).zip(t)) {
        (*call, *put) = option(s, x, t, exp, ln);
    }
}

pub fn black_scholes(bench: &PeerBench) -> Outcome<f64> {
    let inputs = [bench.vector::<f32>(0)?, bench.vector(1)?, bench.vector(2)?];
    let room = || vec![0.0; inputs[0].len()];
    let (time, (calls, puts)) = bench.time((room(), room()), |(calls, puts)| {
        calls.par_chunks_mut(CHUNK).zip(puts.par_chunks_mut(CHUNK)).enumerate().for_each(
            |(k, (calls, puts))| {
                price(calls, puts, inputs.map(|input| &input[k * CHUNK..]));
            },
        );
    })?;
    let ours = bench.result::<(Vector<f32>, Vector<f32>)>()?;
    agree(&calls, ours.0.as_slice()?).and(agree(&puts, ours.1.as_slice()?)).map(|()| time)
}

/// All SIMD lanes iterate until the last has escaped. An escaped point never comes back, so its
/// count stays right.
#[inline(never)]
fn escape(cr: &[f32; LANES], ci: f32, steps: &mut [i32; LANES]) {
    let (mut xs, mut ys, mut counts) = ([0.0f32; LANES], [0.0f32; LANES], [0; LANES]);
    for _ in 0..256 {
        let mut any = 0;
        for l in 0..LANES {
            let (x, y) = (xs[l], ys[l]);
            let inside = -i32::from(x * x + y * y <= 4.0);
            (xs[l], ys[l]) = (x * x - y * y + cr[l], 2.0 * x * y + ci);
            counts[l] -= inside;
            any |= inside;
        }
        if any == 0 {
            break;
        }
    }
    *steps = counts;
}

pub fn mandelbrot(bench: &PeerBench) -> Outcome<f64> {
    let side = bench.result::<Matrix<i32>>()?.shape()[0];
    let place = |k: usize| 3.0 * k as f32 / side as f32;
    bench.time_into_buffer::<i32, Dim2>(|out| {
        let reals = Vec::from_iter((0..side).map(|column| place(column) - 2.0));
        out.par_chunks_mut(side).enumerate().for_each(|(row, out)| {
            for (steps, cr) in out.as_chunks_mut().0.iter_mut().zip(reals.as_chunks().0) {
                escape(cr, place(row) - 1.5, steps);
            }
        });
    })
}
