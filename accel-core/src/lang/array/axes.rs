//! The operations that change the index space along an axis, such as `take`, `reverse` and
//! `concat`. Like those in `reindex`, each is a generate that reads its operand, so it fuses into
//! its consumer.

use accel_ir::error::{Result, Site};
use accel_ir::{Binary, Check, Fault, Rule, SizeOp, Type};
use accel_macros::also_method;
use accel_trace::scalar::{self, size};
use accel_trace::{Handle, Handles, OpBuilder, Ref, View};

use super::primitive::{either, generate, or_poison, plus};
use super::reindex::reindexed;
use crate::lang::acc::require_axis;
use crate::lang::size::at_least;
use crate::lang::{Acc, Dim, Dim1, Elt, HasAxis, Int, IntoAcc, IntoSize, Size};

const NEGATIVE: &str = "the count {0} is negative";

/// `xs` with a new `extent` along `axis`. Coordinate `i` on that axis reads `xs` at `from(i)`,
/// which must be in bounds.
pub(super) fn along(
    site: Site,
    xs: &View,
    axis: usize,
    extent: Ref,
    from: impl FnOnce(Handle) -> Handle,
) -> View {
    let mut shape = xs.shape.clone();
    shape[axis] = extent;
    reindexed(OpBuilder::new(site), xs, &shape, |index| index[axis] = from(index[axis]))
}

/// `xs` with `axis` made its last.
pub(super) fn with_axis_last(site: Site, xs: &View, axis: usize) -> Result<View> {
    require_axis(site, axis, xs.shape.len())?;
    let mut shape = xs.shape.clone();
    shape[axis..].rotate_left(1);
    Ok(reindexed(OpBuilder::new(site), xs, &shape, |index| index[axis..].rotate_right(1)))
}

/// `n`, but no more than the last extent.
pub(super) fn clamped(site: Site, n: impl IntoSize, xs: &View) -> Ref {
    let extent = xs.shape[xs.shape.len() - 1].clone();
    let n = at_least(site, Size(n.__saturated(site)), 0, NEGATIVE);
    Ref::arithmetic(site, SizeOp::Min, n, extent)
}

/// The first `n` elements of each row, along the last axis, or all if there are fewer.
///
/// # Errors
/// `Shape` if `n` is negative.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).take(2))?.to_vec()?, [0, 1, 3, 4]);
/// assert_eq!(run(take(9, iota(2)))?.to_vec()?, [0, 1]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn take<T: Elt, D: HasAxis>(n: impl IntoSize, xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    let (site, xs) = (Site::here("take"), xs.__view());
    Acc::of(along(site, &xs, D::RANK - 1, clamped(site, n, &xs), |at| at))
}

/// What [`take`] leaves: each row without its first `n` elements.
///
/// # Errors
/// `Shape` if `n` is negative.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).skip(2))?.to_vec()?, [2, 5]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn skip<T: Elt, D: HasAxis>(n: impl IntoSize, xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    let (site, xs, last) = (Site::here("skip"), xs.__view(), D::RANK - 1);
    let n = n.__saturated(site);
    let rest = Ref::arithmetic(
        site,
        SizeOp::Sub,
        xs.shape[last].clone(),
        clamped(site, Size(n.clone()), &xs),
    );
    // If any element is left, `n` was not clamped.
    Acc::of(along(site, &xs, last, rest, |at| at.binary(Binary::Add, size(&n))))
}

/// The elements at 0, `step`, `2 * step` and so on along `axis`.
///
/// # Errors
/// `Shape` if `step` is below 1, or there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(step_by(0, 3, iota(7)))?.to_vec()?, [0, 3, 6]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn step_by<T: Elt, D: HasAxis>(
    axis: usize,
    step: impl IntoSize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs) = (Site::here("step_by"), xs.__view());
    or_poison(&xs, || {
        require_axis(site, axis, D::RANK)?;
        let step = at_least(site, step, 1, "the step {0} is not positive");
        let extent = Ref::arithmetic(site, SizeOp::DivCeil, xs.shape[axis].clone(), step.clone());
        Ok(along(site, &xs, axis, extent, |at| at.binary(Binary::Mul, size(&step))))
    })
}

/// The elements in the opposite order along `axis`.
///
/// # Errors
/// `Shape` if there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).reshape([2, 2]).reverse(0))?.to_vec()?, [2, 3, 0, 1]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn reverse<T: Elt, D: HasAxis>(axis: usize, xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    let (site, xs) = (Site::here("reverse"), xs.__view());
    or_poison(&xs, || {
        require_axis(site, axis, D::RANK)?;
        let extent = &xs.shape[axis];
        Ok(along(site, &xs, axis, extent.clone(), |at| {
            plus(size(extent), -1).binary(Binary::Sub, at)
        }))
    })
}

/// A rotation by a constant up to this is compiled in, as the offset of a periodic stencil is.
const MAX_STENCIL_ROTATION: i64 = 4;

