//! These analyses compute facts about programs and scalar code, and keep them in side tables: equal
//! sizes, index ranges, access patterns, properties of operators, costs and loop invariance.

mod collisions;
pub mod compile_cost;
mod counting;
mod dependence;
mod extents;
mod invariance;
mod operators;
mod ranges;
mod reads;
mod work;

pub(crate) use collisions::colliding_axes;
pub use counting::Counting;
pub use dependence::Dependents;
pub use extents::{Extents, analyse_extents};
pub use invariance::LoopInvariance;
pub use operators::{commutes, fieldwise};
pub use ranges::is_in_bounds;
pub use reads::{Reach, Read, Stride, reads};
pub(crate) use reads::{find_accesses, position};
pub(crate) use work::{region_cost, statement_cost};
