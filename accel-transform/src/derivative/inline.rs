//! This module replaces control flow by instructions of the block around it.

use accel_ir::build::BlockBuilder;
use accel_ir::{Control, Flow, Instr, Native, Port, Program, Renaming, Signature};

use super::facts::Facts;

/// Appends what replaces some control flow and returns its results, or leaves it alone. The new
/// instructions may use the parameters of its first block, which stand for its arguments.
pub(super) type Expand<'a> =
    dyn FnMut(&mut Control, &mut BlockBuilder<'_>, &mut Facts) -> Option<Vec<Port>> + 'a;

/// Offers all control flow to `expand`, from the outside in.
pub(super) fn inline_controls(program: &mut Program, facts: &mut Facts, expand: &mut Expand<'_>) {
    let mut inliner =
        Inliner { signature: &mut program.signature, facts, expand, aliases: Renaming::default() };
    inliner.body(&mut program.body);
    let outputs = inliner.aliases.ports(&inliner.signature.outputs);
    program.signature.outputs = outputs;
}

/// Replaces each call of a library by its fallback, whose code can be checked.
pub(crate) fn inline_libraries(program: &mut Program) {
    inline_controls(program, &mut Facts::of(program, &|size| size), &mut |control, out, _| {
        let block = matches!(control.flow, Flow::Foreign(Native::Library(_)))
            .then(|| control.blocks.remove(0))?;
        out.body = block.body;
        Some(block.yields)
    });
}

struct Inliner<'a, 'e> {
    signature: &'a mut Signature,
    facts: &'a mut Facts,
    expand: &'a mut Expand<'e>,
    /// What the results of the control flow that is gone have become.
    aliases: Renaming,
}

impl Inliner<'_, '_> {
    fn body(&mut self, body: &mut Vec<Instr>) {
        let (mark, mut known) = (self.facts.mark(), 0);
        for mut instr in std::mem::take(body) {
            self.aliases.apply(&mut instr, self.signature);
            let Instr::Control(control) = &mut instr else {
                body.push(instr);
                continue;
            };
            self.facts.learn(&body[known..], self.signature);
            known = body.len();
            let mut arguments = Renaming::default();
            arguments.bind(&control.blocks[0].params, &control.init);
            let mut out =
                BlockBuilder { signature: self.signature, site: control.site, body: Vec::new() };
            let Some(results) = (self.expand)(control, &mut out, self.facts) else {
                for block in &mut control.blocks {
                    self.body(&mut block.body);
                    block.yields = self.aliases.ports(&block.yields);
                }
                body.push(instr);
                continue;
            };
            let mut new = out.body;
            for own in &mut new {
                arguments.apply(own, self.signature);
                self.aliases.apply(own, self.signature);
            }
            body.append(&mut new);
            let results = self.aliases.ports(&arguments.ports(&results));
            self.aliases.bind(&control.results, &results);
        }
        self.facts.forget_since(mark);
    }
}
