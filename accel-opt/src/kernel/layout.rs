//! All that a back end needs to know of a pass, beside its sizes, to choose a schedule.

use accel_ir::limits::MAX_RANK;
use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{Binary, Code, Def, Loop, Op, Sink, SizeId, Stmt, Type, Value, rounded_fields};
use rustc_hash::FxHashMap;

use super::contiguous_axis::contiguous_axis;
use super::halos::halos;
use super::{ContiguousAxis, Kernel, Operand};
use crate::analysis::{Counting, Reach, Read, Stride, commutes, survey};

/// An index that is tested against a place further from an edge than this has no margin for it.
const MAX_MARGIN: u64 = 16;

/// How a pass meets memory, and what its operator allows.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Layout {
    /// Its accesses to arrays of rank 1 or more, as they move away from the edges.
    pub accesses: Vec<Access>,
    /// Whether each of those is at the pass's own index.
    pub is_dense: bool,
    /// The first 32 sizes that their addresses hold.
    pub sizes: Vec<SizeId>,
    /// For each axis, how many points at its start and at its end meet a boundary or a test of it.
    pub margins: [[u64; 2]; MAX_RANK],
    /// Whether any of those is not zero.
    pub has_margins: bool,
    /// How its rows lie in memory, if it has an inner loop.
    pub contiguous_axis: ContiguousAxis,
    /// Whether its operator rounds floats, so that the grouping shows in the results.
    pub rounds_floats: bool,
    /// Whether the operands of its operator may change places.
    pub commutes: bool,
    /// Whether its points have sequential loops.
    pub has_loops: bool,
    /// Whether any of those may go on for long.
    pub has_unbounded_loops: bool,
    /// Whether they have `Local`s, beside tables of constants.
    pub has_locals: bool,
    /// Whether two points may overwrite one element that has several parts.
    pub may_tear: bool,
    /// If it is a joint pass whose parts can run on one range of the first axis after another: the
    /// rows before and after such a range that each must compute too.
    pub halos: Option<Vec<[u64; 2]>>,
    /// For each field of its element, the bits that it has at every point, if it is a constant.
    pub constants: Vec<Option<u64>>,
    /// What it does with the count, if it is a scan that counts the points at which a `bool` is
    /// true.
    pub counting: Option<Counting>,
}

/// One read or store.
#[derive(Debug, Clone, PartialEq)]
pub struct Access {
    /// The size of an element.
    pub bytes: usize,
    /// Whether it writes.
    pub stores: bool,
    /// For each axis of the pass.
    pub strides: Vec<Stride>,
    /// The axes from the one that moves it least to the one that moves it most. This is empty
    /// unless it is an unconditional read that each axis moves by a fixed amount.
    pub order: Vec<usize>,
}

impl Access {
    /// Whether it is a read that moves through memory in another order than the pass's points.
    pub fn is_transposed(&self) -> bool {
        !self.order.is_sorted_by(|a, b| a > b)
    }
}

/// The loops of a pass that threads share, outermost first.
fn loops(kernel: &Kernel) -> impl Iterator<Item = &Loop> {
    let nests = std::iter::successors(kernel.code.body.first_loop(), |nest| nest.body.first_loop());
    nests.take(1 + usize::from(kernel.inner.is_some()))
}

/// The accesses of a pass to arrays of rank 1 or more, each with the value that it reads, if any.
pub fn accesses(kernel: &Kernel) -> Vec<(Access, Read)> {
    let axes: Vec<Value> = loops(kernel).flat_map(|nest| nest.body.params.clone()).collect();
    let operands: FxHashMap<_, _> = kernel.operands().map(|one| (one.array, one)).collect();
    let shape_of = |array| &operands[&array].shape[..];
    let space = kernel.space();
    let found = survey(&kernel.code, &axes, &space, &shape_of, Forms::inside());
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
    /// Surveys a pass.
    pub fn of(kernel: &Kernel) -> Layout {
        let (code, mut layout) = (&kernel.code, Layout { is_dense: true, ..Layout::default() });
        for (access, read) in accesses(kernel) {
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
        let (space, mut forms) = (kernel.space(), Forms::inside());
        code.body.each_stmt(&mut |stmt, _| match stmt {
            Stmt::While(repeat) => {
                layout.has_loops = true;
                layout.has_unbounded_loops |= !repeat.is_bounded;
            }
            Stmt::Let(value) => {
                for (k, (&axis, &extent)) in axes.iter().zip(&space).enumerate() {
                    let wanted =
                        margins(code, *value, &mut forms, axis, extent).unwrap_or_default();
                    for (margin, wanted) in layout.margins[k].iter_mut().zip(wanted) {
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
        layout.has_margins = layout.margins != <[[u64; 2]; MAX_RANK]>::default();
        layout.is_dense &= !layout.has_margins;
        layout.contiguous_axis = contiguous_axis(kernel.outer.len(), &layout.accesses);

        if let Some(nest) = loops(kernel).last() {
            layout.operator(code, nest);
        }
        layout.halos = halos(kernel);
        layout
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
    }
}

/// The points at each end of an axis without which `value` would be a plain index or a constant.
fn margins(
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
