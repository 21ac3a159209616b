//! Tracks the columns in a device's memory, so that they can be evicted when the memory is full.
//!
//! The references are weak, so being tracked keeps no column alive.

use accel_ir::error::Result;
use parking_lot::Mutex;

use super::column::WeakColumn;
use super::{Column, Place};

/// The columns that have, or had, a copy in one place.
#[derive(Debug, Default)]
pub struct Residents(Mutex<Vec<WeakColumn>>);

impl Residents {
    pub(super) fn add(&self, column: WeakColumn) {
        let mut columns = self.0.lock();
        if columns.len() == columns.capacity() {
            columns.retain(WeakColumn::holds_memory);
            // Leave room for as many additions as there are live columns, to amortise the sweep.
            let left = columns.len();
            columns.reserve(left.max(16));
        }
        columns.push(column);
    }

    /// Moves idle columns to the host, the least recently used first, until `bytes` are freed or
    /// none is left. Returns how many were moved. Any column that another thread was dropping has
    /// freed its memory by then.
    pub fn evict(&self, place: Place, bytes: usize) -> Result<u64> {
        let idle = |column: Column| Some((column.idle_since(place)?, column));
        let known = self.0.lock().clone();
        let mut columns: Vec<_> =
            known.iter().filter_map(WeakColumn::upgrade).filter_map(idle).collect();
        columns.sort_by_key(|(time, _)| *time);
        let (mut freed, mut count) = (0, 0);
        for (_, column) in columns {
            if freed < bytes && column.idle_since(place).is_some() {
                column.release(place)?;
                (freed, count) = (freed + column.bytes(), count + 1);
            }
        }
        Ok(count)
    }
}
