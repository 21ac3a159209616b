//! Computes the launch configuration of a kernel variant: the number of blocks, and how much of the
//! work each block takes.
//!
//! For folds and scans, the work of a block follows from the sizes of the whole kernel, and not
//! from the range of one launch. Splitting a kernel into chunks therefore does not regroup its
//! operands.

use accel_codegen::tile::ThreadMapping;
use accel_opt::kernel::{Geometry, Purpose};
use accel_opt::partition::{CutUnits, WINDOW_ALIGNMENT};
use accel_runtime::exec::Launch;

use super::scatter::POINTS_PER_BIN;
use super::{Chooser, Schedule, Tuning, Variant, WARP, struct_bytes};

/// A row is never cut into more blocks than this, which bounds the memory for partial results.
const MAX_BLOCKS_PER_ROW: u64 = 1 << 20;
/// A thread that folds a column adds up no more tiles than this, so that float sums stay accurate.
pub(super) const MAX_COLUMN_ITERATIONS: u64 = 256;
/// A block's count of points for one bin must fit in 32 bits.
const MAX_POINTS_PER_BLOCK: u64 = 1 << 31;

/// The blocks of a launch, and the numbers that its kernel needs to find their work.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grid {
    /// The number of blocks in the grid.
    pub blocks: u64,
    /// The points of a row that each warp takes. For a column reduction or a segmented one, the
    /// points of each block.
    pub span: u64,
    /// The number of blocks that share a row.
    pub row_blocks: u64,
    /// How many of a row's blocks earlier launches have run, if a scan resumes.
    pub first_block: u64,
    /// The number of partial results that a row's blocks write, over all levels of their tree.
    pub slots: u64,
    /// The number of such trees. For a block swizzle, the number of slices.
    pub trees: u64,
    /// The bytes of a partial result.
    pub slot_bytes: usize,
    /// For each axis of a stencil or a transpose: the start and end of the launch, and then the
    /// start and end of its boxes. A contraction has an entry for its batch and for each side.
    pub axes: Vec<[u64; 4]>,
    /// The number of blocks that compute a stencil's border.
    pub border_blocks: u64,
}

impl Grid {
    /// The size of the look-back state: the ticket counter, and the tree nodes, in which each word
    /// is paired with an epoch.
    pub fn lookback_bytes(&self) -> u64 {
        8 + 2 * self.trees * self.slots * self.slot_bytes as u64
    }
}

/// The nodes of a tree over `leaves`, apart from its root.
pub(super) fn inner_nodes(leaves: u64, fan_in: u32) -> u64 {
    let levels = std::iter::successors(Some(leaves), |n| Some(n.div_ceil(fan_in.into())));
    levels.take_while(|&count| count > 1).sum()
}

impl Tuning {
    /// The fan-in of the tree of a scan's blocks.
    pub fn scan_fan_in(&self) -> u32 {
        self.fan_in.min(WARP)
    }

    /// The most partial results that one thread of a column reduction combines at one level of the
    /// tree.
    pub fn column_fan_in(&self) -> u32 {
        self.fan_in.min(8)
    }

