//! Defines [`Array`], the typed handle of an array that holds data.
//!
//! An `Array` wraps the runtime's `RawArray`, which has a column for each primitive field. The
//! columns may be on the host, on a device or in a file, and reading an element brings them to the
//! host.

mod layout;
mod print;
mod rows;

use std::marker::PhantomData;
use std::sync::Arc;

use accel_ir::element_count;
use accel_ir::error::{ErrorKind, Result, Site};
use accel_runtime::array::{Column, Host, Items, RawArray, try_with_capacity};
pub(super) use layout::element;
pub use rows::{RowReader, RowWriter};

use crate::lang::{Dim, Dim0, Dim1, Dim2, Elt, Extents, Prim};

/// An immutable, dense, row-major array of `T` with rank `D`.
///
/// Cloning is cheap, and shares the data. A result stays on the device that computed it until it is
/// read, which downloads it once; an input is uploaded once, however often it is used. Reading
/// returns a [`Result`] because the download can fail.
///
/// ```
/// use accel::*;
///
/// let m = Matrix::from_vec([2, 3], vec![1, 2, 3, 4, 5, 6])?;
/// assert_eq!(run(sum(&m))?.to_vec()?, [6, 15]);
/// # Ok::<(), Error>(())
/// ```
pub struct Array<T, D>(Arc<RawArray>, PhantomData<fn() -> (T, D)>);

/// An array of rank 0, which has one element.
pub type Scalar<T> = Array<T, Dim0>;
/// An array of rank 1.
pub type Vector<T> = Array<T, Dim1>;
/// An array of rank 2.
pub type Matrix<T> = Array<T, Dim2>;

/// The untyped array inside.
pub fn raw<T, D>(array: &Array<T, D>) -> &Arc<RawArray> {
    &array.0
}

/// A typed array. `raw` must have the columns of `T` and the rank `D`.
pub fn from_raw<T, D>(raw: RawArray) -> Array<T, D> {
    Array(Arc::new(raw), PhantomData)
}

impl<T, D> Clone for Array<T, D> {
    fn clone(&self) -> Self {
        Array(self.0.clone(), PhantomData)
    }
}

fn count(site: Site, shape: &[usize]) -> Result<usize> {
    let extents: Vec<i64> = shape.iter().map(|&extent| extent as i64).collect();
    let count = element_count(&extents).and_then(|count| usize::try_from(count).ok());
    count.ok_or_else(|| {
        site.blame(ErrorKind::Limit, format!("shape {shape:?} has too many elements"))
    })
}

fn require_count(site: Site, shape: &[usize], given: usize) -> Result<()> {
    match count(site, shape)? {
        wanted if wanted == given => Ok(()),
        wanted => {
            let what = format!("shape {shape:?} holds {wanted} elements, not {given},");
            Err(site.blame(ErrorKind::Shape, what))
        }
    }
}

impl<T: Elt, D: Dim> Array<T, D> {
    fn with_shape(shape: &[usize], items: Vec<T>) -> Result<Self> {
        let columns = layout::split(items)?.into_iter().map(Column::from).collect();
        Ok(from_raw(RawArray { shape: shape.into(), columns }))
    }

