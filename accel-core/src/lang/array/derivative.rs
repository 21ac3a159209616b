//! Derivatives of functions of arrays. Each traces its function into a node, which the compiler
//! later replaces by ordinary operations.

use accel_ir::Binary;
use accel_ir::error::{Error, Site};
use accel_runtime::exec::Lengths;
use accel_trace::{Handle, View, derivative, scalar};

use super::control::changed_lengths;
use super::create::unit;
use super::primitive::generate;
use crate::lang::arrays::{typed, variants};
use crate::lang::elt::{assemble, flatten};
use crate::lang::{Acc, Arrays, Dim, Dim0, Elt, Exp, Float, Variant, Views, views};

/// The untyped arrays of a group, and the lengths of its `Vec`s.
fn untyped(group: impl Arrays) -> (Vec<View>, Lengths) {
    let Views { items, lengths, .. } = views(group);
    (items.into(), lengths)
}

fn group<A: Arrays>(items: Vec<View>, lengths: &Lengths) -> A::Owned {
    typed::<A>(Views::new(items.into(), lengths.clone()))
}

/// A derivative as users see it: its integers and `bool`s are zero, apart from the tags of enums.
fn derived<A: Arrays>(site: Site, items: Vec<View>, lengths: &Lengths) -> A::Owned {
    let cleared = |(mut own, variants): (View, Vec<Variant>)| {
        let mut is_kept = Vec::from_iter(own.types().iter().map(|ty| ty.is_inexact()));
        variants.iter().for_each(|variant| is_kept[variant.tag] = true);
        let zeros =
            generate(site, &own.shape, |_| own.types().into_iter().map(scalar::zero).collect());
        let pairs = own.columns.iter_mut().zip(zeros.columns).zip(is_kept);
        pairs.filter(|(_, is_kept)| !is_kept).for_each(|((column, zero), _)| *column = zero);
        own
    };
    group::<A>(items.into_iter().zip(variants::<A>(lengths)).map(cleared).collect(), lengths)
}

/// A derivative of `like` that a user gave. The fields of the variants that it does not have may hold
/// anything, and become zero.
fn given<A: Arrays>(site: Site, derivative: A, like: &(Vec<View>, Lengths)) -> Vec<View> {
    let (items, lengths) = untyped(derivative);
    if let Some(error) = changed_lengths(site, &like.1, &lengths) {
        return poisoned(&error, &like.0);
    }
    let masked = |(own, variants): (View, Vec<Variant>)| match variants.is_empty() {
        true => own,
        false => generate(site, &own.shape, |index| {
            let mut fields = own.read(index);
            for Variant { tag, number, fields: range } in variants {
                let is_present =
                    fields[tag].binary(Binary::Eq, Handle::Const(fields[tag].ty(), number));
                for field in &mut fields[range] {
                    *field = is_present.select(*field, scalar::zero(field.ty()));
                }
            }
            fields
        }),
    };
    items.into_iter().zip(variants::<A>(&lengths)).map(masked).collect()
}

fn poisoned(error: &Error, like: &[View]) -> Vec<View> {
    like.iter().map(|own| View::poisoned(error.clone(), own.shape.len(), &own.types())).collect()
}

fn reverse<X: Arrays, Y: Arrays>(
    site: Site,
    f: impl FnOnce(X::Owned) -> Y,
    x: X,
    dy: impl Arrays<Owned = Y::Owned>,
) -> (Y::Owned, X::Owned) {
    let ((x, of_x), mut of_y) = (untyped(x), Lengths::default());
    let [y, dx] = derivative::reverse(site, &x, |x| {
        let y = untyped(f(group::<X>(x, &of_x)));
        let dy = given(site, dy, &y);
        of_y = y.1;
        [y.0, dy]
    });
    (group::<Y>(y, &of_y), derived::<X>(site, dx, &of_x))
}

/// The gradient of `f` at `x`.
///
/// `x` is any group of arrays, and the gradient has its type and its shapes. Integers and `bool`s are
/// zero there, and an enum keeps its variant. `f` is called once, while tracing, and may use the whole
/// language, other derivatives included. What it captures is a constant to it.
///
/// Whatever did not count towards the result contributes exactly zero, even if its own slope is
/// infinite or NaN. Ties go to the first operand, and `abs` has the slope 0 at 0.
///
/// # Errors
/// Those of `f`, as far as the gradient depends on what fails.
///
/// ```
/// # use accel::*;
/// let xs = use_(Vector::from(vec![1.0, -2.0, 3.0]));
/// assert_eq!(run(grad(|xs| xs.powi(2).sum(), xs))?.to_vec()?, [2.0, -4.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn grad<X: Arrays, T: Float>(f: impl FnOnce(X::Owned) -> Acc<T, Dim0>, x: X) -> X::Owned {
    reverse(Site::here("grad"), f, x, unit(T::ONE)).1
}

/// `f(x)` and its [gradient](grad), which share their work.
///
/// # Errors
/// Those of `f`.
///
/// ```
/// # use accel::*;
/// let (area, [by_a, by_b]) = run(value_and_grad(|[a, b]| a * b, [unit(2.0), unit(5.0)]))?;
/// assert_eq!([area.item()?, by_a.item()?, by_b.item()?], [10.0, 5.0, 2.0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn value_and_grad<X: Arrays, T: Float>(
    f: impl FnOnce(X::Owned) -> Acc<T, Dim0>,
    x: X,
) -> (Acc<T, Dim0>, X::Owned) {
    reverse(Site::here("value_and_grad"), f, x, unit(T::ONE))
}

