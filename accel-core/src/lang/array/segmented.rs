//! The segmented folds and scans.
//!
//! A segmented fold is a fold of the IR with offsets. A segmented scan is an ordinary scan of
//! (flag, value) pairs, in which the flag marks the start of a segment.

use accel_ir::{Binary, Fold, Kind, Rule, Type};
use accel_macros::also_method;
use accel_trace::scalar::{self, int};
use accel_trace::{Function, Handle, Handles, OpBuilder, Ref, View};

use super::primitive::{Side, either, generate, in_row, one, plus, scan, store, with_last};
use super::scan::ScanOperator;
use super::segments::{Offsets, Segments};
use crate::lang::{Acc, Dim, Elt, ExpOf, HasAxis, Int, IntoAcc, IntoExp, acc};

/// How a segmented scan uses its seed.
enum Seeding {
    None,
    Inclusive(Function),
    Exclusive(Function),
    /// The seed is an extra element of each segment.
    Extended(Function),
}

impl ScanOperator {
    /// Combines pairs of a flag, which is true where the scan starts afresh, and an element.
    pub(super) fn restart(&self, prefix: &[Handle], next: &[Handle]) -> Handles {
        let value = either(next[0], || next[1..].into(), || self.step(&prefix[1..], &next[1..]));
        [prefix[0].binary(Binary::Or, next[0])].into_iter().chain(value).collect()
    }

    /// The inclusive scan of an array of (flag, value) pairs. The result has only the values.
    fn flagged(&self, pairs: &View) -> View {
        let kept = pairs.shape.len() - 1;
        let inclusive =
            scan(self.site, pairs, kept, self.side, |a, b| self.restart(a, b)).inclusive;
        self.accumulator.rounded(&inclusive.with(&inclusive.columns[1..]))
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
        let count = offsets.count(site);
        let fold =
            |segments: &Ref, len: &Ref, offset: &dyn Fn(Handle) -> _, at: &dyn Fn(_) -> _| {
                let mut builder = OpBuilder::new(site);
                let fold = Fold {
                    kept: 1,
                    operator: builder
                        .function(&xs.types().repeat(2), |both| self.accumulator.combine(&[both])),
                    seed: seed.as_ref().map(|seed| builder.function(&[], |_| seed.call(&[]))),
                    offsets: Some(builder.function(&[Type::I64], |k| one(offset(k[0])))),
                };
                let space = [segments.clone(), len.clone()];
                let [folded] =
                    builder.finish(Kind::Fold(Box::new(fold)), &space, [&space[..1]], |p| at(p[1]));
                self.accumulator.rounded(&folded)
            };
        if last == 0 {
            return fold(&count, &xs.shape[0], &|k| offsets.at(k), &|at| xs.read(&[at]));
        }

        // The IR folds segments of a vector only, so concatenate the parts of the rows that the
        // segments cover.
        let shape = Ref::require(site, Rule::Shape, with_last(&xs.shape, count.clone()));
        let ends = store(site, &[], |_| {
            let (start, end) = (offsets.at(int(0)), offsets.at(scalar::size(&count)));
            Handles::from_slice(&[start, end.binary(Binary::Sub, start)])
        });
        let offset = |k: Handle| {
            let (ends, count) = (ends.read(&[]), scalar::size(&count));
            let place = scalar::index_at(k, &[count, count]);
            let within = offsets.at(place[1]).binary(Binary::Sub, ends[0]);
            place[0].binary(Binary::Mul, ends[1]).binary(Binary::Add, within)
        };
        let element = |at: Handle| {
            let ends = ends.read(&[]);
            let mut index = scalar::index_at(at, &in_row(&xs.extents(), ends[1]));
            index[last] = index[last].binary(Binary::Add, ends[0]);
            xs.read(&index)
        };
        let [segments, len] = [&shape, &xs.shape].map(|shape| acc::count(site, shape).0);
        let flat = fold(&segments, &len, &offset, &element);
        generate(site, &shape, |index| {
            let extents: Handles = shape.iter().map(scalar::size).collect();
            flat.read(&[scalar::position(index, &extents)])
        })
    }

    fn scan_segments<I: Int>(&self, seeding: Seeding, segments: &Segments<I>, xs: &View) -> View {
        let (site, last) = (self.site, xs.shape.len() - 1);
        let given = segments.checked(site, &xs.shape[last], true);
        let growth = int(matches!(seeding, Seeding::Extended(_)).into());
        // Where the segments lie in the result.
        let offsets = Offsets(store(site, &given.0.shape, |index| {
            let covered = given.at(index[0]).binary(Binary::Sub, given.at(int(0)));
            one(covered.binary(Binary::Add, index[0].binary(Binary::Mul, growth)))
        }));
        let shape = Ref::require(site, Rule::Shape, with_last(&xs.shape, offsets.end(site)));
        let locator = offsets.locator(site, &shape[last]);
        // For each position of the result: whether the scan restarts there, and its position in
        // `xs`.
        let marks = generate(site, &shape[last..], |index| {
            let (at, segment) = (index[0], locator.segment(index[0]));
            let start = match self.side {
                Side::Left => offsets.at(segment),
                Side::Right => plus(offsets.at(plus(segment, 1)), -1),
            };
            let source = at.binary(Binary::Sub, segment.binary(Binary::Mul, growth));
            Handles::from_slice(&[
                at.binary(Binary::Eq, start),
                source.binary(Binary::Add, given.at(int(0))),
            ])
        });
        self.flagged(&generate(site, &shape, |index| {
            let mark = marks.read(&index[last..]);
            let x = |shift| self.accumulator.of(xs.read(&in_row(index, plus(mark[1], shift))));
            let value = match (&seeding, self.side) {
                (Seeding::None, _) => x(0),
                (Seeding::Inclusive(z), _) => {
                    let x = x(0);
                    either(mark[0], || self.step(&z.call(&[]), &x), || x.clone())
                }
                (Seeding::Exclusive(z) | Seeding::Extended(z), Side::Left) => {
                    either(mark[0], || z.call(&[]), || x(-1))
                }
                (Seeding::Exclusive(z), Side::Right) => either(mark[0], || z.call(&[]), || x(1)),
                (Seeding::Extended(z), Side::Right) => either(mark[0], || z.call(&[]), || x(0)),
            };
            [mark[0]].into_iter().chain(value).collect()
        }))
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
