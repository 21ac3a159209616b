//! Holds programs after the algorithms of PolyBench, NPBench and Rodinia. Each was written before
//! its plan was looked at, to test whether the compiler's rules carry over to new programs.

mod algebra;
mod grids;
mod signals;

pub use algebra::*;
pub use grids::*;
pub use signals::*;
