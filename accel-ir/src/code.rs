//! This module defines scalar code: SSA values in an arena, which nested regions put in order.
//!
//! One representation serves from tracing to code generation. The functions of a traced
//! [`Program`](super::Program) use `Let`, `If` and `While`; fusion adds `Loop` and `Store`; tiling
//! adds `Vector` and tiles. A value's arguments always have lower ids than the value.

use smallvec::SmallVec;

use crate::error::Site;
use crate::{ArrayId, IdVec, Op, Origin, Type, Value};

/// The arguments of an operation.
pub type Args = SmallVec<[Value; 4]>;

/// The definitions of all values in one piece of code. Dead values stay here, though no region
/// computes them.
pub type Values = IdVec<Value, Def>;

/// A function on scalars.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Code {
    /// The definition of each value.
    pub values: Values,
    /// The statements that compute the values.
    pub body: Region,
    /// In traced code, the user's arithmetic operations. No copy of the code keeps them.
    pub origins: Vec<Origin>,
}

/// The definition of a value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Def {
    /// The type of the value.
    pub ty: Type,
    /// The operation that computes the value.
    pub op: Op,
    /// The arguments of that operation.
    pub args: Args,
}

impl Def {
    /// A definition from its parts.
    pub fn new(ty: Type, op: Op, args: &[Value]) -> Def {
        Def { ty, op, args: Args::from_slice(args) }
    }
}

/// Statements that run in order. They see the values of the regions around them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Region {
    /// The values that the region receives.
    pub params: Vec<Value>,
    /// The statements, in order.
    pub stmts: Vec<Stmt>,
    /// The values that the region returns.
    pub yields: Vec<Value>,
}

/// One step of a region.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Stmt {
    /// Computes a value from its definition.
    Let(Value),
    /// Runs one of two regions.
    If(Box<If>),
    /// Runs a region for as long as a test holds.
    While(Box<While>),
    /// Runs a region at every point of an index space.
    Loop(Box<Loop>),
    /// Writes one element.
    Store(Store),
    /// Reads or writes adjacent elements at once.
    Vector(Box<Vector>),
    /// Waits for all the threads of a level, and makes their stores visible to each other.
    Barrier(Level),
    /// Asks for the element at an offset of a column to be brought into the cache.
    Prefetch(ArrayId, Value),
}

/// A set of threads that can cooperate, from the smallest to the largest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// The threads that execute in lockstep, and can shuffle values.
    Warp,
    /// The threads that share fast memory.
    Block,
    /// All the threads of a launch, which must then be resident at once.
    Grid,
}

/// A choice between two regions without parameters.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct If {
    /// Chooses the branch.
    pub test: Value,
    /// The branch for true, then the one for false.
    pub branches: [Region; 2],
    /// What the chosen branch yields.
    pub results: Vec<Value>,
}

impl If {
    /// Whether the second branch reports a failure.
    pub fn is_check(&self, values: &Values) -> bool {
        self.branches[1].yields.iter().any(|&value| matches!(values[value].op, Op::Fail(_)))
    }
}

/// A sequential loop.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct While {
    /// The initial state.
    pub init: Vec<Value>,
    /// The test, from a state to a `bool`; then the step, from a state to the next.
    pub regions: [Region; 2],
    /// The first state that fails the test.
    pub results: Vec<Value>,
    /// Whether the loop ends soon whatever its inputs. An unbounded loop must exit once a check has
    /// failed, since the zero that a failed check yields could keep it running for ever.
    pub is_bounded: bool,
}

