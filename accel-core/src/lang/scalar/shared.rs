//! The methods that integers and floats both have, but define differently: `signum`, `midpoint`,
//! `div_euclid` and `rem_euclid`.

use accel_ir::Type;
use accel_ir::error::Site;

use super::division::{Division, zero_divisor};
use super::{example, select};
use crate::lang::{Exp, Float, Int, IntoExp, Num, Ordered};

/// Evaluates `$integer` or `$float`, depending on `$T`, with `$U` an alias for the concrete type.
/// Trait bounds cannot make that choice, so callers cast their operands to `$U`, which records
/// nothing if the type is the same. Halves are computed as `f32`.
macro_rules! either {
    ($T:ident as $U:ident, $integer:expr, $float:expr) => {
        either!(@match $T $U, $integer,
            [I8 i8 I16 i16 I32 i32 I64 i64 U8 u8 U16 u16 U32 u32 U64 u64], $float)
    };
    (@match $T:ident $U:ident, $integer:expr, [$($Variant:ident $Int:ident)*], $float:expr) => {
        match $T::__TYPE {
            $(Type::$Variant => {
                type $U = $Int;
                $integer.cast()
            })*
            Type::F64 => {
                type $U = f64;
                $float.cast()
            }
            _ => {
                type $U = f32;
                $float.cast()
            }
        }
    };
}

impl<T> Exp<T> {
    /// For an integer -1, 0 or 1. For a float 1 with its sign, even that of a zero; NaN stays NaN.
    #[doc = example!(-5, "signum()", -1)]
    pub fn signum(self) -> Self
    where
        T: Num + Ordered,
    {
        either!(T as U, int_signum::<U>(self.cast()), float_signum::<U>(self.cast()))
    }

    /// The mean of the two, without overflow on the way. That of integers is rounded toward zero.
    #[doc = example!(255u8, "midpoint(250)", 252)]
    pub fn midpoint(self, other: impl IntoExp<T>) -> Self
    where
        T: Num + Ordered,
    {
        let other = Exp::from_operand(other);
        either!(
            T as U,
            int_midpoint::<U>(self.cast(), other.cast()),
            float_midpoint::<U>(self.cast(), other.cast())
        )
    }

    /// The whole quotient that leaves [`rem_euclid`](Exp::rem_euclid). `MIN / -1` wraps.
    #[doc = zero_divisor!()]
    #[doc = example!(-7, "div_euclid(4)", -2)]
    #[track_caller]
    pub fn div_euclid(self, divisor: impl IntoExp<T>) -> Self
    where
        T: Num + Ordered,
    {
        let (site, divisor) = (Site::here("div_euclid"), Exp::from_operand(divisor));
        either!(
            T as U,
            Division::reported(site, self.cast::<U>(), divisor.cast::<U>()).euclidean(),
            float_quotient::<U>(self.cast(), divisor.cast())
        )
    }

    /// The least remainder that is not negative. A float's may round up to `divisor.abs()`.
    #[doc = zero_divisor!()]
    #[doc = example!(-7.0, "rem_euclid(4.0)", 1.0)]
    #[track_caller]
    pub fn rem_euclid(self, divisor: impl IntoExp<T>) -> Self
    where
        T: Num + Ordered,
    {
        let (site, divisor) = (Site::here("rem_euclid"), Exp::from_operand(divisor));
        either!(
            T as U,
            Division::reported(site, self.cast::<U>(), divisor.cast::<U>()).euclidean_remainder(),
            float_remainder::<U>(self.cast(), divisor.cast())
        )
    }
}

fn int_signum<T: Int>(x: Exp<T>) -> Exp<T> {
    x.is_positive().cast::<T>() - x.is_negative().cast::<T>()
}

fn float_signum<T: Float>(x: Exp<T>) -> Exp<T> {
    select(x.is_nan(), x, Exp::from_operand(T::ONE).copysign(x))
}

fn int_midpoint<T: Int>(a: Exp<T>, b: Exp<T>) -> Exp<T> {
    let floor = (a & b) + ((a ^ b) >> 1);
    floor + (floor.is_negative().cast::<T>() & (a ^ b))
}

fn float_midpoint<T: Float>(a: Exp<T>, b: Exp<T>) -> Exp<T> {
    // Halving first would lose the last bit of a subnormal, so it is kept for sums that overflow.
    let sum = a + b;
    select(sum.is_finite(), sum * 0.5, a * 0.5 + b * 0.5)
}

fn float_quotient<T: Float>(a: Exp<T>, b: Exp<T>) -> Exp<T> {
    let truncated = (a / b).trunc();
    select((a % b).lt(0.0), truncated - b.signum(), truncated)
}

fn float_remainder<T: Float>(a: Exp<T>, b: Exp<T>) -> Exp<T> {
    let rest = a % b;
    select(rest.lt(0.0), rest + b.abs(), rest)
}
