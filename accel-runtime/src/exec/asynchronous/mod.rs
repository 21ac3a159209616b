//! Runs calls in the background, for `run_async` and `call_async`.
//!
//! `task` tracks each call and the calls that depend on it. Once its inputs are ready, a call runs
//! on the `thread_pool` exactly as a synchronous call would. `fences` then waits for the device.

mod fences;
mod task;
mod thread_pool;

pub use task::{Promise, Queued, resolve};
