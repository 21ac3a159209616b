//! Exchanges data with the arrays of `ndarray` and with NumPy's `.npy` files.
//!
//! This module is in `accel-core`, and not in `accel`, so that the conversions can be inherent
//! methods of [`Array`](crate::lang::Array).

#[cfg(feature = "files")]
#[cfg_attr(not(feature = "npy"), allow(dead_code))]
pub mod file;
#[cfg(any(feature = "ndarray", feature = "npy"))]
mod fortran;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "npy")]
mod npy;

#[cfg(feature = "npy")]
pub use npy::{NpyHeader, ToNpy};
