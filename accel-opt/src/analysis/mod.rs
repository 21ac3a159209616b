//! Facts about programs, kept in side tables: extents, ranges, reads and loop invariance.

mod counting;
mod extents;
mod invariance;
mod operators;
mod ranges;
mod reads;
mod work;

pub use counting::Counting;
pub use extents::{Extents, settle_extents};
pub use invariance::LoopInvariance;
pub use operators::{commutes, fieldwise};
pub use ranges::is_in_bounds;
pub(crate) use reads::survey;
pub use reads::{Reach, Read, Stride, reads};
pub(crate) use work::{own_work, work_of};
