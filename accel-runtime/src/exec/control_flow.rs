//! Steps through a program or a plan on the host.
//!
//! This module computes sizes, follows branches and loops, and frees arrays. It leaves all work on
//! elements to an [`Evaluator`], so the executor and the interpreter share this module. The
//! executor's evaluator is the `Call` in `launch`.
//!
//! This module also decides when to offload the rest of a loop to a device that can repeat
//! iterations without the host.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use accel_ir::error::{Result, Site, internal};
use accel_ir::{ArrayId, Block, Control, Flow, Instr, Native, Program, Sort, Work};

use super::environment::scalar;
use super::{Environment, LoopProgress, Request};
use crate::array::{Column, Host, RawArray};

/// A counted loop looks for failed checks once in this many iterations.
const ITERATIONS_BETWEEN_CHECKS: i64 = 1024;
/// Offloading a loop to the device costs about as much as launching this many iterations.
const ITERATIONS_WORTH_RECORDING: i64 = 64;
/// A `while` loop that last ended within this many iterations is offloaded only after as many. If
/// the device refuses a loop earlier than that, the loop is offered again at this point, since its
/// shapes may have stopped changing.
const ITERATIONS_BEFORE_RECORDING: i64 = 8;

/// Computes the elements of a call's arrays. `W` is the unit of work: a kernel in a plan, or an
/// array operation in an unoptimised program.
pub trait Evaluator<W> {
    /// Runs one unit of work, and defines its results in `state`.
    fn work(&mut self, work: &W, state: &mut Environment) -> Result<()>;

    /// Runs a sort, and defines its results in `state`.
    fn sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()>;

    /// Returns the error of any check that has failed. The host must call this before it trusts a
    /// computed element.
    fn raise_failure(&mut self) -> Result<()>;

    /// Runs a native function. Returns `None` if the fallback must run instead.
    fn native(&mut self, _: &Native, _: Site, _: &[RawArray]) -> Result<Option<Vec<RawArray>>> {
        Ok(None)
    }

    /// Whether the `while` loop with this test ended after a few iterations when it last ran.
    fn was_short(&self, _test: ArrayId) -> bool {
        true
    }

    /// Stores the answer for the next [`was_short`](Evaluator::was_short).
    fn note_length(&mut self, _test: ArrayId, _is_short: bool) {}

    /// Starts to record work instead of running it, and returns the column that will hold the
    /// number of the iteration. Returns `None` if this evaluator cannot run the loop without the host.
    fn record(&mut self, _state: &mut [RawArray]) -> Option<Column> {
        None
    }

    /// Ends the recording, runs some of `iterations`, and returns the state after them. None runs
    /// if `recorded` is `None`, which means that recording failed.
    fn repeat(
        &mut self,
        _recorded: Option<IterationResults>,
        _iterations: Range<i64>,
        _cancel: Option<&AtomicBool>,
    ) -> Result<(Vec<RawArray>, LoopProgress)> {
        Err(internal("no iteration was recorded"))
    }
}

/// The results of one iteration of a loop.
#[derive(Debug)]
pub struct IterationResults {
    pub(super) state: Vec<RawArray>,
    /// The `bool` that says whether another iteration follows. A counted loop has none.
    pub(super) test: Option<Column>,
}

/// Whether the host can queue all of `body` without reading a computed element. Hoisted steps are
/// allowed only if the loop `has_run`, since they are then skipped.
pub(super) fn is_straight_line<W>(body: &[Instr<W>], has_run: bool) -> bool {
    body.iter().all(|instr| match instr {
        Instr::Host(stmt) => stmt.array().is_none(),
        Instr::Work(_) | Instr::Sort(_) | Instr::Free(_) | Instr::Move(_) => true,
        Instr::Hoisted(_) => has_run,
        Instr::Trim(_) | Instr::Control(_) => false,
    })
}

/// Runs a program to its end, and returns its outputs. The program must already have its `Free` and
/// `Move` instructions.
pub fn walk<W: Work>(
    program: &Program<W>,
    inputs: &[Arc<RawArray>],
    request: Request<'_>,
    evaluator: &mut impl Evaluator<W>,
) -> Result<Vec<RawArray>> {
    let mut walk = Walk { state: Environment::new(&program.signature, inputs), request, evaluator };
    walk.state.watch = request.watch.cloned();
    program.body.iter().try_for_each(|instr| walk.instr(instr))?;
    walk.evaluator.raise_failure()?;
    walk.state.take_ports(&program.signature.outputs)
}

struct Walk<'a, K> {
    state: Environment,
    request: Request<'a>,
    evaluator: &'a mut K,
}

