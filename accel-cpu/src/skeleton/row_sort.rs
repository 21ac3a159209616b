//! Prints a sort or a selection of each row (`row_sort.h`).
//!
//! The row's points are computed strip by strip, once for each round of a selection. A sample is
//! taken by strips of one point, so the code of a point is printed only once.

use accel_codegen::c::lexicographic_less;
use accel_ir::{Loop, Sink, struct_bytes};

use super::Writer;

const ROW_SORT: &str = include_str!("../h/row_sort.h");

impl<'a> Writer<'a> {
    pub(super) fn sort(&mut self, outer: &'a Loop) -> Option<()> {
        let (nest, _) = self.open_rows(outer)?;
        let Sink::Sort { window, finish, .. } = &nest.sink else { return None };
        let (strip, room) = (self.tuning.strip_len(self.kernel), self.tuning.selection_room());
        self.define_element();
        self.define("STRIP", strip);
        self.define("ROOM", room);
        self.stage("Stage", "", strip, &[]);
        let less = lexicographic_less(self.kernel.element.len());
        self.definitions
            .line(format_args!("HELPER bool less(Element a, Element b) {{ return {less}; }}"));
        self.definitions.line(ROW_SORT);
        self.scratch_bytes = 2 * room * struct_bytes(&self.kernel.element) as u64;

        let window = window.map_or("0, end".to_string(), |window| self.printer.names(&window));
        self.line("Stage stage[1];");
        self.line(format_args!(
            "Selection selection = begin_selection(task->scratch, end, {window});"
        ));
        self.open("do {");
        self.open("for (u64 range = 0, from; from = range_start(&selection, range), from < end; ++range) {");
        self.line("const u64 to = umin(from + (selection.samples ? 1 : STRIP), end);");
        self.fill_stage(nest, None);
        self.line("absorb(&selection, stage, from, to - from);");
        self.close();
        // After a failed check or a cancellation the points may change, and the rounds never end.
        self.line("if (failed || task->failure[0]) goto done;");
        self.printer.text.close("} while (!end_round(&selection));");
        self.open("for (u64 place = 0; place < selection.count; ++place) {");
        self.printer.bind(finish.params[0], "place");
        self.unpack(&finish.params[1..], "selection.sorted[place]");
        self.printer.stmts(&finish.stmts);
        self.close();
        self.close();
        Some(())
    }
}
