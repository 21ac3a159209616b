//! Prints software prefetches for the columns that a kernel reads at a regular stride.
//!
//! Which helper of `prefetch.h` is used depends on the schedule, and on whether the column is too
//! large for the caches.

use accel_ir::{ArrayId, Binary, Def, Op, Stmt, Value};

use super::Writer;
use super::uniformity::Variation;
use crate::strategy::Schedule;

/// The reads of one column whose offsets are cheap functions of the lane index.
struct Reads {
    array: ArrayId,
    /// The index of the column in `kernel.reads`.
    position: usize,
    bytes: usize,
    /// The offsets of the reads. Of those that differ only by a constant, just one is kept.
    offsets: Vec<Value>,
}

impl Writer<'_> {
    /// Prefetches, for later batches, each column that `stmts` read sequentially.
    pub(super) fn prefetch_reads(&mut self, stmts: &[Stmt]) {
        for reads in self.reads_in(stmts) {
            let position = reads.position;
            let exceeds_cache =
                self.variant.prefetched_reads.unbounded_shr(position as u32) % 2 == 1;
            if exceeds_cache {
                self.track(&reads);
            }
            match self.variant.schedule {
                Schedule::Points | Schedule::Fold | Schedule::Scatter | Schedule::Bins(_)
                    if exceeds_cache =>
                {
                    self.prefetch_far(&reads, 4)
                }
                // The next block may belong to another thread, so scans prefetch a shorter
                // distance.
                Schedule::Scan | Schedule::Filter
                    if exceeds_cache && self.kernel.reads.len() == 1 =>
                {
                    self.prefetch_far(&reads, 2)
                }
                // These schedules read without pause, so the hardware prefetcher keeps up.
                Schedule::Points | Schedule::Fold | Schedule::Columns(_) => {}
                Schedule::Transpose { .. } => self.prefetch_near(&reads, |batch| {
                    format!("prefetch_strided(last + {position}, {batch});")
                }),
                _ => self.prefetch_near(&reads, |batch| format!("prefetch_next_page({batch});")),
            }
        }
    }

    /// An offset at which the lanes read adjacent elements.
    fn adjacent(&self, reads: &Reads) -> Option<Value> {
        reads
            .offsets
            .iter()
            .copied()
            .find(|&at| self.uniformity.variation(at) == Variation::UnitStride)
    }

    /// Records the address at which the block starts in a column, if a scan is staging a block and
    /// reads the column at unit stride.
    fn track(&mut self, reads @ &Reads { array, position, bytes, .. }: &Reads) {
        let Some((offset, tracked_reads)) = self.adjacent(reads).zip(self.tracked_reads.as_mut())
        else {
            return;
        };
        tracked_reads.extend((!tracked_reads.contains(&position)).then_some(position));
        self.at_first_lane(array, offset, |address| {
            format!("starts[{position}] = (u64)({address}) - (at - block) * {bytes};")
        });
    }

    /// Prefetches `count` points of the thread's next block, starting at its point `first`.
    pub(super) fn prefetch_next_block(
        &mut self,
        tracked_reads: &[usize],
        first: &str,
        count: &str,
    ) {
        for &position in tracked_reads {
            let bytes = self.kernel.reads[position].ty.bytes();
            let from = format!("starts[{position}] + (next_block + {first}) * {bytes}");
            self.line(format_args!(
                "if (next_block > 0 && {first} < BLOCK) prefetch_range({from}, {count} * {bytes});"
            ));
        }
    }

    /// Prints `call` with the address and size of the batch's reads, if the variant is long and the
    /// lanes read adjacent elements.
    fn prefetch_near(&mut self, reads: &Reads, call: impl Fn(&str) -> String) {
        let Reads { array, bytes, .. } = reads;
        if let Some(offset) = self.adjacent(reads).filter(|_| self.variant.is_long) {
            self.at_first_lane(*array, offset, |at| call(&format!("{at}, count * {bytes}")));
        }
    }

    fn reads_in(&self, stmts: &[Stmt]) -> Vec<Reads> {
        let mut all = Vec::<Reads>::new();
        for stmt in stmts {
            if let Stmt::Let(value) = stmt
                && let Def { op: Op::Read(array), ref args, ty } = self.code.values[*value]
                && let [offset] = args[..]
                && matches!(
                    self.uniformity.variation(offset),
                    Variation::UnitStride | Variation::Derived
                )
                && let Some(position) =
                    self.kernel.reads.iter().position(|read| read.array == array)
            {
                match all.iter_mut().find(|known| known.array == array) {
                    Some(Reads { offsets, .. }) => {
                        let is_new = offsets.iter().all(|&at| self.base(at) != self.base(offset));
                        offsets.extend(is_new.then_some(offset));
                    }
                    None => all.push(Reads {
                        array,
                        position,
                        bytes: ty.bytes(),
                        offsets: vec![offset],
                    }),
                }
            }
        }
        all
    }

    /// An offset without the constant that is added to it.
    fn base(&self, offset: Value) -> Value {
        let Def { op, args, .. } = &self.code.values[offset];
        match (op, &args[..]) {
            (Op::Binary(Binary::Add | Binary::Sub), &[base, shift])
                if matches!(self.code.values[shift].op, Op::Const(_)) =>
            {
                self.base(base)
            }
            _ => offset,
        }
    }

    /// Prefetches ahead of the highest address only, since a stencil's other reads hit the cache.
    fn prefetch_far(&mut self, Reads { array, bytes, offsets, .. }: &Reads, pages: u64) {
        self.open("{");
        self.line(format_args!("u64 front = 0, stride = {bytes};"));
        if self.uniformity.variation(offsets[0]) == Variation::Derived {
            self.at_lane(1, *array, offsets[0], |at| format!("stride = (u64)({at});"));
            self.at_first_lane(*array, offsets[0], |at| format!("stride -= (u64)({at});"));
        }
        for &offset in offsets {
            self.at_first_lane(*array, offset, |at| format!("front = umax(front, (u64)({at}));"));
        }
        self.line(format_args!("prefetch_far(front, stride, count, {pages});"));
        self.close();
    }
}
