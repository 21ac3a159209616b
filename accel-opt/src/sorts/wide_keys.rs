//! This module splits a sort whose key is too wide for a thread into several stable sorts, from the
//! last fields of the key to the first. Short rows can then still be sorted on the chip.

use accel_ir::build::{BlockBuilder, Column, ids};
use accel_ir::{Dataflow, Instr, Sort};

use super::on_chip::MAX_KEY_WORDS;
use super::words::Packing;
use crate::replace::used_results;

/// Every sort moves every column, so a key that needs more of them is left to the radix sort.
const MAX_SORTS: usize = 4;

pub(super) fn split(
    block: &mut BlockBuilder<'_>,
    flow: &Dataflow<'_>,
    at: usize,
) -> Option<Vec<Column>> {
    let Instr::Sort(sort) = &flow.body[at] else { return None };
    let mut columns = Vec::from_iter(sort.sources.iter().map(|&source| block.column(source)));
    let packing = Packing::new(columns[..sort.keys].iter().map(|key| key.ty).collect());
    let fields = Vec::from_iter(0..sort.keys);
    let group = |field: usize| packing.word_of(field) / MAX_KEY_WORDS;
    (1..MAX_SORTS).contains(&group(sort.keys - 1)).then_some(())?;

    let shape = block.signature.arrays[sort.results[0]].shape.clone();
    for own in fields.chunk_by(|&a, &b| group(a) == group(b)).rev() {
        let (keys, through) = (own.len(), own[own.len() - 1]);
        columns[..=through].rotate_right(keys);
        let results = block.new_columns(&shape, &Vec::from_iter(columns.iter().map(|one| one.ty)));
        let part = Sort { sources: ids(&columns), keys, results: ids(&results), ..**sort };
        block.body.push(Instr::Sort(Box::new(part)));
        columns = results;
        columns[..=through].rotate_left(keys);
    }
    Some(used_results(flow, at).into_iter().map(|k| columns[k]).collect())
}
