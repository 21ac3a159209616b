//! The schedules of a scatter.

use accel_core::ir::{Binary, Type};

use super::{Schedule, Tuning, WARP, struct_bytes};

/// A block has bins of its own only if it brings this many points for each.
const POINTS_PER_BIN: u64 = 8;

/// Whether the hardware has an atomic instruction that means exactly this operation.
fn is_atomic(op: Binary, ty: Type) -> bool {
    use Binary::*;
    match ty {
        Type::I32 | Type::U32 | Type::I64 | Type::U64 => {
            matches!(op, Add | Min | Max | And | Or | Xor)
        }
        Type::F32 | Type::F64 => op == Add,
        _ => false,
    }
}

impl Tuning {
    pub(super) fn scatter(
        &self,
        element: &[Type],
        fieldwise: Option<&[Binary]>,
        points: u64,
        bins: u64,
    ) -> Schedule {
        let bytes = struct_bytes(element);
        if !fieldwise.is_some_and(|ops| ops.iter().zip(element).all(|(&op, &ty)| is_atomic(op, ty)))
        {
            let slots = self.shared_bytes / (self.threads / WARP) as usize / (8 + bytes);
            return Schedule::Caches(1 << slots.max(1).ilog2());
        }
        let room = self.shared_bytes / bytes;
        match (1..=room as u64).contains(&bins) && points / POINTS_PER_BIN >= bins {
            true => Schedule::Bins(room as u32),
            false => Schedule::Atomics,
        }
    }

    /// The blocks of a scatter, which take turns at its tiles.
    pub fn scatter_blocks(&self, schedule: Schedule, width: usize, points: u64, bins: u64) -> u64 {
        let round = u64::from(self.threads) * width as u64;
        // What a block keeps of its own must be committed, and all blocks may want the same places.
        let least = match schedule {
            Schedule::Bins(_) => round.max(POINTS_PER_BIN * bins),
            Schedule::Caches(_) => round * self.rounds,
            _ => round,
        };
        points.div_ceil(least).min(self.busy_blocks)
    }
}
