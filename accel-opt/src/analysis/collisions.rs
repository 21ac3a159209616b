//! This module finds the axes along which two points of a scatter may go to the same element.

use accel_ir::poly::{Atom, Forms};
use accel_ir::{ArrayOp, Def, Op, Scatter, Shape, Value};

/// An index with a steeper slope could wrap around to one that is in bounds.
const MAX_SLOPE: u64 = 1 << 16;

/// The extents of the axes along which points may collide. An axis is left out if some coordinate
/// of the target's index is a small multiple of that axis, offset only by what is the same at all points.
/// If no axis is left, each point has an element to itself.
pub fn colliding_axes(op: &ArrayOp, target: &Scatter) -> Shape {
    let (code, mut forms) = (&op.element, Forms::default());
    let target_index = code.body.yields[1..=target.shape.len()].iter();
    let target_index = Vec::from_iter(target_index.map(|&at| forms.of(&code.values, at)));
    let is_uniform = |atom| match atom {
        Atom::Size(_) => true,
        Atom::Value(value) => {
            matches!(&code.values[value], Def { op: Op::Read(_), args, .. } if args.is_empty())
        }
    };
    let is_followed = |axis: Value| {
        target_index.iter().filter_map(|at| at.split(Atom::Value(axis))).any(|(slope, rest)| {
            slope.as_constant().is_some_and(|slope| (1..=MAX_SLOPE).contains(&slope.unsigned_abs()))
                && rest.atoms().all(is_uniform)
        })
    };
    let axes = code.body.params.iter().zip(&op.space);
    axes.filter(|(axis, _)| !is_followed(**axis)).map(|(_, &extent)| extent).collect()
}
