//! Prints stream compaction, for a scan that only counts the elements that it keeps.
//!
//! Each block compacts its kept elements without branches, and gets its output offset from the
//! single-pass scan. The sweep then runs only on kept elements, whose destinations are adjacent.

use accel_ir::{Loop, Sink, Stmt, Type};

use super::Writer;
use super::lanes::Continuation;
use super::uniformity::Variation;
use super::walk::FixedBatches;

const COMPACTION: &str = include_str!("../h/compaction.h");

impl<'a> Writer<'a> {
    pub(super) fn filter(&mut self, outer: &'a Loop) -> Option<()> {
        let (nest, after) = self.open_rows(outer)?;
        let Sink::Scan { sweep, .. } = &nest.sink else { return None };
        let counting = self.kernel.layout().counting.as_ref()?;
        // The flag is the scanned element, so it need not be staged.
        let carried = counting.carried.iter().enumerate();
        let carried =
            Vec::from_iter(carried.map(|(k, ty)| ty.map(|ty| (format!("carried{k}"), ty))));
        let mut arrays = Vec::from_iter(carried.iter().flatten().cloned());
        arrays.extend(counting.uses_index.then(|| ("place".to_string(), Type::U32)));
        self.operator(&nest.operator, None);
        self.definitions.line(COMPACTION);
        let bytes = self.arrays("Stage", &arrays, self.tuning.block_len(self.kernel));
        self.stage_in_scratch(bytes);

        self.open_blocks();
        self.line("u64 kept = 0;");
        self.open_strips();
        self.line("ALIGNED u8 flags[STRIP];");
        self.line("const u64 start = kept;");
        self.walk(nest, ["from", "to"], FixedBatches::None, &|this, yields| {
            let flag = this.printer.name(yields[0]);
            this.line(format_args!("flags[at - from + l] = {flag};"));
            for (held, &value) in carried.iter().zip(&yields[1..]) {
                let (Some((array, _)), value) = (held, this.printer.name(value)) else { continue };
                this.line(format_args!("stage->{array}[start + at - from + l] = {value};"));
            }
        });
        if counting.uses_index {
            self.line(
                "for (u64 k = 0; k < to - from; ++k) stage->place[start + k] = from - block + k;",
            );
        }
        for (array, ty) in &arrays {
            self.line(format_args!(
                "kept = start + compact_{}(stage->{array} + start, flags, to - from);",
                ty.bytes()
            ));
        }
        if arrays.is_empty() {
            self.line("for (u64 k = 0; k < to - from; ++k) kept += flags[k];");
        }
        self.close();
        let tracked_reads = self.exchange_prefix("{kept}");

        self.open("for (u64 at = 0; at < kept; at += LANES) {");
        self.line("const u64 count = umin(kept - at, LANES);");
        // Reading a cache line takes about half as long as writing one, so prefetch two points for
        // each that is written.
        self.prefetch_next_block(&tracked_reads, "2 * at", "umin(2 * count, BLOCK - 2 * at)");
        let &[column, line, through, before, ref rest @ ..] = &sweep.params[..] else {
            return None;
        };
        for (param, operation) in [(column, '%'), (line, '/')] {
            let position = "(block + stage->place[at + l])";
            let place = match self.lines.is_flat {
                true => position.to_string(),
                false => format!("({position} {operation} {})", self.width()),
            };
            self.bind_varying(param, &place);
        }
        for (param, more) in [(through, " + 1"), (before, "")] {
            self.printer.bind(param, format!("(i64)(prefix.field0 + at + l{more})"));
            self.uniformity.set(param, Variation::UnitStride);
        }
        for (&param, held) in rest.iter().zip(&carried) {
            match held {
                Some((array, _)) => self.bind_varying(param, &format!("stage->{array}[at + l]")),
                None => self.printer.bind(param, "true"),
            }
        }
        // Each branch without results tests the flag, which is true for every kept element.
        let taken = |stmt: &'a Stmt| match stmt {
            Stmt::If(choice) if choice.results.is_empty() => &choice.branches[0].stmts[..],
            _ => std::slice::from_ref(stmt),
        };
        self.lanes(
            &Vec::from_iter(sweep.stmts.iter().flat_map(taken).cloned()),
            Continuation::default(),
        );
        self.close();
        self.close_blocks(nest, after);
        Some(())
    }
}
