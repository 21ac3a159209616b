//! The traits that let `run1` accept a Rust function of arrays, and `call` accept its arguments.
//!
//! A function is traced at once if its parameter types determine how many arrays it takes. If a
//! parameter holds a `Vec`, tracing waits until a call supplies the length. [`Timing`] makes that
//! choice at the type level, so that only deferred functions need be `Clone + Send + Sync`.

use accel_ir::error::Site;
use accel_runtime::exec::{Inputs, Lengths, Results};
use accel_trace::View;

use super::arrays::build;
use super::elt::prefixes;
use super::prim::Leaf;
use super::{Acc, Array, Arrays, Dim, Elt, Scalar, Views, raw, views};

/// A parameter of an [`ArrayFn`]: any owned group of [`Arrays`], or a reference to one. Only
/// `#[derive(Arrays)]` may implement this trait.
///
/// ```
/// # use accel::*;
/// let add = run1(|(a, b): (Acc<i32, Dim0>, Acc<i32, Dim0>), c: &Acc<i32, Dim0>| a + b + c)?;
/// assert_eq!(add.call(((1, 2), 3))?.item()?, 6);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parameter of a prepared function",
    note = "use `Acc<T, D>` or `&Acc<T, D>`; a number is an `Acc<T, Dim0>`"
)]
pub trait Param: Arrays {
    /// The same type, with its references borrowed for `'a`.
    type At<'a>;

    #[doc(hidden)]
    fn __lend<'a>(owned: &'a Self::Owned) -> Self::At<'a>;
}

/// An argument of a prepared function that takes `H`: an [`Array`] or a reference to one, a
/// primitive for a [`Scalar`], a [`Pending<H>`](crate::call::Pending) or a reference to one, or a
/// tuple, array, `Vec` or derived `NameHost` of them. Only `#[derive(Arrays)]` may implement this
/// trait.
///
/// ```
/// # use accel::*;
/// let repeat = run1(|n: Acc<i64, Dim0>, xs: Acc<u8, Dim1>| xs.replicate(0, n))?;
/// assert_eq!(repeat.call((2, &Vector::from(vec![7])))?.to_vec()?, [7, 7]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "this prepared function takes `{H}`, found `{Self}`",
    note = "pass an `Array` of the same element type and rank for each `Acc`, and several as one \
            tuple; `Vector::from(vec)` and `run(acc)` make one"
)]
pub trait Input<H> {
    #[doc(hidden)]
    fn __arrays(&self, out: &mut Inputs);
}

/// What `run1` takes: a function from 1 to 8 [parameters](Param) to [`Arrays`]. The marker `M` is
/// always inferred. This trait is sealed.
///
/// A function with a `Vec` among its parameters is traced when a call first brings a new length, so
/// it must be `Clone + Send + Sync + 'static`.
///
/// ```
/// use accel::*;
///
/// fn dot(xs: &Acc<f32, Dim1>, ys: &Acc<f32, Dim1>) -> Acc<f32, Dim0> {
///     (xs * ys).sum()
/// }
/// let xs = Vector::from(vec![3.0, 4.0]);
/// assert_eq!(run1(dot)?.call((&xs, &xs))?.item()?, 25.0);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a function from arrays to arrays",
    note = "annotate each parameter as `Acc<T, D>` or `&Acc<T, D>`, and return an `Acc` or a tuple \
            of them",
    note = "a number is an `Acc<T, Dim0>`, and there may be 1 to 8 parameters"
)]
pub trait ArrayFn<M> {
    /// What a call takes: the host form of the one parameter, or a tuple of those of several.
    type In;
    /// What a call gives.
    type Out;

    #[doc(hidden)]
    fn __trace(self, site: Site) -> Tracing;
    #[doc(hidden)]
    fn __host(results: &mut Results) -> Self::Out;
}

/// The parameters and the results of a function.
pub type Traced = [Views; 2];

/// A function that has been traced, or that can be traced once its arguments are known.
pub enum Tracing {
    /// The parameters hold no `Vec`, so the function was traced at once.
    Done(Traced),
    /// Traces the function, given the lengths of the `Vec`s among its parameters.
    Deferred(Box<dyn Fn(Lengths) -> Traced + Send + Sync>),
}

impl std::fmt::Debug for Tracing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tracing").finish_non_exhaustive()
    }
}

/// When a function that takes a given group of arrays can be traced: [`Now`] or [`Later`].
pub trait Timing {
    /// The later of the two.
    type Or<Other: Timing>: Timing;
}

/// The group holds no `Vec`.
#[derive(Debug)]
pub enum Now {}

/// The group holds a `Vec`.
#[derive(Debug)]
pub enum Later {}

impl Timing for Now {
    type Or<Other: Timing> = Other;
}

impl Timing for Later {
    type Or<Other: Timing> = Later;
}

/// A [`Timing`] whose bounds the function `F` meets.
pub trait Suits<F> {
    fn tracing(function: F, site: Site, trace: fn(F, Site, Lengths) -> Traced) -> Tracing;
}

