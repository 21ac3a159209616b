//! This module makes a pipeline of the body of a loop over arrays, so that one launch can run many
//! iterations.

use std::collections::BTreeSet;

use accel_ir::{ArrayId, Control, Flow, Instr, Signature, SizeId, Work, columns_of};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Carried, Pipeline, Shifts, Stage};
use crate::analysis::LoopInvariance;
use crate::kernel::{Kernel, Layout, Nesting, Operand};

/// A longer body gains little from saving launches, and would take long to compile.
const MAX_STAGES: usize = 24;

/// The most columns that a loop may carry from one iteration to the next.
const MAX_CARRIED: usize = 32;

/// The kernel that runs many iterations of a loop, if the loop's body can be a pipeline.
pub(crate) fn fuse_loop(
    control: &Control<Kernel>,
    signature: &Signature,
    invariance: &LoopInvariance,
    shifts: &Shifts,
) -> Option<Kernel> {
    let step = control.blocks.last().filter(|_| control.is_loop() && !control.is_pinned)?;
    let mut params = Vec::from_iter(columns_of(&step.params));
    let depth = invariance.depth(*params.first()?);
    let counter = (control.flow != Flow::While).then(|| params.remove(0));
    let yields = Vec::from_iter(columns_of(&step.yields));
    let state = params.iter().zip(&yields).zip(columns_of(&control.results)).enumerate();
    let carried = state
        .map(|(position, ((&current, &next), result))| Carried { position, current, next, result })
        .filter(|carried| carried.current != carried.next);
    let carried = Vec::from_iter(carried);

    let varies = |array: ArrayId| invariance.depth(array) >= depth;
    let mut kernels = varying_kernels(&step.body, counter, &varies)?;
    let (mut test, mut flags) = (None, None);
    if control.flow == Flow::While {
        let block = &control.blocks[0];
        let names: FxHashMap<_, _> = columns_of(&block.params).zip(yields).collect();
        let own = varying_kernels(&block.body, None, &varies)?;
        if let [any] = &own[..]
            && let [read] = &any.reads[..]
        {
            flags = names.get(&read.array).copied().filter(|_| control.settles);
        }
        kernels.extend(own.into_iter().map(|kernel| renamed(kernel, &names)));
        test = columns_of(&block.yields).next().map(|a| names.get(&a).copied().unwrap_or(a));
    }
    if !(1..=MAX_STAGES).contains(&kernels.len()) || !(1..=MAX_CARRIED).contains(&carried.len()) {
        return None;
    }

    let operand = |array: ArrayId| {
        let (ty, shape) = (signature.arrays[array].ty, signature.arrays[array].shape.clone());
        let is_scalar_input = shape.is_empty() && ty.bytes() <= 8;
        Operand { array, ty, shape, is_scalar_input, default: None }
    };
    let defined =
        carried.iter().map(|one| one.current).chain(kernels.iter().flat_map(Work::results));
    let columns: FxHashMap<_, _> = defined.map(|array| (array, operand(array))).collect();
    let in_memory = updated_in_place(&kernels, &carried)?;
    let operands = kernels.iter().flat_map(Kernel::operands).chain(columns.values());
    let sizes =
        operands.flat_map(|one| one.shape.clone()).chain(kernels.iter().flat_map(Work::sizes));
    let shapes = |one: &Carried| [one.current, one.next].map(|array| operand(array).shape);
    let carried_shapes = Vec::from_iter(carried.iter().map(shapes));
    let sizes = sizes.chain(carried_shapes.iter().flatten().flatten().copied());
    let sizes = Vec::from_iter(BTreeSet::from_iter(sizes));
    // A schedule and its kernel serve many iterations only if those have the same sizes.
    let varying = sizes_from_counter(&step.body, counter);
    sizes.iter().all(|size| !varying.contains(size)).then_some(())?;
    let stage = |kernel| Stage::of(kernel, &columns, counter, shifts);
    let stages = kernels.into_iter().map(stage).collect::<Option<_>>()?;
    let pipeline = Pipeline {
        stages,
        state: params,
        carried,
        carried_shapes,
        counter,
        test,
        flags: flags.filter(|flags| columns.contains_key(flags)),
        outputs: Vec::new(),
        in_memory,
        columns,
        sizes,
    };
    if pipeline.carried.iter().map(|one| one.next).chain(test).any(|array| Some(array) == counter) {
        return None;
    }
    Some(fused_kernel(pipeline, signature, &operand))
}

