//! Delinearises positions into indices, and simplifies code by range analysis of those indices.
//!
//! Knowing where a tile lies removes the boundary conditions that it cannot meet, folds comparisons
//! to constants, and lets index arithmetic use 32 bits.

use accel_ir::builder::Builder;
use accel_ir::poly::{Atom, Poly};
use accel_ir::{Binary, Def, Op, Type, Unary, Value};

use super::{Lines, MAX_SHIFT, Run, Tiler};

/// What is known of the index at which a tile starts along one axis.
#[derive(Debug, Clone, Copy)]
pub struct Start {
    /// A power of two that divides the index.
    pub multiple: u64,
    /// Set if the index runs along a single axis: the extent of that axis, a lower bound of the
    /// index, and a lower bound of `extent - index`.
    pub range: Option<(Value, i64, i64)>,
}

impl Tiler<'_> {
    /// Widens a position from the index type to an `i64`, which polynomials treat as an atom.
    /// Records `start` as what is known of the result.
    pub fn widen(&mut self, out: &mut Builder, narrow: Value, start: Option<Start>) -> Value {
        let wide = out.cast(narrow, Type::I64);
        self.in_range.insert(wide);
        self.starts.extend(start.map(|start| (wide, start)));
        wide
    }

    /// Computes `position / extent` by multiplying with a precomputed inverse.
    fn quotient(&self, out: &mut Builder, position: Value, extent: Value) -> Value {
        let (ty, divisor) = (self.tiling.index, out.cast(extent, self.tiling.index));
        let Op::Size(size) = out.values()[extent].op else {
            // This avoids dividing by zero. The quotient is then unused, since the loop has no
            // points.
            let one = out.constant(ty, 1);
            let divisor = out.binary(Binary::Max, divisor, one);
            return out.binary(Binary::Div, position, divisor);
        };
        let below = out.offset(divisor, -1);
        let zeros = out.push(Def::new(Type::U32, Op::Unary(Unary::LeadingZeros), &[below]));
        let width = out.constant(Type::U32, ty.width().into());
        let shift = out.binary(Binary::Sub, width, zeros);
        let inverse = out.push(Def::new(ty, Op::Inverse(size), &[]));
        let twice = out.binary(Binary::Add, position, position);
        let product = out.binary(Binary::MulHi, twice, inverse);
        out.binary(Binary::Shr, product, shift)
    }

    /// Computes a division of an index by an extent or by a constant as positions are divided, if
    /// `def` is one or its remainder.
    pub(super) fn divided(&mut self, out: &mut Builder, def: &Def) -> Option<Value> {
        let Op::Binary(op @ (Binary::Div | Binary::Rem)) = def.op else { return None };
        let (index, divisor) = (def.args[0], def.args[1]);
        let is_positive = |value| out.as_const(value).is_some_and(|n| (1..=MAX_SHIFT).contains(&n));
        let shifted = &out.values()[index];
        let is_index = self.in_range.contains(&index)
            || shifted.op == Op::Binary(Binary::Add)
                && self.in_range.contains(&shifted.args[0])
                && is_positive(shifted.args[1]);
        let is_extent =
            matches!(out.values()[divisor].op, Op::Size(size) if self.extents.contains(&size));
        let is_wanted = self.custom.is_none() && self.tiling.index == Type::U32;
        (is_wanted && is_index && (is_extent || is_positive(divisor))).then_some(())?;
        let narrow = out.cast(index, Type::U32);
        let quotient = self.quotient(out, narrow, divisor);
        let quotient = self.widen(out, quotient, None);
        let whole = out.binary(Binary::Mul, quotient, divisor);
        let result =
            if op == Binary::Div { quotient } else { out.binary(Binary::Sub, index, whole) };
        self.in_range.insert(result);
        Some(result)
    }

    /// The index of the point `step` places after the position `start`.
    pub fn index_at(
        &mut self,
        out: &mut Builder,
        start: Value,
        step: i64,
        extents: &[Value],
    ) -> Vec<Value> {
        self.index_with(out, start, step, extents, &[])
    }

    /// As [`Tiler::index_at`], given the positions of the point within the first axis, within the
    /// first two, and so on, as far as `known` goes.
    fn index_with(
        &mut self,
        out: &mut Builder,
        start: Value,
        step: i64,
        extents: &[Value],
        known: &[Value],
    ) -> Vec<Value> {
        // Only the division uses the index type. The rest uses `i64`, where `Forms` can see it and
        // cancel it when an address linearises the index again. That is also why a remainder is
        // written as a difference.
        let mut narrow = out.offset(start, step);
        let mut wide = self.widen(out, start, None);
        wide = out.offset(wide, step);
        let mut index = vec![wide; extents.len()];
        for (axis, &extent) in extents.iter().enumerate().skip(1).rev() {
            narrow = match known.get(axis - 1) {
                Some(&position) => position,
                None => self.quotient(out, narrow, extent),
            };
            let quotient = self.widen(out, narrow, None);
            let whole = out.binary(Binary::Mul, quotient, extent);
            index[axis] = out.binary(Binary::Sub, wide, whole);
            self.in_range.insert(index[axis]);
            (wide, index[0]) = (quotient, quotient);
        }
        if extents.len() > 1 {
            self.axes.extend(index.iter().copied().zip(extents.iter().copied()));
        }
        index
    }

    /// The index of each of `width` adjacent points from `start` on, which touch at most two lines.
    /// Only the ends of the run are divided, and each point takes the quotients of one of them.
    fn indices_in_lines(
        &mut self,
        out: &mut Builder,
        start: Value,
        width: usize,
        extents: &[Value],
    ) -> Vec<Vec<Value>> {
        let leading = extents.len() - 1 - self.kernel.layout().merged_axes;
        let [first, last] = [0, width as i64 - 1].map(|step| {
            let mut positions = vec![out.offset(start, step); extents.len()];
            for axis in (1..extents.len()).rev() {
                positions[axis - 1] = self.quotient(out, positions[axis], extents[axis]);
            }
            positions[..leading].to_vec()
        });
        let mut end = out.offset(first[leading - 1], 1);
        for &extent in &extents[leading..] {
            let extent = out.cast(extent, self.tiling.index);
            end = out.binary(Binary::Mul, end, extent);
        }
        let room = out.binary(Binary::Sub, end, start);
        let index = |step: usize| {
            let is_first = match self.tiling.lines {
                Lines::Two if step > 0 => {
                    let step = out.constant(self.tiling.index, step as u64);
                    out.binary(Binary::Lt, step, room)
                }
                _ => out.constant(Type::Bool, 1),
            };
            let known = first.iter().zip(&last).map(|(&a, &b)| out.select(is_first, a, b));
            let known = Vec::from_iter(known);
            self.index_with(out, start, step as i64, extents, &known)
        };
        (0..width).map(index).collect()
    }

    /// The index of each point of a whole run from the position `start`.
    pub(super) fn indices(
        &mut self,
        out: &mut Builder,
        start: Value,
        Run { width, stride, in_row }: Run,
        extents: &[Value],
    ) -> Vec<Vec<Value>> {
        let steps = (0..width).map(|step| (step * stride) as i64);
        let multiple = if stride == 1 { width as u64 } else { 1 };
        let Some((&last, rest)) =
            extents.split_last().filter(|(_, rest)| in_row || rest.is_empty())
        else {
            self.widen(out, start, Some(Start { multiple, range: None }));
            if width > 1 && self.tiling.lines != Lines::Any {
                return self.indices_in_lines(out, start, width, extents);
            }
            return steps.map(|step| self.index_at(out, start, step, extents)).collect();
        };
        let (mut row, mut column) = (Vec::new(), start);
        if !rest.is_empty() {
            let (number, length) =
                (self.quotient(out, start, last), out.cast(last, self.tiling.index));
            let whole = out.binary(Binary::Mul, number, length);
            column = out.binary(Binary::Sub, start, whole);
            row = self.index_at(out, number, 0, rest);
        }
        let range = Some((last, 0, ((width - 1) * stride + 1) as i64));
        let first = self.widen(out, column, Some(Start { multiple, range }));
        steps.map(|step| [&row[..], &[out.offset(first, step)]].concat()).collect()
    }

    /// A right shift of the index of a tile's point, as that of the tile's start if the two differ
    /// only in the bits that are shifted out.
    pub(super) fn shifted_start(&mut self, out: &mut Builder, def: &Def) -> Option<Value> {
        ((def.op, def.ty) == (Op::Binary(Binary::Shr), Type::I64)).then_some(())?;
        let (count, form) =
            (out.as_const(def.args[1])? % 64, self.polynomials.of(out.values(), def.args[0]));
        let Some(Atom::Value(start)) = form.atoms().next() else { return None };
        let step = form.minus(&Atom::Value(start).into())?.as_constant()?;
        let room = self.starts.get(&start)?.multiple.min(1 << count);
        (1..room as i64).contains(&step).then(|| out.binary(Binary::Shr, start, def.args[1]))
    }

    /// A lower bound of `form`, if it is a constant, or a constant away from either a tile's start
    /// or the distance from that start to the extent.
    fn lower_bound(&mut self, out: &Builder, form: &Poly) -> Option<i64> {
        let is_start = |atom| {
            if let Atom::Value(at) = atom { Some(at).zip(self.starts.get(&at)) } else { None }
        };
        let Some((at, start)) = form.atoms().find_map(is_start) else { return form.as_constant() };
        let ((extent, least, slack), at) = (start.range?, Poly::from(Atom::Value(at)));
        let room = self.polynomials.of(out.values(), extent).minus(&at)?;
        let beyond = |base: &Poly, least: i64| form.minus(base)?.as_constant()?.checked_add(least);
        beyond(&at, least).or_else(|| beyond(&room, slack))
    }

    /// The result of a boundary condition or a comparison, if range analysis decides it for every
    /// point of the tile.
    pub(super) fn fold_by_range(&mut self, out: &mut Builder, def: &Def) -> Option<Value> {
        use Binary::*;
        let Op::Binary(op @ (Clamp | Mirror | Wrap | InBounds | Eq | Ne | Lt | Le)) = def.op else {
            return None;
        };
        // A polynomial says nothing about the range of a value that may have wrapped.
        def.args.iter().all(|&arg| self.is_near_index(out, arg)).then_some(())?;
        let [a, b] = [0, 1].map(|k| self.polynomials.of(out.values(), def.args[k]));
        let mut exceeds = |high: &Poly, low: &Poly, by: i64| {
            high.minus(low)
                .and_then(|gap| self.lower_bound(out, &gap))
                .is_some_and(|least| least >= by)
        };
        let verdict = match op {
            Eq | Ne if exceeds(&a, &b, 1) || exceeds(&b, &a, 1) => op == Ne,
            Lt | Le if exceeds(&b, &a, (op == Lt).into()) => true,
            Lt | Le if exceeds(&a, &b, (op == Le).into()) => false,
            Eq | Ne | Lt | Le => return None,
            _ if !(exceeds(&a, &Poly::default(), 0) && exceeds(&b, &a, 1)) => return None,
            InBounds => true,
            _ => return Some(def.args[0]),
        };
        Some(out.constant(Type::Bool, verdict.into()))
    }

    /// Whether `value` is an index, an extent or zero, plus a small constant.
    fn is_near_index(&self, out: &Builder, value: Value) -> bool {
        let is_small_constant = |value: Value| {
            out.as_const(value).is_some_and(|bits| (bits as i64).unsigned_abs() <= MAX_SHIFT)
        };
        let is_base = |value: Value| {
            self.in_range.contains(&value)
                || matches!(out.values()[value].op, Op::Size(size) if self.extents.contains(&size))
        };
        let def = &out.values()[value];
        let is_shifted = def.op == Op::Binary(Binary::Add)
            && is_base(def.args[0])
            && is_small_constant(def.args[1]);
        def.ty == Type::I64 && (is_small_constant(value) || is_base(value) || is_shifted)
    }

    /// Rewrites `clamp(index + shift)` as `index + step`. The sign of the shift tells which edge
    /// can be met, so one comparison suffices, and in an address the index still recombines with
    /// the other axes into the linear position.
    fn clamped(&mut self, out: &mut Builder, def: &Def) -> Option<Value> {
        let shifted = out.values()[def.args[0]].clone();
        ((def.op, shifted.op) == (Op::Binary(Binary::Clamp), Op::Binary(Binary::Add)))
            .then_some(())?;
        let (index, shift) = (shifted.args[0], out.as_const(shifted.args[1])? as i64);
        (self.axes.get(&index) == Some(&def.args[1])).then_some(())?;
        let [at, extent] = [index, def.args[1]].map(|value| out.cast(value, Type::I32));
        let (edge, op) = match shift {
            ..0 => (out.constant(Type::I32, 0), Binary::Max),
            _ => (out.offset(extent, -1), Binary::Min),
        };
        let (room, shift) =
            (out.binary(Binary::Sub, edge, at), out.constant(Type::I32, shift as u64));
        let step = out.binary(op, room, shift);
        let step = out.cast(step, Type::I64);
        let within = out.binary(Binary::Add, index, step);
        self.in_range.insert(within);
        Some(within)
    }

    /// Computes `def` with 32-bit instructions, if its `i64` arguments are known to fit.
    pub(super) fn narrowed(&mut self, out: &mut Builder, def: &Def) -> Option<Value> {
        use Binary::*;
        let fits = |&value: &Value| {
            let arg = &out.values()[value];
            let source = arg.args.first().map(|&source| out.values()[source].ty);
            let is_widened = |ty: Type| ty == Type::I32 || ty.is_int() && ty.bytes() < 4;
            self.is_near_index(out, value)
                || (arg.op, arg.ty) == (Op::Cast, Type::I64) && source.is_some_and(is_widened)
        };
        let is_wanted = match def.op {
            Op::Binary(op) => matches!(op, Clamp | Mirror | Wrap | InBounds | Eq | Ne | Lt | Le),
            op => op == Op::Cast && def.ty.is_float(),
        };
        let is_data = |&arg: &Value| !self.is_near_index(out, arg);
        let is_narrow = match self.custom {
            Some(custom) => custom.narrows(def, def.args.iter().any(is_data)),
            None => self.tiling.index == Type::U32,
        };
        if !is_narrow || !is_wanted || !def.args.iter().all(fits) {
            return None;
        }
        if let Some(within) = self.clamped(out, def) {
            return Some(within);
        }
        let ty = if def.op == Op::Binary(InBounds) { Type::U32 } else { Type::I32 };
        let args: Vec<Value> = def.args.iter().map(|&arg| out.cast(arg, ty)).collect();
        Some(match def.op {
            Op::Binary(InBounds) => out.binary(Lt, args[0], args[1]),
            Op::Binary(Clamp) => {
                let within = out.binary(Clamp, args[0], args[1]);
                self.widen(out, within, None)
            }
            Op::Binary(Mirror | Wrap) => {
                let within = out.push(def.clone());
                self.in_range.insert(within);
                within
            }
            op => out.push(Def::new(def.ty, op, &args)),
        })
    }
}
