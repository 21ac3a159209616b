//! Calls a function of the driver with the parameter types that cudarc declares for it.
//!
//! cudarc's own wrappers are not called. They panic on a missing symbol, and give the status as an
//! enum, which a status from a newer driver would not be a value of.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use accel_core::error::{Error, ErrorKind, Result, error};
use cudarc::driver::sys::CUresult;

pub(super) const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The driver's library, which is never unloaded, or what the system's loader said.
pub(super) fn library() -> Result<&'static libloading::Library, String> {
    static LOADED: OnceLock<Result<libloading::Library, String>> = OnceLock::new();
    // SAFETY: this runs the initialisers of NVIDIA's library, which ask nothing of the caller.
    let load =
        || unsafe { libloading::Library::new(LIBRARY) }.map_err(|e| crate::nvrtc::describe(&e));
    LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// The type of one of cudarc's wrappers.
pub(super) trait Wrapper {
    /// That of the function behind it.
    type Entry: Copy;
}

macro_rules! wrappers {
    () => {
        impl Wrapper for unsafe fn() -> CUresult {
            type Entry = unsafe extern "C" fn() -> u32;
        }
    };
    ($First:ident $($Rest:ident)*) => {
        impl<$First, $($Rest),*> Wrapper for unsafe fn($First, $($Rest),*) -> CUresult {
            type Entry = unsafe extern "C" fn($First, $($Rest),*) -> u32;
        }
        wrappers!($($Rest)*);
    };
}
wrappers!(A B C D E F G H I J K);

/// The function `name`, which `_wrapper` stands for. `found` remembers its address.
pub(super) fn entry<W: Wrapper>(
    _wrapper: W,
    name: &str,
    found: &OnceLock<Option<unsafe extern "C" fn()>>,
) -> Result<W::Entry> {
    // SAFETY: the symbol is a function, and the library stays loaded.
    let address = found.get_or_init(|| unsafe { library().ok()?.get(name).ok().map(|f| *f) });
    let address =
        address.ok_or_else(|| error(ErrorKind::Unavailable, format!("it has no {name}")))?;
    // SAFETY: both are pointers to functions, and cudarc declares this one's parameters.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

/// Calls a driver function, and gives its status if it exists.
macro_rules! status {
    ($function:ident($($argument:expr),*)) => {{
        static FOUND: std::sync::OnceLock<Option<unsafe extern "C" fn()>> = std::sync::OnceLock::new();
        let wrapper: unsafe fn($(status!(@any $argument)),*) -> _ = cudarc::driver::sys::$function;
        super::call::entry(wrapper, stringify!($function), &FOUND).map(|entry| entry($($argument),*))
    }};
    (@any $argument:expr) => { _ };
}
pub(super) use status;

/// Calls a driver function, and turns its status into a `Result`.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        status!($function $arguments).and_then(|status| super::call::check(stringify!($function), status))
    };
}
pub(super) use call;

pub(super) fn check(function: &str, status: u32) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS as u32 { Ok(()) } else { Err(failure(function, status)) }
}

fn failure(function: &str, status: u32) -> Error {
    let describe = |name: &str| {
        let mut text = std::ptr::null();
        // SAFETY: both lookups have this type, and set `text` to null or to a static C string.
        unsafe {
            library()
                .ok()?
                .get::<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>(name)
                .ok()?(status, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    let [name, meaning] =
        ["cuGetErrorName", "cuGetErrorString"].map(|f| describe(f).unwrap_or("unknown".into()));
    let is_full = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
    let kind = if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    error(kind, format!("{function} failed with {name} ({status}): {meaning}"))
}
