//! Rows that a team of threads holds in registers.
//!
//! Each loop over the row is unrolled over all the points of a lane, into one region. So what a later
//! loop reads or computes again is simply shared with the earlier one.

use accel_ir::builder::{Builder, Copier, Runs};
use accel_ir::{Binary, Loop, Type, Value};

use super::index::Start;
use super::{Run, ThreadGroup, Tiler};

impl Tiler<'_> {
    /// The outer loop.
    pub(super) fn teams(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
    ) -> Vec<Value> {
        let params = self.open(out, extents, &[self.tiling.index]);
        self.lane = Some(params[1]);
        let row = self.indices(out, params[0], Run::adjacent(1), extents);
        from.region(out, self, &nest.body, &row[0]);
        let body = out.close(Vec::new());
        out.nest(Loop { body, ..Loop::default() })
    }

    /// A loop over the row.
    pub(super) fn held(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        ThreadGroup { lanes, iterations, sure, width, is_ordered }: ThreadGroup,
    ) -> Vec<Value> {
        let (ty, lane) = (self.tiling.index, self.lane.expect("the outer loop is open"));
        let (spacing, stride) =
            if is_ordered { (iterations * width, width) } else { (width, lanes * width) };
        let (spacing, length) = (out.constant(ty, spacing.into()), out.cast(extents[0], ty));
        let (base, last) =
            (out.binary(Binary::Mul, lane, spacing), out.offset(length, -i64::from(width)));
        let start = |slack: u32| {
            Some(Start { multiple: width.into(), range: Some((extents[0], 0, slack.into())) })
        };

        let mut total = Vec::new();
        for round in 0..iterations {
            let position = out.offset(base, (round * stride).into());
            let is_live = out.binary(Binary::Le, position, last);
            let first = if round < sure {
                let base = self.widen(out, base, start((sure - 1) * stride + width));
                out.offset(base, (round * stride).into())
            } else {
                let position = out.binary(Binary::Min, position, last);
                self.widen(out, position, start(width))
            };
            let steps: Vec<Value> = (0..width).map(|step| out.offset(first, step.into())).collect();
            let points =
                steps.iter().map(|&at| from.region(out, self, &nest.body, &[at])).collect();
            let run = self.tree(out, from, nest, points);
            let is_live = if round < sure { out.constant(Type::Bool, 1) } else { is_live };
            total = match round {
                0 => run,
                _ => out.choose(is_live, |out, which| match which {
                    0 => from.region(out, self, &nest.operator, &[&total[..], &run].concat()),
                    _ => total.clone(),
                }),
            };
        }
        if total.is_empty() {
            return total;
        }
        out.open(Runs::AtMostOnce, &[]);
        let body = out.close(total);
        let operator = from.whole(out, self, &nest.operator, |_, _, _| {});
        out.nest(Loop { body, operator, ..Loop::default() })
    }
}
