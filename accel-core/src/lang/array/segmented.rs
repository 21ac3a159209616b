//! Segmented folds and scans. Each is one ordinary scan of pairs that say where a segment starts, so
//! its speed does not depend on the lengths of the segments.

use accel_macros::also_method;

use super::primitive::{
    Entry, Side, blank, either, generate, in_row, one, plus, scan, scatter, seed, store, with_last,
};
use super::scan::Scan;
use super::segments::{Offsets, Segments};
use crate::ir::{Binary, Rule, Unary};
use crate::lang::{Acc, Dim, Elt, ExpOf, HasAxis, Int, IntoAcc, IntoExp};
use crate::trace::scalar::{self, int};
use crate::trace::{Function, Handle, Handles, Ref, View};

/// How a segmented scan uses its seed.
enum Seeding {
    None,
    Inclusive(Function),
    Exclusive(Function),
    /// As one more element of each segment.
    Whole(Function),
}

impl Scan {
    /// Combines pairs of a flag, which is true where the scan starts afresh, and an element.
    pub(super) fn restart(&self, met: &[Handle], next: &[Handle]) -> Handles {
        let value = either(next[0], || next[1..].into(), || self.step(&met[1..], &next[1..]));
        [met[0].binary(Binary::Or, next[0])].into_iter().chain(value).collect()
    }

    /// The inclusive scan of an array of such pairs, without the flags.
    fn flagged(&self, pairs: &View) -> View {
        let kept = pairs.shape.len() - 1;
        let through = scan(self.site, pairs, kept, self.side, |a, b| self.restart(a, b)).through;
        through.with(&through.columns[1..])
    }

    fn fold_segments<I: Int>(
        &self,
        seed: Option<Function>,
        segments: &Segments<I>,
        xs: &View,
    ) -> View {
        let (site, last) = (self.site, xs.shape.len() - 1);
        let offsets = segments.checked(site, &xs.shape[last], seed.is_some());
        let (count, locator) = (offsets.count(site), offsets.locator(site, &xs.shape[last]));
        // Whether each position starts a segment, and the segment that it ends or else -1. One that
        // lies in none stands alone, so the operator never sees its element.
        let marks = generate(site, &xs.shape[last..], |index| {
            let (at, segment) = (index[0], locator.segment(index[0]));
            let inside = || {
                let ends = offsets.at(plus(segment, 1)).binary(Binary::Eq, plus(at, 1));
                Handles::from_slice(&[
                    offsets.at(segment).binary(Binary::Eq, at),
                    ends.select(segment, int(-1)),
                ])
            };
            let is_inside = scalar::in_bounds(&[segment], &[scalar::size(&count)]);
            either(is_inside, inside, || Handles::from_slice(&[scalar::truth(true), int(-1)]))
        });
        let through = self.flagged(&generate(site, &xs.shape, |index| {
            [marks.read(&index[last..])[0]].into_iter().chain(xs.read(index)).collect()
        }));
        let shape = Ref::require(site, Rule::Shape, with_last(&xs.shape, count));
        let target =
            seed.as_ref().map_or(blank(&shape), |z| generate(site, &shape, |_| z.call(&[])));
        scatter(site, &xs.shape, &target, None, |index| {
            let (segment, total) = (marks.read(&index[last..])[1], through.read(index));
            let is_wanted = segment.binary(Binary::Lt, int(0)).unary(Unary::Not);
            let value = match &seed {
                Some(z) => either(is_wanted, || self.step(&z.call(&[]), &total), || total.clone()),
                None => total,
            };
            Entry { is_wanted, index: in_row(index, segment), value }
        })
    }

    fn scan_segments<I: Int>(&self, seeding: Seeding, segments: &Segments<I>, xs: &View) -> View {
        let (site, last) = (self.site, xs.shape.len() - 1);
        let given = segments.checked(site, &xs.shape[last], true);
        let growth = int(matches!(seeding, Seeding::Whole(_)).into());
        // Where the segments lie in the result.
        let offsets = Offsets(store(site, &given.0.shape, |index| {
            let covered = given.at(index[0]).binary(Binary::Sub, given.at(int(0)));
            one(covered.binary(Binary::Add, index[0].binary(Binary::Mul, growth)))
        }));
        let shape = Ref::require(site, Rule::Shape, with_last(&xs.shape, offsets.end(site)));
        let locator = offsets.locator(site, &shape[last]);
        // Whether the scan starts at each position, and the element that lies there.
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
            let x = |shift| xs.read(&in_row(index, plus(mark[1], shift)));
            let value = match (&seeding, self.side) {
                (Seeding::None, _) => x(0),
                (Seeding::Inclusive(z), _) => {
                    let x = x(0);
                    either(mark[0], || self.step(&z.call(&[]), &x), || x.clone())
                }
                (Seeding::Exclusive(z) | Seeding::Whole(z), Side::Left) => {
                    either(mark[0], || z.call(&[]), || x(-1))
                }
                (Seeding::Exclusive(z), Side::Right) => either(mark[0], || z.call(&[]), || x(1)),
                (Seeding::Whole(z), Side::Right) => either(mark[0], || z.call(&[]), || x(0)),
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
    let scan = Scan::new::<T, R>("fold_seg", Side::Left, f);
    Acc::of(scan.fold_segments(Some(self::seed(scan.site, seed)), &segments, &xs.__view()))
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
    let scan = Scan::new::<T, R>("fold1_seg", Side::Left, f);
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
    let scan = Scan::new::<T, R>("scanl_seg", Side::Left, f);
    Acc::of(scan.scan_segments(
        Seeding::Whole(self::seed(scan.site, seed)),
        &segments,
        &xs.__view(),
    ))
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
    let scan = Scan::new::<T, R>("scanl1_seg", Side::Left, f);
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
    let scan = Scan::new::<T, R>("prescanl_seg", Side::Left, f);
    Acc::of(scan.scan_segments(
        Seeding::Exclusive(self::seed(scan.site, seed)),
        &segments,
        &xs.__view(),
    ))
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
    let scan = Scan::new::<T, R>("postscanl_seg", Side::Left, f);
    Acc::of(scan.scan_segments(
        Seeding::Inclusive(self::seed(scan.site, seed)),
        &segments,
        &xs.__view(),
    ))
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
    let scan = Scan::new::<T, R>("scanr_seg", Side::Right, f);
    Acc::of(scan.scan_segments(
        Seeding::Whole(self::seed(scan.site, seed)),
        &segments,
        &xs.__view(),
    ))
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
    let scan = Scan::new::<T, R>("scanr1_seg", Side::Right, f);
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
    let scan = Scan::new::<T, R>("prescanr_seg", Side::Right, f);
    Acc::of(scan.scan_segments(
        Seeding::Exclusive(self::seed(scan.site, seed)),
        &segments,
        &xs.__view(),
    ))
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
    let scan = Scan::new::<T, R>("postscanr_seg", Side::Right, f);
    Acc::of(scan.scan_segments(
        Seeding::Inclusive(self::seed(scan.site, seed)),
        &segments,
        &xs.__view(),
    ))
}
