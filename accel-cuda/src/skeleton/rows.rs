//! What the passes with an inner loop share: finding a thread's row, and finishing it.

use accel_codegen::c::Printer;
use accel_ir::{Sink, Type};

use super::lambda::bind_fields;
use super::{Argument, Parameter, TiledKernel, count, fold, prefetch, scan};
use crate::strategy::{Schedule, WARP};

/// The ranges of both loops.
pub(super) fn ranges(index: Type) -> Vec<Parameter> {
    vec![
        Parameter::new(Argument::OuterBegin, index, "first_row"),
        Parameter::new(Argument::OuterEnd, index, "end_row"),
        Parameter::new(Argument::InnerBegin, index, "begin"),
        Parameter::new(Argument::InnerEnd, index, "end"),
    ]
}

/// The numbers of a tree of blocks.
pub(super) fn tree() -> [Parameter; 2] {
    [
        Parameter::new(Argument::Blocks, Type::U32, "blocks"),
        Parameter::new(Argument::Slots, Type::U32, "slots"),
    ]
}

/// Prints `row`, for a team of `lanes`.
pub(super) fn row_of_team(
    printer: &mut Printer<'_>,
    TiledKernel { nest, variant, .. }: TiledKernel<'_>,
    lanes: u32,
) {
    let (index, teams) = (variant.tiling.index, variant.threads / lanes);
    let text = &mut printer.text;
    text.line(format_args!(
        "const {index} own = first_row + ({index})blockIdx.x * {teams} + threadIdx.x / {lanes};"
    ));
    if lanes == 1 || lanes >= WARP {
        text.line("if (own >= end_row) return;");
        text.line(format_args!("const {index} row = own;"));
    } else {
        text.line("// A warp stays whole, so its teams beyond the last row repeat that.");
        text.line(format_args!("if (own - threadIdx.x % {WARP} / {lanes} >= end_row) return;"));
        text.line(format_args!("const {index} row = own < end_row ? own : end_row - 1;"));
    }
    printer.bind(nest.body.params[0], "row");
}

/// Gives `None` if the outer loop holds no loop.
pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let (before, nest, after) = tiled.nest.body.split_at_loop()?;
    let (index, schedule) = (tiled.variant.tiling.index, tiled.variant.schedule);
    let mut parameters = ranges(index);
    if let Schedule::Teams { lanes, .. } | Schedule::Skewed(lanes) = schedule {
        row_of_team(printer, tiled, lanes);
    } else {
        // Only a form that is run in parts can resume.
        let resumes = schedule != Schedule::Blocks && tiled.kernel.derivation > 0;
        let block = match schedule {
            Schedule::Blocks => "blockIdx.x",
            _ if resumes => "(first_block + ticket.number)",
            _ => "ticket.number",
        };
        parameters.extend(
            resumes.then(|| Parameter::new(Argument::FirstBlock, Type::U32, "first_block")),
        );
        if schedule != Schedule::Blocks {
            printer.text.line("const Ticket ticket = take_ticket(links);");
            parameters.push(Parameter::new(Argument::Links, "u64*", "links"));
        }
        // With one row, nothing needs to divide.
        let [row, block] = match tiled.kernel.outer.is_empty() {
            true => ["0".to_string(), block.to_string()],
            false => [format!("{block} / blocks"), format!("{block} % blocks")],
        };
        printer.text.line(format_args!("[[maybe_unused]] const {index} row = first_row + {row};"));
        printer.text.line(format_args!("const u32 block = {block};"));
        printer.bind(tiled.nest.body.params[0], "row");
        parameters.extend(tree());
    }
    printer.stmts(before);
    let tiles = match schedule {
        // With several fields, a scan has no register to spare.
        Schedule::Chain { .. } if tiled.kernel.element.len() > 1 => None,
        Schedule::Chain { iterations: tiles, .. } | Schedule::Pack(tiles) => Some(tiles),
        _ => (schedule == Schedule::Count).then_some(1),
    };
    if let Some(tiles) = tiles {
        let span = (tiles * tiled.variant.threads) as usize * tiled.variant.run().width;
        prefetch::for_later_block(printer, tiled, &nest.body, span);
    }

    match (&nest.sink, schedule) {
        (Sink::Scan { sweep, .. }, Schedule::Count | Schedule::Pack(_)) => {
            count::print(printer, tiled, nest, sweep)?
        }
        (Sink::Scan { sweep, tile }, _) => scan::print(printer, tiled, nest, sweep, tile.as_ref()),
        _ => parameters.extend(fold::print(printer, tiled, nest)),
    }
    printer.text.gap();
    printer.text.line("// One thread finishes the row.");
    bind_fields(printer, &nest.results, "total");
    printer.stmts(after);
    Some(parameters)
}
