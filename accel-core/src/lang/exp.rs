//! Defines [`Exp`], the typed handle of a scalar expression. It is a `Copy` reference into the
//! tracer's per-thread arena. Its operations are in `scalar`.

use std::fmt;
use std::marker::PhantomData;

use accel_ir::{Binary, Type, Unary};
use accel_trace::{Handle, Handles, scalar};

use super::elt::{handles, types};
use super::{Elt, IntoExp, Lift, Parts};

/// A scalar that is computed on the device: what the closures of array operations work on.
///
/// Its operators and methods mean what Rust's own do in a release build. Integers wrap, shift
/// counts are masked, `MIN / -1` wraps, and a zero divisor is an error. The float operators,
/// `sqrt`, `mul_add`, comparisons and casts give the same bits on every back end, since nothing is
/// contracted or reassociated.
///
/// Its value is not known while the closure runs, so `==` and `<` cannot give a `bool`: compare
/// with [`eq`](Exp::eq) and [`lt`](Exp::lt), and choose with [`select`] or [`cond`].
///
/// An `Exp` belongs to the closure that made it, and to the array operations that this closure
/// starts. Using it elsewhere is [`ErrorKind::Scope`]. An
/// `Exp` that is made outside any closure, such as `xs.at([0])`, is meant to be used soon. It stays
/// valid for 65,536 further scalar operations outside closures, or about 10,000 array operations.
/// It keeps the arrays that it reads alive until any of its fields is first used, but no longer
/// than four runs or 256 newer unused reads. After that it works for as long as something else
/// holds those arrays, so it keeps no file open and no large array in memory. Primitive constants
/// never expire.
///
/// ```
/// use accel::*;
///
/// let relu = |x: Exp<f32>| select(x.lt(0.0), 0.0, 2.0 * x);
/// assert_eq!(run(map(relu, Vector::from(vec![-1.0, 3.0])))?.to_vec()?, [0.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
///
/// [`select`]: super::scalar::select
/// [`cond`]: super::scalar::cond
/// [`ErrorKind::Scope`]: accel_ir::error::ErrorKind::Scope
// rustc quotes the declaration below, comment included, when `==` or `<` is applied to an `Exp`.
#[rustfmt::skip]
pub struct Exp<T> { // Use `.eq(y)`, `.lt(y)` and `select`, or put the closure in `exp!(..)`.
    pub(super) handle: Handle,
    /// For an enum, whose handle is a group: the types of its parts.
    parts: Option<fn() -> Vec<Type>>,
    marker: PhantomData<fn() -> T>,
    _thread: BoundToItsThread,
}

/// Makes `Exp` neither `Send` nor `Sync`, since a handle is valid only on the thread that made it.
/// rustc shows this type's name to a user who tries to send one.
#[derive(Clone, Copy)]
struct BoundToItsThread([*const (); 0]); // An `Exp` stays on its thread; an `Acc` can be sent.

impl<T> Exp<T> {
    pub(super) fn of(handle: Handle) -> Exp<T> {
        Exp { handle, parts: None, marker: PhantomData, _thread: BoundToItsThread([]) }
    }

    /// A primitive operand.
    pub(super) fn from_operand(value: impl IntoExp<T>) -> Exp<T> {
        Exp::of(handles(value)[0])
    }

    pub(super) fn unary<U>(self, op: Unary) -> Exp<U> {
        Exp::of(self.handle.unary(op))
    }

    pub(super) fn binary<U>(self, op: Binary, right: impl IntoExp<T>) -> Exp<U> {
        Exp::of(self.handle.binary(op, Exp::from_operand(right).handle))
    }
}

impl<T> Clone for Exp<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Exp<T> {}

impl<T> fmt::Debug for Exp<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exp<{}>", std::any::type_name::<T>())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Elt> Lift for Exp<T> {
    type Elt = T;
    type Expr = Self;

    fn __flatten(self, out: &mut Handles) {
        self.__push(out);
    }
    fn __assemble(parts: &mut Parts<'_>) -> Self {
        let own: Handles = parts.take(T::__FIELDS).copied().collect();
        match T::__UNWRAP {
            Some(_) => Exp::of(own[0]),
            None => Exp { parts: Some(types::<T>), ..Exp::of(scalar::group(&own)) },
        }
    }
}

#[diagnostic::do_not_recommend]
impl<T> IntoExp<T> for Exp<T> {
    fn __push(self, out: &mut Handles) {
        match self.parts {
            None => out.push(self.handle),
            Some(types) => out.extend(scalar::ungroup(self.handle, types)),
        }
    }
}
