//! This module eliminates dead code from a scalar function.
//!
//! A failed check is a value like any other, so a check that no result depends on is removed.

use crate::{Code, IdVec, Region, Stmt, Value, Values};

/// Removes the statements that neither the yields nor the stores of `code` depend on.
pub fn remove_dead_code(code: &mut Code) {
    // A kernel's outermost loop defines its results even if it writes no element of them.
    remove_dead_code_within(code, 1);
}

/// As [`remove_dead_code`], but keeps this many levels of a kernel's loops.
pub(super) fn remove_dead_code_within(code: &mut Code, levels: usize) {
    let mut live = IdVec::filled(code.values.len(), false);
    sweep_region(&mut code.body, &code.values, &mut live, levels);
}

fn sweep_region(
    region: &mut Region,
    values: &Values,
    live: &mut IdVec<Value, bool>,
    levels: usize,
) {
    region.yields.iter().for_each(|&value| live[value] = true);
    region.stmts.reverse();
    region.stmts.retain_mut(|stmt| {
        let used: Vec<bool> = stmt.results().iter().map(|&value| live[value]).collect();
        let is_kept = levels > 0 && matches!(stmt, Stmt::Loop(_));
        if !used.contains(&true) && !is_kept && !stmt.writes() {
            return false;
        }
        if let Stmt::If(choice) = stmt {
            keep(&mut choice.results, &used);
            choice.branches.iter_mut().for_each(|branch| keep(&mut branch.yields, &used));
        }
        for inner in stmt.regions_mut() {
            sweep_region(inner, values, live, if is_kept { levels - 1 } else { 0 });
        }
        stmt.operands(values).into_iter().for_each(|value| live[value] = true);
        true
    });
    region.stmts.reverse();
}

/// Keeps the items whose flags are set.
pub fn keep<T>(items: &mut Vec<T>, wanted: &[bool]) {
    let mut wanted = wanted.iter();
    items.retain(|_| wanted.next() == Some(&true));
}
