//! This module writes small programs that give the same results as one operation, out of simpler
//! ones. The operation then has their derivative.

use accel_ir::build::{BlockBuilder, Column, function, index_at, position, read};
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::{
    ArrayOp, Binary, Code, Fold, Kind, Scan, Scatter, Shape, SizeId, SizeOp, Type, Unary, Value,
};

use super::algebra::{all, choose, int, unary, when};
use super::emit::{Emit, groups, port, scan, scatter, types};

/// A seeded fold, as a fold without its seed and a map that applies the seed.
pub(super) fn seed_apart(
    out: &mut BlockBuilder<'_>,
    op: &ArrayOp,
    fold: &Fold,
    seed: &Code,
) -> Vec<Column> {
    let unseeded = Kind::Fold(Box::new(Fold { seed: None, ..fold.clone() }));
    let totals = out.push(unseeded, &op.space, op.element.clone());
    out.generate(op.rows(), |out, row| {
        let (seed, has_any) = (inline(out, &mut Plain, seed, &[]), has_elements(out, op, row));
        choose(out, has_any, |out, which| match which {
            0 => {
                let both = [seed.clone(), read(out, &totals, row)].concat();
                inline(out, &mut Plain, &fold.operator, &both)
            }
            _ => seed.clone(),
        })
    })
}

fn has_elements(out: &mut Builder, op: &ArrayOp, row: &[Value]) -> Value {
    let zero = int(out, 0);
    let ranges = match op.kind.offsets() {
        Some(offsets) => vec![segment(out, offsets, row[row.len() - 1])],
        None => op.space[row.len()..].iter().map(|&extent| [zero, out.size(extent)]).collect(),
    };
    let tests =
        Vec::from_iter(ranges.into_iter().map(|[start, end]| out.binary(Binary::Lt, start, end)));
    all(out, &tests)
}

/// The start and the end of a segment.
fn segment(out: &mut Builder, offsets: &Code, number: Value) -> [Value; 2] {
    [0, 1].map(|step| {
        let at = out.offset(number, step);
        inline(out, &mut Plain, offsets, &[at])[0]
    })
}

/// A fold or a scan along several axes, as one along a single axis.
pub(super) fn one_axis(out: &mut BlockBuilder<'_>, op: &ArrayOp) -> Vec<Column> {
    let (rows, axes) = op.space.split_at(op.rows().len());
    let (elements, length) = (
        out.push(Kind::Generate { barrier: false }, &op.space, op.element.clone()),
        out.count(axes),
    );
    let mut results = out.op(op.kind.clone(), &[rows, &[length]].concat(), |out, index| {
        let index = [&index[..rows.len()], &index_at(out, index[rows.len()], axes)].concat();
        read(out, &elements, &index)
    });
    let prefixes = results.split_off(elements.len());
    results.extend(out.generate(&op.space, |out, index| {
        let (row, own) = index.split_at(rows.len());
        let index = [row, &[position(out, own, axes)]].concat();
        read(out, &prefixes, &index)
    }));
    results
}

/// For each position along the last axis of a segmented fold, the number of its segment.
pub(super) struct Owners {
    /// The number of the segment that starts at each position, or else -1. After the last comes one more.
    starts: Column,
    latest: Column,
    count: SizeId,
    /// The space of the fold, without the axis of the segments.
    pub space: Shape,
}

impl Owners {
    pub fn of(out: &mut BlockBuilder<'_>, op: &ArrayOp, offsets: &Code) -> Owners {
        let mut space = op.space.clone();
        let (count, length) = (space.remove(op.space.len() - 2), op.space[op.space.len() - 1]);
        let (none, more) = (
            out.generate(&[length], |out, _| vec![int(out, -1)]),
            out.size_by(count, SizeOp::Add, 1),
        );
        let starts = out.op(scatter(&[length], &none, None), &[more], |out, index| {
            let (start, count) = (inline(out, &mut Plain, offsets, index)[0], out.size(count));
            let is_segment = out.binary(Binary::Lt, index[0], count);
            let end = out.if_else(is_segment, |out, which| match which {
                0 => vec![segment(out, offsets, index[0])[1]],
                _ => vec![out.size(length)],
            });
            vec![out.binary(Binary::Lt, start, end[0]), start, index[0]]
        })[0];
        let greater =
            function(&[Type::I64; 2], |out, both| vec![out.binary(Binary::Max, both[0], both[1])]);
        let latest =
            out.op(scan(0, greater, false), &[length], |out, index| vec![starts.at(out, index)])[1];
        Owners { starts, latest, count, space }
    }

