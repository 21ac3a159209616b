//! The typed language of accel. This is not a stable API: use `accel`.
//!
//! The operations in [`lang`] check Rust's types and record themselves with `accel_trace`. [`call`]
//! lowers what they recorded to a program, and hands that to a back end.

pub mod call;
#[cfg(any(feature = "files", feature = "ndarray"))]
pub mod data;
pub mod lang;
