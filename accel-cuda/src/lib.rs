//! The CUDA back end of accel. This is no stable API: use `accel`.
//!
//! [`strategy`] chooses a schedule for a pass, [`skeleton`] prints its kernel, [`nvrtc`] compiles
//! that, and [`runtime`] links and launches it through the narrow trait in [`driver`]. Nothing is
//! linked against CUDA: the driver and NVRTC are found when a GPU is opened.

pub mod driver;
pub mod nvrtc;
mod open;
pub mod runtime;
pub mod skeleton;
pub mod strategy;

pub use open::{Request, devices, has_gpu, open};
