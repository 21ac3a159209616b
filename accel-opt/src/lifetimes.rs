//! Finds each column's last use, so that its memory goes back, or is reused, as early as it can.
//!
//! A column that does not vary with the loop in which it is defined is computed when it is first
//! needed, and then lives as if it had been defined before that loop.

use accel_ir::{ArrayId, Block, Control, IdVec, Instr, Program, Work, columns_of};
use rustc_hash::FxHashSet;

use crate::analysis::LoopInvariance;

/// Adds `Once`, `Free` and `Move` to a program that has none.
pub fn insert_frees<W: Work>(program: &mut Program<W>) {
    let signature = &program.signature;
    let mut live = IdVec::filled(signature.arrays.len(), false);
    columns_of(&signature.inputs)
        .chain(columns_of(&signature.outputs))
        .for_each(|a| live[a] = true);
    let mut walk = Walk { invariance: LoopInvariance::of(program), live, born: Vec::new() };
    program.body = walk.body(std::mem::take(&mut program.body), 0);
}

/// A walk from the end of the program to its start.
struct Walk {
    invariance: LoopInvariance,
    /// Whether a column is needed after the point at hand.
    live: IdVec<ArrayId, bool>,
    /// The columns that were found to be live, in order.
    born: Vec<ArrayId>,
}

impl Walk {
    /// Marks some columns as live, and gives those that were not: this is their last use.
    fn need(&mut self, arrays: impl IntoIterator<Item = ArrayId>) -> Vec<ArrayId> {
        let is_last = |&array: &ArrayId| !std::mem::replace(&mut self.live[array], true);
        let last: Vec<ArrayId> = arrays.into_iter().filter(is_last).collect();
        self.born.extend(&last);
        last
    }

    /// Schedules instructions that stand inside `depth` loops.
    fn body<W: Work>(&mut self, body: Vec<Instr<W>>, depth: usize) -> Vec<Instr<W>> {
        let mut reversed = Vec::with_capacity(body.len());
        for mut instr in body.into_iter().rev() {
            let results = instr.results();
            let is_invariant = results.first().is_some_and(|&a| self.invariance.depth(a) < depth);
            let mut freed = self.need(results);
            if let Instr::Control(control) = &mut instr {
                freed.extend(match control.is_loop() {
                    true => self.repeated(control, depth),
                    false => self.branches(control, depth),
                });
            }
            // A column that is trimmed can stay in its memory.
            let mut given = if let Instr::Trim(trim) = &instr {
                self.need(trim.sources.clone())
            } else {
                Vec::new()
            };
            freed.extend(self.need(instr.reads()));
            given.extend(self.need(instr.takes()));
            reversed.extend(freed.into_iter().map(Instr::Free));
            reversed.push(if is_invariant { Instr::Hoisted(Box::new(instr)) } else { instr });
            reversed.extend(given.into_iter().map(Instr::Move));
        }
        reversed.reverse();
        reversed
    }

    fn block<W: Work>(&mut self, block: &mut Block<W>, depth: usize) {
        let given = self.need(columns_of(&block.yields));
        let body = self.body(std::mem::take(&mut block.body), depth);
        let unused = self.need(columns_of(&block.params)).into_iter().map(Instr::Free);
        block.body = unused.chain(body).chain(given.into_iter().map(Instr::Move)).collect();
    }

    /// Gives the columns to free after a loop: those that all its rounds need.
    fn repeated<W: Work>(&mut self, control: &mut Control<W>, depth: usize) -> Vec<ArrayId> {
        let mut held = Vec::new();
        for block in &control.blocks {
            held.extend(columns_of(&block.yields));
            for instr in &block.body {
                held.extend(instr.uses());
                instr.each(&mut |inner| held.extend(inner.results()));
            }
        }
        held.retain(|&array| self.invariance.depth(array) <= depth);
        let last = self.need(held);
        control.blocks.iter_mut().for_each(|block| self.block(block, depth + 1));
        last
    }

    /// Gives the columns to free after a choice, since the branch that frees them may not run.
    fn branches<W: Work>(&mut self, control: &mut Control<W>, depth: usize) -> Vec<ArrayId> {
        let (mut last, mut own) = (Vec::new(), FxHashSet::default());
        for block in &mut control.blocks {
            let start = self.born.len();
            self.block(block, depth);
            own.extend(columns_of(&block.params));
            for instr in &block.body {
                instr.each(&mut |inner| {
                    own.extend(inner.results());
                    if let Instr::Control(nested) = inner {
                        own.extend(
                            nested.blocks.iter().flat_map(|block| columns_of(&block.params)),
                        );
                    }
                });
            }
            for array in self.born.split_off(start) {
                self.live[array] = false;
                last.push(array);
            }
        }
        self.need(last.into_iter().filter(|array| !own.contains(array)))
    }
}
