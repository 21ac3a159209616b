//! Implements `to_npy`, which writes a result to a `.npy` file while the result is computed.
//!
//! The executor writes the elements to a temporary file through the [`Sink`] trait, chunk by chunk.
//! That file replaces the old one only after the whole run has succeeded.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::{ErrorKind, Result, Site, internal};
use accel_runtime::array::Store;
use accel_runtime::exec::{Destination, Inputs, Results, Sink};
use accel_trace::View;
use parking_lot::{Mutex, RwLock};

use super::opened::{FileStore, stamp};
use super::{header, positions};
use crate::data::file::{OwnedOrigin, Replacement, Target};
use crate::lang::{Acc, Array, Arrays, Dim, Now, Prim, Source, Views};

/// A computation whose result goes to a `.npy` file, as [`Acc::to_npy`] makes it. It can only be
/// run, by itself or in a tuple or a `Vec` with others.
#[must_use = "nothing is written until it is run"]
#[derive(Clone)]
pub struct ToNpy<T, D> {
    computation: Acc<T, D>,
    file: Arc<NpyFile>,
}

impl<T: Prim, D: Dim> Acc<T, D> {
    /// Makes a run write this result to a `.npy` file, as [`Array::save_npy`] would. Needs the
    /// feature `npy`.
    ///
    /// A large result is written chunk by chunk while it is computed, so it need not fit in any
    /// memory. Except on several ranks, the run then gives it as [`Array::open_npy`] would. The old
    /// file is replaced only once the whole run has succeeded, so it may also be an input. A
    /// prepared function writes it on each call.
    ///
    /// # Errors
    /// Those of [`Array::save_npy`]; also [`ErrorKind::Io`] for a pipe, a device or a file that two
    /// results go to, and [`ErrorKind::Scope`] if it is given to a loop or a choice instead of a
    /// run.
    ///
    /// ```
    /// # use accel::*;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("squares.npy");
    /// let squares = iota(4).map(|i| i * i);
    /// let (_, total) = run((squares.to_npy(&path), squares.sum()))?;
    /// assert_eq!((Vector::<i64>::load_npy(&path)?.to_vec()?, total.item()?), (vec![0, 1, 4, 9], 14));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn to_npy(&self, path: impl AsRef<Path>) -> ToNpy<T, D> {
        let name = OwnedOrigin { site: Site::here("to_npy"), path: path.as_ref().into() };
        ToNpy { computation: self.clone(), file: Arc::new(NpyFile { name, ty: T::__TYPE }) }
    }
}

impl<T, D> fmt::Debug for ToNpy<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToNpy").field(&self.file.name.path).finish()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Prim, D: Dim> Arrays for ToNpy<T, D> {
    type Owned = Acc<T, D>;
    type Host = Array<T, D>;
    type __Timing = Now;

    fn __views(&self, out: &mut Views) {
        let hint = "give it to `run`, or return it from the function of `run1`";
        let mistake =
            self.file.name.site.advise(ErrorKind::Scope, "a file is used as an array", hint);
        self.computation.__views(out);
        let position = out.items.len() - 1;
        let view = std::mem::replace(
            &mut out.items[position],
            View::poisoned(mistake, D::RANK, &[T::__TYPE]),
        );
        out.saved.push((position, view, self.file.clone()));
    }

    fn __owned(source: &mut Source<'_>) -> Acc<T, D> {
        Acc::__owned(source)
    }

    fn __inputs(host: &Array<T, D>, out: &mut Inputs) {
        Acc::__inputs(host, out);
    }

    fn __host(results: &mut Results) -> Array<T, D> {
        Acc::__host(results)
    }
}

#[derive(Debug, Clone)]
struct NpyFile {
    name: OwnedOrigin,
    ty: Type,
}

impl Destination for NpyFile {
    fn sink(&self) -> Arc<dyn Sink> {
        Arc::new(NpySink { file: self.clone(), new: Mutex::default(), elements: RwLock::default() })
    }
}

#[derive(Debug)]
struct NpySink {
    file: NpyFile,
    /// The temporary file, from `open` until `commit`.
    new: Mutex<Option<Replacement>>,
    elements: RwLock<Option<FileStore>>,
}

impl NpySink {
    fn with<R>(&self, action: impl FnOnce(&FileStore) -> Result<R>) -> Result<R> {
        action(self.elements.read().as_ref().ok_or_else(|| internal("a file was not begun"))?)
    }

    fn written<R>(&self, outcome: std::io::Result<R>) -> Result<R> {
        outcome.map_err(|why| self.file.name.origin().cannot("write", why))
    }
}

impl Store for NpySink {
    fn read(&self, first: usize, into: &mut [u8]) -> Result<()> {
        self.with(|elements| elements.read(first, into))
    }
}

impl Sink for NpySink {
    fn path(&self) -> &Path {
        &self.file.name.path
    }

    fn open(&self, taken: &mut Vec<PathBuf>) -> Result<()> {
        let (NpyFile { name, ty }, mut new) = (self.file.clone(), self.new.lock());
        header::encode(name.origin(), ty, &[])?;
        // Opening a pipe would wait for its other end.
        let is_stream =
            std::fs::metadata(&name.path).is_ok_and(|found| !found.is_file() && !found.is_dir());
        let target = (!is_stream).then(|| self.written(Target::of(&name.path))).transpose()?;
        let Some(Target::File(replacement)) = target else {
            return Err(name.origin().advise(
                ErrorKind::Io,
                "is no regular file",
                "`save_npy` can write there",
            ));
        };
        let place = self.written(replacement.place())?;
        if taken.contains(&place) {
            return Err(name.origin().blame(ErrorKind::Io, "is given two results of one run"));
        }
        taken.push(place);
        let file = self.written(replacement.file().try_clone())?;
        *self.elements.write() =
            Some(FileStore { name, file, ty, offset: 0, is_swapped: false, stamp: None });
        *new = Some(*replacement);
        Ok(())
    }

    fn begin(&self, shape: &[usize]) -> Result<()> {
        // A vector's length may still change, and a result may be a reshape of what a kernel wrote.
        // That moves no element: padding makes the headers of all arrays with elements equally
        // long.
        let offset = header::encode(self.file.name.origin(), self.file.ty, shape)?.len() as u64;
        self.elements.write().iter_mut().for_each(|elements| elements.offset = offset);
        Ok(())
    }

    fn write(&self, first: usize, bytes: &[u8]) -> Result<()> {
        self.with(|FileStore { file, offset, ty, .. }| {
            self.written(positions::write(file, offset + (first * ty.bytes()) as u64, bytes))
        })
    }

    fn seal(&self, shape: &[usize]) -> Result<()> {
        let header = header::encode(self.file.name.origin(), self.file.ty, shape)?;
        let bytes = header.len() + shape.iter().product::<usize>() * self.file.ty.bytes();
        for elements in self.elements.write().iter_mut() {
            let file = &elements.file;
            self.written(
                positions::write(file, 0, &header).and_then(|()| file.set_len(bytes as u64)),
            )?;
            elements.stamp = Some(self.written(stamp(file))?);
        }
        self.new.lock().iter().try_for_each(|new| self.written(new.seal()))
    }

    fn link(&self) -> Result<()> {
        self.new.lock().iter_mut().try_for_each(|new| self.written(new.link()))
    }

    fn commit(&self) -> Result<()> {
        self.new.lock().take().map_or(Ok(()), |new| self.written(new.commit()))
    }
}
