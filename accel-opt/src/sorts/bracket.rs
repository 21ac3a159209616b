//! This module writes the version of a sort that selects a window by sampling, as in the algorithm
//! of Floyd and Rivest.
//!
//! A sorted sample of each row gives two *pivots* that almost surely lie just outside the window. A
//! fold counts the elements below each, a filter keeps those between them, and only these
//! *candidates* are sorted. If a pivot does fall inside the window, that side is left open, which
//! costs time and nothing else. Elements are compared by their key and then their index, so equal
//! keys are narrowed like any others. Every step can run in chunks and on several devices.

use accel_ir::build::{BlockBuilder, Column, function, ids, position, read};
use accel_ir::builder::Builder;
use accel_ir::{
    Binary, Capacity, Def, Fold, Instr, Kind, Op, Port, Scan, Scatter, SizeDef, SizeId, SizeOp,
    Trim, Type, Unary, Value,
};

use super::window::Window;
use super::words::{Packing, by, compare};
use super::{Rows, sort_columns};

/// The sample has about this many elements, if its stride is then within these limits.
const SAMPLES: i64 = 8192;
const STRIDES: [i64; 2] = [4, 512];
/// A pivot lies this many standard deviations, and this many more samples, outside the window.
const DEVIATIONS: f64 = 5.0;
const SPARE_SAMPLES: f64 = 6.0;
/// A window of more than one part in this many is taken from a whole sort.
const MIN_SHRINKAGE: i64 = 4;
/// A shorter row is sorted whole, since most of it would be candidates.
const MIN_LEN: i64 = 1024;

/// Whether this version is better than a whole sort: 1 or 0.
pub(super) fn suits(block: &mut BlockBuilder<'_>, rows: &Rows<'_>, window: Window) -> SizeId {
    let (large, count) = (block.signature.capacity(Capacity::Large), block.count(rows.shape));
    let (widest, shortest) =
        (block.size_by(rows.len(), SizeOp::Div, MIN_SHRINKAGE), block.constant(MIN_LEN));
    let quarter = block.size_by(count, SizeOp::Div, 4);
    let mut conditions = vec![
        block.size(window.count, SizeOp::Le, widest),
        block.size(shortest, SizeOp::Le, rows.len()),
        block.size(large, SizeOp::Le, quarter),
    ];
    if !rows.outer().is_empty() {
        // The windows of several rows are gathered from anywhere among the candidates.
        let bytes: usize = rows.sources.iter().map(|source| source.ty.bytes()).sum();
        let margin = block.size_by(rows.len(), SizeOp::Div, 8);
        let each = block.size(window.count, SizeOp::Add, margin);
        let each = block.size(each, SizeOp::Min, rows.len());
        let candidates = block.count(&rows.with_len(each));
        conditions.push(block.fits(candidates, 2 * bytes, Capacity::Memory));
    }
    block.reduce(SizeOp::Min, &conditions)
}

struct Bracket<'a> {
    rows: &'a Rows<'a>,
    window: Window,
    packing: Packing,
}

