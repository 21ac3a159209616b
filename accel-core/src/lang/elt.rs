//! Defines the traits of element types, and implements them for tuples, arrays and `Reverse`.
//!
//! Every element is flattened to its primitive fields, in declaration order. On the host each field
//! is a column, and in scalar code each field is a handle.

use std::cmp::Reverse;

use accel_ir::Type;
use accel_runtime::array::Host;
use accel_trace::{Handle, Handles};

use super::{RowReader, RowWriter, Variant};

/// The handles that a value is assembled from.
pub type Parts<'a> = std::slice::Iter<'a, Handle>;

/// What an element of type `T` is in scalar code: `Exp<f32>` for `f32`, a tuple of expressions for
/// a tuple, `PointExp` for a derived `Point`.
///
/// ```
/// use accel::*;
///
/// fn swap((a, b): ExpOf<(i32, bool)>) -> ExpOf<(bool, i32)> {
///     (b, a)
/// }
/// assert_eq!(run(unit((1, true)).map(swap))?.item()?, (true, 1));
/// # Ok::<(), Error>(())
/// ```
pub type ExpOf<T> = <T as Elt>::Expr;

/// A type that arrays can hold: `bool`, the 8- to 64-bit integers, `f32`, `f64`, `()`, and tuples
/// (to 12), arrays, `Option`s, `Reverse`s and derived structs and enums of them. The features
/// `half` and `complex` add `f16`, `bf16` and `Complex`.
///
/// An array is stored as one column for each primitive field, so a program moves only the fields
/// that it uses. Only `#[derive(Elt)]` may implement this trait.
///
/// ```
/// use accel::*;
///
/// #[derive(Clone, Copy, Debug, PartialEq, Elt)]
/// struct Point {
///     x: f32,
///     y: f32,
/// }
///
/// let points = Vector::from(vec![Point { x: 1.0, y: 2.0 }]);
/// let mirrored = run(map(|p| PointExp { x: -p.x, ..p }, points))?;
/// assert_eq!(mirrored.to_vec()?, [Point { x: -1.0, y: 2.0 }]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an array element",
    note = "use a fixed-width number (not `usize`), bool, tuple, array, Option or a \
            `#[derive(Elt)]` type"
)]
pub trait Elt:
    Copy + Send + Sync + 'static + IntoExp<Self> + Lift<Elt = Self, Expr = <Self as Elt>::Expr>
{
    /// See [`ExpOf`].
    type Expr: Copy + Lift<Elt = Self, Expr = ExpOf<Self>> + IntoExp<Self>;

    /// The number of its columns.
    #[doc(hidden)]
    const __FIELDS: usize;
    /// For a primitive, makes its one column of the allocation.
    #[doc(hidden)]
    const __WRAP: Option<fn(Vec<Self>) -> Host> = None;
    /// For a primitive, takes the allocation of its one column.
    #[doc(hidden)]
    const __UNWRAP: Option<fn(Host) -> Vec<Self>> = None;

    #[doc(hidden)]
    fn __types(out: &mut Vec<Type>);
    /// How it is made of named fields, if it is.
    #[doc(hidden)]
    fn __structure() -> Structure {
        Structure::Other(std::any::type_name::<Self>())
    }
    /// Lists the variants of the enums in it, if its first field is at this position.
    #[doc(hidden)]
    fn __variants(_at: usize, _out: &mut Vec<Variant>) {}
    /// Reads the element at a position in a block.
    #[doc(hidden)]
    fn __reader(columns: RowReader<'_>) -> impl Fn(usize) -> Self;
    /// Writes the element at a position in a block.
    #[doc(hidden)]
    fn __writer(columns: RowWriter<'_>) -> impl FnMut(usize, Self);
}

/// How an element is made of its columns, for formats that name them.
#[derive(Debug, Clone)]
pub enum Structure {
    /// One column.
    Primitive(Type),
    /// A column of `bool`, and then those of the value.
    Option(Box<Structure>),
    /// The name of a struct's type, and its fields. Those of a tuple are named by their positions.
    Fields(&'static str, Vec<(&'static str, Structure)>),
    /// Any other type, by its name.
    Other(&'static str),
}

impl Structure {
    /// That of a struct or a tuple `T`.
    pub fn of<T>(names: &[&'static str], fields: &[fn() -> Structure]) -> Structure {
        let fields = names.iter().copied().zip(fields.iter().map(|structure| structure()));
        Structure::Fields(std::any::type_name::<T>(), fields.collect())
    }
}

/// A scalar whose element type follows from the value: an expression, a constant, or a tuple, array
/// or derived struct of them. Only `#[derive(Elt)]` may implement this trait.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(2).map(|i| (i, [1.5f32; 2])))?.get([1])?, (1, [1.5, 1.5]));
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a scalar expression",
    note = "scalar code yields an `Exp`, a constant, or a tuple, array or derived struct of them; \
            a `usize` needs `as i64`",
    note = "an array is no scalar: read its element with `.at([i])`, \
            or with `.the()` at rank 0"
)]
pub trait Lift {
    /// The element type that it stands for.
    type Elt: Elt;
    /// The same value with every constant made an expression.
    type Expr: Copy + Lift<Elt = Self::Elt, Expr = Self::Expr> + IntoExp<Self::Elt>;

    #[doc(hidden)]
    fn __flatten(self, out: &mut Handles);
    #[doc(hidden)]
    fn __assemble(parts: &mut Parts<'_>) -> Self::Expr;
}

/// A scalar that can stand where the element type `T` is already known. Only `#[derive(Elt)]` may
/// implement this trait.
///
/// Beside what [`Lift`] allows, that is an array of rank 0, and an `f64` constant for any float
/// type, to which it is rounded. Nothing else converts by itself.
///
/// ```
/// use accel::*;
///
/// fn halve<T: Float>(x: Exp<T>) -> Exp<T> {
///     x * 0.5
/// }
/// let offset = unit(1.0f32);
/// assert_eq!(run(unit(3.0f32).map(|x| halve(x) + &offset))?.item()?, 2.5);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "expected a scalar of type `{T}`, found `{Self}`",
    note = "there are no implicit conversions; use `.cast()` on an expression or `as` on a \
            constant, and write a float as `2.0`, not `2`",
    note = "to combine an `Exp` with an array, put the array first, or write `unit(x)`"
)]
pub trait IntoExp<T> {
    #[doc(hidden)]
    fn __push(self, out: &mut Handles);
}

