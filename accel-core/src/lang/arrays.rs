//! Defines [`Arrays`], the trait for groups of arrays such as the results of a run or the state of
//! a loop.
//!
//! A group is flattened to a list of untyped views, in field order. Its type determines its
//! structure, except for the lengths of its `Vec`s, which are kept beside the list.

use std::collections::VecDeque;
use std::sync::Arc;

use accel_ir::Type;
use accel_runtime::exec::{Destination, Inputs, Lengths, Results};
use accel_trace::View;

use super::elt::{prefixes, types};
use super::{Acc, Array, Dim, Elt, Later, Now, Timing, Variant, from_raw, raw};

/// A group of computations without its Rust types.
#[derive(Debug, Clone, Default)]
pub struct Views {
    /// Its arrays, in order.
    pub items: VecDeque<View>,
    /// The lengths of the group's `Vec`s, which its type does not give.
    pub lengths: Lengths,
    /// The computations that go to files, with their positions in `items`. Only a run may take
    /// them, so `items` holds a poisoned view at each of those positions.
    pub(crate) saved: Vec<(usize, View, Arc<dyn Destination>)>,
}

/// The results of a run that go to files, by position.
pub type Files = Vec<(usize, Arc<dyn Destination>)>;

impl Views {
    /// A group of which nothing goes to a file.
    pub fn new(items: VecDeque<View>, lengths: Lengths) -> Self {
        Views { items, lengths, saved: Vec::new() }
    }

    /// Takes its computations as the results of a run.
    pub fn take_outputs(&mut self) -> (Vec<View>, Files) {
        let (mut outputs, mut files) = (Vec::from(std::mem::take(&mut self.items)), Files::new());
        for (position, view, file) in self.saved.drain(..) {
            outputs[position] = view;
            files.push((position, file));
        }
        (outputs, files)
    }
}

/// Supplies the views and the `Vec` lengths from which a typed group is built.
pub struct Source<'a> {
    lengths: Lengths,
    /// Returns the next view, given its rank and its column types.
    next: &'a mut dyn FnMut(usize, &[Type]) -> View,
    /// If present, gains the variants in the elements of each array.
    variants: Option<Vec<Vec<Variant>>>,
}

impl std::fmt::Debug for Source<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

/// A group of computations: an [`Acc`], or a tuple, array, `Vec` or `#[derive(Arrays)]` struct of
/// groups, or a reference to one. Only that derive may implement this trait.
///
/// It is what `run` takes and what loops carry. Arrays that are run together share their work.
///
/// ```
/// use accel::*;
///
/// #[derive(Arrays)]
/// struct Moments {
///     first: Acc<i64, Dim0>,
///     second: Acc<i64, Dim0>,
/// }
///
/// let xs = iota(4);
/// let MomentsHost { first, second } = run(Moments { first: xs.sum(), second: (&xs * &xs).sum() })?;
/// assert_eq!((first.item()?, second.item()?), (6, 14));
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an array computation",
    note = "expected an `Acc`, or a tuple, `Vec` or `#[derive(Arrays)]` struct of them; make one from \
            an `Array` with `use_`, or from a scalar with `unit`"
)]
pub trait Arrays {
    /// The same group with no references.
    type Owned: Arrays<Owned = Self::Owned, Host = Self::Host> + 'static;
    /// See [`HostOf`].
    type Host: Clone;
    #[doc(hidden)]
    type __Timing: Timing;

