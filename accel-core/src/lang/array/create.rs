//! The operations that create an array computation, either from an existing array or from a
//! function of the index.

use accel_ir::error::Site;
use accel_trace::{Handles, OpBuilder};

use crate::lang::elt::flatten;
use crate::lang::index::checked_shape;
use crate::lang::{Acc, Dim, Dim0, Dim1, Elt, IntoAcc, IntoShape, IntoSize, Lift};

/// An array that exists, as a computation. Nothing is copied or transferred yet.
///
/// ```
/// # use accel::*;
/// let xs = Vector::from(vec![1, 2, 3]);
/// assert_eq!(run(use_(&xs) * 2)?.to_vec()?, [2, 4, 6]);
/// # Ok::<(), Error>(())
/// ```
pub fn use_<T: Elt, D: Dim>(xs: impl IntoAcc<T, D>) -> Acc<T, D> {
    Acc::of(xs.__view())
}

/// An array of rank 0 that holds `x`.
///
/// Inside a closure, `x` may depend on the parameters. The array can then be an extent, or the state
/// of a loop.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(unit(iota(5).at([3]) + 1))?.item()?, 4);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn unit<X: Lift>(x: X) -> Acc<X::Elt, Dim0> {
    Acc::of(OpBuilder::new(Site::here("unit")).generate(&[], |_| flatten(x)))
}

/// An array that holds `x` everywhere.
///
/// # Errors
/// As for [`generate`].
///
/// ```
/// # use accel::*;
/// assert_eq!(run(fill([2], (1.5, true)))?.to_vec()?, [(1.5, true); 2]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn fill<S: IntoShape, X: Lift>(shape: S, x: X) -> Acc<X::Elt, S::Dim> {
    let site = Site::here("fill");
    Acc::of(OpBuilder::new(site).generate(&checked_shape(site, shape), |_| flatten(x)))
}

/// The vector `[0, 1, ..., n - 1]`.
///
/// # Errors
/// `Shape` if `n` is negative.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(3))?.to_vec()?, [0, 1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn iota(n: impl IntoSize) -> Acc<i64, Dim1> {
    let site = Site::here("iota");
    Acc::of(OpBuilder::new(site).generate(&checked_shape(site, [n]), Handles::from_slice))
}

/// An array that holds `f(index)` at each index.
///
/// # Errors
/// `Shape` if an extent is negative, `Limit` if the number of elements overflows an `i64`, and
/// `OutOfMemory` if the array must be stored and does not fit.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(generate([2, 2], |[i, j]| 10 * i + j))?.to_vec()?, [0, 1, 10, 11]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn generate<S: IntoShape, R: Lift>(
    shape: S,
    f: impl FnOnce(<S::Dim as Dim>::Index) -> R,
) -> Acc<R::Elt, S::Dim> {
    let site = Site::here("generate");
    let element = |index: &[_]| flatten(f(S::Dim::__index(index)));
    Acc::of(OpBuilder::new(site).generate(&checked_shape(site, shape), element))
}
