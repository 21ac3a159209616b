//! Represents arrays without their Rust types, as a shape and one shared [`Column`] for each
//! primitive field.
//!
//! A column may have copies on the host and on several devices, or be stored in pieces or in a
//! file. Back ends supply device memory through the [`Buffer`] trait.

mod backing;
mod column;
mod host;
mod host_pool;
mod items;
#[allow(unsafe_code)]
mod pages;
mod residents;

pub use backing::{Backing, CopyRange, Piece, Store};
pub use column::{Buffer, Column, Pin, Place};
pub use host::{Host, HostBuilder, Primitive, Span, try_with_capacity, zeroed};
pub use host_pool::HostPool;
pub use items::Items;
pub use residents::Residents;
use smallvec::SmallVec;

/// An array of any element type and rank.
#[derive(Debug, Clone)]
pub struct RawArray {
    /// The extents. Their product, leaving out zeros, fits an `i64`.
    pub shape: SmallVec<[usize; 4]>,
    /// One column for each primitive field of the element.
    pub columns: SmallVec<[Column; 2]>,
}

impl RawArray {
    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }
}
