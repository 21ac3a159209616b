//! Defines [`Acc`], the typed handle of an array computation, with the methods that read its shape
//! and its elements. An `Acc` wraps an untyped `View` of the traced graph. The array operations are
//! in `array`.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use accel_ir::error::{Error, ErrorKind, Site};
use accel_ir::text::commas;
use accel_ir::{Check, Fault, SizeOp, Type};
use accel_trace::{Handles, Ref, View, scalar};

use super::elt::assemble;
use super::size::combine;
use super::{AnyInt, Array, Dim, Dim0, Elt, ExpOf, IntoExp, IntoIndex, Size, raw};

/// A computation of an array of `T` with rank `D`.
///
/// Building one computes nothing, and never fails or panics: a mistake comes back from `run`, with
/// its line. Cloning is cheap, and what is shared is computed as if once. Every operation is both a
/// function that takes the array last and a method.
///
/// The operators and the maths methods work element by element. Shapes must be equal, or it is
/// [`ErrorKind::Shape`]; constants and arrays of rank 0 broadcast.
///
/// ```
/// use accel::*;
///
/// let xs = use_(Vector::from(vec![3.0f32, 4.0]));
/// let direction = &xs / (&xs * &xs).sum().sqrt();
/// assert_eq!(run(direction)?.to_vec()?, [0.6, 0.8]);
/// # Ok::<(), Error>(())
/// ```
// rustc quotes the declaration below, comment included, when `==` or `<` is applied to an `Acc`.
#[rustfmt::skip]
pub struct Acc<T, D> { // Compare with `.eq(y)` or `.lt(y)`; `run` gives the elements.
    pub(super) view: Arc<View>,
    marker: PhantomData<fn() -> (T, D)>,
}

impl<T, D> Acc<T, D> {
    pub(super) fn of(view: impl Into<Arc<View>>) -> Self {
        Acc { view: view.into(), marker: PhantomData }
    }
}

impl<T, D> Clone for Acc<T, D> {
    fn clone(&self) -> Self {
        Acc::of(self.view.clone())
    }
}

/// Shows the type and the shape, with `?` for an extent that is known only when the program runs.
impl<T, D> fmt::Debug for Acc<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |extent: &Ref| extent.known().map_or("?".to_string(), |own| own.to_string());
        let (rank, shape) = (self.view.shape.len(), commas(self.view.shape.iter().map(show)));
        write!(f, "Acc<{}, Dim{rank}>[{shape}]", std::any::type_name::<T>())
    }
}

/// An operand of an array operation: an [`Acc`] or an [`Array`], by value or by reference. This
/// trait is sealed.
///
/// ```
/// # use accel::*;
/// let weights = Vector::from(vec![5, 7]);
/// assert_eq!(run(zip(&weights, iota(2)))?.to_vec()?, [(5, 0), (7, 1)]);
/// # Ok::<(), Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "expected an array like `Acc<{T}, {D}>`, found `{Self}`",
    note = "make an array with `Vector::from(vec)` or `Array::from_vec(shape, vec)`, or of a scalar \
            with `unit`",
    note = "change its elements with `.cast()`, and add an axis with `.replicate(axis, n)`"
)]
pub trait IntoAcc<T, D> {
    #[doc(hidden)]
    fn __view(self) -> Arc<View>;
}

#[diagnostic::do_not_recommend]
impl<T, D> IntoAcc<T, D> for Acc<T, D> {
    fn __view(self) -> Arc<View> {
        self.view
    }
}

#[diagnostic::do_not_recommend]
impl<T, D> IntoAcc<T, D> for &Acc<T, D> {
    fn __view(self) -> Arc<View> {
        self.view.clone()
    }
}

#[diagnostic::do_not_recommend]
impl<T, D> IntoAcc<T, D> for Array<T, D> {
    fn __view(self) -> Arc<View> {
        (&self).__view()
    }
}

#[diagnostic::do_not_recommend]
impl<T, D> IntoAcc<T, D> for &Array<T, D> {
    fn __view(self) -> Arc<View> {
        Arc::new(View::of(raw(self)))
    }
}

