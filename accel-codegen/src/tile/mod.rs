//! Turns a pass into flat code for one size class.
//!
//! Loops lose their extents and get positions, each access gets an offset, and bodies are unrolled
//! over the points of one thread, as a [`ThreadMapping`] says. Unrolling goes through the builder, so the
//! points share equal values, and `vector` then groups their adjacent accesses. That one step gives
//! wide loads, the reuse of a stencil's neighbours, and a row that stays in registers.

mod address;
mod boxes;
mod index;
mod rows;
mod run;
mod sequence;
mod vector;

use accel_ir::builder::{Builder, Copier, Rules, rewrite};
use accel_ir::error::Result;
use accel_ir::limits::MAX_RANK;
use accel_ir::poly::Forms;
use accel_ir::{ArrayId, Code, Def, Loop, Op, SizeId, Stmt, Store, Type, Value, verify};
use accel_opt::kernel::{Fusion, Kernel, Operand};
use rustc_hash::{FxHashMap, FxHashSet};

use self::address::Address;
pub use self::index::Start;

/// The widest access that `vector` makes, and the alignment that [`Tiling::aligned`] stands for.
pub const VECTOR_BYTES: usize = 16;
/// A position in 32 bits may be shifted twice by up to this much, and must then still fit an `i32`.
pub const MAX_SHIFT: u64 = 1 << 23;

/// The choices that a back end makes for a size class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The type of positions and offsets: `U32` if they all fit, with room for shifts; else `U64`.
    pub index: Type,
    /// Whether element 0 of each column lies at a multiple of [`VECTOR_BYTES`], and the launch starts
    /// at a multiple of any tile.
    pub aligned: bool,
    /// What one thread does.
    pub mapping: ThreadMapping,
    /// A power of two, and a bit for each of the [layout's sizes](accel_opt::kernel::Layout::sizes)
    /// that it divides.
    pub multiples: (u32, u32),
    /// The length of the loops that a thread runs by itself, if that is compiled in.
    pub short: Option<u32>,
}

/// The points of a tile, and the parameters of the regions. Positions are in row-major order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ThreadMapping {
    /// The loop at this depth has a body for one position, and a tile for a run from one. A thread
    /// runs any loop inside it by itself.
    Run(usize, Run),
    /// The outer body takes the first of `rows` adjacent rows. The inner loop folds them side by
    /// side, as one wide element, and has a tile for a run of `steps`.
    Columns {
        /// This divides the last outer extent.
        rows: usize,
        /// Along the inner axis.
        steps: Run,
    },
    /// The outer body takes a row and a lane, and has no other loops than these: each yields what the
    /// lane has folded, and gives all lanes the fold of the row.
    Rows(ThreadGroup),
    /// The body takes an index, and the tile the corner of a box with these extents, which lies
    /// within the [margins](accel_opt::kernel::Layout::margins).
    Boxes([u8; MAX_RANK]),
    /// The body takes an index, and yields the reads that move in another order than the pass does.
    /// A sweep takes the index and those, and does the rest.
    Transpose,
    /// The back end's [`CustomMapping`] decides. No accesses are grouped into vectors.
    Custom,
}

/// A mapping of points to threads that only one back end knows.
pub trait CustomMapping: std::fmt::Debug {
    /// Writes the loop at `depth`, and gives its results. With `None`, the loop takes one position.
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

    /// Whether a test or a conversion of `i64`s that fit 32 bits should be made in 32 bits. With
    /// `has_data`, some argument is not a position.
    fn narrows(&self, def: &Def, has_data: bool) -> bool;

    /// If the loops inside a point should stay loops, the steps of their tiles.
    fn steps(&self) -> Option<Run>;
}

/// Evenly spaced positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Run {
    /// How many: a power of two. With 1 there is no tile.
    pub width: usize,
    /// How far apart.
    pub stride: usize,
    /// Whether they are adjacent and the width divides the last extent, so that they share a row.
    pub in_row: bool,
}

impl Run {
    /// Adjacent positions, which may cross from row to row.
    pub const fn adjacent(width: usize) -> Run {
        Run { width, stride: 1, in_row: false }
    }
}

