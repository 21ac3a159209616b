//! NVIDIA's driver, through cudarc's raw bindings.
//!
//! cudarc's safe layer leaves its context current and makes two events for each buffer, so it is not
//! used.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;

use accel_core::error::{Error, ErrorKind, Result, error, internal};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::call::{LIBRARY, call, check, library, status};
use super::{Address, Driver, Handle, Properties};

/// Every function that this file calls is in any driver from this version on.
const OLDEST_VERSION: u32 = 12_000;

/// The installed driver, loaded and initialised.
#[derive(Debug, Clone, Copy)]
pub struct Real {
    version: u32,
}

/// Why the driver cannot be used.
#[derive(Debug, Clone)]
pub struct Unusable {
    /// Says what was tried, and how to mend it.
    pub error: Error,
    /// Whether that is only because the machine has no GPU, or hides it.
    pub is_absent: bool,
}

fn pointer<T>(handle: Handle) -> *mut T {
    std::ptr::with_exposed_provenance_mut(handle.0)
}

/// Runs a call that writes a new handle.
fn create<T>(call: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Handle> {
    let mut created = null_mut();
    call(&mut created)?;
    Ok(Handle(created.expose_provenance()))
}

impl Real {
    /// Loads the driver.
    pub fn load() -> Result<Real, Unusable> {
        let unusable = |why: String, cure: &str, is_absent| {
            let message = format!("no usable CUDA driver. Tried:\n  {why}\nTo mend this, {cure}");
            Unusable { error: error(ErrorKind::Unavailable, message), is_absent }
        };
        let install = "install an NVIDIA driver for CUDA 12 or later (525 or newer). In a container, \
                       also pass the GPU in, as with `docker run --gpus all`.";
        library().map_err(|why| unusable(why, install, true))?;
        let broken = |why: Error| unusable(format!("{LIBRARY}: {why}"), install, false);
        // SAFETY: it takes no pointer.
        let started = unsafe { status!(cuInit(0)) }.map_err(broken)?;
        check("cuInit", started).map_err(|why| {
            let cure = "see that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it.";
            let absent = [CUresult::CUDA_ERROR_NO_DEVICE, CUresult::CUDA_ERROR_STUB_LIBRARY];
            unusable(format!("{LIBRARY}: {why}"), cure, absent.map(|s| s as u32).contains(&started))
        })?;
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDriverGetVersion(&mut version)) }.map_err(broken)?;
        match version as u32 {
            version @ OLDEST_VERSION.. => Ok(Real { version }),
            old => {
                Err(unusable(format!("{LIBRARY}: it is for CUDA {}", old / 1000), install, false))
            }
        }
    }

    /// The newest major version of CUDA that the driver can run.
    pub fn major_version(&self) -> u32 {
        self.version / 1000
    }

    fn device(&self, ordinal: usize) -> Result<sys::CUdevice> {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceGet(&mut device, ordinal as c_int)) }.map(|()| device)
    }

    fn properties(&self, ordinal: usize) -> Result<Properties> {
        let device = self.device(ordinal)?;
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
        };
        let mut name = [0u8; 256];
        // SAFETY: the length is that of the buffer.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))? };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(Properties {
            name: name.to_string_lossy().into_owned(),
            architecture: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        })
    }
}

