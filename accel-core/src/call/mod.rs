//! Runs traced computations on a back end: once, as prepared functions, asynchronously or as a
//! stream.
//!
//! This is the typed layer over `accel_runtime::exec`. It sees a back end only as an `Engine`.
//! `prepared` implements `run` and `run1`, `pending` holds the result of an asynchronous call, and
//! `stream` overlaps the calls of one function.

mod pending;
mod prepared;
mod stream;

pub use pending::{Pending, Status};
pub use prepared::{Prepared, run, run_async, run_async_on, run1};
