//! Runs a pass in parts, as [`split`](accel_opt::partition) decides.
//!
//! `team` gives each member its share of a `job`, and `joining` puts together what they make. A `member`
//! cuts its share to fit its device, and `flow` takes those chunks through the `pipeline`. `ranks` moves
//! pieces between processes, whose calls are `compared`. `by_hand` does for a user what a pass does.

mod binding;
mod by_hand;
mod compared;
mod flow;
mod job;
mod joining;
mod member;
mod pipeline;
mod ranks;
mod results;
mod team;

use std::hash::Hash;
use std::sync::Arc;

use accel_ir::ArrayId;
use accel_ir::error::Result;
use rustc_hash::FxHashMap;

pub use self::by_hand::Collective;
pub(super) use self::compared::{Compared, fingerprint};
pub(super) use self::job::Job;
pub(super) use self::ranks::Session;
pub use self::ranks::{Link, World};
use super::Tally;
use crate::array::Column;

/// The columns that the forms of a pass may read.
pub(super) type Columns = FxHashMap<ArrayId, Column>;

/// When passes are split. Tests shrink these, so that small inputs reach every path.
#[derive(Debug, Clone, Copy)]
pub struct Splitting {
    /// A pass of fewer points is not shared, and ranks gather a result of fewer elements.
    pub least_points: u64,
    /// The memory of a chunk, if there is room. A larger file is never read or written at once.
    pub chunk_bytes: u64,
    /// Whether to cut every pass into chunks, even if it fits.
    pub is_forced: bool,
}

impl Splitting {
    /// Whether every rank has all of an array of this length.
    pub(super) fn is_small(self, len: usize) -> bool {
        (len as u64) < self.least_points.max(2)
    }
}

impl Default for Splitting {
    fn default() -> Splitting {
        Splitting { least_points: 1 << 16, chunk_bytes: 64 << 20, is_forced: false }
    }
}

/// Who shares the passes of an executor with its own device.
#[derive(Debug)]
pub struct DeviceGroup<D> {
    pub(super) splitting: Splitting,
    /// The other devices of this process.
    pub(super) others: Vec<Arc<D>>,
    /// Or else the other processes.
    pub(super) world: Option<Arc<World>>,
}

impl<D> DeviceGroup<D> {
    /// Some more devices of this process, or none.
    pub fn of_devices(others: Vec<Arc<D>>, splitting: Splitting) -> DeviceGroup<D> {
        DeviceGroup { splitting, others, world: None }
    }

    /// The processes of a world, each with one device.
    pub fn of_ranks(world: Arc<World>, splitting: Splitting) -> DeviceGroup<D> {
        DeviceGroup { splitting, others: Vec::new(), world: Some(world) }
    }

    /// How many devices it has in all.
    pub(super) fn size(&self) -> usize {
        self.world.as_ref().map_or(1 + self.others.len(), |world| world.size())
    }

    /// Runs `body`, with a session if the team is one of ranks. See [`World::hold`].
    pub(super) fn with_session<T>(
        &self,
        tally: &Tally,
        call: impl Hash,
        body: impl FnOnce(Option<&Session<'_>>) -> Result<T>,
    ) -> Result<T> {
        match self.world.as_ref().filter(|world| world.size() > 1) {
            Some(world) => world.hold(tally, call, |session| body(Some(session))),
            None => body(None),
        }
    }

    /// Whether passes that fit one device run whole.
    pub(super) fn is_plain(&self) -> bool {
        self.size() == 1 && !self.splitting.is_forced
    }
}
