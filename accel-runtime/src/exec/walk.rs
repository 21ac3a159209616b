//! Steps through a program or a plan: sizes, control flow and lifetimes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use accel_ir::error::{Result, Site, internal};
use accel_ir::{ArrayId, Block, Control, Flow, Instr, Native, Program, Sort, Work};

use super::environment::scalar;
use super::{Advance, Environment, Request};
use crate::array::{Column, Host, RawArray};

/// A counted loop asks whether a check has failed after this many rounds.
const ROUNDS_UNCHECKED: i64 = 1024;
/// Handing a loop to the device costs about as much as launching this many rounds.
const ROUNDS_WORTH_RECORDING: i64 = 64;
/// A loop with a test that last ended within this many is handed over only after them. One that is
/// refused sooner is offered again then, since its shapes may have settled.
const ROUNDS_BEFORE_RECORDING: i64 = 8;

/// What computes the elements of a call.
pub trait Worker<W> {
    /// Defines the results of some work.
    fn work(&mut self, work: &W, state: &mut Environment) -> Result<()>;

    /// Defines the results of a sort.
    fn sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()>;

    /// Reports a check that has failed. Only after this may the host trust a computed element.
    fn raise_failure(&mut self) -> Result<()>;

    /// The results of a native function, unless it cannot be run here.
    fn native(&mut self, _: &Native, _: Site, _: &[RawArray]) -> Result<Option<Vec<RawArray>>> {
        Ok(None)
    }

    /// Whether the loop with this test was short when it last ran.
    fn was_short(&self, _test: ArrayId) -> bool {
        true
    }

    /// Remembers that.
    fn note_length(&mut self, _test: ArrayId, _is_short: bool) {}

    /// If it can run a loop by itself, starts to note work instead of doing it, and gives the column
    /// that will hold the number of the round.
    fn record(&mut self, _state: &mut [RawArray]) -> Option<Column> {
        None
    }

    /// Ends that, and runs some of `iterations`, or none if no whole `round` was noted. Gives the state
    /// after them.
    fn repeat(
        &mut self,
        _round: Option<Round>,
        _rounds: Range<i64>,
        _cancel: Option<&AtomicBool>,
    ) -> Result<(Vec<RawArray>, Advance)> {
        Err(internal("no round was recorded"))
    }
}

/// What a round of a loop gives.
#[derive(Debug)]
pub struct Round {
    pub(super) state: Vec<RawArray>,
    /// Whether another round follows, unless the loop is counted.
    pub(super) test: Option<Column>,
}

/// Whether the host can go through some steps without reading an element. What is computed once
/// does not count if it `has_run`.
pub(super) fn is_straight<W>(body: &[Instr<W>], has_run: bool) -> bool {
    body.iter().all(|instr| match instr {
        Instr::Host(stmt) => stmt.array().is_none(),
        Instr::Work(_) | Instr::Sort(_) | Instr::Free(_) | Instr::Move(_) => true,
        Instr::Hoisted(_) => has_run,
        Instr::Trim(_) | Instr::Control(_) => false,
    })
}

/// Runs a program whose lifetimes were worked out.
pub fn walk<W: Work>(
    program: &Program<W>,
    inputs: &[Arc<RawArray>],
    request: Request<'_>,
    worker: &mut impl Worker<W>,
) -> Result<Vec<RawArray>> {
    let mut walk = Walk { state: Environment::new(&program.signature, inputs), request, worker };
    walk.state.watch = request.watch.cloned();
    program.body.iter().try_for_each(|instr| walk.instr(instr))?;
    walk.worker.raise_failure()?;
    walk.state.take_ports(&program.signature.outputs)
}

struct Walk<'a, K> {
    state: Environment,
    request: Request<'a>,
    worker: &'a mut K,
}

