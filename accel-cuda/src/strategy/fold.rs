//! The schedules of a fold.

use accel_codegen::tile::{Run, ThreadGroup, ThreadMapping, VECTOR_BYTES};
use accel_opt::kernel::{ContiguousAxis, Fusion};

use super::{
    Chooser, MAX_TILE_STATEMENTS, SHORT, Schedule, Variant, WARP, dividing, power_within,
    struct_bytes,
};

/// One thread never folds more than this alone, so that float sums stay accurate.
const MAX_SEQUENCE: u64 = 1024;
/// The rounds that a lane of a team may hold. Their number bounds that of the classes.
const HELD_ROUNDS: [u32; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
/// The bytes that each thread must have on their way to keep memory busy.
const IN_FLIGHT_BYTES: usize = 64;
/// The registers of a multiprocessor, on every card.
const REGISTERS: usize = 1 << 16;
/// A warp takes a row of up to this many times its usual rounds when there are rows enough.
const MANY_ROWS_FACTOR: u64 = 32;

impl Chooser<'_> {
    pub(super) fn fold(&self) -> Variant {
        let is_shaped =
            self.is_large() && !self.kernel.outer.is_empty() && self.kernel.fusion.is_none();
        let special = match self.kernel.fusion {
            Some(Fusion::Rows) => self.team(),
            _ if is_shaped => {
                self.short(3 * VECTOR_BYTES).or_else(|| self.side_by_side()).or_else(|| self.team())
            }
            _ => None,
        };
        special.unwrap_or_else(|| {
            // Each store should fill the sectors that it touches.
            let stores =
                self.kernel.writes.iter().any(|write| write.shape.len() > self.kernel.outer.len());
            let bytes = if stores { VECTOR_BYTES } else { self.tuning.fold_tile_bytes };
            let width = self.width(bytes, 1);
            self.runs(self.teams(width).unwrap_or(Schedule::Blocks), width)
        })
    }

    /// The team that takes a whole row round by round, if one should.
    pub(super) fn teams(&self, width: usize) -> Option<Schedule> {
        let (tuning, tiles) = (self.tuning, self.length.div_ceil(width as u64));
        let most_rounds = match self.rows / tuning.busy_blocks.div_ceil(4) {
            0 => 1,
            1..12 => tuning.iterations,
            _ => tuning.iterations * MANY_ROWS_FACTOR,
        };
        let lanes = match tiles {
            0..=1 => 1,
            2..=8 => 4,
            _ => (tiles.div_ceil(WARP.into()) <= most_rounds).then_some(WARP)?,
        };
        Some(Schedule::Teams { lanes, batch: 1 })
    }

    /// Whole rows for each thread, if they are so short that its neighbour's lie close by.
    pub(super) fn short(&self, most_bytes: usize) -> Option<Variant> {
        let (length, narrowest) = (self.length as usize, self.narrowest());
        let widest = self.columns().max().unwrap_or(4);
        let is_close = length * widest <= most_bytes
            || self.kernel.layout().contiguous_axis != ContiguousAxis::Inner
                && self.length <= SHORT;
        let room = 2 * MAX_TILE_STATEMENTS / (self.kernel.size_bucket() * length.max(1));
        if !is_close
            || room == 0
            || self.length > 2 * SHORT
            || self.kernel.inner.as_ref()?.len() > 1
        {
            return None;
        }
        let room =
            room.min(2 * self.tuning.held_bytes / (length * self.columns().sum::<usize>()).max(1));
        let natural = VECTOR_BYTES / narrowest;
        // Just enough rows to fill whole vectors.
        let wanted = match self.kernel.layout().contiguous_axis {
            ContiguousAxis::Inner => natural / dividing(natural, self.length),
            _ => natural,
        };
        let rows = wanted.min(power_within(room));
        let last = self.extent(*self.kernel.outer.last()?);
        let in_row = self.aligned && !self.layout.is_dense && last.is_multiple_of(rows as u64);
        let mut variant = self.variant(
            Schedule::Map,
            ThreadMapping::Run(0, Run { in_row, ..Run::adjacent(rows) }),
            rows,
        );
        variant.tiling.short = Some(length as u32);
        Some(variant)
    }

    /// Adjacent rows for adjacent threads, if that is how memory lies or if they share their reads.
    fn side_by_side(&self) -> Option<Variant> {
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
        let rows = dividing(self.width(VECTOR_BYTES, 1).min(power_within(room)), last);
        let wanted = match contiguous_axis {
            ContiguousAxis::Outer => {
                (IN_FLIGHT_BYTES / (rows * self.columns().sum::<usize>().max(1))).max(2)
            }
            _ => VECTOR_BYTES / self.narrowest(),
        };
        let affordable = 2 * MAX_TILE_STATEMENTS / (self.kernel.size_bucket() * rows);
        let width = power_within(wanted.min(affordable).min(16).min(self.length as usize / 4));

        // Rows that share their reads need no whole warp across, and narrow strips post less.
        let least_across = if contiguous_axis == ContiguousAxis::Shared { WARP / 4 } else { WARP };
        let most_down = power_within(self.length as usize / (4 * width))
            .min((tuning.threads / least_across) as usize);
        let tiles = (self.rows / rows as u64).min(tuning.threads.into()) as u32;
        let across = (tuning.threads / most_down as u32).min(tiles.next_power_of_two());
        // Threads that take turns at the steps read memory in order.
        let takes_turns = self.layout.commutes && contiguous_axis == ContiguousAxis::Outer;
        let stride = if takes_turns { (tuning.threads / across) as usize } else { 1 };
        let mapping = ThreadMapping::Columns { rows, steps: Run { width, stride, in_row: false } };
        Some(self.variant(Schedule::Columns(across), mapping, rows))
    }

    /// A team that holds each row in its registers, if one can.
    pub(super) fn team(&self) -> Option<Variant> {
        let (kernel, tuning) = (self.kernel, self.tuning);
        let parts = kernel.chosen(|_| false);
        let folds = || parts.iter().filter(|part| part.inner.is_some());
        if self.length == 0
            || self.is_large()
                && folds().any(|part| part.layout().contiguous_axis == ContiguousAxis::Outer)
        {
            return None;
        }
        let rank = kernel.outer.len() + 1;
        let streamed = kernel.reads.iter().filter(|read| {
            read.shape.len() >= rank || kernel.fusion.is_none() && !read.shape.is_empty()
        });
        let bytes = streamed.map(|read| read.ty.bytes().max(4)).sum::<usize>().max(4);
        let points =
            (tuning.held_bytes / bytes).min(2 * MAX_TILE_STATEMENTS / kernel.size_bucket()).max(1);
        let width = dividing(self.width(VECTOR_BYTES, 1).min(power_within(points)), self.length);
        let (tiles, most_rounds) = (self.length / width as u64, (points / width) as u64);

        let wanted = IN_FLIGHT_BYTES / (width * self.columns().sum::<usize>().max(1).min(bytes));
        let wanted = (wanted as u64).clamp(1, most_rounds.min(16));
        // Fewer lanes than fill a sector or two would scatter their stores.
        let stores = kernel.writes.iter().any(|write| write.shape.len() == rank);
        let fewest = (if stores { 32 } else { 16 } / (width * self.narrowest())).max(2) as u64;
        let lanes =
            tiles.div_ceil(wanted).next_power_of_two().max(fewest.min(tiles.next_power_of_two()));
        let most_lanes = if kernel.fusion.is_some() { 4 * tuning.threads } else { tuning.threads };
        let lanes = match lanes.min(tuning.threads.into()) {
            usual if tiles.div_ceil(usual) <= most_rounds => usual,
            _ => tiles.div_ceil(most_rounds).next_power_of_two(),
        };
        let needed = tiles.div_ceil(lanes);
        let element = folds().map(|part| struct_bytes(&part.element)).sum::<usize>();
        if lanes > most_lanes.into()
            || element * (lanes as usize).div_ceil(32) > tuning.shared_bytes
        {
            return None;
        }
        let position =
            HELD_ROUNDS.iter().position(|&iterations| u64::from(iterations) >= needed)?;
        let (iterations, is_ordered) =
            (HELD_ROUNDS[position], folds().any(|part| !part.layout().commutes));
        let sure = match position {
            _ if tiles == lanes * u64::from(iterations) => iterations,
            _ if is_ordered || position == 0 => 0,
            _ => HELD_ROUNDS[position - 1],
        };
        let team =
            ThreadGroup { lanes: lanes as u32, iterations, sure, width: width as u32, is_ordered };
        let threads = if team.lanes > WARP { team.lanes } else { tuning.threads };
        Some(Variant { threads, ..self.variant(Schedule::Rows, ThreadMapping::Rows(team), width) })
    }

    /// Whether each point should run the inner folds of a joint pass by itself.
    pub(super) fn suits_short_folds(&self, length: u64) -> bool {
        self.sized.suits_short_folds(length, MAX_SEQUENCE)
    }

    /// The length of the inner folds of a joint pass, if it is to be compiled in.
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
            Schedule::Segments(room.min(width * threads) as u32),
            ThreadMapping::Run(1, run),
            1,
        );
        // A thread holds about four elements, in registers of four bytes, beside 48 for itself.
        let resident = power_within(REGISTERS / threads / (48 + bytes)).min(8) as u32;
        Variant { threads: threads as u32, resident, ..variant }
    }
}
