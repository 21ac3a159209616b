//! Plans the cache tiling of a loop over arrays.
//!
//! The leading axis of the loop's domain is cut into tiles of *rows*, and a thread runs many
//! iterations on one tile before it takes the next. If rows are independent, this is loop
//! interchange. If they reach their neighbours, tiles overlap, and each iteration computes fewer
//! rows than the one before. The stages are the loop's own kernels, so tiling changes no result.
//!
//! A small loop with no such axis is one tile, which spares it a launch for each stage.

use std::collections::BTreeMap;
use std::ops::Range;

use accel_ir::{ArrayId, SizeId, Sizes};
use accel_opt::kernel::Kernel;
use accel_opt::pipeline::{Domain, Pipeline, further};

use super::{Schedule, Tuning, Variant};

/// The arrays of a tile without halos take this many times [`Tuning::overlapped_tile_bytes`].
const INDEPENDENT_FACTOR: u64 = 2;

/// Those of an overlapped tile take this many times as much, which is about the size of L2.
const OVERLAPPED_FACTOR: u64 = 16;

/// A tile is at least this many times as high as its halos are at first, which bounds the redundant
/// work.
const HEIGHT_PER_HALO: u64 = 4;

/// A launch computes about this many points at most, so that it can soon be cancelled.
const MAX_LAUNCH_POINTS: u64 = 1 << 28;
/// However few points an iteration has, it takes about as long as this many.
const MIN_ITERATION_POINTS: u64 = 1 << 8;

/// A loop whose tiles stop by themselves may always take this many iterations in a launch.
const SETTLING_ITERATIONS: u64 = 32;

/// The axis along which a loop is tiled, and what each stage needs along it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoopTiles {
    /// The extent of the axis, unless the whole loop is one tile.
    pub extent: Option<SizeId>,
    /// Whether its ends are neighbours.
    pub wraps: bool,
    /// The rows before and after a tile that one iteration needs of the iteration before.
    pub reach: [u64; 2],
    /// For each stage that has the axis, the rows that it computes before and after those of the
    /// state.
    pub halos: Vec<Option<[u64; 2]>>,
    /// The columns that have the axis. It is the first of theirs whose extent is not 1.
    pub tiled: Vec<ArrayId>,
    /// As [`Domain::is_proved`].
    pub is_proved: Vec<bool>,
}

impl LoopTiles {
    fn of(pipeline: &Pipeline, domain: &Domain) -> Option<LoopTiles> {
        let axis = domain.axes.first().filter(|axis| !axis.is_whole);
        let keeps_rows_apart = axis.is_none_or(|axis| axis.reach == [0; 2]);
        (pipeline.test.is_none() || pipeline.flags.is_some() && keeps_rows_apart).then_some(())?;
        let is_tiled = |place: usize| place == 0 && axis.is_some();
        // Whether something has the axis, or `None` if it has but not as its first.
        let has_axis = |places: &[Option<usize>]| match places
            .iter()
            .flatten()
            .position(|&place| is_tiled(place))
        {
            Some(1..) => None,
            position => Some(position.is_some()),
        };
        let mut needs = BTreeMap::<ArrayId, [u64; 2]>::new();
        let mut halos = Vec::new();
        for (number, stage) in pipeline.stages.iter().enumerate().rev() {
            let halo = stage
                .kernel
                .writes
                .iter()
                .filter_map(|write| needs.get(&write.array).copied())
                .fold([0; 2], further);
            for read in stage.reads() {
                let near = domain
                    .along(pipeline, number, read)
                    .find_map(|(place, _, near)| near.filter(|_| is_tiled(place)));
                let [low, high] = near.map_or([0, 0], |near| near.offsets);
                let need = needs.entry(read.array).or_default();
                *need = further(
                    *need,
                    [halo[0] + low.min(0).unsigned_abs(), halo[1] + high.max(0) as u64],
                );
            }
            halos.insert(0, has_axis(&domain.stages[number])?.then_some(halo));
        }
        let reach = pipeline
            .carried
            .iter()
            .filter_map(|one| needs.get(&one.current).copied())
            .fold([0; 2], further);
        // A tile must be able to run again, to find which check failed, and must not update a row
        // that another tile owns.
        let reads_memory = || {
            pipeline
                .stages
                .iter()
                .flat_map(|s| s.reads())
                .any(|read| pipeline.in_memory.contains_key(&read.array))
        };
        let has_checks = domain.may_fail(pipeline);
        let has_halos = reach != [0; 2] || halos.iter().flatten().any(|halo| *halo != [0; 2]);
        (pipeline.in_memory.is_empty() || !(has_halos || has_checks && reads_memory()))
            .then_some(())?;
        let mut tiled = Vec::new();
        for (&array, places) in
            domain.arrays.iter().filter(|(array, _)| !pipeline.in_memory.contains_key(array))
        {
            tiled.extend(has_axis(places)?.then_some(array));
        }
        Some(LoopTiles {
            extent: axis.map(|axis| axis.extent),
            wraps: axis.is_some_and(|axis| axis.wraps),
            reach,
            halos,
            tiled,
            is_proved: domain.is_proved.clone(),
        })
    }

