//! Strip-mines a range of positions into batches, each within one line of the last axis.
//!
//! A batch starts at position `at` and has `count` points. Most of a long line goes in *fixed
//! batches*, whose count is the constant `FIXED_LANES`, so that their loops unroll and their arrays
//! become registers. A batch of variable length precedes each run of fixed batches.

use accel_ir::{Loop, Region, Stmt, Value};

use super::lanes::Continuation;
use super::uniformity::{Placement, Variation};
use super::{Writer, reads_own_results};

/// A longer body gains nothing from fixed batches, and its second copy would double the compile
/// time.
const MAX_GROUPED_STATEMENTS: usize = 192;

/// Whether a walk uses fixed batches, and where they may start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FixedBatches {
    None,
    /// Each fixed batch starts a multiple of `FIXED_LANES` from the start of a flat range.
    Aligned,
    /// A fixed batch may start anywhere, and may overlap the previous batch by `skip` lanes. A sink
    /// that must not see a point twice has to leave those lanes out.
    Any,
}

/// The kind of batch that is being printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BatchKind {
    /// A batch whose length is known only at run time.
    Variable,
    /// The batch before a run of fixed batches. It may stop short, so that their streaming stores
    /// start on a cache line.
    Peeled,
    /// A batch of `FIXED_LANES` points.
    Fixed,
}

impl<'a> Writer<'a> {
    /// The length of a line.
    pub(super) fn width(&self) -> String {
        let rank =
            if self.lines.depth == 0 { self.kernel.outer.len() } else { self.kernel.space().len() };
        let last = rank - 1 - usize::from(self.lines.channels.is_some());
        let extents =
            Vec::from_iter((last - self.lines.merged..=last).map(|k| format!("extent{k}")));
        if let [extent] = &extents[..] {
            extent.clone()
        } else {
            format!("({})", extents.join(" * "))
        }
    }

    /// The further tests, each after `||`, for a line that the tile [skips](super::LineMapping).
    fn border_line_tests(&self) -> String {
        let (mut tests, mut position) = (String::new(), "line".to_string());
        let earlier = if self.lines.skips_border_lines { self.kernel.outer.len() - 1 } else { 0 };
        for axis in (0..earlier).rev() {
            let [before, after] = self.kernel.layout().borders[axis];
            let at = if axis > 0 { format!("{position} % extent{axis}") } else { position.clone() };
            tests += &format!(" || {at} < {before} || {at} + {after} >= extent{axis}");
            position += &format!(" / extent{axis}");
        }
        tests
    }

    /// Returns `wanted` if `region` can run in fixed batches, or else `None`. A region that splits
    /// its batches cannot.
    pub(super) fn fixed_batches(&self, region: &Region, wanted: FixedBatches) -> FixedBatches {
        let mut uniformity = self.uniformity.clone();
        uniformity.set(region.params[0], Variation::UnitStride);
        uniformity.may_split = !reads_own_results(self.kernel, self.code);
        let suits = self.variant.is_long && region.statement_count() <= MAX_GROUPED_STATEMENTS && {
            uniformity.analyze(&region.stmts);
            let mut splits = false;
            region
                .each_stmt(&mut |stmt, _| splits |= uniformity.placement(stmt) == Placement::Split);
            uniformity.may_repeat_code() && !splits
        };
        if suits { wanted } else { FixedBatches::None }
    }

    /// Prints a loop's body for each position in `range`. `sink` prints the code that consumes the
    /// body's yields.
    pub(super) fn walk(
        &mut self,
        nest: &'a Loop,
        range: [&str; 2],
        wanted: FixedBatches,
        sink: &dyn Fn(&mut Self, &[Value]),
    ) {
        let inside = nest.tile.as_ref().map(|tile| &tile.body);
        let fixed_batches = self.fixed_batches(inside.unwrap_or(&nest.body), wanted);
        self.batches(&nest.body, inside, range, fixed_batches, &|this, region| {
            let epilogue = |this: &mut Self| sink(this, &region.yields);
            let epilogue = (!region.yields.is_empty()).then_some(&epilogue as _);
            // Splitting repeats lanes, but an element that is updated in place must be computed
            // only once.
            this.uniformity.may_split = !reads_own_results(this.kernel, this.code);
            this.lanes(
                &region.stmts,
                Continuation { live_out: &[], used: &region.yields, epilogue },
            );
            this.uniformity.may_split = false;
        });
    }

