//! Scans a row in one pass, through the templates of `scan.cuh`. One thread goes on, with the fold of
//! the row in `total`.

use accel_codegen::c::Printer;
use accel_ir::{Loop, Region, Value};

use super::TiledKernel;
use super::lambda::{bind_fields, items, lambda, operator, structure};
use crate::strategy::{Schedule, WARP};

pub(super) fn print(
    printer: &mut Printer<'_>,
    TiledKernel { variant, tuning, .. }: TiledKernel<'_>,
    nest: &Loop,
    sweep: &Region,
    tile_sweep: Option<&Region>,
) {
    operator(printer, &nest.operator, "");
    let (index, fields) = (variant.tiling.index, nest.results.len());
    structure(printer, "Item", &["Part part"], &nest.body.yields[fields..]);
    let (width, tile) = items(printer, nest, index, |printer, yields| {
        format!("{{{}}}, {}", printer.names(&yields[..fields]), printer.names(&yields[fields..]))
            .trim_end_matches(", ")
            .to_string()
    });

    let bind_step = |printer: &mut Printer<'_>, params: &[Value], step: &str| {
        bind_fields(printer, &params[..fields], &format!("{step}.through"));
        bind_fields(printer, &params[fields..2 * fields], &format!("{step}.before"));
        bind_fields(printer, &params[2 * fields..], &format!("{step}.item"));
    };
    printer.bind(sweep.params[0], "at");
    bind_step(printer, &sweep.params[1..], "step");
    lambda(printer, "finish", &format!("{index} at, const Step<Item>& step"), sweep, |_| {});
    if let Some(whole) = tile_sweep {
        printer.bind(whole.params[0], "first");
        for (k, params) in whole.params[1..].chunks(sweep.params.len() - 1).enumerate() {
            bind_step(printer, params, &format!("steps[{k}]"));
        }
        let params = format!("{index} first, const Step<Item> (&steps)[{width}]");
        lambda(printer, "finish_tile", &params, whole, |_| {});
    }
    let finish_tile = if tile_sweep.is_some() { "finish_tile" } else { "finish" };
    let text = &mut printer.text;
    text.line(format_args!(
        "const auto work = make_work(point, {tile}, combine, finish, {finish_tile});"
    ));
    text.gap();

    if let Schedule::Teams { lanes, .. } | Schedule::Skewed(lanes) = variant.schedule {
        text.line(format_args!("// A team of {lanes} scans the row."));
        let call = match variant.schedule {
            Schedule::Teams { batch, .. } => format!(
                "scan_range<{lanes}, {width}, {batch}, false>(begin, end, Run<Part>{{}}, true, work)"
            ),
            _ => {
                format!("scan_skewed<{lanes}, {width}, Part>(begin, end, row * end + begin, work)")
            }
        };
        text.line(format_args!("const Part total = {call}.value;"));
        return text.line(format_args!("if (threadIdx.x % {lanes} != 0) return;"));
    }
    let Schedule::Chain { iterations, held } = variant.schedule else {
        unreachable!("a scan has no other")
    };
    let (warps, fan_in) = (variant.threads / WARP, tuning.scan_fan_in());
    text.line("// Each block scans its part of the row, and learns from a tree what precedes it.");
    text.line(
        "u64* const nodes = links + 1 + (u64)(row - first_row) * slots * Words<Part>::COUNT;",
    );
    text.open(format_args!(
        "const Run<Part> whole = scan_block<{warps}, {fan_in}, {iterations}, {held}, {width}, Part>("
    ));
    text.line("begin, end, block, blocks, nodes, ticket.epoch, work");
    text.close(");");
    text.line("if (!whole.any) return;");
    text.line("const Part total = whole.value;");
}
