//! This module rewrites scalar code for one point of a flat operation. Reads and sizes gain the
//! point's slices, and so do the reports of failed checks.

use accel_ir::build::{divide, function};
use accel_ir::builder::{Builder, Copier, Rules};
use accel_ir::error::Site;
use accel_ir::{Binary, Check, Code, Def, Fault, MAX_CHECK_OPERANDS, Op, Rule, Type, Value};

use super::arrays::{ArrayRef, Extent, Source};
use super::checks::arithmetic;
use super::layout::{Layout, Merges, PhysicalRef};
use super::variance::{GATES, Levels, SEGMENTS};
use super::{Flattener, Level};

/// A point of a logical index space, in the code that is being written.
pub(super) struct Point<'f, 'a> {
    pub flat: &'f Flattener<'a>,
    /// The levels that the code varies with. Only their slices are named when a check fails.
    varies: Levels,
    slices: Vec<(Levels, Value)>,
    /// The logical indices that came from a physical position. A read at such an index needs no
    /// arithmetic, so fusion sees that it is at the point's own place.
    known: Vec<(PhysicalRef, Vec<Value>, Value)>,
    /// Whether the point only serves to report a failed check.
    is_reporting: bool,
}

impl<'a> Flattener<'a> {
    /// The function from a physical index of `space` to what `body` computes from the point and its
    /// own logical index.
    pub fn code_over(
        &self,
        space: &Layout,
        varies: Levels,
        body: impl FnOnce(&mut Point<'_, 'a>, &mut Builder, &[Value]) -> Vec<Value>,
    ) -> Code {
        function(&vec![Type::I64; space.parts.len()], |out, physical| {
            let mut point = Point::new(self, varies);
            let index = point.decode(out, space, physical);
            body(&mut point, out, &index)
        })
    }
}

impl<'f, 'a> Point<'f, 'a> {
    pub fn new(flat: &'f Flattener<'a>, varies: Levels) -> Self {
        Point { flat, varies, slices: Vec::new(), known: Vec::new(), is_reporting: false }
    }

    /// Puts the point into a slice of `level`.
    pub fn enter(&mut self, level: Levels, slice: Value) {
        self.slices.push((level, slice));
    }

    /// The point's slice of `level`. A gate has only one.
    pub fn slice(&self, out: &mut Builder, level: Levels) -> Value {
        if level & GATES != 0 {
            return out.constant(Type::I64, 0);
        }
        let found = self.slices.iter().rev().find(|(own, _)| *own == level);
        found.expect("code varies with all the levels of its operands").1
    }

    /// Enters the slices of a physical index, and returns the index along the own axes.
    pub fn decode(&mut self, out: &mut Builder, layout: &Layout, physical: &[Value]) -> Vec<Value> {
        let mut index = vec![out.constant(Type::I64, 0); layout.axes.len()];
        for (part, &at) in layout.parts.iter().zip(physical) {
            let earlier = self.known.len();
            for (&axis, own) in part.axes.iter().zip(self.split(out, part.physical, at)) {
                if layout.axes[axis].level & GATES == 0 {
                    index[axis] = own;
                    continue;
                }
                let coordinates = self.known[earlier..].iter_mut().flat_map(|known| &mut known.1);
                coordinates.filter(|known| **known == own).for_each(|known| *known = index[axis]);
            }
        }
        let levels = layout.axes.iter().take_while(|axis| axis.level & !SEGMENTS != 0).count();
        layout.axes.iter().zip(&index).for_each(|(axis, &at)| self.enter(axis.level, at));
        index.split_off(levels)
    }

    /// The logical coordinates of a position along a physical axis.
    pub fn split(&mut self, out: &mut Builder, physical: PhysicalRef, at: Value) -> Vec<Value> {
        let layouts = &self.flat.layouts;
        let index = match layouts.get(physical).merges {
            Merges::Nothing => return vec![at],
            Merges::Pairs([outer, inner]) => {
                let extent = out.size(layouts.get(inner).extent);
                let [quotient, remainder] = divide(out, at, extent);
                [self.split(out, outer, quotient), self.split(out, inner, remainder)].concat()
            }
            Merges::Ragged(ragged) => {
                let owner = match self.is_reporting {
                    true => ragged.search(out, layouts.get(ragged.parent).extent, at),
                    false => ragged.owners.at(out, &[at]),
                };
                let (position, start) = match ragged.ranges {
                    None => (at, ragged.offsets.at(out, &[owner])),
                    Some(ranges) => {
                        let (first, mut segment) =
                            (ranges.first.at(out, &[]), Point::new(self.flat, 0));
                        segment.enter(ranges.level, owner);
                        (out.binary(Binary::Add, at, first), segment.extent(out, ranges.start))
                    }
                };
                [
                    self.split(out, ragged.parent, owner),
                    vec![out.binary(Binary::Sub, position, start)],
                ]
                .concat()
            }
        };
        self.known.push((physical, index.clone(), at));
        index
    }

    /// The inverse of [`split`](Self::split).
    fn join(&self, out: &mut Builder, physical: PhysicalRef, index: &[Value]) -> Value {
        if let Some((.., at)) = self.known.iter().find(|own| own.0 == physical && own.1 == index) {
            return *at;
        }
        let layouts = &self.flat.layouts;
        let (start, within) = match layouts.get(physical).merges {
            Merges::Nothing => return index[0],
            Merges::Pairs([outer, inner]) => {
                let (first, second) = index.split_at(layouts.get(outer).rank);
                let (row, extent) =
                    (self.join(out, outer, first), out.size(layouts.get(inner).extent));
                (out.binary(Binary::Mul, row, extent), self.join(out, inner, second))
            }
            Merges::Ragged(ragged) => {
                let segment = self.join(out, ragged.parent, &index[..index.len() - 1]);
                (ragged.offsets.at(out, &[segment]), index[index.len() - 1])
            }
        };
        out.binary(Binary::Add, start, within)
    }

