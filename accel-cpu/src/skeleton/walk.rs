//! Walks a range of positions, in pieces that each lie within one line.
//!
//! A piece starts at the position `at` and has `count` points. Most of a long line is taken in *groups*:
//! pieces whose count is the constant `GROUP`, so that their loops unroll and their arrays become
//! registers. A piece of the other kind precedes each run of them.

use accel_ir::{Loop, Region, Stmt, Value};

use super::lanes::Sequel;
use super::lines::Lines;
use super::spread::{Kind, Place};
use super::{Writer, reads_own_results};

/// A longer body gains nothing from groups, and would take twice as long to compile.
const MAX_GROUPED_STATEMENTS: usize = 192;

/// Whether a walk goes in groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Groups {
    None,
    /// Only if each starts a multiple of `GROUP` from the start of a flat range.
    Even,
    /// They may start anywhere. A sink must leave out the first `skip` lanes of one, unless it may see a
    /// point twice.
    Any,
}

/// The kind of piece that is being printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Loose,
    /// One before groups, which may stop short so that their streams start on a line of the cache.
    Lead,
    Group,
}

impl<'a> Writer<'a> {
    /// The length of a line.
    pub(super) fn width(&self) -> String {
        let rank =
            if self.lines.depth == 0 { self.kernel.outer.len() } else { self.kernel.space().len() };
        format!("extent{}", rank - 1)
    }

    /// `wanted`, if a walk of `region` can go in groups. A pivot would cut them short.
    pub(super) fn groups(&self, region: &Region, wanted: Groups) -> Groups {
        let mut spread = self.spread.clone();
        spread.set(region.params[0], Kind::Step);
        spread.may_cut = !reads_own_results(self.kernel, self.code);
        let suits = self.variant.is_long && region.statement_count() <= MAX_GROUPED_STATEMENTS && {
            spread.survey(&region.stmts);
            spread.may_repeat_code()
                && region.stmts.iter().all(|stmt| spread.place(stmt) != Place::Pivot)
        };
        if suits { wanted } else { Groups::None }
    }

    /// Runs the body of a loop at each position, and has `sink` print what becomes of its yields.
    pub(super) fn walk(
        &mut self,
        nest: &'a Loop,
        range: [&str; 2],
        wanted: Groups,
        sink: &dyn Fn(&mut Self, &[Value]),
    ) {
        let inside = nest.tile.as_ref().map(|tile| &tile.body);
        let groups = self.groups(inside.unwrap_or(&nest.body), wanted);
        self.pieces(&nest.body, inside, range, groups, &|this, region| {
            let ending = |this: &mut Self| sink(this, &region.yields);
            let ending = (!region.yields.is_empty()).then_some(&ending as _);
            // An element that is updated in place must be done only once.
            this.spread.may_cut = !reads_own_results(this.kernel, this.code);
            this.lanes(&region.stmts, Sequel { later: &[], used: &region.yields, ending });
            this.spread.may_cut = false;
        });
    }

    /// Has `piece` print `body` for each piece, or else `inside` for those within the margins. The
    /// range must not be empty.
    pub(super) fn pieces(
        &mut self,
        body: &'a Region,
        inside: Option<&'a Region>,
        [from, to]: [&str; 2],
        groups: Groups,
        piece: &dyn Fn(&mut Self, &'a Region),
    ) {
        let is_flat = self.lines.is_flat;
        let print = |this: &mut Self, region: &'a Region| {
            this.printer.bind(region.params[0], if is_flat { "(at + l)" } else { "(column + l)" });
            this.spread.set(region.params[0], Kind::Step);
            this.printer.bind(region.params[1], "line");
            piece(this, region);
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
                let [before, after] = Lines::margins(self.kernel, self.lines.depth);
                self.open(format_args!("if (column < {before} || column + {after} >= {end}) {{"));
                self.line("u64 count = 1;");
                print(self, body);
                self.line("++at, ++column;");
                self.line("continue;");
                self.close();
                (region, end) = (inside, format!("{end} - {after}"));
            }
            left = format!("least({left}, {end} - column)");
        }

        let has_groups = groups != Groups::None;
        let most = if has_groups { "GROUP" } else { "LANES" };
        let (spread, kept_bytes) = (self.spread.clone(), self.kept_bytes);
        let may_repeat = groups == Groups::Any && !reads_own_results(self.kernel, self.code);
        self.line(format_args!("u64 count = least({left}, {most});"));
        self.pace = if may_repeat { Pace::Lead } else { Pace::Loose };
        print(self, region);
        self.line(format_args!("{};", advance("count")));
        if has_groups {
            self.forget(region);
            let first_kept_bytes = std::mem::replace(&mut self.kept_bytes, kept_bytes);
            (self.spread, self.pace, self.has_groups) = (spread, Pace::Group, true);
            let overlaps = may_repeat && !is_flat && !self.variant.streams;
            let (least, next) = (if overlaps { "1" } else { "GROUP" }, advance("GROUP"));
            self.open(format_args!(
                "for (u64 left = {left}; left >= {least}; left -= GROUP, {next}) {{"
            ));
            if overlaps {
                self.line(
                    "// The last group does some points again, which beats doing a few alone.",
                );
                self.line("const u32 skip = GROUP - least(left, GROUP);");
                self.line("at -= skip, column -= skip, left += skip;");
            } else {
                self.line("const u32 skip = 0;");
            }
            self.line("const u64 count = GROUP;");
            print(self, region);
            self.close();
            self.kept_bytes = first_kept_bytes;
        }
        self.pace = Pace::Loose;
        self.close();
    }

    /// Forgets where the values of a region were kept.
    fn forget(&mut self, region: &Region) {
        region.each_stmt(&mut |stmt: &Stmt, _| {
            let params = stmt.regions().into_iter().flat_map(|inner| &inner.params);
            stmt.results().iter().chain(params).for_each(|&value| self.printer.unbind(value));
        });
    }
}
