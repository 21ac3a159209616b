//! Folds a stage's elements across threads, and gives every thread the result (an all-reduce).
//!
//! Each thread folds its own points in a tree. Lanes then combine by a butterfly of shuffles, warps
//! through shared memory, and the blocks of a spread grid through global memory. Operands stay in
//! order, and every thread applies the same operations, so all get the same bits. Points outside
//! the domain are replaced by the operator's identity if that is known, and are otherwise flagged.

use accel_ir::builder::{Builder, Copier};
use accel_ir::{ArrayId, Binary, Def, Level, Op, Region, Type, Value};
use accel_opt::analysis::{commutes, fieldwise};

use super::buffers::Buffer;
use super::threads::mul_add;
use super::unroll::{Source, Unroller};
use super::{Cut, Lowering, Memory, Point, WARP, store_at, uint, when};

/// The fold of some points.
#[derive(Clone)]
pub(super) struct Partial {
    pub fields: Vec<Value>,
    /// Whether any of the points is in the domain, as a `bool` or as a `u32` of 0 or 1. The fields
    /// mean nothing otherwise.
    pub is_live: Value,
}

/// The all-reduce of one stage, or its [scan](super::scan).
pub(super) struct Reduction<'r, 'a, 'l, 'c, S> {
    pub unroller: &'r mut Unroller<'a, 'l, S>,
    /// The thread's rows, each with the copy of the stage's code that has reached its fold.
    pub rows: &'r mut [(Point, Copier<'c>)],
    pub operator: &'r Region,
    /// The number of the iteration.
    pub counter: Value,
}

impl<S: Source> Reduction<'_, '_, '_, '_, S> {
    /// Returns the total of each row, given the elements of the thread's points along `places`.
    pub fn all_reduce(
        &mut self,
        out: &mut Builder,
        places: &[Option<usize>],
        points: Vec<Vec<Partial>>,
    ) -> Vec<Vec<Value>> {
        let (tiles, bits) = (&self.unroller.lowering.schedule.tiles, self.thread_bits(places));
        let is_spread = places.iter().flatten().any(|&place| tiles[place].cut == Cut::Spread);
        let mut totals = Vec::new();
        for (row, points) in points.into_iter().enumerate() {
            let own = self.tree(out, row, points);
            totals.push(self.across_lanes(out, row, own, bits % WARP));
        }
        if bits >= WARP {
            totals = self.across_warps(out, totals, bits);
        }
        if is_spread {
            totals = vec![self.across_blocks(out, &totals[0])];
        }
        totals.into_iter().map(|total| total.fields).collect()
    }

    /// Replaces the fields by identities where a partial result is not live, if the operator has
    /// any.
    pub fn padded(&self, out: &mut Builder, partial: Partial) -> Partial {
        let ops = fieldwise(self.operator, self.rows[0].1.source()).unwrap_or_default();
        let types = out.types(&partial.fields);
        let identity = |k: usize| ops.get(k)?.identity(types[k]);
        let Some(identities) = (0..types.len()).map(identity).collect::<Option<Vec<_>>>() else {
            return partial;
        };
        if out.as_const(partial.is_live) == Some(1) {
            return partial;
        }
        let pad = |k: usize| {
            let identity = out.constant(types[k], identities[k]);
            out.select(partial.is_live, partial.fields[k], identity)
        };
        Partial {
            fields: (0..types.len()).map(pad).collect(),
            is_live: out.constant(Type::Bool, 1),
        }
    }

    pub fn combine(
        &mut self,
        out: &mut Builder,
        row: usize,
        first: &Partial,
        second: &Partial,
    ) -> Partial {
        // These flags are integers because CUDA 13.0's assembler merges the AND and the OR of two
        // predicates into one instruction, and gets the OR wrong when it recomputes that later.
        let [a, b] = [first, second].map(|one| out.cast(one.is_live, Type::U32));
        let (both, zero) = (out.binary(Binary::And, a, b), uint(out, 0));
        let [are_both, is_first] = [both, a].map(|flag| out.binary(Binary::Ne, flag, zero));
        let pairs = first.fields.iter().zip(&second.fields);
        let either = Vec::from_iter(pairs.map(|(&a, &b)| out.select(is_first, a, b)));
        let (point, from) = &mut self.rows[row];
        self.unroller.point = *point;
        let fields = out.if_else(are_both, |out, which| match which {
            0 => from.region(
                out,
                self.unroller,
                self.operator,
                &[&first.fields[..], &second.fields].concat(),
            ),
            _ => either.clone(),
        });
        Partial { fields, is_live: out.binary(Binary::Or, a, b) }
    }

