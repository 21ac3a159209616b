//! Runs programs. An [`Engine`] is what the facade holds; [`Executor`] makes one of any [`Device`].

mod call;
mod device;
mod environment;
mod executor;
mod lanes;
mod pending;
mod prepared;
mod recording;
mod reuse;
mod stream;
mod survey;
mod task;
mod threads;
mod walk;

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

pub use device::{
    Binding, Device, FAILURE_WORDS, Geometry, Launch, Loops, Progress, Records, Repetition, Sorting,
};
pub use environment::Environment;
pub use executor::Executor;
pub use pending::{Pending, Status};
pub use prepared::{Prepared, run, run_async, run1};
pub use survey::{Sighting, survey};
pub use task::Promise;
pub use walk::{Worker, walk};

use crate::array::RawArray;
use crate::error::Result;
use crate::ir::Program;

/// A back end.
pub trait Engine: Debug + Send + Sync {
    /// Readies a traced program for any number of calls.
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>>;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;

    /// Marks the work that is queued so far.
    fn fence(&self) -> Result<Fence> {
        self.synchronize()?;
        Ok(Box::new(|| Ok(())))
    }
}

/// Waits, on any thread, for the work before a mark and for none after it.
pub type Fence = Box<dyn FnOnce() -> Result<()> + Send>;

/// A program that is ready to run.
pub trait Routine: Send + Sync {
    /// Runs it on arrays that match its inputs in rank and type.
    ///
    /// Once `cancel` is set, it stops between two steps with `ErrorKind::Cancelled`.
    fn call(&self, inputs: &[Arc<RawArray>], cancel: Option<&AtomicBool>) -> Result<Vec<RawArray>>;

    /// Compiles what a call with inputs of these shapes would need, and runs nothing.
    fn warm_up(&self, _inputs: &[Arc<RawArray>]) -> Result<()> {
        Ok(())
    }
}
