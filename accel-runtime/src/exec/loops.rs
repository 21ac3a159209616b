//! Drives the loops over arrays, and leaves as many of their iterations to the device as it can.
//!
//! There are three ways to run an iteration. The best is the loop's fused kernel, which keeps the
//! state on chip for many iterations. Next, the device may replay a recording of one iteration's
//! launches. Otherwise the host steps through the iteration itself. The first two need *steady*
//! iterations, whose sizes stay the same and whose host checks pass. The host finds those ahead of
//! time, and runs the first iteration that is not steady itself, so it reports any error exactly.

use std::ops::Range;

use accel_ir::error::Result;
use accel_ir::{
    Block, Control, Flow, HostStmt, Instr, Native, Product, Sizes, Work, columns_of, sizes_of,
};
use rustc_hash::FxHashSet;

use super::LoopProgress;
use super::control_flow::{Evaluator, IterationResults, Walk};
use super::environment::scalar;
use crate::array::{Column, Host, RawArray};

/// A counted loop looks for failed checks once in this many iterations.
const ITERATIONS_BETWEEN_CHECKS: i64 = 1024;
/// Offloading a loop to the device costs about as much as launching this many iterations.
const ITERATIONS_WORTH_RECORDING: i64 = 64;
/// A `while` loop that last ended within this many iterations is offloaded only after as many. If
/// the device refuses a loop earlier than that, the loop is offered again at this point, since its
/// shapes may have stopped changing.
const ITERATIONS_BEFORE_RECORDING: i64 = 8;

/// The host checks at most this many iterations ahead, which takes a few milliseconds.
const ITERATIONS_CHECKED_AHEAD: i64 = 1 << 16;

/// The numbers of all the iterations that a loop may run.
pub fn all_iterations<W>(control: &Control<W>, sizes: &Sizes) -> Range<i64> {
    if let Flow::For(count) = control.flow { 0..sizes[count] } else { 0..i64::MAX }
}

