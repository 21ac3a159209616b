//! Waits for devices. The fences of one engine pass in order, so one thread serves them all, however
//! far the host runs ahead.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Engine, threads};

/// Names an engine without keeping it alive. A later engine at the same address at worst waits in
/// the same line.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane(usize);

type Wait = Box<dyn FnOnce() + Send>;

/// A lane has an entry exactly while a job serves it.
static LANES: Mutex<BTreeMap<Lane, VecDeque<Wait>>> = Mutex::new(BTreeMap::new());

impl Lane {
    pub(super) fn of(engine: &Arc<dyn Engine>) -> Lane {
        Lane(Arc::as_ptr(engine).addr())
    }

    /// Runs `wait`, which must not panic, after the earlier ones of this lane.
    pub(super) fn push(self, wait: Wait) {
        let mut lanes = LANES.lock();
        let is_served = lanes.contains_key(&self);
        lanes.entry(self).or_default().push_back(wait);
        drop(lanes);
        if !is_served {
            // Only workers come here, so one that gets no other thread may do the waiting itself.
            threads::submit_first(Box::new(move |_| {
                while let Some(wait) = self.pop() {
                    wait();
                }
            }));
        }
    }

    fn pop(self) -> Option<Wait> {
        let mut lanes = LANES.lock();
        let wait = lanes.get_mut(&self)?.pop_front();
        if wait.is_none() {
            lanes.remove(&self);
        }
        wait
    }
}
