//! Powers, logarithms and roots of integers.

use accel_ir::error::{ErrorKind, Site};
use accel_ir::{Binary, Check, Fault, Type};
use accel_trace::{Handle, scalar};

use super::integer::{bounded_loop, int};
use super::overflow::Flagged;
use super::{example, lift, select};
use crate::lang::{Exp, Int, IntoExp};

const NOT_POSITIVE: &str = "cannot take the logarithm of {0}";
const SMALL_BASE: &str = "cannot take a logarithm to base {0}";
const NEGATIVE: &str = "cannot take the square root of {0}";

/// Exponentiation by squaring. Returns the wrapped power, and whether it overflowed.
pub(super) fn power<T: Int>(base: Exp<T>, exponent: Exp<u32>) -> Flagged<T> {
    let step = |((product, wrapped), base, rest): (Flagged<T>, Exp<T>, Exp<u32>)| {
        let (is_odd, rest) = ((rest & 1).eq(1), rest >> 1);
        let (next, next_wrapped) = product.overflowing_mul(base);
        let (square, square_wrapped) = base.overflowing_mul(base);
        let wrapped = wrapped | is_odd & next_wrapped | rest.ne(0) & square_wrapped;
        ((select(is_odd, next, product), wrapped), square, rest)
    };
    let start = ((int::<T>(1), lift(false)), base, exponent);
    match exponent.handle {
        // Unrolled, `x.pow(2)` simplifies to one multiplication.
        Handle::Const(_, bits) => (bits.leading_zeros()..64).fold(start, |now, _| step(now)).0,
        Handle::Entry(..) => bounded_loop(|(_, _, rest)| rest.ne(0), step, start).0,
    }
}

/// The logarithm of a positive number to a base above 1. For other operands the result is
/// meaningless, but the loop still ends and nothing fails.
fn logarithm<T: Int>(x: Exp<T>, base: Exp<T>) -> Exp<u32> {
    let base = base.max(int::<T>(2));
    let limit: Exp<T> = x.binary(Binary::Div, base);
    let start = (int::<T>(1), lift(0u32));
    bounded_loop(|(power, _)| power.le(limit), |(power, count)| (power * base, count + 1), start).1
}

fn binary_logarithm<T: Int>(x: Exp<T>) -> Exp<u32> {
    T::__TYPE.width() - 1 - x.leading_zeros()
}

/// The square root of a number that is not negative.
fn root<T: Int>(x: Exp<T>) -> Exp<T> {
    let (x, width) = (x.cast_unsigned(), T::__TYPE.width());
    // The float root is exact for perfect squares and monotonic, so the guess is right or one too
    // high.
    let guess: Exp<T::Unsigned> =
        if width == 64 { x.cast::<f64>().sqrt().cast() } else { x.cast::<f32>().sqrt().cast() };
    let guess = guess.min(int::<T::Unsigned>((1 << (width / 2)) - 1));
    (guess - (guess * guess).gt(x).cast::<T::Unsigned>()).cast()
}

/// Yields `value` if `is_fine`, and otherwise reports `culprit`, which must then fit an `i64`.
fn ensure<T, U>(
    site: Site,
    text: &'static str,
    is_fine: Exp<bool>,
    culprit: Exp<T>,
    value: Exp<U>,
) -> Exp<U> {
    let check = Check::new(Fault::Other(ErrorKind::OutOfBounds, text), site);
    Exp::of(scalar::ensure(check, is_fine.handle, &[culprit.handle.cast(Type::I64)], value.handle))
}

impl<T> Exp<T> {
    /// A power, which wraps. Anything to the power of 0 is 1.
    #[doc = example!(-3, "pow(3)", -27)]
    pub fn pow(self, exponent: impl IntoExp<u32>) -> Self
    where
        T: Int,
    {
        self.wrapping_pow(exponent)
    }

    /// Whether it is one of 1, 2, 4 and so on.
    #[doc = example!(16, "is_power_of_two()", true)]
    pub fn is_power_of_two(self) -> Exp<bool>
    where
        T: Int,
    {
        self.is_positive() & (self & (self - T::ONE)).eq(T::ZERO)
    }