/// The fused kernel of a loop, changed so that each launch takes a range of the first axis and
/// reads this `halo` around it. The loop's domain must [have slices](super::Domain::has_slices).
pub fn sliced_loop(kernel: &Kernel, halo: [u64; 2]) -> Kernel {
    let stages = kernel.tile_stages();
    let space = stages.iter().map(|stage| stage.space()).max_by_key(Vec::len).unwrap_or_default();
    let layout = Layout { halos: Some(vec![halo; stages.len()]), ..kernel.layout().clone() };
    Kernel {
        code: super::empty_loop(&space[..1]),
        outer: space[..1].to_vec(),
        inner: Some(space[1..].to_vec()),
        // The iterations count as an axis, so that even the loop over a vector holds slices.
        nesting: Some(Nesting { depth: 1, rank: space.len() + 1, length: None }),
        layout: layout.into(),
        ..kernel.clone()
    }
}

/// The kernels of a block that vary with its loop. Returns `None` if anything else varies, except
/// for the sizes that the host can compute without waiting for the device.
fn varying_kernels(
    body: &[Instr<Kernel>],
    counter: Option<ArrayId>,
    varies: &dyn Fn(ArrayId) -> bool,
) -> Option<Vec<Kernel>> {
    let mut kernels = Vec::new();
    for instr in body {
        match instr {
            Instr::Host(stmt) if stmt.array().is_none_or(|a| Some(a) == counter || !varies(a)) => {}
            _ if instr.results().first().is_some_and(|&array| !varies(array)) => {}
            Instr::Work(kernel) => kernels.push(Kernel::clone(kernel)),
            _ => return None,
        }
    }
    Some(kernels)
}

/// The sizes that a block computes from the iteration number.
fn sizes_from_counter(body: &[Instr<Kernel>], counter: Option<ArrayId>) -> FxHashSet<SizeId> {
    let mut sizes = FxHashSet::default();
    for instr in body {
        if let Instr::Host(stmt) = instr
            && (counter.is_some() && stmt.array() == counter
                || stmt.operands().iter().any(|size| sizes.contains(size)))
        {
            sizes.extend(instr.new_sizes());
        }
    }
    sizes
}

/// `kernel`, reading other columns.
fn renamed(mut kernel: Kernel, names: &FxHashMap<ArrayId, ArrayId>) -> Kernel {
    let rename = |array: &mut ArrayId| *array = names.get(array).copied().unwrap_or(*array);
    kernel.code.rename_reads(names);
    let mut seen = FxHashSet::default();
    kernel.reads.iter_mut().for_each(|read| rename(&mut read.array));
    kernel.reads.retain(|read| seen.insert(read.array));
    kernel.writes.iter_mut().flat_map(|write| &mut write.default).for_each(rename);
    kernel
}

/// Finds [`Pipeline::in_memory`]. Returns `None` unless each update can work in place: it starts
/// from a carried column or an earlier update, nothing needs that old version afterwards, and the
/// last version becomes the same column of the next state.
fn updated_in_place(
    kernels: &[Kernel],
    carried: &[Carried],
) -> Option<FxHashMap<ArrayId, ArrayId>> {
    let mut roots = FxHashMap::default();
    let mut latest: FxHashMap<_, _> =
        carried.iter().map(|one| (one.current, one.current)).collect();
    for (position, kernel) in kernels.iter().enumerate() {
        for write in &kernel.writes {
            let Some(old) = write.default else { continue };
            let root = latest.remove(&old)?;
            let is_read = kernels[position..].iter().any(|later| later.reads().contains(&old));
            // Threads keep scalars in registers, and would not read one again from memory.
            (!is_read && !write.shape.is_empty()).then_some(())?;
            latest.insert(write.array, root);
            roots.extend([(old, root), (write.array, root)]);
        }
    }
    let returns_home = |one: &Carried| match roots.get(&one.next) {
        Some(_) => latest.get(&one.next) == Some(&one.current),
        None => !roots.contains_key(&one.current),
    };
    carried.iter().all(returns_home).then_some(roots)
}

/// Wraps a pipeline as a kernel, whose operands are all that a launch of the pipeline must bind.
fn fused_kernel(
    pipeline: Pipeline,
    signature: &Signature,
    operand: &dyn Fn(ArrayId) -> Operand,
) -> Kernel {
    let kernels = || pipeline.stages.iter().map(|stage| &stage.kernel);
    let mut seen = FxHashSet::default();
    let nexts = pipeline.carried.iter().map(|one| one.next).chain(pipeline.test);
    let invariant = kernels()
        .flat_map(Work::reads)
        .chain(nexts)
        .filter(|array| !pipeline.columns.contains_key(array) && Some(*array) != pipeline.counter);
    let reads = pipeline.on_chip().map(|one| one.current).chain(invariant);
    let reads = Vec::from_iter(reads.filter(|&array| seen.insert(array)).map(operand));
    let write = |one: &Carried| Operand {
        array: one.result,
        is_scalar_input: false,
        default: pipeline.in_memory.get(&one.current).copied(),
        ..operand(one.current)
    };
    let writes = Vec::from_iter(pipeline.carried.iter().map(write));
    pipeline.into_kernel(&[], [reads, writes], signature)
}