// "Live" below is the trait's contract: the caller owns each handle and address that it passes.
impl Driver for Real {
    fn devices(&self) -> Result<Vec<Properties>> {
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceGetCount(&mut count))? };
        (0..count as usize).map(|ordinal| self.properties(ordinal)).collect()
    }

    fn retain_context(&self, ordinal: usize) -> Result<Handle> {
        let device = self.device(ordinal)?;
        // SAFETY: `create` passes a pointer to a local.
        create(|context| unsafe { call!(cuDevicePrimaryCtxRetain(context, device)) })
    }

    fn release_context(&self, ordinal: usize) -> Result<()> {
        let device = self.device(ordinal)?;
        // SAFETY: the caller retained the context.
        unsafe { call!(cuDevicePrimaryCtxRelease_v2(device)) }
    }

    fn push_context(&self, context: Handle) -> Result<()> {
        // SAFETY: the context is live.
        unsafe { call!(cuCtxPushCurrent_v2(pointer(context))) }
    }

    fn pop_context(&self) -> Result<()> {
        // SAFETY: `create` passes a pointer to a local.
        create(|popped| unsafe { call!(cuCtxPopCurrent_v2(popped)) }).map(drop)
    }

    fn create_stream(&self) -> Result<Handle> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: `create` passes a pointer to a local.
        create(|stream| unsafe { call!(cuStreamCreate(stream, flags)) })
    }

    fn destroy_stream(&self, stream: Handle) -> Result<()> {
        // SAFETY: the stream is live, and is not used again.
        unsafe { call!(cuStreamDestroy_v2(pointer(stream))) }
    }

    fn synchronize(&self, stream: Handle) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(pointer(stream))) }
    }

    fn create_pool(&self, ordinal: usize) -> Result<Handle> {
        // The fields of these structs differ between versions of the bindings, but not the layout.
        let mut properties = std::mem::MaybeUninit::<sys::CUmemPoolProps>::zeroed();
        let properties = properties.as_mut_ptr();
        let location =
            [sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as c_int, ordinal as c_int];
        // SAFETY: a location is its type and its id, each an `int`. The driver wants zeros in all
        // the other fields, and Rust never reads the struct.
        let pool = create(|pool| unsafe {
            (&raw mut (*properties).allocType)
                .write(sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED);
            (&raw mut (*properties).location).cast::<[c_int; 2]>().write(location);
            call!(cuMemPoolCreate(pool, properties))
        })?;
        // By default, each synchronisation would give the pool's memory back to the device.
        let (which, mut keep) =
            (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: the pool was just made, and this attribute is a `u64`.
        let set =
            unsafe { call!(cuMemPoolSetAttribute(pointer(pool), which, (&raw mut keep).cast())) };
        set.map(|()| pool).inspect_err(|_| drop(self.destroy_pool(pool)))
    }

    fn destroy_pool(&self, pool: Handle) -> Result<()> {
        // SAFETY: the pool is live, and is not used again.
        unsafe { call!(cuMemPoolDestroy(pointer(pool))) }
    }

    fn trim_pool(&self, pool: Handle) -> Result<()> {
        // SAFETY: the pool is live.
        unsafe { call!(cuMemPoolTrimTo(pointer(pool), 0)) }
    }

    fn allocate(&self, stream: Handle, pool: Handle, bytes: usize) -> Result<Address> {
        let mut address = 0;
        // SAFETY: the handles are live, and the pointer is to a local.
        unsafe {
            call!(cuMemAllocFromPoolAsync(&mut address, bytes, pointer(pool), pointer(stream)))
        }
        .map(|()| address)
    }

    fn free(&self, stream: Handle, address: Address) -> Result<()> {
        // SAFETY: the memory is live, and all work that uses it is already on this stream.
        unsafe { call!(cuMemFreeAsync(address, pointer(stream))) }
    }

    fn zero(&self, stream: Handle, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the memory is live, and at least this long.
        unsafe { call!(cuMemsetD8Async(address, 0, bytes, pointer(stream))) }
    }

    fn copy(&self, stream: Handle, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: both blocks are live, and at least this long.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, pointer(stream))) }
    }

    fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the memory is live and long enough, and `from` is borrowed until the copy is done.
        unsafe {
            call!(cuMemcpyHtoDAsync_v2(to, from.as_ptr().cast(), from.len(), pointer(stream)))?
        };
        self.synchronize(stream)
    }

    fn download(&self, stream: Handle, to: &mut [u8], from: Address) -> Result<()> {
        // SAFETY: the memory is live and long enough, and `to` is borrowed until the copy is done.
        unsafe {
            call!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, to.len(), pointer(stream)))?
        };
        self.synchronize(stream)
    }

    fn load_module(&self, image: &[u8]) -> Result<Handle> {
        // SAFETY: the image is a whole cubin, or PTX with its final zero: it came from NVRTC,
        // straight or through the cache's checksum.
        create(|module| unsafe { call!(cuModuleLoadData(module, image.as_ptr().cast())) })
    }

    fn unload_module(&self, module: Handle) -> Result<()> {
        // SAFETY: the module is live and idle, and is not used again.
        unsafe { call!(cuModuleUnload(pointer(module))) }
    }

    fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        let name = CString::new(name).map_err(internal)?;
        // SAFETY: the module is live, and the name is a C string.
        create(|found| unsafe { call!(cuModuleGetFunction(found, pointer(module), name.as_ptr())) })
    }

    fn launch(
        &self,
        stream: Handle,
        function: Handle,
        blocks: u32,
        threads: u32,
        arguments: &[u64],
    ) -> Result<()> {
        let mut pointers: Vec<*mut c_void> =
            arguments.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect();
        let (function, stream, pointers) =
            (pointer(function), pointer(stream), pointers.as_mut_ptr());
        // SAFETY: there is a word for each parameter, which the driver only reads, and before it
        // returns. The kernel touches only live buffers, at offsets that are proved or checked.
        unsafe {
            call!(cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                pointers,
                null_mut()
            ))
        }
    }
}
