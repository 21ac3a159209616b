//! Folds a row, in one launch and in operand order, through the templates of `fold.cuh`. One thread
//! goes on, with the result in `total`.

use accel_codegen::c::Printer;
use accel_ir::Loop;

use super::lambda::{operator, parts};
use super::{Argument, Parameter, TiledKernel};
use crate::strategy::{Schedule, WARP};

pub(super) fn print(
    printer: &mut Printer<'_>,
    tiled: TiledKernel<'_>,
    nest: &Loop,
) -> Vec<Parameter> {
    let TiledKernel { kernel, variant, tuning, .. } = tiled;
    let (index, threads, commutes) =
        (variant.tiling.index, variant.threads, kernel.layout().commutes);
    operator(printer, &nest.operator, "");
    let (width, tile) = parts(printer, nest, index);
    let work = format!("{tile}, point, combine");
    let text = &mut printer.text;
    text.gap();
    if let Schedule::Teams { lanes, .. } = variant.schedule {
        text.line(format_args!("// A team of {lanes} folds the row."));
        text.line(format_args!(
            "Part total = fold_range<{lanes}, {width}, {commutes}>(begin, end, {work});"
        ));
        text.line(format_args!("if (threadIdx.x % {lanes} != 0) return;"));
        return Vec::new();
    }
    let (warps, fan_in) = (threads / WARP, tuning.fan_in);
    for line in [
        "// Each warp folds a span of the row, each block its warps, and a tree the blocks.",
        &format!("const {index} start = begin + block * span * {warps};"),
        &format!("const {index} from = start + threadIdx.x / {WARP} * span;"),
        &format!("const {index} to = from + span < end ? from + span : end;"),
        &format!("Part total = fold_range<{WARP}, {width}, {commutes}>(from, to, {work});"),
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
