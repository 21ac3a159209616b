//! From the user's closures to a [`Program`](accel_ir::Program), with sharing kept.
//!
//! Array computations are a `graph` of shared nodes that belongs to no thread. Scalar operations are
//! entries in a per-thread `arena`; when a closure returns, `extract` turns what it yields into
//! self-contained code for a node. `lower` then walks the graph once. Nothing here fails or panics
//! while a program is being built: a mistake becomes a poisoned node, which `lower` reports.

mod arena;
pub mod complex;
mod control;
mod extract;
mod function;
mod graph;
mod half;
mod limit;
pub mod local;
mod lower;
mod recipe;
pub mod scalar;
mod scopes;
mod soft;
mod zeros;

pub use arena::{Handle, Handles, count_run};
pub use control::{Head, control};
pub use function::Function;
pub use graph::{Ref, View};
pub use lower::{Lowered, lower};
pub use recipe::Recipe;
