//! This pass gives a *one-hot* sum a second version, which visits only the terms that count.
//!
//! Each step of such a sum names one index of an axis of the result, and its terms are zero at all
//! other indices. The reverse of an extreme is one, and so is a group-by that is written with masks.
//! That version is a [scatter of rows](super::row_scatter) which are sorted by their targets, so its
//! bits are the same in every run.

use accel_ir::build::{BlockBuilder, Column, function, ids, index_at, position, read};
use accel_ir::builder::{Builder, Plain, Rules, inline, rewrite};
use accel_ir::{
    ArrayOp, Binary, Capacity, Code, Dataflow, Def, Fold, Instr, Kind, Op, Program, Scatter,
    SizeOp, Stmt, Type, Value,
};

use super::MAX_STATEMENTS;
use super::row_scatter::{MAX_ROWS, sorted};
use crate::analysis::Dependents;
use crate::replace::replace_instrs;

/// With fewer targets, the terms that are zero cost less than the sort.
const MIN_TARGETS: i64 = 32;
/// The sum must have this many times [`Capacity::Large`] terms to repay the launches of a sort.
const MIN_TERMS: i64 = 1024;
/// The memory must have this many bytes for each step, for the sort.
const STEP_BYTES: usize = 64;

pub(crate) fn sort_one_hot_sums(program: &mut Program) {
    replace_instrs(program, |instr| as_sum(instr).map(|(op, _)| op.site), &lower);
}

/// The operation, if it is a sum of many rows that starts from zero.
fn as_sum(instr: &Instr) -> Option<(&ArrayOp, &Fold)> {
    let Instr::Work(op) = instr else { return None };
    let Kind::Fold(fold) = &op.kind else { return None };
    let is_sum = fold.is_plain_sum()
        && op.fields().iter().all(|ty| ty.is_int() || matches!(ty, Type::F32 | Type::F64));
    let has_rows = (1..op.space.len()).contains(&fold.kept);
    (is_sum && has_rows).then_some((op, fold))
}

/// Inlines the generates that are read both along an axis of the result and along a folded one.
struct Tables<'a> {
    flow: &'a Dataflow<'a>,
    axes: [&'a [Value]; 2],
    /// The statements that may still be copied.
    left: usize,
}

impl Rules for Tables<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        self.left = self.left.saturating_sub(1);
        if let Op::Read(array) = def.op
            && self.left > 0
            && self.axes.iter().all(|own| own.iter().any(|at| def.args.contains(at)))
            && let Some((_, op)) = self.flow.generate(array)
            && let Some(field) = op.results.iter().position(|&own| own == array)
        {
            return inline(out, self, &op.element, &def.args)[field];
        }
        out.push(def)
    }
}

/// The axis of the result and the index along it at which alone the terms of `code` are not zero.
fn hot_index(code: &Code, kept: usize) -> Option<(usize, Value)> {
    let (values, rows) = (&code.values, &code.body.params[..kept]);
    let mut is_plain = true;
    code.body.each_stmt(&mut |stmt, _| is_plain &= !matches!(stmt, Stmt::While(_)));
    code.each_op(|op| is_plain &= !matches!(op, Op::Fail(_) | Op::Native(..)));
    is_plain.then_some(())?;
    let [varying, stepping] = [rows, &code.body.params[kept..]]
        .map(|axes| Dependents::of(values, &code.body, axes.iter().copied()));
    // A step that is its own target needs no sort to be found.
    let is_target = |value: Value| {
        !varying.contains(value) && stepping.contains(value) && !code.body.params.contains(&value)
    };
    code.body.stmts.iter().find_map(|stmt| {
        let &Stmt::Let(test) = stmt else { return None };
        let (Op::Binary(Binary::Eq), &[a, b]) = (values[test].op, &values[test].args[..]) else {
            return None;
        };
        let (axis, other) = [(a, b), (b, a)].into_iter().find_map(|(own, other)| {
            Some((rows.iter().position(|&row| row == own)?, other)).filter(|_| is_target(other))
        })?;
        let mut elsewhere = code.clone();
        elsewhere.values[test] = Def::new(Type::Bool, Op::Const(0), &[]);
        let Code { values, body, .. } = rewrite(&mut Plain, &elsewhere);
        let is_zero = |&own: &Value| match values[own] {
            Def { op: Op::Const(bits), ty, .. } => {
                bits == 0 || ty.is_float() && ty.float(bits) == 0.0
            }
            _ => false,
        };
        body.yields.iter().all(is_zero).then_some((axis, other))
    })
}

