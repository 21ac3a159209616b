//! Runs independent jobs on a few short-lived threads.
//!
//! The calling thread takes part, so the jobs still run if the system refuses to start any thread.

use std::num::NonZero;
use std::sync::OnceLock;
use std::thread;

use accel_ir::error::Result;
use parking_lot::Mutex;

/// A stack that is large enough to run a compiler.
const STACK_BYTES: usize = 8 << 20;
/// The stack of [`on_deep_stack`]. The system maps only the pages that are touched.
const DEEP_STACK_BYTES: usize = 64 << 20;
/// The C library keeps stacks of this size for the next threads, and would map larger ones anew
/// each time.
const COPIER_STACK_BYTES: usize = 2 << 20;

/// How many threads can run at once. Finding that out reads files, so it is done only once.
pub fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| thread::available_parallelism().map_or(1, NonZero::get))
}

/// Runs `job` on each item, on this thread and others, at most `threads` in all. After an error no
/// further job starts.
pub fn each<I: ExactSizeIterator + Send>(
    items: I,
    threads: usize,
    job: impl Fn(I::Item) -> Result<()> + Sync,
) -> Result<()> {
    let threads = useful_threads(threads, items.len());
    run_jobs(items, threads, STACK_BYTES, job)
}

/// As [`each`], with smaller stacks, for jobs that only move bytes.
pub fn copying<I: ExactSizeIterator + Send>(
    items: I,
    threads: usize,
    job: impl Fn(I::Item) -> Result<()> + Sync,
) -> Result<()> {
    let threads = useful_threads(threads, items.len());
    run_jobs(items, threads, COPIER_STACK_BYTES, job)
}

/// Runs `job` on a thread with a deep stack, or on this one if the system refuses that thread.
pub fn on_deep_stack<T: Send>(job: impl Fn() -> T + Sync) -> T {
    thread::scope(|scope| {
        match thread::Builder::new().stack_size(DEEP_STACK_BYTES).spawn_scoped(scope, &job) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => job(),
        }
    })
}

fn useful_threads(threads: usize, jobs: usize) -> usize {
    if threads > 1 { threads.min(cores()).min(jobs) } else { 1 }
}

/// As [`each`], with a thread for every item, for jobs that mostly wait for a device.
pub fn waiting<I: ExactSizeIterator + Send>(
    items: I,
    job: impl Fn(I::Item) -> Result<()> + Sync,
) -> Result<()> {
    let threads = items.len();
    run_jobs(items, threads, STACK_BYTES, job)
}

fn run_jobs<I: Iterator + Send>(
    items: I,
    threads: usize,
    stack_bytes: usize,
    job: impl Fn(I::Item) -> Result<()> + Sync,
) -> Result<()> {
    let left = Mutex::new(Ok(items));
    let next = || left.lock().as_mut().ok()?.next();
    let work = || {
        if let Err(error) = std::iter::from_fn(next).try_for_each(&job) {
            *left.lock() = Err(error);
        }
    };
    on_threads(threads, stack_bytes, &work);
    left.into_inner().map(drop)
}

/// Not generic, so that the code for threads is compiled once.
fn on_threads(threads: usize, stack_bytes: usize, work: &(dyn Fn() + Sync)) {
    if threads <= 1 {
        return work();
    }
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the system refuses a thread, the others take its share.
            let _ = thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, work);
        }
        work();
    });
}

#[cfg(all(test, target_os = "linux", target_pointer_width = "64"))]
mod tests {
    use super::*;

    #[test]
    fn the_caller_does_the_work_of_threads_that_cannot_start() {
        let workers = Mutex::new(Vec::new());
        on_threads(4, 1 << 60, &|| workers.lock().push(thread::current().id()));
        assert_eq!(workers.into_inner(), [thread::current().id()]);
    }
}
