//! A *pipeline* is the general form of a fused kernel: a sequence of *stages* that one launch runs
//! while the arrays between them stay on chip. `loops` makes one of the body of a loop over arrays,
//! and `slices` makes one of straight-line code.
//!
//! Whether that is possible, and whether it pays, depends on sizes. So this module only collects
//! the stages, and `stage` records how each one accesses the arrays of the others. When sizes are
//! known, [`Domain`] lines up the axes of all stages, and finds along which of them points depend
//! on each other. From that a back end derives its schedule: loop interchange where points are
//! independent, overlapped tiles where they reach a bounded distance, and otherwise one group of
//! threads that holds the whole axis.

mod domain;
mod guards;
mod loops;
mod shifts;
mod slices;
mod stage;

use std::sync::Arc;

use accel_ir::builder::{Builder, Runs};
use accel_ir::{ArrayId, Code, Loop, Shape, Signature, SizeId, Stmt, Type};
use rustc_hash::FxHashMap;

pub use self::domain::{Axis, Domain, further};
pub(crate) use self::loops::fuse_loop;
pub use self::loops::sliced_loop;
pub use self::shifts::Shifts;
pub(crate) use self::shifts::likely_shifts;
pub(crate) use self::slices::fuse_slices;
pub use self::stage::{Access, Input, Near, Stage, StageSummary, Variance};
use crate::kernel::{Kernel, Operand};

/// One iteration of a loop over arrays, or some straight-line code, which has no state.
#[derive(Debug, Default)]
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
    /// For a loop that [settles](accel_ir::Control::settles), the next flags, of which the last stage
    /// finds whether any is set. A tile need only look at its own.
    pub flags: Option<ArrayId>,
    /// The columns that straight-line code stores.
    pub outputs: Vec<ArrayId>,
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
    /// Whether the pipeline is the body of a loop.
    pub fn is_loop(&self) -> bool {
        !self.carried.is_empty()
    }

    /// Whether a stage is the test of the [`flags`](Self::flags).
    pub fn tests_flags(&self, stage: usize) -> bool {
        self.flags.is_some() && stage + 1 == self.stages.len()
    }

    /// Whether any access [walks along rows](Input::walks_rows).
    pub fn walks_rows(&self) -> bool {
        self.stages.iter().any(|stage| {
            stage.inputs.iter().any(|input| input.walks_rows)
                || stage
                    .accesses
                    .iter()
                    .any(|own| own.walks_rows && self.in_memory.contains_key(&own.array))
        })
    }

    /// Wraps the pipeline as a kernel with no code of its own. A launch may take any range of the
    /// `outer` axes.
    fn into_kernel(
        self,
        outer: &[SizeId],
        [reads, writes]: [Vec<Operand>; 2],
        signature: &Signature,
    ) -> Kernel {
        let (mut checks, mut sites) = (Vec::new(), Vec::new());
        for Stage { kernel, .. } in &self.stages {
            kernel.checks.iter().for_each(|check| push_new(&mut checks, *check));
            kernel.sites.iter().for_each(|site| push_new(&mut sites, *site));
        }
        let empty = Kernel::new(empty_loop(outer), &[], sites, signature, |_| false);
        Kernel { reads, writes, checks, pipeline: Some(Arc::new(self)), ..empty }
    }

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

fn empty_loop(shape: &[SizeId]) -> Code {
    let (mut out, _) = Builder::new(&[]);
    out.open(Runs::AtMostOnce, &vec![Type::I64; shape.len()]);
    let body = out.close(Vec::new());
    let extents = shape.iter().map(|&extent| out.size(extent)).collect();
    out.stmt(Stmt::Loop(Box::new(Loop { extents, body, ..Loop::default() })));
    out.finish(Vec::new())
}

fn push_new<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}
