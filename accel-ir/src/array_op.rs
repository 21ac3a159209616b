//! The array primitives. Everything else in the language is library code over these, the sort and
//! control flow.

use super::{ArrayId, Code, Op, Shape, SizeId, Type, Work};
use crate::error::Site;

/// A primitive: it computes an element at each point of a space, and does something with them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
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
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    /// They are the result.
    Generate {
        /// Whether the user asked for the result to be stored.
        barrier: bool,
    },
    /// They are combined along the last axes.
    Fold(Box<Fold>),
    /// They are combined along the last axes, and every step is kept.
    Scan(Box<Scan>),
    /// Each is a `bool`, an index and a value, which goes to that index if the `bool` is true.
    Scatter(Box<Scatter>),
}

/// The parts of a fold.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Fold {
    /// How many of the first axes remain.
    pub kept: usize,
    /// From the columns of two elements to those of one.
    pub operator: Code,
    /// Gives the value that enters each row once, on the left. Without one, no row is empty.
    pub seed: Option<Code>,
    /// If the fold is segmented, from `k` to offset `k`. Offsets never fall, and lie within the second
    /// of two axes. Row `k` has the points from its offset to the next, and no element uses its row.
    pub offsets: Option<Code>,
}

/// The parts of a scan. It has three groups of results: the fold of each row, then for each point
/// the fold through its element, and the fold of the elements before it. A fold of none is zero.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scan {
    /// How many of the first axes are not scanned.
    pub kept: usize,
    /// As for a fold. The element that is met first is its first operand.
    pub operator: Code,
    /// Whether it starts at the end of each row. It then scans one axis.
    pub reversed: bool,
}

/// The parts of a scatter. Each index that it is given is in bounds.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// The shape of the results.
    pub shape: Shape,
    /// What they start as. If this is empty, no element is read that was not written.
    pub defaults: Vec<ArrayId>,
    /// From a new value and the old one to the next. Without it, values are just written, and no
    /// two collide unless they have one field.
    pub operator: Option<Code>,
    /// Whether it sends the values that are wanted to 0, 1, 2 and so on, in row-major order.
    pub packs: bool,
}

impl Kind {
    /// The scalar functions that are not the element's.
    pub fn codes(&self) -> Vec<&Code> {
        match self {
            Kind::Generate { .. } => Vec::new(),
            Kind::Fold(fold) => {
                [&fold.operator].into_iter().chain(&fold.seed).chain(&fold.offsets).collect()
            }
            Kind::Scan(scan) => vec![&scan.operator],
            Kind::Scatter(scatter) => scatter.operator.iter().collect(),
        }
    }

    /// As [`Kind::codes`], for changing them.
    pub fn codes_mut(&mut self) -> Vec<&mut Code> {
        match self {
            Kind::Generate { .. } => Vec::new(),
            Kind::Fold(fold) => {
                let Fold { operator, seed, offsets, .. } = &mut **fold;
                [operator].into_iter().chain(seed).chain(offsets).collect()
            }
            Kind::Scan(scan) => vec![&mut scan.operator],
            Kind::Scatter(scatter) => scatter.operator.iter_mut().collect(),
        }
    }

    /// The offsets of a segmented fold.
    pub fn offsets(&self) -> Option<&Code> {
        if let Kind::Fold(fold) = self { fold.offsets.as_ref() } else { None }
    }

    /// Those of an element's `yields` that are its value, and not where it goes.
    pub fn value<'a, X>(&self, yields: &'a [X]) -> &'a [X] {
        match self {
            Kind::Scatter(scatter) => &yields[1 + scatter.shape.len()..],
            _ => yields,
        }
    }
}

impl ArrayOp {
    /// The axes along which nothing is folded or scanned.
    pub fn rows(&self) -> &[SizeId] {
        match &self.kind {
            Kind::Generate { .. } | Kind::Scatter(_) => &self.space,
            Kind::Fold(fold) => &self.space[..fold.kept],
            Kind::Scan(scan) => &self.space[..scan.kept],
        }
    }

    /// The types of the fields of a value.
    pub fn fields(&self) -> Vec<Type> {
        self.element.types(self.kind.value(&self.element.body.yields))
    }

    /// The shape of each group of results. A group has a column for each field.
    pub fn shapes(&self) -> Vec<&[SizeId]> {
        match &self.kind {
            Kind::Generate { .. } | Kind::Fold(_) => vec![self.rows()],
            Kind::Scan(_) => vec![self.rows(), &self.space, &self.space],
            Kind::Scatter(scatter) => vec![&scatter.shape],
        }
    }

    /// The sizes that it names outside its scalar code, for changing them.
    pub fn extents_mut(&mut self) -> impl Iterator<Item = &mut SizeId> {
        let target = match &mut self.kind {
            Kind::Scatter(scatter) => &mut scatter.shape[..],
            _ => &mut [],
        };
        self.space.iter_mut().chain(target)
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

impl Code {
    /// The columns that it reads, perhaps with repeats.
    pub fn reads(&self) -> Vec<ArrayId> {
        let mut arrays = Vec::new();
        self.each_op(|op| {
            if let Op::Read(array) = op {
                arrays.push(array);
            }
        });
        arrays
    }

    /// The sizes that it uses, perhaps with repeats.
    pub fn sizes(&self) -> Vec<SizeId> {
        let mut sizes = Vec::new();
        self.each_op(|op| {
            if let Op::Size(size) = op {
                sizes.push(size);
            }
        });
        sizes
    }
}

impl Work for ArrayOp {
    fn reads(&self) -> Vec<ArrayId> {
        self.codes().flat_map(Code::reads).collect()
    }

    fn defaults(&self) -> Vec<ArrayId> {
        match &self.kind {
            Kind::Scatter(scatter) => scatter.defaults.clone(),
            _ => Vec::new(),
        }
    }

    fn sizes(&self) -> Vec<SizeId> {
        let extents = self.shapes().concat().into_iter().chain(self.space.iter().copied());
        extents.chain(self.codes().flat_map(Code::sizes)).collect()
    }

    fn results(&self) -> Vec<ArrayId> {
        self.results.clone()
    }
}
