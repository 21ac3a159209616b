//! The device code for a loop that runs as a CUDA graph with a conditional while node: two fixed
//! kernels, and an epilogue for the kernels of the loop's body. See `loop_control.cuh`.

use accel_ir::text::Text;
use accel_opt::kernel::{Kernel, Purpose};

use super::{Argument, LOOP_CONTROL, PRELUDE, Parameter, Signature, Source};

/// The bytes that a thread of [`copy`] moves.
pub const COPIED_BYTES: u64 = 16;

fn source(name: &str, function: &str) -> Source {
    let (name, function) = (name.into(), function.into());
    Source { name, headers: vec![PRELUDE, LOOP_CONTROL], function, signature: Signature::default() }
}

/// The kernel that counts iterations, and decides whether the loop continues.
pub fn decide() -> Source {
    source("accel_decide", include_str!("../cuh/loop_condition.cuh"))
}

/// The kernel that copies a buffer.
pub fn copy() -> Source {
    source("accel_copy", include_str!("../cuh/copy.cuh"))
}

/// Prints the epilogue of a kernel in a loop. A kernel that computes only scalars is finished by
/// one thread, after all the others have started. That thread can end the iteration, which saves a
/// launch of [`decide`].
pub(super) fn end_iteration(text: &mut Text, kernel: &Kernel) -> Vec<Parameter> {
    let mut parameters = vec![Parameter::new(Argument::Control, "LoopControl*", "control")];
    if kernel.outer.is_empty() && matches!(kernel.purpose, Purpose::Map | Purpose::Fold) {
        let failure = if kernel.sees_failures() { "record" } else { "nullptr" };
        text.line(format_args!(
            "if (ends_iteration && threadIdx.x == 0) end_iterations(control, 1, test, {failure});"
        ));
        parameters.push(Parameter::new(Argument::EndsIteration, "bool", "ends_iteration"));
        parameters.push(Parameter::new(Argument::Test, "const u8*", "test"));
    }
    parameters
}
