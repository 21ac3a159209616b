//! Divides a launch into tasks for the thread pool.
//!
//! A task is a range of rows and a range of steps. When several tasks contribute to one result,
//! each computes one *partition* of it, and a second phase or a look-back combines the partitions.
//! Partition boundaries must not make a result depend on the number of threads.

use std::ops::Range;

use accel_ir::struct_bytes;
use accel_opt::kernel::{Geometry, Kernel, Purpose};
use accel_opt::partition::CutUnits;
use accel_runtime::exec::Launch;

use super::{
    BUCKETS, POINTS_PER_BIN, Schedule, Tuning, Variant, bin_bytes, entry_bytes, power_within,
};

/// With this many tasks for each thread, a straggler costs little.
const TASKS_PER_THREAD: u64 = 32;
/// Cancellation is noticed between tasks, so a task of a cancellable call does at most this many
/// times [`Tuning::task_work`], unless that would exceed [`MAX_CANCELLABLE_TASKS`].
const MAX_CANCELLABLE_WORK: u64 = 1024;
const MAX_CANCELLABLE_TASKS: u64 = 1 << 16;
/// The most partitions of a scatter, each with a private set of bins, and of a segmented fold.
/// These counts decide the order in which floats are combined, so they cannot depend on the number
/// of threads.
const MAX_BIN_SETS: u64 = 64;
const MAX_SEGMENT_PARTITIONS: u64 = 1024;
/// This few bins are quick to merge, so a scatter may have more sets of them.
const FEW_BINS: u64 = 256;
/// Tasks start at multiples of this many points where possible, to limit false sharing.
const TASK_ALIGNMENT: u64 = 64;
/// A round of a bucketed scatter has this many partitions for each thread.
const PARTITIONS_PER_THREAD: u64 = 4;
/// A sort of rows takes about this many instructions for each element, beyond computing it.
const SORT_COST: u64 = 32;
/// A kernel with fewer instructions than this for each point is memory-bound.
const LIGHT_COST: u64 = 12;

/// What a kernel is to do with its task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Phase {
    /// Computes the final results of some rows.
    Whole,
    /// Computes one partition of the work of some rows.
    Partial,
    /// Combines the partitions.
    Finish,
    /// Finds the least and greatest keys of a sort.
    MinMax,
}

/// The work of one task.
#[derive(Debug, Clone)]
pub struct TaskRange {
    pub phase: Phase,
    pub rows: Range<u64>,
    pub steps: Range<u64>,
    pub partition: u64,
    pub partitions: u64,
}

/// A range, cut into pieces of one length.
#[derive(Debug, Clone, Copy)]
struct SplitRange {
    begin: u64,
    end: u64,
    length: u64,
}

impl SplitRange {
    fn every(range: &Range<u64>, length: u64) -> SplitRange {
        SplitRange { begin: range.start, end: range.end, length: length.max(1) }
    }

    /// Cuts `range` into about `pieces` pieces, whose length is a multiple of `unit`.
    fn into(range: &Range<u64>, pieces: u64, unit: u64) -> SplitRange {
        SplitRange::every(
            range,
            (range.end - range.start).div_ceil(pieces.max(1)).next_multiple_of(unit),
        )
    }

    fn count(&self) -> u64 {
        (self.end - self.begin).div_ceil(self.length).max(1)
    }

    fn piece(&self, number: u64) -> Range<u64> {
        let start = self.begin + number * self.length;
        start..self.end.min(start + self.length)
    }
}

/// The tasks of one phase: one for each pair of a piece of the rows and a piece of the steps.
#[derive(Debug, Clone, Copy)]
pub struct TaskGrid {
    phase: Phase,
    rows: SplitRange,
    steps: SplitRange,
    /// The number of partitions that the kernel is told about.
    partitions: u64,
    /// The number of partitions that earlier launches have run, if a scan resumes.
    first_partition: u64,
    /// Whether partitions are pieces of the rows instead of pieces of the steps.
    partitions_rows: bool,
}

impl TaskGrid {
    pub fn count(&self) -> u64 {
        self.rows.count() * self.steps.count()
    }

    pub fn task_range(&self, number: u64) -> TaskRange {
        let (row, step) = (number / self.steps.count(), number % self.steps.count());
        let partition = if self.partitions_rows { row } else { self.first_partition + step };
        let (rows, steps) = (self.rows.piece(row), self.steps.piece(step));
        TaskRange { phase: self.phase, rows, steps, partition, partitions: self.partitions }
    }
}

