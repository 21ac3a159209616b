//! Asks early for memory that later pieces will read.

use accel_core::ir::{Def, Op, Stmt};

use super::Writer;
use super::spread::Kind;
use super::walk::Pace;
use crate::strategy::Schedule;

/// How far ahead a pass looks if it stages strips.
const AHEAD_BYTES: u64 = 4 << 10;

impl Writer<'_> {
    /// Asks for what later pieces will read of each column that some statements read in order.
    pub(super) fn look_ahead(&mut self, stmts: &[Stmt]) {
        let (mut seen, is_long) = (Vec::new(), self.class.is_long);
        for stmt in stmts.iter().filter(|_| is_long) {
            if let Stmt::Let(value) = stmt
                && let Def { op: Op::Read(array), args, ty } = &self.code.values[*value]
                && let [offset] = args[..]
                && self.spread.kind(offset) == Kind::Step
                && !seen.contains(array)
                && let Some(k) = self.pass.reads.iter().position(|read| read.array == *array)
                && let Some((function, last)) = self.prefetcher(k)
            {
                seen.push(*array);
                self.at_first_lane(*array, offset, |address| {
                    format!("{function}({address}, count * {}, {last});", ty.bytes())
                });
            }
        }
    }

    /// The function that asks for more of read `k`, if any should, and its last argument.
    fn prefetcher(&self, k: usize) -> Option<(&'static str, String)> {
        match self.class.schedule {
            Schedule::Turn { .. } => Some(("look_across", format!("last + {k}"))),
            // These read without pause, which a core's own prefetching follows better.
            Schedule::Points | Schedule::Fold | Schedule::Columns(_) => {
                let is_wanted = self.class.next_band.unbounded_shr(k as u32) % 2 == 1;
                (is_wanted && self.pace == Pace::Group)
                    .then(|| ("look_ahead", self.tuning.band_bytes.to_string()))
            }
            _ => Some(("look_ahead", AHEAD_BYTES.to_string())),
        }
    }
}
