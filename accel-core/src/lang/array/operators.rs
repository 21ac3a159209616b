//! Implements Rust's operators for `Acc`, element by element. Shapes must be equal, except that
//! scalars, sizes and arrays of rank 0 broadcast.

use std::ops;
use std::sync::Arc;

use accel_ir::Binary;
use accel_ir::error::Site;
use accel_trace::{Handle, Handles, OpBuilder, Ref, View, scalar};
#[cfg(feature = "half")]
use half::{bf16, f16};
#[cfg(feature = "complex")]
use num_complex::{Complex32, Complex64};

use super::primitive::one;
use super::zip::common_shape;
use crate::lang::mistakes::IsF64;
use crate::lang::prim::Leaf;
use crate::lang::scalar::{apply, made_by};
use crate::lang::{Acc, Bits, Broadcast, Dim, Elt, Exp, Int, IntoExp, Num, Size};

/// The right side of an operator on an `Acc<T, D>`: an array of the same rank, or a scalar that
/// broadcasts. If `D` is `Dim0`, an array of any rank. This trait is sealed.
///
/// ```
/// # use accel::*;
/// let xs = iota(3);
/// assert_eq!(run(&xs * &xs + 1 - xs.sum())?.to_vec()?, [-2, -1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "cannot combine an `Acc<{T}, {D}>` with `{Self}`",
    note = "element types must match (`.cast()`), and so must ranks, unless one is 0 \
            (`.broadcast_to(shape)`, `.replicate(axis, n)`)"
)]
pub trait Operand<T, D> {
    /// The rank of the result.
    type Dim: Dim;

    #[doc(hidden)]
    fn __operand(self) -> UntypedOperand;
}

/// An operand of an element-wise operator, without its Rust type.
#[derive(Debug)]
pub enum UntypedOperand {
    Scalar(Handle),
    Size(Ref),
    Array(Arc<View>),
}

impl<T, D> From<&Acc<T, D>> for UntypedOperand {
    fn from(xs: &Acc<T, D>) -> UntypedOperand {
        UntypedOperand::Array(xs.view.clone())
    }
}

impl UntypedOperand {
    fn shape(&self) -> &[Ref] {
        match self {
            UntypedOperand::Array(view) => &view.shape,
            UntypedOperand::Scalar(_) | UntypedOperand::Size(_) => &[],
        }
    }

    fn fields(&self, index: &[Handle]) -> Handles {
        match self {
            UntypedOperand::Scalar(handle) => one(*handle),
            UntypedOperand::Size(size) => one(scalar::size(size)),
            UntypedOperand::Array(view) => view.read(&index[..view.shape.len()]),
        }
    }

    fn at(&self, index: &[Handle]) -> Handle {
        self.fields(index)[0]
    }
}

/// The shape of an operation on operands of these shapes, of which those of rank 0 broadcast.
fn joint_shape(site: Site, a: &[Ref], b: &[Ref]) -> Vec<Ref> {
    match (a, b) {
        ([], shape) | (shape, []) => shape.to_vec(),
        (a, b) => common_shape(site, a, b),
    }
}

impl<D: Dim> Acc<bool, D> {
    /// The element of `a` where this mask is true, and that of `b` elsewhere. Each is an array or a
    /// scalar, and both are evaluated everywhere.
    ///
    /// # Errors
    /// `Shape` if the shapes differ, unless one has rank 0.
    ///
    /// ```
    /// # use accel::*;
    /// let xs = iota(4);
    /// assert_eq!(run(xs.lt(2).select(&xs * 10, -1))?.to_vec()?, [0, 10, -1, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn select<T: Elt, A: Operand<T, D>, B: Operand<T, A::Dim>>(
        &self,
        a: A,
        b: B,
    ) -> Acc<T, B::Dim> {
        let (site, mask) = (Site::here("select"), UntypedOperand::from(self));
        let (a, b) = (a.__operand(), b.__operand());
        let shape = joint_shape(site, &joint_shape(site, mask.shape(), a.shape()), b.shape());
        Acc::of(OpBuilder::new(site).generate(&shape, |index| {
            let (test, pairs) = (mask.at(index), a.fields(index).into_iter().zip(b.fields(index)));
            pairs.map(|(a, b)| test.select(a, b)).collect()
        }))
    }
}

#[diagnostic::do_not_recommend]
impl<T, D: Dim, R: Leaf + IntoExp<T>> Operand<T, D> for R {
    type Dim = D;

    fn __operand(self) -> UntypedOperand {
        UntypedOperand::Scalar(Exp::<T>::from_operand(self).handle)
    }
}

impl<T, D: Dim> Operand<T, D> for Exp<T> {
    type Dim = D;

    fn __operand(self) -> UntypedOperand {
        UntypedOperand::Scalar(self.handle)
    }
}

macro_rules! operands {
    ($($Acc:ty, $Size:ty;)*) => {$(
        impl<T, D: Broadcast<E>, E> Operand<T, D> for $Acc {
            type Dim = D::Out;

            fn __operand(self) -> UntypedOperand {
                UntypedOperand::Array(self.view.clone())
            }
        }

        impl<D: Dim> Operand<i64, D> for $Size {
            type Dim = D;

            fn __operand(self) -> UntypedOperand {
                UntypedOperand::Size(self.0.clone())
            }
        }
    )*};
}
operands!(Acc<T, E>, Size; &Acc<T, E>, &Size;);

