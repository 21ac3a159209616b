//! Rows that teams hold in registers. Every lane runs all the code, and gets each fold of its row.

use accel_codegen::c::Printer;
use accel_codegen::tile::{ThreadGroup, ThreadMapping};
use accel_ir::Stmt;

use super::lambda::{bind_fields, operator};
use super::{Parameter, TiledKernel, rows};

pub(super) fn print(printer: &mut Printer<'_>, tiled: TiledKernel<'_>) -> Option<Vec<Parameter>> {
    let ThreadMapping::Rows(ThreadGroup { lanes, iterations, sure, width, is_ordered }) =
        tiled.variant.tiling.mapping
    else {
        return None;
    };
    let (index, body) = (tiled.variant.tiling.index, &tiled.nest.body);
    rows::row_of_team(printer, tiled, lanes);
    printer.text.line(format_args!("const {index} lane = threadIdx.x % {lanes};"));
    printer.bind(body.params[1], "lane");
    let each = if is_ordered { iterations * width } else { width };
    let live = if sure > 0 { lanes.to_string() } else { format!("(end + {}) / {each}", each - 1) };
    printer.text.line(format_args!("const u32 live = {live};"));

    for (k, stmts) in body.stmts.split_inclusive(|stmt| matches!(stmt, Stmt::Loop(_))).enumerate() {
        let [plain @ .., Stmt::Loop(nest)] = stmts else {
            printer.stmts(stmts);
            continue;
        };
        printer.stmts(plain);
        operator(printer, &nest.operator, &k.to_string());
        let own = printer.names(&nest.body.yields);
        let fold = format!("fold_team<{lanes}>(Part{k}{{{own}}}, live, combine{k})");
        printer.text.line(format_args!("const Part{k} total{k} = {fold};"));
        printer.text.gap();
        bind_fields(printer, &nest.results, &format!("total{k}"));
    }
    Some(rows::ranges(index))
}
