//! Times programs whose data is larger than the GPU's memory limit, and compares each with the time
//! of just transferring its input and result. It needs no peer.

use std::collections::BinaryHeap;
use std::time::Instant;

use accel::*;

use crate::measure::{Outcome, guarded, verdict};
use crate::programs::V;

const LIMIT: u64 = 256 << 20;
/// The floor of a program that takes one pass, of one that sorts, and of one that selects. A
/// selection reads its input three times, and returns almost nothing.
const SELECTING: f64 = 0.15;
const ONE_PASS: f64 = 0.7;
const SORTING: f64 = 0.25;
/// The number of keys of the group-by.
const GROUPS: usize = 1 << 16;
/// The length of a row, for the stencil.
const WIDTH: usize = 1 << 10;

struct Case {
    name: &'static str,
    /// The least allowed ratio of the transfers' time to the program's.
    floor: f64,
    program: fn(V<i32>) -> V<i32>,
    is_right: fn(&[i32], &[i32]) -> bool,
}

fn equals(got: &[i32], want: impl IntoIterator<Item = i32>) -> bool {
    got.iter().copied().eq(want)
}

/// Spreads a number of the input, and its position, over all 32 bits.
fn scrambled(xs: &V<i32>) -> V<i32> {
    xs.imap(|[at], x| (at.cast::<i32>() ^ x) * 0x21f0_aaad)
}

fn scrambled_on_host(xs: &[i32]) -> impl Iterator<Item = i32> {
    xs.iter().enumerate().map(|(at, x)| (at as i32 ^ x).wrapping_mul(0x21f0_aaad))
}

const CASES: [Case; 9] = [
    Case {
        name: "map",
        floor: ONE_PASS,
        program: |xs| xs * 3 + 1,
        is_right: |xs, got| equals(got, xs.iter().map(|x| x * 3 + 1)),
    },
    Case {
        name: "fold",
        floor: ONE_PASS,
        program: |xs| xs.sum().flatten(),
        is_right: |xs, got| got == [xs.iter().fold(0, |sum, &x| x.wrapping_add(sum))],
    },
    Case {
        name: "scan",
        floor: ONE_PASS,
        program: |xs| xs.scanl1(|a, b| a + b),
        is_right: |xs, got| {
            let add = |sum: &mut i32, &x| Some(sum.wrapping_add(x)).inspect(|&next| *sum = next);
            equals(got, xs.iter().scan(0, add))
        },
    },
    Case {
        name: "filter",
        floor: ONE_PASS,
        program: |xs| xs.filter(|x| x.lt(128)),
        is_right: |xs, got| equals(got, xs.iter().copied().filter(|&x| x < 128)),
    },
    Case {
        name: "histogram",
        floor: ONE_PASS,
        program: |xs| histogram(256, xs.cast::<i64>()).cast(),
        is_right: |xs, got| {
            let mut counts = [0; 256];
            xs.iter().for_each(|&x| counts[x as usize] += 1);
            got == counts
        },
    },
    Case {
        name: "stencil",
        floor: ONE_PASS,
        program: |xs| {
            let m: Acc<i32, Dim2> = xs.reshape((xs.len() / WIDTH, WIDTH));
            m.stencil(|w| w.at([-1, 0]) + w.at([1, 0]) - w.at([0, 1]), Boundary::Clamp).flatten()
        },
        is_right: |xs, got| {
            let at = |k: usize| {
                let below = if k + WIDTH < xs.len() { k + WIDTH } else { k };
                let right = k + usize::from(k % WIDTH + 1 < WIDTH);
                xs[k.checked_sub(WIDTH).unwrap_or(k)] + xs[below] - xs[right]
            };
            equals(got, (0..xs.len()).map(at))
        },
    },
    Case {
        name: "top_k",
        floor: SELECTING,
        program: |xs| scrambled(&xs).top_k(100).0,
        is_right: |xs, got| {
            let best = Vec::from_iter(scrambled_on_host(xs).filter(|&x| x >= got[99]));
            equals(got, BinaryHeap::from(best).into_sorted_vec().into_iter().rev().take(100))
        },
    },
    Case {
        name: "sort",
        floor: SORTING,
        program: |xs| scrambled(&xs).sort(),
        is_right: |xs, got| {
            let hash = |x: i32| (x as u64 ^ 0x5555).wrapping_pow(3) >> 7;
            let sum = |all: &mut dyn Iterator<Item = i32>| all.map(hash).fold(0, u64::wrapping_add);
            got.is_sorted() && sum(&mut got.iter().copied()) == sum(&mut scrambled_on_host(xs))
        },
    },
    Case {
        name: "group-by",
        floor: SORTING,
        program: |xs| {
            xs.reduce_by_key(|a, b| a + b, scrambled(&xs) >> (32 - GROUPS.ilog2() as i32)).1
        },
        is_right: |xs, got| {
            let mut sums = vec![None; GROUPS];
            for (key, x) in scrambled_on_host(xs).zip(xs) {
                *sums[((key >> (32 - GROUPS.ilog2())) + GROUPS as i32 / 2) as usize]
                    .get_or_insert(0) += x;
            }
            equals(got, sums.into_iter().flatten())
        },
    },
];

