//! Provides the threads that run asynchronous calls. Threads start on demand and exit when idle.
//!
//! A job may block for any length of time, so the pool has no fixed upper size.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use accel_ir::error::{ErrorKind, Result, error};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// Up to this many threads start as soon as there is a job for them.
const EAGER_THREADS: usize = 16;
/// Beyond [`EAGER_THREADS`], a thread is added whenever no waiting job has been taken for this
/// long, since the calls that occupy the other threads may never end.
const STALL_TIMEOUT: Duration = Duration::from_millis(50);
/// How long an idle thread waits for a job before it exits.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// A job is called exactly once: with `Ok` on a thread of the pool, or with the error that kept a
/// thread from starting. It must not panic.
pub(super) type PoolJob = Box<dyn FnOnce(Result<()>) + Send>;

struct Pool {
    jobs: VecDeque<PoolJob>,
    threads: usize,
    /// The threads that hold no job, including those that are still starting.
    idle: usize,
    /// How many jobs were ever taken.
    taken: u64,
    is_watched: bool,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { jobs: VecDeque::new(), threads: 0, idle: 0, taken: 0, is_watched: false });
static HAS_JOBS: Condvar = Condvar::new();

/// Runs a job after those that are waiting.
pub(super) fn submit(job: PoolJob) {
    enqueue(job, VecDeque::push_back);
}

/// Runs a job before those that are waiting.
pub(super) fn submit_first(job: PoolJob) {
    enqueue(job, VecDeque::push_front);
}

fn enqueue(job: PoolJob, push: fn(&mut VecDeque<PoolJob>, PoolJob)) {
    let mut pool = POOL.lock();
    if let Err(why) = pool.ensure_thread() {
        drop(pool);
        return job(Err(why));
    }
    push(&mut pool.jobs, job);
    drop(pool);
    HAS_JOBS.notify_one();
}

impl Pool {
    /// Ensures that one more job will get a thread.
    fn ensure_thread(&mut self) -> Result<()> {
        if self.jobs.len() < self.idle {
            return Ok(());
        }
        if self.threads < EAGER_THREADS {
            return self.grow();
        }
        if !self.is_watched {
            spawn("accel-watcher", watch)?;
            self.is_watched = true;
        }
        Ok(())
    }

    fn grow(&mut self) -> Result<()> {
        spawn("accel-worker", work)?;
        self.threads += 1;
        self.idle += 1;
        Ok(())
    }
}

fn spawn(name: &str, body: fn()) -> Result<()> {
    thread::Builder::new().name(name.into()).spawn(body).map(drop).map_err(|why| {
        let what = format!("cannot start a thread for an asynchronous call: {why}");
        error(ErrorKind::Unavailable, what)
    })
}

fn work() {
    let mut pool = POOL.lock();
    loop {
        if let Some(job) = pool.jobs.pop_front() {
            pool.idle -= 1;
            pool.taken += 1;
            MutexGuard::unlocked(&mut pool, || job(Ok(())));
            pool.idle += 1;
        } else if HAS_JOBS.wait_for(&mut pool, IDLE_TIMEOUT).timed_out() && pool.jobs.is_empty() {
            pool.idle -= 1;
            pool.threads -= 1;
            return;
        }
    }
}

/// Adds threads for as long as jobs are waiting and none is being taken.
fn watch() {
    let mut pool = POOL.lock();
    while pool.jobs.len() > pool.idle {
        let taken = pool.taken;
        MutexGuard::unlocked(&mut pool, || thread::sleep(STALL_TIMEOUT));
        let is_stuck = pool.taken == taken && pool.idle == 0 && !pool.jobs.is_empty();
        if is_stuck
            && let Err(why) = pool.grow()
            && let Some(job) = pool.jobs.pop_front()
        {
            MutexGuard::unlocked(&mut pool, || job(Err(why)));
        }
    }
    pool.is_watched = false;
}