    /// Folds partial results in a balanced tree.
    pub fn tree(&mut self, out: &mut Builder, row: usize, partials: Vec<Partial>) -> Partial {
        let mut level = Vec::from_iter(partials.into_iter().map(|one| self.padded(out, one)));
        while level.len() > 1 {
            let pair = |pair: &[Partial]| match pair {
                [first, second] => self.combine(out, row, first, second),
                _ => pair[0].clone(),
            };
            level = level.chunks(2).map(pair).collect();
        }
        level.remove(0)
    }

    /// The bits of a thread's number that tell apart the threads along some axes.
    pub fn thread_bits(&self, places: &[Option<usize>]) -> u32 {
        let Lowering { schedule, threads, .. } = &*self.unroller.lowering;
        let field =
            |&place: &usize| (schedule.tiles[place].threads - 1) << threads.axes[place].shift;
        places.iter().flatten().map(field).sum()
    }

    pub fn commutes(&self) -> bool {
        commutes(self.operator, self.rows[0].1.source())
    }

    /// What the lane whose number differs from this one's in `bit` has in place of `own`.
    pub fn of_other_lane(&self, out: &mut Builder, own: &Partial, bit: u32) -> Partial {
        let bit = uint(out, bit);
        let lane = out.binary(Binary::Xor, self.unroller.lowering.threads.thread, bit);
        own.map(out, |out, _, value| {
            out.push(Def::new(out.values()[value].ty, Op::Shuffle, &[value, lane]))
        })
    }

    /// Folds over the lanes whose numbers differ only in `bits`.
    fn across_lanes(
        &mut self,
        out: &mut Builder,
        row: usize,
        mut own: Partial,
        bits: u32,
    ) -> Partial {
        let (thread, is_ordered) = (self.unroller.lowering.threads.thread, !self.commutes());
        for bit in (0..WARP.ilog2()).map(|k| 1 << k).filter(|bit| bits & bit != 0) {
            let other = self.of_other_lane(out, &own, bit);
            let [bit, zero] = [bit, 0].map(|number| uint(out, number));
            let masked = out.binary(Binary::And, thread, bit);
            let is_first = if is_ordered {
                out.binary(Binary::Eq, masked, zero)
            } else {
                out.constant(Type::Bool, 1)
            };
            let [first, second] =
                [[&own, &other], [&other, &own]].map(|[a, b]| choose(out, is_first, a, b));
            own = self.combine(out, row, &first, &second);
        }
        own
    }

    /// Stores each row's total in shared memory, and returns the arrays that hold its parts.
    pub fn share_among_warps(
        &mut self,
        out: &mut Builder,
        totals: &[Partial],
    ) -> Vec<Vec<ArrayId>> {
        let lowering = &mut *self.unroller.lowering;
        let (thread, threads) = (lowering.threads.thread, lowering.schedule.threads());
        let mut names = vec![Vec::new(); totals.len()];
        for (total, names) in totals.iter().zip(&mut names) {
            total.map(out, |out, _, value| {
                let pointer =
                    lowering.buffers.reserve(Memory::Shared, out.values()[value].ty, threads);
                let buffer = Buffer { pointer, level: Some(Level::Block), is_double: false };
                store_at(out, *names.push_mut(lowering.buffers.version(buffer, 0)), thread, value);
                value
            });
        }
        names
    }

