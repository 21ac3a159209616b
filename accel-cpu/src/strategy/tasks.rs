//! Divides a launch into tasks.

use std::ops::Range;

use accel_ir::struct_bytes;
use accel_opt::kernel::{Geometry, Kernel, Purpose};
use accel_opt::partition::Units;
use accel_runtime::exec::Launch;

use super::{POINTS_PER_BIN, Schedule, Tuning, Variant, bin_bytes, power_within};

/// With this many tasks for each thread, one that is late costs little.
const TASKS_PER_THREAD: u64 = 32;
/// A task that another thread may want to stop has at most this many times the least work, unless
/// that makes more than so many tasks.
const WATCHED_WORK: u64 = 1024;
const MAX_WATCHED_TASKS: u64 = 1 << 16;
/// The most groups of a scatter, or stretches of segments. Their number decides how floats are
/// grouped, so it cannot follow that of the threads.
const MAX_GROUPS: u64 = 64;
const MAX_STRETCHES: u64 = 1024;
/// So few bins are quick to combine, and may have more groups.
const FEW_BINS: u64 = 256;
/// Tasks start at multiples of this many points where they can, so that they share few lines of
/// memory.
const WINDOW_ALIGNMENT: u64 = 64;
/// Points of fewer instructions than this wait for memory.
const LIGHT_COST: u64 = 12;

/// What a kernel is to do with its task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Phase {
    /// All the work of some rows.
    Whole,
    /// One slot of the work of some rows.
    Part,
    /// Combines the slots.
    Finish,
    /// Only looks.
    Survey,
}

/// The share of one task.
#[derive(Debug, Clone)]
pub struct Stretch {
    pub phase: Phase,
    pub rows: Range<u64>,
    pub steps: Range<u64>,
    pub slot: u64,
    pub slots: u64,
}

/// A range, cut into pieces of one length.
#[derive(Debug, Clone, Copy)]
struct Cut {
    begin: u64,
    end: u64,
    length: u64,
}

impl Cut {
    fn every(range: &Range<u64>, length: u64) -> Cut {
        Cut { begin: range.start, end: range.end, length: length.max(1) }
    }

    /// Into about `pieces`, each a multiple of `unit`.
    fn into(range: &Range<u64>, pieces: u64, unit: u64) -> Cut {
        Cut::every(range, (range.end - range.start).div_ceil(pieces.max(1)).next_multiple_of(unit))
    }

    fn count(&self) -> u64 {
        (self.end - self.begin).div_ceil(self.length).max(1)
    }

    fn piece(&self, number: u64) -> Range<u64> {
        let start = self.begin + number * self.length;
        start..self.end.min(start + self.length)
    }
}

/// The tasks of one phase: each piece of the rows with each piece of the steps.
#[derive(Debug, Clone, Copy)]
pub struct Tasks {
    phase: Phase,
    rows: Cut,
    steps: Cut,
    /// How many slots the kernel is told of.
    slots: u64,
    /// Those that earlier launches have run, if a scan resumes.
    first_slot: u64,
    /// Whether the pieces of the rows are the slots, and not those of the steps.
    has_slots_of_rows: bool,
}

impl Tasks {
    pub fn count(&self) -> u64 {
        self.rows.count() * self.steps.count()
    }

    pub fn stretch(&self, number: u64) -> Stretch {
        let (row, step) = (number / self.steps.count(), number % self.steps.count());
        let slot = if self.has_slots_of_rows { row } else { self.first_slot + step };
        let (rows, steps) = (self.rows.piece(row), self.steps.piece(step));
        Stretch { phase: self.phase, rows, steps, slot, slots: self.slots }
    }
}

/// How a launch is run.
#[derive(Debug, Clone, Copy)]
pub struct Division {
    pub first: Tasks,
    /// What follows when all of those are done.
    pub finish: Option<Tasks>,
    /// The zeroed memory that they share.
    pub shared_bytes: u64,
    /// Whether each task waits for those before it.
    pub is_chained: bool,
}

