//! The CUDA back end.

use std::fmt;
use std::sync::Arc;

use accel_core::exec::Executor;
use accel_cuda::runtime::Gpu;

use crate::Result;

/// An NVIDIA GPU. Cloning is cheap, and any thread may use it.
///
/// It works in the device's primary context, which it pushes for each call and pops again, so other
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
    /// Opens the GPU with this ordinal. While one is open, opening it again gives the same one.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if there is no driver, no such GPU
    /// or no NVRTC. The message lists what was tried, and how to mend it.
    pub fn new(ordinal: usize) -> Result<Cuda> {
        Cuda::open(Some(ordinal))
    }

    pub(crate) fn open(ordinal: Option<usize>) -> Result<Cuda> {
        Ok(Cuda(Arc::new(Executor::new(accel_cuda::open(ordinal)?))))
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
