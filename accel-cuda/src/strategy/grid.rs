//! How one launch of a class is cut into blocks.

use accel_codegen::tile::ThreadMapping;
use accel_opt::kernel::{Geometry, Purpose};
use accel_opt::partition::{Units, WINDOW_ALIGNMENT};
use accel_runtime::exec::Launch;

use super::scatter::POINTS_PER_BIN;
use super::{Chooser, Schedule, Tuning, Variant, WARP, struct_bytes};

/// A row is never cut into more blocks than this, which bounds the memory for partial results.
const MAX_BLOCKS_PER_ROW: u64 = 1 << 20;
/// A thread that folds a column adds up no more tiles than this, so that float sums stay accurate.
const MAX_COLUMN_ROUNDS: u64 = 256;
/// A block's count of points for one bin must fit in 32 bits.
const MAX_POINTS_PER_BLOCK: u64 = 1 << 31;

/// The blocks of a launch, and the numbers that its kernel needs to find their work.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grid {
    /// In all.
    pub blocks: u64,
    /// The points of a row that each warp takes; or each block, for columns and segments.
    pub span: u64,
    /// The blocks that share a row.
    pub row_blocks: u64,
    /// Those of them that earlier launches have run, if a scan resumes.
    pub first_block: u64,
    /// The partial results that those post, on all levels of their tree.
    pub slots: u64,
    /// How many such trees there are, or strands.
    pub trees: u64,
    /// The bytes of a partial result.
    pub slot_bytes: usize,
    /// For each axis of a box: where the launch begins and ends, and where its boxes do.
    pub axes: Vec<[u64; 4]>,
    /// The blocks that take the points around the boxes.
    pub frame_blocks: u64,
}

impl Grid {
    /// The memory of a scan: the state of its tickets, and its nodes, each word with an epoch.
    pub fn link_bytes(&self) -> u64 {
        8 + 2 * self.trees * self.slots * self.slot_bytes as u64
    }
}

/// The nodes of a tree over `leaves`, apart from its root.
fn inner_nodes(leaves: u64, fan_in: u32) -> u64 {
    let levels = std::iter::successors(Some(leaves), |n| Some(n.div_ceil(fan_in.into())));
    levels.take_while(|&count| count > 1).sum()
}

impl Tuning {
    /// The fan-in of the tree of a scan's blocks.
    pub fn scan_fan_in(&self) -> u32 {
        self.fan_in.min(WARP)
    }

    /// The most blocks' results that each thread of a column folds at a time.
    pub fn column_fan_in(&self) -> u32 {
        self.fan_in.min(8)
    }

    /// Where a launch of all of a pass may be cut. A leaf is what one block takes.
    pub fn units<B>(&self, variant: &Variant, launch: &Launch<'_, B>) -> Units {
        let one_row = Geometry { outer: 0..1, ..launch.geometry.clone() };
        let grid = || self.grid_of(variant, launch, &one_row);
        let warps = u64::from(variant.threads / WARP);
        let leaves =
            |outer, leaf: u64, carry_bytes| Units { outer, inner: Some(leaf.max(1)), carry_bytes };
        match (variant.schedule, variant.tiling.mapping) {
            (Schedule::Boxes | Schedule::Transpose { .. }, _) if launch.kernel.outer.len() > 1 => {
                Units::of_rows(launch.slice())
            }
            (Schedule::Skewed(_) | Schedule::Rows, _) => Units::of_rows(1),
            (Schedule::Teams { .. }, _) => leaves(1, one_row.inner.end, 0),
            (Schedule::Columns(_), ThreadMapping::Columns { rows, .. }) => {
                leaves(rows as u64, grid().span, 0)
            }
            (Schedule::Blocks, _) => leaves(1, grid().span * warps, 0),
            (Schedule::Chain { .. } | Schedule::Pack(_) | Schedule::Count, _) => {
                leaves(1, grid().span * warps, grid().link_bytes())
            }
            _ => Units::of_rows(WINDOW_ALIGNMENT),
        }
    }

    /// Cuts up a launch.
    pub fn grid<B>(&self, variant: &Variant, launch: &Launch<'_, B>) -> Grid {
        let own = self.grid_of(variant, launch, &launch.geometry);
        let Some(resume) = &launch.resume else { return own };
        let whole = Geometry { inner: resume.whole.clone(), ..launch.geometry.clone() };
        let leaf = own.span * u64::from(variant.threads / WARP);
        let first_block = (launch.geometry.inner.start - whole.inner.start) / leaf;
        Grid { blocks: own.blocks, first_block, ..self.grid_of(variant, launch, &whole) }
    }

