//! This module is the shared helper of the passes' unit tests. A test writes a tiny program in the
//! language, compiles it up to the pass under test, and asserts on the printed IR.

use std::fmt::Display;

pub use accel_core::lang::array::*;
pub use accel_core::lang::scalar::*;
pub use accel_core::lang::*;
use accel_ir::{Program, verify};

use crate::CostModel;
use crate::kernel::Plan;

/// The cost model of a typical GPU.
pub const GPU: CostModel = CostModel { has_costly_arithmetic: false, stencil_tile: [4, 8, 2] };

/// A new input. Its extent is symbolic in the program, and nothing is ever run on its elements.
pub fn input<T: Prim + Default>() -> Acc<T, Dim1> {
    use_(Vector::from(vec![T::default(); 8]))
}

/// The program that computes `results`, before any pass. Its inputs are `a0`, `a1` and so on.
pub fn traced(results: impl Arrays) -> Program {
    accel_trace::lower(&[], &Vec::from(views(results).items)).unwrap().program
}

/// The program after simplification.
pub fn simplified(results: impl Arrays) -> Program {
    let mut program = traced(results);
    crate::simplify::simplify(&mut program);
    verify::program(&program).unwrap();
    program
}

/// The plan after all passes.
pub fn planned(results: impl Arrays) -> Plan {
    crate::plan(traced(results), GPU).unwrap()
}

/// Asserts on printed IR, in the manner of FileCheck. The patterns must occur in order, except that
/// one that starts with `!` must not occur between its neighbours.
#[track_caller]
pub fn check(ir: &impl Display, patterns: &[&str]) {
    // Comments hold the names of source files, which a pattern could match by accident.
    let text = ir.to_string();
    let lines = text.lines().map(|line| line.split("//").next().unwrap_or(line));
    let code = Vec::from_iter(lines).join("\n");
    let (mut rest, mut banned) = (&code[..], Vec::new());
    for pattern in patterns.iter().map(Some).chain([None]) {
        let (gap, after) = match pattern {
            Some(pattern) if pattern.starts_with('!') => {
                banned.push(&pattern[1..]);
                continue;
            }
            Some(pattern) => match rest.split_once(pattern) {
                Some(sides) => sides,
                None => panic!("`{pattern}` is missing or out of order in:\n{text}"),
            },
            None => (rest, ""),
        };
        for pattern in banned.drain(..) {
            assert!(!gap.contains(pattern), "`{pattern}` is unexpected in:\n{text}");
        }
        rest = after;
    }
}
