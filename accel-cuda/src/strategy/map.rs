//! Chooses the schedule of a map, a kernel whose points are independent.
//!
//! A large map becomes a tiled transpose if it reads along a different axis than it writes, and a
//! register-tiled stencil if it reads neighbours. Any other map is a flat loop over tiles, unless
//! [boxes](super::boxes) would save much of its arithmetic.

use accel_codegen::tile::{Run, ThreadMapping, VECTOR_BYTES};
use accel_ir::limits::MAX_RANK;
use accel_opt::analysis::Stride;

use super::{Chooser, MAX_TILE_STATEMENTS, Schedule, Variant, power_dividing, power_within};

/// The size of a sector, the unit in which a GPU reads and writes memory.
const SECTOR_BYTES: u64 = 32;
/// Data has left L2 once this many times [`Tuning::large`](super::Tuning::large) bytes have been
/// accessed since.
const REUSE_DISTANCE_FACTOR: u64 = 64;
/// A stencil with more accesses than this for each point is bound by its load instructions.
const MANY_ACCESSES: usize = 6;
/// The most points that a thread takes through sequential loops together.
const MAX_LOCKSTEP_POINTS: usize = 4;
/// Contiguous runs of this many bytes use the full bandwidth, wherever they lie.
const LONG_RUN_BYTES: u64 = 128;

