//! Sorting, binary search and `reduce_by_key`.
//!
//! The IR's sort orders all elements of an array by one column, and is stable. So a key with
//! several fields takes one sort per field, from the last to the first, and a final sort by row
//! number keeps the rows apart.

use accel_ir::error::Site;
use accel_ir::{Binary, Type};
use accel_macros::also_method;
use accel_trace::scalar::{self, int};
use accel_trace::{Ref, View};

use super::filter::differs;
use super::order::{SortKey, compare};
use super::primitive::{
    ScatterEntry, Side, blank, generate, one, partition_point, plus, scan, scatter,
};
use super::reindex::flattened;
use super::scan::ScanOperator;
use super::zip::side_by_side;
use crate::lang::acc::count;
use crate::lang::elt::{assemble, flatten};
use crate::lang::{Acc, Dim, Dim1, Elt, ExpOf, HasAxis, IntoAcc, IntoExp, Lift};

/// The most columns that the radix sort moves along with each digit. For more columns, only indices
/// are sorted with the keys, and the columns are gathered afterwards.
const MAX_MOVED_COLUMNS: usize = 3;

/// Sorts each row of `all` by its first `keys` columns.
fn sort_rows(site: Site, all: &View, keys: usize) -> View {
    if all.columns.len() <= MAX_MOVED_COLUMNS {
        return sort_rows_directly(site, all, keys);
    }
    let last = all.shape.len() - 1;
    let mut order = generate(site, &all.shape, |index| one(index[last]));
    let gather = |order: &View, columns: &[(Ref, Type)]| {
        generate(site, &all.shape, |at| {
            all.with(columns).read(&[&at[..last], &order.read(at)].concat())
        })
    };
    for key in all.columns[..keys].chunks(1).rev() {
        let pairs = all.with(&[gather(&order, key).columns, order.columns].concat());
        order = all.with(&sort_rows_directly(site, &pairs, 1).columns[1..]);
    }
    gather(&order, &all.columns)
}

/// As [`sort_rows`], by moving every column through every sort.
fn sort_rows_directly(site: Site, all: &View, keys: usize) -> View {
    let by = |view: View, key: usize, bound: Option<&Ref>| {
        let mut columns = view.columns;
        columns.swap(0, key);
        let mut sorted = all.with(&columns).sorted(site, bound);
        sorted.columns.swap(0, key);
        sorted
    };
    let (rows, own) = (&all.shape[..all.shape.len() - 1], all.columns.len());
    let mut view = all.clone();
    if !rows.is_empty() {
        let extents = || rows.iter().map(scalar::size).collect::<Vec<_>>();
        view.columns.extend(
            generate(site, &all.shape, |at| one(scalar::position(&at[..rows.len()], &extents())))
                .columns,
        );
    }
    view = (0..keys).rev().fold(view, |view, key| by(view, key, None));
    if !rows.is_empty() {
        view = by(view, own, Some(&count(site, rows).0));
    }
    view.with(&view.columns[..own])
}

/// `values`, with each row in the order of the same row of `keys`.
fn sort_by(site: Site, keys: &View, values: &View) -> View {
    let sorted = sort_rows(site, &side_by_side(site, &[keys, values]), keys.columns.len());
    sorted.with(&sorted.columns[keys.columns.len()..])
}

/// For each element `x` of `xs`, how many elements `s` of `sorted` satisfy `s op x`.
fn search(site: Site, op: Binary, sorted: &View, xs: &View) -> View {
    generate(site, &xs.shape, |index| {
        let x = xs.read(index);
        one(partition_point(int(0), sorted.extents()[0], |k| compare(op, &sorted.read(&[k]), &x)))
    })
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
    let xs = xs.__view();
    Acc::of(sort_rows(Site::here("sort"), &xs, xs.columns.len()))
}

/// Each row in the ascending order of `key` of its elements. Those with equal keys keep their
/// order.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(5).sort_by_key(|x| x % 2))?.to_vec()?, [0, 2, 4, 1, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn sort_by_key<T: Elt, D: HasAxis, K: Lift<Elt: SortKey>>(
    key: impl FnOnce(ExpOf<T>) -> K,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs) = (Site::here("sort_by_key"), xs.__view());
    let mut sources = Vec::new();
    let keys = generate(site, &xs.shape, |index| {
        let fields = xs.read(index);
        let key = flatten(key(assemble::<T>(&fields)));
        sources.extend(key.iter().map(|part| fields.iter().position(|field| field == part)));
        key
    });
    // A key column that is also a field of the element is sorted once, and serves as both.
    let own = |(key, source): (&(Ref, Type), &Option<usize>)| {
        source.map_or(key, |k| &xs.columns[k]).clone()
    };
    let mut all = Vec::from_iter(keys.columns.iter().zip(&sources).map(own));
    let place = |(k, column): (usize, &(Ref, Type))| {
        sources.iter().position(|&source| source == Some(k)).unwrap_or_else(|| {
            all.push(column.clone());
            all.len() - 1
        })
    };
    let places = Vec::from_iter(xs.columns.iter().enumerate().map(place));
    let sorted = sort_rows(site, &xs.with(&all), keys.columns.len());
    Acc::of(sorted.with(&Vec::from_iter(places.iter().map(|&k| sorted.columns[k].clone()))))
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
    let (site, xs) = (Site::here("argsort"), xs.__view());
    Acc::of(sort_by(site, &xs, &generate(site, &xs.shape, |index| one(index[D::RANK - 1]))))
}

