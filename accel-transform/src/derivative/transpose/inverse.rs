//! This module solves the index of a read for the points that read a given element.

use accel_ir::build::divide;
use accel_ir::builder::Builder;
use accel_ir::poly::Poly;
use accel_ir::{Binary, Op, SizeId, Type, Unary, Value, eval};

use super::index::{Coordinate, Indices, Linear};
use crate::derivative::algebra::{int, unary};
use crate::derivative::facts::Facts;

/// A boundary rule is solved point by point up to this offset, and for up to this many points.
const MAX_OFFSET: i64 = 4;
const MAX_POINTS: usize = 9;

/// What one coordinate tells.
#[derive(Clone, PartialEq)]
enum Step {
    /// Its digits are these axes, from the highest down. The flag says that they cover the extent exactly.
    Digits(Vec<usize>, bool),
    /// It is this axis, rotated.
    Rotation(usize),
    /// It is this axis plus an offset, except near an edge. The points that then lie beyond the edge are
    /// at these distances from what they read.
    Edge { axis: usize, offset: i64, distances: Vec<i64> },
    /// Its axes are known, so it only has to agree.
    Test,
}

/// A read's index, with the shapes that it maps between.
#[derive(Clone, Copy)]
pub(super) struct Map<'a> {
    pub coordinates: &'a [Coordinate],
    pub space: &'a [SizeId],
    pub shape: &'a [SizeId],
    /// A shape with as many elements as `shape`, of which more may be known.
    pub counted: &'a [SizeId],
}

#[derive(Clone, PartialEq)]
pub(super) struct Inverse {
    /// The coordinates that depend on some axis, in the order in which they are solved.
    steps: Vec<(usize, Step)>,
    /// The axes that the index does not determine, and which must be summed.
    pub free: Vec<usize>,
}

/// A point of the space, and the tests under which it exists and reads the element.
#[derive(Clone)]
pub(super) struct Preimage {
    pub index: Vec<Option<Value>>,
    pub tests: Vec<Value>,
}

