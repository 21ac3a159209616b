//! Describes the values that a `for` loop over a range takes.
//!
//! A range may cover its whole type, so its length and the value after its last may both overflow.
//! Steps are therefore counted in `u64` from the first value to the last, and a loop ends when it
//! reaches the last value. All arithmetic on the values themselves may wrap.

use accel_core::lang::scalar::lift;
use accel_core::lang::{AnyInt, Exp, Int};
use accel_ir::Type;

use super::value::assemble;

/// An arithmetic progression.
#[derive(Debug, Clone, Copy)]
pub struct Steps<I> {
    pub(super) has_any: Exp<bool>,
    pub(super) first: Exp<I>,
    /// The difference between consecutive values. It is meaningless unless there are at least two.
    pub(super) stride: Exp<I>,
    pub(super) ending: Ending<I>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Ending<I> {
    /// The exclusive end of a plain `start..end`.
    Before(Exp<I>),
    /// The progression ends with `last`, which is `strides` steps after the first value.
    At {
        last: Exp<I>,
        strides: Exp<u64>,
    },
    Never,
}

impl<I: Int> Steps<I> {
    /// `start..end`.
    pub fn until(start: Exp<I>, end: Exp<I>) -> Self {
        Steps { has_any: start.lt(end), ending: Ending::Before(end), ..Steps::endless(start) }
    }

    /// `start..=last`.
    pub fn through(start: Exp<I>, last: Exp<I>) -> Self {
        let ending =
            Ending::At { last, strides: last.cast::<u64>().wrapping_sub(start.cast::<u64>()) };
        Steps { has_any: start.le(last), ending, ..Steps::endless(start) }
    }

    /// `start..`, which wraps.
    pub fn endless(start: Exp<I>) -> Self {
        Steps { has_any: lift(true), first: start, stride: lift(I::ONE), ending: Ending::Never }
    }

    /// The same progression, with an [`Ending::Before`] converted to an [`Ending::At`].
    fn inclusive(self) -> Self {
        match self.ending {
            Ending::Before(end) => Steps {
                has_any: self.has_any,
                ..Steps::through(self.first, end.wrapping_sub(I::ONE))
            },
            _ => self,
        }
    }

    /// Rust's `rev`. The macros refuse it for a range with no end.
    #[must_use]
    pub fn rev(self) -> Self {
        let steps = self.inclusive();
        let Ending::At { last, strides } = steps.ending else { return steps };
        let ending = Ending::At { last: steps.first, strides };
        Steps { first: last, stride: steps.stride.wrapping_neg(), ending, ..steps }
    }

    /// Rust's `step_by`. A step of 0 fails as a division by zero.
    #[must_use]
    #[track_caller]
    pub fn step_by(self, step: impl AnyInt) -> Self {
        let step: Exp<u64> = assemble(&[step.__int().cast(Type::U64)]);
        let mut steps = self.inclusive();
        // The comparison always holds. It makes even an empty or an endless range depend on the
        // division, and so on its check for zero.
        steps.has_any &= (1 / step).le(1);
        steps.stride = steps.stride.wrapping_mul(step.cast::<I>());
        if let Ending::At { strides, .. } = steps.ending {
            let strides = strides / step;
            let last = steps.first.wrapping_add(steps.stride.wrapping_mul(strides.cast::<I>()));
            steps.ending = Ending::At { last, strides };
        }
        steps
    }

    /// Whether another value follows `value`.
    pub(super) fn goes_on_after(self, value: Exp<I>) -> Exp<bool> {
        match self.ending {
            Ending::Before(end) => value.wrapping_add(I::ONE).lt(end),
            Ending::At { last, .. } => value.ne(last),
            Ending::Never => lift(true),
        }
    }
}
