//! The segmented folds and scans.
//!
//! A segmented fold is a fold of the IR with offsets. A segmented scan is an ordinary scan of
//! (flag, value) pairs, in which the flag marks the start of a segment.

use accel_ir::{Binary, Fold, Kind, Rule, Type};
use accel_macros::also_method;
use accel_trace::{Function, Handle, Handles, OpBuilder, Ref, View};

use super::primitive::{Side, either, generate, in_row, one, plus, scan, with_last};
use super::scan::ScanOperator;
use super::segments::Segments;
use crate::lang::{Acc, Dim, Elt, ExpOf, HasAxis, Int, IntoAcc, IntoExp};

/// How a segmented scan uses its seed.
enum Seeding {
    None,
    Inclusive(Function),
    Exclusive(Function),
    /// The seed is an extra element of each segment.
    Extended(Function),
}

impl ScanOperator {
    /// Combines pairs of a flag, which is not zero where the scan starts afresh, and an element. `op`
    /// combines the flags.
    pub(super) fn restart(&self, op: Binary, prefix: &[Handle], next: &[Handle]) -> Handles {
        let starts = next[0].binary(Binary::Ne, Handle::Const(next[0].ty(), 0));
        let value = either(starts, || next[1..].into(), || self.step(&prefix[1..], &next[1..]));
        [prefix[0].binary(op, next[0])].into_iter().chain(value).collect()
    }

    /// The inclusive scan of an array of (flag, accumulator) pairs. The result has only the
    /// accumulators.
    pub(super) fn flagged(&self, pairs: &View) -> View {
        let kept = pairs.shape.len() - 1;
        let inclusive =
            scan(self.site, pairs, kept, self.side, |a, b| self.restart(Binary::Or, a, b))
                .inclusive;
        inclusive.with(&inclusive.columns[1..])
    }

    fn fold_segments<I: Int>(
        &self,
        seed: Option<Function>,
        segments: &Segments<I>,
        xs: &View,
    ) -> View {
        let (site, last) = (self.site, xs.shape.len() - 1);
        let xs = &self.accumulator.widened(xs);
        let offsets = segments.checked(site, &xs.shape[last], seed.is_some());
        let mut shape = with_last(&xs.shape, offsets.count(site));
        if last > 0 {
            shape = Ref::require(site, Rule::Shape, shape);
        }
        let mut builder = OpBuilder::new(site);
        let fold = Fold {
            kept: shape.len(),
            operator: builder
                .function(&xs.types().repeat(2), |both| self.accumulator.combine(&[both])),
            seed: seed.map(|seed| builder.function(&[], |_| seed.call(&[]))),
            offsets: Some(builder.function(&[Type::I64], |k| one(offsets.at(k[0])))),
        };
        let space = [&shape[..], &xs.shape[last..]].concat();
        let [folded] = builder.finish(Kind::Fold(Box::new(fold)), &space, [&shape], |index| {
            xs.read(&in_row(&index[..=last], index[last + 1]))
        });
        self.accumulator.rounded(&folded)
    }

    fn scan_segments<I: Int>(&self, seeding: Seeding, segments: &Segments<I>, xs: &View) -> View {
        let (site, last) = (self.site, xs.shape.len() - 1);
        let is_extended = matches!(seeding, Seeding::Extended(_));
        // Where the segments lie in the result.
        let (offsets, first) =
            segments.checked(site, &xs.shape[last], true).packed(site, is_extended.into());
        let shape = Ref::require(site, Rule::Shape, with_last(&xs.shape, offsets.end(site)));
        let heads = offsets.heads(site, &shape[last]);
        let pairs = generate(site, &shape, |index| {
            let restarts = heads.contains(plus(index[last], (self.side == Side::Right).into()));
            let mut source = index[last].binary(Binary::Add, first.read(&[])[0]);
            if is_extended {
                source = source.binary(Binary::Sub, heads.segment(index[last]));
            }
            let x = |shift| self.accumulator.of(xs.read(&in_row(index, plus(source, shift))));
            let value = match (&seeding, self.side) {
                (Seeding::None, _) => x(0),
                (Seeding::Inclusive(z), _) => {
                    let x = x(0);
                    either(restarts, || self.step(&z.call(&[]), &x), || x.clone())
                }
                (Seeding::Exclusive(z) | Seeding::Extended(z), Side::Left) => {
                    either(restarts, || z.call(&[]), || x(-1))
                }
                (Seeding::Exclusive(z), Side::Right) => either(restarts, || z.call(&[]), || x(1)),
                (Seeding::Extended(z), Side::Right) => either(restarts, || z.call(&[]), || x(0)),
            };
            // Beside a whole word, a narrow flag would save nothing and would have to be packed.
            let is_wide = value.iter().any(|field| field.ty().bytes() >= 4);
            let flag = if is_wide { restarts.cast(Type::U32) } else { restarts };
            [flag].into_iter().chain(value).collect()
        });
        self.accumulator.rounded(&self.flagged(&pairs))
    }
}

