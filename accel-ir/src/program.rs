//! A whole program: first-order SSA over primitive columns.
//!
//! A traced program and a fused plan differ only in their [`Work`]: array operations or passes.

use super::{ArrayId, ArrayOp, HostStmt, IdVec, Native, SizeId, Type};
use crate::error::Site;

/// The extents of an array or an index space, outermost first.
pub type Shape = Vec<SizeId>;

/// A function from arrays to arrays.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Program<W = ArrayOp> {
    /// Its arrays and its ends. Arrays that were fused away appear in no instruction.
    pub signature: Signature,
    /// What it does, in order.
    pub body: Vec<Instr<W>>,
}

/// The arrays of a [`Program`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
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
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ArrayType {
    /// Its elements.
    pub ty: Type,
    /// Its extents.
    pub shape: Shape,
}

/// One of the user's arrays, where it enters or leaves a program or a block.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Port {
    /// Its extents.
    pub shape: Shape,
    /// A column for each primitive field of the element.
    pub columns: Vec<ArrayId>,
}

/// What computes elements.
pub trait Work {
    /// The columns that its scalar code reads, perhaps with repeats.
    fn reads(&self) -> Vec<ArrayId>;
    /// The columns that results start as, and whose memory they may take over.
    fn defaults(&self) -> Vec<ArrayId>;
    /// The sizes that it uses, perhaps with repeats.
    fn sizes(&self) -> Vec<SizeId>;
    /// The columns that it defines.
    fn results(&self) -> Vec<ArrayId>;
}

/// One step of a program. The last three appear only once liveness has been worked out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Instr<W = ArrayOp> {
    /// Work on sizes.
    Host(HostStmt),
    /// Work on elements.
    Work(Box<W>),
    /// Sorts stored columns.
    Sort(Box<Sort>),
    /// Shortens stored columns.
    Trim(Box<Trim>),
    /// A choice or a loop.
    Control(Box<Control<W>>),
    /// A step that does not vary with the loop around it, and is skipped while its results exist.
    Hoisted(Box<Instr<W>>),
    /// Lets go of a column after its last use, if it exists.
    Free(ArrayId),
    /// Hands a column to the next default, first state or yield that names it, which is its last
    /// use. If nothing else holds it, it may then be overwritten.
    Move(ArrayId),
}

/// A stable sort of columns of one shape by the first of them, in row-major order.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Sort {
    /// The user's operation.
    pub site: Site,
    /// The key, then the columns that move with it. The zeros are equal, and all NaNs are equal and last.
    pub sources: Vec<ArrayId>,
    /// If it is known, a size that no key reaches. They are then not negative either.
    pub bound: Option<SizeId>,
    /// A column for each source.
    pub results: Vec<ArrayId>,
}

/// The first elements of some vectors, without a copy.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Trim {
    /// The vectors.
    pub sources: Vec<ArrayId>,
    /// An `i64` of rank 0 that is at most their length.
    pub count: ArrayId,
    /// Defines that count as a size, and a column for each source.
    pub result: Port,
}

/// Control flow over arrays. Shapes may differ between branches, and from round to round.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Control<W = ArrayOp> {
    /// The user's operation.
    pub site: Site,
    /// Which block runs when.
    pub flow: Flow,
    /// The first state of a loop, or the arguments of a foreign function.
    pub init: Vec<Port>,
    /// See [`Flow`].
    pub blocks: Vec<Block<W>>,
    /// Define what the chosen branch yields, or the last state.
    pub results: Vec<Port>,
}

/// The kinds of [`Control`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Flow {
    /// The first of two blocks if a `bool` of rank 0 is true, else the second.
    If(ArrayId),
    /// A test from a state to such a `bool`, and a step from a state to the next.
    While,
    /// A step, so many times. It takes the number of the round as an `i64` of rank 0, then the state.
    For(SizeId),
    /// An implementation from outside if the back end can run that, and else the one block.
    Foreign(Native),
}

/// Instructions that see all that is defined before them in the blocks around.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Block<W = ArrayOp> {
    /// Define what it receives.
    pub params: Vec<Port>,
    /// What it does, in order.
    pub body: Vec<Instr<W>>,
    /// What it gives back.
    pub yields: Vec<Port>,
}

/// The columns of some ports.
pub fn columns_of(ports: &[Port]) -> impl Iterator<Item = ArrayId> {
    ports.iter().flat_map(|port| port.columns.iter().copied())
}

/// The extents of some ports.
pub fn sizes_of(ports: &[Port]) -> impl Iterator<Item = SizeId> {
    ports.iter().flat_map(|port| port.shape.iter().copied())
}

