//! Defines [`Gpus`], the back end that shards programs across several GPUs of one machine.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use accel_core::lang::{from_raw, raw};
use accel_cuda::runtime::Gpu;
use accel_ir::error::{Site, error};
use accel_runtime::array::RawArray;
use accel_runtime::exec::{Collective, DeviceGroup, Executor, PartitionLimits};

use crate::{Array, Cuda, ErrorKind, HasAxis, Result};

/// Several GPUs that run each program together. Cloning is cheap, and any thread may use it.
///
/// Each GPU takes an equal shard of every large pass, along its first axis. A result stays in
/// pieces on the GPUs that made it, so the next call moves only the halos that a stencil needs.
/// Reading a result collects it on the host. Small passes, and work that cannot be split, run on
/// the first GPU.
///
/// ```
/// # use accel::*;
/// # let Ok(gpus) = Gpus::all() else { return Ok(()) };
/// let smooth = gpus.run1(|xs: Acc<f32, Dim1>| {
///     xs.stencil(|w| (w.at([-1]) + w.at([1])) * 0.5, Boundary::Clamp)
/// })?;
/// let mut xs = Vector::from(vec![1.0; 1 << 20]);
/// for _ in 0..10 {
///     xs = smooth.call(&xs)?;
/// }
/// assert_eq!(xs.get([12345])?, 1.0);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Gpus {
    members: Arc<[Cuda]>,
    pub(crate) executor: Arc<Executor<Gpu>>,
}

impl Gpus {
    /// Groups these GPUs, in the order of their shards. Two contexts of one card count as two GPUs.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`] if `members` is empty, or lists a GPU twice.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(first) = Cuda::new(0) else { return Ok(()) };
    /// let second = Cuda::builder().device(0).new_context(true).build()?;
    /// assert_eq!(Gpus::new([first, second])?.run(iota(1 << 20).maximum())?.item()?, (1 << 20) - 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(members: impl IntoIterator<Item = Cuda>) -> Result<Gpus> {
        let members: Arc<[Cuda]> = members.into_iter().collect();
        let is_repeated = |k: &usize| {
            members[..*k].iter().any(|gpu| Arc::ptr_eq(&gpu.0.device, &members[*k].0.device))
        };
        match (0..members.len()).find(is_repeated) {
            _ if members.is_empty() => {
                Err(error(ErrorKind::Unavailable, "`Gpus` needs at least one GPU"))
            }
            Some(k) => Err(error(
                ErrorKind::Unavailable,
                format!("`Gpus` was given {:?} twice", members[k]),
            )),
            None => Ok(Gpus::of(members, PartitionLimits::default())),
        }
    }

    /// All the GPUs of this machine that are recent enough. See [`Gpus`] for an example.
    ///
    /// # Errors
    /// Those of [`Cuda::new`], for any of them or if there is none.
    pub fn all() -> Result<Gpus> {
        let ordinals = accel_cuda::supported(&accel_cuda::devices()?);
        // If there is no supported GPU, trying to open GPU 0 gives the error that says why.
        let ordinals = if ordinals.is_empty() { vec![0] } else { ordinals };
        Gpus::new(ordinals.into_iter().map(Cuda::new).collect::<Result<Vec<_>>>()?)
    }

    pub(crate) fn of(members: Arc<[Cuda]>, splitting: PartitionLimits) -> Gpus {
        let others = members[1..].iter().map(|gpu| gpu.0.device.clone()).collect();
        let group = DeviceGroup::of_devices(others, splitting);
        Gpus {
            executor: Arc::new(Executor::with_group(members[0].0.device.clone(), group)),
            members,
        }
    }

    /// The GPUs of the group, each of which has its own counters.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpus) = Gpus::all() else { return Ok(()) };
    /// let halos: u64 = gpus.members().iter().map(|gpu| gpu.counters().bytes_from_peers).sum();
    /// println!("{halos} bytes have passed between them");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn members(&self) -> &[Cuda] {
        &self.members
    }

    /// Copies an array into one piece on each GPU, laid out as the result of a pass would be.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfMemory`] if a GPU has no room for its piece.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpus) = Gpus::all() else { return Ok(()) };
    /// let xs = gpus.distribute(&Vector::from(vec![1; 1 << 20]))?;
    /// assert_eq!(gpus.run(use_(&xs).sum())?.item()?, 1 << 20);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "partition")]
    pub fn distribute<T, D: HasAxis>(&self, array: &Array<T, D>) -> Result<Array<T, D>> {
        self.join(self.pieces(array)?.iter().map(|(_, part)| part))
    }

    /// For each GPU, returns its range of the first axis, and a copy of that part of `array` on
    /// that GPU.
    ///
    /// # Errors
    /// As for [`distribute`](Self::distribute).
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpus) = Gpus::all() else { return Ok(()) };
    /// let xs = gpus.run(iota(1 << 20))?;
    /// for (gpu, (rows, part)) in gpus.members().iter().zip(gpus.pieces(&xs)?) {
    ///     assert_eq!(gpu.run(use_(&part).minimum())?.item()?, rows.start as i64);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    #[allow(clippy::type_complexity)]
    pub fn pieces<T, D: HasAxis>(
        &self,
        array: &Array<T, D>,
    ) -> Result<Vec<(Range<usize>, Array<T, D>)>> {
        let parts = self.executor.partition(raw(array))?.into_iter();
        Ok(parts.map(|(rows, part)| (rows, from_raw(part))).collect())
    }

    /// Concatenates some arrays along the first axis. Nothing is copied: each part stays where it
    /// is.
    ///
    /// # Errors
    /// [`ErrorKind::Shape`] if their other extents differ, and [`ErrorKind::Empty`] if there is none.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpus) = Gpus::all() else { return Ok(()) };
    /// let parts: Result<Vec<_>> = gpus.members().iter().map(|gpu| gpu.run(iota(1000))).collect();
    /// assert_eq!(gpus.join(&parts?)?.len(), 1000 * gpus.members().len());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn join<'a, T: 'a, D: HasAxis>(
        &self,
        parts: impl IntoIterator<Item = &'a Array<T, D>>,
    ) -> Result<Array<T, D>> {
        let (site, parts) =
            (Site::here("join"), parts.into_iter().map(|part| RawArray::clone(raw(part))));
        match &Vec::from_iter(parts)[..] {
            [] => Err(site.blame(ErrorKind::Empty, "there is nothing to join")),
            parts => self.executor.join(parts, site).map(from_raw),
        }
    }

    /// Makes an array whole on the first GPU. The pieces move by peer copies, without the host.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfMemory`] if the first GPU has no room for the array.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpus) = Gpus::all() else { return Ok(()) };
    /// let whole = gpus.collect(&gpus.run(iota(1 << 20))?)?;
    /// assert!(gpus.members()[0].holds(&whole));
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "gather")]
    pub fn collect<T, D>(&self, array: &Array<T, D>) -> Result<Array<T, D>> {
        self.executor.gather(raw(array)).map(from_raw)
    }
}

impl fmt::Debug for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpus{:?}", self.members)
    }
}
