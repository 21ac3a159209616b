//! Estimates a candidate for straight-line code, in which each block loads its slices, runs all the
//! stages on them, and stores the outputs.

use accel_codegen::pipeline::Form;
use accel_ir::Sizes;
use accel_opt::kernel::Kernel;

use super::super::profile::{Profile, touched_bytes};
use super::super::tiles_along;
use super::super::transfers::Transfer;
use super::{
    Candidate, Estimate, INSTRUCTIONS_PER_CYCLE, LOAD_CYCLES, MAX_STATEMENTS, Needs, REGISTERS,
    SPARE_REGISTERS, words,
};
use crate::strategy::WARP;

/// The shared memory that every card gives a block. Several cards run one variant together.
const MAX_SHARED_BYTES: u64 = 48 << 10;
/// L1 serves loads by lines, and L2 takes stores by sectors.
const LINE_BYTES: u64 = 128;
const SECTOR_BYTES: u64 = 32;
/// The instructions that an access takes for its address and its guard.
const ADDRESS_COST: u64 = 4;

/// The share of the estimated instructions that a kernel was measured to take. CSE shares the
/// producers that several stages compute, and accesses overlap with arithmetic.
const ISSUED_PERCENT: u64 = 45;

impl Profile<'_> {
    /// The time of `launched`, which are the kernels that would otherwise run the stages, in order.
    pub fn fallback_cycles(&self, launched: &[&Kernel], sizes: &Sizes) -> f64 {
        let rate = INSTRUCTIONS_PER_CYCLE * f64::from(self.chip.multiprocessors);
        let mut stages = self.stages.iter();
        let cycles = |kernel: &&Kernel| {
            let own = stages.by_ref().take(kernel.stages().len());
            let work =
                own.map(|stage| self.points(stage.axes) * (stage.work + stage.reads[0]) as f64);
            self.launch_cycles(touched_bytes(kernel, sizes), work.sum::<f64>() / rate)
        };
        launched.iter().map(cycles).sum()
    }
}

impl Candidate<'_> {
    /// The instructions with which a thread makes its share of a transfer. An access that spreads
    /// a warp over many lines or sectors counts as many.
    fn transfer_cost(&self, transfer: &Transfer) -> u64 {
        let contiguous = self.along(transfer.axes).find(|&(place, tile)| {
            transfer.is_contiguous(place) && !tile.is_ragged && place + 1 == self.tiles.len()
        });
        let run = contiguous.map_or(0, |(_, tile)| tile.run().trailing_zeros());
        let vector = (transfer.bytes << run).min(16);
        let (mut steps, mut rest) = (Vec::new(), WARP);
        for (tile, stride) in self.tiles.iter().zip(transfer.strides).rev() {
            let lanes = tile.threads.min(rest);
            steps.push((stride * u64::from(tile.run()), u64::from(lanes)));
            rest /= lanes;
        }
        steps.sort_unstable();
        let (unit, cost) = if transfer.stores { (SECTOR_BYTES, 3) } else { (LINE_BYTES, 1) };
        let (mut span, mut pieces) = (vector, 1);
        for (step, lanes) in steps {
            match step <= span.max(unit) {
                true => span += step * (lanes - 1),
                false => pieces *= lanes,
            }
        }
        let accesses = (self.points(transfer.axes) * transfer.bytes).div_ceil(vector);
        accesses * (ADDRESS_COST + cost * pieces * span.div_ceil(unit))
    }

    /// The registers that hold elements while a stage runs.
    fn registers_in(&self, number: usize) -> u64 {
        let (profile, stage) = (self.profile, &self.profile.stages[number]);
        let loaded = profile.transfers.iter().filter(|transfer| {
            !transfer.stores && (transfer.stages[0]..=transfer.stages[1]).contains(&number)
        });
        let loaded = loaded.map(|transfer| self.points(transfer.axes) * words(transfer.bytes));
        let arrays = profile.arrays.iter();
        let arrays = arrays.filter(|array| array.live[0] <= number + 1 && number <= array.live[1]);
        let arrays = arrays.map(|array| self.points(array.axes) * words(array.bytes));
        let scanned = if stage.is_scan { self.points(stage.axes) * stage.element[0] } else { 0 };
        // A stage's results take over many of the registers of its inputs.
        let [loaded, arrays] = [loaded.sum::<u64>(), arrays.sum()];
        loaded.max(arrays) + (loaded.min(arrays) + scanned) * 3 / 4
    }

    pub(super) fn slices(&self) -> Option<Estimate> {
        let (profile, [instructions, statements]) = (self.profile, self.stages());
        let mut needs = Needs { instructions, ..Needs::default() };
        self.cooperation(&mut needs)?;
        let held = (0..profile.stages.len()).map(|number| self.registers_in(number)).max()?;
        needs.registers = SPARE_REGISTERS + held * 5 / 4;
        let fits = statements <= MAX_STATEMENTS
            && needs.registers <= REGISTERS[0] / self.threads
            && needs.shared_bytes * self.threads <= MAX_SHARED_BYTES;
        fits.then_some(())?;
        for (number, _) in profile.stages.iter().enumerate().skip(1) {
            let loads = |one: &Transfer| !one.stores && one.stages[0] == number;
            needs.waits +=
                if profile.transfers.iter().any(loads) { LOAD_CYCLES / 2.0 } else { 0.0 };
        }
        needs.instructions +=
            profile.transfers.iter().map(|one| self.transfer_cost(one)).sum::<u64>();
        needs.instructions = needs.instructions * ISSUED_PERCENT / 100;

        let along = self.tiles.iter().zip(&profile.extents);
        let blocks = along.map(|(tile, &extent)| tiles_along(tile, extent)).product();
        let compute = self.compute_cycles(&needs, self.resident(&needs)?, blocks, 1.0);
        Some(Estimate {
            form: Form::Held { unroll: 1, holds_inputs: false, parked: 0, most_blocks: 0 },
            resident: 1,
            iterations: Some(1),
            cycles: profile.launch_cycles(profile.operand_bytes, compute),
        })
    }
}
