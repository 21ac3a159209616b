//! Runs computations: once, as prepared functions, asynchronously or as a stream.

mod pending;
mod prepared;
mod stream;

pub use pending::{Pending, Status};
pub use prepared::{Prepared, run, run_async, run_async_on, run1};
