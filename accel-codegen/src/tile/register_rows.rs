//! Tiles kernels in which a [`ThreadGroup`] holds each row in registers, as a fused softmax does.
//!
//! Every loop over the row is unrolled over all the points of one thread, into a single region. CSE
//! then shares whatever a later loop reads or computes again with the earlier loop, so the row is
//! loaded once. Of a row that is too long for that, only the head is unrolled.

use accel_ir::builder::{Builder, Copier, Runs};
use accel_ir::{Binary, Loop, Type, Value};

use super::index::Start;
use super::{Run, ThreadGroup, Tiler};

impl Tiler<'_> {
    /// Tiles the outer loop, whose body takes a row and the thread's number in its group.
    pub(super) fn group_outer_loop(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
    ) -> Vec<Value> {
        let params = self.open(out, extents, &[self.tiling.index]);
        self.thread = Some(params[1]);
        let row = self.indices(out, params[0], Run::adjacent(1), extents);
        from.region(out, self, &nest.body, &row[0]);
        let body = out.close(Vec::new());
        out.nest(Loop { body, ..Loop::default() })
    }

    /// Unrolls a loop over the row. A fold leaves a stub loop that yields this thread's partial
    /// result.
    pub(super) fn group_inner_loop(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        ThreadGroup { threads, iterations, full_iterations, width, is_ordered }: ThreadGroup,
    ) -> Vec<Value> {
        let (ty, thread) = (self.tiling.index, self.thread.expect("the outer loop is open"));
        let (spacing, stride) =
            if is_ordered { (iterations * width, width) } else { (width, threads * width) };
        let (spacing, length) = (out.constant(ty, spacing.into()), out.cast(extents[0], ty));
        let (base, last) =
            (out.binary(Binary::Mul, thread, spacing), out.offset(length, -i64::from(width)));
        let start = |slack: u32| {
            Some(Start { multiple: width.into(), range: Some((extents[0], 0, slack.into())) })
        };

        let mut accumulator = Vec::new();
        for iteration in 0..iterations {
            let position = out.offset(base, (iteration * stride).into());
            let is_live = out.binary(Binary::Le, position, last);
            let first = if iteration < full_iterations {
                let base = self.widen(out, base, start((full_iterations - 1) * stride + width));
                out.offset(base, (iteration * stride).into())
            } else {
                let position = out.binary(Binary::Min, position, last);
                self.widen(out, position, start(width))
            };
            let steps: Vec<Value> = (0..width).map(|step| out.offset(first, step.into())).collect();
            let points =
                steps.iter().map(|&at| from.region(out, self, &nest.body, &[at])).collect();
            let run = self.tree(out, from, nest, points);
            let is_live =
                if iteration < full_iterations { out.constant(Type::Bool, 1) } else { is_live };
            accumulator = match iteration {
                0 => run,
                _ => out.if_else(is_live, |out, which| match which {
                    0 => from.region(out, self, &nest.operator, &[&accumulator[..], &run].concat()),
                    _ => accumulator.clone(),
                }),
            };
        }
        self.stub(out, from, nest, accumulator)
    }

    /// Unrolls a loop over the `held` points that a thread has of the row's head, and leaves a loop
    /// with the tile `rest` for the other points. The operator must commute.
    pub(super) fn long_inner_loop(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        held: u32,
        rest: Run,
    ) -> Vec<Value> {
        let first = self.widen(out, self.thread.expect("the outer loop is open"), None);
        let point = |k: usize| {
            let at = out.offset(first, (k * rest.stride) as i64);
            from.region(out, self, &nest.body, &[at])
        };
        let points = (0..held as usize).map(point).collect();
        let own = self.tree(out, from, nest, points);
        let tail = self.run(out, from, nest, extents, rest);
        let head = self.stub(out, from, nest, own);
        from.region(out, self, &nest.operator, &[head, tail].concat())
    }

    /// The loop that stands for the fold of every thread's `accumulator`.
    fn stub(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        accumulator: Vec<Value>,
    ) -> Vec<Value> {
        if accumulator.is_empty() {
            return accumulator;
        }
        out.open(Runs::AtMostOnce, &[]);
        let body = out.close(accumulator);
        let operator = from.whole(out, self, &nest.operator, |_, _, _| {});
        out.nest(Loop { body, operator, ..Loop::default() })
    }
}