/// How a launch is run.
#[derive(Debug, Clone, Copy)]
pub struct TaskPlan {
    first: TaskGrid,
    /// The tasks that run once all of `first` are done.
    finish: Option<TaskGrid>,
    /// If present, both phases run for this many pieces of the rows at a time.
    round: Option<u64>,
    /// The size of the zeroed memory that the tasks share.
    pub shared_bytes: u64,
    /// Whether each task waits for earlier ones, so that tasks must start in order.
    pub looks_back: bool,
}

impl TaskPlan {
    /// The number of tasks in the first phase, over all rounds.
    pub fn count(&self) -> u64 {
        self.first.count()
    }

    /// The tasks of each phase of each round, in order.
    pub fn phases(&self) -> impl Iterator<Item = TaskGrid> {
        let (all, is_whole) = (self.first.rows, self.round.is_none());
        let rounds = SplitRange { length: all.length * self.round.unwrap_or(all.count()), ..all };
        (0..rounds.count()).flat_map(move |round| {
            let rows = SplitRange::every(&rounds.piece(round), all.length);
            let partitions = if is_whole { self.first.partitions } else { rows.count() };
            let finish = self.finish.map(|finish| TaskGrid { partitions, ..finish });
            [TaskGrid { rows, partitions, ..self.first }].into_iter().chain(finish)
        })
    }

    fn whole(rows: SplitRange, steps: SplitRange) -> TaskPlan {
        let first = TaskGrid {
            phase: Phase::Whole,
            rows,
            steps,
            partitions: steps.count(),
            first_partition: 0,
            partitions_rows: false,
        };
        TaskPlan { first, finish: None, round: None, shared_bytes: 0, looks_back: false }
    }

    fn partial(rows: SplitRange, steps: SplitRange, shared_bytes: u64) -> TaskPlan {
        let first = TaskGrid { phase: Phase::Partial, ..TaskPlan::whole(rows, steps).first };
        TaskPlan { first, finish: None, round: None, shared_bytes, looks_back: false }
    }

    fn finishing(self, rows: SplitRange, steps: SplitRange) -> TaskPlan {
        TaskPlan {
            finish: Some(TaskGrid { phase: Phase::Finish, rows, steps, ..self.first }),
            ..self
        }
    }
}

/// The size of the reduction stack that one launch of a scan leaves for the next. The block
/// statuses of a `ScanState` start after it.
pub(crate) fn carried_bytes(kernel: &Kernel) -> u64 {
    64 * struct_bytes(&kernel.element) as u64
}

/// An upper bound on the size of the `ScanState` of `single_pass_scan.h` for this many tasks.
fn scan_state_bytes(kernel: &Kernel, tasks: u64) -> u64 {
    let status = (16 + struct_bytes(&kernel.element) as u64).next_multiple_of(64);
    tasks.saturating_mul(status).saturating_add(carried_bytes(kernel))
}

impl Tuning {
    /// The boundaries at which a launch may be cut into chunks without changing its result.
    pub(crate) fn units<B>(&self, variant: &Variant, launch: &Launch<'_, B>) -> CutUnits {
        let leaves =
            |leaf, carry_bytes| CutUnits { inner: Some(leaf), carry_bytes, ..CutUnits::of_rows(1) };
        match variant.schedule {
            Schedule::Transpose { .. } => CutUnits::of_rows(launch.slice()),
            Schedule::Fold => leaves(self.leaf_len(launch.kernel, *variant), 0),
            Schedule::Columns(_) => leaves(self.sequential_steps, 0),
            Schedule::Scan | Schedule::Filter => {
                leaves(self.block_len(launch.kernel), carried_bytes(launch.kernel))
            }
            Schedule::Contraction(tile) => CutUnits { in_boxes: true, ..leaves(tile.depth, 0) },
            _ => CutUnits::of_rows(variant.channels.map_or(1, u64::from)),
        }
    }

    /// The number of partitions of a scatter, each of which has a private set of bins.
    pub(super) fn bin_sets(&self, points: u64, bins: u64) -> u64 {
        let most = if bins <= FEW_BINS { 4 * MAX_BIN_SETS } else { MAX_BIN_SETS };
        power_within(points / self.partition_points.max(bins.saturating_mul(POINTS_PER_BIN)))
            .min(most)
    }

