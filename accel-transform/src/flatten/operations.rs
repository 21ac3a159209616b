//! This module flattens generates, scatters and trims.

use accel_ir::build::{Column, function, ids};
use accel_ir::builder::Builder;
use accel_ir::{ArrayOp, Binary, Code, Instr, Kind, Op, Port, Scatter, Stmt, Trim, Type, Value};

use super::Flattener;
use super::arrays::{ArrayRef, Extent, Group, MAX_INLINED, Source};
use super::checks::Condition;
use super::layout::Layout;
use super::scalar::Point;
use super::variance::{GATES, Levels, has_effects};

/// An old operator, for flat elements.
///
/// An operator has no index. If it needs its slices, for a read or to report a failure, each element
/// carries them as further fields.
pub(super) struct Operator<'a> {
    pub code: &'a Code,
    /// The levels whose slices are carried.
    pub carried: Vec<Levels>,
    varies: Levels,
}

impl Operator<'_> {
    /// The types of a flat element.
    pub fn fields(&self) -> Vec<Type> {
        [self.code.types(&self.code.body.yields), vec![Type::I64; self.carried.len()]].concat()
    }

    /// Appends the carried slices to an element.
    pub fn extend(
        &self,
        point: &Point<'_, '_>,
        out: &mut Builder,
        mut element: Vec<Value>,
    ) -> Vec<Value> {
        element.extend(self.carried.iter().map(|&level| point.slice(out, level)));
        element
    }

    /// Combines two flat elements of the same slice.
    pub fn apply(
        &self,
        flat: &Flattener<'_>,
        out: &mut Builder,
        a: &[Value],
        b: &[Value],
    ) -> Vec<Value> {
        let (mut point, own) = (Point::new(flat, self.varies), a.len() - self.carried.len());
        self.carried.iter().zip(&a[own..]).for_each(|(&level, &slice)| point.enter(level, slice));
        [&point.inline(out, self.code, &[&a[..own], &b[..own]].concat()), &a[own..]].concat()
    }

    pub fn function(&self, flat: &Flattener<'_>) -> Code {
        function(&self.fields().repeat(2), |out, both| {
            let (a, b) = both.split_at(both.len() / 2);
            self.apply(flat, out, a, b)
        })
    }
}

impl<'a> Point<'_, 'a> {
    /// The element of an old operation at the point, after the checks of the indices that it uses.
    pub fn element(
        &mut self,
        out: &mut Builder,
        op: &ArrayOp,
        varies: Levels,
        index: &[Value],
    ) -> Vec<Value> {
        fn checked(
            point: &mut Point<'_, '_>,
            out: &mut Builder,
            checks: &[&Condition],
            code: (&Code, &[Value]),
        ) -> Vec<Value> {
            match checks.split_first() {
                None => point.inline(out, code.0, code.1),
                Some((first, rest)) => {
                    first.guard(point, out, |point, out| checked(point, out, rest, code))
                }
            }
        }
        checked(self, out, &self.flat.index_checks_of(op, varies), (&op.element, index))
    }
}

impl<'a> Flattener<'a> {
    fn index_checks_of(&self, op: &ArrayOp, varies: Levels) -> Vec<&Condition> {
        let (sizes, checks) = (op.element.sizes(), self.index_checks.iter());
        let applies = checks.filter(|(index, own)| {
            self.parallel(own.levels & !varies) == 0 && sizes.contains(index)
        });
        applies.map(|(_, condition)| condition).collect()
    }

    /// Whether the code of an operation that `varies` needs to know its slices.
    pub fn needs_slices(&self, code: &Code, varies: Levels) -> bool {
        self.parallel(if has_effects(code) { varies } else { self.variance.of_code(code) }) != 0
    }

