//! Conversions to and from the arrays of `ndarray`.
//!
//! `ndarray::Ix2` is `ndarray::Dim<[usize; 2]>`, and `[usize; 2]` is the `Extents` of `Dim2`. So
//! the signatures here can match the ranks of the two crates without a trait for that purpose.

use accel_ir::error::{ErrorKind, Result, Site};
use accel_runtime::array::try_with_capacity;
use ndarray::{ArrayBase, ArrayView, Data, Dimension, IxDyn};

use super::fortran;
use crate::lang::{Array, Dim, Elt, Extents, Prim};

impl<T: Elt, D: Dim> Array<T, D> {
    /// The elements of an array or a view of `ndarray`, in any layout. Needs the feature `ndarray`.
    ///
    /// An owned array of primitives in standard layout gives up its allocation, unless it was sliced
    /// to less than half of that. Anything else is copied. To keep an array, pass its `view()`.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfMemory`] if the host has no room for the copy.
    ///
    /// ```
    /// # use accel::*;
    /// let m = ndarray::array![[1, 2, 3], [4, 5, 6]];
    /// assert_eq!(Array::from_ndarray(m.t())?.to_vec()?, [1, 4, 2, 5, 3, 6]);
    ///
    /// let address = m.as_ptr();
    /// assert_eq!(Array::from_ndarray(m)?.as_slice()?.as_ptr(), address);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn from_ndarray<S, E>(array: ArrayBase<S, ndarray::Dim<E>>) -> Result<Self>
    where
        S: Data<Elem = T>,
        E: Extents<Dim = D>,
        ndarray::Dim<E>: Dimension,
    {
        Self::adopt(Site::here("from_ndarray"), array)
    }

    /// As [`from_ndarray`](Self::from_ndarray), for an `ArrayD` or any other whose rank is known
    /// only at run time. Needs the feature `ndarray`.
    ///
    /// # Errors
    /// [`ErrorKind::Shape`] if its rank is not `D`, and [`ErrorKind::OutOfMemory`] if the host has no
    /// room for the copy.
    ///
    /// ```
    /// # use accel::*;
    /// let any = ndarray::ArrayD::<f32>::zeros(vec![2, 3]);
    /// assert!(Vector::from_ndarray_dyn(any.view()).is_err());
    /// assert_eq!(Matrix::from_ndarray_dyn(any)?.shape(), [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn from_ndarray_dyn<S: Data<Elem = T>>(array: ArrayBase<S, IxDyn>) -> Result<Self> {
        Self::adopt(Site::here("from_ndarray_dyn"), array)
    }

    fn adopt<S: Data<Elem = T>, I: Dimension>(site: Site, array: ArrayBase<S, I>) -> Result<Self> {
        let (given, mut shape) = (array.shape(), D::Extents::default());
        if given.len() != D::RANK {
            let what = format!("shape {given:?} has rank {}, not {},", given.len(), D::RANK);
            return Err(site.blame(ErrorKind::Shape, what));
        }
        shape.as_mut().copy_from_slice(given);
        let items = match array.try_into_owned_nocopy() {
            Ok(owned) if owned.is_standard_layout() => take_elements(owned),
            Ok(owned) => copy_elements(owned.view()),
            Err(borrowed) => copy_elements(borrowed.view()),
        };
        items.and_then(|items| Self::from_vec(shape, items)).map_err(|error| site.claim(error))
    }

    /// The elements as an owned array of `ndarray` with the same rank, in standard layout. Needs the
    /// feature `ndarray`.
    ///
    /// As with [`into_vec`](Self::into_vec), nothing is copied if the elements are primitive and
    /// nothing else shares them. To keep the array, convert a clone.
    ///
    /// # Errors
    /// If the download fails, or the host has no room for the copy.
    ///
    /// ```
    /// # use accel::*;
    /// let m: ndarray::Array2<i64> = run(iota(4).reshape([2, 2]))?.into_ndarray()?;
    /// assert_eq!(m, ndarray::array![[0, 1], [2, 3]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn into_ndarray(self) -> Result<ndarray::Array<T, ndarray::Dim<D::Extents>>>
    where
        ndarray::Dim<D::Extents>: Dimension,
    {
        let (site, shape) = (Site::here("into_ndarray"), self.shape());
        let items = self.into_vec().map_err(|error| site.claim(error))?;
        ndarray::Array::from_shape_vec(dimension(shape), items).map_err(|_| too_large(site, shape))
    }
}

impl<T: Prim, D: Dim> Array<T, D> {
    /// The elements as a view of `ndarray` with the same rank, without a copy. Needs the feature
    /// `ndarray`.
    ///
    /// # Errors
    /// If the download fails.
    ///
    /// ```
    /// # use accel::*;
    /// let m = run(iota(4).reshape([2, 2]))?;
    /// assert_eq!(m.as_ndarray()?.column(1), ndarray::array![1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn as_ndarray(&self) -> Result<ArrayView<'_, T, ndarray::Dim<D::Extents>>>
    where
        ndarray::Dim<D::Extents>: Dimension,
    {
        let (site, shape) = (Site::here("as_ndarray"), self.shape());
        let items = self.as_slice().map_err(|error| site.claim(error))?;
        ArrayView::from_shape(dimension(shape), items).map_err(|_| too_large(site, shape))
    }
}

/// Takes the elements of an owned array in standard layout, reusing its allocation if that is
/// worthwhile. After slicing, the allocation may hold other elements before and after them.
fn take_elements<T: Copy, I: Dimension>(array: ndarray::Array<T, I>) -> Result<Vec<T>> {
    let len = array.len();
    let (mut items, offset) = array.into_raw_vec_and_offset();
    let start = offset.unwrap_or(0);
    if len < items.len().div_ceil(2) {
        // A small slice must not keep a large allocation alive.
        let mut copy = try_with_capacity(len)?;
        copy.extend_from_slice(&items[start..start + len]);
        return Ok(copy);
    }
    items.truncate(start + len);
    items.drain(..start);
    Ok(items)
}

fn copy_elements<T: Copy, I: Dimension>(view: ArrayView<'_, T, I>) -> Result<Vec<T>> {
    if fortran::differs(view.shape())
        && let Some(items) = view.t().to_slice()
    {
        return fortran::to_row_major(items, view.shape());
    }
    let mut items = try_with_capacity(view.len())?;
    match view.to_slice() {
        Some(all) => items.extend_from_slice(all),
        // `ndarray` runs this as a loop over rows, which `extend` would not.
        None => view.iter().for_each(|&item| items.push(item)),
    }
    Ok(items)
}

fn dimension<E: Extents>(shape: E) -> ndarray::Dim<E>
where
    ndarray::Dim<E>: Dimension,
{
    let mut dimension = ndarray::Dim::<E>::default();
    shape.as_ref().iter().enumerate().for_each(|(axis, &extent)| dimension[axis] = extent);
    dimension
}

/// `ndarray` counts in `isize`, which may be narrower than accel's `i64`.
fn too_large(site: Site, shape: impl Extents) -> accel_ir::error::Error {
    site.blame(ErrorKind::Limit, format!("shape {shape:?} is too large for ndarray"))
}
