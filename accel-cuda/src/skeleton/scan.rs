//! Single-pass scan with decoupled look-back (`scan.cuh`), or a warp-level scan if a group of lanes
//! takes each row.
//!
//! Unlike the usual look-back, this one follows a fixed tree, so float results do not depend on
//! timing. After the printed code, only one thread for each row is still running, with the row's
//! total in `total`.

use accel_codegen::c::Printer;
use accel_ir::{Loop, Region, Type, Value};

use super::TiledKernel;
use super::lambda::{bind_fields, items, lambda, operator, structure};
use crate::strategy::{Schedule, WARP};

/// Prints the scan's lambdas, and `ops`, which holds them all. Returns the width of a tile.
pub(super) fn ops(
    printer: &mut Printer<'_>,
    index: Type,
    nest: &Loop,
    sweep: &Region,
    tile_sweep: Option<&Region>,
) -> usize {
    operator(printer, &nest.operator, "");
    let fields = nest.results.len();
    structure(printer, "Item", &["Element element"], &nest.body.yields[fields..]);
    let (width, tile) = items(printer, nest, index, |printer, yields| {
        format!("{{{}}}, {}", printer.names(&yields[..fields]), printer.names(&yields[fields..]))
            .trim_end_matches(", ")
            .to_string()
    });

    let bind_step = |printer: &mut Printer<'_>, params: &[Value], step: &str| {
        bind_fields(printer, &params[..fields], &format!("{step}.inclusive"));
        bind_fields(printer, &params[fields..2 * fields], &format!("{step}.exclusive"));
        bind_fields(printer, &params[2 * fields..], &format!("{step}.item"));
    };
    printer.bind(sweep.params[0], "at");
    bind_step(printer, &sweep.params[1..], "step");
    lambda(printer, "finish", &format!("{index} at, const Scanned<Item>& step"), sweep, |_| {});
    if let Some(whole) = tile_sweep {
        printer.bind(whole.params[0], "first");
        for (k, params) in whole.params[1..].chunks(sweep.params.len() - 1).enumerate() {
            bind_step(printer, params, &format!("steps[{k}]"));
        }
        let params = format!("{index} first, const Scanned<Item> (&steps)[{width}]");
        lambda(printer, "finish_tile", &params, whole, |_| {});
    }
    let finish_tile = if tile_sweep.is_some() { "finish_tile" } else { "finish" };
    let text = &mut printer.text;
    text.line(format_args!(
        "const auto ops = make_scan_ops(point, {tile}, combine, finish, {finish_tile});"
    ));
    text.gap();
    width
}

pub(super) fn print(
    printer: &mut Printer<'_>,
    TiledKernel { variant, tuning, .. }: TiledKernel<'_>,
    nest: &Loop,
    sweep: &Region,
    tile_sweep: Option<&Region>,
) {
    let width = ops(printer, variant.tiling.index, nest, sweep, tile_sweep);
    let text = &mut printer.text;
    if let Schedule::LanesPerRow { lanes, .. } | Schedule::PeeledScan(lanes) = variant.schedule {
        text.line(format_args!("// A group of {lanes} lanes scans the row."));
        let call = match variant.schedule {
            Schedule::LanesPerRow { batch, .. } => format!(
                "scan_range<{lanes}, {width}, {batch}, false>(begin, end, Partial<Element>{{}}, true, ops)"
            ),
            _ => {
                format!(
                    "scan_peeled<{lanes}, {width}, Element>(begin, end, row * end + begin, ops)"
                )
            }
        };
        text.line(format_args!("const Element total = {call}.value;"));
        return text.line(format_args!("if (threadIdx.x % {lanes} != 0) return;"));
    }
    let Schedule::SinglePassScan { iterations, in_registers } = variant.schedule else {
        unreachable!("a scan has no other")
    };
    let (warps, fan_in) = (variant.threads / WARP, tuning.scan_fan_in());
    text.line("// Each block scans its share of the row, and gets its prefix by look-back.");
    text.line(
        "u64* const nodes = lookback_state + 1 + (u64)(row - first_row) * slots * Words<Element>::COUNT;",
    );
    text.open(format_args!(
        "const Partial<Element> whole = scan_block<{warps}, {fan_in}, {iterations}, {in_registers}, {width}, Element>("
    ));
    text.line("begin, end, block, blocks, nodes, ticket.epoch, ops");
    text.close(");");
    text.line("if (!whole.any) return;");
    text.line("const Element total = whole.value;");
}
