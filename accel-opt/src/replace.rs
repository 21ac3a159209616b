//! This module drives the passes that replace one instruction by a [small program](accel_ir::build).

use std::collections::BTreeSet;

use accel_ir::build::{BlockBuilder, Column};
use accel_ir::error::Site;
use accel_ir::{ArrayOp, Dataflow, Instr, Port, Program};

use crate::simplify::remove_dead_columns;

/// The generates that only the instruction at `at` needs, in order. Fusion stops at the edge of a
/// block, so a pass that puts the instruction into one copies these along.
pub(crate) fn own_producers<'a>(flow: &Dataflow<'a>, at: usize) -> Vec<&'a ArrayOp> {
    let sources =
        |at: usize| flow.body[at].uses().into_iter().filter_map(|a| Some(flow.generate(a)?.0));
    let (mut taken, mut pending) = (BTreeSet::from([at]), BTreeSet::from_iter(sources(at)));
    while let Some(next) = pending.pop_last() {
        let mut users = flow.body[next].results().into_iter().flat_map(|array| flow.users(array));
        if users.all(|user| taken.contains(user)) {
            taken.insert(next);
            pending.extend(sources(next));
        }
    }
    taken.range(..at).filter_map(|&producer| flow.op(producer)).collect()
}

/// Appends the replacement of the instruction at a position, and returns a column for each of its
/// [used results](used_results). `None` keeps the instruction.
type Lower<'a> = &'a dyn Fn(&mut BlockBuilder<'_>, &Dataflow<'_>, usize) -> Option<Vec<Column>>;

/// The positions, among the results of the instruction at `at`, of those that must be defined. Only
/// a sort can leave some out.
pub(crate) fn used_results(flow: &Dataflow<'_>, at: usize) -> Vec<usize> {
    let (results, is_sort) = (flow.body[at].results(), matches!(flow.body[at], Instr::Sort(_)));
    (0..results.len()).filter(|&k| !is_sort || !flow.users(results[k]).is_empty()).collect()
}

/// Lowers each instruction for which `site_of` gives a site, and then removes the columns that have
/// become dead.
pub(crate) fn replace_instrs(
    program: &mut Program,
    site_of: fn(&Instr) -> Option<Site>,
    lower: Lower<'_>,
) {
    fn visit(
        body: &mut Vec<Instr>,
        yields: &[Port],
        apply: &mut impl FnMut(&mut Vec<Instr>, &[Port]),
    ) {
        for instr in body.iter_mut() {
            if let Instr::Control(control) = instr {
                control.blocks.iter_mut().for_each(|b| visit(&mut b.body, &b.yields, apply));
            }
        }
        apply(body, yields);
    }
    let (outputs, mut has_changed) = (program.signature.outputs.clone(), false);
    visit(&mut program.body, &outputs, &mut |body, yields| {
        if !body.iter().any(|instr| site_of(instr).is_some()) {
            return;
        }
        let flow = Dataflow::of(body, yields);
        let replacement = |(at, instr): (usize, &Instr)| {
            let (signature, body) = (&mut program.signature, Vec::new());
            let mut block = BlockBuilder { site: site_of(instr)?, signature, body };
            let (columns, results) = (lower(&mut block, &flow, at)?, instr.results());
            block.rename(
                &columns,
                &Vec::from_iter(used_results(&flow, at).iter().map(|&k| results[k])),
            );
            Some(block.body)
        };
        let replacements = Vec::from_iter(body.iter().enumerate().map(replacement));
        has_changed |= replacements.iter().any(Option::is_some);
        let pairs = std::mem::take(body).into_iter().zip(replacements);
        body.extend(pairs.flat_map(|(instr, new)| new.unwrap_or_else(|| vec![instr])));
    });
    if has_changed {
        remove_dead_columns(program);
    }
}
