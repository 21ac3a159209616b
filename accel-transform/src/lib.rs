//! Transformations that rewrite a whole program before it is optimised. This is not a stable API:
//! use `accel`.

mod flatten;

pub use flatten::{Flattened, flatten, is_nested};
