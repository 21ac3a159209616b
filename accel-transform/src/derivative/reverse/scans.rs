//! This module reverses scans.
//!
//! The adjoint of a prefix is its own plus that of the next prefix times the operator's Jacobian. That is a
//! linear recurrence, which a scan of affine maps solves from the other end. Only the entries of the
//! Jacobian that can matter are kept, so the reverse of a running sum is a running sum.

use accel_ir::build::{Column, function, read};
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::{ArrayOp, Binary, Scan, Type, Value};

use super::elements::seeded;
use super::{Adjoints, Reverse};
use crate::derivative::algebra::{
    add, basis, choose, components, compose, dimension, dot, int, nonzero, or_zero, when,
};
use crate::derivative::emit::{groups, scan};
use crate::derivative::equivalents::{one_axis, scan_by_doubling};
use crate::derivative::forward::Tangents;
use crate::derivative::operators::{Class, Operator, can_combine};

/// The most real components for which a Jacobian is written out, and the most entries that it may keep.
const MAX_COMPONENTS: usize = 64;
const MAX_ENTRIES: usize = 96;

/// Entry `[i][j]` is the slope of component `j` of the result by component `i` of the first operand.
type Matrix<X> = Vec<Vec<X>>;

fn jacobian(out: &mut Builder, operator: &Operator<'_>, both: &[Value]) -> Matrix<Option<Value>> {
    let (types, mut seeds) = (operator.slope_types(), Vec::new());
    for (field, &ty) in types.iter().enumerate() {
        for k in 0..dimension(ty) {
            let mut seed = [(); 2].map(|()| vec![None; types.len()]);
            seed[0][field] = Some(basis(out, ty, k));
            seeds.push(seed);
        }
    }
    let rows = operator.apply(out, both, &seeds, &Tangents::default()).1;
    rows.into_iter().map(|row| all_components(out, &row, &types)).collect()
}

fn all_components(
    out: &mut Builder,
    derivatives: &[Option<Value>],
    types: &[Type],
) -> Vec<Option<Value>> {
    let mut all = Vec::new();
    for (&own, &ty) in derivatives.iter().zip(types) {
        let own = or_zero(out, own, ty);
        all.extend(components(out, own).into_iter().map(|part| nonzero(out, part)));
    }
    all
}

/// The shape of the affine maps that are scanned.
struct Pattern {
    ty: Type,
    /// The components whose adjoints may not be zero.
    live: Vec<usize>,
    /// The entries that are stored. Any other is 1 if it is among `units`, and otherwise 0.
    entries: Vec<[usize; 2]>,
    units: Vec<usize>,
}

impl Pattern {
    /// `seeded` says which of the active fields have adjoints.
    fn of(operator: &Operator<'_>, seeded: &[bool]) -> Option<Pattern> {
        let types = operator.slope_types();
        let seeded = Vec::from_iter(
            types.iter().zip(seeded).flat_map(|(&ty, &own)| vec![own; dimension(ty)]),
        );
        let (count, (mut out, both)) = (seeded.len(), Builder::new(&operator.types().repeat(2)));
        let slopes = (count <= MAX_COMPONENTS).then(|| jacobian(&mut out, operator, &both))?;
        let mut reaches: Matrix<bool> =
            slopes.iter().map(|row| row.iter().map(Option::is_some).collect()).collect();
        for via in 0..count {
            for (i, j) in (0..count).flat_map(|i| (0..count).map(move |j| (i, j))) {
                reaches[i][j] |= reaches[i][via] && reaches[via][j];
            }
        }
        let live = Vec::from_iter(
            (0..count).filter(|&i| seeded[i] || (0..count).any(|j| seeded[j] && reaches[i][j])),
        );
        let is_one = |own: Value| out.as_const(own) == Some(out.values()[own].ty.round(1.0));
        let is_unit = |&i: &usize| {
            slopes[i][i].is_some_and(is_one)
                && (0..count).all(|j| j == i || !reaches[i][j] || !reaches[j][i])
        };
        let units = Vec::from_iter(live.iter().copied().filter(is_unit));
        let pairs = live.iter().flat_map(|&i| live.iter().map(move |&j| [i, j]));
        let entries = Vec::from_iter(
            pairs.filter(|&[i, j]| reaches[i][j] && !(i == j && units.contains(&i))),
        );
        let ty = if types.iter().any(|&ty| matches!(ty, Type::F64 | Type::C64)) {
            Type::F64
        } else {
            Type::F32
        };
        let pattern = Pattern { ty, live, entries, units };
        (pattern.entries.len() <= MAX_ENTRIES && can_combine(&pattern.types())).then_some(pattern)
    }

