//! From a pass and its sizes to a schedule. Every choice is made here, and none while printing.
//!
//! How a fold or a scan is grouped follows from its pass, its shapes and the [`Tuning`], and never
//! from timing, free memory or where its arrays lie. A small launch gets one of a few general
//! classes, so that sizes which vary cause little compiling. A large one gets a class made for its
//! shape.

mod fold;
mod grid;
mod map;
mod scan;
mod scatter;
mod sort;
mod tuning;

use accel_codegen::tile::{Run, ThreadMapping, Tiling, VECTOR_BYTES};
use accel_codegen::variant::{SHORT, SizedKernel, power_within};
use accel_ir::limits::MAX_RANK;
use accel_ir::{Sizes, Type, struct_bytes};
use accel_opt::kernel::{Fusion, Kernel, Purpose};
pub use grid::Grid;
pub use scatter::is_atomic;
pub use sort::DIGITS;
pub use tuning::Tuning;

/// What fusion assumes of a GPU.
pub const COST_MODEL: accel_opt::CostModel =
    accel_opt::CostModel { has_costly_arithmetic: false, stencil_tile: [4, 8, 2] };

/// The threads of a warp.
pub const WARP: u32 = 32;

/// Who does the work of a pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// Each thread takes one tile, and any short loops inside it.
    Map,
    /// The same, but consecutive blocks take the same part of consecutive slices along the first axis,
    /// so that what those share is still in the cache.
    BlockSwizzle,
    /// Each thread takes a box away from the edges. Other blocks take the points around those.
    Boxes,
    /// Each block reads a box in one order and writes it in another, through shared memory.
    Transpose {
        /// The logarithm of the box's extent along each axis.
        logs: [u8; MAX_RANK],
        /// The axes, from the one that moves the reads least.
        order: [u8; MAX_RANK],
    },
    /// Each row is folded or scanned round by round by adjacent threads of a warp.
    Teams {
        /// How many threads.
        lanes: u32,
        /// The rounds of a scan whose loads are issued together.
        batch: u32,
    },
    /// Each row is held in the registers of a team.
    Rows,
    /// This many adjacent threads fold adjacent rows, and the rest of the block shares their steps.
    Columns(u32),
    /// Each row is folded by one block or more.
    Blocks,
    /// Each row is scanned by one block or more.
    Chain {
        /// The tiles of each thread.
        iterations: u32,
        /// How many of those fit in its registers. If not all, it fetches each twice.
        held: u32,
    },
    /// Each row is scanned by this many adjacent threads, in tiles that start at aligned addresses.
    Skewed(u32),
    /// A scan that counts, by votes.
    Count,
    /// A filter that packs what it keeps in shared memory, with this many tiles for each thread.
    Pack(u32),
    /// Each block takes an equal share of all elements and segments, and stages this many at a time.
    Segments(u32),
    /// A scatter by atomic instructions, straight into its target.
    Atomics,
    /// The same, by way of a copy of the target in each block, which has room for this many bins.
    Bins(u32),
    /// A scatter with any operator, by way of this many bins for each thread.
    Private(u32),
    /// A scatter with any operator, by way of a cache of this many entries in each warp.
    Caches(u32),
}

/// A size class: all that a kernel is specialised for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Variant {
    /// Who does the work.
    pub schedule: Schedule,
    /// The threads of a block.
    pub threads: u32,
    /// The blocks that must fit on a multiprocessor, which bounds their registers.
    pub resident: u32,
    /// How its code is unrolled.
    pub tiling: Tiling,
}

impl Variant {
    /// The run of a tile along the innermost axis that threads share.
    pub fn run(&self) -> Run {
        match self.tiling.mapping {
            ThreadMapping::Run(_, run) | ThreadMapping::Columns { steps: run, .. } => run,
            ThreadMapping::Rows(_)
            | ThreadMapping::Boxes(_)
            | ThreadMapping::Transpose
            | ThreadMapping::Custom => Run::adjacent(1),
        }
    }
}

/// Unrolling stops where a tile would have more statements than this: such a pass is bound by
/// arithmetic, and would only compile slowly.
const MAX_TILE_STATEMENTS: usize = 1024;
/// Or where its elements would take more registers than there are to spare.
const MAX_TILE_BYTES: usize = 256;

