//! Calls functions of the CUDA driver, using the parameter types that cudarc declares for them.
//!
//! cudarc's own wrappers are not called. They panic on a missing symbol, and return the status as
//! an enum, for which an unknown status from a newer driver would be an invalid value.

use std::ffi::{CStr, c_char, c_void};
use std::fmt::Debug;
use std::mem::transmute;
use std::sync::OnceLock;

use accel_ir::error::{Error, ErrorKind, Result, driver_error, error};
use accel_runtime::settings::{Log, Topic};
use cudarc::driver::sys::CUresult;

use super::{Handle, KernelLaunch};

pub(super) const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The driver's library, which is never unloaded, or the error of the system's loader.
pub(super) fn library() -> Result<&'static libloading::Library, String> {
    static LOADED: OnceLock<Result<libloading::Library, String>> = OnceLock::new();
    // SAFETY: this runs the initialisers of NVIDIA's library, which ask nothing of the caller.
    let load =
        || unsafe { libloading::Library::new(LIBRARY) }.map_err(|e| crate::loader::describe(&e));
    LOADED.get_or_init(load).as_ref().map_err(Clone::clone)
}

/// The type of one of cudarc's wrappers.
pub(super) trait Wrapper {
    /// The wrapper's parameters, as a tuple.
    type Arguments: Copy + Debug;

    /// Calls the driver function that the wrapper stands for.
    ///
    /// # Safety
    /// `entry` is that function, and the arguments are as it needs them.
    unsafe fn enter(entry: Entry, arguments: Self::Arguments) -> u32;
}

/// A function of the driver, of any type.
pub(super) type Entry = unsafe extern "C" fn();

macro_rules! wrappers {
    () => {};
    ($First:ident $($Rest:ident)*) => {
        wrappers!(@one $First $($Rest)*);
        wrappers!($($Rest)*);
    };
    (@one $($P:ident)*) => {
        impl<$($P: Copy + Debug),*> Wrapper for unsafe fn($($P),*) -> CUresult {
            type Arguments = ($($P,)*);

            #[allow(non_snake_case)]
            unsafe fn enter(entry: Entry, ($($P,)*): Self::Arguments) -> u32 {
                // SAFETY: the caller vouches for the function's type and for the arguments.
                unsafe { transmute::<Entry, unsafe extern "C" fn($($P),*) -> u32>(entry)($($P),*) }
            }
        }
    };
}
wrappers!(A B C D E F G H I J K);

/// Calls the function `name`, which has the parameters of `W`, and logs the call. `found` caches
/// the function's address.
///
/// # Safety
/// As for the function itself.
pub(super) unsafe fn invoke<W: Wrapper>(
    _wrapper: Option<W>,
    name: &str,
    found: &OnceLock<Option<Entry>>,
    arguments: W::Arguments,
) -> Result<u32> {
    // SAFETY: the symbol is a function, and the library stays loaded.
    let entry = found.get_or_init(|| unsafe { library().ok()?.get(name).ok().map(|f| *f) });
    let missing = || error(ErrorKind::Unavailable, format!("the driver has no {name}"));
    // SAFETY: this is the function that the caller vouches for.
    let status = unsafe { W::enter(entry.ok_or_else(missing)?, arguments) };
    let line = std::fmt::from_fn(|f| {
        write!(f, "{name}{arguments:x?} = {status} on {:?}", std::thread::current().id())
    });
    Log::of_process().say(Topic::Calls, line);
    Ok(status)
}

/// Calls a driver function and returns its status, or an error if the driver lacks the function.
/// For a function that some versions of the bindings lack, the parameter types follow the name in
/// brackets.
macro_rules! status {
    ($function:ident($($argument:expr),*)) => {{
        let wrapper: unsafe fn($(status!(@any $argument)),*) -> _ = cudarc::driver::sys::$function;
        status!(@invoke Some(wrapper), $function($($argument),*))
    }};
    ($function:ident[$($P:ty),*] $arguments:tt) => {
        status!(@invoke None::<unsafe fn($($P),*) -> cudarc::driver::sys::CUresult>, $function $arguments)
    };
    (@invoke $wrapper:expr, $function:ident($($argument:expr),*)) => {{
        static FOUND: std::sync::OnceLock<Option<super::call::Entry>> = std::sync::OnceLock::new();
        super::call::invoke($wrapper, stringify!($function), &FOUND, ($($argument,)*))
    }};
    (@any $argument:expr) => { _ };
}
pub(super) use status;

/// Calls a driver function, and turns its status into a `Result`.
macro_rules! call {
    ($function:ident $($rest:tt)+) => {
        status!($function $($rest)+).and_then(|status| super::call::check(stringify!($function), status))
    };
}
pub(super) use call;

pub(super) fn check(function: &'static str, status: u32) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS as u32 { Ok(()) } else { Err(failure(function, status)) }
}

fn failure(function: &'static str, status: u32) -> Error {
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
    // A grid is too large to be resident if the context has only some of the GPU's multiprocessors.
    let is_full = status == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32
        || status == CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE as u32;
    let kind = if is_full { ErrorKind::OutOfMemory } else { ErrorKind::Device };
    let message = format!("{function} failed with {name} ({status}): {meaning}");
    driver_error(kind, function, status, message)
}

pub(super) fn pointer<T>(handle: Handle) -> *mut T {
    std::ptr::with_exposed_provenance_mut(handle.0)
}

/// Runs a call that writes a new handle.
pub(super) fn create<T>(call: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Handle> {
    let mut created = std::ptr::null_mut();
    call(&mut created)?;
    Ok(Handle(created.expose_provenance()))
}

/// Lends `call` the arguments of a launch as the driver takes them: a pointer to each.
pub(super) fn with_arguments<T>(
    work: &KernelLaunch,
    conditions: &[u64],
    call: impl FnOnce(*mut *mut c_void) -> T,
) -> T {
    let mut words: Vec<u64> = work.arguments.iter().map(|word| word.bits(conditions)).collect();
    let mut pointers: Vec<*mut c_void> =
        words.iter_mut().map(|word| std::ptr::from_mut(word).cast()).collect();
    call(pointers.as_mut_ptr())
}