fn lower(block: &mut BlockBuilder<'_>, flow: &Dataflow<'_>, at: usize) -> Option<Vec<Column>> {
    let (op, fold) = as_sum(&flow.body[at])?;
    let (mut out, index) = Builder::new(&vec![Type::I64; op.space.len()]);
    let axes = [&index[..fold.kept], &index[fold.kept..]];
    let mut tables = Tables { flow, axes, left: MAX_STATEMENTS };
    let terms = inline(&mut out, &mut tables, &op.element, &index);
    // Fusion does not cross a guard, so a table that is left outside would be stored.
    let terms = Some(out.finish(terms)).filter(|_| tables.left > 0)?;
    let (axis, target) = hot_index(&terms, fold.kept)?;
    let mut place = terms.clone();
    place.body.yields = vec![target];

    let (mut others, steps) = (op.rows().to_vec(), &op.space[fold.kept..]);
    let targets = others.remove(axis);
    let (width, rows, points) = (block.count(&others), block.count(steps), block.count(&op.space));
    let (large, fewest) = (block.signature.capacity(Capacity::Large), block.constant(MIN_TARGETS));
    let share = block.size_by(points, SizeOp::Div, MIN_TERMS);
    let mut conditions = vec![
        block.size(large, SizeOp::Le, share),
        block.size(fewest, SizeOp::Le, targets),
        block.size(targets, SizeOp::Le, rows),
        block.size_by(rows, SizeOp::Le, MAX_ROWS),
        block.fits(rows, STEP_BYTES, Capacity::UnsplitMemory),
    ];
    // The operands are read in any order, so they must fit too.
    for array in terms.reads() {
        let own = block.signature.arrays[array].clone();
        let count = block.count(&own.shape);
        conditions.push(block.fits(
            count,
            STEP_BYTES / 4 * own.ty.bytes(),
            Capacity::UnsplitMemory,
        ));
    }
    let pays = block.reduce(SizeOp::Min, &conditions);

    let entry = function(&[Type::I64; 2], |out, index| {
        let (mut row, step) = (index_at(out, index[1], &others), index_at(out, index[0], steps));
        row.insert(axis, out.constant(Type::I64, 0));
        row[axis] = inline(out, &mut Plain, &place, &[&row[..], &step].concat())[0];
        let extent = out.size(targets);
        let is_inside = out.binary(Binary::InBounds, row[axis], extent);
        let terms = inline(out, &mut Plain, &terms, &[&row[..], &step].concat());
        [vec![is_inside, row[axis], index[1]], terms].concat()
    });
    Some(block.guard(pays, op.rows(), |block, holds| {
        if !holds {
            return block.push(op.kind.clone(), &op.space, terms.clone());
        }
        let shape = vec![targets, width];
        let defaults = ids(&block.generate(&shape, |out, _| out.zeros(&op.fields())));
        let operator = Some(fold.operator.clone());
        let kind = Kind::Scatter(Box::new(Scatter { shape, defaults, operator, compacts: false }));
        let scatter =
            ArrayOp { space: vec![rows, width], element: entry.clone(), kind, ..op.clone() };
        let sums = sorted(block, &scatter, rows);
        block.generate(op.rows(), |out, index| {
            let mut rest = index.to_vec();
            let target = rest.remove(axis);
            let column = position(out, &rest, &others);
            read(out, &sums, &[target, column])
        })
    }))
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn is_sorted(term: impl FnOnce(Exp<bool>, Exp<f32>) -> Exp<f32>) -> bool {
        let (groups, xs) = (input::<i64>(), input::<f32>());
        let pairs = zip(groups, xs);
        let table = generate((40, pairs.len()), |[k, i]| {
            let (group, x) = pairs.at([i]);
            term(group.eq(k), x)
        });
        planned(table.sum()).to_string().contains("sort")
    }

    #[test]
    fn only_terms_that_are_zero_elsewhere_are_left_out() {
        assert!(is_sorted(|is_own, x| select(is_own, x, 0.0) * 2.0));
        assert!(!is_sorted(|is_own, x| select(is_own, x, 1.0)));
        // Zero times infinity is not zero.
        assert!(!is_sorted(|is_own, x| is_own.cast::<f32>() * x));
    }
}
