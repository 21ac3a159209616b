//! Makes enums and `Option`s elements, and implements matching on them in scalar code.
//!
//! An enum is stored as a column for its tag, followed by the columns of every variant's fields.
//! The fields of the variants that a value does not have never affect a result.

use accel_ir::{Binary, Type};
use accel_trace::{Handle, Handles, scalar};

use super::elt::{assemble, flatten, types};
use super::{Elt, Exp, ExpOf, IntoExp, Lift, Parts, RowReader, RowWriter};

/// An element with variants: an `Option` or a derived enum. In scalar code it is an `Exp<Self>`,
/// which [`Exp::match_`] takes apart. Only `#[derive(Elt)]` may implement this trait.
///
/// ```
/// use accel::*;
///
/// #[derive(Clone, Copy, Elt)]
/// enum Shape {
///     Square(f32),
///     Dot,
/// }
///
/// let areas = map(
///     |shape| {
///         shape.match_(|case| match case {
///             ShapeExp::Square(side) => side * side,
///             ShapeExp::Dot => lit(0.0),
///         })
///     },
///     Vector::from(vec![Shape::Square(3.0), Shape::Dot]),
/// );
/// assert_eq!(run(areas)?.to_vec()?, [9.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no variants to match on",
    note = "`match_` takes an `Option` or a `#[derive(Elt)]` enum; use `cond` for other choices"
)]
pub trait Enum: Elt<Expr = Exp<Self>> {
    /// The same variants with expressions for fields: `NameExp` for a derived `Name`.
    type Cases;

    #[doc(hidden)]
    const __VARIANTS: u64;

    /// One variant, from the handles after the tag.
    #[doc(hidden)]
    fn __case(variant: u64, parts: &mut Parts<'_>) -> Self::Cases;
}

impl<T: Enum> Exp<T> {
    /// The position of its variant in the declaration, from 0, whatever discriminants that gives. It can
    /// serve as a key to sort or to group by.
    ///
    /// ```
    /// # use accel::*;
    /// let xs = Vector::from(vec![Some(4), None, Some(1)]);
    /// assert_eq!(run(map(|x| x.variant(), xs).histogram(2))?.to_vec()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn variant(self) -> Exp<u32> {
        Exp::of(flatten(self)[0].cast(Type::U32))
    }

    /// Chooses by variant. `f` is called once for each while tracing, and rustc checks that the
    /// `match` inside is exhaustive. Only the chosen arm runs on the device.
    ///
    /// ```
    /// # use accel::*;
    /// let xs = Vector::from(vec![Some(4), None]);
    /// let halves = map(|x| x.match_(|x| x.map_or(lift(-1), |x| x / 2)), xs);
    /// assert_eq!(run(halves)?.to_vec()?, [2, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn match_<R: Lift>(self, f: impl Fn(T::Cases) -> R) -> R::Expr {
        let parts = flatten(self);
        let arm = |variant| flatten(f(T::__case(variant, &mut parts[1..].iter())));
        assemble::<R>(&dispatch(parts[0], 0, T::__VARIANTS, &arm))
    }
}

/// Runs the arm for `tag`, which lies in `start..end`. A binary search keeps the nesting shallow.
fn dispatch(tag: Handle, start: u64, end: u64, arm: &dyn Fn(u64) -> Handles) -> Handles {
    if end - start == 1 {
        return arm(start);
    }
    let bounds = [start, start.midpoint(end), end];
    let is_low = tag.binary(Binary::Lt, Handle::Const(tag.ty(), bounds[1]));
    scalar::choose(is_low, |half| dispatch(tag, bounds[half], bounds[half + 1], arm))
}

/// Where a variant of an enum lies among the fields of an element.
#[derive(Debug, Clone)]
pub struct Variant {
    /// The position of the enum's tag.
    pub tag: usize,
    /// The value of that tag for this variant.
    pub number: u64,
    /// The positions of the variant's own fields.
    pub fields: std::ops::Range<usize>,
}

/// Lists the variants in a `T` whose first field is `at`, and returns the position after its last.
pub fn list_variants<T: Elt>(at: usize, out: &mut Vec<Variant>) -> usize {
    T::__variants(at, out);
    at + T::__FIELDS
}

/// Pushes the handles of a field that belongs to another variant.
pub fn push_absent<T: Elt>(out: &mut Handles) {
    out.extend(types::<T>().into_iter().map(scalar::zero));
}

/// Passes over the handles of a field that belongs to another variant.
pub fn skip_absent<T: Elt>(parts: &mut Parts<'_>) {
    parts.take(T::__FIELDS).for_each(drop);
}

#[diagnostic::do_not_recommend]
impl<T: Elt> Elt for Option<T> {
    type Expr = Exp<Self>;

    const __FIELDS: usize = 1 + T::__FIELDS;

    fn __types(out: &mut Vec<Type>) {
        <(bool, T)>::__types(out);
    }
    fn __structure() -> super::Structure {
        super::Structure::Option(Box::new(T::__structure()))
    }
    fn __variants(tag: usize, out: &mut Vec<Variant>) {
        let fields = tag + 1..list_variants::<T>(tag + 1, out);
        out.push(Variant { tag, number: 1, fields });
    }
    #[inline]
    fn __reader(columns: RowReader<'_>) -> impl Fn(usize) -> Self {
        let read = <(bool, T)>::__reader(columns);
        move |at| {
            let (is_some, value) = read(at);
            is_some.then_some(value)
        }
    }
    #[inline]
    fn __writer(columns: RowWriter<'_>) -> impl FnMut(usize, Self) {
        let mut write = <(bool, T)>::__writer(columns);
        // The zeros that the columns start with are a `None`.
        move |at, item| {
            if let Some(value) = item {
                write(at, (true, value));
            }
        }
    }
}

#[diagnostic::do_not_recommend]
impl<A: Lift> Lift for Option<A> {
    type Elt = Option<A::Elt>;
    type Expr = Exp<Self::Elt>;

    fn __flatten(self, out: &mut Handles) {
        match self {
            Some(value) => (true, value).__flatten(out),
            None => push_absent::<Self::Elt>(out),
        }
    }
    fn __assemble(parts: &mut Parts<'_>) -> Self::Expr {
        Exp::__assemble(parts)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Elt, A: IntoExp<T>> IntoExp<Option<T>> for Option<A> {
    fn __push(self, out: &mut Handles) {
        match self {
            Some(value) => IntoExp::<(bool, T)>::__push((true, value), out),
            None => push_absent::<Option<T>>(out),
        }
    }
}

impl<T: Elt> Enum for Option<T> {
    type Cases = Option<ExpOf<T>>;

    const __VARIANTS: u64 = 2;

    fn __case(variant: u64, parts: &mut Parts<'_>) -> Self::Cases {
        (variant == 1).then(|| T::__assemble(parts))
    }
}
