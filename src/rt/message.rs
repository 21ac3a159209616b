//! Adds an argument to the message of an assertion or a `dbg!`. As in `dispatch`, method lookup tells a
//! value of the device from one of the host, which is turned into text at once.

use accel_core::lang::{Acc, Dim0, Draft, Lift, Prim};

/// An argument of a format string.
#[derive(Debug)]
pub struct Argument<'a, X: ?Sized>(pub &'a X);

impl<X: Lift + Clone> Argument<'_, X> {
    /// Adds a scalar. A constant goes through the device too, so that a new one needs no new plan.
    pub fn add_to(self, draft: &mut Draft, show: fn(X::Elt) -> String) {
        draft.value(self.0.clone(), show);
    }
}

/// Arrays of rank 0, and references to scalars.
pub trait ShowFromDevice<T> {
    /// Adds the value.
    fn add_to(self, draft: &mut Draft, show: fn(T) -> String);
}

macro_rules! shown {
    ($([$($generics:tt)*] $X:ty => $T:ty, $get:expr;)*) => {$(
        impl<$($generics)*> ShowFromDevice<$T> for Argument<'_, $X> {
            fn add_to(self, draft: &mut Draft, show: fn($T) -> String) {
                draft.value($get(self.0), show);
            }
        }
    )*};
}
shown! {
    [X: Lift + Clone] &X => X::Elt, |own: &&X| X::clone(own);
    [X: Lift + Clone] &mut X => X::Elt, |own: &&mut X| X::clone(own);
    [T: Prim] Acc<T, Dim0> => T, Acc::the;
}

/// All other values.
pub trait ShowOnHost<X: ?Sized> {
    /// Adds the value's text.
    fn add_to(self, draft: &mut Draft, show: impl FnOnce(&X) -> String);
}

impl<X: ?Sized> ShowOnHost<X> for &Argument<'_, X> {
    fn add_to(self, draft: &mut Draft, show: impl FnOnce(&X) -> String) {
        draft.text(show(self.0));
    }
}
