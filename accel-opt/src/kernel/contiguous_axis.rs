//! How the rows of a fold lie in memory.

use super::Access;
use crate::analysis::Stride;

/// Along which axis adjacent lanes of a fold over rows should lie.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ContiguousAxis {
    /// Each row lies together in memory.
    #[default]
    Inner,
    /// The rows lie side by side in memory.
    Outer,
    /// No access moves with both, so all rows read the same.
    Shared,
}

/// The grain of the accesses of a pass that has `outer` axes around an inner loop.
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
