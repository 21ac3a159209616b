//! Queues the launches of a sort: three for each digit of the key.

use std::sync::Arc;

use accel_core::error::Result;
use accel_core::exec::Sorting;
use accel_core::ir::Type;
use accel_core::parallel;

use super::module::Module;
use super::queue::{Label, Queue};
use super::{Allocation, Gpu};
use crate::driver::Word;
use crate::skeleton;
use crate::strategy::{DIGITS, SortCut, WARP};

/// The kernels that count, sum and move.
pub(super) type Sorter = [Arc<Module>; 3];

pub(super) fn sorter(gpu: &Gpu, types: &Vec<Type>) -> Result<Sorter> {
    if let Some(sorter) = gpu.sorters.lock().get(types) {
        return Ok(sorter);
    }
    let sources = skeleton::sort::print(types, &gpu.tuning);
    parallel::each(sources.iter(), sources.len(), |source| {
        gpu.context.within(|_| gpu.module(source)).map(drop)
    })?;
    let [count, sum, shift] = sources.each_ref().map(|source| gpu.module(source));
    let sorter = [count?, sum?, shift?];
    let _evicted = gpu.sorters.lock().insert(types.clone(), sorter.clone());
    Ok(sorter)
}

pub(super) fn sort(
    gpu: &Gpu,
    queue: &mut Queue,
    sorting: &Sorting<Allocation>,
) -> Result<Vec<Allocation>> {
    let (context, threads, len) = (&gpu.context, gpu.tuning.threads, sorting.len);
    let types: Vec<Type> = sorting.columns.iter().map(|(ty, _)| *ty).collect();
    let [count, sum, shift] = sorter(gpu, &types)?;
    let SortCut { span, blocks } = gpu.tuning.sort_cut(&types, len);
    let counts = Allocation::new(context, (8 * DIGITS * (blocks + 1)) as usize)?;
    let mut launch =
        |module, blocks: u64, numbers: &[u64], buffers: &[&Allocation], bytes: usize| {
            let numbers =
                [Word::Control].into_iter().chain(numbers.iter().copied().map(Word::Plain));
            let words = numbers.chain(buffers.iter().map(|buffer| queue.address(buffer))).collect();
            let label = Label { sites: std::slice::from_ref(&sorting.site), bytes: bytes as u64 };
            queue.push(gpu, module, [blocks as u32, threads], words, label)
        };

    // The elements go from the sources to `written`, and from then on between that and `spare`.
    let (mut written, mut spare): (Vec<Allocation>, _) = Default::default();
    let moved = 2 * len as usize * types.iter().map(|ty| ty.bytes()).sum::<usize>();
    for digit in (0..sorting.bits).step_by(DIGITS.ilog2() as usize) {
        std::mem::swap(&mut written, &mut spare);
        for ty in &types[written.len()..] {
            written.push(Allocation::new(context, len as usize * ty.bytes())?);
        }
        let from = |k: usize| spare.get(k).unwrap_or(&sorting.columns[k].1);
        let (common, keys) = ([len, span, digit.into()], len as usize * types[0].bytes());
        launch(&count, blocks, &common, &[&counts, from(0)], keys)?;
        launch(&sum, DIGITS / u64::from(threads / WARP), &[blocks], &[&counts], 2 * counts.bytes)?;
        let pairs = written.iter().enumerate().flat_map(|(k, to)| [from(k), to]);
        launch(
            &shift,
            blocks,
            &common,
            &[&counts].into_iter().chain(pairs).collect::<Vec<_>>(),
            moved,
        )?;
    }
    Ok(written)
}
