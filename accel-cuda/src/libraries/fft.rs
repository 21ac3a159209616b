//! Bindings to cuFFT, for batches of complex-to-complex transforms of contiguous arrays.

use std::ffi::{c_int, c_longlong};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use accel_ir::Type;
use accel_ir::error::Result;

use super::StatusKind::{Declined, Fault, OutOfMemory};
use super::{OrDeclined, Search, Statuses};
use crate::driver::{Address, Handle};
use crate::loader::{load, symbol};

/// cuFFT's major version is one less than CUDA's.
const NAMES: [&str; 2] = if cfg!(windows) {
    ["cufft64_12.dll", "cufft64_11.dll"]
} else {
    ["libcufft.so.12", "libcufft.so.11"]
};

const STATUSES: Statuses = Statuses(&[
    (1, "CUFFT_INVALID_PLAN", Fault),
    (2, "CUFFT_ALLOC_FAILED", OutOfMemory),
    (4, "CUFFT_INVALID_VALUE", Fault),
    (5, "CUFFT_INTERNAL_ERROR", OutOfMemory),
    (6, "CUFFT_EXEC_FAILED", Fault),
    (7, "CUFFT_SETUP_FAILED", Fault),
    (8, "CUFFT_INVALID_SIZE", Declined),
    (11, "CUFFT_INVALID_DEVICE", Fault),
    (13, "CUFFT_NO_WORKSPACE", Fault),
    (14, "CUFFT_NOT_IMPLEMENTED", Declined),
    (16, "CUFFT_NOT_SUPPORTED", Declined),
    (17, "CUFFT_MISSING_DEPENDENCY", Declined),
    (18, "CUFFT_NVRTC_FAILURE", Declined),
    (19, "CUFFT_NVJITLINK_FAILURE", Declined),
]);
const SINGLE: c_int = 0x29;
const DOUBLE: c_int = 0x69;

#[rustfmt::skip]
type MakePlan = unsafe extern "C" fn(
    c_int, c_int, *mut c_longlong,
    *mut c_longlong, c_longlong, c_longlong,
    *mut c_longlong, c_longlong, c_longlong,
    c_int, c_longlong, *mut usize,
) -> c_int;
// Streams and addresses are pointers, which are as wide as these integers on every system with CUDA.
type Execute = unsafe extern "C" fn(c_int, Address, Address, c_int) -> c_int;

/// A cuFFT that has been loaded.
#[derive(Debug, Clone)]
pub struct Fft {
    /// Where it was found.
    pub path: PathBuf,
    create: unsafe extern "C" fn(*mut c_int) -> c_int,
    destroy: unsafe extern "C" fn(c_int) -> c_int,
    set_auto_allocation: unsafe extern "C" fn(c_int, c_int) -> c_int,
    make_plan: MakePlan,
    set_stream: unsafe extern "C" fn(c_int, usize) -> c_int,
    set_work_area: unsafe extern "C" fn(c_int, Address) -> c_int,
    single: Execute,
    double: Execute,
}

/// A batch of transforms of complex numbers, which lie one after another. No extent is zero.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Transform {
    pub ty: Type,
    pub batch: c_longlong,
    pub extents: Vec<c_longlong>,
}

/// A cuFFT plan that is bound to one stream. It must be dropped while its context is current.
#[derive(Debug)]
pub(crate) struct FftPlan {
    library: Fft,
    handle: c_int,
    execute: Execute,
    /// The size of the work area that each run needs.
    pub work_bytes: usize,
}

impl Fft {
    /// Finds cuFFT, or returns `None` if the user has turned libraries off.
    pub fn find(search: &Search) -> Result<Option<Fft>> {
        search.find("cuFFT", NAMES, Fft::open)
    }

    fn open(path: &Path) -> Result<Fft, String> {
        let library = load(path)?;
        // SAFETY: each field has the type of its function in `cufft.h`.
        unsafe {
            Ok(Fft {
                path: path.into(),
                create: symbol(library, path, "cufftCreate")?,
                destroy: symbol(library, path, "cufftDestroy")?,
                set_auto_allocation: symbol(library, path, "cufftSetAutoAllocation")?,
                make_plan: symbol(library, path, "cufftMakePlanMany64")?,
                set_stream: symbol(library, path, "cufftSetStream")?,
                set_work_area: symbol(library, path, "cufftSetWorkArea")?,
                single: symbol(library, path, "cufftExecC2C")?,
                double: symbol(library, path, "cufftExecZ2Z")?,
            })
        }
    }

    pub(crate) fn plan(
        &self,
        transform: &Transform,
        stream: Handle,
    ) -> Result<OrDeclined<FftPlan>> {
        let (kind, execute) = match transform.ty {
            Type::C32 => (SINGLE, self.single),
            Type::C64 => (DOUBLE, self.double),
            ty => return Ok(Err(format!("cuFFT has no {ty}"))),
        };
        let mut handle = 0;
        // SAFETY: the pointer is to a local.
        let created = STATUSES
            .check(&mut [("cufftCreate", &mut || unsafe { (self.create)(&mut handle) })])?;
        if let Err(why) = created {
            return Ok(Err(why));
        }
        let mut plan = FftPlan { library: self.clone(), handle, execute, work_bytes: 0 };
        let (mut extents, points) = (transform.extents.clone(), transform.extents.iter().product());
        // SAFETY: the handle is new, the rank is the length of `extents`, null asks for the dense
        // layout, and the stream outlives the plan.
        #[rustfmt::skip]
        let configured = unsafe {
            STATUSES.check(&mut [
                // The work area comes from our pool, so that it counts against the limit.
                ("cufftSetAutoAllocation", &mut || (self.set_auto_allocation)(handle, 0)),
                ("cufftMakePlanMany64", &mut || (self.make_plan)(
                    handle, extents.len() as c_int, extents.as_mut_ptr(),
                    null_mut(), 1, points,
                    null_mut(), 1, points,
                    kind, transform.batch, &mut plan.work_bytes,
                )),
                ("cufftSetStream", &mut || (self.set_stream)(handle, stream.0)),
            ])
        };
        Ok(configured?.map(|()| plan))
    }
}

impl FftPlan {
    /// Queues the transform. The input is not changed.
    pub fn run(
        &mut self,
        from: Address,
        to: Address,
        work: Option<Address>,
        is_inverse: bool,
    ) -> Result<OrDeclined<()>> {
        let (FftPlan { library, handle, execute, .. }, sign) =
            (&*self, if is_inverse { 1 } else { -1 });
        // SAFETY: the plan is live and borrowed by this call alone, and the caller's memory holds its
        // arrays and `work_bytes` of work.
        unsafe {
            STATUSES.check(&mut [
                ("cufftSetWorkArea", &mut || {
                    work.map_or(0, |at| (library.set_work_area)(*handle, at))
                }),
                ("cufftExec", &mut || execute(*handle, from, to, sign)),
            ])
        }
    }
}

impl Drop for FftPlan {
    fn drop(&mut self) {
        // SAFETY: the plan is live, and is not used again.
        unsafe { (self.library.destroy)(self.handle) };
    }
}
