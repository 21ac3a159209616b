//! Nested parallelism: `amap`, `ascan` and `ascanr`.
//!
//! The closure is traced once, into a block that takes the number of a slice. Each slice is a
//! generate inside that block, so it fuses like any other view.

use accel_ir::Rule;
use accel_ir::error::{Error, ErrorKind, Site};
use accel_trace::{Ref, View, stack};

use super::control::{changed_lengths, parameters};
use super::primitive::generate;
use crate::lang::arrays::typed;
use crate::lang::arrays::unguarded_views;
use crate::lang::{Acc, Arrays, Dim0, Elt, HasAxis, Sliceable, Stackable, Views, views};

/// Traces a function of a state and a slice, and returns the last state and the stacked outputs.
fn over_slices<S: Arrays, X: Sliceable, Y: Stackable>(
    site: Site,
    is_reversed: bool,
    f: impl FnOnce(S::Owned, X::Slice) -> (S::Owned, Y),
    init: S,
    xs: X,
) -> (S::Owned, Y::Stacked) {
    let (init, mut xs) = (views(init), views(xs));
    let counts = xs.items.iter().map(|view| view.shape[0].clone());
    let equal = |count: Ref, other: Ref| match count == other {
        true => count,
        false => Ref::require(site, Rule::EqualSlices, vec![count, other]).remove(0),
    };
    let count = counts.reduce(equal).unwrap_or_else(|| {
        Ref::poison(site.blame(ErrorKind::Shape, "there is no array to take slices of"))
    });

    let ((number, state), params) = parameters::<(Acc<i64, Dim0>, S)>(site, &init.lengths);
    for whole in &mut xs.items {
        let element = |index: &[_]| whole.read(&[&number.view.read(&[])[..], index].concat());
        *whole = generate(site, &whole.shape[1..], element);
    }
    let (next, output) = f(state, typed::<X::Slice>(xs));
    let (mut next, mut outputs) = (unguarded_views(next), Views::default());
    output.__outputs(&mut outputs);
    accel_trace::effects::guard_arrays(next.items.iter_mut().chain(&mut outputs.items));

    let mistake = changed_lengths(site, &init.lengths, &next.lengths);
    let state = Vec::from(init.items);
    let poisoned =
        |error: &Error, like: &View| View::poisoned(error.clone(), like.shape.len(), &like.types());
    let next = match &mistake {
        Some(error) => state.iter().map(|like| poisoned(error, like)).collect(),
        None => next.items,
    };
    let yields = next.into_iter().chain(std::mem::take(&mut outputs.items)).collect();
    let mut results = stack(site, (&count, is_reversed), &state, [params, yields]);
    if let Some(error) = &mistake {
        results.iter_mut().for_each(|result| *result = poisoned(error, result));
    }
    let mut stacked = Views::new(results.split_off(state.len()).into(), outputs.lengths);
    (typed::<S>(Views::new(results.into(), init.lengths)), Y::__stacked(&mut stacked))
}

/// Applies `f` to each slice of `xs` along the first axis, and stacks the results.
///
/// `xs` is an array, or a tuple, Rust array or `Vec` of them whose first extents are equal, and `f`
/// takes one slice of each. It is called once, while tracing, and may use the whole language. The
/// result is that of a Rust loop over the slices, but all slices run at once, and what does not
/// depend on the slice is computed only once.
///
/// Extents inside `f` may depend on the slice, but those of its results must come out equal. With
/// no slices, an extent of a result that would depend on one is 0, and what does not depend on the
/// slice may still be computed and checked.
///
/// # Errors
/// `Shape` if the first extents differ, or if two slices give results of different shapes. An error
/// inside `f` names the slice.
///
/// ```
/// # use accel::*;
/// let m = Matrix::from_vec([2, 2], vec![1.0, 3.0, 2.0, 6.0])?;
/// let shares = amap(|row| &row / row.sum(), use_(m));
/// assert_eq!(run(shares)?.to_vec()?, [0.25, 0.75, 0.25, 0.75]);
///
/// let triangular = amap(|n| iota(n + 1).sum(), iota(4));
/// assert_eq!(run(triangular)?.to_vec()?, [0, 1, 3, 6]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn amap<X: Sliceable, Y: Stackable + Arrays>(
    f: impl FnOnce(X::Slice) -> Y,
    xs: X,
) -> Y::Stacked {
    let stateless: [Acc<bool, Dim0>; 0] = [];
    over_slices(Site::here("amap"), false, |none, slice| (none, f(slice)), stateless, xs).1
}

/// A sequential loop over the slices of `xs` along the first axis. `f` takes a state and a slice,
/// and gives the next state and an output. The result is the last state and the stacked outputs.
///
/// The slices are as for [`amap`]. The state is any group of arrays, and may change its shapes as
/// that of [`afor`](super::afor) may. The output may be `()`.
///
/// # Errors
/// As for [`amap`] and [`afor`](super::afor).
///
/// ```
/// # use accel::*;
/// let halved = |mean: Acc<f32, Dim0>, x: Acc<f32, Dim0>| ((&mean + x) / 2.0, mean);
/// let (last, earlier) = run(ascan(halved, unit(0.0), use_(Vector::from(vec![4.0, 6.0]))))?;
/// assert_eq!((last.item()?, earlier.to_vec()?), (4.0, vec![0.0, 2.0]));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn ascan<S: Arrays, X: Sliceable, Y: Stackable>(
    f: impl FnOnce(S::Owned, X::Slice) -> (S::Owned, Y),
    init: S,
    xs: X,
) -> (S::Owned, Y::Stacked) {
    over_slices(Site::here("ascan"), false, f, init, xs)
}

/// As [`ascan`], but from the last slice to the first. Each output stays beside its slice.
///
/// # Errors
/// As for [`ascan`].
///
/// ```
/// # use accel::*;
/// let (_, later) = ascanr(|sum, x| (&sum + x, sum), unit(0i64), iota(4));
/// assert_eq!(run(later)?.to_vec()?, [6, 5, 3, 0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn ascanr<S: Arrays, X: Sliceable, Y: Stackable>(
    f: impl FnOnce(S::Owned, X::Slice) -> (S::Owned, Y),
    init: S,
    xs: X,
) -> (S::Owned, Y::Stacked) {
    over_slices(Site::here("ascanr"), true, f, init, xs)
}

impl<T: Elt, D: HasAxis> Acc<T, D> {
    /// The method form of [`amap`].
    #[track_caller]
    pub fn amap<Y: Stackable + Arrays>(
        &self,
        f: impl FnOnce(Acc<T, D::Smaller>) -> Y,
    ) -> Y::Stacked {
        amap(f, self)
    }

    /// The method form of [`ascan`].
    #[track_caller]
    pub fn ascan<S: Arrays, Y: Stackable>(
        &self,
        f: impl FnOnce(S::Owned, Acc<T, D::Smaller>) -> (S::Owned, Y),
        init: S,
    ) -> (S::Owned, Y::Stacked) {
        ascan(f, init, self)
    }

    /// The method form of [`ascanr`].
    #[track_caller]
    pub fn ascanr<S: Arrays, Y: Stackable>(
        &self,
        f: impl FnOnce(S::Owned, Acc<T, D::Smaller>) -> (S::Owned, Y),
        init: S,
    ) -> (S::Owned, Y::Stacked) {
        ascanr(f, init, self)
    }
}
