//! Gives the columns of an element to Arrow.

use std::sync::Arc;

use accel_core::lang::Structure;
use accel_ir::error::{Site, internal};
use accel_runtime::array::{Column, Host};
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, BooleanArray, DictionaryArray, StructArray, UInt32Array, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use arrow_schema::Field;

use super::{CONVERTIBLE, Dictionaries, NEEDS_DICTIONARIES, TYPES, is_code, qualified, refusal};
use crate::{ErrorKind, Result};

pub(super) struct Exporter<'a> {
    pub site: Site,
    pub dictionaries: Option<&'a Dictionaries>,
    pub len: usize,
    /// The columns that are still to be written.
    pub columns: std::slice::Iter<'a, Column>,
}

/// A column that has a copy on the host. Holding it keeps it from being updated in place.
struct OnHost(Column);

impl AsRef<[u8]> for OnHost {
    fn as_ref(&self) -> &[u8] {
        self.0.on_host().map_or(&[], Host::bytes)
    }
}

/// The memory of a column, without a copy.
pub(super) fn buffer(column: &Column) -> Result<Buffer> {
    Ok(match column.host()?.bytes() {
        // Arrow wants even an empty buffer aligned.
        [] => Buffer::from_vec(Vec::<u64>::new()),
        _ => bytes::Bytes::from_owner(OnHost(column.clone())).into(),
    })
}

/// A column of `bool`, as bits.
pub(super) fn bits(column: &Column) -> Result<BooleanBuffer> {
    let bytes = column.host()?.bytes();
    Ok(BooleanBuffer::collect_bool(bytes.len(), |at| bytes[at] != 0))
}

impl<'a> Exporter<'a> {
    fn next(&mut self) -> &'a Column {
        self.columns.next().expect("each field has a column")
    }

    /// The next field. `nulls` are those of its own `Option`, and `outer` those of the ones around it.
    pub fn field(
        &mut self,
        name: &str,
        structure: &Structure,
        nulls: Option<NullBuffer>,
        outer: Option<&NullBuffer>,
    ) -> Result<ArrayRef> {
        let refuse = |what: String| Err(refusal(self.site, name, what, CONVERTIBLE));
        let all_nulls = NullBuffer::union(nulls.as_ref(), outer);
        match structure {
            Structure::Option(_) if nulls.is_some() => refuse("has two `Option`s".to_string()),
            Structure::Option(inner) => {
                let nulls = bits(self.next())?.into();
                self.field(name, inner, Some(nulls), outer)
            }
            Structure::Primitive(ty) => match TYPES.into_iter().find(|(own, _)| own == ty) {
                None => refuse(format!("is of {ty}")),
                Some((accel_ir::Type::Bool, _)) => {
                    Ok(Arc::new(BooleanArray::new(bits(self.next())?, nulls)))
                }
                Some((_, data_type)) => {
                    let data = ArrayData::builder(data_type).len(self.len).nulls(nulls);
                    data.add_buffer(buffer(self.next())?).build().map(make_array).map_err(internal)
                }
            },
            // Within a `None`, a code may be any number.
            Structure::Fields(own, _) if is_code(own) => self.strings(name, all_nulls),
            Structure::Fields(_, members) => {
                let (mut fields, mut children) = (Vec::new(), Vec::new());
                for (member, inner) in members {
                    let child =
                        self.field(&qualified(name, member), inner, None, all_nulls.as_ref())?;
                    let is_nullable = matches!(inner, Structure::Option(_));
                    fields.push(Field::new(*member, child.data_type().clone(), is_nullable));
                    children.push(child);
                }
                let table =
                    StructArray::try_new_with_length(fields.into(), children, all_nulls, self.len);
                Ok(Arc::new(table.map_err(internal)?))
            }
            Structure::Other(own) => refuse(format!("is of `{own}`")),
        }
    }

    fn strings(&mut self, name: &str, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let Some(dictionaries) = self.dictionaries else {
            return Err(refusal(self.site, name, "holds `Code`s", NEEDS_DICTIONARIES));
        };
        let keys = UInt32Array::new(ScalarBuffer::from(buffer(self.next())?), nulls);
        match DictionaryArray::<UInt32Type>::try_new(keys, dictionaries.values(name)) {
            Ok(strings) => Ok(Arc::new(strings)),
            Err(_) => {
                let count = dictionaries.strings(name).len();
                let what = format!(
                    "column `{name}` has a code beyond the {count} strings that were read under that name"
                );
                Err(self.site.advise(
                    ErrorKind::OutOfBounds,
                    what,
                    "give the field the name of the column that its codes came from",
                ))
            }
        }
    }
}
