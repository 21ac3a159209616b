//! Facts about programs, kept in side tables: extents, the form of indices, ranges, reads, what varies
//! with a loop, and lifetimes.

mod extents;
mod fieldwise;
mod liveness;
mod poly;
mod ranges;
mod reads;
mod variance;

pub use extents::{Extents, settle_extents};
pub use fieldwise::fieldwise;
pub use liveness::schedule;
pub use poly::{Atom, Forms, Poly, Term};
pub use ranges::is_in_bounds;
pub use reads::{Reach, Read, Stride, reads};
pub use variance::Variance;
