//! The traits that say which Rust values may be written as a shape, an index, a stencil offset or a
//! shift count. Each is implemented for arrays and tuples of up to six items.

use accel_ir::error::Site;
use accel_ir::{Rule, Type};
use accel_trace::{Handle, Handles, Ref, scalar};

use super::elt::flatten;
use super::{Acc, Dim, Dim0, Dim1, Dim2, Dim3, Dim4, Dim5, Dim6, Exp, Int, IntoSize, Size};

/// The shape of an array computation: an array or a tuple of [sizes](IntoSize), outermost first.
/// This trait is sealed.
///
/// ```
/// # use accel::*;
/// let n = iota(2).len();
/// assert_eq!(run(fill((&n + 1, 4), 0u8))?.shape(), [3, 4]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a shape",
    note = "write `[n]` or `[h, w]`, or `(&n, 3)` to mix `Size` and `usize`"
)]
pub trait IntoShape {
    /// Its rank.
    type Dim: Dim;

    #[doc(hidden)]
    fn __extents(self, site: Site) -> Vec<Ref>;
}

/// The extents of `shape`, with a check that none is negative and that their product does not
/// overflow.
pub(super) fn checked_shape(site: Site, shape: impl IntoShape) -> Vec<Ref> {
    Ref::require(site, Rule::Shape, shape.__extents(site))
}

/// An index into an array of rank `D`: an array or a tuple of [integers](AnyInt). This trait is
/// sealed.
///
/// ```
/// # use accel::*;
/// let m = iota(6).reshape([2, 3]);
/// assert_eq!(run(generate([2], |[i]| m.at((i, 2)) - m.at([i, i])))?.to_vec()?, [2, 1]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an index into a `{D}` array",
    note = "write one `Exp<i64>` per axis: `[i]` or `[i, j]`, or `(i, 0)` to mix in constants"
)]
pub trait IntoIndex<D> {
    #[doc(hidden)]
    fn __index(self) -> Handles;
}

/// Where `permute` sends an element: an [index](IntoIndex), or an `Exp<Option<[i64; N]>>`, whose
/// `None` drops the element. This trait is sealed.
///
/// ```
/// # use accel::*;
/// let odd = permute(|a, b| a + b, fill([1], 0), |_, x| (x % 2).eq(1).then_some([0i64]), iota(6));
/// assert_eq!(run(odd)?.to_vec()?, [9]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a place in a `{D}` array",
    note = "write one integer per axis, as in `[i, j]`, or `keep.then_some([i, j])` with `Exp<i64>`s \
            to drop some elements"
)]
pub trait IntoTarget<D> {
    /// Whether the element is sent anywhere, and the index that it is sent to.
    #[doc(hidden)]
    fn __target(self) -> (Handle, Handles);
}

/// A constant offset in a stencil: an `i32` for each axis, in an array or a tuple. This trait is
/// sealed.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(3).stencil(|w| w.at([1]) - w.at((-1,)), Boundary::Clamp))?.to_vec()?, [1, 2, 1]);
/// # Ok::<(), Error>(())
/// ```
///
/// ```compile_fail,E0053
/// struct Left;
/// impl accel::Offset<accel::Dim1> for Left {
///     fn __offset(self) -> Vec<i32> {
///         vec![-1]
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an offset in a `{D}` stencil",
    note = "write one constant `i32` per axis, as in `[-1, 0]`; for a computed place, use `at` on the \
            array with `window.index()`"
)]
pub trait Offset<D> {
    #[doc(hidden)]
    fn __offset(self) -> Shifts;
}

/// The offset along each axis. No other crate can name this type, which seals [`Offset`].
#[derive(Debug)]
pub struct Shifts(pub(super) Vec<i32>);

