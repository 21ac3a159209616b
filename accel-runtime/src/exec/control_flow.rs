//! Steps through a program or a plan on the host.
//!
//! This module computes sizes, follows branches and loops, and frees arrays. It leaves all work on
//! elements to an [`Evaluator`], so the executor and the interpreter share this module. The
//! executor's evaluator is the `Call` in `launch`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use accel_ir::error::{Result, Site, internal};
use accel_ir::{
    ArrayId, Block, Capacities, Capacity, Control, Flow, HostStmt, Instr, Native, Product, Program,
    Signature, Sizes, Sort, Work,
};

use super::{Environment, LoopProgress, Request};
use crate::array::{Column, RawArray};

/// Computes the elements of a call's arrays. `W` is the unit of work: a kernel in a plan, or an
/// array operation in an unoptimised program.
pub trait Evaluator<W> {
    /// Runs one unit of work, and defines its results in `state`.
    fn work(&mut self, work: &W, state: &mut Environment) -> Result<()>;

    /// Runs a sort, and defines its results in `state`.
    fn sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()>;

    /// The value of a capacity of the device.
    fn capacity(&self, capacity: Capacity) -> Result<i64> {
        Ok(Capacities::PLAIN.get(capacity))
    }

    /// Returns the error of any check that has failed. The host must call this before it trusts a
    /// computed element.
    fn raise_failure(&mut self) -> Result<()>;

    /// Runs a native function. Returns `None` if the fallback must run instead.
    fn native(
        &mut self,
        _: &Native,
        _: Site,
        _: &[RawArray],
        _: &Sizes,
    ) -> Result<Option<Vec<RawArray>>> {
        Ok(None)
    }

    /// Whether a product of these sizes should go to a library.
    fn prefers_library(&self, _: &Product, _: &Sizes) -> bool {
        false
    }

    /// Whether the `while` loop with this test ended after a few iterations when it last ran.
    fn was_short(&self, _test: ArrayId) -> bool {
        true
    }

    /// Stores the answer for the next [`was_short`](Evaluator::was_short).
    fn note_length(&mut self, _test: ArrayId, _is_short: bool) {}

    /// Advances a loop's state `arrays` by its [fused](Control::fused) kernel, through some of
    /// `iterations` from the first on, and returns their number. A `while` loop may have ended
    /// sooner. The loop's sizes and its hoisted arrays are defined in `state`, and hold for all
    /// `iterations`.
    fn iterate(
        &mut self,
        _fused: &W,
        _state: &mut Environment,
        _arrays: &mut [RawArray],
        _iterations: Range<i64>,
    ) -> Result<i64> {
        Ok(0)
    }

    /// Starts to record work instead of running it, and returns the column that will hold the
    /// number of the iteration. Returns `None` if this evaluator cannot run the loop without the
    /// host.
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

/// Whether the host can queue all of `body` without reading a computed element, at least at some
/// sizes.
pub(super) fn is_straight_line<W>(body: &[Instr<W>]) -> bool {
    body.iter().all(|instr| match instr {
        Instr::Host(stmt) => stmt.array().is_none(),
        Instr::Work(_) | Instr::Sort(_) | Instr::Free(_) | Instr::Move(_) => true,
        Instr::Control(control) if matches!(control.flow, Flow::Guard(_)) => {
            control.blocks.iter().any(|block| is_straight_line(&block.body))
        }
        Instr::Hoisted(_) | Instr::Trim(_) | Instr::Control(_) => false,
    })
}

/// Runs a program to its end, and returns its outputs. The program must already have its `Free` and
/// `Move` instructions.
pub fn walk<W: Work>(
    program: &Program<W>,
    inputs: Vec<Arc<RawArray>>,
    request: Request<'_>,
    evaluator: &mut impl Evaluator<W>,
) -> Result<Vec<RawArray>> {
    let mut walk = Walk {
        signature: &program.signature,
        state: Environment::new(&program.signature, inputs),
        request,
        evaluator,
        is_recording: false,
    };
    walk.state.watch = request.watch.cloned();
    for &(size, capacity) in &program.signature.capacities {
        walk.state.sizes[size] = walk.evaluator.capacity(capacity)?;
    }
    program.body.iter().try_for_each(|instr| walk.instr(instr))?;
    walk.evaluator.raise_failure()?;
    walk.state.take_ports(&program.signature.outputs)
}

pub(super) struct Walk<'a, K> {
    pub signature: &'a Signature,
    pub state: Environment,
    pub request: Request<'a>,
    pub evaluator: &'a mut K,
    /// Set while an iteration is recorded. Its host statements have then run already.
    pub is_recording: bool,
}

