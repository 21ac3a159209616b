//! This module summarises what a back end needs to know of a kernel, besides its sizes, to choose a
//! kernel variant.

use accel_ir::limits::MAX_RANK;
use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{Binary, Code, Def, Loop, Op, Sink, SizeId, Stmt, Type, Value, rounded_fields};
use rustc_hash::FxHashMap;

use super::contiguous_axis::{column_axis, contiguous_axis};
use super::dependence::{branches_on_last_axis, work_by_axes};
use super::halos::halos;
use super::lines::merged_axes;
use super::{Axes, ContiguousAxis, Contraction, Kernel, Operand, ProvableChecks, Purpose};
use crate::analysis::{Counting, Dependents, Reach, Read, Stride, commutes, find_accesses};

/// The widest margin. A test of an index against a position further from the edge gets no margin.
const MAX_MARGIN: u64 = 16;
/// The statements that a read inside a sequential loop counts for.
const REPEATED_READ_WEIGHT: usize = 8;

/// How a kernel accesses memory, and what its operator allows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layout {
    /// The accesses to arrays of rank 1 or more, with the strides that they have in the interior.
    pub accesses: Vec<Access>,
    /// Whether every such access is at the point's own index, and there are no margins.
    pub is_dense: bool,
    /// The first 32 sizes that occur in the addresses of the accesses.
    pub sizes: Vec<SizeId>,
    /// For each axis, the width of the border at its start and at its end: the points at which a
    /// boundary rule or a test of the index takes effect.
    pub borders: [[u64; 2]; MAX_RANK],
    /// Whether any margin is not zero.
    pub has_borders: bool,
    /// How the rows lie in memory, if the kernel has an inner loop.
    pub contiguous_axis: ContiguousAxis,
    /// Whether the operator rounds floats, so that the results depend on how operands are grouped.
    pub rounds_floats: bool,
    /// Whether the operator is known to be commutative.
    pub commutes: bool,
    /// Whether the code has sequential loops.
    pub has_loops: bool,
    /// For a map whose sequential loops run alike along its last axis, and in which a good part of
    /// their work is the same there: the number of statements that are not.
    pub lockstep: Option<usize>,
    /// The size that ends a sequential loop or guards the steps of an unrolled one, if it is no
    /// extent of the kernel's own.
    pub trip_count: Option<SizeId>,
    /// Whether the kernel's first inner loop [exposes NaNs](super::exposes_nans).
    pub exposes_nans: bool,
    /// Whether any sequential loop may run for long.
    pub has_unbounded_loops: bool,
    /// Whether the code has `Local`s other than tables of constants.
    pub has_locals: bool,
    /// Whether two points may store to the same complex element, so that its parts could come from
    /// different points.
    pub may_tear: bool,
    /// For a fused kernel whose stages can run as overlapped tiles along the first axis, the extra
    /// rows that each stage must compute before and after a tile.
    pub halos: Option<Vec<[u64; 2]>>,
    /// For each field of the element, its bits if it is the same constant at every point.
    pub constants: Vec<Option<u64>>,
    /// How the count is used, if the kernel is a scan that counts the points at which a `bool` is
    /// true.
    pub counting: Option<Counting>,
    /// How many axes before the last one of the innermost loop form a single line with it.
    pub merged_axes: usize,
    /// How the operands are shared, if the kernel is a contraction.
    pub contraction: Option<Contraction>,
    /// The outer axes along which the window of a fold slides.
    pub sliding_axes: Axes,
    /// If the kernel is a scan down columns, the outer axis along which its reads are contiguous.
    pub column_axis: Option<usize>,
    /// For a map with several axes, the instructions of a point by the axes that they depend on.
    pub work_by_axes: Vec<(Axes, u64)>,
    /// For a map, how many of its branches compare the index along the last axis.
    pub index_branches: usize,
    /// What decides whether the sizes of a launch make some checks needless.
    pub checks: ProvableChecks,
}

/// One read or store.
#[derive(Debug, Clone, PartialEq)]
pub struct Access {
    /// The size of an element.
    pub bytes: usize,
    /// Whether this is a store.
    pub stores: bool,
    /// The stride along each axis of the kernel.
    pub strides: Vec<Stride>,
    /// The axes, from the smallest stride to the largest. This is empty unless the access is an
    /// unconditional read with a fixed, nonzero stride along every axis.
    pub order: Vec<usize>,
}

impl Access {
    /// Whether this is a read that traverses memory in another order than the kernel's points.
    pub fn is_transposed(&self) -> bool {
        !self.order.is_sorted_by(|a, b| a > b)
    }
}

