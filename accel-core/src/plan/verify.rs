//! Checks a plan: its code is sound, and each step uses only what is defined and not yet freed.

use super::{Plan, Step};
use crate::ir::verify::{Defined, Verdict};

pub(super) fn plan(plan: &Plan) -> Verdict {
    let mut defined = Defined::new(&plan.signature);
    for step in &plan.steps {
        match step {
            Step::Host(stmt) => defined.host(stmt)?,
            Step::Pass(pass) => {
                defined.code(&pass.code)?;
                pass.reads.iter().try_for_each(|operand| defined.use_sizes(&operand.shape))?;
                pass.writes.iter().try_for_each(|operand| defined.define(operand.array))?;
            }
            Step::Free(array) => defined.free(*array)?,
        }
    }
    defined.outputs()
}