/// Applies `f` to two operands, element by element.
pub(in crate::lang) fn combine<T, D>(
    site: Site,
    left: UntypedOperand,
    right: UntypedOperand,
    f: impl FnOnce(Handle, Handle) -> Handle,
) -> Acc<T, D> {
    let shape = joint_shape(site, left.shape(), right.shape());
    let element = |index: &[_]| Handles::from_slice(&[f(left.at(index), right.at(index))]);
    Acc::of(OpBuilder::new(site).generate(&shape, element))
}

/// Applies `f` to each element of an array of primitives.
pub(in crate::lang) fn transform<T, U, D>(
    site: Site,
    xs: &Acc<T, D>,
    f: impl FnOnce(Exp<T>) -> Exp<U>,
) -> Acc<U, D> {
    let element = |index: &[_]| {
        let x = xs.view.read(index)[0];
        one(made_by(site, &[x], f(Exp::of(x)).handle))
    };
    Acc::of(OpBuilder::new(site).generate(&xs.view.shape, element))
}

fn operate<T, D>(site: Site, op: Binary, left: UntypedOperand, right: UntypedOperand) -> Acc<T, D> {
    combine(site, left, right, |a, b| apply(site, op, a, b))
}

macro_rules! operators {
    ($Family:ident $primitives:tt $($Op:ident $op:ident $kind:ident $name:literal)*) => {$(
        operators!(@impl $Family $Op $op $kind $name Acc<T, D>);
        operators!(@impl $Family $Op $op $kind $name &Acc<T, D>);
        operators!(@left $Op $op $kind $name $primitives);
    )*};
    (@impl $Family:ident $Op:ident $op:ident $kind:ident $name:literal $Acc:ty) => {
        impl<T: $Family, D: Dim, R: Operand<T, D>> ops::$Op<R> for $Acc {
            type Output = Acc<T, R::Dim>;

            #[track_caller]
            fn $op(self, right: R) -> Self::Output {
                let left = UntypedOperand::Array(self.view.clone());
                operate(Site::here($name), Binary::$kind, left, right.__operand())
            }
        }
    };
    (@left $Op:ident $op:ident $kind:ident $name:literal [$($(#[$only:meta])? $T:ident)*]) => {$(
        $(#[$only])?
        impl<D: Dim> ops::$Op<Acc<$T, D>> for $T {
            type Output = Acc<$T, D>;

            #[track_caller]
            fn $op(self, right: Acc<$T, D>) -> Acc<$T, D> {
                ops::$Op::$op(self, &right)
            }
        }

        $(#[$only])?
        impl<D: Dim> ops::$Op<&Acc<$T, D>> for $T {
            type Output = Acc<$T, D>;

            #[track_caller]
            fn $op(self, right: &Acc<$T, D>) -> Acc<$T, D> {
                let left = Operand::<$T, D>::__operand(self);
                operate(Site::here($name), Binary::$kind, left, right.into())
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
    Add add Add "`+`" Sub sub Sub "`-`" Mul mul Mul "`*`" Div div Div "`/`" Rem rem Rem "`%`"
}
operators! {
    Bits [bool i8 i16 i32 i64 u8 u16 u32 u64]
    BitAnd bitand And "`&`" BitOr bitor Or "`|`" BitXor bitxor Xor "`^`"
}
operators! {
    Int [i8 i16 i32 i64 u8 u16 u32 u64]
    Shl shl Shl "`<<`" Shr shr Shr "`>>`"
}

macro_rules! double_on_the_left {
    ($Acc:ty: $($Op:ident $op:ident $name:literal)*) => {$(
        impl<T: IsF64, D: Dim> ops::$Op<$Acc> for f64 {
            type Output = Acc<T, D>;

            #[track_caller]
            fn $op(self, right: $Acc) -> Acc<T, D> {
                let (left, right) = (Operand::<T, D>::__operand(self), right.view.clone());
                operate(Site::here($name), Binary::$Op, left, UntypedOperand::Array(right))
            }
        }
    )*};
}
double_on_the_left!(Acc<T, D>: Add add "`+`" Sub sub "`-`" Mul mul "`*`" Div div "`/`" Rem rem "`%`");
double_on_the_left!(&Acc<T, D>: Add add "`+`" Sub sub "`-`" Mul mul "`*`" Div div "`/`" Rem rem "`%`");

macro_rules! prefix_operators {
    ($($Family:ident $Op:ident $op:ident $name:literal)*) => {$(
        impl<T: $Family, D: Dim> ops::$Op for Acc<T, D> {
            type Output = Self;

            #[track_caller]
            fn $op(self) -> Self {
                ops::$Op::$op(&self)
            }
        }

        impl<T: $Family, D: Dim> ops::$Op for &Acc<T, D> {
            type Output = Acc<T, D>;

            #[track_caller]
            fn $op(self) -> Acc<T, D> {
                transform(Site::here($name), self, ops::$Op::$op)
            }
        }
    )*};
}
prefix_operators!(Num Neg neg "`-`" Bits Not not "`!`");
