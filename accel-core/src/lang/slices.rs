//! Defines the groups of arrays that can lose or gain a first axis, as `amap` and `ascan` need.

use super::elt::prefixes;
use super::{Acc, Arrays, CanGrow, Elt, HasAxis, Views};

/// A group whose arrays all have a first axis: an [`Acc`] of rank 1 or more, or a tuple, array or
/// `Vec` of such groups, or a reference to one. This trait is sealed.
///
/// ```
/// # use accel::*;
/// let (rows, scales) = (fill([2, 2], 1i64), iota(2));
/// assert_eq!(run(amap(|(row, scale)| row * scale, (rows, &scales)))?.to_vec()?, [0, 0, 1, 1]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be taken apart along a first axis",
    note = "expected an `Acc` of rank 1 or more, or a tuple, array or `Vec` of them; make one from an \
            `Array` with `use_`",
    note = "a derived struct has fixed ranks, so pass its fields as a tuple; the closure can capture \
            what is the same for all slices"
)]
pub trait Sliceable: Arrays + sealed::Group {
    /// The same group, with one axis fewer in each array.
    type Slice: Arrays<Owned = Self::Slice>;
}

/// A group whose arrays can all gain a first axis: an [`Acc`] of rank 5 or less, or a tuple, array
/// or `Vec` of such groups, or a reference to one. The `()` of an [`ascan`](super::array::ascan)
/// without outputs is one too. This trait is sealed.
///
/// ```
/// # use accel::*;
/// let (lows, highs) = run(fill([2, 3], 7).amap(|row| (row.minimum(), row.maximum())))?;
/// assert_eq!((lows.len(), highs.len()), (2, 2));
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stacked along a new first axis",
    note = "expected an `Acc` of rank 5 or less, or a tuple, array or `Vec` of them; make one from a \
            scalar with `unit`",
    note = "a derived struct has fixed ranks, so return its fields as a tuple"
)]
pub trait Stackable: sealed::Group {
    /// The same group, with one axis more in each array.
    type Stacked;

    #[doc(hidden)]
    fn __outputs(&self, out: &mut Views);
    #[doc(hidden)]
    fn __stacked(views: &mut Views) -> Self::Stacked;
}

mod sealed {
    pub trait Group {}
}

impl<T, D> sealed::Group for Acc<T, D> {}
impl<A> sealed::Group for &A {}
impl<A> sealed::Group for Vec<A> {}
impl<A, const N: usize> sealed::Group for [A; N] {}
impl sealed::Group for () {}

#[diagnostic::do_not_recommend]
impl<T: Elt, D: HasAxis> Sliceable for Acc<T, D> {
    type Slice = Acc<T, D::Smaller>;
}

#[diagnostic::do_not_recommend]
impl<A: Sliceable> Sliceable for &A {
    type Slice = A::Slice;
}

#[diagnostic::do_not_recommend]
impl<A: Sliceable> Sliceable for Vec<A> {
    type Slice = Vec<A::Slice>;
}

#[diagnostic::do_not_recommend]
impl<A: Sliceable, const N: usize> Sliceable for [A; N] {
    type Slice = [A::Slice; N];
}

#[diagnostic::do_not_recommend]
impl<T: Elt, D: CanGrow> Stackable for Acc<T, D> {
    type Stacked = Acc<T, D::Larger>;

    fn __outputs(&self, out: &mut Views) {
        self.__views(out);
    }
    fn __stacked(views: &mut Views) -> Self::Stacked {
        Acc::of(views.items.pop_front().expect("each output is stacked"))
    }
}

#[diagnostic::do_not_recommend]
impl Stackable for () {
    type Stacked = ();

    fn __outputs(&self, _: &mut Views) {}
    fn __stacked(_: &mut Views) {}
}

#[diagnostic::do_not_recommend]
impl<A: Stackable> Stackable for &A {
    type Stacked = A::Stacked;

    fn __outputs(&self, out: &mut Views) {
        A::__outputs(self, out);
    }
    fn __stacked(views: &mut Views) -> A::Stacked {
        A::__stacked(views)
    }
}

#[diagnostic::do_not_recommend]
impl<A: Stackable> Stackable for Vec<A> {
    type Stacked = Vec<A::Stacked>;

    fn __outputs(&self, out: &mut Views) {
        out.lengths.push_back(self.len());
        self.iter().for_each(|item| item.__outputs(out));
    }
    fn __stacked(views: &mut Views) -> Self::Stacked {
        (0..views.lengths.pop_front().unwrap_or(0)).map(|_| A::__stacked(views)).collect()
    }
}

#[diagnostic::do_not_recommend]
impl<A: Stackable, const N: usize> Stackable for [A; N] {
    type Stacked = [A::Stacked; N];

    fn __outputs(&self, out: &mut Views) {
        self.iter().for_each(|item| item.__outputs(out));
    }
    fn __stacked(views: &mut Views) -> Self::Stacked {
        std::array::from_fn(|_| A::__stacked(views))
    }
}

macro_rules! tuples {
    () => {};
    ($($A:ident $_H:ident $k:tt)*) => {
        impl<$($A),*> sealed::Group for ($($A,)*) {}

        #[diagnostic::do_not_recommend]
        impl<$($A: Sliceable),*> Sliceable for ($($A,)*) {
            type Slice = ($($A::Slice,)*);
        }

        #[diagnostic::do_not_recommend]
        impl<$($A: Stackable),*> Stackable for ($($A,)*) {
            type Stacked = ($($A::Stacked,)*);

            fn __outputs(&self, out: &mut Views) {
                $(self.$k.__outputs(out);)*
            }
            fn __stacked(views: &mut Views) -> Self::Stacked {
                ($($A::__stacked(views),)*)
            }
        }
    };
}
prefixes!(tuples [] A M 0 B N 1 C O 2 D P 3 E Q 4 F R 5 G S 6 H T 7 I U 8 J V 9 K W 10 L X 11);
