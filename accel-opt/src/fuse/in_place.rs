//! This pass lets a map overwrite an array that it is the last to read, which saves an allocation.
//!
//! The map must read the array only at each point's own index, and write a result of the same type
//! and shape there.

use accel_ir::{ArrayId, Instr, Stmt, Work, columns_of};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Unit;
use crate::analysis::{self, Reach};
use crate::kernel::{Kernel, Purpose, Step};

/// Makes the maps among `steps` work in place where they can. Only an array that a kernel of the
/// same block stored is overwritten, since no caller can hold such an array.
pub(super) fn overwrite(unit: &Unit<'_>, steps: &mut [Step]) {
    let kernels = steps.iter().filter(|step| matches!(step, Instr::Work(_)));
    let own: FxHashSet<ArrayId> = kernels.flat_map(Instr::results).collect();
    let mut needed: FxHashSet<ArrayId> = columns_of(unit.yields).collect();
    for step in steps.iter_mut().rev() {
        let mut dead = step.uses();
        dead.retain(|&array| needed.insert(array) && own.contains(&array));
        if let Instr::Work(kernel) = step
            && kernel.purpose == Purpose::Map
            && kernel.nesting.is_none()
            && !kernel.outer.is_empty()
            && kernel.defaults().is_empty()
            && !dead.is_empty()
        {
            reuse_buffers(unit, kernel, &dead);
        }
    }
}

/// Gives the memory of each of the `dead` columns to a matching result of `kernel`, if it has one.
fn reuse_buffers(unit: &Unit<'_>, kernel: &mut Kernel, dead: &[ArrayId]) {
    let Some(nest) = kernel.code.body.first_loop() else { return };
    let reads = analysis::reads(&kernel.code, &nest.body.params, &kernel.outer, unit.signature);
    let is_stored = |array| {
        let is_own = |stmt: &Stmt| matches!(stmt, Stmt::Store(s) if s.array == array && s.index[..] == nest.body.params);
        nest.body.stmts.iter().any(is_own)
    };
    let mut reused_by = FxHashMap::default();
    for &old in dead {
        let is_local = reads.iter().all(|read| read.array != old || read.reach == Reach::Same);
        let result = kernel.writes.iter_mut().find(|write| {
            let is_alike = unit.signature.arrays[old] == unit.signature.arrays[write.array]
                && unit.invariance.depth(old) == unit.invariance.depth(write.array);
            is_local && is_alike && write.default.is_none() && is_stored(write.array)
        });
        if let Some(result) = result {
            result.default = Some(old);
            reused_by.insert(old, result.array);
        }
    }
    // Reading the result in place of the old column is safe: tiling puts every load before every
    // store.
    kernel.reads.retain(|read| !reused_by.contains_key(&read.array));
    kernel.code.rename_reads(&reused_by);
}

#[cfg(test)]
mod tests {
    use accel_ir::Work;

    use crate::testing::*;

    fn overwrites(results: impl Arrays) -> bool {
        planned(results).work().iter().any(|kernel| !kernel.defaults().is_empty())
    }

    #[test]
    fn a_map_overwrites_a_dead_temporary() {
        assert!(overwrites(input::<f32>().sin().compute() + 1.0));
    }

    #[test]
    fn inputs_and_live_arrays_are_kept() {
        let stored = input::<f32>().sin().compute();
        assert!(!overwrites(input::<f32>() + 1.0));
        assert!(!overwrites((&stored, &stored + 1.0)));
    }

    #[test]
    fn the_index_and_the_type_must_match() {
        let stored = input::<f32>().sin().compute();
        assert!(!overwrites(stored.reverse(0) + 1.0));
        assert!(!overwrites(stored.cast::<f64>()));
    }
}