    /// What `body` gives for the fold's index of a point of [`space`](Self::space), or zeros if the point
    /// lies in no segment.
    pub fn within(
        &self,
        out: &mut Builder,
        index: &[Value],
        types: &[Type],
        body: impl Fn(&mut Builder, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (row, at) = index.split_at(index.len() - 1);
        let (owner, count) = (self.latest.at(out, at), out.size(self.count));
        let is_inside = out.binary(Binary::InBounds, owner, count);
        when(out, is_inside, types, |out| body(out, &[row, &[owner], at].concat()))
    }
}

/// An operator for elements that begin with a flag, which says where a run starts.
fn restarting(operator: &Code) -> Code {
    let types = [vec![Type::Bool], operator.types(&operator.body.yields)].concat();
    function(&types.repeat(2), |out, both| {
        let (prefix, next) = both.split_at(types.len());
        let fields = out.if_else(next[0], |out, which| match which {
            0 => next[1..].to_vec(),
            _ => inline(out, &mut Plain, operator, &[&prefix[1..], &next[1..]].concat()),
        });
        [vec![out.binary(Binary::Or, prefix[0], next[0])], fields].concat()
    })
}

/// A segmented fold without a seed, as a scan that restarts and a read at the end of each segment.
pub(super) fn segments_by_scan(
    out: &mut BlockBuilder<'_>,
    op: &ArrayOp,
    operator: &Code,
    offsets: &Code,
) -> Vec<Column> {
    let (owners, fields) = (Owners::of(out, op, offsets), op.fields());
    let kept = owners.space.len() - 1;
    let scanned = out.op(scan(kept, restarting(operator), false), &owners.space, |out, index| {
        let goes_on = owners.within(out, index, &[Type::Bool], |out, _| {
            let (start, zero) = (owners.starts.at(out, &index[kept..]), int(out, 0));
            vec![out.binary(Binary::Lt, start, zero)]
        });
        let element = owners
            .within(out, index, &fields, |out, index| inline(out, &mut Plain, &op.element, index));
        [vec![unary(out, Unary::Not, goes_on[0])], element].concat()
    });
    out.generate(op.rows(), |out, row| {
        let (has_any, [_, end]) = (has_elements(out, op, row), segment(out, offsets, row[kept]));
        let last = [&row[..kept], &[out.offset(end, -1)]].concat();
        when(out, has_any, &fields, |out| read(out, &groups(&scanned)[1][1..], &last))
    })
}

/// The entries of a scatter, combined for each place in their order. No two of the results collide.
pub(super) struct Runs {
    pub count: SizeId,
    shape: Shape,
    /// The position of each entry's place, or `i64::MAX` if the entry is not wanted.
    keys: Column,
    pub totals: Vec<Column>,
}

impl Runs {
    /// `entry` is the element function of a scatter from `space` to `shape`.
    pub fn of(
        out: &mut BlockBuilder<'_>,
        [space, shape]: [&[SizeId]; 2],
        entry: &Code,
        operator: &Code,
    ) -> Runs {
        let entries = out.generate(space, |out, index| {
            let entry = inline(out, &mut Plain, entry, index);
            let (place, fields) = entry[1..].split_at(shape.len());
            let (key, none) = (position(out, place, shape), int(out, i64::MAX));
            [&[out.select(entry[0], key, none)], fields].concat()
        });
        let count = out.count(space);
        let flat = out.generate(&[count], |out, at| {
            let index = if space.is_empty() { Vec::new() } else { index_at(out, at[0], space) };
            read(out, &entries, &index)
        });
        let sorted = out.sort(&flat);
        let mut runs = Runs { count, shape: shape.to_vec(), keys: sorted[0], totals: Vec::new() };
        let scanned = out.op(scan(0, restarting(operator), false), &[count], |out, at| {
            let (differs, is_wanted) = (runs.differs(out, at[0], -1), runs.is_wanted(out, at[0]));
            let is_dropped = unary(out, Unary::Not, is_wanted);
            [vec![out.binary(Binary::Or, differs, is_dropped)], read(out, &sorted[1..], at)]
                .concat()
        });
        runs.totals = groups(&scanned)[1][1..].to_vec();
        runs
    }

    fn is_wanted(&self, out: &mut Builder, at: Value) -> Value {
        let (key, none) = (self.keys.at(out, &[at]), int(out, i64::MAX));
        out.binary(Binary::Ne, key, none)
    }