    /// The fields of a map: its stored entries, and then its offset.
    fn types(&self) -> Vec<Type> {
        vec![self.ty; self.entries.len() + self.live.len()]
    }

    /// Row `i` of a map's matrix times a vector, of which `vector` gives each component.
    fn row_times(
        &self,
        out: &mut Builder,
        map: &[Value],
        i: usize,
        vector: impl Fn(&mut Builder, usize) -> Option<Value>,
    ) -> Option<Value> {
        let row = self.entries.iter().zip(map).filter(|(entry, _)| entry[0] == i);
        let pairs =
            Vec::from_iter(row.filter_map(|(entry, &own)| Some((own, vector(out, entry[1])?))));
        let (sum, own) =
            (dot(out, self.ty, pairs), self.units.contains(&i).then(|| vector(out, i)).flatten());
        add(out, sum, own)
    }

    /// The map that applies `first` and then `second`.
    fn compose(&self, out: &mut Builder, first: &[Value], second: &[Value]) -> Vec<Value> {
        let entry = |out: &mut Builder, own: [usize; 2]| match self
            .entries
            .iter()
            .position(|&entry| entry == own)
        {
            None if own[0] == own[1] && self.units.contains(&own[0]) => {
                Some(out.constant(self.ty, self.ty.round(1.0)))
            }
            at => at.map(|at| first[at]),
        };
        let mut fields = Vec::from_iter(
            self.entries
                .iter()
                .map(|&[i, j]| self.row_times(out, second, i, |out, via| entry(out, [via, j]))),
        );
        let offset = |map: &[Value], i: usize| {
            self.live.iter().position(|&own| own == i).map(|at| map[self.entries.len() + at])
        };
        for &i in &self.live {
            let moved = self.row_times(out, second, i, |_, j| offset(first, j));
            fields.push(add(out, moved, offset(second, i)));
        }
        fields.into_iter().map(|own| or_zero(out, own, self.ty)).collect()
    }
}