/// Rotates the elements along `axis`, towards its start or else towards its end.
fn rotated(site: Site, xs: &View, axis: usize, by: impl IntoSize, is_left: bool) -> Result<View> {
    require_axis(site, axis, xs.shape.len())?;
    let extent = &xs.shape[axis];
    let by = Size(by.__size(site));
    if let Some(by @ 1..=MAX_STENCIL_ROTATION) = by.0.as_constant() {
        let wrapped =
            |at| plus(at, if is_left { by } else { -by }).binary(Binary::Wrap, size(extent));
        return Ok(along(site, xs, axis, extent.clone(), wrapped));
    }
    let period = Ref::arithmetic(site, SizeOp::Max, extent.clone(), Ref::constant(1));
    let by = Ref::arithmetic(site, SizeOp::Rem, at_least(site, by, 0, NEGATIVE), period);
    Ok(along(site, xs, axis, extent.clone(), |at| {
        let first = if is_left { size(&by) } else { size(extent).binary(Binary::Sub, size(&by)) };
        let wrapped = at.binary(Binary::Sub, size(extent).binary(Binary::Sub, first));
        wrapped.binary(Binary::Lt, scalar::int(0)).select(at.binary(Binary::Add, first), wrapped)
    }))
}

/// Moves the elements `by` places towards the start of `axis`. Those that fall off come in at the
/// other end. `by` may exceed the extent.
///
/// # Errors
/// `Shape` if `by` is negative, or there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(rotate_left(0, 1, iota(4)))?.to_vec()?, [1, 2, 3, 0]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn rotate_left<T: Elt, D: HasAxis>(
    axis: usize,
    by: impl IntoSize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs) = (Site::here("rotate_left"), xs.__view());
    or_poison(&xs, || rotated(site, &xs, axis, by, true))
}

/// Moves the elements `by` places towards the end of `axis`. Those that fall off come in at the
/// other end. `by` may exceed the extent.
///
/// # Errors
/// `Shape` if `by` is negative, or there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(rotate_right(0, 1, iota(4)))?.to_vec()?, [3, 0, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn rotate_right<T: Elt, D: HasAxis>(
    axis: usize,
    by: impl IntoSize,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs) = (Site::here("rotate_right"), xs.__view());
    or_poison(&xs, || rotated(site, &xs, axis, by, false))
}

/// Exchanges two axes.
///
/// # Errors
/// `Shape` if there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(fill([2, 3, 4], 0).swap_axes(0, 2))?.shape(), [4, 3, 2]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn swap_axes<T: Elt, D: HasAxis>(a: usize, b: usize, xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    let (site, xs) = (Site::here("swap_axes"), xs.__view());
    or_poison(&xs, || {
        require_axis(site, a.max(b), D::RANK)?;
        let mut shape = xs.shape.clone();
        shape.swap(a, b);
        Ok(reindexed(OpBuilder::new(site), &xs, &shape, |index| index.swap(a, b)))
    })
}

/// The parts of `xs` at each of `indices` along `axis`: some rows or columns of a matrix.
///
/// # Errors
/// `OutOfBounds` if an index is outside the extent; `Shape` if there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).gather_axis(1, Vector::from(vec![2, 0])))?.to_vec()?, [2, 0, 5, 3]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn gather_axis<T: Elt, D: HasAxis, I: Int>(
    axis: usize,
    indices: impl IntoAcc<I, Dim1>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs, indices) = (Site::here("gather_axis"), xs.__view(), indices.__view());
    or_poison(&xs, || {
        require_axis(site, axis, D::RANK)?;
        let mut shape = xs.shape.clone();
        shape[axis] = indices.shape[0].clone();
        Ok(generate(site, &Ref::require(site, Rule::Shape, shape), |index| {
            let (mut index, extent) = (Handles::from_slice(index), size(&xs.shape[axis]));
            let at = indices.read(&[index[axis]])[0].coordinate();
            let (fault, at) = (Fault::Coordinate(at.ty()), at.cast(Type::I64));
            index[axis] = at;
            scalar::checked(
                Check::new(fault, site),
                scalar::in_bounds(&[at], &[extent]),
                &[at, extent],
                || xs.read(&index),
            )
        }))
    })
}

/// `a`, and then `b`, along `axis`.
///
/// # Errors
/// `Shape` if their other extents differ, or there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(concat(1, fill([2, 1], 9), iota(4).reshape([2, 2])))?.to_vec()?, [9, 0, 1, 9, 2, 3]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn concat<T: Elt, D: HasAxis>(
    axis: usize,
    a: impl IntoAcc<T, D>,
    b: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, a, b) = (Site::here("concat"), a.__view(), b.__view());
    or_poison(&a, || require_axis(site, axis, D::RANK).map(|()| concatenated(site, axis, &a, &b)))
}

pub(super) fn concatenated(site: Site, axis: usize, a: &View, b: &View) -> View {
    let mut shape = Ref::require(site, Rule::EqualBeside(axis), [&a.shape[..], &b.shape].concat());
    shape[axis] = Ref::arithmetic(site, SizeOp::Add, shape[axis].clone(), b.shape[axis].clone());
    shape.truncate(a.shape.len());
    generate(site, &Ref::require(site, Rule::Shape, shape), |index| {
        let (split, mut beyond) = (size(&a.shape[axis]), Handles::from_slice(index));
        beyond[axis] = index[axis].binary(Binary::Sub, split);
        either(index[axis].binary(Binary::Lt, split), || a.read(index), || b.read(&beyond))
    })
}

impl<T: Elt, D: HasAxis> Acc<T, D> {
    /// This array, and then another: the method form of [`concat`](fn@concat).
    #[track_caller]
    pub fn concat(&self, axis: usize, other: impl IntoAcc<T, D>) -> Self {
        concat(axis, self, other)
    }
}
