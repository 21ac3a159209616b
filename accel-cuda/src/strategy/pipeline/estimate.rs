//! The cost model of fused loops. It predicts the registers, the shared memory and the time of a
//! candidate, and the time of launching each kernel of the loop by itself.
//!
//! Time is in cycles of a multiprocessor. A launch is bound by its instructions, by the latency of
//! one thread's chain of them, or by its traffic with memory. The constants are those of an H100;
//! other cards have less bandwidth for each instruction, which only favours fusing more.

use accel_codegen::pipeline::{AxisTile, Cut, Form};
use accel_opt::pipeline::{Domain, Variance};

use super::candidates::Iterations;
use super::profile::{ArrayProfile, Axes, Profile};
use super::tiles_along;
use crate::strategy::WARP;

const LOAD_CYCLES: f64 = 900.0;
const BLOCK_BARRIER_CYCLES: f64 = 80.0;
const GRID_BARRIER_CYCLES: f64 = 2800.0;
const SHUFFLE_CYCLES: f64 = 30.0;
/// What a multiprocessor moves to or from memory in a cycle.
const BYTES_PER_CYCLE: f64 = 12.5;
/// What it executes in a cycle, counting each thread.
const INSTRUCTIONS_PER_CYCLE: f64 = 105.0;
/// A byte that comes from L2 costs this fraction of one from memory.
const L2_COST: f64 = 0.4;
/// An access to a word of shared memory or L1 costs as much as this many other instructions.
const ACCESS_COST: u64 = 2;
/// A load of a neighbour from global memory costs this many more, for its address and its latency.
const RELOAD_COST: u64 = 8;
/// The registers of a multiprocessor, and the most of one thread.
const REGISTERS: [u64; 2] = [1 << 16, 255];
/// The registers that a thread needs for addresses and temporaries.
const SPARE_REGISTERS: u64 = 36;
/// More statements would take NVRTC over a second or two.
const MAX_STATEMENTS: u64 = 5000;
/// The most threads of a block whose threads exchange nothing.
const MAX_INDEPENDENT_THREADS: u64 = 256;
/// The most iterations whose loads are issued together.
const MAX_UNROLL: u64 = 8;

/// What a candidate would cost.
#[derive(Debug, Clone, Copy)]
pub(super) struct Estimate {
    pub form: Form,
    pub resident: u32,
    /// The most iterations of a launch, if its halos limit them.
    pub iterations: Option<u64>,
    /// The time of all the iterations.
    pub cycles: f64,
}

/// A candidate, while it is being estimated.
struct Candidate<'a> {
    profile: &'a Profile<'a>,
    tiles: &'a [AxisTile],
    threads: u64,
    is_spread: bool,
}

/// The needs of one thread for one iteration, or for one step of a sweep.
#[derive(Default)]
struct Needs {
    instructions: u64,
    /// The cycles that it waits, beyond those that its instructions take.
    waits: f64,
    registers: u64,
    shared_bytes: u64,
}

fn words(bytes: u64) -> u64 {
    bytes.div_ceil(4)
}

/// The time of two activities that mostly overlap.
fn overlapped(a: f64, b: f64) -> f64 {
    a.max(b) + 0.25 * a.min(b)
}

/// The steps that a sweep takes beyond its own planes.
pub(super) fn warm_up(domain: &Domain, iterations: u32) -> u64 {
    (domain.axes[0].reach.iter().sum::<u64>() + 1) * u64::from(iterations)
}

/// The planes of each block of a sweep that has `columns` tiles in a plane, and `slots` blocks running
/// at once. Longer sweeps repeat fewer planes, and shorter ones fill the last wave of blocks better.
pub(super) fn span(extent: u64, columns: u64, warm_up: u64, slots: u64) -> u64 {
    let span = |waves: u64| extent.div_ceil((waves * slots / columns).max(1));
    let steps = |&span: &u64| (columns * extent.div_ceil(span)).div_ceil(slots) * (span + warm_up);
    (1..=8).map(span).min_by_key(steps).unwrap_or(extent)
}

