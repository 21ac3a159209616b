//! Chooses a kernel variant and a grid from a kernel and its sizes. Every scheduling decision is
//! made here, and none while printing.
//!
//! The *grouping* of a fold or a scan is the shape of the tree in which it combines its operands.
//! The grouping follows from the kernel, its shapes and the [`Tuning`], and never from timing, free
//! memory or addresses, so float results are reproducible. A small launch gets one of a few general
//! variants, so that varying sizes cause little compilation. A large launch gets a variant that is
//! specialised for its shape.

mod boxes;
mod column_scan;
mod contraction;
mod fold;
mod grid;
mod map;
mod matmul;
mod pipeline;
mod scan;
mod scatter;
mod sort;
mod tuning;
mod windows;

pub use accel_codegen::pipeline::WARP;
use accel_codegen::tile::{Lines, Run, ThreadMapping, Tiling, VECTOR_BYTES};
use accel_codegen::variant::{MAX_UNROLLED_LENGTH, SizedKernel, power_within};
use accel_ir::limits::MAX_RANK;
use accel_ir::{Sizes, Type, struct_bytes};
use accel_opt::kernel::{Kernel, Purpose};
pub use column_scan::ColumnStrip;
pub use contraction::{ContractionTile, TileSide};
pub use grid::Grid;
pub use matmul::suits_cublas;
pub use pipeline::{Chip, PipelineVariant};
pub use scatter::is_atomic;
pub use sort::RADIX;
pub use tuning::Tuning;

/// Code whose [cost](accel_opt::analysis::compile_cost::cost) is greater than this is outlined.
/// NVRTC takes about a second for code at this limit.
pub(crate) const INLINE_LIMIT: usize = 2048;

/// What fusion assumes of a GPU.
pub const COST_MODEL: accel_opt::CostModel =
    accel_opt::CostModel { has_costly_arithmetic: false, stencil_tile: [4, 8, 2] };

/// The parallel algorithm of a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// Each thread takes one tile, and any short loops inside it.
    Map,
    /// Like `Map`, but consecutive blocks take the same part of consecutive slices along the first
    /// axis, so that the data that those slices share is still in L2.
    BlockSwizzle,
    /// A register-tiled stencil. Each thread takes a box of the interior, and extra blocks take the
    /// border.
    Stencil,
    /// Like `Stencil`, but each thread takes this many boxes in turn, so that they share the terms
    /// that ignore one axis.
    WalkedBoxes(u8),
    /// Each block reads a box in one order and writes it in another, through shared memory.
    TiledTranspose {
        /// The logarithm of the box's extent along each axis.
        logs: [u8; MAX_RANK],
        /// The axes, ordered by the stride of the reads, smallest first.
        order: [u8; MAX_RANK],
    },
    /// Adjacent lanes of one warp loop over each row, to fold or scan it.
    LanesPerRow {
        /// The lanes for each row.
        lanes: u32,
        /// The iterations of a scan whose loads are issued together.
        batch: u32,
    },
    /// A group of threads holds each row in registers.
    RegisterRows,
    /// A block runs all the loops over a row, which stays in registers and caches. Each
    /// multiprocessor has one block, which takes rows in turn.
    CachedRows,
    /// A contraction, in tiles whose operands pass through shared memory.
    Contraction(ContractionTile),
    /// A scan in which adjacent threads take adjacent rows.
    ColumnScan(ColumnStrip),
    /// A column reduction. This many adjacent threads fold adjacent rows, and the rest of the block
    /// shares the steps of those rows.
    ColumnReduce(u32),
    /// Each row is folded by one block or more.
    BlockReduce,
    /// A single-pass scan with decoupled look-back, by one or more blocks for each row.
    SinglePassScan {
        /// The tiles of each thread.
        iterations: u32,
        /// How many tiles fit in a thread's registers. If not all do, the thread computes each tile
        /// twice.
        in_registers: u32,
    },
    /// This many adjacent lanes scan each row, and peel off its unaligned head and tail.
    PeeledScan(u32),
    /// Stream compaction that ranks the selected points by warp ballot.
    BallotCompaction,
    /// Stream compaction that stages the selected elements in shared memory, with this many tiles
    /// for each thread.
    StagedCompaction(u32),
    /// A merge-path segmented reduction that stages this many elements at a time.
    MergePath(u32),
    /// A bitonic network sorts each row in registers.
    BitonicRows {
        /// The threads for each row.
        group: u32,
        /// The elements of each thread.
        items: u32,
        /// Whether a thread computes its elements by unrolled code.
        is_unrolled: bool,
    },
    /// A block selects some ranks from each row, by sampling.
    SampleSelect {
        /// The most candidates that it holds.
        room: u32,
        /// The elements whose loads a thread issues together.
        batch: u32,
    },
    /// The first two kernels of a radix sort, which compute its elements.
    Radix,
    /// A scatter whose points never collide, so that it needs neither atomics nor locks.
    DirectScatter,
    /// A scatter by atomic instructions, straight into its target. Each block has private bins for
    /// this many keys, so that frequent keys do not contend.
    GlobalAtomics(u32),
    /// A scatter by atomics into a histogram that is privatised for each block, with room for this
    /// many bins.
    BlockHistogram(u32),
    /// A scatter with any operator into a histogram that is privatised for each thread, with this
    /// many bins.
    ThreadHistogram(u32),
    /// A scatter with any operator, by warp aggregation and a cache of this many entries for each
    /// warp.
    WarpAggregated(u32),
}

