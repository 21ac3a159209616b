//! Lets other CUDA code share accel's context, device memory and stream order.
//!
//! This module has no unsafe operations of its own. A function is `unsafe` where it hands the
//! driver a handle or an address whose validity only the caller can promise.

use std::any::Any;
use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use accel_core::lang::{from_raw, raw};
use accel_cuda::driver::Handle;
use accel_cuda::runtime::Allocation;
use accel_ir::error::Site;
use accel_ir::{Type, element_count};
use accel_runtime::array::{Column, RawArray};

use crate::{Array, Cuda, ErrorKind, Extents, Prim, Result};

/// An array's elements in the memory of a GPU, from [`Cuda::borrow`]. They stay at one address, in
/// row-major order, for as long as the slice lives. They must not be changed.
///
/// ```
/// # use accel::*;
/// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
/// let slice = gpu.borrow(&gpu.run(iota(5))?)?;
/// println!("{} elements at {:#x}", slice.len(), slice.address());
/// # Ok::<(), Error>(())
/// ```
pub struct DeviceSlice<T> {
    /// Holding the allocation keeps the column from being evicted or updated in place.
    memory: Option<Arc<Allocation>>,
    len: usize,
    marker: PhantomData<fn() -> T>,
}

impl<T> DeviceSlice<T> {
    /// The `CUdeviceptr` of the first element: a multiple of 16, or zero if there is none.
    pub fn address(&self) -> u64 {
        self.memory.as_ref().map_or(0, |memory| memory.address())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the slice has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T> fmt::Debug for DeviceSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceSlice({} at {:#x})", self.len, self.address())
    }
}

fn handle(pointer: *mut c_void) -> Handle {
    Handle(pointer.expose_provenance())
}

/// Makes an array of one column. `column` is called with the type and the length, unless the array
/// is empty.
fn array<T: Prim, S: Extents>(
    site: Site,
    shape: S,
    column: impl FnOnce(Type, usize) -> Result<Column>,
) -> Result<Array<T, S::Dim>> {
    let (shape, ty) = (shape.as_ref(), T::__TYPE);
    let len = element_count(&Vec::from_iter(shape.iter().map(|&extent| extent as i64)));
    let column = match len.filter(|len| len.checked_mul(ty.bytes() as i64).is_some()) {
        Some(0) => Column::empty(ty),
        Some(len) => column(ty, len as usize).map_err(|error| site.claim(error))?,
        None => {
            return Err(
                site.blame(ErrorKind::Limit, format!("shape {shape:?} has too many elements"))
            );
        }
    };
    Ok(from_raw(RawArray { shape: shape.into(), columns: [column].into_iter().collect() }))
}

impl Cuda {
    /// The `CUcontext` of this GPU. It lives as long as this `Cuda` or any of its arrays does.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// assert!(!gpu.raw_context().is_null());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn raw_context(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.gpu().context_handle().0)
    }

    /// The `CUstream` on which accel orders all its work. It lives as long as the context. Work
    /// that you queue there runs after every `run` that has returned and before the next, with no
    /// further synchronisation. The stream does not synchronise with the default stream, and must
    /// not be captured or destroyed.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// assert!(!gpu.raw_stream().is_null());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn raw_stream(&self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.gpu().stream_handle().0)
    }

    /// Makes all of accel's later work wait for the work that is now on your `CUstream`. The host
    /// does not wait.
    ///
    /// # Safety
    /// `stream` is a live stream of this context, or null for its default one.
    ///
    /// # Errors
    /// [`ErrorKind::Device`] if the driver refuses.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// // SAFETY: null is the default stream.
    /// unsafe { gpu.wait_for_stream(std::ptr::null_mut())? };
    /// # Ok::<(), Error>(())
    /// ```
    pub unsafe fn wait_for_stream(&self, stream: *mut c_void) -> Result<()> {
        self.gpu().order(handle(stream), self.gpu().stream_handle())
    }

    /// Makes all that you queue on your `CUstream` from now on wait for the work that accel has queued.
    /// The host does not wait.
    ///
    /// # Safety
    /// As for [`wait_for_stream`](Self::wait_for_stream).
    ///
    /// # Errors
    /// [`ErrorKind::Device`] if the driver refuses.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let slice = gpu.borrow(&gpu.run(iota(5))?)?;
    /// // SAFETY: null is the default stream, whose work may now read `slice`.
    /// unsafe { gpu.make_stream_wait(std::ptr::null_mut())? };
    /// # Ok::<(), Error>(())
    /// ```
    pub unsafe fn make_stream_wait(&self, stream: *mut c_void) -> Result<()> {
        self.gpu().order(self.gpu().stream_handle(), handle(stream))
    }

