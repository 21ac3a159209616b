//! Fusion: from a simplified program to a plan of passes, each a tree of loops.
//!
//! Three rules do all of it. `placement` decides, under the model in `cost`, which producers are
//! **inlined** where they are read and which loops are **merged**; `emit` then writes each pass
//! through a builder that **hoists** and shares what does not vary. Before them, `sieve` turns the
//! filters that are only folded into guards. After them, `join` merges the passes for which that pays
//! at some sizes only.

mod cost;
mod emit;
mod graphviz;
mod in_place;
mod join;
mod pass;
mod placement;
mod print;
mod sieve;
mod splice;
mod wide_sum;

pub use cost::Arithmetic;
pub use pass::{Geometry, Joint, Operand, Pass, Purpose};
pub use wide_sum::WideSum;

use rustc_hash::FxHashMap;

use self::wide_sum::Accumulators;
use crate::analysis::{self, Variance};
use crate::error::Result;
use crate::ir::{ArrayId, ArrayOp, Block, Control, Instr, Port, Program, Signature, verify};
use crate::simplify::simplify;

/// What a back end runs.
pub type Plan = Program<Pass>;

/// One step of a [`Plan`].
pub type Step = Instr<Pass>;

impl Plan {
    /// Simplifies and fuses a traced program, for a GPU.
    pub fn new(program: Program) -> Result<Plan> {
        Plan::with(program, Arithmetic::Cheap)
    }

    /// The same for any device.
    pub fn with(program: Program, arithmetic: Arithmetic) -> Result<Plan> {
        let mut program = sieve::fuse_filters(simplify(program));
        verify::after("simplifying", || verify::program(&program))?;
        let accumulators = &wide_sum::accumulators(&mut program);
        let (signature, variance) = (&program.signature, &Variance::of(&program));
        let (body, yields, producers) = Default::default();
        let empty = Unit { signature, variance, arithmetic, accumulators, body, yields, producers };
        let body = empty.with_body(&program.body, &signature.outputs).fuse();
        let mut plan = Plan { signature: program.signature, body };
        Order::default().number(&mut plan.body, false);
        analysis::schedule(&mut plan);
        verify::after("fusing", || verify::program(&plan))?;
        Ok(plan)
    }
}

/// The body of a program or of a block. Fusion stays within one.
struct Unit<'a> {
    signature: &'a Signature,
    variance: &'a Variance,
    arithmetic: Arithmetic,
    /// By the first result of each scatter that has any.
    accumulators: &'a FxHashMap<ArrayId, Accumulators>,
    body: &'a [Instr],
    yields: &'a [Port],
    /// For each column that one of its array operations defines, the position of that.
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

    /// Whether a column is a scalar from outside, as a promoted constant is.
    fn is_argument(&self, array: ArrayId) -> bool {
        self.signature.arrays[array].shape.is_empty() && !self.producers.contains_key(&array)
    }

    fn fuse(&self) -> Vec<Step> {
        let mut steps = join::join(self, emit::steps(self, &placement::place(self)));
        in_place::overwrite(self, &mut steps);
        steps
    }

    fn op(&self, at: usize) -> &'a ArrayOp {
        match &self.body[at] {
            Instr::Work(op) => op,
            _ => unreachable!("only array operations are placed in loops"),
        }
    }

    /// The step for an instruction that joins no loop.
    fn fixed(&self, at: usize) -> Step {
        let fuse = |Block { params, body, yields }: &Block| Block {
            params: params.clone(),
            body: self.with_body(body, yields).fuse(),
            yields: yields.clone(),
        };
        match &self.body[at] {
            Instr::Host(stmt) => Instr::Host(stmt.clone()),
            Instr::Sort(sort) => Instr::Sort(sort.clone()),
            Instr::Trim(trim) => Instr::Trim(trim.clone()),
            Instr::Control(control) => Instr::Control(Box::new(Control {
                site: control.site,
                flow: control.flow.clone(),
                init: control.init.clone(),
                blocks: control.blocks.iter().map(fuse).collect(),
                results: control.results.clone(),
            })),
            _ => unreachable!("a simplified program has no other instructions"),
        }
    }
}

/// What has come before some point of a plan.
#[derive(Default)]
struct Order {
    passes: usize,
    slots: usize,
    has_checks: bool,
}

impl Order {
    fn mark(&mut self, pass: &mut Pass, is_repeated: bool) {
        // One that was surveyed while planning describes the pass as it was then.
        pass.layout.take();
        (pass.number, pass.slot) = (self.passes, self.slots);
        (pass.follows_checks, pass.is_repeated) = (self.has_checks, is_repeated);
        self.slots += 1;
        self.has_checks |= !pass.checks.is_empty();
    }

    /// Numbers the passes, and marks those that may start after a check has failed.
    fn number(&mut self, steps: &mut [Step], is_repeated: bool) {
        for step in steps {
            if matches!(step, Instr::Control(control) if control.is_loop()) {
                step.each(&mut |inner| {
                    let checks = |pass: &Pass| !pass.checks.is_empty();
                    self.has_checks |= matches!(inner, Instr::Work(pass)
                        if checks(pass) || pass.parts.iter().any(checks));
                });
            }
            match step {
                Instr::Work(pass) => {
                    let before = self.has_checks;
                    self.mark(pass, is_repeated);
                    let after = std::mem::replace(&mut self.has_checks, before);
                    pass.parts.iter_mut().for_each(|part| self.mark(part, is_repeated));
                    let of_parts = pass.parts.iter_mut().filter_map(|part| part.wide.as_mut());
                    for kernel in of_parts.chain(&mut pass.wide).flat_map(|wide| wide.all_mut()) {
                        self.mark(kernel, is_repeated);
                    }
                    (self.passes, self.has_checks) = (self.passes + 1, self.has_checks | after);
                }
                Instr::Control(control) => {
                    let is_repeated = is_repeated || control.is_loop();
                    control.blocks.iter_mut().for_each(|b| self.number(&mut b.body, is_repeated));
                }
                _ => {}
            }
        }
    }
}
