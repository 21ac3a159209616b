//! This module finds the size that counts the steps of a kernel's scalar code.
//!
//! It is the end of a sequential loop, or decides which steps of an unrolled one take effect. If it
//! is small, a variant that is compiled for its value has straight-line code.

use accel_ir::induction::counter;
use accel_ir::{Binary, Op, SizeId, Stmt};
use rustc_hash::FxHashMap;

use super::Kernel;

/// A size that is compared with this many constants guards the steps of an unrolled loop.
const MIN_COMPARISONS: usize = 4;

/// See [`Layout::trip_count`](super::Layout::trip_count).
pub(super) fn trip_count(kernel: &Kernel) -> Option<SizeId> {
    let (values, space) = (&kernel.code.values, kernel.space());
    let (mut found, mut comparisons) = (None, FxHashMap::<SizeId, usize>::default());
    kernel.code.body.each_hot_stmt(values, &mut |stmt| {
        let size = match stmt {
            Stmt::While(repeat) => counter(repeat, values).map(|(_, end)| end),
            Stmt::Let(value)
                if values[*value].op == Op::Binary(Binary::Lt)
                    && let [Op::Const(_), Op::Size(size)] =
                        [0, 1].map(|k| values[values[*value].args[k]].op) =>
            {
                let count = comparisons.entry(size).or_default();
                *count += 1;
                (*count >= MIN_COMPARISONS).then_some(size)
            }
            _ => None,
        };
        found = found.or(size.filter(|size| !space.contains(size)));
    });
    found.filter(|_| kernel.nesting.is_none())
}
