//! From a pass and its sizes to a schedule. Every choice is made here, and none while printing.
//!
//! How floats are grouped follows from a pass, its shapes and the [`Tuning`], and never from the
//! number of threads. A small launch gets a general class, so that sizes which vary cause little
//! compiling.

mod bands;
mod tasks;
mod tuning;

pub use bands::Bands;
pub(crate) use tasks::carried_bytes;
pub use tasks::{Phase, Stretch};
pub use tuning::Tuning;

use accel_core::analysis::{Grain, Layout};
use accel_core::ir::{Binary, SizeId, Sizes, Type, struct_bytes};
use accel_core::plan::{Joint, Operand, Pass, Purpose};
use accel_core::tile::MAX_SHIFT;

/// A loop of up to this many steps may be unrolled.
const SHORT: u64 = 16;
/// Unrolling stops where a point would have more statements than this.
const MAX_WEIGHT: u64 = 1024;
/// A strip takes no more of the first cache than this, unless it is one point.
const STRIP_BYTES: u64 = 8 << 10;
/// Likewise for the bins of a scatter that come in several copies.
pub const BINS_BYTES: u64 = 16 << 10;
/// Shorter runs of memory than this are not worth boxes or streams.
const LONG_RUN: u64 = 8;
/// A group of points has bins of its own only if it brings this many points for each.
const POINTS_PER_BIN: u64 = 8;

/// The shape of a kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schedule {
    /// The lanes of a vector take adjacent points of the outer loop, and any short loop inside it.
    Points,
    /// A box is read in one order and written in another.
    Turn {
        /// The axis that moves the reads least.
        axis: usize,
        /// The extent of a box along that, and along the last axis.
        side: u64,
    },
    /// The lanes fold adjacent rows side by side, this many steps at a time.
    Columns(usize),
    /// Each row is folded strip by strip.
    Fold,
    /// Each row is scanned block by block.
    Scan,
    /// The same, for a scan that only counts what it keeps.
    Filter,
    /// Strips are staged across segments, and each segment folds its share.
    Segments,
    /// One thread updates the target, in order.
    Scatter,
    /// Each group of points updates this many copies of the target, which are then combined.
    Bins(u64),
}

/// A size class: all that a kernel is specialised for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Class {
    pub schedule: Schedule,
    /// The length of the inner loops, if that is compiled in.
    pub short: Option<u32>,
    /// Whether every position fits an `i32`, with room for shifts.
    pub is_narrow: bool,
    /// Whether it is large, and its lines hold several groups of lanes.
    pub is_long: bool,
    /// A bit for each of its first reads, if no cache holds that column, so that it is asked for early.
    pub far_reads: u32,
    /// Whether its results are written past the caches.
    pub streams: bool,
    /// Whether it runs for much less time than it takes to compile.
    pub is_slight: bool,
}

/// The greatest power of two that is at most `limit`, or 1.
pub fn power_within(limit: u64) -> u64 {
    1 << limit.max(1).ilog2()
}

/// The value of each field that its operation leaves without effect, if they all have one.
pub fn identities_of(ops: &[Binary], element: &[Type]) -> Option<Vec<u64>> {
    ops.iter().zip(element).map(|(&op, &ty)| op.identity(ty)).collect()
}

/// Those of a scatter's element, which change no bin.
pub fn identities(pass: &Pass) -> Option<Vec<u64>> {
    let Purpose::Scatter { fieldwise: Some(ops), .. } = &pass.purpose else { return None };
    identities_of(ops, &pass.element)
}

/// At least the size of a bin, which may have a flag.
pub fn bin_bytes(pass: &Pass) -> u64 {
    let flag = identities(pass).is_none().then_some(Type::U64);
    struct_bytes(&Vec::from_iter(pass.element.iter().copied().chain(flag))) as u64
}

/// The bytes that a pass stages for each point.
fn staged_bytes(pass: &Pass) -> u64 {
    let carried = if let Purpose::Scan(carried) = &pass.purpose { &carried[..] } else { &[] };
    let is_filter = is_filter(pass.layout());
    let fields = pass.element.iter().filter(|_| !is_filter).chain(carried);
    fields.map(|ty| ty.bytes() as u64).sum::<u64>().max(4)
}

/// A bit for each of the first reads of a pass, if it `holds`.
fn read_mask(pass: &Pass, holds: impl Fn(&Operand) -> bool) -> u32 {
    (0..u32::BITS).zip(&pass.reads).map(|(k, read)| u32::from(holds(read)) << k).sum()
}

