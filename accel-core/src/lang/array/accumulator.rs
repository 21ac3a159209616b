//! Wraps the operator of a fold or a scan so that it works on accumulators.
//!
//! An accumulator normally has the type of an element. The exception is an `f16` or `bf16` field
//! that the operator computes: it is accumulated as `f32` and rounded once, in the result, so that
//! long sums do not stall.

use accel_ir::Type;
use accel_ir::error::Site;
use accel_trace::{Function, Handle, Handles, View};

use super::primitive::generate;

/// A user's operator on accumulators, with the conversions between elements and accumulators.
pub(super) struct Accumulator {
    site: Site,
    operator: Function,
    /// From an element to an accumulator and back, if the two differ.
    conversions: Option<[Function; 2]>,
}

impl Accumulator {
    pub fn new(site: Site, operator: Function) -> Accumulator {
        match operator.widened(Type::F32) {
            Ok([widen, operator, round]) => {
                Accumulator { site, operator, conversions: Some([widen, round]) }
            }
            Err(operator) => Accumulator { site, operator, conversions: None },
        }
    }

    /// Applies the operator to the concatenation of `args`, which is two accumulators.
    pub fn combine(&self, args: &[&[Handle]]) -> Handles {
        self.operator.call(args)
    }

    /// The accumulator that holds one element.
    pub fn of(&self, element: Handles) -> Handles {
        self.conversions.as_ref().map_or(element.clone(), |[widen, _]| widen.call(&[&element]))
    }

    /// An array of elements, as accumulators.
    pub fn widened(&self, xs: &View) -> View {
        self.converted(0, xs)
    }

    /// An array of accumulators, as elements.
    pub fn rounded(&self, xs: &View) -> View {
        self.converted(1, xs)
    }

    fn converted(&self, direction: usize, xs: &View) -> View {
        let Some(conversions) = &self.conversions else { return xs.clone() };
        generate(self.site, &xs.shape, |at| conversions[direction].call(&[&xs.read(at)]))
    }
}
