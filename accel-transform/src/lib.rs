//! Transformations that rewrite a whole program before it is optimised. This is not a stable API:
//! use `accel`.

pub mod arithmetic;
mod dependence;
pub mod derivative;
mod flatten;
mod origins;
mod streaming;

pub use self::flatten::{Flattened, flatten, hoist_from_gated_loops, is_nested};
pub use self::streaming::stream_tables;
