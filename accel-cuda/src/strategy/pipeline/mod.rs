//! Chooses how a pipeline runs on chip, if that is faster than a launch for each of its kernels.
//!
//! `candidates` lists the ways to divide the pipeline's domain among blocks and threads, `profile`
//! summarises what the stages need, and `estimate` predicts the registers and the time of each way.
//! The choice follows from sizes and the [`Tuning`] alone, so it is the same on every run.

mod candidates;
mod estimate;
mod profile;
mod transfers;

use std::ops::Range;

use accel_codegen::pipeline::{AxisTile, Cut, Form, Schedule};
use accel_codegen::variant::NARROW_LIMIT;
use accel_ir::Sizes;
use accel_opt::analysis::compile_cost::code_cost;
use accel_opt::kernel::{Kernel, Operand};
use accel_opt::pipeline::Domain;

use self::estimate::Estimate;
use self::profile::Profile;
use super::{Grid, INLINE_LIMIT, Tuning};

/// An `awhile` is scheduled as if it ran this many iterations.
const ASSUMED_ITERATIONS: u64 = 100;

/// A launch runs for about this many cycles at most, so that the host soon sees a failed check or a
/// cancellation, and a display's watchdog stays quiet.
const MAX_LAUNCH_CYCLES: f64 = 3e7;

/// The iterations that share vectors ask the extents to be multiples of at most this.
const MAX_UNIT: u32 = 8;

/// Straight-line code is fused only if that should take at most this share of the time, since the
/// kernels that it replaces have schedules of their own.
const MAX_SHARE_OF_FALLBACK: f64 = 0.95;

/// What a GPU offers to a pipeline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chip {
    /// Its multiprocessors. With none, no pipeline is fused.
    pub multiprocessors: u32,
    /// The most shared memory that a block can have.
    pub shared_bytes: u32,
    /// The most threads of a block.
    pub max_threads: u32,
    /// The most points of a thread.
    pub max_points: u32,
    /// The cycles that a launch takes, however little it does.
    pub launch_cycles: u32,
    /// Whether the blocks of a grid can wait for each other.
    pub has_grid_barrier: bool,
}

/// Everything that the kernel of a pipeline is specialised for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PipelineVariant {
    /// How the pipeline is lowered.
    pub schedule: Schedule,
    /// The blocks that should fit on a multiprocessor.
    pub resident: u32,
}

