//! Scalar code: the operators and methods of [`Exp`](super::Exp), and control flow.

mod compare;
mod control;
mod float;
mod operators;

pub use control::{cond, lift, lit, select};
pub(super) use operators::apply;

/// The example of a method: `$call` applied to `$input` gives `$output`.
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
