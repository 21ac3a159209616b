//! The scans along the last axis.
//!
//! The IR's scan has no seed. So a seeded scan either combines the seed into the first element of
//! each row, or adds it to the row as an extra element.

use accel_ir::error::Site;
use accel_ir::{Binary, Rule, SizeOp};
use accel_macros::also_method;
use accel_trace::scalar::{self, int};
use accel_trace::{Function, Handle, Handles, Ref, View};

use super::accumulator::Accumulator;
use super::primitive::{Scanned, Side, either, generate, in_row, operator, plus, scan, with_last};
use crate::lang::elt::handles;
use crate::lang::{Acc, Dim, Elt, ExpOf, HasAxis, IntoAcc, IntoExp};

/// The operator and the direction of a scan that the user called. Its methods build each variant.
pub(super) struct ScanOperator {
    pub site: Site,
    pub side: Side,
    pub accumulator: Accumulator,
}

impl ScanOperator {
    #[track_caller]
    pub fn new<T: Elt, R: IntoExp<T>>(
        name: &'static str,
        side: Side,
        f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    ) -> ScanOperator {
        let site = Site::here(name);
        ScanOperator { site, side, accumulator: Accumulator::new(site, operator::<T, R>(site, f)) }
    }

    /// The user's seed, as an accumulator.
    pub fn seed<T>(&self, seed: impl IntoExp<T>) -> Function {
        Function::new(self.site, &[], |_| self.accumulator.of(handles(seed)))
    }

    /// Combines the prefix so far with the next element, with the operands in array order.
    pub fn step(&self, prefix: &[Handle], next: &[Handle]) -> Handles {
        self.accumulator.combine(&self.side.ordered(prefix, next))
    }

    /// Scans an array of accumulators.
    fn unseeded(&self, xs: &View) -> Scanned {
        scan(self.site, xs, xs.shape.len() - 1, self.side, |prefix, next| self.step(prefix, next))
    }

    /// Whether a scan of `shape` starts its row at `index`.
    fn starts_at(&self, index: &[Handle], shape: &[Ref]) -> Handle {
        let last = shape.len() - 1;
        let start =
            if self.side == Side::Left { int(0) } else { plus(scalar::size(&shape[last]), -1) };
        index[last].binary(Binary::Eq, start)
    }

    /// Scans each row after combining the seed into its first element.
    fn seeded(&self, seed: &Function, xs: &View) -> Scanned {
        self.unseeded(&generate(self.site, &xs.shape, |index| {
            let x = self.accumulator.of(xs.read(index));
            either(
                self.starts_at(index, &xs.shape),
                || self.step(&seed.call(&[]), &x),
                || x.clone(),
            )
        }))
    }

    pub(super) fn seedless(&self, xs: &View) -> View {
        self.accumulator.rounded(&self.unseeded(&self.accumulator.widened(xs)).inclusive)
    }

    fn inclusive<T>(&self, z: impl IntoExp<T>, xs: &View) -> View {
        self.accumulator.rounded(&self.seeded(&self.seed(z), xs).inclusive)
    }

    /// The exclusive scan, and the fold of each row.
    fn exclusive<T>(&self, z: impl IntoExp<T>, xs: &View) -> (View, View) {
        let (site, seed) = (self.site, self.seed(z));
        let Scanned { totals, exclusive, .. } = self.seeded(&seed, xs);
        let or_seed =
            |is_seed: Handle, value: Handles| either(is_seed, || seed.call(&[]), || value.clone());
        let is_empty = || scalar::size(&xs.shape[totals.shape.len()]).binary(Binary::Eq, int(0));
        let exclusive = generate(site, &xs.shape, |at| {
            or_seed(self.starts_at(at, &xs.shape), exclusive.read(at))
        });
        let totals = generate(site, &totals.shape, |at| or_seed(is_empty(), totals.read(at)));
        (self.accumulator.rounded(&exclusive), self.accumulator.rounded(&totals))
    }

    /// Scans each row with the seed as an extra element, so the rows grow by one.
    pub fn extended<T>(&self, z: impl IntoExp<T>, xs: &View) -> View {
        let (site, seed, last) = (self.site, self.seed(z), xs.shape.len() - 1);
        let longer = Ref::arithmetic(site, SizeOp::Add, xs.shape[last].clone(), Ref::constant(1));
        let shape = Ref::require(site, Rule::Shape, with_last(&xs.shape, longer));
        let padded = generate(site, &shape, |index| {
            let from = in_row(index, plus(index[last], -i64::from(self.side == Side::Left)));
            let element = || self.accumulator.of(xs.read(&from));
            either(self.starts_at(index, &shape), || seed.call(&[]), element)
        });
        self.accumulator.rounded(&self.unseeded(&padded).inclusive)
    }
}

