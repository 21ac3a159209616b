//! Encodes the rank of an array as a type, `Dim0` to `Dim6`, so that rustc catches mismatched
//! ranks. The traits here relate each rank to its neighbours and to its shape and index types.

use std::fmt::Debug;

use accel_trace::{Handle, Ref};

use super::{Exp, IntoIndex, IntoShape, IntoTarget, Lift, Size};

/// The rank of an array: one of [`Dim0`] to [`Dim6`]. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn copy<T: Elt, D: Dim>(xs: &Acc<T, D>) -> Acc<T, D> {
///     generate(xs.shape(), |index| xs.at(index))
/// }
/// assert_eq!(run(copy(&fill([1, 2], 7)))?.to_vec()?, [7, 7]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a rank", note = "use `Dim0` to `Dim6`")]
pub trait Dim:
    Copy + Debug + Send + Sync + 'static + Broadcast<Self, Out = Self> + Broadcast<Dim0, Out = Self>
{
    /// The number of axes.
    const RANK: usize;
    /// The shape of an [`Array`](crate::lang::Array): `[usize; RANK]`.
    type Extents: Extents<Dim = Self>;
    /// The shape of an [`Acc`](super::Acc): `[Size; RANK]`.
    type Shape: Clone + Debug + AsRef<[Size]> + AsMut<[Size]> + IntoShape<Dim = Self>;
    /// An index in scalar code: `[Exp<i64>; RANK]`.
    type Index: Copy
        + Debug
        + AsRef<[Exp<i64>]>
        + AsMut<[Exp<i64>]>
        + IntoIndex<Self>
        + IntoTarget<Self>
        + Lift;

    #[doc(hidden)]
    fn __shape(extents: &[Ref]) -> Self::Shape;
    #[doc(hidden)]
    fn __index(index: &[Handle]) -> Self::Index;
}

/// A rank of 1 or more. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn squared_norms<D: HasAxis>(xs: &Acc<f32, D>) -> Acc<f32, D::Smaller> {
///     (xs * xs).sum()
/// }
/// assert_eq!(run(squared_norms(&fill([2, 3], 2.0)))?.to_vec()?, [12.0, 12.0]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "this operation needs an array of rank 1 or more, found `{Self}`"
)]
pub trait HasAxis: Dim {
    /// The rank with one axis fewer.
    type Smaller: CanGrow<Larger = Self>;
}

/// A rank below 6. This trait is sealed.
///
/// ```
/// use accel::*;
///
/// fn twice<D: CanGrow>(xs: &Acc<i64, D>) -> Acc<i64, D::Larger> {
///     xs.replicate(0, 2)
/// }
/// assert_eq!(run(twice(&iota(2)))?.to_vec()?, [0, 1, 0, 1]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "this operation adds an axis, so it needs an array of rank 5 or less, found `{Self}`"
)]
pub trait CanGrow: Dim {
    /// The rank with one axis more.
    type Larger: HasAxis<Smaller = Self>;
}

/// Ranks that a whole-array operator can combine: equal ones, or rank 0 with any. This trait is
/// sealed.
///
/// ```
/// # use accel::*;
/// assert_eq!(run(unit(10) * iota(3))?.to_vec()?, [0, 10, 20]);
/// # Ok::<(), Error>(())
/// ```
///
/// ```compile_fail,E0277
/// struct Mine;
/// impl accel::Broadcast<Mine> for accel::Dim1 {
///     type Out = accel::Dim1;
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "cannot combine a `{Self}` array with a `{E}` array",
    note = "only rank 0 broadcasts; work on one row at a time with `amap`, or stretch an array with \
            `broadcast_to` or `replicate`"
)]
pub trait Broadcast<E>: sealed::Rank + sealed::Beside<E> {
    /// The rank of the result.
    type Out: Dim;
}

impl<E: Dim> Broadcast<E> for Dim0 {
    type Out = E;
}

/// The shape of a host array, or an index into one: `[usize; N]`. This trait is sealed.
///
/// ```
/// # use accel::*;
/// let m: Matrix<u8> = Array::from_vec([1, 2], vec![3, 4])?;
/// assert_eq!(m.get([0, 1])?, 4);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the shape of a host array",
    note = "write up to six `usize` in brackets: `[rows, columns]`"
)]
pub trait Extents:
    Copy + Eq + Default + Debug + AsRef<[usize]> + AsMut<[usize]> + sealed::Extents
{
    /// Its rank.
    type Dim: Dim;
}

mod sealed {
    pub trait Rank {}
    /// Keeps other crates from naming a type of their own as `E`.
    pub trait Beside<E> {}
    impl<D: Rank, E: Rank> Beside<E> for D {}
    pub trait Extents {}
}

macro_rules! ranks {
    ($($D:ident $rank:literal)*) => {$(
        #[doc = concat!("Rank ", $rank, ".")]
        ///
        /// ```
        #[doc = concat!("assert_eq!(<accel::", stringify!($D), " as accel::Dim>::RANK, ", $rank, ");")]
        /// ```
        #[derive(Debug, Clone, Copy)]
        pub enum $D {} // Folds, scans and sorts need an axis, which `Dim0` lacks.

        impl sealed::Rank for $D {}
        impl sealed::Extents for [usize; $rank] {}

        impl Extents for [usize; $rank] {
            type Dim = $D;
        }

        impl Dim for $D {
            const RANK: usize = $rank;
            type Extents = [usize; $rank];
            type Shape = [Size; $rank];
            type Index = [Exp<i64>; $rank];

            fn __shape(extents: &[Ref]) -> Self::Shape {
                std::array::from_fn(|axis| Size(extents[axis].clone()))
            }
            fn __index(index: &[Handle]) -> Self::Index {
                std::array::from_fn(|axis| Exp::of(index[axis]))
            }
        }
    )*};
}
ranks!(Dim0 0 Dim1 1 Dim2 2 Dim3 3 Dim4 4 Dim5 5 Dim6 6);

macro_rules! steps {
    ($($Smaller:ident $Larger:ident),*) => {$(
        impl HasAxis for $Larger {
            type Smaller = $Smaller;
        }
        impl CanGrow for $Smaller {
            type Larger = $Larger;
        }
        impl Broadcast<$Larger> for $Larger {
            type Out = $Larger;
        }
        impl Broadcast<Dim0> for $Larger {
            type Out = $Larger;
        }
    )*};
}
steps!(Dim0 Dim1, Dim1 Dim2, Dim2 Dim3, Dim3 Dim4, Dim4 Dim5, Dim5 Dim6);
