//! The code generator that the back ends of accel share. This is not a stable API: use `accel`.
//!
//! A back end chooses a [`variant`] of a kernel for the sizes of a launch. [`tile`] then maps the
//! kernel's points (the iterations of its parallel loops) to threads, and [`c`] prints the
//! resulting scalar code.

pub mod c;
pub mod pipeline;
pub mod tile;
pub mod variant;
