//! Runs all the parts of a joint pass on one band after another. What passes between them lies in
//! the thread's scratch.

use std::sync::Arc;

use accel_ir::ArrayId;
use accel_ir::error::{Result, internal};
use accel_runtime::exec::Launch;
use accel_runtime::settings::Topic;

use super::crew::{GAVE_UP, Order, Stop, Turn};
use super::launch::{Arguments, arguments, explain, first_operand, words};
use super::memory::Block;
use super::meter::Meter;
use super::module::{Memory, Module, with_scratch};
use super::{Executable, Processor};
use crate::strategy::{Bands, Phase, Stretch};

/// A column that is only held band by band.
#[derive(Debug, Clone, Copy)]
struct Passing {
    array: ArrayId,
    /// Where it starts in the scratch.
    place: u64,
    row_bytes: u64,
    /// The rows that it holds before the band's own.
    before: u64,
}

/// A part, ready but for the addresses of the passing columns.
#[derive(Clone)]
struct Stage {
    module: Arc<Module>,
    args: Arguments,
    /// Each with its position among the arguments.
    passing: Vec<(usize, Passing)>,
    halo: [u64; 2],
    /// The points of its outer loop in one row of the first axis.
    stride: u64,
    /// The points of its inner loop.
    length: u64,
    /// The position of each of its checks among those of the joint pass.
    checks: Vec<i64>,
    /// The address of the word that tells loops of a cancellation, or 0.
    signal: u64,
}

impl Stage {
    /// # Safety
    /// As for [`Module::call`]; `scratch` has room for all passing columns, and the stages before
    /// have run.
    unsafe fn run(
        &self,
        [first, end]: [u64; 2],
        extent: u64,
        scratch: u64,
        turn: Turn<'_>,
    ) -> Result<(), Stop> {
        let mut args = self.args.clone();
        for &(position, Passing { place, row_bytes, before, .. }) in &self.passing {
            args[position] =
                (scratch + place).wrapping_sub(first.saturating_sub(before) * row_bytes);
        }
        let rows = first.saturating_sub(self.halo[0]) * self.stride
            ..extent.min(end + self.halo[1]) * self.stride;
        let stretch =
            Stretch { phase: Phase::Whole, rows, steps: 0..self.length, slot: 0, slots: 1 };
        let memory = Memory { signal: self.signal, ..Memory::default() };
        // SAFETY: by the halos, these rows touch a passing column only where the scratch holds it.
        let outcome = unsafe { self.module.call(&args, stretch, memory, turn) };
        outcome.map_err(|mut stop| {
            if let Stop::Check(words) = &mut stop
                && words[0] != GAVE_UP
            {
                words[0] = self
                    .checks
                    .get((words[0] as usize).wrapping_sub(1))
                    .map_or(0, |known| known + 1);
            }
            stop
        })
    }
}

pub(super) fn launch(
    processor: &Processor,
    executables: &[Executable],
    launch: &Launch<'_, Block>,
) -> Result<()> {
    let (fusion, sizes, options) = (launch.kernel, launch.sizes, &processor.options);
    let found = options.tuning.bands(fusion, sizes).zip(fusion.layout().halos.as_ref());
    let (Bands { height, .. }, halos) =
        found.ok_or_else(|| internal("a pass has lost its bands"))?;
    let bound =
        fusion.operands().zip(words(launch)).map(|(operand, word)| Ok((operand.array, word?)));
    let bound = bound.collect::<Result<Vec<_>>>()?;

    let (mut stages, mut held, mut scratch_bytes) = (Vec::new(), Vec::new(), 0);
    for ((part, executable), &halo) in fusion.unfused.iter().zip(executables).zip(halos) {
        for write in part.writes.iter().filter(|write| Bands::is_passing(fusion, write)) {
            let row_bytes = Bands::row_bytes(sizes, write);
            held.push(Passing {
                array: write.array,
                place: scratch_bytes,
                row_bytes,
                before: halo[0],
            });
            scratch_bytes += ((halo[0] + height + halo[1]) * row_bytes).next_multiple_of(64) + 64;
        }
        let word = |array| bound.iter().find(|(own, _)| *own == array).map_or(0, |(_, word)| *word);
        let passing =
            (first_operand(part)..).zip(part.operands()).filter_map(|(position, operand)| {
                Some((position, *held.iter().find(|one| one.array == operand.array)?))
            });
        let position =
            |check| fusion.checks.iter().position(|own| own == check).map_or(-1, |k| k as i64);
        stages.push(Stage {
            module: executable.module.clone(),
            args: arguments(
                executable,
                part,
                sizes,
                part.operands().map(|operand| Ok(word(operand.array))),
            )?,
            passing: passing.collect(),
            halo,
            stride: launch.sizes.count(&part.outer[1..]),
            length: launch.sizes.count(part.inner.as_deref().unwrap_or_default()),
            checks: part.checks.iter().map(position).collect(),
            signal: launch.signal.unwrap_or(0),
        });
    }

    let (range, extent) = (launch.slices(), sizes[fusion.outer[0]] as u64);
    let (number, count) = (fusion.number + 1, (range.end - range.start).div_ceil(height));
    options.log.say(Topic::Launch, format_args!("pass {number} in {count} bands of {height} rows"));
    let meter = Meter::begin(launch, count);
    let run = |stages: Vec<Stage>| {
        let (range, meter) = (range.clone(), meter.clone());
        processor.crew.share(count, Order::Any, move |turn| {
            let first = range.start + turn.number * height;
            let band = [first, range.end.min(first + height)];
            let task = |scratch| {
                // SAFETY: the launch holds its columns until the tasks are done, and each band
                // writes only its own rows of them.
                stages
                    .iter()
                    .try_for_each(|stage| unsafe { stage.run(band, extent, scratch, turn) })
            };
            meter.run(|| with_scratch(scratch_bytes, task))
        })
    };
    let again = executables.iter().any(|executable| executable.source.has_twin).then_some(|| {
        let twin = |(stage, executable): (&Stage, _)| {
            Ok(Stage { module: processor.reporting(executable)?, ..stage.clone() })
        };
        Ok(run(stages.iter().zip(executables).map(twin).collect::<Result<_>>()?))
    });
    explain(fusion, run(stages.clone()), again)
}
