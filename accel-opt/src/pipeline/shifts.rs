//! This module finds the sizes that are a small constant unless some array is shorter than that.
//!
//! The length of `xs.take(1)` is one, and so is the shift of what is concatenated to it. A pipeline
//! assumes such a value in order to know how far its reads reach, and runs only where it holds.

use accel_ir::{HostStmt, Instr, Program, SizeDef, SizeId, SizeOp};
use rustc_hash::FxHashMap;

use super::stage::MAX_OFFSET;

/// Some sizes, each with the value that it is taken to have.
pub type Shifts = FxHashMap<SizeId, i64>;

/// The sizes of a program that are the minimum of a small constant and another size.
pub(crate) fn likely_shifts(program: &Program) -> Shifts {
    let (mut constants, mut shifts) = (Shifts::default(), Shifts::default());
    let mut visit = |instr: &Instr| match *instr {
        Instr::Host(HostStmt::Size(size, SizeDef::Const(value @ 0..=MAX_OFFSET))) => {
            constants.insert(size, value);
        }
        Instr::Host(HostStmt::Size(size, SizeDef::Binary(SizeOp::Min, a, b, _))) => {
            let least = [a, b].iter().filter_map(|own| constants.get(own).copied()).min();
            shifts.extend(least.map(|value| (size, value)));
        }
        _ => {}
    };
    program.body.iter().for_each(|instr| instr.each(&mut visit));
    shifts
}
