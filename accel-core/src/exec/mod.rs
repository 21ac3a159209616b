//! Runs programs. An [`Engine`] is what the facade holds; [`Executor`] makes one of any [`Device`].

mod device;
mod environment;
mod executor;
mod prepared;
mod walk;

use std::fmt::Debug;
use std::sync::Arc;

pub use device::{Binding, Device, FAILURE_WORDS, Geometry, Launch, Sorting};
pub use environment::Environment;
pub use executor::Executor;
pub use prepared::{Prepared, run, run1};
pub use walk::{Worker, blame_for_memory, walk};

use crate::array::RawArray;
use crate::error::Result;
use crate::ir::Program;

/// A back end.
pub trait Engine: Debug + Send + Sync {
    /// Readies a traced program for any number of calls.
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>>;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;
}

/// A program that is ready to run.
pub trait Routine: Send + Sync {
    /// Runs it on arrays that match its inputs in rank and type.
    fn call(&self, inputs: &[Arc<RawArray>]) -> Result<Vec<RawArray>>;
}
