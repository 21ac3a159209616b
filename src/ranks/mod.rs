//! Defines [`Ranks`], the back end that shards programs across the processes of an MPI job.
//!
//! The executor does the sharding and the exchanges. This module only opens each rank's device and
//! supplies MPI as the transport.

#[allow(unsafe_code)]
mod lifetime;
#[allow(unsafe_code)]
mod link;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use accel_core::lang::{from_raw, raw};
use accel_ir::error::{Site, error};
use accel_runtime::array::RawArray;
use accel_runtime::exec::{Collective, DeviceGroup, Engine, Executor, PartitionLimits, World};
use accel_runtime::settings::BackendName;

use crate::backend::{backends, from_engine};
use crate::{
    Array, ArrayFn, Arrays, Backend, Counters, Cpu, Cuda, ErrorKind, HasAxis, Pending, Prepared,
    Result,
};
#[cfg(doc)]
use crate::{run, run_async, run1, synchronize};

/// The processes that `mpirun` has started, each with a GPU or its CPU, as one back end. Needs the
/// feature `mpi`.
///
/// Every rank runs the same program, makes the same calls in the same order, and gives them the
/// same arrays. Each rank takes an equal shard of every large pass. A large result stays in pieces
/// on the ranks that made it, and can be read only after [`collect`](Self::collect). A result of
/// fewer than 65,536 elements is whole on every rank.
///
/// A call that fails on one rank fails on all. A call also fails if the ranks disagree about it, or
/// if some rank has left without making it. Asynchronous calls return only once they have run.
///
/// Dropping the last `Ranks`, and every function that was prepared on one, waits for the other
/// ranks to do the same. If accel started MPI, it then finalises MPI. A failed attempt to open a
/// `Ranks` leaves MPI running, so that the ranks can try another back end.
///
/// ```no_run
/// # use accel::*;
/// let ranks = Ranks::new()?;
/// let total = ranks.run(iota(1 << 30).map(|i| i % 7).sum())?;
/// if ranks.rank() == 0 {
///     println!("{} on {} ranks", total.item()?, ranks.size());
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Ranks {
    group: Arc<dyn Collective>,
    world: Arc<World>,
    own: Backend,
}

impl Ranks {
    /// Joins the job. Unless `ACCEL_BACKEND` names a back end, the ranks on a machine are assigned
    /// to its GPUs round-robin, or use its CPU if it has none. Without `mpirun`, the job is this
    /// process alone.
    ///
    /// accel starts MPI unless you already have. If you start it, it must allow
    /// `Threading::Serialized`, no other thread may call MPI during a call of accel's, and you must
    /// finalise it after the last `Ranks` is gone.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`] if MPI was finalised or allows only one thread, if some rank
    /// cannot open its device, or if some ranks have a GPU and others do not.
    pub fn new() -> Result<Ranks> {
        Ranks::on(|local| {
            let gpus = accel_cuda::supported(&accel_cuda::devices().unwrap_or_default());
            match (BackendName::from_env()?, gpus.len()) {
                (None | Some(BackendName::Cuda(None)), count @ 2..) => {
                    Cuda::new(gpus[local % count]).map(Backend::from)
                }
                _ => Backend::from_env(),
            }
        })
    }