    /// Prints the loop over the batches of a non-empty range. Calls `print_batch` with `inside` for
    /// points that are clear of the margins, if that region is given, and with `body` otherwise.
    pub(super) fn batches(
        &mut self,
        body: &'a Region,
        inside: Option<&'a Region>,
        [from, to]: [&str; 2],
        fixed_batches: FixedBatches,
        print_batch: &dyn Fn(&mut Self, &'a Region),
    ) {
        let is_flat = self.lines.is_flat;
        let print = |this: &mut Self, region: &'a Region| {
            this.printer.bind(region.params[0], if is_flat { "(at + l)" } else { "(column + l)" });
            this.uniformity.set(region.params[0], Variation::UnitStride);
            this.printer.bind(region.params[1], "line");
            print_batch(this, region);
        };
        let (mut region, mut left) = (body, format!("{to} - at"));
        let advance = |by: &str| match is_flat {
            true => format!("at += {by}"),
            false => format!("at += {by}, column += {by}"),
        };
        if is_flat {
            self.open(format_args!("for (u64 at = {from}; at < {to};) {{"));
        } else {
            let mut end = self.width();
            self.open(format_args!(
                "for (u64 at = {from}, line = at / {end}, column = at % {end}; at < {to};) {{"
            ));
            self.line(format_args!("if (column == {end}) column = 0, ++line;"));
            if let Some(inside) = inside {
                let [before, after] = self.lines.line_borders(self.kernel);
                let others = self.border_line_tests();
                self.open(format_args!(
                    "if (column < {before} || column + {after} >= {end}{others}) {{"
                ));
                self.line("u64 count = 1;");
                print(self, body);
                self.line("++at, ++column;");
                self.line("continue;");
                self.close();
                (region, end) = (inside, format!("{end} - {after}"));
            }
            left = format!("umin({left}, {end} - column)");
        }

        let has_fixed_batches = fixed_batches != FixedBatches::None;
        let most = if has_fixed_batches { "FIXED_LANES" } else { "LANES" };
        let (uniformity, bytes_per_lane) = (self.uniformity.clone(), self.bytes_per_lane);
        let may_repeat =
            fixed_batches == FixedBatches::Any && !reads_own_results(self.kernel, self.code);
        self.line(format_args!("u64 count = umin({left}, {most});"));
        self.batch_kind = if may_repeat { BatchKind::Peeled } else { BatchKind::Variable };
        print(self, region);
        self.line(format_args!("{};", advance("count")));
        if has_fixed_batches {
            self.forget(region);
            let first_bytes_per_lane = std::mem::replace(&mut self.bytes_per_lane, bytes_per_lane);
            (self.uniformity, self.batch_kind, self.has_fixed_batches) =
                (uniformity, BatchKind::Fixed, true);
            let overlaps = may_repeat && !is_flat && !self.variant.streams;
            let (least, next) =
                (if overlaps { "1" } else { "FIXED_LANES" }, advance("FIXED_LANES"));
            self.open(format_args!(
                "for (u64 left = {left}; left >= {least}; left -= FIXED_LANES, {next}) {{"
            ));
            if overlaps {
                self.line(
                    "// The last batch overlaps the one before, which beats a remainder loop.",
                );
                self.line("const u32 skip = FIXED_LANES - umin(left, FIXED_LANES);");
                self.line("at -= skip, column -= skip, left += skip;");
            } else {
                self.line("const u32 skip = 0;");
            }
            self.line("const u64 count = FIXED_LANES;");
            print(self, region);
            self.close();
            self.bytes_per_lane = first_bytes_per_lane;
        }
        self.batch_kind = BatchKind::Variable;
        self.close();
    }

    /// Unbinds the values of a region, so that it can be printed a second time.
    fn forget(&mut self, region: &Region) {
        region.each_stmt(&mut |stmt: &Stmt, _| {
            let params = stmt.regions().into_iter().flat_map(|inner| &inner.params);
            stmt.results().iter().chain(params).for_each(|&value| self.printer.unbind(value));
        });
    }
}
