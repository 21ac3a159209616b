//! What the reduction, scan and compaction skeletons share.
//!
//! These kernels have an outer loop over rows, and an inner loop along each row. This module prints
//! the prologue that finds a thread's row and the epilogue in which one thread finishes that row,
//! and calls the skeleton for the inner loop between them.

use accel_codegen::c::Printer;
use accel_ir::{Sink, Type};
use accel_opt::analysis::Stride;

use super::lambda::bind_fields;
use super::{Argument, Parameter, TiledKernel, compaction, prefetch, reduce, scan};
use crate::strategy::{Schedule, WARP};

/// The parameters for the ranges of the outer and the inner loop.
pub(super) fn ranges(index: Type) -> Vec<Parameter> {
    vec![
        Parameter::new(Argument::OuterBegin, index, "first_row"),
        Parameter::new(Argument::OuterEnd, index, "end_row"),
        Parameter::new(Argument::InnerBegin, index, "begin"),
        Parameter::new(Argument::InnerEnd, index, "end"),
    ]
}

/// The parameters that describe a tree of blocks.
pub(super) fn tree() -> [Parameter; 2] {
    [
        Parameter::new(Argument::Blocks, Type::U32, "blocks"),
        Parameter::new(Argument::Slots, Type::U32, "slots"),
    ]
}

/// Prints the variable `row`, for a kernel in which each group of `threads` takes one row.
pub(super) fn row_of_group(
    printer: &mut Printer<'_>,
    TiledKernel { nest, variant, .. }: TiledKernel<'_>,
    threads: u32,
) {
    let (index, groups) = (variant.tiling.index, variant.threads / threads);
    let text = &mut printer.text;
    text.line(format_args!(
        "const {index} own = first_row + ({index}){} * {groups} + threadIdx.x / {threads};",
        variant.block()
    ));
    if threads == 1 || threads >= WARP {
        text.line("if (own >= end_row) return;");
        text.line(format_args!("const {index} row = own;"));
    } else {
        text.line(
            "// Shuffles need the whole warp, so groups past the end recompute the last row.",
        );
        text.line(format_args!("if (own - threadIdx.x % {WARP} / {threads} >= end_row) return;"));
        text.line(format_args!("const {index} row = own < end_row ? own : end_row - 1;"));
    }
    printer.bind(nest.body.params[0], "row");
}

/// Whether adjacent rows read nearly the same elements of some array. If the blocks take the same part of
/// all rows together, those elements come from memory only once.
fn rows_overlap(TiledKernel { kernel, .. }: TiledKernel<'_>) -> bool {
    kernel.layout().accesses.iter().any(|access| {
        let (across, along) = (access.strides.get(kernel.outer.len() - 1), access.strides.last());
        matches!(
            (across, along),
            (Some(Stride::Invariant | Stride::Contiguous), Some(Stride::Contiguous))
        )
    })
}

/// Gives `None` if the outer loop holds no loop.
pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let (before, nest, after) = tiled.nest.body.split_at_loop()?;
    let (index, schedule) = (tiled.variant.tiling.index, tiled.variant.schedule);
    let mut parameters = ranges(index);
    if let Schedule::LanesPerRow { lanes, .. } | Schedule::PeeledScan(lanes) = schedule {
        row_of_group(printer, tiled, lanes);
    } else {
        // Only a derived kernel, which runs in chunks, can resume an earlier scan.
        let resumes = schedule != Schedule::BlockReduce && tiled.kernel.derivation > 0;
        let block = match schedule {
            Schedule::BlockReduce => tiled.variant.block(),
            _ if resumes => "(first_block + ticket.number)",
            _ => "ticket.number",
        };
        parameters.extend(
            resumes.then(|| Parameter::new(Argument::FirstBlock, Type::U32, "first_block")),
        );
        if schedule != Schedule::BlockReduce {
            printer.text.line("const Ticket ticket = take_ticket(lookback_state);");
            parameters.push(Parameter::new(Argument::LookbackState, "u64*", "lookback_state"));
        }
        // A single row needs no division.
        let [row, block] = match tiled.kernel.outer.is_empty() {
            true => ["0".to_string(), block.to_string()],
            false if schedule == Schedule::BlockReduce && rows_overlap(tiled) => {
                ["%", "/"].map(|op| format!("{block} {op} (gridDim.x / blocks)"))
            }
            false => [format!("{block} / blocks"), format!("{block} % blocks")],
        };
        printer.text.line(format_args!("[[maybe_unused]] const {index} row = first_row + {row};"));
        printer.text.line(format_args!("const u32 block = {block};"));
        printer.bind(tiled.nest.body.params[0], "row");
        parameters.extend(tree());
    }
    printer.stmts(before);
    let accesses = tiled.kernel.layout().accesses.iter();
    let streams = accesses.filter(|access| access.strides.last() == Some(&Stride::Contiguous));
    let tiles = match schedule {
        // A scan of several inputs has no register to spare for prefetching.
        Schedule::SinglePassScan { .. }
            if tiled.kernel.element.len() > 1 && streams.count() > 1 =>
        {
            None
        }
        Schedule::SinglePassScan { iterations: tiles, .. } | Schedule::StagedCompaction(tiles) => {
            Some(tiles)
        }
        _ => (schedule == Schedule::BallotCompaction).then_some(1),
    };
    if let Some(tiles) = tiles {
        let span = (tiles * tiled.variant.threads) as usize * tiled.variant.run().width;
        prefetch::for_later_block(printer, tiled, &nest.body, span);
    }

    match (&nest.sink, schedule) {
        (Sink::Scan { sweep, .. }, Schedule::BallotCompaction | Schedule::StagedCompaction(_)) => {
            compaction::print(printer, tiled, nest, sweep)?
        }
        (Sink::Scan { sweep, tile }, _) => scan::print(printer, tiled, nest, sweep, tile.as_ref()),
        _ => parameters.extend(reduce::print(printer, tiled, nest)),
    }
    printer.text.gap();
    printer.text.line("// One thread finishes the row.");
    bind_fields(printer, &nest.results, "total");
    printer.stmts(after);
    Some(parameters)
}
