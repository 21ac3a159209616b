//! The methods of `Exp<Option<T>>`, named as those of `Option`. An optional value is a `bool` tag
//! followed by the fields of `T`, which are meaningless if the tag is false.

use super::{cond, lift, select};
use crate::lang::elt::{assemble, flatten};
use crate::lang::{Elt, Exp, ExpOf, IntoExp, Lift};

/// `Some(x)`, as an expression.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(1).map(|i| some((i, true))))?.to_vec()?, [Some((0, true))]);
/// # Ok::<(), Error>(())
/// ```
pub fn some<X: Lift>(x: X) -> Exp<Option<X::Elt>> {
    lift(Some(x))
}

/// `None`, as an expression.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(2).map(|i| select(i.eq(0), none(), some(i))))?.to_vec()?, [None, Some(1)]);
/// # Ok::<(), Error>(())
/// ```
pub fn none<T: Elt>() -> Exp<Option<T>> {
    lift(None::<T>)
}

impl Exp<bool> {
    /// `Some(x)` if this is true, else `None`. `x` is evaluated either way.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).map(|i| i.eq(1).then_some(7)))?.to_vec()?, [None, Some(7)]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn then_some<X: Lift>(self, x: X) -> Exp<Option<X::Elt>> {
        // Nothing can observe the fields of a `None`, so they need not be cleared.
        assemble::<Option<X>>(&flatten((self, x)))
    }

    /// `Some(f())` if this is true, else `None`. `f` runs only in the first case.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).map(|i| i.ne(0).then(|| 6 / i)))?.to_vec()?, [None, Some(6)]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn then<X: Lift>(self, f: impl Fn() -> X) -> Exp<Option<X::Elt>> {
        cond(self, || some(f()), none)
    }
}

// `is_some` and its kin take `self`, as the other methods of this `Copy` type do.
#[allow(clippy::wrong_self_convention)]
impl<T: Elt> Exp<Option<T>> {
    fn split(self) -> ExpOf<(bool, T)> {
        assemble::<(bool, T)>(&flatten(self))
    }

    /// Whether it holds a value.
    ///
    /// ```
    /// # use accel::*;
    /// assert!(run(unit(some(1).is_some()))?.item()?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn is_some(self) -> Exp<bool> {
        self.split().0
    }

    /// Whether it holds none.
    ///
    /// ```
    /// # use accel::*;
    /// assert!(run(unit(none::<u8>().is_none()))?.item()?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn is_none(self) -> Exp<bool> {
        !self.is_some()
    }

    /// The value, or else `default`, which is evaluated either way.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(none::<u8>().unwrap_or(3)))?.item()?, 3);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn unwrap_or(self, default: impl IntoExp<T>) -> ExpOf<T> {
        let (is_some, value) = self.split();
        select(is_some, value, default)
    }

    /// The value, or else `default()`, which runs only then.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(1).map(|i| some(i).unwrap_or_else(|| 1 / i)))?.to_vec()?, [0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn unwrap_or_else<R: IntoExp<T>>(self, default: impl Fn() -> R) -> ExpOf<T> {
        let (is_some, value) = self.split();
        cond(is_some, || value, default)
    }

    /// Applies `f` to the value, if there is one.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(some(2).map(|x| x.gt(1))))?.item()?, Some(true));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn map<R: Lift>(self, f: impl Fn(ExpOf<T>) -> R) -> Exp<Option<R::Elt>> {
        let (is_some, value) = self.split();
        is_some.then(|| f(value))
    }

    /// The option that `f` gives for the value, if there is one.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(some(2).and_then(|x| x.gt(5).then_some(x))))?.item()?, None);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn and_then<U: Elt>(self, f: impl Fn(ExpOf<T>) -> Exp<Option<U>>) -> Exp<Option<U>> {
        let (is_some, value) = self.split();
        cond(is_some, || f(value), none)
    }

    /// The value, if there is one and it passes `keep`.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(some(2).filter(|x| x.gt(5))))?.item()?, None);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn filter<R: IntoExp<bool>>(self, keep: impl Fn(ExpOf<T>) -> R) -> Self {
        let (is_some, value) = self.split();
        is_some.and(|| keep(value)).then_some(value)
    }

    /// This if it holds a value, or else `other`, which is evaluated either way.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(none::<i32>().or(Some(4))))?.item()?, Some(4));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn or(self, other: impl IntoExp<Option<T>>) -> Self {
        select(self.is_some(), self, other)
    }
}
