//! Comparisons, `min`, `max`, `clamp`, `abs` and `cast`, both for `Exp`s and element by element for
//! `Acc`s.

use accel_ir::error::Site;
use accel_ir::{Binary, Unary};
use accel_trace::Handle;

use super::example;
use crate::lang::array::{Operand, combine, transform};
use crate::lang::{Acc, Dim, Exp, IntoExp, Num, Ordered, Prim};

// These are inherent methods, since `PartialEq` and `PartialOrd` would have to give a `bool`.
macro_rules! comparisons {
    ($($Family:ident $method:ident $symbol:literal |$a:ident, $b:ident| $body:expr, $result:literal;)*) => {$(
        #[allow(clippy::should_implement_trait)]
        impl<T: $Family> Exp<T> {
            #[doc = concat!("Rust's `", $symbol, "`.")]
            #[doc = example!(1, concat!(stringify!($method), "(2)"), $result)]
            pub fn $method(self, right: impl IntoExp<T>) -> Exp<bool> {
                let ($a, $b) = (self, Exp::from_operand(right));
                $body
            }
        }

        impl<T: $Family, D: Dim> Acc<T, D> {
            #[doc = concat!("Rust's `", $symbol, "`, element by element.")]
            ///
            /// ```
            /// # use accel::*;
            #[doc = concat!("assert_eq!(run(fill([1], 1).", stringify!($method), "(2))?.to_vec()?, [", $result, "]);")]
            /// # Ok::<(), Error>(())
            /// ```
            #[track_caller]
            pub fn $method<R: Operand<T, D>>(&self, right: R) -> Acc<bool, R::Dim> {
                let compare = |a, b| Exp::<T>::of(a).$method(Exp::of(b)).handle;
                combine(Site::here(stringify!($method)), self.into(), right.__operand(), compare)
            }
        }
    )*};
}

comparisons! {
    Prim eq "==" |a, b| a.binary(Binary::Eq, b), false;
    Prim ne "!=" |a, b| a.binary(Binary::Ne, b), true;
    Ordered lt "<" |a, b| a.binary(Binary::Lt, b), true;
    Ordered le "<=" |a, b| a.binary(Binary::Le, b), true;
    Ordered gt ">" |a, b| b.binary(Binary::Lt, a), false;
    Ordered ge ">=" |a, b| b.binary(Binary::Le, a), false;
}

impl<T: Ordered> Exp<T> {
    /// Rust's `as`: integers wrap, and a float saturates as an integer, with 0 for NaN.
    /// As a `Complex`, it becomes the real part.
    #[doc = example!(300.7, "cast::<u8>()", 255)]
    #[track_caller]
    pub fn cast<U: Num>(self) -> Exp<U> {
        let result = Exp::of(self.handle.cast(U::__TYPE));
        if U::__TYPE.is_inexact() { result.made_by("cast", &[self.handle]) } else { result }
    }

    /// The magnitude. That of a signed integer's `MIN` wraps to itself.
    #[doc = example!(-3, "abs()", 3)]
    #[track_caller]
    pub fn abs(self) -> Self {
        self.unary(Unary::Abs).made_by("abs", &[self.handle])
    }

    /// The smaller of two. A NaN is ignored, and -0 is below 0.
    #[doc = example!(f32::NAN, "min(2.0)", 2.0)]
    pub fn min(self, other: impl IntoExp<T>) -> Self {
        self.binary(Binary::Min, other)
    }

    /// The larger of two. A NaN is ignored, and -0 is below 0.
    #[doc = example!(1, "max(2)", 2)]
    pub fn max(self, other: impl IntoExp<T>) -> Self {
        self.binary(Binary::Max, other)
    }

    /// The nearest value in `low..=high`. NaN stays NaN. If `low > high` it gives `high`.
    #[doc = example!(7, "clamp(0, 5)", 5)]
    pub fn clamp(self, low: impl IntoExp<T>, high: impl IntoExp<T>) -> Self {
        let (low, high) = (Exp::from_operand(low), Exp::from_operand(high));
        Exp::of(lower(raise(self.handle, low.handle), high.handle))
    }
}

// These are not `max` and `min`, which would drop a NaN.
fn raise(x: Handle, low: Handle) -> Handle {
    x.binary(Binary::Lt, low).select(low, x)
}

fn lower(x: Handle, high: Handle) -> Handle {
    high.binary(Binary::Lt, x).select(high, x)
}

impl<T: Ordered, D: Dim> Acc<T, D> {
    /// [`Exp::cast`], element by element.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(2).cast::<f32>())?.to_vec()?, [0.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cast<U: Num>(&self) -> Acc<U, D> {
        transform(Site::here("cast"), self, Exp::cast)
    }

    /// [`Exp::abs`], element by element.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run((iota(3) - 1).abs())?.to_vec()?, [1, 0, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn abs(&self) -> Self {
        transform(Site::here("abs"), self, Exp::abs)
    }

    /// [`Exp::min`], element by element. Shapes must agree, as for the operators.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(3).min(1))?.to_vec()?, [0, 1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn min<R: Operand<T, D>>(&self, other: R) -> Acc<T, R::Dim> {
        combine(Site::here("min"), self.into(), other.__operand(), |a, b| a.binary(Binary::Min, b))
    }

    /// [`Exp::max`], element by element. Shapes must agree, as for the operators.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(3).max(2 - iota(3)))?.to_vec()?, [2, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn max<R: Operand<T, D>>(&self, other: R) -> Acc<T, R::Dim> {
        combine(Site::here("max"), self.into(), other.__operand(), |a, b| a.binary(Binary::Max, b))
    }

    /// [`Exp::clamp`], element by element. Each bound is a scalar, or an array of the same shape.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(4).clamp(1, 2))?.to_vec()?, [1, 1, 2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn clamp<L: Operand<T, D>, H: Operand<T, L::Dim>>(
        &self,
        low: L,
        high: H,
    ) -> Acc<T, H::Dim> {
        let site = Site::here("clamp");
        let raised: Acc<T, L::Dim> = combine(site, self.into(), low.__operand(), raise);
        combine(site, (&raised).into(), high.__operand(), lower)
    }
}
