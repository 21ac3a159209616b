//! This module writes a segmented fold in which each thread folds one column of one segment.
//!
//! Adjacent threads take adjacent columns, so their reads coalesce. A thread issues the reads of
//! several steps before it uses any. To bound its work, long segments are first folded in aligned
//! blocks, and those in blocks of blocks. A thread then takes the largest block that starts at its
//! position and ends within its segment. The grouping thus depends only on the offsets.

use accel_ir::build::{BlockBuilder, Column, partition_point, read};
use accel_ir::builder::{Builder, Copier, Plain, inline};
use accel_ir::{Binary, Code, Kind, SizeId, SizeOp, Type, Value};

use crate::analysis::region_cost;

/// The length of a block at each level.
const BLOCKS: [i64; 2] = [1 << 8, 1 << 16];
/// The most steps whose reads are in flight together, and the most work of those steps.
const MAX_BATCH: u64 = 8;
const MAX_BATCH_COST: u64 = 256;

/// A segmented fold whose results have the segments and then the columns as their last two axes.
pub(super) struct ColumnFold<'a> {
    pub shape: &'a [SizeId],
    /// No offset exceeds this.
    pub len: SizeId,
    pub offsets: &'a Code,
    /// Takes the index of a result, with a position in place of the segment.
    pub element: &'a Code,
    pub operator: &'a Code,
}