/// `f(x)`, and the product of the vector `dy` with the Jacobian of `f`: the [gradient](grad) of the sum
/// of all the results of `f`, each weighted by its element of `dy`.
///
/// # Errors
/// Those of `f`, and `Shape` unless `dy` has the shapes of `f(x)`.
///
/// ```
/// # use accel::*;
/// let (xs, weights) = (fill([3], 1.0), use_(Vector::from(vec![1.0, 10.0, 100.0])));
/// let (sums, slopes) = run(vjp(|xs| xs.scanl1(|a, b| a + b), xs, weights))?;
/// assert_eq!((sums.to_vec()?, slopes.to_vec()?), (vec![1.0, 2.0, 3.0], vec![111.0, 110.0, 100.0]));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn vjp<X: Arrays, Y: Arrays>(
    f: impl FnOnce(X::Owned) -> Y,
    x: X,
    dy: impl Arrays<Owned = Y::Owned>,
) -> (Y::Owned, X::Owned) {
    reverse(Site::here("vjp"), f, x, dy)
}

/// `f(x)`, and the product of the Jacobian of `f` with the vector `dx`: how fast `f(x)` changes as `x`
/// moves in the direction `dx`. It follows the rules of [`grad`], and stores nothing for a loop.
///
/// # Errors
/// Those of `f`, and `Shape` unless `dx` has the shapes of `x`.
///
/// ```
/// # use accel::*;
/// let (cube, slope) = run(jvp(|x| x.powi(3), unit(2.0), unit(1.0)))?;
/// assert_eq!((cube.item()?, slope.item()?), (8.0, 12.0));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn jvp<X: Arrays, Y: Arrays>(
    f: impl FnOnce(X::Owned) -> Y,
    x: X,
    dx: impl Arrays<Owned = X::Owned>,
) -> (Y::Owned, Y::Owned) {
    let (site, x, mut of_y) = (Site::here("jvp"), untyped(x), Lengths::default());
    let [y, dy] = derivative::forward(site, [&x.0, &given(site, dx, &x)], |own| {
        let y;
        (y, of_y) = untyped(f(group::<X>(own, &x.1)));
        y
    });
    (group::<Y>(y, &of_y), derived::<Y>(site, dy, &of_y))
}

/// `f(x)`, whose reverse derivative by `x` is `backward(x, f(x), dy)`.
///
/// Use it where you know a better derivative than that of the steps of `f`, as for a linear solve or
/// a fixed point. Forward derivatives, and those by what `f` captures, are still those of `f`.
///
/// # Errors
/// Those of `f`. A derivative also has those of `backward`, and `Shape` unless that gives the shapes of
/// `x`.
///
/// ```
/// # use accel::*;
/// let rounded = |x: Acc<f32, Dim0>| custom_vjp(|x| x.round(), |_, _, dy| dy, x);
/// assert_eq!(run(grad(|x| rounded(x) * 3.0, unit(0.4)))?.item()?, 3.0);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn custom_vjp<X: Arrays, Y: Arrays>(
    f: impl FnOnce(X::Owned) -> Y,
    backward: impl FnOnce(X::Owned, Y::Owned, Y::Owned) -> X::Owned,
    x: X,
) -> Y::Owned {
    let (site, x, of_y) = (Site::here("custom_vjp"), untyped(x), std::cell::OnceCell::new());
    let of_y = |lengths: Lengths| of_y.get_or_init(|| lengths).clone();
    let function = |own| {
        let (y, lengths) = untyped(f(group::<X>(own, &x.1)));
        of_y(lengths);
        y
    };
    let rule = |[own, y, dy]: [Vec<View>; 3]| {
        let lengths = of_y(Lengths::default());
        let dy = derived::<Y>(site, dy, &lengths);
        given(site, backward(group::<X>(own, &x.1), group::<Y>(y, &lengths), dy), &x)
    };
    let y = derivative::custom(site, &x.0, function, rule);
    group::<Y>(y, &of_y(Lengths::default()))
}

/// `xs`, as a constant: every derivative through it is zero.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(grad(|x| stop_gradient(&x) * x, unit(3.0)))?.item()?, 3.0);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn stop_gradient<X: Arrays>(xs: X) -> X::Owned {
    let (site, (items, lengths)) = (Site::here("stop_gradient"), untyped(xs));
    let stopped = |own: &View| {
        generate(site, &own.shape, |index| own.read(index).into_iter().map(constant).collect())
    };
    group::<X>(items.iter().map(stopped).collect(), &lengths)
}

fn constant(field: Handle) -> Handle {
    field.with_slope_of(scalar::zero(field.ty()))
}

impl<T: Elt, D: Dim> Acc<T, D> {
    /// The method form of [`stop_gradient`].
    #[track_caller]
    pub fn stop_gradient(&self) -> Self {
        stop_gradient(self)
    }
}

impl<T: Elt<Expr = Exp<T>>> Exp<T> {
    /// This value, as a constant: every derivative through it is zero.
    ///
    /// ```
    /// # use accel::*;
    /// let slope = grad(|xs| xs.map(|x| x * x.stop_gradient()), unit(3.0));
    /// assert_eq!(run(slope)?.item()?, 3.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn stop_gradient(&self) -> Self {
        let fields = Vec::from_iter(flatten(*self).into_iter().map(constant));
        assemble::<T>(&fields)
    }
}
