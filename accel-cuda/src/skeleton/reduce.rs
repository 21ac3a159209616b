//! Single-pass tree reduction of each row (`reduce.cuh`), by a group of a warp's threads or by one
//! or more blocks.
//!
//! Unlike the usual reduction, it needs no identity element, keeps the order of operands unless
//! they commute, and groups them independently of timing. After the printed code, only one thread
//! for each row is still running, with the result in `total`.

use accel_codegen::c::Printer;
use accel_ir::Loop;

use super::lambda::{elements, operator};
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
    let (width, tile) = elements(printer, nest, index);
    let lambdas = format!("{tile}, point, combine");
    let text = &mut printer.text;
    text.gap();
    if let Schedule::LanesPerRow { lanes, .. } = variant.schedule {
        text.line(format_args!("// A group of {lanes} lanes reduces the row."));
        text.line(format_args!(
            "Element total = group_reduce_range<{lanes}, {width}, {commutes}>(begin, end, {lambdas});"
        ));
        text.line(format_args!("if (threadIdx.x % {lanes} != 0) return;"));
        return Vec::new();
    }
    let (warps, fan_in) = (threads / WARP, tuning.fan_in);
    for line in [
        "// Reduce a span of the row in each warp, then across the block, then across blocks.",
        &format!("const {index} start = begin + block * span * {warps};"),
        &format!("const {index} from = start + threadIdx.x / {WARP} * span;"),
        &format!("const {index} to = from + span < end ? from + span : end;"),
        &format!(
            "Element total = group_reduce_range<{WARP}, {width}, {commutes}>(from, to, {lambdas});"
        ),
        &format!("const {index} spans = (end - start + span - 1) / span;"),
        &format!(
            "total = block_reduce<{warps}>(total, spans < {warps} ? (u32)spans : {warps}, combine);"
        ),
        "const u64 slot = (u64)(row - first_row) * slots;",
        "partials += slot * Words<Element>::COUNT;",
        &format!(
            "if (!grid_reduce<{warps}, {fan_in}>(total, block, blocks, partials, arrivals + slot, combine)) return;"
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
