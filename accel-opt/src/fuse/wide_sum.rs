//! This module builds the [wide form](WideSum) of each scatter that adds narrow floats: its `f64`
//! accumulators, and the kernels that convert to and from them.

use accel_ir::builder::{Builder, Plain, Runs, inline};
use accel_ir::{
    ArrayId, ArrayOp, ArrayType, Def, Kind, Loop, Op, Program, Scatter, Stmt, Store, Type, Value,
    Widened,
};
use rustc_hash::FxHashMap;

use super::Unit;
use crate::analysis::colliding_axes;
use crate::kernel::{Kernel, WideSum};

/// The longest run of additions that `f32` is trusted with. Each is wrong by at most half an ulp of
/// the sum, so this many stay within 0.1%.
const ACCURATE_RUN: u64 = 1 << 14;

/// The accumulators of one scatter.
#[derive(Debug)]
pub(super) struct Accumulators {
    pub functions: Widened,
    /// The accumulators' columns before the scatter. `after` holds them after it.
    pub before: Vec<ArrayId>,
    pub after: Vec<ArrayId>,
}

/// The two conversions around a wide scatter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Conversion {
    /// Widens the target's initial contents into the accumulators.
    Fill,
    /// Rounds the accumulators into the result.
    Round,
}

/// Adds accumulator columns for the scatters that may need them. The map is keyed by the first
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
        scatter: Kernel,
        sparse: [Kernel; 2],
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
            Kernel::new(out.finish(Vec::new()), &writes, vec![op.site], unit.signature, |_| false)
        });
        let accurate_run = if self.functions.has_halves { 1 } else { ACCURATE_RUN };
        WideSum { scatter, dense, sparse, colliding: colliding_axes(op, target), accurate_run }
    }
}

#[cfg(test)]
mod tests {
    use accel_ir::{Sizes, Type};

    use super::{ACCURATE_RUN, WideSum};
    use crate::testing::*;

    fn wide_form(scatter: impl Arrays) -> Option<WideSum> {
        planned(scatter).work().iter().find_map(|kernel| kernel.wide_sum().cloned())
    }

    #[test]
    fn only_sums_of_narrow_floats_get_a_wide_form() {
        let (keys, singles, doubles) = (input::<i64>(), input::<f32>(), input::<f64>());
        let wide = wide_form(reduce_by_index(|a, b| a + b, 0.0, 4, &keys, &singles)).unwrap();
        assert_eq!(wide.scatter.element, [Type::F64]);
        assert!(wide_form(reduce_by_index(|a, b| a.max(b), 0.0, 4, &keys, &singles)).is_none());
        assert!(wide_form(reduce_by_index(|a, b| a + b, 0.0, 4, &keys, &doubles)).is_none());
    }

    #[test]
    fn the_wide_form_is_needed_only_for_long_runs_of_collisions() {
        let is_needed = |to: fn(Exp<i64>) -> Exp<i64>, len: u64| {
            let sums = permute(|a, b| a + b, input::<f32>(), |[i], _| [to(i)], input::<f32>());
            wide_form(sums).unwrap().is_needed(&Sizes::filled(2, len as i64), || len)
        };
        assert!(is_needed(|i| i % 4, ACCURATE_RUN + 1));
        assert!(!is_needed(|i| i % 4, ACCURATE_RUN));
        assert!(!is_needed(|i| i + 1, ACCURATE_RUN + 1));
    }
}