    pub fn operator(&self, code: &'a Code, varies: Levels) -> Operator<'a> {
        let needed =
            if self.needs_slices(code, varies) { self.parallel(varies) & !GATES } else { 0 };
        let carried = self.levels.iter().map(|level| level.bit).filter(|bit| bit & needed != 0);
        Operator { code, carried: carried.collect(), varies }
    }

    pub fn flat_generate(
        &mut self,
        op: &'a ArrayOp,
        barrier: bool,
        varies: Levels,
    ) -> Vec<ArrayRef> {
        let levels = self.parallel(varies);
        // Laying out a ragged array takes work for each element, even if few of them are read.
        let is_ragged = self.extents(&op.space).iter().any(|&own| self.levels_of(own) != 0);
        let is_lazy = (op.space.is_empty() || is_ragged) && !barrier && levels != 0;
        if let Some(cost) = self.inlined_cost(&op.element).filter(|_| is_lazy)
            && self.index_checks_of(op, varies).is_empty()
        {
            let field = |(k, ty)| self.add(levels, ty, Source::Inlined(&op.element, k), cost);
            return op.fields().into_iter().enumerate().map(field).collect();
        }
        let layout = self.layout(varies, &self.extents(&op.space));
        if let Some(columns) = self.sliced_in_place(op, &layout).filter(|_| !barrier) {
            return self.stored(&columns, &layout);
        }
        let columns =
            self.emit(Kind::Generate { barrier }, &layout, varies, |point, out, index| {
                point.element(out, op, varies, index)
            });
        self.stored(&columns, &layout)
    }

    /// If `op` only takes its slice of some arrays, and those lie in `layout` already, their columns.
    fn sliced_in_place(&self, op: &ArrayOp, layout: &Layout) -> Option<Vec<Column>> {
        let code = &op.element;
        let source = |value: Value| match code.values[value].op {
            Op::Read(array) => Some(&self.array(self.column(array)).source),
            _ => None,
        };
        let column = |&value: &Value| {
            let (&number, index) = code.values[value].args.split_first()?;
            let (Source::Stored(column, own), &Source::Slice(level)) =
                (source(value)?, source(number)?)
            else {
                return None;
            };
            let place = own.axes.len() - index.len() - 1;
            let sliced = own
                .axes
                .iter()
                .enumerate()
                .map(|(k, axis)| (axis.extent, if k == place { level } else { axis.level }));
            let is_same = sliced.eq(layout.axes.iter().map(|axis| (axis.extent, axis.level)));
            (is_same && *index == code.body.params[..] && self.lie_alike(own, layout))
                .then_some(*column)
        };
        code.body.yields.iter().map(column).collect()
    }

    /// The operations of some code, if it is only a few reads and some cheap integer arithmetic.
    fn inlined_cost(&self, code: &Code) -> Option<usize> {
        let mut cost =
            code.sizes().iter().map(|&size| self.cost_of(self.extent(size))).sum::<usize>() + 1;
        for stmt in &code.body.stmts {
            let Stmt::Let(value) = stmt else { return None };
            cost += match code.values[*value].op {
                Op::Read(array) => self.array(self.column(array)).cost,
                Op::Binary(Binary::Div | Binary::Rem) => return None,
                Op::Binary(_) | Op::Cast if code.values[*value].ty.is_int() => 1,
                _ => return None,
            };
        }
        (cost <= MAX_INLINED).then_some(cost)
    }

    pub fn flat_scatter(
        &mut self,
        op: &'a ArrayOp,
        old: &'a Scatter,
        varies: Levels,
    ) -> Vec<ArrayRef> {
        let (target, space) = (
            self.layout(varies, &self.extents(&old.shape)),
            self.layout(varies, &self.extents(&op.space)),
        );
        let operator = old.operator.as_ref().map(|code| self.operator(code, varies));
        let mut defaults = Vec::from_iter(old.defaults.iter().map(|&array| self.column(array)));
        for _ in operator.iter().flat_map(|own| &own.carried) {
            defaults.push(self.add(0, Type::I64, Source::Zero, 0));
        }
        let scatter = Scatter {
            shape: self.shape(&target),
            defaults: ids(&self.columns_in(&target, &defaults)),
            operator: operator.as_ref().map(|own| own.function(self)),
            compacts: old.compacts && target.levels() == 0,
        };
        self.require_shape(&scatter.shape);
        let columns =
            self.emit(Kind::Scatter(Box::new(scatter)), &space, varies, |point, out, index| {
                let entry = point.element(out, op, varies, index);
                let (to, value) = entry[1..].split_at(old.shape.len());
                let address = point.address_if(out, entry[0], &target, to);
                let value = operator
                    .iter()
                    .fold(value.to_vec(), |value, own| own.extend(point, out, value));
                [&entry[..1], &address, &value].concat()
            });
        self.stored(&columns, &target)
    }

    pub fn shape_of(&self, old: accel_ir::ArrayId) -> Vec<Extent> {
        self.extents(&self.old.arrays[old].shape)
    }

    pub fn flat_trim(&mut self, trim: &Trim) -> Group {
        let (count, varies) = (self.column(trim.count), self.variance.of_port(&trim.result));
        let sources = Vec::from_iter(trim.sources.iter().map(|&array| self.column(array)));
        if self.parallel(varies) != 0 || sources.is_empty() {
            let shape = vec![self.as_extent(count)];
            let columns = self
                .generate(varies, &shape, |point, out, index| point.read_all(out, &sources, index));
            return Group { shape, columns };
        }
        let whole = Group { shape: self.shape_of(trim.sources[0]), columns: sources };
        let (sources, count) =
            (self.port(0, &whole).columns, self.port(0, &Group::scalar(count)).columns[0]);
        let len = self.out.signature.new_size();
        let types = Vec::from_iter(sources.iter().map(|&source| self.out.column(source).ty));
        let (results, shape): (Vec<Column>, _) =
            (self.out.new_columns(&[len], &types), vec![Extent::Uniform(len)]);
        let result = Port { shape: vec![len], columns: ids(&results) };
        self.out.body.push(Instr::Trim(Box::new(Trim { sources, count, result })));
        let layout = self.layout(0, &shape);
        Group { shape, columns: self.stored(&results, &layout) }
    }
}

impl Point<'_, '_> {
    /// As [`address`](Self::address), for an index that is in bounds only if `is_wanted`.
    fn address_if(
        &self,
        out: &mut Builder,
        is_wanted: Value,
        layout: &Layout,
        own: &[Value],
    ) -> Vec<Value> {
        if layout.axes.iter().all(|axis| matches!(axis.extent, Extent::Uniform(_))) {
            return self.address(out, layout, own);
        }
        out.if_else(is_wanted, |out, which| match which {
            0 => self.address(out, layout, own),
            _ => out.zeros(&vec![Type::I64; layout.parts.len()]),
        })
    }
}