    fn grid_of<B>(&self, variant: &Variant, launch: &Launch<'_, B>, geometry: &Geometry) -> Grid {
        let chooser = self.chooser(launch.kernel, launch.sizes, true);
        let [rows, points] =
            [&geometry.outer, &geometry.inner].map(|range| range.end - range.start);
        let (threads, width) = (u64::from(variant.threads), variant.run().width as u64);
        let (warps, slot_bytes) = (threads / u64::from(WARP), struct_bytes(&launch.kernel.element));
        let plain = |blocks: u64| Grid { blocks, ..Grid::default() };
        let trees = |trees: u64, span: u64, row_blocks: u64, slots: u64| Grid {
            span,
            row_blocks,
            slots,
            trees,
            slot_bytes,
            ..plain(trees.saturating_mul(row_blocks))
        };
        let chain = |span: u64| {
            let blocks = points.div_ceil(span * warps);
            trees(rows, span, blocks, inner_nodes(blocks, self.scan_fan_in()) + 1)
        };
        let bins = match &launch.kernel.purpose {
            Purpose::Scatter { shape, .. } => launch.sizes.count(shape),
            _ => 0,
        };
        // What a block keeps of its own must be committed, and all blocks may want the same places.
        let scatter = |least: u64, most: u64| {
            plain(rows.div_ceil(least).min(most.max(1)).max(rows.div_ceil(MAX_POINTS_PER_BLOCK)))
        };
        let round = threads * width;
        match (variant.schedule, variant.tiling.mapping) {
            (Schedule::Boxes, ThreadMapping::Boxes(unroll)) => {
                chooser.box_grid(launch, &unroll, threads)
            }
            (Schedule::Transpose { logs, .. }, _) => {
                let axes =
                    Vec::from_iter(chooser.ranges(launch).map(|[from, to]| [from, to, from, to]));
                let blocks = axes
                    .iter()
                    .zip(logs)
                    .map(|([from, to, ..], log)| (to - from).div_ceil(1 << log));
                let blocks = blocks.product();
                Grid { axes, ..plain(blocks) }
            }
            (Schedule::Teams { lanes, .. } | Schedule::Skewed(lanes), _) => {
                plain(rows.div_ceil(threads / u64::from(lanes)))
            }
            (Schedule::Rows, ThreadMapping::Rows(team)) => {
                plain(rows.div_ceil(threads / u64::from(team.lanes)))
            }
            (Schedule::Columns(across), ThreadMapping::Columns { rows: abreast, .. }) => {
                let (down, room) = (variant.threads / across, u64::from(across) * abreast as u64);
                let span = chooser.column_span(room, u64::from(down) * width);
                let blocks = points.div_ceil(span);
                let slots = inner_nodes(blocks, down * self.column_fan_in());
                let slot_bytes =
                    across as usize * struct_bytes(&launch.kernel.element.repeat(abreast));
                Grid { slot_bytes, ..trees(rows.div_ceil(room), span, blocks, slots) }
            }
            (Schedule::Blocks, _) => {
                let iterations = chooser.block_rounds(round);
                let blocks = points.div_ceil(round * iterations);
                trees(rows, round * iterations / warps, blocks, inner_nodes(blocks, self.fan_in))
            }
            (Schedule::Chain { iterations, .. } | Schedule::Pack(iterations), _) => {
                chain(u64::from(iterations * WARP) * width)
            }
            (Schedule::Count, _) => chain(u64::from(WARP) * width),
            (Schedule::BlockSwizzle, _) => {
                let strands = rows.div_ceil(launch.slice());
                trees(strands, 0, rows.div_ceil(round * strands), 0)
            }
            (Schedule::Segments(tile), _) => {
                // Blocks live long, so their number should fill the GPU exactly once.
                let at_once = self.multiprocessors() * u64::from(variant.resident);
                let span = (rows + points).div_ceil(at_once).max(threads.max(tile.into()));
                let blocks = (rows + points).div_ceil(span);
                trees(1, span, blocks, blocks)
            }
            (Schedule::Atomics, _) => scatter(round, self.busy_blocks),
            (Schedule::Bins(_), _) => scatter(round.max(POINTS_PER_BIN * bins), self.busy_blocks),
            (Schedule::Private(_), _) => scatter(round * self.iterations, self.busy_blocks * 3 / 2),
            (Schedule::Caches(_), _) => scatter(round * self.iterations, self.busy_blocks),
            _ => plain(rows.div_ceil(round)),
        }
    }
}

impl Chooser<'_> {
    /// The rounds of a block that folds `round` points in each.
    fn block_rounds(&self, round: u64) -> u64 {
        // Fewer rounds make more blocks, for a fold that would otherwise leave the GPU idle.
        let in_row = self.length.div_ceil(round);
        let most = self
            .rows
            .saturating_mul(in_row)
            .div_ceil(self.tuning.busy_blocks / 2)
            .clamp(1, self.tuning.iterations);
        // The blocks of a row share it evenly.
        in_row.div_ceil(in_row.div_ceil(most).clamp(1, MAX_BLOCKS_PER_ROW)).max(1)
    }

    /// The steps of a block that folds `room` rows, and `round` steps in each round.
    fn column_span(&self, room: u64, round: u64) -> u64 {
        let (strips, in_row) = (self.rows.div_ceil(room), self.length.div_ceil(round));
        let wanted = strips.saturating_mul(in_row).div_ceil(4 * self.tuning.busy_blocks);
        // Each block posts a partial result, which should be small beside what it has read.
        let least = (16 * self.tuning.iterations).div_ceil(round).max(self.tuning.iterations / 2);
        let most = wanted.max(least).min(MAX_COLUMN_ROUNDS);
        round * in_row.div_ceil(in_row.div_ceil(most).max(1)).max(1)
    }

    /// Where a launch begins and ends along each outer axis.
    fn ranges<B>(&self, launch: &Launch<'_, B>) -> impl Iterator<Item = [u64; 2]> {
        let rest = self.kernel.outer[1..].iter().map(|&size| [0, self.extent(size)]);
        [[launch.slices().start, launch.slices().end]].into_iter().chain(rest)
    }

    fn box_grid<B>(&self, launch: &Launch<'_, B>, unroll: &[u8], threads: u64) -> Grid {
        let (mut axes, mut all, mut inside, mut boxes) = (Vec::new(), 1, 1, 1);
        for (axis, [begin, end]) in self.ranges(launch).enumerate() {
            let [from, to] = self.interior(axis, unroll[axis].into(), [begin, end]);
            (all, inside) = (all * (end - begin), inside * (to - from));
            boxes *= (to - from) / u64::from(unroll[axis]);
            axes.push([begin, end, from, to]);
        }
        let frame_blocks = (all - inside).div_ceil(threads);
        Grid {
            blocks: frame_blocks + boxes.div_ceil(threads),
            axes,
            frame_blocks,
            ..Grid::default()
        }
    }
}
