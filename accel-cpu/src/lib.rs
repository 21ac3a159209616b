//! The CPU back end of accel. This is no stable API: use `accel`.
//!
//! `strategy` chooses a schedule for a pass, `skeleton` prints it as C, and `compiler` has the
//! system compile that. `runtime` loads the result, and shares its tasks between threads.

mod compiler;
#[allow(unsafe_code)]
mod runtime;
mod skeleton;
mod strategy;

pub use compiler::Compiler;
pub use runtime::{Options, Processor};
pub use strategy::Tuning;
