//! Represents columns of strings: as a [`Code`] for each, or as all their bytes in [`Strings`].

use std::collections::HashMap;
use std::sync::Arc;

use accel_core::lang::{from_raw, raw};
use accel_ir::Type;
use accel_ir::error::Site;
use accel_runtime::array::{Column, RawArray, try_with_capacity};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeStringArray, RecordBatch, make_array};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::DataType;
use indexmap::IndexSet;

use super::export::{bits, buffer};
use super::import::{joined, validity};
use super::{as_structs, read, refusal, write_batch};
use crate::{Elt, ErrorKind, Result, Segments, Vector};

/// A string, as its position in the dictionary of its column. See [`Dictionaries`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Elt)]
pub struct Code(pub u32);

/// The distinct strings of each column that has been read as [`Code`]s.
///
/// Codes count from 0 in the order in which strings are first met, so they can index bins. Columns of
/// the same name share a dictionary, so the codes of two tables can be compared and joined. The methods
/// convert as those of [`Arrow`](crate::Arrow) do, and have their errors.
///
/// ```
/// use accel::*;
///
/// #[derive(Clone, Copy, Elt)]
/// struct Sale {
///     city: Code,
///     cents: i64,
/// }
///
/// let batch = arrow_array::record_batch!(
///     ("city", Utf8, ["Oslo", "Lima", "Oslo"]),
///     ("cents", Int64, [1, 20, 300])
/// ).unwrap();
/// let mut names = Dictionaries::new();
/// let sales: Vector<Sale> = names.read_batches(&[batch])?;
///
/// let (cities, cents) = map(|sale| (sale.city.0, sale.cents), sales).unzip();
/// let totals = run(cents.reduce_by_index(|a, b| a + b, 0, names.strings("city").len(), cities))?;
/// assert!(names.strings("city").zip(totals.to_vec()?).eq([("Oslo", 301), ("Lima", 20)]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Dictionaries(HashMap<String, IndexSet<Box<str>>>);

/// Reads the string at a position of a chunk.
type Reader<'a> = Box<dyn Fn(usize) -> Option<&'a str> + 'a>;

fn reader<'a>(site: Site, name: &str, chunk: &'a dyn Array) -> Result<Reader<'a>> {
    let value: Box<dyn Fn(usize) -> &'a str> = match chunk.data_type() {
        DataType::Utf8 => Box::new(|at| chunk.as_string::<i32>().value(at)),
        DataType::LargeUtf8 => Box::new(|at| chunk.as_string::<i64>().value(at)),
        DataType::Utf8View => Box::new(|at| chunk.as_string_view().value(at)),
        DataType::Null => return Ok(Box::new(|_| None)),
        DataType::Dictionary(..) => {
            let (keys, values) =
                (keys(chunk), reader(site, name, chunk.as_any_dictionary().values())?);
            return Ok(Box::new(move |at| chunk.is_valid(at).then(|| values(keys[at]))?));
        }
        other => {
            let what = format!("holds {other}, not strings");
            return Err(refusal(site, name, what, "cast it to Utf8 with Arrow"));
        }
    };
    Ok(Box::new(move |at| chunk.is_valid(at).then(|| value(at))))
}

/// The keys of a chunk with a dictionary. If that is empty, all its rows are null.
fn keys(chunk: &dyn Array) -> Vec<usize> {
    let chunk = chunk.as_any_dictionary();
    if chunk.values().is_empty() { Vec::new() } else { chunk.normalized_keys() }
}

impl Dictionaries {
    /// No dictionaries.
    pub fn new() -> Self {
        Self::default()
    }

    /// The rows of some record batches. Each column of strings that has a `Code` for its field adds to
    /// the dictionary of its name.
    #[track_caller]
    pub fn read_batches<T: Elt>(&mut self, batches: &[RecordBatch]) -> Result<Vector<T>> {
        read(Site::here("read_batches"), "", &as_structs(batches), Some(self))
    }

    /// The elements of the chunks of one column, with the dictionary of `name`.
    #[track_caller]
    pub fn read_column<T: Elt>(&mut self, name: &str, chunks: &[ArrayRef]) -> Result<Vector<T>> {
        read(Site::here("read_column"), name, chunks, Some(self))
    }

    /// A record batch in which each `Code` is a string of the dictionary that has the name of its field.
    ///
    /// # Errors
    /// Also `OutOfBounds` for a code that is not in that dictionary.
    #[track_caller]
    pub fn write_batch<T: Elt>(&self, rows: &Vector<T>) -> Result<RecordBatch> {
        write_batch(Site::here("write_batch"), rows, Some(self))
    }

