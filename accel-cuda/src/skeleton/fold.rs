//! Folds a row, in one launch and in operand order, through the templates of `fold.cuh`. One thread
//! goes on, with the result in `total`.

use accel_core::c::Printer;
use accel_core::ir::Loop;

use super::lambda::part_lambda;
use super::{Argument, Parameter};
use crate::strategy::{Class, Schedule, Tuning, WARP};

pub(super) fn print(
    printer: &mut Printer<'_>,
    nest: &Loop,
    class: Class,
    tuning: &Tuning,
) -> Vec<Parameter> {
    let (index, threads) = (class.tiling.index, tuning.threads);
    printer.bind(nest.body.params[0], "at");
    part_lambda(printer, "point", &format!("{index} at"), &nest.body);
    let (mut width, mut work) = (1, "point, point, combine");
    if let Some(tile) = &nest.tile {
        printer.bind(tile.body.params[0], "first");
        part_lambda(printer, "tile", &format!("{index} first"), &tile.body);
        (width, work) = (tile.width, "tile, point, combine");
    }
    let text = &mut printer.text;
    text.gap();
    if let Schedule::Teams(lanes) = class.schedule {
        text.line(format_args!("// A team of {lanes} folds the row."));
        text.line(format_args!("Part total = fold_range<{lanes}, {width}>(begin, end, {work});"));
        text.line(format_args!("if (threadIdx.x % {lanes} != 0) return;"));
        return Vec::new();
    }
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
    vec![
        Parameter::new(Argument::Span, index, "span"),
        Parameter::new(Argument::Partials, "u32*", "partials"),
        Parameter::new(Argument::Arrivals, "u32*", "arrivals"),
    ]
}
