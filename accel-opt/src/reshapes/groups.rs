//! This module matches the axes on the two sides of a reshape, and builds the reshape's index
//! function from that match.
//!
//! A *group* is a run of axes on each side that hold the same elements. An index is linearised and
//! split again only within its group, so an axis that the reshape keeps or splits costs no
//! division.

use std::ops::Range;

use accel_ir::builder::Builder;
use accel_ir::{ArrayId, Binary, Code, Def, Op, Signature, SizeId, Type, Value};

use super::sizes::SizeFacts;

/// Axes of the source and of the result that hold the same elements.
#[derive(Debug, Clone)]
pub(super) struct Group {
    pub from: Range<usize>,
    pub to: Range<usize>,
    /// Whether the two sides are equal in size even if the array is empty. Otherwise that follows
    /// only from cancelling the other groups, which is sound if none of them is zero.
    pub is_exact: bool,
}

/// Cuts two shapes with equally many elements into groups, in order. Groups are matched from both
/// ends for as long as their sizes are known to be equal, and all that remains is one group.
pub(super) fn groups(from: &[SizeId], to: &[SizeId], sizes: &SizeFacts<'_>) -> Vec<Group> {
    let mut rest = Group { from: 0..from.len(), to: 0..to.len(), is_exact: false };
    let (mut front, mut back) = (Vec::new(), Vec::new());
    let is_exact =
        |group: &Group| sizes.are_equal_products(&from[group.from.clone()], &to[group.to.clone()]);
    let lengths = |rest: &Group| {
        let targets = rest.to.len();
        (1..=rest.from.len()).flat_map(move |a| (1..=targets).map(move |b| (a, b)))
    };
    let first = |axes: &Range<usize>, len: usize| axes.start..axes.start + len;
    let last = |axes: &Range<usize>, len: usize| axes.end - len..axes.end;
    let find = |rest: &Group, end: &dyn Fn(&Range<usize>, usize) -> Range<usize>| {
        let group =
            |(a, b)| Group { from: end(&rest.from, a), to: end(&rest.to, b), is_exact: true };
        lengths(rest).map(group).find(is_exact)
    };
    while let Some(group) = find(&rest, &first) {
        (rest.from.start, rest.to.start) = (group.from.end, group.to.end);
        front.push(group);
    }
    while let Some(group) = find(&rest, &last) {
        (rest.from.end, rest.to.end) = (group.from.start, group.to.start);
        back.push(group);
    }
    front.extend((!rest.from.is_empty() || !rest.to.is_empty()).then_some(rest));
    front.extend(back.into_iter().rev());
    front
}

/// The element function that reads `sources`, all of one shape, in the shape `to`.
pub(super) fn reshaping(
    sources: &[ArrayId],
    to: &[SizeId],
    groups: &[Group],
    signature: &Signature,
) -> Code {
    let from = &signature.arrays[sources[0]].shape;
    let (mut out, axes) = Builder::new(&vec![Type::I64; to.len()]);
    let mut index = Vec::new();
    for group in groups {
        let (own, extents) = (group.to.clone(), &from[group.from.clone()]);
        match to[own.clone()] == *extents {
            true => index.extend(&axes[own]),
            false => {
                let position = linearise(&mut out, &axes[own.clone()], &to[own]);
                index.extend(delinearise(&mut out, position, extents));
            }
        }
    }
    let read = |&source| out.push(Def::new(signature.arrays[source].ty, Op::Read(source), &index));
    let yields = sources.iter().map(read).collect();
    out.finish(yields)
}

/// The position of `index` in `shape`, in row-major order.
pub(super) fn linearise(out: &mut Builder, index: &[Value], shape: &[SizeId]) -> Value {
    let Some((&first, rest)) = index.split_first() else { return out.constant(Type::I64, 0) };
    rest.iter().zip(&shape[1..]).fold(first, |outer, (&at, &extent)| {
        let extent = out.size(extent);
        let start = out.binary(Binary::Mul, outer, extent);
        out.binary(Binary::Add, start, at)
    })
}

/// The index at `position`, which lies within `shape`. Remainders are written as differences, which
/// cancel when an address linearises the index again.
fn delinearise(out: &mut Builder, mut position: Value, shape: &[SizeId]) -> Vec<Value> {
    let mut index = vec![position; shape.len()];
    for (axis, &extent) in shape.iter().enumerate().skip(1).rev() {
        let extent = out.size(extent);
        let [dividend, divisor] = [position, extent].map(|value| out.cast(value, Type::U64));
        let quotient = out.binary(Binary::Div, dividend, divisor);
        let quotient = out.cast(quotient, Type::I64);
        let whole = out.binary(Binary::Mul, quotient, extent);
        index[axis] = out.binary(Binary::Sub, position, whole);
        (position, index[0]) = (quotient, quotient);
    }
    index
}