    /// The strings of a column, in the order of their codes. A field of a struct column is named as in
    /// `address.city`.
    pub fn strings(&self, column: &str) -> impl ExactSizeIterator<Item = &str> + use<'_> {
        let all = self.0.get(column).map_or(indexmap::set::Slice::new(), IndexSet::as_slice);
        all.iter().map(|string| &**string)
    }

    /// The code of a string, if the column has it.
    pub fn code(&self, column: &str, string: &str) -> Option<Code> {
        self.0.get(column)?.get_index_of(string).map(|at| Code(at as u32))
    }

    /// The string with a code, if the column has one.
    pub fn string(&self, column: &str, code: Code) -> Option<&str> {
        self.0.get(column)?.get_index(code.0 as usize).map(|string| &**string)
    }

    pub(super) fn lengths(&self) -> HashMap<String, usize> {
        self.0.iter().map(|(column, strings)| (column.clone(), strings.len())).collect()
    }

    /// Forgets the strings that were added since the dictionaries had these lengths.
    pub(super) fn truncate(&mut self, lengths: &HashMap<String, usize>) {
        for (column, strings) in &mut self.0 {
            strings.truncate(lengths.get(column).copied().unwrap_or(0));
        }
    }

    pub(super) fn values(&self, column: &str) -> ArrayRef {
        Arc::new(LargeStringArray::from_iter_values(self.strings(column)))
    }

    /// The codes of a column. The `excused` rows lie within a `None`, and add no strings.
    pub(super) fn encode(
        &mut self,
        site: Site,
        name: &str,
        chunks: &[ArrayRef],
        excused: &[Option<NullBuffer>],
    ) -> Result<Column> {
        let (known, mut excused) = (self.0.entry(name.to_string()).or_default(), excused.iter());
        let mut code = |string: Option<&str>| {
            let at = string.map(|own| {
                known.get_index_of(own).unwrap_or_else(|| known.insert_full(own.into()).0)
            });
            u32::try_from(at.unwrap_or(0)).map_err(|_| {
                site.blame(
                    ErrorKind::Limit,
                    format!("column `{name}` has over 2^32 distinct strings"),
                )
            })
        };
        joined(Type::U32, chunks, |chunk, bytes| {
            let (string, codes) = (reader(site, name, chunk)?, bytes.as_chunks_mut().0);
            // Rows that share an entry of Arrow's dictionary share its address, and need no hashing.
            let (mut cached, nulls) =
                ([(None::<&str>, 0); 251], excused.next().and_then(Option::as_ref));
            for (at, bytes) in codes.iter_mut().enumerate() {
                let own = string(at).filter(|_| nulls.is_none_or(|nulls| nulls.is_valid(at)));
                let slot = &mut cached[own.map_or(0, |own| own.as_ptr().addr() % 251)];
                if slot.0.map(std::ptr::from_ref) != own.map(std::ptr::from_ref) {
                    *slot = (own, code(own)?);
                }
                *bytes = slot.1.to_ne_bytes();
            }
            Ok(())
        })
    }
}

/// A column of strings as their UTF-8 bytes, for work on the text itself.
///
/// ```
/// use accel::*;
/// use arrow_array::StringArray;
///
/// let words = Strings::from_arrow(&StringArray::from(vec!["banana", "", "kiwi"]))?;
/// let is_a = use_(&words.bytes).eq(b'a').cast::<i32>();
/// assert_eq!(run(is_a.fold_seg(|a, b| a + b, 0, words.segments()))?.to_vec()?, [3, 0, 0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Strings {
    /// The bytes of all the strings, one string after another.
    pub bytes: Vector<u8>,
    /// Where each string begins in `bytes`, and then where the last one ends.
    pub offsets: Vector<i64>,
    /// Whether each string is not null. A null has no bytes.
    pub is_valid: Vector<bool>,
}

impl Strings {
    /// Strings from their parts, which [`to_arrow`](Self::to_arrow) checks.
    pub fn new(bytes: Vector<u8>, offsets: Vector<i64>, is_valid: Vector<bool>) -> Strings {
        Strings { bytes, offsets, is_valid }
    }

    /// A copy of the strings of a column.
    ///
    /// # Errors
    /// `ElementType` if it holds something else.
    #[track_caller]
    pub fn from_arrow(column: &dyn Array) -> Result<Strings> {
        Self::from_arrow_chunks(&[make_array(column.to_data())])
    }

    /// As [`from_arrow`](Self::from_arrow), for the chunks of a column.
    #[track_caller]
    pub fn from_arrow_chunks(chunks: &[ArrayRef]) -> Result<Strings> {
        let site = Site::here("Strings::from_arrow");
        let readers = chunks.iter().map(|chunk| Ok((reader(site, "", chunk)?, chunk.len())));
        let readers = readers.collect::<Result<Vec<_>>>()?;
        let all = || {
            readers.iter().flat_map(|(string, len)| (0..*len).map(|at| string(at).unwrap_or("")))
        };
        let (len, total) = all().fold((0, 0), |(len, total), own| (len + 1, total + own.len()));
        let (mut bytes, mut offsets) = (try_with_capacity(total)?, try_with_capacity(len + 1)?);
        offsets.push(0);
        for string in all() {
            bytes.extend_from_slice(string.as_bytes());
            offsets.push(bytes.len() as i64);
        }
        let columns = [validity(chunks)?].into_iter().collect();
        let is_valid = from_raw(RawArray { shape: [len][..].into(), columns });
        Ok(Strings { bytes: bytes.into(), offsets: offsets.into(), is_valid })
    }

    /// A segment of [`bytes`](Self::bytes) for each string.
    pub fn segments(&self) -> Segments<i64> {
        Segments::offsets(&self.offsets)
    }

    /// The strings as a column of Arrow's `LargeUtf8`, which shares their bytes.
    ///
    /// # Errors
    /// `Format` if the parts do not fit together, or a string is not UTF-8.
    #[track_caller]
    pub fn to_arrow(&self) -> Result<ArrayRef> {
        let site = Site::here("Strings::to_arrow");
        let refuse = |why: &str| site.advise(ErrorKind::Format, "these are no valid strings", why);
        let offsets = self.offsets.as_slice()?;
        if offsets.first().is_none_or(|&first| first < 0) || !offsets.is_sorted() {
            return Err(refuse("the offsets must ascend from 0 or more, and cannot be empty"));
        }
        let offsets = OffsetBuffer::new(buffer(&raw(&self.offsets).columns[0])?.into());
        let nulls = NullBuffer::new(bits(&raw(&self.is_valid).columns[0])?);
        match LargeStringArray::try_new(offsets, buffer(&raw(&self.bytes).columns[0])?, Some(nulls))
        {
            Ok(strings) => Ok(Arc::new(strings)),
            Err(why) => Err(refuse(&why.to_string())),
        }
    }
}
