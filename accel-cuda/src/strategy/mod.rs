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

pub use grid::Grid;
pub use scatter::is_atomic;
pub use sort::DIGITS;
pub use tuning::Tuning;

use accel_core::analysis::Layout;
use accel_core::ir::{SizeId, Sizes, Type, struct_bytes};
use accel_core::limits::MAX_RANK;
use accel_core::plan::{Joint, Pass, Purpose};
use accel_core::tile::{Cover, Run, Tiling, VECTOR_BYTES};

/// The threads of a warp.
pub const WARP: u32 = 32;

/// Who does the work of a pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// Each thread takes one tile, and any short loops inside it.
    Map,
    /// The same, but consecutive blocks take the same part of consecutive slices along the first axis,
    /// so that what those share is still in the cache.
    Strands,
    /// Each thread takes a box away from the edges. Other blocks take the points around those.
    Boxes,
    /// Each block reads a box in one order and writes it in another, through shared memory.
    Turn {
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
        rounds: u32,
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
pub struct Class {
    /// Who does the work.
    pub schedule: Schedule,
    /// The threads of a block.
    pub threads: u32,
    /// The blocks that must fit on a multiprocessor, which bounds their registers.
    pub resident: u32,
    /// How its code is unrolled.
    pub tiling: Tiling,
}

impl Class {
    /// The run of a tile along the innermost axis that threads share.
    pub fn run(&self) -> Run {
        match self.tiling.cover {
            Cover::Run(_, run) | Cover::Columns { steps: run, .. } => run,
            Cover::Rows(_) | Cover::Boxes(_) | Cover::Turn | Cover::Lines(_) => Run::adjacent(1),
        }
    }
}

/// Unrolling stops where a tile would have more statements than this: such a pass is bound by
/// arithmetic, and would only compile slowly.
const MAX_TILE_WEIGHT: usize = 1024;
/// Or where its elements would take more registers than there are to spare.
const MAX_TILE_BYTES: usize = 256;

/// The greatest power of two that is at most `limit`, or 1.
fn power_within(limit: usize) -> usize {
    1 << limit.max(1).ilog2()
}

/// The greatest power of two up to `width` that divides `extent`.
fn dividing(width: usize, extent: u64) -> usize {
    1 << width.ilog2().min(extent.trailing_zeros())
}

/// A pass at some sizes.
#[derive(Clone, Copy)]
struct Job<'a> {
    tuning: &'a Tuning,
    pass: &'a Pass,
    layout: &'a Layout,
    sizes: &'a Sizes,
    /// As in [`Tiling`].
    aligned: bool,
    /// The points of the outer loop.
    rows: u64,
    /// Those of the inner loop; 1 if there is none.
    length: u64,
}

impl Tuning {
    fn job<'a>(&'a self, pass: &'a Pass, sizes: &'a Sizes, aligned: bool) -> Job<'a> {
        let (rows, inner) = (sizes.count(&pass.outer), pass.inner.as_deref().unwrap_or_default());
        Job {
            tuning: self,
            pass,
            layout: pass.layout(),
            sizes,
            aligned,
            rows,
            length: sizes.count(inner),
        }
    }

    /// Whether a joint pass is better than its parts.
    pub fn suits(&self, pass: &Pass, sizes: &Sizes) -> bool {
        let job = self.job(pass, sizes, true);
        match pass.joint {
            _ if job.rows == 0 || job.length == 0 => false,
            Some(Joint::Rows) => job.team().is_some(),
            Some(Joint::Stencils) => job.is_large() && job.boxes().is_some(),
            Some(Joint::ShortFolds(length)) => job.suits_short_folds(sizes[length] as u64),
            None => true,
        }
    }

    /// The class of a pass, which must suit its sizes. `aligned` is as in [`Tiling`].
    pub fn classify(&self, pass: &Pass, sizes: &Sizes, aligned: bool) -> Class {
        let job = self.job(pass, sizes, aligned);
        let mut class = match &pass.purpose {
            Purpose::Map => job.map(),
            Purpose::Fold => job.fold(),
            Purpose::Segments => job.segments(),
            Purpose::Scan(carried) => job.scan(carried),
            Purpose::Scatter { shape, fieldwise } => {
                job.scatter(fieldwise.as_deref(), sizes.count(shape))
            }
        };
        class.tiling.short = class.tiling.short.or_else(|| job.short_folds());
        class.resident = class.resident.min(self.resident_threads / class.threads).max(1);
        class
    }
}

