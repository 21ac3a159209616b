//! Implements with rayon the workloads that fold, into one result or into many.

use accel::{Dim0, Dim1, Dim2, Scalar, Vector};
use rayon::prelude::*;

use super::peer_bench::{PeerBench, agree};
use super::simd::{CHUNK, LANES, exp, fold, greater, lesser, sum};
use crate::measure::Outcome;

fn dot_of(xs: &[f32], ys: &[f32]) -> f32 {
    let ((xs, x_rest), (ys, y_rest), mut lanes) =
        (xs.as_chunks::<LANES>(), ys.as_chunks::<LANES>(), [0.0; LANES]);
    for (xs, ys) in xs.iter().zip(ys) {
        (0..LANES).for_each(|l| lanes[l] = xs[l].mul_add(ys[l], lanes[l]));
    }
    lanes.into_iter().chain(x_rest.iter().zip(y_rest).map(|(x, y)| x * y)).sum()
}

pub fn dot(bench: &PeerBench) -> Outcome<f64> {
    let (xs, ys) = (bench.vector::<f32>(0)?, bench.vector::<f32>(1)?);
    bench.time_into_buffer::<f32, Dim0>(|out| {
        out[0] = match xs.len() {
            ..=CHUNK => dot_of(xs, ys),
            _ => {
                xs.par_chunks(CHUNK).zip(ys.par_chunks(CHUNK)).map(|(xs, ys)| dot_of(xs, ys)).sum()
            }
        };
    })
}

pub fn stats(bench: &PeerBench) -> Outcome<f64> {
    const SIMD_WIDTH: usize = 16;
    const SEEDS: [f32; 4] = [f32::INFINITY, f32::NEG_INFINITY, 0.0, 0.0];
    let join = |a: [f32; 4], b: [f32; 4]| {
        [lesser(a[0], b[0]), greater(a[1], b[1]), a[2] + b[2], a[3] + b[3]]
    };
    let of = |xs: &[f32]| {
        let [mut low, mut high, mut sum, mut squares] = SEEDS.map(|seed| [seed; SIMD_WIDTH]);
        for xs in xs.as_chunks::<SIMD_WIDTH>().0 {
            low = std::array::from_fn(|l| lesser(low[l], xs[l]));
            high = std::array::from_fn(|l| greater(high[l], xs[l]));
            sum = std::array::from_fn(|l| sum[l] + xs[l]);
            squares = std::array::from_fn(|l| xs[l].mul_add(xs[l], squares[l]));
        }
        let [low, high, sum, squares] = std::hint::black_box([low, high, sum, squares]);
        (0..SIMD_WIDTH).map(|l| [low[l], high[l], sum[l], squares[l]]).fold(SEEDS, join)
    };
    let xs = bench.vector::<f32>(0)?;
    let (time, theirs) =
        bench.time(SEEDS, |out| *out = xs.par_chunks(CHUNK).map(of).reduce(|| SEEDS, join))?;
    type S = Scalar<f32>;
    let (a, b, c, d) = bench.result::<(S, S, S, S)>()?;
    [a, b, c, d]
        .iter()
        .zip(theirs)
        .try_for_each(|(ours, theirs)| agree(&[theirs], &[ours.item()?]))
        .map(|()| time)
}

pub fn softmax(bench: &PeerBench) -> Outcome<f64> {
    let (xs, width) = bench.matrix()?;
    bench.time_into_buffer::<f32, Dim2>(|out| {
        out.par_chunks_mut(width).zip(xs.par_chunks(width)).for_each(|(out, row)| {
            let top = fold(row, f32::NEG_INFINITY, greater);
            out.iter_mut().zip(row).for_each(|(out, x)| *out = exp(x - top));
            let scale = 1.0 / sum(out);
            out.iter_mut().for_each(|out| *out *= scale);
        });
    })
}

