//! Reads the tensors of a mapped `.safetensors` file by name, and writes such files.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use accel_core::data::file::{Origin, open, replace};
use accel_core::lang::{from_raw, raw};
use accel_ir::{Type, element_count};
use accel_runtime::array::{Column, Host, RawArray};
use memmap2::Mmap;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use crate::{Array, Dim, ErrorKind, Prim, Result};

const _: () = assert!(cfg!(target_endian = "little"), "safetensors holds little-endian numbers");

/// The key of the header that no tensor may have as its name.
const METADATA: &str = "__metadata__";
/// A tensor is written in blocks of this many bytes, so that it need not be on the host whole.
const BLOCK_BYTES: usize = 16 << 20;
/// The format's readers refuse a longer header.
const MAX_HEADER_BYTES: usize = 100_000_000;

const DTYPES: [(Type, Dtype); 14] = [
    (Type::Bool, Dtype::BOOL),
    (Type::I8, Dtype::I8),
    (Type::I16, Dtype::I16),
    (Type::I32, Dtype::I32),
    (Type::I64, Dtype::I64),
    (Type::U8, Dtype::U8),
    (Type::U16, Dtype::U16),
    (Type::U32, Dtype::U32),
    (Type::U64, Dtype::U64),
    (Type::F16, Dtype::F16),
    (Type::BF16, Dtype::BF16),
    (Type::F32, Dtype::F32),
    (Type::F64, Dtype::F64),
    (Type::C32, Dtype::C64),
];

fn dtype_of(ty: Type) -> Option<Dtype> {
    DTYPES.iter().find(|(own, _)| *own == ty).map(|&(_, dtype)| dtype)
}

/// An open `.safetensors` file. It is mapped into memory, so opening it reads only its header.
///
/// Its arrays keep the mapping alive. While any does, no program may write or shorten that file in
/// place. Replacing it, as [`SafetensorsWriter`] does, is safe.
///
/// ```
/// # use accel::*;
/// # let folder = tempfile::tempdir().unwrap();
/// let path = folder.path().join("model.safetensors");
/// SafetensorsWriter::new().tensor("weight", &run(fill([2, 3], 0.5f32))?).save(&path)?;
///
/// let weight: Matrix<f32> = Safetensors::open(&path)?.get("weight")?;
/// assert_eq!(run(sum(&weight))?.to_vec()?, [1.5, 1.5]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Safetensors {
    path: PathBuf,
    map: Arc<Mmap>,
    /// Where the tensors begin in the file.
    start: usize,
    header: Metadata,
}

/// The bytes of one tensor.
struct Mapped(Arc<Mmap>, Range<usize>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl Safetensors {
    /// Opens a file.
    ///
    /// # Errors
    /// `Io` if it cannot be read or mapped, and `Format` if it is damaged or of another kind.
    #[track_caller]
    #[allow(unsafe_code)]
    pub fn open(path: impl AsRef<Path>) -> Result<Safetensors> {
        let path = path.as_ref();
        let origin = Origin::file("Safetensors::open", path);
        let (file, Some(_)) = open(origin, path)? else {
            return Err(origin.blame(ErrorKind::Io, "is no regular file"));
        };
        // SAFETY: the mapping is only read, and the type's contract forbids changing the file.
        let map = unsafe { Mmap::map(&file) }.map_err(|why| origin.cannot("map", why))?;
        let (length, header) = SafeTensors::read_metadata(&map).map_err(|why| {
            origin.blame(ErrorKind::Format, format!("is no whole safetensors file: {why}"))
        })?;
        Ok(Safetensors { path: path.into(), map: map.into(), start: 8 + length, header })
    }

    /// The names of the tensors, in the order of their data.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// The extents of a tensor, if there is one of this name.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.info(name).map(|info| &info.shape[..])
    }

    /// The type of a tensor as the format names it, such as `F32`, if there is one of this name.
    pub fn dtype(&self, name: &str) -> Option<String> {
        self.header.info(name).map(|info| info.dtype.to_string())
    }

    /// The text that the file holds for a key.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// A tensor, which reads the file where it lies. Only `bool`s and misaligned tensors are copied.
    ///
    /// # Errors
    /// `Format` if there is no such tensor, `ElementType` if it has another type, and `Shape` if it has
    /// another rank.
    #[track_caller]
    pub fn get<T: Prim, D: Dim>(&self, name: &str) -> Result<Array<T, D>> {
        let (origin, ty) = (Origin::file("Safetensors::get", &self.path), T::__TYPE);
        let Some(TensorInfo { dtype, shape, data_offsets: (from, to) }) = self.header.info(name)
        else {
            let like =
                self.names().into_iter().find(|own| own.ends_with(name) || name.ends_with(own));
            let hint = like
                .map_or("`names` lists those that it has".into(), |own| format!("it has `{own}`"));
            return Err(origin.advise(ErrorKind::Format, format!("has no tensor `{name}`"), &hint));
        };
        let refuse = |kind, what: String| Err(origin.blame(kind, format!("holds `{name}` {what}")));
        if dtype_of(ty) != Some(*dtype) {
            return refuse(ErrorKind::ElementType, format!("as {dtype}, not as {ty}"));
        }
        if shape.len() != D::RANK {
            return refuse(
                ErrorKind::Shape,
                format!("with shape {shape:?}, not of rank {}", D::RANK),
            );
        }
        if element_count(&Vec::from_iter(shape.iter().map(|&extent| extent as i64))).is_none() {
            return refuse(ErrorKind::Limit, format!("with shape {shape:?}, which is too large"));
        }
        let bytes = Mapped(self.map.clone(), self.start + from..self.start + to);
        let column = Column::from(Host::in_bytes(ty, bytes)?);
        Ok(from_raw(RawArray { shape: shape[..].into(), columns: [column].into_iter().collect() }))
    }
}

