//! This module describes native implementations of array functions: library calls, and code that
//! the user wrote outside the language. Each comes with a fallback in the program, which a back end
//! runs if it cannot run the native implementation.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::Product;

/// A native implementation that may replace the fallback block of a
/// [`Flow::Foreign`](super::Flow::Foreign).
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Native {
    /// A function that a back end may find in a library.
    Library(Library),
    /// A matrix product that a back end may give to a library.
    Product(Box<Product>),
    /// Two vectors, one after the other. The executor joins them without a copy.
    Append,
    /// An implementation that the user supplied.
    Custom(Custom),
}

/// The functions that a library may provide. Each argument, and the result, is a single column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Library {
    /// From `[.., m, k]` and `[.., k, n]` to `[.., m, n]`. No back end sees this function, since
    /// the optimiser turns it into a [`Native::Product`].
    Matmul,
    /// The discrete Fourier transform of complex numbers, not scaled in either direction.
    Fft {
        /// How many trailing axes are transformed.
        axes: usize,
        /// Whether the exponent is positive.
        is_inverse: bool,
    },
}

/// The user's implementation of an array function.
#[derive(Clone)]
pub struct Custom {
    /// The name in plans and profiles. It never appears in generated code.
    pub name: Arc<str>,
    /// Two implementations have equal identities only if their `code` behaves the same.
    pub identity: Vec<usize>,
    /// The runtime's `CustomCode`, which works on arrays that this crate does not know.
    pub code: Arc<dyn Any + Send + Sync>,
}

impl PartialEq for Custom {
    fn eq(&self, other: &Custom) -> bool {
        (&self.name, &self.identity) == (&other.name, &other.identity)
    }
}

impl Eq for Custom {}

/// Leaves out the identity, whose addresses differ between the processes of a job.
impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

impl fmt::Display for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Native::Append => f.write_str("append in place"),
            Native::Library(Library::Matmul) => f.write_str("native matmul"),
            Native::Library(Library::Fft { .. }) => f.write_str("native fft"),
            Native::Product(product) => write!(f, "native {product}"),
            Native::Custom(custom) => write!(f, "native {custom:?}"),
        }
    }
}

/// No sum in a Fourier transform overflows if the input could be doubled this many times without
/// overflowing. The sums grow by at most the product of the length and the padded length.
pub const FFT_HEADROOM: i32 = 68;