pub fn sum_rows(bench: &PeerBench) -> Outcome<f64> {
    let (xs, width) = bench.matrix()?;
    let halve = |row: &[f32; 16]| {
        let eight: [f32; 8] = std::array::from_fn(|l| row[l] + row[l + 8]);
        std::array::from_fn(|l| eight[l] + eight[l + 4])
    };
    // Short rows are summed in two steps. In a single step, the compiler would gather each column.
    let short = |(out, xs): (&mut [f32], &[f32])| {
        for (out, xs) in out.chunks_mut(64).zip(xs.as_chunks().0.chunks(64)) {
            let mut fours = [[0.0; 4]; 64];
            for (four, row) in fours.iter_mut().zip(xs) {
                *std::hint::black_box(four) = halve(row);
            }
            out.iter_mut().zip(&fours).for_each(|(out, [a, b, c, d])| *out = (a + c) + (b + d));
        }
    };
    bench.time_into_buffer::<f32, Dim1>(|out| match width {
        16 => out.par_chunks_mut(CHUNK / 16).zip(xs.par_chunks(CHUNK)).for_each(short),
        _ => out.par_iter_mut().zip(xs.par_chunks(width)).for_each(|(out, row)| {
            *out = row.par_chunks(CHUNK).map(sum).sum();
        }),
    })
}

pub fn sum_columns(bench: &PeerBench) -> Outcome<f64> {
    let (xs, width) = bench.matrix()?;
    let block_rows =
        (xs.len() / width / (4 * rayon::current_num_threads())).next_multiple_of(4).max(4);
    let of = |xs: &[f32]| {
        let mut sums = vec![0.0; width];
        for rows in xs.chunks_exact(4 * width) {
            let [a, b, c, d] = [0, 1, 2, 3].map(|k| &rows[k * width..][..width]);
            sums[..width]
                .iter_mut()
                .enumerate()
                .for_each(|(k, sum)| *sum += (a[k] + b[k]) + (c[k] + d[k]));
        }
        sums
    };
    bench.time_allocating::<f32, Dim1, _>(|| {
        xs.par_chunks(block_rows * width).map(of).reduce_with(add).unwrap_or_default()
    })
}

fn add<T: Copy + std::ops::AddAssign>(mut sums: Vec<T>, more: Vec<T>) -> Vec<T> {
    sums.iter_mut().zip(more).for_each(|(sum, x)| *sum += x);
    sums
}

pub fn histogram(bench: &PeerBench) -> Outcome<f64> {
    let xs = bench.vector::<f32>(0)?;
    // Four copies of the bins, so that equal keys seldom wait for each other.
    let of = |xs: &[f32]| {
        let (mut bins, mut keys) = ([[0u32; 256]; 4], [0u8; 256]);
        for xs in xs.as_chunks::<256>().0 {
            // After adding 2^23, the low bits of a float hold its integer value. This conversion
            // vectorises, whereas `as` does not.
            keys.iter_mut()
                .zip(xs)
                .for_each(|(key, x)| *key = ((x * 256.0).floor() + 8_388_608.0).to_bits() as u8);
            for keys in keys.as_chunks::<4>().0 {
                (0..4).for_each(|k| bins[k][usize::from(keys[k])] += 1);
            }
        }
        Vec::from_iter((0..256).map(|key| bins.iter().map(|bins| bins[key]).sum::<u32>()))
    };
    let (time, theirs) = bench.time(Vec::new(), |out| {
        *out = xs.par_chunks(8 * CHUNK).map(of).reduce_with(add).unwrap_or_default()
    })?;
    agree(&theirs, &Vec::from_iter(bench.ours::<i64, Dim1>()?.iter().map(|&n| n as u32)))
        .map(|()| time)
}

