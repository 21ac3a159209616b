//! Tiling: lowers a kernel to flat code for one kernel variant.
//!
//! A *point* is one iteration of a parallel loop, and its *position* is its number in row-major
//! order. A *tile* is the set of points that one thread computes together.
//!
//! After this pass, loops take positions instead of indices, each access has a linear offset, and
//! bodies are unrolled over a tile as the [`ThreadMapping`] says (thread coarsening). Unrolling
//! goes through the builder, whose CSE lets the points share equal values, and `vector` then groups
//! their adjacent accesses. This one mechanism gives vector loads, the reuse of a stencil's
//! neighbours, and rows that stay in registers.

mod address;
mod boxes;
mod contraction;
mod index;
mod lockstep;
mod loop_free;
mod plain_products;
mod register_rows;
mod run;
mod unroll_and_jam;
mod vector;

use accel_ir::builder::{Builder, Copier, Rules, rewrite};
use accel_ir::error::Result;
use accel_ir::limits::MAX_RANK;
use accel_ir::poly::Forms;
use accel_ir::{ArrayId, Binary, Code, Def, Loop, Op, SizeId, Stmt, Store, Type, Value, verify};
use accel_opt::kernel::{Axes, Kernel, Operand};
use rustc_hash::{FxHashMap, FxHashSet};

use self::address::Address;
pub use self::contraction::ContractionCode;
pub use self::index::Start;

/// The widest access that `vector` makes, and the alignment that [`Tiling::aligned`] stands for.
pub const VECTOR_BYTES: usize = 16;
/// A position in 32 bits may be shifted twice by up to this much, and must then still fit an `i32`.
pub const MAX_SHIFT: u64 = 1 << 23;

/// The choices that a back end makes for one kernel variant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The type of positions and offsets: `U32` if they all fit with room for [`MAX_SHIFT`], and
    /// otherwise `U64`.
    pub index: Type,
    /// Whether element 0 of each column lies at a multiple of [`VECTOR_BYTES`], and the launch
    /// starts at a multiple of any tile.
    pub aligned: bool,
    /// Which points each thread computes.
    pub mapping: ThreadMapping,
    /// Known divisibility: a power of two, and a mask with a bit set for each of the [layout's
    /// sizes](accel_opt::kernel::Layout::sizes) that is a multiple of it.
    pub multiples: (u32, u32),
    /// The extent of the kernel's last axis, if the variant is specialised for it. An inner loop
    /// along that axis is then fully unrolled.
    pub short: Option<u32>,
    /// The same for the length of the [folds that each point runs](Kernel::point_folds).
    pub point_folds: Option<u32>,
    /// The same for the [count of its steps](accel_opt::kernel::Layout::trip_count).
    pub trip_count: Option<u32>,
    /// A bit for each of the kernel's checks that the sizes prove, and that is therefore left out.
    pub proven_checks: u64,
    /// What is known of how a run that may cross rows lies in the kernel's lines.
    pub lines: Lines,
}

/// How many lines an adjacent [`Run`] touches. A line is the last axis of the innermost loop, with
/// the axes that are [merged](accel_opt::kernel::Layout::merged_axes) with it. If there are at most
/// two, a run divides its position once, and not once for each point.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Lines {
    /// Any number.
    #[default]
    Any,
    /// One, since the width of a run divides the length of a line.
    One,
    /// At most two, since a line is at least as long as a run.
    Two,
}

/// How points are mapped to threads. This also decides the parameters of the tiled loop's regions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ThreadMapping {
    /// The loop at this depth gets a body for one position, and a tile for the [`Run`] that starts
    /// at a position. A thread runs any loop nested in it sequentially.
    Run(usize, Run),
    /// A column reduction. The outer body takes the first of `rows` adjacent rows. The inner loop
    /// folds those rows together, as one wide element, and has a tile for a run of `steps`.
    Columns {
        /// The rows of one thread. This divides the last outer extent.
        rows: usize,
        /// The tile along the inner axis.
        steps: Run,
    },
    /// A group of threads holds each row in registers. The outer body takes a row and the thread's
    /// number in its group. Each inner loop is reduced to a stub that yields the thread's partial
    /// result; the skeleton combines those, and gives every thread the fold of the row.
    Rows(ThreadGroup),
    /// As `Rows`, but the group holds only the head of each row. Before each stub comes a loop for
    /// the rest of the row, with the tile `rest`, whose stride is the number of threads.
    LongRows {
        /// The points of the head that each thread holds.
        held: u32,
        /// The tile of the loop over the rest.
        rest: Run,
    },
    /// A register-tiled stencil. The body takes one index. The tile takes the corner of a box with
    /// these extents, which lies inside the [borders](accel_opt::kernel::Layout::borders) and so
    /// needs no boundary conditions.
    Boxes([u8; MAX_RANK]),
    /// As `Boxes`, but the tile ends in a loop whose body takes the box's index along this axis.
    /// What does not depend on that index is hoisted out of the loop.
    WalkedBoxes([u8; MAX_RANK], usize),
    /// A tiled transpose. The body takes an index, and yields the reads whose contiguous axis
    /// differs from the kernel's. A sweep takes the index and those values, and does the rest.
    Transpose,
    /// A contraction whose batch, left side and right side have these axes. See
    /// [`ContractionCode`].
    Contraction([Axes; 3]),
    /// The back end's [`CustomMapping`] decides. No accesses are grouped into vectors.
    Custom,
}

