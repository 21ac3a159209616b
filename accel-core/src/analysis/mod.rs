//! Facts about programs, kept in side tables: extents, the form of indices, ranges and reads.

mod extents;
mod poly;
mod ranges;
mod reads;

pub use extents::{Extents, settle_extents};
pub use poly::{Atom, Forms, Poly, Term};
pub use ranges::is_in_bounds;
pub use reads::{Reach, Read, Stride, reads};
