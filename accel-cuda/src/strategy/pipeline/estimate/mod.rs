//! The cost model of pipelines. It predicts the registers, the shared memory and the time of a
//! candidate, and the time of launching each kernel by itself.
//!
//! Time is in cycles of a multiprocessor. A launch is bound by its instructions, by the latency of
//! one thread's chain of them, or by its traffic with memory. The constants are those of an H100;
//! other cards have less bandwidth for each instruction, which only favours fusing more.

mod held;
mod slices;
mod streamed;

use accel_codegen::pipeline::{AxisTile, Cut, Form};

pub(super) use self::streamed::{span, warm_up};
use super::candidates::Iterations;
use super::profile::{ArrayProfile, Axes, Profile};
use crate::strategy::WARP;

const LOAD_CYCLES: f64 = 900.0;
const BLOCK_BARRIER_CYCLES: f64 = 80.0;
/// What a multiprocessor moves to or from memory in a cycle.
const BYTES_PER_CYCLE: f64 = 12.5;
/// What it executes in a cycle, counting each thread.
const INSTRUCTIONS_PER_CYCLE: f64 = 105.0;
/// A byte that comes from L2 costs this fraction of one from memory.
const L2_COST: f64 = 0.4;
/// The least that L2 moves.
const SECTOR_BYTES: u64 = 32;
/// An access to a word of shared memory or L1 costs as much as this many other instructions.
const ACCESS_COST: u64 = 2;
/// The registers of a multiprocessor, and the most of one thread.
const REGISTERS: [u64; 2] = [1 << 16, 255];
/// The registers that a thread needs for addresses and temporaries.
const SPARE_REGISTERS: u64 = 36;
/// More statements would take NVRTC over a second or two.
const MAX_STATEMENTS: u64 = 5000;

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
        let walks = self.streams.iter().filter(|stream| stream.walks_rows);
        let sectors = walks.map(|stream| self.points(stream.axes) * SECTOR_BYTES as f64);
        (each.sum::<f64>() + self.memory_cycles(rereads.chain(sectors).sum())) * self.count as f64
    }

    /// The number of iterations, if the whole loop should be unrolled. That pays if it steps along an
    /// axis that each thread holds alone, since it then knows which register each iteration means.
    pub fn whole_loop(&self, tiles: &[AxisTile]) -> Option<u32> {
        let threads = tiles.iter().map(|tile| u64::from(tile.threads)).product();
        let candidate = Candidate { profile: self, tiles, threads, is_spread: false };
        let is_stepped =
            |tile: &AxisTile| tile.is_one_box() && u64::from(tile.points) == self.count;
        (self.pipeline.counter.is_some()
            && self.pipeline.test.is_none()
            && tiles.iter().any(is_stepped)
            && tiles.iter().all(|tile| tile.cut != Cut::Spread)
            && self.arrays.iter().any(|array| array.is_gathered)
            && candidate.folds_within_warps()
            && self.count * candidate.stages()[1] <= 2 * MAX_STATEMENTS)
            .then_some(self.count as u32)
    }

    /// Estimates a candidate, or returns `None` if it does not fit a multiprocessor.
    pub fn estimate(&self, tiles: &[AxisTile], iterations: Iterations) -> Option<Estimate> {
        let threads = tiles.iter().map(|tile| u64::from(tile.threads)).product();
        let is_spread = tiles.iter().any(|tile| tile.cut == Cut::Spread);
        let candidate = Candidate { profile: self, tiles, threads, is_spread };
        match iterations {
            _ if !self.pipeline.is_loop() => candidate.slices(),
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

    /// Whether no fold spans several warps. Each copy of one that does takes its own shared memory.
    fn folds_within_warps(&self) -> bool {
        self.profile.stages.iter().all(|stage| {
            let spanned = self.tiles.iter().skip(stage.folded.trailing_zeros() as usize);
            spanned.map(|tile| tile.threads).product::<u32>() <= WARP
        })
    }

    /// The points of a thread along some axes.
    fn points(&self, axes: Axes) -> u64 {
        self.along(axes).map(|(_, tile)| u64::from(tile.points)).product()
    }

    /// How many elements of an array a thread fetches from others, and at most how many it
    /// publishes. The first `skipped` axes do not count.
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
        let Some((place, last)) = self.along(axes).last() else { return ACCESS_COST };
        // The rows of a thread are adjacent too, if it holds them whole.
        let rows = self.along(axes & !(1 << place)).last().filter(|_| last.is_one_box());
        let run = u64::from(last.points * rows.map_or(1, |(_, tile)| tile.points)) * bytes;
        let (vector, most) =
            (self.vector_bytes(axes, bytes), if rows.is_some() { 128 } else { 64 });
        // Each instruction of a warp touches a cache line for every 128 bytes that its threads
        // span.
        self.points(axes) * bytes / vector * (1 + ACCESS_COST * words(run.min(most)))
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
}
