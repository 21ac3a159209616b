//! Chooses a kernel's variant, including its schedule, from the sizes of a launch. Every choice
//! that depends on sizes is made here, not while printing.
//!
//! The order in which floats are combined depends on the kernel, its shapes and the [`Tuning`],
//! never on the number of threads. Small launches get a general variant, so that varying sizes
//! cause few recompilations.
//!
//! A *point* is one index of a kernel's iteration space. A *row* is an iteration of the outer loop
//! and a *step* is an iteration of the inner loop. A *strip* is a run of points that is staged in
//! L1, and a *block* is a run of strips that a scan stages in L2.

mod contraction;
mod loop_tiles;
mod overlapped_tiles;
mod tasks;
mod tuning;

pub use accel_codegen::variant::power_within;
use accel_codegen::variant::{MAX_TINY_EXTENT, MAX_UNROLLED_LENGTH, NARROW_LIMIT, SizedKernel};
use accel_ir::{Binary, Capacities, SizeId, Sizes, Type, struct_bytes};
use accel_opt::kernel::{ContiguousAxis, Kernel, Layout, Operand, Purpose};
pub use contraction::CacheTile;
pub use loop_tiles::LoopTiles;
pub use overlapped_tiles::OverlappedTiles;
pub(crate) use tasks::carried_bytes;
pub use tasks::{Phase, TaskRange};
pub use tuning::Tuning;

/// Unrolling stops where a point would have more statements than this.
const MAX_STATEMENTS: u64 = 2048;
/// The most L1 that a strip takes, unless a single point is larger.
const STRIP_BYTES: u64 = 8 << 10;
/// The most L1 that a scatter's bins take when they are replicated.
pub const BINS_BYTES: u64 = 16 << 10;
/// Contiguous runs shorter than this are not worth a tiled transpose or streaming stores.
const LONG_RUN: u64 = 8;
/// A partition of a scatter gets private bins only if it has this many points for each bin.
const POINTS_PER_BIN: u64 = 8;
/// The groups of keys among which a [bucketed scatter](Schedule::BucketedScatter) shares its work.
pub const BUCKETS: u64 = 128;

/// The loop structure of a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// Each SIMD lane takes one point of the outer loop, and runs any short inner loop unrolled.
    Points,
    /// A tiled transpose: each tile is read in one order and written in another.
    Transpose {
        /// The axis along which the reads have the smallest stride.
        axis: usize,
        /// The extent of a tile along `axis` and along the last axis.
        side: u64,
    },
    /// Each lane folds one of several adjacent rows. The inner loop is unrolled by this many steps.
    Columns(usize),
    /// Each lane scans one of several adjacent rows.
    ColumnScan,
    /// A contraction, in cache tiles whose operands are packed, and in blocks of registers.
    Contraction(CacheTile),
    /// Each row is folded strip by strip.
    Fold,
    /// Each row is scanned block by block.
    Scan,
    /// Stream compaction: a block-by-block scan that only counts the elements that it keeps.
    Filter,
    /// A segmented fold. Strips span segment boundaries, and each segment folds its piece of a
    /// strip.
    Segments,
    /// Each row is sorted by merging, or some of its ranks are selected by sampling.
    Sort,
    /// The target is updated directly: by one thread, unless no points collide.
    Scatter,
    /// The entries of many points are first sorted into buckets of keys, which threads then apply
    /// in parallel. With one thread it runs as `Scatter` does.
    BucketedScatter,
    /// A privatised scatter. Each partition of the points updates this many private copies of the
    /// target, which are merged at the end.
    Bins(u64),
}

/// A kernel variant: everything that the generated code is specialised for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Variant {
    pub schedule: Schedule,
    /// The length of the inner loops, if that is compiled in.
    pub short: Option<u32>,
    /// The extent of a map's last axis, if it is so short that each lane may take all of it.
    pub channels: Option<u32>,
    /// Whether every position fits an `i32`, with room for shifts.
    pub is_narrow: bool,
    /// Whether the launch is large and its contiguous runs hold at least twice [`Tuning::lanes`]
    /// points.
    pub is_long: bool,
    /// Whether the launch is a large map whose lines are at most a few vectors long.
    pub has_short_lines: bool,
    /// Bit `k` is set if read `k` is prefetched, because its column is too large for the caches.
    pub prefetched_reads: u32,
    /// Whether results are written with streaming (non-temporal) stores, which bypass the caches.
    pub streams: bool,
    /// Whether the launch takes far less time than compiling its kernel.
    pub is_tiny: bool,
    /// Bit `k` is set if the sizes prove that check `k` holds, so that it is left out.
    pub proven_checks: u64,
}

