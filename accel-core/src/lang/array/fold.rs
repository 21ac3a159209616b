//! The folds, and the reductions that are built on them: `sum`, `product`, `all`, `any` and `mean`.
//!
//! All of them go through `fold_axes`, which records one fold over the trailing axes as a node of
//! the traced graph. Back ends combine the elements in a tree rather than from left to right, so
//! the operator must be associative.

use accel_ir::error::Site;
use accel_ir::{Binary, Fold, Kind, Rule, Type};
use accel_macros::also_method;
use accel_trace::{OpBuilder, Ref, View};

use super::accumulator::Accumulator;
use super::axes::with_axis_last;
use super::primitive::{generate, one, operator, or_poison};
use crate::lang::acc::count;
use crate::lang::elt::{assemble, handles};
use crate::lang::scalar::apply;
use crate::lang::{Acc, Dim, Dim0, Elt, Exp, ExpOf, Float, HasAxis, IntoAcc, IntoExp, Num};

/// Folds away all but the first `kept` axes.
pub(super) fn fold_axes<T: Elt, R: IntoExp<T>, E>(
    site: Site,
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: Option<impl IntoExp<T>>,
    xs: &View,
    kept: usize,
) -> Acc<T, E> {
    let (mut builder, f) =
        (OpBuilder::new(site), Accumulator::new(site, operator::<T, R>(site, f)));
    let xs = &f.widened(xs);
    let operator = builder.function(&xs.types().repeat(2), |both| f.combine(&[both]));
    let seed = seed.map(|seed| builder.function(&[], |_| f.of(handles(seed))));
    let space = match seed {
        // A fold needs an axis, so the one element of rank 0 becomes a row.
        _ if xs.shape.is_empty() => vec![Ref::constant(1)],
        Some(_) => xs.shape.clone(),
        None => Ref::require(site, Rule::NonEmpty { kept, moved: 0 }, xs.shape.clone()),
    };
    let kind = Kind::Fold(Box::new(Fold { kept, operator, seed, offsets: None }));
    let [folded] =
        builder.finish(kind, &space, [&space[..kept]], |at| xs.read(&at[..xs.shape.len()]));
    Acc::of(f.rounded(&folded))
}

/// A sum or a product. `ACCEL_CHECK` finds the overflow of integers by its site. Floats are checked
/// later, so that derivatives still recognise the operator.
pub(super) fn total<T: Num, E>(
    site: Site,
    op: Binary,
    seed: T,
    xs: &View,
    kept: usize,
) -> Acc<T, E> {
    let combine = |a: Exp<T>, b: Exp<T>| match T::__TYPE.is_int() {
        true => Exp::<T>::of(apply(site, op, a.handle, b.handle)),
        false => a.binary(op, b),
    };
    fold_axes::<T, _, _>(site, combine, Some(seed), xs, kept)
}

/// Combines the elements of each row, along the last axis: `f(f(f(seed, a), b), c)`.
///
/// `f` must be associative, because the calls are grouped as a tree. It need not commute, and it
/// only ever sees real elements. The seed need not be neutral: it enters each row once, on the
/// left, and is the result for an empty row. For one program, device and shape the grouping is
/// always the same, so floats give the same bits every run. Halves accumulate in `f32`, and are
/// rounded once.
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

/// As [`fold`], along any axis.
///
/// # Errors
/// `Shape` if there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).fold_axis(|a, b| a + b, 0, 0))?.to_vec()?, [3, 5, 7]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn fold_axis<T: Elt, D: HasAxis, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    axis: usize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D::Smaller> {
    let (site, xs) = (Site::here("fold_axis"), xs.__view());
    let rows: Acc<T, D> = or_poison(&xs, || with_axis_last(site, &xs, axis));
    fold_axes(site, f, Some(seed), &rows.view, D::RANK - 1)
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
    total(Site::here("sum"), Binary::Add, T::ZERO, &xs.__view(), D::RANK - 1)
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
    total(Site::here("sum_all"), Binary::Add, T::ZERO, &xs.__view(), 0)
}

/// The product of each row, along the last axis. That of an empty row is one.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(10).reshape([2, 5]).product())?.to_vec()?, [0, 15120]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn product<T: Num, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<T, D::Smaller> {
    total(Site::here("product"), Binary::Mul, T::ONE, &xs.__view(), D::RANK - 1)
}

