//! Folds adjacent rows side by side, one in each lane. A lane folds a span of steps in turn, and
//! the spans as a tree.

use accel_ir::text::commas;
use accel_ir::{Loop, Region, Stmt, struct_bytes};

use super::Writer;
use super::fold::PILE;
use super::lanes::Sequel;
use super::walk::Groups;

impl<'a> Writer<'a> {
    pub(super) fn columns(&mut self, outer: &'a Loop) -> Option<()> {
        let (before, nest, after) = outer.body.split_at_loop()?;
        let rest = &outer.body.stmts[before.len()..];
        self.pieces(&outer.body, None, ["first_row", "end_row"], Groups::None, &|this, _| {
            let later = this.inputs(rest, &[]);
            this.lanes(before, Sequel { later: &later, ..Sequel::default() });
            this.side_by_side(nest, after);
        });
        // A pile for each lane.
        let levels = if self.variant.is_narrow { 32 } else { 64 } - self.tuning.span.ilog2();
        self.scratch_bytes =
            self.lanes_at_once() * u64::from(levels) * struct_bytes(&self.kernel.element) as u64;
        Some(())
    }

    fn side_by_side(&mut self, nest: &'a Loop, after: &'a [Stmt]) {
        self.operator(&nest.operator, None);
        self.define("SPAN", self.tuning.span);
        self.definitions.line(PILE);
        let totals =
            Vec::from_iter(self.kernel.element.iter().map(|&ty| self.array("total", ty) + "[l]"));
        let total = format!("(Part){{{}}}", commas(&totals));
        let put = |this: &mut Self, part: &str| {
            this.line(format_args!("const Part next = {part};"));
            totals
                .iter()
                .enumerate()
                .for_each(|(k, place)| this.line(format_args!("{place} = next.field{k};")));
        };
        let each_lane = |this: &mut Self, condition: &str, part: &str| {
            this.open(format_args!("for (u64 l = 0; {condition} && l < count; ++l) {{"));
            put(this, part);
            this.close();
        };
        self.line("Part* const runs = task->scratch;");
        self.line("Part* const partials = (Part*)task->shared + (at - task->origin) * slots;");
        self.line("const u64 pieces = phase == FINISH ? slots : (end - begin + SPAN - 1) / SPAN;");
        each_lane(self, "pieces == 0", "{0}");
        self.open("for (u64 piece = 0; piece < pieces; ++piece) {");
        self.line(format_args!(
            "for (u64 l = 0; piece > 0 && l < count; ++l) pile(env, runs + l, LANES, piece - 1, {total});"
        ));
        each_lane(self, "phase == FINISH", "partials[l * slots + piece]");
        self.line("if (phase == FINISH) continue;");
        self.line("const u64 from = begin + piece * SPAN, to = least(from + SPAN, end);");
        self.line("u64 step = from;");
        let tile = nest.tile.as_ref().map(|tile| (&tile.body, tile.width));
        for (Region { params, stmts, yields }, width) in tile.into_iter().chain([(&nest.body, 1)]) {
            self.open(format_args!("for (; step + {width} <= to; step += {width}) {{"));
            self.printer.bind(params[0], "step");
            let ending = |this: &mut Self| {
                let part = this.part_of(yields);
                put(this, &format!("step == from ? {part} : combine(env, {total}, {part})"));
            };
            self.lanes(stmts, Sequel { later: &[], used: yields, ending: Some(&ending) });
            self.close();
        }
        self.close();
        each_lane(
            self,
            "pieces > 1",
            &format!("close_pile(env, runs + l, LANES, pieces - 1, {total})"),
        );
        self.open("if (phase == PART) {");
        self.line(format_args!(
            "for (u64 l = 0; l < count; ++l) partials[l * slots + slot] = {total};"
        ));
        self.reopen("} else {");
        nest.results.iter().zip(&totals).for_each(|(&result, place)| self.settle(result, place));
        self.lanes(after, Sequel::default());
        self.close();
    }
}
