//! Counts the work that the executor does for a device and that the device cannot see for itself:
//! partitioned launches, and traffic with files and other ranks.

use std::sync::atomic::{AtomicU64, Ordering};

/// What is counted.
#[derive(Debug, Clone, Copy)]
pub enum Count {
    /// Launches of a shard or a chunk of a kernel.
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

    /// Returns the total for one counter.
    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize].load(Ordering::Relaxed)
    }
}
