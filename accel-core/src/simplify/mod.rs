//! Makes a program smaller without changing its results: constants, sharing, dead code, and checks
//! that cannot fail.

mod builder;
mod copy;
mod dead;
mod identities;

pub use builder::{Builder, Runs};
pub use copy::{Copier, Rules, inline, rewrite};

use crate::analysis::{self, Extents, Forms};
use crate::ir::{Binary, Def, Id, Instr, Op, Program, SizeId, Type, Value};

/// Simplifies a traced program. Afterwards, sizes that are known to be equal have one name in all
/// array operations, and each host statement stands as early as it can.
pub fn simplify(mut program: Program) -> Program {
    let extents = analysis::settle_extents(&mut program);
    let rename = |shape: &mut [SizeId]| shape.iter_mut().for_each(|n| *n = extents.canonical(*n));
    program.signature.arrays.items_mut().iter_mut().for_each(|array| rename(&mut array.shape));
    for instr in &mut program.body {
        let Instr::Array(op) = instr else { continue };
        rename(&mut op.space);
        op.element = rewrite(&mut Prove::new(&extents, &op.space), &op.element);
        for code in op.kind.codes_mut() {
            *code = rewrite(&mut Prove::new(&extents, &[]), code);
        }
    }
    dead::sweep_columns(&mut program);
    program
}

/// Gives sizes their canonical names, and removes the bounds checks that always pass and the
/// boundaries that are never met.
struct Prove<'a> {
    extents: &'a Extents,
    /// The axes of the function, which are its first values, with their extents.
    axes: Vec<(Value, SizeId)>,
    forms: Forms<'a>,
}

impl<'a> Prove<'a> {
    fn new(extents: &'a Extents, space: &[SizeId]) -> Self {
        let axes = space.iter().enumerate().map(|(k, &extent)| (Value::new(k), extent)).collect();
        Prove { extents, axes, forms: Forms::expanding(extents) }
    }
}

impl Rules for Prove<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        match def.op {
            Op::Size(size) => return out.size(self.extents.canonical(size)),
            Op::Binary(op @ (Binary::InBounds | Binary::Clamp | Binary::Mirror | Binary::Wrap)) => {
                let [index, extent] = [0, 1].map(|k| self.forms.of(out.values(), def.args[k]));
                if analysis::is_in_bounds(&index, &extent, &self.axes, self.extents) {
                    let is_test = op == Binary::InBounds;
                    return if is_test { out.constant(Type::Bool, 1) } else { def.args[0] };
                }
            }
            _ => {}
        }
        out.push(def)
    }
}