    /// Lends an array's memory on this GPU, after uploading it if need be. Each field of a struct
    /// is stored separately, so run an `unzip` or a `map` to get the fields that you need.
    ///
    /// The elements are ready, and later freed, in the order of [`raw_stream`](Self::raw_stream). To
    /// read them in another stream, call [`make_stream_wait`](Self::make_stream_wait) after this, and
    /// [`wait_for_stream`](Self::wait_for_stream) before you drop the slice.
    ///
    /// # Errors
    /// [`ErrorKind::OutOfMemory`] if no room can be made for it.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// assert_eq!(gpu.borrow(&Vector::from(vec![1.0f32; 8]))?.address() % 16, 0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn borrow<T: Prim, D>(&self, array: &Array<T, D>) -> Result<DeviceSlice<T>> {
        let (site, raw) = (Site::here("borrow"), raw(array));
        let lend = || {
            self.retry_if_out_of_memory(|gpu| gpu.lend(&raw.columns[0]))
                .map_err(|error| site.claim(error))
        };
        let memory = (raw.count() > 0).then(lend).transpose()?;
        Ok(DeviceSlice { memory, len: raw.count(), marker: PhantomData })
    }

    /// Makes an array from your own device memory. accel never writes that memory, evicts it or
    /// counts it against the memory limit. When accel has finished with it, it waits for the GPU
    /// and drops `owner`.
    ///
    /// Nothing is copied if `address` is a multiple of 16, as that of every allocation is. Otherwise
    /// the elements are copied once, on the device.
    ///
    /// # Safety
    /// Until `owner` is dropped, the memory must hold the elements in row-major order, each `bool`
    /// as 0 or 1, and nothing may change it. The work that writes it must be done, or queued on
    /// [`raw_stream`](Self::raw_stream), or [waited for](Self::wait_for_stream).
    ///
    /// # Errors
    /// [`ErrorKind::Device`] if the driver knows no such memory, and [`ErrorKind::Limit`] if `shape`
    /// is too large.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(gpu) = Cuda::new(0) else { return Ok(()) };
    /// let memory = gpu.borrow(&gpu.run(iota(6))?)?;
    /// // SAFETY: the slice keeps six elements there, which accel itself wrote.
    /// let m: Matrix<i64> = unsafe { gpu.wrap([2, 3], memory.address(), memory)? };
    /// assert_eq!(gpu.run(sum(&m))?.to_vec()?, [3, 12]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub unsafe fn wrap<T: Prim, S: Extents>(
        &self,
        shape: S,
        address: u64,
        owner: impl Any + Send + Sync,
    ) -> Result<Array<T, S::Dim>> {
        let owner = Arc::new(owner);
        array(Site::here("wrap"), shape, |ty, len| {
            self.retry_if_out_of_memory(|gpu| gpu.wrap(address, ty, len, owner.clone()))
        })
    }

    /// An array in accel's own memory, which your code fills. `write` gets the `CUdeviceptr` of the
    /// first element, a multiple of 16, and runs with the context current. It is not called for a
    /// shape with no elements.
    ///
    /// # Safety
    /// All of `write`'s accesses to the memory must be ordered with
    /// [`raw_stream`](Self::raw_stream): by the time it returns, its work must be queued there or
    /// [waited for](Self::wait_for_stream). Unless `write` fails, that work must write every
    /// element, each `bool` as 0 or 1.
    ///
    /// # Errors
    /// Those of `write`; [`ErrorKind::OutOfMemory`] or [`ErrorKind::Limit`] if `shape` is too large.
    ///
    /// ```no_run
    /// # use accel::*;
    /// use cudarc::driver::result::memset_d8_async;
    ///
    /// let gpu = Cuda::new(0)?;
    /// // SAFETY: the four bytes are written on accel's stream.
    /// let ones: Vector<u8> = unsafe {
    ///     gpu.initialize([4], |to| Ok(memset_d8_async(to, 1, 4, gpu.raw_stream().cast())?))?
    /// };
    /// assert_eq!(ones.to_vec()?, [1; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub unsafe fn initialize<T: Prim, S: Extents>(
        &self,
        shape: S,
        write: impl FnOnce(u64) -> Result<(), Box<dyn std::error::Error + Send + Sync>>,
    ) -> Result<Array<T, S::Dim>> {
        let site = Site::here("initialize");
        array(site, shape, |ty, len| {
            let memory = self.retry_if_out_of_memory(|gpu| gpu.allocate(len * ty.bytes()))?;
            self.with_context(|| write(memory.address()))?
                .map_err(|why| site.adopt("your code", why))?;
            Ok(Column::on_device(ty, len, Arc::new(memory)))
        })
    }
}
