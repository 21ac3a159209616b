//! Lets a map overwrite an array that it is the last to read.

use accel_ir::{ArrayId, Instr, Op, Stmt, Work, columns_of};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Unit;
use crate::analysis::{self, Reach};
use crate::kernel::{Kernel, Purpose, Step};

/// Only what a pass of the same block has stored is taken, since no caller can hold that.
pub(super) fn overwrite(unit: &Unit<'_>, steps: &mut [Step]) {
    let kernels = steps.iter().filter(|step| matches!(step, Instr::Work(_)));
    let own: FxHashSet<ArrayId> = kernels.flat_map(Instr::results).collect();
    let mut needed: FxHashSet<ArrayId> = columns_of(unit.yields).collect();
    for step in steps.iter_mut().rev() {
        let mut dead = step.uses();
        dead.retain(|&array| needed.insert(array) && own.contains(&array));
        if let Instr::Work(kernel) = step
            && kernel.purpose == Purpose::Map
            && kernel.fusion.is_none()
            && !kernel.outer.is_empty()
            && kernel.defaults().is_empty()
            && !dead.is_empty()
        {
            take_over(unit, kernel, &dead);
        }
    }
}

fn take_over(unit: &Unit<'_>, kernel: &mut Kernel, dead: &[ArrayId]) {
    let Some(nest) = kernel.code.body.first_loop() else { return };
    let reads = analysis::reads(&kernel.code, &nest.body.params, &kernel.outer, unit.signature);
    let is_stored = |array| {
        let is_own = |stmt: &Stmt| matches!(stmt, Stmt::Store(s) if s.array == array && s.index[..] == nest.body.params);
        nest.body.stmts.iter().any(is_own)
    };
    let mut heirs = FxHashMap::default();
    for &old in dead {
        let is_local = reads.iter().all(|read| read.array != old || read.reach == Reach::Same);
        let heir = kernel.writes.iter_mut().find(|write| {
            let is_alike = unit.signature.arrays[old] == unit.signature.arrays[write.array]
                && unit.invariance.depth(old) == unit.invariance.depth(write.array);
            is_local && is_alike && write.default.is_none() && is_stored(write.array)
        });
        if let Some(heir) = heir {
            heir.default = Some(old);
            heirs.insert(old, heir.array);
        }
    }
    // Tiling puts every load before every store.
    kernel.reads.retain(|read| !heirs.contains_key(&read.array));
    for def in kernel.code.values.items_mut() {
        if let Op::Read(array) = &mut def.op {
            *array = heirs.get(array).copied().unwrap_or(*array);
        }
    }
}
