//! From a pass and its sizes to a schedule. Every choice is made here, and none while printing.
//!
//! How a fold or a scan is grouped follows from its pass, its shapes and the [`Tuning`], and never
//! from alignment or from the part of it that one launch covers.

mod scatter;
mod sort;

pub use sort::{DIGITS, SortCut};

use accel_core::ir::{SizeId, Sizes, Type};
use accel_core::plan::{Pass, Purpose};
use accel_core::tile::{Tiling, VECTOR_BYTES};

/// The threads of a warp.
pub const WARP: u32 = 32;

/// The numbers behind the schedules. Tests shrink them, so that small inputs reach every path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tuning {
    /// The threads of a block: a power of two, from 32 to 1024.
    pub threads: u32,
    /// How many blocks' results are folded at a time. From 2 to `threads`.
    pub fan_in: u32,
    /// The bytes of its narrowest column that a thread folds between two rounds of shuffles.
    pub fold_tile_bytes: usize,
    /// The rounds of a warp that works on a row alone, or with the others of a busy grid.
    pub rounds: u64,
    /// The number of blocks that keeps a large GPU busy.
    pub busy_blocks: u64,
    /// The bytes that a thread of a long scan holds while it waits for those before it.
    pub scan_bytes: usize,
    /// The shared memory of a block for bins, or for a tile of a sort.
    pub shared_bytes: usize,
    /// Places that are updated under a lock share this many.
    pub locks: u64,
    /// Positions and offsets are 32 bits wide in a pass whose spaces are all smaller than this.
    pub narrow_limit: u64,
    /// Arguments beyond this many are passed in memory. Kernels may have 4096 bytes of them.
    pub max_arguments: usize,
    /// Pageable memory travels through page-locked buffers of this many bytes.
    pub staging_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            threads: 256,
            fan_in: 256,
            fold_tile_bytes: 32,
            rounds: 8,
            busy_blocks: 1024,
            scan_bytes: 128,
            shared_bytes: 16 << 10,
            locks: 1 << 18,
            // Half the range, so that a position past the end does not wrap.
            narrow_limit: 1 << 31,
            max_arguments: 500,
            staging_bytes: 2 << 20,
        }
    }
}

/// Who does the work of a pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// Each thread takes one tile. For passes whose points are independent.
    Map,
    /// Each row is folded or scanned by this many adjacent threads of a warp.
    Teams(u32),
    /// Each row is folded by one block or more.
    Blocks,
    /// Each row is scanned by one block or more, whose threads each hold this many tiles.
    Chain(u32),
    /// A scatter by atomic instructions, straight into its target.
    Atomics,
    /// The same, by way of a copy of the target in each block, which has room for this many bins.
    Bins(u32),
    /// A scatter with any operator, by way of a cache of this many entries in each warp.
    Caches(u32),
}

/// A size class: all that a kernel is specialised for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Class {
    /// Who does the work.
    pub schedule: Schedule,
    /// How its code is unrolled.
    pub tiling: Tiling,
}

/// How a row is cut up under [`Schedule::Blocks`] or [`Schedule::Chain`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cut {
    /// The points of each warp.
    pub span: u64,
    /// The blocks of each row.
    pub blocks: u64,
    /// The partial results that the blocks of a row post, on all levels of their tree.
    pub slots: u64,
}

/// Unrolling stops where a tile would have more statements than this: such a pass is bound by
/// arithmetic, and would only compile slowly.
const MAX_TILE_WEIGHT: usize = 1024;
/// Or where its elements would take more registers than there are to spare.
const MAX_TILE_BYTES: usize = 256;
/// A warp takes a row of up to this many times its usual rounds when there are rows enough.
const MANY_ROWS_FACTOR: u64 = 32;
/// A row is never cut into more blocks than this, which bounds the memory for partial results.
const MAX_BLOCKS_PER_ROW: u64 = 1 << 20;

fn count(sizes: &Sizes, shape: &[SizeId]) -> u64 {
    shape.iter().fold(1, |product, &size| product.saturating_mul(sizes[size] as u64))
}

impl Tuning {
    /// The class of a pass. `aligned` is as in [`Tiling`].
    pub fn classify(&self, pass: &Pass, sizes: &Sizes, aligned: bool) -> Class {
        let rows = count(sizes, &pass.outer);
        let length = pass.inner.as_ref().map(|inner| count(sizes, inner));
        let columns = pass.operands().map(|operand| count(sizes, &operand.shape));
        let largest = columns.chain([rows]).chain(length).max().unwrap_or(0);
        let index = if largest < self.narrow_limit { Type::U32 } else { Type::U64 };

        let tile_bytes =
            if pass.purpose == Purpose::Fold { self.fold_tile_bytes } else { VECTOR_BYTES };
        let width = if pass.outer.is_empty() && length.is_none() {
            1
        } else {
            tile_width(pass, tile_bytes)
        };
        let teams = length.and_then(|length| self.teams(rows, length, width));
        let schedule = match &pass.purpose {
            Purpose::Map => Schedule::Map,
            Purpose::Fold => teams.unwrap_or(Schedule::Blocks),
            Purpose::Scan(_) => teams.unwrap_or_else(|| self.chain(pass, width)),
            Purpose::Scatter { shape, fieldwise } => {
                self.scatter(&pass.element, fieldwise.as_deref(), rows, count(sizes, shape))
            }
        };
        Class { schedule, tiling: Tiling { index, width, aligned } }
    }

