//! Single-pass stream compaction (`compaction.cuh`), for a scan that counts selected points, as a
//! filter's does.
//!
//! Unlike the usual compaction, it hands each point's rank to the scan's sweep, which may do more
//! than store the point. After the printed code, only one thread is still running, with the count
//! in `total`.

use accel_codegen::c::Printer;
use accel_ir::{Loop, Region, Value};

use super::TiledKernel;
use super::lambda::{bind_fields, items, lambda, structure};
use crate::strategy::{Schedule, WARP};

/// Returns `None` if the scan is not a count of selected points.
pub(super) fn print(
    printer: &mut Printer<'_>,
    TiledKernel { kernel, variant, tuning, .. }: TiledKernel<'_>,
    nest: &Loop,
    sweep: &Region,
) -> Option<()> {
    let (index, counting) = (variant.tiling.index, kernel.layout().counting.as_ref()?);
    // The payload leaves out the flag, which the item already holds.
    let payload = |carried: &[Value]| -> Vec<Value> {
        carried.iter().zip(&counting.carried).filter_map(|(&value, ty)| ty.map(|_| value)).collect()
    };
    structure(printer, "Payload", &[], &payload(&nest.body.yields[1..]));
    structure(printer, "Item", &["bool is_selected", "Payload payload"], &[]);
    let (width, tile) = items(printer, nest, index, |printer, yields| {
        format!("{} != 0, {{{}}}", printer.name(yields[0]), printer.names(&payload(&yields[1..])))
    });
    let names = ["at", "((i64)before + is_selected)", "(i64)before"];
    for (k, &param) in sweep.params.iter().enumerate() {
        printer.bind(param, *names.get(k).unwrap_or(&"is_selected"));
    }
    bind_fields(printer, &payload(&sweep.params[names.len()..]), "payload");
    let params = format!("{index} at, {index} before, bool is_selected, const Payload& payload");
    lambda(printer, "finish", &params, sweep, |_| {});

    let (warps, fan_in, text) = (variant.threads / WARP, tuning.scan_fan_in(), &mut printer.text);
    let function = match variant.schedule {
        Schedule::StagedCompaction(tiles) => {
            format!("compact_staged<{warps}, {fan_in}, {tiles}, {width}>")
        }
        _ => {
            format!("compact_by_ballot<{warps}, {fan_in}, {width}, {}>", counting.ignores_unflagged)
        }
    };
    text.gap();
    text.open(format_args!("const Partial<{index}> whole = {function}("));
    text.line(format_args!(
        "begin, end, block, blocks, lookback_state + 1, ticket.epoch, {tile}, point, finish"
    ));
    text.close(");");
    text.line("if (!whole.any) return;");
    text.line("const struct { i64 field0; } total = {(i64)whole.value};");
    Some(())
}
