//! Opens NVIDIA's libraries. None is ever unloaded, since they leave destructors with the threads that
//! used them.

use std::path::Path;

/// What the system's loader said.
pub(crate) fn describe(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

pub(crate) fn load(path: &Path) -> Result<&'static libloading::Library, String> {
    // SAFETY: this runs the initialisers of a library that is named as one of NVIDIA's, in a place that
    // the system or the user vouches for. Those ask nothing of the caller.
    let library = unsafe { libloading::Library::new(path) };
    Ok(Box::leak(Box::new(library.map_err(|error| describe(&error))?)))
}

/// Loads a library after those in its folder whose names begin with `companion`. It opens them by
/// name alone, which fails outside the loader's own folders unless they are open already.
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
/// `F` is the type of a pointer to it.
pub(crate) unsafe fn symbol<F: Copy>(
    library: &'static libloading::Library,
    path: &Path,
    name: &str,
) -> Result<F, String> {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    let found = unsafe { library.get::<F>(name) };
    found.map(|function| *function).map_err(|_| format!("{}: it has no {name}", path.display()))
}
