//! From a pass and its sizes to a schedule. Every choice is made here, and none while printing.
//!
//! How floats are grouped follows from a pass, its shapes and the [`Tuning`], and never from the
//! number of threads. A small launch gets a general class, so that sizes which vary cause little
//! compiling.

mod bands;
mod tasks;
mod tuning;

pub use accel_codegen::variant::power_within;
use accel_codegen::variant::{NARROW_LIMIT, SizedKernel};
use accel_ir::{Binary, SizeId, Sizes, Type, struct_bytes};
use accel_opt::kernel::{ContiguousAxis, Kernel, Layout, Operand, Purpose};
pub use bands::Bands;
pub(crate) use tasks::carried_bytes;
pub use tasks::{Phase, Stretch};
pub use tuning::Tuning;

/// Unrolling stops where a point would have more statements than this.
const MAX_STATEMENTS: u64 = 2048;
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
    Transpose {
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
pub struct Variant {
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

/// The value of each field that its operation leaves without effect, if they all have one.
pub fn identities_of(ops: &[Binary], element: &[Type]) -> Option<Vec<u64>> {
    ops.iter().zip(element).map(|(&op, &ty)| op.identity(ty)).collect()
}

/// Those of a scatter's element, which change no bin.
pub fn identities(kernel: &Kernel) -> Option<Vec<u64>> {
    let Purpose::Scatter { fieldwise: Some(ops), .. } = &kernel.purpose else { return None };
    identities_of(ops, &kernel.element)
}

/// At least the size of a bin, which may have a flag.
pub fn bin_bytes(kernel: &Kernel) -> u64 {
    let flag = identities(kernel).is_none().then_some(Type::U64);
    struct_bytes(&Vec::from_iter(kernel.element.iter().copied().chain(flag))) as u64
}

/// The bytes that a pass stages for each point.
fn staged_bytes(kernel: &Kernel) -> u64 {
    let carried = if let Purpose::Scan(carried) = &kernel.purpose { &carried[..] } else { &[] };
    let is_filter = is_filter(kernel.layout());
    let fields = kernel.element.iter().filter(|_| !is_filter).chain(carried);
    fields.map(|ty| ty.bytes() as u64).sum::<u64>().max(4)
}

/// A bit for each of the first reads of a pass, if it `holds`.
fn read_mask(kernel: &Kernel, holds: impl Fn(&Operand) -> bool) -> u32 {
    (0..u32::BITS).zip(&kernel.reads).map(|(k, read)| u32::from(holds(read)) << k).sum()
}

fn is_filter(layout: &Layout) -> bool {
    layout.counting.as_ref().is_some_and(|counting| counting.is_guarded)
}

impl Tuning {
    /// The points that a pass stages at a time.
    pub(crate) fn strip_of(&self, kernel: &Kernel) -> u64 {
        self.strip.min(power_within(STRIP_BYTES / staged_bytes(kernel)))
    }

    /// The totals that a fold keeps side by side. Those of a long one fit in registers.
    pub(crate) fn totals_of(&self, kernel: &Kernel, variant: Variant) -> u64 {
        let (layout, strip) = (kernel.layout(), self.strip_of(kernel));
        if variant.is_long && layout.commutes && !layout.has_margins {
            strip.min(self.lanes)
        } else {
            strip
        }
    }

    /// The points of a leaf in the tree of a fold.
    pub(crate) fn piece_of(&self, kernel: &Kernel, variant: Variant) -> u64 {
        let (totals, steps) = (self.totals_of(kernel, variant), power_within(self.span.isqrt()));
        match kernel.layout().commutes {
            true => (totals * 2).min(self.strip_of(kernel)) * steps,
            false => totals,
        }
    }

    /// The points that a scan stages before it needs what precedes them.
    pub(crate) fn block_of(&self, kernel: &Kernel) -> u64 {
        power_within(self.block_bytes / staged_bytes(kernel)).max(self.strip_of(kernel))
    }

    /// Whether each point of a joint pass should run its inner folds by itself.
    pub(crate) fn suits_short_folds(&self, kernel: &Kernel, sizes: &Sizes, length: SizeId) -> bool {
        let sized = SizedKernel::new(kernel, sizes, self.large);
        sizes.count(&kernel.space()) > 0 && sized.suits_short_folds(sized.extent(length), self.span)
    }

    /// The most additions in a row that a scatter makes towards one element: those of a group into
    /// one copy of a bin, and then one for each group.
    pub(crate) fn longest_sum(&self, kernel: &Kernel, sizes: &Sizes) -> u64 {
        let points = sizes.count(&kernel.outer);
        match (self.choose_variant(kernel, sizes).schedule, &kernel.purpose) {
            (Schedule::Bins(copies), Purpose::Scatter { shape, .. }) => {
                let groups = self.groups(points, sizes.count(shape));
                points / (groups * copies) + groups
            }
            _ => points,
        }
    }

    pub(crate) fn choose_variant(&self, kernel: &Kernel, sizes: &Sizes) -> Variant {
        let chooser = Chooser { sized: SizedKernel::new(kernel, sizes, self.large), tuning: self };
        let SizedKernel { rows, length, .. } = chooser.sized;
        let (mut short, points) =
            (chooser.unrolled_folds(MAX_STATEMENTS), rows.saturating_mul(length.max(1)));
        let schedule = match &kernel.purpose {
            Purpose::Map => chooser.turn().unwrap_or(Schedule::Points),
            Purpose::Fold | Purpose::Scan(_) if chooser.has_short_rows() => {
                short = Some(length as u32);
                Schedule::Points
            }
            Purpose::Fold => chooser.columns().unwrap_or(Schedule::Fold),
            Purpose::Scan(_) if is_filter(chooser.layout) => Schedule::Filter,
            Purpose::Scan(_) => Schedule::Scan,
            Purpose::Segments => Schedule::Segments,
            Purpose::Scatter { shape, .. } => chooser.scatter(sizes.count(shape)),
        };
        Variant {
            schedule,
            short,
            is_narrow: chooser.is_narrow(NARROW_LIMIT),
            is_long: chooser.is_large() && chooser.line(schedule) >= 2 * self.lanes,
            far_reads: read_mask(kernel, |read| chooser.bytes(read) >= self.streamed_bytes),
            streams: chooser.streams(schedule),
            is_slight: points <= self.slight && !chooser.layout.has_loops,
        }
    }
}

/// Chooses the variant of a kernel for one launch.
struct Chooser<'a> {
    sized: SizedKernel<'a>,
    tuning: &'a Tuning,
}

impl<'a> std::ops::Deref for Chooser<'a> {
    type Target = SizedKernel<'a>;

    fn deref(&self) -> &SizedKernel<'a> {
        &self.sized
    }
}

