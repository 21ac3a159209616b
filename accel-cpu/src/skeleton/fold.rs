//! Folds each row piece by piece, and the pieces as a tree. A piece is one strip, or several that
//! are laid onto each other if the operator commutes.

use accel_ir::text::commas;
use accel_ir::{Loop, Stmt};
use accel_opt::analysis::fieldwise;

use super::Writer;
use super::walk::{Groups, Pace};
use crate::strategy::identities_of;

pub(super) const PILE: &str = include_str!("../h/pile.h");
const FOLD: &str = include_str!("../h/fold.h");

impl<'a> Writer<'a> {
    /// Opens the loop over the rows, and prints what stands before the inner loop. Gives that loop,
    /// and what follows it.
    pub(super) fn open_rows(&mut self, outer: &'a Loop) -> Option<(&'a Loop, &'a [Stmt])> {
        let (before, nest, after) = outer.body.split_at_loop()?;
        self.open("for (u64 row = first_row; row < end_row; ++row) {");
        self.printer.bind(outer.body.params[0], "row");
        self.printer.stmts(before);
        Some((nest, after))
    }

    /// Finishes a row, whose fold is in `total`.
    pub(super) fn close_rows(&mut self, nest: &Loop, after: &[Stmt]) {
        self.unpack(&nest.results, "total");
        self.printer.stmts(after);
        self.close();
    }

    /// Defines `fold_stage` and the pile, and declares `stage` and `runs`.
    pub(super) fn folding(&mut self, strip: u64) {
        let commutes = self.kernel.layout().commutes;
        // Two vectors of the narrowest field.
        let narrowest = self.kernel.element.iter().map(|ty| ty.bytes()).min().unwrap_or(4);
        let ways = if commutes { 64 / narrowest as u64 } else { 16 }.min(strip / 2).max(2);
        self.define("STRIP", strip);
        self.define("WAYS", ways);
        self.define("COMMUTES", commutes);
        self.stage("Stage", "", if commutes { strip } else { 2 * strip + 64 }, &[]);
        self.stage("Ways", "_way", ways, &[]);
        [PILE, FOLD].iter().for_each(|header| self.definitions.line(header));
        self.line("Stage stage[1];");
        self.line(format_args!("Part runs[{}];", if self.variant.is_narrow { 32 } else { 64 }));
    }

    /// Stages the points from `from` to `to`. If `onto` holds, they are combined with what is
    /// there.
    pub(super) fn fill(&mut self, nest: &'a Loop, onto: Option<&str>) {
        // Margins leave a few points over in each line, which a last group takes along.
        let groups = if nest.tile.is_some() { Groups::Any } else { Groups::None };
        self.walk(nest, ["from", "to"], groups, &|this, yields| {
            let part = this.part_of(yields);
            this.line("const u64 k = at - from + l;");
            match onto {
                Some(test) => this
                    .update("k", &format!("{test} ? combine(env, get(stage, k), {part}) : {part}")),
                None => this.line(format_args!("put(stage, k, {part});")),
            }
        });
    }

    /// Gives a place of the stage its `next` part, unless the lane's point is being done again.
    fn update(&mut self, place: &str, next: &str) {
        if self.pace != Pace::Group {
            return self.line(format_args!("put(stage, {place}, {next});"));
        }
        self.line(format_args!("const Part old = get(stage, {place}), next = {next};"));
        let field = |k| format!("(u32)l < skip ? old.field{k} : next.field{k}");
        let fields = commas((0..self.kernel.element.len()).map(field));
        self.line(format_args!("put(stage, {place}, (Part){{{fields}}});"));
    }

    /// What the totals of the lanes start as, if a stencil's fold can have those. Its lines leave some
    /// lanes idle, so each field needs an identity. Where results are streamed, their address
    /// decides which lane takes a point, and would change how floats are grouped.
    fn idle_total(&self, nest: &Loop, strip: u64) -> Option<String> {
        let inside = &nest.tile.as_ref()?.body;
        let suits = !self.variant.streams
            && strip >= self.tuning.lanes
            && self.groups(inside, Groups::Any) == Groups::Any;
        let ops = fieldwise(&nest.operator, &self.code.values).filter(|_| suits)?;
        Some(format!("(Part){}", self.constant_part(&identities_of(&ops, &self.kernel.element)?)))
    }

    pub(super) fn fold(&mut self, outer: &'a Loop) -> Option<()> {
        let (nest, after) = self.open_rows(outer)?;
        self.operator(&nest.operator, None);
        let strip = self.tuning.totals_of(self.kernel, self.variant);
        self.folding(strip);
        self.define("PIECE", self.tuning.piece_of(self.kernel, self.variant));
        self.line("Part* const partials = (Part*)task->shared + (row - task->origin) * slots;");
        self.line("Part total = {0};");
        self.line(
            "const u64 pieces = phase == FINISH ? slots : (end - begin + PIECE - 1) / PIECE;",
        );
        self.open("for (u64 piece = 0; piece < pieces; ++piece) {");
        self.line("if (piece > 0) pile(env, runs, 1, piece - 1, total);");
        self.open("if (phase == FINISH) {");
        self.line("total = partials[piece];");
        self.line("continue;");
        self.close();
        self.line("const u64 start = begin + piece * PIECE, stop = least(start + PIECE, end);");
        let commutes = self.kernel.layout().commutes;
        let has_lane_totals = commutes && strip == self.tuning.lanes && self.lines.is_flat;
        let mut filled = "least(stop - start, STRIP)";
        if has_lane_totals && self.groups(&nest.body, Groups::Even) == Groups::Even {
            self.walk(nest, ["start", "stop"], Groups::Even, &|this, yields| {
                let part = this.part_of(yields);
                let test = if this.pace == Pace::Group { "true" } else { "at > start" };
                this.line(format_args!(
                    "put(stage, l, {test} ? combine(env, get(stage, l), {part}) : {part});"
                ));
            });
        } else if let Some(idle) = self.idle_total(nest, strip) {
            filled = "GROUP";
            self.line(format_args!("for (u64 l = 0; l < GROUP; ++l) put(stage, l, {idle});"));
            self.walk(nest, ["start", "stop"], Groups::Any, &|this, yields| {
                let part = this.part_of(yields);
                this.update("l", &format!("combine(env, get(stage, l), {part})"));
            });
        } else {
            self.open("for (u64 from = start; from < stop; from += STRIP) {");
            self.line("const u64 to = least(from + STRIP, stop);");
            self.fill(nest, commutes.then_some("from > start"));
            self.close();
        }
        self.line(format_args!("total = fold_stage(env, stage, 0, {filled});"));
        self.close();
        self.line("if (pieces > 1) total = close_pile(env, runs, 1, pieces - 1, total);");
        self.open("if (phase == PART) {");
        self.line("partials[slot] = total;");
        self.line("continue;");
        self.close();
        self.close_rows(nest, after);
        Some(())
    }
}