impl Division {
    fn whole(rows: Cut, steps: Cut) -> Division {
        let first = Tasks {
            phase: Phase::Whole,
            rows,
            steps,
            slots: steps.count(),
            first_slot: 0,
            has_slots_of_rows: false,
        };
        Division { first, finish: None, shared_bytes: 0, is_chained: false }
    }

    fn parts(rows: Cut, steps: Cut, shared_bytes: u64) -> Division {
        let first = Tasks { phase: Phase::Part, ..Division::whole(rows, steps).first };
        Division { first, finish: None, shared_bytes, is_chained: false }
    }

    fn finishing(self, rows: Cut, steps: Cut) -> Division {
        Division { finish: Some(Tasks { phase: Phase::Finish, rows, steps, ..self.first }), ..self }
    }
}

/// What one launch of a scan leaves for the next. The posts of a `Chain` start after it.
pub(crate) fn carried_bytes(kernel: &Kernel) -> u64 {
    64 * struct_bytes(&kernel.element) as u64
}

/// At least the size of the `Chain` of `chain.h`, with the posts of so many tasks.
fn chain_bytes(kernel: &Kernel, tasks: u64) -> u64 {
    let post = (16 + struct_bytes(&kernel.element) as u64).next_multiple_of(64);
    tasks.saturating_mul(post).saturating_add(carried_bytes(kernel))
}

impl Tuning {
    /// Where a launch may be cut.
    pub(crate) fn units<B>(&self, variant: &Variant, launch: &Launch<'_, B>) -> Units {
        let leaves = |leaf, carry_bytes| Units { outer: 1, inner: Some(leaf), carry_bytes };
        match variant.schedule {
            Schedule::Transpose { .. } => Units::of_rows(launch.slice()),
            Schedule::Fold => leaves(self.piece_of(launch.kernel, *variant), 0),
            Schedule::Columns(_) => leaves(self.span, 0),
            Schedule::Scan | Schedule::Filter => {
                leaves(self.block_of(launch.kernel), carried_bytes(launch.kernel))
            }
            _ => Units::of_rows(1),
        }
    }

    /// Into how many groups with bins of their own a scatter's points fall.
    pub(super) fn groups(&self, points: u64, bins: u64) -> u64 {
        let most = if bins <= FEW_BINS { 4 * MAX_GROUPS } else { MAX_GROUPS };
        power_within(points / self.group.max(bins.saturating_mul(POINTS_PER_BIN))).min(most)
    }

    /// The number of tasks that is worth having for some work.
    pub(crate) fn tasks_for(&self, work: u64, threads: impl FnOnce() -> u64) -> u64 {
        match work / self.task_work {
            0 | 1 => 1,
            worthwhile => match threads() {
                1 => 1,
                threads => worthwhile.min(threads * TASKS_PER_THREAD),
            },
        }
    }