/// The running fold of each row from the left, along the last axis: `[a, b, c]` gives `[z, za, zab,
/// zabc]`, where `z` is the seed and `za` is `f(z, a)`. Each row grows by one.
///
/// `f` must be associative, because the calls are grouped as a tree. It need not commute, and it
/// only ever sees real elements. The seed need not be neutral: it enters each row once. For one
/// program, device and shape, floats give the same bits every run. Each result is grouped in its
/// own way, so a float scan of positive numbers may fall by an ulp. Halves accumulate in `f32`, and
/// each result is rounded once.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(scanl(|a, b| a + b, 10, Vector::from(vec![1, 2, 3])))?.to_vec()?, [10, 11, 13, 16]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanl<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    Acc::of(ScanOperator::new::<T, R>("scanl", Side::Left, f).extended(seed, &xs.__view()))
}

/// As [`scanl`], with no seed: `[a, b, c]` gives `[a, ab, abc]`. An empty row stays empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(scanl1(|a, b| a + b, Vector::from(vec![1, 2, 3])))?.to_vec()?, [1, 3, 6]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanl1<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    Acc::of(ScanOperator::new::<T, R>("scanl1", Side::Left, f).seedless(&xs.__view()))
}

/// An exclusive [`scanl`], which keeps the shape: `[a, b, c]` gives `[z, za, zab]`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(prescanl(|a, b| a + b, 10, Vector::from(vec![1, 2, 3])))?.to_vec()?, [10, 11, 13]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn prescanl<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    Acc::of(ScanOperator::new::<T, R>("prescanl", Side::Left, f).exclusive(seed, &xs.__view()).0)
}

/// An inclusive [`scanl`], which keeps the shape: `[a, b, c]` gives `[za, zab, zabc]`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(postscanl(|a, b| a + b, 10, Vector::from(vec![1, 2, 3])))?.to_vec()?, [11, 13, 16]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn postscanl<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    Acc::of(ScanOperator::new::<T, R>("postscanl", Side::Left, f).inclusive(seed, &xs.__view()))
}

/// [`prescanl`], and from the same pass the fold of each row with the seed.
///
/// ```
/// # use accel::*;
/// let (before, total) = run(scanl_total(|a, b| a + b, 10, Vector::from(vec![1, 2, 3])))?;
/// assert_eq!((before.to_vec()?, total.item()?), (vec![10, 11, 13], 16));
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanl_total<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> (Acc<T, D>, Acc<T, D::Smaller>) {
    let (exclusive, totals) =
        ScanOperator::new::<T, R>("scanl_total", Side::Left, f).exclusive(seed, &xs.__view());
    (Acc::of(exclusive), Acc::of(totals))
}

/// The mirror image of [`scanl`]: `[a, b, c]` gives `[abcz, bcz, cz, z]`. The operands of `f` are
/// still in array order.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(scanr(|a, b| a + b, 10, Vector::from(vec![1, 2, 3])))?.to_vec()?, [16, 15, 13, 10]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanr<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    Acc::of(ScanOperator::new::<T, R>("scanr", Side::Right, f).extended(seed, &xs.__view()))
}

/// As [`scanr`], with no seed: `[a, b, c]` gives `[abc, bc, c]`. An empty row stays empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(scanr1(|a, b| a + b, Vector::from(vec![1, 2, 3])))?.to_vec()?, [6, 5, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanr1<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    Acc::of(ScanOperator::new::<T, R>("scanr1", Side::Right, f).seedless(&xs.__view()))
}

/// An exclusive [`scanr`], which keeps the shape: `[a, b, c]` gives `[bcz, cz, z]`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(prescanr(|a, b| a + b, 10, Vector::from(vec![1, 2, 3])))?.to_vec()?, [15, 13, 10]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn prescanr<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    Acc::of(ScanOperator::new::<T, R>("prescanr", Side::Right, f).exclusive(seed, &xs.__view()).0)
}

/// An inclusive [`scanr`], which keeps the shape: `[a, b, c]` gives `[abcz, bcz, cz]`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(postscanr(|a, b| a + b, 10, Vector::from(vec![1, 2, 3])))?.to_vec()?, [16, 15, 13]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn postscanr<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    Acc::of(ScanOperator::new::<T, R>("postscanr", Side::Right, f).inclusive(seed, &xs.__view()))
}

/// [`prescanr`], and from the same pass the fold of each row with the seed.
///
/// ```
/// # use accel::*;
/// let (before, total) = run(scanr_total(|a, b| a + b, 10, Vector::from(vec![1, 2, 3])))?;
/// assert_eq!((before.to_vec()?, total.item()?), (vec![15, 13, 10], 16));
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanr_total<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> (Acc<T, D>, Acc<T, D::Smaller>) {
    let (exclusive, totals) =
        ScanOperator::new::<T, R>("scanr_total", Side::Right, f).exclusive(seed, &xs.__view());
    (Acc::of(exclusive), Acc::of(totals))
}
