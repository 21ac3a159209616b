//! This pass removes all that only differentiation needs, once every derivative has been taken.

use accel_ir::builder::{Builder, Rules, rewrite};
use accel_ir::{Binary, Code, Def, Flow, Instr, Op, Program, Value};

use super::facts::Facts;
use super::inline::inline_controls;
use super::{find, products, prune};

/// Inlines the functions with custom derivatives, drops each [`Binary::Slope`], and gives libraries
/// only plain products.
pub fn remove_markers(program: &mut Program) {
    let mut has_changed = false;
    while find(&program.body, |_| true).is_some() {
        has_changed = true;
        inline_controls(program, &mut Facts::default(), &mut |control, out, _| {
            let Flow::Derivative(_) = control.flow else { return None };
            out.body.append(&mut control.blocks[0].body);
            Some(control.blocks[0].yields.clone())
        });
    }
    let is_marked = |code: &Code| {
        code.values
            .iter()
            .any(|(_, def)| matches!(def.op, Op::Binary(Binary::Slope | Binary::StrongMul)))
    };
    let outputs = program.signature.outputs.clone();
    if program.work().iter().any(|op| op.codes().any(is_marked)) {
        has_changed = true;
        correct_products(&mut program.body, &mut program.signature);
        program.each_work_mut(&mut |op| {
            op.codes_mut()
                .filter(|code| is_marked(code))
                .for_each(|code| *code = rewrite(&mut Unmarked, code));
        });
        super::factors::hoist_factors(&mut program.body, &outputs, &mut program.signature);
    }
    if has_changed {
        prune::prune(&mut program.body, &outputs, &program.signature);
        super::siblings::join_siblings(&mut program.body, &outputs, &mut program.signature);
        super::sink::sink(&mut program.body, &outputs, &mut program.signature);
        prune::prune(&mut program.body, &outputs, &program.signature);
    }
}

fn correct_products(body: &mut Vec<Instr>, signature: &mut accel_ir::Signature) {
    for mut instr in std::mem::take(body) {
        let mut correction = Vec::new();
        if let Instr::Control(control) = &mut instr {
            correction = products::weaken(control, signature);
            control.blocks.iter_mut().for_each(|own| correct_products(&mut own.body, signature));
        }
        body.push(instr);
        body.append(&mut correction);
    }
}

struct Unmarked;

impl Rules for Unmarked {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        if def.op == Op::Binary(Binary::Slope) { def.args[0] } else { out.push(def) }
    }
}
