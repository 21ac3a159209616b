//! Fusion: from a simplified program to a plan of passes, each a tree of loops.
//!
//! Three rules do all of it. `placement` decides, under the model in `cost`, which producers are
//! **inlined** where they are read and which loops are **merged**; `emit` then writes each pass
//! through a builder that **hoists** and shares what does not vary.

mod cost;
mod emit;
mod liveness;
mod pass;
mod placement;
mod print;
mod verify;

pub use pass::{Operand, Pass};

use crate::error::Result;
use crate::ir::{self, ArrayId, HostStmt, Program, Signature};
use crate::simplify::simplify;

/// What a back end runs.
#[derive(Debug, Clone)]
pub struct Plan {
    /// The arrays and the ends of the program. Arrays that were fused away appear in no step.
    pub signature: Signature,
    /// What to do, in order.
    pub steps: Vec<Step>,
}

/// One step of a [`Plan`].
#[derive(Debug, Clone)]
pub enum Step {
    /// Computes or checks sizes.
    Host(HostStmt),
    /// Runs a kernel.
    Pass(Box<Pass>),
    /// Lets go of a column after its last use.
    Free(ArrayId),
}

impl Plan {
    /// Simplifies and fuses a traced program.
    pub fn new(program: Program) -> Result<Plan> {
        let program = simplify(program);
        ir::verify::after("simplifying", || ir::verify::program(&program))?;
        let placement = placement::place(&program);
        let steps = emit::steps(&program, &placement);
        let steps = liveness::with_frees(steps, &program.signature);
        let plan = Plan { signature: program.signature, steps };
        ir::verify::after("fusing", || verify::plan(&plan))?;
        Ok(plan)
    }

    /// The passes, in order.
    pub fn passes(&self) -> impl Iterator<Item = &Pass> {
        self.steps.iter().filter_map(|step| match step {
            Step::Pass(pass) => Some(&**pass),
            Step::Host(_) | Step::Free(_) => None,
        })
    }
}