impl<K> Walk<'_, K> {
    fn instr<W: Work>(&mut self, instr: &Instr<W>) -> Result<()>
    where
        K: Worker<W>,
    {
        self.request.unless_cancelled()?;
        let state = &mut self.state;
        match instr {
            Instr::Host(stmt) => {
                if stmt.array().is_some() {
                    self.worker.raise_failure()?;
                }
                state.run(stmt)?;
            }
            Instr::Work(work) => self.worker.work(work, state)?,
            Instr::Sort(sort) => {
                self.worker.sort(sort, state).map_err(|error| sort.site.claim(error))?
            }
            Instr::Trim(trim) => {
                self.worker.raise_failure()?;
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
            Instr::Move(array) => state.given.push(*array),
        }
        Ok(())
    }

    fn control<W: Work>(&mut self, control: &Control<W>) -> Result<Vec<RawArray>>
    where
        K: Worker<W>,
    {
        let (blocks, mut arrays) = (&control.blocks, self.state.take_ports(&control.init)?);
        match control.flow {
            Flow::If(test) => {
                self.worker.raise_failure()?;
                return self.block(&blocks[usize::from(self.state.scalar(test)? == 0)], arrays);
            }
            Flow::Foreign(ref native) => {
                let outcome = self.worker.native(native, control.site, &arrays);
                return match outcome.map_err(|error| control.site.claim(error))? {
                    Some(results) => Ok(results),
                    None => self.block(&blocks[0], arrays),
                };
            }
            Flow::While => return self.tested(control, arrays),
            Flow::For(count) => {
                let (mut round, count, mut is_willing) = (0, self.state.sizes[count], true);
                while round < count {
                    // The first round computes what all rounds share.
                    if is_willing && round > 0 && count - round >= ROUNDS_WORTH_RECORDING {
                        let done = self.hand_over(control, &mut arrays, round..count)?.iterations;
                        (round, is_willing) = (round + done, done > 0);
                        continue;
                    }
                    arrays = self.counted(&blocks[0], Host::I64(vec![round]).into(), arrays)?;
                    round += 1;
                    if round % ROUNDS_UNCHECKED == 0 {
                        self.worker.raise_failure()?;
                    }
                }
            }
        }
        Ok(arrays)
    }

    fn tested<W: Work>(
        &mut self,
        control: &Control<W>,
        mut arrays: Vec<RawArray>,
    ) -> Result<Vec<RawArray>>
    where
        K: Worker<W>,
    {
        let [test, step] = [&control.blocks[0], &control.blocks[1]];
        let name = test.yields[0].columns[0];
        let by_host = match self.worker.was_short(name) {
            true => ROUNDS_BEFORE_RECORDING,
            // The first round computes what all rounds share.
            false => step.body.iter().any(|instr| matches!(instr, Instr::Hoisted(_))).into(),
        };
        let (mut iterations, mut offer) = (0, Some(by_host));
        while self.holds(test, &arrays)? {
            if offer.is_some_and(|first| iterations >= first) {
                let progress = self.hand_over(control, &mut arrays, 0..i64::MAX)?;
                iterations += progress.iterations;
                match progress {
                    Advance { is_over: true, .. } => break,
                    Advance { iterations: 1.., .. } => continue,
                    _ => offer = Some(ROUNDS_BEFORE_RECORDING).filter(|&later| later > iterations),
                }
            }
            arrays = self.block(step, arrays)?;
            iterations += 1;
        }
        self.worker.note_length(name, iterations <= ROUNDS_BEFORE_RECORDING);
        Ok(arrays)
    }

    fn holds<W: Work>(&mut self, test: &Block<W>, arrays: &[RawArray]) -> Result<bool>
    where
        K: Worker<W>,
    {
        let verdict = self.block(test, arrays.to_vec())?;
        self.worker.raise_failure()?;
        Ok(scalar(&verdict[0].columns[0])? != 0)
    }

    /// Lets the worker run as many of `iterations` as it will. A loop's test must hold before them.
    fn hand_over<W: Work>(
        &mut self,
        control: &Control<W>,
        arrays: &mut Vec<RawArray>,
        iterations: Range<i64>,
    ) -> Result<Advance>
    where
        K: Worker<W>,
    {
        self.request.unless_cancelled()?;
        let blocks = &control.blocks;
        if !blocks.iter().all(|block| is_straight(&block.body, true)) {
            return Ok(Advance::default());
        }
        let Some(counter) = self.worker.record(arrays) else { return Ok(Advance::default()) };
        let state = std::mem::take(arrays);
        let round = match control.flow {
            Flow::While => self.block(&blocks[1], state).and_then(|state| {
                let test = self.block(&blocks[0], state.clone())?.remove(0).columns.pop();
                Ok(Round { state, test })
            }),
            _ => self.counted(&blocks[0], counter, state).map(|state| Round { state, test: None }),
        };
        // If the round failed, the host runs it again and meets the error in its turn.
        self.state.given.clear();
        let progress;
        (*arrays, progress) = self.worker.repeat(round.ok(), iterations, self.request.cancel())?;
        self.worker.raise_failure().map(|()| progress)
    }

    fn counted<W: Work>(
        &mut self,
        block: &Block<W>,
        counter: Column,
        mut arrays: Vec<RawArray>,
    ) -> Result<Vec<RawArray>>
    where
        K: Worker<W>,
    {
        arrays
            .insert(0, RawArray { shape: [][..].into(), columns: [counter].into_iter().collect() });
        self.block(block, arrays)
    }

    fn block<W: Work>(&mut self, block: &Block<W>, args: Vec<RawArray>) -> Result<Vec<RawArray>>
    where
        K: Worker<W>,
    {
        self.request.unless_cancelled()?;
        self.state.bind(&block.params, args);
        block.body.iter().try_for_each(|instr| self.instr(instr))?;
        self.state.take_ports(&block.yields)
    }
}
