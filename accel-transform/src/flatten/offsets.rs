//! This module emits what a ragged axis needs: the offset of each segment, the total length, which
//! the host waits for, and the segment that owns each position.
//!
//! The offsets are normally a scan of the lengths. But if each segment is a range that starts where
//! the one before it ends, as the rows of a CSR matrix do, the ranges already are the offsets. A
//! slice by such a range is then read at the position itself, with no search for its owner.

use accel_ir::build::{Column, function, partition_point};
use accel_ir::builder::Builder;
use accel_ir::{Binary, Def, Kind, Op, Scan, SizeId, SizeOp, Type, Unary, Value};

use super::Flattener;
use super::arrays::Extent;
use super::layout::{Merges, Physical, PhysicalRef};
use super::scalar::Point;
use super::variance::Levels;

/// A table names the owner of every position that is a multiple of at least 2 to this power.
const STRIDE_BITS: i64 = 6;

/// An axis that holds a segment for each position along its parent.
#[derive(Clone, Copy)]
pub(super) struct Ragged {
    pub parent: PhysicalRef,
    /// One more than there are segments, from 0 to the total. The results of a sort, which are only
    /// read, have just the start of each segment here, and may have gaps.
    pub offsets: Column,
    pub owners: Column,
    pub ranges: Option<Ranges>,
}

impl Ragged {
    /// The owner of a position among `count` segments, found without the table. Work that needs an
    /// owner only to report a failure thus searches only once it has failed.
    pub fn search(&self, out: &mut Builder, count: SizeId, position: Value) -> Value {
        let all = [out.constant(Type::I64, 0), out.size(count)];
        let next = offsets_up_to(out, self.offsets, position, all);
        out.offset(next, -1)
    }
}

/// Describes segments that are adjacent ranges.
#[derive(Clone, Copy)]
pub(super) struct Ranges {
    /// The only level that they vary with.
    pub level: Levels,
    pub start: Extent,
    /// Where the first of them starts.
    pub first: Column,
}

impl Flattener<'_> {
    /// Emits a ragged axis. `levels` has the level of each of the parent's logical axes.
    pub fn ragged(&mut self, parent: PhysicalRef, length: Extent, levels: &[Levels]) -> Physical {
        let (count, rank) = (self.layouts.get(parent).extent, self.layouts.get(parent).rank + 1);
        let (checks, entries) =
            (self.emit_pending_checks(), self.out.size_by(count, SizeOp::Add, 1));
        // An extent of segment `k`, or zero if there is no such segment.
        let of_segment = |flat: &Self, out: &mut Builder, k: Value, extent: Extent| {
            let count = out.size(count);
            let exists = out.binary(Binary::InBounds, k, count);
            out.if_else(exists, |out, which| {
                let mut point = Point::new(flat, 0);
                if which == 1 {
                    return vec![out.constant(Type::I64, 0)];
                }
                let index = point.split(out, parent, k);
                levels.iter().zip(index).for_each(|(&level, at)| point.enter(level, at));
                vec![point.extent(out, extent)]
            })[0]
        };
        let (offsets, ranges) = match (levels, self.adjacent_ranges(levels, length)) {
            (&[level], Some([end, start])) => {
                let code = function(&[], |out, _| {
                    let zero = out.constant(Type::I64, 0);
                    vec![of_segment(self, out, zero, start)]
                });
                let first = self.out.push(Kind::Generate { barrier: true }, &[], code)[0];
                let code = function(&[Type::I64], |out, k| {
                    let (before, first, zero) =
                        (out.offset(k[0], -1), first.at(out, &[]), out.constant(Type::I64, 0));
                    let end = of_segment(self, out, before, end);
                    let (offset, is_first) =
                        (out.binary(Binary::Sub, end, first), out.binary(Binary::Eq, k[0], zero));
                    vec![out.select(is_first, zero, offset)]
                });
                let offsets = self.out.push(Kind::Generate { barrier: false }, &[entries], code)[0];
                (offsets, Some(Ranges { level, start, first }))
            }
            _ => {
                let code =
                    function(&[Type::I64], |out, k| vec![of_segment(self, out, k[0], length)]);
                let scan = Scan {
                    kept: 0,
                    operator: function(&[Type::I64; 2], saturating_sum),
                    reversed: false,
                };
                (self.out.push(Kind::Scan(Box::new(scan)), &[entries], code)[2], None)
            }
        };
        let extent = self.size_after(&checks, |out| {
            let count = out.size(count);
            offsets.at(out, &[count])
        });
        let owners = self.owners(offsets, entries, extent);
        Physical {
            extent,
            rank,
            merges: Merges::Ragged(Ragged { parent, offsets, owners, ranges }),
        }
    }

    /// The segment of each of `total` positions, found by a binary search between two entries of a
    /// table. The table has no more entries than there are offsets, however long the segments are.
    fn owners(&mut self, offsets: Column, entries: SizeId, total: SizeId) -> Column {
        let stride_bits = |out: &mut Builder| {
            let [few, many] = [entries, total].map(|size| {
                let size = out.size(size);
                let zeros = out.push(Def::new(Type::U32, Op::Unary(Unary::LeadingZeros), &[size]));
                out.cast(zeros, Type::I64)
            });
            let (ratio, least) =
                (out.binary(Binary::Sub, few, many), out.constant(Type::I64, STRIDE_BITS as u64));
            let ratio = out.offset(ratio, 1);
            let bits = out.binary(Binary::Max, ratio, least);
            out.cast(bits, Type::U32)
        };
        let strides = self.out.size_by(total, SizeOp::Div, 1 << STRIDE_BITS);
        let strides = self.out.size(strides, SizeOp::Min, entries);
        let strides = self.out.size_by(strides, SizeOp::Add, 2);
        let table = self.out.op(Kind::Generate { barrier: true }, &[strides], |out, k| {
            let (bits, all) = (stride_bits(out), [out.constant(Type::I64, 0), out.size(entries)]);
            let position = out.binary(Binary::Shl, k[0], bits);
            vec![offsets_up_to(out, offsets, position, all)]
        })[0];
        let owner = function(&[Type::I64], |out, position| {
            let bits = stride_bits(out);
            let stride = out.binary(Binary::Shr, position[0], bits);
            let range = [stride, out.offset(stride, 1)].map(|k| table.at(out, &[k]));
            let next = offsets_up_to(out, offsets, position[0], range);
            vec![out.offset(next, -1)]
        });
        self.push(Kind::Generate { barrier: false }, &[total], owner)[0]
    }
}

/// The number of offsets that do not exceed a position, which must lie in `range`.
fn offsets_up_to(out: &mut Builder, offsets: Column, position: Value, range: [Value; 2]) -> Value {
    partition_point(out, range, |out, k| {
        let offset = offsets.at(out, &[k]);
        out.binary(Binary::Le, offset, position)
    })
}

/// A sum that can never wrap around to a length that fits in memory.
fn saturating_sum(out: &mut Builder, both: &[Value]) -> Vec<Value> {
    let most = out.constant(Type::I64, i64::MAX as u64);
    let room = out.binary(Binary::Sub, most, both[0]);
    let added = out.binary(Binary::Min, both[1], room);
    vec![out.binary(Binary::Add, both[0], added)]
}
