//! Runs numbered tasks on the calling thread and on workers from a rayon pool.
//!
//! The caller runs tasks too, and waits only for tasks that have already started. A pool that is
//! busy, or whose threads are all waiting for this very call, therefore cannot delay or deadlock
//! it.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use accel_ir::Check;
use accel_ir::error::{Error, ErrorKind, Result, error, internal};
use accel_runtime::exec::{FAILURE_WORDS, cancelled};
use parking_lot::{Condvar, Mutex};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::worker_slots::{SharedWork, spin_while, worker_slots};

/// The caller spins for this long before it sleeps, since waking it would take about as long.
const SPIN_LIMIT: Duration = Duration::from_micros(200);
const MAX_THREADS: usize = 4096;

/// Why a task failed.
#[derive(Debug)]
pub(super) enum TaskError {
    /// A failure record: the index of the failed check plus one, and then the check's operands.
    Check(Box<[i64; FAILURE_WORDS]>),
    Error(Error),
}

/// The first word of a failure record when a loop stopped early and no check failed.
pub(super) const GAVE_UP: i64 = !0;

impl TaskError {
    pub fn into_error(self, checks: &[Check]) -> Error {
        match self {
            TaskError::Error(why) => why,
            // A loop also gives up once an earlier task has failed, but then that task is reported.
            TaskError::Check(words) if words[0] == GAVE_UP => cancelled(),
            TaskError::Check(words) => {
                let [number, operands @ ..] = *words;
                let check = checks.get((number as usize).wrapping_sub(1));
                check.map_or_else(
                    || internal("an unknown check failed"),
                    |check| check.error(&operands),
                )
            }
        }
    }
}

/// What a task is told about its place among the others.
#[derive(Debug, Clone, Copy)]
pub(super) struct TaskContext<'a> {
    pub number: u64,
    /// The total number of tasks.
    pub count: u64,
    /// The number of threads that the tasks are offered to.
    pub threads: u64,
    /// The lowest number of any task that has failed so far.
    pub first_failed: &'a AtomicU64,
}

/// The order in which tasks start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Each thread starts on its own range of tasks, whose data may still be in its cache from the
    /// last launch, and then steals from the other ranges.
    Any,
    /// Tasks start in order of their numbers, so a task may wait for an earlier one.
    Ascending,
}

#[derive(Debug)]
pub(super) enum Workers {
    CallerOnly,
    /// The pool that the caller is in, or else the global one.
    SharedPool,
    /// A private pool of the threads other than the caller, and the pool's unique, non-zero ID.
    OwnPool(ThreadPool, u64),
}

/// The next task of one thread's range. It is aligned to prevent false sharing.
#[repr(align(128))]
struct Cursor {
    next: AtomicU64,
    end: u64,
}

struct TaskSet<F> {
    work: F,
    cursors: Vec<Cursor>,
    count: u64,
    threads: u64,
    unfinished: AtomicU64,
    first_failed: AtomicU64,
    failure: Mutex<Option<TaskError>>,
    /// Wakes the caller. Thread parking could swallow an unpark that was meant for the user's code.
    finished: Condvar,
}

impl<F: Fn(TaskContext<'_>) -> Result<(), TaskError>> TaskSet<F> {
    /// Runs tasks until none is left, starting with the range `home`. Calls `between` after each.
    fn drain(&self, home: usize, mut between: impl FnMut()) {
        let mut finished = 0;
        let (before, after) = self.cursors.split_at(home % self.cursors.len());
        for Cursor { next, end } in after.iter().chain(before) {
            // Loading before adding lets an exhausted cursor stay shared in every core's cache.
            let take = || {
                let is_left = next.load(Ordering::Relaxed) < *end;
                is_left.then(|| next.fetch_add(1, Ordering::Relaxed)).filter(|number| number < end)
            };
            for number in std::iter::from_fn(take) {
                self.run(number);
                finished += 1;
                between();
            }
        }
        if finished > 0 && self.unfinished.fetch_sub(finished, Ordering::AcqRel) == finished {
            let _guard = self.failure.lock();
            self.finished.notify_one();
        }
    }

    /// Runs a task unless an earlier one has failed. The error of the lowest-numbered task is kept,
    /// whichever failed first in time.
    fn run(&self, number: u64) {
        let first_failed = &self.first_failed;
        if number < first_failed.load(Ordering::Relaxed)
            && let Err(why) = (self.work)(TaskContext {
                number,
                count: self.count,
                threads: self.threads,
                first_failed,
            })
        {
            let mut failure = self.failure.lock();
            if number < first_failed.fetch_min(number, Ordering::Relaxed) {
                *failure = Some(why);
            }
        }
    }
}

impl<F: Fn(TaskContext<'_>) -> Result<(), TaskError> + Send + Sync> SharedWork for TaskSet<F> {
    fn help(&self, slot: usize) {
        self.drain(1 + slot, || {});
    }
}

