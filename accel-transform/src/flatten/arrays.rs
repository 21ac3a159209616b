//! This module holds the arrays of the flat program as the nested one sees them: with an element for
//! each slice of their levels and each index of their own axes, wherever those elements lie.

use accel_ir::build::{Column, ids};
use accel_ir::builder::Builder;
use accel_ir::{Code, Kind, Port, SizeDef, SizeId, SizeOp, Type, Value};

use super::Flattener;
use super::layout::Layout;
use super::scalar::Point;
use super::variance::Levels;

/// A scalar is computed where it is used if that takes at most this many operations. Later passes
/// then see through it, as they must to classify an index.
pub(super) const MAX_INLINED: usize = 24;

/// The position of an [`Array`] in the flattener's list.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ArrayRef(usize);

/// A size of the nested program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Extent {
    /// The same for all slices, and known to the host.
    Uniform(SizeId),
    /// An `i64` of rank 0 that varies with at least one level.
    Varying(ArrayRef),
}

/// A column of the nested program.
pub(super) struct Array<'a> {
    pub levels: Levels,
    pub ty: Type,
    pub source: Source<'a>,
    /// How many operations a read takes.
    pub cost: usize,
}

/// Where the elements of an [`Array`] come from.
pub(super) enum Source<'a> {
    Stored(Column, Layout),
    Zero,
    /// The number of the slice of this level.
    Slice(Levels),
    /// One result of an old element function.
    Inlined(&'a Code, usize),
    Arithmetic(SizeOp, [Extent; 2]),
}

/// Columns of one shape.
#[derive(Clone)]
pub(super) struct Group {
    pub shape: Vec<Extent>,
    pub columns: Vec<ArrayRef>,
}

impl Group {
    pub fn scalar(array: ArrayRef) -> Group {
        Group { shape: Vec::new(), columns: vec![array] }
    }
}

impl<'a> Flattener<'a> {
    pub fn array(&self, array: ArrayRef) -> &Array<'a> {
        &self.arrays[array.0]
    }

    pub fn add(&mut self, levels: Levels, ty: Type, source: Source<'a>, cost: usize) -> ArrayRef {
        self.arrays.push(Array { levels, ty, source, cost });
        ArrayRef(self.arrays.len() - 1)
    }

    pub fn stored(&mut self, columns: &[Column], layout: &Layout) -> Vec<ArrayRef> {
        let stored = |&own: &Column| {
            self.add(layout.levels(), own.ty, Source::Stored(own, layout.clone()), 1)
        };
        columns.iter().map(stored).collect()
    }

    pub fn levels_of(&self, extent: Extent) -> Levels {
        if let Extent::Varying(array) = extent { self.array(array).levels } else { 0 }
    }

    pub fn cost_of(&self, extent: Extent) -> usize {
        if let Extent::Varying(array) = extent { self.array(array).cost } else { 0 }
    }

    /// The size that an `i64` of rank 0 holds.
    pub fn as_extent(&mut self, array: ArrayRef) -> Extent {
        if self.array(array).levels != 0 {
            return Extent::Varying(array);
        }
        let column = self.port(0, &Group::scalar(array)).columns[0];
        Extent::Uniform(self.out.define(SizeDef::Read(column)))
    }

    /// Defines a new input like an old one.
    pub fn input(&mut self, old: &Port) -> Group {
        let sizes = Vec::from_iter(old.shape.iter().map(|_| self.out.signature.new_size()));
        let types = Vec::from_iter(old.columns.iter().map(|&column| self.old.arrays[column].ty));
        let (columns, shape) = (
            self.out.new_columns(&sizes, &types),
            sizes.iter().copied().map(Extent::Uniform).collect::<Vec<_>>(),
        );
        self.out.signature.inputs.push(Port { shape: sizes, columns: ids(&columns) });
        let layout = self.layout(0, &shape);
        Group { shape, columns: self.stored(&columns, &layout) }
    }

    /// Appends an operation over the points of `space`, which may be the first after a check.
    /// `element` takes a point and its own index.
    pub fn emit(
        &mut self,
        kind: Kind,
        space: &Layout,
        varies: Levels,
        element: impl FnOnce(&mut Point<'_, 'a>, &mut Builder, &[Value]) -> Vec<Value>,
    ) -> Vec<Column> {
        let (shape, element) = (self.shape(space), self.code_over(space, varies, element));
        self.push(kind, &shape, element)
    }

    /// Appends an operation whose element function has been written.
    pub fn push(&mut self, kind: Kind, space: &[SizeId], element: Code) -> Vec<Column> {
        self.run_pending_checks();
        self.require_shape(space);
        let copy =
            (kind == Kind::Generate { barrier: false }).then(|| std::rc::Rc::new(element.clone()));
        let results = self.out.push(kind, space, element);
        for (field, column) in results.iter().enumerate() {
            self.generates.extend(copy.clone().map(|code| (column.id, (code, field))));
        }
        results
    }

    /// New columns of `shape` for each slice of `levels`.
    pub fn generate(
        &mut self,
        levels: Levels,
        shape: &[Extent],
        element: impl FnOnce(&mut Point<'_, 'a>, &mut Builder, &[Value]) -> Vec<Value>,
    ) -> Vec<ArrayRef> {
        let layout = self.layout(levels, shape);
        let columns = self.emit(Kind::Generate { barrier: false }, &layout, levels, element);
        self.stored(&columns, &layout)
    }

    /// A new scalar for each slice of `levels`.
    pub fn scalar(
        &mut self,
        levels: Levels,
        value: impl FnOnce(&mut Point<'_, 'a>, &mut Builder) -> Value,
    ) -> ArrayRef {
        self.generate(levels, &[], |point, out, _| vec![value(point, out)])[0]
    }

    /// Columns that hold `arrays` in `layout`. Those that lie otherwise are copied.
    pub fn columns_in(&mut self, layout: &Layout, arrays: &[ArrayRef]) -> Vec<Column> {
        let found = Vec::from_iter(arrays.iter().map(|&array| match &self.array(array).source {
            Source::Stored(column, own) if own.levels() == layout.levels() => {
                self.lie_alike(own, layout).then_some(*column)
            }
            _ => None,
        }));
        let others = Vec::from_iter(
            arrays.iter().zip(&found).filter(|(_, own)| own.is_none()).map(|(&a, _)| a),
        );
        let mut copies = match others.is_empty() {
            true => Vec::new(),
            false => {
                self.emit(Kind::Generate { barrier: false }, layout, 0, |point, out, index| {
                    point.read_all(out, &others, index)
                })
            }
        }
        .into_iter();
        found.into_iter().filter_map(|own| own.or_else(|| copies.next())).collect()
    }

    /// A port that passes on a group, for each slice of `levels`.
    pub fn port(&mut self, levels: Levels, group: &Group) -> Port {
        let layout = self.layout(levels, &group.shape);
        Port { shape: self.shape(&layout), columns: ids(&self.columns_in(&layout, &group.columns)) }
    }
}
