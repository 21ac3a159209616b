//! Implements Rust's operators for `Exp`.
//!
//! Each operator has one generic impl for an `Exp` on the left, so that the result's type is known
//! before that of a literal on the right. It also has an impl for each primitive on the left, so
//! that a literal there can infer its type.

use std::ops;
use std::path::Path;

use accel_ir::error::Site;
use accel_ir::{Binary, Type, Unary};
use accel_trace::Handle;
#[cfg(feature = "half")]
use half::{bf16, f16};
#[cfg(feature = "complex")]
use num_complex::{Complex32, Complex64};

use crate::lang::mistakes::IsF64;
use crate::lang::{AnyInt, Bits, Exp, Int, IntoExp, Num};

/// Applies an operator to two primitives.
pub(in crate::lang) fn apply(site: Site, op: Binary, left: Handle, right: Handle) -> Handle {
    let finish = |result| made_by(site, &[left, right], result);
    match op {
        Binary::Div | Binary::Rem => left.divide((site, op), right, finish),
        Binary::Shl | Binary::Shr => finish(left.binary(op, right.cast(Type::U32))),
        Binary::And | Binary::Or | Binary::Xor => left.binary(op, right),
        _ => finish(left.binary(op, right)),
    }
}

/// Marks `result` for the checks of `ACCEL_CHECK`, if `site` is the user's. accel's own code may wrap
/// or discard a NaN on purpose, and a method that is passed as a function seems called by Rust's library.
pub(in crate::lang) fn made_by(site: Site, operands: &[Handle], result: Handle) -> Handle {
    let ours = file!().split_at(file!().len() - "scalar/operators.rs".len()).0;
    let file = site.location.file();
    match file.starts_with(ours)
        || file.ends_with("function.rs") && Path::new(file).ends_with("core/src/ops/function.rs")
    {
        true => result,
        false => result.made_by(site, operands),
    }
}

impl<T> Exp<T> {
    /// This value, as the result of the user's call of `operation`.
    #[track_caller]
    pub(in crate::lang) fn made_by(self, operation: &'static str, operands: &[Handle]) -> Self {
        Exp::of(made_by(Site::here(operation), operands, self.handle))
    }
}

macro_rules! operators {
    ($Family:ident $primitives:tt $($Op:ident $op:ident $Assign:ident $assign:ident $kind:ident $name:literal)*) => {$(
        impl<T: $Family, R: IntoExp<T>> ops::$Op<R> for Exp<T> {
            type Output = Self;

            #[track_caller]
            fn $op(self, right: R) -> Self {
                let right = Exp::from_operand(right).handle;
                Exp::of(apply(Site::here($name), Binary::$kind, self.handle, right))
            }
        }

        impl<T: $Family, R: IntoExp<T>> ops::$Assign<R> for Exp<T> {
            #[track_caller]
            fn $assign(&mut self, right: R) {
                *self = ops::$Op::$op(*self, right);
            }
        }

        operators!(@left $Op $op $primitives);
    )*};
    (@left $Op:ident $op:ident [$($(#[$only:meta])? $T:ident)*]) => {$(
        $(#[$only])?
        impl ops::$Op<Exp<$T>> for $T {
            type Output = Exp<$T>;

            #[track_caller]
            fn $op(self, right: Exp<$T>) -> Exp<$T> {
                ops::$Op::$op(Exp::<$T>::from_operand(self), right)
            }
        }
    )*};
}

operators! {
    Num [
        f32 i8 i16 i32 i64 u8 u16 u32 u64
        #[cfg(feature = "half")] f16 #[cfg(feature = "half")] bf16
        #[cfg(feature = "complex")] Complex32 #[cfg(feature = "complex")] Complex64
    ]
    Add add AddAssign add_assign Add "`+`"
    Sub sub SubAssign sub_assign Sub "`-`"
    Mul mul MulAssign mul_assign Mul "`*`"
    Div div DivAssign div_assign Div "`/`"
    Rem rem RemAssign rem_assign Rem "`%`"
}

operators! {
    Bits [bool i8 i16 i32 i64 u8 u16 u32 u64]
    BitAnd bitand BitAndAssign bitand_assign And "`&`"
    BitOr bitor BitOrAssign bitor_assign Or "`|`"
    BitXor bitxor BitXorAssign bitxor_assign Xor "`^`"
}

macro_rules! double_on_the_left {
    ($($Op:ident $op:ident)*) => {$(
        impl<T: IsF64> ops::$Op<Exp<T>> for f64 {
            type Output = Exp<T>;

            #[track_caller]
            fn $op(self, right: Exp<T>) -> Exp<T> {
                ops::$Op::$op(Exp::<T>::from_operand(self), right)
            }
        }
    )*};
}
double_on_the_left!(Add add Sub sub Mul mul Div div Rem rem);

macro_rules! shifts {
    ($($Op:ident $op:ident $Assign:ident $assign:ident $name:literal)*) => {$(
        impl<T: Int, R: AnyInt> ops::$Op<R> for Exp<T> {
            type Output = Self;

            #[track_caller]
            fn $op(self, count: R) -> Self {
                Exp::of(apply(Site::here($name), Binary::$Op, self.handle, count.__int()))
            }
        }

        impl<T: Int, R: AnyInt> ops::$Assign<R> for Exp<T> {
            #[track_caller]
            fn $assign(&mut self, count: R) {
                *self = ops::$Op::$op(*self, count);
            }
        }

        shifts!(@left $Op $op [i8 i16 i32 i64 u8 u16 u32 u64]);
    )*};
    (@left $Op:ident $op:ident [$($T:ident)*]) => {$(
        impl<R: Int> ops::$Op<Exp<R>> for $T {
            type Output = Exp<$T>;

            #[track_caller]
            fn $op(self, count: Exp<R>) -> Exp<$T> {
                ops::$Op::$op(Exp::<$T>::from_operand(self), count)
            }
        }
    )*};
}
shifts!(Shl shl ShlAssign shl_assign "`<<`" Shr shr ShrAssign shr_assign "`>>`");

impl<T: Num> ops::Neg for Exp<T> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.unary(Unary::Neg).made_by("`-`", &[self.handle])
    }
}

impl<T: Bits> ops::Not for Exp<T> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

/// Adds from left to right.
impl<T: Num> std::iter::Sum for Exp<T> {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.reduce(|a, b| a + b).unwrap_or_else(|| Exp::from_operand(T::ZERO))
    }
}

/// Multiplies from left to right.
impl<T: Num> std::iter::Product for Exp<T> {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.reduce(|a, b| a * b).unwrap_or_else(|| Exp::from_operand(T::ONE))
    }
}
