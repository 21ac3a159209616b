//! Fused loops over rows that are too long for registers (`cached_rows.cuh`), as in a softmax over
//! a vocabulary. The head of a row stays in registers between the loops, and the rest in the
//! caches.
//!
//! The grid is only as large as the caches allow, and each block takes one row after another.

use accel_codegen::c::{Printer, names};
use accel_codegen::tile::ThreadMapping;
use accel_ir::Stmt;
use accel_opt::kernel::Operand;

use super::lambda::{bind_fields, elements, operator};
use super::{Parameter, TiledKernel, rows};

/// Prints the prefetch of the block's next row, since memory would be idle during the later loops
/// of this one. A kernel that stores its rows keeps memory busy anyway.
fn prefetch_next_row(
    printer: &mut Printer<'_>,
    TiledKernel { kernel, variant, .. }: TiledKernel<'_>,
) {
    let has_rows = |column: &Operand| column.shape == kernel.space();
    // A derived kernel runs in chunks, and may have only part of a column in memory.
    if kernel.derivation > 0 || kernel.writes.iter().any(has_rows) {
        return;
    }
    for (k, _) in kernel.reads.iter().enumerate().filter(|(_, read)| has_rows(read)) {
        let (threads, column) = (variant.threads, names::input(k));
        printer.text.line(format_args!(
            "if (row + gridDim.x < end_row) prefetch_l2<{threads}>({column} + (row + gridDim.x) * end, end);"
        ));
    }
}

pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let ThreadMapping::LongRows { held, .. } = tiled.variant.tiling.mapping else { return None };
    let (index, threads, body) =
        (tiled.variant.tiling.index, tiled.variant.threads, &tiled.nest.body);
    let is_loop = |stmt: &Stmt| matches!(stmt, Stmt::Loop(_));
    let (loops, after) = body.stmts.split_at(body.stmts.iter().rposition(is_loop)? + 1);
    printer
        .text
        .line(format_args!("const {index} thread = threadIdx.x, head = {};", held * threads));
    printer.text.line("#pragma unroll 1");
    printer.text.open(format_args!(
        "for ({index} row = first_row + blockIdx.x; row < end_row; row += gridDim.x) {{"
    ));
    printer.bind(body.params[0], "row");
    printer.bind(body.params[1], "thread");
    let mut is_reversed = false;
    for (k, stmts) in loops.split_inclusive(is_loop).enumerate() {
        let [plain @ .., Stmt::Loop(nest)] = stmts else { continue };
        printer.stmts(plain);
        printer.text.open(format_args!("const auto total{k} = [&] {{"));
        operator(printer, &nest.operator, "");
        let fold = if nest.body.params.is_empty() {
            let own = printer.names(&nest.body.yields);
            format!("group_all_reduce<{threads}>(Element{{{own}}}, {threads}, combine)")
        } else {
            let (width, tile) = elements(printer, nest, index);
            let shape = format!("{threads}, {width}, {is_reversed}");
            is_reversed = !is_reversed;
            format!("fold_cached_row<{shape}>(head, end, {tile}, point, combine)")
        };
        printer.text.line(format_args!("return {fold};"));
        printer.text.close("}();");
        bind_fields(printer, &nest.results, &format!("total{k}"));
        if k == 0 {
            prefetch_next_row(printer, tiled);
        }
    }
    printer.text.line("// The next row reuses the shared memory of the folds.");
    printer.text.line("__syncthreads();");
    printer.text.line("if (thread != 0) continue;");
    printer.stmts(after);
    printer.text.close("}");
    Some(rows::ranges(index))
}