    /// The physical index, in `layout`, of the point's slices and an own index.
    pub fn address(&self, out: &mut Builder, layout: &Layout, own: &[Value]) -> Vec<Value> {
        let levels = layout.axes[..layout.axes.len() - own.len()].iter();
        let index =
            [&Vec::from_iter(levels.map(|axis| self.slice(out, axis.level)))[..], own].concat();
        let coordinates = |axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| index[axis]));
        layout
            .parts
            .iter()
            .map(|part| self.join(out, part.physical, &coordinates(&part.axes)))
            .collect()
    }

    pub fn read(&mut self, out: &mut Builder, array: ArrayRef, index: &[Value]) -> Value {
        let array = self.flat.array(array);
        match array.source {
            Source::Stored(column, ref layout) => {
                let address = self.address(out, layout, index);
                column.at(out, &address)
            }
            Source::Zero => out.constant(array.ty, 0),
            Source::Slice(level) => self.slice(out, level),
            Source::Inlined(code, field) => self.inline(out, code, index)[field],
            Source::Arithmetic(op, operands) => {
                let [a, b] = operands.map(|operand| self.extent(out, operand));
                arithmetic(out, op, a, b)
            }
        }
    }

    pub fn read_all(
        &mut self,
        out: &mut Builder,
        arrays: &[ArrayRef],
        index: &[Value],
    ) -> Vec<Value> {
        arrays.iter().map(|&array| self.read(out, array, index)).collect()
    }

    pub fn extent(&mut self, out: &mut Builder, extent: Extent) -> Value {
        match extent {
            Extent::Uniform(size) => out.size(size),
            Extent::Varying(array) => self.read(out, array, &[]),
        }
    }

    /// Whether an extent is more than zero.
    pub fn is_positive(&mut self, out: &mut Builder, extent: Extent) -> Value {
        let (zero, extent) = (out.constant(Type::I64, 0), self.extent(out, extent));
        out.binary(Binary::Lt, zero, extent)
    }

    /// Copies old code, and returns what it yields.
    pub fn inline(&mut self, out: &mut Builder, code: &Code, args: &[Value]) -> Vec<Value> {
        // A size is in scope everywhere, so one that becomes a read must be read first.
        let mut copier = Copier::new(&code.values);
        code.body.each_use(&code.values, &mut |value| {
            if let Op::Size(size) = code.values[value].op
                && let Extent::Varying(_) = self.flat.extent(size)
            {
                copier.translate_one(out, self, value);
            }
        });
        copier.region(out, self, &code.body, args)
    }

    /// The point's slice of `level`, found again from its physical position.
    fn slice_to_report(&self, out: &mut Builder, level: Levels) -> Value {
        let slice = self.slice(out, level);
        let place = |own: &(PhysicalRef, Vec<Value>, Value)| {
            Some((own.0, own.1.iter().position(|&at| at == slice)?, own.2))
        };
        match self.known.iter().rev().find_map(place) {
            Some((physical, axis, at)) => Point { is_reporting: true, ..Point::new(self.flat, 0) }
                .split(out, physical, at)[axis],
            None => slice,
        }
    }

    /// Reports a failed check, with the point's slices before its operands.
    pub fn fail(&mut self, out: &mut Builder, ty: Type, check: Check, operands: &[Value]) -> Value {
        // Such a check has been flattened before, so the open levels are a derivative's own.
        if check.slices > 0 {
            return out.push(Def::new(ty, Op::Fail(check), operands));
        }
        let (flat, mut slices, mut is_any_known) = (self.flat, Vec::new(), false);
        let levels = flat.levels.iter().filter(|level| level.bit & (GATES | SEGMENTS) == 0);
        // A map's own check of its outputs has their slices among its operands.
        let is_own = |level: &Level| {
            matches!(check.fault, Fault::Rule(Rule::Stacks, _))
                && level.site == Site { call: 0, ..check.site }
        };
        for level in levels.filter(|level| !is_own(level)).take(MAX_CHECK_OPERANDS - operands.len())
        {
            is_any_known |= self.varies & level.bit != 0;
            slices.push(match level.current {
                _ if self.varies & level.bit == 0 => out.constant(Type::I64, u64::MAX),
                Some(number) => self.read(out, number, &[]),
                None => self.slice_to_report(out, level.bit),
            });
        }
        let slices = if is_any_known { &slices[..] } else { &[] };
        let check = Check { slices: slices.len() as u8, ..check };
        out.push(Def::new(ty, Op::Fail(check), &[slices, operands].concat()))
    }
}

impl Rules for Point<'_, '_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        match (def.op, &def.args[..]) {
            (Op::Size(size), _) => self.extent(out, self.flat.extent(size)),
            (Op::Read(array), index) => self.read(out, self.flat.column(array), index),
            (Op::Fail(check), operands) => self.fail(out, def.ty, check, operands),
            (Op::Binary(Binary::Add), &[a, b]) if def.ty == Type::I64 => add(out, a, b),
            _ => out.push(def),
        }
    }
}

/// `a + b`. An index within a range plus the range's start is the position that it came from.
pub(super) fn add(out: &mut Builder, a: Value, b: Value) -> Value {
    let undone = |index: Value, start: Value| {
        let own = &out.values()[index];
        (own.op == Op::Binary(Binary::Sub) && own.args[1] == start).then(|| own.args[0])
    };
    undone(a, b).or(undone(b, a)).unwrap_or_else(|| out.binary(Binary::Add, a, b))
}