impl Bracket<'_> {
    /// The words of an element's key, and then the leading 32 bits of its index.
    fn entry(&self, out: &mut Builder, index: &[Value]) -> Vec<Value> {
        let key = read(out, &self.rows.sources[..self.rows.keys], index);
        let len = out.size(self.rows.len());
        let (high, width) = (by(out, len, Binary::Shr, 32), out.constant(Type::U32, 32));
        let high = out.cast(high, Type::U32);
        let zeros = out.push(Def::new(Type::U32, Op::Unary(Unary::LeadingZeros), &[high]));
        let shift = out.binary(Binary::Sub, width, zeros);
        let leading = out.binary(Binary::Shr, index[index.len() - 1], shift);
        [self.packing.pack(out, &key), vec![out.cast(leading, Type::U32)]].concat()
    }

    /// `entry`, or if `is_open` an entry beyond all others on the low or the high side.
    fn opened(out: &mut Builder, is_open: Value, is_high: bool, entry: &[Value]) -> Vec<Value> {
        let field = |&value: &Value| {
            let ty = out.values()[value].ty;
            let end = out.constant(ty, if is_high { ty.range().1 as u64 } else { 0 });
            out.select(is_open, end, value)
        };
        entry.iter().map(field).collect()
    }

    /// The sorted entries of one element from each stride of each row, with their number.
    fn sample(&self, block: &mut BlockBuilder<'_>) -> (Vec<Column>, SizeId) {
        let stride = block.size_by(self.rows.len(), SizeOp::Div, SAMPLES);
        let stride = block.size_by(stride, SizeOp::Max, STRIDES[0]);
        let stride = block.size_by(stride, SizeOp::Min, STRIDES[1]);
        // The sample of a row must fit the device, with room to sort it.
        let memory = block.signature.capacity(Capacity::Memory);
        let most =
            block.size_by(memory, SizeOp::DivCeil, 32 * (self.packing.words.len() as i64 + 1));
        let least = block.size(self.rows.len(), SizeOp::DivCeil, most);
        let stride = block.size(stride, SizeOp::Max, least);
        let samples = block.size(self.rows.len(), SizeOp::Div, stride);
        let shape = self.rows.with_len(samples);
        let entries = block.generate(&shape, |out, index| {
            // The place within the stride is scrambled, so that periodic data fools nothing.
            let (mut index, stride) = (index.to_vec(), out.size(stride));
            let mut hash = index[shape.len() - 1];
            for _ in 0..2 {
                let product = by(out, hash, Binary::Mul, 0x9e37_79b9_7f4a_7c15);
                let high = by(out, product, Binary::Shr, 32);
                hash = out.binary(Binary::Xor, product, high);
            }
            let hash = by(out, hash, Binary::And, 0xffff);
            let scaled = out.binary(Binary::Mul, hash, stride);
            let within = by(out, scaled, Binary::Shr, 16);
            let within = out.binary(Binary::Clamp, within, stride);
            let start = out.binary(Binary::Mul, index[shape.len() - 1], stride);
            index[shape.len() - 1] = out.binary(Binary::Add, start, within);
            self.entry(out, &index)
        });
        (sort_columns(block, &shape, &entries, self.packing.words.len(), None), samples)
    }

    /// The low or the high pivot of each row.
    fn pivots(
        &self,
        block: &mut BlockBuilder<'_>,
        sample: &(Vec<Column>, SizeId),
        is_high: bool,
    ) -> Vec<Column> {
        block.op(Kind::Generate { barrier: true }, self.rows.outer(), |out, row| {
            let sizes = [self.window.first, self.window.count, self.rows.len(), sample.1];
            let [first, count, len, samples] = sizes.map(|size| {
                let size = out.size(size);
                out.cast(size, Type::F64)
            });
            let rank = if is_high { out.binary(Binary::Add, first, count) } else { first };
            // The number of samples below a rank has a binomial distribution, or a narrower one.
            let (share, all) =
                (out.binary(Binary::Div, rank, len), out.constant(Type::F64, 1f64.to_bits()));
            let (mean, rest) =
                (out.binary(Binary::Mul, share, samples), out.binary(Binary::Sub, all, share));
            let variance = out.binary(Binary::Mul, mean, rest);
            let deviation = out.push(Def::new(Type::F64, Op::Unary(Unary::Sqrt), &[variance]));
            let margin = by(out, deviation, Binary::Mul, DEVIATIONS.to_bits());
            let margin = by(out, margin, Binary::Add, SPARE_SAMPLES.to_bits());
            let place = out.binary(if is_high { Binary::Add } else { Binary::Sub }, mean, margin);
            let (place, samples) = (out.cast(place, Type::I64), out.size(sample.1));
            let nearest = out.binary(Binary::Clamp, place, samples);
            let is_open = out.binary(Binary::Ne, nearest, place);
            let entry = read(out, &sample.0, &[row, &[nearest]].concat());
            Self::opened(out, is_open, is_high, &entry)
        })
    }

    /// Whether the element at `index` is below its row's low pivot, and whether it is at most the
    /// high one.
    fn sides(&self, out: &mut Builder, index: &[Value], pivots: [&[Column]; 2]) -> [Value; 2] {
        let (entry, row) = (self.entry(out, index), &index[..index.len() - 1]);
        [(Binary::Lt, pivots[0]), (Binary::Le, pivots[1])].map(|(op, pivot)| {
            let pivot = read(out, pivot, row);
            compare(out, op, &entry, &pivot)
        })
    }

    /// For each row, the number of elements below the low pivot, the number of candidates, and the
    /// two pivots, of which any that has missed is open.
    fn verified(&self, block: &mut BlockBuilder<'_>, pivots: [&[Column]; 2]) -> Vec<Column> {
        let (kept, seed) =
            (self.rows.outer().len(), function(&[], |out, _| out.zeros(&[Type::I64; 2])));
        let fold = Fold { kept, operator: addition(2), seed: Some(seed), offsets: None };
        let counts = block.op(Kind::Fold(Box::new(fold)), self.rows.shape, |out, index| {
            self.sides(out, index, pivots).map(|holds| out.cast(holds, Type::I64)).to_vec()
        });
        block.op(Kind::Generate { barrier: true }, self.rows.outer(), |out, row| {
            let [first, count, len] =
                [self.window.first, self.window.count, self.rows.len()].map(|n| out.size(n));
            let (counts, end) = (read(out, &counts, row), out.binary(Binary::Add, first, count));
            let misses =
                [out.binary(Binary::Lt, first, counts[0]), out.binary(Binary::Lt, counts[1], end)];
            let zero = out.constant(Type::I64, 0);
            let [below, up_to] =
                [out.select(misses[0], zero, counts[0]), out.select(misses[1], len, counts[1])];
            let mut fields = vec![below, out.binary(Binary::Sub, up_to, below)];
            for (side, pivot) in pivots.into_iter().enumerate() {
                let pivot = read(out, pivot, row);
                fields.extend(Self::opened(out, misses[side], side == 1, &pivot));
            }
            fields
        })
    }

    /// The elements between the pivots, each after the position of its row if there are rows. Also
    /// returns their number.
    fn candidates(
        &self,
        block: &mut BlockBuilder<'_>,
        pivots: [&[Column]; 2],
    ) -> (Vec<Column>, SizeId) {
        let (shape, outer) = (self.rows.shape, self.rows.outer());
        let flags = block.generate(shape, |out, index| {
            let [is_below, is_reached] = self.sides(out, index, pivots);
            vec![out.binary(Binary::Lt, is_below, is_reached)]
        })[0];
        let places = block.op(running_sum(), shape, |out, index| {
            let flag = flags.at(out, index);
            vec![out.cast(flag, Type::I64)]
        });
        let room = vec![block.count(shape)];
        let scatter = Scatter { shape: room, defaults: Vec::new(), operator: None, compacts: true };
        let packed = block.op(Kind::Scatter(Box::new(scatter)), shape, |out, index| {
            let mut entry = read(out, &[flags, places[2]], index);
            entry.extend((!outer.is_empty()).then(|| position(out, index, outer)));
            [entry, read(out, &self.rows.sources, index)].concat()
        });
        let len = block.signature.new_size();
        let columns = block.new_columns(&[len], &Vec::from_iter(packed.iter().map(|one| one.ty)));
        let result = Port { shape: vec![len], columns: ids(&columns) };
        block.body.push(Instr::Trim(Box::new(Trim {
            sources: ids(&packed),
            count: places[0].id,
            result,
        })));
        (columns, len)
    }
}

