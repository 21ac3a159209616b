//! Estimates a candidate whose tile stays on chip while a loop runs the iterations.

use accel_codegen::pipeline::{Cut, Form};
use accel_opt::pipeline::Variance;

use super::super::profile::ArrayProfile;
use super::super::tiles_along;
use super::{
    ACCESS_COST, BLOCK_BARRIER_CYCLES, Candidate, Estimate, L2_COST, LOAD_CYCLES, MAX_STATEMENTS,
    Needs, REGISTERS, SECTOR_BYTES, SPARE_REGISTERS, words,
};
use crate::strategy::WARP;

const GRID_BARRIER_CYCLES: f64 = 2800.0;
const SHUFFLE_CYCLES: f64 = 30.0;
const FLAG_BYTES: u64 = 4;
/// The most iterations whose loads are issued together. A walk along rows may take more, to use
/// whole cache lines.
const MAX_UNROLL: u64 = 8;
const LINE_BYTES: u64 = 128;
/// With more registers than this, too few threads would be resident to gain from unrolling.
const USUAL_REGISTERS: u64 = 128;

impl Candidate<'_> {
    /// The most registers that the arrays take at once, if those in `parked` take none.
    fn live_registers(&self, parked: u32) -> u64 {
        let arrays = &self.profile.arrays;
        let is_parked = |k: usize| k < 32 && parked >> k & 1 == 1;
        let replaces_parked = |array: &ArrayProfile| {
            (0..arrays.len()).any(|k| is_parked(k) && arrays[k].parks_with == Some(array.array))
        };
        let live = |boundary: usize| {
            let held = arrays.iter().enumerate().filter(|&(k, array)| {
                (array.live[0]..=array.live[1]).contains(&boundary)
                    && !is_parked(k)
                    && (parked == 0 || !replaces_parked(array))
            });
            held.map(|(_, array)| {
                (self.points(array.axes) + self.faces(array, 0)[0] / 2) * words(array.bytes)
            })
            .sum()
        };
        (0..=self.profile.stages.len()).map(live).max().unwrap_or(0)
    }

    /// Adds what exchanges and folds need, or returns `None` if a fold cannot be lowered.
    pub(super) fn cooperation(&self, needs: &mut Needs) -> Option<()> {
        let mut is_exchanged = false;
        for array in &self.profile.arrays {
            let [fetched, published] = self.faces(array, 0);
            let cost = if self.is_spread { 2 * ACCESS_COST } else { ACCESS_COST };
            needs.instructions += (fetched + published) * words(array.bytes) * cost;
            needs.shared_bytes += if self.is_spread { 0 } else { published * array.bytes };
            is_exchanged |= published > 0;
        }
        let exchange = if self.is_spread {
            GRID_BARRIER_CYCLES + LOAD_CYCLES
        } else {
            2.0 * BLOCK_BARRIER_CYCLES
        };
        needs.waits += if is_exchanged || !self.profile.pipeline.in_memory.is_empty() {
            exchange
        } else {
            0.0
        };
        for stage in self.profile.stages.iter().filter(|stage| stage.folded != 0) {
            let threads: u64 =
                self.along(stage.folded).map(|(_, tile)| u64::from(tile.threads)).product();
            let (rows, steps) =
                (self.points(stage.axes & !stage.folded), u64::from(threads.ilog2()));
            needs.instructions +=
                rows * stage.element[0] * (5 * steps + 4 * threads / u64::from(WARP));
            // A scan shuffles once for each run, and combines twice for each point.
            for (_, tile) in self.along(stage.folded).filter(|_| stage.is_scan) {
                let shuffles = u64::from(tile.points / tile.run() * tile.threads.min(WARP).ilog2());
                needs.instructions +=
                    rows * stage.element[0] * (7 * shuffles + 3 * u64::from(tile.points));
            }
            needs.waits += SHUFFLE_CYCLES * steps as f64 + BLOCK_BARRIER_CYCLES;
            // A word beside each partial result may say whether it is empty.
            needs.shared_bytes +=
                if threads > 1 { rows * (stage.element[1] + FLAG_BYTES) } else { 0 };
            if self.along(stage.folded).any(|(_, tile)| tile.cut == Cut::Spread) {
                let is_total = stage.folded.count_ones() as usize == self.tiles.len();
                (is_total && !stage.is_scan).then_some(())?;
                needs.waits += GRID_BARRIER_CYCLES;
            }
        }
        Some(())
    }

    /// The iterations whose loads are issued together. A thread has `used` registers of its `budget`,
    /// and needs `ahead` more for the loads of each.
    fn unroll(&self, [used, ahead, budget]: [u64; 3], statements: u64, per_launch: u64) -> u64 {
        let profile = self.profile;
        let has_folds = profile.stages.iter().any(|stage| stage.folded != 0);
        let is_streamed = profile.streams.iter().any(|one| one.variance == Variance::Counter);
        if !is_streamed
            || self.is_spread
            || profile.pipeline.test.is_some()
            || has_folds && !self.folds_within_warps()
        {
            return 1;
        }
        let walks = profile.streams.iter().filter(|one| one.walks_rows);
        let (most, registers) = match walks.map(|one| one.bytes).max() {
            _ if has_folds => (2, USUAL_REGISTERS.max(used + SPARE_REGISTERS)),
            // The iterations that remain run one at a time, so they must be few.
            Some(bytes) => {
                let most = (LINE_BYTES / bytes).min(WARP.into()).min(per_launch / 4);
                (most.max(MAX_UNROLL), budget)
            }
            None => (MAX_UNROLL, USUAL_REGISTERS),
        };
        let fits = |unroll: &u64| {
            used + unroll * ahead <= budget.min(registers)
                && (unroll + 1) * statements <= MAX_STATEMENTS / if has_folds { 1 } else { 2 }
                && *unroll <= per_launch
        };
        (1..=most.ilog2()).rev().map(|log| 1 << log).find(fits).unwrap_or(1)
    }

    pub(super) fn held(&self, most: Option<u64>) -> Option<Estimate> {
        let (profile, [instructions, statements]) = (self.profile, self.stages());
        let mut needs = Needs { instructions, ..Needs::default() };
        self.cooperation(&mut needs)?;
        let budget = (REGISTERS[0] / self.threads).min(REGISTERS[1]);
        let (mut parked, mut parkable) =
            (0, profile.arrays.iter().enumerate().filter(|(_, array)| array.parks_with.is_some()));
        // Loads from L2 are issued long before their use, which takes more registers.
        let needed = |parked| {
            SPARE_REGISTERS + self.live_registers(parked) * if self.is_spread { 6 } else { 5 } / 4
        };
        while needed(parked) > budget {
            let (k, array) = parkable.next()?;
            parked |= 1 << k;
            needs.shared_bytes += self.points(array.axes) * array.bytes;
            needs.instructions += 3 * ACCESS_COST * self.points(array.axes) * words(array.bytes);
        }
        needs.registers = needed(parked);

        let streams =
            |variance| profile.streams.iter().filter(move |stream| stream.variance == variance);
        let registers = |variance| {
            streams(variance).map(|one| self.points(one.axes) * words(one.bytes)).sum::<u64>()
        };
        let holds_inputs = needs.registers + registers(Variance::Invariant) <= budget;
        needs.registers += if holds_inputs { registers(Variance::Invariant) } else { 0 };
        let per_launch = most.unwrap_or(u64::MAX).min(profile.count);
        let loads = streams(Variance::Counter).filter(|one| !one.stores);
        let ahead = loads.map(|one| self.points(one.axes) * words(one.bytes)).sum::<u64>();
        let unroll = self.unroll([needs.registers, ahead, budget], statements, per_launch);
        needs.registers += if unroll > 1 { unroll * ahead } else { 0 };
        (statements <= MAX_STATEMENTS).then_some(())?;

        let (mut traffic, mut wait) = (self.state_traffic(true), 0.0f64);
        for stream in &profile.streams {
            let bytes = if stream.is_first {
                self.traffic(stream.axes, stream.bytes, self.redundancy())
            } else {
                0.0
            };
            let (times, latency) = match stream.variance {
                Variance::Invariant if holds_inputs => (1.0, 0.0),
                Variance::Invariant => (1.0 + L2_COST * per_launch as f64, LOAD_CYCLES / 2.0),
                Variance::Counter => (per_launch as f64, LOAD_CYCLES / unroll as f64),
                Variance::State => (per_launch as f64, LOAD_CYCLES),
            };
            let (cost, visits) = match stream.walks_rows {
                // Each lane has a cache line of its own, and shares it only with its next iterations.
                true => {
                    let run = unroll * stream.bytes;
                    let cost =
                        self.points(stream.axes) * ACCESS_COST * u64::from(WARP) * stream.bytes
                            / run.min(16);
                    (
                        cost,
                        LINE_BYTES
                            .div_ceil(run)
                            .min(LINE_BYTES / SECTOR_BYTES + SECTOR_BYTES / run),
                    )
                }
                false => (self.access_cost(stream.axes, stream.bytes), 1),
            };
            (traffic, wait) = (
                traffic + bytes * times * (1.0 + L2_COST * (visits - 1) as f64),
                wait.max(latency),
            );
            needs.instructions += if latency > 0.0 { cost } else { 0 };
        }
        needs.waits += wait;
        let blocks = self
            .tiles
            .iter()
            .zip(&profile.extents)
            .map(|(tile, &n)| tiles_along(tile, n))
            .product();
        let resident = self.resident(&needs)?;
        let steps = per_launch as f64 + (self.state_cost() + 40) as f64 / needs.instructions as f64;
        let launch =
            profile.launch_cycles(traffic, self.compute_cycles(&needs, resident, blocks, steps));
        let most_blocks = if self.is_spread { profile.chip.multiprocessors } else { 0 };
        Some(Estimate {
            form: Form::Held { unroll: unroll as u32, holds_inputs, parked, most_blocks },
            resident: 1,
            iterations: most,
            cycles: launch * profile.count.div_ceil(per_launch) as f64,
        })
    }
}