    /// As [`new`](Self::new), on the [`Cuda`] or the [`Cpu`] that `open` returns. `open` receives
    /// this process's rank among those on its machine.
    ///
    /// # Errors
    /// Those of `new`, and of `open` on any rank.
    ///
    /// ```no_run
    /// # use accel::*;
    /// let ranks = Ranks::on(|local| Cuda::builder().device(local).memory_limit(8 << 30).build())?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn on<B: Into<Backend>>(open: impl FnOnce(usize) -> Result<B>) -> Result<Ranks> {
        ranks_with(
            |local| open(local).map(B::into),
            PartitionLimits::default(),
            link::MESSAGE_BYTES,
        )
    }

    /// The number of this process, from 0. See [`Ranks`] for an example.
    pub fn rank(&self) -> usize {
        self.world.rank()
    }

    /// How many processes there are.
    pub fn size(&self) -> usize {
        self.world.size()
    }

    /// What this rank has done, and moved to and from the others.
    ///
    /// ```no_run
    /// # use accel::*;
    /// # let ranks = Ranks::new()?;
    /// ranks.run(iota(1 << 30).sum())?;
    /// assert_eq!(ranks.counters().bytes_to_ranks, 8 * (ranks.size() as u64 - 1));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn counters(&self) -> Counters {
        let (gpu, cpu) = (self.own.as_cuda(), self.own.as_cpu());
        gpu.map(Cuda::counters).or(cpu.map(Cpu::counters)).unwrap_or_default()
    }

    /// Distributes an array: each rank keeps only its own piece, laid out as the result of a pass
    /// would be. All ranks must call this.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfMemory`] if some rank has no room for its piece.
    ///
    /// ```no_run
    /// # use accel::*;
    /// # let ranks = Ranks::new()?;
    /// let xs = ranks.distribute(&Vector::from(vec![1; 1 << 20]))?;
    /// assert_eq!(ranks.run(use_(&xs).sum())?.item()?, 1 << 20);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "partition")]
    pub fn distribute<T, D: HasAxis>(&self, array: &Array<T, D>) -> Result<Array<T, D>> {
        self.join(&self.piece(array)?.1)
    }

    /// Returns this rank's range of the first axis, and a copy of that part of `array`. All ranks
    /// must call this.
    ///
    /// # Errors
    /// As for [`distribute`](Self::distribute).
    ///
    /// ```no_run
    /// # use accel::*;
    /// # let ranks = Ranks::new()?;
    /// let (rows, own) = ranks.piece(&ranks.run(iota(1 << 20))?)?;
    /// assert_eq!(own.get([0])?, rows.start as i64);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn piece<T, D: HasAxis>(&self, array: &Array<T, D>) -> Result<(Range<usize>, Array<T, D>)> {
        let (rows, part) = self.group.partition(raw(array))?.remove(0);
        Ok((rows, from_raw(part)))
    }

    /// Concatenates the arrays of all ranks along the first axis. Nothing is copied, so no rank
    /// ever holds more than its own part. All ranks must call this.
    ///
    /// # Errors
    /// [`ErrorKind::Ranks`] if their other extents differ.
    ///
    /// ```no_run
    /// # use accel::*;
    /// # let ranks = Ranks::new()?;
    /// let all = ranks.join(&Vector::from(vec![ranks.rank() as i64; 1000]))?;
    /// assert_eq!(ranks.run(use_(&all).maximum())?.item()?, ranks.size() as i64 - 1);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn join<T, D: HasAxis>(&self, own: &Array<T, D>) -> Result<Array<T, D>> {
        self.group.join(&[RawArray::clone(raw(own))], Site::here("join")).map(from_raw)
    }

    /// Copies the whole of an array to every rank's host, so that it can be read. All ranks must
    /// call this. `array` itself keeps the copy too.
    ///
    /// # Errors
    /// [`ErrorKind::Ranks`] if the ranks give different arrays, and [`ErrorKind::OutOfMemory`] if
    /// some rank has no room for it.
    ///
    /// ```no_run
    /// # use accel::*;
    /// # let ranks = Ranks::new()?;
    /// let xs = ranks.collect(&ranks.run(iota(1 << 20))?)?;
    /// assert_eq!(xs.get([12345])?, 12345);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "gather")]
    pub fn collect<T, D>(&self, array: &Array<T, D>) -> Result<Array<T, D>> {
        self.group.gather(raw(array)).map(from_raw)
    }
}

backends! {
    Ranks |ranks| ranks.group.clone();
}

impl From<Ranks> for Backend {
    fn from(ranks: Ranks) -> Backend {
        from_engine(ranks.engine())
    }
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.group.fmt(f)
    }
}

/// Opens a `Ranks` with thresholds and a message size that the public API cannot set, for tests.
pub fn ranks_with(
    open: impl FnOnce(usize) -> Result<Backend>,
    splitting: PartitionLimits,
    message_bytes: usize,
) -> Result<Ranks> {
    let (world, local) = link::world(message_bytes)?;
    let ranks = ranks_of(&world, open(local), splitting);
    lifetime::note_attempt(&world, ranks.is_err());
    ranks
}

fn ranks_of(world: &Arc<World>, own: Result<Backend>, splitting: PartitionLimits) -> Result<Ranks> {
    let own = world.agree("open", own)?;
    let group: Result<Arc<dyn Collective>> = match (own.as_cuda(), own.as_cpu()) {
        (Some(gpu), _) => Ok(Arc::new(Executor::with_group(
            gpu.0.device.clone(),
            DeviceGroup::of_ranks(world.clone(), splitting),
        ))),
        (_, Some(cpu)) => Ok(Arc::new(Executor::with_group(
            cpu.0.device.clone(),
            DeviceGroup::of_ranks(world.clone(), splitting),
        ))),
        _ => Err(error(
            ErrorKind::Unavailable,
            format!("a rank needs one GPU or the CPU, not {own:?}"),
        )),
    };
    let group = world.agree("kind", group)?;
    // A GPU and a CPU fuse a program differently.
    let mixed = |_| {
        error(
            ErrorKind::Unavailable,
            "some ranks have a GPU and some do not; set ACCEL_BACKEND=cpu on all",
        )
    };
    world.agree(own.as_cpu().is_some(), Ok(())).map_err(mixed)?;
    Ok(Ranks { group, world: world.clone(), own })
}

/// The engine behind a `Ranks`, for tests.
pub fn group_of(ranks: &Ranks) -> Arc<dyn Collective> {
    ranks.group.clone()
}
