//! Cuts a long chain of dependent instructions into several loops.
//!
//! A core looks only so far ahead. If one round of a loop fills that window with instructions that
//! wait for each other, the next round cannot start, and most units idle.

use accel_ir::{Binary, Def, Op, Stmt, Unary, Value, Values};
use rustc_hash::FxHashMap;

/// The cycles of a chain that a core overlaps well with the next rounds.
const LINK: u32 = 48;

/// The cycles until the result of an operation, and its instructions, roughly.
fn timing(def: &Def) -> [u32; 2] {
    match def.op {
        Op::Unary(Unary::Rsqrt) => [24, 8],
        Op::Unary(op) if op.is_approximate() => [LINK, 20],
        Op::Binary(op) if op.is_approximate() => [2 * LINK, 40],
        Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Div) => [12, 4],
        Op::Binary(Binary::Mul | Binary::MulHi) | Op::MulAdd => [4, 1],
        _ => [if def.ty.is_float() { 3 } else { 1 }, 1],
    }
}

/// The statements in as many loops as they should have, each of which follows all that it needs.
pub(super) fn links(stmts: Vec<Stmt>, values: &Values) -> Vec<Vec<Stmt>> {
    let (mut ready, mut middles) = (FxHashMap::<Value, u32>::default(), Vec::new());
    let (mut length, mut instructions) = (0, 0);
    for stmt in &stmts {
        // Only plain arithmetic may change places, and stores go last.
        let [cycles, count] = match stmt {
            Stmt::Let(value) if !matches!(values[*value].op, Op::Fail(_)) => {
                timing(&values[*value])
            }
            Stmt::Store(_) => [0, 1],
            _ => return vec![stmts],
        };
        let mut start = 0;
        stmt.each_use(values, &mut |value| {
            start = start.max(ready.get(&value).copied().unwrap_or(0))
        });
        ready.extend(stmt.results().iter().map(|&value| (value, start + cycles)));
        middles.push(if stmt.writes() { u32::MAX } else { start + cycles / 2 });
        (length, instructions) = (length.max(start + cycles), instructions + count);
    }
    if length < 2 * LINK || instructions > 3 * length / 2 {
        return vec![stmts];
    }
    let last = (length - LINK / 2) / LINK;
    let mut links = vec![Vec::new(); last as usize + 1];
    stmts
        .into_iter()
        .zip(middles)
        .for_each(|(stmt, middle)| links[last.min(middle / LINK) as usize].push(stmt));
    links.retain(|link| !link.is_empty());
    links
}
