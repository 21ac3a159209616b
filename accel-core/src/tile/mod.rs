//! Turns a pass into flat code for one size class.
//!
//! Each loop gets a single position in row-major order, and each access an offset. The innermost
//! loop also gets a *tile*: its body unrolled over consecutive points. Unrolling goes through the
//! builder, so the points share equal values, and `vector` then groups their adjacent accesses. The
//! one-point body stays, for tails.

mod vector;

use rustc_hash::FxHashMap;

use crate::analysis::{Atom, Forms};
use crate::error::Result;
use crate::ir::{
    ArrayId, Binary, Code, Def, Loop, Op, Region, Sink, Stmt, Store, Tile, Type, Value, verify,
};
use crate::plan::{Operand, Pass};
use crate::simplify::{Builder, Copier, Rules, Runs, rewrite};

/// The widest access that `vector` makes, and the alignment that [`Tiling::aligned`] stands for.
pub const VECTOR_BYTES: usize = 16;

/// The choices that a back end makes for a size class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The type of positions and offsets: `U32` if they all fit in it, else `U64`.
    pub index: Type,
    /// The number of points in a tile, a power of two. With 1 there is no tile.
    pub width: usize,
    /// Whether element 0 of each column lies at a multiple of [`VECTOR_BYTES`], and each tile starts
    /// at a multiple of the width.
    pub aligned: bool,
}

/// An offset, as the sum of a value and a constant.
#[derive(Debug, Clone, Copy)]
struct Address {
    base: Value,
    delta: i64,
    /// A power of two that is known to divide `base`.
    multiple: u64,
}

/// The flat, tiled code of a pass.
pub fn tile(pass: &Pass, tiling: Tiling) -> Result<Code> {
    let operands = pass.operands().map(|operand| (operand.array, operand)).collect();
    let mut tiler = Tiler {
        tiling,
        operands,
        forms: Forms::default(),
        tile_start: None,
        addresses: FxHashMap::default(),
    };
    let mut code = rewrite(&mut tiler, &pass.code);
    vector::group(&mut code.body, &code.values, &tiler.addresses, tiling.aligned);
    let layout = |array| {
        let operand = tiler.operands.get(&array)?;
        Some((operand.ty, vec![tiling.index; operand.shape.len().min(1)]))
    };
    verify::after("tiling", || verify::scalar_code(&code, &layout))?;
    Ok(code)
}

struct Tiler<'a> {
    tiling: Tiling,
    operands: FxHashMap<ArrayId, &'a Operand>,
    forms: Forms<'a>,
    /// The first position of the tile being unrolled, as an `i64`.
    tile_start: Option<Value>,
    addresses: FxHashMap<Value, Address>,
}

impl Rules for Tiler<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        match def.op {
            Op::Read(array) => {
                let offset = self.offset(out, array, &def.args);
                out.push(Def::new(def.ty, def.op, offset.as_slice()))
            }
            _ => out.push(def),
        }
    }

    fn store(&mut self, out: &mut Builder, store: Store) {
        let index = self.offset(out, store.array, &store.index).into_iter().collect();
        out.stmt(Stmt::Store(Store { index, ..store }));
    }

    fn nest(&mut self, out: &mut Builder, from: &mut Copier<'_>, nest: &Loop) -> Vec<Value> {
        let extents: Vec<Value> = from.translate(out, self, &nest.extents);
        let is_innermost = nest.body.split_at_loop().is_none();
        let width =
            Some(self.tiling.width).filter(|&w| is_innermost && w > 1 && !extents.is_empty());
        let body = self.body(out, from, nest, &extents, 1);
        let tile =
            width.map(|width| Tile { width, body: self.body(out, from, nest, &extents, width) });

        let types: Vec<Type> = nest.operator.params.iter().map(|&p| from.source()[p].ty).collect();
        let params = out.open(Runs::Repeatedly, &types);
        let combined = from.region(out, self, &nest.operator, &params);
        let operator = out.close(combined);
        let sink = match &nest.sink {
            Sink::Scan { sweep, .. } => {
                let mut unroll = |width| {
                    self.unroll(out, from, sweep, &extents, width);
                    out.close(Vec::new())
                };
                Sink::Scan { sweep: unroll(1), tile: width.map(unroll) }
            }
            other => other.clone(),
        };
        let results = out.bound(&types[..nest.results.len()]);
        let flat =
            Loop { extents: Vec::new(), body, operator, sink, results: results.clone(), tile };
        out.stmt(Stmt::Loop(Box::new(flat)));
        results
    }
}

