//! Lets users control where arrays are stored: uploads, releases and page-locking.
//!
//! Arrays move automatically, so these methods affect only speed and memory use, never results.

use accel_core::lang::raw;
use accel_cuda::runtime::Gpu;
use accel_runtime::array::Column;
use accel_runtime::exec::Device;

use crate::{Array, Cuda, ErrorKind, Result};

fn columns<T, D>(array: &Array<T, D>) -> impl Iterator<Item = &Column> {
    raw(array).columns.iter().filter(|column| column.bytes() > 0)
}

impl Cuda {
    /// Copies an array to this GPU now, unless it is there, so that a later run need not.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfMemory`] if no room can be made for all of it.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let xs = Vector::from(vec![1.0f32; 1000]);
    /// gpu.upload(&xs)?;
    /// assert!(gpu.holds(&xs));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn upload<T, D>(&self, array: &Array<T, D>) -> Result<()> {
        // Hold all the buffers until the end, so that uploading one column cannot evict another.
        let bring = |gpu: &Gpu| {
            columns(array).map(|column| gpu.to_device(column)).collect::<Result<Vec<_>>>()
        };
        self.retry_if_out_of_memory(|gpu| bring(gpu).map(drop))
    }

    /// Runs a job that allocates. If memory runs out, retries it with exclusive use of the device.
    pub(super) fn retry_if_out_of_memory<T>(&self, job: impl Fn(&Gpu) -> Result<T>) -> Result<T> {
        let gpu = self.gpu();
        let _entered = gpu.enter()?;
        let shared = gpu.allocation_lock.read();
        match job(gpu) {
            Err(full) if full.kind() == ErrorKind::OutOfMemory => {
                drop(shared);
                let _exclusive = gpu.allocation_lock.write();
                job(gpu)
            }
            outcome => outcome,
        }
    }

    /// Whether all of an array has a copy on this GPU.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// assert!(gpu.holds(&gpu.run(iota(10))?));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn holds<T, D>(&self, array: &Array<T, D>) -> bool {
        columns(array).all(|column| column.is_in(self.gpu().place()))
    }

    /// Frees an array's copy on this GPU, after copying it to the host if need be. The array and its
    /// clones keep their elements.
    ///
    /// # Errors
    /// If that copy fails. Then nothing is freed.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let xs = gpu.run(iota(3))?;
    /// gpu.release(&xs)?;
    /// assert!(!gpu.holds(&xs));
    /// assert_eq!(xs.to_vec()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn release<T, D>(&self, array: &Array<T, D>) -> Result<()> {
        columns(array).try_for_each(|column| column.release(self.gpu().place()))
    }

    /// Page-locks an array's host memory for as long as that memory lives, so that uploads to any
    /// GPU need no work from the CPU. Locking costs more than one upload, and keeps the context
    /// alive.
    ///
    /// # Errors
    /// If the system will lock no more memory.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let xs = Vector::from(vec![1u8; 1 << 20]);
    /// gpu.pin(&xs)?;
    /// gpu.upload(&xs)?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pin<T, D>(&self, array: &Array<T, D>) -> Result<()> {
        columns(array).try_for_each(|column| self.gpu().pin(column))
    }

    /// Waits for all work, and frees the memory that is kept for reuse, on the device and on the host.
    ///
    /// # Errors
    /// If the device fails.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// drop(gpu.run(iota(1 << 20))?);
    /// gpu.trim()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn trim(&self) -> Result<()> {
        self.gpu().trim()
    }

    /// The bytes that came to this GPU straight from another.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let other = Cuda::builder().new_context(true).build()?;
    /// gpu.upload(&other.run(iota(10))?)?;
    /// assert_eq!(gpu.bytes_from(&other), 80);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn bytes_from(&self, source: &Cuda) -> u64 {
        self.gpu().bytes_from(source.gpu())
    }
}