/// A mapping of points to threads that only one back end knows.
pub trait CustomMapping: std::fmt::Debug {
    /// Builds the loop at `depth`, and returns its results. `None` asks for the default: a body
    /// that takes one position.
    fn nest(
        &self,
        tiler: &mut Tiler<'_>,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        depth: usize,
    ) -> Option<Vec<Value>>;

    /// A better form of an operation, if there is one.
    fn value(&self, out: &mut Builder, def: &Def) -> Option<Value>;

    /// Whether a comparison or a conversion of `i64`s that fit 32 bits should be made in 32 bits.
    /// `has_data` says that some argument is data, and not a position.
    fn narrows(&self, def: &Def, has_data: bool) -> bool;

    /// The tile of the loops nested in a point, if they should stay parallel loops for the skeleton
    /// to print.
    fn steps(&self) -> Option<Run>;
}

/// Evenly spaced positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Run {
    /// The number of positions, a power of two. A width of 1 means that there is no tile.
    pub width: usize,
    /// The distance between consecutive positions.
    pub stride: usize,
    /// Whether the positions are known to lie in one row, because they are adjacent and the width
    /// divides the last extent.
    pub in_row: bool,
}

impl Run {
    /// Adjacent positions, which may cross from row to row.
    pub const fn adjacent(width: usize) -> Run {
        Run { width, stride: 1, in_row: false }
    }
}

/// A group of threads that holds one row in its registers. Past the end of the row, a thread
/// recomputes the row's last run and discards the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadGroup {
    /// The number of threads, which may be more than a warp.
    pub threads: u32,
    /// The number of runs that each thread computes.
    pub iterations: u32,
    /// How many of those iterations lie within the row for every thread, and so need no bounds
    /// test.
    pub full_iterations: u32,
    /// The points of a run. This divides the length of the row.
    pub width: u32,
    /// Whether each thread's runs are adjacent (a blocked arrangement), as a non-commutative
    /// operator needs. Otherwise the threads' runs are interleaved (a striped arrangement).
    pub is_ordered: bool,
}

/// Returns the flat, tiled code of a kernel. `custom` is for [`ThreadMapping::Custom`].
pub fn tile(kernel: &Kernel, tiling: Tiling, custom: Option<&dyn CustomMapping>) -> Result<Code> {
    let mut tiler = Tiler::new(kernel, tiling, custom);
    let mut code = match tiling.proven_checks {
        0 => rewrite(&mut tiler, &kernel.code),
        proven => rewrite(&mut tiler, &kernel.code_without_checks(proven)),
    };
    if matches!(tiling.mapping, ThreadMapping::Custom | ThreadMapping::Contraction(_)) {
        // Without addresses no access is vectorised, but loads are still scheduled first.
        tiler.addresses.clear();
    }
    vector::group(&mut code.body, &code.values, &tiler.addresses, tiling.aligned);
    let layout = |array| {
        let operand = tiler.operands.get(&array)?;
        Some((operand.ty, vec![tiling.index; operand.shape.len().min(1)]))
    };
    verify::after("tiling", || verify::scalar_code(&code, &layout))?;
    Ok(code)
}

/// The rewrite rules that tile a kernel's code while it is copied.
#[derive(Debug)]
pub struct Tiler<'a> {
    /// The kernel.
    pub kernel: &'a Kernel,
    /// The back end's choices.
    pub tiling: Tiling,
    custom: Option<&'a dyn CustomMapping>,
    /// The sizes that the variant is specialised for, and their values.
    constants: FxHashMap<SizeId, u32>,
    operands: FxHashMap<ArrayId, &'a Operand>,
    /// The sizes that are known to fit the index type.
    extents: FxHashSet<SizeId>,
    polynomials: Forms<'a>,
    /// What is known of the `i64` values at which tiles start.
    starts: FxHashMap<Value, Start>,
    /// The `i64` values that are known to be valid indices for one of the `extents`.
    in_range: FxHashSet<Value>,
    /// The indices that positions were delinearised into, each with the extent of its axis.
    axes: FxHashMap<Value, Value>,
    addresses: FxHashMap<Value, Address>,
    /// The results of earlier rewrites of reads and boundary conditions.
    rewritten: FxHashMap<Def, Value>,
    /// How many loops are open.
    depth: usize,
    /// Whether strong products are being copied as plain ones.
    has_plain_products: bool,
    /// For [`ThreadMapping::Rows`], the thread's number in its group.
    thread: Option<Value>,
}