/// For each element, the first place where it could be inserted into `sorted` in order: the number
/// of elements there that are below it. If `sorted` is not in the order of [`SortKey`], the result
/// is some number from 0 to its length.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).lower_bound(Vector::from(vec![1, 1, 3])))?.to_vec()?, [0, 0, 2, 2]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn lower_bound<T: SortKey, D: Dim>(
    sorted: impl IntoAcc<T, Dim1>,
    xs: impl IntoAcc<T, D>,
) -> Acc<i64, D> {
    Acc::of(search(Site::here("lower_bound"), Binary::Lt, &sorted.__view(), &xs.__view()))
}

/// For each element, the last place where it could be inserted into `sorted` in order: the number
/// of elements there that are not above it. If `sorted` is not in the order of [`SortKey`], the
/// result is some number from 0 to its length.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).upper_bound(Vector::from(vec![1, 1, 3])))?.to_vec()?, [0, 2, 2, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn upper_bound<T: SortKey, D: Dim>(
    sorted: impl IntoAcc<T, Dim1>,
    xs: impl IntoAcc<T, D>,
) -> Acc<i64, D> {
    Acc::of(search(Site::here("upper_bound"), Binary::Le, &sorted.__view(), &xs.__view()))
}

/// The distinct keys in ascending order, and for each the fold of its elements in row-major order.
///
/// `f` must be associative, and need not commute. For keys that are small integers,
/// [`reduce_by_index`](super::reduce_by_index) is faster.
///
/// # Errors
/// `Shape` if `keys` and `xs` differ in shape.
///
/// ```
/// # use accel::*;
/// let (keys, sums) = run(iota(4).reduce_by_key(|a, b| a + b, Vector::from(vec![9, -5, 9, -5])))?;
/// assert_eq!((keys.to_vec()?, sums.to_vec()?), (vec![-5, 9], vec![4, 2]));
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn reduce_by_key<T: Elt, D: Dim, K: SortKey, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    keys: impl IntoAcc<K, D>,
    xs: impl IntoAcc<T, D>,
) -> (Acc<K, Dim1>, Acc<T, Dim1>) {
    let fold = ScanOperator::new::<T, R>("reduce_by_key", Side::Left, f);
    let site = fold.site;
    let pairs = flattened(site, &side_by_side(site, &[&keys.__view(), &xs.__view()]));
    let sorted = sort_rows(site, &pairs, K::__FIELDS);
    let keys = sorted.with(&sorted.columns[..K::__FIELDS]);
    // One scan counts the runs of equal keys and folds each.
    let flagged = generate(site, &sorted.shape, |index| {
        let starts = differs(&keys, index[0], -1, int(0));
        [starts.cast(Type::I64), starts]
            .into_iter()
            .chain(fold.accumulator.of(sorted.read(index)[K::__FIELDS..].into()))
            .collect()
    });
    let runs = scan(site, &flagged, 0, Side::Left, |prefix, next| {
        [prefix[0].binary(Binary::Add, next[0])]
            .into_iter()
            .chain(fold.restart(&prefix[1..], &next[1..]))
            .collect()
    });
    let values = fold.accumulator.rounded(&runs.inclusive.with(&runs.inclusive.columns[2..]));
    let packed = scatter(site, &sorted.shape, &blank(&sorted.shape), None, |index| {
        let inclusive = runs.inclusive.read(index);
        ScatterEntry {
            is_wanted: differs(&keys, index[0], 1, plus(keys.extents()[0], -1)),
            index: one(plus(inclusive[0], -1)),
            value: keys.read(index).into_iter().chain(values.read(index)).collect(),
        }
    });
    let both = packed.trimmed(&runs.totals.columns[0].0);
    let (keys, values) = both.columns.split_at(K::__FIELDS);
    (Acc::of(both.with(keys)), Acc::of(both.with(values)))
}
