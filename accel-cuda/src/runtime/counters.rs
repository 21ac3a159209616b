//! Counts what a context has done: its launches, allocations and transfers.

use accel_runtime::array::Place;
use accel_runtime::exec::{Counter, ExecCounters};

/// What a back end has done since it was opened, as its `counters` gives it. The CPU counts only
/// parts, and the bytes of files and ranks.
///
/// The same program may count differently in another release, as its plan changes.
///
/// ```
/// # use accel::*;
/// # let Ok(gpu) = Cuda::builder().new_context(true).build() else { return Ok(()) };
/// let xs = Vector::from(vec![1.0f32; 1000]);
/// gpu.run(use_(&xs).sum())?;
/// gpu.run(use_(&xs).maximum())?;
/// let Counters { launches, bytes_uploaded, .. } = gpu.counters();
/// assert_eq!((launches, bytes_uploaded), (2, 4000));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Kernels started by the host, alone or in a graph. Those of a loop that the device
    /// runs by itself are not counted.
    pub launches: u64,
    /// Graphs started, for a prepared function or for a loop.
    pub graph_launches: u64,
    /// Iterations of loops that the device ran by itself.
    pub device_rounds: u64,
    /// Modules linked into the context.
    pub modules_loaded: u64,
    /// Modules unloaded again.
    pub modules_unloaded: u64,
    /// Blocks of device memory allocated.
    pub allocations: u64,
    /// The bytes that are allocated and not yet freed. This is what the memory limit bounds.
    pub bytes_in_use: u64,
    /// The most that `bytes_in_use` has been.
    pub peak_bytes_in_use: u64,
    /// Columns moved to the host to make room.
    pub evictions: u64,
    /// Bytes copied from the host.
    pub bytes_uploaded: u64,
    /// Bytes copied to the host.
    pub bytes_downloaded: u64,
    /// Bytes copied within the context, to update an array that is still needed.
    pub bytes_copied: u64,
    /// Bytes copied straight from other contexts. `Cuda::bytes_from` tells them apart.
    pub bytes_from_peers: u64,
    /// Launches that each did a part of a pass: one device's shard, or a chunk.
    pub parts: u64,
    /// Bytes that calls have read from the files of `open_npy`.
    pub bytes_from_files: u64,
    /// Bytes that calls have written to the files of `to_npy`, without their headers.
    pub bytes_to_files: u64,
    /// Bytes of arrays sent to other ranks.
    pub bytes_to_ranks: u64,
    /// Bytes of arrays received from other ranks.
    pub bytes_from_ranks: u64,
    pub(super) by_peer: Vec<(Place, u64)>,
}

/// The counters of a back end that keeps only the executor's tally, as the CPU does.
pub fn tallied(exec_counters: &ExecCounters) -> Counters {
    Counters::default().with(exec_counters)
}

impl Counters {
    pub(super) fn with(self, exec_counters: &ExecCounters) -> Counters {
        Counters {
            parts: exec_counters.get(Counter::Parts),
            bytes_from_files: exec_counters.get(Counter::Read),
            bytes_to_files: exec_counters.get(Counter::Written),
            bytes_to_ranks: exec_counters.get(Counter::Sent),
            bytes_from_ranks: exec_counters.get(Counter::Received),
            ..self
        }
    }

    pub(super) fn add_from_peer(&mut self, peer: Place, bytes: u64) {
        self.bytes_from_peers += bytes;
        match self.by_peer.iter_mut().find(|(place, _)| *place == peer) {
            Some((_, total)) => *total += bytes,
            None => self.by_peer.push((peer, bytes)),
        }
    }
}