    fn chain(&self, pass: &Pass, width: usize) -> Schedule {
        let by_registers = self.scan_bytes / (width * held_bytes(pass));
        let rounds = by_registers.min(2 * MAX_TILE_WEIGHT / (width * pass.weight));
        Schedule::Chain(1 << rounds.max(1).ilog2())
    }

    /// The fan-in of the tree of a scan's blocks.
    pub fn scan_fan_in(&self) -> u32 {
        self.fan_in.min(WARP)
    }

    /// Cuts up a row of `points` under [`Schedule::Chain`].
    pub fn links(&self, rounds: u32, width: usize, points: u64) -> Cut {
        let span = u64::from(rounds * WARP) * width as u64;
        let blocks = points.div_ceil(span * u64::from(self.threads / WARP));
        Cut { span, blocks, slots: inner_nodes(blocks, self.scan_fan_in()) + 1 }
    }

    /// The team that takes a whole row, if one should.
    fn teams(&self, rows: u64, length: u64, width: usize) -> Option<Schedule> {
        let tiles = length.div_ceil(width as u64);
        let has_many_rows = rows >= self.busy_blocks * u64::from(self.threads / WARP);
        let most_rounds = self.rounds * if has_many_rows { MANY_ROWS_FACTOR } else { 1 };
        let most_rounds = if rows < self.busy_blocks / 4 { 1 } else { most_rounds };
        match tiles {
            0..=1 => Some(Schedule::Teams(1)),
            2..=8 => Some(Schedule::Teams(4)),
            _ => (tiles.div_ceil(WARP.into()) <= most_rounds).then_some(Schedule::Teams(WARP)),
        }
    }

    /// Cuts up the `points` that one launch covers of each row of a pass.
    pub fn cut(&self, pass: &Pass, sizes: &Sizes, width: usize, points: u64) -> Cut {
        let length = count(sizes, pass.inner.as_deref().unwrap_or_default());
        let round = u64::from(self.threads) * width as u64;
        // Fewer rounds make more blocks, for a fold that would otherwise leave the GPU idle.
        let in_all = count(sizes, &pass.outer).saturating_mul(length.div_ceil(round));
        let rounds = (in_all / self.busy_blocks).clamp(1, self.rounds);
        let rounds = rounds.max(length.div_ceil(round * MAX_BLOCKS_PER_ROW)).next_power_of_two();
        let blocks = points.div_ceil(round * rounds);
        let span = rounds * u64::from(WARP) * width as u64;
        Cut { span, blocks, slots: inner_nodes(blocks, self.fan_in) }
    }
}

/// The nodes of a tree over `leaves`, apart from its root.
fn inner_nodes(leaves: u64, fan_in: u32) -> u64 {
    let levels = std::iter::successors(Some(leaves), |n| Some(n.div_ceil(fan_in.into())));
    levels.take_while(|&count| count > 1).sum()
}

/// At least the size of a struct of these fields, and a whole number of words.
pub fn struct_bytes(fields: &[Type]) -> usize {
    let widest = fields.iter().map(|ty| ty.bytes()).fold(4, usize::max);
    let end = fields.iter().fold(0usize, |end, ty| end.next_multiple_of(ty.bytes()) + ty.bytes());
    end.max(1).next_multiple_of(widest)
}

/// The registers that each point of a tile keeps while threads cooperate, in bytes.
fn held_bytes(pass: &Pass) -> usize {
    let carried = match &pass.purpose {
        Purpose::Map | Purpose::Fold => return 1,
        Purpose::Scan(carried) => &carried[..],
        Purpose::Scatter { .. } => &[Type::U32],
    };
    pass.element.iter().chain(carried).map(|ty| ty.bytes().max(4)).sum()
}

/// The number of points that gives the narrowest column `bytes`, if the pass can afford it.
fn tile_width(pass: &Pass, bytes: usize) -> usize {
    // Scalars are loaded before the tile, and a row's results are stored after it.
    let rank = pass.outer.len() + pass.inner.as_ref().map_or(0, Vec::len);
    let reads = pass.reads.iter().filter(|read| !read.shape.is_empty());
    let in_tile = reads.chain(pass.writes.iter().filter(|write| write.shape.len() == rank));
    let sizes = in_tile.map(|operand| operand.ty.bytes());
    let (narrowest, widest) = (sizes.clone().min().unwrap_or(4), sizes.clone().max().unwrap_or(4));
    let limits = [
        bytes / narrowest,
        // Threads whose tiles lie far apart coalesce poorly.
        2 * bytes / widest,
        MAX_TILE_BYTES / sizes.sum::<usize>().max(1),
        MAX_TILE_BYTES / 2 / held_bytes(pass),
        MAX_TILE_WEIGHT / pass.weight,
    ];
    1 << limits.into_iter().min().unwrap_or(1).max(1).ilog2()
}
