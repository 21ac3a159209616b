//! Runs the parts of a joint pass band by band, so that what passes between them stays in the
//! cache.

use accel_ir::Sizes;
use accel_opt::kernel::{Kernel, Operand};

use super::{Schedule, Tuning, Variant, read_mask};

/// A band is at least this many times as high as the rows that its neighbours compute too.
const OVERLAP_SHARE: u64 = 4;
/// A thread's bands take no more than this many times the bytes that they should.
const LEEWAY: u64 = 256;

/// How a joint pass is cut along its first axis.
#[derive(Debug, Clone, Copy)]
pub struct Bands {
    /// The rows of each.
    pub height: u64,
    pub count: u64,
}

impl Bands {
    /// Whether a column is only held band by band.
    pub fn is_passing(fusion: &Kernel, operand: &Operand) -> bool {
        fusion.operands().all(|own| own.array != operand.array)
    }

    /// The bytes of one row of a column.
    pub fn row_bytes(sizes: &Sizes, operand: &Operand) -> u64 {
        sizes.count(&operand.shape[1..]).saturating_mul(operand.ty.bytes() as u64)
    }
}

impl Tuning {
    /// The bands of a joint pass, if it can have any. They change no result.
    pub(crate) fn bands(&self, fusion: &Kernel, sizes: &Sizes) -> Option<Bands> {
        let points = sizes.count(&fusion.space());
        let halos = fusion.layout().halos.as_ref().filter(|_| points >= self.large)?;
        let writes = fusion.unfused.iter().flat_map(|part| &part.writes);
        let held = writes.filter(|write| Bands::is_passing(fusion, write));
        let held = held.fold(0u64, |all, write| all.saturating_add(Bands::row_bytes(sizes, write)));
        let rows = sizes[fusion.outer[0]] as u64;
        let overlap = halos.iter().map(|[before, after]| before + after).max()?;
        let height = (self.overlapped_tile_bytes / held.max(points / rows * 4))
            .max(OVERLAP_SHARE * overlap)
            .max(1);

        let is_by_rows = |part: &Kernel| {
            let schedule = self.choose_variant(part, sizes).schedule;
            matches!(schedule, Schedule::Points | Schedule::Fold) && !part.layout().may_tear
        };
        let fits = held.saturating_mul(height + overlap) <= LEEWAY * self.overlapped_tile_bytes;
        (fits && fusion.unfused.iter().all(is_by_rows))
            .then_some(Bands { height, count: rows.div_ceil(height) })
    }

    /// The class of a part that runs in bands.
    pub(crate) fn choose_unfused_variant(
        &self,
        fusion: &Kernel,
        part: &Kernel,
        sizes: &Sizes,
    ) -> Variant {
        let variant = self.choose_variant(part, sizes);
        let is_last = fusion.unfused.last().is_some_and(|last| last.slot == part.slot);
        // The memory would idle while the part with the most arithmetic works within the cache.
        let asker = |read: &Operand| {
            let reads = |part: &&Kernel| part.reads.iter().any(|own| own.array == read.array);
            fusion.unfused.iter().filter(reads).max_by_key(|part| part.instructions())
        };
        let asked = read_mask(part, |read| {
            !Bands::is_passing(fusion, read) && asker(read).is_some_and(|own| own.slot == part.slot)
        });
        Variant {
            streams: variant.streams && is_last,
            far_reads: variant.far_reads & asked,
            ..variant
        }
    }
}
