//! Loop fission: cuts a long chain of dependent instructions into several lane loops.
//!
//! A core's out-of-order window is limited. If one iteration fills the window with instructions
//! that wait for each other, the next iteration cannot start, and most execution units are idle.

use accel_ir::{Binary, Def, Op, Stmt, Unary, Value, Values};
use rustc_hash::FxHashMap;

/// The latency of a chain that a core can still overlap well with later iterations.
const CYCLES_PER_LOOP: u32 = 48;

/// The approximate latency in cycles and instruction count of an operation.
fn timing(def: &Def) -> [u32; 2] {
    match def.op {
        Op::Unary(Unary::Rsqrt) => [24, 8],
        Op::Unary(op) if op.is_approximate() => [CYCLES_PER_LOOP, 20],
        Op::Binary(op) if op.is_approximate() => [2 * CYCLES_PER_LOOP, 40],
        Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Div) => [12, 4],
        Op::Binary(Binary::Mul | Binary::MulHi) | Op::MulAdd => [4, 1],
        Op::Binary(Binary::StrongMul) => [5, 4],
        _ => [if def.ty.is_float() { 3 } else { 1 }, 1],
    }
}

/// Divides `stmts` among one or more loops, each of which depends only on earlier loops.
pub(super) fn split_chain(stmts: Vec<Stmt>, values: &Values) -> Vec<Vec<Stmt>> {
    let (mut ready, mut middles) = (FxHashMap::<Value, u32>::default(), Vec::new());
    let (mut length, mut instructions) = (0, 0);
    for stmt in &stmts {
        // Only statements without control flow or failures may be reordered. Stores go in the last
        // loop.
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
    if length < 2 * CYCLES_PER_LOOP || instructions > 3 * length / 2 {
        return vec![stmts];
    }
    let last = (length - CYCLES_PER_LOOP / 2) / CYCLES_PER_LOOP;
    let mut split_chain = vec![Vec::new(); last as usize + 1];
    stmts.into_iter().zip(middles).for_each(|(stmt, middle)| {
        split_chain[last.min(middle / CYCLES_PER_LOOP) as usize].push(stmt)
    });
    split_chain.retain(|link| !link.is_empty());
    split_chain
}
