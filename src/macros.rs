//! The macros.

pub use accel_macros::{Arrays, Elt};
