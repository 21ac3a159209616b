//! This module finds the instructions of a block that depend on its parameters.

use accel_ir::{ArrayId, Block, Instr, Signature, SizeId, columns_of, sizes_of};
use rustc_hash::FxHashSet;

/// Some sizes and columns.
#[derive(Default)]
pub(crate) struct Names {
    pub sizes: FxHashSet<SizeId>,
    pub arrays: FxHashSet<ArrayId>,
}

impl Names {
    /// Whether an instruction or its blocks use any of these.
    fn are_used_by(&self, instr: &Instr, signature: &Signature) -> bool {
        let mut sizes = Vec::new();
        instr.each(&mut |inner| {
            sizes.extend(inner.sizes());
            sizes.extend(inner.results().into_iter().flat_map(|own| &signature.arrays[own].shape));
            if let Instr::Control(control) = inner {
                sizes.extend(control.blocks.iter().flat_map(|block| sizes_of(&block.yields)));
            }
        });
        sizes.iter().any(|size| self.sizes.contains(size))
            || instr.uses().iter().any(|array| self.arrays.contains(array))
    }
}

/// For each instruction of a block, whether it depends on a parameter, and all that does so.
pub(crate) fn dependents(block: &Block, signature: &Signature) -> (Vec<bool>, Names) {
    let (sizes, arrays) = (sizes_of(&block.params).collect(), columns_of(&block.params).collect());
    let mut names = Names { sizes, arrays };
    let depends = |instr: &Instr| {
        let depends = names.are_used_by(instr, signature);
        if depends {
            names.sizes.extend(instr.new_sizes());
            names.arrays.extend(instr.results());
        }
        depends
    };
    (block.body.iter().map(depends).collect(), names)
}

/// Takes from a block the instructions that do not depend on its parameters.
pub(crate) fn take_invariants(block: &mut Block, signature: &Signature) -> Vec<Instr> {
    let mut depends = dependents(block, signature).0.into_iter();
    block.body.extract_if(.., |_| depends.next() == Some(false)).collect()
}
