//! Estimates how long a C compiler takes for some code. Outlining and unrolling are bounded by it.

use accel_ir::{Binary, Code, Def, Op, Stmt, Unary, Values};

/// An operation of at least this [`cost`] gets a function of its own, which all operations of the
/// same kind share.
pub const COSTLY: usize = 24;
/// The cost of a sequential loop, apart from its body.
const LOOP_COST: usize = 96;

/// Estimates the time that a C compiler needs for some statements, in units of one addition.
pub fn cost(stmts: &[Stmt], values: &Values) -> usize {
    let one = |stmt: &Stmt| match stmt {
        Stmt::Let(value) => operation_cost(&values[*value], values),
        _ => {
            let own = if matches!(stmt, Stmt::While(_)) { LOOP_COST } else { 4 };
            own + stmt.regions().iter().map(|inner| cost(&inner.stmts, values)).sum::<usize>()
        }
    };
    stmts.iter().map(one).sum()
}

/// The [`cost`] of a whole function.
pub fn code_cost(code: &Code) -> usize {
    cost(&code.body.stmts, &code.values)
}

fn operation_cost(Def { op, ty, args }: &Def, values: &Values) -> usize {
    let words = ty.bytes().div_ceil(4);
    match *op {
        Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan) | Op::Binary(Binary::Powf) => 128,
        Op::Binary(Binary::Rem) if ty.is_float() => 128,
        Op::Unary(Unary::Sqrt | Unary::Rsqrt) => 8 * words,
        Op::Unary(op) if op.is_approximate() => COSTLY * words,
        Op::Binary(op) if op.is_approximate() => 2 * COSTLY * words,
        Op::Binary(Binary::Div | Binary::Rem)
            if ty.is_int() && !matches!(values[args[1]].op, Op::Const(_)) =>
        {
            COSTLY * words
        }
        Op::Binary(Binary::Div | Binary::Rem | Binary::Powi) => 8 * words,
        Op::Binary(Binary::Mirror | Binary::Wrap) | Op::Fail(_) => 16,
        Op::Binary(Binary::Mul | Binary::MulHi) if ty.is_int() => 3 * words,
        Op::Cast if ty.is_half() => 12,
        Op::Binary(Binary::Min | Binary::Max | Binary::Minimum | Binary::Maximum)
            if ty.is_float() =>
        {
            4
        }
        Op::Read(_) | Op::Binary(Binary::StrongMul) => 4,
        _ => 1,
    }
}
