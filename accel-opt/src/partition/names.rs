//! This module tracks the columns that the forms of a kernel use: the kernel's own, and new aliases
//! and temporaries that exist only in those forms.

use accel_ir::{ArrayId, Id, Shape, Type, Work};
use rustc_hash::FxHashMap;

use crate::kernel::{Kernel, Operand};

pub(super) struct Names {
    operands: FxHashMap<ArrayId, Operand>,
    /// For each name that may be read, the column that it stands for.
    sources: FxHashMap<ArrayId, ArrayId>,
    next: usize,
}

impl Names {
    pub fn of(kernel: &Kernel) -> Names {
        let operands: FxHashMap<_, _> =
            kernel.operands().map(|operand| (operand.array, operand.clone())).collect();
        let inside = kernel.unfused.iter().flat_map(Kernel::results);
        let all = operands.keys().copied().chain(kernel.defaults()).chain(inside);
        let next = all.map(|array| array.index() + 1).max().unwrap_or(0);
        let sources = kernel.reads.iter().map(|read| (read.array, read.array)).collect();
        Names { operands, sources, next }
    }

    pub fn operand(&self, array: ArrayId) -> &Operand {
        &self.operands[&array]
    }

    pub fn source(&self, array: ArrayId) -> Option<ArrayId> {
        self.sources.get(&array).copied()
    }

    /// A new column for each type.
    pub fn fresh(&mut self, types: &[Type], shape: &Shape) -> Vec<ArrayId> {
        let fresh = |&ty: &Type| {
            let (array, shape) = (ArrayId::new(self.next), shape.clone());
            let operand = Operand { array, ty, shape, is_scalar_input: false, default: None };
            self.operands.insert(array, operand);
            self.sources.insert(array, array);
            self.next += 1;
            array
        };
        types.iter().map(fresh).collect()
    }

    /// A new name under which to read `source`, which has the type and the shape of `like`.
    pub fn alias(&mut self, like: ArrayId, source: ArrayId) -> ArrayId {
        let Operand { ty, shape, .. } = self.operand(like).clone();
        let alias = self.fresh(&[ty], &shape)[0];
        self.sources.insert(alias, source);
        alias
    }

    /// Removes the default of a written column. Returns a new alias under which to read that
    /// default, if there was one.
    pub fn detach(&mut self, write: ArrayId) -> Option<ArrayId> {
        let default = self.operands.get_mut(&write)?.default.take()?;
        Some(self.alias(write, default))
    }
}
