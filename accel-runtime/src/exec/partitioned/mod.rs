//! Runs a kernel in several launches, as [`accel_opt::partition`] decides.
//!
//! There are two levels. A *shard* is the work of one *member* of a [`DeviceGroup`], which is a
//! device or a rank; shards depend only on shapes. A *chunk* is a part of a shard that fits the
//! device's memory. A kernel goes through these modules:
//!
//! 1. `kernel` holds the state that all the shards share.
//! 2. `sharding` gives each member its shard.
//! 3. `shard_runner` cuts a shard into chunks that fit its device.
//! 4. `chunk_loop` takes each chunk through the `pipeline`: `windows` binds the inputs, the kernel
//!    is launched, and `chunk_results` collects the outputs.
//! 5. `merge` joins the results of the shards.
//!
//! `ranks` moves pieces between processes, and `fingerprint` checks that they make the same call.
//! `collective` partitions and gathers arrays at the user's request. `sort` runs a sort of stored
//! columns in parts.

mod chunk_loop;
mod chunk_results;
mod collective;
mod fingerprint;
mod kernel;
mod merge;
mod pipeline;
mod ranks;
mod shard_runner;
mod sharding;
mod sort;
mod windows;

use std::hash::Hash;
use std::sync::Arc;

use accel_ir::ArrayId;
use accel_ir::error::Result;
use rustc_hash::FxHashMap;

pub use self::collective::Collective;
pub(super) use self::fingerprint::{FingerprintedRoutine, fingerprint};
pub(super) use self::kernel::PartitionedKernel;
pub(super) use self::ranks::Session;
pub use self::ranks::{Link, World};
pub(super) use self::sort::PartitionedSort;
use super::ExecCounters;
use crate::array::Column;

/// The columns that the forms of a kernel may read.
pub(super) type Columns = FxHashMap<ArrayId, Column>;

/// The thresholds for partitioning. Tests shrink them, so that small inputs reach every path.
#[derive(Debug, Clone, Copy)]
pub struct PartitionLimits {
    /// A kernel with fewer points is not sharded, and a result with fewer elements is gathered on
    /// every rank.
    pub least_points: u64,
    /// The preferred memory of a chunk. A larger file is never read or written all at once.
    pub chunk_bytes: u64,
    /// Whether to cut every kernel into chunks, even if it fits.
    pub is_forced: bool,
}

impl PartitionLimits {
    /// Whether an array of this length is replicated on every rank.
    pub(super) fn is_small(self, len: usize) -> bool {
        (len as u64) < self.least_points.max(2)
    }
}

impl Default for PartitionLimits {
    fn default() -> PartitionLimits {
        PartitionLimits { least_points: 1 << 16, chunk_bytes: 64 << 20, is_forced: false }
    }
}

/// The devices or ranks with which an executor's own device shares its kernels.
#[derive(Debug)]
pub struct DeviceGroup<D> {
    pub(super) splitting: PartitionLimits,
    /// The other devices of this process.
    pub(super) others: Vec<Arc<D>>,
    /// The other processes. A group has either these or `others`, never both.
    pub(super) world: Option<Arc<World>>,
}

impl<D> DeviceGroup<D> {
    /// A group with some more devices of this process. `others` may be empty.
    pub fn of_devices(others: Vec<Arc<D>>, splitting: PartitionLimits) -> DeviceGroup<D> {
        DeviceGroup { splitting, others, world: None }
    }

    /// A group of the processes in `world`, each with one device.
    pub fn of_ranks(world: Arc<World>, splitting: PartitionLimits) -> DeviceGroup<D> {
        DeviceGroup { splitting, others: Vec::new(), world: Some(world) }
    }

    /// The number of members, including the executor's own device.
    pub(super) fn size(&self) -> usize {
        self.world.as_ref().map_or(1 + self.others.len(), |world| world.size())
    }

    /// Runs `body`, with a session if the group has several ranks. See [`World::in_session`].
    pub(super) fn with_session<T>(
        &self,
        exec_counters: &ExecCounters,
        call: impl Hash,
        body: impl FnOnce(Option<&Session<'_>>) -> Result<T>,
    ) -> Result<T> {
        match self.world.as_ref().filter(|world| world.size() > 1) {
            Some(world) => world.in_session(exec_counters, call, |session| body(Some(session))),
            None => body(None),
        }
    }

    /// Whether every kernel that fits the device's memory runs as a single launch.
    pub(super) fn runs_kernels_whole(&self) -> bool {
        self.size() == 1 && !self.splitting.is_forced
    }
}
