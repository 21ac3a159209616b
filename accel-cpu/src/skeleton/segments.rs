//! Folds segments. Points are staged in strips that run across them, so that short ones vectorise
//! too.

use accel_core::ir::{Loop, Sink};

use super::Writer;
use super::parts::Function;

const SEGMENTS: &str = include_str!("../h/segments.h");

impl<'a> Writer<'a> {
    pub(super) fn segments(&mut self, outer: &'a Loop) -> Option<()> {
        let (before, nest, after) = outer.body.split_at_loop()?;
        let Sink::Segment(offsets) = &nest.sink else { return None };
        let head = "u64 offset(const Env* env, u64 row)";
        let offset = Function { head, region: offsets, params: vec!["row".into()], result: "u64" };
        self.operator(&nest.operator, Some(offset));
        self.folding();
        self.definitions.line(SEGMENTS);

        self.line("const u64 first = share(env, task, slot), last = share(env, task, slot + 1);");
        self.line("const u64 stop = offset(env, last);");
        self.line("u64 done = offset(env, first), from = done, to = done;");
        self.open("for (u64 row = first; row < last; ++row) {");
        self.line("const u64 until = offset(env, row + 1);");
        self.line("Part total = {0};");
        self.line("u64 pieces = 0;");
        self.open("if (until <= to && until - done - 1 < 2 * WAYS) {");
        self.line("total = fold_in_turn(env, stage, done - from, until - done);");
        self.line("done = until;");
        self.close();
        self.open("for (; done < until; ++pieces) {");
        self.open("if (done == to) {");
        self.line("from = to, to = least(from + STRIP, stop);");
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
