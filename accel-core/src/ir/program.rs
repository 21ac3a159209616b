//! A whole program: first-order SSA over primitive columns.

use super::{ArrayId, Code, HostStmt, IdVec, Op, SizeId, Type};
use crate::error::Site;

/// The extents of an array or an index space, outermost first.
pub type Shape = Vec<SizeId>;

/// A function from arrays to arrays.
#[derive(Debug, Clone, Default)]
pub struct Program {
    /// Its arrays and its ends.
    pub signature: Signature,
    /// What it does, in order.
    pub body: Vec<Instr>,
}

/// What a [`Program`] and the plan made from it have in common.
#[derive(Debug, Clone, Default)]
pub struct Signature {
    /// Every column.
    pub arrays: IdVec<ArrayId, ArrayType>,
    /// How many sizes there are.
    pub size_count: usize,
    /// The arguments. Each defines its extents and its columns.
    pub inputs: Vec<Port>,
    /// The results.
    pub outputs: Vec<Port>,
}

/// The type of a column.
#[derive(Debug, Clone, PartialEq)]
pub struct ArrayType {
    /// Its elements.
    pub ty: Type,
    /// Its extents.
    pub shape: Shape,
}

/// One of the user's arrays, where it enters or leaves a program.
#[derive(Debug, Clone, PartialEq)]
pub struct Port {
    /// Its extents.
    pub shape: Shape,
    /// A column for each primitive field of the element.
    pub columns: Vec<ArrayId>,
}

/// One step of a program.
#[derive(Debug, Clone)]
pub enum Instr {
    /// Work on sizes.
    Host(HostStmt),
    /// Work on arrays.
    Array(Box<ArrayOp>),
}

/// A primitive: it computes an element at each point of a space, and does something with them.
#[derive(Debug, Clone)]
pub struct ArrayOp {
    /// The user's operation.
    pub site: Site,
    /// The index space.
    pub space: Shape,
    /// From an index to an element.
    pub element: Code,
    /// What becomes of the elements.
    pub kind: Kind,
    /// The columns that it defines.
    pub results: Vec<ArrayId>,
}

/// What an [`ArrayOp`] does with its elements.
#[derive(Debug, Clone)]
pub enum Kind {
    /// They are the result.
    Generate {
        /// Whether the user asked for the result to be stored.
        barrier: bool,
    },
    /// They are combined along the last axes.
    Fold(Box<Fold>),
}

/// The parts of a fold.
#[derive(Debug, Clone)]
pub struct Fold {
    /// How many of the first axes remain.
    pub kept: usize,
    /// From the columns of two elements to those of one.
    pub operator: Code,
    /// Gives the value that enters each row once, on the left. Without one, no row is empty.
    pub seed: Option<Code>,
}

impl Signature {
    /// A new size.
    pub fn new_size(&mut self) -> SizeId {
        self.size_count += 1;
        super::Id::new(self.size_count - 1)
    }

    /// The columns of all results.
    pub fn output_columns(&self) -> impl Iterator<Item = ArrayId> {
        self.outputs.iter().flat_map(|port| port.columns.iter().copied())
    }
}

impl Kind {
    /// The scalar functions that are not the element's.
    pub fn codes(&self) -> Vec<&Code> {
        match self {
            Kind::Generate { .. } => Vec::new(),
            Kind::Fold(fold) => [&fold.operator].into_iter().chain(&fold.seed).collect(),
        }
    }

    /// As [`Kind::codes`], for changing them.
    pub fn codes_mut(&mut self) -> Vec<&mut Code> {
        match self {
            Kind::Generate { .. } => Vec::new(),
            Kind::Fold(fold) => [&mut fold.operator].into_iter().chain(&mut fold.seed).collect(),
        }
    }
}

impl ArrayOp {
    /// The shape of the results.
    pub fn shape(&self) -> &[SizeId] {
        match &self.kind {
            Kind::Generate { .. } => &self.space,
            Kind::Fold(fold) => &self.space[..fold.kept],
        }
    }

    /// All its scalar functions.
    pub fn codes(&self) -> impl Iterator<Item = &Code> {
        [&self.element].into_iter().chain(self.kind.codes())
    }

    /// As [`ArrayOp::codes`], for changing them.
    pub fn codes_mut(&mut self) -> impl Iterator<Item = &mut Code> {
        [&mut self.element].into_iter().chain(self.kind.codes_mut())
    }
}

impl Instr {
    /// The columns that it reads, perhaps with repeats.
    pub fn reads(&self) -> Vec<ArrayId> {
        let mut arrays = Vec::new();
        match self {
            Instr::Host(stmt) => arrays.extend(stmt.array()),
            Instr::Array(op) => op.codes().for_each(|code| {
                code.each_op(|op| {
                    if let Op::Read(array) = op {
                        arrays.push(array);
                    }
                });
            }),
        }
        arrays
    }
}