    #[doc(hidden)]
    fn __views(&self, out: &mut Views);
    #[doc(hidden)]
    fn __owned(source: &mut Source<'_>) -> Self::Owned;
    #[doc(hidden)]
    fn __inputs(host: &Self::Host, out: &mut Inputs);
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

/// The computations of a group, after any assertions that guard nothing yet.
pub fn views(arrays: impl Arrays) -> Views {
    let mut views = unguarded_views(arrays);
    accel_trace::effects::guard_arrays(&mut views.items);
    views
}

/// The very computations of a group.
pub(super) fn unguarded_views(arrays: impl Arrays) -> Views {
    let mut views = Views::default();
    arrays.__views(&mut views);
    views
}

/// A group whose `Vec`s have `lengths`, and whose computations come from `next`.
pub(super) fn build<A: Arrays>(
    lengths: Lengths,
    mut next: impl FnMut(usize, &[Type]) -> View,
) -> A::Owned {
    A::__owned(&mut Source { lengths, next: &mut next, variants: None })
}

/// For each array of a group whose `Vec`s have `lengths`, the variants in its elements.
pub(super) fn variants<A: Arrays>(lengths: &Lengths) -> Vec<Vec<Variant>> {
    let next = &mut |_, _: &[Type]| View { shape: Vec::new(), columns: Vec::new() };
    let mut source = Source { lengths: lengths.clone(), next, variants: Some(Vec::new()) };
    A::__owned(&mut source);
    source.variants.unwrap_or_default()
}

/// The inverse of [`views`].
pub(super) fn typed<A: Arrays>(Views { mut items, lengths, .. }: Views) -> A::Owned {
    build::<A>(lengths, |_, _| items.pop_front().expect("a group has all its arrays"))
}

/// Clones a group, whether or not its type is `Clone`.
pub fn copy<A: Arrays>(arrays: &A) -> A::Owned {
    typed::<A>(views(arrays))
}

#[diagnostic::do_not_recommend]
impl<T: Elt, D: Dim> Arrays for Acc<T, D> {
    type Owned = Self;
    type Host = Array<T, D>;
    type __Timing = Now;

    fn __views(&self, out: &mut Views) {
        out.items.push_back(View::clone(&self.view));
    }
    fn __owned(source: &mut Source<'_>) -> Self {
        if let Some(all) = &mut source.variants {
            let mut own = Vec::new();
            T::__variants(0, &mut own);
            all.push(own);
        }
        Acc::of((source.next)(D::RANK, &types::<T>()))
    }
    fn __inputs(host: &Array<T, D>, out: &mut Inputs) {
        out.items.push(raw(host).clone());
    }
    fn __host(results: &mut Results) -> Array<T, D> {
        from_raw(results.items.pop_front().expect("each computation has a result"))
    }
}

#[diagnostic::do_not_recommend]
impl<A: Arrays> Arrays for &A {
    type Owned = A::Owned;
    type Host = A::Host;
    type __Timing = A::__Timing;

    fn __views(&self, out: &mut Views) {
        A::__views(self, out);
    }
    fn __owned(source: &mut Source<'_>) -> A::Owned {
        A::__owned(source)
    }
    fn __inputs(host: &A::Host, out: &mut Inputs) {
        A::__inputs(host, out);
    }
    fn __host(results: &mut Results) -> A::Host {
        A::__host(results)
    }
}

#[diagnostic::do_not_recommend]
impl<A: Arrays> Arrays for Vec<A> {
    type Owned = Vec<A::Owned>;
    type Host = Vec<A::Host>;
    type __Timing = Later;

    fn __views(&self, out: &mut Views) {
        out.lengths.push_back(self.len());
        self.iter().for_each(|item| item.__views(out));
    }
    fn __owned(source: &mut Source<'_>) -> Self::Owned {
        (0..source.lengths.pop_front().unwrap_or(0)).map(|_| A::__owned(source)).collect()
    }
    fn __inputs(host: &Self::Host, out: &mut Inputs) {
        out.lengths.push_back(host.len());
        host.iter().for_each(|item| A::__inputs(item, out));
    }
    fn __host(results: &mut Results) -> Self::Host {
        (0..results.lengths.pop_front().unwrap_or(0)).map(|_| A::__host(results)).collect()
    }
}

#[diagnostic::do_not_recommend]
impl<A: Arrays, const N: usize> Arrays for [A; N] {
    type Owned = [A::Owned; N];
    type Host = [A::Host; N];
    type __Timing = A::__Timing;

    fn __views(&self, out: &mut Views) {
        self.iter().for_each(|item| item.__views(out));
    }
    fn __owned(source: &mut Source<'_>) -> Self::Owned {
        std::array::from_fn(|_| A::__owned(source))
    }
    fn __inputs(host: &Self::Host, out: &mut Inputs) {
        host.iter().for_each(|item| A::__inputs(item, out));
    }
    fn __host(results: &mut Results) -> Self::Host {
        std::array::from_fn(|_| A::__host(results))
    }
}

macro_rules! tuples {
    (@timing) => { Now };
    (@timing $A:ident $($Rest:ident)*) => { <$A::__Timing as Timing>::Or<tuples!(@timing $($Rest)*)> };
    () => {};
    ($($A:ident $_H:ident $k:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($A: Arrays),*> Arrays for ($($A,)*) {
            type Owned = ($($A::Owned,)*);
            type Host = ($($A::Host,)*);
            type __Timing = tuples!(@timing $($A)*);

            fn __views(&self, out: &mut Views) {
                $(self.$k.__views(out);)*
            }
            fn __owned(source: &mut Source<'_>) -> Self::Owned {
                ($($A::__owned(source),)*)
            }
            fn __inputs(host: &Self::Host, out: &mut Inputs) {
                $($A::__inputs(&host.$k, out);)*
            }
            fn __host(results: &mut Results) -> Self::Host {
                ($($A::__host(results),)*)
            }
        }
    };
}
prefixes!(tuples [] A M 0 B N 1 C O 2 D P 3 E Q 4 F R 5 G S 6 H T 7 I U 8 J V 9 K W 10 L X 11);