impl Rules for Tiler<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        // The points of a stencil's tile ask for the same neighbours many times over.
        if let Some(&value) = self.rewritten.get(&def).filter(|&&value| out.is_visible(value)) {
            return value;
        }
        let value = match def.op {
            Op::Read(array) => {
                let offset = self.offset(out, array, &def.args);
                out.push(Def::new(def.ty, def.op, offset.as_slice()))
            }
            Op::Size(size) => self.size(out, size),
            Op::Binary(Binary::StrongMul) if self.has_plain_products => {
                return out.binary(Binary::Mul, def.args[0], def.args[1]);
            }
            _ if let Some(better) = self.custom.and_then(|custom| custom.value(out, &def)) => {
                better
            }
            _ if let Some(narrow) = self.divided(out, &def) => narrow,
            _ if let Some(shared) = self.shifted_start(out, &def) => shared,
            _ => match self.fold_by_range(out, &def).or_else(|| self.narrowed(out, &def)) {
                Some(simpler) => simpler,
                None => return out.push(def),
            },
        };
        self.rewritten.insert(def, value);
        value
    }

    fn store(&mut self, out: &mut Builder, store: Store) {
        let index = self.offset(out, store.array, &store.index).into_iter().collect();
        out.stmt(Stmt::Store(Store { index, ..store }));
    }

    fn nest(&mut self, out: &mut Builder, from: &mut Copier<'_>, nest: &Loop) -> Vec<Value> {
        let extents: Vec<Value> = from.translate(out, self, &nest.extents);
        self.depth += 1;
        let results = match (self.tiling.mapping, self.depth - 1) {
            (ThreadMapping::Run(tiled, run), depth) if depth == tiled => {
                self.run(out, from, nest, &extents, run)
            }
            (ThreadMapping::Run(..), _) => self.rows(out, from, nest, &extents, 1),
            (ThreadMapping::Columns { rows, .. }, _) => self.rows(out, from, nest, &extents, rows),
            (ThreadMapping::Rows(_) | ThreadMapping::LongRows { .. }, 0) => {
                self.group_outer_loop(out, from, nest, &extents)
            }
            (ThreadMapping::LongRows { held, rest }, _) => {
                self.long_inner_loop(out, from, nest, &extents, held, rest)
            }
            (ThreadMapping::Rows(group), _) => {
                self.group_inner_loop(out, from, nest, &extents, group)
            }
            (ThreadMapping::Boxes(unroll), _) => {
                self.boxes(out, from, nest, &extents, &unroll, None)
            }
            (ThreadMapping::WalkedBoxes(unroll, axis), _) => {
                self.boxes(out, from, nest, &extents, &unroll, Some(axis))
            }
            (ThreadMapping::Transpose, _) => self.tiled_transpose(out, from, nest),
            (ThreadMapping::Contraction(groups), _) => {
                self.contraction(out, from, nest, &extents, groups)
            }
            (ThreadMapping::Custom, depth) => self
                .custom
                .and_then(|custom| custom.nest(self, out, from, nest, &extents, depth))
                .unwrap_or_else(|| self.rows(out, from, nest, &extents, 1)),
        };
        self.depth -= 1;
        results
    }
}

impl<'a> Tiler<'a> {
    fn new(kernel: &'a Kernel, tiling: Tiling, custom: Option<&'a dyn CustomMapping>) -> Self {
        let (last, length) = (kernel.space().last().copied(), kernel.point_folds());
        let shapes = kernel.operands().flat_map(|operand| operand.shape.iter().copied());
        Tiler {
            kernel,
            tiling,
            custom,
            constants: last
                .zip(tiling.short)
                .into_iter()
                .chain(length.zip(tiling.point_folds))
                .chain(kernel.layout().trip_count.zip(tiling.trip_count))
                .collect(),
            operands: kernel.operands().map(|operand| (operand.array, operand)).collect(),
            extents: shapes.chain(kernel.space()).chain(length).collect(),
            polynomials: Forms::default(),
            starts: FxHashMap::default(),
            in_range: FxHashSet::default(),
            axes: FxHashMap::default(),
            addresses: FxHashMap::default(),
            rewritten: FxHashMap::default(),
            depth: 0,
            has_plain_products: false,
            thread: None,
        }
    }

    fn size(&self, out: &mut Builder, size: SizeId) -> Value {
        match self.constants.get(&size) {
            Some(&length) => out.constant(Type::I64, length.into()),
            None => out.size(size),
        }
    }

    /// Reduces `elements` in a balanced tree, which keeps their order and has a short critical
    /// path.
    fn tree(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        mut elements: Vec<Vec<Value>>,
    ) -> Vec<Value> {
        while elements.len() > 1 {
            let combine = |pair: &[Vec<Value>]| match pair {
                [alone] => alone.clone(),
                _ => from.region(out, self, &nest.operator, &pair.concat()),
            };
            elements = elements.chunks(2).map(combine).collect();
        }
        elements.concat()
    }
}

/// The types of the fields of a loop's element.
fn fields(from: &Copier<'_>, nest: &Loop) -> Vec<Type> {
    nest.operator.yields.iter().map(|&value| from.source()[value].ty).collect()
}