impl Profile<'_> {
    /// The points of the domain along some axes.
    fn points(&self, axes: Axes) -> f64 {
        let chosen = self.extents.iter().enumerate().filter(|(place, _)| axes >> place & 1 == 1);
        chosen.map(|(_, &extent)| extent as f64).product()
    }

    fn memory_cycles(&self, bytes: f64) -> f64 {
        bytes / (BYTES_PER_CYCLE * f64::from(self.chip.multiprocessors))
    }

    /// The time of a launch that moves `bytes`, and computes for `cycles`.
    fn launch_cycles(&self, bytes: f64, cycles: f64) -> f64 {
        f64::from(self.chip.launch_cycles) + overlapped(self.memory_cycles(bytes), cycles)
    }

    /// The time of all the iterations, with a launch for each stage of each.
    pub fn unfused_cycles(&self) -> f64 {
        let rate = INSTRUCTIONS_PER_CYCLE * f64::from(self.chip.multiprocessors);
        let each = self.stages.iter().map(|stage| {
            let instructions = self.points(stage.axes) * (stage.work + stage.reads[0]) as f64;
            self.launch_cycles(stage.unfused_bytes, instructions / rate)
        });
        // A wide stencil reads its far neighbours along all axes but the last from L2 again.
        let rereads = self.arrays.iter().map(|array| {
            let planes: u64 = array.reach[..self.extents.len().saturating_sub(1)].iter().sum();
            self.points(array.axes) * (array.bytes * planes.saturating_sub(4)) as f64 * L2_COST
                / 2.0
        });
        (each.sum::<f64>() + self.memory_cycles(rereads.sum())) * self.count as f64
    }

    /// Estimates a candidate, or returns `None` if it does not fit a multiprocessor.
    pub fn estimate(&self, tiles: &[AxisTile], iterations: Iterations) -> Option<Estimate> {
        let threads = tiles.iter().map(|tile| u64::from(tile.threads)).product();
        let is_spread = tiles.iter().any(|tile| tile.cut == Cut::Spread);
        let candidate = Candidate { profile: self, tiles, threads, is_spread };
        match iterations {
            Iterations::Any => candidate.held(None),
            Iterations::AtMost(most) => candidate.held(Some(most.into())),
            Iterations::Streamed(iterations) => candidate.streamed(iterations),
        }
    }
}

