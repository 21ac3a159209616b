//! How the rows of a fold lie in memory.

use super::Stride;
use crate::plan::Pass;

/// Along which axis adjacent lanes of a fold over rows should lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Grain {
    /// Each row lies together in memory.
    Inner,
    /// The rows lie side by side in memory.
    Outer,
    /// No access moves with both, so all rows read the same.
    Shared,
}

/// The grain of a pass with an inner loop.
pub fn grain(pass: &Pass) -> Grain {
    let (outer, mut balance, mut is_shared) = (pass.outer.len(), 0, true);
    for access in &pass.layout().accesses {
        let Some(&[.., across, along]) = access.strides.get(..=outer) else { return Grain::Inner };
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
        _ if is_shared => Grain::Shared,
        1.. => Grain::Outer,
        _ => Grain::Inner,
    }
}
