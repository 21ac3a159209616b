//! The methods of floats that depend on their IEEE 754 encoding: bit casts, sign tests,
//! classification and the neighbouring values.

use accel_ir::error::Site;

use super::integer::int;
use super::{example, select};
use crate::lang::array::transform;
use crate::lang::{Acc, Exp, Float, IntoExp};

/// The least positive normal value.
fn least_normal<T: Float>() -> Exp<T> {
    Exp::from_bits(int::<T::Bits>(1 << T::__TYPE.fraction_bits()))
}

impl<T> Exp<T> {
    /// The IEEE 754 encoding. That of a computed NaN differs between back ends.
    #[doc = example!(1.0f32, "to_bits()", 0x3f80_0000)]
    pub fn to_bits(self) -> Exp<T::Bits>
    where
        T: Float,
    {
        Exp::of(self.handle.bitcast(T::__TYPE.unsigned()))
    }

    /// The float with this IEEE 754 encoding.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(0x3f80_0000u32).map(Exp::<f32>::from_bits))?.item()?, 1.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn from_bits(bits: impl IntoExp<T::Bits>) -> Self
    where
        T: Float,
    {
        Exp::of(Exp::from_operand(bits).handle.bitcast(T::__TYPE))
    }

    /// Whether the sign bit is set, as it is in -0. A computed NaN may have either sign.
    #[doc = example!(-0.0, "is_sign_negative()", true)]
    pub fn is_sign_negative(self) -> Exp<bool>
    where
        T: Float,
    {
        self.to_bits().cast_signed().is_negative()
    }

    /// Whether the sign bit is clear. A computed NaN may have either sign.
    #[doc = example!(0.0, "is_sign_positive()", true)]
    pub fn is_sign_positive(self) -> Exp<bool>
    where
        T: Float,
    {
        !self.is_sign_negative()
    }

    /// The least value above it. Infinity and NaN stay as they are.
    #[doc = example!(1.0f32, "next_up()", 1.0 + f32::EPSILON)]
    pub fn next_up(self) -> Self
    where
        T: Float,
    {
        // Adding 0 turns -0 into 0, from which the encodings count up.
        let (bits, one) = ((self + 0.0).to_bits(), int::<T::Bits>(1));
        let next = select(self.lt(0.0), bits - one, bits + one);
        let next = Exp::<T>::from_bits(next).handle.with_slope_of(self.handle);
        select(self.lt(T::INFINITY), Exp::<T>::of(next), self)
    }

    /// The greatest value below it. Negative infinity and NaN stay as they are.
    #[doc = example!(f32::INFINITY, "next_down()", f32::MAX)]
    pub fn next_down(self) -> Self
    where
        T: Float,
    {
        -(-self).next_up()
    }
}

/// Declares tests of a float, for scalars and for whole arrays. Each `$input` passes its test.
macro_rules! predicates {
    ($($(#[$doc:meta])* $method:ident($input:expr) |$x:ident| $body:expr;)*) => {
        impl<T> Exp<T> {$(
            $(#[$doc])*
            #[doc = example!($input, concat!(stringify!($method), "()"), true)]
            pub fn $method(self) -> Exp<bool>
            where
                T: Float,
            {
                let $x = self;
                $body
            }
        )*}

        impl<T, D> Acc<T, D> {$(
            #[doc = concat!("[`Exp::", stringify!($method), "`], element by element.")]
            ///
            /// ```
            /// # use accel::*;
            #[doc = concat!("let xs = fill([1], ", stringify!($input), ");")]
            #[doc = concat!("assert_eq!(run(xs.", stringify!($method), "())?.to_vec()?, [true]);")]
            /// # Ok::<(), Error>(())
            /// ```
            #[track_caller]
            pub fn $method(&self) -> Acc<bool, D>
            where
                T: Float,
            {
                transform(Site::here(stringify!($method)), self, Exp::$method)
            }
        )*}
    };
}

predicates! {
    /// Whether it is NaN.
    is_nan(f32::NAN) |x| x.ne(x);
    /// Whether it is an infinity of either sign.
    is_infinite(f32::NEG_INFINITY) |x| x.abs().eq(T::INFINITY);
    /// Whether it is neither infinite nor NaN.
    is_finite(f32::MAX) |x| x.abs().lt(T::INFINITY);
    /// Whether it is finite, and neither zero nor subnormal.
    is_normal(f32::MIN_POSITIVE) |x| x.is_finite() & x.abs().ge(least_normal::<T>());
    /// Whether it is not zero, yet too small to have all the digits of its type.
    is_subnormal(1e-40f32) |x| x.ne(0.0) & x.abs().lt(least_normal::<T>());
}
