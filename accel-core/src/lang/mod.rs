//! The typed language: arrays, scalar expressions and their operations. Every public item here is
//! re-exported by `accel`, or used by that crate or its macros.
//!
//! Traits are sealed by their hidden items, whose names begin with `__` and whose signatures hold
//! types that `accel` does not export for use.

mod acc;
pub mod array;
mod arrays;
mod dim;
mod elt;
mod exp;
pub mod foreign;
mod function;
mod host_array;
mod index;
mod mistakes;
mod prim;
mod random;
pub mod scalar;
mod size;
mod slices;
mod variants;

pub use acc::{Acc, IntoAcc};
pub use arrays::{Arrays, Files, HostOf, Source, Views, copy, views};
pub use dim::{
    Broadcast, CanGrow, Dim, Dim0, Dim1, Dim2, Dim3, Dim4, Dim5, Dim6, Extents, HasAxis,
};
pub use elt::{Elt, ExpOf, IntoExp, Lift, Parts, Structure};
pub use exp::Exp;
pub use function::{ArrayFn, Input, Later, Now, Param, Timing, Traced, Tracing};
pub use host_array::{Array, Matrix, RowReader, RowWriter, Scalar, Vector, from_raw, raw};
pub use index::{AnyInt, IntoIndex, IntoShape, IntoTarget, Offset};
pub use prim::{Bits, Float, Int, Num, Ordered, Prim};
pub use random::Random;
pub use scalar::assertion::Draft;
pub use size::{IntoSize, Size, SizeRange};
pub use slices::{Sliceable, Stackable};
pub use variants::{Enum, Variant, list_variants, push_absent, skip_absent};
