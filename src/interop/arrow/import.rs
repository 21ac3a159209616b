//! Reads Arrow's chunks as the columns of an element.

use accel_core::lang::Structure;
use accel_ir::Type;
use accel_ir::error::Site;
use accel_runtime::array::{Column, Host};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_schema::DataType;

use super::{CONVERTIBLE, Dictionaries, NEEDS_DICTIONARIES, TYPES, is_code, qualified, refusal};
use crate::{ErrorKind, Result};

pub(super) struct Importer<'a> {
    pub site: Site,
    pub dictionaries: Option<&'a mut Dictionaries>,
    /// The columns so far.
    pub columns: Vec<Column>,
}

/// The type of the integers or the floats that Arrow stores for a type.
fn stored(data_type: &DataType) -> Option<Type> {
    use DataType::*;
    match data_type {
        Date32 | Time32(_) => Some(Type::I32),
        Date64 | Time64(_) | Timestamp(..) | Duration(_) => Some(Type::I64),
        _ => TYPES.iter().find(|(_, own)| own == data_type).map(|&(ty, _)| ty),
    }
}

/// The bytes of a chunk of primitives.
struct Values(Buffer);

impl Values {
    fn of(chunk: &ArrayRef, size: usize) -> Values {
        let data = chunk.to_data();
        Values(data.buffers()[0].slice_with_length(data.offset() * size, data.len() * size))
    }
}

impl AsRef<[u8]> for Values {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A column of which `fill` writes the part for each chunk, which starts as zeros.
pub(super) fn joined(
    ty: Type,
    chunks: &[ArrayRef],
    mut fill: impl FnMut(&ArrayRef, &mut [u8]) -> Result<()>,
) -> Result<Column> {
    let len = chunks.iter().map(|chunk| chunk.len()).sum();
    let host = Host::written(ty, len, |mut rest| {
        chunks.iter().try_for_each(|chunk| {
            fill(chunk, rest.split_off_mut(..chunk.len() * ty.bytes()).expect("the lengths add up"))
        })
    });
    host.map(Column::from)
}

/// Whether each element is not null.
pub(super) fn validity(chunks: &[ArrayRef]) -> Result<Column> {
    joined(Type::Bool, chunks, |chunk, flags| {
        match chunk.logical_nulls() {
            Some(nulls) => nulls.valid_indices().for_each(|at| flags[at] = 1),
            None => flags.fill(1),
        }
        Ok(())
    })
}

impl Importer<'_> {
    /// Adds the columns of a field. For each chunk, `excused` says which rows lie within a `None`.
    pub fn field(
        &mut self,
        name: &str,
        structure: &Structure,
        chunks: &[ArrayRef],
        excused: &[Option<NullBuffer>],
    ) -> Result<()> {
        let Structure::Option(inner) = structure else {
            self.value(name, structure, chunks, excused)?;
            return self.refuse_nulls(name, chunks, excused);
        };
        self.columns.push(validity(chunks)?);
        let both = |(chunk, outer): (&ArrayRef, &Option<_>)| {
            NullBuffer::union(chunk.logical_nulls().as_ref(), outer.as_ref())
        };
        self.value(name, inner, chunks, &Vec::from_iter(chunks.iter().zip(excused).map(both)))
    }

    fn refuse_nulls(
        &self,
        name: &str,
        chunks: &[ArrayRef],
        excused: &[Option<NullBuffer>],
    ) -> Result<()> {
        let mut before = 0;
        for (chunk, excused) in chunks.iter().zip(excused) {
            let counts = |&at: &usize| excused.as_ref().is_none_or(|own| own.is_valid(at));
            let nulls = chunk.logical_nulls().filter(|nulls| nulls.null_count() > 0);
            if let Some(at) = nulls.and_then(|nulls| (!nulls.inner()).set_indices().find(counts)) {
                let what = format!("has a null in row {}", before + at);
                return Err(refusal(self.site, name, what, "read it as an `Option`"));
            }
            before += chunk.len();
        }
        Ok(())
    }

