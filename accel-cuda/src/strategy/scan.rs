//! Chooses the schedule of a scan.
//!
//! A scan of one row that only counts selected points becomes stream compaction. Otherwise a short
//! row goes to one thread or to some lanes of a warp, and a long row to a single-pass scan. Rows
//! that are adjacent in memory get a [column scan](super::column_scan).

use accel_codegen::tile::{Run, ThreadMapping, VECTOR_BYTES};
use accel_ir::Type;
use accel_opt::analysis::{Counting, Stride};

use super::{Chooser, MAX_TILE_STATEMENTS, Schedule, Variant, WARP, power_within};

/// For a payload wider than this, compaction by ballot is faster than staging in shared memory.
const MAX_STAGED_BYTES: usize = 2;

/// The bytes of the registers that hold some values.
pub(super) fn registers(types: &[Type]) -> usize {
    types.iter().map(|ty| ty.bytes().max(4)).sum()
}

impl Chooser<'_> {
    pub(super) fn scan(&self, carried: &[Type]) -> Variant {
        if let Some(counting) = &self.layout.counting
            && self.kernel.outer.is_empty()
            && self.length > 0
        {
            let payload = Vec::from_iter(counting.carried.iter().flatten().copied());
            return self
                .staged_compaction(counting, &payload)
                .unwrap_or_else(|| self.ballot_compaction(&payload));
        }
        if let Some(variant) = self.column_scan() {
            return variant;
        }
        let is_specialised = self.is_large() && self.rows > 1;
        if let Some(variant) = self
            .short_rows(VECTOR_BYTES)
            .filter(|_| is_specialised && self.kernel.nesting.is_none())
        {
            return variant;
        }
        let held = registers(&self.kernel.element) + registers(carried);
        let width = self.width(VECTOR_BYTES, held);
        let iterations = power_within(self.points_in_registers(held) / width);
        match self.lanes_per_row(width) {
            Some(_) if is_specialised => {
                let mut variant = self.runs(self.row_scan(width, iterations), width);
                // Peeled tiles start anywhere in their row, so each access must test its alignment.
                variant.tiling.aligned &= !matches!(variant.schedule, Schedule::PeeledScan(_));
                variant
            }
            Some(lanes_per_row) => self.runs(lanes_per_row, width),
            None => {
                // A thread would cover few bytes if its elements are narrow or half of each is a
                // flag from a mask, and few elements if they are wide. In these cases it takes twice
                // as many as fit in its registers, and reads them again from the cache.
                let reads = self.kernel.reads.iter().filter(|read| !read.shape.is_empty());
                let loaded = |stride: Stride| {
                    let loads = self.layout.accesses.iter().filter(|own| !own.stores);
                    let alike = loads.filter(|own| own.strides.last() == Some(&stride));
                    alike.map(|own| own.bytes).sum::<usize>()
                };
                let is_flagged = self.kernel.element.len() > 1
                    && loaded(Stride::Irregular) > 0
                    && 2 * loaded(Stride::Contiguous) == held;
                let is_narrow = reads.map(|read| read.ty.bytes()).sum::<usize>() <= 2 || is_flagged;
                let times = if self.is_large() && (is_narrow || held > 8) { 2 } else { 1 };
                let schedule = Schedule::SinglePassScan {
                    iterations: times * iterations as u32,
                    in_registers: iterations as u32,
                };
                Variant { threads: self.scan_threads(held), ..self.runs(schedule, width) }
            }
        }
    }

    /// The points that a thread can hold, if each takes `held` bytes.
    pub(super) fn points_in_registers(&self, held: usize) -> usize {
        let by_code = 2 * MAX_TILE_STATEMENTS / self.kernel.size_bucket();
        let by_code = by_code / self.short_folds().unwrap_or(1).max(1) as usize;
        (self.tuning.register_bytes / held).min(by_code)
    }

    /// The threads of a scan's block. Larger blocks make fewer look-backs.
    fn scan_threads(&self, held: usize) -> u32 {
        self.tuning.threads * if self.is_large() && held <= 8 { 2 } else { 1 }
    }

    /// The schedule for a scan of many rows, if each lane can hold `iterations` tiles.
    fn row_scan(&self, width: usize, iterations: usize) -> Schedule {
        let tiles = self.length / width as u64;
        // An unaligned tile of narrow elements takes many stores. Peeling aligns the tiles, but
        // groups each row differently, which would change float results.
        let should_peel = self.narrowest() < 4
            && !self.length.is_multiple_of(width as u64)
            && 2 * tiles >= width as u64
            && tiles > 0
            && self.kernel.element.iter().all(|ty| ty.is_int() || *ty == Type::Bool);
        if should_peel {
            return Schedule::PeeledScan(
                tiles.next_power_of_two().clamp(width as u64, WARP.into()) as u32,
            );
        }
        let batch = (2 * VECTOR_BYTES / (width * self.narrowest())).clamp(1, iterations) as u64;
        let lanes = self.length.div_ceil(batch * width as u64).next_power_of_two();
        let lanes = lanes.clamp(2, WARP.into());
        let batch = batch.min(self.length.div_ceil(lanes * width as u64).next_power_of_two());
        Schedule::LanesPerRow { lanes: lanes as u32, batch: batch as u32 }
    }

    fn ballot_compaction(&self, payload: &[Type]) -> Variant {
        let held = registers(payload).max(4);
        // The flags of a thread share one register.
        let width = power_within(self.points_in_registers(held).min(32));
        let run = Run { width, stride: WARP as usize, in_row: false };
        let variant = self.variant(Schedule::BallotCompaction, ThreadMapping::Run(1, run), 1);
        Variant { threads: self.scan_threads(held), resident: 2, ..variant }
    }

    /// Compaction through shared memory, for narrow elements, which a ballot would load and count
    /// one at a time.
    fn staged_compaction(&self, counting: &Counting, payload: &[Type]) -> Option<Variant> {
        let widest = payload.iter().map(|ty| ty.bytes()).max()?;
        let (bytes, threads) = (widest * payload.len(), self.tuning.threads as usize);
        let suits = counting.ignores_unflagged && !counting.uses_index && bytes <= MAX_STAGED_BYTES;
        (suits && self.is_large()).then_some(())?;
        let room = power_within(2 * self.tuning.shared_bytes / (bytes * threads));
        // A thread waits for each tile's loads, so its tiles are wide.
        let width = self.width(2 * VECTOR_BYTES, 1).min(room);
        Some(Variant {
            resident: 6,
            ..self.runs(Schedule::StagedCompaction((room / width) as u32), width)
        })
    }
}
