//! The folds, the scan and the sort along any axis. Each moves that axis last by a view, which
//! fuses into the operation.

use accel_ir::error::Site;
use accel_ir::{Binary, Rule};
use accel_macros::also_method;
use accel_trace::{OpBuilder, Ref, View};

use super::axes::with_axis_last;
use super::extremes::{arg_extreme, extreme};
use super::fold::{averaged, total};
use super::order::{Keyed, SortKey, ordered};
use super::primitive::{Side, or_poison};
use super::reindex::reindexed;
use super::scan::ScanOperator;
use crate::lang::{Acc, Dim, Elt, ExpOf, Float, HasAxis, IntoAcc, IntoExp, Num, Ordered};

/// The array whose rows lie along `axis` of `xs`.
fn rows<T, D: Dim>(site: Site, axis: usize, xs: &View) -> Acc<T, D> {
    or_poison(xs, || with_axis_last(site, xs, axis))
}

/// `rows`, which lay along `axis`, with a check that reports empty ones in that shape.
fn nonempty(site: Site, axis: usize, rows: &View) -> View {
    let kept = rows.shape.len() - 1;
    let rule = Rule::NonEmpty { kept, moved: kept.saturating_sub(axis) };
    View { shape: Ref::require(site, rule, rows.shape.clone()), columns: rows.columns.clone() }
}

/// Applies `change`, which keeps the shape, to the rows along `axis`.
fn changed<T, D: Dim>(
    site: Site,
    axis: usize,
    xs: &View,
    change: impl FnOnce(&View) -> View,
) -> Acc<T, D> {
    or_poison(xs, || {
        let rows = change(&with_axis_last(site, xs, axis)?);
        Ok(reindexed(OpBuilder::new(site), &rows, &xs.shape, |index| index[axis..].rotate_left(1)))
    })
}

macro_rules! folds {
    ($($name:ident of $plain:ident: $Bound:ident -> $Out:ty, $errors:literal, $want:literal, $fold:expr;)*) => {$(
        #[doc = concat!("As [`", stringify!($plain), "`](super::", stringify!($plain), "), along any axis.")]
        ///
        /// # Errors
        #[doc = concat!("`Shape` if there is no such axis", $errors, ".")]
        ///
        /// ```
        /// # use accel::*;
        /// let m = use_(Matrix::from_vec([2, 2], vec![1.0, 8.0, 3.0, 2.0])?);
        #[doc = concat!("assert_eq!(run(m.", stringify!($name), "(0))?.to_vec()?, ", $want, ");")]
        /// # Ok::<(), Error>(())
        /// ```
        #[also_method]
        #[track_caller]
        pub fn $name<T: $Bound, D: HasAxis>(axis: usize, xs: impl IntoAcc<T, D>) -> Acc<$Out, D::Smaller> {
            let site = Site::here(stringify!($name));
            let fold: fn(Site, &View, [usize; 2]) -> Acc<$Out, D::Smaller> = $fold;
            fold(site, &rows::<T, D>(site, axis, &xs.__view()).view, [axis, D::RANK - 1])
        }
    )*};
}

folds! {
    sum_axis of sum: Num -> T, "", "[4.0, 10.0]",
        |site, rows, [_, kept]| total(site, Binary::Add, T::ZERO, rows, kept);
    mean_axis of mean: Float -> T, "", "[2.0, 5.0]",
        |site, rows, [_, kept]| Acc::of(averaged::<T>(site, rows, kept));
    minimum_axis of minimum: Ordered -> T, "; `Empty` if a result would have no elements", "[1.0, 2.0]",
        |site, rows, [axis, kept]| extreme(site, Binary::Min, &nonempty(site, axis, rows), kept);
    maximum_axis of maximum: Ordered -> T, "; `Empty` if a result would have no elements", "[3.0, 8.0]",
        |site, rows, [axis, kept]| extreme(site, Binary::Max, &nonempty(site, axis, rows), kept);
    argmin_axis of argmin: Ordered -> i64, "; `Empty` if a result would have no elements", "[0, 1]",
        |site, rows, [axis, _]| arg_extreme(site, Binary::Min, &nonempty(site, axis, rows));
    argmax_axis of argmax: Ordered -> i64, "; `Empty` if a result would have no elements", "[1, 0]",
        |site, rows, [axis, _]| arg_extreme(site, Binary::Max, &nonempty(site, axis, rows));
}

/// As [`sort`](super::sort), along any axis.
///
/// # Errors
/// `Shape` if there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(sort_axis(0, Matrix::from_vec([2, 2], vec![4, 1, 3, 2])?))?.to_vec()?, [3, 1, 4, 2]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn sort_axis<T: SortKey, D: HasAxis>(axis: usize, xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    let site = Site::here("sort_axis");
    changed(site, axis, &xs.__view(), |rows| Keyed::new(site, rows, ordered::<T>).sorted(site))
}

/// As [`scanl1`](super::scanl1), along any axis.
///
/// # Errors
/// `Shape` if there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).reshape([2, 2]).scanl1_axis(|a, b| a + b, 0))?.to_vec()?, [0, 1, 2, 4]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scanl1_axis<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    axis: usize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let scan = ScanOperator::new::<T, R>("scanl1_axis", Side::Left, f);
    changed(scan.site, axis, &xs.__view(), |rows| scan.seedless(rows))
}
