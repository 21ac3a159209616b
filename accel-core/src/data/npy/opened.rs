//! Implements `open_npy`, which gives an array whose elements stay in their file until a program
//! reads them.
//!
//! The file must not change while it is open. Each read compares the file's length and modification
//! time with the original ones, and fails if they differ.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use accel_ir::Type;
use accel_ir::error::{ErrorKind, Result, Site};
use accel_runtime::array::{Backing, Column, RawArray, Store};

use super::{NpyHeader, elements, positions};
use crate::data::file::{self, OwnedOrigin};
use crate::data::fortran;
use crate::lang::{Array, Dim, Prim, from_raw};

/// The elements of an open file.
#[derive(Debug)]
pub(super) struct FileStore {
    pub name: OwnedOrigin,
    pub file: File,
    pub ty: Type,
    /// The byte offset of the first element.
    pub offset: u64,
    pub is_swapped: bool,
    /// The file's length and modification time, or `None` while accel is still writing it.
    pub stamp: Option<Stamp>,
}

type Stamp = (u64, Option<SystemTime>);

pub(super) fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

impl Store for FileStore {
    fn read(&self, first: usize, into: &mut [u8]) -> Result<()> {
        let origin = self.name.origin();
        let outcome =
            positions::read(&self.file, self.offset + (first * self.ty.bytes()) as u64, into);
        if self.stamp.is_some_and(|old| stamp(&self.file).is_ok_and(|new| new != old)) {
            return Err(origin.blame(ErrorKind::Io, "has changed since it was opened"));
        }
        if self.is_swapped {
            elements::swap_bytes(self.ty, into);
        }
        outcome.map_err(|why| origin.cannot("read", why))
    }
}

impl<T: Prim, D: Dim> Array<T, D> {
    /// The array in a `.npy` file, whose elements stay there until they are needed. Needs the feature
    /// `npy`.
    ///
    /// A program reads a large file chunk by chunk while it works, so the file need not fit in any
    /// memory. Work that cannot be split, such as a sort, loads all of it, and so does reading the
    /// array itself, as [`get`](Self::get) does. The file stays open: it may be renamed, removed or
    /// replaced, but if it is written to, reading fails.
    ///
    /// # Errors
    /// Those of [`load_npy`](Self::load_npy); also [`ErrorKind::Format`] for Fortran order, and
    /// [`ErrorKind::Io`] for a pipe or a device. Whatever reads it later may fail with `Io`.
    ///
    /// ```
    /// # use accel::*;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("readings.npy");
    /// # run(fill([1000], 0.5f32))?.save_npy(&path)?;
    /// let readings = Vector::<f32>::open_npy(&path)?;
    /// assert_eq!(run(use_(&readings).sum())?.item()?, 500.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn open_npy(path: impl AsRef<Path>) -> Result<Self> {
        let name = OwnedOrigin { site: Site::here("open_npy"), path: path.as_ref().into() };
        let (origin, ty, hint) = (name.origin(), T::__TYPE, "`load_npy` reads it whole");
        // Opening a pipe would wait for its other end.
        if std::fs::metadata(&name.path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
            return Err(origin.advise(ErrorKind::Io, "is no regular file", hint));
        }
        let (mut file, _) = file::open(origin, &name.path)?;
        let stamp = stamp(&file).map_err(|why| origin.cannot("read", why))?;
        let (header, offset) = NpyHeader::parse(origin, &mut file)?;
        header.require(origin, ty, D::RANK)?;
        let available = stamp.0.saturating_sub(offset);
        if u128::from(available) != elements::needed(&header) {
            return Err(elements::wrong_length(origin, &header, available));
        } else if header.is_fortran_order() && fortran::differs(header.shape()) {
            return Err(origin.advise(ErrorKind::Format, "is in Fortran order", hint));
        }
        let is_swapped = header.element().is_swapped;
        let store = Arc::new(FileStore { name, file, ty, offset, is_swapped, stamp: Some(stamp) });
        let column = Column::backed(ty, header.count(), Backing::File(store));
        Ok(from_raw(RawArray {
            shape: header.shape().into(),
            columns: [column].into_iter().collect(),
        }))
    }
}
