//! The CPU back end of accel. This is no stable API: use `accel`.
//!
//! `strategy` chooses a schedule for each kernel, `skeleton` prints the kernel as C around the
//! templates in `h/`, and `compiler` runs the system's C compiler. `runtime` loads the resulting
//! shared library and divides each launch into tasks for a thread pool.

mod compiler;
#[allow(unsafe_code)]
mod runtime;
mod skeleton;
mod strategy;

pub use compiler::Compiler;
pub use runtime::{Options, Processor};
pub use strategy::Tuning;
