//! Integer arithmetic that says what happens on overflow. Each operation is defined by its
//! `overflowing_` form, and the `wrapping_`, `checked_` and `saturating_` forms follow from that.

use super::integer::{greatest, least};
use super::{example, select};
use crate::lang::{Exp, Int, IntoExp};

/// A result that has wrapped, and whether that changed it.
pub(super) type Flagged<T> = (Exp<T>, Exp<bool>);

fn add<T: Int>(a: Exp<T>, b: Exp<T>) -> Flagged<T> {
    let sum = a + b;
    (sum, sum.lt(a) ^ b.is_negative())
}

fn subtract<T: Int>(a: Exp<T>, b: Exp<T>) -> Flagged<T> {
    let difference = a - b;
    (difference, difference.gt(a) ^ b.is_negative())
}

fn multiply<T: Int>(a: Exp<T>, b: Exp<T>) -> Flagged<T> {
    let low = a * b;
    (low, a.mul_hi(b).ne(-low.is_negative().cast::<T>()))
}

/// [`add`] or [`subtract`], with a right operand of either signedness. If casting the operand to
/// `T` changes its sign, it is off by the whole range of `T`, which inverts the overflow flag.
fn mixed<T: Int, U: Int>(op: fn(Exp<T>, Exp<T>) -> Flagged<T>, a: Exp<T>, b: Exp<U>) -> Flagged<T> {
    let (result, wrapped) = op(a, b.cast());
    (result, wrapped ^ b.is_negative() ^ b.cast::<T>().is_negative())
}

/// Declares the forms of an operation from its `overflowing_` one. `$is_low` says whether a result
/// that does not fit lies below the range. The examples overflow.
macro_rules! forms {
    ($(
        $what:literal |$a:ident $(, $b:ident: $B:ty)?| $body:expr,
        $input:literal $args:literal => $wrapped:literal,
        $overflowing:ident $wrapping:ident $checked:ident $saturating:tt;
    )*) => {
        impl<T> Exp<T> {$(
            #[doc = concat!($what, ", and whether it overflowed.")]
            #[doc = example!($input, concat!(stringify!($overflowing), $args), ($wrapped, true))]
            pub fn $overflowing(self $(, $b: impl IntoExp<$B>)?) -> (Self, Exp<bool>)
            where
                T: Int,
            {
                let $a = self;
                $(let $b = Exp::<$B>::from_operand($b);)?
                $body
            }

            #[doc = concat!($what, ", which wraps.")]
            #[doc = example!($input, concat!(stringify!($wrapping), $args), $wrapped)]
            pub fn $wrapping(self $(, $b: impl IntoExp<$B>)?) -> Self
            where
                T: Int,
            {
                self.$overflowing($($b)?).0
            }

            #[doc = concat!($what, ", or `None` if it overflows.")]
            #[doc = example!($input, concat!(stringify!($checked), $args), None)]
            pub fn $checked(self $(, $b: impl IntoExp<$B>)?) -> Exp<Option<T>>
            where
                T: Int,
            {
                let (result, wrapped) = self.$overflowing($($b)?);
                (!wrapped).then_some(result)
            }

            forms!(@saturating $what |$a $(, $b: $B)?| $overflowing $input $args $saturating);
        )*}
    };
    (@saturating $what:literal |$a:ident $(, $b:ident: $B:ty)?| $overflowing:ident
        $input:literal $args:literal []
    ) => {};
    (@saturating $what:literal |$a:ident $(, $b:ident: $B:ty)?| $overflowing:ident
        $input:literal $args:literal [$saturating:ident => $bound:literal, $is_low:expr]
    ) => {
        #[doc = concat!($what, ", or the nearer of `MIN` and `MAX` if it overflows.")]
        #[doc = example!($input, concat!(stringify!($saturating), $args), $bound)]
        pub fn $saturating(self $(, $b: impl IntoExp<$B>)?) -> Self
        where
            T: Int,
        {
            let $a = self;
            $(let $b = Exp::<$B>::from_operand($b);)?
            let (result, wrapped) = $a.$overflowing($($b)?);
            select(wrapped, select($is_low, least::<T>(), greatest::<T>()), result)
        }
    };
}

