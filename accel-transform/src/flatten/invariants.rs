//! This pass moves loop-invariant work out of the loops that need a gate.
//!
//! Such a gate changes in each iteration, so nothing under it could be hoisted after flattening. The
//! work goes into a branch around the loop, which only the slices with a first iteration take.

use accel_ir::build::{BlockBuilder, control, ids};
use accel_ir::{
    Binary, Block, Control, Flow, Instr, Port, Program, Renaming, Signature, SizeId, Type,
};
use rustc_hash::FxHashSet;

use super::variance::Variance;
use crate::dependence::{dependents, take_invariants};
use crate::origins::Origins;

/// Rewrites a traced program, and returns whether it has changed. `simplified` and `canonical` are
/// what simplifying it has given.
pub fn hoist_from_gated_loops(
    program: &mut Program,
    simplified: &Program,
    canonical: &dyn Fn(SizeId) -> SizeId,
) -> bool {
    let (variance, mut wanted) =
        (Variance::of(simplified, &Origins::of(simplified, canonical)), FxHashSet::default());
    let mut visit = |instr: &Instr| {
        let Instr::Control(own) = instr else { return };
        let (step, gate) = (&own.blocks[own.blocks.len() - 1], variance.role(own).gate);
        if gate == 0 || !own.is_loop() || own.init.is_empty() {
            return;
        }
        let is_repeated = |(instr, depends): (&Instr, bool)| {
            !depends
                && !matches!(instr, Instr::Work(op) if op.space.is_empty())
                && instr.results().iter().any(|&array| variance.arrays[array] & gate != 0)
        };
        if step.body.iter().zip(dependents(step, &simplified.signature).0).any(is_repeated) {
            wanted.insert(own.results.clone());
        }
    };
    simplified.body.iter().for_each(|instr| instr.each(&mut visit));
    block(&mut program.body, &wanted, &mut program.signature);
    !wanted.is_empty()
}

fn block(body: &mut Vec<Instr>, wanted: &FxHashSet<Vec<Port>>, signature: &mut Signature) {
    for mut instr in std::mem::take(body) {
        if let Instr::Control(own) = &mut instr {
            own.blocks.iter_mut().for_each(|inner| block(&mut inner.body, wanted, signature));
        }
        match instr {
            Instr::Control(own) if wanted.contains(&own.results) => {
                body.extend(inside_branch(*own, signature));
            }
            _ => body.push(instr),
        }
    }
}

/// The stacked outputs of a loop over no slices.
fn no_outputs(out: &mut BlockBuilder<'_>, repeat: &Control) -> Vec<Port> {
    let Flow::Stack(stack) = &repeat.flow else { return Vec::new() };
    let output = |(like, known): (&Port, &Vec<Option<SizeId>>)| {
        let extents = [Some(stack.count)].into_iter().chain(known.iter().copied());
        let shape = Vec::from_iter(extents.map(|own| own.unwrap_or_else(|| out.constant(0))));
        let types = Vec::from_iter(like.columns.iter().map(|&column| out.column(column).ty));
        Port { columns: ids(&out.generate(&shape, |out, _| out.zeros(&types))), shape }
    };
    repeat.results[repeat.init.len()..].iter().zip(&stack.extents).map(output).collect()
}

fn inside_branch(mut repeat: Control, signature: &mut Signature) -> Vec<Instr> {
    let mut out = BlockBuilder { signature, site: repeat.site, body: Vec::new() };
    let count = match &repeat.flow {
        &Flow::For(count) => Some(count),
        Flow::Stack(stack) => Some(stack.count),
        _ => None,
    };
    let starts = match count {
        Some(count) => {
            let test = out.generate(&[], |out, _| {
                let (zero, count) = (out.constant(Type::I64, 0), out.size(count));
                vec![out.binary(Binary::Lt, zero, count)]
            });
            test[0].id
        }
        None => {
            let (test, yields) =
                Renaming::default().inline(&repeat.blocks[0], &repeat.init, out.signature);
            out.body.extend(test);
            yields[0].columns[0]
        }
    };
    let (inner, last) = (out.signature.ports_like(&repeat.results), repeat.blocks.len() - 1);
    let (results, init) =
        (std::mem::replace(&mut repeat.results, inner.clone()), repeat.init.clone());
    let idle = [init, no_outputs(&mut out, &repeat)].concat();
    let mut body = take_invariants(&mut repeat.blocks[last], out.signature);
    body.push(Instr::Control(Box::new(repeat)));
    let blocks = [(body, inner), (Vec::new(), idle)].map(|(body, yields)| Block {
        params: Vec::new(),
        body,
        yields,
    });
    out.body.push(control(out.site, Flow::If(starts), Vec::new(), blocks.into(), results));
    out.body
}
