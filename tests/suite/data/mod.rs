//! Tests the import and export of data through `ndarray` and `.npy` files.

#[cfg(feature = "npy")]
mod damaged;
#[cfg(feature = "ndarray")]
mod ndarrays;
#[cfg(feature = "npy")]
mod npy;
#[cfg(feature = "npy")]
mod saving;

use crate::harness::Suite;

pub fn register(_suite: &mut Suite) {
    #[cfg(feature = "ndarray")]
    ndarrays::register(_suite);
    #[cfg(feature = "npy")]
    {
        npy::register(_suite);
        damaged::register(_suite);
        saving::register(_suite);
    }
}

/// Checks that `result` is an error with `words` in its message, and that the error names the line
/// that calls this function.
#[cfg(any(
    feature = "arrow",
    feature = "dlpack",
    feature = "ndarray",
    feature = "npy",
    feature = "safetensors"
))]
#[track_caller]
pub fn fails<T: std::fmt::Debug>(result: accel::Result<T>, kind: accel::ErrorKind, words: &str) {
    let (error, here) = (result.unwrap_err(), std::panic::Location::caller());
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    let blamed = error.location().map(|place| (place.file(), place.line()));
    assert_eq!(blamed, Some((here.file(), here.line())), "{error:?}");
}
