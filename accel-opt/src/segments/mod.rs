//! These passes handle the folds of segments that have further axes, and the scatters that amount
//! to such a fold.
//!
//! A back end folds the segments of one vector. If each row is contiguous in memory, the rows are
//! concatenated into such a vector. If another axis is contiguous, as in the product of a sparse
//! and a dense matrix, adjacent threads should follow that axis instead, which `columns` arranges.
//! `row_scatter` sorts the rows of a scatter by their targets, and then folds them in the same way.
//! `one_hot` finds the sums that amount to such a scatter.

mod columns;
mod one_hot;
mod row_scatter;

use std::collections::BTreeSet;

use accel_ir::build::{BlockBuilder, Column, divide, function, index_at, position, read};
use accel_ir::builder::{Builder, Plain, Rules, inline, rewrite};
use accel_ir::{
    ArrayId, ArrayOp, Binary, Code, Dataflow, Def, Fold, Instr, Kind, Op, Program, Signature, Stmt,
    Type, Value,
};
pub(crate) use one_hot::sort_one_hot_sums;
pub(crate) use row_scatter::sort_row_scatters;

use self::columns::ColumnFold;
use crate::analysis::{self, Reach, Read, Stride};
use crate::replace::replace_instrs;

/// An element function takes in no more producers once it has this many statements, or has been
/// through this many rounds.
const MAX_STATEMENTS: usize = 256;
const MAX_ROUNDS: usize = 32;

/// Replaces each segmented fold that has rows by operations that back ends can run.
pub(crate) fn lower_segmented_rows(program: &mut Program) {
    let site = |instr: &Instr| match instr {
        Instr::Work(op) if op.kind.offsets().is_some() && op.space.len() > 2 => Some(op.site),
        _ => None,
    };
    replace_instrs(program, site, &lower);
}

fn lower(block: &mut BlockBuilder<'_>, flow: &Dataflow<'_>, at: usize) -> Option<Vec<Column>> {
    let op = flow.op(at)?;
    let (Kind::Fold(fold), rank) = (&op.kind, op.space.len() - 2) else { return None };
    // Leave out the index of the segment, which no element uses.
    let element = function(&vec![Type::I64; rank + 1], |out, index| {
        inline(out, &mut Plain, &op.element, &[index, &index[rank..]].concat())
    });
    let element = with_producers(element, flow, block.signature);
    let reads = reads_of(&element, block.signature);
    let bytes = |along: usize, across: usize| -> usize {
        let follows = |read: &&Read| {
            read.strides[along] == Stride::Contiguous && read.strides[across] != Stride::Invariant
        };
        reads.iter().filter(follows).map(|read| block.signature.arrays[read.array].ty.bytes()).sum()
    };
    match (0..rank).rfind(|&axis| bytes(axis, rank) > bytes(rank, axis)) {
        Some(axis) => down_columns(block, flow, (op, fold), &element, axis),
        None => concatenated(block, (op, fold), &element),
    }
}

fn reads_of(element: &Code, signature: &Signature) -> Vec<Read> {
    analysis::reads(element, &element.body.params, &[], signature)
}

/// Replaces each read of some columns by the element function of their generate.
struct Inliner<'a>(&'a Dataflow<'a>, Vec<ArrayId>);

impl Rules for Inliner<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        if let Op::Read(array) = def.op
            && let Some((_, op)) = self.0.generate(array).filter(|_| self.1.contains(&array))
            && let Some(field) = op.results.iter().position(|&result| result == array)
        {
            return inline(out, &mut Plain, &op.element, &def.args)[field];
        }
        out.push(def)
    }
}

/// Inlines the generates that `element` reads once for each of its points. Fusion would store them,
/// since it could not tell that of a read at a computed position.
fn with_producers(mut element: Code, flow: &Dataflow<'_>, signature: &Signature) -> Code {
    for _ in 0..MAX_ROUNDS {
        let is_inlined = |read: &Read| {
            let is_view =
                |(_, op): (usize, &ArrayOp)| op.element.body.statement_count() <= op.results.len();
            !flow.is_stored(read.array)
                && (read.reach != Reach::Repeated || flow.generate(read.array).is_some_and(is_view))
        };
        let inlined = reads_of(&element, signature).into_iter().filter(is_inlined);
        let inlined = Vec::from_iter(inlined.map(|read| read.array));
        if inlined.is_empty() {
            break;
        }
        let larger = rewrite(&mut Inliner(flow, inlined), &element);
        if larger.body.statement_count() > MAX_STATEMENTS {
            break;
        }
        element = larger;
    }
    element
}