/// An index or a shift count: an integer of any width, as a constant, an [`Exp`], a [`Size`] or an
/// array of rank 0. This trait is sealed.
///
/// ```
/// # use accel::*;
/// let (xs, at) = (iota(8), unit(3u8));
/// assert_eq!(run(unit(xs.at([&at]) << 2usize))?.item()?, 12);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer",
    note = "an index or a shift count is an integer of any width; convert with `.cast::<i64>()`"
)]
pub trait AnyInt {
    /// Its value, as a coordinate.
    #[doc(hidden)]
    fn __int(self) -> Handle;
}

#[diagnostic::do_not_recommend]
impl<T: Int> AnyInt for T {
    fn __int(self) -> Handle {
        Handle::Const(T::__TYPE, self.__to_bits() as u64).coordinate()
    }
}

#[diagnostic::do_not_recommend]
impl AnyInt for usize {
    fn __int(self) -> Handle {
        Handle::Const(Type::U64, self as u64)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Int> AnyInt for Exp<T> {
    fn __int(self) -> Handle {
        self.handle.coordinate()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Int> AnyInt for Acc<T, Dim0> {
    fn __int(self) -> Handle {
        self.the().__int()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Int> AnyInt for &Acc<T, Dim0> {
    fn __int(self) -> Handle {
        self.the().__int()
    }
}

#[diagnostic::do_not_recommend]
impl AnyInt for Size {
    fn __int(self) -> Handle {
        self.get().handle
    }
}

#[diagnostic::do_not_recommend]
impl AnyInt for &Size {
    fn __int(self) -> Handle {
        self.get().handle
    }
}

macro_rules! shapes {
    ($($D:ident $rank:literal ($($A:ident $k:tt)*))*) => {$(
        #[diagnostic::do_not_recommend]
        impl<S: IntoSize> IntoShape for [S; $rank] {
            type Dim = $D;

            fn __extents(self, site: Site) -> Vec<Ref> {
                self.into_iter().map(|extent| extent.__size(site)).collect()
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($A: IntoSize),*> IntoShape for ($($A,)*) {
            type Dim = $D;

            fn __extents(self, _site: Site) -> Vec<Ref> {
                vec![$(self.$k.__size(_site)),*]
            }
        }

        #[diagnostic::do_not_recommend]
        impl<I: AnyInt> IntoIndex<$D> for [I; $rank] {
            fn __index(self) -> Handles {
                self.into_iter().map(I::__int).collect()
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($A: AnyInt),*> IntoIndex<$D> for ($($A,)*) {
            fn __index(self) -> Handles {
                Handles::from_slice(&[$(self.$k.__int()),*])
            }
        }

        #[diagnostic::do_not_recommend]
        impl<I: AnyInt> IntoTarget<$D> for [I; $rank] {
            fn __target(self) -> (Handle, Handles) {
                (scalar::boolean(true), IntoIndex::<$D>::__index(self))
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($A: AnyInt),*> IntoTarget<$D> for ($($A,)*) {
            fn __target(self) -> (Handle, Handles) {
                (scalar::boolean(true), IntoIndex::<$D>::__index(self))
            }
        }

        #[diagnostic::do_not_recommend]
        impl IntoTarget<$D> for Exp<Option<[i64; $rank]>> {
            fn __target(self) -> (Handle, Handles) {
                let mut index = flatten(self);
                (index.remove(0), index)
            }
        }

        #[diagnostic::do_not_recommend]
        impl Offset<$D> for [i32; $rank] {
            fn __offset(self) -> Shifts {
                Shifts(self.to_vec())
            }
        }

        #[diagnostic::do_not_recommend]
        impl<$($A: Into<i32>),*> Offset<$D> for ($($A,)*) {
            fn __offset(self) -> Shifts {
                Shifts(vec![$(self.$k.into()),*])
            }
        }
    )*};
}

shapes! {
    Dim0 0 ()
    Dim1 1 (A 0)
    Dim2 2 (A 0 B 1)
    Dim3 3 (A 0 B 1 C 2)
    Dim4 4 (A 0 B 1 C 2 E 3)
    Dim5 5 (A 0 B 1 C 2 E 3 F 4)
    Dim6 6 (A 0 B 1 C 2 E 3 F 4 G 5)
}
