//! This module defines a whole program, which is first-order SSA over primitive columns.
//!
//! A traced program and a fused plan differ only in their [`Work`]: the first holds array
//! operations, and the second holds kernels.

use super::{
    ArrayId, ArrayOp, Capacity, Code, Derivative, HostStmt, IdVec, Kind, Native, Op, Product,
    Shape, SizeId, Sizes, Stack, Type,
};
use crate::error::Site;

/// A function from arrays to arrays.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Program<W = ArrayOp> {
    /// The program's columns, inputs and outputs. A column that was fused away appears in no
    /// instruction.
    pub signature: Signature,
    /// The instructions, in order.
    pub body: Vec<Instr<W>>,
}

/// The arrays of a [`Program`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    /// Every column.
    pub arrays: IdVec<ArrayId, ArrayType>,
    /// How many sizes there are.
    pub size_count: usize,
    /// The sizes that the device defines before the program starts.
    pub capacities: Vec<(SizeId, Capacity)>,
    /// The arguments. Each defines its extents and its columns.
    pub inputs: Vec<Port>,
    /// The results.
    pub outputs: Vec<Port>,
}

/// The type of a column.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ArrayType {
    /// The type of an element.
    pub ty: Type,
    /// Its extents.
    pub shape: Shape,
}

/// One of the user's arrays, where it enters or leaves a program or a block.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Port {
    /// Its extents.
    pub shape: Shape,
    /// A column for each primitive field of the element. Where a port passes an array on, the
    /// optimiser may name a column of another shape with as many elements, which reshapes it.
    pub columns: Vec<ArrayId>,
}

/// An instruction that computes elements: an array operation or a kernel.
pub trait Work {
    /// The columns that the work's scalar code reads, perhaps with repeats.
    fn reads(&self) -> Vec<ArrayId>;
    /// The columns that give results their initial contents. The results may reuse their memory.
    fn defaults(&self) -> Vec<ArrayId>;
    /// The sizes that the work uses, perhaps with repeats.
    fn sizes(&self) -> Vec<SizeId>;
    /// The columns that the work defines.
    fn results(&self) -> Vec<ArrayId>;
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
        let first = if let Kind::Sort(sort) = &self.kind { sort.first } else { None };
        extents.chain(first).chain(self.codes().flat_map(Code::sizes)).collect()
    }

    fn results(&self) -> Vec<ArrayId> {
        self.results.clone()
    }
}

/// One step of a program. `Hoisted`, `Free` and `Move` appear only after liveness analysis.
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
    /// A loop-invariant instruction. It runs when it is first reached, and is skipped while its
    /// results exist.
    Hoisted(Box<Instr<W>>),
    /// Releases a column after its last use, if the column exists.
    Free(ArrayId),
    /// Marks the next use of a column, as a default, an initial state or a yield, as its last. That
    /// use takes ownership, and may overwrite the column if nothing else holds it.
    Move(ArrayId),
}

/// A stable sort of stored columns of one shape, along their last axis.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Sort {
    /// The user's operation.
    pub site: Site,
    /// The fields of the key, then the columns that move with it. The keys 0 and -0 are equal, and
    /// all NaNs are equal and sort last.
    pub sources: Vec<ArrayId>,
    /// The number of the key's fields, which is at least one. In a plan it is exactly one.
    pub keys: usize,
    /// If present, the sort only has to bring most equal keys together, and keep those in their
    /// order. It may order the elements by this many bytes of a hash, from 1 to 3. The key must
    /// then be one field of at least 4 bytes.
    pub hashed: Option<SizeId>,
    /// A column for each source.
    pub results: Vec<ArrayId>,
}

/// Shortens some vectors to their first elements, without a copy.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Trim {
    /// The vectors.
    pub sources: Vec<ArrayId>,
    /// The new length: an `i64` of rank 0 that is at most the old length.
    pub count: ArrayId,
    /// Defines the new length as a size, and a column for each source.
    pub result: Port,
}

