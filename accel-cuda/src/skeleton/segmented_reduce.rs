//! Merge-path segmented reduction (`segmented_reduce.cuh`).
//!
//! Unlike the usual algorithm, it balances only blocks and not threads, and needs no fix-up kernel.
//! This skeleton prints the segments' offsets, their elements and the code that finishes a segment
//! as lambdas.

use accel_codegen::c::Printer;
use accel_ir::Sink;

use super::lambda::{bind_fields, items, lambda, operator, structure};
use super::{Argument, Parameter, TiledKernel};

pub(super) fn print(
    printer: &mut Printer<'_>,
    tiled: TiledKernel<'_>,
    staged: u32,
) -> Option<Vec<Parameter>> {
    let (before, nest, after) = tiled.nest.body.split_at_loop()?;
    let Sink::Segment(offsets) = &nest.sink else { return None };
    let (index, threads) = (tiled.variant.tiling.index, tiled.variant.threads);
    operator(printer, &nest.operator, "");

    printer.bind(offsets.params[0], "k");
    lambda(printer, "offset", &format!("{index} k"), offsets, |printer| {
        let offset = printer.name(offsets.yields[0]);
        printer.text.line(format_args!("return {offset};"));
    });
    structure(printer, "Item", &["Element element"], &[]);
    let (width, tile) =
        items(printer, nest, index, |printer, yields| format!("{{{}}}", printer.names(yields)));
    printer.bind(tiled.nest.body.params[0], "row");
    bind_fields(printer, &nest.results, "total");
    printer
        .text
        .open(format_args!("const auto finish = [&]({index} row, const Element& total) {{"));
    printer.stmts(before);
    printer.stmts(after);
    printer.text.close("};");

    printer.text.gap();
    printer.text.open(format_args!("segmented_reduce<{threads}, {width}, {staged}, Element>("));
    printer.text.line(format_args!(
        "first_row, end_row, span, lookback_state, offset, {tile}, point, combine, finish"
    ));
    printer.text.close(");");
    Some(vec![
        Parameter::new(Argument::OuterBegin, index, "first_row"),
        Parameter::new(Argument::OuterEnd, index, "end_row"),
        Parameter::new(Argument::Span, index, "span"),
        Parameter::new(Argument::LookbackState, "u64*", "lookback_state"),
    ])
}
