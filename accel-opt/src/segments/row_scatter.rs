//! This pass gives a scatter of whole rows a second version, which needs no atomic operation.
//!
//! That version sorts the numbers of the rows by their targets. The rows of each target are then a
//! segment, which is folded [down its columns](super::columns). It writes each element of the
//! result once, keeps sums accurate without wide accumulators, and does not slow down when many
//! rows share a target. It pays if there are many rows, and not far more targets.

use accel_ir::build::{BlockBuilder, Column, function, index_at, partition_point, read};
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::{
    ArrayOp, Binary, Capacity, Code, Dataflow, Instr, Kind, Program, Scatter, SizeId, SizeOp, Type,
    Value, Widened,
};

use super::columns::ColumnFold;
use super::with_producers;
use crate::analysis::{Dependents, colliding_axes};
use crate::replace::{own_producers, replace_instrs};
use crate::sorts::sort_columns;

/// Rows of fewer elements are not read in whole sectors.
const MIN_WIDTH: i64 = 8;
/// The rows are sorted if they are at least this fraction of the targets, and of
/// [`Capacity::Large`].
const MIN_FRACTION: i64 = 4;
/// Up to this many rows, the fold adds few enough `f32`s in sequence to stay accurate.
pub(super) const MAX_ROWS: i64 = 1 << 29;

pub(crate) fn sort_row_scatters(program: &mut Program) {
    replace_instrs(program, |instr| as_row_scatter(instr).map(|(op, _)| op.site), &lower);
}

/// The operation, if it combines its points into a matrix, each in its own column.
fn as_row_scatter(instr: &Instr) -> Option<(&ArrayOp, &Scatter)> {
    let Instr::Work(op) = instr else { return None };
    let Kind::Scatter(scatter) = &op.kind else { return None };
    let (Code { body, .. }, [_, width]) = (&op.element, &scatter.shape[..]) else { return None };
    let (&column, rows) = body.params.split_last()?;
    let is_whole = !rows.is_empty() && op.space.last() == Some(width) && body.yields[2] == column;
    let combines = scatter.operator.is_some() && !scatter.defaults.is_empty();
    let suits = is_whole && combines && !colliding_axes(op, scatter).is_empty();
    suits.then_some((op, scatter))
}

/// Whether the points of each row all go to one row of the target, or are all dropped.
fn keeps_rows(Code { body, values, .. }: &Code) -> bool {
    let varying = Dependents::of(values, body, body.params.last().copied());
    !body.yields[..2].iter().any(|&place| varying.contains(place))
}

fn lower(block: &mut BlockBuilder<'_>, flow: &Dataflow<'_>, at: usize) -> Option<Vec<Column>> {
    let (op, scatter) = as_row_scatter(&flow.body[at])?;
    let element = with_producers(op.element.clone(), flow, block.signature);
    keeps_rows(&element).then_some(())?;
    let (rows, [targets, width]) =
        (block.count(&op.space[..op.space.len() - 1]), [0, 1].map(|k| scatter.shape[k]));
    let large = block.signature.capacity(Capacity::Large);
    let (least, narrowest) = (block.size(large, SizeOp::Max, targets), block.constant(MIN_WIDTH));
    let least = block.size_by(least, SizeOp::Div, MIN_FRACTION);
    let points = block.count(&op.space);
    // The rows are read in any order, so they and up to four times as many targets must fit.
    let bytes: usize = op.fields().iter().map(|ty| 12 * ty.bytes()).sum();
    let conditions = [
        block.size(least, SizeOp::Le, rows),
        block.size_by(rows, SizeOp::Le, MAX_ROWS),
        block.size(narrowest, SizeOp::Le, width),
        block.fits(points, bytes, Capacity::Memory),
    ];
    let (pays, producers) = (block.reduce(SizeOp::Min, &conditions), own_producers(flow, at));
    let fused = ArrayOp { element, ..op.clone() };
    Some(block.guard(pays, &scatter.shape, |block, holds| {
        let copies = block.copy(&[&producers[..], &[&fused]].concat());
        if !holds {
            return op.results.iter().map(|result| block.column(copies[result])).collect();
        }
        let Some(Instr::Work(copy)) = block.body.pop() else {
            unreachable!("the scatter was copied last")
        };
        sorted(block, &copy, rows)
    }))
}

