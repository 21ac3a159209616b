//! Folds segments. Points are staged in strips that run across them, so that short ones vectorise
//! too.

use accel_ir::{Def, Loop, Op, Region, Sink, Stmt};

use super::Writer;
use super::parts::Function;
use super::spread::Kind;

const SEGMENTS: &str = include_str!("../h/segments.h");

/// A heavier point gains more from vectors than it loses by being staged.
const MAX_DIRECT_STATEMENTS: usize = 24;

impl<'a> Writer<'a> {
    /// Whether a point reads at an offset that depends on data.
    fn gathers(&self, body: &Region) -> bool {
        let (mut spread, mut found) = (self.spread.clone(), false);
        spread.set(body.params[0], Kind::Step);
        spread.survey(&body.stmts);
        body.each_stmt(&mut |stmt, _| {
            if let Stmt::Let(value) = stmt
                && let Def { op: Op::Read(_), args, .. } = &self.code.values[*value]
            {
                found |= args.iter().any(|&offset| spread.kind(offset) == Kind::Data);
            }
        });
        found && spread.may_repeat_code()
    }

    /// Folds a short segment without a stage. Gathers do not vectorise, and this way they overlap with the
    /// operator.
    fn directly(&mut self, nest: &'a Loop) {
        let Region { params, stmts, yields } = &nest.body;
        let point = |this: &mut Self| {
            this.printer.bind(params[0], "at");
            this.printer.stmts(stmts);
            this.part_of(yields)
        };
        self.printer.exit = Some("goto done;");
        self.open("if (until - done - 1 < 32 * WAYS) {");
        self.line("const u64 at = done;");
        let first = point(self);
        self.line(format_args!("total = {first};"));
        // With fewer branches for each segment, a core foresees more of their ends.
        self.line("#pragma GCC unroll 4");
        self.open("for (u64 at = done + 1; at < until; ++at) {");
        let next = point(self);
        self.line(format_args!("total = combine(env, total, {next});"));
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
        self.folding(self.tuning.strip_of(self.kernel));
        self.definitions.line(SEGMENTS);

        self.line("const u64 first = share(env, task, slot), last = share(env, task, slot + 1);");
        self.line("const u64 stop = offset(env, last);");
        self.line("u64 done = offset(env, first), from = done, to = done;");
        self.open("for (u64 row = first; row < last; ++row) {");
        self.line("const u64 until = offset(env, row + 1);");
        self.line("Part total = {0};");
        self.line("u64 pieces = 0;");
        let is_direct = self.variant.is_long
            && self.gathers(&nest.body)
            && nest.body.statement_count() <= MAX_DIRECT_STATEMENTS;
        if is_direct {
            self.directly(nest);
        } else {
            self.open("if (until <= to && until - done - 1 < 2 * WAYS) {");
            self.line("total = fold_in_turn(env, stage, done - from, until - done);");
            self.line("done = until;");
            self.close();
        }
        self.open("for (; done < until; ++pieces) {");
        self.open("if (done == to) {");
        let limit = if is_direct { "until" } else { "stop" };
        self.line(format_args!("from = to, to = least(from + STRIP, {limit});"));
        self.fill(nest, None);
        self.close();
        self.line("if (pieces > 0) pile(env, runs, 1, pieces - 1, total);");
        self.line("total = fold_stage(env, stage, done - from, least(until, to) - done);");
        self.line("done = least(until, to);");
        self.close();
        self.line("if (pieces > 1) total = close_pile(env, runs, 1, pieces - 1, total);");
        self.printer.bind(outer.body.params[0], "row");
        self.printer.stmts(before);
        self.close_rows(nest, after);
        Some(())
    }
}
