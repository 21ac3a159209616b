//! Chooses the tiles of a [contraction](accel_opt::kernel::Contraction), and computes its grid.
//!
//! Each shape of tile that fits the registers and the shared memory is given an estimated time, and
//! the fastest is taken if it beats a fold without tiles. The shape does not affect the grouping:
//! each output is folded in order, in spans that follow from the extents alone.

use accel_codegen::tile::ThreadMapping;
use accel_opt::kernel::{Contraction, Geometry};

use super::grid::inner_nodes;
use super::{Chooser, Grid, MAX_TILE_STATEMENTS, Schedule, Variant, WARP, struct_bytes};

/// The threads along one side of a tile, each with the indices that it takes.
const SIDES: [[u32; 2]; 8] = [[2, 4], [4, 4], [4, 8], [8, 4], [8, 8], [16, 4], [16, 8], [32, 8]];
/// The most steps of a stage.
const MAX_DEPTH: u32 = 8;
/// The registers that a thread may fill with outputs and operands. Addresses need the rest.
const MAX_HELD_WORDS: u32 = 204;
/// A thread that holds at most this many words needs only half of the registers that it may have.
const FEW_HELD_WORDS: u32 = 108;
/// The most words that a thread prefetches.
const MAX_FETCHED_WORDS: u32 = 28;
/// The fewest instructions that it takes to fetch one word of an operand and to stage it.
const STAGING_WORK: u32 = 12;
/// The instructions that are lost at the barrier of each stage, for each so many threads of a
/// block. Fewer blocks leave a multiprocessor less to do meanwhile.
const BARRIER_WORK: u32 = 128;
const BARRIER_THREADS: u32 = 128;
/// The instructions that each thread of a busy multiprocessor could issue while a stage is fetched.
const FETCH_WORK: u32 = 256;
/// The instructions that a word of an operand costs a fold without tiles, which reads it from L1.
const UNTILED_WORK: u64 = 5;

/// How the outputs along one side of a tile are shared among threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TileSide {
    /// The threads along this side.
    pub threads: u32,
    /// The indices that each thread takes, a multiple of 4.
    pub items: u32,
    /// How many of those it folds. Tiles lie that much closer, so that the last wastes little.
    pub used: u32,
    /// Whether adjacent threads fetch adjacent steps, and not adjacent indices.
    pub follows_steps: bool,
}

impl TileSide {
    /// The indices of a tile along this side.
    pub fn size(self) -> u32 {
        self.threads * self.items
    }

    /// The distance between tiles along this side.
    pub fn stride(self) -> u32 {
        self.threads * self.used
    }
}

/// The tile of one block of a contraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ContractionTile {
    /// The left side and the right side.
    pub sides: [TileSide; 2],
    /// The steps that are staged in shared memory at a time.
    pub depth: u32,
    /// The steps that are unrolled together.
    pub unroll: u32,
    /// The most steps that an accumulator takes in a row, or 0 if it takes all of a block's.
    pub leaf: u32,
    /// Whether a thread fetches the next stage into registers while it folds this one.
    pub prefetches: bool,
    /// Whether several blocks share the steps of each tile.
    pub is_split: bool,
}

fn words(bytes: usize) -> u32 {
    bytes.div_ceil(4) as u32
}

