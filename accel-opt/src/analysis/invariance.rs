//! This module finds which loops over arrays (`awhile` and `afor`) each column and size varies
//! with. Anything that does not vary with a loop is loop-invariant, and can be hoisted out of it.

use accel_ir::{ArrayId, IdVec, Instr, Port, Program, SizeId, Work, columns_of, sizes_of};

/// For each size and column, a mask with a bit for each enclosing loop whose state it depends on.
#[derive(Debug)]
pub struct LoopInvariance {
    sizes: IdVec<SizeId, u64>,
    arrays: IdVec<ArrayId, u64>,
}

impl LoopInvariance {
    /// Analyses a program that has no `Hoisted` instructions yet.
    pub fn of<W: Work>(program: &Program<W>) -> LoopInvariance {
        let mut invariance = LoopInvariance {
            sizes: IdVec::filled(program.signature.size_count, 0),
            arrays: IdVec::filled(program.signature.arrays.len(), 0),
        };
        program.body.iter().for_each(|instr| _ = invariance.instr(instr, 0));
        invariance
    }

    /// The depth of the innermost loop that a column varies with, or 0 if it varies with none.
    pub fn depth(&self, array: ArrayId) -> usize {
        innermost(self.arrays[array])
    }

    /// As [`depth`](Self::depth), for a size.
    pub(crate) fn size_depth(&self, size: SizeId) -> usize {
        innermost(self.sizes[size])
    }

    fn read(&self, sizes: impl IntoIterator<Item = SizeId>, arrays: Vec<ArrayId>) -> u64 {
        let masks = sizes.into_iter().map(|size| self.sizes[size]);
        masks.chain(arrays.into_iter().map(|array| self.arrays[array])).fold(0, |all, m| all | m)
    }

    fn write(&mut self, sizes: impl IntoIterator<Item = SizeId>, arrays: Vec<ArrayId>, mask: u64) {
        sizes.into_iter().for_each(|size| self.sizes[size] = mask);
        arrays.into_iter().for_each(|array| self.arrays[array] = mask);
    }

    /// Analyses an instruction inside `depth` loops, and returns the mask of the loops that it
    /// varies with.
    fn instr<W: Work>(&mut self, instr: &Instr<W>, depth: usize) -> u64 {
        let columns = |ports: &[Port]| columns_of(ports).collect();
        let mut mask = self.read(instr.sizes(), [instr.reads(), instr.takes()].concat());
        if let Instr::Control(control) = instr {
            let (own, inside) =
                if control.is_loop() { (1 << depth, depth + 1) } else { (0, depth) };
            // A fallback's parameters are the foreign function's arguments, so they vary as those
            // do.
            let params = if control.is_loop() { own } else { mask };
            for block in &control.blocks {
                self.write(sizes_of(&block.params), columns(&block.params), params);
                block.body.iter().for_each(|inner| mask |= self.instr(inner, inside));
                mask |= self.read(sizes_of(&block.yields), columns(&block.yields));
            }
            mask &= !own;
        }
        self.write(instr.new_sizes(), instr.results(), mask);
        mask
    }
}

fn innermost(mask: u64) -> usize {
    (u64::BITS - mask.leading_zeros()) as usize
}

#[cfg(test)]
mod tests {
    use super::LoopInvariance;
    use crate::testing::*;

    /// The depth of each array operation, in program order.
    fn depths(results: impl Arrays) -> Vec<usize> {
        let program = traced(results);
        let invariance = LoopInvariance::of(&program);
        program.work().iter().map(|op| invariance.depth(op.results[0])).collect()
    }

    #[test]
    fn only_what_depends_on_the_state_varies() {
        let xs = input::<f32>();
        assert_eq!(depths(afor(3, |_, state| state + xs.sin(), &xs).cos()), [0, 1, 0]);
    }

    #[test]
    fn an_array_may_vary_with_the_outer_loop_only() {
        let inner = |outer: Acc<f32, Dim1>| afor(3, |_, state| state + outer.sin(), &outer);
        assert_eq!(depths(afor(3, |_, outer| inner(outer), input::<f32>())), [1, 2]);
    }

    #[test]
    fn an_array_varies_with_its_extent() {
        assert_eq!(depths(afor(3, |_, state| iota(state.len() + 1), input::<i64>())), [1]);
    }
}
