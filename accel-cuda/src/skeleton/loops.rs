//! The two fixed kernels of a loop that runs on the device.

use super::{PRELUDE, Signature, Source};

/// The bytes that a thread of [`copy`] moves.
pub const COPIED_BYTES: u64 = 16;

fn source(name: &str, function: &str) -> Source {
    let (name, function) = (name.into(), function.into());
    Source { name, headers: &[PRELUDE], function, signature: Signature::default() }
}

/// Counts rounds, and decides whether the loop goes on.
pub fn decide() -> Source {
    source("accel_decide", include_str!("../cuh/decide.cuh"))
}

/// Copies a buffer.
pub fn copy() -> Source {
    source("accel_copy", include_str!("../cuh/copy.cuh"))
}
