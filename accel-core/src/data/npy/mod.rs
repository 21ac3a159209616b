//! Reads and writes NumPy's `.npy` files. A file is a header, which gives the element type, the
//! memory order and the shape, followed by the elements.
//!
//! This module has the methods that move a whole array at once. `opened` and `saved` move an array
//! in chunks while a program runs. That is possible because headers (`header`) and elements
//! (`elements`) are handled separately.

mod dtype;
mod elements;
mod header;
mod opened;
mod positions;
mod saved;
mod text;

use std::io::{self, Read, Write};
use std::path::Path;

use accel_ir::error::Result;
pub use header::NpyHeader;
pub use saved::ToNpy;

use super::file::Origin;
use crate::lang::{Array, Dim, Prim};

impl<T: Prim, D: Dim> Array<T, D> {
    /// The array in a `.npy` file, of either byte order, in C or Fortran order. Needs the feature
    /// `npy`.
    ///
    /// Elements are never converted: [`NpyHeader`] tells which type to ask for. As in NumPy, any byte
    /// but 0 is a true `bool`.
    ///
    /// # Errors
    /// | [`ErrorKind`](accel_ir::error::ErrorKind) | When |
    /// |---|---|
    /// | `Io` | The file cannot be read |
    /// | `Format` | It is no `.npy` file, or has more or less data than its header says |
    /// | `ElementType` | Its elements are not `T` |
    /// | `Shape` | Its rank is not `D` |
    /// | `Limit`, `OutOfMemory` | Its shape is too large for any array, or for this host |
    ///
    /// ```
    /// # use accel::*;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("m.npy");
    /// run(fill([2, 3], 0.5f32))?.save_npy(&path)?;
    /// assert_eq!(Matrix::<f32>::load_npy(&path)?.shape(), [2, 3]);
    /// assert_eq!(Matrix::<f64>::load_npy(&path).unwrap_err().kind(), ErrorKind::ElementType);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn load_npy(path: impl AsRef<Path>) -> Result<Self> {
        let origin = Origin::file("load_npy", path.as_ref());
        let (mut file, len) = super::file::open(origin, path.as_ref())?;
        Self::from_whole(origin, &mut file, len)
    }

    /// As [`load_npy`](Self::load_npy), from a reader, which must end where the array does. If more
    /// may follow, use [`NpyHeader::read_array`]. Needs the feature `npy`.
    ///
    /// # Errors
    /// Those of [`load_npy`](Self::load_npy).
    ///
    /// ```
    /// # use accel::*;
    /// let mut bytes = Vec::new();
    /// run(iota(3))?.write_npy(&mut bytes)?;
    /// assert_eq!(Vector::<i64>::read_npy(&bytes[..])?.to_vec()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn read_npy(mut reader: impl Read) -> Result<Self> {
        Self::from_whole(Origin::stream("read_npy"), &mut reader, None)
    }

    /// Reads a header and its array, and checks that nothing follows. `len` is the length of the
    /// whole file, if that is known.
    fn from_whole(origin: Origin<'_>, reader: &mut dyn Read, len: Option<u64>) -> Result<Self> {
        let (header, offset) = NpyHeader::parse(origin, reader)?;
        let array = elements::read(origin, &header, reader, len.map(|n| n.saturating_sub(offset)))?;
        elements::require_end(origin, &header, reader)?;
        Ok(array)
    }

    /// Writes a `.npy` file, in C order and this machine's byte order. Needs the feature `npy`.
    ///
    /// The data goes to a temporary file in the same folder, which is synced and then renamed, so
    /// after a failure an old file is whole. The new one keeps its permissions. A symbolic link is
    /// followed. A pipe or a device is written in place, and a descriptor such as `/dev/stdout` gets
    /// the array after what was written to it before. No extension is added to `path`.
    ///
    /// # Errors
    /// [`ErrorKind::Io`](accel_ir::error::ErrorKind::Io) if the file or its folder cannot be written,
    /// [`ErrorKind::ElementType`](accel_ir::error::ErrorKind::ElementType) for `bf16`, which NumPy
    /// lacks, and those of [`download`](Self::download).
    ///
    /// ```
    /// # use accel::*;
    /// # let folder = tempfile::tempdir().unwrap();
    /// let path = folder.path().join("squares.npy");
    /// run(iota(4).map(|i| i * i))?.save_npy(&path)?;
    /// assert_eq!(Vector::<i64>::load_npy(&path)?.to_vec()?, [0, 1, 4, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn save_npy(&self, path: impl AsRef<Path>) -> Result<()> {
        let origin = Origin::file("save_npy", path.as_ref());
        let write = self.npy_writer(origin)?;
        super::file::replace(path.as_ref(), &write).map_err(|why| origin.cannot("write", why))
    }

    /// Writes what [`save_npy`](Self::save_npy) would, and flushes the writer. Needs the feature
    /// `npy`.
    ///
    /// # Errors
    /// Those of [`save_npy`](Self::save_npy). Only an error of the writer leaves a part written.
    ///
    /// ```
    /// # use accel::*;
    /// let mut bytes = Vec::new();
    /// Scalar::new(1.5f32).write_npy(&mut bytes)?;
    /// assert!(bytes.starts_with(b"\x93NUMPY"));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn write_npy(&self, mut writer: impl Write) -> Result<()> {
        let origin = Origin::stream("write_npy");
        self.npy_writer(origin)?(&mut writer).map_err(|why| origin.cannot("write", why))
    }

    /// Encodes the header and downloads the array, so that those steps fail before any byte is
    /// written. Returns a closure that does the writing.
    fn npy_writer(&self, origin: Origin<'_>) -> Result<impl Fn(&mut dyn Write) -> io::Result<()>> {
        let header = header::encode(origin, T::__TYPE, self.shape().as_ref())?;
        let items = self.as_slice().map_err(|error| origin.site.claim(error))?;
        Ok(move |writer: &mut dyn Write| {
            writer.write_all(&header)?;
            writer.write_all(bytemuck::cast_slice(items))?;
            writer.flush()
        })
    }
}
