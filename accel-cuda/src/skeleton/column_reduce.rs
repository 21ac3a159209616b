//! Column reduction (`column_reduce.cuh`): adjacent threads fold adjacent rows, so that loads
//! coalesce when the reduced axis is not the contiguous one.
//!
//! Unlike the usual column reduction, blocks combine their results in a fixed tree within the same
//! launch, and not by atomics or in a second kernel.

use accel_codegen::c::Printer;
use accel_codegen::tile::ThreadMapping;
use accel_ir::Type;

use super::lambda::{bind_fields, elements, operator};
use super::{Argument, Parameter, TiledKernel, rows};
use crate::strategy::batches_partial_tiles;

pub(super) fn print(
    printer: &mut Printer<'_>,
    tiled: TiledKernel<'_>,
    threads_x: u32,
) -> Option<Vec<Parameter>> {
    let TiledKernel { variant, tuning, .. } = tiled;
    let ThreadMapping::Columns { rows: rows_per_thread, steps } = variant.tiling.mapping else {
        return None;
    };
    let (before, nest, after) = tiled.nest.body.split_at_loop()?;
    let (index, threads_y) = (variant.tiling.index, variant.threads / threads_x);
    for line in [
        &format!("const u32 strip = {0} % strips, block = {0} / strips;", variant.block()),
        &format!(
            "const {index} own = first_row + (({index})strip * {threads_x} + threadIdx.x % {threads_x}) * {rows_per_thread};"
        ),
        "// A thread past the end recomputes the last rows, and stores nothing.",
        &format!("const {index} row = own < end_row ? own : end_row - {rows_per_thread};"),
    ] {
        printer.text.line(line);
    }
    printer.bind(tiled.nest.body.params[0], "row");
    printer.stmts(before);
    operator(printer, &nest.operator, "");
    let (width, tile) = elements(printer, nest, index);

    let (text, shape) = (&mut printer.text, format!("{threads_x}, {threads_y}"));
    text.gap();
    for line in [
        &format!(
            "const {index} from = begin + block * span, to = from + count_before(from, end, span);"
        ),
        &format!(
            "Element total = reduce_strip<{shape}, {width}, {}, {}>(from, to, span, {tile}, point, combine);",
            steps.stride,
            batches_partial_tiles(tiled.kernel)
        ),
        &format!("partials += (u64)strip * slots * {threads_x} * Words<Element>::COUNT;"),
        "arrivals += (u64)strip * slots;",
        &format!(
            "if (!grid_reduce_strip<{shape}, {}>(total, block, blocks, partials, arrivals, combine)) return;",
            tuning.column_fan_in()
        ),
        &format!("if (threadIdx.x >= {threads_x} || own != row) return;"),
    ] {
        text.line(line);
    }
    text.gap();
    bind_fields(printer, &nest.results, "total");
    printer.stmts(after);

    let mut parameters = rows::ranges(index);
    parameters.extend(rows::tree());
    parameters.extend([
        Parameter::new(Argument::Trees, Type::U32, "strips"),
        Parameter::new(Argument::Span, index, "span"),
        Parameter::new(Argument::Partials, "u32*", "partials"),
        Parameter::new(Argument::Arrivals, "u32*", "arrivals"),
    ]);
    Some(parameters)
}
