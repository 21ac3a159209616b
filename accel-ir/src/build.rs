//! This module writes array operations, for the passes that replace one instruction by a small
//! program.

use rustc_hash::FxHashMap;

use crate::builder::Builder;
use crate::error::Site;
use crate::{
    ArrayId, ArrayOp, ArrayType, Binary, Block, Capacity, Code, Control, Def, Flow, HostStmt,
    Instr, Kind, Op, Port, Scatter, Signature, SizeDef, SizeId, SizeOp, Type, Value,
};

/// A column, with the type that scalar code needs to read it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Column {
    /// Its name.
    pub id: ArrayId,
    /// The type of its elements.
    pub ty: Type,
}

impl Column {
    /// The element at an index that is in bounds.
    pub fn at(self, out: &mut Builder, index: &[Value]) -> Value {
        out.push(Def::new(self.ty, Op::Read(self.id), index))
    }
}

/// The element of some columns at an index.
pub fn read(out: &mut Builder, columns: &[Column], index: &[Value]) -> Vec<Value> {
    columns.iter().map(|column| column.at(out, index)).collect()
}

/// The names of some columns.
pub fn ids(columns: &[Column]) -> Vec<ArrayId> {
    columns.iter().map(|column| column.id).collect()
}

/// The scalar function that `body` writes.
pub fn function(params: &[Type], body: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>) -> Code {
    let (mut out, params) = Builder::new(params);
    let yields = body(&mut out, &params);
    out.finish(yields)
}

/// The position of `index` in `shape`, in row-major order.
pub fn position(out: &mut Builder, index: &[Value], shape: &[SizeId]) -> Value {
    let zero = out.constant(Type::I64, 0);
    index.iter().zip(shape).fold(zero, |outer, (&at, &extent)| {
        let extent = out.size(extent);
        let start = out.binary(Binary::Mul, outer, extent);
        out.binary(Binary::Add, start, at)
    })
}

/// The quotient and the remainder of `i64`s that are not negative, in the form that index analysis
/// can recombine.
pub fn divide(out: &mut Builder, dividend: Value, divisor: Value) -> [Value; 2] {
    let [a, b] = [dividend, divisor].map(|value| out.cast(value, Type::U64));
    let quotient = out.binary(Binary::Div, a, b);
    let quotient = out.cast(quotient, Type::I64);
    let whole = out.binary(Binary::Mul, quotient, divisor);
    [quotient, out.binary(Binary::Sub, dividend, whole)]
}

/// The index at `position` in `shape`, which has at least one axis.
pub fn index_at(out: &mut Builder, position: Value, shape: &[SizeId]) -> Vec<Value> {
    let mut index = vec![position; shape.len()];
    for (axis, &extent) in shape.iter().enumerate().skip(1).rev() {
        let extent = out.size(extent);
        [index[0], index[axis]] = divide(out, index[0], extent);
    }
    index
}

/// Binary search for the first position in `range` at which `is_before` is false, or the range's
/// end if there is none.
pub fn partition_point(
    out: &mut Builder,
    range: [Value; 2],
    is_before: impl Fn(&mut Builder, Value) -> Value,
) -> Value {
    out.while_loop(range.into(), true, |out, which, range| {
        if which == 0 {
            return vec![out.binary(Binary::Lt, range[0], range[1])];
        }
        let (sum, one) = (out.binary(Binary::Add, range[0], range[1]), out.constant(Type::U32, 1));
        let middle = out.binary(Binary::Shr, sum, one);
        let (is_before, next) = (is_before(out, middle), out.offset(middle, 1));
        vec![out.select(is_before, next, range[0]), out.select(is_before, range[1], middle)]
    })[0]
}

/// An instruction of control flow that is neither fused nor marked.
pub fn control(
    site: Site,
    flow: Flow,
    init: Vec<Port>,
    blocks: Vec<Block>,
    results: Vec<Port>,
) -> Instr {
    Instr::Control(Box::new(Control {
        site,
        flow,
        init,
        blocks,
        fused: None,
        settles: false,
        is_pinned: false,
        results,
    }))
}

/// Appends instructions to a block, on behalf of one of the user's operations.
#[derive(Debug)]
pub struct BlockBuilder<'a> {
    /// The signature that gains the new sizes and columns.
    pub signature: &'a mut Signature,
    /// The user's operation.
    pub site: Site,
    /// The instructions so far.
    pub body: Vec<Instr>,
}