/// Named arrays that are to be saved as a `.safetensors` file. [`Safetensors`] has an example.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SafetensorsWriter {
    tensors: Vec<(String, Arc<RawArray>)>,
    metadata: HashMap<String, String>,
}

impl SafetensorsWriter {
    /// A writer with no tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a tensor. Nothing is copied.
    pub fn tensor<T: Prim, D>(mut self, name: impl Into<String>, array: &Array<T, D>) -> Self {
        self.tensors.push((name.into(), raw(array).clone()));
        self
    }

    /// Sets the text for a key.
    pub fn metadata(mut self, key: impl Into<String>, text: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), text.into());
        self
    }

    /// Writes the file. After a failure, any old file at `path` is intact.
    ///
    /// # Errors
    /// `Io`; `Format` if a name occurs twice or is `__metadata__`; `ElementType` for `Complex<f64>`,
    /// which the format lacks; `Limit` for a header over 100 MB; and those of reading the arrays.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let origin = Origin::file("SafetensorsWriter::save", path.as_ref());
        let mut by_name = BTreeMap::new();
        for (name, array) in &self.tensors {
            if name == METADATA || by_name.insert(name, array).is_some() {
                let what = format!("cannot take the name `{name}`, which is in use");
                return Err(origin.blame(ErrorKind::Format, what));
            }
        }
        // With the widest elements first, every tensor is aligned.
        let mut tensors = Vec::from_iter(by_name);
        tensors.sort_by_key(|(_, array)| std::cmp::Reverse(array.columns[0].ty().bytes()));
        let header = self.header(origin, &tensors)?;
        let write = |out: &mut dyn Write| {
            out.write_all(&(header.len() as u64).to_le_bytes())?;
            out.write_all(header.as_bytes())?;
            tensors.iter().try_for_each(|(_, array)| write_column(out, &array.columns[0]))
        };
        replace(path.as_ref(), &write)
            .map_err(|why| why.downcast().unwrap_or_else(|why| origin.cannot("write", why)))
    }

    /// The header's text, padded to a multiple of eight bytes.
    fn header(&self, origin: Origin<'_>, tensors: &[(&String, &Arc<RawArray>)]) -> Result<String> {
        let (mut infos, mut end) = (Vec::new(), 0);
        for &(name, array) in tensors {
            let (ty, start) = (array.columns[0].ty(), end);
            let dtype = dtype_of(ty).ok_or_else(|| {
                origin.blame(
                    ErrorKind::ElementType,
                    format!("cannot hold `{name}`, which is of {ty}"),
                )
            })?;
            end += array.columns[0].bytes();
            infos.push((
                name.clone(),
                TensorInfo { dtype, shape: array.shape.to_vec(), data_offsets: (start, end) },
            ));
        }
        let metadata = Some(self.metadata.clone()).filter(|own| !own.is_empty());
        let text = Metadata::new(metadata, infos).and_then(|own| Ok(serde_json::to_string(&own)?));
        match text {
            Ok(text) if text.len() <= MAX_HEADER_BYTES => {
                let padding = " ".repeat(text.len().wrapping_neg() % 8);
                Ok(text + &padding)
            }
            Ok(_) => Err(origin.blame(ErrorKind::Limit, "cannot hold a header of over 100 MB")),
            Err(why) => {
                Err(origin.blame(ErrorKind::Limit, format!("cannot hold these tensors: {why}")))
            }
        }
    }
}

fn write_column(out: &mut dyn Write, column: &Column) -> io::Result<()> {
    if let Some(host) = column.on_host() {
        return out.write_all(host.bytes());
    }
    let (size, len) = (column.ty().bytes(), column.bytes() / column.ty().bytes());
    for first in (0..len).step_by(BLOCK_BYTES / size) {
        let block = column.copy_to_host(first..len.min(first + BLOCK_BYTES / size), None);
        write_column(out, &block.map_err(io::Error::other)?)?;
    }
    Ok(())
}
