//! This module writes the version of a sort whose radix sort computes its own elements.
//!
//! That sort reads each key twice, for its histograms and for its first pass, so only cheap
//! producers that read in order are worth taking in.

use accel_ir::build::{BlockBuilder, Column, function};
use accel_ir::builder::Builder;
use accel_ir::{ArrayOp, Capacity, Def, Kind, Op, RowSort, SizeId, SizeOp, Type, Value};

use super::Rows;
use super::radix::MAX_MOVED_COLUMNS;
use crate::analysis::{self, Stride, region_cost};

/// The most instructions that the producers of an element may take.
const MAX_WORK: u64 = 48;
/// They may read this many times the bytes of an element. Storing it moves three times those bytes.
const MAX_READ_FACTOR: usize = 2;
/// The memory must hold this many times the elements, for the inputs, the results and their spares.
const MEMORY_FACTOR: usize = 16;

/// A size that is positive where this version suits the sort, if it ever does.
pub(super) fn suits(
    block: &mut BlockBuilder<'_>,
    rows: &Rows<'_>,
    producers: &[&ArrayOp],
) -> Option<SizeId> {
    let has_words = rows.sources.iter().all(|source| !source.ty.is_complex());
    (rows.keys == 1
        && rows.sources.len() <= MAX_MOVED_COLUMNS
        && has_words
        && !producers.is_empty())
    .then_some(())?;
    let (mut work, mut read_bytes) = (0, 0);
    for ArrayOp { element, space, .. } in producers {
        work += region_cost(&element.body, &element.values);
        for read in analysis::reads(element, &element.body.params, space, block.signature) {
            let is_stored = producers.iter().all(|other| !other.results.contains(&read.array));
            match read.strides.last() {
                None | Some(Stride::Invariant) => {}
                Some(Stride::Contiguous) => {
                    read_bytes += usize::from(is_stored) * block.column(read.array).ty.bytes()
                }
                _ => return None,
            }
        }
    }
    let bytes: usize = word_types(rows).iter().map(|ty| ty.bytes()).sum();
    (work <= MAX_WORK && read_bytes <= MAX_READ_FACTOR * bytes).then_some(())?;
    let count = block.count(rows.shape);
    let conditions = [
        block.fits(count, MEMORY_FACTOR * bytes, Capacity::UnsplitMemory),
        block.size_by(rows.len(), SizeOp::Le, u32::MAX.into()),
        block.size_by(count, SizeOp::Min, 1),
    ];
    Some(block.reduce(SizeOp::Min, &conditions))
}

fn word_types(rows: &Rows<'_>) -> Vec<Type> {
    let word = |(source, &is_index): (&Column, &bool)| {
        if is_index { Type::U32 } else { source.ty.unsigned() }
    };
    rows.sources.iter().zip(rows.are_indices).map(word).collect()
}

/// `value` as another type, with the same bits if that has the same size.
fn converted(out: &mut Builder, value: Value, ty: Type) -> Value {
    match out.values()[value].ty.is_float() || ty.is_float() {
        true => out.push(Def::new(ty, Op::Bitcast, &[value])),
        false => out.cast(value, ty),
    }
}

/// The wanted columns of the sorted rows.
pub(super) fn sorted(block: &mut BlockBuilder<'_>, rows: &Rows<'_>) -> Vec<Column> {
    let (words, rank) = (word_types(rows), rows.outer().len());
    let stored = |k: usize| if rows.are_indices[k] { Type::U32 } else { rows.sources[k].ty };
    let finish = function(&[&vec![Type::I64; rank], &words[..]].concat(), |out, all| {
        (0..words.len()).map(|k| converted(out, all[rank + k], stored(k))).collect()
    });
    let sort =
        RowSort { shape: rows.shape.to_vec(), first: None, radix_key: Some(stored(0)), finish };
    let sorted = block.op(Kind::Sort(Box::new(sort)), rows.shape, |out, index| {
        let word = |(source, &ty): (&Column, &Type)| {
            let value = source.at(out, index);
            converted(out, value, ty)
        };
        rows.sources.iter().zip(&words).map(word).collect()
    });
    super::radix::widened(block, rows, &sorted)
}