/// The identity of each field's operation, if every field has one.
pub fn identities_of(ops: &[Binary], element: &[Type]) -> Option<Vec<u64>> {
    ops.iter().zip(element).map(|(&op, &ty)| op.identity(ty)).collect()
}

/// The identities of a scatter's fields, which can stand for an empty bin.
pub fn identities(kernel: &Kernel) -> Option<Vec<u64>> {
    let Purpose::Scatter { fieldwise: Some(ops), .. } = &kernel.purpose else { return None };
    identities_of(ops, &kernel.element)
}

/// An upper bound on the size of a bin. Without identities, a bin also needs an `is_used` flag.
pub fn bin_bytes(kernel: &Kernel) -> u64 {
    let flag = identities(kernel).is_none().then_some(Type::U64);
    struct_bytes(&Vec::from_iter(kernel.element.iter().copied().chain(flag))) as u64
}

/// The size of an entry of a bucketed scatter: a key and an element.
pub fn entry_bytes(kernel: &Kernel, variant: &Variant) -> u64 {
    let key = if variant.is_narrow { Type::U32 } else { Type::U64 };
    let element = struct_bytes(&kernel.element).max(1);
    let alignment = kernel.element.iter().map(|ty| ty.bytes()).fold(key.bytes(), usize::max);
    (key.bytes() + element).next_multiple_of(alignment) as u64
}

/// The bytes that a kernel stages for each point.
fn staged_bytes(kernel: &Kernel) -> u64 {
    let carried = if let Purpose::Scan(carried) = &kernel.purpose { &carried[..] } else { &[] };
    let is_filter = is_filter(kernel.layout());
    let fields = kernel.element.iter().filter(|_| !is_filter).chain(carried);
    fields.map(|ty| ty.bytes() as u64).sum::<u64>().max(4)
}

/// A mask whose bit `k` says whether read `k` satisfies `holds`. Reads after the 32nd are left out.
fn read_mask(kernel: &Kernel, holds: impl Fn(&Operand) -> bool) -> u32 {
    (0..u32::BITS).zip(&kernel.reads).map(|(k, read)| u32::from(holds(read)) << k).sum()
}

/// Whether a scan has enough adjacent rows to fill the lanes.
fn is_column_scan(sized: &SizedKernel<'_>) -> bool {
    sized.unfused_scan().adjacent_columns().is_some_and(|columns| columns >= LONG_RUN)
}

fn is_filter(layout: &Layout) -> bool {
    layout.counting.as_ref().is_some_and(|counting| counting.is_guarded)
}

impl Tuning {
    /// The number of points that a kernel stages at a time.
    pub(crate) fn strip_len(&self, kernel: &Kernel) -> u64 {
        self.strip.min(power_within(STRIP_BYTES / staged_bytes(kernel)))
    }

    /// The most elements that a sort or a selection of a row holds. A selection converges only if
    /// that is enough for a fair sample.
    pub(crate) fn selection_room(&self) -> u64 {
        self.merged_bytes.max(128)
    }

    /// What a program may know of a processor that has this tuning and this many threads.
    pub(crate) fn capacities(&self, threads: u64) -> Capacities {
        Capacities {
            memory: u64::MAX,
            large: self.large,
            sorted_bytes: self.merged_bytes,
            // An element of a selection has at least 8 bytes.
            selected_bytes: 8 * self.selection_room() / 4,
            busy_rows: threads,
            unsplit_memory: 0,
        }
    }

    /// The number of points whose entries one task of a bucketed scatter sorts. They stay in L2.
    pub(crate) fn bucketed_points(&self, kernel: &Kernel, variant: &Variant) -> u64 {
        power_within(4 * self.partition_points / entry_bytes(kernel, variant))
            .max(self.strip_len(kernel))
    }

    /// The number of accumulators that a fold keeps side by side. A long commutative fold keeps few
    /// enough to fit in registers.
    pub(crate) fn accumulator_count(&self, kernel: &Kernel, variant: Variant) -> u64 {
        let (layout, strip) = (kernel.layout(), self.strip_len(kernel));
        if variant.is_long && layout.commutes && !layout.has_borders {
            strip.min(self.lanes)
        } else {
            strip
        }
    }

    /// The number of points in a leaf of a fold's reduction tree.
    pub(crate) fn leaf_len(&self, kernel: &Kernel, variant: Variant) -> u64 {
        let (accumulators, steps) =
            (self.accumulator_count(kernel, variant), power_within(self.sequential_steps.isqrt()));
        match kernel.layout().commutes {
            true => (accumulators * 2).min(self.strip_len(kernel)) * steps,
            false => accumulators,
        }
    }