impl<K> Walk<'_, K> {
    pub(super) fn counted_loop<W: Work>(
        &mut self,
        control: &Control<W>,
        count: i64,
        mut arrays: Vec<RawArray>,
    ) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        let (mut iteration, mut may_fuse, mut may_offload) = (0, true, true);
        while iteration < count {
            if may_fuse {
                let done = self.run_fused(control, &mut arrays, iteration..count)?;
                // Shapes often settle in the first iteration, so the second is offered too.
                (iteration, may_fuse) = (iteration + done, done > 0 || iteration == 0);
                if done > 0 {
                    continue;
                }
            }
            if may_offload && iteration > 0 && count - iteration >= ITERATIONS_WORTH_RECORDING {
                let done = self.offload(control, &mut arrays, iteration..count)?.iterations;
                (iteration, may_offload) = (iteration + done, done > 0);
                continue;
            }
            arrays = self.counted_iteration(
                &control.blocks[0],
                Host::I64(vec![iteration].into()).into(),
                arrays,
            )?;
            iteration += 1;
            if iteration % ITERATIONS_BETWEEN_CHECKS == 0 {
                self.evaluator.raise_failure()?;
            }
        }
        Ok(arrays)
    }

    /// Runs some of `iterations` by the loop's fused kernel, and returns their number. The test of
    /// a `while` loop must already have held for the first of them.
    fn run_fused<W: Work>(
        &mut self,
        control: &Control<W>,
        arrays: &mut [RawArray],
        iterations: Range<i64>,
    ) -> Result<i64>
    where
        K: Evaluator<W>,
    {
        let Some(fused) = control.fused.as_deref() else {
            return Ok(0);
        };
        self.request.unless_cancelled()?;
        let iterations = self.steady_iterations(control, arrays, iterations)?;
        match iterations.is_empty() {
            true => Ok(0),
            false => self.evaluator.iterate(fused, &mut self.state, arrays, iterations),
        }
    }

    /// The longest run of steady iterations at the start of `iterations`, whose first is about to
    /// run from the state `arrays`. If there are any, the loop's sizes and hoisted arrays are then
    /// defined.
    fn steady_iterations<W: Work>(
        &mut self,
        control: &Control<W>,
        arrays: &[RawArray],
        iterations: Range<i64>,
    ) -> Result<Range<i64>>
    where
        K: Evaluator<W>,
    {
        let (first, step) = (iterations.start, &control.blocks[control.blocks.len() - 1]);
        let counter = (control.flow != Flow::While).then(|| step.params[0].columns[0]);
        let instrs = || control.blocks.iter().flat_map(|block| &block.body);
        let params = control.blocks.iter().flat_map(|block| columns_of(&block.params));
        let mut varying: FxHashSet<_> = params.collect();
        for instr in instrs().filter(|instr| !matches!(instr, Instr::Hoisted(_))) {
            instr.each(&mut |inner| varying.extend(inner.results()));
        }
        let waits = |instr: &Instr<W>| match instr {
            Instr::Host(stmt) => {
                stmt.array().is_some_and(|a| Some(a) != counter && varying.contains(&a))
            }
            // The chosen version is looked at below.
            Instr::Control(own) if matches!(own.flow, Flow::Guard(_)) => false,
            Instr::Control(own) => {
                let mut generated = own.blocks.last().into_iter().flat_map(|block| &block.body);
                product_of(instr).is_none() || generated.any(|own| matches!(own, Instr::Host(_)))
            }
            _ => matches!(instr, Instr::Trim(_)),
        };
        if instrs().any(waits) {
            return Ok(first..first);
        }

        let extents = || arrays.iter().flat_map(|array| &array.shape).map(|&extent| extent as i64);
        let mut stmts = Vec::new();
        for block in control.blocks.iter().rev() {
            sizes_of(&block.params).zip(extents()).for_each(|(size, n)| self.state.sizes[size] = n);
            let mut pending = Vec::from_iter(block.body.iter().rev());
            while let Some(instr) = pending.pop() {
                match instr {
                    _ if waits(instr) => return Ok(first..first),
                    Instr::Control(own) if let Some(chosen) = own.guarded(&self.state.sizes) => {
                        pending.extend(chosen.body.iter().rev())
                    }
                    Instr::Hoisted(_) => self.instr(instr)?,
                    Instr::Host(stmt)
                        if stmt.array().is_some_and(|array| Some(array) != counter) =>
                    {
                        self.await_operand(stmt)?;
                        self.state.run(stmt)?;
                    }
                    Instr::Host(stmt) if stmt.run(&mut self.state.sizes, first).is_ok() => {
                        stmts.push(stmt)
                    }
                    Instr::Host(_) => return Ok(first..first),
                    _ if let Some(product) = product_of(instr)
                        && self.evaluator.prefers_library(product, &self.state.sizes) =>
                    {
                        return Ok(first..first);
                    }
                    _ => {}
                }
            }
            // The test of a `while` loop sees the next state, so its shapes must be known to match.
            let is_step = std::ptr::eq(block, step);
            if is_step && !sizes_of(&step.yields).map(|size| self.state.sizes[size]).eq(extents()) {
                return Ok(first..first);
            }
        }
        Ok(first..first_unsteady(step, &stmts, &self.state.sizes, iterations))
    }

    pub(super) fn while_loop<W: Work>(
        &mut self,
        control: &Control<W>,
        mut arrays: Vec<RawArray>,
    ) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        let [test, step] = [&control.blocks[0], &control.blocks[1]];
        let name = test.yields[0].columns[0];
        let mut has_hoisted = false;
        for instr in &step.body {
            instr.each(&mut |inner| has_hoisted |= matches!(inner, Instr::Hoisted(_)));
        }
        let host_iterations = match self.evaluator.was_short(name) {
            true => ITERATIONS_BEFORE_RECORDING,
            // The host runs the first iteration if that has hoisted arrays to compute.
            false => has_hoisted.into(),
        };
        let (mut iterations, mut offload_at) = (0, Some(host_iterations));
        let mut may_fuse = true;
        while self.test_holds(test, &arrays)? {
            if may_fuse {
                let done = self.run_fused(control, &mut arrays, 0..i64::MAX)?;
                (iterations, may_fuse) = (iterations + done, done > 0 || iterations == 0);
                if done > 0 {
                    continue;
                }
            }
            if offload_at.is_some_and(|first| iterations >= first) {
                let progress = self.offload(control, &mut arrays, 0..i64::MAX)?;
                iterations += progress.iterations;
                match progress {
                    LoopProgress { is_over: true, .. } => break,
                    LoopProgress { iterations: 1.., .. } => continue,
                    _ => {
                        offload_at =
                            Some(ITERATIONS_BEFORE_RECORDING).filter(|&later| later > iterations)
                    }
                }
            }
            arrays = self.block(step, arrays)?;
            iterations += 1;
        }
        self.evaluator.note_length(name, iterations <= ITERATIONS_BEFORE_RECORDING);
        Ok(arrays)
    }

    fn test_holds<W: Work>(&mut self, test: &Block<W>, arrays: &[RawArray]) -> Result<bool>
    where
        K: Evaluator<W>,
    {
        let verdict = self.block(test, arrays.to_vec())?;
        self.evaluator.raise_failure()?;
        Ok(scalar(&verdict[0].columns[0])? != 0)
    }

    /// Records one iteration, and lets the evaluator repeat it for as many of `iterations` as it
    /// chooses. The test of a `while` loop must already have held for the first of them.
    fn offload<W: Work>(
        &mut self,
        control: &Control<W>,
        arrays: &mut Vec<RawArray>,
        iterations: Range<i64>,
    ) -> Result<LoopProgress>
    where
        K: Evaluator<W>,
    {
        self.request.unless_cancelled()?;
        let blocks = &control.blocks;
        let iterations = self.steady_iterations(control, arrays, iterations)?;
        if iterations.end - iterations.start < ITERATIONS_WORTH_RECORDING {
            return Ok(LoopProgress::default());
        }
        let Some(counter) = self.evaluator.record(arrays) else {
            return Ok(LoopProgress::default());
        };
        let state = std::mem::take(arrays);
        self.is_recording = true;
        let recorded = match control.flow {
            Flow::While => self.block(&blocks[1], state).and_then(|state| {
                let test = self.block(&blocks[0], state.clone())?.remove(0).columns.pop();
                Ok(IterationResults { state, test })
            }),
            _ => self
                .counted_iteration(&blocks[0], counter, state)
                .map(|state| IterationResults { state, test: None }),
        };
        // If recording failed, the host runs the iteration again and meets the error in program
        // order.
        self.is_recording = false;
        self.state.moved.clear();
        let progress;
        (*arrays, progress) =
            self.evaluator.repeat(recorded.ok(), iterations, self.request.cancel())?;
        self.evaluator.raise_failure().map(|()| progress)
    }

    pub(super) fn counted_iteration<W: Work>(
        &mut self,
        block: &Block<W>,
        counter: Column,
        mut arrays: Vec<RawArray>,
    ) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        arrays
            .insert(0, RawArray { shape: [][..].into(), columns: [counter].into_iter().collect() });
        self.block(block, arrays)
    }
}