    /// The least power of two that is not below it. That wraps: to 0, or to a signed `MIN`.
    #[doc = example!(5, "next_power_of_two()", 8)]
    pub fn next_power_of_two(self) -> Self
    where
        T: Int,
    {
        let below = (self.max(T::ONE) - T::ONE).leading_zeros();
        int::<T>(1).unbounded_shl(T::__TYPE.width() - below)
    }

    /// [`next_power_of_two`](Exp::next_power_of_two), or `None` if it overflows.
    #[doc = example!(200u8, "checked_next_power_of_two()", None)]
    pub fn checked_next_power_of_two(self) -> Exp<Option<T>>
    where
        T: Int,
    {
        let power = self.next_power_of_two();
        power.is_positive().then_some(power)
    }

    /// The logarithm to base 2, rounded down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfBounds`] unless it is positive.
    #[doc = example!(9, "ilog2()", 3)]
    #[track_caller]
    pub fn ilog2(self) -> Exp<u32>
    where
        T: Int,
    {
        ensure(Site::here("ilog2"), NOT_POSITIVE, self.is_positive(), self, binary_logarithm(self))
    }

    /// The logarithm to base 10, rounded down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfBounds`] unless it is positive.
    #[doc = example!(999, "ilog10()", 2)]
    #[track_caller]
    pub fn ilog10(self) -> Exp<u32>
    where
        T: Int,
    {
        let digits = logarithm(self, int(10));
        ensure(Site::here("ilog10"), NOT_POSITIVE, self.is_positive(), self, digits)
    }

    /// The logarithm to any base, rounded down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfBounds`] unless it is positive and `base` is at least 2.
    #[doc = example!(81, "ilog(3)", 4)]
    #[track_caller]
    pub fn ilog(self, base: impl IntoExp<T>) -> Exp<u32>
    where
        T: Int,
    {
        let (site, base) = (Site::here("ilog"), Exp::from_operand(base));
        let base = ensure(site, SMALL_BASE, base.gt(T::ONE), base, base);
        ensure(site, NOT_POSITIVE, self.is_positive(), self, logarithm(self, base))
    }

    /// The square root, rounded down.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfBounds`] if it is negative.
    #[doc = example!(99, "isqrt()", 9)]
    #[track_caller]
    pub fn isqrt(self) -> Self
    where
        T: Int,
    {
        match T::__TYPE.is_signed() {
            true => ensure(Site::here("isqrt"), NEGATIVE, self.ge(T::ZERO), self, root(self)),
            false => root(self),
        }
    }

    /// [`ilog2`](Exp::ilog2), or `None` unless it is positive.
    #[doc = example!(0, "checked_ilog2()", None)]
    pub fn checked_ilog2(self) -> Exp<Option<u32>>
    where
        T: Int,
    {
        self.is_positive().then_some(binary_logarithm(self))
    }

    /// [`ilog10`](Exp::ilog10), or `None` unless it is positive.
    #[doc = example!(1000, "checked_ilog10()", Some(3))]
    pub fn checked_ilog10(self) -> Exp<Option<u32>>
    where
        T: Int,
    {
        self.checked_ilog(int::<T>(10))
    }

    /// [`ilog`](Exp::ilog), or `None` unless it is positive and `base` is at least 2.
    #[doc = example!(5, "checked_ilog(1)", None)]
    pub fn checked_ilog(self, base: impl IntoExp<T>) -> Exp<Option<u32>>
    where
        T: Int,
    {
        let base = Exp::from_operand(base);
        (self.is_positive() & base.gt(T::ONE)).then_some(logarithm(self, base))
    }

    /// [`isqrt`](Exp::isqrt), or `None` if it is negative.
    #[doc = example!(-1, "checked_isqrt()", None)]
    pub fn checked_isqrt(self) -> Exp<Option<T>>
    where
        T: Int,
    {
        (!self.is_negative()).then_some(root(self))
    }
}
