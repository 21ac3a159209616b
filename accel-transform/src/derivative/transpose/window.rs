//! This module transposes reads under a boundary rule that reach too far to be solved point by point.
//!
//! They read a *window*, which extends beyond the edges and needs no rule. The adjoint of the window is
//! found as any other, and its margins are then folded back over the edges, one axis after another.

use std::rc::Rc;

use accel_ir::build::{BlockBuilder, Column};
use accel_ir::builder::Builder;
use accel_ir::poly::{Atom, Poly};
use accel_ir::{ArrayId, Binary, Shape, SizeId, SizeOp, Value};
use rustc_hash::FxHashMap;

use super::index::{Coordinate, Linear, on_host};
use super::{Access, Transposer, in_order};
use crate::derivative::adjoint::{Adjoint, Part, Update, totals};
use crate::derivative::algebra::{int, when};
use crate::derivative::emit::{Emit, over};

/// Reads share a window only if their constant offsets round to the same multiple of this.
const NEIGHBOURHOOD: i64 = 256;

/// Whether an index has a boundary rule, and the host can find how far it reaches.
pub(super) fn suits(coordinates: &[Coordinate]) -> bool {
    let is_known = |own: &Coordinate| match own {
        Coordinate::Bounded(_, Linear { slopes, rest }) => {
            slopes.iter().all(|own| {
                own.as_constant().is_some_and(|own| own.unsigned_abs() <= NEIGHBOURHOOD as u64)
            }) && rest.atoms().all(|atom| matches!(atom, Atom::Size(_)))
                && i32::try_from(constant(rest)).is_ok()
        }
        own => own.linear().is_some(),
    };
    coordinates.iter().all(is_known)
        && coordinates.iter().any(|own| matches!(own, Coordinate::Bounded(..)))
}

fn constant(form: &Poly) -> i64 {
    form.terms().first().filter(|term| term.factors.is_empty()).map_or(0, |term| term.coefficient)
}

/// Where a window lies along one axis.
#[derive(Clone, Copy)]
struct Range {
    axis: usize,
    rule: Binary,
    start: SizeId,
    length: SizeId,
}

impl Transposer<'_> {
    pub(super) fn through_windows(
        &self,
        out: &mut BlockBuilder<'_>,
        accesses: Vec<(Vec<Coordinate>, Access)>,
    ) -> Vec<(ArrayId, Part)> {
        let (mut groups, mut known) = (Vec::<Vec<_>>::new(), FxHashMap::default());
        for (coordinates, access) in accesses {
            let key = |own: &Coordinate| {
                let Coordinate::Bounded(rule, Linear { slopes, rest }) = own else { return None };
                let near = (constant(rest) + NEIGHBOURHOOD / 2).div_euclid(NEIGHBOURHOOD);
                Some((*rule, slopes.clone(), rest.minus(&constant(rest).into()), near))
            };
            let at = *known
                .entry((access.targets.clone(), Vec::from_iter(coordinates.iter().map(key))))
                .or_insert(groups.len());
            groups.resize_with(groups.len().max(at + 1), Vec::new);
            groups[at].push((coordinates, access));
        }
        groups.into_iter().flat_map(|group| self.through_window(out, group)).collect()
    }

    fn through_window(
        &self,
        out: &mut BlockBuilder<'_>,
        mut group: Vec<(Vec<Coordinate>, Access)>,
    ) -> Vec<(ArrayId, Part)> {
        let Access { targets, source, .. } = group[0].1.clone();
        let (whole, mut ranges) = (out.shape(targets[0]), Vec::new());
        let mut shape = whole.clone();
        for (axis, own) in group[0].0.clone().into_iter().enumerate() {
            let Coordinate::Bounded(rule, linear) = own else { continue };
            let offsets = Vec::from_iter(
                group.iter().filter_map(|(own, _)| Some(constant(&own[axis].linear()?.rest))),
            );
            let (low, high) = offsets
                .iter()
                .fold((i64::MAX, i64::MIN), |(low, high), &own| (low.min(own), high.max(own)));
            let (mut length, mut back) = (out.constant(high - low + 1), out.constant(0));
            for (slope, &extent) in
                linear.slopes.iter().filter_map(Poly::as_constant).zip(&source.space)
            {
                let steps = out.size_by(extent, SizeOp::Sub, 1);
                let reach = out.size_by(steps, SizeOp::Mul, slope.abs());
                length = out.size(length, SizeOp::Add, reach);
                back = if slope < 0 { out.size(back, SizeOp::Add, reach) } else { back };
            }
            let first = on_host(out, &linear.rest);
            let first = out.size_by(first, SizeOp::Add, low - offsets[0]);
            shape[axis] = out.size_by(length, SizeOp::Max, 0);
            ranges.push(Range {
                axis,
                rule,
                start: out.size(first, SizeOp::Sub, back),
                length: shape[axis],
            });
            let back = if linear.slopes.iter().any(|own| own.as_constant() < Some(0)) {
                Atom::Size(back).into()
            } else {
                Poly::default()
            };
            for ((coordinates, _), offset) in group.iter_mut().zip(offsets) {
                let rest = back.plus(&(offset - low).into()).unwrap_or_default();
                coordinates[axis] =
                    Coordinate::Linear(Linear { slopes: linear.slopes.clone(), rest });
            }
        }
        let mut adjoints = Vec::from_iter(targets.iter().map(|_| Adjoint::default()));
        for (coordinates, access) in &group {
            let parts = self.regular(out, coordinates, [&shape, &shape], access);
            let parts = parts.unwrap_or_else(|| self.scattered(out, coordinates, &shape, access));
            adjoints.iter_mut().zip(parts).for_each(|(adjoint, part)| adjoint.parts.push(part));
        }
        for range in ranges {
            let typed = adjoints
                .into_iter()
                .zip(&source.adjoints)
                .map(|(own, like)| (own, shape.clone(), like.ty));
            let windows = Vec::from_iter(totals(out, typed.collect()).into_iter().flatten());
            shape[range.axis] = whole[range.axis];
            adjoints = folded_back(out, &windows, &shape, range);
        }
        let parts = |(target, own): (ArrayId, Adjoint)| {
            own.parts.into_iter().map(move |part| (target, part))
        };
        targets.into_iter().zip(adjoints).flat_map(parts).collect()
    }
}

