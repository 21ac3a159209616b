//! Implements with rayon the workloads in which an element depends on all the elements before it.
//! Each first computes a prefix for every chunk, and then processes the chunks in parallel.

use accel::Dim1;
use rayon::prelude::*;

use super::peer_bench::{PeerBench, agree};
use super::simd::CHUNK;
use crate::measure::Outcome;

/// The exclusive scan of `items`.
fn starts<T, S: Copy>(items: Vec<T>, seed: S, next: impl Fn(S, T) -> S) -> Vec<S> {
    items
        .into_iter()
        .scan(seed, |state, item| Some(std::mem::replace(state, next(*state, item))))
        .collect()
}

pub fn scan(bench: &PeerBench) -> Outcome<f64> {
    let xs = bench.vector::<i32>(0)?;
    bench.time_into_buffer::<i32, Dim1>(|out| {
        let sums =
            xs.par_chunks(CHUNK).map(|xs| xs.iter().copied().fold(0, i32::wrapping_add)).collect();
        let chunks =
            (out.par_chunks_mut(CHUNK), xs.par_chunks(CHUNK), starts(sums, 0, i32::wrapping_add));
        chunks.into_par_iter().for_each(|(out, xs, mut sum)| {
            for (out, &x) in out.iter_mut().zip(xs) {
                sum = sum.wrapping_add(x);
                *out = sum;
            }
        });
    })
}

/// Each step depends on the previous one, so four independent runs are interleaved to hide the
/// latency.
pub fn recurrence(bench: &PeerBench) -> Outcome<f64> {
    // This length keeps the four runs in different cache sets.
    const RUN: usize = 2064;
    fn runs(xs: &[f32]) -> [&[f32]; 4] {
        std::array::from_fn(|k| &xs[k * (xs.len() / 4)..][..xs.len() / 4])
    }
    let (a, b) = (bench.vector::<f32>(0)?, bench.vector::<f32>(1)?);
    bench.time_into_buffer::<f32, Dim1>(|out| {
        let chunks = || a.par_chunks(4 * RUN).map(runs).zip(b.par_chunks(4 * RUN).map(runs));
        let maps = chunks().map(|(a, b)| {
            let mut maps = [(1.0f32, 0.0f32); 4];
            for k in 0..a[0].len() {
                maps = std::array::from_fn(|run| {
                    (maps[run].0 * a[run][k], maps[run].1.mul_add(a[run][k], b[run][k]))
                });
            }
            maps
        });
        let starts = starts(maps.collect::<Vec<_>>().into_flattened(), 0.0, |y: f32, (a, b)| {
            y.mul_add(a, b)
        });
        (out.par_chunks_mut(4 * RUN), chunks(), starts.as_chunks::<4>().0)
            .into_par_iter()
            .for_each(|(out, (a, b), &(mut ys))| {
                let len = a[0].len();
                for k in 0..len {
                    ys = std::array::from_fn(|run| ys[run].mul_add(a[run][k], b[run][k]));
                    (0..4).for_each(|run| out[run * len + k] = ys[run]);
                }
            });
    })
}

/// Cuts a slice into parts of these lengths.
fn parts<T>(mut items: &mut [T], lengths: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lengths.filter_map(|len| items.split_off_mut(..len)).collect()
}

pub fn filter(bench: &PeerBench) -> Outcome<f64> {
    let xs = bench.vector::<f32>(0)?;
    bench.time_into_buffer::<f32, Dim1>(|out| {
        let count = |xs: &[f32]| xs.iter().map(|&x| u32::from(x > 0.5)).sum::<u32>() as usize;
        let counts: Vec<usize> = xs.par_chunks(CHUNK).map(count).collect();
        parts(out, counts.into_iter()).into_par_iter().zip(xs.par_chunks(CHUNK)).for_each(
            |(out, xs)| {
                let mut kept = 0;
                for &x in xs {
                    let Some(place) = out.get_mut(kept) else { break };
                    *place = x;
                    kept += usize::from(x > 0.5);
                }
            },
        );
    })
}

/// A radix sort, which is several times as fast as `par_sort_unstable`. Threads spread the keys by
/// their highest digit, and each bucket is sorted in the cache.
pub fn sort(bench: &PeerBench) -> Outcome<f64> {
    const DIGITS: usize = 1 << 11;
    let xs = bench.vector::<i32>(0)?;
    let digit = |x: i32, shift: u32| ((x as u32 ^ 1 << 31) >> shift) as usize % DIGITS;
    let count = |xs: &[i32], shift: u32| {
        let mut counts = [0u32; DIGITS];
        xs.iter().for_each(|&x| counts[digit(x, shift)] += 1);
        counts
    };
    let pass = |from: &[i32], to: &mut [i32], shift: u32| {
        let mut places = count(from, shift);
        places.iter_mut().fold(0, |sum, place| sum + std::mem::replace(place, sum));
        for &x in from {
            let place = &mut places[digit(x, shift)];
            to[*place as usize] = x;
            *place += 1;
        }
    };
    let chunk = xs.len().div_ceil(2 * rayon::current_num_threads());
    let (time, theirs) = bench.time(vec![0; xs.len()], |out| {
        let counts: Vec<_> = xs.par_chunks(chunk).map(|xs| count(xs, 21)).collect();
        let lengths = |d: usize| counts.iter().map(move |counts| counts[d] as usize);
        let mut cursors = Vec::from_iter(counts.iter().map(|_| Vec::new()));
        for (k, part) in parts(out, (0..DIGITS).flat_map(lengths)).into_iter().enumerate() {
            cursors[k % counts.len()].push(part.iter_mut());
        }
        cursors.into_par_iter().zip(xs.par_chunks(chunk)).for_each(|(mut cursors, xs)| {
            xs.iter().for_each(|&x| {
                cursors[digit(x, 21)].next().into_iter().for_each(|place| *place = x)
            });
        });
        parts(out, (0..DIGITS).map(|d| lengths(d).sum())).into_par_iter().for_each_init(
            Vec::new,
            |spare, bucket| {
                spare.resize(bucket.len(), 0);
                pass(bucket, spare, 0);
                pass(spare, bucket, 11);
            },
        );
    })?;
    agree(&theirs, &bench.ours::<i32, Dim1>()?).map(|()| time)
}
