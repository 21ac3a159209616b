//! Converts vectors to and from the columns and the record batches of Apache Arrow.
//!
//! Both store a column for each field, so a conversion follows the element's `Structure`, in [`import`]
//! and [`export`]. Arrow packs `bool`s and validity as bits, so only those are copied.

mod export;
mod import;
mod strings;

use accel_core::lang::{Structure, from_raw, raw};
use accel_ir::Type;
use accel_ir::error::{Error, Site};
use accel_runtime::array::RawArray;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StructArray, make_array};
use arrow_schema::DataType;

use self::export::Exporter;
use self::import::Importer;
pub use self::strings::{Code, CodeExp, Dictionaries, Strings};
use super::sealed::Sealed;
use crate::{Elt, ErrorKind, Result, Vector};

/// Conversions between a [`Vector`] and Apache Arrow. This trait is sealed.
///
/// A column of primitives is shared without a copy, sliced or not. Several chunks are copied once into
/// one. A null is a `None`, the fields of a derived struct are found by name, and times and dates are
/// their integers. For strings, see [`Dictionaries`] and [`Strings`].
///
/// # Errors
/// `ElementType` if a column has another type, or a null where the element is no `Option`. `Format` if a
/// column is missing. Each error names the column.
///
/// ```
/// use accel::*;
/// use arrow_array::Int32Array;
///
/// let column = Int32Array::from(vec![Some(1), None, Some(3)]);
/// let xs = Vector::<Option<i32>>::from_arrow(&column)?;
/// let doubled = run(map(|x| x.unwrap_or(0) * 2, xs))?.to_arrow()?;
/// assert_eq!(*doubled, Int32Array::from(vec![2, 0, 6]));
/// # Ok::<(), Error>(())
/// ```
pub trait Arrow: Sealed + Sized {
    /// The elements of a column.
    #[track_caller]
    fn from_arrow(column: &dyn arrow_array::Array) -> Result<Self> {
        Self::from_arrow_chunks(&[make_array(column.to_data())])
    }

    /// The elements of the chunks of a column, one chunk after another.
    #[track_caller]
    fn from_arrow_chunks(chunks: &[ArrayRef]) -> Result<Self>;

    /// The rows of a record batch. Columns that the element has no field for are ignored.
    #[track_caller]
    fn from_batch(batch: &RecordBatch) -> Result<Self> {
        Self::from_batches(std::slice::from_ref(batch))
    }

    /// The rows of some record batches, one batch after another.
    #[track_caller]
    fn from_batches(batches: &[RecordBatch]) -> Result<Self>;

    /// The elements as a column. A result on a GPU is downloaded once.
    #[track_caller]
    fn to_arrow(&self) -> Result<ArrayRef>;

    /// The elements as the rows of a record batch, with a column for each field.
    #[track_caller]
    fn to_batch(&self) -> Result<RecordBatch>;
}

impl<T: Elt> Arrow for Vector<T> {
    fn from_arrow_chunks(chunks: &[ArrayRef]) -> Result<Self> {
        read(Site::here("from_arrow"), "", chunks, None)
    }

    fn from_batches(batches: &[RecordBatch]) -> Result<Self> {
        read(Site::here("from_batch"), "", &as_structs(batches), None)
    }

    fn to_arrow(&self) -> Result<ArrayRef> {
        write(Site::here("to_arrow"), self, None)
    }

    fn to_batch(&self) -> Result<RecordBatch> {
        write_batch(Site::here("to_batch"), self, None)
    }
}

fn as_structs(batches: &[RecordBatch]) -> Vec<ArrayRef> {
    batches.iter().map(|batch| std::sync::Arc::new(StructArray::from(batch.clone())) as _).collect()
}

fn read<T: Elt>(
    site: Site,
    name: &str,
    chunks: &[ArrayRef],
    dictionaries: Option<&mut Dictionaries>,
) -> Result<Vector<T>> {
    let lengths = dictionaries.as_ref().map(|own| own.lengths());
    let mut importer = Importer { site, dictionaries, columns: Vec::new() };
    if let Err(error) = importer.field(name, &T::__structure(), chunks, &vec![None; chunks.len()]) {
        importer
            .dictionaries
            .into_iter()
            .zip(lengths)
            .for_each(|(own, lengths)| own.truncate(&lengths));
        return Err(error);
    }
    let len = chunks.iter().map(|chunk| chunk.len()).sum();
    Ok(from_raw(RawArray { shape: [len][..].into(), columns: importer.columns.into() }))
}

fn write<T: Elt>(
    site: Site,
    xs: &Vector<T>,
    dictionaries: Option<&Dictionaries>,
) -> Result<ArrayRef> {
    let (len, columns) = (xs.len(), raw(xs).columns.iter());
    Exporter { site, dictionaries, len, columns }.field("", &T::__structure(), None, None)
}

fn write_batch<T: Elt>(
    site: Site,
    xs: &Vector<T>,
    dictionaries: Option<&Dictionaries>,
) -> Result<RecordBatch> {
    if !matches!(T::__structure(), Structure::Fields(name, _) if !is_code(name)) {
        let what = format!("`{}` is no struct or tuple", std::any::type_name::<T>());
        return Err(site.advise(ErrorKind::ElementType, what, "`to_arrow` gives one column"));
    }
    Ok(write(site, xs, dictionaries)?.as_struct().into())
}

fn is_code(type_name: &str) -> bool {
    type_name == std::any::type_name::<Code>()
}

/// The name of a field of the column `outer`.
fn qualified(outer: &str, field: &str) -> String {
    if outer.is_empty() { field.to_string() } else { format!("{outer}.{field}") }
}

/// An error about the elements of a column. A column on its own has no name.
fn refusal(site: Site, name: &str, what: impl std::fmt::Display, hint: &str) -> Error {
    let column =
        if name.is_empty() { "the column".to_string() } else { format!("column `{name}`") };
    site.advise(ErrorKind::ElementType, format!("{column} {what},"), hint)
}

const CONVERTIBLE: &str = "Arrow takes `bool`, real numbers but `bf16`, `Code`, and `Option`s, structs \
                           and tuples of those";
const NEEDS_DICTIONARIES: &str = "`Dictionaries` converts between strings and `Code`s";

/// Arrow's type for each of ours.
const TYPES: [(Type, DataType); 12] = [
    (Type::Bool, DataType::Boolean),
    (Type::I8, DataType::Int8),
    (Type::I16, DataType::Int16),
    (Type::I32, DataType::Int32),
    (Type::I64, DataType::Int64),
    (Type::U8, DataType::UInt8),
    (Type::U16, DataType::UInt16),
    (Type::U32, DataType::UInt32),
    (Type::U64, DataType::UInt64),
    (Type::F16, DataType::Float16),
    (Type::F32, DataType::Float32),
    (Type::F64, DataType::Float64),
];