    /// Where a launch of a whole kernel may be split. A leaf is the share of one block.
    pub fn units<B>(&self, variant: &Variant, launch: &Launch<'_, B>) -> CutUnits {
        let one_row = Geometry { outer: 0..1, ..launch.geometry.clone() };
        let grid = || self.grid_of(variant, launch, &one_row);
        let warps = u64::from(variant.threads / WARP);
        let leaves = |outer, leaf: u64, carry_bytes| CutUnits {
            outer,
            inner: Some(leaf.max(1)),
            carry_bytes,
            in_boxes: false,
        };
        match (variant.schedule, variant.tiling.mapping) {
            (Schedule::Stencil | Schedule::WalkedBoxes(_) | Schedule::TiledTranspose { .. }, _)
                if launch.kernel.outer.len() > 1 =>
            {
                CutUnits::of_rows(launch.slice())
            }
            (
                Schedule::PeeledScan(_)
                | Schedule::RegisterRows
                | Schedule::CachedRows
                | Schedule::BitonicRows { .. }
                | Schedule::SampleSelect { .. }
                | Schedule::Radix,
                _,
            ) => CutUnits::of_rows(1),
            (Schedule::Contraction(_), _) => {
                CutUnits { in_boxes: true, ..leaves(1, grid().span, 0) }
            }
            (Schedule::ColumnScan(strip), _) if strip.looks_back => {
                leaves(1, strip.steps(variant), grid().lookback_bytes())
            }
            (Schedule::ColumnScan(_), _) => CutUnits::of_rows(1),
            (Schedule::LanesPerRow { .. }, _) => leaves(1, one_row.inner.end, 0),
            (Schedule::ColumnReduce(_), ThreadMapping::Columns { rows, .. }) => {
                leaves(rows as u64, grid().span, 0)
            }
            (Schedule::BlockReduce, _) => leaves(1, grid().span * warps, 0),
            (
                Schedule::SinglePassScan { .. }
                | Schedule::StagedCompaction(_)
                | Schedule::BallotCompaction,
                _,
            ) => leaves(1, grid().span * warps, grid().lookback_bytes()),
            _ => CutUnits::of_rows(WINDOW_ALIGNMENT),
        }
    }

    /// Computes the grid of a launch.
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
        let single_pass_scan = |span: u64| {
            let blocks = points.div_ceil(span * warps);
            trees(rows, span, blocks, inner_nodes(blocks, self.scan_fan_in()) + 1)
        };
        let bins = match &launch.kernel.purpose {
            Purpose::Scatter { shape, .. } => launch.sizes.count(shape),
            _ => 0,
        };
        // Each block must commit its private bins, and all blocks may contend for the same targets,
        // so a scatter limits its number of blocks.
        let scatter = |least: u64, most: u64| {
            plain(rows.div_ceil(least).min(most.max(1)).max(rows.div_ceil(MAX_POINTS_PER_BLOCK)))
        };
        let step = threads * width;
        match (variant.schedule, variant.tiling.mapping) {
            (Schedule::Stencil, ThreadMapping::Boxes(unroll)) => {
                chooser.box_grid(launch, &unroll, threads)
            }
            (Schedule::WalkedBoxes(steps), ThreadMapping::WalkedBoxes(mut unroll, axis)) => {
                unroll[axis] *= steps;
                chooser.box_grid(launch, &unroll, threads)
            }
            (Schedule::Contraction(tile), _) => chooser.contraction_grid(&tile, geometry),
            (Schedule::ColumnScan(strip), _) => chooser.column_scan_grid(variant, strip, geometry),
            (Schedule::CachedRows, _) => plain(rows.min(self.multiprocessors())),
            (Schedule::TiledTranspose { logs, .. }, _) => {
                let axes =
                    Vec::from_iter(chooser.ranges(launch).map(|[from, to]| [from, to, from, to]));
                let blocks = axes
                    .iter()
                    .zip(logs)
                    .map(|([from, to, ..], log)| (to - from).div_ceil(1 << log));
                let blocks = blocks.product();
                Grid { axes, ..plain(blocks) }
            }
            (Schedule::SampleSelect { .. } | Schedule::Radix, _) => plain(rows),
            (
                Schedule::LanesPerRow { lanes, .. }
                | Schedule::PeeledScan(lanes)
                | Schedule::BitonicRows { group: lanes, .. },
                _,
            ) => plain(rows.div_ceil(threads / u64::from(lanes))),
            (Schedule::RegisterRows, ThreadMapping::Rows(group)) => {
                plain(rows.div_ceil(threads / u64::from(group.threads)))
            }
            (
                Schedule::ColumnReduce(threads_x),
                ThreadMapping::Columns { rows: rows_per_thread, .. },
            ) => {
                let (threads_y, room) =
                    (variant.threads / threads_x, u64::from(threads_x) * rows_per_thread as u64);
                let span = chooser.column_span(room, u64::from(threads_y) * width);
                let blocks = points.div_ceil(span);
                let slots = inner_nodes(blocks, threads_y * self.column_fan_in());
                let slot_bytes = threads_x as usize
                    * struct_bytes(&launch.kernel.element.repeat(rows_per_thread));
                Grid { slot_bytes, ..trees(rows.div_ceil(room), span, blocks, slots) }
            }
            (Schedule::BlockReduce, _) => {
                let iterations = chooser.block_iterations(step);
                let blocks = points.div_ceil(step * iterations);
                trees(rows, step * iterations / warps, blocks, inner_nodes(blocks, self.fan_in))
            }
            (
                Schedule::SinglePassScan { iterations, .. }
                | Schedule::StagedCompaction(iterations),
                _,
            ) => single_pass_scan(u64::from(iterations * WARP) * width),
            (Schedule::BallotCompaction, _) => single_pass_scan(u64::from(WARP) * width),
            (Schedule::BlockSwizzle, _) => {
                let slices = rows.div_ceil(launch.slice());
                trees(slices, 0, rows.div_ceil(step * slices), 0)
            }
            (Schedule::MergePath(tile), _) => {
                // Blocks run for long, so there should be exactly one wave of them.
                let at_once = self.multiprocessors() * u64::from(variant.resident);
                let span = (rows + points).div_ceil(at_once).max(threads.max(tile.into()));
                let blocks = (rows + points).div_ceil(span);
                trees(1, span, blocks, blocks)
            }
            (Schedule::GlobalAtomics(_) | Schedule::DirectScatter, _) => {
                scatter(step, self.busy_blocks)
            }
            (Schedule::BlockHistogram(_), _) => {
                scatter(step.max(POINTS_PER_BIN * bins), self.busy_blocks)
            }
            (Schedule::ThreadHistogram(_), _) => {
                scatter(step * self.iterations, self.busy_blocks * 3 / 2)
            }
            (Schedule::WarpAggregated(_), _) => scatter(step * self.iterations, self.busy_blocks),
            _ => plain(rows.div_ceil(step)),
        }
    }
}

