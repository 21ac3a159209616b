//! Rows that teams hold in registers. Every lane runs all the code, and gets each fold of its row.

use accel_core::c::Printer;
use accel_core::ir::Stmt;
use accel_core::tile::{Cover, Team};

use super::lambda::{bind_fields, operator};
use super::{Kernel, Parameter, rows};

pub(super) fn print(printer: &mut Printer<'_>, kernel: Kernel<'_>) -> Option<Vec<Parameter>> {
    let Cover::Rows(Team { lanes, rounds, sure, width, is_ordered }) = kernel.class.tiling.cover
    else {
        return None;
    };
    let (index, body) = (kernel.class.tiling.index, &kernel.nest.body);
    rows::row_of_team(printer, kernel, lanes);
    printer.text.line(format_args!("const {index} lane = threadIdx.x % {lanes};"));
    printer.bind(body.params[1], "lane");
    let each = if is_ordered { rounds * width } else { width };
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
