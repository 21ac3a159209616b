//! Runs programs. An [`Engine`] is a back end as the `accel` crate sees it, and [`Executor`] makes
//! an engine from any [`Device`].
//!
//! A computation goes through these modules, in this order:
//!
//! 1. `executor` prepares a traced program: it gets a plan from the `plan_cache` or the optimiser.
//! 2. `compiled_plan` is the resulting [`Routine`]. It starts each call, and keeps the compiled
//!    kernels from one call to the next.
//! 3. `control_flow` steps through the plan on the host: sizes, branches and frees. `loops` drives
//!    each loop over arrays, and leaves as many iterations to the device as it can. `stack` runs
//!    nested parallelism for the interpreter.
//! 4. `launch` allocates and binds the buffers of each kernel, and queues the launch.
//! 5. `partitioned` takes over a kernel that is sharded across devices or run in chunks.
//! 6. `device` is the interface through which a back end receives the launch.
//!
//! `asynchronous` runs the same calls on background threads. `arguments`, `request` and
//! `environment` hold the data of a call, `output_files` writes results to files, `counters` counts
//! traffic, `samples` collects the values of `dbg!`, `gemm` gives a matrix product the numbers that
//! a library takes, and `dry_run` predicts a call's sizes without running it.

mod arguments;
mod asynchronous;
mod compiled_plan;
mod control_flow;
mod counters;
mod device;
mod dry_run;
mod environment;
mod executor;
mod gemm;
mod launch;
mod loops;
mod output_files;
mod partitioned;
mod plan_cache;
mod request;
mod samples;
mod stack;

use std::fmt::Debug;
use std::sync::Arc;

use accel_ir::Program;
use accel_ir::error::Result;
pub use arguments::{CustomCode, Inputs, Lengths, Results};
pub use asynchronous::{Promise, Queued, resolve};
pub use control_flow::{Evaluator, walk};
pub use counters::{Counter, ExecCounters};
pub use device::{
    Binding, Device, DeviceLoops, FAILURE_WORDS, FailureRecords, Launch, LoopProgress, LoopReplay,
    PipelineLaunches, ScanResume, Slices, SortKind, SortLaunch,
};
pub use dry_run::{DryRunStep, dry_run, replaced_kernels};
pub use environment::Environment;
pub use executor::Executor;
pub use gemm::{Gemm, GemmAxis, GemmShape, PerArray};
pub use loops::all_iterations;
pub use output_files::save_all;
pub use partitioned::{Collective, DeviceGroup, Link, PartitionLimits, World};
pub use request::{CallMonitor, Destination, Progress, Request, Signal, Sink, cancelled};
pub use samples::{Samples, log_words};

use crate::array::RawArray;

/// A back end.
pub trait Engine: Debug + Send + Sync {
    /// Prepares a traced program for any number of calls.
    fn prepare(&self, program: Program) -> Result<Arc<dyn Routine>>;

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()>;

    /// Whether calls must run in the order in which they were made, even asynchronous ones.
    fn keeps_order(&self) -> bool {
        false
    }

    /// Exchanges `outcome` with any other ranks that make the same call. Returns it if no other
    /// rank has failed, and otherwise an error.
    fn agree(&self, outcome: Result<()>) -> Result<()> {
        outcome
    }

    /// Returns a fence that waits for the work queued so far.
    fn fence(&self) -> Result<Fence> {
        self.synchronize()?;
        Ok(Box::new(|| Ok(())))
    }
}

/// Waits, on any thread, for the work that was queued before the fence was made, and for no later
/// work.
pub type Fence = Box<dyn FnOnce() -> Result<()> + Send>;

/// A program that is ready to run.
pub trait Routine: Send + Sync {
    /// Runs the program on arrays that match its inputs in rank and type. It may update in place
    /// those that nothing else holds.
    ///
    /// A cancelled call stops between two steps, or inside a sequential loop, and returns
    /// `ErrorKind::Cancelled`.
    fn call(&self, inputs: Vec<Arc<RawArray>>, request: Request<'_>) -> Result<Vec<RawArray>>;

    /// Compiles what a call with inputs of these shapes would need, and runs nothing.
    fn warm_up(&self, _inputs: &[Arc<RawArray>]) -> Result<()> {
        Ok(())
    }
}
