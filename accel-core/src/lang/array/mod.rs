//! The array operations that users call.
//!
//! The IR has only a few primitives: generate, fold, scan, scatter, sort and control flow. Every
//! other operation is library code here, built from those. An operation never fails: on a mistake
//! it returns a poisoned array, whose error `run` reports. `#[also_method]` declares each function
//! as a method of `Acc` too.

mod accumulator;
mod axes;
mod by_axis;
mod control;
mod create;
mod derivative;
mod extremes;
mod filter;
mod fold;
#[cfg(feature = "complex")]
mod fourier;
mod group;
mod join;
mod linear;
mod map;
mod nest;
mod operators;
mod order;
mod permute;
mod pieces;
mod primitive;
mod reindex;
mod rolling;
mod scan;
mod search;
mod segmented;
mod segments;
mod selection;
mod sort;
mod stencil;
mod variance;
mod zip;

pub use axes::*;
pub use by_axis::*;
pub(super) use control::parameters;
pub use control::*;
pub use create::*;
pub use derivative::*;
pub use extremes::*;
pub use filter::*;
pub use fold::*;
#[cfg(feature = "complex")]
pub use fourier::*;
pub use group::*;
pub use join::*;
pub use linear::*;
pub use map::*;
pub use nest::*;
pub use operators::Operand;
pub(super) use operators::{combine, transform};
pub use order::SortKey;
pub use permute::*;
pub use reindex::*;
pub use rolling::*;
pub use scan::*;
pub use search::*;
pub use segmented::*;
pub use segments::Segments;
pub use selection::*;
pub use sort::*;
pub use stencil::*;
pub use variance::*;
pub use zip::*;