/// The operator that adds elements of this many `i64`s.
fn addition(fields: usize) -> accel_ir::Code {
    function(&vec![Type::I64; 2 * fields], |out, both| {
        (0..fields).map(|k| out.binary(Binary::Add, both[k], both[fields + k])).collect()
    })
}

/// A scan of `i64`s over all axes.
fn running_sum() -> Kind {
    Kind::Scan(Box::new(Scan { kept: 0, operator: addition(1), reversed: false }))
}

/// The wanted columns of the window of each sorted row.
pub(super) fn selected(
    block: &mut BlockBuilder<'_>,
    rows: &Rows<'_>,
    window: Window,
) -> Vec<Column> {
    let packing = Packing::new(rows.sources[..rows.keys].iter().map(|key| key.ty).collect());
    let (bracket, outer) = (Bracket { rows, window, packing }, rows.outer());
    let sample = bracket.sample(block);
    let [low, high] = [false, true].map(|is_high| bracket.pivots(block, &sample, is_high));
    let verified = bracket.verified(block, [&low, &high]);
    let (below, counts, pivots) = (verified[0], verified[1], verified[2..].split_at(low.len()));
    let (candidates, len) = bracket.candidates(block, pivots.into());

    let has_rows = usize::from(!outer.is_empty());
    let are_indices = vec![false; candidates.len()];
    let wanted = Vec::from_iter(rows.wanted.iter().map(|k| has_rows + k));
    let candidates = Rows {
        shape: &[len],
        sources: candidates,
        keys: has_rows + rows.keys,
        are_indices: &are_indices,
        wanted: &wanted,
    };
    let sorted = super::radix::sorted(block, &candidates, None);
    let starts = (has_rows == 1)
        .then(|| block.op(running_sum(), outer, |out, row| vec![counts.at(out, row)])[2]);
    // As a size, the offset of a single row shows which of the candidates are needed.
    let skipped = outer.is_empty().then(|| block.define(SizeDef::Read(below.id)));
    block.generate(&rows.with_len(window.count), |out, index| {
        let (row, first) = (&index[..outer.len()], out.size(window.first));
        let (rank, below) = (
            out.binary(Binary::Add, first, index[outer.len()]),
            match skipped {
                Some(size) => out.size(size),
                None => below.at(out, row),
            },
        );
        let mut at = out.binary(Binary::Sub, rank, below);
        if let Some(starts) = starts {
            let start = starts.at(out, row);
            at = out.binary(Binary::Add, start, at);
        }
        read(out, &sorted, &[at])
    })
}
