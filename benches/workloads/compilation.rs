//! Times the first result of programs with long scalar code, each in a new process with an empty cache.

use std::time::Instant;

use accel::*;

use crate::measure::{Outcome, in_new_process, verdict};

/// The flag that makes this binary run one of [`PROGRAMS`] and print the time. The next two
/// arguments are the program's index and its length.
pub const ONCE: &str = "--compile-once";

const MAX_SECONDS: f64 = 3.0;
/// Ten times the code may take this many times as long.
const MAX_GROWTH: f64 = 15.0;
const SIDE: usize = 256;

type V = Acc<f32, Dim1>;

/// What must hold of a program's time.
#[derive(Clone, Copy)]
enum Bound {
    /// At this length, the time is under [`MAX_SECONDS`].
    At(i32),
    /// From this length to ten times as long, the time grows by a factor of at most [`MAX_GROWTH`].
    From(i32),
}

type Builder = fn(V, i32) -> V;

fn blur(xs: V, side: i32, boundary: Boundary<f32>) -> V {
    let shifts = || -side / 2..=side / 2;
    let taps = || shifts().flat_map(|i| shifts().map(move |j| [i, j]));
    let sum = |w: Window<f32, Dim2>| taps().map(|tap| w.at(tap)).sum::<Exp<f32>>();
    xs.reshape([SIDE, SIDE]).stencil(sum, boundary).compute().flatten()
}

fn repeat<T: Num + Ordered>(xs: V, times: i32, step: impl Fn(Exp<T>, i32) -> Exp<T>) -> V {
    xs.map(|x| (0..times).fold(x.cast(), &step).cast())
}

const PROGRAMS: [(&str, Bound, Builder); 10] = [
    ("A mirrored box stencil of side n", Bound::At(21), |xs, n| blur(xs, n, Boundary::Mirror)),
    ("The same with a constant border", Bound::At(21), |xs, n| {
        blur(xs, n, Boundary::Constant(0.0))
    }),
    ("n times `x.sin() + x.exp() * 0.01`", Bound::At(100), |xs, n| {
        repeat::<f32>(xs, n, |x, _| x.sin() + x.exp() * 0.01)
    }),
    ("The same in `f64`", Bound::At(100), |xs, n| {
        repeat::<f64>(xs, n, |x, _| x.sin() + x.exp() * 0.01)
    }),
    ("n times `x.powf(x).tanh() + x.ln()`", Bound::At(100), |xs, n| {
        repeat::<f32>(xs, n, |x, _| x.powf(x).tanh() + x.ln())
    }),
    ("n choices", Bound::At(200), |xs, n| {
        repeat::<f32>(xs, n, |x, _| cond(x.gt(0.5), || x.exp() - 2.0, || x * 1.5 + 0.1))
    }),
    ("n loops", Bound::At(100), |xs, n| {
        repeat::<i64>(xs, n, |x, _| for_(0, x & 3, |i, y| y * y + i, x))
    }),
    ("n gathers in a chain", Bound::At(300), |xs, n| {
        let next = xs.cast::<i32>().compute();
        repeat::<i32>(xs, n, |at, _| next.at([at]))
    }),
    ("n times `x * x + x` in `i64`", Bound::From(400), |xs, n| {
        repeat::<i64>(xs, n, |x, _| x * x + x)
    }),
    ("The same with n constants", Bound::From(400), |xs, n| {
        repeat::<i64>(xs, n, |x, k| x * x + i64::from(k))
    }),
];

pub fn once() -> Outcome<()> {
    let number = |k: usize| std::env::args().nth(k).unwrap_or_default().parse::<i32>();
    let (.., build) = PROGRAMS.get(number(2)? as usize).ok_or("there is no such program")?;
    let xs = Vector::from_iter((0..SIDE * SIDE).map(|k| (k % 1000) as f32 / 100.0));
    let (backend, start) = (Backend::from_env()?, Instant::now());
    backend.run(build(use_(xs), number(3)?))?.download()?;
    println!("{}", start.elapsed().as_secs_f64());
    Ok(())
}

fn seconds(backend: &str, number: usize, length: i32) -> Outcome<f64> {
    let cache = tempfile::tempdir()?;
    in_new_process(|command| {
        command.args([ONCE, &number.to_string(), &length.to_string()]);
        command.env("ACCEL_BACKEND", backend).env("ACCEL_CACHE_DIR", cache.path());
        // NVRTC has a cache of its own.
        command.env("CUDA_CACHE_DISABLE", "1")
    })
}

/// Times the CPU, and the GPU if there is one.
pub fn report() -> Outcome<()> {
    let has_gpu = Cuda::devices().is_ok_and(|gpus| !gpus.is_empty());
    let backends = &["cpu", "cuda"][..1 + usize::from(has_gpu)];
    println!("| Program | n | {} (s) |", backends.join(" (s) | "));
    println!("|---|---|{}", "---|".repeat(backends.len()));
    let mut problems = Vec::new();
    for (number, (name, bound, _)) in PROGRAMS.into_iter().enumerate() {
        let lengths = match bound {
            Bound::At(length) => vec![length],
            Bound::From(length) => vec![length, 10 * length],
        };
        let mut cells = vec![Vec::from_iter(lengths.iter().map(i32::to_string)).join(" and ")];
        for backend in backends {
            let times = lengths.iter().map(|&length| seconds(backend, number, length));
            let times = times.collect::<Outcome<Vec<f64>>>()?;
            let is_slow = times[0] > MAX_SECONDS || times[times.len() - 1] > MAX_GROWTH * times[0];
            problems.extend(is_slow.then(|| format!("{name} takes {times:.2?} s on {backend}")));
            cells.push(Vec::from_iter(times.iter().map(|time| format!("{time:.2}"))).join(" and "));
        }
        println!("| {name} | {} |", cells.join(" | "));
    }
    verdict(problems)
}
