//! Makes the primitive types elements, and defines the traits by which generic code selects a
//! family of them, such as [`Num`], [`Int`] and [`Float`].

use std::fmt::{Debug, Display};

use accel_ir::Type;
use accel_runtime::array::{Host, Primitive};
use accel_trace::{Handle, Handles, scalar};
#[cfg(feature = "half")]
use half::{bf16, f16};
#[cfg(feature = "complex")]
use num_complex::{Complex32, Complex64};

use super::{Elt, Exp, IntoExp, Lift, Parts, RowReader, RowWriter};

mod sealed {
    /// The primitives. It has no bound that leads back to `Elt`, so that the blanket impls below
    /// let an unresolved `{float}` or `{integer}` project to `Exp<_>`.
    #[diagnostic::on_unimplemented(
        message = "`{Self}` cannot be an array element",
        note = "use a fixed-width number (not `usize`), bool, tuple, array, Option or a \
                `#[derive(Elt)]` type"
    )]
    pub trait Leaf: super::Primitive + super::IntoExp<Self> {}
}
pub(super) use sealed::Leaf;

/// An element with one column: `bool`, an integer, a float or, with the feature `complex`, a
/// `Complex<f32>` or a `Complex<f64>`. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn count<T: Prim>(wanted: T, xs: &Vector<T>) -> Acc<u32, Dim0> {
///     use_(xs).eq(wanted).cast().sum()
/// }
/// assert_eq!(run(count(true, &vec![true, false, true].into()))?.item()?, 2);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a primitive element",
    note = "this needs `bool`, an integer or a float; work on the fields one by one"
)]
pub trait Prim: Leaf + Elt<Expr = Exp<Self>> + PartialEq + Debug + Display {}

/// A primitive that can be compared with `<`. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn sort2<T: Ordered>((a, b): (Exp<T>, Exp<T>)) -> (Exp<T>, Exp<T>) {
///     (a.min(b), a.max(b))
/// }
/// assert_eq!(run(unit((2, 1)).map(sort2))?.item()?, (1, 2));
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a primitive with an order")]
pub trait Ordered: Prim + PartialOrd {}

/// A primitive with `+`, `-`, `*`, `/` and `%`. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn total<T: Num>(xs: Acc<T, Dim1>) -> Acc<T, Dim0> {
///     xs.fold(|a, b| a + b, T::ZERO)
/// }
/// assert_eq!(run(total(iota(4)))?.item()?, 6);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number",
    note = "convert a `bool` with `.cast::<i32>()`, and work on the fields of a tuple or a struct one by one; `Num` cannot be implemented"
)]
// rustc quotes the declaration below, comment included, when it advises implementing the trait.
#[rustfmt::skip]
pub trait Num: Prim { // This is sealed: `map` or `zip_with` over the fields of your type instead.
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
}

/// `bool` or an integer: a primitive with `&`, `|`, `^` and `!`. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn nand<T: Bits>((a, b): (Exp<T>, Exp<T>)) -> Exp<T> {
///     !(a & b)
/// }
/// assert!(run(unit((true, false)).map(nand))?.item()?);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is neither `bool` nor an integer")]
pub trait Bits: Ordered {}

/// An integer of 8 to 64 bits. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn is_odd<T: Int>(x: Exp<T>) -> Exp<bool> {
///     (x & T::ONE).eq(T::ONE)
/// }
/// assert_eq!(run(iota(2).map(is_odd))?.to_vec()?, [false, true]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer type",
    note = "convert with `.cast::<i64>()`"
)]
pub trait Int: Num + Bits {
    /// The signed integer of the same width.
    type Signed: Int;
    /// The unsigned integer of the same width.
    type Unsigned: Int;
}

/// A float or, with the feature `complex`, a `Complex`: what [`exp`](Exp::exp), [`ln`](Exp::ln) and
/// [`sqrt`](Exp::sqrt) work on. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn geometric_mean<T: Inexact>((a, b): (Exp<T>, Exp<T>)) -> Exp<T> {
///     (a * b).sqrt()
/// }
/// assert_eq!(run(unit((2.0, 8.0)).map(geometric_mean))?.item()?, 4.0);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a floating-point type",
    note = "convert with `.cast::<f32>()`"
)]
pub trait Inexact: Num {}

/// `f32`, `f64` or, with the feature `half`, `half::f16` or `half::bf16`. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn sigmoid<T: Float>(x: Exp<T>) -> Exp<T> {
///     ((-x).exp() + 1.0).recip()
/// }
/// assert_eq!(run(unit(0.0f32).map(sigmoid))?.item()?, 0.5);
/// # Ok::<(), Error>(())
/// ```
///
/// # Halves
///
/// Each operation on a half is computed in `f32` and rounded back, so the operators give the bits
/// that those of the `half` crate do. `sqrt`, `mul_add`, casts and constants are rounded once and
/// correctly, which `half`'s own `from_f64` is not. Folds, scans and sums by index accumulate in
/// a wider type, and round each result once.
///
/// ```
/// # #[cfg(feature = "half")] {
/// use accel::*;
/// use half::f16;
///
/// let xs = use_(Vector::from(vec![f16::from_f32(2048.0), f16::ONE]));
/// assert_eq!(run(xs.sum())?.item()?, f16::from_f32(2048.0));
/// assert_eq!(run(xs.cast::<f32>().sum())?.item()?, 2049.0);
/// # }
/// # Ok::<(), accel::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a floating-point type",
    note = "convert with `.cast::<f32>()`"
)]
pub trait Float: Num + Ordered + Inexact {
    /// The unsigned integer of the same width, which [`Exp::to_bits`] gives.
    type Bits: Int;

