//! This module finds along which axis the input of a fold over rows is contiguous in memory.

use super::Access;
use crate::analysis::Stride;

/// The axis that adjacent threads or lanes of a fold should follow, so that their accesses
/// coalesce.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ContiguousAxis {
    /// The elements of each row are adjacent in memory.
    #[default]
    Inner,
    /// The corresponding elements of adjacent rows are adjacent in memory.
    Outer,
    /// No access depends on both the row and the position within it, so all rows read the same
    /// elements.
    Shared,
}

/// The last of a scan's `outer` axes along which more of the bytes that it reads are contiguous
/// than along its steps.
pub(super) fn column_axis(outer: usize, accesses: &[Access]) -> Option<usize> {
    let moves = |access: &&Access| {
        !access.stores && access.strides[outer..].iter().any(|own| *own != Stride::Invariant)
    };
    let bytes = |axis: usize| -> usize {
        let along = |access: &&Access| access.strides.get(axis) == Some(&Stride::Contiguous);
        accesses.iter().filter(moves).filter(along).map(|access| access.bytes).sum()
    };
    (0..outer).rfind(|&axis| bytes(axis) > bytes(outer))
}

/// Chooses the axis along which more bytes are contiguous, for a kernel with `outer` axes around
/// its inner loop.
pub(super) fn contiguous_axis(outer: usize, accesses: &[Access]) -> ContiguousAxis {
    let (mut balance, mut is_shared) = (0, true);
    for access in accesses {
        let Some(&[.., across, along]) = access.strides.get(..=outer) else {
            return ContiguousAxis::Inner;
        };
        let is_still = access.strides[..outer].iter().all(|stride| *stride == Stride::Invariant);
        is_shared &= is_still || along == Stride::Invariant;
        balance += access.bytes as i64
            * match (across, along) {
                (Stride::Contiguous, Stride::Strided | Stride::Irregular) => 1,
                (Stride::Strided | Stride::Irregular, Stride::Contiguous) => -1,
                _ => 0,
            };
    }
    match balance {
        _ if is_shared => ContiguousAxis::Shared,
        1.. => ContiguousAxis::Outer,
        _ => ContiguousAxis::Inner,
    }
}
