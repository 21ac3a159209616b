//! Prints a segmented reduction. Each task takes whole segments.
//!
//! Points are staged in strips that span segment boundaries, so that the elements of short segments
//! are also computed in vectors.

use accel_ir::{Def, Loop, Op, Region, Sink, Stmt};

use super::Writer;
use super::element::Function;
use super::uniformity::Variation;

const SEGMENTS: &str = include_str!("../h/segments.h");

/// A longer body gains more from vectorisation than it loses by being staged.
const MAX_DIRECT_STATEMENTS: usize = 24;

impl<'a> Writer<'a> {
    /// Whether a point reads at an offset that depends on data.
    fn gathers(&self, body: &Region) -> bool {
        let (mut uniformity, mut found) = (self.uniformity.clone(), false);
        uniformity.set(body.params[0], Variation::UnitStride);
        uniformity.analyze(&body.stmts);
        body.each_stmt(&mut |stmt, _| {
            if let Stmt::Let(value) = stmt
                && let Def { op: Op::Read(_), args, .. } = &self.code.values[*value]
            {
                found |=
                    args.iter().any(|&offset| uniformity.variation(offset) == Variation::Varying);
            }
        });
        found && uniformity.may_repeat_code()
    }

    /// Folds a short segment without staging it. Gathers do not vectorise anyway, and here their
    /// latency overlaps with the operator.
    fn fold_unstaged(&mut self, nest: &'a Loop) {
        let Region { params, stmts, yields } = &nest.body;
        let point = |this: &mut Self| {
            this.printer.bind(params[0], "at");
            this.printer.stmts(stmts);
            this.element_of(yields)
        };
        self.printer.exit = Some("goto done;");
        self.open("if (until - done - 1 < 32 * ACCUMULATORS) {");
        self.line("const u64 at = done;");
        let first = point(self);
        self.line(format_args!("acc = {first};"));
        // With fewer branches in each segment, the core predicts more of the loop exits.
        self.line("#pragma GCC unroll 4");
        self.open("for (u64 at = done + 1; at < until; ++at) {");
        let next = point(self);
        self.line(format_args!("acc = combine(env, acc, {next});"));
        self.close();
        self.line("to = done = until;");
        self.close();
        self.printer.exit = None;
    }

    pub(super) fn segments(&mut self, outer: &'a Loop) -> Option<()> {
        let (before, nest, after) = outer.body.split_at_loop()?;
        let Sink::Segment(offsets) = &nest.sink else { return None };
        let head = "u64 offset(const Env* env, u64 row)";
        let offset = Function { head, region: offsets, params: vec!["row".into()], result: "u64" };
        self.operator(&nest.operator, Some(offset));
        self.define_fold(self.tuning.strip_len(self.kernel));
        self.definitions.line(SEGMENTS);

        self.line("const u64 first = partition_start(env, task, partition), last = partition_start(env, task, partition + 1);");
        self.line("const u64 stop = offset(env, last);");
        self.line("u64 done = offset(env, first), from = done, to = done;");
        self.open("for (u64 row = first; row < last; ++row) {");
        self.line("const u64 until = offset(env, row + 1);");
        self.line("Element acc = {0};");
        self.line("u64 leaves = 0;");
        let is_direct = self.variant.is_long
            && self.gathers(&nest.body)
            && nest.body.statement_count() <= MAX_DIRECT_STATEMENTS;
        if is_direct {
            self.fold_unstaged(nest);
        } else {
            self.open("if (until <= to && until - done - 1 < 2 * ACCUMULATORS) {");
            self.line("acc = fold_sequential(env, stage, done - from, until - done);");
            self.line("done = until;");
            self.close();
        }
        self.open("for (; done < until; ++leaves) {");
        self.open("if (done == to) {");
        let limit = if is_direct { "until" } else { "stop" };
        self.line(format_args!("from = to, to = umin(from + STRIP, {limit});"));
        self.fill_stage(nest, None);
        self.close();
        self.line("if (leaves > 0) stack_push(env, stack, 1, leaves - 1, acc);");
        self.line("acc = fold_stage(env, stage, done - from, umin(until, to) - done);");
        self.line("done = umin(until, to);");
        self.close();
        self.line("if (leaves > 1) acc = stack_fold(env, stack, 1, leaves - 1, acc);");
        self.printer.bind(outer.body.params[0], "row");
        self.printer.stmts(before);
        self.close_rows(nest, after);
        Some(())
    }
}
