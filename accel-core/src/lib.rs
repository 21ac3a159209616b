//! Everything in accel that is true of every back end. This is no stable API: use `accel`.
//!
//! A program passes through the modules in this order:
//!
//! ```text
//! lang --trace--> ir::Program --simplify--> Program --plan--> Plan --tile, c--> kernel text
//!                      |                                       |
//!                 interpreter                                 exec
//! ```

pub mod analysis;
pub mod array;
pub mod c;
pub mod cache;
#[cfg(any(feature = "ndarray", feature = "npy"))]
pub mod data;
pub mod error;
pub mod exec;
pub mod ir;
pub mod lang;
pub mod limits;
pub mod parallel;
pub mod plan;
pub mod settings;
pub mod simplify;
pub mod split;
pub mod text;
pub mod tile;
pub mod trace;