    /// The number of points that a scan stages before it needs the prefix of the earlier blocks.
    pub(crate) fn block_len(&self, kernel: &Kernel) -> u64 {
        power_within(self.block_bytes / staged_bytes(kernel)).max(self.strip_len(kernel))
    }

    /// Whether each point of a fused kernel should run its inner folds by itself.
    pub(crate) fn suits_short_folds(&self, kernel: &Kernel, sizes: &Sizes) -> bool {
        let Some(length) = kernel.point_folds() else { return false };
        let sized = SizedKernel::new(kernel, sizes, self.large);
        sizes.count(&kernel.space()) > 0
            && sized.suits_short_folds(sized.extent(length), self.sequential_steps)
    }

    /// Whether a scan down columns should run the map that was fused into it.
    pub(crate) fn suits_column_scan(&self, kernel: &Kernel, sizes: &Sizes) -> bool {
        is_column_scan(&SizedKernel::new(kernel, sizes, self.large))
    }

    /// The longest chain of additions that a scatter makes into one element: a partition's
    /// additions into one copy of a bin, and then one addition for each partition.
    pub(crate) fn longest_sum(&self, kernel: &Kernel, sizes: &Sizes) -> u64 {
        let points = sizes.count(&kernel.outer);
        match (self.choose_variant(kernel, sizes).schedule, &kernel.purpose) {
            (Schedule::Bins(copies), Purpose::Scatter { shape, .. }) => {
                let bin_sets = self.bin_sets(points, sizes.count(shape));
                points / (bin_sets * copies) + bin_sets
            }
            _ => points,
        }
    }

    /// Chooses the variant of a kernel for these sizes.
    pub fn choose_variant(&self, kernel: &Kernel, sizes: &Sizes) -> Variant {
        let chooser = Chooser { sized: SizedKernel::new(kernel, sizes, self.large), tuning: self };
        let SizedKernel { rows, length, .. } = chooser.sized;
        let (mut short, points) =
            (chooser.unrolled_folds(MAX_STATEMENTS), rows.saturating_mul(length.max(1)));
        let schedule = match &kernel.purpose {
            Purpose::Map => chooser.transpose().unwrap_or(Schedule::Points),
            Purpose::Fold if let Some(tiled) = chooser.tiled_contraction() => tiled,
            Purpose::Scan(_) if is_column_scan(&chooser) => Schedule::ColumnScan,
            Purpose::Fold | Purpose::Scan(_) if chooser.has_short_rows() => {
                short = Some(length as u32);
                Schedule::Points
            }
            Purpose::Fold => chooser.columns().unwrap_or(Schedule::Fold),
            Purpose::Scan(_) if is_filter(chooser.layout) => Schedule::Filter,
            Purpose::Scan(_) => Schedule::Scan,
            Purpose::Segments => Schedule::Segments,
            Purpose::Sort { .. } | Purpose::RadixSort { .. } => Schedule::Sort,
            Purpose::Scatter { collides: false, .. } => Schedule::Scatter,
            Purpose::Scatter { shape, .. } => chooser.scatter(sizes.count(shape)),
        };
        Variant {
            schedule,
            short,
            channels: chooser.channels(schedule),
            is_narrow: chooser.is_narrow(NARROW_LIMIT),
            is_long: chooser.is_large() && chooser.contiguous_points(schedule) >= 2 * self.lanes,
            has_short_lines: kernel.purpose == Purpose::Map
                && chooser.is_large()
                && chooser.contiguous_points(schedule) <= self.lanes / 2,
            prefetched_reads: read_mask(kernel, |read| chooser.bytes(read) >= self.streamed_bytes),
            streams: chooser.streams(schedule),
            is_tiny: points <= self.tiny_points && !chooser.layout.has_loops,
            proven_checks: chooser.proven_checks(),
        }
    }
}

/// Chooses the variant of a kernel for one launch.
struct Chooser<'a> {
    sized: SizedKernel<'a>,
    tuning: &'a Tuning,
}

impl<'a> std::ops::Deref for Chooser<'a> {
    type Target = SizedKernel<'a>;

    fn deref(&self) -> &SizedKernel<'a> {
        &self.sized
    }
}

