//! This module proves that indices are in bounds. It bounds the polynomial of an index over the
//! ranges of the axes, and gives up unless the polynomial is linear in each.

use accel_ir::poly::{Atom, Poly, SizeForms};
use accel_ir::{SizeId, Value};

use super::Extents;

/// Whether `0 <= index < extent` wherever each axis is within its own extent.
pub fn is_in_bounds(
    index: &Poly,
    extent: &Poly,
    axes: &[(Value, SizeId)],
    extents: &Extents,
) -> bool {
    let room = extent.minus(index).and_then(|room| room.minus(&1.into()));
    [Some(index.clone()), room].into_iter().all(|form| {
        form.and_then(|form| minimum(form, axes, extents))
            .is_some_and(|least| is_never_negative(&least, extents))
    })
}

/// The least value of `form`, if it is monotonic along each axis.
fn minimum(mut form: Poly, axes: &[(Value, SizeId)], extents: &Extents) -> Option<Poly> {
    for &(axis, extent) in axes {
        let (slope, at_first) = form.split(Atom::Value(axis))?;
        form = if is_never_negative(&slope, extents) {
            at_first
        } else if is_never_negative(&Poly::default().minus(&slope)?, extents) {
            let last = extents.form(extent).minus(&1.into())?;
            at_first.plus(&slope.times(&last)?)?
        } else {
            return None;
        };
    }
    Some(form)
}

fn is_never_negative(form: &Poly, extents: &Extents) -> bool {
    let atom_is =
        |atom: &Atom| matches!(atom, Atom::Size(size) if extents.is_never_negative(*size));
    form.terms().iter().all(|term| term.coefficient > 0 && term.factors.iter().all(atom_is))
}
