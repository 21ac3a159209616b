//! A *pipeline* is the body of a loop over arrays, seen as a sequence of *stages* that one launch
//! can run for many iterations while the arrays between them stay on chip.
//!
//! Whether that is possible, and whether it pays, depends on sizes. So this module only collects
//! the stages, and `stage` records how each one accesses the arrays of the others. When sizes are
//! known, [`Domain`] lines up the axes of all stages, and finds along which of them points depend
//! on each other. From that a back end derives its schedule: loop interchange where points are
//! independent, overlapped tiles where they reach a bounded distance, and otherwise one group of
//! threads that holds the whole axis.

mod domain;
mod guards;
mod stage;

use std::collections::BTreeSet;
use std::sync::Arc;

use accel_ir::builder::{Builder, Runs};
use accel_ir::{
    ArrayId, Control, Flow, Instr, Loop, Shape, Signature, SizeId, Stmt, Work, columns_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::domain::{Axis, Domain, further};
pub use self::stage::{Access, Input, Near, Stage, StageSummary, Variance};
use crate::analysis::LoopInvariance;
use crate::kernel::{Kernel, Layout, Operand};

/// A longer body gains little from saving launches, and would take long to compile.
const MAX_STAGES: usize = 24;

/// The most columns that a loop may carry from one iteration to the next.
const MAX_CARRIED: usize = 32;

/// One iteration of a loop over arrays.
#[derive(Debug)]
pub struct Pipeline {
    /// The stages, in order. Those of an `awhile`'s test come last, and read the next state.
    pub stages: Vec<Stage>,
    /// All the columns of the state, at the start of an iteration.
    pub state: Vec<ArrayId>,
    /// The columns of the state that change.
    pub carried: Vec<Carried>,
    /// The shapes of each carried column and of its successor. They differ if the step ends in a
    /// reshape, which copies nothing.
    pub carried_shapes: Vec<[Shape; 2]>,
    /// The iteration number of an `afor`.
    pub counter: Option<ArrayId>,
    /// The `bool` that says whether an `awhile` continues after this iteration.
    pub test: Option<ArrayId>,
    /// Maps each version of a column that is updated in place to the [`Carried::current`] that it
    /// started from. Such columns stay in memory, and all others are held on chip.
    pub in_memory: FxHashMap<ArrayId, ArrayId>,
    /// The type and the shape of each column that the state holds or a stage defines.
    pub columns: FxHashMap<ArrayId, Operand>,
    /// The sizes that the stages and the state use.
    pub sizes: Vec<SizeId>,
}

/// A column of a loop's state.
#[derive(Debug, Clone, Copy)]
pub struct Carried {
    /// Its position among all the columns of the state.
    pub position: usize,
    /// Its name at the start of an iteration.
    pub current: ArrayId,
    /// The column that replaces it for the next iteration. That may be loop-invariant.
    pub next: ArrayId,
    /// The column to which the fused kernel writes its last value.
    pub result: ArrayId,
}

impl Pipeline {
    /// The first version of a column that is updated in place, and otherwise the column itself.
    pub fn root(&self, array: ArrayId) -> ArrayId {
        self.in_memory.get(&array).copied().unwrap_or(array)
    }

    /// The carried columns that are held on chip.
    pub fn on_chip(&self) -> impl Iterator<Item = &Carried> + Clone {
        self.carried.iter().filter(|carried| !self.in_memory.contains_key(&carried.current))
    }

    /// All the columns that are held on chip: the carried ones, and then those that stages define.
    pub fn held_columns(&self) -> impl Iterator<Item = ArrayId> {
        let writes = self.stages.iter().flat_map(|stage| &stage.kernel.writes);
        let defined = writes.filter(|write| write.default.is_none()).map(|write| write.array);
        self.on_chip().map(|carried| carried.current).chain(defined)
    }

    /// The carried column whose value `carried` takes over unchanged in each iteration, if any. A
    /// launch of a single iteration need not write such a result, since it has it as an input.
    pub fn shifted_from(&self, carried: &Carried) -> Option<&Carried> {
        self.carried.iter().find(|other| other.current == carried.next)
    }
}

/// The kernel that runs many iterations of a loop, if the loop's body can be a pipeline.
pub(crate) fn fuse_loop(
    control: &Control<Kernel>,
    signature: &Signature,
    invariance: &LoopInvariance,
) -> Option<Kernel> {
    let step = control.blocks.last().filter(|_| control.is_loop())?;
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
    let mut test = None;
    if control.flow == Flow::While {
        let block = &control.blocks[0];
        let names: FxHashMap<_, _> = columns_of(&block.params).zip(yields).collect();
        let own = varying_kernels(&block.body, None, &varies)?;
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
    let stage = |kernel| Stage::of(kernel, &columns, counter);
    let stages = kernels.into_iter().map(stage).collect::<Option<_>>()?;
    let pipeline = Pipeline {
        stages,
        state: params,
        carried,
        carried_shapes,
        counter,
        test,
        in_memory,
        columns,
        sizes,
    };
    if pipeline.carried.iter().map(|one| one.next).chain(test).any(|array| Some(array) == counter) {
        return None;
    }
    Some(fused_kernel(pipeline, signature, &operand))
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
    let (mut checks, mut sites, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
    kernels().flat_map(|kernel| &kernel.checks).for_each(|check| push_new(&mut checks, *check));
    kernels().flat_map(|kernel| &kernel.sites).for_each(|site| push_new(&mut sites, *site));
    reads.iter().chain(&writes).flat_map(|one| &one.shape).for_each(|n| push_new(&mut sizes, *n));
    sizes.truncate(u32::BITS as usize);

    let (mut out, _) = Builder::new(&[]);
    out.open(Runs::AtMostOnce, &[]);
    let body = out.close(Vec::new());
    out.stmt(Stmt::Loop(Box::new(Loop { body, ..Loop::default() })));
    Kernel {
        reads,
        writes,
        checks,
        layout: Layout { sizes, ..Layout::default() }.into(),
        pipeline: Some(Arc::new(pipeline)),
        ..Kernel::new(out.finish(Vec::new()), &[], sites, signature, |_| false)
    }
}

fn push_new<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}
