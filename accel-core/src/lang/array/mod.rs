//! The array operations, as library code over the few primitives of the IR.

mod create;
mod fold;
mod map;
mod operators;
mod reindex;
mod zip;

pub use create::{fill, generate, iota, unit, use_};
pub use fold::{fold, fold_all, fold1, fold1_all, sum, sum_all};
pub use map::{compute, imap, map};
pub use operators::Operand;
pub(super) use operators::{combine, transform};
pub use reindex::{backpermute, flatten, index_axis, replicate, reshape, slice, transpose};
pub use zip::*;
