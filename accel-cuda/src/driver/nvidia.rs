//! Implements [`Driver`] with NVIDIA's driver, through cudarc's raw bindings.
//!
//! cudarc's safe layer is not used, because it leaves its context current and creates two events
//! for each buffer.

use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;
use std::time::Duration;

use accel_ir::error::{Error, ErrorKind, Result, error, internal};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::call::{LIBRARY, call, check, create, library, pointer, status, with_arguments};
use super::{Address, Driver, Graph, Handle, KernelLaunch, Node, Pinned, Properties, graph};

/// Drivers from this version on have everything that accel needs, except conditional graph nodes.
const OLDEST_VERSION: u32 = 12_000;
const CONDITIONS_VERSION: u32 = 12_040;

/// The installed driver, loaded and initialised.
#[derive(Debug, Clone, Copy)]
pub struct NvidiaDriver {
    version: u32,
    /// Whether a thread sleeps while it waits, instead of spinning.
    pub sleeps: bool,
}

/// Why the driver cannot be used.
#[derive(Debug, Clone)]
pub struct Unusable {
    /// Says what was tried, and how to mend it.
    pub error: Error,
    /// Whether the only reason is that the machine has no GPU, or hides it.
    pub is_absent: bool,
}

impl NvidiaDriver {
    /// Loads the driver.
    pub fn load() -> Result<NvidiaDriver, Unusable> {
        let unusable = |why: String, remedy: &str, is_absent| {
            let message = format!("no usable CUDA driver. Tried:\n  {why}\nTo mend this, {remedy}");
            Unusable { error: error(ErrorKind::Unavailable, message), is_absent }
        };
        let install = "install an NVIDIA driver for CUDA 12 or later (525 or newer). In a container, \
                       also pass the GPU in, as with `docker run --gpus all`.";
        library().map_err(|why| unusable(why, install, true))?;
        let broken = |why: Error| unusable(format!("{LIBRARY}: {why}"), install, false);
        // SAFETY: it takes no pointer.
        let started = unsafe { status!(cuInit(0)) }.map_err(broken)?;
        check("cuInit", started).map_err(|why| {
            let remedy = "see that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it.";
            let absent = [CUresult::CUDA_ERROR_NO_DEVICE, CUresult::CUDA_ERROR_STUB_LIBRARY];
            unusable(format!("{LIBRARY}: {why}"), remedy, absent.map(|s| s as u32).contains(&started))
        })?;
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDriverGetVersion(&mut version)) }.map_err(broken)?;
        match version as u32 {
            version @ OLDEST_VERSION.. => Ok(NvidiaDriver { version, sleeps: false }),
            old => {
                Err(unusable(format!("{LIBRARY}: it is for CUDA {}", old / 1000), install, false))
            }
        }
    }

    /// The newest major version of CUDA that the driver can run.
    pub fn major_version(&self) -> u32 {
        self.version / 1000
    }

    /// The newest version of CUDA that the driver can run.
    pub fn describe(&self) -> String {
        format!("for CUDA {}.{}", self.major_version(), self.version % 1000 / 10)
    }

    /// The ordinal of the device of a live context.
    pub(crate) fn ordinal_of(&self, context: Handle) -> Result<usize> {
        let mut device = 0;
        self.push_context(context)?;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuCtxGetDevice(&mut device)) }.and(self.pop_context())?;
        let is_it = |&ordinal: &usize| self.device(ordinal).is_ok_and(|known| known == device);
        (0..self.devices()?.len()).find(is_it).ok_or_else(|| internal("a context has no device"))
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
        let mut memory = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceTotalMem_v2(&mut memory, device))? };
        Ok(Properties {
            memory: memory as u64,
            name: name.to_string_lossy().into_owned(),
            architecture: 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            clock_khz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
            l2_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            resident_threads: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
            )?,
            shared_bytes: attribute(
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )?,
            has_cooperative_launches: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)?
                != 0,
            has_pools: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            is_integrated: attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        })
    }
}

// "Live" below is the trait's contract: the caller owns each handle and address that it passes.
impl Driver for NvidiaDriver {
    fn machine(&self) -> usize {
        0
    }

    fn has_conditions(&self) -> bool {
        self.version >= CONDITIONS_VERSION
    }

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