/// The product that an instruction computes, if it is one. Unless a library takes the product, the
/// instruction only launches kernels.
fn product_of<W>(instr: &Instr<W>) -> Option<&Product> {
    let Instr::Control(control) = instr else { return None };
    let (Flow::Foreign(Native::Product(product)) | Flow::Versions(product)) = &control.flow else {
        return None;
    };
    Some(product)
}

/// The first of `iterations` in which one of the host's `stmts` fails, or changes a size that
/// `step` uses on the device. `sizes` are those of the first iteration.
fn first_unsteady<W: Work>(
    step: &Block<W>,
    stmts: &[&HostStmt],
    sizes: &Sizes,
    iterations: Range<i64>,
) -> i64 {
    let mut derived = FxHashSet::default();
    let uses_counter = |stmt: &&HostStmt| {
        let varies =
            stmt.array().is_some() || stmt.operands().iter().any(|size| derived.contains(size));
        if let (HostStmt::Size(size, _), true) = (stmt, varies) {
            derived.insert(*size);
        }
        varies
    };
    let stmts = Vec::from_iter(stmts.iter().copied().filter(uses_counter));
    if stmts.is_empty() {
        return iterations.end;
    }
    let mut on_device = Vec::new();
    for instr in step.body.iter().filter(|instr| !matches!(instr, Instr::Host(_))) {
        instr.each(&mut |inner| on_device.push(inner));
    }
    let used = on_device.into_iter().flat_map(Instr::sizes).chain(sizes_of(&step.yields));
    let (watched, mut later) =
        (Vec::from_iter(used.filter(|size| derived.contains(size))), sizes.clone());
    let end = iterations.end.min(iterations.start.saturating_add(ITERATIONS_CHECKED_AHEAD));
    let is_unsteady = |&iteration: &i64| {
        stmts.iter().any(|stmt| stmt.run(&mut later, iteration).is_err())
            || watched.iter().any(|&size| later[size] != sizes[size])
    };
    (iterations.start + 1..end).find(is_unsteady).unwrap_or(end)
}
