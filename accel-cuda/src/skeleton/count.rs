//! A scan that counts, as a filter does, through the templates of `count.cuh`. One thread goes on,
//! with the count in `total`.

use accel_codegen::c::Printer;
use accel_ir::{Loop, Region, Value};

use super::TiledKernel;
use super::lambda::{bind_fields, items, lambda, structure};
use crate::strategy::{Schedule, WARP};

/// Gives `None` if the scan does not count.
pub(super) fn print(
    printer: &mut Printer<'_>,
    TiledKernel { kernel, variant, tuning, .. }: TiledKernel<'_>,
    nest: &Loop,
    sweep: &Region,
) -> Option<()> {
    let (index, counting) = (variant.tiling.index, kernel.layout().counting.as_ref()?);
    // The flag is not kept a second time.
    let kept = |carried: &[Value]| -> Vec<Value> {
        carried.iter().zip(&counting.carried).filter_map(|(&value, ty)| ty.map(|_| value)).collect()
    };
    structure(printer, "Kept", &[], &kept(&nest.body.yields[1..]));
    structure(printer, "Item", &["bool is_counted", "Kept kept"], &[]);
    let (width, tile) = items(printer, nest, index, |printer, yields| {
        format!("{} != 0, {{{}}}", printer.name(yields[0]), printer.names(&kept(&yields[1..])))
    });
    let names = ["at", "((i64)before + is_counted)", "(i64)before"];
    for (k, &param) in sweep.params.iter().enumerate() {
        printer.bind(param, *names.get(k).unwrap_or(&"is_counted"));
    }
    bind_fields(printer, &kept(&sweep.params[names.len()..]), "kept");
    let params = format!("{index} at, {index} before, bool is_counted, const Kept& kept");
    lambda(printer, "finish", &params, sweep, |_| {});

    let (warps, fan_in, text) = (variant.threads / WARP, tuning.scan_fan_in(), &mut printer.text);
    let function = match variant.schedule {
        Schedule::Pack(tiles) => format!("pack_block<{warps}, {fan_in}, {tiles}, {width}>"),
        _ => format!("count_block<{warps}, {fan_in}, {width}, {}>", counting.is_only_counted),
    };
    text.gap();
    text.open(format_args!("const Run<{index}> whole = {function}("));
    text.line(format_args!(
        "begin, end, block, blocks, links + 1, ticket.epoch, {tile}, point, finish"
    ));
    text.close(");");
    text.line("if (!whole.any) return;");
    text.line("const struct { i64 field0; } total = {(i64)whole.value};");
    Some(())
}