impl Map<'_> {
    /// The inverse, if one can be found. Where a coordinate adds several axes that overlap, it solves
    /// for the first of them, or else the last.
    pub fn inverse(&self, facts: &Facts, solves_last: bool) -> Option<Inverse> {
        let count =
            |own: &Coordinate| own.linear().map_or(usize::MAX, |linear| linear.axes().count());
        let mut order = Vec::from_iter(
            (0..self.coordinates.len()).filter(|&k| count(&self.coordinates[k]) > 0),
        );
        order.sort_by_key(|&k| count(&self.coordinates[k]));
        let (mut is_known, mut inverse, mut points) =
            (vec![false; self.space.len()], Inverse { steps: Vec::new(), free: Vec::new() }, 1);
        for k in order {
            let axes = self.coordinates[k].linear().into_iter().flat_map(Linear::axes);
            let mut unknown = Vec::from_iter(axes.filter(|&axis| !is_known[axis]));
            unknown.iter().for_each(|&axis| is_known[axis] = true);
            let step = match &self.coordinates[k] {
                Coordinate::Bounded(rule, linear) if !unknown.is_empty() => {
                    self.boundary(facts, k, *rule, linear)?
                }
                Coordinate::Linear(linear) if !unknown.is_empty() => {
                    self.digits(facts, k, linear, &unknown).or_else(|| {
                        let solvable =
                            |&axis: &usize| self.digits(facts, k, linear, &[axis]).is_some();
                        let at = if solves_last {
                            unknown.iter().rposition(solvable)
                        } else {
                            unknown.iter().position(solvable)
                        };
                        let solved = unknown.remove(at?);
                        inverse.free.extend(unknown);
                        Some(Step::Digits(vec![solved], false))
                    })?
                }
                _ => Step::Test,
            };
            if let Step::Edge { distances, .. } = &step {
                points *= 1 + distances.len();
            }
            inverse.steps.push((k, step));
        }
        let is_opaque = self.coordinates.iter().any(|own| own.linear().is_none());
        let is_solved = !is_known.contains(&false)
            && points <= MAX_POINTS
            && (!is_opaque || inverse.free.is_empty());
        is_solved.then_some(inverse)
    }

    fn boundary(&self, facts: &Facts, k: usize, rule: Binary, linear: &Linear) -> Option<Step> {
        let axis = linear
            .shifted_axis()
            .filter(|&axis| facts.are_equal(self.space[axis], self.shape[k]))?;
        if rule == Binary::Wrap {
            return Some(Step::Rotation(axis));
        }
        let offset =
            linear.rest.as_constant().filter(|own| own.unsigned_abs() <= MAX_OFFSET as u64)?;
        let mut distances = Vec::new();
        // Beyond these extents, the two edges no longer meet.
        for (extent, at) in
            (1..=2 * MAX_OFFSET + 2).flat_map(|extent| (0..extent).map(move |at| (extent, at)))
        {
            let args = [at + offset, extent].map(|own| (own as u64).into());
            let read = eval::apply(Op::Binary(rule), Type::I64, Type::I64, &args)? as i64;
            distances.extend((!(0..extent).contains(&(at + offset))).then_some(at - read));
        }
        distances.sort_unstable();
        distances.dedup();
        Some(Step::Edge { axis, offset, distances })
    }

    /// The step for a coordinate in which the slope of each of `axes` spans those before it.
    fn digits(&self, facts: &Facts, k: usize, linear: &Linear, axes: &[usize]) -> Option<Step> {
        let slope = |axis: usize| &linear.slopes[axis];
        let is_divisor = |axis: usize| {
            facts.is_positive(slope(axis))
                || axes.len() == 1 && slope(axis).as_constant().is_some_and(|own| own != i64::MIN)
        };
        let from = |lowest: usize| {
            let mut order = vec![lowest];
            while order.len() < axes.len() {
                let span = slope(order[0]).times(&facts.form(self.space[order[0]]))?;
                order.insert(
                    0,
                    *axes.iter().find(|&&axis| *slope(axis) == span && !order.contains(&axis))?,
                );
            }
            Some(order)
        };
        let order = axes.iter().copied().filter(|&axis| is_divisor(axis)).find_map(from)?;
        let (extents, last) = (
            Vec::from_iter(order.iter().map(|&axis| self.space[axis])),
            facts.form(self.shape[k]).minus(&1.into()),
        );
        let starts_at_an_end = match slope(order[order.len() - 1]).as_constant() {
            Some(1) => linear.rest == Poly::default(),
            Some(-1) => Some(&linear.rest) == last.as_ref(),
            _ => false,
        };
        let target = if self.shape.len() == 1 { self.counted } else { &self.shape[k..=k] };
        let fills = facts.is_reshape(target, &extents) || facts.is_reshape(&extents, target);
        Some(Step::Digits(order, starts_at_an_end && linear.axes().count() == axes.len() && fills))
    }
}

impl Inverse {
    /// Whether no two points read the same element.
    pub fn is_injective(&self) -> bool {
        self.free.is_empty()
            && !self.steps.iter().any(|(_, step)| matches!(step, Step::Edge { .. }))
    }

    /// Whether the reads touch all the elements, or all but a fixed number of slices.
    pub fn is_dense(&self, map: Map<'_>, facts: &Facts) -> bool {
        let is_dense = |(k, step): &(usize, Step)| match step {
            Step::Digits(axes, false) => {
                let [whole, part] = [map.shape[*k], map.space[axes[0]]].map(|own| facts.form(own));
                axes.len() == 1
                    && whole.as_constant().is_none()
                    && whole.minus(&part).is_some_and(|own| own.as_constant().is_some())
            }
            step => *step != Step::Test,
        };
        self.steps.len() == map.shape.len() && self.steps.iter().all(is_dense)
    }

    /// Whether every point is the preimage of some element, whatever it reads.
    pub fn reaches_all(&self, map: Map<'_>) -> bool {
        let reaches = |(k, step): &(usize, Step)| match step {
            Step::Digits(_, is_exact) => *is_exact,
            Step::Test => map.coordinates[*k].linear().is_none(),
            _ => true,
        };
        self.steps.len() == map.shape.len() && self.steps.iter().all(reaches)
    }

