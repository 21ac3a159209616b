//! Turns a pass into flat code for one size class.
//!
//! Loops lose their extents and get positions, each access gets an offset, and bodies are unrolled
//! over the points of one thread, as a [`Cover`] says. Unrolling goes through the builder, so the
//! points share equal values, and `vector` then groups their adjacent accesses. That one step gives
//! wide loads, the reuse of a stencil's neighbours, and a row that stays in registers.

mod address;
mod boxes;
mod index;
mod lines;
mod rows;
mod run;
mod sequence;
mod vector;

use rustc_hash::{FxHashMap, FxHashSet};

use self::address::Address;
use self::index::Start;
pub use self::lines::Lines;
use crate::analysis::Forms;
use crate::error::Result;
use crate::ir::{ArrayId, Code, Def, Loop, Op, SizeId, Stmt, Store, Type, Value, verify};
use crate::limits::MAX_RANK;
use crate::plan::{Joint, Operand, Pass};
use crate::simplify::{Builder, Copier, Rules, rewrite};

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
    pub cover: Cover,
    /// A power of two, and a bit for each of the [layout's sizes](crate::analysis::Layout::sizes)
    /// that it divides.
    pub multiples: (u32, u32),
    /// The length of the loops that a thread runs by itself, if that is compiled in.
    pub short: Option<u32>,
}

/// The points of a tile, and the parameters of the regions. Positions are in row-major order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cover {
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
    Rows(Team),
    /// The body takes an index, and the tile the corner of a box with these extents, which lies
    /// within the [margins](crate::analysis::Layout::margins).
    Boxes([u8; MAX_RANK]),
    /// The body takes an index, and yields the reads that move in another order than the pass does.
    /// A sweep takes the index and those, and does the rest.
    Turn,
    /// One point at a time, for a compiler to vectorise.
    Lines(Lines),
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
pub struct Team {
    /// How many threads.
    pub lanes: u32,
    /// The runs of each.
    pub rounds: u32,
    /// How many of those lie within the row for every lane.
    pub sure: u32,
    /// The points of a run. This divides the length of the row.
    pub width: u32,
    /// Whether each lane's runs are adjacent, as an operator needs that does not commute. Otherwise
    /// the lanes take turns.
    pub is_ordered: bool,
}

/// The flat, tiled code of a pass.
pub fn tile(pass: &Pass, tiling: Tiling) -> Result<Code> {
    let length = match pass.joint {
        Some(Joint::ShortFolds(length)) => Some(length),
        _ => pass.inner.as_ref().and_then(|inner| inner.last().copied()),
    };
    let shapes = pass.operands().flat_map(|operand| operand.shape.iter().copied());
    let mut tiler = Tiler {
        pass,
        tiling,
        short: length.zip(tiling.short),
        operands: pass.operands().map(|operand| (operand.array, operand)).collect(),
        extents: shapes.chain(pass.space()).chain(length).collect(),
        forms: Forms::default(),
        starts: FxHashMap::default(),
        small: FxHashSet::default(),
        axes: FxHashMap::default(),
        addresses: FxHashMap::default(),
        known: FxHashMap::default(),
        depth: 0,
        lane: None,
    };
    let mut code = rewrite(&mut tiler, &pass.code);
    if let Cover::Lines(_) = tiling.cover {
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

struct Tiler<'a> {
    pass: &'a Pass,
    tiling: Tiling,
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
            Op::Select if let Some(narrow) = self.narrow_choice(out, &def) => narrow,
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
        let results = match (self.tiling.cover, self.depth - 1) {
            (Cover::Run(tiled, run), depth) if depth == tiled => {
                self.run(out, from, nest, &extents, run)
            }
            (Cover::Run(..), _) => self.rows(out, from, nest, &extents, 1),
            (Cover::Columns { rows, .. }, _) => self.rows(out, from, nest, &extents, rows),
            (Cover::Rows(_), 0) => self.teams(out, from, nest, &extents),
            (Cover::Rows(team), _) => self.held(out, from, nest, &extents, team),
            (Cover::Boxes(unroll), _) => self.boxes(out, from, nest, &extents, &unroll),
            (Cover::Turn, _) => self.turn(out, from, nest),
            (Cover::Lines(lines), depth) if depth == lines.depth => {
                self.lines(out, from, nest, &extents, lines)
            }
            (Cover::Lines(_), _) => self.rows(out, from, nest, &extents, 1),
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
