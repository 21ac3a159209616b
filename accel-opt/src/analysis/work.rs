//! This module estimates how many simple instructions some scalar code executes.

use accel_ir::{Binary, Def, Op, Region, Stmt, Type, Unary, Values};

/// The cost of a sequential loop, whose trip count is unknown. It is so high that a loop is never
/// recomputed.
const LOOP_COST: u64 = 1 << 12;

/// The estimated instructions of a region, not counting its loads.
pub fn region_cost(region: &Region, values: &Values) -> u64 {
    let mut total = 0;
    region.each_hot_stmt(values, &mut |stmt| total += statement_cost(stmt, values));
    total
}

/// The estimated instructions of one statement, not counting its nested regions.
pub fn statement_cost(stmt: &Stmt, values: &Values) -> u64 {
    let defs = stmt.results().iter().map(|&value| &values[value]);
    let repetition = if matches!(stmt, Stmt::While(_)) { LOOP_COST } else { 0 };
    let cost = |def: &Def| match (def.op, def.args.get(1).map(|&arg| values[arg].op)) {
        (Op::Binary(Binary::Powi), Some(Op::Const(2))) => op_cost(Op::Binary(Binary::Mul), def.ty),
        _ => op_cost(def.op, def.ty),
    };
    defs.map(cost).sum::<u64>() + repetition
}

fn op_cost(op: Op, ty: Type) -> u64 {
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
