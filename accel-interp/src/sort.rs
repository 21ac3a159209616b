//! Interprets a stable sort by comparison: sorts the positions by key, and then gathers each
//! column. NaNs sort last.

use accel_ir::error::Result;
use accel_ir::{Signature, Sort};
use accel_runtime::array::{Host, try_with_capacity};
use accel_runtime::exec::Environment;

/// Computes the results of `sort`.
pub(crate) fn run(sort: &Sort, state: &Environment, signature: &Signature) -> Result<Vec<Host>> {
    let sources = sort.sources.iter().map(|&array| state.column(array)?.host());
    let sources = sources.collect::<Result<Vec<&Host>>>()?;
    let key = &signature.arrays[sort.sources[0]];
    let len = state.sizes.count(&key.shape) as usize;

    let mut order = try_with_capacity(len)?;
    order.extend(0..len);
    // Breaking ties by position makes the sort stable. The standard stable sort allocates, and
    // would abort if memory ran out.
    order.sort_unstable_by(|a, b| {
        let [x, y] = [a, b].map(|&position| sources[0].get(position).unwrap_or(0) as u64);
        if !key.ty.is_float() {
            return (key.ty.int(x), a).cmp(&(key.ty.int(y), b));
        }
        let [x, y] = [x, y].map(|bits| key.ty.float(bits));
        x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan())).then(a.cmp(b))
    });

    let reorder = |source: &&Host| {
        let mut column = Host::zeroed(source.ty(), len)?;
        for (to, &from) in order.iter().enumerate() {
            column.set(to, source.get(from).unwrap_or(0));
        }
        Ok(column)
    };
    sources.iter().map(reorder).collect()
}
