//! A sort or a selection of each row by one group of threads (`row_sort.cuh`).

use accel_codegen::c::Printer;
use accel_ir::Sink;

use super::lambda::{bind_fields, elements, lambda, structure};
use super::{Parameter, TiledKernel, rows};
use crate::strategy::Schedule;

pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let (before, nest, _) = tiled.nest.body.split_at_loop()?;
    let Sink::Sort { window, finish, .. } = &nest.sink else { return None };
    let (index, threads) = (tiled.variant.tiling.index, tiled.variant.threads);
    let (group, template) = match tiled.variant.schedule {
        Schedule::BitonicRows { group, items, is_unrolled } => {
            (group, format!("sort_row<{threads}, {group}, {items}, {is_unrolled}, Element>"))
        }
        Schedule::SampleSelect { room, batch } => {
            (threads, format!("select_row<{threads}, {room}, {batch}, Element>"))
        }
        _ => return None,
    };
    printer.text.line("if (end == 0) return;");
    rows::row_of_group(printer, tiled, group);
    printer.stmts(before);

    structure(printer, "Element", &[], &nest.body.yields);
    let less = accel_codegen::c::lexicographic_less(nest.body.yields.len());
    printer.text.line(format_args!(
        "const auto less = [](const Element& a, const Element& b) {{ return {less}; }};"
    ));
    elements(printer, nest, index);
    printer.bind(finish.params[0], "place");
    bind_fields(printer, &finish.params[1..], "words");
    lambda(printer, "finish", &format!("{index} place, Element words"), finish, |_| {});
    let window = window.map_or("0, end".to_string(), |window| printer.names(&window));
    printer.text.line(format_args!("{template}(end, {window}, point, less, finish);"));
    Some(rows::ranges(index))
}
