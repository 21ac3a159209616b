//! This module defines the array primitives: generate, fold, scan and scatter. Every other array
//! operation of the language is library code over these four, the sort and control flow. The
//! optimiser adds a fifth, which sorts rows within one kernel.

use rustc_hash::FxHashMap;

use super::{ArrayId, Binary, Code, Op, Shape, SizeId, Type, Value};
use crate::error::Site;

/// An array primitive. It computes an element at each point of an index space, and its [`Kind`]
/// says what becomes of those elements.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ArrayOp {
    /// The call in the user's program that this operation came from.
    pub site: Site,
    /// The index space.
    pub space: Shape,
    /// The function from an index to an element.
    pub element: Code,
    /// What becomes of the elements.
    pub kind: Kind,
    /// The columns that the operation defines.
    pub results: Vec<ArrayId>,
}

/// What an [`ArrayOp`] does with its elements.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The elements are the result.
    Generate {
        /// Whether the user asked for the result to be stored.
        barrier: bool,
    },
    /// The elements are reduced along the last axes.
    Fold(Box<Fold>),
    /// The elements are combined along the last axes, and every prefix is kept.
    Scan(Box<Scan>),
    /// Each element is a `bool`, an index and a value. The value goes to the index if the `bool` is
    /// true.
    Scatter(Box<Scatter>),
    /// The elements are sorted along the last axis.
    Sort(Box<RowSort>),
}

/// The parameters of a fold.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Fold {
    /// How many leading axes are not folded.
    pub kept: usize,
    /// The associative function from the fields of two elements to the fields of their combination.
    pub operator: Code,
    /// Computes the value that enters each row once, on the left. If there is no seed, an empty row
    /// gives zeros.
    pub seed: Option<Code>,
    /// For a segmented fold, the function from `k` to offset `k`. The last kept axis then numbers
    /// the segments, and one more axis follows it. Offsets never decrease, and lie within that last
    /// axis. Segment `k` holds the points from offset `k` to offset `k + 1`, and the element
    /// function does not use `k`. Only a fold with no other kept axis reaches fusion.
    pub offsets: Option<Code>,
}

/// The parameters of a scan.
///
/// A scan has three groups of results: the total of each row, the inclusive prefix at each point,
/// and the exclusive prefix at each point. The exclusive prefix of a row's first point is zero.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scan {
    /// How many leading axes are not scanned.
    pub kept: usize,
    /// As [`Fold::operator`]. Its first operand is the element that comes first in scan order.
    pub operator: Code,
    /// Whether the scan starts at the end of each row. A reversed scan covers only one axis.
    pub reversed: bool,
}

/// The parameters of a scatter. The element function guarantees that each index is in bounds.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scatter {
    /// The shape of the results.
    pub shape: Shape,
    /// The columns that give the results their initial contents. If this is empty, the program
    /// never reads an element that the scatter did not write.
    pub defaults: Vec<ArrayId>,
    /// Combines a new value with the old one. Without an operator, values are simply stored, and
    /// two may go to the same index only if they are a single word.
    pub operator: Option<Code>,
    /// Whether this is stream compaction: the selected values go to 0, 1, 2 and so on, in row-major
    /// order.
    pub compacts: bool,
}

/// The parameters of a sort whose rows each stay with one group of threads.
///
/// Its elements are *words*: unsigned integers that compare field by field. Equal elements cannot
/// be told apart, so the sort need not be stable.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RowSort {
    /// The shape of the results. Only its last extent may differ from that of the space.
    pub shape: Shape,
    /// For a selection, the rank in the sorted row of the first result. The elements of a row must
    /// then be distinct.
    pub first: Option<SizeId>,
    /// If present, the words are instead the bits of a key of this type and of the fields that move
    /// with it. The sort is then a stable radix sort of whole rows, which may compute each element
    /// twice, and `finish` only gives the words their types again.
    pub radix_key: Option<Type>,
    /// The function from the index of a row and a sorted element to the fields of its result.
    pub finish: Code,
}