    /// The number of rows.
    pub fn rows(&self, sizes: &Sizes) -> u64 {
        self.extent.map_or(1, |extent| sizes[extent] as u64)
    }

    /// The kernel that runs each stage.
    pub fn kernels(&self, pipeline: &Pipeline) -> Vec<Kernel> {
        let stages = pipeline.stages.iter().zip(&self.is_proved);
        stages
            .map(
                |(stage, &is_proved)| {
                    if is_proved { stage.unchecked_kernel() } else { stage.kernel.clone() }
                },
            )
            .collect()
    }

    /// The rows before and after a tile that any stage computes, in a launch of some iterations.
    pub fn margins(&self, iterations: u64) -> [u64; 2] {
        let widest = self.halos.iter().flatten().copied().fold([0; 2], further);
        [0, 1].map(|end| widest[end] + self.reach[end] * (iterations - 1))
    }
}

impl Tuning {
    /// The tiles of a loop, the variant of each of its stages and the most iterations of a launch,
    /// if tiling pays.
    pub(crate) fn loop_tiles(
        &self,
        pipeline: &Pipeline,
        sizes: &Sizes,
        iterations: &Range<i64>,
        threads: u64,
    ) -> Option<(LoopTiles, Vec<Variant>, u64)> {
        (iterations.end - iterations.start > 1).then_some(())?;
        let tiles = LoopTiles::of(pipeline, &Domain::of(pipeline, sizes, iterations)?)?;
        let (rows, height) =
            (tiles.rows(sizes), self.loop_tile_height(pipeline, &tiles, sizes, threads));
        let points_of = |has_axis: bool| {
            let stages = pipeline
                .stages
                .iter()
                .zip(&tiles.halos)
                .filter(move |(_, halo)| halo.is_some() == has_axis);
            stages.map(|(stage, _)| sizes.count(&stage.kernel.space())).fold(0, u64::saturating_add)
        };
        let (points, overlap) =
            (points_of(tiles.extent.is_some()), tiles.reach[0] + tiles.reach[1]);
        let least = if pipeline.flags.is_some() { SETTLING_ITERATIONS } else { 2 };
        let mut most = (MAX_LAUNCH_POINTS / points.max(MIN_ITERATION_POINTS)).max(least);
        if overlap > 0 {
            most = most.min(height / (HEIGHT_PER_HALO * overlap));
        }
        let fits =
            row_bytes(pipeline, &tiles, sizes).saturating_mul(height) <= self.loop_tile_bytes;
        let is_parallel =
            tiles.extent.is_some() && rows.div_ceil(height) >= threads || points < self.large;
        // Every tile repeats the stages that lack the axis.
        let repeats_little = points_of(false) <= points / rows * height;
        (most > 1 && fits && is_parallel && repeats_little).then_some(())?;
        let variant = |(number, stage): (usize, &accel_opt::pipeline::Stage)| {
            let variant = self.choose_variant(&stage.kernel, sizes);
            let is_by_rows = matches!(variant.schedule, Schedule::Points | Schedule::Fold)
                && (stage.kernel.inner.is_none() || !stage.kernel.outer.is_empty());
            (is_by_rows || pipeline.tests_flags(number)).then_some(Variant {
                streams: false,
                prefetched_reads: 0,
                ..variant
            })
        };
        let variants = pipeline.stages.iter().enumerate().map(variant).collect::<Option<_>>()?;
        Some((tiles, variants, most))
    }

    /// The rows of each tile of a loop.
    pub(crate) fn loop_tile_height(
        &self,
        pipeline: &Pipeline,
        tiles: &LoopTiles,
        sizes: &Sizes,
        threads: u64,
    ) -> u64 {
        let (rows, overlap) = (tiles.rows(sizes), tiles.reach[0] + tiles.reach[1]);
        let factor = if overlap == 0 { INDEPENDENT_FACTOR } else { OVERLAPPED_FACTOR };
        let bytes = row_bytes(pipeline, tiles, sizes);
        let least = self.overlapped_iterations * HEIGHT_PER_HALO * overlap;
        let height = (factor * self.overlapped_tile_bytes / bytes).max(least).max(1);
        // All threads get equally many tiles, unless the loop is too small to share.
        let is_shared = rows.saturating_mul(bytes) > self.overlapped_tile_bytes;
        let count = (rows / height).max(1).next_multiple_of(if is_shared { threads } else { 1 });
        rows.div_ceil(count)
    }
}

/// The bytes of one row of all the arrays that a tile holds.
fn row_bytes(pipeline: &Pipeline, tiles: &LoopTiles, sizes: &Sizes) -> u64 {
    let bytes = |array| {
        let column = &pipeline.columns[array];
        (sizes.count(&column.shape) / tiles.rows(sizes)).saturating_mul(column.ty.bytes() as u64)
    };
    tiles.tiled.iter().map(bytes).fold(0, u64::saturating_add).max(1)
}
