//! Data in and out: `ndarray` and `.npy`.

#[cfg(feature = "npy")]
mod damaged;
#[cfg(feature = "npy")]
mod files;
#[cfg(feature = "ndarray")]
mod ndarrays;
#[cfg(feature = "npy")]
mod npy;

use crate::harness::Suite;

pub fn register(_suite: &mut Suite) {
    #[cfg(feature = "ndarray")]
    ndarrays::register(_suite);
    #[cfg(feature = "npy")]
    {
        npy::register(_suite);
        damaged::register(_suite);
        files::register(_suite);
    }
}

/// Checks that a call failed with these words in its message, and blames the line of this one.
#[cfg(any(feature = "ndarray", feature = "npy"))]
#[track_caller]
fn fails<T: std::fmt::Debug>(result: accel::Result<T>, kind: accel::ErrorKind, words: &str) {
    let (error, here) = (result.unwrap_err(), std::panic::Location::caller());
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    let blamed = error.location().map(|place| (place.file(), place.line()));
    assert_eq!(blamed, Some((here.file(), here.line())), "{error:?}");
}
