//! The integer division methods, all derived from one truncating division. A zero divisor is an
//! error and `MIN / -1` wraps, except that the `checked_` forms give `None` for both.

use accel_ir::error::Site;
use accel_ir::{Binary, Check, Fault};
use accel_trace::scalar;

use super::integer::{greatest, int, least};
use super::{example, lift, select};
use crate::lang::elt::flatten;
use crate::lang::{Exp, Int, IntoExp};

/// The `Errors` section of a method that divides.
macro_rules! zero_divisor {
    () => {
        "\n# Errors\n\n[`ErrorKind::DivideByZero`](accel_ir::error::ErrorKind::DivideByZero) if an \
         integer divisor is zero."
    };
}
pub(super) use zero_divisor;

/// A truncating division, from which the other roundings follow.
#[derive(Clone, Copy)]
pub(super) struct Division<T> {
    quotient: Exp<T>,
    remainder: Exp<T>,
    divisor: Exp<T>,
}

impl<T: Int> Division<T> {
    /// A division that reports a zero divisor as an error.
    pub fn reported(site: Site, dividend: Exp<T>, divisor: impl IntoExp<T>) -> Self {
        let divisor = Exp::from_operand(divisor);
        let check = Check::new(Fault::DivideByZero(T::__TYPE), site);
        let (is_fine, culprit) = (divisor.ne(T::ZERO).handle, dividend.cast::<i64>().handle);
        // Compute the remainder inside the check too. Outside it, a constant divisor of 0 would
        // simplify `quotient * divisor` to 0, and the check would be removed with the quotient.
        let results = scalar::checked(check, is_fine, &[culprit], || {
            let Division { quotient, remainder, .. } = Division::unchecked(dividend, divisor);
            flatten((quotient, remainder))
        });
        Division { quotient: Exp::of(results[0]), remainder: Exp::of(results[1]), divisor }
    }

    /// A division that cannot fail, since it divides by 1 in place of 0.
    fn total(dividend: Exp<T>, divisor: Exp<T>) -> Self {
        Division::unchecked(dividend, select(divisor.eq(T::ZERO), int::<T>(1), divisor))
    }

    fn unchecked(dividend: Exp<T>, divisor: Exp<T>) -> Self {
        let quotient = dividend.binary(Binary::Div, divisor);
        Division { quotient, remainder: dividend - quotient * divisor, divisor }
    }

    fn truncated(self) -> Exp<T> {
        self.quotient
    }

    fn truncated_remainder(self) -> Exp<T> {
        self.remainder
    }

    /// Whether the exact quotient is below the truncated one.
    fn rounded_up(self) -> Exp<bool> {
        self.remainder.ne(T::ZERO) & (self.remainder ^ self.divisor).is_negative()
    }

    fn floored_remainder(self) -> Exp<T> {
        select(self.rounded_up(), self.remainder + self.divisor, self.remainder)
    }

    pub fn euclidean(self) -> Exp<T> {
        select(self.remainder.is_negative(), self.quotient - self.divisor.signum(), self.quotient)
    }

    pub fn euclidean_remainder(self) -> Exp<T> {
        select(self.remainder.is_negative(), self.remainder + self.divisor.abs(), self.remainder)
    }

    /// What must be added to the dividend to reach the next multiple of the divisor.
    fn shortfall(self) -> Exp<T> {
        select(self.remainder.eq(T::ZERO), self.remainder, self.divisor - self.floored_remainder())
    }
}

/// Whether this is `MIN / -1`.
fn overflows<T: Int>(dividend: Exp<T>, divisor: Exp<T>) -> Exp<bool> {
    match T::__TYPE.is_signed() {
        true => dividend.eq(least::<T>()) & divisor.eq(int::<T>(-1)),
        false => lift(false),
    }
}

impl<T> Exp<T> {
    /// The quotient, rounded down.
    #[doc = zero_divisor!()]
    #[doc = example!(-7, "div_floor(2)", -4)]
    #[track_caller]
    pub fn div_floor(self, divisor: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        let division = Division::reported(Site::here("div_floor"), self, divisor);
        division.quotient - division.rounded_up().cast::<T>()
    }

    /// What [`div_floor`](Exp::div_floor) leaves. It has the sign of the divisor.
    #[doc = zero_divisor!()]
    #[doc = example!(7, "mod_floor(-2)", -1)]
    #[track_caller]
    pub fn mod_floor(self, divisor: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        Division::reported(Site::here("mod_floor"), self, divisor).floored_remainder()
    }

