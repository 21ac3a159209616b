//! This pass fuses the array operations of a simplified program into kernels, each a tree of loops.
//!
//! It works on one block at a time, in these steps:
//!
//! 1. `placement` decides, under the model in `cost`, which producers are **inlined** where they
//!    are read (vertical fusion) and which loops are **merged** (horizontal fusion).
//! 2. `emit` writes each kernel through a builder, which **hoists** loop-invariant code and applies
//!    CSE. `wide_sum` adds a second form to the scatters that add narrow floats.
//! 3. `join` nests the kernels for which that pays at some sizes only.
//! 4. `in_place` lets maps overwrite dead arrays.
//!
//! Between steps 2 and 3, the kernels of a loop over arrays also become a [`pipeline`].
//!
//! Filter fusion, in `filters`, is a separate pass that runs first.

mod cost;
mod emit;
mod filters;
mod in_place;
mod join;
mod nested_folds;
mod placement;
mod splice;
mod transposed_scan;
mod wide_sum;

use accel_ir::{ArrayId, ArrayOp, Block, Control, Instr, Port, Program, Signature};
pub use cost::CostModel;
pub(crate) use filters::fuse_filters;
use rustc_hash::FxHashMap;

use self::wide_sum::Accumulators;
use crate::analysis::LoopInvariance;
use crate::kernel::{Kernel, Plan, Step};
use crate::pipeline;

/// Groups the array operations of a simplified program into kernels.
pub(crate) fn fuse(mut program: Program, model: CostModel) -> Plan {
    let accumulators = &wide_sum::accumulators(&mut program);
    let (signature, invariance) = (&program.signature, &LoopInvariance::of(&program));
    let ((body, yields, producers), shifts) =
        (Default::default(), &pipeline::likely_shifts(&program));
    let empty =
        Unit { signature, invariance, shifts, model, accumulators, body, yields, producers };
    let body = empty.with_body(&program.body, &signature.outputs).fuse();
    Plan { signature: program.signature, body }
}

/// The body of a program or of a block. Fusion never crosses the boundary of a unit.
struct Unit<'a> {
    signature: &'a Signature,
    invariance: &'a LoopInvariance,
    shifts: &'a pipeline::Shifts,
    model: CostModel,
    /// The wide accumulators of each scatter that has any, keyed by the scatter's first result.
    accumulators: &'a FxHashMap<ArrayId, Accumulators>,
    body: &'a [Instr],
    yields: &'a [Port],
    /// For each column that an array operation in `body` defines, the position of that operation.
    producers: FxHashMap<ArrayId, usize>,
}

impl<'a> Unit<'a> {
    /// The unit of another body in the same program.
    fn with_body(&self, body: &'a [Instr], yields: &'a [Port]) -> Self {
        let mut producers = FxHashMap::default();
        for (at, instr) in body.iter().enumerate() {
            if let Instr::Work(op) = instr {
                producers.extend(op.results.iter().map(|&array| (array, at)));
            }
        }
        Unit { body, yields, producers, ..*self }
    }

    /// Whether a column is a scalar from outside the unit, such as a constant that was promoted to
    /// an argument.
    fn is_argument(&self, array: ArrayId) -> bool {
        self.signature.arrays[array].shape.is_empty() && !self.producers.contains_key(&array)
    }

    fn fuse(&self) -> Vec<Step> {
        self.finish(self.emit())
    }

    /// The steps that placement gives, before any fusion that depends on sizes.
    fn emit(&self) -> Vec<Step> {
        emit::steps(self, &placement::place(self))
    }

    fn finish(&self, steps: Vec<Step>) -> Vec<Step> {
        let mut steps = join::join(self, steps);
        in_place::overwrite(self, &mut steps);
        steps
    }

    fn op(&self, at: usize) -> &'a ArrayOp {
        match &self.body[at] {
            Instr::Work(op) => op,
            _ => unreachable!("only array operations are placed in loops"),
        }
    }

    /// The step for an instruction that is not an array operation. Nested blocks are fused
    /// recursively.
    fn fixed(&self, at: usize) -> Step {
        match &self.body[at] {
            Instr::Host(stmt) => Instr::Host(stmt.clone()),
            Instr::Sort(sort) => Instr::Sort(sort.clone()),
            Instr::Trim(trim) => Instr::Trim(trim.clone()),
            Instr::Control(control) => Instr::Control(Box::new(self.control(control))),
            _ => unreachable!("a simplified program has no other instructions"),
        }
    }

    fn control(&self, control: &'a Control) -> Control<Kernel> {
        let units =
            Vec::from_iter(control.blocks.iter().map(|b| self.with_body(&b.body, &b.yields)));
        let emit = |(block, unit): (&Block, &Unit<'_>)| Block {
            params: block.params.clone(),
            body: unit.emit(),
            yields: block.yields.clone(),
        };
        let mut planned = Control {
            site: control.site,
            flow: control.flow.clone(),
            init: control.init.clone(),
            blocks: control.blocks.iter().zip(&units).map(emit).collect(),
            fused: None,
            settles: control.settles,
            is_pinned: control.is_pinned,
            results: control.results.clone(),
        };
        planned.fused = pipeline::fuse_loop(&planned, self.signature, self.invariance, self.shifts)
            .map(Box::new);
        for (block, unit) in planned.blocks.iter_mut().zip(&units) {
            block.body = unit.finish(std::mem::take(&mut block.body));
        }
        planned
    }
}