impl Candidate<'_> {
    fn along(&self, axes: Axes) -> impl Iterator<Item = (usize, &AxisTile)> {
        self.tiles.iter().enumerate().filter(move |(place, _)| axes >> place & 1 == 1)
    }

    /// The points of a thread along some axes.
    fn points(&self, axes: Axes) -> u64 {
        self.along(axes).map(|(_, tile)| u64::from(tile.points)).product()
    }

    /// How many elements of an array a thread fetches from others, and at most how many it publishes.
    /// The first `skipped` axes do not count.
    fn faces(&self, array: &ArrayProfile, skipped: usize) -> [u64; 2] {
        let points = self.points(array.axes);
        let shared = self.along(array.axes).filter(|&(place, tile)| {
            place >= skipped && (tile.threads > 1 || tile.cut != Cut::Whole)
        });
        let fetched =
            shared.map(|(place, tile)| points / u64::from(tile.points) * array.reach[place]).sum();
        [fetched, if array.is_gathered { points } else { points.min(fetched) }]
    }

    /// The bytes of an array that one instruction accesses in global memory.
    fn vector_bytes(&self, axes: Axes, bytes: u64) -> u64 {
        let last = self.along(axes).last().filter(|(_, last)| !last.is_ragged);
        last.map_or(bytes, |(_, last)| (bytes << last.points.trailing_zeros()).min(16))
    }

    /// The instructions with which a thread accesses its elements of an array in global memory.
    fn access_cost(&self, axes: Axes, bytes: u64) -> u64 {
        let Some((_, last)) = self.along(axes).last() else { return ACCESS_COST };
        let (run, vector) = (u64::from(last.points) * bytes, self.vector_bytes(axes, bytes));
        // Each instruction of a warp touches a cache line for every 128 bytes that its threads span.
        self.points(axes) * bytes / vector * (1 + ACCESS_COST * words(run.min(64)))
    }

    /// How many times over the blocks compute the domain.
    fn redundancy(&self) -> f64 {
        self.tiles
            .iter()
            .map(|tile| f64::from(tile.threads * tile.points) / f64::from(tile.stride()))
            .product()
    }

    /// The bytes that moving an array costs, counting the sectors that short runs waste.
    fn traffic(&self, axes: Axes, bytes: u64, redundancy: f64) -> f64 {
        let is_cut = |&(_, tile): &(usize, &AxisTile)| tile.cut != Cut::Whole;
        let run = self
            .along(axes)
            .last()
            .filter(is_cut)
            .map_or(f64::MAX, |(_, tile)| (u64::from(tile.stride()) * bytes) as f64);
        self.profile.points(axes)
            * bytes as f64
            * (1.0 + 24.0 / run)
            * (1.0 + L2_COST * (redundancy - 1.0))
    }

    /// The traffic of loading the state and storing it again.
    fn state_traffic(&self, stores_shifted: bool) -> f64 {
        let carried = self.profile.arrays.iter().take(self.profile.pipeline.on_chip().count());
        let both_ways = |array: &ArrayProfile| {
            let stored = if array.is_shifted && !stores_shifted {
                0.0
            } else {
                self.traffic(array.axes, array.bytes, 1.0)
            };
            self.traffic(array.axes, array.bytes, self.redundancy()) + stored
        };
        carried.map(both_ways).sum()
    }

    /// The instructions of doing so.
    fn state_cost(&self) -> u64 {
        let carried = self.profile.arrays.iter().take(self.profile.pipeline.on_chip().count());
        carried.map(|array| 2 * self.access_cost(array.axes, array.bytes)).sum()
    }

    /// The instructions of the stages themselves, and the statements that they unroll to.
    fn stages(&self) -> [u64; 2] {
        self.profile.stages.iter().fold([4, 0], |[instructions, statements], stage| {
            let points = self.points(stage.axes);
            // Only the faces of a box apply boundary rules, unless an edge may lie inside it.
            let selects = self.along(stage.axes).map(|(place, tile)| {
                stage.bounded_reads[place]
                    * if tile.is_ragged { 2 * points } else { points.div_ceil(tile.points.into()) }
            });
            // A warp skips one side of a branch if all its threads agree on it.
            let is_uniform = |axes: Axes| self.along(axes).all(|(_, tile)| tile.threads == 1);
            let skipped = stage
                .branches
                .iter()
                .filter(|(axes, _)| is_uniform(*axes))
                .map(|(_, work)| work / 2)
                .max();
            let work = stage.work - skipped.unwrap_or(0) + ACCESS_COST * stage.reads[1];
            let own = 3 + points * work + selects.sum::<u64>();
            [instructions + own, statements + (points * stage.statements).min(2 * own)]
        })
    }

    /// The blocks that fit on a multiprocessor, if any does.
    fn resident(&self, needs: &Needs) -> Option<u64> {
        let by_shared =
            u64::from(self.profile.chip.shared_bytes) / (needs.shared_bytes * self.threads + 1024);
        // Each of a multiprocessor's four schedulers has its own registers.
        let warps =
            4 * (REGISTERS[0] / 4 / (needs.registers.next_multiple_of(8) * u64::from(WARP)));
        let by_registers = warps / self.threads.div_ceil(WARP.into());
        Some(by_shared.min(by_registers).min(16))
            .filter(|&blocks| blocks > 0 && needs.registers <= REGISTERS[1])
    }

    /// The time that `blocks` take for `steps` each, apart from their traffic.
    fn compute_cycles(&self, needs: &Needs, resident: u64, blocks: u64, steps: f64) -> f64 {
        let each = blocks.div_ceil(self.profile.chip.multiprocessors.into());
        let issue =
            (self.threads.max(WARP.into()) * needs.instructions) as f64 / INSTRUCTIONS_PER_CYCLE;
        let latency = 2.0 * needs.instructions as f64 + needs.waits;
        let waves = each.div_ceil(resident) as f64;
        overlapped(steps * each as f64 * issue, waves * (steps * latency + 2.0 * LOAD_CYCLES))
    }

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
    fn cooperation(&self, needs: &mut Needs) -> Option<()> {
        let mut is_exchanged = false;
        for array in &self.profile.arrays {
            let [fetched, published] = self.faces(array, 0);
            let cost = if self.is_spread { 2 * ACCESS_COST } else { ACCESS_COST };
            needs.instructions += (fetched + published) * words(array.bytes) * cost;
            needs.shared_bytes += if self.is_spread { 0 } else { published * array.bytes };
            is_exchanged |= published > 0;
        }
        let exchange =
            if self.is_spread { GRID_BARRIER_CYCLES } else { 2.0 * BLOCK_BARRIER_CYCLES };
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
            needs.waits += SHUFFLE_CYCLES * steps as f64 + BLOCK_BARRIER_CYCLES;
            needs.shared_bytes += if threads > 1 { rows * (stage.element[1] + 1) } else { 0 };
            if self.along(stage.folded).any(|(_, tile)| tile.cut == Cut::Spread) {
                (stage.folded.count_ones() as usize == self.tiles.len()).then_some(())?;
                needs.waits += GRID_BARRIER_CYCLES;
            }
        }
        Some(())
    }

    fn held(&self, most: Option<u64>) -> Option<Estimate> {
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
        let (ahead, per_launch) =
            (registers(Variance::Counter), most.unwrap_or(u64::MAX).min(profile.count));
        let has_folds = profile.stages.iter().any(|stage| stage.folded != 0);
        let may_unroll =
            ahead > 0 && !self.is_spread && !has_folds && profile.pipeline.test.is_none();
        let fits = |unroll: u64| {
            needs.registers + unroll * ahead <= budget.min(128)
                && (unroll + 1) * statements <= MAX_STATEMENTS / 2
                && unroll <= per_launch
        };
        let unroll = [MAX_UNROLL, MAX_UNROLL / 2, 2]
            .into_iter()
            .find(|&unroll| may_unroll && fits(unroll))
            .unwrap_or(1);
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
            (traffic, wait) = (traffic + bytes * times, wait.max(latency));
            needs.instructions +=
                if latency > 0.0 { self.access_cost(stream.axes, stream.bytes) } else { 0 };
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

    fn streamed(&self, iterations: u32) -> Option<Estimate> {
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
            needs.instructions += ((fetched + published) * ACCESS_COST + own / 2) * words;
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
        // Threads that share nothing gain little from a large block, and small ones balance the load better.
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
        // Memory idles while too few warps wait for it, and while a multiprocessor changes its only block.
        let warps = (resident * self.threads) as f64 / f64::from(WARP);
        let idle = 2.0 / warps + if resident == 1 { 0.15 } else { 0.0 };
        let traffic = traffic * (1.0 + 0.5 * warm_up as f64 / span as f64 + idle);
        let launch =
            profile.launch_cycles(traffic, self.compute_cycles(&needs, resident, blocks, steps));
        // The iterations that remain need a kernel of their own.
        let launches = (profile.count / count) as f64
            + if profile.count.is_multiple_of(count) { 0.0 } else { 1.2 };
        let unroll = if 2 * count * statements <= MAX_STATEMENTS { 2 } else { 1 };
        Some(Estimate {
            form: Form::Streamed { iterations, unroll },
            resident: resident as u32,
            iterations: Some(count),
            cycles: launch * launches,
        })
    }
}
