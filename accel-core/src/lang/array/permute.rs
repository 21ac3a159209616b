//! The operations that write elements to computed indices: `permute`, `scatter`, `reduce_by_index`,
//! `histogram` and `update`. Each is one scatter of the IR, whose indices are checked here because
//! the IR assumes that they are in bounds.

use accel_ir::error::Site;
use accel_ir::{Binary, Rule, SizeOp};
use accel_macros::also_method;
use accel_trace::scalar::{self, boolean};
use accel_trace::{Function, Handle, Handles, Ref, View};

use super::primitive::{self, ScatterEntry, either, generate, one, operator, or_poison};
use super::zip::common_shape;
use crate::lang::acc::require_axis;
use crate::lang::elt::{assemble, handles};
use crate::lang::index::checked_shape;
use crate::lang::{
    Acc, Dim, Dim1, Elt, Exp, ExpOf, HasAxis, Int, IntoAcc, IntoExp, IntoSize, IntoTarget,
};

/// The number of a bin: an integer, or an `Option` of one, whose `None` drops the element. This
/// trait is sealed.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(histogram(2, Vector::from(vec![Some(1u8), None, Some(1)])))?.to_vec()?, [0, 2]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the number of a bin",
    note = "use an integer or an `Option` of one; convert with `.cast::<i64>()`"
)]
pub trait Key: Elt {
    /// Whether the key names a bin, and the index of that bin.
    #[doc(hidden)]
    fn __bin(fields: &[Handle]) -> (Handle, Handles);
}

#[diagnostic::do_not_recommend]
impl<T: Int> Key for T {
    fn __bin(fields: &[Handle]) -> (Handle, Handles) {
        (boolean(true), one(fields[0].coordinate()))
    }
}

#[diagnostic::do_not_recommend]
impl<T: Int> Key for Option<T> {
    fn __bin(fields: &[Handle]) -> (Handle, Handles) {
        (fields[0], T::__bin(&fields[1..]).1)
    }
}

/// Combines each element of `xs` into `defaults` at the index that `to` returns, with a bounds
/// check.
fn checked_scatter(
    site: Site,
    operator: &Function,
    defaults: &View,
    xs: &View,
    to: impl FnOnce(&[Handle], &[Handle]) -> (Handle, Handles),
) -> View {
    primitive::scatter(site, &xs.shape, defaults, Some(operator), |at| {
        let value = xs.read(at);
        let ((has_place, index), shape) = (to(at, &value), defaults.extents());
        let (check, index) = scalar::index_check(site, &index);
        let operands = [&index[..], &shape].concat();
        let fits = || {
            one(scalar::ensure(check, scalar::in_bounds(&index, &shape), &operands, boolean(true)))
        };
        ScatterEntry { is_wanted: either(has_place, fits, || one(boolean(false)))[0], index, value }
    })
}

fn scatter_by_key<I: Key>(
    site: Site,
    operator: &Function,
    defaults: &View,
    keys: &View,
    xs: &View,
) -> View {
    let xs =
        View { shape: common_shape(site, &keys.shape, &xs.shape), columns: xs.columns.clone() };
    checked_scatter(site, operator, defaults, &xs, |at, _| I::__bin(&keys.read(at)))
}

fn bins_of<T>(site: Site, seed: impl IntoExp<T>, bins: impl IntoSize) -> View {
    generate(site, &checked_shape(site, [bins]), |_| handles(seed))
}

/// Sends each element to a place in a copy of `defaults`: `out[to(index, x)] = f(x, out[..])`.
///
/// `f` must be associative and commutative. The exception is `|new, _| new`, with which any one of
/// the colliding elements wins. An element is updated whole, never field by field. Where floats
/// collide, their order and so the last bits may differ from run to run. Sums do not stall or
/// drift, however the indices are distributed: halves accumulate in `f64`, and so does `f32` where
/// one element could receive over 16,384 additions in a row. If nothing needs `defaults`
/// afterwards, it is updated in place.
///
/// # Errors
/// `OutOfBounds` if a place is outside `defaults`.
///
/// ```
/// # use accel::*;
/// let diagonal = permute(|new, _| new, fill([2, 2], 0), |[i], _| [i, i], iota(2) + 5);
/// assert_eq!(run(diagonal)?.to_vec()?, [5, 0, 0, 6]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn permute<T: Elt, D: Dim, E: Dim, R: IntoExp<T>, I: IntoTarget<E>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    defaults: impl IntoAcc<T, E>,
    to: impl FnOnce(D::Index, ExpOf<T>) -> I,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, E> {
    let site = Site::here("permute");
    let to = |at: &[_], x: &[_]| to(D::__index(at), assemble::<T>(x)).__target();
    Acc::of(checked_scatter(site, &operator::<T, R>(site, f), &defaults.__view(), &xs.__view(), to))
}