/// Writes the version that sorts the scatter's `rows`.
pub(super) fn sorted(block: &mut BlockBuilder<'_>, op: &ArrayOp, rows: SizeId) -> Vec<Column> {
    let Kind::Scatter(scatter) = &op.kind else { unreachable!("only a scatter has this version") };
    let Scatter { shape, defaults, operator: Some(operator), .. } = &**scatter else {
        unreachable!("a row scatter has an operator")
    };
    let outer = &op.space[..op.space.len() - 1];
    let entry = |out: &mut _, row: Value, column: Value| {
        let index = [index_at(out, row, outer), vec![column]].concat();
        inline(out, &mut Plain, &op.element, &index)
    };
    // A row that is dropped sorts after all targets.
    let pairs = block.generate(&[rows], |out, index| {
        let (first, beyond) = (out.constant(Type::I64, 0), out.size(shape[0]));
        let entry = entry(out, index[0], first);
        [out.select(entry[0], entry[1], beyond), index[0]]
            .map(|own| out.cast(own, Type::U32))
            .to_vec()
    });
    let sorted = sort_columns(block, &[rows], &pairs, 1, None);
    let at = |out: &mut Builder, column: Column, k: Value| {
        let narrow = column.at(out, &[k]);
        out.cast(narrow, Type::I64)
    };
    let count = block.size_by(shape[0], SizeOp::Add, 1);
    let starts = block.op(Kind::Generate { barrier: true }, &[count], |out, index| {
        let all = [out.constant(Type::I64, 0), out.size(rows)];
        vec![partition_point(out, all, |out, k| {
            let target = at(out, sorted[0], k);
            out.binary(Binary::Lt, target, index[0])
        })]
    });

    let wide = Widened::new(operator, Type::F64).filter(|wide| wide.has_halves);
    let convert = |out: &mut _, function: fn(&Widened) -> &Code, values: &[Value]| match &wide {
        Some(wide) => inline(out, &mut Plain, function(wide), values),
        None => values.to_vec(),
    };
    let element = function(&[Type::I64; 2], |out, index| {
        let row = at(out, sorted[1], index[0]);
        let entry = entry(out, row, index[1]);
        convert(out, |wide| &wide.widen, &entry[3..])
    });
    let offsets = function(&[Type::I64], |out, k| read(out, &starts, k));
    let operator = wide.as_ref().map_or(operator, |wide| &wide.operator);
    let defaults = Vec::from_iter(defaults.iter().map(|&array| block.column(array)));
    let fold = ColumnFold { shape, len: rows, offsets: &offsets, element: &element, operator };
    fold.write(block, false, |out, index, has_any, total| {
        let old = read(out, &defaults, index);
        out.if_else(has_any, |out, which| {
            if which == 1 {
                return old.clone();
            }
            let old = convert(out, |wide| &wide.widen, &old);
            let new = inline(out, &mut Plain, operator, &[total, &old].concat());
            convert(out, |wide| &wide.round, &new)
        })
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn is_sorted(to: impl FnOnce(Exp<i64>, Exp<i64>) -> [Exp<i64>; 2]) -> bool {
        let rows = use_(Matrix::from_vec([2, 2], vec![0.0f32; 4]).unwrap());
        let zeros = fill((9, rows.extent(1)), 0.0f32);
        planned(permute(|a, b| a + b, zeros, |[i, j], _| to(i, j), rows))
            .to_string()
            .contains("= sort")
    }

    #[test]
    fn only_whole_rows_that_may_collide_are_sorted() {
        let ids = input::<i64>();
        assert!(is_sorted(|i, j| [ids.at([i]), j]));
        assert!(!is_sorted(|i, j| [ids.at([i + j]), j]) && !is_sorted(|i, j| [j, ids.at([i])]));
        assert!(!is_sorted(|i, j| [i + 1, j]));
    }
}