    /// The number of tasks that `work` instructions are worth.
    pub(crate) fn tasks_for(&self, work: u64, threads: impl FnOnce() -> u64) -> u64 {
        match work / self.task_work {
            0 | 1 => 1,
            worthwhile => match threads() {
                1 => 1,
                threads => worthwhile.min(threads * TASKS_PER_THREAD),
            },
        }
    }

    /// Divides a launch in which each point takes `cost` instructions. Calls `threads` only if the
    /// number of threads matters.
    pub(crate) fn plan_tasks<B>(
        &self,
        variant: &Variant,
        launch: &Launch<'_, B>,
        cost: u64,
        threads: impl Fn() -> u64,
    ) -> TaskPlan {
        let (kernel, Geometry { outer, inner }) = (launch.kernel, launch.geometry.clone());
        let (rows, length) = (outer.end - outer.start, inner.end - inner.start);
        let points = match variant.schedule {
            Schedule::Segments => rows.saturating_add(length),
            _ => rows.saturating_mul(length.max(1)),
        };
        let work = points
            .saturating_mul(cost + if variant.schedule == Schedule::Sort { SORT_COST } else { 0 });
        let cancellable_tasks =
            launch.watch.map_or(1, |_| work / self.task_work / MAX_CANCELLABLE_WORK);
        let tasks =
            self.tasks_for(work, &threads).max(cancellable_tasks.min(MAX_CANCELLABLE_TASKS));
        let all = |range: &Range<u64>| SplitRange::into(range, 1, 1);
        let by_rows =
            |unit: u64| TaskPlan::whole(SplitRange::into(&outer, tasks, unit), all(&inner));
        let element_bytes = || struct_bytes(&kernel.element) as u64;
        // A partition is a node of the fold's reduction tree, so its length is a power of two.
        let folded = |pieces: SplitRange, unit: u64| {
            let wanted = length.div_ceil(tasks.div_ceil(pieces.count())).max(unit);
            let steps = SplitRange::every(&inner, wanted.next_power_of_two());
            match steps.count() {
                1 => TaskPlan::whole(pieces, steps),
                partitions => TaskPlan::partial(pieces, steps, rows * partitions * element_bytes())
                    .finishing(pieces, all(&inner)),
            }
        };
        match variant.schedule {
            Schedule::Points if kernel.layout().may_tear => {
                TaskPlan::whole(all(&outer), all(&inner))
            }
            Schedule::Points => {
                let channels = variant.channels.map_or(1, u64::from);
                by_rows(channels * power_within(rows / tasks).min(TASK_ALIGNMENT))
            }
            Schedule::Contraction(tile) => {
                let count = tile.count(&self.contraction_ranges(launch));
                let tiles = SplitRange::into(&(0..count), tasks, 1);
                // Sharing the steps of a tile takes memory, so it is only for idle threads.
                let enough = if tasks == 1 { 1 } else { tasks.min(4 * threads()) };
                let wanted = length.div_ceil(enough.div_ceil(count)).max(tile.depth);
                let steps = SplitRange::every(&inner, wanted.next_power_of_two());
                let bytes = count * steps.count() * tile.outputs() * element_bytes();
                match steps.count() {
                    1 => TaskPlan::whole(tiles, steps),
                    _ => TaskPlan::partial(tiles, steps, bytes).finishing(tiles, all(&inner)),
                }
            }
            Schedule::Transpose { axis, side } => {
                let extent = |k: usize| match k {
                    0 => launch.slices().end - launch.slices().start,
                    _ => launch.sizes[kernel.outer[k]] as u64,
                };
                let is_tiled = |k: usize| k == axis || k + 1 == kernel.outer.len();
                // With streaming stores, tiles are shifted back to a cache line, so each row needs
                // one more.
                let more = |k: usize| u64::from(variant.streams && k + 1 == kernel.outer.len());
                let tiles = (0..kernel.outer.len())
                    .map(|k| extent(k).div_ceil(if is_tiled(k) { side } else { 1 }) + more(k));
                TaskPlan::whole(
                    SplitRange::into(&(0..tiles.product()), tasks, 1),
                    all(&launch.slices()),
                )
            }
            Schedule::Scan | Schedule::Filter if let Some(resume) = &launch.resume => {
                let blocks = SplitRange::every(&inner, self.block_len(kernel));
                let bytes = scan_state_bytes(kernel, blocks.count());
                let mut plan = TaskPlan::partial(all(&outer), blocks, bytes);
                plan.first.first_partition = (inner.start - resume.whole.start) / blocks.length;
                plan.first.partitions = SplitRange::every(&resume.whole, blocks.length).count();
                TaskPlan { looks_back: true, ..plan }
            }
            _ if tasks == 1
                && !matches!(variant.schedule, Schedule::Segments | Schedule::Bins(_)) =>
            {
                by_rows(1)
            }
            Schedule::ColumnScan => {
                // Few tasks keep the runs of adjacent rows long.
                let pieces = tasks.min(threads().max(rows / (32 * self.strip)));
                TaskPlan::whole(SplitRange::into(&outer, pieces, self.lanes / 4), all(&inner))
            }
            Schedule::Fold => {
                folded(SplitRange::into(&outer, tasks, 1), self.leaf_len(kernel, *variant))
            }
            Schedule::Columns(_) => {
                // Cutting the steps before the rows keeps each task's reads in long contiguous
                // runs.
                let enough = if cost < LIGHT_COST { tasks.min(4 * threads()) } else { tasks };
                let pieces = enough
                    .div_ceil(length.div_ceil(self.sequential_steps).max(1))
                    .max(tasks.min(rows / (32 * self.strip)));
                folded(
                    SplitRange::into(
                        &outer,
                        pieces,
                        power_within(rows / pieces).min(TASK_ALIGNMENT),
                    ),
                    self.sequential_steps,
                )
            }
            Schedule::Scan | Schedule::Filter => {
                match SplitRange::every(&inner, self.block_len(kernel)) {
                    blocks if blocks.count() == 1 || rows >= 4 * threads() => by_rows(1),
                    blocks => {
                        let bytes = scan_state_bytes(kernel, rows * blocks.count());
                        TaskPlan {
                            looks_back: true,
                            ..TaskPlan::partial(SplitRange::every(&outer, 1), blocks, bytes)
                        }
                    }
                }
            }
            Schedule::Segments => {
                let partitions =
                    (points / self.partition_points.div_ceil(2)).clamp(1, MAX_SEGMENT_PARTITIONS);
                TaskPlan::whole(all(&outer), SplitRange::every(&(0..partitions), 1))
            }
            Schedule::Sort => by_rows(1),
            Schedule::Scatter
                if matches!(kernel.purpose, Purpose::Scatter { collides: false, .. }) =>
            {
                by_rows(self.strip_len(kernel))
            }
            Schedule::BucketedScatter if threads() > 1 => {
                let (points, round) =
                    (self.bucketed_points(kernel, variant), PARTITIONS_PER_THREAD * threads());
                let partitions = SplitRange::every(&outer, points);
                let bytes =
                    (points * entry_bytes(kernel, variant)).next_multiple_of(64) + 8 * BUCKETS;
                let mut plan = TaskPlan::partial(
                    partitions,
                    all(&inner),
                    round.min(partitions.count()) * bytes,
                );
                (plan.round, plan.first.partitions_rows) = (Some(round), true);
                plan.finishing(all(&(0..0)), SplitRange::into(&(0..BUCKETS), round, 1))
            }
            Schedule::Scatter | Schedule::BucketedScatter => {
                TaskPlan::whole(all(&outer), all(&inner))
            }
            Schedule::Bins(_) => {
                let bins = match &kernel.purpose {
                    Purpose::Scatter { shape, .. } => launch.sizes.count(shape),
                    _ => 0,
                };
                let bin_sets =
                    SplitRange::into(&outer, self.bin_sets(rows, bins), self.strip_len(kernel));
                let bytes = bin_sets.count() * (bins + TASK_ALIGNMENT) * bin_bytes(kernel);
                let mut plan = TaskPlan::partial(bin_sets, all(&inner), bytes);
                (plan.first.partitions, plan.first.partitions_rows) = (bin_sets.count(), true);
                let mergers = self.tasks_for(bytes, &threads);
                plan.finishing(all(&(0..0)), SplitRange::into(&(0..bins), mergers, TASK_ALIGNMENT))
            }
        }
    }
}
