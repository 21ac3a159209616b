//! Methods that can never be called. They exist so that rustc explains a likely mistake, where it
//! would say only that there is no such method, or that an array is not an iterator.

use std::ops::Index;

use accel_ir::error::Result;

use super::{Acc, Array, Dim, Elt, ExpOf, Float, HasAxis, Lift};

#[diagnostic::on_unimplemented(
    message = "`{Self}` is a computation, and has no elements until it is run",
    label = "read `run(this)?` instead",
    note = "scalar code reads one with `.at([i])`, or with `.the()` at rank 0"
)]
pub trait HasBeenRun {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` holds elements, and array operations are methods of `Acc`",
    label = "write `use_(&this)` to compute with it"
)]
pub trait IsComputation {}

#[diagnostic::on_unimplemented(
    message = "an `Acc` cannot be indexed by `{Self}` with brackets here",
    note = "write `xs.at([i])`, or `xs[[i]]` inside `exp!(..)` or `#[accel::function]`"
)]
pub trait InBrackets {}

/// The operators with an `f64` on the left are generic in this trait, so that rustc uses its message.
#[diagnostic::on_unimplemented(
    message = "a float constant cannot stand on the left of an operator whose right side holds `{Self}`",
    note = "for a generic float, write `lit(1.0) - x`, or `unit(lit(1.0)) - xs` for an array",
    note = "inside `exp!(..)` and `#[accel::function]`, `1.0 - x` works as it is",
    note = "for any other type, write a constant of that type"
)]
pub trait IsF64: Float {}

#[diagnostic::do_not_recommend]
impl IsF64 for f64 {}

#[doc(hidden)]
impl<T: Elt, D: Dim> Acc<T, D> {
    pub fn to_vec(&self) -> Result<Vec<T>>
    where
        Self: HasBeenRun,
    {
        unreachable!("nothing meets the bound")
    }

    pub fn item(&self) -> Result<T>
    where
        Self: HasBeenRun,
    {
        unreachable!("nothing meets the bound")
    }
}

#[doc(hidden)]
impl<T: Elt, D: Dim> Array<T, D> {
    pub fn map<R: Lift>(&self, _: impl FnOnce(ExpOf<T>) -> R) -> Acc<R::Elt, D>
    where
        Self: IsComputation,
    {
        unreachable!("nothing meets the bound")
    }

    pub fn sum(&self) -> Acc<T, D::Smaller>
    where
        Self: IsComputation,
        D: HasAxis,
    {
        unreachable!("nothing meets the bound")
    }
}

#[doc(hidden)]
impl<T: Elt, D, I: InBrackets> Index<I> for Acc<T, D> {
    type Output = ExpOf<T>;

    fn index(&self, _: I) -> &ExpOf<T> {
        unreachable!("nothing meets the bound")
    }
}
