//! Tiled contraction (`contraction.cuh`): a block stages the operands of both sides in shared
//! memory, and each thread folds a tile of outputs in registers.
//!
//! Unlike a matrix product, it takes any operands, element and operator. This skeleton prints them
//! as the lambdas `left`, `right`, `core`, `combine` and `finish`.

use accel_codegen::c::Printer;
use accel_codegen::tile::ContractionCode;
use accel_ir::text::commas;
use accel_ir::{Stmt, Value, Values};
use accel_opt::kernel::sections;

use super::lambda::{bind_fields, operator, returning, structure};
use super::{Argument, Parameter, TiledKernel, rows};
use crate::strategy::{ContractionTile, TileSide};

/// Prints the lambda `core`, which folds one step into all the accumulators of a thread. Each of
/// its [`sections`] is a loop over them.
fn core(
    printer: &mut Printer<'_>,
    code: ContractionCode<'_>,
    values: &Values,
    tile: ContractionTile,
) {
    let (sides, is_unrolled) = (tile.sides, tile.unroll > 1);
    let ([height, width], body) = (sides.map(|side| side.items), &code.core.body);
    let outputs = height * width;
    printer.text.open(format_args!(
        "const auto core = [&](const Tile::Step& step, Element (&leaves)[{outputs}], bool is_first) {{"
    ));
    // Reads the operands that a section uses, and opens its loop.
    let open_section = |printer: &mut Printer<'_>, stmts: &[Stmt], yields: &[Value]| {
        let mut used = yields.to_vec();
        stmts.iter().for_each(|stmt| stmt.each_use(values, &mut |value| used.push(value)));
        printer.text.open("{");
        for (side, (name, item)) in [("left", '/'), ("right", '%')].into_iter().enumerate() {
            let mut end = 0usize;
            for (k, &operand) in code.operands[side].iter().enumerate() {
                let (ty, items) = (values[operand].ty, sides[side].items);
                let offset = end.next_multiple_of(ty.bytes());
                end = offset + ty.bytes();
                if used.contains(&operand) {
                    printer.text.line(format_args!("{ty} {name}{k}[{items}];"));
                    printer.text.line(format_args!("step.{name}<{offset}>({name}{k});"));
                    printer.bind(operand, format!("{name}{k}[k {item} {width}]"));
                }
            }
        }
        printer.text.line("#pragma unroll");
        printer.text.open(format_args!("for (u32 k = 0; k < {outputs}; ++k) {{"));
        printer.stmts(stmts);
    };
    let close_section = |printer: &mut Printer<'_>| (0..2).for_each(|_| printer.text.close("}"));
    let mut start = 0;
    for (end, partial) in sections(&body.stmts, &body.yields, &code.operands.concat(), values) {
        printer.text.line(format_args!("{} partial{end}[{outputs}];", values[partial].ty));
        open_section(printer, &body.stmts[start..end], &[]);
        let name = printer.name(partial);
        printer.text.line(format_args!("partial{end}[k] = {name};"));
        close_section(printer);
        printer.bind(partial, format!("partial{end}[k]"));
        start = end;
    }
    let each_output = |printer: &mut Printer<'_>, statement: &str| {
        printer.text.line("#pragma unroll");
        printer.text.line(format_args!("for (u32 k = 0; k < {outputs}; ++k) {statement}"));
    };
    printer.text.line(format_args!("Element next[{outputs}];"));
    open_section(printer, &body.stmts[start..], &body.yields);
    let next = printer.names(&body.yields);
    printer.text.line(format_args!("next[k] = {{{next}}};"));
    if is_unrolled {
        printer.text.line("leaves[k] = is_first ? next[k] : combine(leaves[k], next[k]);");
    }
    close_section(printer);
    if !is_unrolled {
        // `is_first` is not a constant here, and one branch costs less than a select for each
        // output.
        printer.text.open("if (is_first) {");
        each_output(printer, "leaves[k] = next[k];");
        printer.text.reopen("} else {");
        each_output(printer, "leaves[k] = combine(leaves[k], next[k]);");
        printer.text.close("}");
    }
    printer.text.close("};");
}

