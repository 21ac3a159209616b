//! Scalar code: the operators and methods of [`Exp`](super::Exp), and scalar control flow.
//!
//! Methods have the names and the meanings of Rust's own. The IR has few operations, so most
//! methods are compositions of them. `docs/scalars.md` lists them all.

pub(super) mod assertion;
mod bits;
mod compare;
#[cfg(feature = "complex")]
mod complex;
mod control;
mod division;
mod encoding;
mod float;
mod integer;
mod local;
mod operators;
mod option;
mod overflow;
mod powers;
mod shared;

pub use assertion::ensure;
#[cfg(feature = "complex")]
pub use complex::complex;
pub use control::{cond, for_, lift, lit, select, while_};
pub use local::Local;
pub(super) use operators::{apply, made_by};
pub use option::{none, some};

pub use super::prim::Inexact;

/// Writes a method's doc example, which asserts that `$call` on `$input` gives `$output`.
macro_rules! example {
    ($input:expr, $call:expr, $output:expr) => {
        concat!(
            "\n\n```\n# use accel::*;\nassert_eq!(run(unit(lift(",
            stringify!($input),
            ").",
            $call,
            "))?.item()?, ",
            stringify!($output),
            ");\n# Ok::<(), Error>(())\n```"
        )
    };
}
use example;
