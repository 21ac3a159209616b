//! Implements `Prepared::stream`, which maps a prepared function over an iterator with a few calls
//! in flight.
//!
//! Each call runs on a worker thread, and a transfer blocks only its own thread. So one call's
//! upload, another's kernels and a third's download overlap.

use std::collections::VecDeque;
use std::iter::Fuse;

use accel_ir::error::Result;
use accel_runtime::exec::{CallMonitor, Queued, Results};

use super::Pending;

/// The most calls in flight: one each for upload, compute and download, and one more to keep the
/// slowest of those stages busy.
const WINDOW: usize = 4;

/// The results of `calls`, which starts a call for each item that is taken from it.
pub(super) struct Stream<C, O> {
    calls: Fuse<C>,
    in_flight: VecDeque<Pending<O>>,
}

impl<C: Iterator<Item = Pending<O>>, O> Stream<C, O> {
    pub(super) fn new(calls: C) -> Self {
        Stream { calls: calls.fuse(), in_flight: VecDeque::new() }
    }
}

impl<C: Iterator<Item = Pending<O>>, O> Iterator for Stream<C, O> {
    type Item = Result<O>;

    fn next(&mut self) -> Option<Result<O>> {
        let room = WINDOW - self.in_flight.len();
        self.in_flight.extend(self.calls.by_ref().take(room));
        Some(self.in_flight.pop_front()?.wait())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let ((least, most), started) = (self.calls.size_hint(), self.in_flight.len());
        (least.saturating_add(started), most.and_then(|most| most.checked_add(started)))
    }
}

impl<C, O> Drop for Stream<C, O> {
    fn drop(&mut self) {
        self.in_flight.iter().for_each(Pending::cancel);
        // Wait for the calls to stop, so that their memory is free for whatever the caller does
        // next.
        self.in_flight.iter().for_each(|call| drop(call.wait()));
    }
}

/// Brings results to the host, which also waits for the work that writes them.
pub(super) fn download(results: Results, watch: &CallMonitor) -> Result<Queued> {
    for column in results.items.iter().flat_map(|array| &array.columns) {
        watch.unless_cancelled()?;
        // A result that is in a file, or held by other ranks, stays there.
        if !column.is_on_disk() && column.require_local().is_ok() {
            column.host()?;
        }
    }
    Ok(Queued::complete(results))
}
