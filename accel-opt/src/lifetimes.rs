//! This pass finds each column's last use, so that its memory is freed or reused as early as
//! possible.
//!
//! It also hoists loop-invariant columns. Such a column is computed when it is first needed, and
//! then lives as if it had been defined before the loop, unless it only serves to start another
//! hoisted column.

use accel_ir::{ArrayId, Block, Control, IdVec, Instr, Port, Program, Work, columns_of};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::LoopInvariance;

/// Adds `Hoisted`, `Free` and `Move` instructions to a program that has none.
pub fn insert_frees<W: Work>(program: &mut Program<W>) {
    let signature = &program.signature;
    let mut live = IdVec::filled(signature.arrays.len(), false);
    columns_of(&signature.outputs).for_each(|a| live[a] = true);
    let inputs = columns_of(&signature.inputs).collect();
    let mut liveness =
        Liveness { invariance: LoopInvariance::of(program), inputs, live, marked: Vec::new() };
    program.body = liveness.body(std::mem::take(&mut program.body), 0);
}

/// A liveness analysis, which walks from the end of the program to its start.
struct Liveness {
    invariance: LoopInvariance,
    /// The inputs are moved, in case the caller has given them up. Freeing them would seldom gain.
    inputs: FxHashSet<ArrayId>,
    /// Whether each column is needed after the current point.
    live: IdVec<ArrayId, bool>,
    /// A log of the columns that were marked live, with which a branch undoes its marks.
    marked: Vec<ArrayId>,
}

impl Liveness {
    /// Marks columns as live, and returns those that were not live yet, for which this is the last
    /// use.
    fn mark_live(&mut self, arrays: impl IntoIterator<Item = ArrayId>) -> Vec<ArrayId> {
        let is_last = |&array: &ArrayId| !std::mem::replace(&mut self.live[array], true);
        let last: Vec<ArrayId> = arrays.into_iter().filter(is_last).collect();
        self.marked.extend(&last);
        last
    }

    /// Returns `body`, which is inside `depth` loops, with its frees and moves inserted and its
    /// loop-invariant instructions marked.
    fn body<W: Work>(&mut self, body: Vec<Instr<W>>, depth: usize) -> Vec<Instr<W>> {
        let mut reversed = Vec::with_capacity(body.len());
        for mut instr in body.into_iter().rev() {
            let results = instr.results();
            let is_invariant = results.first().is_some_and(|&a| self.invariance.depth(a) < depth);
            let mut freed = self.mark_live(results);
            if let Instr::Control(control) = &mut instr {
                freed.extend(match control.is_loop() {
                    true => self.array_loop(control, depth),
                    false => self.branches(control, depth),
                });
            }
            // A trim can keep a column's memory, so its sources are moved rather than freed.
            let mut moved = if let Instr::Trim(trim) = &instr {
                self.mark_live(trim.sources.clone())
            } else {
                Vec::new()
            };
            freed.extend(self.mark_live(instr.reads()));
            moved.extend(self.mark_live(instr.takes()));
            freed.retain(|array| !self.inputs.contains(array));
            reversed.extend(freed.into_iter().map(Instr::Free));
            reversed.push(if is_invariant { Instr::Hoisted(Box::new(instr)) } else { instr });
            reversed.extend(moved.into_iter().map(Instr::Move));
        }
        reversed.reverse();
        reversed
    }

    fn block<W: Work>(&mut self, block: &mut Block<W>, depth: usize) {
        let moved = self.mark_live(columns_of(&block.yields));
        let body = self.body(std::mem::take(&mut block.body), depth);
        let body = self.with_hoisted_moves(body, &block.yields);
        let unused = self.mark_live(columns_of(&block.params)).into_iter().map(Instr::Free);
        block.body = unused.chain(body).chain(moved.into_iter().map(Instr::Move)).collect();
    }

