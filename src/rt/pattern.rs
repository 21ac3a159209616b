//! Provides the steps from which the macros build a pattern match. Method lookup decides whether a
//! path names a variant, a struct or a constant, as in `dispatch`.

use std::mem::discriminant;

use accel_core::lang::scalar::lift;
use accel_core::lang::{Enum, Exp, Lift, Prim};
use accel_ir::Binary;
use accel_trace::Handle;

use super::Probe;
use super::value::{Value, assemble, blank, flatten};

/// Whether all tests hold.
pub fn all<const N: usize>(tests: [Exp<bool>; N]) -> Exp<bool> {
    tests.into_iter().reduce(|a, b| a & b).unwrap_or_else(|| lift(true))
}

/// Whether any test holds.
pub fn any<const N: usize>(tests: [Exp<bool>; N]) -> Exp<bool> {
    tests.into_iter().reduce(|a, b| a | b).unwrap_or_else(|| lift(false))
}

impl<E: Enum> Probe<Exp<E>> {
    /// Whether the value is the variant that `fields` accepts, and the fields of that variant.
    pub fn open<V: Value>(self, fields: impl Fn(E::Cases) -> Option<V>) -> (Exp<bool>, V) {
        let handles = flatten(self.0);
        let (tag, parts) = (handles[0], &handles[1..]);
        let attempt = |variant| {
            let fields = fields(E::__case(variant, &mut parts.iter()))?;
            Some((assemble(&[tag.binary(Binary::Eq, Handle::Const(tag.ty(), variant))]), fields))
        };
        (0..E::__VARIANTS).find_map(attempt).unwrap_or_else(blank)
    }

    /// Whether the value is a variant that has no fields.
    pub fn is(self, variant: E::Cases) -> Exp<bool> {
        self.open(|case| (discriminant(&case) == discriminant(&variant)).then_some(())).0
    }

    /// Has rustc check a `match` on the variants.
    pub fn check_cases(self, _: impl FnOnce(E::Cases)) {}
}

impl<X: Lift> Probe<X> {
    /// Has rustc check a `match` on the element type.
    pub fn check_elements(self, _: impl FnOnce(X::Elt)) {}
}

/// Matches a pattern with fields against a value that is not an enum.
pub trait MatchStruct<X> {
    /// Returns `true`, since a struct always matches, and the fields.
    fn open<V: Value>(self, fields: impl Fn(X) -> Option<V>) -> (Exp<bool>, V);
    /// Has rustc check a `match` on the value.
    fn check_cases(self, check: impl FnOnce(X));
}

impl<X> MatchStruct<X> for Probe<X> {
    fn open<V: Value>(self, fields: impl Fn(X) -> Option<V>) -> (Exp<bool>, V) {
        fields(self.0).map_or_else(blank, |fields| (lift(true), fields))
    }
    fn check_cases(self, _: impl FnOnce(X)) {}
}

/// Matches a path, which must name a constant, against a primitive.
pub trait MatchConstant<T> {
    /// Whether the value equals a constant.
    fn is(self, constant: T) -> Exp<bool>;
}

impl<T: Prim> MatchConstant<T> for Probe<Exp<T>> {
    fn is(self, constant: T) -> Exp<bool> {
        self.0.eq(constant)
    }
}