impl ColumnFold<'_> {
    /// Writes the fold. `finish` makes a result from its index, whether its segment has any
    /// element, and the fold of those.
    pub fn write(
        &self,
        block: &mut BlockBuilder<'_>,
        is_stored: bool,
        finish: impl FnOnce(&mut Builder, &[Value], Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Column> {
        let (axis, mut levels) = (self.shape.len() - 2, Vec::new());
        let count = block.size_by(self.shape[axis], SizeOp::Add, 1);
        for length in BLOCKS {
            let mut shape = self.shape.to_vec();
            shape[axis] = block.size_by(self.len, SizeOp::Div, length);
            let range = |out: &mut Builder, number: Value| {
                let length = out.constant(Type::I64, length as u64);
                let start = out.binary(Binary::Mul, number, length);
                [start, out.binary(Binary::Add, start, length)]
            };
            let is_inside =
                block.op(Kind::Generate { barrier: true }, &shape[axis..=axis], |out, index| {
                    let [start, end] = range(out, index[0]);
                    vec![self.is_in_one_segment(out, count, start, end)]
                })[0];
            levels.push(block.op(Kind::Generate { barrier: true }, &shape, |out, index| {
                let ([start, end], is_inside) =
                    (range(out, index[axis]), is_inside.at(out, &index[axis..=axis]));
                let end = out.select(is_inside, end, start);
                self.fold_range(out, index, [start, end], &levels)
            }));
        }
        block.op(Kind::Generate { barrier: is_stored }, self.shape, |out, index| {
            let [start, end] =
                [index[axis], out.offset(index[axis], 1)].map(|k| self.offset(out, k));
            let (total, has_any) = (
                self.fold_range(out, index, [start, end], &levels),
                out.binary(Binary::Lt, start, end),
            );
            finish(out, index, has_any, &total)
        })
    }

    fn offset(&self, out: &mut Builder, k: Value) -> Value {
        inline(out, &mut Plain, self.offsets, &[k])[0]
    }

    /// Whether the positions from `start` to `end` lie in one segment. There are `count` offsets.
    fn is_in_one_segment(
        &self,
        out: &mut Builder,
        count: SizeId,
        start: Value,
        end: Value,
    ) -> Value {
        let all = [out.constant(Type::I64, 0), out.size(count)];
        let next = partition_point(out, all, |out, k| {
            let offset = self.offset(out, k);
            out.binary(Binary::Le, offset, start)
        });
        let (segment, segments) =
            (out.offset(next, -1), out.size(self.shape[self.shape.len() - 2]));
        let exists = out.binary(Binary::InBounds, segment, segments);
        out.if_else(exists, |out, which| match which {
            0 => {
                let offset = self.offset(out, next);
                vec![out.binary(Binary::Le, end, offset)]
            }
            _ => vec![out.constant(Type::Bool, 0)],
        })[0]
    }

    /// `earlier` combined with `later` if `test` holds, and otherwise `alone`.
    fn combine_if(
        &self,
        out: &mut Builder,
        test: Value,
        [earlier, later, alone]: [&[Value]; 3],
    ) -> Vec<Value> {
        out.if_else(test, |out, which| match which {
            0 => inline(out, &mut Plain, self.operator, &[earlier, later].concat()),
            _ => alone.to_vec(),
        })
    }

    /// Folds a range of one column, with the help of the folded blocks of `levels`. An empty range
    /// gives zeros.
    fn fold_range(
        &self,
        out: &mut Builder,
        index: &[Value],
        [start, end]: [Value; 2],
        levels: &[Vec<Column>],
    ) -> Vec<Value> {
        let zeros = out.zeros(&self.element.types(&self.element.body.yields));
        let last = out.while_loop([vec![start], zeros].concat(), true, |out, which, state| {
            if which == 0 {
                return vec![out.binary(Binary::Lt, state[0], end)];
            }
            let next = self.next_piece(out, index, [state[0], end], levels);
            let is_later = out.binary(Binary::Lt, start, state[0]);
            let total = self.combine_if(out, is_later, [&state[1..], &next[1..], &next[1..]]);
            [&next[..1], &total].concat()
        });
        last[1..].to_vec()
    }

    /// The end of the longest piece of a range that starts at `at`, and then the piece's fold.
    fn next_piece(
        &self,
        out: &mut Builder,
        index: &[Value],
        [at, end]: [Value; 2],
        levels: &[Vec<Column>],
    ) -> Vec<Value> {
        let Some((blocks, lower)) = levels.split_last() else {
            return self.batch(out, index, at, end);
        };
        let (length, zero) = (BLOCKS[lower.len()], out.constant(Type::I64, 0));
        let (mask, after) = (out.constant(Type::I64, length as u64 - 1), out.offset(at, length));
        let within = out.binary(Binary::And, at, mask);
        let [is_aligned, fits] =
            [out.binary(Binary::Eq, within, zero), out.binary(Binary::Le, after, end)];
        let is_block = out.binary(Binary::And, is_aligned, fits);
        out.if_else(is_block, |out, which| {
            if which == 1 {
                return self.next_piece(out, index, [at, end], lower);
            }
            let (mut index, shift) =
                (index.to_vec(), out.constant(Type::U32, length.ilog2().into()));
            index[self.shape.len() - 2] = out.binary(Binary::Shr, at, shift);
            [vec![after], read(out, blocks, &index)].concat()
        })
    }

    /// As [`next_piece`](Self::next_piece), for a few elements that end no later than their block.
    fn batch(&self, out: &mut Builder, index: &[Value], at: Value, end: Value) -> Vec<Value> {
        let Code { values, body, .. } = self.element;
        let steps = (MAX_BATCH_COST / region_cost(body, values).max(1)).clamp(1, MAX_BATCH) as i64;
        let mask = out.constant(Type::I64, BLOCKS[0] as u64 - 1);
        let ends =
            [out.binary(Binary::Or, at, mask), out.offset(at, steps - 1), out.offset(end, -1)];
        let last =
            ends[1..].iter().fold(ends[0], |least, &own| out.binary(Binary::Min, least, own));
        // Steps beyond the last repeat it, so that no read needs a branch.
        let copy = |step| {
            let (mut index, own) = (index.to_vec(), out.offset(at, step));
            index[self.shape.len() - 2] =
                if step == 0 { at } else { out.binary(Binary::Min, own, last) };
            let mut copier = Copier::new(values);
            copier.bind(&body.params, &index);
            (copier, out.binary(Binary::Le, own, last))
        };
        let mut copies = Vec::from_iter((0..steps).map(copy));
        for stmt in body.stmts.chunks(1) {
            copies.iter_mut().for_each(|(copier, _)| copier.stmts(out, &mut Plain, stmt));
        }
        let mut total = Vec::new();
        for (step, (copier, is_wanted)) in copies.iter_mut().enumerate() {
            let element: Vec<Value> = copier.translate(out, &mut Plain, &body.yields);
            total = if step == 0 {
                element
            } else {
                self.combine_if(out, *is_wanted, [&total, &element, &total])
            };
        }
        [vec![out.offset(last, 1)], total].concat()
    }
}
