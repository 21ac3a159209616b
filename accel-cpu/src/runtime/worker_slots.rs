//! Keeps a calling thread's workers spinning between launches.
//!
//! Spawning onto a pool takes as long as a small launch. So a worker that has finished polls its
//! slot for a moment, and the caller leaves the next launch's work there.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A worker spins for this long, waiting for more work.
const SPIN_FOR_WORK: Duration = Duration::from_micros(50);
/// After this long in a slot, a worker stops waiting, so that the pool's other work can run.
const MAX_STAY: Duration = Duration::from_millis(1);
/// The most workers that may be queued in the pool for one slot. Without a limit, a busy pool would
/// accumulate them for ever.
const MAX_QUEUED: usize = 2;

pub(super) trait SharedWork: Send + Sync {
    /// Runs the remaining tasks, as the worker in this slot.
    fn help(&self, slot: usize);
}

/// A mailbox through which a caller hands work to one worker. It is aligned to prevent false
/// sharing.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct WorkerSlot {
    has_work: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    work: Option<Arc<dyn SharedWork>>,
    /// The number of workers that have been spawned but have not started.
    queued: usize,
    /// The number of workers that are serving the slot.
    present: usize,
}

impl WorkerSlot {
    /// Leaves work in the slot. If this returns true, the caller must spawn a worker that calls
    /// [`serve`](WorkerSlot::serve).
    pub fn offer(&self, work: Arc<dyn SharedWork>) -> bool {
        let mut state = self.state.lock();
        state.work = Some(work);
        self.has_work.store(true, Ordering::Relaxed);
        let is_wanted = state.queued + state.present == 0;
        state.queued += usize::from(is_wanted);
        is_wanted
    }

    /// Returns whether the caller must spawn another worker, because the work is still unclaimed.
    pub fn retry(&self) -> bool {
        let mut state = self.state.lock();
        let is_wanted = state.work.is_some() && state.queued < MAX_QUEUED;
        state.queued += usize::from(is_wanted);
        is_wanted
    }

    /// Takes back work that no worker has claimed.
    pub fn withdraw(&self) {
        if self.has_work.load(Ordering::Relaxed) {
            drop(self.take(|_| {}));
        }
    }

    fn take(&self, change: impl FnOnce(&mut State)) -> Option<Arc<dyn SharedWork>> {
        let mut state = self.state.lock();
        change(&mut state);
        self.has_work.store(false, Ordering::Relaxed);
        state.work.take()
    }

    /// Runs this slot's work for as long as more arrives promptly. `number` is the slot's index.
    pub fn serve(&self, number: usize) {
        let arrival = Instant::now();
        let mut next = self
            .take(|state| (state.queued, state.present) = (state.queued - 1, state.present + 1));
        let mut stays = true;
        loop {
            next.into_iter().for_each(|work| work.help(number));
            if !stays {
                return;
            }
            stays = arrival.elapsed() < MAX_STAY;
            if stays {
                spin_while(SPIN_FOR_WORK, || !self.has_work.load(Ordering::Relaxed));
            }
            // Deciding to leave under the lock ensures that new work is either seen here or gets a
            // new worker.
            next = self.take(|state| {
                stays &= state.work.is_some();
                state.present -= usize::from(!stays);
            });
        }
    }
}

/// Spins while `holds` is true, for at most about `limit`.
pub(super) fn spin_while(limit: Duration, holds: impl Fn() -> bool) {
    let start = Instant::now();
    // Reading the clock too often would slow a hyperthread that shares this core.
    let pauses = || (0..32).inspect(|_| std::hint::spin_loop()).all(|_| holds());
    while holds() && pauses() && start.elapsed() < limit {}
}

/// Returns at least `count` slots of this thread for the workers of `pool`. The slots for the
/// shared pool, whose ID is 0, are kept even while another pool is used, because they bound the
/// number of workers that are queued there.
pub(super) fn worker_slots(pool: u64, count: usize) -> Arc<[WorkerSlot]> {
    type Kept = Option<(u64, Arc<[WorkerSlot]>)>;
    thread_local!(static KEPT: RefCell<[Kept; 2]> = RefCell::default());
    let fresh = || (0..count).map(|_| WorkerSlot::default()).collect();
    let kept = KEPT.try_with(|kept| {
        let last = &mut kept.borrow_mut()[usize::from(pool != 0)];
        last.take_if(|(owner, worker_slots)| *owner != pool || worker_slots.len() < count);
        last.get_or_insert_with(|| (pool, fresh())).1.clone()
    });
    kept.unwrap_or_else(|_| fresh())
}

#[cfg(test)]
mod tests {
    use super::*;

    impl SharedWork for Mutex<Vec<usize>> {
        fn help(&self, slot: usize) {
            self.lock().push(slot);
        }
    }

    #[test]
    fn a_slot_spawns_few_workers_and_the_first_does_the_latest_work() {
        let (slot, offers) =
            (WorkerSlot::default(), [(); 3].map(|()| Arc::new(Mutex::new(Vec::new()))));
        assert_eq!(offers.each_ref().map(|work| slot.offer(work.clone())), [true, false, false]);
        assert_eq!([slot.retry(), slot.retry()], [true, false]);
        slot.serve(7);
        slot.serve(8);
        assert_eq!(offers.each_ref().map(|work| work.lock().clone()), [vec![], vec![], vec![7]]);
        assert!(!slot.retry());
        assert!(slot.offer(offers[0].clone()));
    }

    #[test]
    fn using_another_pool_spawns_no_more_workers_in_the_shared_pool() {
        let asks = |pool| worker_slots(pool, 1)[0].offer(Arc::new(Mutex::new(Vec::new())));
        assert_eq!([0, 1, 0, 2, 0].map(asks), [true, true, false, true, false]);
    }
}
