//! A pass that folds each row, in one launch and in operand order.
//!
//! The pass's operator, its point and its tile become lambdas, which the templates of `fold.cuh`
//! call. One thread ends up with each row's result, and runs what follows the fold.

use accel_core::c::Printer;
use accel_core::ir::{Loop, Region, Type, Value};

use super::{Argument, Parameter};
use crate::strategy::{Class, Schedule, Tuning, WARP};

/// Gives `None` if `rows` holds no loop.
pub(super) fn print(
    printer: &mut Printer<'_>,
    rows: &Loop,
    class: Class,
    tuning: &Tuning,
) -> Option<Vec<Parameter>> {
    let (before, nest, after) = rows.body.split_at_loop()?;
    let (index, threads) = (class.tiling.index, tuning.threads);
    let mut parameters = vec![
        Parameter::new(Argument::OuterBegin, index, "first_row"),
        Parameter::new(Argument::OuterEnd, index, "end_row"),
        Parameter::new(Argument::InnerBegin, index, "begin"),
        Parameter::new(Argument::InnerEnd, index, "end"),
    ];
    let row = match class.schedule {
        Schedule::Teams(lanes) => {
            format!("({index})blockIdx.x * {} + threadIdx.x / {lanes}", threads / lanes)
        }
        _ => "blockIdx.x / blocks".to_string(),
    };
    printer.text.line(format_args!("const {index} row = first_row + {row};"));
    printer.text.line("if (row >= end_row) return;");
    printer.bind(rows.body.params[0], "row");
    printer.stmts(before);

    let (width, work) = lambdas(printer, nest, index);
    printer.text.gap();
    let text = &mut printer.text;
    if let Schedule::Teams(lanes) = class.schedule {
        text.line(format_args!("// A team of {lanes} folds the row."));
        text.line(format_args!("Part total = fold_range<{lanes}, {width}>(begin, end, {work});"));
        text.line(format_args!("if (threadIdx.x % {lanes} != 0) return;"));
    } else {
        let (warps, fan_in) = (threads / WARP, tuning.fan_in);
        for line in [
            "// Each warp folds a span of the row, each block its warps, and a tree the blocks.",
            "const u32 block = blockIdx.x % blocks;",
            &format!("const {index} start = begin + block * span * {warps};"),
            &format!("const {index} from = start + threadIdx.x / {WARP} * span;"),
            &format!("const {index} to = from + span < end ? from + span : end;"),
            &format!("Part total = fold_range<{WARP}, {width}>(from, to, {work});"),
            &format!("const {index} spans = (end - start + span - 1) / span;"),
            &format!(
                "total = fold_warps<{warps}>(total, spans < {warps} ? (u32)spans : {warps}, combine);"
            ),
            "const u64 slot = (u64)(row - first_row) * slots;",
            "partials += slot * Words<Part>::COUNT;",
            &format!(
                "if (!fold_blocks<{warps}, {fan_in}>(total, block, blocks, partials, arrivals + slot, combine)) return;"
            ),
            "if (threadIdx.x != 0) return;",
        ] {
            text.line(line);
        }
        parameters.extend([
            Parameter::new(Argument::Span, index, "span"),
            Parameter::new(Argument::Blocks, Type::U32, "blocks"),
            Parameter::new(Argument::Slots, Type::U32, "slots"),
            Parameter::new(Argument::Partials, "u32*", "partials"),
            Parameter::new(Argument::Arrivals, "u32*", "arrivals"),
        ]);
    }
    printer.text.gap();
    printer.text.line("// One thread finishes the row.");
    bind_fields(printer, &nest.results, "total");
    printer.stmts(after);
    Some(parameters)
}

/// Prints `Part` and the lambdas. Gives the width of a tile, and the lambdas as arguments.
fn lambdas(printer: &mut Printer<'_>, nest: &Loop, index: Type) -> (usize, &'static str) {
    printer.text.open("struct Part {");
    for (k, &value) in nest.results.iter().enumerate() {
        printer.text.line(format_args!("{} field{k};", printer.ty(value)));
    }
    printer.text.close("};");
    let (earlier, later) = nest.operator.params.split_at(nest.results.len());
    bind_fields(printer, earlier, "a");
    bind_fields(printer, later, "b");
    lambda(printer, "combine", "const Part& a, const Part& b", &nest.operator);
    printer.bind(nest.body.params[0], "at");
    lambda(printer, "point", &format!("{index} at"), &nest.body);
    let Some(tile) = &nest.tile else { return (1, "point, point, combine") };
    printer.bind(tile.body.params[0], "first");
    lambda(printer, "tile", &format!("{index} first"), &tile.body);
    (tile.width, "tile, point, combine")
}

fn lambda(printer: &mut Printer<'_>, name: &str, params: &str, region: &Region) {
    printer.text.open(format_args!("const auto {name} = [&]({params}) {{"));
    printer.stmts(&region.stmts);
    let yields = printer.names(&region.yields);
    printer.text.line(format_args!("return Part{{{yields}}};"));
    printer.text.close("};");
}

fn bind_fields(printer: &mut Printer<'_>, values: &[Value], part: &str) {
    for (k, &value) in values.iter().enumerate() {
        printer.bind(value, format!("{part}.field{k}"));
    }
}
