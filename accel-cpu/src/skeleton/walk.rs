//! Walks a range of positions, in pieces that each lie within one line.
//!
//! A piece starts at the position `at` and has `count` points.

use accel_core::ir::{Loop, Region, Value};
use accel_core::tile::Lines;

use super::lanes::Sequel;
use super::spread::Kind;
use super::{Writer, reads_own_results};

impl<'a> Writer<'a> {
    /// The length of a line.
    pub(super) fn width(&self) -> String {
        let rank =
            if self.lines.depth == 0 { self.pass.outer.len() } else { self.pass.space().len() };
        format!("extent{}", rank - 1)
    }

    /// Runs the body of a loop at each position, and has `sink` print what becomes of its yields.
    pub(super) fn walk(
        &mut self,
        nest: &'a Loop,
        range: [&str; 2],
        sink: &dyn Fn(&mut Self, &[Value]),
    ) {
        let inside = nest.tile.as_ref().map(|tile| &tile.body);
        self.pieces(&nest.body, inside, range, &|this, region| {
            let ending = |this: &mut Self| sink(this, &region.yields);
            let ending = (!region.yields.is_empty()).then_some(&ending as _);
            // An element that is updated in place must be done only once.
            this.spread.may_cut = !reads_own_results(this.pass, this.code);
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
        piece: &dyn Fn(&mut Self, &'a Region),
    ) {
        let print = |this: &mut Self, region: &'a Region, column: &str| {
            this.printer.bind(region.params[0], format!("({column} + l)"));
            this.spread.set(region.params[0], Kind::Step);
            this.printer.bind(region.params[1], "line");
            piece(this, region);
        };
        if self.lines.is_flat {
            self.open(format_args!("for (u64 at = {from}, count; at < {to}; at += count) {{"));
            self.line(format_args!("count = least({to} - at, LANES);"));
            print(self, body, "at");
            return self.close();
        }
        let width = self.width();
        self.open(format_args!(
            "for (u64 at = {from}, line = at / {width}, column = at % {width}; at < {to};) {{"
        ));
        self.line(format_args!("if (column == {width}) column = 0, ++line;"));
        let (region, end) = match inside {
            None => (body, width),
            Some(inside) => {
                let [before, after] = Lines::margins(self.pass, self.lines.depth);
                self.open(format_args!("if (column < {before} || column + {after} >= {width}) {{"));
                self.line("u64 count = 1;");
                print(self, body, "column");
                self.line("++at, ++column;");
                self.line("continue;");
                self.close();
                (inside, format!("{width} - {after}"))
            }
        };
        self.line(format_args!("u64 count = least(least({to} - at, {end} - column), LANES);"));
        print(self, region, "column");
        self.line("at += count, column += count;");
        self.close();
    }
}