    fn value(
        &mut self,
        name: &str,
        structure: &Structure,
        chunks: &[ArrayRef],
        excused: &[Option<NullBuffer>],
    ) -> Result<()> {
        let column = match structure {
            Structure::Primitive(ty) => self.primitive(name, *ty, chunks)?,
            Structure::Fields(own, _) if is_code(own) => match &mut self.dictionaries {
                Some(dictionaries) => dictionaries.encode(self.site, name, chunks, excused)?,
                None => {
                    return Err(refusal(self.site, name, "is read as `Code`", NEEDS_DICTIONARIES));
                }
            },
            Structure::Fields(own, fields) => {
                return fields.iter().try_for_each(|(field, structure)| {
                    let child = |chunk| self.child(name, own, field, chunk);
                    let children = chunks.iter().map(child).collect::<Result<Vec<_>>>()?;
                    self.field(&qualified(name, field), structure, &children, excused)
                });
            }
            Structure::Option(_) => {
                return Err(refusal(
                    self.site,
                    name,
                    "cannot be read as two `Option`s",
                    CONVERTIBLE,
                ));
            }
            Structure::Other(own) => {
                return Err(refusal(
                    self.site,
                    name,
                    format!("cannot be read as `{own}`"),
                    CONVERTIBLE,
                ));
            }
        };
        self.columns.push(column);
        Ok(())
    }

    /// The part of a chunk that holds one field of the struct `owner`.
    fn child(&self, name: &str, owner: &str, field: &str, chunk: &ArrayRef) -> Result<ArrayRef> {
        let Some(table) = chunk.as_struct_opt() else {
            let what = format!("holds {}, not the fields of `{owner}`", chunk.data_type());
            return match chunk.data_type() {
                DataType::Null => Ok(chunk.clone()),
                _ => Err(refusal(
                    self.site,
                    name,
                    what,
                    "a record batch or a struct column has those",
                )),
            };
        };
        let names = table.column_names();
        let what = match names.iter().filter(|own| **own == field).count() {
            1 if let Some(child) = table.column_by_name(field) => return Ok(child.clone()),
            0 => "there is no column",
            _ => "there is more than one column",
        };
        let (what, hint) =
            (format!("{what} `{}`", qualified(name, field)), format!("the columns are {names:?}"));
        Err(self.site.advise(ErrorKind::Format, what, &hint))
    }

    fn primitive(&self, name: &str, ty: Type, chunks: &[ArrayRef]) -> Result<Column> {
        let types = chunks.iter().map(|chunk| chunk.data_type()).filter(|own| !own.is_null());
        if let Some(other) = types.clone().find(|own| stored(own) != Some(ty)) {
            let hint = match stored(other) {
                Some(own) => format!("read it as {own}, and then `cast`"),
                None => format!("{CONVERTIBLE}. Strings are read as `Code` or as `Strings`"),
            };
            return Err(refusal(self.site, name, format!("holds {other}, not {ty}"), &hint));
        }
        // Times in different units would look alike.
        if let Some((first, other)) = types.clone().zip(types.skip(1)).find(|(a, b)| a != b) {
            let what = format!("has chunks of both {first} and {other}");
            return Err(refusal(self.site, name, what, "cast them to one type"));
        }
        match chunks {
            [only] if only.data_type().is_primitive() => {
                Host::in_bytes(ty, Values::of(only, ty.bytes())).map(Column::from)
            }
            _ => joined(ty, chunks, |chunk, bytes| {
                match chunk.data_type() {
                    DataType::Null => {}
                    DataType::Boolean => {
                        chunk.as_boolean().values().set_indices().for_each(|at| bytes[at] = 1)
                    }
                    _ => bytes.copy_from_slice(Values::of(chunk, ty.bytes()).as_ref()),
                }
                Ok(())
            }),
        }
    }
}
