//! Transformations that rewrite a whole program before it is optimised. This is not a stable API:
//! use `accel`.

mod flatten;
mod streaming;

pub use flatten::{Flattened, flatten, is_nested};

pub use self::streaming::stream_tables;
