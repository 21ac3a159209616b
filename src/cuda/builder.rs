//! Defines [`CudaBuilder`], which chooses a GPU and its options. Options that are not set come from
//! the environment variables.

use std::any::Any;
use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::Arc;

use accel_cuda::Request;
use accel_cuda::driver::Handle;
use accel_cuda::runtime::Adopted;
use accel_ir::error::error;
use accel_runtime::settings::{Libraries, Settings, Synchrony};

use super::{Cuda, from_gpu};
use crate::debugging::{ChosenChecks, check_options};
use crate::{ErrorKind, Result};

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
    libraries: Option<Libraries>,
    checks: ChosenChecks,
    has_synchronous_copies: Option<bool>,
    has_synchronous_launches: Option<bool>,
}

impl CudaBuilder {
    /// The ordinal of the GPU. The default is the GPU with the highest throughput, judged by its
    /// `f32` units and its clock.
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

    /// Works in a `CUcontext` that other code made, and ignores [`device`](Self::device) and
    /// [`new_context`](Self::new_context). accel never destroys the context, and drops `owner` once
    /// it has nothing left there. There is no need to adopt a primary context, which accel shares
    /// by default.
    ///
    /// # Safety
    /// `context` is null, which is an error, or lives until `owner` is dropped.
    ///
    /// ```no_run
    /// # use accel::*;
    /// let context = cudarc::driver::CudaContext::new(0)?;
    /// // SAFETY: the clone keeps the context alive.
    /// let gpu = unsafe { Cuda::builder().adopt(context.cu_ctx().cast(), context.clone()) }.build()?;
    /// assert_eq!(gpu.raw_context(), context.cu_ctx().cast());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[allow(unsafe_code)]
    pub unsafe fn adopt(mut self, context: *mut c_void, owner: impl Any + Send + Sync) -> Self {
        let handle = Handle(context.expose_provenance());
        self.request.adopted = Some(Adopted { handle, owner: Arc::new(owner) });
        self
    }

    /// Whether to look for cuBLAS and cuFFT in the usual places, in place of `ACCEL_LIBRARIES`.
    /// Without them, matrix products and Fourier transforms run as ordinary accel programs.
    ///
    /// ```
    /// # use accel::*;
    /// if let Ok(gpu) = Cuda::builder().libraries(false).build() {
    ///     let ones = fill([2, 2], 1.0f32);
    ///     assert_eq!(gpu.run(ones.matmul(&ones))?.to_vec()?, [2.0; 4]);
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn libraries(mut self, are_wanted: bool) -> Self {
        self.libraries = Some(if are_wanted { Libraries::Anywhere } else { Libraries::Off });
        self
    }

    /// The only folder in which to look for cuBLAS and cuFFT.
    pub fn libraries_in(mut self, folder: impl Into<PathBuf>) -> Self {
        self.libraries = Some(Libraries::In(folder.into()));
        self
    }

    /// Whether a thread sleeps while it waits for the GPU. By default it spins, which has less
    /// latency.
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

    /// The size limit of the cache's folder, in place of `ACCEL_CACHE_LIMIT`. Zero turns the disk
    /// cache off.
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

    check_options!(Cuda);

    /// Opens the GPU. If it is already open in the primary context with the same options, returns a
    /// handle to that same device.
    ///
    /// # Errors
    /// As for [`Cuda::new`].
    pub fn build(self) -> Result<Cuda> {
        if self.request.adopted.as_ref().is_some_and(|adopted| adopted.handle == Handle(0)) {
            return Err(error(ErrorKind::Unavailable, "the context to adopt is null"));
        }
        let given = Settings::from_env()?;
        let launches =
            self.has_synchronous_launches.unwrap_or(given.synchrony == Synchrony::Launches);
        let copies = self.has_synchronous_copies.unwrap_or(given.synchrony == Synchrony::Copies);
        let settings = Settings {
            cache_dir: self.cache_dir.or(given.cache_dir),
            cache_limit: self.cache_limit.unwrap_or(given.cache_limit),
            libraries: self.libraries.unwrap_or(given.libraries),
            memory_limit: self.memory_limit.or(given.memory_limit),
            synchrony: match (launches, copies) {
                (true, _) => Synchrony::Launches,
                (_, true) => Synchrony::Copies,
                _ => Synchrony::Off,
            },
            checks: self.checks.or(given.checks),
            ..given
        };
        accel_cuda::open(Request { settings, ..self.request }).map(from_gpu)
    }
}
