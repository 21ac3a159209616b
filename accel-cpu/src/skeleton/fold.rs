//! Prints a tree reduction of each row.
//!
//! A row is cut into leaves, whose results are combined as a balanced tree on a reduction stack. A
//! leaf is one strip, or, if the operator commutes, several strips that are accumulated lane by
//! lane.

use accel_ir::text::commas;
use accel_ir::{Loop, Stmt};
use accel_opt::analysis::fieldwise;

use super::Writer;
use super::walk::{BatchKind, FixedBatches};
use crate::strategy::identities_of;

pub(super) const REDUCTION_STACK: &str = include_str!("../h/reduction_stack.h");
const FOLD: &str = include_str!("../h/fold.h");

impl<'a> Writer<'a> {
    /// Opens the loop over the rows, and prints the statements before the inner loop. Returns the
    /// inner loop and the statements after it.
    pub(super) fn open_rows(&mut self, outer: &'a Loop) -> Option<(&'a Loop, &'a [Stmt])> {
        let (before, nest, after) = outer.body.split_at_loop()?;
        self.open("for (u64 row = first_row; row < end_row; ++row) {");
        self.printer.bind(outer.body.params[0], "row");
        self.printer.stmts(before);
        Some((nest, after))
    }

    /// Finishes a row whose result is in the C variable `acc`.
    pub(super) fn close_rows(&mut self, nest: &Loop, after: &[Stmt]) {
        self.unpack(&nest.results, "acc");
        self.printer.stmts(after);
        self.close();
    }

    /// Defines `fold_stage` and the reduction stack, and declares `stage` and `stack`.
    pub(super) fn define_fold(&mut self, strip: u64) {
        let commutes = self.kernel.layout().commutes;
        // A commutative fold's accumulators fill two vectors of the narrowest field.
        let narrowest = self.kernel.element.iter().map(|ty| ty.bytes()).min().unwrap_or(4);
        let accumulators = if commutes { 64 / narrowest as u64 } else { 16 }.min(strip / 2).max(2);
        self.define("STRIP", strip);
        self.define("ACCUMULATORS", accumulators);
        self.define("COMMUTES", commutes);
        self.stage("Stage", "", if commutes { strip } else { 2 * strip + 64 }, &[]);
        self.stage("ElementVector", "_lane", accumulators, &[]);
        [REDUCTION_STACK, FOLD].iter().for_each(|header| self.definitions.line(header));
        self.line("Stage stage[1];");
        self.line(format_args!("Element stack[{}];", if self.variant.is_narrow { 32 } else { 64 }));
    }

    /// Stages the points from `from` to `to`. Where the C condition `onto` holds, each point is
    /// combined with the element that is already staged.
    pub(super) fn fill_stage(&mut self, nest: &'a Loop, onto: Option<&str>) {
        // Margins leave a remainder in each line, which an overlapping last fixed batch covers.
        let fixed_batches =
            if nest.tile.is_some() { FixedBatches::Any } else { FixedBatches::None };
        self.walk(nest, ["from", "to"], fixed_batches, &|this, yields| {
            let element = this.element_of(yields);
            this.line("const u64 k = at - from + l;");
            match onto {
                Some(test) => this.update(
                    "k",
                    &format!("{test} ? combine(env, get(stage, k), {element}) : {element}"),
                ),
                None => this.line(format_args!("put(stage, k, {element});")),
            }
        });
    }

    /// Stores `next` at `place` in the stage, except in lanes that repeat a point of the previous
    /// batch.
    fn update(&mut self, place: &str, next: &str) {
        if self.batch_kind != BatchKind::Fixed {
            return self.line(format_args!("put(stage, {place}, {next});"));
        }
        self.line(format_args!("const Element old = get(stage, {place}), next = {next};"));
        let field = |k| format!("(u32)l < skip ? old.field{k} : next.field{k}");
        let fields = commas((0..self.kernel.element.len()).map(field));
        self.line(format_args!("put(stage, {place}, (Element){{{fields}}});"));
    }

    /// The initial value of per-lane accumulators for a fold over a stencil, if it can use them.
    /// Short batches leave some lanes idle, so each field needs an identity. Streaming stores rule
    /// them out: the output's address would decide which lane takes a point, and so the order in
    /// which floats are combined.
    fn identity_accumulator(&self, nest: &Loop, strip: u64) -> Option<String> {
        let inside = &nest.tile.as_ref()?.body;
        let suits = !self.variant.streams
            && strip >= self.tuning.lanes
            && self.fixed_batches(inside, FixedBatches::Any) == FixedBatches::Any;
        let ops = fieldwise(&nest.operator, &self.code.values).filter(|_| suits)?;
        Some(format!(
            "(Element){}",
            self.constant_element(&identities_of(&ops, &self.kernel.element)?)
        ))
    }

    pub(super) fn fold(&mut self, outer: &'a Loop) -> Option<()> {
        let (nest, after) = self.open_rows(outer)?;
        self.operator(&nest.operator, None);
        let strip = self.tuning.accumulator_count(self.kernel, self.variant);
        self.define_fold(strip);
        self.define("LEAF", self.tuning.leaf_len(self.kernel, self.variant));
        self.line(
            "Element* const partials = (Element*)task->shared + (row - task->origin) * partitions;",
        );
        self.line("Element acc = {0};");
        self.line(
            "const u64 leaves = phase == FINISH ? partitions : (end - begin + LEAF - 1) / LEAF;",
        );
        self.open("for (u64 leaf = 0; leaf < leaves; ++leaf) {");
        self.line("if (leaf > 0) stack_push(env, stack, 1, leaf - 1, acc);");
        self.open("if (phase == FINISH) {");
        self.line("acc = partials[leaf];");
        self.line("continue;");
        self.close();
        self.line("const u64 start = begin + leaf * LEAF, stop = umin(start + LEAF, end);");
        let commutes = self.kernel.layout().commutes;
        let has_lane_accumulators = commutes && strip == self.tuning.lanes && self.lines.is_flat;
        let mut filled = "umin(stop - start, STRIP)";
        if has_lane_accumulators
            && self.fixed_batches(&nest.body, FixedBatches::Aligned) == FixedBatches::Aligned
        {
            self.walk(nest, ["start", "stop"], FixedBatches::Aligned, &|this, yields| {
                let element = this.element_of(yields);
                let test = if this.batch_kind == BatchKind::Fixed { "true" } else { "at > start" };
                this.line(format_args!(
                    "put(stage, l, {test} ? combine(env, get(stage, l), {element}) : {element});"
                ));
            });
        } else if let Some(identity) = self.identity_accumulator(nest, strip) {
            filled = "FIXED_LANES";
            self.line(format_args!(
                "for (u64 l = 0; l < FIXED_LANES; ++l) put(stage, l, {identity});"
            ));
            self.walk(nest, ["start", "stop"], FixedBatches::Any, &|this, yields| {
                let element = this.element_of(yields);
                this.update("l", &format!("combine(env, get(stage, l), {element})"));
            });
        } else {
            self.open("for (u64 from = start; from < stop; from += STRIP) {");
            self.line("const u64 to = umin(from + STRIP, stop);");
            self.fill_stage(nest, commutes.then_some("from > start"));
            self.close();
        }
        self.line(format_args!("acc = fold_stage(env, stage, 0, {filled});"));
        self.close();
        self.line("if (leaves > 1) acc = stack_fold(env, stack, 1, leaves - 1, acc);");
        self.open("if (phase == PARTIAL) {");
        self.line("partials[partition] = acc;");
        self.line("continue;");
        self.close();
        self.close_rows(nest, after);
        Some(())
    }
}
