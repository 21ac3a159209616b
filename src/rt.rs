//! Provides the run-time support for the code that `exp!` and `#[function]` generate.
//!
//! Everything here runs while a closure is traced, and is reached through `accel::__rt`.

mod dispatch;
mod flow;
mod pattern;
mod steps;
mod value;

pub use std::convert::identity;

pub use accel_ir::Type;
pub use accel_trace::Handles;
pub use dispatch::{Operands, Probe, cloned, fit};
pub use flow::{Flow, Jumps};
pub use pattern::{all, any};
pub use steps::Steps;
pub use value::blank;

/// The trait methods that apply where no inherent method does. A rewritten body imports them.
pub mod fallbacks {
    pub use super::dispatch::{
        CompareOnHost as _, CompareWithRight as _, FitByLifting as _, HostBound as _, OnHost as _,
    };
    pub use super::pattern::{MatchConstant as _, MatchStruct as _};
}