pub fn kmeans(bench: &PeerBench) -> Outcome<f64> {
    const SIMD_WIDTH: usize = 16;
    let (xs, ys): (Vec<f32>, Vec<f32>) =
        bench.input::<Vector<(f32, f32)>>(0)?.to_vec()?.into_iter().unzip();
    let centres = bench.input::<Vector<(f32, f32)>>(1)?.to_vec()?;
    let nearest = |xs: &[f32; SIMD_WIDTH], ys: &[f32; SIMD_WIDTH]| {
        let (mut least, mut which) = ([f32::INFINITY; SIMD_WIDTH], [0u32; SIMD_WIDTH]);
        for (k, &(cx, cy)) in (0..).zip(&centres) {
            let distances: [f32; SIMD_WIDTH] = std::array::from_fn(|l| {
                (xs[l] - cx).mul_add(xs[l] - cx, (ys[l] - cy) * (ys[l] - cy))
            });
            which = std::array::from_fn(|l| if distances[l] < least[l] { k } else { which[l] });
            least = std::array::from_fn(|l| lesser(distances[l], least[l]));
        }
        std::hint::black_box(which)
    };
    let of = |(xs, ys): (&[f32], &[f32])| {
        let mut sums = vec![[0.0; 4]; centres.len()];
        for (xs, ys) in xs.as_chunks().0.iter().zip(ys.as_chunks().0) {
            for (l, k) in nearest(xs, ys).into_iter().enumerate() {
                let (sum, point) = (&mut sums[k as usize], [xs[l], ys[l], 1.0, 0.0]);
                *sum = std::array::from_fn(|field| sum[field] + point[field]);
            }
        }
        sums.into_flattened()
    };
    let (time, theirs) = bench.time(Vec::new(), |out| {
        let sums = xs
            .par_chunks(CHUNK)
            .zip(ys.par_chunks(CHUNK))
            .map(of)
            .reduce_with(add)
            .unwrap_or_default();
        *out = sums.chunks(4).flat_map(|sum| [sum[0] / sum[2], sum[1] / sum[2]]).collect();
    })?;
    let ours = bench.ours::<(f32, f32), Dim1>()?;
    agree(&theirs, &Vec::from_iter(ours.into_iter().flat_map(<[f32; 2]>::from))).map(|()| time)
}

pub fn spmv(bench: &PeerBench) -> Outcome<f64> {
    const ROWS: usize = 1024;
    let (values, xs) = (bench.vector::<f32>(0)?, bench.vector::<f32>(1)?);
    let (offsets, columns) = (bench.vector::<i32>(2)?, bench.vector::<i32>(3)?);
    bench.time_into_buffer::<f32, Dim1>(|out| {
        out.par_chunks_mut(ROWS).enumerate().for_each(|(k, out)| {
            for (out, ends) in out.iter_mut().zip(offsets[k * ROWS..].windows(2)) {
                let entries = ends[0] as usize..ends[1] as usize;
                let entries = values[entries.clone()].iter().zip(&columns[entries]);
                *out = entries.map(|(value, &column)| value * xs[column as usize]).sum();
            }
        });
    })
}

#[inline(never)]
fn pulls(own: [&[f32; 8]; 3], bodies: &[([f32; 3], f32)], out: &mut [[f32; 8]; 3]) {
    let mut sums = [[0.0f32; 8]; 3];
    for &(q, mass) in bodies {
        let d: [[f32; 8]; 3] = std::array::from_fn(|k| std::array::from_fn(|l| q[k] - own[k][l]));
        let pull: [f32; 8] = std::array::from_fn(|l| {
            let square =
                d[0][l].mul_add(d[0][l], d[1][l].mul_add(d[1][l], d[2][l].mul_add(d[2][l], 0.01)));
            mass / (square * square.sqrt())
        });
        sums =
            std::array::from_fn(|k| std::array::from_fn(|l| d[k][l].mul_add(pull[l], sums[k][l])));
    }
    *out = sums;
}

pub fn nbody(bench: &PeerBench) -> Outcome<f64> {
    let bodies = bench.input::<Vector<([f32; 3], f32)>>(0)?.to_vec()?;
    let axes = [0, 1, 2].map(|k| Vec::from_iter(bodies.iter().map(|body| body.0[k])));
    let (time, theirs) = bench.time(vec![[[0.0; 8]; 3]; bodies.len() / 8], |out| {
        out.par_iter_mut().enumerate().for_each(|(k, out)| {
            pulls(axes.each_ref().map(|axis| &axis.as_chunks().0[k]), &bodies, out);
        });
    })?;
    let theirs = theirs.iter().flat_map(|sums| (0..8).flat_map(|l| sums.map(|axis| axis[l])));
    agree(&Vec::from_iter(theirs), bench.ours::<[f32; 3], Dim1>()?.as_flattened()).map(|()| time)
}