impl Signature {
    /// A new size.
    pub fn new_size(&mut self) -> SizeId {
        self.size_count += 1;
        super::Id::new(self.size_count - 1)
    }
}

impl<W> Control<W> {
    /// Whether its blocks may run many times.
    pub fn is_loop(&self) -> bool {
        matches!(self.flow, Flow::While | Flow::For(_))
    }
}

impl<W: Work> Instr<W> {
    /// Visits this instruction and all inside it, in order.
    pub fn each<'a>(&'a self, visit: &mut impl FnMut(&'a Instr<W>)) {
        visit(self);
        match self {
            Instr::Hoisted(inner) => inner.each(visit),
            Instr::Control(control) => {
                let inside = control.blocks.iter().flat_map(|block| &block.body);
                inside.for_each(|inner| inner.each(visit));
            }
            _ => {}
        }
    }

    /// The columns that it reads itself, and never takes over.
    pub fn reads(&self) -> Vec<ArrayId> {
        match self {
            Instr::Host(stmt) => stmt.array().into_iter().collect(),
            Instr::Work(work) => work.reads(),
            Instr::Sort(sort) => sort.sources.clone(),
            Instr::Trim(trim) => [&trim.sources[..], &[trim.count]].concat(),
            Instr::Control(control) => match control.flow {
                Flow::If(test) => vec![test],
                Flow::While | Flow::For(_) | Flow::Foreign(_) => Vec::new(),
            },
            Instr::Hoisted(_) | Instr::Free(_) | Instr::Move(_) => Vec::new(),
        }
    }

    /// The columns that it may take over.
    pub fn takes(&self) -> Vec<ArrayId> {
        match self {
            Instr::Work(work) => work.defaults(),
            Instr::Control(control) => columns_of(&control.init).collect(),
            _ => Vec::new(),
        }
    }

    /// All the columns that it or anything inside it uses, perhaps with repeats.
    pub fn uses(&self) -> Vec<ArrayId> {
        let mut all = Vec::new();
        self.each(&mut |instr| {
            all.extend(instr.reads().into_iter().chain(instr.takes()));
            if let Instr::Control(control) = instr {
                all.extend(control.blocks.iter().flat_map(|block| columns_of(&block.yields)));
            }
        });
        all
    }

    /// The sizes that it uses itself.
    pub fn sizes(&self) -> Vec<SizeId> {
        match self {
            Instr::Host(stmt) => stmt.operands(),
            Instr::Work(work) => work.sizes(),
            Instr::Sort(sort) => sort.bound.into_iter().collect(),
            Instr::Control(control) => match control.flow {
                Flow::For(count) => sizes_of(&control.init).chain([count]).collect(),
                Flow::If(_) | Flow::While | Flow::Foreign(_) => sizes_of(&control.init).collect(),
            },
            _ => Vec::new(),
        }
    }

    /// The columns that it defines for those after it.
    pub fn results(&self) -> Vec<ArrayId> {
        match self {
            Instr::Work(work) => work.results(),
            Instr::Sort(sort) => sort.results.clone(),
            Instr::Trim(trim) => trim.result.columns.clone(),
            Instr::Control(control) => columns_of(&control.results).collect(),
            Instr::Host(_) | Instr::Hoisted(_) | Instr::Free(_) | Instr::Move(_) => Vec::new(),
        }
    }

    /// The sizes that it defines for those after it.
    pub fn new_sizes(&self) -> Vec<SizeId> {
        match self {
            Instr::Host(HostStmt::Size(size, _)) => vec![*size],
            Instr::Trim(trim) => trim.result.shape.clone(),
            Instr::Control(control) => sizes_of(&control.results).collect(),
            _ => Vec::new(),
        }
    }
}

impl<W> Instr<W> {
    fn each_work_mut(&mut self, visit: &mut impl FnMut(&mut W)) {
        match self {
            Instr::Work(work) => visit(work),
            Instr::Hoisted(inner) => inner.each_work_mut(visit),
            Instr::Control(control) => {
                let inside = control.blocks.iter_mut().flat_map(|block| &mut block.body);
                inside.for_each(|inner| inner.each_work_mut(visit));
            }
            _ => {}
        }
    }
}

impl<W: Work> Program<W> {
    /// Visits all its [work](Self::work), for changing it.
    pub fn each_work_mut(&mut self, visit: &mut impl FnMut(&mut W)) {
        self.body.iter_mut().for_each(|instr| instr.each_work_mut(visit));
    }

    /// All its work, in order. That of a loop comes once.
    pub fn work(&self) -> Vec<&W> {
        let mut all = Vec::new();
        for instr in &self.body {
            instr.each(&mut |instr| {
                if let Instr::Work(work) = instr {
                    all.push(&**work);
                }
            });
        }
        all
    }
}
