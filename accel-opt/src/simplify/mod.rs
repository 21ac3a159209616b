//! This pass makes a program smaller without changing its results. It folds constants, applies CSE,
//! eliminates dead code, and removes the bounds checks that cannot fail. The first two come from
//! copying each scalar function through the IR's builder.

mod dead;
mod offsets;
mod overwritten;
mod rematerialise;
mod share;
mod shrinking;
mod updates;

use accel_ir::builder::{Builder, Rules, rewrite};
use accel_ir::poly::{Forms, SizeForms};
use accel_ir::{ArrayOp, Binary, Code, Def, Id, Instr, Kind, Op, Program, SizeId, Type, Value};
pub(crate) use dead::remove_dead_columns;
pub(crate) use offsets::inline_offsets;
pub(crate) use overwritten::drop_overwritten_states;
pub(crate) use rematerialise::rematerialise;
use rustc_hash::FxHashSet;
pub(crate) use share::share_folds;
pub(crate) use shrinking::pad_shrinking_states;
pub(crate) use updates::updates_to_generates;

use crate::analysis::{self, Extents};

/// Simplifies a traced program. Afterwards, sizes that are known to be equal have one name in all
/// array operations, and each host statement is as early as it can be. Returns what is known of the
/// sizes.
pub fn simplify(program: &mut Program) -> Extents {
    let extents = analysis::analyse_extents(program);
    let arrays = program.signature.arrays.items_mut().iter_mut();
    arrays.flat_map(|array| &mut array.shape).for_each(|size| *size = extents.canonical(*size));
    block(&mut program.body, &extents);
    dead::remove_dead_columns(program);
    extents
}

fn block(body: &mut Vec<Instr>, extents: &Extents) {
    for instr in body.iter_mut() {
        match instr {
            Instr::Work(op) => array_op(op, extents),
            Instr::Control(control) => {
                control.blocks.iter_mut().for_each(|inner| block(&mut inner.body, extents));
            }
            _ => {}
        }
    }
    delay_updates(body);
}

fn array_op(op: &mut ArrayOp, extents: &Extents) {
    op.extents_mut().for_each(|size| *size = extents.canonical(*size));
    op.element = rewrite(&mut BoundsProver::new(extents, &op.space), &op.element);
    for code in op.kind.codes_mut() {
        *code = rewrite(&mut BoundsProver::new(extents, &[]), code);
    }
    // An operator that only overwrites can become a plain store if no element can tear, since it is
    // one word or has one writer.
    let fields = op.fields();
    let is_atomic = matches!(fields[..], [ty] if ty.bytes() <= 8)
        || matches!(&op.kind, Kind::Scatter(own) if analysis::colliding_axes(op, own).is_empty());
    if let Kind::Scatter(scatter) = &mut op.kind {
        let overwrites = |code: &mut Code| code.body.yields == code.body.params[..fields.len()];
        scatter.operator.take_if(|code| is_atomic && overwrites(code));
    }
}

/// Delays each operation that could update its defaults in place until its results are needed, so
/// that other readers of those defaults run first.
fn delay_updates(body: &mut Vec<Instr>) {
    let (mut delayed, mut awaited) = (Vec::new(), FxHashSet::default());
    for instr in std::mem::take(body) {
        if !awaited.is_empty() && instr.uses().iter().any(|array| awaited.contains(array)) {
            body.append(&mut delayed);
            awaited.clear();
        }
        if matches!(instr, Instr::Work(_)) && !instr.takes().is_empty() {
            awaited.extend(instr.results());
            delayed.push(instr);
        } else {
            body.push(instr);
        }
    }
    body.append(&mut delayed);
}

/// Replaces sizes by their representatives, and removes the bounds checks that always pass and the
/// boundary rules that never apply.
struct BoundsProver<'a> {
    extents: &'a Extents,
    /// The indices with a known range, each with its extent: the function's axes, which are its
    /// first values, and then the induction variables of its loops.
    axes: Vec<(Value, SizeId)>,
    /// The extents of the function's own axes. None of them is zero if the function runs.
    space: &'a [SizeId],
    forms: Forms<'a>,
}

impl<'a> BoundsProver<'a> {
    fn new(extents: &'a Extents, space: &'a [SizeId]) -> Self {
        let axes = space.iter().enumerate().map(|(k, &extent)| (Value::new(k), extent)).collect();
        BoundsProver { extents, axes, space, forms: Forms::expanding(extents) }
    }
}

impl Rules for BoundsProver<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        match def.op {
            Op::Size(size) => return out.size(self.extents.canonical(size)),
            Op::Binary(op @ (Binary::InBounds | Binary::Clamp | Binary::Mirror | Binary::Wrap)) => {
                let [index, extent] = [0, 1].map(|k| self.forms.of(out.values(), def.args[k]));
                let is_first = index.as_constant() == Some(0)
                    && self.space.iter().any(|&own| *self.extents.form(own) == extent);
                if is_first || analysis::is_in_bounds(&index, &extent, &self.axes, self.extents) {
                    let is_test = op == Binary::InBounds;
                    return if is_test { out.constant(Type::Bool, 1) } else { def.args[0] };
                }
            }
            _ => {}
        }
        out.push(def)
    }

    fn counter(&mut self, out: &Builder, counter: Value, first: Value, end: SizeId) {
        // Adding one to a value below some size cannot wrap.
        let is_known = |value: Value| self.axes.iter().any(|&(axis, _)| axis == value);
        let def = &out.values()[first];
        let is_next = def.op == Op::Binary(Binary::Add)
            && is_known(def.args[0])
            && out.as_const(def.args[1]) == Some(1);
        if is_next || is_known(first) || out.as_const(first).is_some_and(|bits| bits as i64 >= 0) {
            self.axes.push((counter, end));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn equal_expressions_are_computed_once() {
        let ys = input::<i32>().map(|x| (x * 3 + x).max(x + x * 3));
        check(&traced(&ys), &[" * 3", " * 3", "max("]);
        check(&simplified(&ys), &[" * 3", " + ", "! * ", "! + ", "!max("]);
    }

    #[test]
    fn identities_apply_only_where_they_are_exact() {
        check(&simplified(input::<i32>().map(|x| x * 1 + 0)), &["! * ", "! + "]);
        // Adding 0.0 turns -0.0 into 0.0.
        check(&simplified(input::<f32>().map(|x| x * 1.0 + 0.0)), &["! * ", " + 0.0"]);
    }

    #[test]
    fn constants_are_folded() {
        check(&simplified(input::<i32>().map(|x| x + 2 + 3)), &["! + ", " + 5", "! + "]);
    }

    #[test]
    fn loop_invariant_scalars_are_hoisted() {
        let ys = input::<f32>().map(|x| while_(|y| y.lt(9.0), |y| y + x.sqrt(), x));
        check(&traced(&ys), &["while", "sqrt("]);
        check(&simplified(&ys), &["sqrt(", "while", "!sqrt("]);
    }

    #[test]
    fn only_provable_bounds_checks_are_removed() {
        let xs = input::<f32>();
        check(&simplified(generate(xs.shape(), |[i]| xs.at([i]))), &["!in_bounds"]);
        check(&simplified(generate(xs.shape(), |[i]| xs.at([i + 1]))), &["in_bounds", "fail"]);
    }

    #[test]
    fn extents_that_are_checked_to_be_equal_get_one_name() {
        let sums = input::<f32>() + input::<f32>().map(|y| y.sqrt());
        check(&traced(&sums), &["generate [n1]"]);
        check(&simplified(&sums), &["check [n0] == [n1]", "!generate [n1]"]);
    }
}
