//! Implements [`Link`] with MPI. All the `Ranks` of a process share one link, so that their calls
//! are made in a single order.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use accel_ir::error::error;
use accel_runtime::exec::{Link, World};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use mpi::{Threading, environment};

use super::lifetime::MpiThread;
use crate::{ErrorKind, Result};

/// The largest message. MPI counts elements in an `i32`, and the `mpi` crate panics beyond that.
pub const MESSAGE_BYTES: usize = 1 << 30;

struct Mpi {
    /// A duplicate of the world communicator, so that the user's messages cannot match ours.
    communicator: SimpleCommunicator,
    rank: usize,
    size: usize,
    message_bytes: usize,
    /// Finalises MPI, if we initialised it. It is declared last, so that it is dropped last.
    _mpi_thread: Option<MpiThread>,
}

// SAFETY: `world` has checked that MPI takes calls from any thread, one at a time. `World` holds a
// lock around every call that reaches the communicator.
unsafe impl Send for Mpi {}
// SAFETY: as above.
unsafe impl Sync for Mpi {}

/// Returns the world that this process belongs to, and the process's rank among those on its
/// machine. MPI is initialised if need be.
pub fn world(message_bytes: usize) -> Result<(Arc<World>, usize)> {
    static OPEN: Mutex<(Weak<World>, usize)> = Mutex::new((Weak::new(), 0));
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(world) = open.0.upgrade() {
        return Ok((world, open.1));
    }
    let unavailable = |why: &str| Err(error(ErrorKind::Unavailable, why));
    if environment::is_finalized() {
        return unavailable(
            "MPI has been finalised and cannot start again; keep a `Ranks` while you need one",
        );
    }
    let mpi_thread = MpiThread::new()?;
    if environment::threading_support() < Threading::Serialized {
        return unavailable(
            "MPI takes calls from one thread only; start it with `Threading::Serialized` or more",
        );
    }
    let communicator = SimpleCommunicator::world().duplicate();
    let (rank, size) = (communicator.rank() as usize, communicator.size() as usize);
    let local = communicator.split_shared(communicator.rank()).rank() as usize;
    let world = Arc::new(World::new(Box::new(Mpi {
        communicator,
        rank,
        size,
        message_bytes,
        _mpi_thread: mpi_thread,
    })));
    *open = (Arc::downgrade(&world), local);
    Ok((world, local))
}

impl Link for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_gather(&self, words: [u64; 3]) -> Vec<[u64; 3]> {
        let mut all = vec![[0; 3]; self.size];
        self.communicator.all_gather_into(&words[..], all.as_flattened_mut());
        all
    }

    fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) {
        let process = |rank: usize| self.communicator.process_at_rank(rank as i32);
        mpi::request::scope(|scope| {
            let mut requests = Vec::new();
            for (from, bytes) in receives {
                let messages = bytes.chunks_mut(self.message_bytes);
                requests.extend(
                    messages.map(|into| process(*from).immediate_receive_into(scope, into)),
                );
            }
            for (to, bytes) in sends {
                let messages = bytes.chunks(self.message_bytes);
                requests.extend(messages.map(|from| process(*to).immediate_send(scope, from)));
            }
            requests.into_iter().for_each(|request| request.wait_without_status());
        });
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mpi").field("rank", &self.rank).finish_non_exhaustive()
    }
}
