//! Chooses the schedule (the parallel algorithm) of a fold. A *row* is the set of elements that are
//! folded into one result.
//!
//! The choice depends mainly on the length of a row and on which axis is contiguous. A row goes to
//! one thread, to a group of threads or to several blocks. If adjacent rows are adjacent in memory,
//! the fold is a column reduction. If rows share their operands, it may be a tiled
//! [contraction](super::contraction).

use accel_codegen::tile::{Run, ThreadGroup, ThreadMapping, VECTOR_BYTES};
use accel_opt::analysis::Stride;
use accel_opt::kernel::{Access, ContiguousAxis, Kernel};

use super::grid::MAX_COLUMN_ITERATIONS;
use super::{
    Chooser, MAX_TILE_STATEMENTS, MAX_UNROLLED_LENGTH, Schedule, Variant, WARP, power_dividing,
    power_within, struct_bytes,
};

/// One thread never folds more elements than this sequentially, so that float sums stay accurate.
const MAX_SEQUENTIAL_FOLD: u64 = 1024;
/// The numbers of iterations that a thread may unroll to hold a row in registers. Allowing only
/// these bounds the number of kernel variants.
const ITERATION_COUNTS: [u32; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
/// The bytes of loads that each thread must have in flight to saturate memory.
const IN_FLIGHT_BYTES: usize = 64;
/// Much of a row of this size is still in a multiprocessor's L1, or in its share of L2, when a
/// later loop reads it again.
const MAX_CACHED_BYTES: u64 = 640 << 10;
/// The registers of a multiprocessor, on every card.
const REGISTERS: usize = 1 << 16;
/// If there are enough rows to fill the GPU, a warp takes a row of up to this many times its usual
/// iterations.
const MANY_ROWS_FACTOR: u64 = 32;

/// The fewest steps of a tile in a column reduction whose rows share all their operands.
const SHARED_STEPS: usize = 8;
/// A point with sequential loops and this many statements is a tile by itself. Half as many suffice
/// if it has no loads, whose waits several points could share.
const LONG_POINT_STATEMENTS: usize = 512;

/// With rows for this many waves of warps, the last wave matters little.
const MANY_WAVES: u64 = 4;

impl Chooser<'_> {
    pub(super) fn fold(&self) -> Variant {
        let is_specialised =
            self.is_large() && !self.kernel.outer.is_empty() && self.kernel.nesting.is_none();
        let special = match self.kernel.holds_slices() {
            true => self.fused_rows(),
            false if is_specialised => self
                .tiled_contraction()
                .or_else(|| self.sliding_window())
                .or_else(|| self.short_rows(3 * VECTOR_BYTES))
                .or_else(|| self.column_reduce())
                .or_else(|| self.register_rows()),
            false => self.sliding_window(),
        };
        special.unwrap_or_else(|| {
            // Each store should fill the sectors that it touches.
            let stores =
                self.kernel.writes.iter().any(|write| write.shape.len() > self.kernel.outer.len());
            let bytes = if stores { VECTOR_BYTES } else { self.tuning.fold_tile_bytes };
            // Points with long sequential loops gain nothing from sharing a thread.
            let least = LONG_POINT_STATEMENTS / if self.layout.accesses.is_empty() { 2 } else { 1 };
            let is_long = self.layout.has_loops && self.kernel.size_bucket() >= least;
            let width = if is_long { 1 } else { self.width(bytes, 1) };
            // A last wave of few warps would leave the GPU idle for as long as a whole row takes.
            let waves = self.rows * u64::from(WARP)
                / (self.tuning.busy_blocks * u64::from(self.tuning.threads));
            let fills_block = self.length >= 4 * u64::from(self.tuning.threads) * width as u64;
            let prefers_block = fills_block && waves < MANY_WAVES;
            let in_warp = self.lanes_per_row(width).filter(|_| !prefers_block);
            self.runs(in_warp.unwrap_or(Schedule::BlockReduce), width)
        })
    }

    /// The schedule in which some lanes of one warp loop over a whole row, if rows are short
    /// enough.
    pub(super) fn lanes_per_row(&self, width: usize) -> Option<Schedule> {
        let (tuning, tiles) = (self.tuning, self.length.div_ceil(width as u64));
        let max_iterations = match self.rows / tuning.busy_blocks.div_ceil(4) {
            0 => 1,
            1..12 => tuning.iterations,
            _ => tuning.iterations * MANY_ROWS_FACTOR,
        };
        let lanes = match tiles {
            0..=1 => 1,
            2..=8 => 4,
            _ => (tiles.div_ceil(WARP.into()) <= max_iterations).then_some(WARP)?,
        };
        Some(Schedule::LanesPerRow { lanes, batch: 1 })
    }

    /// Gives each thread whole rows, if rows are so short that the accesses of adjacent threads
    /// still lie close together.
    pub(super) fn short_rows(&self, most_bytes: usize) -> Option<Variant> {
        let (length, narrowest) = (self.length as usize, self.narrowest());
        let widest = self.columns().max().unwrap_or(4);
        let is_close = length * widest <= most_bytes
            || self.kernel.layout().contiguous_axis != ContiguousAxis::Inner
                && self.length <= MAX_UNROLLED_LENGTH;
        let room = 2 * MAX_TILE_STATEMENTS / (self.kernel.size_bucket() * length.max(1));
        if !is_close
            || room == 0
            || self.length > 2 * MAX_UNROLLED_LENGTH
            || self.kernel.inner.as_ref()?.len() > 1
        {
            return None;
        }
        let room = room
            .min(2 * self.tuning.register_bytes / (length * self.columns().sum::<usize>()).max(1));
        let natural = VECTOR_BYTES / narrowest;
        // Just enough rows to fill whole vectors.
        let wanted = match self.kernel.layout().contiguous_axis {
            ContiguousAxis::Inner => natural / power_dividing(natural, self.length),
            _ => natural,
        };
        let rows = wanted.min(power_within(room));
        let last = self.extent(*self.kernel.outer.last()?);
        let in_row = self.aligned && !self.layout.is_dense && last.is_multiple_of(rows as u64);
        // Rows that lie in different lines share nothing, so adjacent threads should take adjacent
        // ones.
        let is_scattered = !in_row
            && self.kernel.outer.len() > 1
            && self.layout.contiguous_axis != ContiguousAxis::Inner;
        let run =
            if is_scattered { Run::adjacent(1) } else { Run { in_row, ..Run::adjacent(rows) } };
        let mut variant = self.variant(Schedule::Map, ThreadMapping::Run(0, run), run.width);
        variant.tiling.short = Some(length as u32);
        Some(variant)
    }

    /// A column reduction, if adjacent rows are adjacent in memory or share their reads.
    fn column_reduce(&self) -> Option<Variant> {
        let (contiguous_axis, tuning, bytes) =
            (self.kernel.layout().contiguous_axis, self.tuning, struct_bytes(&self.kernel.element));
        let room = 2 * tuning.shared_bytes / tuning.threads as usize / bytes;
        let is_wanted = match contiguous_axis {
            ContiguousAxis::Inner => false,
            ContiguousAxis::Outer => self.rows > 1,
            ContiguousAxis::Shared => self.rows >= tuning.threads.into(),
        };
        if !is_wanted || room == 0 || !self.aligned {
            return None;
        }
        let last = self.extent(*self.kernel.outer.last()?);
        let rows = power_dividing(self.width(VECTOR_BYTES, 1).min(power_within(room)), last);
        // If several rows share each operand, the fold is bound by instructions and not by loads.
        let is_shared = |access: &Access| access.strides.contains(&Stride::Invariant);
        let least = if self.layout.accesses.iter().all(is_shared) { SHARED_STEPS } else { 2 };
        let wanted = match contiguous_axis {
            ContiguousAxis::Outer => {
                IN_FLIGHT_BYTES / (rows * self.columns().sum::<usize>().max(1))
            }
            _ => VECTOR_BYTES / self.narrowest(),
        };
        let affordable = 2 * MAX_TILE_STATEMENTS / (self.kernel.size_bucket() * rows);
        let wanted = wanted.max(least);
        let width = power_within(wanted.min(affordable).min(16).min(self.length as usize / 4));

        // Rows that share their reads need less than a warp along x, and narrow strips write fewer
        // partial results.
        let min_threads_x = if contiguous_axis == ContiguousAxis::Shared { WARP / 4 } else { WARP };
        let max_threads_y = power_within(self.length as usize / (4 * width))
            .min((tuning.threads / min_threads_x) as usize);
        // If the rows alone fill the GPU, each thread takes as many steps as keep a sum accurate.
        let at_once = tuning.busy_blocks * u64::from(tuning.threads);
        let needed = (MANY_WAVES * at_once)
            .div_ceil(self.rows / rows as u64)
            .max(self.length.div_ceil(MAX_COLUMN_ITERATIONS * width as u64));
        let max_threads_y = match contiguous_axis {
            ContiguousAxis::Shared => max_threads_y.min(needed.next_power_of_two() as usize),
            _ => max_threads_y,
        };
        let tiles = (self.rows / rows as u64).min(tuning.threads.into()) as u32;
        let threads_x = (tuning.threads / max_threads_y as u32).min(tiles.next_power_of_two());
        // Interleaving the steps among threads reads memory in order, but reorders the operands.
        let is_interleaved = self.layout.commutes && contiguous_axis == ContiguousAxis::Outer;
        let stride = if is_interleaved { (tuning.threads / threads_x) as usize } else { 1 };
        let mapping = ThreadMapping::Columns { rows, steps: Run { width, stride, in_row: false } };
        // Left to itself, the assembler would rather spill than give so long a tile its registers.
        let resident = if self.layout.exposes_nans && least == SHARED_STEPS { 2 } else { 1 };
        Some(Variant { resident, ..self.variant(Schedule::ColumnReduce(threads_x), mapping, rows) })
    }

    /// The variant that runs all the loops of a fused kernel while their row is on the chip.
    pub(super) fn fused_rows(&self) -> Option<Variant> {
        self.register_rows().or_else(|| self.cached_rows())
    }

    /// The variant in which a block takes each row, if there are enough rows to fill the GPU and
    /// those in progress mostly stay in the caches.
    fn cached_rows(&self) -> Option<Variant> {
        let (kernel, tuning) = (self.kernel, self.tuning);
        let (threads, blocks) = (4 * tuning.threads, tuning.multiprocessors());
        let streamed = kernel.reads.iter().filter(|read| read.shape.len() > kernel.outer.len());
        let bytes = streamed.map(|read| read.ty.bytes()).sum::<usize>().max(1);
        let suits = |stage: &Kernel| {
            let (layout, element) = (stage.layout(), struct_bytes(&stage.element));
            let is_light = layout.commutes && element <= VECTOR_BYTES;
            !layout.has_loops
                && !layout.has_locals
                && (stage.inner.is_none()
                    || is_light && layout.contiguous_axis != ContiguousAxis::Outer)
        };
        // The last round of rows must not leave many multiprocessors idle.
        let is_busy = 4 * self.rows >= 3 * self.rows.next_multiple_of(blocks);
        let most = MAX_CACHED_BYTES / bytes as u64;
        let fits = (2 * u64::from(threads)..=most).contains(&self.length);
        // A thread of so large a block has 64 registers. Long code and wide arithmetic leave fewer
        // of them for the row.
        let along = kernel.reads.iter().filter(|read| read.shape.last() == kernel.space().last());
        let words = along.map(|read| read.ty.bytes().max(4)).sum::<usize>().max(4);
        let is_wide = |stage: &Kernel| struct_bytes(&stage.element) > 4;
        let room = tuning.register_bytes >> usize::from(kernel.unfused.iter().any(is_wide));
        let points = (room / words).min(MAX_TILE_STATEMENTS / kernel.size_bucket());
        let steps = (self.length / u64::from(threads)) as usize;
        let held = points.min(steps.saturating_sub(1)).max(1);
        let width = power_within((points / 4).max(points.min(4)).min(steps.saturating_sub(held)));
        let rest = Run { width, stride: threads as usize, in_row: false };
        let mapping = ThreadMapping::LongRows { held: held as u32, rest };
        (is_busy && fits && kernel.unfused.iter().all(suits))
            .then(|| Variant { threads, ..self.variant(Schedule::CachedRows, mapping, 1) })
    }

    /// The variant in which a group of threads holds each row in registers, if a row fits.
    fn register_rows(&self) -> Option<Variant> {
        let (kernel, tuning) = (self.kernel, self.tuning);
        let unfused = kernel.stages();
        let folds = || unfused.iter().filter(|stage| stage.inner.is_some());
        if self.length == 0
            || folds().any(|stage| stage.inner.as_ref().is_some_and(|axes| axes.len() > 1))
            || self.is_large()
                && folds().any(|stage| stage.layout().contiguous_axis == ContiguousAxis::Outer)
        {
            return None;
        }
        let rank = kernel.outer.len() + 1;
        let streamed = kernel.reads.iter().filter(|read| {
            read.shape.len() >= rank || kernel.nesting.is_none() && !read.shape.is_empty()
        });
        let bytes = streamed.map(|read| read.ty.bytes().max(4)).sum::<usize>().max(4);
        let points = (tuning.register_bytes / bytes)
            .min(2 * MAX_TILE_STATEMENTS / kernel.size_bucket())
            .max(1);
        let width =
            power_dividing(self.width(VECTOR_BYTES, 1).min(power_within(points)), self.length);
        let (tiles, max_iterations) = (self.length / width as u64, (points / width) as u64);

        let wanted = IN_FLIGHT_BYTES / (width * self.columns().sum::<usize>().max(1).min(bytes));
        let wanted = (wanted as u64).clamp(1, max_iterations.min(16));
        // A group that covers less than a sector or two would make uncoalesced stores.
        let stores = kernel.writes.iter().any(|write| write.shape.len() == rank);
        let fewest = (if stores { 32 } else { 16 } / (width * self.narrowest())).max(2) as u64;
        let group_size =
            tiles.div_ceil(wanted).next_power_of_two().max(fewest.min(tiles.next_power_of_two()));
        let max_group_size =
            if kernel.nesting.is_some() { 4 * tuning.threads } else { tuning.threads };
        let group_size = match group_size.min(tuning.threads.into()) {
            usual if tiles.div_ceil(usual) <= max_iterations => usual,
            _ => tiles.div_ceil(max_iterations).next_power_of_two(),
        };
        let needed = tiles.div_ceil(group_size);
        let element = folds().map(|stage| struct_bytes(&stage.element)).sum::<usize>();
        if group_size > max_group_size.into()
            || element * (group_size as usize).div_ceil(32) > tuning.shared_bytes
        {
            return None;
        }
        let position =
            ITERATION_COUNTS.iter().position(|&iterations| u64::from(iterations) >= needed)?;
        let (iterations, is_ordered) =
            (ITERATION_COUNTS[position], folds().any(|stage| !stage.layout().commutes));
        let full_iterations = match position {
            _ if tiles == group_size * u64::from(iterations) => iterations,
            _ if is_ordered || position == 0 => 0,
            _ => ITERATION_COUNTS[position - 1],
        };
        let group = ThreadGroup {
            threads: group_size as u32,
            iterations,
            full_iterations,
            width: width as u32,
            is_ordered,
        };
        let threads = if group.threads > WARP { group.threads } else { tuning.threads };
        Some(Variant {
            threads,
            ..self.variant(Schedule::RegisterRows, ThreadMapping::Rows(group), width)
        })
    }

    /// Whether each point should run the inner folds of a fused kernel sequentially.
    pub(super) fn suits_short_folds(&self, length: u64) -> bool {
        self.sized.suits_short_folds(length, MAX_SEQUENTIAL_FOLD)
    }

    /// The length of the inner folds of a fused kernel, if they are to be fully unrolled.
    pub(super) fn short_folds(&self) -> Option<u32> {
        self.unrolled_folds(4 * MAX_TILE_STATEMENTS as u64)
    }

    pub(super) fn segments(&self) -> Variant {
        let threads = (self.tuning.threads as usize / 2).max(64);
        let bytes = struct_bytes(&self.kernel.element);
        let room = power_within(self.tuning.shared_bytes / bytes);
        let width = (room / threads).min(8).min(self.affordable(bytes)).max(1);
        let run = Run { width, stride: threads, in_row: false };
        let variant = self.variant(
            Schedule::MergePath(room.min(width * threads) as u32),
            ThreadMapping::Run(1, run),
            1,
        );
        // A thread needs about 48 registers, plus one for each byte of an element, since it holds
        // about four elements in registers of four bytes.
        let resident = power_within(REGISTERS / threads / (48 + bytes)).min(8) as u32;
        Variant { threads: threads as u32, resident, ..variant }
    }
}
