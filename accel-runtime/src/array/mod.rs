//! Arrays as values: a shape and shared columns, each of which may have copies in several places.

mod backing;
mod column;
mod host;
#[allow(unsafe_code)]
mod pages;
mod residents;
mod spares;

pub use backing::{Backing, Piece, Store, Stretch};
pub use column::{Buffer, Column, Pin, Place};
pub use host::{Draft, Host, Primitive, Span, room_for, zeroed};
pub use residents::Residents;
use smallvec::SmallVec;
pub use spares::Spares;

/// An array of any element type and rank.
#[derive(Debug, Clone)]
pub struct RawArray {
    /// Its extents. Their product, leaving out zeros, fits an `i64`.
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
