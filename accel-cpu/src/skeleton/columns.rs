//! Prints a column reduction, in which each lane folds one of several adjacent rows.
//!
//! A lane folds each leaf of `SPAN` steps sequentially, and combines the leaves as a balanced tree.

use accel_ir::text::commas;
use accel_ir::{Loop, Region, Stmt, struct_bytes};

use super::Writer;
use super::fold::REDUCTION_STACK;
use super::lanes::Continuation;
use super::walk::FixedBatches;

impl<'a> Writer<'a> {
    pub(super) fn columns(&mut self, outer: &'a Loop) -> Option<()> {
        let (_, nest, after) = outer.body.split_at_loop()?;
        self.rows_in_lanes(outer, &|this| this.fold_lanes(nest, after))
    }

    /// Prints the loop over batches of adjacent rows, and the statements before the inner loop.
    /// `finish` prints the rest of a batch.
    pub(super) fn rows_in_lanes(
        &mut self,
        outer: &'a Loop,
        finish: &dyn Fn(&mut Self),
    ) -> Option<()> {
        let (before, ..) = outer.body.split_at_loop()?;
        let rest = &outer.body.stmts[before.len()..];
        self.batches(
            &outer.body,
            None,
            ["first_row", "end_row"],
            FixedBatches::None,
            &|this, _| {
                let live_out = this.inputs(rest, &[]);
                this.lanes(before, Continuation { live_out: &live_out, ..Continuation::default() });
                finish(this);
            },
        );
        // Each lane has its own reduction stack.
        let levels =
            if self.variant.is_narrow { 32 } else { 64 } - self.tuning.sequential_steps.ilog2();
        self.scratch_bytes =
            self.lanes_at_once() * u64::from(levels) * struct_bytes(&self.kernel.element) as u64;
        Some(())
    }

    fn fold_lanes(&mut self, nest: &'a Loop, after: &'a [Stmt]) {
        self.operator(&nest.operator, None);
        self.define("SPAN", self.tuning.sequential_steps);
        self.definitions.line(REDUCTION_STACK);
        let accumulators =
            Vec::from_iter(self.kernel.element.iter().map(|&ty| self.array("acc", ty) + "[l]"));
        let accumulator = format!("(Element){{{}}}", commas(&accumulators));
        let put = |this: &mut Self, element: &str| {
            this.line(format_args!("const Element next = {element};"));
            accumulators
                .iter()
                .enumerate()
                .for_each(|(k, place)| this.line(format_args!("{place} = next.field{k};")));
        };
        let each_lane = |this: &mut Self, condition: &str, element: &str| {
            this.open(format_args!("for (u64 l = 0; {condition} && l < count; ++l) {{"));
            put(this, element);
            this.close();
        };
        self.line("Element* const stack = task->scratch;");
        self.line(
            "Element* const partials = (Element*)task->shared + (at - task->origin) * partitions;",
        );
        self.line(
            "const u64 leaves = phase == FINISH ? partitions : (end - begin + SPAN - 1) / SPAN;",
        );
        each_lane(self, "leaves == 0", "{0}");
        self.open("for (u64 leaf = 0; leaf < leaves; ++leaf) {");
        self.line(format_args!(
            "for (u64 l = 0; leaf > 0 && l < count; ++l) stack_push(env, stack + l, LANES, leaf - 1, {accumulator});"
        ));
        each_lane(self, "phase == FINISH", "partials[l * partitions + leaf]");
        self.line("if (phase == FINISH) continue;");
        self.line("const u64 from = begin + leaf * SPAN, to = umin(from + SPAN, end);");
        self.line("u64 step = from;");
        let tile = nest.tile.as_ref().map(|tile| (&tile.body, tile.width));
        for (Region { params, stmts, yields }, width) in tile.into_iter().chain([(&nest.body, 1)]) {
            self.open(format_args!("for (; step + {width} <= to; step += {width}) {{"));
            self.printer.bind(params[0], "step");
            let epilogue = |this: &mut Self| {
                let element = this.element_of(yields);
                put(
                    this,
                    &format!("step == from ? {element} : combine(env, {accumulator}, {element})"),
                );
            };
            self.lanes(
                stmts,
                Continuation { live_out: &[], used: yields, epilogue: Some(&epilogue) },
            );
            self.close();
        }
        self.close();
        each_lane(
            self,
            "leaves > 1",
            &format!("stack_fold(env, stack + l, LANES, leaves - 1, {accumulator})"),
        );
        self.open("if (phase == PARTIAL) {");
        self.line(format_args!(
            "for (u64 l = 0; l < count; ++l) partials[l * partitions + partition] = {accumulator};"
        ));
        self.reopen("} else {");
        nest.results
            .iter()
            .zip(&accumulators)
            .for_each(|(&result, place)| self.bind_varying(result, place));
        self.lanes(after, Continuation::default());
        self.close();
    }
}
