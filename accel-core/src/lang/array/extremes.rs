//! The least and the greatest elements, and where they are.

use accel_macros::also_method;

use super::fold::fold_axes;
use super::order::ordinal;
use super::primitive::generate;
use crate::error::Site;
use crate::ir::{Binary, Type, Unary};
use crate::lang::scalar::select;
use crate::lang::{Acc, Dim, Dim0, Elt, Exp, HasAxis, IntoAcc, Ordered};
use crate::trace::{Handles, View, scalar};

/// Folds all but `kept` axes with `Min` or `Max`, except that NaN wins.
fn extreme<T: Ordered, E>(site: Site, op: Binary, xs: &View, kept: usize) -> Acc<T, E> {
    let pick = |a: Exp<T>, b: Exp<T>| select(a.ne(a), a, select(b.ne(b), b, a.binary::<T>(op, b)));
    fold_axes::<T, _, _>(site, pick, None::<T>, xs, kept)
}

/// The first index of the [`extreme`] of each row.
fn place<E>(site: Site, op: Binary, xs: &View) -> Acc<i64, E> {
    // Each element becomes a number that is lower the better it is.
    let ranked = generate(site, &xs.shape, |index| {
        let x = xs.read(index)[0];
        let rank = if op == Binary::Min { ordinal(x) } else { ordinal(x).unary(Unary::Not) };
        let rank = x.binary(Binary::Ne, x).select(scalar::zero(rank.ty()), rank);
        Handles::from_slice(&[
            rank.cast(if rank.ty().bytes() > 4 { Type::U64 } else { Type::U32 }),
            index[index.len() - 1],
        ])
    });
    fn lowest<U: Ordered, E>(site: Site, ranked: &View) -> Acc<i64, E> {
        let pick = |a: (Exp<U>, Exp<i64>), b: (Exp<U>, Exp<i64>)| select(b.0.lt(a.0), b, a);
        let kept = ranked.shape.len() - 1;
        let best = fold_axes::<(U, i64), _, E>(site, pick, None::<(U, i64)>, ranked, kept).view;
        Acc::of(best.with(&best.columns[1..]))
    }
    match ranked.columns[0].1 {
        Type::U32 => lowest::<u32, E>(site, &ranked),
        _ => lowest::<u64, E>(site, &ranked),
    }
}

/// The least element of each row, along the last axis.
///
/// NaN wins, as in NumPy and unlike in [`Exp::min`], so a solver that has diverged cannot look
/// converged. -0 is below 0.
///
/// # Errors
/// `Empty` if there are rows and they are empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).minimum())?.to_vec()?, [0, 3]);
/// assert!(run(minimum(Vector::from(vec![1.0, f32::NAN])))?.item()?.is_nan());
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn minimum<T: Ordered, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<T, D::Smaller> {
    extreme(Site::here("minimum"), Binary::Min, &xs.__view(), D::RANK - 1)
}

/// The [`minimum`] of all elements.
///
/// # Errors
/// `Empty` if there are none.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).minimum_all())?.item()?, 0);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn minimum_all<T: Ordered, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, Dim0> {
    extreme(Site::here("minimum_all"), Binary::Min, &xs.__view(), 0)
}

/// The first index of the [`minimum`] of each row, along the last axis.
///
/// # Errors
/// `Empty` if there are rows and they are empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(argmin(Vector::from(vec![7, 2, 2, 7])))?.item()?, 1);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn argmin<T: Ordered, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<i64, D::Smaller> {
    place(Site::here("argmin"), Binary::Min, &xs.__view())
}

/// The greatest element of each row, along the last axis.
///
/// NaN wins, as in NumPy and unlike in [`Exp::max`], so a solver that has diverged cannot look
/// converged. -0 is below 0.
///
/// # Errors
/// `Empty` if there are rows and they are empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).maximum())?.to_vec()?, [2, 5]);
/// assert!(run(maximum(Vector::from(vec![1.0, f32::NAN])))?.item()?.is_nan());
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn maximum<T: Ordered, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<T, D::Smaller> {
    extreme(Site::here("maximum"), Binary::Max, &xs.__view(), D::RANK - 1)
}

/// The [`maximum`] of all elements.
///
/// # Errors
/// `Empty` if there are none.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).maximum_all())?.item()?, 5);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn maximum_all<T: Ordered, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, Dim0> {
    extreme(Site::here("maximum_all"), Binary::Max, &xs.__view(), 0)
}

/// The first index of the [`maximum`] of each row, along the last axis.
///
/// # Errors
/// `Empty` if there are rows and they are empty.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(argmax(Vector::from(vec![7, 2, 2, 7])))?.item()?, 0);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn argmax<T: Ordered, D: HasAxis>(xs: impl IntoAcc<T, D>) -> Acc<i64, D::Smaller> {
    place(Site::here("argmax"), Binary::Max, &xs.__view())
}
