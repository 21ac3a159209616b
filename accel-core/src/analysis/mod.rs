//! Facts about programs, kept in side tables: extents, the form of indices, ranges, reads, what varies
//! with a loop, and lifetimes.

mod counters;
mod counting;
mod extents;
mod grain;
mod halos;
mod layout;
mod liveness;
mod operators;
mod poly;
mod ranges;
mod reads;
mod variance;
mod windows;

pub use counters::counter;
pub use counting::Counting;
pub use extents::{Extents, settle_extents};
pub use grain::Grain;
pub use layout::{Access, Layout, accesses};
pub use liveness::schedule;
pub use operators::{commutes, fieldwise};
pub use poly::{Atom, Forms, Poly, Term};
pub use ranges::is_in_bounds;
pub use reads::{Reach, Read, Stride, reads};
pub use variance::Variance;
pub use windows::{Windows, hull};