impl Chooser<'_> {
    /// The variant of a fold that is worth tiling as a contraction.
    pub(super) fn tiled_contraction(&self) -> Option<Variant> {
        let (contraction, extents) = self.contraction()?;
        let span = self.contraction_span(extents);
        let (splits, multiprocessors) = (self.length.div_ceil(span), self.tuning.multiprocessors());
        let is_long = self.layout.rounds_floats && span > self.max_leaf();
        let leaf = if is_long { self.max_leaf() as u32 / 2 } else { 0 };
        let operands = contraction.sides.map(|side| words(side.bytes));

        let staging = contraction.sides.map(|side| {
            let least = words(side.bytes) * STAGING_WORK;
            side.work.clamp(least.into(), (4 * least).into()) as u32
        });
        // With fewer threads than this, a multiprocessor waits out its latencies.
        let busy = u64::from(self.tuning.threads);
        // The instructions that the busiest multiprocessor issues for each step.
        let time = |(tile, _): &(ContractionTile, u32)| {
            let [left, right] = tile.sides;
            let per_side =
                |count: fn(TileSide) -> u32| count(left) * operands[0] + count(right) * operands[1];
            let threads = left.threads * right.threads;
            let per_thread = left.used * right.used * contraction.work as u32
                + 2 * per_side(|side| side.items)
                + (left.size() * staging[0] + right.size() * staging[1]) / threads
                + BARRIER_WORK * threads.div_ceil(BARRIER_THREADS) / tile.depth;
            let blocks = (tiles(tile, extents) * splits).div_ceil(multiprocessors);
            let issued = (blocks * u64::from(threads)).max(busy).saturating_mul(per_thread.into());
            issued.max((self.tuning.threads * FETCH_WORK / tile.depth).into())
        };
        let shapes = SIDES.iter().flat_map(|&left| SIDES.map(|right| [left, right]));
        let fitting = shapes.filter_map(|shape| self.tile(&contraction, shape, leaf, splits > 1));
        let fitting = fitting.map(|(mut tile, held)| {
            for (side, extent) in tile.sides.iter_mut().zip(&extents[1..]).filter(|_| splits == 1) {
                let tiles = extent.div_ceil(side.size().into());
                side.used = extent.div_ceil(tiles * u64::from(side.threads)) as u32;
            }
            (tile, held)
        });
        let (time, (tile, held)) =
            fitting.map(|fit| (time(&fit), fit)).min_by_key(|(time, _)| *time)?;

        let untiled = contraction.work + UNTILED_WORK * u64::from(operands[0] + operands[1]);
        let outputs = (self.rows * splits).div_ceil(multiprocessors).max(busy);
        let threads = tile.sides[0].threads * tile.sides[1].threads;
        // With few enough registers, twice as many threads are resident.
        let resident = if held <= FEW_HELD_WORDS { 512 / threads } else { 1 };
        let mapping = ThreadMapping::Contraction(contraction.groups(self.kernel.outer.len()));
        (time < outputs.saturating_mul(untiled)).then(|| Variant {
            threads,
            resident,
            ..self.variant(Schedule::Contraction(tile), mapping, 1)
        })
    }

    /// The most steps that one accumulator of a float sum takes in a row.
    fn max_leaf(&self) -> u64 {
        128 * self.tuning.iterations
    }

    /// The steps of a block. They are all the steps, unless the outputs alone would leave
    /// multiprocessors idle, or two levels of accumulators would not keep a float sum accurate.
    fn contraction_span(&self, [batch, left, right]: [u64; 3]) -> u64 {
        let tiles = batch * left.div_ceil(64) * right.div_ceil(64);
        let wanted = 4 * self.tuning.multiprocessors();
        let splits = if 2 * tiles >= wanted { 1 } else { 2 * wanted / tiles };
        let span = self.length.div_ceil(splits).clamp(self.max_leaf() / 4, self.max_leaf().pow(2));
        // The blocks of a tile share its steps evenly.
        self.length.div_ceil(self.length.div_ceil(span)).next_multiple_of(16)
    }

    /// The tile of this shape with the deepest stages that fit, and the words that a thread holds.
    fn tile(
        &self,
        contraction: &Contraction,
        shape: [[u32; 2]; 2],
        leaf: u32,
        is_split: bool,
    ) -> Option<(ContractionTile, u32)> {
        let sides = [0, 1].map(|k| {
            let ([threads, items], follows_steps) = (shape[k], contraction.sides[k].follows_steps);
            TileSide { threads, items, used: items, follows_steps }
        });
        let (threads, outputs) = (shape[0][0] * shape[1][0], shape[0][1] * shape[1][1]);
        let work = outputs * contraction.work as u32;
        ((WARP..=self.tuning.threads).contains(&threads)
            && work as usize <= 2 * MAX_TILE_STATEMENTS)
            .then_some(())?;

        let operands = contraction.sides.map(|side| words(side.bytes));
        let both = |count: &dyn Fn(u32) -> u32| {
            count(sides[0].size()) * operands[0] + count(sides[1].size()) * operands[1]
        };
        let element = words(struct_bytes(&self.kernel.element));
        let accumulators = outputs * element * if leaf > 0 { 2 } else { 1 };
        let in_use = (0..2).map(|k| sides[k].items * words(contraction.sides[k].section_bytes));
        // A core that is not unrolled computes all its elements before it folds them.
        let partial = if 2 * work as usize > MAX_TILE_STATEMENTS { element } else { 0 };
        let in_use = in_use.sum::<u32>() + outputs * words(contraction.partial_bytes).max(partial);
        // Gathering the blocks' results holds one item's outputs for each level of a small tree.
        let in_use = in_use.max(if is_split { 4 * sides[1].items * element } else { 0 });
        let fit = |depth: u32| {
            let fetched = both(&|size| (size * depth).div_ceil(threads));
            // Each fetch is a copy of the code of an operand. Each word of it keeps an address.
            let copies: u32 =
                sides.iter().map(|side| (side.size() * depth).div_ceil(threads)).sum();
            let prefetches = fetched <= MAX_FETCHED_WORDS;
            let in_use = if prefetches { in_use + fetched } else { in_use.max(fetched / 2) };
            let held = accumulators + in_use + fetched + copies;
            let shared = 8 * depth * both(&|size| size + 4);
            let fits = (prefetches || depth == 1)
                && held <= MAX_HELD_WORDS
                && (shared as usize) < self.tuning.private_bytes
                && copies as usize * self.kernel.size_bucket() <= 2 * MAX_TILE_STATEMENTS;
            let unroll = (1 << (MAX_TILE_STATEMENTS as u32 / work).max(1).ilog2()).min(depth);
            fits.then_some((
                ContractionTile { sides, depth, unroll, leaf, prefetches, is_split },
                held,
            ))
        };
        let depths = (0..=MAX_DEPTH.ilog2()).rev().map(|log| 1 << log);
        depths.filter(|&depth| u64::from(depth) < 2 * self.length).find_map(fit)
    }

    /// The grid for the points of `geometry`, whose rows must be a box.
    pub(super) fn contraction_grid(&self, tile: &ContractionTile, geometry: &Geometry) -> Grid {
        let (contraction, extents) = self.contraction().expect("the variant is for these sizes");
        let ranges = self.group_ranges(&contraction, &geometry.outer);
        let tiles = tiles(tile, ranges.each_ref().map(|range| range.end - range.start));
        let span = self.contraction_span(extents);
        let row_blocks = (geometry.inner.end - geometry.inner.start).div_ceil(span);
        let [left, right] = tile.sides;
        let outputs = (left.threads * right.size()) as usize;
        Grid {
            blocks: tiles.saturating_mul(row_blocks),
            span,
            row_blocks,
            slots: inner_nodes(row_blocks, self.tuning.column_fan_in()),
            trees: tiles * u64::from(left.items),
            slot_bytes: outputs * struct_bytes(&self.kernel.element),
            axes: ranges.map(|range| [range.start, range.end, range.start, range.end]).to_vec(),
            ..Grid::default()
        }
    }
}

/// The number of tiles that cover a batch and two sides with these extents.
fn tiles(tile: &ContractionTile, [batch, left, right]: [u64; 3]) -> u64 {
    let [height, width] = tile.sides.map(|side| u64::from(side.stride()));
    batch * left.div_ceil(height) * right.div_ceil(width)
}