/// The types of the columns of `T`.
pub(super) fn types<T: Elt>() -> Vec<Type> {
    let mut types = Vec::new();
    T::__types(&mut types);
    types
}

/// The handles of a value whose type follows from it.
pub(super) fn flatten(value: impl Lift) -> Handles {
    let mut out = Handles::new();
    value.__flatten(&mut out);
    out
}

/// The handles of a value of type `T`.
pub(super) fn handles<T>(value: impl IntoExp<T>) -> Handles {
    let mut out = Handles::new();
    value.__push(&mut out);
    out
}

/// The expression that some handles make.
pub(super) fn assemble<X: Lift>(handles: &[Handle]) -> X::Expr {
    X::__assemble(&mut handles.iter())
}

macro_rules! tuples {
    ($($A:ident $T:ident $k:tt)*) => {
        #[allow(unused_assignments, unused_mut, unused_variables, clippy::unused_unit)]
        const _: () = {
            #[diagnostic::do_not_recommend]
            impl<$($A: Elt),*> Elt for ($($A,)*) {
                type Expr = ($(ExpOf<$A>,)*);

                const __FIELDS: usize = 0 $(+ $A::__FIELDS)*;

                fn __types(out: &mut Vec<Type>) {
                    $($A::__types(out);)*
                }
                fn __structure() -> Structure {
                    Structure::of::<Self>(&[$(stringify!($k)),*], &[$($A::__structure),*])
                }
                fn __variants(mut at: usize, out: &mut Vec<Variant>) {
                    $(at = super::list_variants::<$A>(at, out);)*
                }
                #[inline]
                fn __reader(mut columns: RowReader<'_>) -> impl Fn(usize) -> Self {
                    let fields = ($($A::__reader(columns.field::<$A>()),)*);
                    move |at| ($(fields.$k(at),)*)
                }
                #[inline]
                fn __writer(mut columns: RowWriter<'_>) -> impl FnMut(usize, Self) {
                    let mut fields = ($($A::__writer(columns.field::<$A>()),)*);
                    move |at, item| {
                        $(fields.$k(at, item.$k);)*
                    }
                }
            }

            #[diagnostic::do_not_recommend]
            impl<$($A: Lift),*> Lift for ($($A,)*) {
                type Elt = ($($A::Elt,)*);
                type Expr = ($($A::Expr,)*);

                fn __flatten(self, out: &mut Handles) {
                    $(self.$k.__flatten(out);)*
                }
                fn __assemble(parts: &mut Parts<'_>) -> Self::Expr {
                    ($($A::__assemble(parts),)*)
                }
            }

            #[diagnostic::do_not_recommend]
            impl<$($T, $A: IntoExp<$T>),*> IntoExp<($($T,)*)> for ($($A,)*) {
                fn __push(self, out: &mut Handles) {
                    $(self.$k.__push(out);)*
                }
            }
        };
    };
}