impl Chooser<'_> {
    fn last_of(&self, shape: &[SizeId]) -> u64 {
        shape.last().map_or(1, |&size| self.sizes[size] as u64)
    }

    fn has_short_rows(&self) -> bool {
        let is_plain = self.kernel.fusion.is_none() && !self.kernel.outer.is_empty();
        is_plain
            && self.kernel.inner.as_ref().is_some_and(|inner| inner.len() == 1)
            && self.can_unroll(self.length, MAX_STATEMENTS)
    }

    /// Adjacent rows for adjacent lanes, if that is how memory lies or if they share their reads.
    fn columns(&self) -> Option<Schedule> {
        let SizedKernel { kernel, layout, .. } = self.sized;
        if !self.is_large()
            || kernel.outer.is_empty()
            || kernel.fusion.is_some()
            || layout.has_locals
        {
            return None;
        }
        let is_wanted = match kernel.layout().contiguous_axis {
            ContiguousAxis::Inner => false,
            ContiguousAxis::Outer => self.last_of(&kernel.outer) > 1,
            ContiguousAxis::Shared => self.last_of(&kernel.outer) >= 2 * LONG_RUN,
        };
        // Light steps share the loads and stores of their totals.
        let steps =
            if layout.has_loops { 1 } else { power_within(128 / kernel.size_bucket() as u64) };
        is_wanted.then_some(Schedule::Columns(steps.min(self.tuning.span) as usize))
    }

    fn turn(&self) -> Option<Schedule> {
        let SizedKernel { kernel, layout, .. } = self.sized;
        let turned = || layout.accesses.iter().filter(|access| access.is_transposed());
        let is_plain = self.is_large() && kernel.fusion.is_none() && !layout.has_loops;
        let axis = turned().next().filter(|_| is_plain)?.order[0];
        let bytes: u64 = turned().map(|access| access.bytes as u64).sum();
        let side = power_within((2 * self.tuning.overlapped_tile_bytes / bytes).isqrt())
            .min(self.tuning.strip);
        let shortest = self.last_of(&kernel.outer).min(self.sizes[kernel.outer[axis]] as u64);
        (axis + 1 < kernel.outer.len() && shortest.min(side) >= LONG_RUN)
            .then_some(Schedule::Transpose { axis, side })
    }

    fn scatter(&self, bins: u64) -> Schedule {
        if bins == 0 || self.groups(bins) < 2 {
            return Schedule::Scatter;
        }
        // With copies, points that follow each other into one bin need not wait for each other.
        let room = power_within(BINS_BYTES / bins.saturating_mul(bin_bytes(self.kernel)));
        Schedule::Bins(if room < 4 { 1 } else { room.min(8) })
    }

    fn groups(&self, bins: u64) -> u64 {
        self.tuning.groups(self.rows, bins)
    }

    /// How many points at least follow each other in memory.
    fn line(&self, schedule: Schedule) -> u64 {
        match (schedule, &self.kernel.inner) {
            (_, None) if self.layout.is_dense => self.rows,
            (Schedule::Points | Schedule::Columns(_), _) | (_, None) => {
                self.last_of(&self.kernel.outer)
            }
            (_, Some(_)) if self.layout.is_dense => self.length,
            (_, Some(inner)) => self.last_of(inner),
        }
    }

    fn bytes(&self, operand: &Operand) -> u64 {
        self.sizes.count(&operand.shape).saturating_mul(operand.ty.bytes() as u64)
    }

    fn streams(&self, schedule: Schedule) -> bool {
        let fresh = self.kernel.writes.iter().filter(|write| write.default.is_none());
        let bytes = fresh.map(|write| self.bytes(write));
        cfg!(target_arch = "x86_64")
            && self.line(schedule) >= LONG_RUN * LONG_RUN
            && bytes.fold(0, u64::saturating_add) >= self.tuning.streamed_bytes
    }
}