impl Chooser<'_> {
    fn last_of(&self, shape: &[SizeId]) -> u64 {
        shape.last().map_or(1, |&size| self.sizes[size] as u64)
    }

    fn channels(&self, schedule: Schedule) -> Option<u32> {
        let SizedKernel { kernel, layout, .. } = self.sized;
        let extent = self.last_of(&kernel.outer);
        let is_plain = kernel.nesting.is_none() && !layout.is_dense && !layout.may_tear;
        // Only a straight-line map with several axes has its work analysed.
        let suits = is_plain && schedule == Schedule::Points && !layout.work_by_axes.is_empty();
        // Several branches would cut a short line into pieces. Unrolled, they are cheap to predict.
        let most = if layout.index_branches > 1 { MAX_UNROLLED_LENGTH } else { MAX_TINY_EXTENT };
        let is_tiny = extent <= most && layout.merged_axes == 0;
        (suits && is_tiny && self.can_unroll(extent, MAX_STATEMENTS)).then_some(extent as u32)
    }

    fn has_short_rows(&self) -> bool {
        let is_plain = self.kernel.nesting.is_none() && !self.kernel.outer.is_empty();
        is_plain
            && self.kernel.inner.as_ref().is_some_and(|inner| inner.len() == 1)
            && self.can_unroll(self.length, MAX_STATEMENTS)
    }

    /// Maps adjacent rows to adjacent lanes if the rows are adjacent in memory or share their
    /// reads.
    fn columns(&self) -> Option<Schedule> {
        let SizedKernel { kernel, layout, .. } = self.sized;
        if !self.is_large()
            || kernel.outer.is_empty()
            || kernel.nesting.is_some()
            || layout.has_locals
        {
            return None;
        }
        let is_wanted = match kernel.layout().contiguous_axis {
            ContiguousAxis::Inner => false,
            ContiguousAxis::Outer => self.last_of(&kernel.outer) > 1,
            ContiguousAxis::Shared => self.last_of(&kernel.outer) >= 2 * LONG_RUN,
        };
        // Unrolling cheap steps lets them share the loads and stores of their accumulators.
        let steps =
            if layout.has_loops { 1 } else { power_within(128 / kernel.size_bucket() as u64) };
        is_wanted.then_some(Schedule::Columns(steps.min(self.tuning.sequential_steps) as usize))
    }

    fn transpose(&self) -> Option<Schedule> {
        let SizedKernel { kernel, layout, .. } = self.sized;
        let transposed = || layout.accesses.iter().filter(|access| access.is_transposed());
        let is_plain = self.is_large() && kernel.nesting.is_none() && !layout.has_loops;
        let axis = transposed().next().filter(|_| is_plain)?.order[0];
        let bytes: u64 = transposed().map(|access| access.bytes as u64).sum();
        let side = power_within((2 * self.tuning.overlapped_tile_bytes / bytes).isqrt())
            .min(self.tuning.strip);
        let shortest = self.last_of(&kernel.outer).min(self.sizes[kernel.outer[axis]] as u64);
        (axis + 1 < kernel.outer.len() && shortest.min(side) >= LONG_RUN)
            .then_some(Schedule::Transpose { axis, side })
    }

    fn scatter(&self, bins: u64) -> Schedule {
        if bins == 0 || self.bin_sets(bins) < 2 {
            let is_shared = bins > 0 && self.rows >= 2 * self.tuning.partition_points;
            return if is_shared { Schedule::BucketedScatter } else { Schedule::Scatter };
        }
        // Replicating the bins breaks the dependency between consecutive points that hit the same
        // bin.
        let room = power_within(BINS_BYTES / bins.saturating_mul(bin_bytes(self.kernel)));
        Schedule::Bins(if room < 4 { 1 } else { room.min(8) })
    }

    fn bin_sets(&self, bins: u64) -> u64 {
        self.tuning.bin_sets(self.rows, bins)
    }

    /// A lower bound on the number of points that are contiguous in memory.
    fn contiguous_points(&self, schedule: Schedule) -> u64 {
        match (schedule, &self.kernel.inner) {
            (_, None) if self.layout.is_dense => self.rows,
            (_, None) => self.line(),
            (Schedule::Points | Schedule::Columns(_) | Schedule::ColumnScan, _) => {
                self.last_of(&self.kernel.outer)
            }
            (_, Some(_)) if self.layout.is_dense => self.length,
            (_, Some(_)) => self.line(),
        }
    }

    fn bytes(&self, operand: &Operand) -> u64 {
        self.sizes.count(&operand.shape).saturating_mul(operand.ty.bytes() as u64)
    }

    fn streams(&self, schedule: Schedule) -> bool {
        let fresh = self.kernel.writes.iter().filter(|write| write.default.is_none());
        let bytes = fresh.map(|write| self.bytes(write));
        cfg!(target_arch = "x86_64")
            && schedule != Schedule::Sort
            && self.contiguous_points(schedule) >= LONG_RUN * LONG_RUN
            && bytes.fold(0, u64::saturating_add) >= self.tuning.streamed_bytes
    }
}
