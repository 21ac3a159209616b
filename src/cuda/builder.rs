//! Chooses a GPU and how to use it.

use std::path::PathBuf;

use accel_core::settings::{Settings, Synchrony};
use accel_cuda::Request;

use super::{Cuda, from_gpu};
use crate::Result;

/// Options for a [`Cuda`]. Whatever is not set here comes from the environment, or is the default.
///
/// ```
/// # use accel::*;
/// let options = Cuda::builder().new_context(true).blocking_waits(true).memory_limit(1 << 30);
/// if let Ok(gpu) = options.build() {
///     assert_eq!(gpu.run(iota(4).sum())?.item()?, 6);
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct CudaBuilder {
    request: Request,
    memory_limit: Option<u64>,
    cache_dir: Option<PathBuf>,
    cache_limit: Option<u64>,
    has_synchronous_copies: Option<bool>,
    has_synchronous_launches: Option<bool>,
}

impl CudaBuilder {
    /// Which GPU. The default has the highest compute capability, and then the most multiprocessors.
    ///
    /// ```
    /// # use accel::*;
    /// if let Some(largest) = Cuda::devices()?.iter().max_by_key(|gpu| gpu.memory)
    ///     && let Ok(gpu) = Cuda::builder().device(largest.ordinal).build()
    /// {
    ///     assert_eq!(gpu.ordinal(), largest.ordinal);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn device(mut self, ordinal: usize) -> Self {
        self.request.ordinal = Some(ordinal);
        self
    }

    /// Whether to make a context that nothing else shares, instead of using the primary one.
    ///
    /// ```
    /// # use accel::*;
    /// if let Ok(gpu) = Cuda::builder().new_context(true).build() {
    ///     assert_eq!(gpu.counters(), Counters::default());
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new_context(mut self, is_new: bool) -> Self {
        self.request.has_own_context = is_new;
        self
    }

    /// Whether a thread sleeps while it waits for the GPU. By default it spins, which answers sooner.
    pub fn blocking_waits(mut self, blocks: bool) -> Self {
        self.request.sleeps = blocks;
        self
    }

    /// The most device memory to hold, in place of `ACCEL_MEMORY_LIMIT`. To stay within it, the arrays
    /// that were used least recently move to the host.
    ///
    /// ```
    /// # use accel::*;
    /// if let Ok(gpu) = Cuda::builder().memory_limit(10_000).build() {
    ///     let (old, new) = (gpu.run(iota(1000))?, gpu.run(iota(1000) * 2)?);
    ///     assert!(gpu.holds(&new) && !gpu.holds(&old));
    ///     assert_eq!(old.get([999])?, 999);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// The folder for compiled kernels, in place of `ACCEL_CACHE_DIR`.
    ///
    /// ```
    /// # use accel::*;
    /// let folder = std::env::temp_dir().join("my-service-kernels");
    /// if let Ok(gpu) = Cuda::builder().cache_dir(folder).cache_limit(200 << 20).build() {
    ///     gpu.run(iota(4).sum())?;
    ///     println!("{} kernels on disk", gpu.cache_statistics().disk_entries);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }

    /// The most that the folder may hold, in place of `ACCEL_CACHE_LIMIT`. Zero keeps it unused.
    pub fn cache_limit(mut self, bytes: u64) -> Self {
        self.cache_limit = Some(bytes);
        self
    }

    /// Whether `f32` may flush subnormals and use approximate division and functions, and any
    /// float may fuse a product into a sum. Results then differ from Rust's.
    ///
    /// ```
    /// # use accel::*;
    /// if let Ok(gpu) = Cuda::builder().fast_math(true).build() {
    ///     let half = gpu.run(use_(Scalar::new(f32::MIN_POSITIVE)) * 0.5)?;
    ///     assert_eq!(half.item()?, 0.0);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fast_math(mut self, is_fast: bool) -> Self {
        self.request.is_fast_math = is_fast;
        self
    }

    /// For debugging: whether each copy runs alone, in order with the kernels, and is waited for.
    pub fn synchronous_copies(mut self, waits: bool) -> Self {
        self.has_synchronous_copies = Some(waits);
        self
    }

    /// For debugging: whether each kernel is waited for too, so that a fault names its operation.
    ///
    /// ```
    /// # use accel::*;
    /// let is_debugging = cfg!(debug_assertions);
    /// if let Ok(gpu) = Cuda::builder().synchronous_launches(is_debugging).build() {
    ///     gpu.run(iota(4).sum())?;
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn synchronous_launches(mut self, waits: bool) -> Self {
        self.has_synchronous_launches = Some(waits);
        self
    }

    /// Opens the GPU. While one is open in the primary context, the same options give the same one.
    ///
    /// # Errors
    /// As for [`Cuda::new`].
    pub fn build(self) -> Result<Cuda> {
        let given = Settings::from_env()?;
        let launches =
            self.has_synchronous_launches.unwrap_or(given.synchrony == Synchrony::Launches);
        let copies = self.has_synchronous_copies.unwrap_or(given.synchrony == Synchrony::Copies);
        let settings = Settings {
            cache_dir: self.cache_dir.or(given.cache_dir),
            cache_limit: self.cache_limit.unwrap_or(given.cache_limit),
            memory_limit: self.memory_limit.or(given.memory_limit),
            synchrony: match (launches, copies) {
                (true, _) => Synchrony::Launches,
                (_, true) => Synchrony::Copies,
                _ => Synchrony::Off,
            },
            ..given
        };
        accel_cuda::open(Request { settings, ..self.request }).map(from_gpu)
    }
}
