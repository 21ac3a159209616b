//! The runtime of accel. This crate is not a stable API: use `accel`.
//!
//! [`exec`] plans a program, has a back end compile its kernels through the [`cache`], and launches them
//! on the untyped columns of [`array`](mod@array).

pub mod array;
pub mod cache;
pub mod exec;
pub mod parallel;
pub mod settings;
