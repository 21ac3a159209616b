//! Prints a tiled transpose.
//!
//! For each tile, the lanes first read along the sources' contiguous axis into the stage, and then
//! write along the last axis of the result.

use accel_ir::{Loop, Region, Sink};

use super::lanes::Continuation;
use super::uniformity::Variation;
use super::{Writer, word};

const TRANSPOSE: &str = include_str!("../h/transpose.h");

impl<'a> Writer<'a> {
    /// A task's rows are tile numbers, and its steps are the launch's range of the first axis.
    pub(super) fn transpose(&mut self, nest: &'a Loop, axis: usize, side: u64) -> Option<()> {
        let Sink::Scan { sweep, .. } = &nest.sink else { return None };
        let last = self.kernel.outer.len() - 1;
        let staged = self.code.types(&nest.body.yields).into_iter().enumerate();
        let arrays = Vec::from_iter(staged.map(|(k, ty)| (format!("read{k}"), ty)));
        // Padding keeps the elements of a tile's column from competing for a few cache sets.
        let pitch = side + side / 16;
        // Eight extra lines after the tile receive its columns, transposed eight at a time.
        let bytes = self.arrays("Stage", &arrays, (side + 8) * pitch);
        self.stage_in_scratch(bytes);
        self.definitions.line(TRANSPOSE);
        self.line(format_args!("const u64 pitch = {pitch}, transposed = {side} * pitch;"));
        self.line(format_args!("u64 last[{}] = {{0}};", self.kernel.reads.len()));
        let skew = match self.variant.streams {
            true => format!("(u64)out0 % 64 / sizeof *out0 % {side}"),
            false => "0".into(),
        };
        self.line("// Tiles start this much early on the last axis, to write whole cache lines.");
        self.line(format_args!("const u64 skew = {skew};"));

        self.open("for (u64 tile = first_row; tile < end_row; ++tile) {");
        self.line("u64 rest = tile;");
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
                "const u64 tiles{k} = ({high} - {low} + {}) / {step} + {more};",
                step - 1
            ));
            self.line(format_args!("const u64 start{k} = {low} + rest % tiles{k} * {step};"));
            self.line(format_args!(
                "const u64 corner{k} = umin(start{k} - umin(start{k}, {early}), {high});"
            ));
            self.line(format_args!(
                "const u64 size{k} = umin(start{k} + {step} - {early}, {high}) - corner{k};"
            ));
            self.line(format_args!("rest /= tiles{k};"));
        }

        self.line(format_args!("if (size{last} == 0) continue;"));

        self.open_tile(&nest.body, last, axis);
        let epilogue = |this: &mut Self| {
            for (k, &value) in nest.body.yields.iter().enumerate() {
                let value = this.printer.name(value);
                this.line(format_args!("stage->read{k}[line * pitch + l] = {value};"));
            }
        };
        self.lanes(
            &nest.body.stmts,
            Continuation { live_out: &[], used: &nest.body.yields, epilogue: Some(&epilogue) },
        );
        self.close();

        self.open_tile(sweep, axis, last);
        for ((array, ty), &param) in arrays.iter().zip(&sweep.params[last + 1..]) {
            let start = format!("({}*)stage->{array}", word(*ty));
            self.line(format_args!(
                "if (line % 8 == 0) transpose_{}({start} + transposed, {start} + line, pitch, count);",
                word(*ty)
            ));
            self.bind_varying(param, &format!("stage->{array}[transposed + line % 8 * pitch + l]"));
        }
        self.lanes(&sweep.stmts, Continuation::default());
        self.close();
        self.close();
        Some(())
    }

    /// Opens a loop over a tile along the axis `lines`. The lanes lie along the axis `lanes`.
    fn open_tile(&mut self, region: &Region, lines: usize, lanes: usize) {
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
        self.uniformity.set(region.params[lanes], Variation::UnitStride);
    }
}
