//! What the expansions of the macros call.

pub use accel_core::ir::Type;
pub use accel_core::trace::Handles;