impl<K> Walk<'_, K> {
    fn instr<W: Work>(&mut self, instr: &Instr<W>) -> Result<()>
    where
        K: Evaluator<W>,
    {
        self.request.unless_cancelled()?;
        let state = &mut self.state;
        match instr {
            Instr::Host(stmt) => {
                if stmt.array().is_some() {
                    self.evaluator.raise_failure()?;
                }
                state.run(stmt)?;
            }
            Instr::Work(work) => self.evaluator.work(work, state)?,
            Instr::Sort(sort) => {
                self.evaluator.sort(sort, state).map_err(|error| sort.site.claim(error))?
            }
            Instr::Trim(trim) => {
                self.evaluator.raise_failure()?;
                let len = state.scalar(trim.count)? as usize;
                let columns = state.take(trim.sources.iter().copied())?;
                let columns = columns.into_iter().map(|column| column.into_prefix(len));
                let array =
                    RawArray { shape: [len][..].into(), columns: columns.collect::<Result<_>>()? };
                state.bind(std::slice::from_ref(&trim.result), [array]);
            }
            Instr::Control(control) => {
                let results = self.control(control)?;
                self.state.bind(&control.results, results);
            }
            Instr::Hoisted(inner) if state.columns[inner.results()[0]].is_none() => {
                self.instr(inner)?
            }
            Instr::Hoisted(_) => {}
            Instr::Free(array) => state.columns[*array] = None,
            Instr::Move(array) => state.moved.push(*array),
        }
        Ok(())
    }

    fn control<W: Work>(&mut self, control: &Control<W>) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        let (blocks, mut arrays) = (&control.blocks, self.state.take_ports(&control.init)?);
        match control.flow {
            Flow::If(test) => {
                self.evaluator.raise_failure()?;
                return self.block(&blocks[usize::from(self.state.scalar(test)? == 0)], arrays);
            }
            Flow::Foreign(ref native) => {
                let outcome = self.evaluator.native(native, control.site, &arrays);
                return match outcome.map_err(|error| control.site.claim(error))? {
                    Some(results) => Ok(results),
                    None => self.block(&blocks[0], arrays),
                };
            }
            Flow::While => return self.while_loop(control, arrays),
            Flow::For(count) => {
                let (mut iteration, count, mut may_offload) = (0, self.state.sizes[count], true);
                while iteration < count {
                    // The host runs the first iteration, which computes the hoisted arrays.
                    if may_offload
                        && iteration > 0
                        && count - iteration >= ITERATIONS_WORTH_RECORDING
                    {
                        let done = self.offload(control, &mut arrays, iteration..count)?.iterations;
                        (iteration, may_offload) = (iteration + done, done > 0);
                        continue;
                    }
                    arrays = self.counted_iteration(
                        &blocks[0],
                        Host::I64(vec![iteration]).into(),
                        arrays,
                    )?;
                    iteration += 1;
                    if iteration % ITERATIONS_BETWEEN_CHECKS == 0 {
                        self.evaluator.raise_failure()?;
                    }
                }
            }
        }
        Ok(arrays)
    }

    fn while_loop<W: Work>(
        &mut self,
        control: &Control<W>,
        mut arrays: Vec<RawArray>,
    ) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        let [test, step] = [&control.blocks[0], &control.blocks[1]];
        let name = test.yields[0].columns[0];
        let host_iterations = match self.evaluator.was_short(name) {
            true => ITERATIONS_BEFORE_RECORDING,
            // The host runs the first iteration if that has hoisted arrays to compute.
            false => step.body.iter().any(|instr| matches!(instr, Instr::Hoisted(_))).into(),
        };
        let (mut iterations, mut offload_at) = (0, Some(host_iterations));
        while self.test_holds(test, &arrays)? {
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
        if !blocks.iter().all(|block| is_straight_line(&block.body, true)) {
            return Ok(LoopProgress::default());
        }
        let Some(counter) = self.evaluator.record(arrays) else {
            return Ok(LoopProgress::default());
        };
        let state = std::mem::take(arrays);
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
        self.state.moved.clear();
        let progress;
        (*arrays, progress) =
            self.evaluator.repeat(recorded.ok(), iterations, self.request.cancel())?;
        self.evaluator.raise_failure().map(|()| progress)
    }

    fn counted_iteration<W: Work>(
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

    fn block<W: Work>(&mut self, block: &Block<W>, args: Vec<RawArray>) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        self.request.unless_cancelled()?;
        self.state.bind(&block.params, args);
        block.body.iter().try_for_each(|instr| self.instr(instr))?;
        self.state.take_ports(&block.yields)
    }
}
