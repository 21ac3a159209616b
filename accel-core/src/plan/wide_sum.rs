//! The second form of a scatter that adds narrow floats, which accumulates in `f64`.
//!
//! A scatter adds into its target one value after another, so a place that gets many values stalls
//! or drifts. Only the sizes say whether any place can get many. So such a scatter is planned twice,
//! and a launch takes the wide form if its schedule could make a long run of additions. That form
//! copies the target into accumulators, scatters into those, and rounds them back.

use rustc_hash::FxHashMap;

use super::{Pass, Unit};
use crate::analysis::{Atom, Forms};
use crate::ir::{
    ArrayId, ArrayOp, ArrayType, Def, Kind, Loop, Op, Program, Scatter, Shape, Sizes, Stmt, Store,
    Type, Value, Widened,
};
use crate::simplify::{Builder, Plain, Runs, inline};

/// Each addition is wrong by at most half an ulp of the sum, so this many in `f32` are within 0.1%.
const ACCURATE_RUN: u64 = 1 << 14;
/// A target with this many elements for each point is converted only where the points go.
const SPARSE: u64 = 8;

/// The kernels that stand in for a scatter whose sums could be long.
#[derive(Debug, Clone)]
pub struct WideSum {
    /// The scatter itself, into accumulators.
    pub scatter: Pass,
    /// What fills the accumulators and what rounds them, for each element of the target.
    pub dense: [Pass; 2],
    /// The same, only for the elements that some point goes to.
    pub sparse: [Pass; 2],
    /// The axes along which points may go to one place.
    pub(super) colliding: Shape,
    /// The most additions in a row that the narrow form gets right.
    pub(super) accurate_run: u64,
}

impl WideSum {
    /// Whether it is needed, if the schedule makes at most `longest_run` additions in a row.
    pub fn is_needed(&self, sizes: &Sizes, longest_run: impl FnOnce() -> u64) -> bool {
        sizes.count(&self.colliding) > self.accurate_run && longest_run() > self.accurate_run
    }

    /// The kernels to run, in order.
    pub fn kernels(&self, sizes: &Sizes) -> [&Pass; 3] {
        let is_sparse =
            sizes.count(&self.dense[0].outer) / SPARSE > sizes.count(&self.scatter.outer);
        let [fill, round] = if is_sparse { &self.sparse } else { &self.dense };
        [fill, &self.scatter, round]
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Pass> {
        self.dense.iter().chain(&self.sparse).chain([&self.scatter])
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut Pass> {
        self.dense.iter_mut().chain(&mut self.sparse).chain([&mut self.scatter])
    }
}

/// The accumulators of one scatter.
#[derive(Debug)]
pub(super) struct Accumulators {
    pub functions: Widened,
    /// Their columns before the scatter, and after it.
    pub before: Vec<ArrayId>,
    pub after: Vec<ArrayId>,
}

/// The two conversions around a wide scatter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Conversion {
    Fill,
    Round,
}

/// Adds columns of accumulators for the scatters that may need any, and gives those by the first
/// result of each scatter.
pub(super) fn accumulators(program: &mut Program) -> FxHashMap<ArrayId, Accumulators> {
    let widened = |op: &ArrayOp| match &op.kind {
        Kind::Scatter(scatter) => {
            Some((op.results[0], Widened::new(scatter.operator.as_ref()?, Type::F64)?))
        }
        _ => None,
    };
    let found = Vec::from_iter(program.work().into_iter().filter_map(widened));
    let arrays = &mut program.signature.arrays;
    let with_columns = |(result, functions): (ArrayId, Widened)| {
        let shape = arrays[result].shape.clone();
        let [before, after] = [(); 2].map(|()| {
            let column = |ty| arrays.push(ArrayType { ty, shape: shape.clone() });
            functions.fields().into_iter().map(column).collect()
        });
        (result, Accumulators { functions, before, after })
    };
    found.into_iter().map(with_columns).collect()
}

impl Accumulators {
    /// The columns that a conversion writes.
    pub fn written<'a>(&'a self, conversion: Conversion, op: &'a ArrayOp) -> &'a [ArrayId] {
        if conversion == Conversion::Fill { &self.before } else { &op.results }
    }

    /// Writes the code that converts the element of the target at `index`.
    pub fn convert(
        &self,
        conversion: Conversion,
        out: &mut Builder,
        (op, scatter): (&ArrayOp, &Scatter),
        index: &[Value],
    ) {
        let (sources, function) = match conversion {
            Conversion::Fill => (&scatter.defaults, &self.functions.widen),
            Conversion::Round => (&self.after, &self.functions.round),
        };
        let read = |(&array, ty)| out.push(Def::new(ty, Op::Read(array), index));
        let fields = sources.iter().zip(function.types(&function.body.params)).map(read);
        let fields = Vec::from_iter(fields);
        let values = inline(out, &mut Plain, function, &fields);
        for (&array, value) in self.written(conversion, op).iter().zip(values) {
            out.stmt(Stmt::Store(Store { array, index: index.into(), value }));
        }
    }

    /// Completes the wide form, given the kernels that run over the scatter's own points.
    pub fn wide_sum(
        &self,
        unit: &Unit<'_>,
        (op, target): (&ArrayOp, &Scatter),
        scatter: Pass,
        sparse: [Pass; 2],
    ) -> WideSum {
        let dense = [Conversion::Fill, Conversion::Round].map(|conversion| {
            let (mut out, _) = Builder::new(&[]);
            let runs = if target.shape.is_empty() { Runs::AtMostOnce } else { Runs::Repeatedly };
            let index = out.open(runs, &vec![Type::I64; target.shape.len()]);
            self.convert(conversion, &mut out, (op, target), &index);
            let body = out.close(Vec::new());
            let extents = target.shape.iter().map(|&extent| out.size(extent)).collect();
            out.stmt(Stmt::Loop(Box::new(Loop { extents, body, ..Loop::default() })));
            let writes = Vec::from_iter(self.written(conversion, op).iter().map(|&a| (a, None)));
            Pass::new(out.finish(Vec::new()), &writes, vec![op.site], unit.signature, |_| false)
        });
        let accurate_run = if self.functions.has_halves { 1 } else { ACCURATE_RUN };
        WideSum { scatter, dense, sparse, colliding: colliding_axes(op, target), accurate_run }
    }
}

/// The extents of the axes of a scatter's space that no coordinate of the place follows alone.
fn colliding_axes(op: &ArrayOp, target: &Scatter) -> Shape {
    let (code, mut forms) = (&op.element, Forms::default());
    let place = code.body.yields[1..=target.shape.len()].iter();
    let place = Vec::from_iter(place.map(|&at| forms.of(&code.values, at)));
    let is_followed = |axis: Value| {
        place.iter().filter_map(|at| at.split(Atom::Value(axis))).any(|(slope, rest)| {
            slope.as_constant().is_some_and(|slope| slope.unsigned_abs() == 1)
                && rest.atoms().all(|atom| matches!(atom, Atom::Size(_)))
        })
    };
    let axes = code.body.params.iter().zip(&op.space);
    axes.filter(|(axis, _)| !is_followed(**axis)).map(|(_, &extent)| extent).collect()
}