/// The parallel loops of a kernel that are spread over threads, outermost first.
fn loops(kernel: &Kernel) -> impl Iterator<Item = &Loop> {
    let nests = std::iter::successors(kernel.code.body.first_loop(), |nest| nest.body.first_loop());
    nests.take(1 + usize::from(kernel.inner.is_some()))
}

/// The accesses of a kernel to arrays of rank 1 or more, each with the analysis that it summarises.
pub fn accesses(kernel: &Kernel) -> Vec<(Access, Read)> {
    let axes: Vec<Value> = loops(kernel).flat_map(|nest| nest.body.params.clone()).collect();
    let operands: FxHashMap<_, _> =
        kernel.operands().map(|operand| (operand.array, operand)).collect();
    let shape_of = |array| &operands[&array].shape[..];
    let space = kernel.space();
    let found = find_accesses(&kernel.code, &axes, &space, &shape_of, Forms::interior());
    let access = |read: Read| {
        let operand = operands[&read.array];
        let factors = |k: &usize| read.slopes[*k].as_ref().map(|slope| slope.atoms().count());
        let moves = |stride: &Stride| matches!(stride, Stride::Contiguous | Stride::Strided);
        let is_plain = read.value.is_some() && read.nesting == 0 && read.strides.iter().all(moves);
        let mut order: Vec<usize> = (0..axes.len()).rev().filter(|_| is_plain).collect();
        order.sort_by_key(factors);
        let (stores, strides) = (read.value.is_none(), read.strides.clone());
        let access = Access { bytes: operand.ty.bytes(), stores, strides, order };
        (!operand.shape.is_empty()).then_some((access, read))
    };
    found.into_iter().filter_map(access).collect()
}

impl Layout {
    /// Analyses a kernel.
    pub fn of(kernel: &Kernel) -> Layout {
        if kernel.pipeline.is_some() {
            return Layout::of_pipeline(kernel);
        }
        let (code, mut layout) = (&kernel.code, Layout { is_dense: true, ..Layout::default() });
        let (accesses, reads): (Vec<Access>, Vec<Read>) = accesses(kernel).into_iter().unzip();
        for (access, read) in accesses.into_iter().zip(&reads) {
            layout.is_dense &= read.reach == Reach::Same;
            let is_whole = |write: &Operand| write.array != read.array || !write.ty.is_complex();
            layout.may_tear |= access.stores
                && read.reach == Reach::Repeated
                && !kernel.writes.iter().all(is_whole);
            for atom in read.address.iter().flat_map(Poly::atoms) {
                if let Atom::Size(size) = atom
                    && layout.sizes.len() < 32
                    && !layout.sizes.contains(&size)
                {
                    layout.sizes.push(size);
                }
            }
            layout.accesses.push(access);
        }

        let axes: Vec<Value> = loops(kernel).flat_map(|nest| nest.body.params.clone()).collect();
        let (space, mut forms) = (kernel.space(), Forms::interior());
        code.body.each_hot_stmt(&code.values, &mut |stmt| match stmt {
            Stmt::While(repeat) => {
                layout.has_loops = true;
                layout.has_unbounded_loops |= !repeat.is_bounded;
            }
            Stmt::Let(value) => {
                for (k, (&axis, &extent)) in axes.iter().zip(&space).enumerate() {
                    let wanted =
                        borders(code, *value, &mut forms, axis, extent).unwrap_or_default();
                    for (margin, wanted) in layout.borders[k].iter_mut().zip(wanted) {
                        *margin = wanted.max(*margin);
                    }
                }
            }
            _ => {}
        });
        let is_constant = |&arg: &Value| matches!(code.values[arg].op, Op::Const(_));
        let is_table = |def: &Def| def.op == Op::Pack && def.args.iter().all(is_constant);
        code.body.each_stmt(&mut |stmt, _| {
            let mut defs = stmt.results().iter().map(|&value| &code.values[value]);
            layout.has_locals |= defs.any(|def| def.ty.as_local().is_some() && !is_table(def));
        });
        layout.has_borders = layout.borders != <[[u64; 2]; MAX_RANK]>::default();
        layout.is_dense &= !layout.has_borders;
        layout.contiguous_axis = contiguous_axis(kernel.outer.len(), &layout.accesses);

        if let Some(nest) = loops(kernel).last() {
            layout.operator(code, nest);
        }
        layout.halos = halos(kernel);
        layout.trip_count = super::trip_count::trip_count(kernel);
        layout.sliding_axes = super::sliding::sliding_axes(kernel);
        if kernel.nesting.is_none() {
            layout.merged_axes = merged_axes(kernel, &axes, &reads);
        }
        if layout.has_loops && !layout.has_locals {
            layout.lockstep = lockstep(kernel);
        }
        if !layout.has_loops && !layout.has_locals {
            layout.contraction = Contraction::of(kernel, &reads);
            layout.work_by_axes = work_by_axes(kernel);
            layout.index_branches = branches_on_last_axis(kernel);
            if matches!(kernel.purpose, Purpose::Scan(_)) && axes.len() == kernel.outer.len() + 1 {
                layout.column_axis = column_axis(kernel.outer.len(), &layout.accesses);
            }
        }
        if !kernel.checks.is_empty() {
            layout.checks = ProvableChecks::of(kernel);
        }
        layout
    }

