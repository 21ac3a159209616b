//! This pass prepares the derivatives of a traced program, before anything simplifies it.
//!
//! It leaves in each function only what depends on its variables, and names their extents as the
//! program around it does. So the simplifier learns as much about the function as if it stood alone.

use accel_ir::{Control, Derivative, Flow, Instr, Port, Program, Renaming, Signature, sizes_of};

use crate::dependence::{dependents, take_invariants};

/// Isolates each derivative, and marks the slopes that simplification would lose.
pub fn isolate(program: &mut Program) {
    let mut aliases = Renaming::default();
    block(&mut program.body, &mut program.signature, &mut aliases, false);
    program.signature.outputs = aliases.ports(&program.signature.outputs);
}

fn block(
    body: &mut Vec<Instr>,
    signature: &mut Signature,
    aliases: &mut Renaming,
    is_derived: bool,
) {
    for mut instr in std::mem::take(body) {
        if let Instr::Control(control) = &instr {
            name_parameters(control, aliases);
        }
        aliases.apply(&mut instr, signature);
        match &mut instr {
            Instr::Work(op) if is_derived => {
                op.codes_mut().for_each(|code| *code = code.with_slopes(None))
            }
            Instr::Control(control) => {
                let kind =
                    if let Flow::Derivative(kind) = control.flow { Some(kind) } else { None };
                for inner in &mut control.blocks {
                    block(&mut inner.body, signature, aliases, is_derived || kind.is_some());
                    inner.yields = aliases.ports(&inner.yields);
                }
                if let Some(kind) = kind {
                    body.extend(take_invariants(&mut control.blocks[0], signature));
                    name_results(control, kind, signature, aliases);
                    aliases.apply(&mut instr, signature);
                }
            }
            _ => {}
        }
        body.push(instr);
    }
}

/// Makes the extents of `ports` stand for those of `known`.
fn name(ports: &[Port], known: &[Port], aliases: &mut Renaming) {
    let known = aliases.ports(known);
    aliases.sizes.extend(sizes_of(ports).zip(sizes_of(&known)));
}

fn name_parameters(control: &Control, aliases: &mut Renaming) {
    if let Flow::Derivative(_) = control.flow {
        control.blocks.iter().for_each(|own| name(&own.params, &control.init, aliases));
    }
}

fn name_results(
    control: &Control,
    kind: Derivative,
    signature: &Signature,
    aliases: &mut Renaming,
) {
    let (function, inside) = (&control.blocks[0], dependents(&control.blocks[0], signature).1);
    let (values, derivatives) = control.results.split_at(kind.values(&function.yields).len());
    let rule =
        control.blocks.get(1).map(|own| own.params[control.init.len()..].split_at(values.len()));
    for ports in [values].into_iter().chain(rule.map(|(y, _)| y)) {
        let pairs = sizes_of(ports).zip(sizes_of(&function.yields));
        aliases.sizes.extend(pairs.filter(|(_, own)| !inside.sizes.contains(own)));
    }
    rule.into_iter().for_each(|(y, dy)| name(dy, y, aliases));
    name(derivatives, if kind == Derivative::Reverse { &control.init } else { values }, aliases);
}
