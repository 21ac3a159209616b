//! This module flattens folds and scans.
//!
//! Uniform rows stay rows. A fold of ragged rows is a segmented fold, and a scan of them is one scan
//! of flagged elements, which restarts at each flag.

use accel_ir::build::{divide, function};
use accel_ir::builder::Builder;
use accel_ir::limits::MAX_RANK;
use accel_ir::{ArrayOp, Binary, Code, Fold, Kind, Scan, SizeOp, Type, Value};

use super::arrays::{ArrayRef, Extent, Source};
use super::layout::{Axis, Layout, Merges, Part};
use super::offsets::Ragged;
use super::scalar::{Point, add};
use super::variance::{Levels, SEGMENTS};
use super::{Flattener, Level};

/// The index space of a fold or a scan.
struct Rows {
    /// All its points. The axes within a row come last.
    space: Layout,
    /// One point for each row.
    rows: Layout,
    /// The extents within a row, as `space` has them.
    within: Vec<Extent>,
    /// If those were merged into one, the extents that the old code sees.
    merged: Option<Vec<Extent>>,
    ragged: Option<Ragged>,
}

impl Rows {
    /// The index that the old code sees for an own index of `space`.
    fn old_index(
        &self,
        point: &mut Point<'_, '_>,
        out: &mut Builder,
        index: &[Value],
    ) -> Vec<Value> {
        let (Some(extents), Some((&position, row))) = (&self.merged, index.split_last()) else {
            return index.to_vec();
        };
        let mut within = vec![position; extents.len()];
        for (axis, &extent) in extents.iter().enumerate().skip(1).rev() {
            let extent = point.extent(out, extent);
            [within[0], within[axis]] = divide(out, within[0], extent);
        }
        [row, &within].concat()
    }

    /// The inverse of [`old_index`](Self::old_index).
    fn new_index(
        &self,
        point: &mut Point<'_, '_>,
        out: &mut Builder,
        index: &[Value],
    ) -> Vec<Value> {
        let Some(extents) = &self.merged else { return index.to_vec() };
        let (row, within) = index.split_at(index.len() - extents.len());
        let position =
            within.iter().zip(extents).skip(1).fold(within[0], |outer, (&at, &extent)| {
                let extent = point.extent(out, extent);
                let start = out.binary(Binary::Mul, outer, extent);
                out.binary(Binary::Add, start, at)
            });
        [row, &[position]].concat()
    }

    fn has_points(&self, point: &mut Point<'_, '_>, out: &mut Builder) -> Value {
        let always = out.constant(Type::Bool, 1);
        self.within.iter().fold(always, |all, &extent| {
            let is_positive = point.is_positive(out, extent);
            out.binary(Binary::And, all, is_positive)
        })
    }
}

impl<'a> Flattener<'a> {
    fn rows(&mut self, outer: Vec<Axis>, mut within: Vec<Extent>) -> Rows {
        let is_uniform = within.iter().all(|own| matches!(own, Extent::Uniform(_)));
        let fits = within.len() + usize::from(!outer.is_empty()) <= MAX_RANK;
        let merged = (within.len() > 1 && !(is_uniform && fits)).then(|| within.clone());
        if merged.is_some() {
            let count = within.drain(..).reduce(|a, b| self.arithmetic(SizeOp::Mul, [a, b], 0));
            within.extend(count);
        }
        let axes =
            outer.iter().copied().chain(within.iter().map(|&extent| Axis { extent, level: 0 }));
        // A segmented fold has an axis for its segments too.
        let space =
            self.layout_keeping(axes.collect(), within.len(), MAX_RANK - usize::from(!is_uniform));
        let mut parts = space.parts.clone();
        let last = parts.split_off(parts.len() - within.len()).remove(0);
        let ragged = match self.layouts.get(last.physical).merges {
            Merges::Ragged(ragged) => Some(ragged),
            _ => None,
        };
        let parent = |own: Ragged| Part {
            physical: own.parent,
            axes: last.axes[..last.axes.len() - 1].to_vec(),
        };
        parts.extend(ragged.map(parent));
        Rows { space, rows: Layout { axes: outer, parts }, within, merged, ragged }
    }

