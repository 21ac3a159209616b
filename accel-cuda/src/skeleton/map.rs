//! A pass of independent points. Each thread takes one tile, and the last the tail point by point.

use accel_core::c::Printer;
use accel_core::ir::{Loop, Region};

use super::{Argument, Parameter};
use crate::strategy::{Class, Tuning};

pub(super) fn print(
    printer: &mut Printer<'_>,
    nest: &Loop,
    class: Class,
    tuning: &Tuning,
) -> Vec<Parameter> {
    let (index, threads) = (class.tiling.index, tuning.threads);
    let width = nest.tile.as_ref().map_or(1, |tile| tile.width);
    let thread = format!("({index})blockIdx.x * {threads} + threadIdx.x");
    printer.text.line(format_args!("const {index} first = begin + ({thread}) * {width};"));
    printer.text.open(format_args!("if (first + {width} <= end) {{"));
    match &nest.tile {
        None => body(printer, &nest.body, "first"),
        Some(tile) => {
            printer.text.line("// A whole tile.");
            body(printer, &tile.body, "first");
            printer.text.reopen("} else {");
            printer.text.line("// The tail.");
            printer.text.line("#pragma unroll 1");
            printer.text.open(format_args!("for ({index} at = first; at < end; ++at) {{"));
            body(printer, &nest.body, "at");
            printer.text.close("}");
        }
    }
    printer.text.close("}");
    vec![
        Parameter::new(Argument::OuterBegin, index, "begin"),
        Parameter::new(Argument::OuterEnd, index, "end"),
    ]
}

fn body(printer: &mut Printer<'_>, region: &Region, position: &str) {
    printer.bind(region.params[0], position);
    printer.stmts(&region.stmts);
}
