//! Prints a column scan, in which each lane scans one of several adjacent rows.
//!
//! A lane scans each leaf of `SPAN` steps sequentially, and puts the fold of the earlier leaves
//! before it. Those are combined as a balanced tree, so that float sums stay accurate.

use accel_ir::text::commas;
use accel_ir::{Loop, Region, Sink, Stmt, Type};

use super::Writer;
use super::fold::REDUCTION_STACK;
use super::lanes::Continuation;

/// The place of one lane's value in each of some lane arrays.
struct Places(Vec<String>);

impl Places {
    fn element(&self) -> String {
        format!("(Element){{{}}}", commas(&self.0))
    }

    /// Prints the assignment of the C variable `element`.
    fn put(&self, writer: &mut Writer<'_>, element: &str) {
        for (k, place) in self.0.iter().enumerate() {
            writer.line(format_args!("{place} = {element}.field{k};"));
        }
    }
}

impl<'a> Writer<'a> {
    pub(super) fn column_scan(&mut self, outer: &'a Loop) -> Option<()> {
        let (_, nest, after) = outer.body.split_at_loop()?;
        let Sink::Scan { sweep, .. } = &nest.sink else { return None };
        self.rows_in_lanes(outer, &|this| this.scan_lanes(nest, sweep, after))
    }

    fn places(&mut self, stem: &str, types: &[Type]) -> Places {
        Places(types.iter().map(|&ty| self.array(stem, ty) + "[l]").collect())
    }

    fn scan_lanes(&mut self, nest: &'a Loop, sweep: &'a Region, after: &'a [Stmt]) {
        self.operator(&nest.operator, None);
        self.define("SPAN", self.tuning.sequential_steps);
        self.definitions.line(REDUCTION_STACK);
        let (element, carried) = nest.body.yields.split_at(nest.results.len());
        let [local, prefix, inclusive, exclusive] = ["local", "prefix", "inclusive", "exclusive"]
            .map(|stem| self.places(stem, &self.kernel.element));
        let kept = self.places("carried", &self.code.types(carried));
        self.line("Element* const stack = task->scratch;");
        self.open("for (u64 l = 0; l < count; ++l) {");
        self.line("const Element none = {0};");
        [&local, &prefix, &inclusive].iter().for_each(|places| places.put(self, "none"));
        self.close();

        self.open("for (u64 step = begin; step < end; ++step) {");
        self.line("const u64 leaf = (step - begin) / SPAN;");
        self.line("const bool starts_leaf = (step - begin) % SPAN == 0;");
        self.open("for (u64 l = 0; starts_leaf && leaf > 0 && l < count; ++l) {");
        let stack = format!("env, stack + l, LANES, leaf - 1, {}", local.element());
        self.line(format_args!("const Element earlier = stack_fold({stack});"));
        self.line(format_args!("stack_push({stack});"));
        prefix.put(self, "earlier");
        self.close();

        self.printer.bind(nest.body.params[0], "step");
        let epilogue = |this: &mut Self| {
            let [so_far, earlier, last] = [&local, &prefix, &inclusive].map(Places::element);
            let own = this.element_of(element);
            this.line(format_args!("const Element last = {last}, own = {own};"));
            this.line(format_args!(
                "const Element within = starts_leaf ? own : combine(env, {so_far}, own);"
            ));
            this.line(format_args!(
                "const Element all = leaf == 0 ? within : combine(env, {earlier}, within);"
            ));
            for (places, name) in [(&exclusive, "last"), (&local, "within"), (&inclusive, "all")] {
                places.put(this, name);
            }
            for (place, &value) in kept.0.iter().zip(carried) {
                let value = this.printer.name(value);
                this.line(format_args!("{place} = {value};"));
            }
        };
        let used = &nest.body.yields;
        self.lanes(
            &nest.body.stmts,
            Continuation { live_out: &[], used, epilogue: Some(&epilogue) },
        );

        self.printer.bind(sweep.params[0], "step");
        let given = [&inclusive, &exclusive, &kept].into_iter().flat_map(|places| &places.0);
        sweep.params[1..].iter().zip(given).for_each(|(&param, at)| self.bind_varying(param, at));
        self.lanes(&sweep.stmts, Continuation::default());
        self.close();

        nest.results.iter().zip(&inclusive.0).for_each(|(&total, at)| self.bind_varying(total, at));
        self.lanes(after, Continuation::default());
    }
}
