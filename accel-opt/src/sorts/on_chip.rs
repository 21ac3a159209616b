//! This module writes the version of a sort that is one [kernel](RowSort).
//!
//! The kernel sorts [words](super::words), and as few of them as give a stable result. If every
//! column is a key, they hold only the key. Otherwise they end in the element's index, from which
//! the sorted element is read again. A whole row has at most 2^16 elements.

use accel_ir::build::{BlockBuilder, Column, function, read};
use accel_ir::builder::Builder;
use accel_ir::{Kind, RowSort, Type, Value, struct_bytes};

use super::Rows;
use super::window::Window;
use super::words::{FloatCode, Packing};

/// Threads hold no wider elements than a key of this many words, and a word for its index.
pub(super) const MAX_KEY_WORDS: usize = 3;
const MAX_BYTES: usize = 8 * (MAX_KEY_WORDS + 1);

/// How the words stand for an element.
enum Encoding {
    /// They are its integer fields.
    Keys(Packing),
    /// The only word is its only field.
    Float(FloatCode),
    /// They are its key, and then its index in this type.
    Indexed(Packing, Type),
}

impl Encoding {
    fn of(rows: &Rows<'_>, selects: bool) -> Encoding {
        let keys = Vec::from_iter(rows.sources[..rows.keys].iter().map(|key| key.ty));
        let is_bare = !selects && rows.wanted.iter().all(|&k| k < rows.keys);
        match keys[..] {
            [ty @ (Type::F32 | Type::F64)] if is_bare => Encoding::Float(FloatCode(ty)),
            _ if is_bare && !keys.iter().any(|ty| ty.is_float()) => {
                Encoding::Keys(Packing::new(keys))
            }
            _ => {
                let index = if selects { Type::U32 } else { Type::U16 };
                Encoding::Indexed(Packing::new([keys, vec![index]].concat()), index)
            }
        }
    }

    fn words(&self) -> Vec<Type> {
        match self {
            Encoding::Keys(packing) | Encoding::Indexed(packing, _) => packing.words.clone(),
            Encoding::Float(code) => vec![code.0.unsigned()],
        }
    }

    fn encode(&self, out: &mut Builder, key: &[Value], index: Value) -> Vec<Value> {
        match self {
            Encoding::Keys(packing) => packing.pack(out, key),
            Encoding::Float(code) => vec![code.encode(out, key[0], index)],
            Encoding::Indexed(packing, ty) => {
                let index = out.cast(index, *ty);
                packing.pack(out, &[key, &[index]].concat())
            }
        }
    }

    /// The wanted fields of the element of `row` that `words` stand for.
    fn decode(
        &self,
        out: &mut Builder,
        rows: &Rows<'_>,
        row: &[Value],
        words: &[Value],
    ) -> Vec<Value> {
        let fetch = |out: &mut Builder, k: usize, at| {
            let index = rows.index(out, row, at);
            rows.sources[k].at(out, &index)
        };
        let field = |&k: &usize| match self {
            Encoding::Float(code) => code.decode(out, words[0], |out, at| fetch(out, k, at)),
            Encoding::Indexed(packing, _) if k >= rows.keys || rows.sources[k].ty.is_float() => {
                let index = packing.unpack(out, words, rows.keys);
                let index = out.cast(index, Type::I64);
                if rows.are_indices[k] { index } else { fetch(out, k, index) }
            }
            Encoding::Keys(packing) | Encoding::Indexed(packing, _) => {
                packing.unpack(out, words, k)
            }
        };
        rows.wanted.iter().map(field).collect()
    }
}

/// The size of the words of an element, if threads can hold them.
pub(super) fn element_bytes(rows: &Rows<'_>, selects: bool) -> Option<usize> {
    let bytes = struct_bytes(&Encoding::of(rows, selects).words());
    (bytes <= MAX_BYTES).then(|| bytes.next_power_of_two())
}

/// The wanted columns of the sorted rows, or of a window of them.
pub(super) fn sorted(
    block: &mut BlockBuilder<'_>,
    rows: &Rows<'_>,
    window: Option<Window>,
) -> Vec<Column> {
    let (encoding, rank) = (Encoding::of(rows, window.is_some()), rows.outer().len());
    let params = [vec![Type::I64; rank], encoding.words()].concat();
    let sort = RowSort {
        shape: rows.with_len(window.map_or(rows.len(), |window| window.count)),
        first: window.map(|window| window.first),
        radix_key: None,
        finish: function(&params, |out, all| {
            encoding.decode(out, rows, &all[..rank], &all[rank..])
        }),
    };
    block.op(Kind::Sort(Box::new(sort)), rows.shape, |out, index| {
        let key = read(out, &rows.sources[..rows.keys], index);
        encoding.encode(out, &key, index[rank])
    })
}
