//! What all file formats share: errors that name the file, and replacing a file atomically.

mod descriptor;
mod origin;
mod replace;
mod temporary;

#[cfg(feature = "npy")]
pub(super) use origin::OwnedOrigin;
pub use origin::{Origin, open};
pub use replace::replace;
#[cfg(feature = "npy")]
pub(super) use replace::{Replacement, Target};