    /// A pipeline is scheduled by its stages, so it needs only its sizes, and its slices have no
    /// halos.
    fn of_pipeline(kernel: &Kernel) -> Layout {
        let mut sizes = Vec::new();
        for size in kernel.operands().flat_map(|operand| &operand.shape) {
            sizes.extend((sizes.len() < 32 && !sizes.contains(size)).then_some(*size));
        }
        let halos = kernel.holds_slices().then(|| vec![[0; 2]; kernel.stages().len()]);
        Layout { sizes, halos, ..Layout::default() }
    }

    fn operator(&mut self, code: &Code, nest: &Loop) {
        let (yields, fields) = (&nest.body.yields, nest.operator.yields.len());
        let first = if let Sink::Scatter(_) = nest.sink { yields.len() - fields } else { 0 };
        let element = || yields[first..][..fields].iter().map(|&value| &code.values[value]);
        self.rounds_floats = rounded_fields(&nest.operator, &code.values).contains(&true);
        self.commutes = commutes(&nest.operator, &code.values);
        self.constants = element()
            .map(|def| if let Op::Const(bits) = def.op { Some(bits) } else { None })
            .collect();
        self.counting = Counting::of(code, nest);
        self.exposes_nans = super::strong_products::exposes_nans(nest, &code.values);
    }
}

/// How many points at the start and at the end of an axis must be excluded for `value` to be a
/// plain index or a constant.
fn borders(
    code: &Code,
    value: Value,
    forms: &mut Forms<'_>,
    axis: Value,
    extent: SizeId,
) -> Option<[u64; 2]> {
    use Binary::*;
    let def = &code.values[value];
    let Op::Binary(op @ (Clamp | Mirror | Wrap | InBounds | Eq | Ne | Lt | Le)) = def.op else {
        return None;
    };
    (code.values[def.args[0]].ty == Type::I64).then_some(())?;
    let [a, b] = [0, 1].map(|k| forms.of(&code.values, def.args[k]));
    let (axis, extent) = (Poly::from(Atom::Value(axis)), Poly::from(Atom::Size(extent)));
    let [before, after] = if matches!(op, Eq | Ne | Lt | Le) {
        let sides = [a.minus(&b)?, b.minus(&a)?];
        let place = sides.iter().filter_map(|side| axis.minus(side)).find_map(|place| {
            let from_end = || Some([0, place.minus(&extent)?.as_constant()?.checked_neg()?]);
            place.as_constant().map(|at| [at.saturating_add(1), 0]).or_else(from_end)
        });
        place?
    } else {
        let shift = a.minus(&axis)?.as_constant().filter(|_| b == extent)?;
        [shift.checked_neg()?, shift]
    };
    Some(
        [before, after]
            .map(|margin| margin.max(0) as u64)
            .map(|m| if m > MAX_MARGIN { 0 } else { m }),
    )
}

/// See [`Layout::lockstep`].
fn lockstep(kernel: &Kernel) -> Option<usize> {
    let is_plain = kernel.inner.is_none() && kernel.nesting.is_none() && !kernel.outer.is_empty();
    let body =
        &kernel.code.body.first_loop().filter(|_| is_plain && kernel.purpose == Purpose::Map)?.body;
    let varying = Dependents::of(&kernel.code.values, body, body.params.last().copied());
    let has_loop = |stmt: &Stmt| {
        let mut found = matches!(stmt, Stmt::While(_));
        stmt.regions().iter().for_each(|inner| {
            inner.each_stmt(&mut |own, _| found |= matches!(own, Stmt::While(_)))
        });
        found
    };
    let (mut is_uniform, mut shared, mut own) = (true, 0, 0);
    body.each_stmt(&mut |stmt, depth| {
        is_uniform &= varying.is_uniform(stmt) || !has_loop(stmt);
        let is_read = |value: &Value| matches!(kernel.code.values[*value].op, Op::Read(_));
        match stmt.results() {
            results if results.iter().any(|&value| varying.contains(value)) => own += 1,
            [value] if depth > 0 && is_read(value) => shared += REPEATED_READ_WEIGHT,
            _ => shared += 1,
        }
    });
    (is_uniform && own <= shared).then_some(own)
}
