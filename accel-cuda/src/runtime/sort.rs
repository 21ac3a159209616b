//! Queues the launches of a Onesweep radix sort: one that clears its state, one that builds the
//! digit histograms, and one for each digit of the key.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_runtime::exec::{SortKind, SortLaunch};
use accel_runtime::parallel;

use super::launch::grid_size;
use super::module::Module;
use super::queue::{Label, Queue};
use super::{Allocation, Gpu};
use crate::driver::Word;
use crate::skeleton;
use crate::strategy::RADIX;

/// The size of `SortState` in `radix_sort.cuh`.
const STATE_BYTES: u64 = 128;
/// A thread counts this many keys, or clears this many words, before more blocks are worthwhile.
const ITEMS_PER_THREAD: u64 = 16;

/// The kernels that clear the state, build the histograms and sort by one digit.
pub(super) type SortModules = [Arc<Module>; 3];

pub(super) fn sort_modules(gpu: &Gpu, kind: &SortKind) -> Result<SortModules> {
    if let Some(sort_modules) = gpu.sort_kernels.lock().get(kind) {
        return Ok(sort_modules);
    }
    let sources = skeleton::radix_sort::print(kind, &gpu.tuning);
    parallel::each(sources.iter(), sources.len(), |source| {
        gpu.context.within(|_| gpu.module(source)).map(drop)
    })?;
    let [clear, count, digit_pass] = sources.each_ref().map(|source| gpu.module(source));
    let sort_modules = [clear?, count?, digit_pass?];
    let _evicted = gpu.sort_kernels.lock().insert(kind.clone(), sort_modules.clone());
    Ok(sort_modules)
}

pub(super) fn sort(
    gpu: &Gpu,
    queue: &mut Queue,
    sorting: &SortLaunch<'_, Allocation>,
) -> Result<Vec<Allocation>> {
    let (context, tuning, &SortLaunch { kind, rows, len, .. }) =
        (&gpu.context, &gpu.tuning, sorting);
    let [clear, count, digit_pass] = sort_modules(gpu, kind)?;
    let tile = tuning.sort_tile(&kind.types).1 as u64 * u64::from(tuning.sort_threads());
    let (tiles, key_bytes) = (len.div_ceil(tile), kind.types[0].bytes() as u64);
    let digits = kind.hashed_bytes.map_or(key_bytes, u64::from);
    // A look-back entry holds a count and a two-bit phase, so long rows need 64-bit entries.
    let is_wide = len >= tuning.narrow_limit / 2;
    // A row of one tile needs neither histograms nor a look-back.
    let tables = if tiles > 1 { rows * RADIX } else { 0 };
    let state_bytes = STATE_BYTES + tables * (8 * digits + tiles * if is_wide { 8 } else { 4 });
    let state = Allocation::new(context, state_bytes as usize)?;
    let mut launch =
        |module, [blocks, threads]: [u64; 2], numbers: &[u64], buffers: &[&Allocation], bytes| {
            let numbers =
                [Word::Control].into_iter().chain(numbers.iter().copied().map(Word::Plain));
            let words = numbers.chain(buffers.iter().map(|buffer| queue.address(buffer))).collect();
            let label = Label { sites: std::slice::from_ref(&sorting.site), bytes };
            queue.push(gpu, module, [grid_size(blocks)?, threads as u32], words, label)
        };
    let threads = u64::from(tuning.threads);
    let blocks_for = |items: u64, most: u64| {
        // A block counts in 32 bits.
        items.div_ceil(ITEMS_PER_THREAD * threads).min(most).max(items.div_ceil(1 << 31))
    };
    let words = state_bytes / 8;
    launch(
        &clear,
        [blocks_for(words, tuning.busy_blocks), threads],
        &[words],
        &[&state],
        state_bytes,
    )?;
    let row_blocks = blocks_for(len, tuning.busy_blocks.div_ceil(rows));
    let (numbers, keys) = ([len, tiles, row_blocks], &*sorting.columns[0]);
    launch(
        &count,
        [rows * row_blocks, threads],
        &numbers,
        &[&state, keys],
        rows * len * key_bytes,
    )?;

    let new_columns = || -> Result<Vec<Allocation>> {
        let bytes = kind.types.iter().map(|ty| (rows * len) as usize * ty.bytes());
        bytes.map(|bytes| Allocation::new(context, bytes)).collect()
    };
    let (results, spares) = (new_columns()?, if digits > 1 { new_columns()? } else { Vec::new() });
    let mut buffers = vec![&state];
    for (k, source) in sorting.columns.iter().enumerate() {
        buffers.extend([source, &results[k], spares.get(k).unwrap_or(&results[k])]);
    }
    let (grid, moved) =
        ([rows * tiles, tuning.sort_threads().into()], 2 * rows * len * kind.element_bytes());
    for digit in 0..digits {
        launch(&digit_pass, grid, &[rows, len, tiles, digit, is_wide.into()], &buffers, moved)?;
    }
    Ok(results)
}
