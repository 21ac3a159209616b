//! This pass gives each product a second version, in which it is an ordinary fold that fuses with
//! its producers and its consumers. The executor chooses between the two by the sizes of each call.
//!
//! Fusion stops at the edge of a block, so each version gets a copy of the array operations around
//! the product. Those are taken as whole *components*: the sets of operations that are connected by
//! the columns that they pass to each other. Whatever leaves a component is stored in any case, so
//! the library's version fuses as well as it would without this pass.

use std::collections::BTreeSet;

use accel_ir::{ArrayId, Control, Flow, Instr, Port, Program, Signature, SizeId};
use rustc_hash::FxHashMap;

use super::as_product;
use super::copy::{BlockCopier, result_port};
use crate::analysis::Dataflow;

/// Puts each product that has something to fuse with into a choice between two versions.
pub(crate) fn add_generated_versions(program: &mut Program) {
    super::rewrite_blocks(program, |instr| as_product(instr).is_some(), block);
}

fn block(body: &mut Vec<Instr>, yields: &[Port], signature: &mut Signature) {
    let flow = Dataflow::of(body, yields);
    let mut components = Components::of(&flow);
    let (mut choices, mut is_moved) = (Vec::new(), vec![false; body.len()]);
    for (at, instr) in body.iter().enumerate() {
        let Some((call, product)) = as_product(instr) else { continue };
        let mut members = components.take_around(at);
        let is_wrapped = call.blocks[0].body.iter().any(|inner| as_product(inner).is_some());
        if members.is_empty() && !is_wrapped {
            continue;
        }
        members.iter().for_each(|&member| is_moved[member] = true);
        members.insert(at);

        let escapes =
            |array: &ArrayId| flow.users(*array).iter().any(|user| !members.contains(user));
        let results = members.iter().flat_map(|&member| body[member].results());
        let results: Vec<ArrayId> = results.filter(escapes).collect();
        let blocks = [false, true].map(|is_generated| {
            let mut copier = BlockCopier::new(signature);
            let copy = if is_generated { BlockCopier::copy_generated } else { BlockCopier::copy };
            members.iter().for_each(|&member| copy(&mut copier, &body[member]));
            copier.finish(&results)
        });
        let choice = Control {
            fused: None,
            site: call.site,
            flow: Flow::Versions(Box::new(product.clone())),
            init: Vec::new(),
            blocks: blocks.into(),
            results: results.iter().map(|&array| result_port(signature, array)).collect(),
        };
        choices.push((at, Instr::Control(Box::new(choice))));
    }
    choices.into_iter().for_each(|(at, choice)| body[at] = choice);
    let mut is_moved = is_moved.into_iter();
    body.retain(|_| is_moved.next() == Some(false));
}

/// The components of a block, and which of them no product has taken yet.
struct Components<'a> {
    flow: &'a Dataflow<'a>,
    is_taken: Vec<bool>,
    /// The position of the instruction that defines each of the block's own sizes.
    sizes: FxHashMap<SizeId, usize>,
    /// The positions of the host statements.
    host: BTreeSet<usize>,
}

impl<'a> Components<'a> {
    fn of(flow: &'a Dataflow<'a>) -> Self {
        let (mut sizes, mut host) = (FxHashMap::default(), BTreeSet::new());
        for (at, instr) in flow.body.iter().enumerate() {
            sizes.extend(instr.new_sizes().into_iter().map(|size| (size, at)));
            host.extend(matches!(instr, Instr::Host(_)).then_some(at));
        }
        Components { flow, is_taken: vec![false; flow.body.len()], sizes, host }
    }

    /// Takes the components next to the product at position `at` that can run at that position, and
    /// returns their operations.
    fn take_around(&mut self, at: usize) -> BTreeSet<usize> {
        let (mut taken, mut seen) = (BTreeSet::new(), BTreeSet::new());
        for start in self.neighbours(at) {
            if self.is_taken[start] || seen.contains(&start) {
                continue;
            }
            let (mut component, mut pending) = (BTreeSet::from([start]), vec![start]);
            while let Some(member) = pending.pop() {
                pending
                    .extend(self.neighbours(member).into_iter().filter(|&n| component.insert(n)));
            }
            if component.iter().all(|&member| self.can_move(member, at)) {
                component.iter().for_each(|&member| self.is_taken[member] = true);
                taken.extend(&component);
            }
            seen.extend(component);
        }
        taken
    }

    /// The array operations that produce what an instruction uses, or use what it produces.
    fn neighbours(&self, at: usize) -> Vec<usize> {
        let (flow, instr) = (self.flow, &self.flow.body[at]);
        let mut all = Vec::from_iter(instr.uses().into_iter().filter_map(|a| flow.producer(a)));
        instr.results().into_iter().for_each(|array| all.extend(flow.users(array)));
        all.retain(|&other| flow.op(other).is_some());
        all
    }

    /// Whether the operation at `member` may move to position `to`, along with its component.
    fn can_move(&self, member: usize, to: usize) -> bool {
        let (flow, instr) = (self.flow, &self.flow.body[member]);
        let is_inside = |other: usize| other == to || flow.op(other).is_some();
        if member < to {
            let is_later = |&user: &usize| user > to || is_inside(user);
            return instr.results().into_iter().all(|array| flow.users(array).iter().all(is_later));
        }
        let is_earlier = |producer: usize| producer < to || is_inside(producer);
        // A host statement may be the check that keeps the operation's reads in bounds.
        self.host.range(to..member).next().is_none()
            && instr.uses().into_iter().filter_map(|array| flow.producer(array)).all(is_earlier)
            && instr.sizes().iter().all(|size| self.sizes.get(size).is_none_or(|&at| at < to))
    }
}