    /// The points that may read the element at `target`, given the `free` axes. It leaves the opaque
    /// coordinates untested, and those that depend on no axis.
    pub fn preimages(
        &self,
        out: &mut Builder,
        (map, indices): (Map<'_>, &Indices<'_>),
        target: &[Value],
        free: &[Value],
    ) -> Vec<Preimage> {
        let mut first = Preimage { index: vec![None; map.space.len()], tests: Vec::new() };
        self.free.iter().zip(free).for_each(|(&axis, &at)| first.index[axis] = Some(at));
        let mut all = vec![first];
        for (k, step) in &self.steps {
            let (coordinate, at, extent) =
                (&map.coordinates[*k], target[*k], out.size(map.shape[*k]));
            let Some(linear) = coordinate.linear() else { continue };
            for mut own in std::mem::take(&mut all) {
                let known = indices.apply(out, linear, &own.index);
                let left = out.binary(Binary::Sub, at, known);
                match (step, coordinate) {
                    (Step::Digits(axes, is_exact), _) => {
                        own.solve(out, (map, indices, linear), axes, *is_exact, left)
                    }
                    (&Step::Rotation(axis), _) => {
                        // The difference from a large offset could overflow.
                        let is_small = |own: u64| i32::try_from(own as i64).is_ok();
                        let left = match out.as_const(known).is_some_and(is_small) {
                            true => left,
                            false => {
                                let turn = out.binary(Binary::Wrap, known, extent);
                                out.binary(Binary::Sub, at, turn)
                            }
                        };
                        own.index[axis] = Some(out.binary(Binary::Wrap, left, extent))
                    }
                    (Step::Edge { axis, offset, distances }, &Coordinate::Bounded(rule, _)) => {
                        for &distance in distances {
                            all.push(own.clone().beyond_edge(
                                out,
                                (*axis, rule),
                                [*offset, distance],
                                [at, extent],
                            ));
                        }
                        own.index[*axis] = Some(left);
                        own.tests.push(out.binary(Binary::InBounds, left, extent));
                    }
                    (_, &Coordinate::Bounded(rule, _)) => {
                        let read = out.binary(rule, known, extent);
                        own.tests.push(out.binary(Binary::Eq, at, read));
                    }
                    _ => own.tests.push(out.binary(Binary::Eq, at, known)),
                }
                all.push(own);
            }
        }
        all
    }
}

impl Preimage {
    /// Finds the `axes` whose terms add up to `left`.
    fn solve(
        &mut self,
        out: &mut Builder,
        (map, indices, linear): (Map<'_>, &Indices<'_>, &Linear),
        axes: &[usize],
        is_exact: bool,
        mut left: Value,
    ) {
        let (zero, one) = (int(out, 0), int(out, 1));
        for &axis in axes {
            let (slope, digit);
            (slope, left) = match linear.slopes[axis].as_constant() {
                Some(own @ ..0) => (int(out, -own), unary(out, Unary::Neg, left)),
                _ => (indices.evaluate(out, &linear.slopes[axis]), left),
            };
            // A slope is 0 only if the space is empty. A negative dividend gives no digit in bounds.
            let divisor = if is_exact { slope } else { out.binary(Binary::Max, slope, one) };
            [digit, left] = if slope == one { [left, zero] } else { divide(out, left, divisor) };
            self.index[axis] = Some(digit);
            if !is_exact {
                let extent = out.size(map.space[axis]);
                self.tests.push(out.binary(Binary::InBounds, digit, extent));
            }
        }
        self.tests.push(out.binary(Binary::Eq, left, zero));
    }

    /// The point at `distance` from `at`, if its `offset` leads beyond an edge and the rule back to `at`.
    fn beyond_edge(
        mut self,
        out: &mut Builder,
        (axis, rule): (usize, Binary),
        [offset, distance]: [i64; 2],
        [at, extent]: [Value; 2],
    ) -> Self {
        // The first test is against a fixed distance from an end, which the interior of a stencil drops.
        let (own, reach) =
            (out.offset(at, distance), if rule == Binary::Clamp { 1 } else { offset.abs() + 1 });
        let [low, high] =
            if offset < 0 { [at, int(out, reach - 1)] } else { [out.offset(extent, -reach), at] };
        self.tests.push(out.binary(Binary::Le, low, high));
        if distance != 0 {
            self.tests.push(out.binary(Binary::InBounds, own, extent));
        }
        if rule != Binary::Clamp {
            let moved = out.offset(own, offset);
            let (is_inside, read) =
                (out.binary(Binary::InBounds, moved, extent), out.binary(rule, moved, extent));
            self.tests
                .extend([unary(out, Unary::Not, is_inside), out.binary(Binary::Eq, read, at)]);
        }
        self.index[axis] = Some(own);
        self
    }
}