fn is_filter(layout: &Layout) -> bool {
    layout.counting.as_ref().is_some_and(|counting| counting.is_guarded)
}

impl Tuning {
    /// The points that a pass stages at a time.
    pub(crate) fn strip_of(&self, pass: &Pass) -> u64 {
        self.strip.min(power_within(STRIP_BYTES / staged_bytes(pass)))
    }

    /// The totals that a fold keeps side by side. Those of a long one fit in registers.
    pub(crate) fn totals_of(&self, pass: &Pass, class: Class) -> u64 {
        let (layout, strip) = (pass.layout(), self.strip_of(pass));
        if class.is_long && layout.commutes && !layout.has_margins {
            strip.min(self.lanes)
        } else {
            strip
        }
    }

    /// The points of a leaf in the tree of a fold.
    pub(crate) fn piece_of(&self, pass: &Pass, class: Class) -> u64 {
        let (totals, steps) = (self.totals_of(pass, class), power_within(self.span.isqrt()));
        match pass.layout().commutes {
            true => (totals * 2).min(self.strip_of(pass)) * steps,
            false => totals,
        }
    }

    /// The points that a scan stages before it needs what precedes them.
    pub(crate) fn block_of(&self, pass: &Pass) -> u64 {
        power_within(self.block_bytes / staged_bytes(pass)).max(self.strip_of(pass))
    }

    /// Whether each point of a joint pass should run its inner folds by itself.
    pub(crate) fn suits_short_folds(&self, pass: &Pass, sizes: &Sizes, length: SizeId) -> bool {
        let (length, points) = (sizes[length] as u64, sizes.count(&pass.space()));
        let folds = &pass.parts[..pass.parts.len() - 1];
        let is_side_by_side = || folds.iter().all(|part| part.layout().grain != Grain::Inner);
        points > 0
            && (length <= SHORT || length <= self.span && points >= self.large && is_side_by_side())
    }

    /// The most additions in a row that a scatter makes towards one element: those of a group into
    /// one copy of a bin, and then one for each group.
    pub(crate) fn longest_sum(&self, pass: &Pass, sizes: &Sizes) -> u64 {
        let points = sizes.count(&pass.outer);
        match (self.classify(pass, sizes).schedule, &pass.purpose) {
            (Schedule::Bins(copies), Purpose::Scatter { shape, .. }) => {
                let groups = self.groups(points, sizes.count(shape));
                points / (groups * copies) + groups
            }
            _ => points,
        }
    }

    pub(crate) fn classify(&self, pass: &Pass, sizes: &Sizes) -> Class {
        let inner = pass.inner.as_deref().unwrap_or_default();
        let (rows, length) = (sizes.count(&pass.outer), sizes.count(inner));
        let job = Job { tuning: self, pass, layout: pass.layout(), sizes, rows, length };
        let (mut short, points) = (job.short_folds(), rows.saturating_mul(length.max(1)));
        let schedule = match &pass.purpose {
            Purpose::Map => job.turn().unwrap_or(Schedule::Points),
            Purpose::Fold | Purpose::Scan(_) if job.has_short_rows() => {
                short = Some(length as u32);
                Schedule::Points
            }
            Purpose::Fold => job.columns().unwrap_or(Schedule::Fold),
            Purpose::Scan(_) if is_filter(job.layout) => Schedule::Filter,
            Purpose::Scan(_) => Schedule::Scan,
            Purpose::Segments => Schedule::Segments,
            Purpose::Scatter { shape, .. } => job.scatter(sizes.count(shape)),
        };
        let is_narrow = |shape: &[SizeId]| {
            let spread =
                shape.iter().fold(1u64, |all, &n| all.saturating_mul(sizes[n].max(1) as u64));
            spread < i32::MAX as u64 - 2 * MAX_SHIFT
        };
        let shapes = pass.operands().map(|operand| &operand.shape).chain([&pass.outer]);
        Class {
            schedule,
            short,
            is_narrow: shapes.chain(&pass.inner).all(|shape| is_narrow(shape)),
            is_long: job.is_large() && job.line(schedule) >= 2 * self.lanes,
            far_reads: read_mask(pass, |read| job.bytes(read) >= self.streamed_bytes),
            streams: job.streams(schedule),
            is_slight: points <= self.slight && !job.layout.has_loops,
        }
    }
}