/// The greatest power of two up to `width` that divides `extent`.
fn dividing(width: usize, extent: u64) -> usize {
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

    /// Whether a joint pass is better than its parts.
    pub fn suits(&self, kernel: &Kernel, sizes: &Sizes) -> bool {
        let chooser = self.chooser(kernel, sizes, true);
        match kernel.fusion {
            _ if chooser.rows == 0 || chooser.length == 0 => false,
            Some(Fusion::Rows) => chooser.team().is_some(),
            Some(Fusion::Stencils) => chooser.is_large() && chooser.boxes().is_some(),
            Some(Fusion::ShortFolds(length)) => chooser.suits_short_folds(sizes[length] as u64),
            None => true,
        }
    }

    /// The class of a pass, which must suit its sizes. `aligned` is as in [`Tiling`].
    pub fn choose_variant(&self, kernel: &Kernel, sizes: &Sizes, aligned: bool) -> Variant {
        let chooser = self.chooser(kernel, sizes, aligned);
        let mut variant = match &kernel.purpose {
            Purpose::Map => chooser.map(),
            Purpose::Fold => chooser.fold(),
            Purpose::Segments => chooser.segments(),
            Purpose::Scan(carried) => chooser.scan(carried),
            Purpose::Scatter { shape, fieldwise } => {
                chooser.scatter(fieldwise.as_deref(), sizes.count(shape))
            }
        };
        variant.tiling.short = variant.tiling.short.or_else(|| chooser.short_folds());
        variant.resident = variant.resident.min(self.resident_threads / variant.threads).max(1);
        variant
    }
}

impl Chooser<'_> {
    /// The class in which the addresses of a tile are aligned to `unit` elements, where the sizes allow.
    fn variant(&self, schedule: Schedule, mapping: ThreadMapping, unit: usize) -> Variant {
        let (SizedKernel { kernel, layout, .. }, tuning) = (self.sized, self.tuning);
        let index = if self.is_narrow(tuning.narrow_limit) { Type::U32 } else { Type::U64 };

        // The addresses of a dense pass with one loop hold no size once they are simplified.
        let is_flat = layout.is_dense
            && (kernel.outer.is_empty() || kernel.inner.is_none())
            && kernel.fusion.is_none();
        let unit = unit.min(VECTOR_BYTES / self.narrowest());
        let mut marks = 0;
        for (bit, &size) in layout.sizes.iter().enumerate() {
            let is_asked = unit > 1 && !is_flat && (self.is_large() || kernel.fusion.is_some());
            marks |= u32::from(is_asked && self.sizes[size] % unit as i64 == 0) << bit;
        }
        let multiples = (if marks == 0 { 1 } else { unit as u32 }, marks);
        let tiling = Tiling { index, aligned: self.aligned, mapping, multiples, short: None };
        Variant { schedule, threads: tuning.threads, resident: 1, tiling }
    }

    /// A class whose tiles are runs along the innermost loop that threads share.
    fn runs(&self, schedule: Schedule, width: usize) -> Variant {
        let space = self.kernel.inner.as_ref().unwrap_or(&self.kernel.outer);
        let last = space.last().map_or(1, |&size| self.extent(size));
        // A tile that lies within a row finds its row once, and a shorter one may pay for that.
        let within = dividing(width, last);
        let in_row = self.is_large()
            && self.aligned
            && !self.layout.is_dense
            && space.len() > 1
            && (within == width || within >= 4);
        let run = Run { in_row, ..Run::adjacent(if in_row { within } else { width }) };
        self.variant(
            schedule,
            ThreadMapping::Run(self.kernel.inner.is_some().into(), run),
            run.width,
        )
    }

    /// The element sizes of the columns that the points touch. Scalars are loaded before a tile, and
    /// a row's results are stored after it.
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

    /// The number of points that gives the narrowest column `bytes`, if a tile can afford it.
    fn width(&self, bytes: usize, held: usize) -> usize {
        // Threads whose tiles lie far apart coalesce poorly.
        let by_widest = 2 * bytes / self.columns().max().unwrap_or(4);
        power_within((bytes / self.narrowest()).min(by_widest)).min(self.affordable(held))
    }
}