    /// Moves each hoisted column into the hoisted instruction that takes it, if nothing else uses it
    /// and the two are computed equally often.
    fn with_hoisted_moves<W: Work>(&self, body: Vec<Instr<W>>, yields: &[Port]) -> Vec<Instr<W>> {
        if !body.iter().any(|instr| matches!(instr, Instr::Hoisted(_))) {
            return body;
        }
        let mut uses = FxHashMap::<ArrayId, usize>::default();
        for array in body.iter().flat_map(Instr::uses).chain(columns_of(yields)) {
            *uses.entry(array).or_default() += 1;
        }
        let (mut hoisted, mut result) = (FxHashSet::default(), Vec::new());
        for instr in body {
            if let Instr::Hoisted(inner) = &instr {
                let depth = self.invariance.depth(inner.results()[0]);
                let is_last = |array: &ArrayId| {
                    hoisted.contains(array)
                        && uses[array] == 1
                        && self.invariance.depth(*array) == depth
                };
                let moves = inner.takes().into_iter().filter(is_last).map(Instr::Move);
                result.extend(moves.map(|own| Instr::Hoisted(Box::new(own))));
                hoisted.extend(inner.results());
            }
            result.push(instr);
        }
        result
    }

    /// Processes a loop, and returns the columns to free after it: those that every iteration
    /// needs.
    fn array_loop<W: Work>(&mut self, control: &mut Control<W>, depth: usize) -> Vec<ArrayId> {
        let mut held = Vec::new();
        for block in &control.blocks {
            held.extend(columns_of(&block.yields));
            for instr in &block.body {
                held.extend(instr.uses());
                instr.each(&mut |inner| held.extend(inner.results()));
            }
        }
        held.retain(|&array| self.invariance.depth(array) <= depth);
        let last = self.mark_live(held);
        control.blocks.iter_mut().for_each(|block| self.block(block, depth + 1));
        last
    }

    /// Processes a conditional or a fallback, and returns the columns to free after it, since the
    /// block that frees them may not run.
    fn branches<W: Work>(&mut self, control: &mut Control<W>, depth: usize) -> Vec<ArrayId> {
        let (mut last, mut own) = (Vec::new(), FxHashSet::default());
        for block in &mut control.blocks {
            let start = self.marked.len();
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
            for array in self.marked.split_off(start) {
                self.live[array] = false;
                last.push(array);
            }
        }
        self.mark_live(last.into_iter().filter(|array| !own.contains(array)))
    }
}

#[cfg(test)]
mod tests {
    use accel_ir::{Program, verify};

    use crate::testing::*;

    fn with_frees(results: impl Arrays) -> Program {
        let mut program = simplified(results);
        super::insert_frees(&mut program);
        verify::program(&program).unwrap();
        program
    }

    #[test]
    fn a_temporary_is_freed_after_its_last_use_but_inputs_and_outputs_are_not() {
        let program = with_frees(input::<f32>().sin().cos().exp());
        check(&program, &["!free", "cos(", "free a1", "!free", "exp(", "free a2", "!free"]);
    }

    #[test]
    fn dead_defaults_are_moved_into_a_scatter() {
        let defaults = input::<f32>().sin();
        let updated = scatter(input::<i64>(), &defaults, input::<f32>());
        check(&with_frees(&updated), &["sin(", "move", "scatter", "!free"]);
        check(&with_frees((&updated, &defaults)), &["!move"]);
    }

    #[test]
    fn a_loop_invariant_array_is_hoisted_and_freed_after_the_loop() {
        let xs = input::<f32>();
        let program = with_frees(afor(3, |_, state| state + xs.sin(), &xs));
        check(&program, &["times {", "hoisted {", "sin(", "!hoisted", "result", "free"]);
    }

    #[test]
    fn a_hoisted_loop_takes_over_a_start_that_nothing_else_uses() {
        let xs = input::<f32>();
        let (start, settled) =
            (xs.sin(), |start| afor(3, |_, state: Acc<f32, Dim1>| state.cos(), start));
        let alone = with_frees(afor(3, |_, state| state + settled(&start), &xs));
        check(&alone, &["sin(", "hoisted {", "move", "}", "hoisted {", "start"]);
        let shared = with_frees(afor(3, |_, state| state + settled(&start) + &start, &xs));
        check(&shared, &["sin(", "!move", "start"]);
    }

    #[test]
    fn an_array_that_one_branch_uses_is_also_freed_after_the_conditional() {
        let xs = input::<f32>();
        let sines = xs.sin();
        let program = with_frees(acond(sines.sum().map(|s| s.gt(0.0)), || sines.cos(), || &xs));
        check(&program, &["a1 = generate", "!free a1", "cos(", "free a1", "result", "free a1"]);
    }
}
