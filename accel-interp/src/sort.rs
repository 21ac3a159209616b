//! Interprets a stable sort by comparison: sorts the positions of each row by key, and then gathers
//! each column. NaNs sort last.

use std::cmp::Ordering;

use accel_ir::error::Result;
use accel_ir::{Signature, Sort};
use accel_runtime::array::{Host, try_with_capacity};
use accel_runtime::exec::Environment;

/// Compares the elements of a column at two positions.
fn compare(field: &Host, a: usize, b: usize) -> Ordering {
    let (ty, [x, y]) = (field.ty(), [a, b].map(|position| field.get(position).unwrap_or(0) as u64));
    if !ty.is_float() {
        return ty.int(x).cmp(&ty.int(y));
    }
    let [x, y] = [x, y].map(|bits| ty.float(bits));
    x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan()))
}

/// Computes the results of `sort`.
pub(crate) fn run(sort: &Sort, state: &Environment, signature: &Signature) -> Result<Vec<Host>> {
    let sources = sort.sources.iter().map(|&array| state.column(array)?.host());
    let sources = sources.collect::<Result<Vec<&Host>>>()?;
    let shape = &signature.arrays[sort.sources[0]].shape;
    let [len, row_len] =
        [shape, &shape[shape.len() - 1..]].map(|axes| state.sizes.count(axes) as usize);

    let mut order = try_with_capacity(len)?;
    order.extend(0..len);
    // Breaking ties by position makes the sort stable. The standard stable sort allocates, and
    // would abort if memory ran out.
    for row in order.chunks_mut(row_len.max(1)) {
        row.sort_unstable_by(|&a, &b| {
            let mut fields = sources[..sort.keys].iter().map(|field| compare(field, a, b));
            fields.find(|order| order.is_ne()).unwrap_or(a.cmp(&b))
        });
    }

    let reorder = |source: &&Host| {
        let mut column = Host::zeroed(source.ty(), len)?;
        for (to, &from) in order.iter().enumerate() {
            column.set(to, source.get(from).unwrap_or(0));
        }
        Ok(column)
    };
    sources.iter().map(reorder).collect()
}
