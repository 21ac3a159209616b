//! Estimates how many simple instructions some scalar code takes.

use accel_ir::{Binary, Op, Region, Stmt, Type, Unary, Values};

/// A sequential loop, whose rounds are unknown. It is never worth repeating.
const LOOP_WORK: u64 = 1 << 12;

/// The instructions of some code, apart from its loads.
pub fn work_of(region: &Region, values: &Values) -> u64 {
    let mut total = 0;
    region.each_stmt(&mut |stmt, _| total += own_work(stmt, values));
    total
}

/// Those of one statement, without its regions.
pub fn own_work(stmt: &Stmt, values: &Values) -> u64 {
    let defs = stmt.results().iter().map(|&value| &values[value]);
    let repetition = if matches!(stmt, Stmt::While(_)) { LOOP_WORK } else { 0 };
    defs.map(|def| work(def.op, def.ty)).sum::<u64>() + repetition
}

fn work(op: Op, ty: Type) -> u64 {
    let base = match op {
        Op::Read(_) | Op::Fail(_) => 0,
        Op::Unary(op) if op.is_approximate() => 16,
        Op::Binary(op) if op.is_approximate() => 48,
        Op::Native(..) => 48,
        Op::Binary(Binary::Div | Binary::Rem) if ty.is_int() => 20,
        Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Div | Binary::Rem | Binary::Powi) => 8,
        _ => 1,
    };
    if ty == Type::F64 { 2 * base } else { base }
}
