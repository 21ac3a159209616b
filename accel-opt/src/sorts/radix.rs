//! This module writes the version of a sort that uses the back end's radix sort.
//!
//! That sort has one column as its key, and is stable. So a key with several fields takes a sort
//! for each, from the last to the first. Every pass moves every column, so indices are sorted as
//! `u32`s where they fit, and a wide element is gathered afterwards if the device can hold it.

use accel_ir::build::{BlockBuilder, Column, ids, read};
use accel_ir::{Capacity, Instr, SizeId, SizeOp, Sort, Type};

use super::Rows;

/// With more columns than this, gathering them once is faster than moving them in each pass.
pub(super) const MAX_MOVED_COLUMNS: usize = 3;
/// The most columns that one sort moves with its key. Further columns get another sort by the same
/// key.
const MAX_PAYLOAD_COLUMNS: usize = 8;
/// An element that would take more sorts than this to move is always gathered.
const MAX_SORTS: usize = 64;

/// Sorts stored columns of `shape` by the first `keys` of them, and moves all of them along.
pub(crate) fn sort_columns(
    block: &mut BlockBuilder<'_>,
    shape: &[SizeId],
    columns: &[Column],
    keys: usize,
    hashed: Option<SizeId>,
) -> Vec<Column> {
    let mut columns = columns.to_vec();
    for key in (0..keys).rev() {
        let (own, mut others) = (columns.remove(key), std::mem::take(&mut columns));
        let sorted_key = loop {
            let moved = others.drain(..others.len().min(MAX_PAYLOAD_COLUMNS));
            let sources = Vec::from_iter([own].into_iter().chain(moved));
            let results =
                block.new_columns(shape, &Vec::from_iter(sources.iter().map(|one| one.ty)));
            let sort = Sort {
                site: block.site,
                sources: ids(&sources),
                keys: 1,
                hashed,
                results: ids(&results),
            };
            block.body.push(Instr::Sort(Box::new(sort)));
            columns.extend(&results[1..]);
            if others.is_empty() {
                break results[0];
            }
        };
        columns.insert(key, sorted_key);
    }
    columns
}

/// Each element's index along the last axis, as `ty`.
fn indices(block: &mut BlockBuilder<'_>, shape: &[SizeId], ty: Type) -> Column {
    block.generate(shape, |out, index| vec![out.cast(index[shape.len() - 1], ty)])[0]
}

/// Moves all the columns, with those that hold indices narrowed to `u32`.
fn moved_narrow(
    block: &mut BlockBuilder<'_>,
    rows: &Rows<'_>,
    hashed: Option<SizeId>,
) -> Vec<Column> {
    let narrow = indices(block, rows.shape, Type::U32);
    let sources = rows.sources.iter().zip(rows.are_indices);
    let sources =
        Vec::from_iter(sources.map(|(&own, &is_index)| if is_index { narrow } else { own }));
    let sorted = sort_columns(block, rows.shape, &sources, rows.keys, hashed);
    widened(block, rows, &sorted)
}

/// The wanted ones of the `sorted` columns, with those that hold indices widened again.
pub(super) fn widened(
    block: &mut BlockBuilder<'_>,
    rows: &Rows<'_>,
    sorted: &[Column],
) -> Vec<Column> {
    let widened = |&k: &usize| match rows.are_indices[k] {
        false => sorted[k],
        true => block.generate(rows.shape, |out, index| {
            let narrow = sorted[k].at(out, index);
            vec![out.cast(narrow, Type::I64)]
        })[0],
    };
    rows.wanted.iter().map(widened).collect()
}

/// Sorts only indices of type `ty`, by each field of the key, and then gathers the columns.
fn gathered(
    block: &mut BlockBuilder<'_>,
    rows: &Rows<'_>,
    hashed: Option<SizeId>,
    ty: Type,
) -> Vec<Column> {
    let gather = |block: &mut BlockBuilder<'_>, order: Column, columns: &[Column]| {
        block.generate(rows.shape, |out, index| {
            let at = order.at(out, index);
            let index = rows.index(out, &index[..index.len() - 1], at);
            read(out, columns, &index)
        })
    };
    let mut order = indices(block, rows.shape, ty);
    for (k, &key) in rows.sources[..rows.keys].iter().enumerate().rev() {
        let key = if k + 1 == rows.keys { key } else { gather(block, order, &[key])[0] };
        order = sort_columns(block, rows.shape, &[key, order], 1, hashed)[1];
    }
    gather(block, order, &rows.pick(&rows.sources))
}

/// The wanted columns of the sorted rows.
pub(super) fn sorted(
    block: &mut BlockBuilder<'_>,
    rows: &Rows<'_>,
    hashed: Option<SizeId>,
) -> Vec<Column> {
    let columns = rows.sources.len();
    let wide =
        |block: &mut BlockBuilder<'_>| match rows.keys * columns.div_ceil(MAX_PAYLOAD_COLUMNS) {
            ..=MAX_SORTS => {
                rows.pick(&sort_columns(block, rows.shape, &rows.sources, rows.keys, hashed))
            }
            _ => gathered(block, rows, hashed, Type::I64),
        };
    let gathers = columns > MAX_MOVED_COLUMNS;
    if !gathers && !rows.are_indices.contains(&true) {
        return wide(block);
    }
    let mut is_narrow = block.size_by(rows.len(), SizeOp::Le, u32::MAX.into());
    if gathers {
        let bytes: usize = rows.sources.iter().map(|source| source.ty.bytes()).sum();
        let count = block.count(rows.shape);
        // The sources and the results, and three copies of a key with its index.
        let fits = block.fits(count, 2 * bytes + 48, Capacity::Memory);
        is_narrow = block.size(is_narrow, SizeOp::Min, fits);
    }
    block.guard(is_narrow, rows.shape, |block, holds| match holds {
        true if gathers => gathered(block, rows, hashed, Type::U32),
        true => moved_narrow(block, rows, hashed),
        false => wide(block),
    })
}