    /// Divides a launch in which each point takes `cost` instructions. The number of threads is
    /// asked for only if it matters.
    pub(crate) fn divide<B>(
        &self,
        variant: &Variant,
        launch: &Launch<'_, B>,
        cost: u64,
        threads: impl Fn() -> u64,
    ) -> Division {
        let (kernel, Geometry { outer, inner }) = (launch.kernel, launch.geometry.clone());
        let (rows, length) = (outer.end - outer.start, inner.end - inner.start);
        let points = match variant.schedule {
            Schedule::Segments => rows.saturating_add(length),
            _ => rows.saturating_mul(length.max(1)),
        };
        let work = points.saturating_mul(cost);
        let brief = launch.watch.map_or(1, |_| work / self.task_work / WATCHED_WORK);
        let tasks = self.tasks_for(work, &threads).max(brief.min(MAX_WATCHED_TASKS));
        let all = |range: &Range<u64>| Cut::into(range, 1, 1);
        let by_rows = |unit: u64| Division::whole(Cut::into(&outer, tasks, unit), all(&inner));
        let part_bytes = || struct_bytes(&kernel.element) as u64;
        // A slot is a node of the tree of a fold.
        let folded = |pieces: Cut, unit: u64| {
            let wanted = length.div_ceil(tasks.div_ceil(pieces.count())).max(unit);
            let steps = Cut::every(&inner, wanted.next_power_of_two());
            match steps.count() {
                1 => Division::whole(pieces, steps),
                slots => Division::parts(pieces, steps, rows * slots * part_bytes())
                    .finishing(pieces, all(&inner)),
            }
        };
        match variant.schedule {
            Schedule::Points if kernel.layout().may_tear => {
                Division::whole(all(&outer), all(&inner))
            }
            Schedule::Points => by_rows(power_within(rows / tasks).min(WINDOW_ALIGNMENT)),
            Schedule::Transpose { axis, side } => {
                let extent = |k: usize| match k {
                    0 => launch.slices().end - launch.slices().start,
                    _ => launch.sizes[kernel.outer[k]] as u64,
                };
                let is_boxed = |k: usize| k == axis || k + 1 == kernel.outer.len();
                // Streamed boxes start early, which takes one more in each row.
                let more = |k: usize| u64::from(variant.streams && k + 1 == kernel.outer.len());
                let boxes = (0..kernel.outer.len())
                    .map(|k| extent(k).div_ceil(if is_boxed(k) { side } else { 1 }) + more(k));
                Division::whole(Cut::into(&(0..boxes.product()), tasks, 1), all(&launch.slices()))
            }
            Schedule::Scan | Schedule::Filter if let Some(resume) = &launch.resume => {
                let blocks = Cut::every(&inner, self.block_of(kernel));
                let bytes = chain_bytes(kernel, blocks.count());
                let mut division = Division::parts(all(&outer), blocks, bytes);
                division.first.first_slot = (inner.start - resume.whole.start) / blocks.length;
                division.first.slots = Cut::every(&resume.whole, blocks.length).count();
                Division { is_chained: true, ..division }
            }
            _ if tasks == 1
                && !matches!(variant.schedule, Schedule::Segments | Schedule::Bins(_)) =>
            {
                by_rows(1)
            }
            Schedule::Fold => folded(Cut::into(&outer, tasks, 1), self.piece_of(kernel, *variant)),
            Schedule::Columns(_) => {
                // Memory is read in long runs if the steps are cut before the rows are.
                let enough = if cost < LIGHT_COST { tasks.min(4 * threads()) } else { tasks };
                let pieces = enough
                    .div_ceil(length.div_ceil(self.span).max(1))
                    .max(tasks.min(rows / (32 * self.strip)));
                folded(
                    Cut::into(&outer, pieces, power_within(rows / pieces).min(WINDOW_ALIGNMENT)),
                    self.span,
                )
            }
            Schedule::Scan | Schedule::Filter => match Cut::every(&inner, self.block_of(kernel)) {
                blocks if blocks.count() == 1 || rows >= 4 * threads() => by_rows(1),
                blocks => {
                    let bytes = chain_bytes(kernel, rows * blocks.count());
                    Division {
                        is_chained: true,
                        ..Division::parts(Cut::every(&outer, 1), blocks, bytes)
                    }
                }
            },
            Schedule::Segments => {
                let stretches = (points / self.group.div_ceil(2)).clamp(1, MAX_STRETCHES);
                Division::whole(all(&outer), Cut::every(&(0..stretches), 1))
            }
            Schedule::Scatter => Division::whole(all(&outer), all(&inner)),
            Schedule::Bins(_) => {
                let bins = match &kernel.purpose {
                    Purpose::Scatter { shape, .. } => launch.sizes.count(shape),
                    _ => 0,
                };
                let groups = Cut::into(&outer, self.groups(rows, bins), self.strip_of(kernel));
                let bytes = groups.count() * (bins + WINDOW_ALIGNMENT) * bin_bytes(kernel);
                let mut division = Division::parts(groups, all(&inner), bytes);
                (division.first.slots, division.first.has_slots_of_rows) = (groups.count(), true);
                let mergers = self.tasks_for(bytes, &threads);
                division.finishing(all(&(0..0)), Cut::into(&(0..bins), mergers, WINDOW_ALIGNMENT))
            }
        }
    }
}