forms! {
    "`self + other`" |x, other: T| add(x, other),
    200u8 "(100)" => 44,
    overflowing_add wrapping_add checked_add [saturating_add => 255, other.is_negative()];

    "`self - other`" |x, other: T| subtract(x, other),
    1u8 "(2)" => 255,
    overflowing_sub wrapping_sub checked_sub [saturating_sub => 0, !other.is_negative()];

    "`self * other`" |x, other: T| multiply(x, other),
    100i8 "(-2)" => 56,
    overflowing_mul wrapping_mul checked_mul [saturating_mul => -128, (x ^ other).is_negative()];

    "The sum with a signed integer" |x, other: T::Signed| mixed(add, x, other),
    1u8 "(-2)" => 255,
    overflowing_add_signed wrapping_add_signed checked_add_signed
    [saturating_add_signed => 0, other.is_negative()];

    "The sum with an unsigned integer" |x, other: T::Unsigned| mixed(add, x, other),
    1i8 "(200)" => -55,
    overflowing_add_unsigned wrapping_add_unsigned checked_add_unsigned
    [saturating_add_unsigned => 127, false];

    "What is left after taking a signed integer" |x, other: T::Signed| mixed(subtract, x, other),
    255u8 "(-2)" => 1,
    overflowing_sub_signed wrapping_sub_signed checked_sub_signed
    [saturating_sub_signed => 255, !other.is_negative()];

    "What is left after taking an unsigned integer" |x, other: T::Unsigned|
    mixed(subtract, x, other),
    1i8 "(200)" => 57,
    overflowing_sub_unsigned wrapping_sub_unsigned checked_sub_unsigned
    [saturating_sub_unsigned => -128, true];

    "`-self`" |x| subtract(Exp::from_operand(T::ZERO), x),
    -128i8 "()" => -128,
    overflowing_neg wrapping_neg checked_neg [saturating_neg => 127, !x.is_negative()];

    "`self.abs()`" |x| (x.abs(), x.abs().is_negative()),
    -128i8 "()" => -128,
    overflowing_abs wrapping_abs checked_abs [saturating_abs => 127, false];

    "`self.pow(exponent)`" |x, exponent: u32| super::powers::power(x, exponent),
    -6i8 "(3)" => 40,
    overflowing_pow wrapping_pow checked_pow
    [saturating_pow => -128, x.is_negative() & (exponent & 1).eq(1)];

    "`self << count` (only a count of the width or more overflows)" |x, count: u32|
    (x << count, count.ge(T::__TYPE.width())),
    1u8 "(9)" => 2,
    overflowing_shl wrapping_shl checked_shl [];

    "`self >> count` (only a count of the width or more overflows)" |x, count: u32|
    (x >> count, count.ge(T::__TYPE.width())),
    4u8 "(9)" => 2,
    overflowing_shr wrapping_shr checked_shr [];
}

impl<T> Exp<T> {
    /// `self - other` as a signed integer, or `None` if it does not fit.
    #[doc = example!(2u8, "checked_signed_diff(10)", Some(-8))]
    pub fn checked_signed_diff(self, other: impl IntoExp<T>) -> Exp<Option<T::Signed>>
    where
        T: Int,
    {
        let other = Exp::from_operand(other);
        let difference = (self - other).cast_signed();
        self.lt(other).eq(difference.is_negative()).then_some(difference)
    }

    /// `self + other + carry`, and whether it overflowed: one digit of a longer sum.
    #[doc = example!(255u8, "carrying_add(0, true)", (0, true))]
    pub fn carrying_add(
        self,
        other: impl IntoExp<T>,
        carry: impl IntoExp<bool>,
    ) -> (Self, Exp<bool>)
    where
        T: Int,
    {
        let (partial, first) = self.overflowing_add(other);
        let (sum, second) = add(partial, Exp::from_operand(carry).cast());
        (sum, first ^ second)
    }

    /// `self - other - borrow`, and whether it overflowed: one digit of a longer difference.
    #[doc = example!(0u8, "borrowing_sub(0, true)", (255, true))]
    pub fn borrowing_sub(
        self,
        other: impl IntoExp<T>,
        borrow: impl IntoExp<bool>,
    ) -> (Self, Exp<bool>)
    where
        T: Int,
    {
        let (partial, first) = self.overflowing_sub(other);
        let (difference, second) = subtract(partial, Exp::from_operand(borrow).cast());
        (difference, first ^ second)
    }

    /// The low and the high half of `self * other + carry`, which cannot overflow.
    #[doc = example!(200u8, "carrying_mul(200, 200)", (8, 157))]
    pub fn carrying_mul(
        self,
        other: impl IntoExp<T>,
        carry: impl IntoExp<T>,
    ) -> (Exp<T::Unsigned>, Self)
    where
        T: Int,
    {
        self.carrying_mul_add(other, carry, T::ZERO)
    }

    /// The low and the high half of `self * other + carry + addend`, which cannot overflow.
    #[doc = example!(255u8, "carrying_mul_add(255, 255, 255)", (255, 255))]
    pub fn carrying_mul_add(
        self,
        other: impl IntoExp<T>,
        carry: impl IntoExp<T>,
        addend: impl IntoExp<T>,
    ) -> (Exp<T::Unsigned>, Self)
    where
        T: Int,
    {
        let other = Exp::from_operand(other);
        let product = ((self * other).cast_unsigned(), self.mul_hi(other));
        let terms = [Exp::from_operand(carry), Exp::from_operand(addend)];
        terms.into_iter().fold(product, |(low, high), term| {
            let (low, wrapped) = add(low, term.cast_unsigned());
            (low, high + wrapped.cast::<T>() - term.is_negative().cast::<T>())
        })
    }
}
