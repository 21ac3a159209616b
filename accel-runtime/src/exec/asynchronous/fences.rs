//! Waits for fences in the background, so that asynchronous calls learn when the device has
//! finished.
//!
//! The fences of one engine complete in order. So one thread for each engine can wait for all of
//! them, however far the host runs ahead of the device.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::thread_pool;
use crate::exec::Engine;

/// Identifies an engine's queue of waits by the engine's address, so as not to keep it alive. If a
/// later engine has the same address, it at worst waits in the same queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FenceQueue(usize);

type Wait = Box<dyn FnOnce() + Send>;

/// The pending waits of each queue. A queue has an entry exactly while a pool job is draining it.
static QUEUES: Mutex<BTreeMap<FenceQueue, VecDeque<Wait>>> = Mutex::new(BTreeMap::new());

impl FenceQueue {
    pub(super) fn of(engine: &Arc<dyn Engine>) -> FenceQueue {
        FenceQueue(Arc::as_ptr(engine).addr())
    }

    /// Runs `wait`, which must not panic, after the earlier waits in this queue.
    pub(super) fn push(self, wait: Wait) {
        let mut queues = QUEUES.lock();
        let is_draining = queues.contains_key(&self);
        queues.entry(self).or_default().push_back(wait);
        drop(queues);
        if !is_draining {
            // Only the pool's threads get here, so if no other thread can be started, the caller
            // may block and do the waiting itself.
            thread_pool::submit_first(Box::new(move |_| {
                while let Some(wait) = self.pop() {
                    wait();
                }
            }));
        }
    }

    fn pop(self) -> Option<Wait> {
        let mut queues = QUEUES.lock();
        let wait = queues.get_mut(&self)?.pop_front();
        if wait.is_none() {
            queues.remove(&self);
        }
        wait
    }
}