/// A loop whose points are independent, so that they may run in any order or all at once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Loop {
    /// The extent of each axis. A loop with no axes has one point. After tiling this is empty: the
    /// thread mapping (`ThreadMapping` in `accel-codegen`) then defines the body's parameters, and
    /// the launch gives their range.
    pub extents: Vec<Value>,
    /// Takes the index of a point, and yields what the sink takes.
    pub body: Region,
    /// Combines two elements. It is associative, and no identity is known for it. In a fold or a
    /// scan the operands are the totals of two adjacent runs of points, the earlier first. A seed
    /// is not part of the loop: ordinary code applies it.
    pub operator: Region,
    /// What becomes of the yields.
    pub sink: Sink,
    /// The fold of all elements in row-major order, or zeros if there are none. A scatter has none.
    pub results: Vec<Value>,
    /// After tiling, a second body that does the work of several points.
    pub tile: Option<Tile>,
}

/// What a loop does with the yields of its body.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Sink {
    /// The yields are an element, which is folded. In a plain parallel loop it has no fields.
    #[default]
    Fold,
    /// The yields are an element to scan, followed by values that are *carried* to the point's
    /// `sweep`.
    Scan {
        /// Runs for each point once its prefix is known. It takes the point's index, its inclusive
        /// prefix, its exclusive prefix (zeros at the first point), and its carried values.
        sweep: Region,
        /// The sweep for a tile. It takes the first point's position, and then the two prefixes and
        /// the carried values of each point in turn.
        tile: Option<Region>,
    },
    /// A segmented fold: row `k` folds only the points from offset `k` to offset `k + 1`. This
    /// region computes an offset from `k`. No region of the loop uses the row's index.
    Segment(Region),
    /// The yields are a `bool`, an index and an element. If the `bool` is true, these columns are
    /// atomically updated together at the index, to the operator's result for the new element and
    /// the old one.
    Scatter(Vec<ArrayId>),
    /// The yields are the words of an element to [sort](super::RowSort). The loop has no operator.
    Sort {
        /// For a selection, the first rank that is wanted, and the number of ranks.
        window: Option<[Value; 2]>,
        /// As [`RowSort::radix_key`](super::RowSort::radix_key).
        radix_key: Option<Type>,
        /// Runs for each wanted element. It takes the element's position among those, and its
        /// words.
        finish: Region,
    },
}

/// A loop's body, unrolled over some points.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Tile {
    /// The number of points.
    pub width: usize,
    /// Takes the position of the first point. For a fold it yields the total of all the points, and
    /// otherwise the yields of each point in turn.
    pub body: Region,
}

/// A write of one element. A kernel may read an array that it writes only at each point's own
/// index, and such a read sees the element from before the write.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Store {
    /// The column.
    pub array: ArrayId,
    /// One value for each axis; after tiling, one offset.
    pub index: Args,
    /// What is written.
    pub value: Value,
}

/// A vector load or store of the adjacent elements that start at offset `base + delta`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Vector {
    /// Whether this is a store.
    pub stores: bool,
    /// The column.
    pub array: ArrayId,
    /// The part of the offset that is not constant.
    pub base: Value,
    /// The constant part of the offset.
    pub delta: i64,
    /// The values that a load defines or a store writes. Their number is a power of two.
    pub lanes: Vec<Value>,
    /// Whether the address is known to be a multiple of the size of the access, or of 16 bytes if
    /// that is less.
    pub aligned: bool,
}

impl Stmt {
    /// The values that this statement defines for later statements.
    pub fn results(&self) -> &[Value] {
        match self {
            Stmt::Let(value) => std::slice::from_ref(value),
            Stmt::If(choice) => &choice.results,
            Stmt::While(repeat) => &repeat.results,
            Stmt::Loop(nest) => &nest.results,
            Stmt::Vector(vector) if !vector.stores => &vector.lanes,
            Stmt::Store(_) | Stmt::Vector(_) | Stmt::Barrier(_) | Stmt::Prefetch(..) => &[],
        }
    }

