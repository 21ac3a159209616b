//! Queues the launches of a Onesweep radix sort: one that clears its state, one that builds the
//! digit histograms, and one for each digit of the key.

use std::sync::Arc;

use accel_ir::Type;
use accel_ir::error::Result;
use accel_runtime::exec::SortLaunch;
use accel_runtime::parallel;

use super::module::Module;
use super::queue::{Label, Queue};
use super::{Allocation, Gpu};
use crate::driver::Word;
use crate::skeleton;
use crate::strategy::RADIX;

/// The size of `SortState` in `radix_sort.cuh`.
const STATE_BYTES: u64 = 8 * 8 * (RADIX + 1);
/// A thread counts this many keys, or clears this many words, before more blocks are worthwhile.
const ITEMS_PER_THREAD: u64 = 16;

/// The kernels that clear the state, build the histograms and sort by one digit.
pub(super) type SortModules = [Arc<Module>; 3];

pub(super) fn sort_modules(gpu: &Gpu, types: &Vec<Type>) -> Result<SortModules> {
    if let Some(sort_modules) = gpu.sort_kernels.lock().get(types) {
        return Ok(sort_modules);
    }
    let sources = skeleton::sort::print(types, &gpu.tuning);
    parallel::each(sources.iter(), sources.len(), |source| {
        gpu.context.within(|_| gpu.module(source)).map(drop)
    })?;
    let [clear, count, digit_pass] = sources.each_ref().map(|source| gpu.module(source));
    let sort_modules = [clear?, count?, digit_pass?];
    let _evicted = gpu.sort_kernels.lock().insert(types.clone(), sort_modules.clone());
    Ok(sort_modules)
}

pub(super) fn sort(
    gpu: &Gpu,
    queue: &mut Queue,
    sorting: &SortLaunch<Allocation>,
) -> Result<Vec<Allocation>> {
    let (context, tuning, len) = (&gpu.context, &gpu.tuning, sorting.len);
    let types: Vec<Type> = sorting.columns.iter().map(|(ty, _)| *ty).collect();
    let [clear, count, digit_pass] = sort_modules(gpu, &types)?;
    let tiles = len.div_ceil(tuning.sort_tile(&types).1 as u64 * u64::from(tuning.sort_threads()));
    // A look-back entry holds a count and a two-bit phase, so long inputs need 64-bit entries.
    let (is_wide, digits) =
        (len >= tuning.narrow_limit / 2, u64::from(sorting.bits.div_ceil(RADIX.ilog2())));
    let state_bytes = STATE_BYTES + tiles * RADIX * if is_wide { 8 } else { 4 };
    let state = Allocation::new(context, state_bytes as usize)?;
    let mut launch =
        |module, grid: [u32; 2], numbers: &[u64], buffers: &[&Allocation], bytes: u64| {
            let numbers =
                [Word::Control].into_iter().chain(numbers.iter().copied().map(Word::Plain));
            let words = numbers.chain(buffers.iter().map(|buffer| queue.address(buffer))).collect();
            let label = Label { sites: std::slice::from_ref(&sorting.site), bytes };
            queue.push(gpu, module, grid, words, label)
        };
    let grid = |items: u64| {
        let blocks =
            items.div_ceil(ITEMS_PER_THREAD * u64::from(tuning.threads)).min(tuning.busy_blocks);
        // A block counts in 32 bits.
        [blocks.max(items.div_ceil(1 << 31)) as u32, tuning.threads]
    };
    launch(&clear, grid(state_bytes / 8), &[state_bytes / 8], &[&state], state_bytes)?;
    let keys = len * types[0].bytes() as u64;
    launch(&count, grid(len), &[len, digits], &[&state, &sorting.columns[0].1], keys)?;

    // The first digit moves the elements from the sources to `written`. Later digits alternate
    // between `written` and `spare`.
    let (mut written, mut spare): (Vec<Allocation>, _) = Default::default();
    let moved = 2 * len * types.iter().map(|ty| ty.bytes() as u64).sum::<u64>();
    for digit in 0..digits {
        std::mem::swap(&mut written, &mut spare);
        for ty in &types[written.len()..] {
            written.push(Allocation::new(context, len as usize * ty.bytes())?);
        }
        let from = |k: usize| spare.get(k).unwrap_or(&sorting.columns[k].1);
        let pairs = written.iter().enumerate().flat_map(|(k, to)| [from(k), to]);
        let buffers: Vec<_> = [&state].into_iter().chain(pairs).collect();
        let grid = [tiles as u32, tuning.sort_threads()];
        launch(&digit_pass, grid, &[len, digit, is_wide.into()], &buffers, moved)?;
    }
    Ok(written)
}
