//! Predicts the sizes at each step of a plan, without running any kernel.
//!
//! `explain` and ahead-of-time compilation use this dry run to choose kernel variants. A size that
//! depends on computed elements is assumed to be large.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{Capacities, Control, Flow, Native, Port, Product, sizes_of};
use accel_opt::kernel::{Kernel, Plan, Step};

use super::{Environment, GemmShape};
use crate::array::{Host, RawArray};

/// The value assumed for a size that only running the program would give.
const ASSUMED_SIZE: i64 = 1 << 20;

/// A kernel, a sort or a control-flow step, as [`dry_run`] reaches it.
#[derive(Debug)]
pub struct DryRunStep<'a, 'p> {
    /// The step of the plan.
    pub step: &'p Step,
    /// The sizes at that point.
    pub state: &'a Environment,
    /// Whether the prediction is uncertain, as it is once any size has been assumed.
    pub is_uncertain: bool,
    /// Whether the step belongs to the fallback of a matrix product.
    pub is_in_product: bool,
    /// If the step belongs to one of the [versions](Flow::Versions) of a product whose sizes are
    /// certain, that product, and whether this is the version that calls a library.
    version: Option<(&'p Product, bool)>,
}

impl DryRunStep<'_, '_> {
    /// Whether the step belongs to the version of a product that would not be chosen.
    pub fn is_passed_over(&self, prefers_library: impl Fn(&GemmShape) -> bool) -> bool {
        self.version.is_some_and(|(product, calls_library)| {
            let shape = GemmShape::of(product, &self.state.sizes);
            calls_library != shape.as_ref().is_some_and(prefers_library)
        })
    }
}

/// Visits each step of `plan` once, including those in both branches of a choice, but only the
/// version that a [guard](Flow::Guard) picks. Fails only with the size errors that a real call
/// would be sure to meet.
pub fn dry_run<'p>(
    plan: &'p Plan,
    inputs: &[Arc<RawArray>],
    capacities: &Capacities,
    visit: &mut dyn FnMut(DryRunStep<'_, 'p>) -> Result<()>,
) -> Result<()> {
    let mut state = Environment::new(&plan.signature, inputs.to_vec());
    for &(size, capacity) in &plan.signature.capacities {
        state.sizes[size] = capacities.get(capacity);
    }
    let mut dry_run = Survey {
        state,
        visit,
        is_uncertain: false,
        is_sure_to_run: true,
        is_in_product: false,
        version: None,
    };
    plan.body.iter().try_for_each(|step| dry_run.step(step))
}

/// The slots of the kernels that are not launched when a loop runs fused.
pub fn replaced_kernels(control: &Control<Kernel>) -> impl Iterator<Item = usize> {
    let body = control.blocks.last().into_iter().flat_map(|block| &block.body);
    body.filter_map(|step| if let Step::Work(kernel) = step { Some(kernel.slot) } else { None })
}

struct Survey<'a, 'p> {
    state: Environment,
    visit: &'a mut dyn FnMut(DryRunStep<'_, 'p>) -> Result<()>,
    is_uncertain: bool,
    is_sure_to_run: bool,
    is_in_product: bool,
    version: Option<(&'p Product, bool)>,
}

impl<'p> Survey<'_, 'p> {
    fn step(&mut self, step: &'p Step) -> Result<()> {
        let (state, version, is_in_product) = (&mut self.state, self.version, self.is_in_product);
        match step {
            Step::Host(stmt) if stmt.array().is_none_or(|array| state.columns[array].is_some()) => {
                match state.run(stmt) {
                    Err(error) if self.is_sure_to_run && !self.is_uncertain => return Err(error),
                    outcome => self.is_uncertain |= outcome.is_err(),
                }
            }
            Step::Host(_) | Step::Trim(_) => {
                step.new_sizes().into_iter().for_each(|size| state.sizes[size] = ASSUMED_SIZE);
                self.is_uncertain = true;
            }
            Step::Work(_) | Step::Sort(_) => {
                (self.visit)(DryRunStep {
                    step,
                    state,
                    is_uncertain: self.is_uncertain,
                    is_in_product,
                    version,
                })?;
            }
            Step::Control(control) if let Some(block) = control.guarded(&state.sizes) => {
                block.body.iter().try_for_each(|inner| self.step(inner))?;
                self.copy_sizes(&control.results, &block.yields);
            }
            Step::Control(control) => {
                self.is_sure_to_run = false;
                if let Flow::For(_) = control.flow {
                    let counter = control.blocks[0].params[0].columns[0];
                    state.columns[counter] = Some(Host::I64(vec![0].into()).into());
                }
                // The form of a fused loop depends on the sizes inside it.
                let is_uncertain =
                    self.is_uncertain | (control.fused.is_some() && self.look_inside(control));
                (self.visit)(DryRunStep {
                    step,
                    state: &self.state,
                    is_uncertain,
                    is_in_product,
                    version,
                })?;
                self.is_in_product |= matches!(control.flow, Flow::Foreign(Native::Product(_)));
                let was_uncertain = self.is_uncertain;
                // The fallback of a foreign function seldom runs, so its kernels count as
                // uncertain.
                self.is_uncertain |= matches!(control.flow, Flow::Foreign(_));
                for (position, block) in control.blocks.iter().enumerate() {
                    if let Flow::Versions(product) = &control.flow {
                        self.version = (!was_uncertain).then_some((product, position == 0));
                    }
                    // A loop counter has rank 0, so it does not shift the sizes that are paired
                    // here.
                    self.copy_sizes(&block.params, &control.init);
                    block.body.iter().try_for_each(|inner| self.step(inner))?;
                    self.copy_sizes(&control.results, &block.yields);
                }
                (self.version, self.is_in_product) = (version, is_in_product);
                // A library function's result has the same shape as its fallback's.
                if matches!(control.flow, Flow::Foreign(Native::Library(_) | Native::Product(_))) {
                    self.is_uncertain = was_uncertain;
                }
            }
            Step::Hoisted(inner) => self.step(inner)?,
            Step::Free(_) | Step::Move(_) => {}
        }
        Ok(())
    }

    /// Computes the sizes in the first iteration of a loop, and returns whether any is uncertain.
    fn look_inside(&mut self, control: &Control<Kernel>) -> bool {
        let mut is_uncertain = false;
        for block in &control.blocks {
            self.copy_sizes(&block.params, &control.init);
            for step in &block.body {
                is_uncertain |= match step {
                    Step::Host(stmt)
                        if stmt.array().is_none_or(|array| self.state.columns[array].is_some()) =>
                    {
                        self.state.run(stmt).is_err()
                    }
                    Step::Hoisted(inner) => self.look_ahead(inner),
                    _ => !step.new_sizes().is_empty(),
                };
            }
        }
        is_uncertain
    }

    /// Computes the sizes of a step without visiting it, and returns whether any is uncertain.
    fn look_ahead(&mut self, step: &Step) -> bool {
        let mut silent = Survey {
            state: std::mem::take(&mut self.state),
            visit: &mut |_| Ok(()),
            is_uncertain: false,
            is_sure_to_run: false,
            is_in_product: false,
            version: None,
        };
        let is_uncertain = silent.step(step).is_err() || silent.is_uncertain;
        self.state = silent.state;
        is_uncertain
    }

    fn copy_sizes(&mut self, to: &[Port], from: &[Port]) {
        let sizes = &mut self.state.sizes;
        sizes_of(to).zip(sizes_of(from)).for_each(|(to, from)| sizes[to] = sizes[from]);
    }
}
