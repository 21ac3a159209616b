//! Defines [`Cuda`], the public handle to one GPU.
//!
//! A `Cuda` wraps an [`Executor`] of `accel-runtime`, which plans and runs programs. The executor's
//! device is a `Gpu` of `accel-cuda`, which generates the kernels and talks to the driver.

mod builder;
mod memory;
#[allow(unsafe_code)]
mod sharing;

use std::fmt;
use std::sync::Arc;

use accel_cuda::runtime::{Counters, Gpu, Profile};
use accel_runtime::cache::CacheStatistics;
use accel_runtime::exec::{Device, Executor};
pub use builder::CudaBuilder;
pub use sharing::DeviceSlice;

use crate::Result;

/// A GPU, as [`Cuda::devices`] lists it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The number to pass to [`Cuda::new`].
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// The major and the minor number.
    pub compute_capability: (u32, u32),
    /// Its streaming multiprocessors.
    pub multiprocessors: u32,
    /// Its memory in bytes.
    pub memory: u64,
}

/// An NVIDIA GPU. Cloning is cheap, and any thread may use it.
///
/// By default it works in the device's primary context, which it pushes for each call and pops again, so other
/// CUDA code in the process is not disturbed.
///
/// ```
/// # use accel::*;
/// match Cuda::new(0) {
///     Ok(gpu) => assert_eq!(gpu.run(iota(4).sum())?.item()?, 6),
///     Err(why) => println!("{why}"),
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Cuda(pub(crate) Arc<Executor<Gpu>>);

impl Cuda {
    /// Opens the GPU with this ordinal. If it is already open, returns a handle to the same device.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if there is no driver, no such GPU
    /// or no NVRTC. The message lists what was tried, and how to mend it.
    ///
    /// ```
    /// # use accel::*;
    /// assert_eq!(Cuda::new(999).unwrap_err().kind(), ErrorKind::Unavailable);
    /// ```
    pub fn new(ordinal: usize) -> Result<Cuda> {
        Cuda::builder().device(ordinal).build()
    }

    /// Returns a builder that chooses a GPU and its options. See [`CudaBuilder`] for an example.
    pub fn builder() -> CudaBuilder {
        CudaBuilder::default()
    }

    /// The GPUs of this machine. With no driver there are none.
    ///
    /// # Errors
    /// If a driver is installed but does not work.
    ///
    /// ```
    /// # use accel::*;
    /// for gpu in Cuda::devices()? {
    ///     println!("{}: {} with {} GiB", gpu.ordinal, gpu.name, gpu.memory >> 30);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn devices() -> Result<Vec<DeviceInfo>> {
        let devices = accel_cuda::devices()?.into_iter().enumerate();
        let described = devices.map(|(ordinal, device)| DeviceInfo {
            ordinal,
            name: device.name,
            compute_capability: (device.architecture / 10, device.architecture % 10),
            multiprocessors: device.multiprocessors,
            memory: device.memory,
        });
        Ok(described.collect())
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.0.device
    }

    /// The ordinal of this GPU.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// assert_eq!(gpu.ordinal(), 0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ordinal(&self) -> usize {
        self.gpu().ordinal()
    }

    /// Runs your own CUDA code with this context current on this thread. The code must leave the
    /// stack of contexts as it found it.
    ///
    /// # Errors
    /// [`ErrorKind::Device`](crate::ErrorKind::Device) if the device has faulted.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let answer = gpu.with_context(|| 42 /* or calls of the driver */)?;
    /// assert_eq!(answer, 42);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn with_context<T>(&self, code: impl FnOnce() -> T) -> Result<T> {
        let _entered = self.gpu().enter()?;
        Ok(code())
    }

    /// Counts the work and the transfers of this GPU since it was opened.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let before = gpu.counters();
    /// gpu.run(iota(1000).sum())?;
    /// assert_eq!(gpu.counters().launches - before.launches, 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn counters(&self) -> Counters {
        self.gpu().counters()
    }

    /// Runs `code`, and times each kernel that this GPU launches meanwhile, from any thread.
    ///
    /// To time each kernel separately, no CUDA graphs are used meanwhile, and the host drives all
    /// loops.
    ///
    /// # Errors
    /// If the device fails before the kernels are done.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let (sum, profile) = gpu.profile(|| gpu.run(iota(1000).sum()))?;
    /// assert_eq!((sum?.item()?, profile.kernels.len()), (499_500, 1));
    /// println!("{profile}");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn profile<T>(&self, code: impl FnOnce() -> T) -> Result<(T, Profile)> {
        self.gpu().profile(code)
    }

    /// How often kernels were found in the cache in this process, and what the cache holds on disk.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// println!("{} kernels compiled", gpu.cache_statistics().compilations);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cache_statistics(&self) -> CacheStatistics {
        self.gpu().cache().statistics()
    }

    /// Empties the kernel cache, in memory and on disk. Kernels that are already loaded go on
    /// working.
    ///
    /// # Errors
    /// [`ErrorKind::Io`](crate::ErrorKind::Io) if an entry cannot be removed.
    ///
    /// ```
    /// # use accel::*;
    /// let folder = std::env::temp_dir().join("accel-example");
    /// if let Ok(gpu) = Cuda::builder().cache_dir(folder).build() {
    ///     gpu.clear_cache()?;
    ///     assert_eq!(gpu.cache_statistics().disk_entries, 0);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn clear_cache(&self) -> Result<()> {
        self.gpu().cache().clear()
    }
}

/// Wraps an open GPU as a `Cuda`, with a new executor.
pub fn from_gpu(gpu: Arc<Gpu>) -> Cuda {
    Cuda(Arc::new(Executor::new(gpu)))
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
