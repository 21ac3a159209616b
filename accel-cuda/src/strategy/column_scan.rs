//! Chooses the strips and tiles of a scan down columns, and computes its grid.
//!
//! A block takes a strip of adjacent rows. If the strips alone fill the GPU, one block walks down
//! each. Otherwise every tile has a block, which needs a look-back.

use accel_codegen::tile::{Run, ThreadMapping};
use accel_opt::kernel::{Geometry, Purpose};

use super::grid::inner_nodes;
use super::scan::registers;
use super::{Chooser, Grid, Schedule, Variant, WARP, power_within, struct_bytes};

/// A scan of at most this many rows has very few strips.
const FEW_ROWS: u64 = 4 * WARP as u64;
/// A block that walks down a strip adds up no more tiles than this, so that float sums stay
/// accurate.
const MAX_WALKED_TILES: u64 = 1024;

/// The share of one block in a scan down columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ColumnStrip {
    /// The rows of a strip. The rest of the block's threads share the steps of each row.
    pub columns: u32,
    /// The runs of steps that a thread takes in each tile.
    pub iterations: u32,
    /// Whether a block takes one tile and looks back, and does not walk down its whole strip.
    pub looks_back: bool,
}

impl ColumnStrip {
    /// The steps of a tile.
    pub(super) fn steps(&self, variant: &Variant) -> u64 {
        u64::from(variant.threads / self.columns * self.iterations) * variant.run().width as u64
    }
}

impl Chooser<'_> {
    /// The variant of a scan whose adjacent rows are adjacent in memory.
    pub(super) fn column_scan(&self) -> Option<Variant> {
        let scan = Chooser { sized: self.unfused_scan(), ..*self };
        let (adjacent, tuning) = (scan.adjacent_columns()?, self.tuning);
        let Purpose::Scan(carried) = &scan.kernel.purpose else { return None };
        let held = registers(&scan.kernel.element) + registers(carried);
        // The tiles of very few strips wait long for their prefixes, so they are larger.
        let is_few = self.rows <= FEW_ROWS;
        let items = power_within(scan.points_in_registers(held) / if is_few { 1 } else { 2 })
            .min(self.length.next_power_of_two() as usize);
        let threads = if held <= 8 { 2 * tuning.threads } else { tuning.threads };

        // Threads share the steps of a row only as far as the rows alone leave the GPU idle.
        let narrowest = adjacent.next_power_of_two().min(WARP.into()) as u32;
        let idle = (tuning.busy_blocks * u64::from(tuning.threads)).div_ceil(self.rows);
        let for_accuracy = self.length.div_ceil(MAX_WALKED_TILES * items as u64);
        let wanted = if narrowest < WARP { u64::MAX } else { idle.max(for_accuracy) };
        let sharers =
            wanted.min(self.length.div_ceil(items as u64)).min((threads / narrowest).into());
        let columns = threads / sharers.next_power_of_two() as u32;

        let tiles = self.length.div_ceil(u64::from(threads / columns) * items as u64);
        let is_idle = 2 * self.rows.div_ceil(columns.into()) < 3 * tuning.multiprocessors();
        let looks_back = columns <= WARP && (tiles > MAX_WALKED_TILES || tiles > 2 && is_idle);
        // In a narrow strip, runs of steps would spread a warp's stores over many sectors.
        let width = if columns < 8 { 1 } else { items.min(4) };
        let strip = ColumnStrip { columns, iterations: (items / width) as u32, looks_back };
        // A look-back also keeps its ticket in shared memory.
        let shared = 3 * threads as usize * struct_bytes(&scan.kernel.element) + size_of::<u64>();
        let mapping = ThreadMapping::Run(1, Run::adjacent(width));
        (shared <= tuning.private_bytes).then(|| Variant {
            threads,
            resident: if is_few && held == 4 { 2 } else { 1 },
            ..self.variant(Schedule::ColumnScan(strip), mapping, width)
        })
    }

    pub(super) fn column_scan_grid(
        &self,
        variant: &Variant,
        strip: ColumnStrip,
        Geometry { outer, inner }: &Geometry,
    ) -> Grid {
        let (rows, columns) = (outer.end - outer.start, u64::from(strip.columns));
        let (strips, steps) = (rows.div_ceil(columns), strip.steps(variant));
        if !strip.looks_back {
            return Grid { blocks: strips, ..Grid::default() };
        }
        let (row_blocks, warps) =
            ((inner.end - inner.start).div_ceil(steps), variant.threads / WARP);
        Grid {
            blocks: strips * row_blocks,
            span: steps / u64::from(warps),
            row_blocks,
            slots: inner_nodes(row_blocks, warps) + 1,
            trees: strips,
            slot_bytes: rows.min(columns) as usize * struct_bytes(&self.kernel.element),
            ..Grid::default()
        }
    }
}
