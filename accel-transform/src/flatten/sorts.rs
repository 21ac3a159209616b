//! This module flattens sorts.
//!
//! Ragged rows of similar lengths are padded to the longest, since the back ends sort rows of one
//! length on chip. Otherwise all rows are sorted as one, with the segment as the first key, which
//! is balanced whatever the lengths.

use accel_ir::build::{Column, divide, function, ids, read};
use accel_ir::builder::Builder;
use accel_ir::limits::MAX_RANK;
use accel_ir::{Binary, Flow, Instr, Kind, SizeId, SizeOp, Sort, Type, Value};

use super::Flattener;
use super::arrays::{ArrayRef, Extent, Group};
use super::layout::{Layout, Merges, Physical};
use super::offsets::Ragged;
use super::ports::{Carried, Carrier};

/// Padding may multiply the number of elements by this much.
const MAX_PADDING: i64 = 4;

impl Flattener<'_> {
    pub fn flat_sort(&mut self, sort: &Sort) -> Vec<ArrayRef> {
        self.out.site = sort.site;
        let (varies, shape) =
            (self.variance.arrays[sort.results[0]], self.shape_of(sort.sources[0]));
        let mut layout = self.layout_keeping(self.axes(varies, &shape), 1, MAX_RANK);
        let sources = Vec::from_iter(sort.sources.iter().map(|&array| self.column(array)));
        let (sources, physical) = (self.columns_in(&layout, &sources), self.shape(&layout));
        let results = match self.layouts.get(layout.parts[physical.len() - 1].physical).merges {
            Merges::Ragged(ragged) if physical.len() == 1 => {
                self.sort_ragged(&sources, sort.keys, ragged, &mut layout)
            }
            Merges::Ragged(ragged) => self.sort_as_one(&sources, sort.keys, ragged, &physical),
            _ => {
                let hashed = match sort.hashed.map(|bytes| self.extent(bytes)) {
                    Some(Extent::Uniform(bytes)) => Some(bytes),
                    _ => None,
                };
                self.sort_rows(&sources, sort.keys, hashed, &physical)
            }
        };
        self.stored(&results, &layout)
    }

    fn sort_rows(
        &mut self,
        sources: &[Column],
        keys: usize,
        hashed: Option<SizeId>,
        shape: &[SizeId],
    ) -> Vec<Column> {
        let results =
            self.out.new_columns(shape, &Vec::from_iter(sources.iter().map(|own| own.ty)));
        self.run_pending_checks();
        let sort = Sort {
            site: self.out.site,
            sources: ids(sources),
            keys,
            hashed,
            results: ids(&results),
        };
        self.out.body.push(Instr::Sort(Box::new(sort)));
        results
    }

    fn sort_as_one(
        &mut self,
        sources: &[Column],
        keys: usize,
        ragged: Ragged,
        shape: &[SizeId],
    ) -> Vec<Column> {
        let element = self.inlined(&function(&vec![Type::I64; shape.len()], |out, index| {
            [vec![ragged.owners.at(out, &index[index.len() - 1..])], read(out, sources, index)]
                .concat()
        }));
        let sources = self.push(Kind::Generate { barrier: false }, shape, element);
        self.sort_rows(&sources, keys + 1, None, shape).split_off(1)
    }

    /// Sorts each of `count` segments, padded to `longest`, and returns them as one vector.
    fn sort_padded(
        &mut self,
        sources: &[Column],
        keys: usize,
        ragged: Ragged,
        shape: [SizeId; 2],
    ) -> Group {
        let element = self.inlined(&function(&[Type::I64; 2], |out, index| {
            let [start, end] =
                [index[0], out.offset(index[0], 1)].map(|k| ragged.offsets.at(out, &[k]));
            let position = out.binary(Binary::Add, start, index[1]);
            let is_inside = out.binary(Binary::Lt, position, end);
            // The sort is stable, so the padding stays behind the greatest keys.
            out.if_else(is_inside, |out, which| match which {
                0 => read(out, sources, &[position]),
                _ => sources.iter().map(|source| last_key(out, source.ty)).collect(),
            })
        }));
        let padded = self.push(Kind::Generate { barrier: false }, &shape, element);
        let (sorted, len) = (self.sort_rows(&padded, keys, None, &shape), self.out.count(&shape));
        let columns = self.out.generate(&[len], |out, position| {
            let longest = out.size(shape[1]);
            let index = divide(out, position[0], longest);
            read(out, &sorted, &index)
        });
        self.vector(len, &columns)
    }

    fn vector(&mut self, len: SizeId, columns: &[Column]) -> Group {
        let shape = vec![Extent::Uniform(len)];
        let layout = self.layout(0, &shape);
        Group { shape, columns: self.stored(columns, &layout) }
    }

    /// Sorts the segments of one ragged axis, and changes `layout` to that of the results.
    fn sort_ragged(
        &mut self,
        sources: &[Column],
        keys: usize,
        ragged: Ragged,
        layout: &mut Layout,
    ) -> Vec<Column> {
        let (total, count) = (self.shape(layout)[0], self.layouts.get(ragged.parent).extent);
        let longest = self.most(layout.axes[layout.axes.len() - 1].extent);
        let divisor = self.out.size_by(count, SizeOp::Max, 1);
        let room = self.out.size_by(total, SizeOp::Mul, MAX_PADDING);
        let room = self.out.size(room, SizeOp::Div, divisor);
        let pads = self.out.size(longest, SizeOp::Le, room);

        let types = sources.iter().map(|own| own.ty).collect();
        let carrier = Carrier { levels: 0, shape: vec![Carried::Uniform], types };
        let sorted = self.choose(Flow::Guard(pads), &[carrier], |flat, which| match which {
            0 => vec![flat.sort_padded(sources, keys, ragged, [count, longest])],
            _ => {
                let columns = flat.sort_as_one(sources, keys, ragged, &[total]);
                vec![flat.vector(total, &columns)]
            }
        });
        let sorted = self.port(0, &sorted[0]);

        let starts = self.out.generate(&[count], |out, k| {
            let [pads, longest] = [pads, longest].map(|size| out.size(size));
            let (zero, padded) =
                (out.constant(Type::I64, 0), out.binary(Binary::Mul, k[0], longest));
            let (is_packed, packed) =
                (out.binary(Binary::Eq, pads, zero), ragged.offsets.at(out, k));
            vec![out.select(is_packed, packed, padded)]
        });
        let rank = layout.parts[0].axes.len();
        let merges = Merges::Ragged(Ragged { offsets: starts[0], ..ragged });
        layout.parts[0].physical =
            self.layouts.add(Physical { extent: sorted.shape[0], rank, merges });
        sorted.columns.iter().map(|&column| self.out.column(column)).collect()
    }
}

/// A value of a type that no key of that type follows.
fn last_key(out: &mut Builder, ty: Type) -> Value {
    if ty.is_float() {
        let nan = out.constant(Type::F32, f32::NAN.to_bits().into());
        return out.cast(nan, ty);
    }
    let greatest = if ty == Type::Bool { Some(1) } else { Binary::Min.identity(ty) };
    out.constant(ty, greatest.unwrap_or(0))
}
