//! Counts the work that the executor does for a device and that the device cannot see for itself:
//! partitioned launches, and traffic with files and other ranks.

use std::sync::atomic::{AtomicU64, Ordering};

/// What is counted.
#[derive(Debug, Clone, Copy)]
pub enum Counter {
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

/// A total for each [`Counter`].
#[derive(Debug, Default)]
pub struct ExecCounters([AtomicU64; 5]);

impl ExecCounters {
    pub(super) fn add(&self, count: Counter, amount: usize) {
        self.0[count as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    /// Returns the total for one counter.
    pub fn get(&self, count: Counter) -> u64 {
        self.0[count as usize].load(Ordering::Relaxed)
    }
}
