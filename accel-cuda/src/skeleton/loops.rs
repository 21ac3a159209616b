//! What a loop that runs on the device needs: two fixed kernels, and an ending for the others.

use accel_ir::text::Text;
use accel_opt::kernel::{Kernel, Purpose};

use super::{Argument, PRELUDE, Parameter, ROUND, Signature, Source};

/// The bytes that a thread of [`copy`] moves.
pub const COPIED_BYTES: u64 = 16;

fn source(name: &str, function: &str) -> Source {
    let (name, function) = (name.into(), function.into());
    Source { name, headers: vec![PRELUDE, ROUND], function, signature: Signature::default() }
}

/// Counts rounds, and decides whether the loop goes on.
pub fn decide() -> Source {
    source("accel_decide", include_str!("../cuh/decide.cuh"))
}

/// Copies a buffer.
pub fn copy() -> Source {
    source("accel_copy", include_str!("../cuh/copy.cuh"))
}

/// Ends the kernel of a pass that stands in a loop. One that computes scalars is finished by one
/// thread, after all others have started, so it can end a round without a launch for that.
pub(super) fn end_round(text: &mut Text, kernel: &Kernel) -> Vec<Parameter> {
    let mut parameters = vec![Parameter::new(Argument::Control, "Control*", "control")];
    if kernel.outer.is_empty() && matches!(kernel.purpose, Purpose::Map | Purpose::Fold) {
        let failure = if kernel.sees_failures() { "record" } else { "nullptr" };
        text.line(format_args!(
            "if (ends_round && threadIdx.x == 0) end_rounds(control, 1, test, {failure});"
        ));
        parameters.push(Parameter::new(Argument::EndsRound, "bool", "ends_round"));
        parameters.push(Parameter::new(Argument::Test, "const u8*", "test"));
    }
    parameters
}