impl Chooser<'_> {
    /// The iterations of a block that folds `step` points in each.
    fn block_iterations(&self, step: u64) -> u64 {
        // Fewer iterations make more blocks, for a fold that would otherwise leave the GPU idle.
        let in_row = self.length.div_ceil(step);
        let most = self
            .rows
            .saturating_mul(in_row)
            .div_ceil(self.tuning.busy_blocks / 2)
            .clamp(1, self.tuning.iterations);
        // The blocks of a row share it evenly.
        in_row.div_ceil(in_row.div_ceil(most).clamp(1, MAX_BLOCKS_PER_ROW)).max(1)
    }

    /// The share of the reduced axis for a block that folds `room` rows, and advances by `step` in
    /// each iteration.
    fn column_span(&self, room: u64, step: u64) -> u64 {
        let (strips, in_row) = (self.rows.div_ceil(room), self.length.div_ceil(step));
        let wanted = strips.saturating_mul(in_row).div_ceil(4 * self.tuning.busy_blocks);
        // Each block writes a partial result, which should be small compared with what the block
        // has read.
        let least = (16 * self.tuning.iterations).div_ceil(step).max(self.tuning.iterations / 2);
        // Combining the results of blocks takes as long as a few iterations.
        let least = if in_row <= self.tuning.iterations { in_row } else { least };
        let most = wanted.max(least).clamp(1, MAX_COLUMN_ITERATIONS);
        step * in_row.div_ceil(in_row.div_ceil(most).max(1)).max(1)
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
        let border_blocks = (all - inside).div_ceil(threads);
        Grid {
            blocks: border_blocks + boxes.div_ceil(threads),
            axes,
            border_blocks,
            ..Grid::default()
        }
    }
}
