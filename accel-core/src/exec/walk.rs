//! Steps through a program or a plan: sizes, control flow and lifetimes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Environment;
use super::environment::scalar;
use crate::array::{Column, Host, RawArray};
use crate::error::{Error, ErrorKind, Result, Site, error};
use crate::ir::{Block, Control, Flow, Instr, Program, Sort, Work};

/// A counted loop asks whether a check has failed after this many rounds.
const ROUNDS_UNCHECKED: i64 = 1024;

/// What computes the elements of a call.
pub trait Worker<W> {
    /// Defines the results of some work.
    fn work(&mut self, work: &W, state: &mut Environment) -> Result<()>;

    /// Defines the results of a sort.
    fn sort(&mut self, sort: &Sort, state: &mut Environment) -> Result<()>;

    /// Reports a check that has failed. Only after this may the host trust a computed element.
    fn raise_failure(&mut self) -> Result<()>;
}

/// Says where memory ran out. Other errors know their place.
pub fn blame_for_memory(site: Site) -> impl Fn(Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::OutOfMemory => site.blame(error.kind(), &error),
        _ => error,
    }
}

/// Runs a program whose lifetimes were worked out.
pub fn walk<W: Work>(
    program: &Program<W>,
    inputs: &[Arc<RawArray>],
    cancel: Option<&AtomicBool>,
    worker: &mut impl Worker<W>,
) -> Result<Vec<RawArray>> {
    let mut walk = Walk { state: Environment::new(&program.signature, inputs), cancel, worker };
    program.body.iter().try_for_each(|instr| walk.instr(instr))?;
    walk.worker.raise_failure()?;
    walk.state.take_ports(&program.signature.outputs)
}

struct Walk<'a, K> {
    state: Environment,
    cancel: Option<&'a AtomicBool>,
    worker: &'a mut K,
}

impl<K> Walk<'_, K> {
    fn unless_cancelled(&self) -> Result<()> {
        match self.cancel.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            true => Err(error(ErrorKind::Cancelled, "the call was cancelled")),
            false => Ok(()),
        }
    }

    fn instr<W: Work>(&mut self, instr: &Instr<W>) -> Result<()>
    where
        K: Worker<W>,
    {
        self.unless_cancelled()?;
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
                self.worker.sort(sort, state).map_err(blame_for_memory(sort.site))?
            }
            Instr::Trim(trim) => {
                self.worker.raise_failure()?;
                let len = state.scalar(trim.count)? as usize;
                let columns = trim.sources.iter().map(|&source| state.column(source)?.prefix(len));
                let array =
                    RawArray { shape: [len][..].into(), columns: columns.collect::<Result<_>>()? };
                state.bind(std::slice::from_ref(&trim.result), [array]);
            }
            Instr::Control(control) => {
                let results = self.control(control)?;
                self.state.bind(&control.results, results);
            }
            Instr::Once(inner) if state.columns[inner.results()[0]].is_none() => {
                self.instr(inner)?
            }
            Instr::Once(_) => {}
            Instr::Free(array) => state.columns[*array] = None,
            Instr::Give(array) => state.given.push(*array),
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
            Flow::While => loop {
                let test = self.block(&blocks[0], arrays.clone())?;
                self.worker.raise_failure()?;
                if scalar(&test[0].columns[0])? == 0 {
                    break;
                }
                arrays = self.block(&blocks[1], arrays)?;
            },
            Flow::For(count) => {
                for round in 0..self.state.sizes[count] {
                    let columns = [Column::from(Host::I64(vec![round]))].into_iter().collect();
                    arrays.insert(0, RawArray { shape: [][..].into(), columns });
                    arrays = self.block(&blocks[0], arrays)?;
                    if (round + 1) % ROUNDS_UNCHECKED == 0 {
                        self.worker.raise_failure()?;
                    }
                }
            }
        }
        Ok(arrays)
    }

    fn block<W: Work>(&mut self, block: &Block<W>, args: Vec<RawArray>) -> Result<Vec<RawArray>>
    where
        K: Worker<W>,
    {
        self.unless_cancelled()?;
        self.state.bind(&block.params, args);
        block.body.iter().try_for_each(|instr| self.instr(instr))?;
        self.state.take_ports(&block.yields)
    }
}
