//! Scalar code: the operators and methods of [`Exp`](super::Exp), and control flow.

mod compare;
mod control;
mod float;
mod local;
mod operators;
mod option;

pub use control::{cond, for_, lift, lit, select, while_};
pub use local::Local;
pub(super) use operators::apply;
pub use option::{none, some};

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
