//! Transposes, box by box. The lanes first read along the axis on which the sources are adjacent,
//! and then write along the last.

use accel_ir::{Loop, Region, Sink};

use super::lanes::Sequel;
use super::spread::Kind;
use super::{Writer, word};

const TURN: &str = include_str!("../h/turn.h");

impl<'a> Writer<'a> {
    /// The rows of a task are numbers of boxes, and its steps are the range of the first axis.
    pub(super) fn turn(&mut self, nest: &'a Loop, axis: usize, side: u64) -> Option<()> {
        let Sink::Scan { sweep, .. } = &nest.sink else { return None };
        let last = self.kernel.outer.len() - 1;
        let staged = self.code.types(&nest.body.yields).into_iter().enumerate();
        let arrays = Vec::from_iter(staged.map(|(k, ty)| (format!("read{k}"), ty)));
        // The elements of a column must not all compete for a few sets of the cache.
        let pitch = side + side / 16;
        // The eight lines after a box's own receive its columns.
        let bytes = self.arrays("Stage", &arrays, (side + 8) * pitch);
        self.stage_in_scratch(bytes);
        self.definitions.line(TURN);
        self.line(format_args!("const u64 pitch = {pitch}, turned = {side} * pitch;"));
        self.line(format_args!("u64 last[{}] = {{0}};", self.kernel.reads.len()));
        let skew = match self.variant.streams {
            true => format!("(u64)out0 % 64 / sizeof *out0 % {side}"),
            false => "0".into(),
        };
        self.line("// Boxes start this much early along the last axis, so that they write whole lines of the cache.");
        self.line(format_args!("const u64 skew = {skew};"));

        self.open("for (u64 box = first_row; box < end_row; ++box) {");
        self.line("u64 rest = box;");
        for k in (0..=last).rev() {
            let step = if k == axis || k == last { side } else { 1 };
            let [low, high] = if k == 0 {
                ["begin".into(), "end".into()]
            } else {
                ["0".into(), format!("extent{k}")]
            };
            let (more, early) =
                if k == last { (u64::from(self.variant.streams), "skew") } else { (0, "0") };
            self.line(format_args!(
                "const u64 boxes{k} = ({high} - {low} + {}) / {step} + {more};",
                step - 1
            ));
            self.line(format_args!("const u64 start{k} = {low} + rest % boxes{k} * {step};"));
            self.line(format_args!(
                "const u64 corner{k} = least(start{k} - least(start{k}, {early}), {high});"
            ));
            self.line(format_args!(
                "const u64 size{k} = least(start{k} + {step} - {early}, {high}) - corner{k};"
            ));
            self.line(format_args!("rest /= boxes{k};"));
        }

        self.line(format_args!("if (size{last} == 0) continue;"));

        self.open_box(&nest.body, last, axis);
        let ending = |this: &mut Self| {
            for (k, &value) in nest.body.yields.iter().enumerate() {
                let value = this.printer.name(value);
                this.line(format_args!("stage->read{k}[line * pitch + l] = {value};"));
            }
        };
        self.lanes(
            &nest.body.stmts,
            Sequel { later: &[], used: &nest.body.yields, ending: Some(&ending) },
        );
        self.close();

        self.open_box(sweep, axis, last);
        for ((array, ty), &param) in arrays.iter().zip(&sweep.params[last + 1..]) {
            let start = format!("({}*)stage->{array}", word(*ty));
            self.line(format_args!(
                "if (line % 8 == 0) turn_{}({start} + turned, {start} + line, pitch, count);",
                word(*ty)
            ));
            self.settle(param, &format!("stage->{array}[turned + line % 8 * pitch + l]"));
        }
        self.lanes(&sweep.stmts, Sequel::default());
        self.close();
        self.close();
        Some(())
    }

    /// Opens a loop over the lines of a box along one axis, whose lanes lie along another.
    fn open_box(&mut self, region: &Region, lines: usize, lanes: usize) {
        self.open(format_args!("for (u64 line = 0; line < size{lines}; ++line) {{"));
        self.line(format_args!("const u64 count = size{lanes};"));
        for (k, &param) in region.params[..self.kernel.outer.len()].iter().enumerate() {
            let step = if k == lanes {
                " + l"
            } else if k == lines {
                " + line"
            } else {
                ""
            };
            self.printer.bind(param, format!("(corner{k}{step})"));
        }
        self.spread.set(region.params[lanes], Kind::Step);
    }
}