    /// The quotient, rounded up.
    #[doc = zero_divisor!()]
    #[doc = example!(7, "div_ceil(2)", 4)]
    #[track_caller]
    pub fn div_ceil(self, divisor: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        let division = Division::reported(Site::here("div_ceil"), self, divisor);
        division.quotient + (division.remainder.ne(T::ZERO) & !division.rounded_up()).cast::<T>()
    }

    /// `self / divisor`, with `MAX` for `MIN / -1`.
    #[doc = zero_divisor!()]
    #[doc = example!(i8::MIN, "saturating_div(-1)", 127)]
    #[track_caller]
    pub fn saturating_div(self, divisor: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        let division = Division::reported(Site::here("saturating_div"), self, divisor);
        select(overflows(self, division.divisor), greatest::<T>(), division.quotient)
    }

    /// Whether it is `factor` times an integer. Only 0 is a multiple of 0; nothing is an error.
    #[doc = example!(6, "is_multiple_of(3)", true)]
    pub fn is_multiple_of(self, factor: impl IntoExp<T>) -> Exp<bool>
    where
        T: Int,
    {
        let factor = Exp::from_operand(factor);
        select(factor.eq(T::ZERO), self, Division::total(self, factor).remainder).eq(T::ZERO)
    }

    /// The least multiple of `factor` that is not below it; if `factor` is negative, the greatest
    /// that is not above it. It wraps.
    #[doc = zero_divisor!()]
    #[doc = example!(23, "next_multiple_of(8)", 24)]
    #[track_caller]
    pub fn next_multiple_of(self, factor: impl IntoExp<T>) -> Self
    where
        T: Int,
    {
        self + Division::reported(Site::here("next_multiple_of"), self, factor).shortfall()
    }

    /// [`next_multiple_of`](Exp::next_multiple_of), or `None` if that overflows or `factor` is 0.
    #[doc = example!(255u8, "checked_next_multiple_of(2)", None)]
    pub fn checked_next_multiple_of(self, factor: impl IntoExp<T>) -> Exp<Option<T>>
    where
        T: Int,
    {
        let factor = Exp::from_operand(factor);
        let (multiple, wrapped) = self.overflowing_add(Division::total(self, factor).shortfall());
        (factor.ne(T::ZERO) & !wrapped).then_some(multiple)
    }
}

/// Declares the wrapping, overflowing and checked forms of the result `$part` of a [`Division`].
/// `$corner` is that result for `i8::MIN / -1`, which the examples use.
macro_rules! forms {
    ($(
        $what:literal $part:ident $corner:literal:
        $wrapping:ident $overflowing:ident $checked:ident;
    )*) => {
        impl<T> Exp<T> {$(
            #[doc = concat!("The same as `", $what, "`, in which `MIN / -1` wraps.")]
            #[doc = zero_divisor!()]
            #[doc = example!(i8::MIN, concat!(stringify!($wrapping), "(-1)"), $corner)]
            #[track_caller]
            pub fn $wrapping(self, divisor: impl IntoExp<T>) -> Self
            where
                T: Int,
            {
                Division::reported(Site::here(stringify!($wrapping)), self, divisor).$part()
            }

            #[doc = concat!("`", $what, "`, and whether it divides `MIN` by -1.")]
            #[doc = zero_divisor!()]
            #[doc = example!(i8::MIN, concat!(stringify!($overflowing), "(-1)"), ($corner, true))]
            #[track_caller]
            pub fn $overflowing(self, divisor: impl IntoExp<T>) -> (Self, Exp<bool>)
            where
                T: Int,
            {
                let site = Site::here(stringify!($overflowing));
                let division = Division::reported(site, self, divisor);
                (division.$part(), overflows(self, division.divisor))
            }

            #[doc = concat!("`", $what, "`, or `None` if it divides by 0, or `MIN` by -1.")]
            #[doc = example!(7, concat!(stringify!($checked), "(0)"), None)]
            pub fn $checked(self, divisor: impl IntoExp<T>) -> Exp<Option<T>>
            where
                T: Int,
            {
                let divisor = Exp::from_operand(divisor);
                let is_fine = divisor.ne(T::ZERO) & !overflows(self, divisor);
                is_fine.then_some(Division::total(self, divisor).$part())
            }
        )*}
    };
}

forms! {
    "self / divisor" truncated -128: wrapping_div overflowing_div checked_div;
    "self % divisor" truncated_remainder 0: wrapping_rem overflowing_rem checked_rem;
    "self.div_euclid(divisor)" euclidean -128:
        wrapping_div_euclid overflowing_div_euclid checked_div_euclid;
    "self.rem_euclid(divisor)" euclidean_remainder 0:
        wrapping_rem_euclid overflowing_rem_euclid checked_rem_euclid;
}