/// A kernel variant: everything that the generated code is specialised for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Variant {
    /// The parallel algorithm.
    pub schedule: Schedule,
    /// The threads of a block.
    pub threads: u32,
    /// The blocks that must fit on a multiprocessor, which bounds their registers.
    pub resident: u32,
    /// Whether the first blocks take the last points, as [`Kernel::descends`] asks.
    pub descends: bool,
    /// How its code is unrolled.
    pub tiling: Tiling,
}

impl Variant {
    /// The expression for the number of a block's share of the points.
    pub(crate) fn block(&self) -> &'static str {
        if self.descends { "(gridDim.x - 1 - blockIdx.x)" } else { "blockIdx.x" }
    }

    /// The run of a tile along the innermost axis that threads share.
    pub fn run(&self) -> Run {
        match self.tiling.mapping {
            ThreadMapping::Run(_, run)
            | ThreadMapping::Columns { steps: run, .. }
            | ThreadMapping::LongRows { rest: run, .. } => run,
            ThreadMapping::Rows(_)
            | ThreadMapping::Boxes(_)
            | ThreadMapping::WalkedBoxes(..)
            | ThreadMapping::Transpose
            | ThreadMapping::Contraction(_)
            | ThreadMapping::Custom => Run::adjacent(1),
        }
    }
}

/// A tile is unrolled to at most this many statements. A longer kernel is bound by arithmetic, so
/// more unrolling would only slow its compilation.
const MAX_TILE_STATEMENTS: usize = 1024;
/// A tile holds at most this many bytes of elements, so that it fits in the spare registers.
const MAX_TILE_BYTES: usize = 256;

/// Whether a fold computes the points of a partial tile together, and not one after another. That
/// hides their latency, but takes a second copy of the tile's code.
pub(crate) fn batches_partial_tiles(kernel: &Kernel) -> bool {
    kernel.size_bucket() <= 32 && !kernel.layout().has_loops
}

/// The greatest power of two up to `width` that divides `extent`.
fn power_dividing(width: usize, extent: u64) -> usize {
    1 << width.ilog2().min(extent.trailing_zeros())
}

/// Chooses the variant of a kernel for one launch.
#[derive(Clone, Copy)]
struct Chooser<'a> {
    sized: SizedKernel<'a>,
    tuning: &'a Tuning,
    /// As in [`Tiling`].
    aligned: bool,
}

impl<'a> std::ops::Deref for Chooser<'a> {
    type Target = SizedKernel<'a>;

    fn deref(&self) -> &SizedKernel<'a> {
        &self.sized
    }
}

impl Tuning {
    fn chooser<'a>(&'a self, kernel: &'a Kernel, sizes: &'a Sizes, aligned: bool) -> Chooser<'a> {
        Chooser { sized: SizedKernel::new(kernel, sizes, self.large), tuning: self, aligned }
    }

    /// Whether a spliced kernel is better than its unfused fallback at these sizes.
    pub fn prefers_fused(&self, kernel: &Kernel, sizes: &Sizes) -> bool {
        let chooser = self.chooser(kernel, sizes, true);
        match kernel.point_folds() {
            _ if chooser.rows == 0 || chooser.length == 0 => false,
            Some(length) => chooser.suits_short_folds(sizes[length] as u64),
            None if kernel.holds_slices() => chooser.fused_rows().is_some(),
            None if kernel.is_interchanged() => chooser.column_scan().is_some(),
            None => chooser.is_large() && chooser.stencil().is_some(),
        }
    }

    /// Chooses the variant of a kernel, which must [suit](Self::prefers_fused) its sizes. `aligned`
    /// is as in [`Tiling`].
    pub fn choose_variant(&self, kernel: &Kernel, sizes: &Sizes, aligned: bool) -> Variant {
        let chooser = self.chooser(kernel, sizes, aligned);
        let mut variant = match &kernel.purpose {
            Purpose::Map => chooser.map(),
            Purpose::Fold => chooser.fold(),
            Purpose::Segments => chooser.segments(),
            Purpose::Scan(carried) => chooser.scan(carried),
            Purpose::Scatter { shape, fieldwise, collides } => {
                chooser.scatter(fieldwise.as_deref(), sizes.count(shape), *collides)
            }
            Purpose::RadixSort { .. } => chooser.radix_sort(),
            Purpose::Sort { count } => chooser.sort(count.map(|count| sizes[count] as u64)),
        };
        variant.tiling.point_folds = variant.tiling.point_folds.or_else(|| chooser.short_folds());
        // Fewer points stay in L2 as a whole.
        variant.descends =
            kernel.descends && chooser.rows.saturating_mul(chooser.length) >= 64 * self.large;
        variant.tiling.proven_checks = chooser.proven_checks();
        variant.resident = variant.resident.min(self.resident_threads / variant.threads).max(1);
        variant
    }
}