/// Control flow over arrays. Shapes may differ between branches, and between iterations.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Control<W = ArrayOp> {
    /// The user's operation.
    pub site: Site,
    /// Which block runs when.
    pub flow: Flow,
    /// The initial state of a loop, or the arguments of a foreign function.
    pub init: Vec<Port>,
    /// See [`Flow`].
    pub blocks: Vec<Block<W>>,
    /// For a loop in a plan, a kernel that runs many iterations in one launch. It replaces the
    /// loop-varying work of the blocks at the sizes for which the back end prefers it.
    pub fused: Option<Box<W>>,
    /// Whether this is a loop whose test only asks if any flag in one column of the state is set,
    /// and whose step changes nothing in a slice whose flag is clear. Such a slice may stop early.
    pub settles: bool,
    /// Whether this is a loop whose iterations must give the same bits however many it has, and the
    /// same bits as its copies do. It is neither fused nor rid of unused state.
    pub is_pinned: bool,
    /// The results: what the chosen branch yields, or the final state.
    pub results: Vec<Port>,
}

/// The kinds of [`Control`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Flow {
    /// Runs the first of two blocks if a `bool` of rank 0 is true, and otherwise the second.
    If(ArrayId),
    /// A loop of two blocks: a test from the state to a `bool` of rank 0, and a step from the state
    /// to the next state.
    While,
    /// Runs one block this many times. The block takes the iteration number as an `i64` of rank 0,
    /// and then the state.
    For(SizeId),
    /// Runs a native implementation if the back end can, and otherwise the only block, which is the
    /// fallback. A fallback takes the arguments as its parameters, or has no parameters.
    Foreign(Native),
    /// Runs the first of two equivalent blocks if the back end would give a product of these sizes
    /// to a library, and otherwise the second. Only the optimiser makes this choice.
    Versions(Box<Product>),
    /// Runs the first of two equivalent blocks if this size is positive, and otherwise the second.
    /// In a traced program, the second is right whatever the size.
    Guard(SizeId),
    /// Runs one block for each slice of some arrays, and stacks its outputs.
    Stack(Box<Stack>),
    /// Stands for a derivative of its first block.
    Derivative(Derivative),
}

/// A sequence of instructions. They see everything defined earlier in the enclosing blocks.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Block<W = ArrayOp> {
    /// The arrays that the block receives.
    pub params: Vec<Port>,
    /// The instructions, in order.
    pub body: Vec<Instr<W>>,
    /// The arrays that the block returns.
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

    /// The port by which control flow defines some columns of one shape. Such a port defines its
    /// extents too, so it gets new sizes, while the columns keep those that the program knows.
    pub fn defining_port(&mut self, rank: usize, columns: &[ArrayId]) -> Port {
        Port { shape: (0..rank).map(|_| self.new_size()).collect(), columns: columns.to_vec() }
    }

    /// Ports of the same ranks and types, with new sizes and columns that the caller must define.
    pub fn ports_like(&mut self, others: &[Port]) -> Vec<Port> {
        let port = |other: &Port| {
            let shape = Vec::from_iter(other.shape.iter().map(|_| self.new_size()));
            let column = |&like: &ArrayId| {
                self.arrays.push(ArrayType { ty: self.arrays[like].ty, shape: shape.clone() })
            };
            Port { columns: other.columns.iter().map(column).collect(), shape }
        };
        others.iter().map(port).collect()
    }

    /// As [`Signature::defining_port`], for one column.
    pub fn result_port(&mut self, array: ArrayId) -> Port {
        self.defining_port(self.arrays[array].shape.len(), &[array])
    }

    /// The size that holds a capacity of the device.
    pub fn capacity(&mut self, capacity: Capacity) -> SizeId {
        let known = self.capacities.iter().find(|(_, own)| *own == capacity);
        known.map(|&(size, _)| size).unwrap_or_else(|| {
            let size = self.new_size();
            self.capacities.push((size, capacity));
            size
        })
    }
}

impl<W> Control<W> {
    /// Whether the blocks may run many times.
    pub fn is_loop(&self) -> bool {
        matches!(self.flow, Flow::While | Flow::For(_) | Flow::Stack(_))
    }

    /// The block that runs at these sizes, if this is a [guard](Flow::Guard).
    pub fn guarded(&self, sizes: &Sizes) -> Option<&Block<W>> {
        let Flow::Guard(size) = self.flow else { return None };
        self.blocks.get(usize::from(sizes[size] <= 0))
    }
}

impl<W: Work> Instr<W> {
    /// Visits this instruction and all instructions nested in it, in order.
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