    /// The distance from 1 to the next value.
    const EPSILON: Self;
    /// Positive infinity.
    const INFINITY: Self;

    /// The value nearest to `x`.
    fn from_f64(x: f64) -> Self;
}

pub(super) fn constant<T: Leaf>(x: T) -> Handle {
    scalar::constant(T::__TYPE, x.__to_bits())
}

#[diagnostic::do_not_recommend]
impl<T: Leaf> Elt for T {
    type Expr = Exp<T>;

    const __FIELDS: usize = 1;
    const __WRAP: Option<fn(Vec<T>) -> Host> = Some(T::__wrap);
    const __UNWRAP: Option<fn(Host) -> Vec<T>> = Some(T::__unwrap);

    fn __types(out: &mut Vec<Type>) {
        out.push(T::__TYPE);
    }
    fn __structure() -> super::Structure {
        super::Structure::Primitive(T::__TYPE)
    }
    #[inline]
    fn __reader(columns: RowReader<'_>) -> impl Fn(usize) -> Self {
        let items = columns.items::<T>();
        move |at| items[at]
    }
    #[inline]
    fn __writer(columns: RowWriter<'_>) -> impl FnMut(usize, Self) {
        let items = columns.items::<T>();
        move |at, item| items[at] = item
    }
}

#[diagnostic::do_not_recommend]
impl<T: Leaf> Lift for T {
    type Elt = T;
    type Expr = Exp<T>;

    fn __flatten(self, out: &mut Handles) {
        out.push(constant(self));
    }
    fn __assemble(parts: &mut Parts<'_>) -> Exp<T> {
        Exp::of(*parts.next().expect("each field has a handle"))
    }
}

// This lets a float literal meet a generic `T: Float`.
#[diagnostic::do_not_recommend]
impl<T: Float> IntoExp<T> for f64 {
    fn __push(self, out: &mut Handles) {
        out.push(constant(T::from_f64(self)));
    }
}

macro_rules! exact {
    ($($T:ident)*) => {$(
        #[diagnostic::do_not_recommend]
        impl IntoExp<$T> for $T {
            fn __push(self, out: &mut Handles) {
                out.push(constant(self));
            }
        }
    )*};
}
exact!(bool f32 i8 i16 i32 i64 u8 u16 u32 u64);

macro_rules! family {
    ($Trait:ident: $($T:ident)*) => {
        $(
            #[diagnostic::do_not_recommend]
            impl $Trait for $T {}
        )*
    };
}
family!(Leaf: bool f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);
family!(Prim: bool f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);
family!(Ordered: bool f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);
family!(Inexact: f32 f64);
family!(Bits: bool i8 i16 i32 i64 u8 u16 u32 u64);

macro_rules! integers {
    ($($Signed:ident $Unsigned:ident,)*) => {$(
        impl Int for $Signed {
            type Signed = $Signed;
            type Unsigned = $Unsigned;
        }

        impl Int for $Unsigned {
            type Signed = $Signed;
            type Unsigned = $Unsigned;
        }
    )*};
}
integers!(i8 u8, i16 u16, i32 u32, i64 u64,);

macro_rules! numbers {
    ($($T:ident)*) => {$(
        impl Num for $T {
            const ZERO: $T = 0 as $T;
            const ONE: $T = 1 as $T;
        }
    )*};
}
numbers!(f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);

macro_rules! floats {
    ($($T:ident $Bits:ident),*) => {$(
        impl Float for $T {
            type Bits = $Bits;

            const EPSILON: $T = $T::EPSILON;
            const INFINITY: $T = $T::INFINITY;

            fn from_f64(x: f64) -> $T {
                $T::__from_bits($T::__TYPE.round(x).into())
            }
        }
    )*};
}
floats!(f32 u32, f64 u64);

/// Implements `Num` for types from other crates, whose zero and one cannot be written with `as`.
#[cfg(any(feature = "half", feature = "complex"))]
macro_rules! foreign {
    ($($T:ident: $zero:expr, $one:expr;)*) => {$(
        exact!($T);
        family!(Leaf: $T);
        family!(Prim: $T);
        family!(Inexact: $T);

        impl Num for $T {
            const ZERO: $T = $zero;
            const ONE: $T = $one;
        }
    )*};
}

#[cfg(feature = "half")]
const _: () = {
    foreign! {
        f16: f16::ZERO, f16::ONE;
        bf16: bf16::ZERO, bf16::ONE;
    }
    family!(Ordered: f16 bf16);
    floats!(f16 u16, bf16 u16);
};

#[cfg(feature = "complex")]
foreign! {
    Complex32: Complex32::new(0.0, 0.0), Complex32::new(1.0, 0.0);
    Complex64: Complex64::new(0.0, 0.0), Complex64::new(1.0, 0.0);
}
