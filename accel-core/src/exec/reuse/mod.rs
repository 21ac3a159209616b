//! Finds the routine of a program that was planned before.
//!
//! A program is split into a *structure* and its constants. When a structure comes back with other
//! constants, those that differ are *promoted* to arguments, so a loop of runs soon stops planning
//! and compiling. The rest stay compiled in, since `% 2` is cheap only then. A program that folds
//! floats is still planned for each new set of constants, to find its `grouping`, but not compiled.

mod constants;
mod grouping;
mod table;

use std::sync::Arc;

use parking_lot::Mutex;

use self::constants::{Constant, Pattern};
use self::grouping::Groupings;
use self::table::{Found, Structure, Table, Variant};
use super::{Request, Routine};
use crate::array::RawArray;
use crate::error::Result;
use crate::ir::Program;
use crate::plan::{Arithmetic, Plan};

/// The routines of one engine.
#[derive(Default)]
pub(super) struct Reuse {
    table: Mutex<Table>,
}

impl Reuse {
    /// A routine for `program`. `routine` makes a new one, and is called with no lock held.
    pub fn prepare(
        &self,
        mut program: Program,
        arithmetic: Arithmetic,
        routine: impl FnOnce(Plan) -> Arc<dyn Routine>,
    ) -> Result<Arc<dyn Routine>> {
        let constants = constants::take(&mut program);
        let structure = Structure::new(program);
        let known = self.table.lock().recall(&structure, &constants);
        let variant = match known {
            Some(variant) => variant,
            None => self.plan(structure, &constants, arithmetic, routine)?,
        };
        let arguments = variant.pattern.arguments(&constants);
        let routine = variant.routine;
        Ok(if arguments.is_empty() { routine } else { Arc::new(Bound { routine, arguments }) })
    }

    /// Plans a program with its constants as literals, and finds or makes a variant that is grouped
    /// as that plan is.
    fn plan(
        &self,
        structure: Structure,
        constants: &[Constant],
        arithmetic: Arithmetic,
        routine: impl FnOnce(Plan) -> Arc<dyn Routine>,
    ) -> Result<Variant> {
        let plan =
            |pattern| Plan::with(constants::restore(structure.program(), pattern), arithmetic);
        let exact = Pattern::exact(constants);
        let literal = plan(&exact)?;
        let groupings = Groupings::of(&literal);
        let found = self.table.lock().find(&structure, constants, &groupings);
        let wanted = match found {
            Found::Variant(variant) => return Ok(variant),
            Found::Wanted(pattern) => pattern,
        };
        let promoted = if wanted == exact { None } else { groupings.imposed_on(plan(&wanted)?) };
        let (pattern, plan) = promoted.map_or((exact.clone(), literal), |plan| (wanted, plan));
        let variant = Variant { pattern, routine: routine(plan) };
        // Dropping a routine unloads modules, which must not hold up other threads.
        let (variant, _evicted) = self.table.lock().insert(structure, variant, groupings, exact);
        Ok(variant)
    }
}

/// A routine, with values for its promoted constants.
struct Bound {
    routine: Arc<dyn Routine>,
    /// They follow all other inputs.
    arguments: Vec<Arc<RawArray>>,
}

impl Routine for Bound {
    fn call(&self, inputs: &[Arc<RawArray>], request: Request<'_>) -> Result<Vec<RawArray>> {
        self.routine.call(&[inputs, &self.arguments].concat(), request)
    }

    fn warm_up(&self, inputs: &[Arc<RawArray>]) -> Result<()> {
        self.routine.warm_up(&[inputs, &self.arguments].concat())
    }
}
