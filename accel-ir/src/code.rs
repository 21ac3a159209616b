//! Scalar code: SSA values in an arena, placed by nested regions.
//!
//! One form serves from tracing to printing. A [`Program`](super::Program)'s functions use `Let`,
//! `If` and `While`; fusion adds `Loop` and `Store`; tiling adds `Vector` and tiles. A value's arguments
//! always have lower ids than the value.

use smallvec::SmallVec;

use crate::{ArrayId, IdVec, Op, Type, Value};

/// The arguments of an operation.
pub type Args = SmallVec<[Value; 4]>;

/// The definitions of all values in one piece of code. Some may be placed in no region any more.
pub type Values = IdVec<Value, Def>;

/// A function on scalars.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Code {
    /// What each value is.
    pub values: Values,
    /// Where each is computed.
    pub body: Region,
}

/// The definition of a value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Def {
    /// Its type.
    pub ty: Type,
    /// The operation that gives it.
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
    /// The values that it receives.
    pub params: Vec<Value>,
    /// What it does.
    pub stmts: Vec<Stmt>,
    /// The values that it gives back.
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

/// A sequential loop.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct While {
    /// The first state.
    pub init: Vec<Value>,
    /// The test, from a state to a `bool`; then the step, from a state to the next.
    pub regions: [Region; 2],
    /// The first state that fails the test.
    pub results: Vec<Value>,
    /// Whether it ends soon whatever its inputs. Any other must give up once a check has failed,
    /// since the zero that a failure leaves could keep it going for ever.
    pub is_bounded: bool,
}

/// A loop whose points are independent, so that they may run in any order or all at once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Loop {
    /// The extent of each axis. A loop with no axes has one point. After tiling there are none:
    /// the body takes what its [`ThreadMapping`](accel_codegen::tile::ThreadMapping) says, and the launch gives the range.
    pub extents: Vec<Value>,
    /// Takes the index of a point, and yields what the sink takes.
    pub body: Region,
    /// Combines two elements. It is associative and has no identity. In a fold or a scan they are
    /// those of two adjacent runs of points, earlier first; seeds are ordinary code elsewhere.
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
    /// They are an element, which may have no fields, and are only folded.
    #[default]
    Fold,
    /// They are an element, and then values that are *carried* to a second region for each point.
    Scan {
        /// Takes the index of a point, the fold of the elements through its own, the fold of those
        /// before it (zeros at the first point), and what it carries.
        sweep: Region,
        /// For a tile: takes the first position, and then the other three for each point in turn.
        tile: Option<Region>,
    },
    /// As for `Fold`, but row `k` has only the points from offset `k` to offset `k + 1`, which this
    /// region gives. No region of the loop uses the row.
    Segment(Region),
    /// They are a `bool`, an index and an element. If the first is true, these columns are updated
    /// at the index, as one, with the operator of the new element and the old.
    Scatter(Vec<ArrayId>),
}

/// A loop's body, unrolled over some points.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Tile {
    /// How many points.
    pub width: usize,
    /// Takes the position of the first point. For a fold it yields the fold of them all, and
    /// otherwise the yields of each in turn.
    pub body: Region,
}

/// A write of one element. A pass reads an array that it writes only at each point's own index,
/// and then means what that held before.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Store {
    /// The column.
    pub array: ArrayId,
    /// One value for each axis; after tiling, one offset.
    pub index: Args,
    /// What is written.
    pub value: Value,
}

/// An access to the elements from `base + delta` on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Vector {
    /// Whether it writes.
    pub stores: bool,
    /// The column.
    pub array: ArrayId,
    /// The part of the offset that is not constant.
    pub base: Value,
    /// The part that is.
    pub delta: i64,
    /// The values that a load defines or a store writes. Their number is a power of two.
    pub lanes: Vec<Value>,
    /// Whether the address is known to be a multiple of the size of the access.
    pub aligned: bool,
}

impl Stmt {
    /// The values that this statement defines for those after it.
    pub fn results(&self) -> &[Value] {
        match self {
            Stmt::Let(value) => std::slice::from_ref(value),
            Stmt::If(choice) => &choice.results,
            Stmt::While(repeat) => &repeat.results,
            Stmt::Loop(nest) => &nest.results,
            Stmt::Vector(vector) if !vector.stores => &vector.lanes,
            Stmt::Store(_) | Stmt::Vector(_) => &[],
        }
    }

    /// The values that this statement uses itself, leaving out its regions.
    pub fn operands(&self, values: &Values) -> Args {
        match self {
            Stmt::Let(value) => values[*value].args.clone(),
            Stmt::If(choice) => Args::from_slice(&[choice.test]),
            Stmt::While(repeat) => Args::from_slice(&repeat.init),
            Stmt::Loop(nest) => Args::from_slice(&nest.extents),
            Stmt::Store(store) => store.index.iter().copied().chain([store.value]).collect(),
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
                    Sink::Segment(offsets) => regions.push(offsets),
                    Sink::Fold | Sink::Scatter(_) => {}
                }
                regions
            }
            Stmt::Let(_) | Stmt::Store(_) | Stmt::Vector(_) => SmallVec::new(),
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
                    Sink::Segment(offsets) => regions.push(offsets),
                    Sink::Fold | Sink::Scatter(_) => {}
                }
                regions
            }
            Stmt::Let(_) | Stmt::Store(_) | Stmt::Vector(_) => SmallVec::new(),
        }
    }

    /// Whether it or anything within it writes memory.
    pub fn writes(&self) -> bool {
        match self {
            Stmt::Store(_) => true,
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
    /// Visits every statement, outer ones first, with the number of regions between it and this one.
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
    /// Visits the operation of every value that is computed or, if it floats, used.
    pub fn each_op(&self, mut visit: impl FnMut(Op)) {
        self.body.each_stmt(&mut |stmt, _| {
            if let Stmt::Let(value) = stmt {
                visit(self.values[*value].op);
            }
        });
        self.body.each_use(&self.values, &mut |value| {
            if self.values[value].op.floats() {
                visit(self.values[value].op);
            }
        });
    }

    /// Visits the statements that do more than combine constants and the scalars that are
    /// `is_argument`. Costs count only these, so that they stay the same when a constant becomes an
    /// argument and is no longer folded.
    pub fn each_varying(
        &self,
        is_argument: impl Fn(ArrayId) -> bool,
        mut visit: impl FnMut(&Stmt),
    ) {
        let mut is_fixed = IdVec::filled(self.values.len(), false);
        self.body.each_stmt(&mut |stmt, _| {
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
    /// The first loop among its statements.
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
