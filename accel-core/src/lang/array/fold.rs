//! Folds.

use accel_macros::also_method;

use crate::error::Site;
use crate::ir::{Fold, Kind, Rule};
use crate::lang::elt::{assemble, handles, types};
use crate::lang::{Acc, Dim, Dim0, Elt, ExpOf, HasAxis, IntoAcc, IntoExp, Num};
use crate::trace::{Recipe, Ref, View};

/// Folds away all but the first `kept` axes.
fn fold_axes<T: Elt, R: IntoExp<T>, E>(
    site: Site,
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: Option<impl IntoExp<T>>,
    xs: &View,
    kept: usize,
) -> Acc<T, E> {
    let mut recipe = Recipe::new(site);
    let operator = recipe.function(&types::<T>().repeat(2), |both| {
        let (a, b) = assemble::<(T, T)>(both);
        handles(f(a, b))
    });
    let seed = seed.map(|seed| recipe.function(&[], |_| handles(seed)));
    let space = match seed {
        // A fold needs an axis, so the one element of rank 0 becomes a row.
        _ if xs.shape.is_empty() => vec![Ref::constant(1)],
        Some(_) => xs.shape.clone(),
        None => Ref::require(site, Rule::NonEmpty { kept }, xs.shape.clone()),
    };
    let kind = Kind::Fold(Box::new(Fold { kept, operator, seed }));
    Acc::of(recipe.finish(kind, &space, &space[..kept], |index| xs.read(&index[..xs.shape.len()])))
}

/// Combines the elements of each row, along the last axis: `f(f(f(seed, a), b), c)`.
///
/// `f` must be associative, because the calls are grouped as a tree. It need not commute, and it
/// only ever sees real elements. The seed need not be neutral: it enters each row once, on the
/// left, and is the result for an empty row. With the same device and shape the grouping is always
/// the same, so floats give the same bits every run.
///
/// ```
/// # use accel::*;
/// let m = iota(6).reshape([2, 3]);
/// assert_eq!(run(fold(|a, b| a + b, 100, m))?.to_vec()?, [103, 112]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn fold<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D::Smaller> {
    fold_axes(Site::here("fold"), f, Some(seed), &xs.__view(), D::RANK - 1)
}

/// As [`fold`], with no seed.
///
/// # Errors
/// `Empty` if there are rows and they are empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(fold1(|_, later| later, iota(5)))?.item()?, 4);
/// assert_eq!(run(iota(0).fold1(|a, _| a)).unwrap_err().kind(), ErrorKind::Empty);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn fold1<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D::Smaller> {
    fold_axes(Site::here("fold1"), f, None::<T>, &xs.__view(), D::RANK - 1)
}

/// As [`fold`], over all elements in row-major order.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(fill([2, 3], 2).fold_all(|a, b| a * b, 1))?.item()?, 64);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn fold_all<T: Elt, D: Dim, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, Dim0> {
    fold_axes(Site::here("fold_all"), f, Some(seed), &xs.__view(), 0)
}

/// As [`fold1`], over all elements in row-major order.
///
/// # Errors
/// `Empty` if there are none.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).fold1_all(Exp::max))?.item()?, 5);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn fold1_all<T: Elt, D: Dim, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, Dim0> {
    fold_axes(Site::here("fold1_all"), f, None::<T>, &xs.__view(), 0)
}

/// The sum of each row, along the last axis. That of an empty row is zero.
///
/// It is grouped as a tree on every back end, so rounding error grows slowly with the length.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(sum(iota(6).reshape([2, 3])))?.to_vec()?, [3, 12]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn sum<T: Num, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<T, D::Smaller> {
    fold_axes::<T, _, _>(Site::here("sum"), |a, b| a + b, Some(T::ZERO), &xs.__view(), D::RANK - 1)
}

/// The [`sum`] of all elements.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(sum_all(iota(6).reshape([2, 3])))?.item()?, 15);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn sum_all<T: Num, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, Dim0> {
    fold_axes::<T, _, _>(Site::here("sum_all"), |a, b| a + b, Some(T::ZERO), &xs.__view(), 0)
}
