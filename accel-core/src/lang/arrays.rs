//! Groups of arrays: the results of a run, and the parameters of a prepared function.

use std::sync::Arc;

use super::elt::{prefixes, types};
use super::prim::Leaf;
use super::{Acc, Dim, Elt};
use crate::array::{Array, RawArray, Scalar, from_raw, raw};
use crate::error::Site;
use crate::trace::View;

/// The arrays that a run gave, and that have yet to be typed.
pub type Results = std::vec::IntoIter<RawArray>;

/// What `run` takes: an [`Acc`], a reference to one, or a tuple of them. This trait is sealed.
///
/// Arrays that are run together share their work.
///
/// ```
/// # use accel::*;
/// let xs = iota(4);
/// let (total, squares) = run((xs.sum(), (&xs * &xs).sum()))?;
/// assert_eq!((total.item()?, squares.item()?), (6, 14));
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an array computation",
    note = "expected an `Acc`, or a tuple of them; make one from an `Array` with `use_`"
)]
pub trait Arrays {
    /// The same group with no references.
    type Owned: Arrays<Owned = Self::Owned, Host = Self::Host> + 'static;
    /// See [`HostOf`].
    type Host: Clone;

    #[doc(hidden)]
    fn __views(&self, out: &mut Vec<View>);
    /// A group of new parameters.
    #[doc(hidden)]
    fn __parameters(site: Site) -> Self::Owned;
    #[doc(hidden)]
    fn __host(results: &mut Results) -> Self::Host;
}

/// What running `A` gives: the same group with an [`Array`] for each [`Acc`].
///
/// ```
/// # use accel::*;
/// let (xs, _): HostOf<(Acc<i64, Dim1>, Acc<bool, Dim0>)> = run((iota(2), unit(true)))?;
/// assert_eq!(xs.to_vec()?, [0, 1]);
/// # Ok::<(), Error>(())
/// ```
pub type HostOf<A> = <A as Arrays>::Host;

/// The computations of a group, in order.
pub fn views(arrays: impl Arrays) -> Vec<View> {
    let mut views = Vec::new();
    arrays.__views(&mut views);
    views
}

/// A parameter of an [`ArrayFn`]: an [`Acc`], a reference to one, or a tuple of them. This trait
/// is sealed.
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
/// primitive for a [`Scalar`], or a tuple of them. This trait is sealed.
///
/// ```
/// # use accel::*;
/// let repeat = run1(|n: Acc<i64, Dim0>, xs: Acc<u8, Dim1>| xs.replicate(0, n))?;
/// assert_eq!(repeat.call((2, &Vector::from(vec![7])))?.to_vec()?, [7, 7]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(message = "this prepared function takes `{H}`, found `{Self}`")]
pub trait Input<H> {
    #[doc(hidden)]
    fn __arrays(&self, out: &mut Vec<Arc<RawArray>>);
}

/// What `run1` takes: a function from 1 to 8 [parameters](Param) to [`Arrays`]. The marker `M` is
/// always inferred. This trait is sealed.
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
            of them"
)]
pub trait ArrayFn<M> {
    /// What a call takes: the host form of the one parameter, or a tuple of those of several.
    type In;
    /// What a call gives.
    type Out;

    /// Gives the parameters and the results.
    #[doc(hidden)]
    fn __trace(self, site: Site) -> (Vec<View>, Vec<View>);
    #[doc(hidden)]
    fn __host(results: &mut Results) -> Self::Out;
}

macro_rules! single {
    ($($A:ty),*) => {$(
        impl<T: Elt, D: Dim> Arrays for $A {
            type Owned = Acc<T, D>;
            type Host = Array<T, D>;

            fn __views(&self, out: &mut Vec<View>) {
                out.push(View::clone(&self.view));
            }
            fn __parameters(site: Site) -> Acc<T, D> {
                Acc::of(View::parameter(site, D::RANK, &types::<T>()))
            }
            fn __host(results: &mut Results) -> Array<T, D> {
                from_raw(results.next().expect("each computation has a result"))
            }
        }
    )*};
}
single!(Acc<T, D>, &Acc<T, D>);

impl<T: Elt, D: Dim> Param for Acc<T, D> {
    type At<'a> = Self;

    fn __lend(owned: &Self) -> Self {
        owned.clone()
    }
}

impl<T: Elt, D: Dim> Param for &Acc<T, D> {
    type At<'a> = &'a Acc<T, D>;

    fn __lend(owned: &Acc<T, D>) -> &Acc<T, D> {
        owned
    }
}

impl<T, D> Input<Array<T, D>> for Array<T, D> {
    fn __arrays(&self, out: &mut Vec<Arc<RawArray>>) {
        out.push(raw(self).clone());
    }
}

impl<T, D> Input<Array<T, D>> for &Array<T, D> {
    fn __arrays(&self, out: &mut Vec<Arc<RawArray>>) {
        out.push(raw(self).clone());
    }
}

#[diagnostic::do_not_recommend]
impl<T: Leaf> Input<Scalar<T>> for T {
    fn __arrays(&self, out: &mut Vec<Arc<RawArray>>) {
        Scalar::new(*self).__arrays(out);
    }
}

macro_rules! groups {
    () => {};
    ($($A:ident $H:ident $k:tt)*) => {
        impl<$($A: Arrays),*> Arrays for ($($A,)*) {
            type Owned = ($($A::Owned,)*);
            type Host = ($($A::Host,)*);

            fn __views(&self, out: &mut Vec<View>) {
                $(self.$k.__views(out);)*
            }
            fn __parameters(site: Site) -> Self::Owned {
                ($($A::__parameters(site),)*)
            }
            fn __host(results: &mut Results) -> Self::Host {
                ($($A::__host(results),)*)
            }
        }

        impl<$($A: Param),*> Param for ($($A,)*) {
            type At<'a> = ($($A::At<'a>,)*);

            fn __lend(owned: &Self::Owned) -> Self::At<'_> {
                ($($A::__lend(&owned.$k),)*)
            }
        }

        impl<$($H, $A: Input<$H>),*> Input<($($H,)*)> for ($($A,)*) {
            fn __arrays(&self, out: &mut Vec<Arc<RawArray>>) {
                $(self.$k.__arrays(out);)*
            }
        }
    };
}
prefixes!(groups [] A M 0 B N 1 C O 2 D P 3 E Q 4 F R 5 G S 6 H T 7 I U 8 J V 9 K W 10 L X 11);

macro_rules! functions {
    () => {};
    ($($A:ident $a:ident $k:tt)*) => {
        // The first bound infers the parameters. The second lets them borrow from this function.
        #[allow(unused_parens)]
        impl<Function, R: Arrays, $($A: Param),*> ArrayFn<fn($($A),*) -> R> for Function
        where
            Function: FnOnce($($A),*) -> R + for<'a> FnOnce($($A::At<'a>),*) -> R,
        {
            type In = ($($A::Host),*);
            type Out = R::Host;

            fn __trace(self, site: Site) -> (Vec<View>, Vec<View>) {
                fn apply<R, $($A),*>(f: impl FnOnce($($A),*) -> R, ($($a,)*): ($($A,)*)) -> R {
                    f($($a),*)
                }
                let params = <($($A,)*)>::__parameters(site);
                let results = views(apply(self, <($($A,)*)>::__lend(&params)));
                (views(params), results)
            }
            fn __host(results: &mut Results) -> R::Host {
                R::__host(results)
            }
        }
    };
}
prefixes!(functions [] A a 0 B b 1 C c 2 D d 3 E e 4 F ff 5 G g 6 H h 7);
