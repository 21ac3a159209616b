//! The schedules of a scan.

use accel_codegen::tile::{Run, ThreadMapping, VECTOR_BYTES};
use accel_ir::Type;
use accel_opt::analysis::Counting;

use super::{Chooser, MAX_TILE_STATEMENTS, Schedule, Variant, WARP, power_within};

/// Votes are faster than packing for a filter whose elements are wider than this.
const MAX_PACKED_BYTES: usize = 2;

/// The bytes of the registers that hold some values.
fn registers(types: &[Type]) -> usize {
    types.iter().map(|ty| ty.bytes().max(4)).sum()
}

impl Chooser<'_> {
    pub(super) fn scan(&self, carried: &[Type]) -> Variant {
        if let Some(counting) = &self.layout.counting
            && self.kernel.outer.is_empty()
            && self.length > 0
        {
            let kept = Vec::from_iter(counting.carried.iter().flatten().copied());
            return self.pack(counting, &kept).unwrap_or_else(|| self.count(&kept));
        }
        let is_shaped = self.is_large() && self.rows > 1;
        if let Some(variant) =
            self.short(VECTOR_BYTES).filter(|_| is_shaped && self.kernel.fusion.is_none())
        {
            return variant;
        }
        let held = registers(&self.kernel.element) + registers(carried);
        let width = self.width(VECTOR_BYTES, held);
        let iterations = power_within(self.held_points(held) / width);
        match self.teams(width) {
            Some(_) if is_shaped => {
                let mut variant = self.runs(self.row_team(width, iterations), width);
                // Skewed tiles start anywhere in their row, so each access must test its alignment.
                variant.tiling.aligned &= !matches!(variant.schedule, Schedule::Skewed(_));
                variant
            }
            Some(teams) => self.runs(teams, width),
            None => {
                // Narrow elements fill few of the bytes that a thread can hold, and it can hold only
                // few wide ones. It takes twice as many of either, and reads them again from the cache.
                let reads = self.kernel.reads.iter().filter(|read| !read.shape.is_empty());
                let is_narrow = reads.map(|read| read.ty.bytes()).sum::<usize>() <= 2;
                let times = if self.is_large() && (is_narrow || held > 8) { 2 } else { 1 };
                let schedule = Schedule::Chain {
                    iterations: times * iterations as u32,
                    held: iterations as u32,
                };
                Variant { threads: self.chain_threads(held), ..self.runs(schedule, width) }
            }
        }
    }

    /// The points that a thread can hold, if each takes `held` bytes.
    fn held_points(&self, held: usize) -> usize {
        let by_code = 2 * MAX_TILE_STATEMENTS / self.kernel.size_bucket();
        let by_code = by_code / self.short_folds().unwrap_or(1).max(1) as usize;
        (self.tuning.held_bytes / held).min(by_code)
    }

    /// A larger block waits less often for those before it.
    fn chain_threads(&self, held: usize) -> u32 {
        self.tuning.threads * if self.is_large() && held <= 8 { 2 } else { 1 }
    }

    /// The team for one of many rows, if each lane can hold `iterations` tiles.
    fn row_team(&self, width: usize, iterations: usize) -> Schedule {
        let tiles = self.length / width as u64;
        // An unaligned tile of narrow elements takes many stores. Aligning them groups each row
        // differently, which would show in floats.
        let is_skewed = self.narrowest() < 4
            && !self.length.is_multiple_of(width as u64)
            && 2 * tiles >= width as u64
            && tiles > 0
            && self.kernel.element.iter().all(|ty| ty.is_int() || *ty == Type::Bool);
        if is_skewed {
            return Schedule::Skewed(
                tiles.next_power_of_two().clamp(width as u64, WARP.into()) as u32
            );
        }
        let batch = (2 * VECTOR_BYTES / (width * self.narrowest())).clamp(1, iterations) as u64;
        let lanes = self.length.div_ceil(batch * width as u64).next_power_of_two();
        let lanes = lanes.clamp(2, WARP.into());
        let batch = batch.min(self.length.div_ceil(lanes * width as u64).next_power_of_two());
        Schedule::Teams { lanes: lanes as u32, batch: batch as u32 }
    }

    fn count(&self, kept: &[Type]) -> Variant {
        let held = registers(kept).max(4);
        // The flags of a thread share one register.
        let width = power_within(self.held_points(held).min(32));
        let run = Run { width, stride: WARP as usize, in_row: false };
        let variant = self.variant(Schedule::Count, ThreadMapping::Run(1, run), 1);
        Variant { threads: self.chain_threads(held), resident: 2, ..variant }
    }

    /// Votes would load and count narrow elements one at a time.
    fn pack(&self, counting: &Counting, kept: &[Type]) -> Option<Variant> {
        let widest = kept.iter().map(|ty| ty.bytes()).max()?;
        let (bytes, threads) = (widest * kept.len(), self.tuning.threads as usize);
        let suits = counting.is_only_counted && !counting.uses_index && bytes <= MAX_PACKED_BYTES;
        (suits && self.is_large()).then_some(())?;
        let room = power_within(2 * self.tuning.shared_bytes / (bytes * threads));
        // A thread waits for each tile's loads, so its tiles are wide.
        let width = self.width(2 * VECTOR_BYTES, 1).min(room);
        Some(Variant { resident: 6, ..self.runs(Schedule::Pack((room / width) as u32), width) })
    }
}