/// Concatenates the parts of the rows that the segments cover, and folds that vector.
fn concatenated(
    block: &mut BlockBuilder<'_>,
    (op, fold): (&ArrayOp, &Fold),
    element: &Code,
) -> Option<Vec<Column>> {
    let (offsets, shape) = (fold.offsets.as_ref()?, op.rows());
    let (&segments, outer) = shape.split_last()?;
    let covered = block.op(Kind::Generate { barrier: true }, &[], |out, _| {
        let [start, end] = [out.constant(Type::I64, 0), out.size(segments)]
            .map(|k| inline(out, &mut Plain, offsets, &[k])[0]);
        vec![start, out.binary(Binary::Sub, end, start)]
    });
    let offsets = function(&[Type::I64], |out, k| {
        let (covered, segments) = (read(out, &covered, &[]), out.size(segments));
        let [row, k] = divide(out, k[0], segments);
        let (own, before) =
            (inline(out, &mut Plain, offsets, &[k])[0], out.binary(Binary::Mul, row, covered[1]));
        let within = out.binary(Binary::Sub, own, covered[0]);
        vec![out.binary(Binary::Add, before, within)]
    });
    let space =
        [shape, &[outer, &op.space[shape.len()..]].concat()].map(|shape| block.count(shape));
    let flat = Fold { kept: 1, offsets: Some(offsets), ..fold.clone() };
    let folded = block.op(Kind::Fold(Box::new(flat)), &space, |out, index| {
        let covered = read(out, &covered, &[]);
        let [row, within] = divide(out, index[1], covered[1]);
        let index = [index_at(out, row, outer), vec![out.binary(Binary::Add, covered[0], within)]];
        inline(out, &mut Plain, element, &index.concat())
    });
    Some(block.generate(shape, |out, index| {
        let at = position(out, index, shape);
        read(out, &folded, &[at])
    }))
}

/// Folds with adjacent threads along `axis`, and makes the result a view that puts that axis back.
fn down_columns(
    block: &mut BlockBuilder<'_>,
    flow: &Dataflow<'_>,
    (op, fold): (&ArrayOp, &Fold),
    element: &Code,
    axis: usize,
) -> Option<Vec<Column>> {
    let mut shape = op.rows().to_vec();
    shape[axis..].rotate_left(1);
    let element = function(&vec![Type::I64; shape.len()], |out, index| {
        let mut index = index.to_vec();
        index[axis..].rotate_right(1);
        inline(out, &mut Plain, element, &index)
    });
    // If the only user transposes the result itself, the fold may run inside that operation.
    let users = op.results.iter().flat_map(|&array| flow.users(array));
    let is_stored = match Vec::from_iter(BTreeSet::from_iter(users))[..] {
        [&user] => !flow.op(user).is_some_and(|user| follows_axis(user, op, axis)),
        _ => true,
    };
    let (offsets, len) = (fold.offsets.as_ref()?, op.space[shape.len()]);
    let columns =
        ColumnFold { shape: &shape, len, offsets, element: &element, operator: &fold.operator };
    let folded = columns.write(block, is_stored, |out, _, has_any, total| {
        let Some(seed) = &fold.seed else { return total.to_vec() };
        let seed = inline(out, &mut Plain, seed, &[]);
        out.if_else(has_any, |out, which| match which {
            0 => inline(out, &mut Plain, &fold.operator, &[&seed, total].concat()),
            _ => seed.clone(),
        })
    });
    Some(block.generate(op.rows(), |out, index| {
        let mut index = index.to_vec();
        index[axis..].rotate_left(1);
        read(out, &folded, &index)
    }))
}

/// Whether `user` is a generate that reads the results of `op` only with its own last axis as the
/// coordinate along `axis`.
fn follows_axis(user: &ArrayOp, op: &ArrayOp, axis: usize) -> bool {
    let (code, mut follows) = (&user.element, matches!(user.kind, Kind::Generate { .. }));
    code.body.each_stmt(&mut |stmt, _| {
        if let Stmt::Let(value) = stmt
            && let Def { op: Op::Read(array), args, .. } = &code.values[*value]
        {
            follows &= !op.results.contains(array) || code.body.params.last() == Some(&args[axis]);
        }
    });
    follows
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    fn sums(rows: Acc<f32, Dim2>) -> Acc<f32, Dim2> {
        rows.fold_seg(|a, b| a + b, 0.0, Segments::offsets(input::<i32>()))
    }

    fn matrix() -> Acc<f32, Dim2> {
        use_(Matrix::from_vec([2, 2], vec![0.0; 4]).unwrap())
    }

    #[test]
    fn contiguous_rows_are_concatenated() {
        check(&planned(sums(matrix().sin())), &["!sin(", "fold a segment", "sin("]);
    }

    #[test]
    fn a_shared_fold_down_columns_is_stored_in_their_order() {
        let folded = sums(matrix().transpose());
        let plan = planned((folded.transpose().sin(), folded.transpose().sum_all()));
        let width = plan.signature.inputs.iter().find_map(|port| port.shape.get(1));
        let walks =
            plan.work().into_iter().filter(|own| own.layout().has_loops && own.outer.len() == 2);
        // Two levels of partial results, and the result.
        assert_eq!(Vec::from_iter(walks.map(|own| own.outer.last())), [width; 3], "{plan}");
    }

    #[test]
    fn a_fold_down_columns_stores_neither_its_producers_nor_its_transpose() {
        let plan =
            planned(sums(matrix().gather_axis(0, input::<i32>()).sin().transpose()).transpose());
        check(&plan, &["!fold a segment"]);
        // Two levels of partial results, and the result.
        let matrices = plan.work().into_iter().filter(|kernel| kernel.outer.len() == 2);
        assert_eq!(matrices.count(), 3);
    }
}
