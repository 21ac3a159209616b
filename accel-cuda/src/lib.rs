//! The CUDA back end of accel. This is not a stable API: use `accel`.
//!
//! The executor of `accel-runtime` enters this crate through [`runtime::Gpu`], which implements its
//! `Device` trait.
//!
//! [`strategy`] chooses a variant of a kernel for the sizes of a launch, [`skeleton`] prints that
//! variant as CUDA C, [`nvrtc`] compiles that text, and [`runtime`] loads and launches the result
//! through the narrow trait in [`driver`]. Nothing is linked against CUDA: the driver and NVRTC are
//! found when a GPU is opened, and the [`libraries`] when they are first needed.

mod card;
pub mod driver;
pub mod libraries;
#[allow(unsafe_code)]
mod loader;
pub mod nvrtc;
mod open;
pub mod runtime;
mod search;
pub mod skeleton;
pub mod strategy;

pub use card::{choose, supported};
pub use open::{Request, devices, has_gpu, open};

/// The dialect of the [snippets](accel_ir::Snippet) that are written in CUDA C++.
pub const DIALECT: &str = "cuda";