    /// The values that this statement uses itself, leaving out its regions.
    pub fn operands(&self, values: &Values) -> Args {
        match self {
            Stmt::Let(value) => values[*value].args.clone(),
            Stmt::If(choice) => Args::from_slice(&[choice.test]),
            Stmt::While(repeat) => Args::from_slice(&repeat.init),
            Stmt::Loop(nest) => match nest.sink {
                Sink::Sort { window: Some(window), .. } => {
                    nest.extents.iter().copied().chain(window).collect()
                }
                _ => Args::from_slice(&nest.extents),
            },
            Stmt::Store(store) => store.index.iter().copied().chain([store.value]).collect(),
            Stmt::Barrier(_) => Args::new(),
            Stmt::Prefetch(_, offset) => Args::from_slice(&[*offset]),
            Stmt::Vector(vector) => {
                let written = if vector.stores { &vector.lanes[..] } else { &[] };
                written.iter().copied().chain([vector.base]).collect()
            }
        }
    }

    /// The regions directly inside this statement.
    pub fn regions(&self) -> SmallVec<[&Region; 3]> {
        match self {
            Stmt::If(choice) => choice.branches.iter().collect(),
            Stmt::While(repeat) => repeat.regions.iter().collect(),
            Stmt::Loop(nest) => {
                let mut regions = SmallVec::from_slice(&[&nest.body, &nest.operator]);
                regions.extend(nest.tile.as_ref().map(|tile| &tile.body));
                match &nest.sink {
                    Sink::Scan { sweep, tile } => regions.extend([sweep].into_iter().chain(tile)),
                    Sink::Segment(own) | Sink::Sort { finish: own, .. } => regions.push(own),
                    Sink::Fold | Sink::Scatter(_) => {}
                }
                regions
            }
            Stmt::Let(_)
            | Stmt::Store(_)
            | Stmt::Vector(_)
            | Stmt::Barrier(_)
            | Stmt::Prefetch(..) => SmallVec::new(),
        }
    }

    /// As [`Stmt::regions`], for changing them.
    pub fn regions_mut(&mut self) -> SmallVec<[&mut Region; 3]> {
        match self {
            Stmt::If(choice) => choice.branches.iter_mut().collect(),
            Stmt::While(repeat) => repeat.regions.iter_mut().collect(),
            Stmt::Loop(nest) => {
                let mut regions = SmallVec::from_iter([&mut nest.body, &mut nest.operator]);
                regions.extend(nest.tile.as_mut().map(|tile| &mut tile.body));
                match &mut nest.sink {
                    Sink::Scan { sweep, tile } => regions.extend([sweep].into_iter().chain(tile)),
                    Sink::Segment(own) | Sink::Sort { finish: own, .. } => regions.push(own),
                    Sink::Fold | Sink::Scatter(_) => {}
                }
                regions
            }
            Stmt::Let(_)
            | Stmt::Store(_)
            | Stmt::Vector(_)
            | Stmt::Barrier(_)
            | Stmt::Prefetch(..) => SmallVec::new(),
        }
    }

    /// Whether this statement, or any statement nested in it, has an effect on memory.
    pub fn writes(&self) -> bool {
        match self {
            Stmt::Store(_) | Stmt::Barrier(_) | Stmt::Prefetch(..) => true,
            Stmt::Vector(vector) => vector.stores,
            Stmt::Loop(nest) if matches!(nest.sink, Sink::Scatter(_)) => true,
            _ => self.regions().iter().any(|region| region.stmts.iter().any(Stmt::writes)),
        }
    }

    /// Visits every use of a value by this statement or within it.
    pub fn each_use(&self, values: &Values, visit: &mut impl FnMut(Value)) {
        self.operands(values).into_iter().for_each(&mut *visit);
        for region in self.regions() {
            region.each_use(values, visit);
        }
    }
}

impl Region {
    /// Visits every statement in pre-order, with its nesting depth below this region.
    pub fn each_stmt<'a>(&'a self, visit: &mut impl FnMut(&'a Stmt, usize)) {
        self.each_stmt_from(0, visit);
    }

