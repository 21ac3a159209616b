//! What the passes with an inner loop share: finding a thread's row, and finishing it.

use accel_core::c::Printer;
use accel_core::ir::{Loop, Sink, Type};

use super::lambda::{bind_fields, operator};
use super::{Argument, Parameter, fold, scan};
use crate::strategy::{Class, Schedule, Tuning};

/// Gives `None` if `rows` holds no loop.
pub(super) fn print(
    printer: &mut Printer<'_>,
    rows: &Loop,
    class: Class,
    tuning: &Tuning,
) -> Option<Vec<Parameter>> {
    let (before, nest, after) = rows.body.split_at_loop()?;
    let (index, threads) = (class.tiling.index, tuning.threads);
    let mut parameters = vec![
        Parameter::new(Argument::OuterBegin, index, "first_row"),
        Parameter::new(Argument::OuterEnd, index, "end_row"),
        Parameter::new(Argument::InnerBegin, index, "begin"),
        Parameter::new(Argument::InnerEnd, index, "end"),
    ];
    let row = match class.schedule {
        Schedule::Teams(lanes) => {
            format!("({index})blockIdx.x * {} + threadIdx.x / {lanes}", threads / lanes)
        }
        Schedule::Chain(_) => {
            printer.text.line("const Ticket ticket = take_ticket(links);");
            "ticket.number / blocks".to_string()
        }
        _ => "blockIdx.x / blocks".to_string(),
    };
    if !matches!(class.schedule, Schedule::Teams(_)) {
        parameters.push(Parameter::new(Argument::Blocks, Type::U32, "blocks"));
        parameters.push(Parameter::new(Argument::Slots, Type::U32, "slots"));
    }
    printer.text.line(format_args!("const {index} row = first_row + {row};"));
    printer.text.line("if (row >= end_row) return;");
    printer.bind(rows.body.params[0], "row");
    printer.stmts(before);

    operator(printer, &nest.operator);
    parameters.extend(match &nest.sink {
        Sink::Scan { sweep, tile } => {
            scan::print(printer, nest, sweep, tile.as_ref(), class, tuning)
        }
        _ => fold::print(printer, nest, class, tuning),
    });
    printer.text.gap();
    printer.text.line("// One thread finishes the row.");
    bind_fields(printer, &nest.results, "total");
    printer.stmts(after);
    Some(parameters)
}
