//! Validates and encodes the header of a `.npy` file, which gives the element type, the memory
//! order and the shape. The header's text is parsed in `text`.

use std::io::Read;
use std::path::Path;

use accel_ir::error::{ErrorKind, Result, internal};
use accel_ir::{Type, element_count};
use ndarray_npy::npy::header::{Header, Layout};

use super::dtype::{self, Dtype};
use super::{elements, text};
use crate::data::file::{self, Origin};
use crate::lang::{Array, Dim, Prim};

/// The type and the shape of the array in a `.npy` file, found without reading its elements. Needs
/// the feature `npy`.
///
/// ```
/// # use accel::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("xs.npy");
/// # Vector::from(vec![0.5f64]).save_npy(&path)?;
/// let xs: Acc<f32, Dim1> = if NpyHeader::load(&path)?.holds::<f64>() {
///     use_(&Vector::<f64>::load_npy(&path)?).cast()
/// } else {
///     use_(&Vector::load_npy(&path)?)
/// };
/// assert_eq!(run(xs)?.to_vec()?, [0.5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct NpyHeader {
    dtype: Dtype,
    /// The product of these extents fits both an `i64` and a `usize`.
    shape: Vec<usize>,
    is_fortran_order: bool,
}

impl NpyHeader {
    /// The header of a file. Nothing after it is read or checked.
    ///
    /// # Errors
    /// [`ErrorKind::Io`] if the file cannot be read, [`ErrorKind::Format`] if it is no `.npy` file,
    /// [`ErrorKind::ElementType`] if it holds Python objects or a structured array, and
    /// [`ErrorKind::Limit`] if its shape is too large for any array.
    ///
    /// ```
    /// # use accel::*;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("m.npy");
    /// run(fill([2, 3], 0u8))?.save_npy(&path)?;
    /// let header = NpyHeader::load(&path)?;
    /// assert_eq!((header.dtype(), header.shape()), ("uint8", &[2, 3][..]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<NpyHeader> {
        let origin = Origin::file("NpyHeader::load", path.as_ref());
        let (mut file, _) = file::open(origin, path.as_ref())?;
        Ok(NpyHeader::parse(origin, &mut file)?.0)
    }

    /// Reads a header, and leaves the reader at the first element.
    ///
    /// # Errors
    /// Those of [`load`](Self::load).
    ///
    /// ```
    /// # use accel::*;
    /// let mut bytes = Vec::new();
    /// Vector::from(vec![7u8, 8]).write_npy(&mut bytes)?;
    /// let mut reader = &bytes[..];
    /// assert_eq!(NpyHeader::read(&mut reader)?.shape(), [2]);
    /// assert_eq!(reader, [7, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn read(mut reader: impl Read) -> Result<NpyHeader> {
        Ok(NpyHeader::parse(Origin::stream("NpyHeader::read"), &mut reader)?.0)
    }

    /// Reads the array that follows this header, and no more. So a stream may hold several.
    ///
    /// # Errors
    /// Those of [`Array::load_npy`], except that more data is no error.
    ///
    /// ```
    /// # use accel::*;
    /// let mut bytes = Vec::new();
    /// run(iota(2))?.write_npy(&mut bytes)?;
    /// Scalar::new(true).write_npy(&mut bytes)?;
    ///
    /// let mut reader = &bytes[..];
    /// let xs: Vector<i64> = NpyHeader::read(&mut reader)?.read_array(&mut reader)?;
    /// let flag: Scalar<bool> = NpyHeader::read(&mut reader)?.read_array(&mut reader)?;
    /// assert_eq!((xs.to_vec()?, flag.item()?), (vec![0, 1], true));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn read_array<T: Prim, D: Dim>(&self, mut reader: impl Read) -> Result<Array<T, D>> {
        elements::read(Origin::stream("read_array"), self, &mut reader, None)
    }

    /// The extents, as NumPy gives them. There may be more than six.
    ///
    /// ```
    /// # use accel::*;
    /// # let mut bytes = Vec::new();
    /// run(fill([2, 0], 0.5))?.write_npy(&mut bytes)?;
    /// assert_eq!(NpyHeader::read(&bytes[..])?.shape(), [2, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// NumPy's name for the type of the elements, such as `float32`, in either byte order. A type
    /// that accel lacks is given as the header has it, such as `<U3`.
    ///
    /// ```
    /// # use accel::*;
    /// # let mut bytes = Vec::new();
    /// Scalar::new(1i16).write_npy(&mut bytes)?;
    /// assert_eq!(NpyHeader::read(&bytes[..])?.dtype(), "int16");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn dtype(&self) -> &str {
        &self.dtype.name
    }

    /// Whether the elements can be read as `T`.
    ///
    /// ```
    /// # use accel::*;
    /// # let mut bytes = Vec::new();
    /// Scalar::new(1i16).write_npy(&mut bytes)?;
    /// let header = NpyHeader::read(&bytes[..])?;
    /// assert!(header.holds::<i16>() && !header.holds::<u16>());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn holds<T: Prim>(&self) -> bool {
        self.dtype.ty == Some(T::__TYPE)
    }

    /// Whether the first index varies fastest in the file. Reading such an array takes a second
    /// copy, to put it in row-major order.
    ///
    /// ```
    /// # use accel::*;
    /// # let mut bytes = Vec::new();
    /// run(fill([2, 3], 0.5))?.write_npy(&mut bytes)?;
    /// assert!(!NpyHeader::read(&bytes[..])?.is_fortran_order());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn is_fortran_order(&self) -> bool {
        self.is_fortran_order
    }

    /// Reads a header. Gives it with the offset of the first element.
    pub(super) fn parse(origin: Origin<'_>, reader: &mut dyn Read) -> Result<(NpyHeader, u64)> {
        let (Header { type_descriptor, layout, shape }, offset) = text::read(origin, reader)?;
        let dtype = type_descriptor.as_string().and_then(|descr| Dtype::parse(descr));
        let dtype = dtype.ok_or_else(|| {
            let hint = "convert them to numbers with `astype` before saving";
            origin.advise(ErrorKind::ElementType, "holds pickled Python objects", hint)
        })?;
        // An extent that does not fit an `i64` becomes negative, so `element_count` rejects it too.
        let extents: Vec<i64> = shape.iter().map(|&extent| extent as i64).collect();
        if element_count(&extents).is_none_or(|count| usize::try_from(count).is_err()) {
            let what = format!("claims shape {shape:?}, which has too many elements");
            return Err(origin.blame(ErrorKind::Limit, what));
        }
        Ok((NpyHeader { dtype, shape, is_fortran_order: layout.is_fortran() }, offset))
    }

    pub(super) fn element(&self) -> &Dtype {
        &self.dtype
    }

    /// The number of elements.
    pub(super) fn count(&self) -> usize {
        if self.shape.contains(&0) { 0 } else { self.shape.iter().product() }
    }

    /// Checks that the array has this type and this rank.
    pub(super) fn require(&self, origin: Origin<'_>, ty: Type, rank: usize) -> Result<()> {
        let NpyHeader { dtype, shape, .. } = self;
        if dtype.ty != Some(ty) {
            let what = format!("holds elements of {dtype}, not {}", dtype::rust_name(ty));
            let hint = match dtype.ty {
                None => "accel has no such type, so convert them with `astype` before saving",
                Some(Type::F16) if !cfg!(feature = "half") => "they need the feature `half`",
                Some(held) if held.is_complex() && !cfg!(feature = "complex") => {
                    "they need the feature `complex`"
                }
                Some(_) => "read them as they are, and then convert them",
            };
            return Err(origin.advise(ErrorKind::ElementType, what, hint));
        }
        if shape.len() != rank {
            let what = format!("holds shape {shape:?} of rank {}, not {rank}", shape.len());
            return Err(origin.blame(ErrorKind::Shape, what));
        }
        Ok(())
    }
}

/// The header for elements in row-major order and this machine's byte order.
pub(super) fn encode(origin: Origin<'_>, ty: Type, shape: &[usize]) -> Result<Vec<u8>> {
    let descr = dtype::descr(ty).ok_or_else(|| {
        let what = format!("cannot hold {}, which NumPy lacks", dtype::rust_name(ty));
        origin.advise(ErrorKind::ElementType, what, "convert with `.cast::<f32>()`")
    })?;
    let type_descriptor = format!("'{descr}'").parse().map_err(internal)?;
    let header = Header { type_descriptor, layout: Layout::Standard, shape: shape.to_vec() };
    header.to_bytes().map_err(internal)
}
