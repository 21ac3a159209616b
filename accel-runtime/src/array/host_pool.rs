//! Pools the host memory of dropped results, for reuse by later results of the same type and
//! length.
//!
//! Faulting in new pages and unmapping old ones takes longer than the transfer or the kernel that fills
//! them. Memory that is downloaded into a second time is also page-locked.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use accel_ir::Type;
use parking_lot::Mutex;

use super::{Host, Pin};

/// The sizes in bytes that are pooled. The system allocator already reuses smaller blocks.
const KEPT_LENGTHS: RangeInclusive<usize> = 128 << 10..=KEPT_BYTES;
const KEPT_BYTES: usize = 512 << 20;
/// Page-locking more than this for one download would burden the system.
const MAX_DOWNLOAD_BYTES: usize = 128 << 20;
const KEPT_COLUMNS: usize = 32;

/// Memory whose contents no longer matter.
#[derive(Debug)]
pub(super) struct Spare {
    /// Declared first, so that the memory is unlocked before it is freed.
    pub pin: Option<Pin>,
    pub host: Host,
}

impl Spare {
    pub fn into_host(self) -> Host {
        drop(self.pin);
        self.host
    }
}

/// The spare host memory of one back end, the oldest first.
#[derive(Debug, Default)]
pub struct HostPool(Mutex<VecDeque<Spare>>);

impl HostPool {
    pub(super) fn would_keep(bytes: usize) -> bool {
        KEPT_LENGTHS.contains(&bytes)
    }

    pub(super) fn would_download_into(ty: Type, bytes: usize) -> bool {
        ty != Type::Bool && HostPool::would_keep(bytes) && bytes <= MAX_DOWNLOAD_BYTES
    }

    pub(super) fn take(&self, ty: Type, bytes: usize) -> Option<Spare> {
        let mut spares = self.0.lock();
        let fits = |Spare { host, .. }: &Spare| host.ty() == ty && host.bytes().len() == bytes;
        spares.iter().rposition(fits).and_then(|position| spares.remove(position))
    }

    pub(super) fn keep(&self, spare: Spare) {
        // Declared before the guard, so that surplus memory is freed after the lock is released.
        let mut surplus = Vec::new();
        let mut spares = self.0.lock();
        spares.push_back(spare);
        while spares.len() > KEPT_COLUMNS
            || spares.iter().map(|spare| spare.host.bytes().len()).sum::<usize>() > KEPT_BYTES
        {
            surplus.extend(spares.pop_front());
        }
    }

    /// Frees all the pooled memory.
    pub fn clear(&self) {
        let _all = std::mem::take(&mut *self.0.lock());
    }
}
