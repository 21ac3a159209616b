//! This module indexes the data flow of one block: which instruction defines each column, and which
//! instructions use it.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{ArrayId, ArrayOp, Instr, Kind, Port, SizeId, Work, columns_of};

/// The definitions and uses of the columns in a block. Instructions are named by their positions.
#[derive(Debug)]
pub struct Dataflow<'a> {
    /// The instructions.
    pub body: &'a [Instr],
    producers: FxHashMap<ArrayId, usize>,
    size_producers: FxHashMap<SizeId, usize>,
    users: FxHashMap<ArrayId, Vec<usize>>,
    in_memory: FxHashSet<ArrayId>,
}

impl<'a> Dataflow<'a> {
    /// Indexes a block.
    pub fn of(body: &'a [Instr], yields: &[Port]) -> Self {
        let (producers, size_producers, users, in_memory) = Default::default();
        let mut flow = Dataflow { body, producers, size_producers, users, in_memory };
        for (at, instr) in body.iter().enumerate() {
            flow.size_producers.extend(instr.new_sizes().into_iter().map(|size| (size, at)));
            flow.producers.extend(instr.results().into_iter().map(|array| (array, at)));
            instr.uses().into_iter().for_each(|array| flow.add_user(array, at));
            flow.in_memory.extend(match instr {
                Instr::Work(op) if op.kind == (Kind::Generate { barrier: true }) => op.results(),
                Instr::Work(op) => op.defaults(),
                _ => instr.uses(),
            });
        }
        columns_of(yields).for_each(|array| flow.add_user(array, body.len()));
        flow.in_memory.extend(columns_of(yields));
        flow
    }

    fn add_user(&mut self, array: ArrayId, at: usize) {
        let users = self.users.entry(array).or_default();
        users.extend((users.last() != Some(&at)).then_some(at));
    }

    /// The instruction of this block that defines a column.
    pub fn producer(&self, array: ArrayId) -> Option<usize> {
        self.producers.get(&array).copied()
    }

    /// The instruction of this block that defines a size.
    pub fn size_producer(&self, size: SizeId) -> Option<usize> {
        self.size_producers.get(&size).copied()
    }

    /// The instructions that use a column, in order. The block's yields count as an instruction
    /// after the last.
    pub fn users(&self, array: ArrayId) -> &[usize] {
        self.users.get(&array).map_or(&[], Vec::as_slice)
    }

    /// The array operation at a position, if that is one.
    pub fn op(&self, at: usize) -> Option<&'a ArrayOp> {
        if let Instr::Work(op) = self.body.get(at)? { Some(op) } else { None }
    }

    /// The generate that defines a column, with its position, unless it is a fusion barrier.
    pub fn generate(&self, array: ArrayId) -> Option<(usize, &'a ArrayOp)> {
        let at = self.producer(array)?;
        self.op(at).filter(|op| op.kind == Kind::Generate { barrier: false }).map(|op| (at, op))
    }

    /// Whether a column will be stored whatever fusion decides.
    pub fn is_stored(&self, array: ArrayId) -> bool {
        self.in_memory.contains(&array) || self.generate(array).is_none()
    }
}
