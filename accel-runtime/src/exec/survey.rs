//! Follows the sizes of a plan as far as they can be known without running it.

use std::sync::Arc;

use accel_ir::error::Result;
use accel_ir::{Flow, Native, Port, sizes_of};
use accel_opt::kernel::{Plan, Step};

use super::Environment;
use crate::array::RawArray;

/// Stands for a size that only running the program would give.
const ASSUMED_SIZE: i64 = 1 << 20;

/// A pass, a sort or a loop, as a survey meets it.
#[derive(Debug)]
pub struct Sighting<'a, 'p> {
    /// What was met.
    pub step: &'p Step,
    /// The sizes at that point.
    pub state: &'a Environment,
    /// Whether any size so far was assumed.
    pub is_guess: bool,
}

/// Visits the steps of `plan` once each, those of both branches of a choice too. It fails with the
/// errors of sizes that a call would be sure to meet.
pub fn survey<'p>(
    plan: &'p Plan,
    inputs: &[Arc<RawArray>],
    visit: &mut dyn FnMut(Sighting<'_, 'p>) -> Result<()>,
) -> Result<()> {
    let state = Environment::new(&plan.signature, inputs);
    let mut survey = Survey { state, visit, is_guess: false, is_sure_to_run: true };
    plan.body.iter().try_for_each(|step| survey.step(step))
}

struct Survey<'a, 'p> {
    state: Environment,
    visit: &'a mut dyn FnMut(Sighting<'_, 'p>) -> Result<()>,
    is_guess: bool,
    is_sure_to_run: bool,
}

impl<'p> Survey<'_, 'p> {
    fn step(&mut self, step: &'p Step) -> Result<()> {
        let state = &mut self.state;
        match step {
            Step::Host(stmt) if stmt.array().is_none_or(|array| state.columns[array].is_some()) => {
                match state.run(stmt) {
                    Err(error) if self.is_sure_to_run && !self.is_guess => return Err(error),
                    outcome => self.is_guess |= outcome.is_err(),
                }
            }
            Step::Host(_) | Step::Trim(_) => {
                step.new_sizes().into_iter().for_each(|size| state.sizes[size] = ASSUMED_SIZE);
                self.is_guess = true;
            }
            Step::Work(_) | Step::Sort(_) => {
                (self.visit)(Sighting { step, state, is_guess: self.is_guess })?;
            }
            Step::Control(control) => {
                (self.visit)(Sighting { step, state, is_guess: self.is_guess })?;
                self.is_sure_to_run = false;
                let was_guess = self.is_guess;
                // A fallback is seldom needed.
                self.is_guess |= matches!(control.flow, Flow::Foreign(_));
                for block in &control.blocks {
                    // A counter has no extents, so it does not disturb this.
                    self.copy_sizes(&block.params, &control.init);
                    block.body.iter().try_for_each(|inner| self.step(inner))?;
                    self.copy_sizes(&control.results, &block.yields);
                }
                // A library's function gives the shape that its fallback does.
                if matches!(control.flow, Flow::Foreign(Native::Library(_))) {
                    self.is_guess = was_guess;
                }
            }
            Step::Hoisted(inner) => self.step(inner)?,
            Step::Free(_) | Step::Move(_) => {}
        }
        Ok(())
    }

    fn copy_sizes(&mut self, to: &[Port], from: &[Port]) {
        let sizes = &mut self.state.sizes;
        sizes_of(to).zip(sizes_of(from)).for_each(|(to, from)| sizes[to] = sizes[from]);
    }
}
