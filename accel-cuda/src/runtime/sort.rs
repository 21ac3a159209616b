//! Queues the launches of a sort: two to begin with, and one for each digit of the key.

use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::Result;
use accel_runtime::exec::Sorting;
use accel_runtime::parallel;

use super::module::Module;
use super::queue::{Label, Queue};
use super::{Allocation, Gpu};
use crate::driver::Word;
use crate::skeleton;
use crate::strategy::DIGITS;

/// The size of `Ledger` in `sort.cuh`.
const LEDGER_BYTES: u64 = 8 * 8 * (DIGITS + 1);
/// The keys that a thread counts, or the words that it clears, before more blocks pay.
const EACH: u64 = 16;

/// The kernels that clear, count and move.
pub(super) type Sorter = [Arc<Module>; 3];

pub(super) fn sorter(gpu: &Gpu, types: &Vec<Type>) -> Result<Sorter> {
    if let Some(sorter) = gpu.sorters.lock().get(types) {
        return Ok(sorter);
    }
    let sources = skeleton::sort::print(types, &gpu.tuning);
    parallel::each(sources.iter(), sources.len(), |source| {
        gpu.context.within(|_| gpu.module(source)).map(drop)
    })?;
    let [clear, count, shift] = sources.each_ref().map(|source| gpu.module(source));
    let sorter = [clear?, count?, shift?];
    let _evicted = gpu.sorters.lock().insert(types.clone(), sorter.clone());
    Ok(sorter)
}

pub(super) fn sort(
    gpu: &Gpu,
    queue: &mut Queue,
    sorting: &Sorting<Allocation>,
) -> Result<Vec<Allocation>> {
    let (context, tuning, len) = (&gpu.context, &gpu.tuning, sorting.len);
    let types: Vec<Type> = sorting.columns.iter().map(|(ty, _)| *ty).collect();
    let [clear, count, shift] = sorter(gpu, &types)?;
    let tiles = len.div_ceil(tuning.sort_tile(&types).1 as u64 * u64::from(tuning.sort_threads()));
    // A tile's count of a digit shares a word with two bits.
    let (is_wide, digits) =
        (len >= tuning.narrow_limit / 2, u64::from(sorting.bits.div_ceil(DIGITS.ilog2())));
    let ledger_bytes = LEDGER_BYTES + tiles * DIGITS * if is_wide { 8 } else { 4 };
    let ledger = Allocation::new(context, ledger_bytes as usize)?;
    let mut launch =
        |module, grid: [u32; 2], numbers: &[u64], buffers: &[&Allocation], bytes: u64| {
            let numbers =
                [Word::Control].into_iter().chain(numbers.iter().copied().map(Word::Plain));
            let words = numbers.chain(buffers.iter().map(|buffer| queue.address(buffer))).collect();
            let label = Label { sites: std::slice::from_ref(&sorting.site), bytes };
            queue.push(gpu, module, grid, words, label)
        };
    let grid = |items: u64| {
        let blocks = items.div_ceil(EACH * u64::from(tuning.threads)).min(tuning.busy_blocks);
        // A block counts in 32 bits.
        [blocks.max(items.div_ceil(1 << 31)) as u32, tuning.threads]
    };
    launch(&clear, grid(ledger_bytes / 8), &[ledger_bytes / 8], &[&ledger], ledger_bytes)?;
    let keys = len * types[0].bytes() as u64;
    launch(&count, grid(len), &[len, digits], &[&ledger, &sorting.columns[0].1], keys)?;

    // The elements go from the sources to `written`, and from then on between that and `spare`.
    let (mut written, mut spare): (Vec<Allocation>, _) = Default::default();
    let moved = 2 * len * types.iter().map(|ty| ty.bytes() as u64).sum::<u64>();
    for digit in 0..digits {
        std::mem::swap(&mut written, &mut spare);
        for ty in &types[written.len()..] {
            written.push(Allocation::new(context, len as usize * ty.bytes())?);
        }
        let from = |k: usize| spare.get(k).unwrap_or(&sorting.columns[k].1);
        let pairs = written.iter().enumerate().flat_map(|(k, to)| [from(k), to]);
        let buffers: Vec<_> = [&ledger].into_iter().chain(pairs).collect();
        let grid = [tiles as u32, tuning.sort_threads()];
        launch(&shift, grid, &[len, digit, is_wide.into()], &buffers, moved)?;
    }
    Ok(written)
}
