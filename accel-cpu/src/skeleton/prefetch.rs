//! Asks early for memory that later pieces will read.

use accel_ir::{ArrayId, Binary, Def, Op, Stmt, Value};

use super::Writer;
use super::spread::Kind;
use crate::strategy::Schedule;

/// The reads of one column whose offsets follow from the lane's number.
struct Reads {
    array: ArrayId,
    /// Of the column, among those that the pass reads.
    position: usize,
    bytes: usize,
    /// No two differ by a constant.
    offsets: Vec<Value>,
}

impl Writer<'_> {
    /// Asks for what later pieces will read of each column that some statements read in order.
    pub(super) fn look_ahead(&mut self, stmts: &[Stmt]) {
        for reads in self.reads_in(stmts) {
            let position = reads.position;
            let is_far = self.variant.far_reads.unbounded_shr(position as u32) % 2 == 1;
            if is_far {
                self.follow(&reads);
            }
            match self.variant.schedule {
                Schedule::Points | Schedule::Fold | Schedule::Scatter | Schedule::Bins(_)
                    if is_far =>
                {
                    self.look_far(&reads, 4)
                }
                // The next block may be another thread's, so these keep closer.
                Schedule::Scan | Schedule::Filter if is_far && self.kernel.reads.len() == 1 => {
                    self.look_far(&reads, 2)
                }
                // These read without pause, and a core follows them by itself.
                Schedule::Points | Schedule::Fold | Schedule::Columns(_) => {}
                Schedule::Transpose { .. } => self
                    .look_near(&reads, |piece| format!("look_across(last + {position}, {piece});")),
                _ => self.look_near(&reads, |piece| format!("look_ahead({piece});")),
            }
        }
    }

    /// An offset at which the lanes read adjacent elements.
    fn adjacent(&self, reads: &Reads) -> Option<Value> {
        reads.offsets.iter().copied().find(|&at| self.spread.kind(at) == Kind::Step)
    }

    /// Notes where a block starts in a column, if one is being staged and reads adjacent elements.
    fn follow(&mut self, reads @ &Reads { array, position, bytes, .. }: &Reads) {
        let Some((offset, followed)) = self.adjacent(reads).zip(self.followed.as_mut()) else {
            return;
        };
        followed.extend((!followed.contains(&position)).then_some(position));
        self.at_first_lane(array, offset, |address| {
            format!("starts[{position}] = (u64)({address}) - (at - block) * {bytes};")
        });
    }

    /// Asks for `count` points of the thread's next block, beginning with its point `first`.
    pub(super) fn look_to_next_block(&mut self, followed: &[usize], first: &str, count: &str) {
        for &position in followed {
            let bytes = self.kernel.reads[position].ty.bytes();
            let from = format!("starts[{position}] + (leap + {first}) * {bytes}");
            self.line(format_args!(
                "if (leap > 0 && {first} < BLOCK) look_at({from}, {count} * {bytes});"
            ));
        }
    }

    /// Prints a `call` on the address and the bytes of a piece, if the lanes of a long line read
    /// adjacent elements.
    fn look_near(&mut self, reads: &Reads, call: impl Fn(&str) -> String) {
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
                && matches!(self.spread.kind(offset), Kind::Step | Kind::Derived)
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

    /// Only the foremost read of a stencil meets new memory.
    fn look_far(&mut self, Reads { array, bytes, offsets, .. }: &Reads, pages: u64) {
        self.open("{");
        self.line(format_args!("u64 front = 0, stride = {bytes};"));
        if self.spread.kind(offsets[0]) == Kind::Derived {
            self.at_lane(1, *array, offsets[0], |at| format!("stride = (u64)({at});"));
            self.at_first_lane(*array, offsets[0], |at| format!("stride -= (u64)({at});"));
        }
        for &offset in offsets {
            self.at_first_lane(*array, offset, |at| format!("front = most(front, (u64)({at}));"));
        }
        self.line(format_args!("look_far(front, stride, count, {pages});"));
        self.close();
    }
}
