//! The folds that find the least or the greatest element, or its index. In all of them a NaN wins
//! over any number, and -0 is below 0.

use accel_ir::error::Site;
use accel_ir::{Binary, Fold, Kind, Rule, Type, Unary};
use accel_macros::also_method;
use accel_trace::{Handle, Handles, OpBuilder, Ref, View};

use super::fold::fold_axes;
use crate::lang::{Acc, Dim, Dim0, Elt, Exp, HasAxis, IntoAcc, Ordered};

/// The variant of `Min` or `Max` that propagates NaN.
fn nan_propagating(op: Binary, ty: Type) -> Binary {
    match op {
        _ if !ty.is_float() => op,
        Binary::Min => Binary::Minimum,
        _ => Binary::Maximum,
    }
}

pub(super) fn extreme<T: Ordered, E>(site: Site, op: Binary, xs: &View, kept: usize) -> Acc<T, E> {
    let op = nan_propagating(op, xs.columns[0].1);
    fold_axes::<T, _, _>(site, |a: Exp<T>, b: Exp<T>| a.binary::<T>(op, b), None::<T>, xs, kept)
}

/// The first index of each row's minimum or maximum, as a fold of (value, index) pairs. Floats are
/// compared by their bits only if -0 may occur.
pub(super) fn arg_extreme<E>(site: Site, op: Binary, xs: &View) -> Acc<i64, E> {
    let ty = if xs.columns[0].1.is_half() { Type::F32 } else { xs.columns[0].1 };
    let (op, kept, mut builder) =
        (nan_propagating(op, ty), xs.shape.len() - 1, OpBuilder::new(site));
    let is_plain = ty.is_float() && xs.columns[0].0.lacks_negative_zero();
    let bits = |x: Handle| if ty.is_float() { x.bitcast(ty.unsigned()) } else { x };
    let operator = builder.function(&[ty, Type::I64].repeat(2), |both| {
        let [a, b] = [both[0], both[2]];
        if is_plain {
            let [low, high] = if op == Binary::Minimum { [a, b] } else { [b, a] };
            let is_beaten = low.binary(Binary::Le, high).unary(Unary::Not);
            let is_second = a.binary(Binary::Eq, a).binary(Binary::And, is_beaten);
            return [0, 1].map(|k| is_second.select(both[2 + k], both[k])).into_iter().collect();
        }
        let best = a.binary(op, b);
        let is_first = bits(best).binary(Binary::Eq, bits(a));
        Handles::from_slice(&[best, is_first.select(both[1], both[3])])
    });
    let space = Ref::require(site, Rule::NonEmpty { kept, moved: 0 }, xs.shape.clone());
    let kind = Kind::Fold(Box::new(Fold { kept, operator, seed: None, offsets: None }));
    let [best] = builder.finish(kind, &space, [&space[..kept]], |index| {
        let x = xs.read(index)[0].cast(ty);
        // `op(x, x)` gives every NaN the same bits, so that the operator can compare bits.
        Handles::from_slice(&[if is_plain { x } else { x.binary(op, x) }, index[kept]])
    });
    Acc::of(best.with(&best.columns[1..]))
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
    arg_extreme(Site::here("argmin"), Binary::Min, &xs.__view())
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
    arg_extreme(Site::here("argmax"), Binary::Max, &xs.__view())
}
