//! The operations that sort rows. Each is one sort of the IR, and the optimiser chooses its
//! algorithm.

use accel_ir::error::Site;
use accel_ir::{Binary, Rule};
use accel_macros::also_method;
use accel_trace::{Ref, View};

use super::order::{Keyed, SortKey, key_columns, ordered};
use super::primitive::{generate, in_row, one, with_last};
use super::segments::Segments;
use crate::lang::elt::{assemble, flatten};
use crate::lang::{Acc, Dim, Elt, ExpOf, HasAxis, Int, IntoAcc, Lift};

/// `xs`, with each element's index along the last axis as a further field.
pub(super) fn with_indices(site: Site, xs: &View) -> View {
    let indices = generate(site, &xs.shape, |index| one(index[index.len() - 1]));
    xs.with(&[&xs.columns[..], &indices.columns].concat())
}

/// Each row in ascending order, along the last axis. The sort is stable, and takes time in
/// proportion to the number of elements and the width of the key. See [`SortKey`] for the order.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(sort(Matrix::from_vec([2, 2], vec![4, 3, 1, 2])?))?.to_vec()?, [3, 4, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn sort<T: SortKey, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    let site = Site::here("sort");
    Acc::of(Keyed::new(site, &xs.__view(), ordered::<T>).sorted(site))
}

/// Each row in the ascending order of `key` of its elements. Those with equal keys keep their
/// order.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(5).sort_by_key(|x| x % 2))?.to_vec()?, [0, 2, 4, 1, 3]);
/// assert_eq!(run(iota(3).sort_by_key(std::cmp::Reverse))?.to_vec()?, [2, 1, 0]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn sort_by_key<T: Elt, D: HasAxis, K: Lift<Elt: SortKey>>(
    key: impl FnOnce(ExpOf<T>) -> K,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let site = Site::here("sort_by_key");
    let key = |fields: &[_]| ordered::<K::Elt>(&flatten(key(assemble::<T>(fields))));
    Acc::of(Keyed::new(site, &xs.__view(), key).sorted(site))
}

/// For each row, the indices that would [`sort`] it.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(argsort(Vector::from(vec![30, 10, 20, 10])))?.to_vec()?, [1, 3, 2, 0]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn argsort<T: SortKey, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<i64, D> {
    let site = Site::here("argsort");
    let keys = key_columns::<T>(site, &xs.__view());
    let sorted = with_indices(site, &keys).sorted(site, T::__FIELDS, None);
    Acc::of(sorted.with(&sorted.columns[T::__FIELDS..]))
}

/// [`sort`] of each segment of each row, one after another. Elements that lie in no segment are
/// dropped.
///
/// # Errors
/// Those of [`Segments`].
///
/// ```
/// # use accel::*;
/// let segments = Segments::lengths(Vector::from(vec![2, 0, 2]));
/// assert_eq!(run(sort_seg(segments, Vector::from(vec![9, 7, 8, 1, 0])))?.to_vec()?, [7, 9, 1, 8]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn sort_seg<T: SortKey, D: HasAxis, I: Int>(
    segments: Segments<I>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs, last) = (Site::here("sort_seg"), xs.__view(), D::RANK - 1);
    let (offsets, first) = segments.checked(site, &xs.shape[last], true).packed(site, 0);
    let shape = Ref::require(site, Rule::Shape, with_last(&xs.shape, offsets.end(site)));
    let locator = offsets.locator(site, &shape[last]);
    let numbered = generate(site, &shape, |index| {
        let x = xs.read(&in_row(index, index[last].binary(Binary::Add, first.read(&[])[0])));
        [locator.segment(index[last])].into_iter().chain(x).collect()
    });
    let sorted = Keyed::new(site, &numbered, ordered::<(i64, T)>).sorted(site);
    Acc::of(sorted.with(&sorted.columns[1..]))
}
