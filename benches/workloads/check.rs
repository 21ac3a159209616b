//! Compares results with what plain Rust gives. The inputs are large, so the checks use all cores.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use accel::{Array, Dim, Prim};

use crate::measure::Outcome;

/// How far a float may lie from the `f64` result.
#[derive(Debug, Clone, Copy)]
pub enum Within {
    Absolute(f64),
    Relative(f64),
    /// The sum of the two.
    Both {
        absolute: f64,
        relative: f64,
    },
}

/// The tolerance for a tree sum of positive terms. It allows 67 roundings that all go the same way,
/// whereas losing 4,096 of 2^28 terms gives four times that error.
pub const TREE_SUM: Within = Within::Relative(4e-6);

/// The tolerance for up to 2^14 positive terms, which one thread may add sequentially. Such a sum
/// has a standard deviation of 2e-6, whereas losing a term gives an error of 6e-5.
pub const SEQUENTIAL_SUM: Within = Within::Relative(2e-5);

impl Within {
    /// Checks the element at position `at`. A NaN never passes.
    pub fn check(self, at: usize, got: impl Into<f64>, want: f64) -> Outcome<()> {
        let got = got.into();
        let most = match self {
            Within::Absolute(most) => most,
            Within::Relative(share) => share * want.abs(),
            Within::Both { absolute, relative } => absolute + relative * want.abs(),
        };
        if (got - want).abs() <= most {
            return Ok(());
        }
        Err(format!("element {at} is {got}, not within {most:.1e} of {want}").into())
    }
}

fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs `job` on each of `0..count`, and returns the results in order. Each thread takes the next
/// index when it is free.
pub fn in_parallel<T: Send + Sync>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (next, results) =
        (AtomicUsize::new(0), Vec::from_iter((0..count).map(|_| OnceLock::new())));
    on_all_threads(&|| {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        taken.take_while(|&k| k < count).for_each(|k| _ = results[k].set(job(k)));
    });
    results.into_iter().map(|result| result.into_inner().expect("each job has run")).collect()
}

fn on_all_threads(work: &(dyn Fn() + Sync)) {
    std::thread::scope(|scope| (0..threads()).for_each(|_| _ = scope.spawn(work)));
}

/// Splits `0..len` into ranges, runs `job` on each, and returns the results in order. There are
/// more ranges than threads, since their costs may differ.
pub fn in_parts<T: Send + Sync>(len: usize, job: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
    let parts = len.min(8 * threads());
    in_parallel(parts, |k| job(k * len / parts..(k + 1) * len / parts))
}

/// The first failure of `check` in `0..len`.
pub fn each(len: usize, check: impl Fn(usize) -> Outcome<()> + Sync) -> Outcome<()> {
    in_parts(len, |mut part| part.try_for_each(&check)).into_iter().collect()
}

/// As [`each`], for about `count` positions, where checking all would be slow. They are the first,
/// the last, and a random one from each of `count` equal ranges, so that they fall on every part of
/// a tile.
pub fn sample(
    len: usize,
    count: usize,
    check: impl Fn(usize) -> Outcome<()> + Sync,
) -> Outcome<()> {
    if len <= count {
        return each(len, check);
    }
    let from_range = |k: usize| k * len / count..(k + 1) * len / count;
    each(count, |k| check(fastrand::Rng::with_seed(k as u64).usize(from_range(k))))?;
    check(0).and_then(|()| check(len - 1))
}

/// The sum of `term` over `0..len`.
pub fn total(len: usize, term: impl Fn(usize) -> f64 + Sync) -> f64 {
    in_parts(len, |part| part.map(&term).sum::<f64>()).into_iter().sum()
}

/// Checks that `what` is as it should be.
pub fn same<T: PartialEq + Debug>(what: &str, got: T, want: T) -> Outcome<()> {
    if got == want { Ok(()) } else { Err(format!("{what} is {got:?}, not {want:?}").into()) }
}

/// The elements of an array, which must have this shape.
pub fn elements<T: Prim, D: Dim>(got: &Array<T, D>, shape: D::Extents) -> Outcome<&[T]> {
    same("the shape", got.shape(), shape)?;
    Ok(got.as_slice()?)
}

/// Checks the shape, and every element against `want` of its position.
pub fn close<T: Prim + Into<f64>, D: Dim>(
    got: &Array<T, D>,
    shape: D::Extents,
    within: Within,
    want: impl Fn(usize) -> f64 + Sync,
) -> Outcome<()> {
    let got = elements(got, shape)?;
    each(got.len(), |at| within.check(at, got[at], want(at)))
}

/// As [`close`], for a [`sample`] of the elements.
pub fn sampled<T: Prim + Into<f64>, D: Dim>(
    got: &Array<T, D>,
    shape: D::Extents,
    within: Within,
    want: impl Fn(usize) -> f64 + Sync,
) -> Outcome<()> {
    let got = elements(got, shape)?;
    sample(got.len(), 1 << 16, |at| within.check(at, got[at], want(at)))
}

/// As [`close`], with no tolerance.
pub fn equal<T: Prim, D: Dim>(
    got: &Array<T, D>,
    shape: D::Extents,
    want: impl Fn(usize) -> T + Sync,
) -> Outcome<()> {
    let got = elements(got, shape)?;
    each(got.len(), |at| match want(at) {
        want if got[at] == want => Ok(()),
        want => Err(format!("element {at} is {:?}, not {want:?}", got[at]).into()),
    })
}