impl Workers {
    pub fn new(threads: Option<usize>) -> Result<Workers> {
        static POOLS: AtomicU64 = AtomicU64::new(1);
        match threads {
            None => Ok(Workers::SharedPool),
            Some(1) => Ok(Workers::CallerOnly),
            Some(threads @ 2..=MAX_THREADS) => {
                let pool = ThreadPoolBuilder::new()
                    .num_threads(threads - 1)
                    .thread_name(|k| format!("accel-cpu-{k}"));
                let pool = pool.build().map_err(|why| {
                    error(ErrorKind::Unavailable, format!("cannot start the threads: {why}"))
                })?;
                Ok(Workers::OwnPool(pool, POOLS.fetch_add(1, Ordering::Relaxed)))
            }
            Some(threads) => {
                let what =
                    format!("the number of threads is {threads}, not from 1 to {MAX_THREADS}");
                Err(error(ErrorKind::Limit, what))
            }
        }
    }

    pub fn threads(&self) -> usize {
        static GLOBAL: OnceLock<usize> = OnceLock::new();
        match self {
            Workers::CallerOnly => 1,
            Workers::OwnPool(pool, _) => 1 + pool.current_num_threads(),
            Workers::SharedPool if rayon::current_thread_index().is_some() => {
                rayon::current_num_threads()
            }
            // Rayon panics if the system refuses its threads.
            Workers::SharedPool => {
                *GLOBAL.get_or_init(|| catch_unwind(rayon::current_num_threads).unwrap_or(1))
            }
        }
    }

    /// Runs `work` for each number below `count`, and returns the error of the lowest-numbered task
    /// that failed. `work` may be dropped after this returns, but is never called after that.
    pub fn run_tasks<F>(&self, count: u64, order: Order, work: F) -> Result<(), TaskError>
    where
        F: Fn(TaskContext<'_>) -> Result<(), TaskError> + Send + Sync + 'static,
    {
        let threads = if count > 1 { count.min(self.threads() as u64) } else { 1 };
        if threads == 1 {
            let first_failed = &AtomicU64::new(u64::MAX);
            return (0..count)
                .try_for_each(|number| work(TaskContext { number, count, threads, first_failed }));
        }
        let ranges = if order == Order::Any { threads } else { 1 };
        let cursor =
            |k: u64| Cursor { next: (k * count / ranges).into(), end: (k + 1) * count / ranges };
        let tasks = Arc::new(TaskSet {
            work,
            cursors: (0..ranges).map(cursor).collect(),
            count,
            threads,
            unfinished: count.into(),
            first_failed: u64::MAX.into(),
            failure: Mutex::default(),
            finished: Condvar::new(),
        });
        let pool = if let Workers::OwnPool(_, number) = self { *number } else { 0 };
        let all = worker_slots(pool, self.threads() - 1);
        let taken = || all.iter().enumerate().take(threads as usize - 1);
        let spawn_worker = |number: usize| {
            let all = all.clone();
            let serve = move || all[number].serve(number);
            match self {
                Workers::OwnPool(pool, _) => pool.spawn(serve),
                _ => rayon::spawn(serve),
            }
        };
        taken()
            .filter(|(_, slot)| slot.offer(tasks.clone()))
            .for_each(|(number, _)| spawn_worker(number));
        // The OS may wake a worker on the caller's own core and leave it waiting for milliseconds,
        // so slots whose work is still unclaimed after a while get a second worker.
        let mut spawned_at = Some(Instant::now());
        tasks.drain(0, || {
            if spawned_at.take_if(|time| time.elapsed() > SPIN_LIMIT).is_some() {
                taken()
                    .filter(|(_, slot)| slot.retry())
                    .for_each(|(number, _)| spawn_worker(number));
            }
        });
        taken().for_each(|(_, slot)| slot.withdraw());
        let is_busy = || tasks.unfinished.load(Ordering::Acquire) > 0;
        spin_while(SPIN_LIMIT, is_busy);
        let mut failure = tasks.failure.lock();
        tasks.finished.wait_while(&mut failure, |_| is_busy());
        failure.take().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_does_not_accumulate_in_a_busy_pool() {
        let pool = ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let (barrier, held) = (std::sync::Barrier::new(2), Arc::new(()));
        let counts = pool.broadcast(|_| {
            barrier.wait();
            for _ in 0..100 {
                let held = held.clone();
                Workers::SharedPool
                    .run_tasks(2, Order::Any, move |_| {
                        let _kept = &held;
                        Ok(())
                    })
                    .unwrap();
            }
            barrier.wait();
            let count = Arc::strong_count(&held);
            barrier.wait();
            count
        });
        assert!(counts.iter().all(|&count| count == 1), "{counts:?}");
    }
}