impl Kind {
    /// The scalar functions other than the element function: the operator first, then any seed and
    /// offsets. A sort has only its `finish`.
    pub fn codes(&self) -> Vec<&Code> {
        match self {
            Kind::Generate { .. } => Vec::new(),
            Kind::Fold(fold) => {
                [&fold.operator].into_iter().chain(&fold.seed).chain(&fold.offsets).collect()
            }
            Kind::Scan(scan) => vec![&scan.operator],
            Kind::Scatter(scatter) => scatter.operator.iter().collect(),
            Kind::Sort(sort) => vec![&sort.finish],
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
            Kind::Sort(sort) => vec![&mut sort.finish],
        }
    }

    /// The offsets of a segmented fold.
    pub fn offsets(&self) -> Option<&Code> {
        if let Kind::Fold(fold) = self { fold.offsets.as_ref() } else { None }
    }

    /// The value within an element's `yields`, without a scatter's flag and index.
    pub fn value<'a, X>(&self, yields: &'a [X]) -> &'a [X] {
        match self {
            Kind::Scatter(scatter) => &yields[1 + scatter.shape.len()..],
            _ => yields,
        }
    }
}

impl Fold {
    /// Whether it adds each field to a seed of zero, and has no segments.
    pub fn is_plain_sum(&self) -> bool {
        let Code { values, body, .. } = &self.operator;
        let (first, second) = body.params.split_at(body.yields.len());
        let adds = |(k, &own): (usize, &Value)| {
            values[own].op == Op::Binary(Binary::Add)
                && values[own].args[..] == [first[k], second[k]]
        };
        let is_zero =
            |seed: &Code| seed.body.yields.iter().all(|&own| seed.values[own].op == Op::Const(0));
        self.offsets.is_none()
            && self.seed.as_ref().is_some_and(is_zero)
            && body.yields.iter().enumerate().all(adds)
    }
}

impl ArrayOp {
    /// The axes along which nothing is folded, scanned or sorted.
    pub fn rows(&self) -> &[SizeId] {
        match &self.kind {
            Kind::Generate { .. } | Kind::Scatter(_) => &self.space,
            Kind::Fold(fold) => &self.space[..fold.kept],
            Kind::Scan(scan) => &self.space[..scan.kept],
            Kind::Sort(_) => &self.space[..self.space.len() - 1],
        }
    }

    /// The types of the fields of a value.
    pub fn fields(&self) -> Vec<Type> {
        match &self.kind {
            Kind::Sort(sort) => sort.finish.types(&sort.finish.body.yields),
            kind => self.element.types(kind.value(&self.element.body.yields)),
        }
    }

    /// The shape of each group of results. A group has a column for each field.
    pub fn shapes(&self) -> Vec<&[SizeId]> {
        match &self.kind {
            Kind::Generate { .. } | Kind::Fold(_) => vec![self.rows()],
            Kind::Scan(_) => vec![self.rows(), &self.space, &self.space],
            Kind::Scatter(scatter) => vec![&scatter.shape],
            Kind::Sort(sort) => vec![&sort.shape],
        }
    }

    /// The sizes that the operation names outside its scalar code, for changing them.
    pub fn extents_mut(&mut self) -> impl Iterator<Item = &mut SizeId> {
        let target = match &mut self.kind {
            Kind::Scatter(scatter) => &mut scatter.shape[..],
            Kind::Sort(sort) => &mut sort.shape[..],
            _ => &mut [],
        };
        self.space.iter_mut().chain(target)
    }

    /// All of the operation's scalar functions, the element function first.
    pub fn codes(&self) -> impl Iterator<Item = &Code> {
        [&self.element].into_iter().chain(self.kind.codes())
    }

    /// As [`ArrayOp::codes`], for changing them.
    pub fn codes_mut(&mut self) -> impl Iterator<Item = &mut Code> {
        [&mut self.element].into_iter().chain(self.kind.codes_mut())
    }
}

impl Code {
    /// The columns that this code reads, perhaps with repeats.
    pub fn reads(&self) -> Vec<ArrayId> {
        let mut arrays = Vec::new();
        self.each_op(|op| {
            if let Op::Read(array) = op {
                arrays.push(array);
            }
        });
        arrays
    }

    /// Makes this code read other columns. Those that `names` lacks stay.
    pub fn rename_reads(&mut self, names: &FxHashMap<ArrayId, ArrayId>) {
        for def in self.values.items_mut() {
            if let Op::Read(array) = &mut def.op {
                *array = names.get(array).copied().unwrap_or(*array);
            }
        }
    }

    /// The sizes that this code uses, perhaps with repeats.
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
