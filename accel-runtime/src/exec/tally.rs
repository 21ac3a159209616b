//! Counts what the executor does on a device's behalf.

use std::sync::atomic::{AtomicU64, Ordering};

/// What is counted.
#[derive(Debug, Clone, Copy)]
pub enum Count {
    /// Launches of a part of a pass.
    Parts,
    /// Bytes from files.
    Read,
    /// Bytes to files.
    Written,
    /// Bytes to other ranks.
    Sent,
    /// Bytes from other ranks.
    Received,
}

/// A total for each [`Count`].
#[derive(Debug, Default)]
pub struct Tally([AtomicU64; 5]);

impl Tally {
    pub(super) fn add(&self, count: Count, amount: usize) {
        self.0[count as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    /// One total.
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Ordering::Relaxed)
    }
}
