//! The sign and magnitude methods of integer `Exp`s, and the helpers that the other integer methods
//! share.
//!
//! Rust gives some methods to signed integers alone, and some to unsigned ones. Here every integer
//! has all of them, so that code that is generic over [`Int`] can use them.

use accel_ir::Binary;
use accel_trace::{Handle, scalar};

use super::{example, lift, select};
use crate::lang::elt::{assemble, flatten};
use crate::lang::{Exp, Int, IntoExp, Lift};

/// The constant `value as T`.
pub(super) fn int<T: Int>(value: i128) -> Exp<T> {
    Exp::of(Handle::Const(T::__TYPE, T::__TYPE.wrap(value as u64)))
}

/// `T::MIN`.
pub(super) fn least<T: Int>() -> Exp<T> {
    int(T::__TYPE.range().0)
}

/// `T::MAX`.
pub(super) fn greatest<T: Int>() -> Exp<T> {
    int(T::__TYPE.range().1)
}

/// As [`while_`](super::while_), for a loop that ends soon from any state. Unlike other loops, it
/// need not poll for a failed check.
pub(super) fn bounded_loop<S: Lift<Expr = S>>(
    test: impl Fn(S) -> Exp<bool>,
    step: impl Fn(S) -> S,
    init: S,
) -> S {
    let test = |state: &[_]| test(assemble::<S>(state)).handle;
    let step = |state: &[_]| flatten(step(assemble::<S>(state)));
    assemble::<S>(&scalar::repeat(&flatten(init), true, test, step))
}

impl<T> Exp<T> {
    /// Whether it is above zero.
    #[doc = example!(0, "is_positive()", false)]
    pub fn is_positive(self) -> Exp<bool>
    where
        T: Int,
    {
        self.gt(T::ZERO)
    }

    /// Whether it is below zero.
    #[doc = example!(-1, "is_negative()", true)]
    pub fn is_negative(self) -> Exp<bool>
    where
        T: Int,
    {
        if T::__TYPE.is_signed() { self.lt(T::ZERO) } else { lift(false) }
    }

    /// The same bits as a signed integer.
    #[doc = example!(255u8, "cast_signed()", -1)]
    pub fn cast_signed(self) -> Exp<T::Signed>
    where
        T: Int,
    {
        self.cast()
    }

    /// The same bits as an unsigned integer.
    #[doc = example!(-1i8, "cast_unsigned()", 255)]
    pub fn cast_unsigned(self) -> Exp<T::Unsigned>
    where
        T: Int,
    {
        self.cast()
    }

    /// The magnitude, which always fits the unsigned type.
    #[doc = example!(i8::MIN, "unsigned_abs()", 128)]
    pub fn unsigned_abs(self) -> Exp<T::Unsigned>
    where
        T: Int,
    {
        self.abs().cast()
    }

    /// The distance to `other`, which always fits the unsigned type.
    #[doc = example!(-100i8, "abs_diff(100)", 200)]
    pub fn abs_diff(self, other: impl IntoExp<T>) -> Exp<T::Unsigned>
    where
        T: Int,
    {
        let other = Exp::from_operand(other);
        (self.max(other) - self.min(other)).cast()
    }

    /// The high half of the product at twice the width. `*` gives the low half.
    #[doc = example!(200u8, "mul_hi(200)", 156)]
    pub fn mul_hi(self, other: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        self.binary(Binary::MulHi, other)
    }

    /// The greatest common divisor of the two magnitudes; that of `x` and 0 is `x.abs()`. As in
    /// [`abs`](Exp::abs), the magnitude of a signed `MIN` wraps to itself.
    #[doc = example!(-12, "gcd(18)", 6)]
    pub fn gcd(self, other: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        // Stein's binary algorithm, since a GPU has no integer division instruction.
        let (a, b) = (self.unsigned_abs(), Exp::from_operand(other).unsigned_abs());
        let odd_part = |x: Exp<T::Unsigned>| x >> x.trailing_zeros();
        let (odd, _) = bounded_loop(
            |(_, rest): (_, Exp<T::Unsigned>)| rest.is_positive(),
            |(odd, rest)| {
                let rest = odd_part(rest);
                (rest.min(odd), select(rest.lt(odd), odd - rest, rest - odd))
            },
            (odd_part(a.max(b)), a.min(b)),
        );
        (odd << (a | b).trailing_zeros()).cast()
    }
}
