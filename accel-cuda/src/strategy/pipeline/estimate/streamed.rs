//! Estimates a candidate whose tile sweeps along the first axis, and chooses how far it sweeps.

use accel_codegen::pipeline::{AxisTile, Form};
use accel_opt::pipeline::{Domain, Variance};

use super::super::tiles_along;
use super::{
    ACCESS_COST, BLOCK_BARRIER_CYCLES, Candidate, Estimate, L2_COST, LOAD_CYCLES, MAX_STATEMENTS,
    Needs, SPARE_REGISTERS, words,
};
use crate::strategy::WARP;

/// A load of a neighbour from global memory costs this many more, for its address and its latency.
const RELOAD_COST: u64 = 8;
/// The cost of exchanging an element that is narrower than the register which holds it.
const NARROW_ACCESS_COST: u64 = 3 * ACCESS_COST;
/// The most threads of a block whose threads exchange nothing.
const MAX_INDEPENDENT_THREADS: u64 = 256;

/// The steps that a sweep takes beyond its own planes.
pub fn warm_up(domain: &Domain, iterations: u32) -> u64 {
    (domain.axes[0].reach.iter().sum::<u64>() + 1) * u64::from(iterations)
}

/// The planes of each block of a sweep that has `columns` tiles in a plane, and `slots` blocks
/// running at once. Longer sweeps repeat fewer planes, and shorter ones fill the last wave of
/// blocks better.
pub fn span(extent: u64, columns: u64, warm_up: u64, slots: u64) -> u64 {
    let span = |waves: u64| extent.div_ceil((waves * slots / columns).max(1));
    let steps = |&span: &u64| (columns * extent.div_ceil(span)).div_ceil(slots) * (span + warm_up);
    (1..=8).map(span).min_by_key(steps).unwrap_or(extent)
}

impl Candidate<'_> {
    pub(super) fn streamed(&self, iterations: u32) -> Option<Estimate> {
        let (profile, count, [instructions, statements]) =
            (self.profile, u64::from(iterations), self.stages());
        let skew = profile.sweep(iterations)?;
        let mut needs = Needs {
            instructions: count * instructions + self.state_cost(),
            waits: LOAD_CYCLES / 2.0 + BLOCK_BARRIER_CYCLES,
            registers: SPARE_REGISTERS,
            shared_bytes: 0,
        };
        let mut traffic = self.state_traffic(iterations > 1);
        for (&(iteration, array), queue) in &skew.queues {
            let position = profile.position(array)?;
            let (array, words) = (&profile.arrays[position], words(profile.arrays[position].bytes));
            // A plane that is being loaded is live throughout the step.
            let is_loaded = iteration == 0 && position < profile.pipeline.carried.len();
            let own = self.points(array.axes) * (queue.oldest as u64 + u64::from(is_loaded));
            let [fetched, published] = queue.foreign.map_or([0, 0], |_| self.faces(array, 1));
            let published = if queue.is_reloaded { 0 } else { published };
            let kept = queue.foreign.map_or(0, |[newest, oldest]| (oldest - newest) as u64);
            needs.registers += (own + fetched * kept + fetched / 2) * words;
            let access = if array.bytes < 4 { NARROW_ACCESS_COST } else { ACCESS_COST };
            needs.instructions += ((fetched + published) * access + own / 2) * words;
            needs.shared_bytes += 2 * published * array.bytes;
            if queue.is_reloaded {
                let in_vector = self.vector_bytes(array.axes, array.bytes) / array.bytes;
                needs.instructions += fetched / in_vector * RELOAD_COST;
                // What lies beyond the block's own tile misses L1.
                let beyond = |(place, tile): (usize, &AxisTile)| {
                    array.reach[place] as f64 / f64::from(tile.threads * tile.points)
                };
                traffic += L2_COST
                    * self.along(array.axes & !1).map(beyond).sum::<f64>()
                    * profile.points(array.axes)
                    * array.bytes as f64;
            }
        }
        let planes =
            profile.arrays.iter().map(|array| self.points(array.axes) * words(array.bytes));
        needs.registers += planes.sum::<u64>() / 2;
        for stream in &profile.streams {
            let times = if stream.variance == Variance::Invariant {
                1.0 + L2_COST * (count - 1) as f64
            } else {
                count as f64
            };
            traffic += if stream.is_first {
                times * self.traffic(stream.axes, stream.bytes, self.redundancy())
            } else {
                0.0
            };
            needs.registers += count * self.points(stream.axes) * words(stream.bytes);
            needs.instructions += count * self.access_cost(stream.axes, stream.bytes);
        }
        (count * statements <= MAX_STATEMENTS).then_some(())?;
        // Threads that share nothing gain little from a large block, and small ones balance the
        // load better.
        (needs.shared_bytes > 0 || self.threads <= MAX_INDEPENDENT_THREADS).then_some(())?;
        let resident = self.resident(&needs)?;
        let in_plane = self.tiles.iter().zip(&profile.extents).skip(1);
        let columns: u64 = in_plane.map(|(tile, &extent)| tiles_along(tile, extent)).product();
        let warm_up = warm_up(profile.domain, iterations);
        let span = span(
            profile.extents[0],
            columns,
            warm_up,
            resident * u64::from(profile.chip.multiprocessors),
        );
        let (blocks, steps) =
            (columns * profile.extents[0].div_ceil(span), (span + warm_up) as f64);
        // Memory idles while too few warps wait for it, and while a multiprocessor changes its only
        // block.
        let warps = (resident * self.threads) as f64 / f64::from(WARP);
        let idle = 2.0 / warps + if resident == 1 { 0.15 } else { 0.0 };
        let traffic = traffic * (1.0 + 0.5 * warm_up as f64 / span as f64 + idle);
        let compute = self.compute_cycles(&needs, resident, blocks, steps);
        let launch = |own: u64| profile.launch_cycles(traffic, compute * own as f64 / count as f64);
        // The iterations that remain need a launch of their own.
        let rest =
            if profile.count.is_multiple_of(count) { 0.0 } else { launch(profile.count % count) };
        let unroll = if 2 * count * statements <= MAX_STATEMENTS { 2 } else { 1 };
        Some(Estimate {
            form: Form::Streamed { iterations, unroll },
            resident: resident as u32,
            iterations: Some(count),
            cycles: launch(count) * (profile.count / count) as f64 + rest,
        })
    }
}
