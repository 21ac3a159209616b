//! This module describes a matrix product in the terms of BLAS: operands that are strided views of
//! stored columns, and an epilogue that scales the product, adds to it and clamps it.
//!
//! The optimiser derives such a description from each traced `matmul`. Offsets and strides are
//! polynomials of sizes, which the executor evaluates at each call.

use std::fmt;

use crate::poly::{Atom, Poly};
use crate::{Shape, SizeId, Type};

/// A batch of matrix products, `max(alpha * a * b + beta * addend, 0)`, whose result is stored in
/// row-major order.
///
/// The arguments of its call are the columns of `a`, of `b` and of the addend, and then the
/// factors that are [arguments](Scalar::Argument).
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Product {
    /// The type of all elements.
    pub ty: Type,
    /// The extents of the batch, and then `m`, `n` and `k`.
    pub space: Shape,
    /// Where the elements of `a` and `b` lie in their columns.
    pub operands: [Strided; 2],
    /// What is done to each sum before it is stored.
    pub epilogue: Epilogue,
    /// Whether the product is inside a loop over arrays, which a library's call would tie to the
    /// host.
    pub is_repeated: bool,
}

/// The position of an element in its column, as an affine function of a point of
/// [`Product::space`]. All atoms are sizes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Strided {
    /// The position at the first point.
    pub offset: Poly,
    /// How much the position grows with a step along each axis.
    pub strides: Vec<Poly>,
}

/// The element-wise work that follows a [`Product`]. The default does nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Epilogue {
    /// Scales the product.
    pub alpha: Option<Factor>,
    /// Is added to the scaled product. A bias has a stride along `n` only.
    pub addend: Option<Strided>,
    /// Scales the addend.
    pub beta: Option<Factor>,
    /// Whether negative results and NaNs become zero, as with [`Binary::Max`](crate::Binary::Max).
    pub has_relu: bool,
}

/// A real number that multiplies or divides every element.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Factor {
    /// The number.
    pub scalar: Scalar,
    /// Whether the number is a divisor.
    pub divides: bool,
}

/// Where the number of a [`Factor`] comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// The bits of an `f64`.
    Constant(u64),
    /// The call's next argument, which has rank 0.
    Argument,
}

impl Product {
    /// The sizes that the description uses, perhaps with repeats.
    pub fn sizes(&self) -> Vec<SizeId> {
        let views = self.operands.iter().chain(&self.epilogue.addend);
        let polys = views.flat_map(|view| view.strides.iter().chain([&view.offset]));
        let size = |atom| if let Atom::Size(size) = atom { Some(size) } else { None };
        polys.flat_map(Poly::atoms).filter_map(size).chain(self.space.iter().copied()).collect()
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Epilogue { alpha, addend, has_relu, .. } = &self.epilogue;
        f.write_str("matmul")?;
        [(alpha.is_some(), "scale"), (addend.is_some(), "add"), (*has_relu, "relu")]
            .into_iter()
            .filter(|(is_present, _)| *is_present)
            .try_for_each(|(_, step)| write!(f, ", {step}"))
    }
}
