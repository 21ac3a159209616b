//! This module writes the matrix products that derivatives need.
//!
//! A library cannot keep a zero from meeting an infinity. So it computes the plain product, and a
//! map then computes again each element that came out as NaN, with strong products.

use accel_ir::build::{BlockBuilder, Column, control, ids};
use accel_ir::builder::{Builder, Plain, Rules, inline, rewrite};
use accel_ir::{
    Binary, Block, Control, Def, Flow, Instr, Library, Native, Op, Port, Signature, SizeId, Type,
    Unary, Value,
};

use super::algebra::{all, components, compose, int, slope_type, type_of, unary};
use super::emit::{Emit, port, sum};

/// The strong product of `[.., m, k]` and `[.., k, n]`, whose types are equal. `space` is
/// `[.., m, n, k]`.
pub(super) fn product(out: &mut BlockBuilder<'_>, [a, b]: [Column; 2], space: &[SizeId]) -> Column {
    let (batch, &[m, n, k]) = space.split_last_chunk().expect("a product has three axes");
    let shape = |rows, columns| [batch, &[rows, columns]].concat();
    let (outer, wide) = (std::mem::take(&mut out.body), slope_type(a.ty));
    let sums = out.op(sum(space.len() - 1, &[wide]), space, |out, index| {
        let (batch, &[i, j, k]) = index.split_last_chunk().expect("a product has three axes");
        let [x, y] = [(a, [i, k]), (b, [k, j])].map(|(operand, at)| {
            let element = operand.at(out, &[batch, &at].concat());
            let element = out.cast(element, wide);
            components(out, element)
        });
        let mut term = |p: usize, q: usize| out.binary(Binary::StrongMul, x[p], y[q]);
        if !wide.is_complex() {
            return vec![term(0, 0)];
        }
        let [re, im] = [[term(0, 0), term(1, 1)], [term(0, 1), term(1, 0)]];
        let parts = [out.binary(Binary::Sub, re[0], re[1]), out.binary(Binary::Add, im[0], im[1])];
        vec![compose(out, wide, &parts.map(Some))]
    });
    let yields = vec![port(&shape(m, n), &[out.converted(Some(sums[0]), &shape(m, n), a.ty)])];
    let fallback =
        Block { params: Vec::new(), body: std::mem::replace(&mut out.body, outer), yields };
    let result = out.new_columns(&shape(m, n), &[a.ty])[0];
    let (init, results) = (
        vec![port(&shape(m, k), &[a]), port(&shape(k, n), &[b])],
        vec![out.signature.result_port(result.id)],
    );
    out.body.push(control(
        out.site,
        Flow::Foreign(Native::Library(Library::Matmul)),
        init,
        vec![fallback],
        results,
    ));
    result
}

/// The space `[.., m, n, k]` of a product with these arguments.
pub(super) fn space(args: &[Port]) -> Vec<SizeId> {
    let (rows, k) = args[0].shape.split_at(args[0].shape.len() - 1);
    [rows, &args[1].shape[rows.len()..], k].concat()
}

pub(super) fn conjugate(out: &mut Builder, z: Value) -> Value {
    let (ty, parts) = (type_of(out, z), components(out, z));
    let [re, im] = parts[..] else { return z };
    let im = unary(out, Unary::Neg, im);
    compose(out, ty, &[Some(re), Some(im)])
}

struct Weak;

impl Rules for Weak {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let is_strong = def.op == Op::Binary(Binary::StrongMul);
        out.push(Def { op: if is_strong { Op::Binary(Binary::Mul) } else { def.op }, ..def })
    }
}

/// If `call` is a strong product, makes it a plain one, and returns the map that must follow it.
pub(super) fn weaken(call: &mut Control, signature: &mut Signature) -> Vec<Instr> {
    let is_product = call.flow == Flow::Foreign(Native::Library(Library::Matmul));
    let Some(Instr::Work(fold)) = call.blocks[0].body.first_mut().filter(|_| is_product) else {
        return Vec::new();
    };
    if fold.element.values.iter().all(|(_, def)| def.op != Op::Binary(Binary::StrongMul)) {
        return Vec::new();
    }
    let weak = rewrite(&mut Weak, &fold.element);
    let (strong, length) =
        (std::mem::replace(&mut fold.element, weak), fold.space[fold.space.len() - 1]);
    let mut out = BlockBuilder { signature, site: call.site, body: Vec::new() };
    let result = out.column(call.results[0].columns[0]);
    let shape = out.shape(result.id);
    let plain = out.new_columns(&shape, &[result.ty]);
    call.results[0].columns = ids(&plain);
    let is_number = |out: &mut Builder, x: Value| {
        let tests = Vec::from_iter(
            components(out, x).into_iter().map(|part| out.binary(Binary::Eq, part, part)),
        );
        all(out, &tests)
    };
    let corrected = out.generate(&shape, |out, index| {
        let (own, wide) = (plain[0].at(out, index), slope_type(result.ty));
        let widened = out.cast(own, wide);
        let is_right = is_number(out, widened);
        out.if_else(is_right, |out, which| {
            if which == 0 {
                return vec![own];
            }
            let start = out.zeros(&[Type::I64, wide]);
            // A sum that is NaN stays so, which keeps a diverged computation fast.
            let last = out.while_loop(start, true, |out, which, state| {
                if which == 0 {
                    let end = out.size(length);
                    let tests = [out.binary(Binary::Lt, state[0], end), is_number(out, state[1])];
                    return vec![all(out, &tests)];
                }
                let term = inline(out, &mut Plain, &strong, &[index, &state[..1]].concat())[0];
                let (one, sum) =
                    (int(out, 1), inline(out, &mut Plain, fold.kind.codes()[0], &[state[1], term]));
                vec![out.binary(Binary::Add, state[0], one), sum[0]]
            });
            vec![out.cast(last[1], result.ty)]
        })
    });
    out.rename(&corrected, &[result.id]);
    out.body
}
