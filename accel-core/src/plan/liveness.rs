//! Finds each column's last use, so that its memory goes back as early as it can.

use super::Step;
use crate::ir::{ArrayId, IdVec, Signature};

/// Adds a `Free` after the last use of each column that the program made and does not return.
pub(super) fn with_frees(steps: Vec<Step>, signature: &Signature) -> Vec<Step> {
    let mut outlives = IdVec::filled(signature.arrays.len(), false);
    let inputs = signature.inputs.iter().flat_map(|port| port.columns.iter().copied());
    inputs.chain(signature.output_columns()).for_each(|array| outlives[array] = true);

    let mut reversed = Vec::with_capacity(steps.len());
    for step in steps.into_iter().rev() {
        let used: Vec<ArrayId> = match &step {
            Step::Host(stmt) => stmt.array().into_iter().collect(),
            Step::Pass(pass) => pass.reads.iter().map(|operand| operand.array).collect(),
            Step::Free(_) => Vec::new(),
        };
        for array in used {
            if !std::mem::replace(&mut outlives[array], true) {
                reversed.push(Step::Free(array));
            }
        }
        reversed.push(step);
    }
    reversed.reverse();
    reversed
}