    /// Where each segment of a segmented fold starts, and its length. Both vary with [`SEGMENTS`].
    fn segments(&mut self, offsets: &Code, count: Extent) -> (ArrayRef, Extent) {
        let levels =
            self.parallel(self.variance.of_code(offsets)) | self.levels_of(count) | SEGMENTS;
        self.within(Level { site: self.out.site, bit: SEGMENTS, count, current: None }, |flat| {
            let [start, end] = [0, 1].map(|shift| {
                flat.scalar(levels, |point, out| {
                    let k = point.slice(out, SEGMENTS);
                    let k = out.offset(k, shift);
                    point.inline(out, offsets, &[k])[0]
                })
            });
            let length = Source::Arithmetic(SizeOp::Sub, [end, start].map(Extent::Varying));
            (start, Extent::Varying(flat.add(levels, Type::I64, length, 3)))
        })
    }

    pub fn flat_fold(&mut self, op: &'a ArrayOp, old: &'a Fold, varies: Levels) -> Vec<ArrayRef> {
        let (shape, operator) = (self.extents(&op.space), self.operator(&old.operator, varies));
        let (mut outer, mut within) =
            (self.axes(varies, &shape[..old.kept]), shape[old.kept..].to_vec());
        let seed = old
            .seed
            .as_ref()
            .filter(|seed| operator.carried.is_empty() && !self.needs_slices(seed, varies));
        let are_uniform = shape.iter().rev().take(2).all(|own| matches!(own, Extent::Uniform(_)));
        let is_shared = |offsets: &&Code| {
            are_uniform
                && seed.is_some() == old.seed.is_some()
                && !self.needs_slices(offsets, varies)
        };
        let shared = old.offsets.as_ref().filter(is_shared);
        // Other segments are one more level, whose rows are ragged.
        let start = old.offsets.as_ref().filter(|_| shared.is_none()).map(|offsets| {
            let (start, length) = self.segments(offsets, shape[old.kept - 1]);
            within = vec![length];
            outer.last_mut().into_iter().for_each(|segments| segments.level = SEGMENTS);
            start
        });
        let mut rows = self.rows(outer, within);

        let uniform = |code: &Code| {
            function(&code.types(&code.body.params), |out, args| {
                Point::new(self, varies).inline(out, code, args)
            })
        };
        let of_ragged = |own: Ragged| function(&[Type::I64], |out, k| vec![own.offsets.at(out, k)]);
        let fold = Fold {
            kept: rows.rows.parts.len(),
            operator: operator.function(self),
            seed: seed.map(uniform),
            offsets: shared.map(uniform).or(rows.ragged.map(of_ragged)),
        };
        let mut space = self.shape(&rows.rows);
        space.extend(&self.shape(&rows.space)[rows.space.parts.len() - rows.within.len()..]);
        let element = function(&vec![Type::I64; space.len()], |out, physical| {
            let (mut point, mut physical) = (Point::new(self, varies), physical.to_vec());
            if rows.ragged.is_some() {
                physical.remove(fold.kept - 1);
            }
            let index = point.decode(out, &rows.space, &physical);
            let mut index = rows.old_index(&mut point, out, &index);
            if let Some(start) = start {
                let start = point.read(out, start, &[]);
                index[old.kept] = add(out, index[old.kept], start);
            }
            let element = point.element(out, op, varies, &index);
            operator.extend(&point, out, element)
        });
        let totals = self.push(Kind::Fold(Box::new(fold)), &space, element);

        let with_segments = rows.rows.clone();
        rows.rows.axes.iter_mut().for_each(|axis| axis.level &= !SEGMENTS);
        let totals = self.stored(&totals[..op.results.len()], &rows.rows);
        let Some(seed) = old.seed.as_ref().filter(|_| seed.is_none()) else { return totals };
        let seeded = self.emit(
            Kind::Generate { barrier: false },
            &with_segments,
            varies,
            |point, out, row| {
                let (seed, has_points) =
                    (point.inline(out, seed, &[]), rows.has_points(point, out));
                let total = point.read_all(out, &totals, row);
                out.if_else(has_points, |out, which| match which {
                    0 => point.inline(out, &old.operator, &[&seed[..], &total].concat()),
                    _ => seed.clone(),
                })
            },
        );
        self.stored(&seeded, &rows.rows)
    }

