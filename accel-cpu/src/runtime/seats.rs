//! Keeps a caller's helpers at hand from one launch to the next.
//!
//! Asking a pool for a thread takes as long as a small launch. So a helper that has finished watches
//! its seat for a moment, and the caller leaves the next job there.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A helper waits this long for another job.
const LINGER: Duration = Duration::from_micros(50);
/// After this long it waits for none, so that the pool's other work gets its turn.
const TENURE: Duration = Duration::from_millis(1);
/// The most helpers that may be on their way to one seat. A busy pool would collect them for ever.
const MAX_COMING: usize = 2;

pub(super) trait Job: Send + Sync {
    /// Does what is left of it, as the helper in this seat.
    fn help(&self, seat: usize);
}

/// One helper's place at a caller's side, alone in its line of the cache.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Seat {
    has_job: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    job: Option<Arc<dyn Job>>,
    /// The helpers that the pool has been asked for, and those that are here.
    coming: usize,
    present: usize,
}

impl Seat {
    /// Leaves a job. If this gives true, the caller must send a helper to [`attend`](Seat::attend).
    pub fn offer(&self, job: Arc<dyn Job>) -> bool {
        let mut state = self.state.lock();
        state.job = Some(job);
        self.has_job.store(true, Ordering::Relaxed);
        let is_wanted = state.coming + state.present == 0;
        state.coming += usize::from(is_wanted);
        is_wanted
    }

    /// Likewise, for a job that has been left a while ago.
    pub fn insist(&self) -> bool {
        let mut state = self.state.lock();
        let is_wanted = state.job.is_some() && state.coming < MAX_COMING;
        state.coming += usize::from(is_wanted);
        is_wanted
    }

    /// Takes back a job that nobody has come for.
    pub fn withdraw(&self) {
        if self.has_job.load(Ordering::Relaxed) {
            drop(self.take(|_| {}));
        }
    }

    fn take(&self, change: impl FnOnce(&mut State)) -> Option<Arc<dyn Job>> {
        let mut state = self.state.lock();
        change(&mut state);
        self.has_job.store(false, Ordering::Relaxed);
        state.job.take()
    }

    /// Does the jobs of this seat, which has this number, for as long as they follow closely.
    pub fn attend(&self, number: usize) {
        let arrival = Instant::now();
        let mut next = self
            .take(|state| (state.coming, state.present) = (state.coming - 1, state.present + 1));
        let mut stays = true;
        loop {
            next.into_iter().for_each(|job| job.help(number));
            if !stays {
                return;
            }
            stays = arrival.elapsed() < TENURE;
            if stays {
                spin_while(LINGER, || !self.has_job.load(Ordering::Relaxed));
            }
            // Under the lock, so that a job is either found here or gets a new helper.
            next = self.take(|state| {
                stays &= state.job.is_some();
                state.present -= usize::from(!stays);
            });
        }
    }
}

/// Waits without sleeping, for at most about `limit`.
pub(super) fn spin_while(limit: Duration, holds: impl Fn() -> bool) {
    let start = Instant::now();
    // Reading the clock would slow a thread that shares this core.
    let pauses = || (0..32).inspect(|_| std::hint::spin_loop()).all(|_| holds());
    while holds() && pauses() && start.elapsed() < limit {}
}

/// This thread's seats for the helpers of a pool, of which there are at least `count`. Those for the
/// shared pool, number 0, outlast the use of any other, since they bound the helpers that wait there.
pub(super) fn seats(pool: u64, count: usize) -> Arc<[Seat]> {
    type Kept = Option<(u64, Arc<[Seat]>)>;
    thread_local!(static KEPT: RefCell<[Kept; 2]> = RefCell::default());
    let fresh = || (0..count).map(|_| Seat::default()).collect();
    let kept = KEPT.try_with(|kept| {
        let last = &mut kept.borrow_mut()[usize::from(pool != 0)];
        last.take_if(|(owner, seats)| *owner != pool || seats.len() < count);
        last.get_or_insert_with(|| (pool, fresh())).1.clone()
    });
    kept.unwrap_or_else(|_| fresh())
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Job for Mutex<Vec<usize>> {
        fn help(&self, seat: usize) {
            self.lock().push(seat);
        }
    }

    #[test]
    fn a_seat_asks_for_few_helpers_and_the_first_does_the_latest_job() {
        let (seat, jobs) = (Seat::default(), [(); 3].map(|()| Arc::new(Mutex::new(Vec::new()))));
        assert_eq!(jobs.each_ref().map(|job| seat.offer(job.clone())), [true, false, false]);
        assert_eq!([seat.insist(), seat.insist()], [true, false]);
        seat.attend(7);
        seat.attend(8);
        assert_eq!(jobs.each_ref().map(|job| job.lock().clone()), [vec![], vec![], vec![7]]);
        assert!(!seat.insist());
        assert!(seat.offer(jobs[0].clone()));
    }

    #[test]
    fn using_another_pool_asks_the_shared_one_for_no_more_helpers() {
        let asks = |pool| seats(pool, 1)[0].offer(Arc::new(Mutex::new(Vec::new())));
        assert_eq!([0, 1, 0, 2, 0].map(asks), [true, true, false, true, false]);
    }
}