/// Calls a macro with each prefix of a list of triples, the empty one included.
macro_rules! prefixes {
    ($callback:ident [$($done:tt)*]) => {
        $callback!($($done)*);
    };
    ($callback:ident [$($done:tt)*] $a:tt $b:tt $c:tt $($rest:tt)*) => {
        $callback!($($done)*);
        prefixes!($callback [$($done)* $a $b $c] $($rest)*);
    };
}
pub(super) use prefixes;

prefixes!(tuples [] A M 0 B N 1 C O 2 D P 3 E Q 4 F R 5 G S 6 H T 7 I U 8 J V 9 K W 10 L X 11);

#[diagnostic::do_not_recommend]
impl<T: Elt, const N: usize> Elt for [T; N] {
    type Expr = [ExpOf<T>; N];

    const __FIELDS: usize = N * T::__FIELDS;

    fn __types(out: &mut Vec<Type>) {
        (0..N).for_each(|_| T::__types(out));
    }
    fn __variants(at: usize, out: &mut Vec<Variant>) {
        (0..N).for_each(|k| T::__variants(at + k * T::__FIELDS, out));
    }
    #[inline]
    fn __reader(mut columns: RowReader<'_>) -> impl Fn(usize) -> Self {
        let fields: [_; N] = std::array::from_fn(|_| T::__reader(columns.field::<T>()));
        move |at| std::array::from_fn(|k| fields[k](at))
    }
    #[inline]
    fn __writer(mut columns: RowWriter<'_>) -> impl FnMut(usize, Self) {
        let mut fields: [_; N] = std::array::from_fn(|_| T::__writer(columns.field::<T>()));
        move |at, items| (0..N).for_each(|k| fields[k](at, items[k]))
    }
}

#[diagnostic::do_not_recommend]
impl<A: Lift, const N: usize> Lift for [A; N] {
    type Elt = [A::Elt; N];
    type Expr = [A::Expr; N];

    fn __flatten(self, out: &mut Handles) {
        self.into_iter().for_each(|item| item.__flatten(out));
    }
    fn __assemble(parts: &mut Parts<'_>) -> Self::Expr {
        std::array::from_fn(|_| A::__assemble(parts))
    }
}

#[diagnostic::do_not_recommend]
impl<T, A: IntoExp<T>, const N: usize> IntoExp<[T; N]> for [A; N] {
    fn __push(self, out: &mut Handles) {
        self.into_iter().for_each(|item| item.__push(out));
    }
}

#[diagnostic::do_not_recommend]
impl<T: Elt> Elt for Reverse<T> {
    type Expr = Reverse<ExpOf<T>>;

    const __FIELDS: usize = T::__FIELDS;

    fn __types(out: &mut Vec<Type>) {
        T::__types(out);
    }
    fn __variants(at: usize, out: &mut Vec<Variant>) {
        T::__variants(at, out);
    }
    #[inline]
    fn __reader(columns: RowReader<'_>) -> impl Fn(usize) -> Self {
        let read = T::__reader(columns);
        move |at| Reverse(read(at))
    }
    #[inline]
    fn __writer(columns: RowWriter<'_>) -> impl FnMut(usize, Self) {
        let mut write = T::__writer(columns);
        move |at, item| write(at, item.0)
    }
}

#[diagnostic::do_not_recommend]
impl<A: Lift> Lift for Reverse<A> {
    type Elt = Reverse<A::Elt>;
    type Expr = Reverse<A::Expr>;

    fn __flatten(self, out: &mut Handles) {
        self.0.__flatten(out);
    }
    fn __assemble(parts: &mut Parts<'_>) -> Self::Expr {
        Reverse(A::__assemble(parts))
    }
}

#[diagnostic::do_not_recommend]
impl<T, A: IntoExp<T>> IntoExp<Reverse<T>> for Reverse<A> {
    fn __push(self, out: &mut Handles) {
        self.0.__push(out);
    }
}
