//! Spreads work on the host's memory over threads.

use std::thread;

use parking_lot::Mutex;

/// Starting a thread takes about as long as moving a tenth of this.
const BYTES_PER_THREAD: usize = 2 << 20;
/// More than these only wait for the memory.
const MOST_THREADS: usize = 16;

/// How many threads pay for moving `bytes`, the caller included.
pub(super) fn threads_for(bytes: usize) -> usize {
    match bytes / BYTES_PER_THREAD {
        // Asking for the number of cores reads files, which a small array must not wait for.
        0 | 1 => 1,
        useful => thread::available_parallelism().map_or(1, usize::from).min(useful),
    }
    .min(MOST_THREADS)
}

/// Does each job once, on the calling thread and up to `threads - 1` others.
pub(super) fn spread<J>(
    threads: usize,
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) + Sync,
) {
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().next();
    on_threads(threads, thread::Builder::new, &|| std::iter::from_fn(next).for_each(&work));
}

/// Not generic, so that the code for threads is not compiled anew for each element type.
fn on_threads(threads: usize, builder: fn() -> thread::Builder, drain: &(dyn Fn() + Sync)) {
    if threads <= 1 {
        return drain();
    }
    thread::scope(|scope| {
        // If the system refuses a thread, those that it gave take over its jobs.
        let _ = (1..threads).try_for_each(|_| {
            builder().name("accel-layout".into()).spawn_scoped(scope, drain).map(drop)
        });
        drain();
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_work_stays_on_the_calling_thread() {
        assert_eq!([0, 2 * BYTES_PER_THREAD - 1].map(threads_for), [1, 1]);
    }

    #[test]
    #[cfg(all(target_os = "linux", target_pointer_width = "64"))]
    fn the_caller_does_the_work_of_threads_that_cannot_start() {
        let workers = Mutex::new(Vec::new());
        let impossible = || thread::Builder::new().stack_size(1 << 60);
        on_threads(4, impossible, &|| workers.lock().push(thread::current().id()));
        assert_eq!(workers.into_inner(), [thread::current().id()]);
    }
}
