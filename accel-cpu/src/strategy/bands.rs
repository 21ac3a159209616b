//! Runs the parts of a joint pass band by band, so that what passes between them stays in the
//! cache.

use accel_core::ir::Sizes;
use accel_core::plan::{Operand, Pass};

use super::{Class, Schedule, Tuning, read_mask};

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
    pub fn is_passing(joint: &Pass, operand: &Operand) -> bool {
        joint.operands().all(|own| own.array != operand.array)
    }

    /// The bytes of one row of a column.
    pub fn row_bytes(sizes: &Sizes, operand: &Operand) -> u64 {
        sizes.count(&operand.shape[1..]).saturating_mul(operand.ty.bytes() as u64)
    }
}

impl Tuning {
    /// The bands of a joint pass, if it can have any. They change no result.
    pub(crate) fn bands(&self, joint: &Pass, sizes: &Sizes) -> Option<Bands> {
        let points = sizes.count(&joint.space());
        let halos = joint.layout().halos.as_ref().filter(|_| points >= self.large)?;
        let writes = joint.parts.iter().flat_map(|part| &part.writes);
        let held = writes.filter(|write| Bands::is_passing(joint, write));
        let held = held.fold(0u64, |all, write| all.saturating_add(Bands::row_bytes(sizes, write)));
        let rows = sizes[joint.outer[0]] as u64;
        let overlap = halos.iter().map(|[before, after]| before + after).max()?;
        let height =
            (self.band_bytes / held.max(points / rows * 4)).max(OVERLAP_SHARE * overlap).max(1);

        let is_by_rows = |part: &Pass| {
            let schedule = self.classify(part, sizes).schedule;
            matches!(schedule, Schedule::Points | Schedule::Fold) && !part.layout().may_tear
        };
        let fits = held.saturating_mul(height + overlap) <= LEEWAY * self.band_bytes;
        (fits && joint.parts.iter().all(is_by_rows))
            .then_some(Bands { height, count: rows.div_ceil(height) })
    }

    /// The class of a part that runs in bands.
    pub(crate) fn classify_part(&self, joint: &Pass, part: &Pass, sizes: &Sizes) -> Class {
        let class = self.classify(part, sizes);
        let is_last = joint.parts.last().is_some_and(|last| last.slot == part.slot);
        // The memory would idle while the part with the most arithmetic works within the cache.
        let asker = |read: &Operand| {
            let reads = |part: &&Pass| part.reads.iter().any(|own| own.array == read.array);
            joint.parts.iter().filter(reads).max_by_key(|part| part.instructions())
        };
        let asked = read_mask(part, |read| {
            !Bands::is_passing(joint, read) && asker(read).is_some_and(|own| own.slot == part.slot)
        });
        Class { streams: class.streams && is_last, far_reads: class.far_reads & asked, ..class }
    }
}
