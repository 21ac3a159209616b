//! The element-wise operations on one array: `map`, `imap`, `indexed` and `compute`.
//!
//! Each is a *generate*, the primitive that computes every element of an array from its index. Here
//! that computation reads the operand at the same index. The user's closure is called once, on
//! symbolic values, and [`OpBuilder`] records what it does as a node of the traced graph. No
//! element is computed until the graph is run by [`call`](crate::call).

use accel_ir::error::Site;
use accel_macros::also_method;
use accel_trace::{OpBuilder, View};

use super::primitive::store;
use crate::lang::elt::{assemble, flatten};
use crate::lang::{Acc, Dim, Elt, ExpOf, IntoAcc, Lift};

/// Applies `f` to each element, with its index.
pub(super) fn each<T: Elt, D: Dim, R: Lift>(
    site: Site,
    xs: &View,
    f: impl FnOnce(D::Index, ExpOf<T>) -> R,
) -> Acc<R::Elt, D> {
    let element = |index: &[_]| flatten(f(D::__index(index), assemble::<T>(&xs.read(index))));
    Acc::of(OpBuilder::new(site).generate(&xs.shape, element))
}

/// Applies `f` to each element.
///
/// The closure is called once, to trace it. `xs.map(f).map(g)` is `xs.map(|x| g(f(x)))`, and costs
/// the same.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(map(|x| x * x, iota(4)))?.to_vec()?, [0, 1, 4, 9]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn map<T: Elt, D: Dim, R: Lift>(
    f: impl FnOnce(ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<R::Elt, D> {
    each::<T, D, R>(Site::here("map"), &xs.__view(), |_, x| f(x))
}

/// Applies `f` to each index and the element there.
///
/// ```
/// # use accel::*;
/// let lower = fill([2, 2], 7).imap(|[i, j], x| select(j.le(i), x, 0));
/// assert_eq!(run(lower)?.to_vec()?, [7, 0, 7, 7]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn imap<T: Elt, D: Dim, R: Lift>(
    f: impl FnOnce(D::Index, ExpOf<T>) -> R,
    xs: impl IntoAcc<T, D>,
) -> Acc<R::Elt, D> {
    each::<T, D, R>(Site::here("imap"), &xs.__view(), f)
}

/// Pairs each element with its index.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(indexed(fill([1, 2], 7)))?.to_vec()?, [([0, 0], 7), ([0, 1], 7)]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn indexed<T: Elt, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<(<D::Index as Lift>::Elt, T), D> {
    each::<T, D, _>(Site::here("indexed"), &xs.__view(), |index, x| (index, x))
}

/// The same array, stored in memory: nothing is fused across it.
///
/// ```
/// # use accel::*;
/// let squares = iota(100).map(|i| i * i);
/// assert_eq!(explain(squares.sum())?.passes(), 1);
/// assert_eq!(explain(squares.compute().sum())?.passes(), 2);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn compute<T: Elt, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    let xs = xs.__view();
    Acc::of(store(Site::here("compute"), &xs.shape, |index| xs.read(index)))
}