/// Numbers below 256, in pageable memory.
fn input(bytes: usize) -> Vector<i32> {
    let mixed = |k: u64| (k ^ k >> 15).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
    Vector::from(Vec::from_iter((0..bytes as u64 / 4).map(|k| mixed(k) as i32)))
}

fn check(case: &Case, xs: &Vector<i32>, got: &Vector<i32>) -> Outcome<()> {
    match (case.is_right)(xs.as_slice()?, got.as_slice()?) {
        true => Ok(()),
        false => Err("its result is wrong".into()),
    }
}

/// Returns the seconds that the transfers take on a GPU with enough memory, and that the whole
/// program takes on one without. Each is the median of three runs, which follow one run whose
/// result is checked.
fn time(case: &Case, xs: &Vector<i32>, [ample, tight]: [&Cuda; 2]) -> Outcome<[f64; 2]> {
    let (whole, streamed) = (ample.run1(case.program)?, tight.run1(case.program)?);
    check(case, xs, &streamed.call(xs)?)?;
    let (mut moving, mut running) = ([0.0; 3], [0.0; 3]);
    for (moved, run) in moving.iter_mut().zip(&mut running) {
        let start = Instant::now();
        ample.upload(xs)?;
        let (up, result) = (start.elapsed(), whole.call(xs)?);
        ample.synchronize()?;
        let start = Instant::now();
        result.download()?;
        *moved = (up + start.elapsed()).as_secs_f64();
        // Otherwise the chunks would be copied from the device instead of from the host.
        ample.release(xs)?;
        drop(result);
        let (start, result) = (Instant::now(), streamed.call(xs)?);
        result.download()?;
        *run = start.elapsed().as_secs_f64();
    }
    Ok([moving, running].map(|mut times| *times.select_nth_unstable_by(1, f64::total_cmp).1))
}

/// Runs every case on an input of each size in `sizes`, in GiB. The default sizes are 1 and 10.
pub fn report(sizes: &[String]) -> Outcome<()> {
    let sizes = sizes.iter().map(|size| size.parse()).collect::<Result<Vec<usize>, _>>()?;
    let ample = Cuda::builder().memory_limit(u64::MAX).build()?;
    let (tight, mut problems) = (Cuda::builder().memory_limit(LIMIT).build()?, Vec::new());
    println!("| Program | GiB | Transfers (ms) | In chunks (ms) | Ratio |\n|---|---|---|---|---|");
    for &size in if sizes.is_empty() { &[1, 10] } else { &sizes[..] } {
        let xs = input(size << 30);
        for case @ Case { name, floor, .. } in &CASES {
            match guarded(|| time(case, &xs, [&ample, &tight])) {
                Ok([moved, run]) => {
                    let (ratio, moved, run) = (moved / run, 1e3 * moved, 1e3 * run);
                    println!("| {name} | {size} | {moved:.0} | {run:.0} | {ratio:.2} |");
                    problems.extend((ratio < *floor).then(|| format!("{name} is under {floor}")));
                }
                Err(why) => problems.push(format!("{name} over {size} GiB: {why}")),
            }
        }
    }
    let peak = tight.counters().peak_bytes_in_use;
    println!("\nAt most {} of {} MiB were in use.", peak >> 20, LIMIT >> 20);
    problems.extend((peak > LIMIT).then(|| "the limit was exceeded".into()));
    verdict(problems)
}

/// Checks each program on a few rows, with no GPU.
pub fn smoke() -> Vec<String> {
    let xs = input(4 * 3 * WIDTH);
    let outcome = |case: &Case| check(case, &xs, &Interpreter.run((case.program)(use_(&xs)))?);
    let problem = |case: &Case| outcome(case).err().map(|why| format!("{}: {why}", case.name));
    CASES.iter().filter_map(problem).collect()
}