/// The [`product`] of all elements.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(fill([2, 3], 2).product_all())?.item()?, 64);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn product_all<T: Num, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, Dim0> {
    total(Site::here("product_all"), Binary::Mul, T::ONE, &xs.__view(), 0)
}

/// Whether each element passes `test`.
pub(super) fn tested<T: Elt, R: IntoExp<bool>>(
    site: Site,
    test: impl FnOnce(ExpOf<T>) -> R,
    xs: &View,
) -> View {
    generate(site, &xs.shape, |index| one(handles(test(assemble::<T>(&xs.read(index))))[0]))
}

/// Whether every element of each row passes `test`, which is applied to them all. An empty row
/// gives `true`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).reshape([2, 2]).all(|x| x.gt(0)))?.to_vec()?, [false, true]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn all<T: Elt, D: HasAxis, R: IntoExp<bool>>(
    test: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<bool, D::Smaller> {
    let site = Site::here("all");
    let tested = tested::<T, R>(site, test, &xs.__view());
    fold_axes::<bool, _, _>(site, |a, b| a & b, Some(true), &tested, D::RANK - 1)
}

/// Whether some element of each row passes `test`, which is applied to them all. An empty row gives
/// `false`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).reshape([2, 2]).any(|x| x.gt(2)))?.to_vec()?, [false, true]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn any<T: Elt, D: HasAxis, R: IntoExp<bool>>(
    test: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<bool, D::Smaller> {
    let site = Site::here("any");
    let tested = tested::<T, R>(site, test, &xs.__view());
    fold_axes::<bool, _, _>(site, |a, b| a | b, Some(false), &tested, D::RANK - 1)
}

/// Whether every element passes `test`, as [`all`] says of each row.
///
/// ```
/// # use accel::*;
/// assert!(run(fill([2, 2], 1).all_all(|x| x.gt(0)))?.item()?);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn all_all<T: Elt, D: Dim, R: IntoExp<bool>>(
    test: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<bool, Dim0> {
    let site = Site::here("all_all");
    fold_axes::<bool, _, _>(
        site,
        |a, b| a & b,
        Some(true),
        &tested::<T, R>(site, test, &xs.__view()),
        0,
    )
}

/// Whether some element passes `test`, as [`any`] says of each row.
///
/// ```
/// # use accel::*;
/// assert!(run(iota(4).reshape([2, 2]).any_all(|x| x.gt(2)))?.item()?);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn any_all<T: Elt, D: Dim, R: IntoExp<bool>>(
    test: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<bool, Dim0> {
    let site = Site::here("any_all");
    fold_axes::<bool, _, _>(
        site,
        |a, b| a | b,
        Some(false),
        &tested::<T, R>(site, test, &xs.__view()),
        0,
    )
}

/// The [`sum`] of each row over its length. An empty row gives NaN, and halves are summed as `f32`.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).cast::<f32>().reshape([2, 2]).mean())?.to_vec()?, [0.5, 2.5]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn mean<T: Float, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<T, D::Smaller> {
    Acc::of(averaged::<T>(Site::here("mean"), &xs.__view(), D::RANK - 1))
}

/// The [`mean`] of all elements.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).cast::<f32>().reshape([2, 2]).mean_all())?.item()?, 1.5);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn mean_all<T: Float, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, Dim0> {
    Acc::of(averaged::<T>(Site::here("mean_all"), &xs.__view(), 0))
}

pub(super) fn averaged<T: Float>(site: Site, xs: &View, kept: usize) -> View {
    let cast = |xs: &View, ty| generate(site, &xs.shape, |index| one(xs.read(index)[0].cast(ty)));
    if T::__TYPE.is_half() {
        return cast(&averaged::<f32>(site, &cast(xs, Type::F32), kept), T::__TYPE);
    }
    let sums: Acc<T, Dim0> = fold_axes::<T, _, _>(site, |a, b| a + b, Some(T::ZERO), xs, kept);
    let count = count(site, &xs.shape[kept..]);
    generate(site, &sums.view.shape, |index| {
        one(sums.view.read(index)[0].binary(Binary::Div, count.get().handle.cast(T::__TYPE)))
    })
}