pub(super) fn print(
    printer: &mut Printer<'_>,
    TiledKernel { nest, values, variant, tuning, .. }: TiledKernel<'_>,
    tile: ContractionTile,
) -> Option<Vec<Parameter>> {
    let ContractionTile { sides, depth, unroll, leaf, prefetches, is_split } = tile;
    let (code, index) = (ContractionCode::of(nest)?, variant.tiling.index);
    let [left, right] = sides.map(|TileSide { threads, items, follows_steps, .. }| {
        format!("Side<{threads}, {items}, {follows_steps}>")
    });
    let [height, width] = sides.map(TileSide::stride);
    for line in [
        &format!("const u32 down = (end1 - begin1 + {}) / {height};", height - 1),
        &format!("const u32 across = (end2 - begin2 + {}) / {width};", width - 1),
        "const u32 tiles = gridDim.x / blocks, tile = blockIdx.x % tiles, block = blockIdx.x / tiles;",
        &format!("[[maybe_unused]] const {index} batch = begin0 + tile / across / down;"),
        &format!(
            "const {index} first[2] = {{begin1 + ({index})(tile / across % down) * {height}, begin2 + ({index})(tile % across) * {width}}};"
        ),
        &format!("const {index} last[2] = {{end1 - 1, end2 - 1}};"),
        &format!(
            "const {index} from = begin + block * span, to = end - from < span ? end : from + span;"
        ),
    ] {
        printer.text.line(line);
    }

    for (side, (name, ty)) in [("left", "Left"), ("right", "Right")].into_iter().enumerate() {
        let region = code.sides[side];
        structure(printer, ty, &[], &region.yields);
        for (&param, name) in region.params.iter().zip(["batch", "at", "step"]) {
            printer.bind(param, name);
        }
        returning(printer, name, &format!("{index} at, {index} step"), region, ty);
    }
    operator(printer, &code.core.operator, "");
    printer
        .text
        .line(format_args!("typedef ContractionTile<{left}, {right}, {depth}, Left, Right> Tile;"));
    core(printer, code, values, tile);

    for (param, name) in code.output.into_iter().zip(["batch", "row", "column"]) {
        printer.bind(param, name);
    }
    bind_fields(printer, &code.core.results, "total");
    printer.text.open(format_args!(
        "const auto finish = [&]({index} row, {index} column, const Element& total) {{"
    ));
    printer.stmts(code.finish);
    let text = &mut printer.text;
    text.close("};");

    let (rows, outputs) = (sides[0].items, format!("Outputs<Element, {}>", sides[1].items));
    text.open(format_args!("const auto gather = [&](u32 item, {outputs}& outputs) {{"));
    match is_split {
        true => text.line(format_args!(
            "return Tile::gather<{}>(outputs, (u64)tile * {rows} + item, block, blocks, slots, partials, arrivals, combine);",
            tuning.column_fan_in()
        )),
        false => text.line("return true;"),
    }
    text.close("};");
    text.gap();
    text.line(format_args!("{outputs} totals[{rows}] = {{}};"));
    text.line(format_args!(
        "Tile::fold<{unroll}, {leaf}, {prefetches}>(totals, first, last, from, to, left, right, core, combine);"
    ));
    let used = commas(sides.map(|side| side.used));
    text.line(format_args!("Tile::finish_all<{used}>(totals, first, last, gather, finish);"));

    let bound = |group, k: usize| {
        Parameter::new(Argument::Axis(group, k), index, format!("{}{group}", ["begin", "end"][k]))
    };
    let mut parameters = Vec::from_iter((0..6).map(|k| bound(k / 2, k % 2)));
    parameters.extend([
        Parameter::new(Argument::InnerBegin, index, "begin"),
        Parameter::new(Argument::InnerEnd, index, "end"),
        Parameter::new(Argument::Span, index, "span"),
    ]);
    parameters.extend(rows::tree());
    if is_split {
        parameters.push(Parameter::new(Argument::Partials, "u32*", "partials"));
        parameters.push(Parameter::new(Argument::Arrivals, "u32*", "arrivals"));
    }
    Some(parameters)
}