impl<K> Walk<'_, K> {
    pub(super) fn instr<W: Work>(&mut self, instr: &Instr<W>) -> Result<()>
    where
        K: Evaluator<W>,
    {
        self.request.unless_cancelled()?;
        let state = &mut self.state;
        match instr {
            Instr::Host(_) if self.is_recording => {}
            Instr::Host(stmt) => {
                self.await_operand(stmt)?;
                self.state.run(stmt)?;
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
            Instr::Hoisted(inner) if let Instr::Move(array) = **inner => {
                if state.columns[array].is_some() {
                    state.moved.push(array);
                    state.spent.push(array);
                }
            }
            Instr::Hoisted(inner) if state.has_computed(inner.results()[0]) => {}
            // A recording would define the array, which outlives it, without computing it.
            Instr::Hoisted(_) if self.is_recording => {
                return Err(internal("a hoisted array cannot be recorded"));
            }
            Instr::Hoisted(inner) => self.instr(inner)?,
            Instr::Free(array) => {
                state.columns[*array] = None;
                state.spent.retain(|own| own != array);
            }
            Instr::Move(array) => state.moved.push(*array),
        }
        Ok(())
    }

    /// Makes sure that the element which a host statement reads, if any, can be trusted.
    pub(super) fn await_operand<W>(&mut self, stmt: &HostStmt) -> Result<()>
    where
        K: Evaluator<W>,
    {
        match stmt.array() {
            Some(array) if self.state.column(array)?.on_host().is_none() => {
                self.evaluator.raise_failure()
            }
            _ => Ok(()),
        }
    }

    fn control<W: Work>(&mut self, control: &Control<W>) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        let (blocks, arrays) = (&control.blocks, self.state.take_ports(&control.init)?);
        match control.flow {
            Flow::If(test) => {
                self.evaluator.raise_failure()?;
                self.block(&blocks[usize::from(self.state.scalar(test)? == 0)], arrays)
            }
            Flow::Versions(ref product) => {
                let is_generated = !self.evaluator.prefers_library(product, &self.state.sizes);
                self.block(&blocks[usize::from(is_generated)], arrays)
            }
            Flow::Guard(size) => {
                self.block(&blocks[usize::from(self.state.sizes[size] <= 0)], arrays)
            }
            Flow::Foreign(ref native) => {
                let outcome =
                    self.evaluator.native(native, control.site, &arrays, &self.state.sizes);
                match outcome.map_err(|error| control.site.claim(error))? {
                    Some(results) => Ok(results),
                    None => self.block(&blocks[0], arrays),
                }
            }
            Flow::Stack(ref stack) => self.stack(control, stack, arrays),
            Flow::Derivative(_) => Err(internal("a derivative was not expanded")),
            Flow::While => self.while_loop(control, arrays),
            Flow::For(count) => self.counted_loop(control, self.state.sizes[count], arrays),
        }
    }

    pub(super) fn block<W: Work>(
        &mut self,
        block: &Block<W>,
        args: Vec<RawArray>,
    ) -> Result<Vec<RawArray>>
    where
        K: Evaluator<W>,
    {
        self.request.unless_cancelled()?;
        self.state.bind(&block.params, args);
        block.body.iter().try_for_each(|instr| self.instr(instr))?;
        self.state.take_ports(&block.yields)
    }
}