/// The adjoints of columns of `shape`, from those of their windows along one axis.
fn folded_back(
    out: &mut BlockBuilder<'_>,
    windows: &[Column],
    shape: &Shape,
    Range { axis, rule, start, length }: Range,
) -> Vec<Adjoint> {
    let clamped = |out: &mut BlockBuilder<'_>, size: SizeId| {
        let size = out.size_by(size, SizeOp::Max, 0);
        out.size(size, SizeOp::Min, length)
    };
    let zero = out.constant(0);
    let [first, end] = [zero, shape[axis]].map(|edge| {
        let within = out.size(edge, SizeOp::Sub, start);
        clamped(out, within)
    });
    let (inside, mut space) = (out.size(end, SizeOp::Sub, first), shape.clone());
    space[axis] = out.size(length, SizeOp::Sub, inside);
    let in_window = |out: &mut Builder, index: &[Value]| {
        let ([first, inside], mut index) =
            ([first, inside].map(|own| out.size(own)), index.to_vec());
        let (is_before, after) = (
            out.binary(Binary::Lt, index[axis], first),
            out.binary(Binary::Add, index[axis], inside),
        );
        index[axis] = out.select(is_before, index[axis], after);
        index
    };
    let place = Rc::new(over(shape.len(), |out, index| {
        let (mut index, [start, extent], zero) =
            (in_window(out, index), [start, shape[axis]].map(|own| out.size(own)), int(out, 0));
        let beyond = out.binary(Binary::Add, index[axis], start);
        index[axis] = out.binary(rule, beyond, extent);
        [vec![out.binary(Binary::Lt, zero, extent)], index].concat()
    }));
    let margin = |window: &Column| {
        let value = over(shape.len(), |out, index| {
            let index = in_window(out, index);
            vec![window.at(out, &index)]
        });
        Update { space: space.clone(), place: place.clone(), value }
    };
    let margins = in_order(out, shape, &Vec::from_iter(windows.iter().map(margin)));
    let adjoint = |(window, margins): (&Column, Update)| {
        let middle = over(shape.len(), |out, index| {
            let ([start, length], mut index) =
                ([start, length].map(|own| out.size(own)), index.to_vec());
            index[axis] = out.binary(Binary::Sub, index[axis], start);
            let is_inside = out.binary(Binary::InBounds, index[axis], length);
            when(out, is_inside, &[window.ty], |out| vec![window.at(out, &index)])
        });
        Adjoint {
            base: None,
            parts: vec![Part::dense(middle), Part { gather: None, update: Some(margins) }],
        }
    };
    windows.iter().zip(margins).map(adjoint).collect()
}
