//! Provides the run-time support for the code that `exp!` and `#[function]` generate.
//!
//! Everything here runs while a closure is traced, and is reached through `accel::__rt`.

mod dispatch;
mod flow;
mod message;
mod pattern;
mod steps;
mod subscript;
mod value;

pub use std::convert::identity;

pub use accel_core::lang::Draft;
pub use accel_ir::Type;
pub use accel_trace::Handles;
pub use dispatch::{Operands, Probe, cloned, fit};
pub use flow::{Flow, Jumps};
pub use message::Argument;
pub use pattern::{all, any};
pub use steps::Steps;
pub use subscript::Subscript;
pub use value::{Returned, blank};

/// The trait methods that apply where no inherent method does. A rewritten body imports them.
pub mod fallbacks {
    pub use super::dispatch::{
        CompareOnHost as _, CompareWithRight as _, FitByLifting as _, HostBound as _, OnHost as _,
    };
    pub use super::message::{ShowFromDevice as _, ShowOnHost as _};
    pub use super::pattern::{MatchConstant as _, MatchStruct as _};
    pub use super::subscript::{AssignOnHost as _, IndexOnHost as _};
    pub use super::value::ReturnOnHost as _;
}