/// Writes each element over that of `defaults` at the corresponding one of `indices`. Of the
/// elements that collide any one wins, whole. If nothing needs `defaults` afterwards, it is updated
/// in place.
///
/// # Errors
/// `OutOfBounds` if an index is outside `defaults`; `Shape` if `indices` and `xs` differ in shape.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(scatter(iota(2) * 2, fill([4], 0), iota(2) + 5))?.to_vec()?, [5, 0, 6, 0]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn scatter<I: Key, T: Elt, D: Dim>(
    indices: impl IntoAcc<I, D>,
    defaults: impl IntoAcc<T, Dim1>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, Dim1> {
    let site = Site::here("scatter");
    let overwrite = operator::<T, _>(site, |new, _| new);
    Acc::of(scatter_by_key::<I>(
        site,
        &overwrite,
        &defaults.__view(),
        &indices.__view(),
        &xs.__view(),
    ))
}

/// Combines the elements that have each key in `0..bins`. Every bin starts from the seed, once.
///
/// As for [`permute`], `f` must be associative and commutative.
///
/// # Errors
/// `OutOfBounds` if a key is outside `0..bins`; `Shape` if `keys` and `xs` differ in shape.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(5).reduce_by_index(|a, b| a + b, 10, 3, iota(5) % 2))?.to_vec()?, [16, 14, 10]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn reduce_by_index<T: Elt, D: Dim, I: Key, R: IntoExp<T>>(
    f: impl FnOnce(ExpOf<T>, ExpOf<T>) -> R,
    seed: impl IntoExp<T>,
    bins: impl IntoSize,
    keys: impl IntoAcc<I, D>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, Dim1> {
    let site = Site::here("reduce_by_index");
    let (operator, bins) = (operator::<T, R>(site, f), bins_of(site, seed, bins));
    Acc::of(scatter_by_key::<I>(site, &operator, &bins, &keys.__view(), &xs.__view()))
}

/// How often each of `0..bins` occurs.
///
/// # Errors
/// `OutOfBounds` if an element is outside that range.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(histogram(3, iota(5) % 2))?.to_vec()?, [3, 2, 0]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn histogram<T: Key, D: Dim>(bins: impl IntoSize, xs: impl IntoAcc<T, D>) -> Acc<i64, Dim1> {
    let (site, keys) = (Site::here("histogram"), xs.__view());
    let add = operator::<i64, _>(site, |a: Exp<i64>, b| a + b);
    let ones = generate(site, &keys.shape, |_| one(scalar::int(1)));
    Acc::of(scatter_by_key::<T>(site, &add, &bins_of::<i64>(site, 0, bins), &keys, &ones))
}

/// Replaces a block of `xs`: the part from `start` on along `axis`, as long as `block` is there.
///
/// If nothing needs `xs` afterwards, as with the state of a loop, it is updated in place, and this
/// costs only the block.
///
/// # Errors
/// `OutOfBounds` if the block does not fit along `axis`; `Shape` if its other extents differ from
/// those of `xs`, or there is no such axis.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(6).reshape([2, 3]).update(1, 1, fill([2, 1], 9)))?.to_vec()?, [0, 9, 2, 3, 9, 5]);
/// # Ok::<(), Error>(())
/// ```
#[also_method]
#[track_caller]
pub fn update<T: Elt, D: HasAxis>(
    axis: usize,
    start: impl IntoSize,
    block: impl IntoAcc<T, D>,
    xs: impl IntoAcc<T, D>,
) -> Acc<T, D> {
    let (site, xs, block) = (Site::here("update"), xs.__view(), block.__view());
    or_poison(&xs, || {
        require_axis(site, axis, D::RANK)?;
        let both =
            Ref::require(site, Rule::EqualBeside(axis), [&xs.shape[..], &block.shape].concat());
        let (space, start) = (&both[D::RANK..], start.__size(site));
        let end = Ref::arithmetic(site, SizeOp::Add, start.clone(), space[axis].clone());
        let bounds = Ref::require(site, Rule::Range, vec![start, end, xs.shape[axis].clone()]);
        Ok(primitive::scatter(site, space, &xs, None, |at| {
            let mut index = Handles::from_slice(at);
            index[axis] = at[axis].binary(Binary::Add, scalar::size(&bounds[0]));
            ScatterEntry { is_wanted: boolean(true), index, value: block.read(at) }
        }))
    })
}