impl Tiler<'_> {
    /// A body that takes a position and does the work of `width` points from there on.
    fn body(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        nest: &Loop,
        extents: &[Value],
        width: usize,
    ) -> Region {
        let mut points = self.unroll(out, from, &nest.body, extents, width);
        match &nest.sink {
            // Neighbours combine in a balanced tree, which keeps their order and is shallow.
            Sink::Fold => {
                while points.len() > 1 {
                    let combine = |pair: &[Vec<Value>]| {
                        from.region(out, self, &nest.operator, &pair.concat())
                    };
                    points = points.chunks(2).map(combine).collect();
                }
            }
            Sink::Scan { .. } => {}
            Sink::Scatter(targets) => {
                for entry in &mut points {
                    let index = 1..entry.len() - targets.len();
                    let offset = self.offset(out, targets[0], &entry[index.clone()]);
                    entry.splice(index, offset);
                }
            }
        }
        out.close(points.concat())
    }

    /// Opens a region with a copy of `region` for each of `width` points, and gives their yields. It
    /// takes the first position, and then whatever follows the index, for each point in turn.
    fn unroll(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        region: &Region,
        extents: &[Value],
        width: usize,
    ) -> Vec<Vec<Value>> {
        let runs = if extents.is_empty() { Runs::AtMostOnce } else { Runs::Repeatedly };
        let extra: Vec<Type> =
            region.params[extents.len()..].iter().map(|&p| from.source()[p].ty).collect();
        let params = out.open(runs, &[vec![self.tiling.index], extra.repeat(width)].concat());
        self.tile_start = (width > 1).then(|| out.cast(params[0], Type::I64));
        let point = |step: usize| {
            let mut args = self.index_at(out, params[0], step as i64, extents);
            args.extend(&params[1 + step * extra.len()..][..extra.len()]);
            from.region(out, self, region, &args)
        };
        let points = (0..width).map(point).collect();
        self.tile_start = None;
        points
    }

    /// The index of the point at `start + step`.
    fn index_at(
        &self,
        out: &mut Builder,
        start: Value,
        step: i64,
        extents: &[Value],
    ) -> Vec<Value> {
        // Division is done in the narrow type. All else is done in `i64`, where `Forms` sees it and
        // can undo it: a remainder is written as a difference for that reason.
        let mut narrow = out.offset(start, step);
        let mut wide = out.cast(start, Type::I64);
        wide = out.offset(wide, step);
        let mut index = vec![wide; extents.len()];
        for (axis, &extent) in extents.iter().enumerate().skip(1).rev() {
            let divisor = out.cast(extent, self.tiling.index);
            narrow = out.binary(Binary::Div, narrow, divisor);
            let quotient = out.cast(narrow, Type::I64);
            let whole = out.binary(Binary::Mul, quotient, extent);
            index[axis] = out.binary(Binary::Sub, wide, whole);
            (wide, index[0]) = (quotient, quotient);
        }
        index
    }

    /// The offset of `index` in a column. Rank 0 has none.
    fn offset(&mut self, out: &mut Builder, array: ArrayId, index: &[Value]) -> Option<Value> {
        let mut position = *index.first()?;
        for (&value, &extent) in index.iter().zip(&self.operands[&array].shape).skip(1) {
            let extent = out.size(extent);
            position = out.binary(Binary::Mul, position, extent);
            position = out.binary(Binary::Add, position, value);
        }
        let address = self.address(out, position);
        let offset = out.offset(address.base, address.delta);
        self.addresses.insert(offset, address);
        Some(offset)
    }

    /// Computes `position` anew from its normal form, in the index type. The true value fits in that
    /// type, so it does not matter that the terms may wrap.
    fn address(&mut self, out: &mut Builder, position: Value) -> Address {
        let ty = self.tiling.index;
        let mut address = Address { base: out.constant(ty, 0), delta: 0, multiple: 1 << 32 };
        for term in self.forms.of(out.values(), position).terms() {
            if term.factors.is_empty() {
                address.delta = term.coefficient;
                continue;
            }
            let magnitude = term.coefficient.unsigned_abs();
            let mut product = out.constant(ty, magnitude);
            let mut multiple = 1 << magnitude.trailing_zeros().min(16);
            for &atom in &term.factors {
                let factor = match atom {
                    Atom::Size(size) => out.size(size),
                    Atom::Value(value) => value,
                };
                if Some(factor) == self.tile_start {
                    multiple = (multiple * self.tiling.width as u64).min(1 << 32);
                }
                let factor = out.cast(factor, ty);
                product = out.binary(Binary::Mul, product, factor);
            }
            let op = if term.coefficient < 0 { Binary::Sub } else { Binary::Add };
            address.base = out.binary(op, address.base, product);
            address.multiple = address.multiple.min(multiple);
        }
        address
    }
}