    fn create_context(&self, ordinal: usize) -> Result<Handle> {
        let device = self.device(ordinal)?;
        // SAFETY: `create` passes a pointer to a local.
        let context = create(|new| unsafe {
            call!(cuCtxCreate_v2[*mut sys::CUcontext, u32, sys::CUdevice](new, 0, device))
        })?;
        self.pop_context().map(|()| context).inspect_err(|_| drop(self.destroy_context(context)))
    }

    fn destroy_context(&self, context: Handle) -> Result<()> {
        // SAFETY: the context is live, and is not used again.
        unsafe { call!(cuCtxDestroy_v2(pointer(context))) }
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
        // Whether a stream's wait blocks or spins is a flag of the context, which other code may
        // share. An event has its own flag.
        if self.sleeps {
            let event = self.create_event(false)?;
            let waited = self.record_event(stream, event).and_then(|()| self.await_event(event));
            return waited.and(self.destroy_event(event));
        }
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(pointer(stream))) }
    }

    fn create_event(&self, is_timed: bool) -> Result<Handle> {
        use sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
        let flags = (u32::from(self.sleeps) * CU_EVENT_BLOCKING_SYNC as u32)
            | (u32::from(!is_timed) * CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: `create` passes a pointer to a local.
        create(|new| unsafe { call!(cuEventCreate(new, flags)) })
    }

    fn record_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe { call!(cuEventRecord(pointer(event), pointer(stream))) }
    }

    fn destroy_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the event is live, and is not used again.
        unsafe { call!(cuEventDestroy_v2(pointer(event))) }
    }

    fn await_event(&self, event: Handle) -> Result<()> {
        // SAFETY: the event is live.
        unsafe { call!(cuEventSynchronize(pointer(event))) }
    }

    fn follow_event(&self, stream: Handle, event: Handle) -> Result<()> {
        // SAFETY: the handles are live.
        unsafe { call!(cuStreamWaitEvent(pointer(stream), pointer(event), 0)) }
    }

    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        let (mut millis, start, end) = (0.0, pointer(start), pointer(end));
        // SAFETY: the events are live, and the pointer is to a local.
        unsafe {
            call!(cuEventElapsedTime[*mut f32, sys::CUevent, sys::CUevent](&mut millis, start, end))?
        };
        Ok(Duration::try_from_secs_f32(millis / 1e3).unwrap_or_default())
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Pinned> {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: `create` passes a pointer to a local.
        let start = create(|new| unsafe { call!(cuMemHostAlloc(new, bytes, flags)) })?;
        // SAFETY: the memory is new and this long.
        unsafe {
            pointer::<u8>(start).write_bytes(0, bytes);
            Ok(Pinned::new(start.0 as Address, bytes))
        }
    }

    fn free_pinned(&self, memory: Pinned) -> Result<()> {
        // SAFETY: the memory is live and idle, and its owner is gone.
        unsafe { call!(cuMemFreeHost(pointer(Handle(memory.address() as usize)))) }
    }

    fn pin(&self, memory: &[u8]) -> Result<bool> {
        let (start, flags) = (memory.as_ptr().cast_mut().cast(), sys::CU_MEMHOSTREGISTER_PORTABLE);
        // SAFETY: the driver changes no byte, and the caller unpins the memory before it is freed.
        match unsafe { status!(cuMemHostRegister_v2(start, memory.len(), flags)) }? {
            code if code == CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED as u32 => Ok(false),
            code => check("cuMemHostRegister_v2", code).map(|()| true),
        }
    }

    fn unpin(&self, address: usize) -> Result<()> {
        // SAFETY: the memory is pinned, and no copy is using it.
        unsafe { call!(cuMemHostUnregister(pointer(Handle(address)))) }
    }

    fn free_memory(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free as u64)
    }

    fn allocate_plain(&self, bytes: usize) -> Result<Address> {
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }.map(|()| address)
    }

    fn free_plain(&self, address: Address) -> Result<()> {
        // SAFETY: the memory is live and idle, and is not used again.
        unsafe { call!(cuMemFree_v2(address)) }
    }

    fn create_pool(&self, ordinal: usize, mut kept: u64) -> Result<Handle> {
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
        let which = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pool was just made, and this attribute is a `u64`.
        let set =
            unsafe { call!(cuMemPoolSetAttribute(pointer(pool), which, (&raw mut kept).cast())) };
        set.map(|()| pool).inspect_err(|_| drop(self.destroy_pool(pool)))
    }

    fn destroy_pool(&self, pool: Handle) -> Result<()> {
        // SAFETY: the pool is live, and is not used again.
        unsafe { call!(cuMemPoolDestroy(pointer(pool))) }
    }

    fn share_pool(&self, pool: Handle, owner: usize, peer: usize) -> Result<()> {
        let (mut can_reach, from, to) = (0, self.device(peer)?, self.device(owner)?);
        // SAFETY: the pointer is to a local.
        unsafe { call!(cuDeviceCanAccessPeer(&mut can_reach, from, to))? };
        if can_reach == 0 {
            return Ok(());
        }
        let access = [
            sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as c_int,
            peer as c_int,
            sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE as c_int,
        ];
        const { assert!(size_of::<sys::CUmemAccessDesc>() == size_of::<[c_int; 3]>()) };
        // SAFETY: the pool is live, and a description is a location and then flags, all `int`s.
        unsafe { call!(cuMemPoolSetAccess(pointer(pool), access.as_ptr().cast(), 1)) }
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

    fn is_reachable(&self, address: Address) -> Result<bool> {
        let (mut seen, which) =
            (0u64, sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
        // SAFETY: this attribute is an address, and `address` is only looked up.
        match unsafe { status!(cuPointerGetAttribute((&raw mut seen).cast(), which, address)) }? {
            code if code == CUresult::CUDA_ERROR_INVALID_VALUE as u32 => Ok(false),
            code => check("cuPointerGetAttribute", code).map(|()| seen == address),
        }
    }

    fn zero(&self, stream: Handle, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the memory is live, and at least this long.
        unsafe { call!(cuMemsetD8Async(address, 0, bytes, pointer(stream))) }
    }

    fn copy(&self, stream: Handle, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: both blocks are live, and at least this long.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, pointer(stream))) }
    }

    fn copy_across(
        &self,
        stream: Handle,
        (here, to): (Handle, Address),
        (there, from): (Handle, Address),
        bytes: usize,
    ) -> Result<()> {
        let (here, there, stream) = (pointer(here), pointer(there), pointer(stream));
        // SAFETY: both blocks are live in their contexts, and at least this long.
        unsafe { call!(cuMemcpyPeerAsync(to, here, from, there, bytes, stream)) }
    }

    fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the memory is live and long enough, and `from` is borrowed until the copy is
        // done.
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

    fn allow_shared_memory(&self, function: Handle, bytes: u32) -> Result<()> {
        let which = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        unsafe { call!(cuFuncSetAttribute(pointer(function), which, bytes as c_int)) }
    }

    fn launch(&self, stream: Handle, work: &KernelLaunch) -> Result<()> {
        let shared = work.shared_bytes;
        let (kernel, stream, grid, block) =
            (pointer(work.function), pointer(stream), work.blocks, work.threads);
        // SAFETY: there is a word for each parameter, which the driver only reads, and before it
        // returns. The kernel touches only live buffers, at offsets that are proved or checked.
        with_arguments(work, &[], |words| unsafe {
            match work.is_cooperative {
                true => call!(cuLaunchCooperativeKernel(
                    kernel, grid, 1, 1, block, 1, 1, shared, stream, words
                )),
                false => call!(cuLaunchKernel(
                    kernel,
                    grid,
                    1,
                    1,
                    block,
                    1,
                    1,
                    shared,
                    stream,
                    words,
                    null_mut()
                )),
            }
        })
    }

    fn create_graph(&self, context: Handle, conditions: usize, nodes: &[Node]) -> Result<Graph> {
        graph::build(context, conditions, nodes)
    }

    fn update_graph(&self, graph: &Graph, position: usize, work: &KernelLaunch) -> Result<()> {
        graph::update(graph, position, work)
    }

    fn launch_graph(&self, stream: Handle, graph: &Graph) -> Result<()> {
        // SAFETY: the handles are live, and so is all that the graph's kernels touch.
        unsafe { call!(cuGraphLaunch(pointer(graph.executable), pointer(stream))) }
    }

    fn destroy_graph(&self, graph: &Graph) -> Result<()> {
        graph::destroy(graph)
    }
}
