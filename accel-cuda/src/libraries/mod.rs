//! Finds and calls cuBLAS, cuBLASLt and cuFFT, which are optional and loaded at run time.
//!
//! As with the [driver](crate::driver), the caller must ensure that a context is current, and that
//! each address points to live memory of the right length.

#[allow(unsafe_code)]
mod blas;
#[allow(unsafe_code)]
mod blas_lt;
#[allow(unsafe_code)]
mod fft;
mod gemm;

use std::ffi::c_int;
use std::path::Path;

use accel_ir::error::{ErrorKind, Result, error};
use accel_runtime::settings::Libraries;
pub use blas::Blas;
pub(crate) use blas::BlasHandle;
pub use fft::Fft;
pub(crate) use fft::{FftPlan, Transform};
pub(crate) use gemm::Calls;

use crate::search::{self, LibrarySpec};

/// Where to look for the libraries.
#[derive(Debug, Clone, Default)]
pub struct Search {
    /// What the user chose.
    pub places: Libraries,
    /// The newest major version of CUDA that the driver and the card can run.
    pub newest_major: u32,
}

impl Search {
    /// Looks nowhere.
    pub const OFF: Search = Search { places: Libraries::Off, newest_major: 0 };

    /// Finds a library, given its `names` for CUDA 13 and 12. Returns `None` if libraries are
    /// turned off.
    fn find<T>(
        &self,
        title: &str,
        names: [&str; 2],
        open: impl FnMut(&Path) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let chosen = match &self.places {
            Libraries::Anywhere => None,
            Libraries::In(folder) if folder.is_dir() => Some(&**folder),
            Libraries::In(other) => {
                let message = format!("no usable {title}, as {} is not a folder", other.display());
                return Err(error(ErrorKind::Unavailable, message));
            }
            Libraries::Off => return Ok(None),
        };
        let (is_old, wheel) = (self.newest_major <= 12, title.to_lowercase());
        let spec = LibrarySpec { title, names: &names[is_old.into()..], wheel: &wheel };
        search::find(spec, chosen, open).map(Some).map_err(|tried| {
            let message = format!(
                "no usable {title}. Tried:{tried}\nTo mend this, install the CUDA toolkit, or run `pip \
                 install nvidia-{wheel}{}` in an active virtual environment, or set ACCEL_LIBRARIES to \
                 its folder. With ACCEL_LIBRARIES=off, it is not looked for.",
                if is_old { "-cu12" } else { "" }
            );
            error(ErrorKind::Unavailable, message)
        })
    }
}

/// A library's result, or its reason for declining the work, in which case the fallback must run.
pub(crate) type OrDeclined<T> = std::result::Result<T, String>;

/// What a status other than success means.
#[derive(Debug, Clone, Copy)]
enum StatusKind {
    /// Memory is short. The libraries also report this as a failure to initialise, or as an
    /// internal error.
    OutOfMemory,
    /// The library has no code for these arguments or this GPU, or lacks what it needs to generate
    /// that code.
    Declined,
    Fault,
}

/// The statuses of one library, each with its name.
struct Statuses(&'static [(c_int, &'static str, StatusKind)]);

impl Statuses {
    /// Makes the named calls in order, and stops at the first that fails.
    fn check(&self, calls: &mut [(&str, &mut dyn FnMut() -> c_int)]) -> Result<OrDeclined<()>> {
        let mut statuses = calls.iter_mut().map(|(function, call)| (*function, call()));
        let Some((function, status)) = statuses.find(|(_, status)| *status != 0) else {
            return Ok(Ok(()));
        };
        let known = self.0.iter().find(|(number, ..)| *number == status);
        let (_, name, meaning) =
            known.copied().unwrap_or((status, "an unknown status", StatusKind::Fault));
        let what = format!("{function} failed with {name} ({status})");
        match meaning {
            StatusKind::OutOfMemory => Err(error(ErrorKind::OutOfMemory, what)),
            StatusKind::Declined => Ok(Err(what)),
            StatusKind::Fault => Err(error(ErrorKind::Device, what)),
        }
    }
}