    /// Whether the neighbour of an entry is missing, or has another place.
    fn differs(&self, out: &mut Builder, at: Value, step: i64) -> Value {
        let (other, count) = (out.offset(at, step), out.size(self.count));
        let exists = out.binary(Binary::InBounds, other, count);
        let is_same = when(out, exists, &[Type::Bool], |out| {
            let [a, b] = [at, other].map(|own| self.keys.at(out, &[own]));
            vec![out.binary(Binary::Eq, a, b)]
        });
        unary(out, Unary::Not, is_same[0])
    }

    /// Whether an entry holds the total of its place, and then that place.
    pub fn place(&self, out: &mut Builder, at: Value) -> Vec<Value> {
        let tests = [self.is_wanted(out, at), self.differs(out, at, 1)];
        let is_last = all(out, &tests);
        let place = when(out, is_last, &vec![Type::I64; self.shape.len()], |out| {
            let key = self.keys.at(out, &[at]);
            if self.shape.is_empty() { Vec::new() } else { index_at(out, key, &self.shape) }
        });
        [vec![is_last], place].concat()
    }
}

/// A scatter with an operator, as a sort, a scan and a scatter without one. The entries come first
/// among the operands, in their order, and then the default.
pub(super) fn scatter_by_sort(
    out: &mut BlockBuilder<'_>,
    op: &ArrayOp,
    target: &Scatter,
    operator: &Code,
) -> Vec<Column> {
    let (runs, defaults) = (
        Runs::of(out, [&op.space, &target.shape], &op.element, operator),
        out.columns(&target.defaults),
    );
    out.op(scatter(&target.shape, &defaults, None), &[runs.count], |out, at| {
        let place = runs.place(out, at[0]);
        let fields = when(out, place[0], &types(&defaults), |out| {
            let both = [read(out, &runs.totals, at), read(out, &defaults, &place[1..])].concat();
            inline(out, &mut Plain, operator, &both)
        });
        [place, fields].concat()
    })
}

/// A scan along one axis, as a loop that doubles the length of the prefixes (Hillis and Steele). That
/// takes a logarithm more work, but only maps, for which an element may have any size.
pub(super) fn scan_by_doubling(
    out: &mut BlockBuilder<'_>,
    op: &ArrayOp,
    own: &Scan,
) -> Vec<Column> {
    let (length, fields) = (op.space[own.kept], op.fields());
    let earlier = |out: &mut Builder, index: &[Value], by: Value| {
        let (at, length) = (
            out.binary(if own.reversed { Binary::Add } else { Binary::Sub }, index[own.kept], by),
            out.size(length),
        );
        (out.binary(Binary::InBounds, at, length), [&index[..own.kept], &[at]].concat())
    };
    let rounds = out.computed(|out| {
        let (length, bits) = (out.size(length), int(out, 64));
        let zeros = unary(out, Unary::LeadingZeros, length);
        let zeros = out.cast(zeros, Type::I64);
        out.binary(Binary::Sub, bits, zeros)
    });
    let elements = out.push(Kind::Generate { barrier: false }, &op.space, op.element.clone());
    let last = out.repeat(rounds, vec![port(&op.space, &elements)], |out, round, state| {
        out.equate(&state[0].shape, &op.space);
        let state = out.columns(&state[0].columns);
        let next = out.generate(&op.space, |out, index| {
            let (one, round) = (int(out, 1), round.at(out, &[]));
            let round = out.cast(round, Type::U32);
            let distance = out.binary(Binary::Shl, one, round);
            let ((exists, other), own_fields) =
                (earlier(out, index, distance), read(out, &state, index));
            out.if_else(exists, |out, which| match which {
                0 => {
                    let both = [read(out, &state, &other), own_fields.clone()].concat();
                    inline(out, &mut Plain, &own.operator, &both)
                }
                _ => own_fields.clone(),
            })
        });
        vec![port(&op.space, &next)]
    });
    out.equate(&last[0].shape, &op.space);
    let inclusive = out.columns(&last[0].columns);
    let before = |out: &mut Builder, index: &[Value]| {
        let one = int(out, 1);
        let (exists, other) = earlier(out, index, one);
        when(out, exists, &fields, |out| read(out, &inclusive, &other))
    };
    let totals = out.generate(op.rows(), |out, row| {
        let beyond = if own.reversed { int(out, -1) } else { out.size(length) };
        before(out, &[row, &[beyond]].concat())
    });
    [totals, inclusive.clone(), out.generate(&op.space, before)].concat()
}

/// A fold along one axis, without a seed, as the totals of a scan.
pub(super) fn fold_by_scan(out: &mut BlockBuilder<'_>, op: &ArrayOp, fold: &Fold) -> Vec<Column> {
    let scanned =
        out.push(scan(fold.kept, fold.operator.clone(), false), &op.space, op.element.clone());
    groups(&scanned)[0].to_vec()
}
