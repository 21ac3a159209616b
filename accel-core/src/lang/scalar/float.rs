//! The mathematical functions of floats, for `Exp`s and element by element for `Acc`s. Most are
//! single operations of the IR, which each back end implements.

use accel_ir::error::Site;
use accel_ir::{Binary, Type, Unary};
use accel_trace::Handle;

use super::{Inexact, apply, example, lit};
use crate::lang::array::{Operand, combine, transform};
use crate::lang::{Acc, Exp, Float, IntoExp};

/// Declares functions from a float to a float, for scalars and for whole arrays.
///
/// The bound sits on each method and not on the impl, so that a misuse gets our message.
macro_rules! functions {
    ($Family:ident: $(
        $(#[$doc:meta])* $method:ident($input:expr) = $output:expr, $body:expr;
    )*) => {
        impl<T> Exp<T> {$(
            $(#[$doc])*
            #[doc = example!($input, concat!(stringify!($method), "()"), $output)]
            #[track_caller]
            pub fn $method(self) -> Self
            where
                T: $Family,
            {
                Body::<T>::apply($body, self).made_by(stringify!($method), &[self.handle])
            }
        )*}

        impl<T, D> Acc<T, D> {$(
            #[doc = concat!("[`Exp::", stringify!($method), "`], element by element.")]
            ///
            /// ```
            /// # use accel::*;
            #[doc = concat!("let xs = fill([1], ", stringify!($input), ");")]
            #[doc = concat!("assert_eq!(run(xs.", stringify!($method), "())?.to_vec()?, [", stringify!($output), "]);")]
            /// # Ok::<(), Error>(())
            /// ```
            #[track_caller]
            pub fn $method(&self) -> Self
            where
                T: $Family,
            {
                transform(Site::here(stringify!($method)), self, Exp::$method)
            }
        )*}
    };
}

/// The definition of a function: either an IR operation or a closure.
trait Body<T> {
    fn apply(self, x: Exp<T>) -> Exp<T>;
}

impl<T> Body<T> for Unary {
    fn apply(self, x: Exp<T>) -> Exp<T> {
        x.unary(self)
    }
}

impl<T, F: FnOnce(Exp<T>) -> Exp<T>> Body<T> for F {
    fn apply(self, x: Exp<T>) -> Exp<T> {
        self(x)
    }
}

functions! {
    Inexact:
    /// The square root. A float's is correctly rounded; a complex number's is the one whose real
    /// part is not negative.
    sqrt(9.0) = 3.0, Unary::Sqrt;
    /// `e` to this power.
    exp(0.0) = 1.0, Unary::Exp;
    /// The natural logarithm. The imaginary part of a complex number's is from -π to π.
    ln(1.0) = 0.0, Unary::Ln;
}

functions! {
    Float:
    /// The greatest integer that is not above it.
    floor(-1.5) = -2.0, Unary::Floor;
    /// The least integer that is not below it.
    ceil(-1.5) = -1.0, Unary::Ceil;
    /// The integer part.
    trunc(-1.5) = -1.0, Unary::Trunc;
    /// The nearest integer, with ties away from zero.
    round(2.5) = 3.0, Unary::Round;
    /// The nearest integer, with ties to the even one.
    round_ties_even(2.5) = 2.0, Unary::RoundTiesEven;
    /// `self - self.trunc()`.
    fract(-1.25) = -0.25, |x: Exp<T>| x - x.trunc();
    /// `1 / self`, correctly rounded.
    recip(4.0) = 0.25, |x: Exp<T>| lit(1.0) / x;
    /// `1 / self.sqrt()`, faster and within 2 ulps.
    rsqrt(4.0) = 0.5, Unary::Rsqrt;
    /// The cube root.
    cbrt(-8.0) = -2.0, Unary::Cbrt;
    /// 2 to this power.
    exp2(3.0) = 8.0, Unary::Exp2;
    /// `self.exp() - 1`, accurate near zero.
    exp_m1(1e-30) = 1e-30, Unary::ExpM1;
    /// The logarithm to base 2.
    log2(1.0) = 0.0, Unary::Log2;
    /// The logarithm to base 10.
    log10(1.0) = 0.0, Unary::Log10;
    /// `(1 + self).ln()`, accurate near zero.
    ln_1p(1e-30) = 1e-30, Unary::Ln1p;
    /// The sine of an angle in radians.
    sin(0.0) = 0.0, Unary::Sin;
    /// The cosine of an angle in radians.
    cos(0.0) = 1.0, Unary::Cos;
    /// The tangent of an angle in radians.
    tan(0.0) = 0.0, Unary::Tan;
    /// The arcsine, in radians.
    asin(0.0) = 0.0, Unary::Asin;
    /// The arccosine, in radians.
    acos(1.0) = 0.0, Unary::Acos;
    /// The arctangent, in radians.
    atan(0.0) = 0.0, Unary::Atan;
    /// The hyperbolic sine.
    sinh(0.0) = 0.0, Unary::Sinh;
    /// The hyperbolic cosine.
    cosh(0.0) = 1.0, Unary::Cosh;
    /// The hyperbolic tangent.
    tanh(50.0) = 1.0, Unary::Tanh;
    /// The inverse hyperbolic sine.
    asinh(0.0) = 0.0, Unary::Asinh;
    /// The inverse hyperbolic cosine.
    acosh(1.0) = 0.0, Unary::Acosh;
    /// The inverse hyperbolic tangent.
    atanh(0.0) = 0.0, Unary::Atanh;
    /// The error function.
    erf(50.0) = 1.0, Unary::Erf;
    /// An angle in radians, in degrees.
    to_degrees(std::f64::consts::PI) = 180.0,
        |x: Exp<T>| rescale(x, 1f32.to_degrees(), 1f64.to_degrees());
    /// An angle in degrees, in radians.
    to_radians(180.0) = std::f64::consts::PI,
        |x: Exp<T>| rescale(x, 1f32.to_radians(), 1f64.to_radians());
}

/// Multiplies by Rust's own conversion constant for the type. The `f32` constant need not be the
/// `f64` constant rounded, so both are passed.
fn rescale<T: Float>(x: Exp<T>, single: f32, double: f64) -> Exp<T> {
    match T::__TYPE {
        Type::F64 => x * double,
        _ => (x.cast::<f32>() * single).cast(),
    }
}

impl<T> Exp<T> {
    /// `self * a + b`, rounded once.
    #[doc = example!(2.0, "mul_add(3.0, 1.0)", 7.0)]
    #[track_caller]
    pub fn mul_add(self, a: impl IntoExp<T>, b: impl IntoExp<T>) -> Self
    where
        T: Float,
    {
        let (a, b) = (Exp::from_operand(a).handle, Exp::from_operand(b).handle);
        Exp::of(self.handle.mul_add(a, b)).made_by("mul_add", &[self.handle, a, b])
    }

    /// An integer power, by squaring and multiplying. It gives the same bits on every back end.
    #[doc = example!(2.0, "powi(-2)", 0.25)]
    #[track_caller]
    pub fn powi(self, exponent: impl IntoExp<i32>) -> Self
    where
        T: Float,
    {
        let exponent = Exp::from_operand(exponent).handle;
        Exp::of(apply(Site::here("powi"), Binary::Powi, self.handle, exponent))
    }

    /// Any power.
    #[doc = example!(7.5, "powf(0.0)", 1.0)]
    #[track_caller]
    pub fn powf(self, exponent: impl IntoExp<T>) -> Self
    where
        T: Float,
    {
        let exponent = Exp::from_operand(exponent).handle;
        Exp::of(apply(Site::here("powf"), Binary::Powf, self.handle, exponent))
    }

    /// `(self * self + other * other).sqrt()`, without overflow on the way.
    #[doc = example!(1e300, "hypot(0.0)", 1e300)]
    #[track_caller]
    pub fn hypot(self, other: impl IntoExp<T>) -> Self
    where
        T: Float,
    {
        let other = Exp::from_operand(other).handle;
        Exp::of(apply(Site::here("hypot"), Binary::Hypot, self.handle, other))
    }

    /// The angle of the point `(x, self)`, in radians.
    #[doc = example!(0.0, "atan2(1.0)", 0.0)]
    pub fn atan2(self, x: impl IntoExp<T>) -> Self
    where
        T: Float,
    {
        self.binary(Binary::Atan2, x)
    }

    /// This magnitude with the sign of `sign`.
    #[doc = example!(3.0, "copysign(-0.0)", -3.0)]
    pub fn copysign(self, sign: impl IntoExp<T>) -> Self
    where
        T: Float,
    {
        self.binary(Binary::CopySign, sign)
    }

    /// The logarithm to any base: `self.ln() / base.ln()`.
    #[doc = example!(1.0, "log(5.0)", 0.0)]
    #[track_caller]
    pub fn log(self, base: impl IntoExp<T>) -> Self
    where
        T: Float,
    {
        let base = Exp::<T>::from_operand(base);
        let [above, below] = [self, base].map(|own| own.unary::<T>(Unary::Ln));
        above.binary::<T>(Binary::Div, below).made_by("log", &[self.handle, base.handle])
    }

    /// `(self.sin(), self.cos())`.
    #[doc = example!(0.0, "sin_cos()", (0.0, 1.0))]
    #[track_caller]
    pub fn sin_cos(self) -> (Self, Self)
    where
        T: Float,
    {
        (self.sin(), self.cos())
    }
}

impl<T, D> Acc<T, D> {
    /// [`Exp::powi`], element by element. Shapes must agree, as for the operators.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(3).cast::<f32>().powi(2))?.to_vec()?, [0.0, 1.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn powi<R: Operand<i32, D>>(&self, exponent: R) -> Acc<T, R::Dim>
    where
        T: Float,
    {
        let power = |x: Handle, exponent| x.binary(Binary::Powi, exponent);
        combine(Site::here("powi"), self.into(), exponent.__operand(), power)
    }

    /// [`Exp::powf`], element by element. Shapes must agree, as for the operators.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).cast::<f32>().powf(1.5))?.to_vec()?, [0.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn powf<R: Operand<T, D>>(&self, exponent: R) -> Acc<T, R::Dim>
    where
        T: Float,
    {
        let power = |x: Handle, exponent| x.binary(Binary::Powf, exponent);
        combine(Site::here("powf"), self.into(), exponent.__operand(), power)
    }
}