/// [`fold`](super::fold) of each segment of each row. The last axis gets an element for each
/// segment.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(fold_seg(|a, b| a + b, 10, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [13, 10, 13]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn fold_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("fold_seg", Side::Left, f);
    Acc::of(scan.fold_segments(Some(scan.seed(seed)), &segments, &xs.__view()))
}

/// As [`fold_seg`], with no seed.
///
/// # Errors
/// Those of [`Segments`], and `Empty` if one is empty.
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 1]));
/// assert_eq!(run(fold1_seg(|a, b| a + b, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [3, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn fold1_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("fold1_seg", Side::Left, f);
    Acc::of(scan.fold_segments(None, &segments, &xs.__view()))
}

/// [`scanl`](super::scanl) of each segment of each row, one after another.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(scanl_seg(|a, b| a + b, 10, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [10, 11, 13, 10, 10, 13]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanl_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("scanl_seg", Side::Left, f);
    Acc::of(scan.scan_segments(Seeding::Extended(scan.seed(seed)), &segments, &xs.__view()))
}

/// [`scanl1`](super::scanl1) of each segment of each row, one after another.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(scanl1_seg(|a, b| a + b, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [1, 3, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanl1_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("scanl1_seg", Side::Left, f);
    Acc::of(scan.scan_segments(Seeding::None, &segments, &xs.__view()))
}

/// [`prescanl`](super::prescanl) of each segment of each row, one after another.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(prescanl_seg(|a, b| a + b, 10, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [10, 11, 10]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn prescanl_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("prescanl_seg", Side::Left, f);
    Acc::of(scan.scan_segments(Seeding::Exclusive(scan.seed(seed)), &segments, &xs.__view()))
}

/// [`postscanl`](super::postscanl) of each segment of each row, one after another.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(postscanl_seg(|a, b| a + b, 10, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [11, 13, 13]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn postscanl_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("postscanl_seg", Side::Left, f);
    Acc::of(scan.scan_segments(Seeding::Inclusive(scan.seed(seed)), &segments, &xs.__view()))
}

/// [`scanr`](super::scanr) of each segment of each row, one after another.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(scanr_seg(|a, b| a + b, 10, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [13, 12, 10, 10, 13, 10]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanr_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("scanr_seg", Side::Right, f);
    Acc::of(scan.scan_segments(Seeding::Extended(scan.seed(seed)), &segments, &xs.__view()))
}

/// [`scanr1`](super::scanr1) of each segment of each row, one after another.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(scanr1_seg(|a, b| a + b, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [3, 2, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanr1_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("scanr1_seg", Side::Right, f);
    Acc::of(scan.scan_segments(Seeding::None, &segments, &xs.__view()))
}

/// [`prescanr`](super::prescanr) of each segment of each row, one after another.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(prescanr_seg(|a, b| a + b, 10, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [12, 10, 10]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn prescanr_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("prescanr_seg", Side::Right, f);
    Acc::of(scan.scan_segments(Seeding::Exclusive(scan.seed(seed)), &segments, &xs.__view()))
}

/// [`postscanr`](super::postscanr) of each segment of each row, one after another.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 1]));
/// assert_eq!(run(postscanr_seg(|a, b| a + b, 10, segments, Vector::from(vec![1, 2, 3, 4])))?.to_vec()?, [13, 12, 13]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn postscanr_seg<T: Elt, D: HasAxis, R: IntoExp<T>, I: Int>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("postscanr_seg", Side::Right, f);
    Acc::of(scan.scan_segments(Seeding::Inclusive(scan.seed(seed)), &segments, &xs.__view()))
}
