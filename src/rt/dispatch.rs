//! Chooses the translations that depend on a type, which the macros cannot see.
//!
//! This is autoref specialisation. Method lookup prefers an inherent method whose `impl` bounds may
//! hold, then a trait method, and then a trait method on a reference. Each operation here has a
//! method of the same name at two or three of those priorities. Unlike a trait with an associated
//! type, this fixes the type of the result at once, even for a literal whose own type is not yet
//! inferred.

use std::marker::PhantomData;

use accel_core::lang::scalar::lift;
use accel_core::lang::{Acc, Dim0, Exp, Int, IntoExp, Lift, Num, Ordered, Prim, Size};
use accel_trace::Handles;

use super::value::{Value, assemble};

/// A copy of an operand that Rust's own operator would only borrow.
pub fn cloned<X: Clone>(x: &X) -> X {
    x.clone()
}

fn expression<V: Value>(x: impl IntoExp<V::Elt>) -> V {
    let mut handles = Handles::new();
    x.__push(&mut handles);
    assemble(&handles)
}

/// A scalar that only the device knows.
pub trait OnDevice {
    /// Its element type.
    type Elt;

    /// The scalar as an expression.
    fn get(&self) -> Exp<Self::Elt>;
}

impl<T> OnDevice for Exp<T> {
    type Elt = T;

    fn get(&self) -> Exp<T> {
        *self
    }
}

impl OnDevice for Size {
    type Elt = i64;

    fn get(&self) -> Exp<i64> {
        Size::get(self)
    }
}

impl<T: Prim> OnDevice for Acc<T, Dim0> {
    type Elt = T;

    fn get(&self) -> Exp<T> {
        self.the()
    }
}

impl<X: OnDevice> OnDevice for &X {
    type Elt = X::Elt;

    fn get(&self) -> Exp<X::Elt> {
        X::get(self)
    }
}

/// Wraps a value so that method lookup can choose a translation by its type.
#[derive(Debug)]
pub struct Probe<X>(pub X);

impl<X: Lift> Probe<X> {
    /// Lifts a scalar.
    pub fn lift_scalar(self) -> X::Expr {
        lift(self.0)
    }

    /// Lifts a bound of a range.
    pub fn bound(self) -> X::Expr {
        lift(self.0)
    }
}

impl<X: OnDevice> Probe<X> {
    /// Rust's `as`. The closure would make the cast on the host; here it only names the target
    /// type.
    pub fn convert<U: Num>(self, _: impl FnOnce(u8) -> U) -> Exp<U>
    where
        X::Elt: Ordered,
    {
        self.0.get().cast()
    }
}

impl<T: Prim> Probe<&Exp<T>> {
    /// Lifts a literal that is the left operand of an operator whose right operand is this value.
    pub fn beside(self, literal: impl IntoExp<T>) -> Exp<T> {
        expression(literal)
    }

    /// Lifts a literal that is shifted by this value.
    pub fn shifted<L: Lift>(self, literal: L) -> L::Expr {
        lift(literal)
    }
}

/// The methods of [`Probe`] for values of the host, which stay there.
pub trait OnHost<X> {
    /// Gives the value.
    fn lift_scalar(self) -> X;
    /// Casts the value.
    fn convert<U>(self, cast: impl FnOnce(X) -> U) -> U;
    /// Gives the literal.
    fn beside<L>(self, literal: L) -> L;
    /// Gives the literal.
    fn shifted<L>(self, literal: L) -> L;
}

impl<X> OnHost<X> for Probe<X> {
    fn lift_scalar(self) -> X {
        self.0
    }
    fn convert<U>(self, cast: impl FnOnce(X) -> U) -> U {
        cast(self.0)
    }
    fn beside<L>(self, literal: L) -> L {
        literal
    }
    fn shifted<L>(self, literal: L) -> L {
        literal
    }
}

/// The bounds of a range that cannot be lifted.
pub trait HostBound<I> {
    /// The bound, as an expression.
    fn bound(self) -> Exp<I>;
}

impl HostBound<i64> for Probe<usize> {
    fn bound(self) -> Exp<i64> {
        lift(i64::try_from(self.0).unwrap_or(i64::MAX))
    }
}

impl<I: Int> HostBound<I> for Probe<Acc<I, Dim0>> {
    fn bound(self) -> Exp<I> {
        self.0.the()
    }
}

impl<I: Int> HostBound<I> for Probe<&Acc<I, Dim0>> {
    fn bound(self) -> Exp<I> {
        self.0.the()
    }
}

/// A value of type `X`, where a `P` is expected.
#[derive(Debug)]
pub struct Misfit<X, P>(X, PhantomData<P>);

/// Converts `value` to the type that the context expects. `finish` is always
/// `|misfit| misfit.fit()`. It is a function pointer so that rustc infers the expected type before
/// it checks the closure's body.
pub fn fit<X, P>(value: X, finish: fn(Misfit<X, P>) -> P) -> P {
    finish(Misfit(value, PhantomData))
}

impl<X> Misfit<X, X> {
    /// Returns a value that already has the expected type, or for which no type is expected.
    pub fn fit(self) -> X {
        self.0
    }
}

/// Converts a value that is not of the expected type.
pub trait FitByLifting<X, P> {
    /// Lifts the constants in the value to expressions.
    fn fit(self) -> P
    where
        P: Value,
        X: IntoExp<P::Elt>;
}

impl<X, P> FitByLifting<X, P> for Misfit<X, P> {
    fn fit(self) -> P
    where
        P: Value,
        X: IntoExp<P::Elt>,
    {
        expression(self.0)
    }
}

/// The two sides of a comparison.
#[derive(Debug)]
pub struct Operands<A, B>(pub A, pub B);

macro_rules! comparisons {
    ($($name:ident $method:ident $Family:ident $Trait:ident;)*) => {
        impl<A: OnDevice, B> Operands<A, B> {$(
            #[doc = concat!("`Exp::", stringify!($method), "`.")]
            pub fn $name(self) -> Exp<bool>
            where
                A::Elt: $Family,
                B: IntoExp<A::Elt>,
            {
                self.0.get().$method(self.1)
            }
        )*}

        /// Comparisons of a constant with an expression.
        pub trait CompareWithRight<A, T> {$(
            #[doc = concat!("`Exp::", stringify!($method), "`.")]
            fn $name(self) -> Exp<bool>
            where
                T: $Family,
                A: IntoExp<T>;
        )*}

        impl<A, B: OnDevice> CompareWithRight<A, B::Elt> for Operands<A, B> {$(
            fn $name(self) -> Exp<bool>
            where
                B::Elt: $Family,
                A: IntoExp<B::Elt>,
            {
                expression::<Exp<B::Elt>>(self.0).$method(self.1.get())
            }
        )*}

        /// Comparisons of two values of the host.
        pub trait CompareOnHost<A, B> {$(
            #[doc = concat!("`", stringify!($Trait), "::", stringify!($method), "`.")]
            fn $name(self) -> bool
            where
                A: $Trait<B>;
        )*}

        impl<A, B> CompareOnHost<A, B> for &Operands<A, B> {$(
            fn $name(self) -> bool
            where
                A: $Trait<B>,
            {
                self.0.$method(&self.1)
            }
        )*}
    };
}

comparisons! {
    equal eq Prim PartialEq;
    unequal ne Prim PartialEq;
    less lt Ordered PartialOrd;
    less_or_equal le Ordered PartialOrd;
    greater gt Ordered PartialOrd;
    greater_or_equal ge Ordered PartialOrd;
}
