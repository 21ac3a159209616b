//! Column scan (`column_scan.cuh`): adjacent threads scan adjacent rows, so that accesses coalesce
//! when the scanned axis is not the contiguous one.
//!
//! A block either walks down a whole strip of rows, or takes one tile of it and looks back.

use accel_codegen::c::Printer;
use accel_ir::{Sink, Type};

use super::lambda::bind_fields;
use super::{Argument, Parameter, TiledKernel, rows, scan};
use crate::strategy::ColumnStrip;

pub(super) fn print(
    printer: &mut Printer<'_>,
    tiled: TiledKernel<'_>,
    ColumnStrip { columns, iterations, looks_back }: ColumnStrip,
) -> Option<Vec<Parameter>> {
    let (before, nest, after) = tiled.nest.body.split_at_loop()?;
    let Sink::Scan { sweep, tile } = &nest.sink else { return None };
    let (index, threads) = (tiled.variant.tiling.index, tiled.variant.threads);
    let mut parameters = rows::ranges(index);
    let text = &mut printer.text;
    if looks_back {
        text.line("const Ticket ticket = take_ticket(lookback_state);");
        text.line(
            "const u32 strip = ticket.number % strips, block = first_block + ticket.number / strips;",
        );
        parameters.extend(rows::tree());
        parameters.extend([
            Parameter::new(Argument::Trees, Type::U32, "strips"),
            Parameter::new(Argument::FirstBlock, Type::U32, "first_block"),
            Parameter::new(Argument::LookbackState, "u64*", "lookback_state"),
        ]);
    } else {
        text.line("const u32 strip = blockIdx.x;");
    }
    text.line(format_args!("const {index} corner = first_row + ({index})strip * {columns};"));
    text.line("// A thread past the end repeats the last row, and so stores the same values.");
    text.line(format_args!("const {index} own = corner + threadIdx.x % {columns};"));
    text.line(format_args!("const {index} row = own < end_row ? own : end_row - 1;"));
    printer.bind(tiled.nest.body.params[0], "row");
    printer.stmts(before);
    let width = scan::ops(printer, index, nest, sweep, tile.as_ref());

    let text = &mut printer.text;
    text.line(format_args!(
        "typedef ColumnScan<{threads}, {columns}, {width}, {iterations}> Scan;"
    ));
    if looks_back {
        for line in [
            &format!("const u32 pitch = count_before(first_row, end_row, {columns});"),
            "const u64 slot = (u64)strip * slots * pitch + (row - corner);",
            "u64* const nodes = lookback_state + 1 + slot * Words<Element>::COUNT;",
            "const Element total = Scan::look_back<Element>(begin, end, block, blocks, nodes, pitch, ticket.epoch, ops);",
            "if (block + 1 < blocks) return;",
        ] {
            text.line(line);
        }
    } else {
        text.line("const Element total = Scan::walk<Element>(begin, end, ops);");
    }
    text.line(format_args!("if (threadIdx.x >= {columns} || own != row) return;"));
    bind_fields(printer, &nest.results, "total");
    printer.stmts(after);
    Some(parameters)
}