    /// The columns that this instruction only reads, not counting its nested blocks.
    pub fn reads(&self) -> Vec<ArrayId> {
        match self {
            Instr::Host(stmt) => stmt.array().into_iter().collect(),
            Instr::Work(work) => work.reads(),
            Instr::Sort(sort) => sort.sources.clone(),
            Instr::Trim(trim) => [&trim.sources[..], &[trim.count]].concat(),
            Instr::Control(control) => match control.flow {
                Flow::If(test) => vec![test],
                _ => Vec::new(),
            },
            Instr::Hoisted(_) | Instr::Free(_) | Instr::Move(_) => Vec::new(),
        }
    }

    /// The columns whose memory this instruction may reuse for its results.
    pub fn takes(&self) -> Vec<ArrayId> {
        match self {
            Instr::Work(work) => work.defaults(),
            Instr::Control(control) => columns_of(&control.init).collect(),
            _ => Vec::new(),
        }
    }

    /// All the columns that this instruction or its nested blocks use, perhaps with repeats.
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

    /// The sizes that this instruction uses, not counting its nested blocks.
    pub fn sizes(&self) -> Vec<SizeId> {
        match self {
            Instr::Host(stmt) => stmt.operands(),
            Instr::Work(work) => work.sizes(),
            Instr::Sort(sort) => sort.hashed.into_iter().collect(),
            Instr::Control(control) => match control.flow {
                Flow::For(size) | Flow::Guard(size) => {
                    sizes_of(&control.init).chain([size]).collect()
                }
                Flow::Foreign(Native::Product(ref product)) | Flow::Versions(ref product) => {
                    sizes_of(&control.init).chain(product.sizes()).collect()
                }
                Flow::Stack(ref stack) => sizes_of(&control.init).chain(stack.sizes()).collect(),
                Flow::If(_) | Flow::While | Flow::Foreign(_) | Flow::Derivative(_) => {
                    sizes_of(&control.init).collect()
                }
            },
            _ => Vec::new(),
        }
    }

    /// The columns that this instruction defines for later ones.
    pub fn results(&self) -> Vec<ArrayId> {
        match self {
            Instr::Work(work) => work.results(),
            Instr::Sort(sort) => sort.results.clone(),
            Instr::Trim(trim) => trim.result.columns.clone(),
            Instr::Control(control) => columns_of(&control.results).collect(),
            Instr::Host(_) | Instr::Hoisted(_) | Instr::Free(_) | Instr::Move(_) => Vec::new(),
        }
    }

    /// The sizes that this instruction defines for later ones.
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
    /// Visits all the program's [work](Self::work), for changing it.
    pub fn each_work_mut(&mut self, visit: &mut impl FnMut(&mut W)) {
        self.body.iter_mut().for_each(|instr| instr.each_work_mut(visit));
    }

    /// The [fused](Control::fused) form of each loop that has one, in order.
    pub fn fused_loops(&self) -> Vec<&W> {
        let mut all = Vec::new();
        for instr in &self.body {
            instr.each(&mut |instr| {
                if let Instr::Control(control) = instr {
                    all.extend(control.fused.as_deref());
                }
            });
        }
        all
    }

    /// All the program's work, in order. The work in a loop's body is listed once.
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

impl Program {
    /// Turns each [`Op::Foreign`] of this dialect into an [`Op::Native`], whose fallback is then
    /// dead, unless a derivative needs it.
    pub fn choose_snippets(&mut self, dialect: &str) {
        choose(&mut self.body, dialect, false);
    }
}

fn choose(body: &mut [Instr], dialect: &str, is_derived: bool) {
    for instr in body {
        match instr {
            Instr::Work(op) => op.codes_mut().for_each(|code| choose_in(code, dialect, is_derived)),
            Instr::Control(control) => {
                let is_derived = is_derived || matches!(control.flow, Flow::Derivative(_));
                control
                    .blocks
                    .iter_mut()
                    .for_each(|block| choose(&mut block.body, dialect, is_derived));
            }
            _ => {}
        }
    }
}

fn choose_in(code: &mut Code, dialect: &str, is_derived: bool) {
    for def in code.values.items_mut() {
        if let Op::Foreign(snippet, site) = def.op
            && snippet.dialect == dialect
        {
            if is_derived {
                *code = code.with_slopes(Some(dialect));
                return;
            }
            def.op = Op::Native(snippet, site);
            def.args.remove(0);
        }
    }
}
