//! Finds the routine of a program that was planned before.
//!
//! A program is split into a *structure* and its constants. When a structure comes back with other
//! constants, those that differ are *promoted* to arguments, so a loop of runs soon stops planning
//! and compiling. The rest stay compiled in, since `% 2` is cheap only then.

mod constants;
mod grouping;
mod table;

use std::sync::Arc;

use parking_lot::Mutex;

use self::constants::{Constant, Pattern};
use self::table::{Found, Structure, Table, Variant};
use super::{Request, Routine};
use crate::array::RawArray;
use crate::error::Result;
use crate::ir::Program;
use crate::plan::Arithmetic;

/// The routines of one engine.
#[derive(Default)]
pub(super) struct Reuse {
    table: Mutex<Table>,
}

impl Reuse {
    /// A routine for `program`. `plan` makes a new one, and is called with no lock held.
    pub fn prepare(
        &self,
        mut program: Program,
        arithmetic: Arithmetic,
        plan: impl FnOnce(Program) -> Result<Arc<dyn Routine>>,
    ) -> Result<Arc<dyn Routine>> {
        let constants = constants::take(&mut program);
        let structure = Structure::new(program);
        let found = self.table.lock().find(&structure, &constants);
        let variant = match found {
            Found::Variant(variant) => variant,
            Found::Wanted(pattern) => {
                let (program, pattern) =
                    instantiate(structure.program(), &constants, pattern, arithmetic)?;
                let variant = Variant { pattern, routine: plan(program)? };
                // Dropping a routine unloads modules, which must not hold up other threads.
                let (variant, _evicted) = self.table.lock().insert(structure, variant);
                variant
            }
        };
        let arguments = variant.pattern.arguments(&constants);
        let routine = variant.routine;
        Ok(if arguments.is_empty() { routine } else { Arc::new(Bound { routine, arguments }) })
    }
}

/// The program to plan, and its pattern: `wanted`, unless that could change a result.
fn instantiate(
    structure: &Program,
    constants: &[Constant],
    wanted: Pattern,
    arithmetic: Arithmetic,
) -> Result<(Program, Pattern)> {
    let exact = Pattern::exact(constants);
    let literal = constants::restore(structure, &exact);
    if wanted != exact {
        let promoted = constants::restore(structure, &wanted);
        if grouping::agrees(&literal, &promoted, arithmetic)? {
            return Ok((promoted, wanted));
        }
    }
    Ok((literal, exact))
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