    /// An array of `items` in row-major order. A vector of a primitive type is taken without a copy.
    /// Other elements are split into columns, by several threads if they fill 4 MiB or more.
    ///
    /// # Errors
    /// [`ErrorKind::Shape`] if `shape` does not hold exactly that many elements, and
    /// [`ErrorKind::OutOfMemory`] if the host has no room for the columns.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(Array::from_vec([1, 2], vec![true, false])?.shape(), [1, 2]);
    /// assert!(Array::from_vec([2, 2], vec![1.0]).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn from_vec(shape: impl Extents<Dim = D>, items: Vec<T>) -> Result<Self> {
        require_count(Site::here("from_vec"), shape.as_ref(), items.len())?;
        Self::with_shape(shape.as_ref(), items)
    }

    /// An array whose elements `f` computes on the host, in row-major order.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`] or [`ErrorKind::OutOfMemory`] if `shape` is too large.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(Array::from_fn([2, 2], |[i, j]| i == j)?.to_vec()?, [true, false, false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn from_fn<S: Extents<Dim = D>>(shape: S, mut f: impl FnMut(S) -> T) -> Result<Self> {
        let len = count(Site::here("from_fn"), shape.as_ref())?;
        let (mut items, mut index) = (try_with_capacity(len)?, S::default());
        for _ in 0..len {
            items.push(f(index));
            for (at, &extent) in index.as_mut().iter_mut().zip(shape.as_ref()).rev() {
                *at = if *at + 1 < extent { *at + 1 } else { 0 };
                if *at != 0 {
                    break;
                }
            }
        }
        Self::with_shape(shape.as_ref(), items)
    }

    /// The extents, outermost first.
    ///
    /// ```
    /// # use accel::*;
    /// let [rows, columns] = run(fill([2, 3], 0.5))?.shape();
    /// assert_eq!((rows, columns), (2, 3));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn shape(&self) -> D::Extents {
        let mut shape = D::Extents::default();
        shape.as_mut().copy_from_slice(&self.0.shape);
        shape
    }

    /// The number of elements.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(fill([2, 3], 0.5))?.len(), 6);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn len(&self) -> usize {
        self.0.count()
    }

    /// Whether some extent is zero.
    ///
    /// ```
    /// # use accel::*;
    /// assert!(run(fill([2, 0], 0.5))?.is_empty());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same elements in another shape. Nothing is copied or transferred.
    ///
    /// # Errors
    /// [`ErrorKind::Shape`] if `shape` holds another number of elements.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(Vector::from(vec![1, 2, 3, 4]).reshape([2, 2])?.get([1, 0])?, 3);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn reshape<S: Extents>(&self, shape: S) -> Result<Array<T, S::Dim>> {
        require_count(Site::here("reshape"), shape.as_ref(), self.len())?;
        Ok(from_raw(RawArray { shape: shape.as_ref().into(), columns: self.0.columns.clone() }))
    }

    /// One element. The first read downloads the whole array.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfBounds`] if `index` is outside the shape.
    ///
    /// ```
    /// # use accel::*;
    /// let xs = Vector::from(vec![5, 6]);
    /// assert_eq!(xs.get([1])?, 6);
    /// assert!(xs.get([2]).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn get(&self, index: impl Extents<Dim = D>) -> Result<T> {
        let (index, shape) = (index.as_ref(), &self.0.shape[..]);
        if index.iter().zip(shape).any(|(at, extent)| at >= extent) {
            let what = format!("index {index:?} is outside shape {shape:?}");
            return Err(Site::here("get").blame(ErrorKind::OutOfBounds, what));
        }
        let position = index.iter().zip(shape).fold(0, |outer, (at, extent)| outer * extent + at);
        Ok(layout::element(&self.hosts()?, position))
    }

    /// A copy of the elements in row-major order. Several threads make it if it fills 4 MiB or more.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(3))?.to_vec()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn to_vec(&self) -> Result<Vec<T>> {
        layout::join(&self.hosts()?, self.len())
    }

    /// Copies the elements to the host now, unless they are there, so that reading cannot fail later.
    ///
    /// # Errors
    /// If the device has failed, or the host has too little memory.
    ///
    /// ```
    /// # use accel::*;
    /// run(iota(3))?.download()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn download(&self) -> Result<()> {
        self.0.columns.iter().try_for_each(|column| column.host().map(drop))
    }

    /// As [`to_vec`](Self::to_vec), but with no copy if the elements are primitive and nothing else
    /// shares them.
    ///
    /// ```
    /// # use accel::*;
    /// let items = vec![1.0, 2.0];
    /// let address = items.as_ptr();
    /// assert_eq!(Vector::from(items).into_vec()?.as_ptr(), address);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        self.hosts()?;
        if let Some(unwrap) = T::__UNWRAP
            && let Some(raw) = Arc::get_mut(&mut self.0)
        {
            match raw.columns.remove(0).into_host() {
                Ok(host) => return Ok(unwrap(host)),
                Err(shared) => raw.columns.push(shared),
            }
        }
        self.to_vec()
    }

    fn hosts(&self) -> Result<Vec<&Host>> {
        self.0.columns.iter().map(Column::host).collect()
    }
}

impl<T: Prim, D: Dim> Array<T, D> {
    /// An array that reads the elements of `owner` where they lie, in row-major order. accel never
    /// writes them, and drops `owner` when it no longer needs them.
    ///
    /// # Errors
    /// [`ErrorKind::Shape`] if `shape` does not hold exactly that many elements.
    ///
    /// ```
    /// # use accel::*;
    /// let shared: std::sync::Arc<[f32]> = [1.0, 2.0, 3.0, 4.0].into();
    /// let m = Matrix::from_owner([2, 2], shared.clone())?;
    /// assert_eq!(m.as_slice()?.as_ptr(), shared.as_ptr());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn from_owner(
        shape: impl Extents<Dim = D>,
        owner: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (shape, len) = (shape.as_ref(), owner.as_ref().len());
        require_count(Site::here("from_owner"), shape, len)?;
        let column = Column::from(T::__wrap(Items::Lent(Arc::new(owner), len)));
        Ok(from_raw(RawArray { shape: shape.into(), columns: [column].into_iter().collect() }))
    }

    /// Copies the elements into `out`, in row-major order. Those on a device or in a file go straight
    /// there, and the array keeps no copy on the host.
    ///
    /// # Errors
    /// [`ErrorKind::Shape`] if `out` has another length.
    ///
    /// ```
    /// # use accel::*;
    /// let mut out = [0; 3];
    /// run(iota(3))?.copy_to(&mut out)?;
    /// assert_eq!(out, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn copy_to(&self, out: &mut [T]) -> Result<()> {
        require_count(Site::here("copy_to"), &self.0.shape, out.len())?;
        self.0.columns[0].read_items(out)
    }

    /// The elements in row-major order, without a copy.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(3))?.as_slice()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn as_slice(&self) -> Result<&[T]> {
        Ok(T::__items(self.0.columns[0].host()?))
    }
}

impl<T: Elt> Scalar<T> {
    /// An array that holds just `x`.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(Scalar::new((1, true)).item()?, (1, true));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(x: T) -> Self {
        Self::with_shape(&[], vec![x]).expect("the host has room for one element")
    }

    /// The one element.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(run(iota(4).sum())?.item()?, 6);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn item(&self) -> Result<T> {
        self.get([])
    }
}

/// Panics if the host has no room for the columns, where [`Array::from_vec`] gives an error.
impl<T: Elt> From<Vec<T>> for Vector<T> {
    #[track_caller]
    fn from(items: Vec<T>) -> Self {
        Self::with_shape(&[items.len()], items).expect("the host has room for the columns")
    }
}

/// Copies the elements once. Panics if the host has no room for them.
impl<T: Elt> From<&[T]> for Vector<T> {
    #[track_caller]
    fn from(items: &[T]) -> Self {
        let hosts = layout::copied(items).expect("the host has room for the columns");
        let columns = hosts.into_iter().map(Column::from).collect();
        from_raw(RawArray { shape: [items.len()][..].into(), columns })
    }
}

impl<T: Elt> FromIterator<T> for Vector<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}
