//! Defines the storage of a column on the host: accel's own `Vec`, or memory that the user lends.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::Pod;

/// The elements of a column on the host.
#[derive(Clone)]
pub enum Items<T> {
    /// In a vector, which accel may change.
    Owned(Vec<T>),
    /// The first so many elements of an owner. They are only ever read.
    Lent(Arc<dyn AsRef<[T]> + Send + Sync>, usize),
}

impl<T> Items<T> {
    /// The vector. The elements must not be lent.
    #[inline]
    pub(super) fn owned(&mut self) -> &mut Vec<T> {
        match self {
            Items::Owned(items) => items,
            Items::Lent(..) => unreachable!("lent memory is never written"),
        }
    }
}

/// The owner of some bytes.
pub(super) type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Bytes that are aligned for their elements.
struct Aligned(Bytes);

impl<T: Pod> AsRef<[T]> for Aligned {
    fn as_ref(&self) -> &[T] {
        bytemuck::cast_slice((*self.0).as_ref())
    }
}

impl<T: Pod> Items<T> {
    /// Borrows the elements in some bytes, unless those are misaligned.
    pub(super) fn in_bytes(owner: &Bytes) -> Option<Self> {
        let len = bytemuck::try_cast_slice::<u8, T>((**owner).as_ref()).ok()?.len();
        Some(Items::Lent(Arc::new(Aligned(owner.clone())), len))
    }
}

impl<T> From<Vec<T>> for Items<T> {
    fn from(items: Vec<T>) -> Self {
        Items::Owned(items)
    }
}

impl<T> Deref for Items<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Items::Owned(items) => items,
            Items::Lent(owner, len) => &(**owner).as_ref()[..*len],
        }
    }
}

impl<T> fmt::Debug for Items<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} items", self.len())
    }
}