    fn each_stmt_from<'a>(&'a self, depth: usize, visit: &mut impl FnMut(&'a Stmt, usize)) {
        for stmt in &self.stmts {
            visit(stmt, depth);
            for region in stmt.regions() {
                region.each_stmt_from(depth + 1, visit);
            }
        }
    }

    /// Visits in pre-order the statements that can run while no check fails.
    pub fn each_hot_stmt<'a>(&'a self, values: &Values, visit: &mut impl FnMut(&'a Stmt)) {
        for stmt in &self.stmts {
            visit(stmt);
            match stmt {
                Stmt::If(check) if check.is_check(values) => {
                    check.branches[0].each_hot_stmt(values, visit)
                }
                _ => {
                    stmt.regions().into_iter().for_each(|inner| inner.each_hot_stmt(values, visit))
                }
            }
        }
    }

    /// Visits every use of a value in this region, its yields included.
    pub fn each_use(&self, values: &Values, visit: &mut impl FnMut(Value)) {
        for stmt in &self.stmts {
            stmt.each_use(values, visit);
        }
        self.yields.iter().copied().for_each(visit);
    }

    /// The number of statements, nested ones included.
    pub fn statement_count(&self) -> usize {
        let mut count = 0;
        self.each_stmt(&mut |_, _| count += 1);
        count
    }
}

impl Code {
    /// Visits the operation of every value that a statement computes, and of every floating value
    /// that is used.
    pub fn each_op(&self, mut visit: impl FnMut(Op)) {
        self.body.each_stmt(&mut |stmt, _| {
            if let Stmt::Let(value) = stmt {
                visit(self.values[*value].op);
            }
        });
        self.body.each_use(&self.values, &mut |value| {
            if self.values[value].op.is_floating() {
                visit(self.values[value].op);
            }
        });
    }

    /// The site of the first call of a snippet in this code, if there is any.
    pub fn snippet_site(&self) -> Option<Site> {
        let mut found = None;
        self.each_op(|op| {
            if let Op::Native(_, site) = op {
                found.get_or_insert(site);
            }
        });
        found
    }

    /// Visits every [hot](Region::each_hot_stmt) statement except those computed only from constants and from the rank-0 columns
    /// for which `is_argument` holds. Cost estimates count only the visited statements, so that
    /// they do not change when a constant is promoted to an argument and can no longer be folded.
    pub fn each_varying(
        &self,
        is_argument: impl Fn(ArrayId) -> bool,
        mut visit: impl FnMut(&Stmt),
    ) {
        let mut is_fixed = IdVec::filled(self.values.len(), false);
        self.body.each_hot_stmt(&self.values, &mut |stmt| {
            let Stmt::Let(value) = *stmt else { return visit(stmt) };
            let Def { op, args, .. } = &self.values[value];
            let is_given =
                |&arg: &Value| is_fixed[arg] || matches!(self.values[arg].op, Op::Const(_));
            is_fixed[value] = match *op {
                Op::Read(array) => args.is_empty() && is_argument(array),
                Op::Pack | Op::Fail(_) | Op::Native(..) => false,
                _ => args.iter().all(is_given),
            };
            if !is_fixed[value] {
                visit(stmt);
            }
        });
    }

    /// The types of some values.
    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.values[value].ty).collect()
    }
}

impl Region {
    /// The first parallel loop among the region's own statements.
    pub fn first_loop(&self) -> Option<&Loop> {
        self.split_at_loop().map(|(_, nest, _)| nest)
    }

    /// The statements before the region's loop, the loop, and the statements after it.
    pub fn split_at_loop(&self) -> Option<(&[Stmt], &Loop, &[Stmt])> {
        self.stmts.iter().enumerate().find_map(|(at, stmt)| match stmt {
            Stmt::Loop(nest) => Some((&self.stmts[..at], &**nest, &self.stmts[at + 1..])),
            _ => None,
        })
    }
}
