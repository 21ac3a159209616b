//! Loads NVIDIA's shared libraries at run time.
//!
//! No library is ever unloaded, since each registers thread-local destructors on the threads that
//! used it.

use std::path::Path;

/// The message of the system's dynamic loader.
pub(crate) fn describe(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

pub(crate) fn load(path: &Path) -> Result<&'static libloading::Library, String> {
    // SAFETY: this runs the library's initialisers. The file has the name of one of NVIDIA's
    // libraries, whose initialisers have no preconditions, and is in a place that the system or the
    // user trusts.
    let library = unsafe { libloading::Library::new(path) };
    Ok(Box::leak(Box::new(library.map_err(|error| describe(&error))?)))
}

/// Loads a library after the files in its folder whose names begin with `companion`. The library
/// opens those by name alone, which fails outside the loader's search path unless they are already
/// loaded.
pub(crate) fn load_after(
    companion: Option<&str>,
    path: &Path,
) -> Result<&'static libloading::Library, String> {
    for (folder, prefix) in path.parent().into_iter().zip(companion) {
        crate::search::children(folder, prefix).iter().for_each(|other| _ = load(other));
    }
    load(path)
}

/// A function of the library that was loaded from `path`.
///
/// # Safety
/// `F` must be the type of a pointer to that function.
pub(crate) unsafe fn symbol<F: Copy>(
    library: &'static libloading::Library,
    path: &Path,
    name: &str,
) -> Result<F, String> {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    let found = unsafe { library.get::<F>(name) };
    found.map(|function| *function).map_err(|_| format!("{}: it has no {name}", path.display()))
}