impl Reverse<'_, '_> {
    pub fn scan(&mut self, op: &ArrayOp, own: &Scan, adjoints: &Adjoints) {
        if op.space.len() != own.kept + 1 {
            return self.like(adjoints, |out| one_axis(out, op));
        }
        let [fields, inclusive, exclusive] = groups(&op.results);
        let (operator, seeds) =
            (Operator { code: &own.operator, fields: self.positions(fields) }, groups(adjoints));
        let has_seed = Vec::from_iter(
            operator.fields.iter().map(|&k| seeds.iter().any(|group| group[k].is_some())),
        );
        let Some(pattern) = Pattern::of(&operator, &has_seed) else {
            return self.like(adjoints, |out| scan_by_doubling(out, op, own));
        };
        // If the program uses only the inclusive prefixes, they also serve as the exclusive ones.
        let [uses_inclusive, uses_exclusive] = [1, 2].map(|k| seeds[k].iter().any(Option::is_some));
        let is_shifted = uses_inclusive && !uses_exclusive;
        let stored = if is_shifted { inclusive } else { exclusive };
        let stored = Vec::from_iter(stored.iter().map(|&own| self.constant_copy(own)));
        // The exclusive prefix of any point but the first.
        let prefix_of = |out: &mut Builder, index: &[Value]| {
            let mut at = index.to_vec();
            if is_shifted {
                at[own.kept] = out.offset(at[own.kept], if own.reversed { 1 } else { -1 });
            }
            read(out, &stored, &at)
        };
        let types = operator.slope_types();
        let is_at = |out: &mut Builder, index: &[Value], is_start: bool| {
            let length = out.size(op.space[own.kept]);
            let end = if is_start == own.reversed { out.offset(length, -1) } else { int(out, 0) };
            out.binary(Binary::Eq, index[own.kept], end)
        };
        // The components of the adjoints of a point's inclusive prefix, or of its exclusive one.
        let given = |out: &mut Builder, index: &[Value], is_inclusive: bool| {
            let field = |&k: &usize| {
                let at_point =
                    seeds[2 - usize::from(is_inclusive)][k].map(|own| own.at(out, index));
                let total = seeds[0][k].filter(|_| is_inclusive).map(|total: Column| {
                    let is_last = is_at(out, index, false);
                    when(out, is_last, &[total.ty], |out| vec![total.at(out, &index[..own.kept])])
                        [0]
                });
                add(out, at_point, total)
            };
            let fields = Vec::from_iter(operator.fields.iter().map(field));
            Vec::from_iter(
                all_components(out, &fields, &types)
                    .into_iter()
                    .map(|own| Some(out.cast(own?, pattern.ty))),
            )
        };

        // The map of a point takes the adjoint of the next exclusive prefix to that of its own.
        let is_sum = pattern.entries.is_empty() && pattern.units == pattern.live && !uses_exclusive;
        let compose_maps = function(&pattern.types().repeat(2), |out, both| {
            let (first, second) = both.split_at(both.len() / 2);
            pattern.compose(out, first, second)
        });
        let maps =
            self.out.op(scan(own.kept, compose_maps, !own.reversed), &op.space, |out, index| {
                let [inclusive, exclusive] = [true, false].map(|which| given(out, index, which));
                let is_first =
                    if is_sum { out.constant(Type::Bool, 0) } else { is_at(out, index, true) };
                choose(out, is_first, |out, which| {
                    if which == 0 {
                        return out.zeros(&pattern.types());
                    }
                    let both = [prefix_of(out, index), inline(out, &mut Plain, &op.element, index)]
                        .concat();
                    let slopes = jacobian(out, &operator, &both);
                    let mut map = Vec::from_iter(
                        pattern
                            .entries
                            .iter()
                            .map(|&[i, j]| compose(out, pattern.ty, &[slopes[i][j]])),
                    );
                    for &i in &pattern.live {
                        let moved = pattern.row_times(out, &map, i, |_, j| inclusive[j]);
                        let offset = add(out, moved, exclusive[i]);
                        map.push(or_zero(out, offset, pattern.ty));
                    }
                    map
                })
            });

        let is_additive = operator.class(&self.active) == Class::Additive;
        self.elements(&op.space, |out, index| {
            let later =
                read(out, &groups(&maps)[2 - usize::from(is_sum)][pattern.entries.len()..], index);
            let mut total = given(out, index, true);
            pattern
                .live
                .iter()
                .zip(later)
                .for_each(|(&i, own)| total[i] = add(out, total[i].filter(|_| !is_sum), Some(own)));
            let (mut rest, mut positions, mut adjoints) = (&total[..], Vec::new(), Vec::new());
            for (&k, &ty) in operator.fields.iter().zip(&types) {
                let parts;
                (parts, rest) = rest.split_at(dimension(ty));
                if parts.iter().any(Option::is_some) {
                    positions.push(k);
                    adjoints.push(compose(out, ty, parts));
                }
            }
            let (element, is_first) =
                (inline(out, &mut Plain, &op.element, index), is_at(out, index, true));
            if is_additive {
                return seeded(&element, &positions, adjoints);
            }
            let prefix = out.if_else(is_first, |out, which| match which {
                0 => element.clone(),
                _ => {
                    let both = [prefix_of(out, index), element.clone()].concat();
                    inline(out, &mut Plain, &own.operator, &both)
                }
            });
            seeded(&prefix, &positions, adjoints)
        });
    }
}
