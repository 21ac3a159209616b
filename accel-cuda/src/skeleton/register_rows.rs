//! Row-wise all-reduce with the row held in registers, as in a fused softmax or layer
//! normalisation.
//!
//! A group of threads takes each row. Every thread runs all the code on its own points, and
//! receives the result of each fold through `group_all_reduce` in `reduce.cuh`. Unlike a
//! hand-written softmax, the kernel may hold any sequence of folds and maps over the row.

use accel_codegen::c::Printer;
use accel_codegen::tile::{ThreadGroup, ThreadMapping};
use accel_ir::Stmt;

use super::lambda::{bind_fields, operator};
use super::{Parameter, TiledKernel, rows};

pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let ThreadMapping::Rows(ThreadGroup {
        threads,
        iterations,
        full_iterations,
        width,
        is_ordered,
    }) = tiled.variant.tiling.mapping
    else {
        return None;
    };
    let (index, body) = (tiled.variant.tiling.index, &tiled.nest.body);
    rows::row_of_group(printer, tiled, threads);
    printer.text.line(format_args!("const {index} thread = threadIdx.x % {threads};"));
    printer.bind(body.params[1], "thread");
    let per_thread = if is_ordered { iterations * width } else { width };
    let live = if full_iterations > 0 {
        threads.to_string()
    } else {
        format!("(end + {}) / {per_thread}", per_thread - 1)
    };
    printer.text.line(format_args!("const u32 live = {live};"));

    for (k, stmts) in body.stmts.split_inclusive(|stmt| matches!(stmt, Stmt::Loop(_))).enumerate() {
        let [plain @ .., Stmt::Loop(nest)] = stmts else {
            printer.stmts(stmts);
            continue;
        };
        printer.stmts(plain);
        operator(printer, &nest.operator, &k.to_string());
        let own = printer.names(&nest.body.yields);
        let fold = format!("group_all_reduce<{threads}>(Element{k}{{{own}}}, live, combine{k})");
        printer.text.line(format_args!("const Element{k} total{k} = {fold};"));
        printer.text.gap();
        bind_fields(printer, &nest.results, &format!("total{k}"));
    }
    Some(rows::ranges(index))
}
