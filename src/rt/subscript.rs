//! Chooses what `base[index]` means in the macros: an element of a `Local`, or Rust's own indexing.
//!
//! Each method takes a closure that holds the user's brackets. For a `Local`, that closure only has to
//! compile, so it is given the types of a plain array.

use std::rc::Rc;

use accel_core::lang::scalar::Local;
use accel_core::lang::{AnyInt, Elt, Exp, ExpOf};

/// A base and an index.
#[derive(Debug)]
pub struct Subscript<'a, X: ?Sized, I>(pub &'a X, pub I);

/// A `Local`, or a reference to one.
pub trait IsLocal {
    /// The type of its elements.
    type Item: Elt;

    /// [`Local::at`].
    #[track_caller]
    fn at(&self, index: impl AnyInt) -> ExpOf<Self::Item>;
}

impl<T: Elt, const N: usize> IsLocal for Local<T, N> {
    type Item = T;

    fn at(&self, index: impl AnyInt) -> ExpOf<T> {
        Local::at(*self, index)
    }
}

/// An array, a slice or a `Vec`, or a reference to one.
pub trait IsSequence {}

impl<T> IsSequence for [T] {}
impl<T> IsSequence for Vec<T> {}
impl<T, const N: usize> IsSequence for [T; N] {}

macro_rules! references {
    ($($Reference:ty),*) => {$(
        impl<X: IsSequence + ?Sized> IsSequence for $Reference {}

        impl<X: IsLocal> IsLocal for $Reference {
            type Item = X::Item;

            fn at(&self, index: impl AnyInt) -> ExpOf<X::Item> {
                X::at(self, index)
            }
        }
    )*};
}
references!(&X, &mut X);

/// Nothing implements this. It exists for its message.
#[diagnostic::on_unimplemented(
    message = "a Rust array cannot be indexed by `{Self}`, which only the device knows",
    note = "if the bounds of the loop are known while tracing, put `#[unroll]` before its `for`",
    note = "or else make the array a `Local`, with `Local::new(..)`"
)]
pub trait KnownWhileTracing {}

impl<X: IsLocal, I> Subscript<'_, X, I> {
    /// Reads an element of a `Local`. An `Rc` lets no code change that copy by mistake.
    #[track_caller]
    pub fn read(self, _: fn(&[()], usize) -> &()) -> Rc<ExpOf<X::Item>>
    where
        I: AnyInt,
    {
        Rc::new(self.0.at(self.1))
    }
}

impl<X: IsSequence + ?Sized, T> Subscript<'_, X, Exp<T>> {
    /// Explains a mistake.
    pub fn position(self) -> usize
    where
        Exp<T>: KnownWhileTracing,
    {
        unreachable!("nothing meets the bound")
    }
}

/// The methods of [`Subscript`] for Rust's own indexing.
pub trait IndexOnHost<'a, X: ?Sized + 'a, I> {
    /// Applies the brackets.
    fn read<R>(self, brackets: impl FnOnce(&'a X, I) -> R) -> R;
    /// Gives the index.
    fn position(self) -> I;
}

impl<'a, X: ?Sized, I> IndexOnHost<'a, X, I> for Subscript<'a, X, I> {
    fn read<R>(self, brackets: impl FnOnce(&'a X, I) -> R) -> R {
        brackets(self.0, self.1)
    }
    fn position(self) -> I {
        self.1
    }
}

/// What `Local::__element` is for any other type.
pub trait AssignOnHost {
    /// Applies the brackets.
    fn __element<'a, I, R>(
        &'a mut self,
        index: I,
        brackets: impl FnOnce(&'a mut Self, I) -> R,
    ) -> R {
        brackets(self, index)
    }
}

impl<X: ?Sized> AssignOnHost for X {}
