//! Computes the sum of a tile with plain products in place of strong ones, and repeats it point by
//! point if that gives a NaN. A strong product takes several times the instructions.

use accel_ir::builder::Builder;
use accel_ir::{Binary, Type, Value};

use super::{Run, Tiler};

impl Tiler<'_> {
    /// The sums of the `run` from the position `first`. `sum` gives those of any run. It is called
    /// just once unless the loop `exposes_nans`.
    pub(super) fn sum_of_run(
        &mut self,
        out: &mut Builder,
        first: Value,
        run: Run,
        exposes_nans: bool,
        mut sum: impl FnMut(&mut Self, &mut Builder, Value, Run) -> Vec<Value>,
    ) -> Vec<Value> {
        if run.width == 1 || self.custom.is_some() || !exposes_nans {
            return sum(self, out, first, run);
        }
        self.has_plain_products = true;
        let plain = sum(self, out, first, run);
        self.has_plain_products = false;

        let add = |out: &mut Builder, a: &[Value], b: &[Value]| {
            Vec::from_iter(a.iter().zip(b).map(|(&a, &b)| out.binary(Binary::Add, a, b)))
        };
        let mut are_numbers = out.constant(Type::Bool, 1);
        for &own in &plain {
            let is_number = out.binary(Binary::Eq, own, own);
            are_numbers = out.binary(Binary::And, are_numbers, is_number);
        }
        out.if_else(are_numbers, |out, which| {
            if which == 0 {
                return plain.clone();
            }
            let end = out.offset(first, (run.width * run.stride) as i64);
            let zeros = out.zeros(&out.types(&plain));
            let last = out.while_loop([vec![first], zeros].concat(), true, |out, which, state| {
                if which == 0 {
                    return vec![out.binary(Binary::Lt, state[0], end)];
                }
                let terms = sum(self, out, state[0], Run::adjacent(1));
                [vec![out.offset(state[0], run.stride as i64)], add(out, &state[1..], &terms)]
                    .concat()
            });
            last[1..].to_vec()
        })
    }
}
