//! This pass computes short integer generates, such as an `iota`, wherever a derivative reads them.
//!
//! An index that is loaded says nothing of its value, so the reverse of a read there needs a sort. Once
//! it is computed in place, it may be seen to be affine.

use accel_ir::builder::{Builder, Plain, Rules, inline, rewrite};
use accel_ir::{ArrayId, Binary, Code, Def, Flow, Instr, Kind, Op, Stmt, Value};
use rustc_hash::FxHashMap;

/// A longer function is not copied.
const MAX_STATEMENTS: usize = 8;

pub(super) fn inline_indices(body: &mut [Instr]) {
    Generates::default().block(body, false);
}

/// For each column that is arithmetic on its index, its function and its place among the results.
#[derive(Default)]
struct Generates(FxHashMap<ArrayId, (Code, usize)>);

impl Generates {
    fn block(&mut self, body: &mut [Instr], is_derived: bool) {
        for instr in body {
            match instr {
                Instr::Work(op) => {
                    let is_candidate = op.kind == (Kind::Generate { barrier: false })
                        && !op.space.is_empty()
                        && op.fields().iter().all(|ty| ty.is_int());
                    let is_affected = op.element.reads().iter().any(|own| self.0.contains_key(own));
                    let inlined = (is_affected && (is_derived || is_candidate))
                        .then(|| rewrite(self, &op.element));
                    let code = inlined.as_ref().unwrap_or(&op.element);
                    if is_candidate && is_arithmetic(code) {
                        let results = op.results.iter().enumerate();
                        self.0.extend(results.map(|(field, &own)| (own, (code.clone(), field))));
                    }
                    if let Some(code) = inlined.filter(|_| is_derived) {
                        op.element = code;
                    }
                }
                Instr::Control(control) => {
                    let is_derived = is_derived || matches!(control.flow, Flow::Derivative(_));
                    control.blocks.iter_mut().for_each(|own| self.block(&mut own.body, is_derived));
                }
                _ => {}
            }
        }
    }
}

/// Whether a function is a short polynomial in its index, sizes and scalars.
fn is_arithmetic(code: &Code) -> bool {
    let is_plain = |stmt: &Stmt| match stmt.results() {
        &[value] if stmt.regions().is_empty() => match &code.values[value] {
            Def { op: Op::Read(_), args, .. } => args.is_empty(),
            def => matches!(def.op, Op::Binary(Binary::Add | Binary::Sub | Binary::Mul)),
        },
        _ => false,
    };
    code.body.stmts.len() <= MAX_STATEMENTS && code.body.stmts.iter().all(is_plain)
}

impl Rules for Generates {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        match def.op {
            Op::Read(array) if let Some((code, field)) = self.0.get(&array) => {
                inline(out, &mut Plain, code, &def.args)[*field]
            }
            _ => out.push(def),
        }
    }
}