/// Threads that hold a row between them. Where the row has ended, a lane repeats its last points.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadGroup {
    /// How many threads.
    pub lanes: u32,
    /// The runs of each.
    pub iterations: u32,
    /// How many of those lie within the row for every lane.
    pub sure: u32,
    /// The points of a run. This divides the length of the row.
    pub width: u32,
    /// Whether each lane's runs are adjacent, as an operator needs that does not commute. Otherwise
    /// the lanes take turns.
    pub is_ordered: bool,
}

/// The flat, tiled code of a pass. `custom` is for [`ThreadMapping::Custom`].
pub fn tile(kernel: &Kernel, tiling: Tiling, custom: Option<&dyn CustomMapping>) -> Result<Code> {
    let length = match kernel.fusion {
        Some(Fusion::ShortFolds(length)) => Some(length),
        _ => kernel.inner.as_ref().and_then(|inner| inner.last().copied()),
    };
    let shapes = kernel.operands().flat_map(|operand| operand.shape.iter().copied());
    let mut tiler = Tiler {
        kernel,
        tiling,
        custom,
        short: length.zip(tiling.short),
        operands: kernel.operands().map(|operand| (operand.array, operand)).collect(),
        extents: shapes.chain(kernel.space()).chain(length).collect(),
        forms: Forms::default(),
        starts: FxHashMap::default(),
        small: FxHashSet::default(),
        axes: FxHashMap::default(),
        addresses: FxHashMap::default(),
        known: FxHashMap::default(),
        depth: 0,
        lane: None,
    };
    let mut code = rewrite(&mut tiler, &kernel.code);
    if tiling.mapping == ThreadMapping::Custom {
        // No access is grouped, but loads still come first.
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

/// The rules under which a kernel's code is copied to tile it.
#[derive(Debug)]
pub struct Tiler<'a> {
    /// The kernel.
    pub kernel: &'a Kernel,
    /// The back end's choices.
    pub tiling: Tiling,
    custom: Option<&'a dyn CustomMapping>,
    /// The size that is compiled in.
    short: Option<(SizeId, u32)>,
    operands: FxHashMap<ArrayId, &'a Operand>,
    /// The sizes that are known to fit the index type.
    extents: FxHashSet<SizeId>,
    forms: Forms<'a>,
    /// What is known of the `i64` values at which tiles start.
    starts: FxHashMap<Value, Start>,
    /// The `i64` values that lie within one of the `extents`.
    small: FxHashSet<Value>,
    /// The parts of the indices that positions were split into, each with its extent.
    axes: FxHashMap<Value, Value>,
    addresses: FxHashMap<Value, Address>,
    /// What reads and boundaries have become.
    known: FxHashMap<Def, Value>,
    /// How many loops are open.
    depth: usize,
    lane: Option<Value>,
}

impl Rules for Tiler<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        // The points of a stencil's tile ask for the same neighbours many times over.
        if let Some(&value) = self.known.get(&def).filter(|&&value| out.is_visible(value)) {
            return value;
        }
        let value = match def.op {
            Op::Read(array) => {
                let offset = self.offset(out, array, &def.args);
                out.push(Def::new(def.ty, def.op, offset.as_slice()))
            }
            Op::Size(size) => self.size(out, size),
            _ if let Some(better) = self.custom.and_then(|custom| custom.value(out, &def)) => {
                better
            }
            _ => match self.decided(out, &def).or_else(|| self.narrowed(out, &def)) {
                Some(simpler) => simpler,
                None => return out.push(def),
            },
        };
        self.known.insert(def, value);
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
            (ThreadMapping::Rows(_), 0) => self.teams(out, from, nest, &extents),
            (ThreadMapping::Rows(team), _) => self.held(out, from, nest, &extents, team),
            (ThreadMapping::Boxes(unroll), _) => self.boxes(out, from, nest, &extents, &unroll),
            (ThreadMapping::Transpose, _) => self.turn(out, from, nest),
            (ThreadMapping::Custom, depth) => self
                .custom
                .and_then(|custom| custom.nest(self, out, from, nest, &extents, depth))
                .unwrap_or_else(|| self.rows(out, from, nest, &extents, 1)),
        };
        self.depth -= 1;
        results
    }
}

impl Tiler<'_> {
    fn size(&self, out: &mut Builder, size: SizeId) -> Value {
        match self.short {
            Some((short, length)) if short == size => out.constant(Type::I64, length.into()),
            _ => out.size(size),
        }
    }

    /// Combines neighbours in a balanced tree, which keeps their order and is shallow.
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