impl Job<'_> {
    fn is_large(&self) -> bool {
        self.rows.saturating_mul(self.length) >= self.tuning.large
    }

    fn extent(&self, size: SizeId) -> u64 {
        self.sizes[size] as u64
    }

    /// The class in which the addresses of a tile are aligned to `unit` elements, where the sizes allow.
    fn class(&self, schedule: Schedule, cover: Cover, unit: usize) -> Class {
        let Job { pass, layout, tuning, .. } = *self;
        // Beside an extent of zero, the others must still fit.
        let points = |shape: &[SizeId]| {
            shape.iter().fold(1u64, |all, &n| all.saturating_mul(self.extent(n).max(1)))
        };
        let shapes =
            pass.operands().map(|operand| &operand.shape).chain([&pass.outer]).chain(&pass.inner);
        let largest = shapes.map(|shape| points(shape)).max().unwrap_or(0);
        let index = if largest < tuning.narrow_limit { Type::U32 } else { Type::U64 };

        // The addresses of a dense pass with one loop hold no size once they are simplified.
        let is_flat = layout.is_dense
            && (pass.outer.is_empty() || pass.inner.is_none())
            && pass.joint.is_none();
        let unit = unit.min(VECTOR_BYTES / self.narrowest());
        let mut marks = 0;
        for (bit, &size) in layout.sizes.iter().enumerate() {
            let is_asked = unit > 1 && !is_flat && (self.is_large() || pass.joint.is_some());
            marks |= u32::from(is_asked && self.sizes[size] % unit as i64 == 0) << bit;
        }
        let multiples = (if marks == 0 { 1 } else { unit as u32 }, marks);
        let tiling = Tiling { index, aligned: self.aligned, cover, multiples, short: None };
        Class { schedule, threads: tuning.threads, resident: 1, tiling }
    }

    /// A class whose tiles are runs along the innermost loop that threads share.
    fn runs(&self, schedule: Schedule, width: usize) -> Class {
        let space = self.pass.inner.as_ref().unwrap_or(&self.pass.outer);
        let last = space.last().map_or(1, |&size| self.extent(size));
        // A tile that lies within a row finds its row once, and a shorter one may pay for that.
        let within = dividing(width, last);
        let in_row = self.is_large()
            && self.aligned
            && !self.layout.is_dense
            && space.len() > 1
            && (within == width || within >= 4);
        let run = Run { in_row, ..Run::adjacent(if in_row { within } else { width }) };
        self.class(schedule, Cover::Run(self.pass.inner.is_some().into(), run), run.width)
    }

    /// The element sizes of the columns that the points touch. Scalars are loaded before a tile, and
    /// a row's results are stored after it.
    fn columns(&self) -> impl Iterator<Item = usize> + Clone {
        let rank = self.pass.outer.len() + self.pass.inner.as_ref().map_or(0, Vec::len);
        let reads = self.pass.reads.iter().filter(|read| !read.shape.is_empty());
        let is_scattered = matches!(self.pass.purpose, Purpose::Scatter { .. });
        let writes =
            self.pass.writes.iter().filter(move |write| write.shape.len() == rank && !is_scattered);
        reads.chain(writes).map(|operand| operand.ty.bytes())
    }

    fn narrowest(&self) -> usize {
        self.columns().min().unwrap_or(4)
    }

    /// The most points that a tile can afford, if each keeps `held` bytes while threads cooperate.
    fn affordable(&self, held: usize) -> usize {
        let by_code = MAX_TILE_WEIGHT / self.pass.heft();
        let by_short_folds = self
            .short_folds()
            .map_or(usize::MAX, |n| 4 * MAX_TILE_WEIGHT / (self.pass.heft() * n.max(1) as usize));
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
