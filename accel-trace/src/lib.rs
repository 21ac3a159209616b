//! The tracer: records what the user's closures do, and lowers that to a
//! [`Program`](accel_ir::Program). A value that the user's code uses twice is computed once.
//!
//! Array operations form a `graph` of shared nodes that belongs to no thread. Scalar operations are
//! entries in a per-thread `arena`. When a closure returns, `builder` extracts the entries that its
//! results need into self-contained code for a node. `lower` then walks the graph once to write the
//! program.
//!
//! Nothing here fails or panics while a program is being built. A mistake becomes a poison node,
//! which `lower` reports.

mod arena;
mod builder;
mod callers;
mod control;
pub mod derivative;
pub mod effects;
mod function;
mod graph;
mod lower;
mod negative_zero;
mod nested;
pub mod scalar;
mod scopes;
mod stack;

pub use arena::{Handle, Handles, count_run};
pub use builder::OpBuilder;
pub use callers::Callers;
pub use control::{ControlKind, control};
pub use function::Function;
pub use graph::{Ref, View};
pub use lower::{Lowered, lower};
pub use scalar::{complex, local};
pub use stack::stack;