/// A pass at some sizes.
struct Job<'a> {
    tuning: &'a Tuning,
    pass: &'a Pass,
    layout: &'a Layout,
    sizes: &'a Sizes,
    /// The points of the outer loop.
    rows: u64,
    /// Those of the inner loop; 1 if there is none.
    length: u64,
}

impl Job<'_> {
    fn is_large(&self) -> bool {
        self.rows.saturating_mul(self.length) >= self.tuning.large
    }

    fn last_of(&self, shape: &[SizeId]) -> u64 {
        shape.last().map_or(1, |&size| self.sizes[size] as u64)
    }

    fn can_unroll(&self, length: u64) -> bool {
        self.is_large() && length <= SHORT && length * self.pass.heft() as u64 <= 2 * MAX_WEIGHT
    }

    fn short_folds(&self) -> Option<u32> {
        let Some(Joint::ShortFolds(length)) = self.pass.joint else { return None };
        Some(self.sizes[length] as u64).filter(|&length| self.can_unroll(length)).map(|n| n as u32)
    }

    fn has_short_rows(&self) -> bool {
        let is_plain = self.pass.joint.is_none() && !self.pass.outer.is_empty();
        is_plain
            && self.pass.inner.as_ref().is_some_and(|inner| inner.len() == 1)
            && self.can_unroll(self.length)
    }

    /// Adjacent rows for adjacent lanes, if that is how memory lies or if they share their reads.
    fn columns(&self) -> Option<Schedule> {
        let Job { pass, layout, .. } = *self;
        if !self.is_large() || pass.outer.is_empty() || pass.joint.is_some() || layout.has_locals {
            return None;
        }
        let is_wanted = match pass.layout().grain {
            Grain::Inner => false,
            Grain::Outer => self.last_of(&pass.outer) > 1,
            Grain::Shared => self.last_of(&pass.outer) >= 2 * LONG_RUN,
        };
        // Light steps share the loads and stores of their totals.
        let steps = if layout.has_loops { 1 } else { power_within(128 / pass.heft() as u64) };
        is_wanted.then_some(Schedule::Columns(steps.min(self.tuning.span) as usize))
    }

    fn turn(&self) -> Option<Schedule> {
        let Job { pass, layout, .. } = *self;
        let turned = || layout.accesses.iter().filter(|access| access.is_turned());
        let is_plain = self.is_large() && pass.joint.is_none() && !layout.has_loops;
        let axis = turned().next().filter(|_| is_plain)?.order[0];
        let bytes: u64 = turned().map(|access| access.bytes as u64).sum();
        let side =
            power_within((2 * self.tuning.band_bytes / bytes).isqrt()).min(self.tuning.strip);
        let shortest = self.last_of(&pass.outer).min(self.sizes[pass.outer[axis]] as u64);
        (axis + 1 < pass.outer.len() && shortest.min(side) >= LONG_RUN)
            .then_some(Schedule::Turn { axis, side })
    }

    fn scatter(&self, bins: u64) -> Schedule {
        if bins == 0 || self.groups(bins) < 2 {
            return Schedule::Scatter;
        }
        // With copies, points that follow each other into one bin need not wait for each other.
        let room = power_within(BINS_BYTES / bins.saturating_mul(bin_bytes(self.pass)));
        Schedule::Bins(if room < 4 { 1 } else { room.min(8) })
    }

    fn groups(&self, bins: u64) -> u64 {
        self.tuning.groups(self.rows, bins)
    }

    /// How many points at least follow each other in memory.
    fn line(&self, schedule: Schedule) -> u64 {
        match (schedule, &self.pass.inner) {
            (_, None) if self.layout.is_dense => self.rows,
            (Schedule::Points | Schedule::Columns(_), _) | (_, None) => {
                self.last_of(&self.pass.outer)
            }
            (_, Some(_)) if self.layout.is_dense => self.length,
            (_, Some(inner)) => self.last_of(inner),
        }
    }

    fn bytes(&self, operand: &Operand) -> u64 {
        self.sizes.count(&operand.shape).saturating_mul(operand.ty.bytes() as u64)
    }

    fn streams(&self, schedule: Schedule) -> bool {
        let fresh = self.pass.writes.iter().filter(|write| write.default.is_none());
        let bytes = fresh.map(|write| self.bytes(write));
        cfg!(target_arch = "x86_64")
            && self.line(schedule) >= LONG_RUN * LONG_RUN
            && bytes.fold(0, u64::saturating_add) >= self.tuning.streamed_bytes
    }
}
