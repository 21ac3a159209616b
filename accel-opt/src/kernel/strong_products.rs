//! This module finds the sums whose [strong products](Binary::StrongMul) may first be tried as plain
//! ones.
//!
//! Apart from the sign of a zero, the two differ only where the plain product is NaN. If that NaN is
//! sure to reach any sum that the product counts towards, a sum that is not NaN is already right.

use accel_ir::{Binary, Loop, Op, Region, Sink, Stmt, Unary, Value, Values};
use rustc_hash::FxHashSet;

use crate::analysis::fieldwise;

/// Whether a loop sums strong products, and a sum of plain ones is NaN wherever it differs.
pub fn exposes_nans(nest: &Loop, values: &Values) -> bool {
    let is_sum = |ops: Vec<Binary>| ops.iter().all(|&op| op == Binary::Add);
    let mut suspects = FxHashSet::default();
    nest.sink == Sink::Fold
        && fieldwise(&nest.operator, values).is_some_and(is_sum)
        && propagates(&nest.body, values, &mut suspects)
        && nest.body.yields.iter().any(|value| suspects.contains(value))
}

/// Adds to `suspects` the values that depend on strong products. Returns whether the region has no
/// effects, and each use of a suspect either passes a NaN on or discards it.
fn propagates(region: &Region, values: &Values, suspects: &mut FxHashSet<Value>) -> bool {
    region.stmts.iter().all(|stmt| match stmt {
        Stmt::Let(value) => {
            let def = &values[*value];
            let is_strong = def.op == Op::Binary(Binary::StrongMul);
            if !is_strong && !def.args.iter().any(|arg| suspects.contains(arg)) {
                return true;
            }
            suspects.insert(*value);
            match def.op {
                Op::Binary(Binary::Div) => !suspects.contains(&def.args[1]),
                Op::Binary(op) => {
                    is_strong || matches!(op, Binary::Add | Binary::Sub | Binary::Mul)
                }
                op => matches!(op, Op::Unary(Unary::Neg) | Op::Select | Op::MulAdd),
            }
        }
        Stmt::If(choice) => choice.branches.iter().all(|branch| {
            let is_safe = propagates(branch, values, suspects);
            for (own, &result) in branch.yields.iter().zip(&choice.results) {
                suspects.extend(suspects.contains(own).then_some(result));
            }
            is_safe
        }),
        Stmt::While(repeat) => {
            let known = suspects.len();
            let are_safe = repeat.regions.iter().all(|own| propagates(own, values, suspects));
            let mut carried = repeat.init.iter().chain(&repeat.regions[1].yields);
            are_safe && suspects.len() == known && !carried.any(|own| suspects.contains(own))
        }
        _ => false,
    })
}
