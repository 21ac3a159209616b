//! Runs programs. An [`Engine`] is what the facade holds; [`Executor`] makes one of any [`Device`].

mod arguments;
mod call;
mod device;
mod environment;
mod executor;
mod fences;
mod parts;
mod recording;
mod request;
mod reuse;
mod saving;
mod splitting;
mod survey;
mod tally;
mod task;
mod threads;
mod walk;
mod wide_sum;

use std::fmt::Debug;
use std::sync::Arc;

use accel_ir::Program;
use accel_ir::error::Result;
pub use arguments::{CustomCode, Inputs, Lengths, Results};
pub use device::{
    Advance, Binding, Device, FAILURE_WORDS, Launch, Loops, Records, Repetition, Resume, Sorting,
};
pub use environment::Environment;
pub use executor::Executor;
pub use parts::{Collective, DeviceGroup, Link, Splitting, World};
pub use request::{Destination, Progress, Request, Signal, Sink, Watch, cancelled};
pub use saving::save_all;
pub use survey::{Sighting, survey};
pub use tally::{Count, Tally};
pub use task::{Promise, Queued, resolve};
pub use walk::{Worker, walk};

use crate::array::RawArray;

/// A back end.
pub trait Engine: Debug + Send + Sync {
    /// Readies a traced program for any number of calls.
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>>;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;

    /// Whether calls must run in the order in which they were made, even asynchronous ones.
    fn keeps_order(&self) -> bool {
        false
    }

    /// Gives `outcome`, once any other processes that make the same call know of it, or else their error.
    fn agree(&self, outcome: Result<()>) -> Result<()> {
        outcome
    }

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
    /// Once it is cancelled, it stops between two steps, or within a sequential loop, with
    /// `ErrorKind::Cancelled`.
    fn call(&self, inputs: &[Arc<RawArray>], request: Request<'_>) -> Result<Vec<RawArray>>;

    /// Compiles what a call with inputs of these shapes would need, and runs nothing.
    fn warm_up(&self, _inputs: &[Arc<RawArray>]) -> Result<()> {
        Ok(())
    }
}