impl Chooser<'_> {
    /// Builds a variant whose tiles are aligned to `unit` elements, where the sizes allow that.
    fn variant(&self, schedule: Schedule, mapping: ThreadMapping, unit: usize) -> Variant {
        let (SizedKernel { kernel, layout, .. }, tuning) = (self.sized, self.tuning);
        let index = if self.is_narrow(tuning.narrow_limit) { Type::U32 } else { Type::U64 };

        // The simplified addresses of a dense kernel with one loop hold no size, so divisibility
        // does not matter.
        let is_flat = layout.is_dense
            && (kernel.outer.is_empty() || kernel.inner.is_none())
            && kernel.nesting.is_none();
        let unit = unit.min(VECTOR_BYTES / self.narrowest());
        let mut divisible = 0;
        for (bit, &size) in layout.sizes.iter().enumerate() {
            let is_asked = unit > 1 && !is_flat && (self.is_large() || kernel.nesting.is_some());
            divisible |= u32::from(is_asked && self.sizes[size] % unit as i64 == 0) << bit;
        }
        let multiples = (if divisible == 0 { 1 } else { unit as u32 }, divisible);
        let (aligned, (short, point_folds, proven_checks, lines)) =
            (self.aligned, Default::default());
        let trip_count = layout.trip_count.map(|size| self.sizes[size] as u64);
        let trip_count = trip_count
            .filter(|&count| self.is_large() && count <= MAX_UNROLLED_LENGTH)
            .map(|count| count as u32);
        let tiling = Tiling {
            index,
            aligned,
            mapping,
            multiples,
            short,
            point_folds,
            trip_count,
            proven_checks,
            lines,
        };
        Variant { schedule, threads: tuning.threads, resident: 1, descends: false, tiling }
    }

    /// Builds a variant whose tiles are runs along the innermost loop that threads share.
    fn runs(&self, schedule: Schedule, width: usize) -> Variant {
        let space = self.kernel.inner.as_ref().unwrap_or(&self.kernel.outer);
        let last = space.last().map_or(1, |&size| self.extent(size));
        // A tile that lies within one row computes the row's index only once, which can be worth a
        // narrower tile.
        let divides = self.is_large() && space.len() > 1;
        let within = |extent: u64| {
            let within = power_dividing(width, extent);
            let is_wide = within == width || within >= 4;
            (divides && !self.layout.is_dense && self.aligned && is_wide).then_some(within)
        };
        let (run, lines) = match (within(last), within(self.line())) {
            (Some(within), _) => (Run { in_row: true, ..Run::adjacent(within) }, Lines::Any),
            (_, Some(within)) => (Run::adjacent(within), Lines::One),
            _ if divides && self.kernel.inner.is_some() && self.line() >= width as u64 => {
                (Run::adjacent(width), Lines::Two)
            }
            _ => (Run::adjacent(width), Lines::Any),
        };
        let mapping = ThreadMapping::Run(self.kernel.inner.is_some().into(), run);
        let mut variant = self.variant(schedule, mapping, run.width);
        variant.tiling.lines = lines;
        variant
    }

    /// The element sizes of the columns that the points touch. Scalars are loaded before a tile,
    /// and a row's results are stored after it.
    fn columns(&self) -> impl Iterator<Item = usize> + Clone {
        let rank = self.kernel.outer.len() + self.kernel.inner.as_ref().map_or(0, Vec::len);
        let reads = self.kernel.reads.iter().filter(|read| !read.shape.is_empty());
        let is_scattered = matches!(self.kernel.purpose, Purpose::Scatter { .. });
        let writes = self
            .kernel
            .writes
            .iter()
            .filter(move |write| write.shape.len() == rank && !is_scattered);
        reads.chain(writes).map(|operand| operand.ty.bytes())
    }

    fn narrowest(&self) -> usize {
        self.columns().min().unwrap_or(4)
    }

    /// The most points that a tile can afford, if each keeps `held` bytes while threads cooperate.
    fn affordable(&self, held: usize) -> usize {
        let by_code = MAX_TILE_STATEMENTS / self.kernel.size_bucket();
        let by_short_folds = self.short_folds().map_or(usize::MAX, |n| {
            4 * MAX_TILE_STATEMENTS / (self.kernel.size_bucket() * n.max(1) as usize)
        });
        let by_registers =
            (MAX_TILE_BYTES / self.columns().sum::<usize>().max(1)).min(MAX_TILE_BYTES / 2 / held);
        power_within(by_code.min(by_short_folds).min(by_registers))
    }

    /// The width of a tile that covers `bytes` of the narrowest column, limited to what a tile can
    /// afford.
    fn width(&self, bytes: usize, held: usize) -> usize {
        // Threads whose tiles lie far apart coalesce poorly.
        let by_widest = 2 * bytes / self.columns().max().unwrap_or(4);
        power_within((bytes / self.narrowest()).min(by_widest)).min(self.affordable(held))
    }
}