    /// Reads from the arrays `names` what each warp has in place of `own`, of the threads whose
    /// numbers differ only in `bits`. Each comes with those bits of its first thread.
    pub fn of_warps(
        &self,
        out: &mut Builder,
        own: &Partial,
        names: &[ArrayId],
        bits: u32,
    ) -> Vec<(u32, Partial)> {
        let Lowering { schedule, threads, .. } = &*self.unroller.lowering;
        let others = uint(out, !bits);
        let first = out.binary(Binary::And, threads.thread, others);
        let of_warp = |warp: u32| {
            let at = out.offset(first, warp.into());
            let read = |out: &mut Builder, k: usize, value: Value| {
                out.push(Def::new(out.values()[value].ty, Op::Read(names[k]), &[at]))
            };
            (warp, own.map(out, read))
        };
        let warps = (0..schedule.threads()).step_by(WARP as usize);
        warps.filter(|warp| warp & !bits == 0).map(of_warp).collect()
    }

    /// Folds over the warps of the threads whose numbers differ only in `bits`.
    fn across_warps(&mut self, out: &mut Builder, totals: Vec<Partial>, bits: u32) -> Vec<Partial> {
        let names = self.share_among_warps(out, &totals);
        let total = |(row, own): (usize, &Partial)| {
            let warps = self.of_warps(out, own, &names[row], bits);
            self.tree(out, row, warps.into_iter().map(|(_, partial)| partial).collect())
        };
        totals.iter().enumerate().map(total).collect()
    }

    /// Folds the totals of all blocks. Each lane of each warp takes some adjacent blocks.
    fn across_blocks(&mut self, out: &mut Builder, own: &Partial) -> Partial {
        let lowering = &mut *self.unroller.lowering;
        let most_blocks = lowering.schedule.sharing_blocks();
        let (thread, block, blocks) =
            (lowering.threads.thread, lowering.threads.block, lowering.threads.blocks);
        let per_lane = most_blocks.div_ceil(WARP);
        let [zero, one, lanes, count] = [0, 1, WARP - 1, per_lane].map(|number| uint(out, number));
        let iteration = out.cast(self.counter, Type::U32);
        let half = out.binary(Binary::And, iteration, one);
        let name = |ty: Type| {
            let pointer = lowering.buffers.reserve(Memory::Exchange, ty, 2 * most_blocks);
            lowering
                .buffers
                .version(Buffer { pointer, level: Some(Level::Grid), is_double: true }, 0)
        };
        let types = out.types(&own.fields);
        let names = Vec::from_iter(types.iter().copied().map(name));
        let (is_first, at) =
            (out.binary(Binary::Eq, thread, zero), mul_add(out, half, blocks, block));
        when(out, is_first, |out| {
            names
                .iter()
                .zip(&own.fields)
                .for_each(|(&name, &field)| store_at(out, name, at, field));
        });
        let lane = out.binary(Binary::And, thread, lanes);
        let (first, last) = (out.binary(Binary::Mul, lane, count), out.offset(blocks, -1));
        let of_block = |step: u32| {
            let other = out.offset(first, step.into());
            let valid = out.binary(Binary::Min, other, last);
            let at = mul_add(out, half, blocks, valid);
            let read = |(&name, &ty)| out.push(Def::new(ty, Op::Read(name), &[at]));
            let fields = names.iter().zip(&types).map(read).collect();
            Partial { fields, is_live: out.binary(Binary::Le, other, last) }
        };
        let partials = (0..per_lane).map(of_block).collect();
        let total = self.tree(out, 0, partials);
        self.across_lanes(out, 0, total, WARP - 1)
    }
}

impl Partial {
    /// Applies `pass` to each field with its number, and then to the flag unless that is a
    /// constant.
    fn map(
        &self,
        out: &mut Builder,
        mut pass: impl FnMut(&mut Builder, usize, Value) -> Value,
    ) -> Partial {
        let fields =
            Vec::from_iter(self.fields.iter().enumerate().map(|(k, &field)| pass(out, k, field)));
        let is_constant = out.as_const(self.is_live).is_some();
        let is_live =
            if is_constant { self.is_live } else { pass(out, fields.len(), self.is_live) };
        Partial { fields, is_live }
    }
}

/// `a` if `test` holds, and otherwise `b`.
pub(super) fn choose(out: &mut Builder, test: Value, a: &Partial, b: &Partial) -> Partial {
    let fields = a.fields.iter().zip(&b.fields).map(|(&a, &b)| out.select(test, a, b)).collect();
    Partial { fields, is_live: out.select(test, a.is_live, b.is_live) }
}
