//! This pass gives each product a second version, in which it is an ordinary fold that fuses with
//! its producers and its consumers. The executor chooses between the two by the sizes of each call.
//!
//! Fusion stops at the edge of a block, so each version gets a copy of the array operations around
//! the product. Those are taken as whole *components*: the sets of operations that are connected by
//! the columns that they pass to each other. Whatever leaves a component is stored in any case, so
//! the library's version fuses as well as it would without this pass.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use accel_ir::{ArrayId, Control, Dataflow, Flow, Instr, Port, Program, Signature, SizeId};
use rustc_hash::FxHashMap;

use super::as_product;
use super::copy::BlockCopier;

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
            settles: false,
            is_pinned: false,
            site: call.site,
            flow: Flow::Versions(Box::new(product.clone())),
            init: Vec::new(),
            blocks: blocks.into(),
            results: results.iter().map(|&array| signature.result_port(array)).collect(),
        };
        choices.push((at, Instr::Control(Box::new(choice))));
    }
    choices.into_iter().for_each(|(at, choice)| body[at] = choice);
    let mut is_moved = is_moved.into_iter();
    body.retain(|_| is_moved.next() == Some(false));
}

/// A component that no product has taken yet.
struct Component {
    members: Vec<usize>,
    /// The positions at which all of its operations could run together.
    places: RangeInclusive<usize>,
}

/// The components of a block.
struct Components<'a> {
    flow: &'a Dataflow<'a>,
    /// For each array operation, the number of its component.
    numbers: Vec<Option<usize>>,
    all: Vec<Component>,
}

impl<'a> Components<'a> {
    fn of(flow: &'a Dataflow<'a>) -> Self {
        let mut components =
            Components { flow, numbers: vec![None; flow.body.len()], all: Vec::new() };
        let earliest = earliest_places(flow);
        for start in (0..flow.body.len()).filter(|&at| flow.op(at).is_some()) {
            if components.numbers[start].is_some() {
                continue;
            }
            let number = components.all.len();
            let (mut members, mut pending) = (Vec::new(), vec![start]);
            while let Some(member) = pending.pop() {
                if components.numbers[member].replace(number).is_none() {
                    members.push(member);
                    pending.extend(components.neighbours(member));
                }
            }
            let first = members.iter().map(|&member| earliest[member]).max().unwrap_or(0);
            let results = members.iter().flat_map(|&member| flow.body[member].results());
            let users = results.flat_map(|array| flow.users(array)).copied();
            let last = users.filter(|&user| flow.op(user).is_none()).min().unwrap_or(usize::MAX);
            components.all.push(Component { members, places: first..=last });
        }
        components
    }

    /// Takes the components next to the product at position `at` that can run at that position, and
    /// returns their operations.
    fn take_around(&mut self, at: usize) -> BTreeSet<usize> {
        let mut taken = BTreeSet::new();
        for number in self.neighbours(at).into_iter().filter_map(|op| self.numbers[op]) {
            let Component { members, places } = &mut self.all[number];
            if places.contains(&at) {
                taken.extend(std::mem::take(members));
            }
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
}

/// For each instruction, the first position to which it could move if the array operations that it
/// depends on moved with it.
fn earliest_places(flow: &Dataflow<'_>) -> Vec<usize> {
    let (mut sizes, mut after_host) = (FxHashMap::<SizeId, usize>::default(), 0);
    let earliest = |(at, instr): (usize, &Instr)| {
        let producers = instr.uses().into_iter().filter_map(|array| flow.producer(array));
        let fixed = producers.filter(|&producer| flow.op(producer).is_none());
        let defined = instr.sizes().into_iter().filter_map(|size| sizes.get(&size).copied());
        // A host statement may be the check that keeps the operation's reads in bounds.
        let first = fixed.chain(defined).fold(after_host, usize::max);
        sizes.extend(instr.new_sizes().into_iter().map(|size| (size, at + 1)));
        if matches!(instr, Instr::Host(_)) {
            after_host = at + 1;
        }
        first
    };
    flow.body.iter().enumerate().map(earliest).collect()
}
