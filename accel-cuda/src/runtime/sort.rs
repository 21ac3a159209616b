//! Queues the launches of a sort: three for each digit of the key.

use std::sync::Arc;

use accel_core::error::Result;
use accel_core::exec::Sorting;
use accel_core::ir::Type;
use accel_core::settings::Topic;

use super::module::Module;
use super::{Allocation, Gpu};
use crate::skeleton;
use crate::strategy::{DIGITS, SortCut, WARP};

/// The kernels that count, sum and move.
pub(super) type Sorter = [Arc<Module>; 3];

fn sorter(gpu: &Gpu, types: &Vec<Type>) -> Result<Sorter> {
    if let Some(sorter) = gpu.sorters.lock().get(types) {
        return Ok(sorter);
    }
    let [count, sum, shift] =
        skeleton::sort::print(types, &gpu.tuning).map(|s| gpu.module(&s.text(), s.name));
    let sorter = [count?, sum?, shift?];
    let _evicted = gpu.sorters.lock().insert(types.clone(), sorter.clone());
    Ok(sorter)
}

pub(super) fn sort(gpu: &Gpu, sorting: &Sorting<Allocation>) -> Result<Vec<Allocation>> {
    let (context, threads, len) = (&gpu.context, gpu.tuning.threads, sorting.len);
    let types: Vec<Type> = sorting.columns.iter().map(|(ty, _)| *ty).collect();
    let [count, sum, shift] = sorter(gpu, &types)?;
    let SortCut { span, blocks } = gpu.tuning.sort_cut(&types, len);
    let counts = Allocation::new(context, (8 * DIGITS * (blocks + 1)) as usize)?;
    let launch = |module: &Module, blocks: u64, arguments: &[u64]| {
        context
            .log
            .say(Topic::Launch, format_args!("{} on {blocks} blocks of {threads}", module.name));
        context.driver.launch(context.stream, module.function, blocks as u32, threads, arguments)
    };

    // The elements go from the sources to `written`, and from then on between that and `spare`.
    let (mut written, mut spare): (Vec<Allocation>, _) = Default::default();
    let mut from: Vec<u64> = sorting.columns.iter().map(|(_, buffer)| buffer.address).collect();
    for digit in (0..sorting.bits).step_by(DIGITS.ilog2() as usize) {
        std::mem::swap(&mut written, &mut spare);
        for ty in &types[written.len()..] {
            written.push(Allocation::new(context, len as usize * ty.bytes())?);
        }
        let to: Vec<u64> = written.iter().map(|buffer| buffer.address).collect();
        let common = [len, span, digit.into(), counts.address];
        launch(&count, blocks, &[&common[..], &from[..1]].concat())?;
        launch(&sum, DIGITS / u64::from(threads / WARP), &[counts.address, blocks])?;
        let pairs = from.iter().zip(&to).flat_map(|(&from, &to)| [from, to]);
        launch(&shift, blocks, &common.into_iter().chain(pairs).collect::<Vec<_>>())?;
        from = to;
    }
    Ok(written)
}