impl Chooser<'_> {
    pub(super) fn map(&self) -> Variant {
        let is_fused_stencil = self.kernel.recomputes_halos();
        let special = || {
            if is_fused_stencil {
                self.stencil()
            } else {
                self.tiled_transpose().or_else(|| self.stencil())
            }
        };
        let is_plain = self.kernel.point_folds().is_some() || !self.is_large();
        let general = || {
            let flat = self.flat();
            let is_flat = flat.schedule == Schedule::BlockSwizzle || self.kernel.nesting.is_some();
            if is_flat { flat } else { self.walked_boxes(&flat).unwrap_or(flat) }
        };
        if is_plain { self.flat() } else { special().unwrap_or_else(general) }
    }

    fn flat(&self) -> Variant {
        let (kernel, layout, tuning) = (self.kernel, self.layout, self.tuning);
        // A warp waits for its slowest point, so points with sequential loops get one thread each,
        // unless they run alike.
        let width = if kernel.outer.is_empty() || layout.has_loops {
            self.lockstep_width().unwrap_or(1)
        } else {
            self.width(VECTOR_BYTES, 1)
        };
        if !self.is_large() || kernel.outer.len() < 2 {
            return self.runs(Schedule::Map, width);
        }
        let slices = self.extent(kernel.outer[0]);
        let is_reread = layout.borders[0] != [0; 2]
            || layout.accesses.iter().any(|access| {
                access.strides[0] == Stride::Invariant
                    && access.strides.contains(&Stride::Contiguous)
            });
        let is_far = self.rows / slices * self.columns().sum::<usize>() as u64
            >= REUSE_DISTANCE_FACTOR * tuning.large;
        let schedule = if is_reread && is_far { Schedule::BlockSwizzle } else { Schedule::Map };
        let variant = self.runs(schedule, width);
        // A tile that may cross rows loads each neighbour separately. If there are many such loads,
        // adjacent lanes must take adjacent points so that they coalesce.
        if layout.has_borders
            && !variant.run().in_row
            && layout.accesses.len() > MANY_ACCESSES
            && kernel.nesting.is_none()
        {
            let run = Run { width: width.min(8), stride: tuning.threads as usize, in_row: false };
            return self.variant(schedule, ThreadMapping::Run(0, run), 1);
        }
        variant
    }

    /// The width of a tile whose points share their sequential loops, if enough threads remain.
    fn lockstep_width(&self) -> Option<usize> {
        let by_code = MAX_TILE_STATEMENTS / self.layout.lockstep?.max(1);
        let by_threads = self.rows / (self.tuning.busy_blocks * u64::from(self.tuning.threads));
        let width = power_within(by_code.min(by_threads as usize).min(MAX_LOCKSTEP_POINTS));
        let last = self.extent(*self.kernel.outer.last()?);
        (self.aligned && self.is_large() && !self.layout.is_dense)
            .then(|| power_dividing(width, last))
    }

    pub(super) fn stencil(&self) -> Option<Variant> {
        let (space, borders) = (&self.kernel.outer, &self.layout.borders);
        let (last, halo) = (space.len() - 1, |axis: usize| borders[axis][0] + borders[axis][1]);
        let is_wanted = self.kernel.nesting.is_some() || (0..last).any(|axis| halo(axis) > 0);
        if !is_wanted || self.layout.has_loops || !self.aligned {
            return None;
        }
        let statement_count: usize =
            self.kernel.stages().iter().map(|stage| stage.size_bucket()).sum();
        let bytes: usize = self.columns().map(|bytes| bytes.max(4)).sum();
        let mut room = power_within(
            (4 * MAX_TILE_STATEMENTS / statement_count).min(2 * self.tuning.register_bytes / bytes),
        );

        let (mut unroll, natural) = ([1; MAX_RANK], VECTOR_BYTES / self.narrowest());
        let natural = natural.min(if self.kernel.nesting.is_some() { 4 } else { 8 });
        let within =
            if last == 0 { natural } else { power_dividing(natural, self.extent(space[last])) };
        unroll[last] = within.max(natural.min(4)).min(room);
        room /= unroll[last];
        let neighbours = (0..last).rev().filter(|&axis| halo(axis) > 0);
        for (nearness, axis) in neighbours.enumerate() {
            let is_narrow = unroll[last] * self.narrowest() < VECTOR_BYTES;
            let wanted = match nearness {
                0 if halo(axis) > 2 || is_narrow => 8,
                0 | 1 => 2,
                _ => 1,
            };
            unroll[axis] =
                wanted.min(room).min(power_within(self.extent(space[axis]) as usize / 8));
            room /= unroll[axis];
        }

        let interior_share = |axis: usize| {
            let extent = self.extent(space[axis]);
            let [from, to] = self.interior(axis, unroll[axis] as u64, [0, extent]);
            (to - from) as f64 / extent as f64
        };
        let mapping = ThreadMapping::Boxes(unroll.map(|count| count as u8));
        let variant = Variant {
            threads: self.tuning.threads / 2,
            ..self.variant(Schedule::Stencil, mapping, within)
        };
        let is_needed = self.kernel.nesting.is_some() || self.narrowest() < 4;
        // Where a flat map would be slow too, a larger border is acceptable.
        let most = self.tuning.border_percent * if is_needed { 10 } else { 1 };
        let border = 1.0 - (0..=last).map(interior_share).product::<f64>();
        (100.0 * border <= f64::from(most)).then_some(variant)
    }

    /// The part of `begin..end` along an axis that boxes of this extent fill, within the margins.
    pub(super) fn interior(&self, axis: usize, unroll: u64, [begin, end]: [u64; 2]) -> [u64; 2] {
        let ([before, after], extent) =
            (self.layout.borders[axis], self.extent(self.kernel.outer[axis]));
        let is_last = axis + 1 == self.kernel.outer.len();
        // In a long row, align the interior so that it shares no sector with the border.
        let sector = SECTOR_BYTES / self.narrowest() as u64;
        let step = if is_last && extent >= 64 * sector { unroll.max(sector) } else { unroll };
        let from =
            before.max(begin).next_multiple_of(if is_last || before == 0 { step } else { 1 });
        let from = from.min(end);
        [from, from + end.min(extent.saturating_sub(after)).saturating_sub(from) / step * step]
    }

    fn tiled_transpose(&self) -> Option<Variant> {
        let transposed = || self.layout.accesses.iter().filter(|access| access.is_transposed());
        let (first, rank) = (transposed().next()?, self.kernel.outer.len());
        let extent = |axis: usize| self.extent(self.kernel.outer[axis]);
        let (reading, writing) = (&first.order, &Vec::from_iter((0..rank).rev()));
        let long = |order: &[usize]| {
            Vec::from_iter(order.iter().copied().filter(|&axis| extent(axis) > 1))
        };
        let (reads, writes) = (long(reading), long(writing));
        let shared =
            reads.iter().zip(&writes).take_while(|(a, b)| a == b).map(|(&axis, _)| extent(axis));
        // If the reads form only a few sequential streams, the cache serves them without a
        // transpose.
        let streams: u64 = writes
            .iter()
            .take_while(|&axis| Some(axis) != reads.first())
            .map(|&k| extent(k))
            .product();
        // A struct of the staged values is no larger than this.
        let bytes = transposed().count() * transposed().map(|access| access.bytes).max()?;
        let points = power_within(
            (2 * self.tuning.shared_bytes / bytes).min(32 * self.tuning.threads as usize),
        );
        let points = points.min(
            self.tuning.threads as usize
                * power_within(MAX_TILE_STATEMENTS / self.kernel.size_bucket()),
        );
        if reads == writes
            || shared.product::<u64>() * first.bytes as u64 >= LONG_RUN_BYTES
            || (2..=5).contains(&streams)
            || points < self.tuning.threads as usize
        {
            return None;
        }

        // Double the box along the order of reading or of writing, whichever has the shorter
        // contiguous run.
        let mut logs = [0u8; MAX_RANK];
        for _ in 0..points.ilog2() {
            let is_open = |&axis: &usize| 1 << logs[axis] < extent(axis);
            let next = |order: &[usize]| {
                let open = order.iter().position(is_open)?;
                let run: u64 = order[..open].iter().map(|&axis| extent(axis)).product();
                Some((run << logs[order[open]], order[open]))
            };
            let (_, axis) =
                [next(&writes), next(&reads)].into_iter().flatten().min_by_key(|(run, _)| *run)?;
            logs[axis] += 1;
        }
        let order = std::array::from_fn(|k| reading.get(k).map_or(0, |&axis| axis as u8));
        Some(self.variant(Schedule::TiledTranspose { logs, order }, ThreadMapping::Transpose, 1))
    }
}