    pub fn flat_scan(&mut self, op: &'a ArrayOp, old: &'a Scan, varies: Levels) -> Vec<ArrayRef> {
        let (shape, operator) = (self.extents(&op.space), self.operator(&old.operator, varies));
        let rows = self.rows(self.axes(varies, &shape[..old.kept]), shape[old.kept..].to_vec());
        let is_ragged = rows.ragged.is_some();
        // The place in a ragged row at which its scan starts, or ends.
        let end = |point: &mut Point<'_, '_>, out: &mut Builder, is_last: bool| {
            let length = point.extent(out, rows.within[0]);
            if is_last == old.reversed {
                out.constant(Type::I64, 0)
            } else {
                out.offset(length, -1)
            }
        };
        let is_first = |point: &mut Point<'_, '_>, out: &mut Builder, index: &[Value]| {
            let first = end(point, out, false);
            out.binary(Binary::Eq, index[index.len() - 1], first)
        };
        let restarting = || {
            function(&[operator.fields(), vec![Type::Bool]].concat().repeat(2), |out, both| {
                let ((a, b), flag) = (both.split_at(both.len() / 2), both.len() / 2 - 1);
                let value = out.if_else(b[flag], |out, which| match which {
                    0 => b[..flag].to_vec(),
                    _ => operator.apply(self, out, &a[..flag], &b[..flag]),
                });
                [value, vec![out.binary(Binary::Or, a[flag], b[flag])]].concat()
            })
        };
        let scan = Scan {
            kept: rows.space.parts.len() - rows.within.len(),
            operator: if is_ragged { restarting() } else { operator.function(self) },
            reversed: old.reversed,
        };
        let columns =
            self.emit(Kind::Scan(Box::new(scan)), &rows.space, varies, |point, out, index| {
                let old_index = rows.old_index(point, out, index);
                let element = point.element(out, op, varies, &old_index);
                let mut element = operator.extend(point, out, element);
                element.extend(is_ragged.then(|| is_first(point, out, index)));
                element
            });

        let (types, width) = (op.fields(), columns.len() / 3);
        let [mut totals, inclusive, mut exclusive] =
            [(0, &rows.rows), (1, &rows.space), (2, &rows.space)]
                .map(|(k, layout)| self.stored(&columns[k * width..][..types.len()], layout));
        if is_ragged {
            let columns = self.emit(
                Kind::Generate { barrier: false },
                &rows.space,
                0,
                |point, out, index| {
                    let (is_first, prefix) =
                        (is_first(point, out, index), point.read_all(out, &exclusive, index));
                    out.zeros(&types)
                        .into_iter()
                        .zip(prefix)
                        .map(|(zero, own)| out.select(is_first, zero, own))
                        .collect()
                },
            );
            exclusive = self.stored(&columns, &rows.space);
            totals = self.generate(varies, &shape[..old.kept], |point, out, row| {
                let (has_points, last) = (rows.has_points(point, out), end(point, out, true));
                out.if_else(has_points, |out, which| match which {
                    0 => point.read_all(out, &inclusive, &[row, &[last]].concat()),
                    _ => out.zeros(&types),
                })
            });
        }
        let mut prefixes = [inclusive, exclusive].concat();
        if rows.merged.is_some() {
            prefixes = self.generate(varies, &shape, |point, out, index| {
                let index = rows.new_index(point, out, index);
                point.read_all(out, &prefixes, &index)
            });
        }
        [totals, prefixes].concat()
    }
}