impl BlockBuilder<'_> {
    /// A new size.
    pub fn define(&mut self, def: SizeDef) -> SizeId {
        let size = self.signature.new_size();
        self.body.push(Instr::Host(HostStmt::Size(size, def)));
        size
    }

    /// A constant size.
    pub fn constant(&mut self, value: i64) -> SizeId {
        self.define(SizeDef::Const(value))
    }

    /// `a op b`.
    pub fn size(&mut self, a: SizeId, op: SizeOp, b: SizeId) -> SizeId {
        self.define(SizeDef::Binary(op, a, b, self.site))
    }

    /// `a op b`, for a constant `b`.
    pub fn size_by(&mut self, a: SizeId, op: SizeOp, b: i64) -> SizeId {
        let b = self.constant(b);
        self.size(a, op, b)
    }

    /// Combines sizes by `op`. There must be at least one.
    pub fn reduce(&mut self, op: SizeOp, sizes: &[SizeId]) -> SizeId {
        sizes[1..].iter().fold(sizes[0], |all, &size| self.size(all, op, size))
    }

    /// The number of elements of a shape.
    pub fn count(&mut self, shape: &[SizeId]) -> SizeId {
        if shape.is_empty() { self.constant(1) } else { self.reduce(SizeOp::Mul, shape) }
    }

    /// 1 if `count` items of `each` fit a capacity of the device, and otherwise 0.
    pub fn fits(&mut self, count: SizeId, each: usize, capacity: Capacity) -> SizeId {
        let capacity = self.signature.capacity(capacity);
        let most = self.size_by(capacity, SizeOp::Div, each as i64);
        self.size(count, SizeOp::Le, most)
    }

    /// A column of the signature, with its type.
    pub fn column(&self, id: ArrayId) -> Column {
        Column { id, ty: self.signature.arrays[id].ty }
    }

    /// New columns, which the caller must define.
    pub fn new_columns(&mut self, shape: &[SizeId], types: &[Type]) -> Vec<Column> {
        let column = |&ty| Column {
            id: self.signature.arrays.push(ArrayType { ty, shape: shape.to_vec() }),
            ty,
        };
        types.iter().map(column).collect()
    }

    /// Appends an array operation, and returns all its results.
    pub fn op(
        &mut self,
        kind: Kind,
        space: &[SizeId],
        element: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>,
    ) -> Vec<Column> {
        self.push(kind, space, function(&vec![Type::I64; space.len()], element))
    }

    /// As [`op`](Self::op), for an element function that has been written.
    pub fn push(&mut self, kind: Kind, space: &[SizeId], element: Code) -> Vec<Column> {
        let mut op =
            ArrayOp { site: self.site, space: space.to_vec(), element, kind, results: Vec::new() };
        let fields = op.fields();
        let results =
            Vec::from_iter(op.shapes().into_iter().flat_map(|s| self.new_columns(s, &fields)));
        op.results = ids(&results);
        self.body.push(Instr::Work(Box::new(op)));
        results
    }

    /// Appends a generate that may be fused.
    pub fn generate(
        &mut self,
        shape: &[SizeId],
        element: impl FnOnce(&mut Builder, &[Value]) -> Vec<Value>,
    ) -> Vec<Column> {
        self.op(Kind::Generate { barrier: false }, shape, element)
    }

    /// Appends a scatter of no elements, which only allocates its results.
    pub fn allocate(&mut self, shape: &[SizeId], types: &[Type]) -> Vec<Column> {
        let (entry, none) =
            ([&[Type::Bool][..], &vec![Type::I64; shape.len()], types].concat(), self.constant(0));
        let scatter = Scatter {
            shape: shape.to_vec(),
            defaults: Vec::new(),
            operator: None,
            compacts: false,
        };
        self.op(Kind::Scatter(Box::new(scatter)), &[none], |out, _| out.zeros(&entry))
    }

    /// Makes the instructions that define `columns`, which nothing reads, define `results` instead.
    pub fn rename(&mut self, columns: &[Column], results: &[ArrayId]) {
        let names = FxHashMap::from_iter(ids(columns).into_iter().zip(results.iter().copied()));
        let defined = self.body.iter_mut().filter_map(|instr| match instr {
            Instr::Work(op) => Some(&mut op.results),
            Instr::Sort(sort) => Some(&mut sort.results),
            Instr::Control(control) => Some(&mut control.results[0].columns),
            _ => None,
        });
        defined.flatten().for_each(|array| *array = *names.get(array).unwrap_or(array));
    }

    /// Appends a choice between two versions that each yield an array of `shape`. `version` writes
    /// the one for a positive `size` if it is given `true`.
    pub fn guard(
        &mut self,
        size: SizeId,
        shape: &[SizeId],
        mut version: impl FnMut(&mut Self, bool) -> Vec<Column>,
    ) -> Vec<Column> {
        let (outer, mut types) = (std::mem::take(&mut self.body), Vec::new());
        let blocks = [true, false].map(|holds| {
            let columns = version(self, holds);
            types = columns.iter().map(|column| column.ty).collect();
            let yields = vec![Port { shape: shape.to_vec(), columns: ids(&columns) }];
            Block { params: Vec::new(), body: std::mem::take(&mut self.body), yields }
        });
        let columns = self.new_columns(shape, &types);
        let result = self.signature.defining_port(shape.len(), &ids(&columns));
        self.body = outer;
        self.body.push(control(
            self.site,
            Flow::Guard(size),
            Vec::new(),
            blocks.into(),
            vec![result],
        ));
        columns
    }

    /// Appends a copy of each of `ops`, which reads the earlier copies. Returns the copy of each
    /// result.
    pub fn copy(&mut self, ops: &[&ArrayOp]) -> FxHashMap<ArrayId, ArrayId> {
        let mut copies = FxHashMap::default();
        for op in ops {
            self.body.push(Instr::Work(Box::new(copy_op(op, self.signature, &mut copies))));
        }
        copies
    }
}

/// A copy of `op` that defines new columns, and uses `copies` in place of their originals. Adds the
/// new columns to `copies`.
pub fn copy_op(
    op: &ArrayOp,
    signature: &mut Signature,
    copies: &mut FxHashMap<ArrayId, ArrayId>,
) -> ArrayOp {
    let mut op = op.clone();
    op.codes_mut().for_each(|code| code.rename_reads(copies));
    if let Kind::Scatter(scatter) = &mut op.kind {
        scatter.defaults.iter_mut().for_each(|array| *array = *copies.get(array).unwrap_or(array));
    }
    for array in &mut op.results {
        let copy = signature.arrays.push(signature.arrays[*array].clone());
        copies.insert(std::mem::replace(array, copy), copy);
    }
    op
}
