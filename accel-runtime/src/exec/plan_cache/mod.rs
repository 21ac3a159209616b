//! Caches plans, so that running a program again skips the optimiser and the compiler.
//!
//! A program is split into a *structure* and its constants. When a structure comes back with other
//! constants, those that differ are *promoted* to arguments, so a loop of runs soon stops planning
//! and compiling. The rest stay compiled in, since an operation such as `% 2` is cheap only with a
//! literal. A program that folds floats is still planned for each new set of constants, to find its
//! `grouping`, but is not compiled again.

mod constants;
mod grouping;
mod table;

use std::sync::Arc;

use accel_ir::Program;
use accel_ir::error::Result;
use accel_opt::CostModel;
use accel_opt::kernel::Plan;
use parking_lot::Mutex;

use self::constants::{Constant, Pattern};
use self::grouping::Groupings;
use self::table::{Found, Specialization, Structure, Table};
use super::{Request, Routine};
use crate::array::RawArray;

/// The cached routines of one engine.
#[derive(Default)]
pub(super) struct PlanCache {
    table: Mutex<Table>,
}

impl PlanCache {
    /// Returns a routine for `program`. On a miss, `routine` is called with no lock held to make
    /// one.
    pub fn prepare(
        &self,
        mut program: Program,
        model: CostModel,
        routine: impl FnOnce(Plan) -> Arc<dyn Routine>,
    ) -> Result<Arc<dyn Routine>> {
        let constants = constants::take(&mut program);
        let structure = Structure::new(program);
        let known = self.table.lock().lookup(&structure, &constants);
        let specialization = match known {
            Some(specialization) => specialization,
            None => self.plan(structure, &constants, model, routine)?,
        };
        let arguments = specialization.pattern.arguments(&constants);
        let routine = specialization.routine;
        Ok(if arguments.is_empty() {
            routine
        } else {
            Arc::new(BoundRoutine { routine, arguments })
        })
    }

    /// Plans a program with its constants as literals, and finds or makes a specialization that
    /// groups floats as that plan does.
    fn plan(
        &self,
        structure: Structure,
        constants: &[Constant],
        model: CostModel,
        routine: impl FnOnce(Plan) -> Arc<dyn Routine>,
    ) -> Result<Specialization> {
        let plan =
            |pattern| accel_opt::plan(constants::restore(structure.program(), pattern), model);
        let exact = Pattern::exact(constants);
        let literal = plan(&exact)?;
        let groupings = Groupings::of(&literal);
        let found = self.table.lock().find(&structure, constants, &groupings);
        let wanted = match found {
            Found::Specialization(specialization) => return Ok(specialization),
            Found::Wanted(pattern) => pattern,
        };
        let promoted = if wanted == exact { None } else { groupings.imposed_on(plan(&wanted)?) };
        let (pattern, plan) = promoted.map_or((exact.clone(), literal), |plan| (wanted, plan));
        let specialization = Specialization { pattern, routine: routine(plan) };
        // Dropping a routine unloads modules, which must not hold up other threads.
        let (specialization, _evicted) =
            self.table.lock().insert(structure, specialization, groupings, exact);
        Ok(specialization)
    }
}

/// A routine, with values for its promoted constants.
struct BoundRoutine {
    routine: Arc<dyn Routine>,
    /// The promoted constants, which are passed after all other inputs.
    arguments: Vec<Arc<RawArray>>,
}

impl Routine for BoundRoutine {
    fn call(&self, inputs: Vec<Arc<RawArray>>, request: Request<'_>) -> Result<Vec<RawArray>> {
        self.routine.call(inputs.into_iter().chain(self.arguments.clone()).collect(), request)
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.routine.warm_up(&[inputs, &self.arguments].concat())
    }
}