impl<F> Suits<F> for Now {
    fn tracing(function: F, site: Site, trace: fn(F, Site, Lengths) -> Traced) -> Tracing {
        Tracing::Done(trace(function, site, Lengths::new()))
    }
}

impl<F: Clone + Send + Sync + 'static> Suits<F> for Later {
    fn tracing(function: F, site: Site, trace: fn(F, Site, Lengths) -> Traced) -> Tracing {
        Tracing::Deferred(Box::new(move |lengths| trace(function.clone(), site, lengths)))
    }
}

impl<T: Elt, D: Dim> Param for Acc<T, D> {
    type At<'a> = Self;

    fn __lend(owned: &Self) -> Self {
        owned.clone()
    }
}

impl<A: Arrays<Owned = A> + 'static> Param for &A {
    type At<'a> = &'a A;

    fn __lend(owned: &A) -> &A {
        owned
    }
}

impl<A: Param> Param for Vec<A> {
    type At<'a> = Vec<A::At<'a>>;

    fn __lend(owned: &Self::Owned) -> Self::At<'_> {
        owned.iter().map(A::__lend).collect()
    }
}

impl<A: Param, const N: usize> Param for [A; N] {
    type At<'a> = [A::At<'a>; N];

    fn __lend(owned: &Self::Owned) -> Self::At<'_> {
        owned.each_ref().map(A::__lend)
    }
}

macro_rules! inputs {
    ($($borrowed:tt)?) => {
        #[diagnostic::do_not_recommend]
        impl<T, D> Input<Array<T, D>> for $($borrowed)? Array<T, D> {
            fn __arrays(&self, out: &mut Inputs) {
                out.items.push(raw(self).clone());
            }
        }

        #[diagnostic::do_not_recommend]
        impl<H, A: Input<H>> Input<Vec<H>> for $($borrowed)? Vec<A> {
            fn __arrays(&self, out: &mut Inputs) {
                out.lengths.push_back(self.len());
                self.iter().for_each(|item| item.__arrays(out));
            }
        }

        #[diagnostic::do_not_recommend]
        impl<H, A: Input<H>, const N: usize> Input<[H; N]> for $($borrowed)? [A; N] {
            fn __arrays(&self, out: &mut Inputs) {
                self.iter().for_each(|item| item.__arrays(out));
            }
        }
    };
}
inputs!();
inputs!(&);

#[diagnostic::do_not_recommend]
impl<T: Leaf> Input<Scalar<T>> for T {
    fn __arrays(&self, out: &mut Inputs) {
        Scalar::new(*self).__arrays(out);
    }
}

macro_rules! tuples {
    () => {};
    ($($A:ident $H:ident $k:tt)*) => {
        impl<$($A: Param),*> Param for ($($A,)*) {
            type At<'a> = ($($A::At<'a>,)*);

            fn __lend(owned: &Self::Owned) -> Self::At<'_> {
                ($($A::__lend(&owned.$k),)*)
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($H, $A: Input<$H>),*> Input<($($H,)*)> for ($($A,)*) {
            fn __arrays(&self, out: &mut Inputs) {
                $(self.$k.__arrays(out);)*
            }
        }
    };
}
prefixes!(tuples [] A M 0 B N 1 C O 2 D P 3 E Q 4 F R 5 G S 6 H T 7 I U 8 J V 9 K W 10 L X 11);

/// The parameters of `Function`, which may borrow from whoever traces it.
pub trait Params<Function, R> {
    fn trace(function: Function, site: Site) -> Tracing;
}

macro_rules! functions {
    () => {};
    ($($A:ident $a:ident $k:tt)*) => {
        // The first bound infers the parameter types. The other bounds are behind `Params`, so that
        // rustc checks them only after that inference.
        #[allow(unused_parens)]
        impl<Function, R: Arrays, $($A: Param),*> ArrayFn<fn($($A),*) -> R> for Function
        where
            Function: FnOnce($($A),*) -> R,
            ($($A,)*): Params<Function, R>,
        {
            type In = ($($A::Host),*);
            type Out = R::Host;

            fn __trace(self, site: Site) -> Tracing {
                <($($A,)*)>::trace(self, site)
            }
            fn __host(results: &mut Results) -> R::Host {
                R::__host(results)
            }
        }

        impl<Function, R: Arrays, $($A: Param),*> Params<Function, R> for ($($A,)*)
        where
            Function: for<'a> FnOnce($($A::At<'a>),*) -> R,
            <Self as Arrays>::__Timing: Suits<Function>,
        {
            fn trace(function: Function, site: Site) -> Tracing {
                fn apply<R, $($A),*>(f: impl FnOnce($($A),*) -> R, ($($a,)*): ($($A,)*)) -> R {
                    f($($a),*)
                }
                <Self as Arrays>::__Timing::tracing(function, site, |function, site, lengths| {
                    let fresh = |rank, types: &[_]| View::parameter(site, rank, types);
                    let params = build::<Self>(lengths, fresh);
                    let results = views(apply(function, Self::__lend(&params)));
                    [super::arrays::unguarded_views(params), results]
                })
            }
        }
    };
}
prefixes!(functions [] A a 0 B b 1 C c 2 D d 3 E e 4 F ff 5 G g 6 H h 7);
