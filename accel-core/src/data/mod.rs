//! Data in and out: the arrays of `ndarray`, and NumPy's `.npy` files.
//!
//! It is here, not in the facade, so that the conversions can be methods of
//! [`Array`](crate::lang::Array).

mod fortran;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "npy")]
mod npy;

#[cfg(feature = "npy")]
pub use npy::{NpyHeader, ToNpy};
