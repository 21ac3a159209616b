//! This pass compiles in the small, constant offsets of the slices inside loops.
//!
//! A size is normally an argument of its kernel, even if it is a constant, so that one kernel serves
//! all of its values. But a stencil that is written with slices shows its reach only if their
//! offsets are known, and a loop needs that reach to run on overlapped tiles.

use accel_ir::builder::{Builder, Rules, rewrite};
use accel_ir::poly::SizeForms;
use accel_ir::{Binary, Def, Instr, Op, Program, SizeId, Type, Value};

use crate::analysis::Extents;

/// A greater offset is more likely a position in an array than the reach of a stencil.
const MAX_OFFSET: i64 = 8;

/// Replaces each small, constant size that the code of a loop adds to an index by its value.
pub(crate) fn inline_offsets(program: &mut Program, extents: &Extents) {
    block(&mut program.body, &mut Offsets(extents), false);
}

fn block(body: &mut [Instr], offsets: &mut Offsets<'_>, is_in_loop: bool) {
    for instr in body {
        match instr {
            Instr::Work(op)
                if is_in_loop && op.element.sizes().iter().any(|&n| offsets.of(n).is_some()) =>
            {
                op.element = rewrite(offsets, &op.element);
            }
            Instr::Control(control) => {
                let is_in_loop = is_in_loop || control.is_loop();
                control.blocks.iter_mut().for_each(|b| block(&mut b.body, offsets, is_in_loop));
            }
            _ => {}
        }
    }
}

struct Offsets<'a>(&'a Extents);

impl Offsets<'_> {
    fn of(&self, size: SizeId) -> Option<i64> {
        self.0.form(size).as_constant().filter(|offset| (0..=MAX_OFFSET).contains(offset))
    }
}

impl Rules for Offsets<'_> {
    fn value(&mut self, out: &mut Builder, mut def: Def) -> Value {
        for arg in def.args.iter_mut().filter(|_| def.op == Op::Binary(Binary::Add)) {
            if let Op::Size(size) = out.values()[*arg].op
                && let Some(offset) = self.of(size)
            {
                *arg = out.constant(Type::I64, offset as u64);
            }
        }
        out.push(def)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn only_a_loop_compiles_in_an_offset() {
        let shift = |xs: Acc<f32, Dim1>| xs.slice(0, 3..).sin();
        check(&planned(afor(2, |_, xs| shift(xs), input())), &["pass", " + 3"]);
        check(&planned(shift(input())), &["pass", "! + 3"]);
    }
}
