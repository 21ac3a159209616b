//! Folds rows that lie side by side, through the templates of `columns.cuh`.

use accel_codegen::c::Printer;
use accel_codegen::tile::ThreadMapping;
use accel_ir::Type;

use super::lambda::{bind_fields, operator, parts};
use super::{Argument, Parameter, TiledKernel, rows};

pub(super) fn print(
    printer: &mut Printer<'_>,
    tiled: TiledKernel<'_>,
    across: u32,
) -> Option<Vec<Parameter>> {
    let TiledKernel { variant, tuning, .. } = tiled;
    let ThreadMapping::Columns { rows: abreast, steps } = variant.tiling.mapping else {
        return None;
    };
    let (before, nest, after) = tiled.nest.body.split_at_loop()?;
    let (index, down) = (variant.tiling.index, variant.threads / across);
    for line in [
        "const u32 strip = blockIdx.x % strips, block = blockIdx.x / strips;",
        &format!(
            "const {index} own = first_row + (({index})strip * {across} + threadIdx.x % {across}) * {abreast};"
        ),
        "// A thread beyond the last rows repeats those, and keeps nothing.",
        &format!("const {index} row = own < end_row ? own : end_row - {abreast};"),
    ] {
        printer.text.line(line);
    }
    printer.bind(tiled.nest.body.params[0], "row");
    printer.stmts(before);
    operator(printer, &nest.operator, "");
    let (width, tile) = parts(printer, nest, index);

    let (text, shape) = (&mut printer.text, format!("{across}, {down}"));
    text.gap();
    for line in [
        &format!(
            "const {index} from = begin + block * span, to = from + count_before(from, end, span);"
        ),
        &format!(
            "Part total = fold_strip<{shape}, {width}, {}>(from, to, span, {tile}, point, combine);",
            steps.stride
        ),
        &format!("partials += (u64)strip * slots * {across} * Words<Part>::COUNT;"),
        "arrivals += (u64)strip * slots;",
        &format!(
            "if (!fold_strips<{shape}, {}>(total, block, blocks, partials, arrivals, combine)) return;",
            tuning.column_fan_in()
        ),
        &format!("if (threadIdx.x >= {across} || own != row) return;"),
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