impl Tuning {
    /// Chooses a variant of a pipeline for some of its iterations, and the most iterations that one
    /// launch of it takes. Straight-line code has one. Returns `None` if separate launches of its
    /// kernels would be faster.
    pub fn choose_pipeline_variant(
        &self,
        kernel: &Kernel,
        sizes: &Sizes,
        iterations: &Range<i64>,
    ) -> Option<(PipelineVariant, u64)> {
        let pipeline = kernel.pipeline.as_deref().filter(|_| self.chip.multiprocessors > 0)?;
        (!iterations.is_empty()).then_some(())?;
        let launched =
            kernel.chosen(&|part| part.pipeline.is_none() && self.prefers_fused(part, sizes));
        let may_gain = launched.len() > 1 && sizes.count(&kernel.space()) >= self.large;
        (pipeline.is_loop() || may_gain).then_some(())?;
        // Longer code compiles quickly only if it is outlined, and it gains little from fusion.
        let cost: usize = pipeline.stages.iter().map(|stage| code_cost(&stage.kernel.code)).sum();
        (cost <= INLINE_LIMIT).then_some(())?;
        let domain = Domain::of(pipeline, sizes, iterations)?;
        let is_narrow = |operand: &Operand| sizes.count(&operand.shape) < NARROW_LIMIT;
        let are_axes_narrow =
            domain.axes.iter().all(|axis| (sizes[axis.extent] as u64) < NARROW_LIMIT);
        (are_axes_narrow && kernel.operands().all(is_narrow)).then_some(())?;
        (pipeline.is_loop() || domain.axes.len() > 1 && domain.has_slices()).then_some(())?;
        let count = match pipeline.test {
            Some(_) => ASSUMED_ITERATIONS,
            None => (iterations.end - iterations.start) as u64,
        };
        let profile = Profile::of((kernel, pipeline), &domain, sizes, self.chip, count);
        let mut least = match pipeline.is_loop() {
            true => profile.unfused_cycles(),
            false => MAX_SHARE_OF_FALLBACK * profile.fallback_cycles(&launched, sizes),
        };
        let mut best = None::<(Vec<AxisTile>, Estimate)>;
        candidates::each(&profile, &mut |tiles, iterations| {
            if let Some(estimate) =
                profile.estimate(tiles, iterations).filter(|one| one.cycles < least)
            {
                (least, best) = (estimate.cycles, Some((tiles.to_vec(), estimate)));
            }
        });
        let (tiles, Estimate { form, resident, iterations: most, cycles }) = best?;
        let unroll = if let Form::Held { unroll, .. } = form { unroll } else { 1 };
        let shares_vectors =
            unroll > 1 && pipeline.walks_rows() && iterations.start % i64::from(unroll) == 0;
        let has_narrow_counter = pipeline.counter.is_some() && iterations.end < NARROW_LIMIT as i64;
        let whole_loop = (iterations.start == 0 && most.is_none() && unroll == 1)
            .then(|| profile.whole_loop(&tiles))
            .flatten();
        let shared = if shares_vectors { unroll } else { 1 };
        let iterations = most
            .or(whole_loop.map(u64::from))
            .unwrap_or((MAX_LAUNCH_CYCLES * count as f64 / cycles) as u64);
        let iterations = (iterations - iterations % u64::from(shared)).max(shared.into());
        let unit = i64::from(shared.min(MAX_UNIT))
            .max(tiles.last().map_or(1, |tile| 1 << tile.run().trailing_zeros().min(4)));
        let divisible = kernel
            .layout()
            .sizes
            .iter()
            .zip(0..)
            .map(|(&size, bit)| u32::from(unit > 1 && sizes[size] % unit == 0) << bit);
        let multiples = (unit as u32, divisible.sum());
        Some((
            PipelineVariant {
                schedule: Schedule {
                    domain,
                    tiles,
                    form,
                    multiples,
                    shares_vectors,
                    has_narrow_counter,
                    whole_loop,
                },
                resident,
            },
            iterations,
        ))
    }

    /// The grid of a launch of a pipeline, which takes only some `slices` of the first axis if
    /// it can be cut. The first number of each axis is its count of blocks, and the span is the
    /// planes of each block of a sweep.
    pub fn pipeline_grid(
        &self,
        PipelineVariant { schedule, resident }: &PipelineVariant,
        sizes: &Sizes,
        slices: Option<u64>,
    ) -> Grid {
        let mut extents =
            Vec::from_iter(schedule.domain.axes.iter().map(|axis| sizes[axis.extent] as u64));
        slices.into_iter().for_each(|count| extents[0] = count);
        let mut blocks = Vec::from_iter(
            schedule.tiles.iter().zip(&extents).map(|(tile, &n)| tiles_along(tile, n)),
        );
        let mut span = 0;
        if let Form::Streamed { iterations, .. } = schedule.form {
            let warm_up = estimate::warm_up(&schedule.domain, iterations);
            let slots = u64::from(self.chip.multiprocessors * resident);
            span = estimate::span(extents[0], blocks[1..].iter().product(), warm_up, slots);
            blocks[0] = extents[0].div_ceil(span);
        }
        let axes = blocks.iter().map(|&count| [count, 0, 0, 0]).collect();
        Grid { blocks: blocks.iter().product(), span, axes, ..Grid::default() }
    }
}

/// The blocks along an axis with this extent.
fn tiles_along(tile: &AxisTile, extent: u64) -> u64 {
    if tile.cut == Cut::Whole { 1 } else { extent.div_ceil(tile.stride().into()) }
}
