//! The calls into cuFFT.

use std::ffi::{c_int, c_longlong};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use accel_core::error::Result;
use accel_core::ir::Type;

use super::{Search, Statuses};
use crate::driver::{Address, Handle};
use crate::loader::{load, symbol};

/// Its own major version is one less than CUDA's.
const NAMES: [&str; 2] = if cfg!(windows) {
    ["cufft64_12.dll", "cufft64_11.dll"]
} else {
    ["libcufft.so.12", "libcufft.so.11"]
};

const STATUSES: Statuses = Statuses { out_of_memory: 2, declined: [8, 16] };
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

/// A transform that is ready for one stream. It must be dropped in its context.
#[derive(Debug)]
pub(crate) struct FftPlan {
    library: Fft,
    handle: c_int,
    execute: Execute,
    /// The memory that each run needs beside its arrays.
    pub work_bytes: usize,
}

impl Fft {
    /// Finds it, unless that is turned off.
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

    /// Gives `None` if it has no code for this transform.
    pub(crate) fn plan(&self, transform: &Transform, stream: Handle) -> Result<Option<FftPlan>> {
        let (kind, execute) = match transform.ty {
            Type::C32 => (SINGLE, self.single),
            Type::C64 => (DOUBLE, self.double),
            _ => return Ok(None),
        };
        let mut handle = 0;
        // SAFETY: the pointer is to a local.
        if !STATUSES.check("cufftCreate", unsafe { (self.create)(&mut handle) })? {
            return Ok(None);
        }
        let mut plan = FftPlan { library: self.clone(), handle, execute, work_bytes: 0 };
        let (mut extents, points) = (transform.extents.clone(), transform.extents.iter().product());
        // SAFETY: the handle is new, the rank is the length of `extents`, null asks for the dense
        // layout, and the stream outlives the plan.
        #[rustfmt::skip]
        let is_ready = unsafe {
            // The work area comes from our pool, so that it counts against the limit.
            STATUSES.check("cufftSetAutoAllocation", (self.set_auto_allocation)(handle, 0))?
                && STATUSES.check("cufftMakePlanMany64", (self.make_plan)(
                    handle, extents.len() as c_int, extents.as_mut_ptr(),
                    null_mut(), 1, points,
                    null_mut(), 1, points,
                    kind, transform.batch, &mut plan.work_bytes,
                ))?
                && STATUSES.check("cufftSetStream", (self.set_stream)(handle, stream.0))?
        };
        Ok(is_ready.then_some(plan))
    }
}

impl FftPlan {
    /// Queues the transform, and says whether the library took it. The input is not changed.
    pub fn run(
        &mut self,
        from: Address,
        to: Address,
        work: Option<Address>,
        is_inverse: bool,
    ) -> Result<bool> {
        if let Some(work) = work {
            // SAFETY: the plan is live, and the caller's memory is `work_bytes` long.
            let status = unsafe { (self.library.set_work_area)(self.handle, work) };
            if !STATUSES.check("cufftSetWorkArea", status)? {
                return Ok(false);
            }
        }
        // SAFETY: the plan is borrowed by this call alone, and the caller's memory holds its arrays.
        let status =
            unsafe { (self.execute)(self.handle, from, to, if is_inverse { 1 } else { -1 }) };
        STATUSES.check("cufftExec", status)
    }
}

impl Drop for FftPlan {
    fn drop(&mut self) {
        // SAFETY: the plan is live, and is not used again.
        unsafe { (self.library.destroy)(self.handle) };
    }
}
