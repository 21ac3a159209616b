//! The back end over the processes of an MPI job.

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
use accel_runtime::exec::{Collective, DeviceGroup, Executor, Splitting, World};
use accel_runtime::settings::BackendName;

use crate::{Array, Backend, Counters, Cpu, Cuda, ErrorKind, HasAxis, Result};

/// The processes that `mpirun` has started, each with a GPU or its CPU, as one back end. Needs the
/// feature `mpi`.
///
/// Every rank runs the same program, makes the same calls in the same order, and gives them the same
/// arrays. Each takes an equal share of every large pass. A large result stays in pieces on the ranks
/// that made it, and can be read only after [`collect`](Self::collect); one of fewer than 65,536
/// elements is on every rank.
///
/// A call that fails on one rank fails on all. So does one that the ranks do not agree on, or that
/// some rank has left without making. Asynchronous calls return only once they have run.
///
/// Dropping the last `Ranks`, and all that was prepared on one, waits for the other ranks to do the
/// same. If accel started MPI, that also finalises it. An attempt to open one that fails leaves MPI
/// running, so that the ranks can try another back end.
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
    pub(crate) group: Arc<dyn Collective>,
    world: Arc<World>,
    own: Backend,
}

impl Ranks {
    /// Joins the job. Unless `ACCEL_BACKEND` names a back end, the ranks on a machine take its GPUs in
    /// turn, or else its CPU. Without `mpirun`, the job is this process alone.
    ///
    /// accel starts MPI, unless you have: then that must allow `Threading::Serialized`, you must make
    /// no MPI call on another thread during one of accel's, and you finalise it after the last `Ranks`
    /// is gone.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`] if MPI was finalised or allows only one thread, or if some rank
    /// cannot open its device or has another kind than the rest.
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

    /// As [`new`](Self::new), on the [`Cuda`] or the [`Cpu`] that `open` gives. That is told this
    /// process's rank among those on its machine.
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
        ranks_with(|local| open(local).map(B::into), Splitting::default(), link::MESSAGE_BYTES)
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

    /// The same elements, of which each rank keeps only its piece, as a result would lie. All ranks
    /// must call this.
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

    /// This rank's share of the first axis, and a copy of that part of an array. All ranks must call
    /// this.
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
        let (rows, part) = self.group.parts(raw(array))?.remove(0);
        Ok((rows, from_raw(part)))
    }

    /// The arrays of all ranks, end to end along the first axis. Nothing is copied, so no rank ever
    /// holds more than its own. All ranks must call this.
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

    /// Gives every rank's host all of an array, so that it can be read. All ranks must call this. The
    /// copy stays with `array` too.
    ///
    /// # Errors
    /// [`ErrorKind::Ranks`] if the ranks give different arrays, and [`ErrorKind::OutOfMemory`] if some
    /// rank has no room for it.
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

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.group.fmt(f)
    }
}

/// Ranks with sizes that the public API cannot set.
pub fn ranks_with(
    open: impl FnOnce(usize) -> Result<Backend>,
    splitting: Splitting,
    message_bytes: usize,
) -> Result<Ranks> {
    let (world, local) = link::world(message_bytes)?;
    let ranks = ranks_of(&world, open(local), splitting);
    lifetime::note_attempt(&world, ranks.is_err());
    ranks
}

fn ranks_of(world: &Arc<World>, own: Result<Backend>, splitting: Splitting) -> Result<Ranks> {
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

/// The engine of some ranks.
pub fn group_of(ranks: &Ranks) -> Arc<dyn Collective> {
    ranks.group.clone()
}
