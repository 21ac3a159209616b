//! Shares tasks between the calling thread and those of a rayon pool.
//!
//! The caller works too, and waits only for tasks that have started. So a pool that is busy, or
//! whose threads all wait for this very call, delays nothing.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use accel_ir::Check;
use accel_ir::error::{Error, ErrorKind, Result, error, internal};
use accel_runtime::exec::{FAILURE_WORDS, cancelled};
use parking_lot::{Condvar, Mutex};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::seats::{Job, seats, spin_while};

/// The caller sleeps only after this long, since waking it would take about as long.
const PATIENCE: Duration = Duration::from_micros(200);
const MAX_THREADS: usize = 4096;

/// Why a task did not end well.
#[derive(Debug)]
pub(super) enum Stop {
    /// One more than the position of the check, and its operands.
    Check(Box<[i64; FAILURE_WORDS]>),
    Error(Error),
}

/// The first word of a failure record when a loop stopped early and no check failed.
pub(super) const GAVE_UP: i64 = !0;

impl Stop {
    pub fn into_error(self, checks: &[Check]) -> Error {
        match self {
            Stop::Error(why) => why,
            // A loop also gives up once an earlier task has failed, but then that task is reported.
            Stop::Check(words) if words[0] == GAVE_UP => cancelled(),
            Stop::Check(words) => {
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

/// Which task to run.
#[derive(Debug, Clone, Copy)]
pub(super) struct Turn<'a> {
    pub number: u64,
    /// How many there are.
    pub count: u64,
    /// How many threads they are offered to.
    pub threads: u64,
    /// The least number of a task that has failed so far.
    pub first_failed: &'a AtomicU64,
}

/// The order in which tasks start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// Each thread starts with a stretch of its own, which its cache may still hold from the last
    /// launch.
    Any,
    Ascending,
}

#[derive(Debug)]
pub(super) enum Crew {
    Alone,
    /// The pool that the caller is in, or else the global one.
    Shared,
    /// The threads beside the caller, and a number above 0 that no other pool has.
    Own(ThreadPool, u64),
}

/// The next task of a stretch, alone in its line of the cache.
#[repr(align(128))]
struct Cursor {
    next: AtomicU64,
    end: u64,
}

struct Batch<F> {
    work: F,
    cursors: Vec<Cursor>,
    count: u64,
    threads: u64,
    unfinished: AtomicU64,
    first_failed: AtomicU64,
    stop: Mutex<Option<Stop>>,
    /// Parking would swallow a wake-up that was meant for the caller's own code.
    finished: Condvar,
}

impl<F: Fn(Turn<'_>) -> Result<(), Stop>> Batch<F> {
    /// Calls `between` after each task.
    fn drain(&self, home: usize, mut between: impl FnMut()) {
        let mut finished = 0;
        let (before, after) = self.cursors.split_at(home % self.cursors.len());
        for Cursor { next, end } in after.iter().chain(before) {
            // Looking first leaves a spent cursor in every core's cache.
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
            let _turn = self.stop.lock();
            self.finished.notify_one();
        }
    }

    /// The failure that counts is that of the first task, whichever came sooner.
    fn run(&self, number: u64) {
        let first_failed = &self.first_failed;
        if number < first_failed.load(Ordering::Relaxed)
            && let Err(why) =
                (self.work)(Turn { number, count: self.count, threads: self.threads, first_failed })
        {
            let mut stop = self.stop.lock();
            if number < first_failed.fetch_min(number, Ordering::Relaxed) {
                *stop = Some(why);
            }
        }
    }
}

impl<F: Fn(Turn<'_>) -> Result<(), Stop> + Send + Sync> Job for Batch<F> {
    fn help(&self, seat: usize) {
        self.drain(1 + seat, || {});
    }
}

impl Crew {
    pub fn new(threads: Option<usize>) -> Result<Crew> {
        static POOLS: AtomicU64 = AtomicU64::new(1);
        match threads {
            None => Ok(Crew::Shared),
            Some(1) => Ok(Crew::Alone),
            Some(threads @ 2..=MAX_THREADS) => {
                let pool = ThreadPoolBuilder::new()
                    .num_threads(threads - 1)
                    .thread_name(|k| format!("accel-cpu-{k}"));
                let pool = pool.build().map_err(|why| {
                    error(ErrorKind::Unavailable, format!("cannot start the threads: {why}"))
                })?;
                Ok(Crew::Own(pool, POOLS.fetch_add(1, Ordering::Relaxed)))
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
            Crew::Alone => 1,
            Crew::Own(pool, _) => 1 + pool.current_num_threads(),
            Crew::Shared if rayon::current_thread_index().is_some() => rayon::current_num_threads(),
            // Rayon panics if the system refuses its threads.
            Crew::Shared => {
                *GLOBAL.get_or_init(|| catch_unwind(rayon::current_num_threads).unwrap_or(1))
            }
        }
    }

    /// Runs `work` for each number below `count`, and gives the failure with the least number.
    /// `work` may be dropped later, but is never called once this has returned.
    pub fn share<F>(&self, count: u64, order: Order, work: F) -> Result<(), Stop>
    where
        F: Fn(Turn<'_>) -> Result<(), Stop> + Send + Sync + 'static,
    {
        let threads = if count > 1 { count.min(self.threads() as u64) } else { 1 };
        if threads == 1 {
            let first_failed = &AtomicU64::new(u64::MAX);
            return (0..count)
                .try_for_each(|number| work(Turn { number, count, threads, first_failed }));
        }
        let stretches = if order == Order::Any { threads } else { 1 };
        let cursor = |k: u64| Cursor {
            next: (k * count / stretches).into(),
            end: (k + 1) * count / stretches,
        };
        let batch = Arc::new(Batch {
            work,
            cursors: (0..stretches).map(cursor).collect(),
            count,
            threads,
            unfinished: count.into(),
            first_failed: u64::MAX.into(),
            stop: Mutex::default(),
            finished: Condvar::new(),
        });
        let pool = if let Crew::Own(_, number) = self { *number } else { 0 };
        let all = seats(pool, self.threads() - 1);
        let taken = || all.iter().enumerate().take(threads as usize - 1);
        let ask = |number: usize| {
            let all = all.clone();
            let attend = move || all[number].attend(number);
            match self {
                Crew::Own(pool, _) => pool.spawn(attend),
                _ => rayon::spawn(attend),
            }
        };
        taken().filter(|(_, seat)| seat.offer(batch.clone())).for_each(|(number, _)| ask(number));
        // The system may wake a helper on the caller's own core, and leave it waiting for milliseconds.
        let mut asked = Some(Instant::now());
        batch.drain(0, || {
            if asked.take_if(|time| time.elapsed() > PATIENCE).is_some() {
                taken().filter(|(_, seat)| seat.insist()).for_each(|(number, _)| ask(number));
            }
        });
        taken().for_each(|(_, seat)| seat.withdraw());
        let is_busy = || batch.unfinished.load(Ordering::Acquire) > 0;
        spin_while(PATIENCE, is_busy);
        let mut stop = batch.stop.lock();
        batch.finished.wait_while(&mut stop, |_| is_busy());
        stop.take().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_do_not_pile_up_in_a_busy_pool() {
        let pool = ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        let (barrier, held) = (std::sync::Barrier::new(2), Arc::new(()));
        let counts = pool.broadcast(|_| {
            barrier.wait();
            for _ in 0..100 {
                let held = held.clone();
                Crew::Shared
                    .share(2, Order::Any, move |_| {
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