#[diagnostic::do_not_recommend]
impl<T> IntoExp<T> for Acc<T, Dim0> {
    fn __push(self, out: &mut Handles) {
        out.extend(self.view.read(&[]));
    }
}

#[diagnostic::do_not_recommend]
impl<T> IntoExp<T> for &Acc<T, Dim0> {
    fn __push(self, out: &mut Handles) {
        out.extend(self.view.read(&[]));
    }
}

/// Checks that an array of `rank` has `axis`.
pub(super) fn require_axis(site: Site, axis: usize, rank: usize) -> Result<(), Error> {
    if axis < rank {
        return Ok(());
    }
    Err(site.blame(ErrorKind::Shape, format!("an array of rank {rank} has no axis {axis}")))
}

/// The number of elements of a shape.
pub(super) fn count(site: Site, shape: &[Ref]) -> Size {
    let extents = shape.iter().cloned().map(Size);
    let product = extents.reduce(|product, extent| combine(site, SizeOp::Mul, product, extent));
    product.unwrap_or_else(|| Size(Ref::constant(1)))
}

// A `len` that is a `Size` has no `is_empty` that could give a `bool`.
#[allow(clippy::len_without_is_empty)]
impl<T: Elt, D: Dim> Acc<T, D> {
    /// The extents, outermost first. Asking for them does not compute the elements.
    ///
    /// ```
    /// # use accel::*;
    /// let [rows, columns] = fill([2, 3], 0.0).shape();
    /// assert_eq!(run(fill([columns, rows], 0.0))?.shape(), [3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn shape(&self) -> D::Shape {
        D::__shape(&self.view.shape)
    }

    /// The number of elements.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(fill([2, 3], 0.0).len()))?.item()?, 6);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn len(&self) -> Size {
        count(Site::here("len"), &self.view.shape)
    }

    /// The extent of one axis.
    ///
    /// # Errors
    /// [`ErrorKind::Shape`] if there is no such axis.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(unit(fill([2, 3], 0.0).extent(1)))?.item()?, 3);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn extent(&self, axis: usize) -> Size {
        let found = require_axis(Site::here("extent"), axis, D::RANK);
        Size(found.map_or_else(Ref::poison, |()| self.view.shape[axis].clone()))
    }

    /// The element at `index`, in scalar code.
    ///
    /// The array must not depend on the parameters of the closure that reads it.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfBounds`] if the read is reached with an index outside the shape. The check
    /// is made on the GPU too, unless the compiler proves that it passes.
    ///
    /// ```
    /// # use accel::*;
    /// let squares = iota(4).map(|i| i * i);
    /// assert_eq!(run(iota(2).map(|i| squares.at([i + 2])))?.to_vec()?, [4, 9]);
    /// assert!(run(iota(3).map(|i| squares.at([i + 2]))).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn at(&self, index: impl IntoIndex<D>) -> ExpOf<T> {
        assemble::<T>(&self.view.read_checked(Site::here("`at`"), &index.__index()))
    }

    /// The element at `position` in row-major order, in scalar code.
    ///
    /// # Errors
    /// As for [`at`](Self::at).
    ///
    /// ```
    /// # use accel::*;
    /// let m = generate([2, 3], |[i, j]| 10 * i + j);
    /// assert_eq!(run(unit(m.at_linear(4)))?.item()?, 11);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn at_linear(&self, position: impl AnyInt) -> ExpOf<T> {
        let position = position.__int();
        let check = Check::new(Fault::Position(position.ty()), Site::here("at_linear"));
        let (position, count) = (position.cast(Type::I64), self.len().get().handle);
        let is_fine = scalar::in_bounds(&[position], &[count]);
        let read = || self.view.read(&scalar::index_at(position, &self.view.extents()));
        assemble::<T>(&scalar::checked(check, is_fine, &[position, count], read))
    }
}

impl<T: Elt> Acc<T, Dim0> {
    /// The one element, in scalar code.
    ///
    /// ```
    /// # use accel::*;
    /// let total = iota(4).sum();
    /// assert_eq!(run(iota(2).map(|i| total.the() - i))?.to_vec()?, [6, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn the(&self) -> ExpOf<T> {
        assemble::<T>(&self.view.read(&[]))
    }
}
