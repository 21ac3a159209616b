//! This module transposes reads: from the adjoint of a read at each point, it makes a part of the
//! adjoint of the column.
//!
//! An affine index is [inverted](inverse), so the reverse of a slice is a pad, that of a `replicate` a
//! fold, and that of a stencil a stencil. Any other index becomes a scatter. Only if that index depends
//! on data may its entries collide: otherwise they are first sorted and summed, so that the bits are
//! the same in every run.

mod index;
mod inverse;
mod rewrite;
mod window;

use std::rc::Rc;

use accel_ir::build::{BlockBuilder, Column, function, index_at, position, read};
use accel_ir::builder::{Builder, Plain, inline};
use accel_ir::{ArrayId, Binary, Code, Fold, Kind, Shape, SizeId, SizeOp, Type, Value};

use self::index::{Coordinate, Indices, Linear};
use self::inverse::{Inverse, Map};
pub(super) use self::rewrite::with_affine_reads;
use super::adjoint::{Part, Update};
use super::algebra::{add, all, choose, components, int, or_zero, real, type_of, when, zero};
use super::emit::{Emit, addition, over, sum, types};
use super::equivalents::Runs;
use super::facts::Facts;

/// The adjoints of some reads that share an index, at each point of a space.
#[derive(Clone)]
pub(super) struct Access {
    /// The index, among the values of the element function.
    pub index: Vec<Value>,
    /// The columns that are read, which have one shape.
    pub targets: Vec<ArrayId>,
    pub source: Source,
    /// Whether the reads stand under a check.
    pub may_fail: bool,
}

#[derive(Clone)]
pub(super) struct Source {
    pub space: Shape,
    /// The adjoints, which are zero where the reads do not happen.
    pub adjoints: Vec<Column>,
    /// Whether the reads happen.
    pub flag: Column,
    /// The coordinates of the index. Those that are affine may be missing.
    pub index: Vec<Option<Column>>,
}

/// Transposes the reads of one element function.
pub(super) struct Transposer<'a> {
    indices: Indices<'a>,
    facts: &'a Facts,
    /// Whether an adjoint that is zero may be left out. Its own derivative need not be zero.
    skips_zeros: bool,
}

impl<'a> Transposer<'a> {
    pub fn new(code: &'a Code, facts: &'a Facts, skips_zeros: bool) -> Self {
        Transposer { indices: Indices::of(code, facts), facts, skips_zeros }
    }

    /// Whether a coordinate can be computed again from the index of a point alone.
    pub fn is_affine(&mut self, coordinate: Value, extent: SizeId) -> bool {
        self.indices.coordinate(coordinate, extent).linear().is_some()
    }

    /// Appends what the parts need, and returns them.
    pub fn parts(
        &mut self,
        out: &mut BlockBuilder<'_>,
        accesses: Vec<Access>,
    ) -> Vec<(ArrayId, Part)> {
        let (mut found, mut wide) = (Vec::new(), Vec::new());
        for access in accesses {
            let shape = out.shape(access.targets[0]);
            let coordinates = Vec::from_iter(
                access
                    .index
                    .iter()
                    .zip(&shape)
                    .map(|(&at, &extent)| self.indices.coordinate(at, extent)),
            );
            let is_opaque = coordinates.iter().any(|own| own.linear().is_none());
            let position =
                is_opaque.then(|| self.indices.position(&access.index, &shape)).flatten();
            let parts = match position {
                Some(position) => self.reshaped(out, position, &shape, &access),
                None => self.regular(out, &coordinates, [&shape, &shape], &access),
            };
            let parts = match parts {
                Some(parts) => parts,
                None if window::suits(&coordinates) => {
                    wide.push((coordinates, access));
                    continue;
                }
                None => self.scattered(out, &coordinates, &shape, &access),
            };
            found.extend(access.targets.into_iter().zip(parts));
        }
        found.extend(self.through_windows(out, wide));
        found
    }

    /// The parts for reads whose position in the column is affine.
    fn reshaped(
        &self,
        out: &mut BlockBuilder<'_>,
        own: Linear,
        shape: &[SizeId],
        access: &Access,
    ) -> Option<Vec<Part>> {
        let count = out.count(shape);
        let mut parts = self.regular(out, &[Coordinate::Linear(own)], [&[count], shape], access)?;
        for Part { gather, update } in &mut parts {
            *gather = gather.as_ref().map(|flat| {
                over(shape.len(), |out, index| {
                    let at = position(out, index, shape);
                    inline(out, &mut Plain, flat, &[at])
                })
            });
            let Some(Update { space, place, .. }) = update else { continue };
            *place = Rc::new(over(space.len(), |out, index| {
                let flat = inline(out, &mut Plain, place, index);
                let index = when(out, flat[0], &vec![Type::I64; shape.len()], |out| {
                    index_at(out, flat[1], shape)
                });
                [vec![flat[0]], index].concat()
            }));
        }
        Some(parts)
    }

    /// The parts for reads whose index can be inverted.
    fn regular(
        &self,
        out: &mut BlockBuilder<'_>,
        coordinates: &[Coordinate],
        [shape, counted]: [&[SizeId]; 2],
        access: &Access,
    ) -> Option<Vec<Part>> {
        let whole = &access.source;
        let is_used = |&axis: &usize| {
            coordinates
                .iter()
                .any(|own| own.linear().is_none_or(|own| own.axes().any(|own| own == axis)))
        };
        let (used, unused): (Vec<usize>, Vec<usize>) = (0..whole.space.len()).partition(is_used);
        let (space, mut coordinates) =
            (Vec::from_iter(used.iter().map(|&axis| whole.space[axis])), coordinates.to_vec());
        for own in &mut coordinates {
            if let Coordinate::Linear(own) | Coordinate::Bounded(_, own) = own {
                own.slopes = used.iter().map(|&axis| own.slopes[axis].clone()).collect();
            }
        }
        let map = Map { coordinates: &coordinates, space: &space, shape, counted };
        let inverses = [map.inverse(self.facts, false)?, map.inverse(self.facts, true)?];
        let source = &Source {
            adjoints: summed(out, whole, [&used, &unused]),
            space: space.clone(),
            ..whole.clone()
        };

        let (inverse, folded) = (&inverses[0], self.folded(out, map, &inverses, source));
        let witness = (access.may_fail && !inverse.reaches_all(map)).then(|| any(out, whole));
        let gather = |field: usize| {
            over(shape.len(), |out, target| {
                let mut tests = Vec::from_iter(witness.map(|own| own.at(out, &[])));
                let mut kept = Vec::new();
                for (own, &at) in coordinates.iter().zip(target) {
                    match own.linear().filter(|own| own.axes().next().is_none()) {
                        Some(_) => {
                            let fixed = self.coordinate(out, own, &[], None);
                            tests.push(out.binary(Binary::Eq, at, fixed));
                        }
                        None => kept.push(at),
                    }
                }
                let test = all(out, &tests);
                when(out, test, &[source.adjoints[field].ty], |out| match &folded {
                    Some(sums) => vec![sums[field].at(out, &kept)],
                    None => vec![self.gathered(out, (map, inverse), source, [target, &[]])[field]],
                })
            })
        };
        let update = match &folded {
            _ if inverse.is_dense(map, self.facts) => None,
            Some(sums) if map.shape.len() > out.shape(sums[0].id).len() => {
                Some(self.slice_of(out, map, sums))
            }
            None if inverse.is_injective() => {
                Some(self.updates(&coordinates, shape, source, false))
            }
            _ => None,
        };
        let mut updates = update.into_iter().flatten();
        Some(
            (0..source.adjoints.len())
                .map(|field| Part { gather: Some(gather(field)), update: updates.next() })
                .collect(),
        )
    }

    /// The sums of the adjoints of the points that read the element at `target`.
    fn gathered(
        &self,
        out: &mut Builder,
        (map, inverse): (Map<'_>, &Inverse),
        source: &Source,
        [target, free]: [&[Value]; 2],
    ) -> Vec<Value> {
        let (types, mut sums) = (types(&source.adjoints), vec![None; source.adjoints.len()]);
        let points = inverse.preimages(out, (map, &self.indices), target, free);
        let last = points.len() - 1;
        for (k, point) in points.into_iter().enumerate() {
            let (exists, index) =
                (all(out, &point.tests), Vec::from_iter(point.index.into_iter().flatten()));
            let terms = choose(out, exists, |out, which| {
                if which == 1 {
                    // Adding -0 changes nothing, so an edge's term vanishes from the interior's code.
                    let is_edge = |ty: Type| k < last && ty.is_float();
                    let none = |&ty| if is_edge(ty) { real(out, ty, -0.0) } else { zero(out, ty) };
                    return types.iter().map(none).collect();
                }
                let opaque = (0..target.len()).filter(|&k| map.coordinates[k].linear().is_none());
                let tests = Vec::from_iter(opaque.filter_map(|k| {
                    let own = source.index[k]?.at(out, &index);
                    Some(out.binary(Binary::Eq, own, target[k]))
                }));
                let (agrees, adjoints) = (all(out, &tests), read(out, &source.adjoints, &index));
                when(out, agrees, &types, |_| adjoints.clone())
            });
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = add(out, *sum, Some(term)));
        }
        sums.into_iter().zip(types).map(|(sum, ty)| or_zero(out, sum, ty)).collect()
    }

    /// If the inverse has free axes, the sums over them, along the coordinates that vary. Sizes choose the
    /// inverse that sums fewer points.
    fn folded(
        &self,
        out: &mut BlockBuilder<'_>,
        map: Map<'_>,
        inverses: &[Inverse; 2],
        source: &Source,
    ) -> Option<Vec<Column>> {
        inverses[0].free.first()?;
        let kept = varying(map);
        let shape = Vec::from_iter(kept.iter().map(|&k| map.shape[k]));
        let extents =
            |inverse: &Inverse| Vec::from_iter(inverse.free.iter().map(|&axis| map.space[axis]));
        let fold = |out: &mut BlockBuilder<'_>, inverse: &Inverse| {
            out.op(
                sum(kept.len(), &types(&source.adjoints)),
                &[&shape[..], &extents(inverse)].concat(),
                |out, index| {
                    let mut target = vec![int(out, 0); map.shape.len()];
                    kept.iter().zip(index).for_each(|(&k, &at)| target[k] = at);
                    self.gathered(out, (map, inverse), source, [&target, &index[kept.len()..]])
                },
            )
        };
        if inverses[0] == inverses[1] {
            return Some(fold(out, &inverses[0]));
        }
        let [first, second] = inverses.each_ref().map(|own| out.count(&extents(own)));
        let is_fewer = out.size(first, SizeOp::Le, second);
        Some(
            out.guard(is_fewer, &shape, |out, is_first| {
                fold(out, &inverses[usize::from(!is_first)])
            }),
        )
    }

    /// The updates that add `sums` to the slice which the fixed coordinates name.
    fn slice_of(&self, out: &BlockBuilder<'_>, map: Map<'_>, sums: &[Column]) -> Vec<Update> {
        let (kept, mut coordinates) = (varying(map), map.coordinates.to_vec());
        for (k, own) in coordinates.iter_mut().enumerate() {
            let slopes = kept.iter().map(|&own| i64::from(own == k).into()).collect();
            let fixed = own.linear().filter(|_| !kept.contains(&k));
            *own = Coordinate::Linear(Linear {
                slopes,
                rest: fixed.map(|own| own.rest.clone()).unwrap_or_default(),
            });
        }
        let source = Source {
            space: out.shape(sums[0].id),
            adjoints: sums.to_vec(),
            flag: sums[0],
            index: Vec::new(),
        };
        self.updates(&coordinates, map.shape, &source, false)
    }

    /// A coordinate at a point. An opaque one is `stored`.
    fn coordinate(
        &self,
        out: &mut Builder,
        own: &Coordinate,
        index: &[Value],
        stored: Option<(SizeId, Option<Column>)>,
    ) -> Value {
        let linear = own.linear().map(|linear| {
            self.indices.apply(out, linear, &Vec::from_iter(index.iter().copied().map(Some)))
        });
        match (own, linear, stored) {
            (&Coordinate::Bounded(rule, _), Some(at), Some((extent, _))) => {
                let extent = out.size(extent);
                out.binary(rule, at, extent)
            }
            (_, Some(at), _) => at,
            (.., stored) => stored
                .and_then(|(_, own)| own)
                .expect("an opaque coordinate is stored")
                .at(out, index),
        }
    }

    /// The entries of all the points. Unless `uses_flag`, those of reads that do not happen add zeros.
    fn updates(
        &self,
        coordinates: &[Coordinate],
        shape: &[SizeId],
        source: &Source,
        uses_flag: bool,
    ) -> Vec<Update> {
        let place = Rc::new(over(source.space.len(), |out, index| {
            let stored = |k: usize| Some((shape[k], source.index.get(k).copied().flatten()));
            let at = Vec::from_iter(
                (0..shape.len()).map(|k| self.coordinate(out, &coordinates[k], index, stored(k))),
            );
            let within = |(&at, &extent): (&Value, &SizeId)| {
                let extent = out.size(extent);
                out.binary(Binary::InBounds, at, extent)
            };
            let tests = if uses_flag {
                vec![source.flag.at(out, index)]
            } else {
                at.iter().zip(shape).map(within).collect()
            };
            [vec![all(out, &tests)], at].concat()
        }));
        let update = |adjoint: &Column| Update {
            space: source.space.clone(),
            place: place.clone(),
            value: over(source.space.len(), |out, index| vec![adjoint.at(out, index)]),
        };
        source.adjoints.iter().map(update).collect()
    }

    /// The parts for reads at any index.
    fn scattered(
        &self,
        out: &mut BlockBuilder<'_>,
        coordinates: &[Coordinate],
        shape: &[SizeId],
        access: &Access,
    ) -> Vec<Part> {
        let updates = self.updates(coordinates, shape, &access.source, true);
        let is_row = coordinates
            .iter()
            .filter_map(Coordinate::linear)
            .any(|own| own.axes().next().is_some());
        let updates = match self.indices.depends_on_data(&access.index) {
            true if is_row || !self.skips_zeros => updates,
            true => without_zeros(updates, &access.source),
            false => in_order(out, shape, &updates),
        };
        updates.into_iter().map(|update| Part { gather: None, update: Some(update) }).collect()
    }
}

/// The coordinates that depend on some axis.
fn varying(map: Map<'_>) -> Vec<usize> {
    let varies =
        |&k: &usize| map.coordinates[k].linear().is_none_or(|own| own.axes().next().is_some());
    (0..map.shape.len()).filter(varies).collect()
}

/// The adjoints, summed over the `unused` axes.
fn summed(
    out: &mut BlockBuilder<'_>,
    source: &Source,
    [used, unused]: [&[usize]; 2],
) -> Vec<Column> {
    if unused.is_empty() {
        return source.adjoints.clone();
    }
    let order = [used, unused].concat();
    let space = Vec::from_iter(order.iter().map(|&axis| source.space[axis]));
    out.op(sum(used.len(), &types(&source.adjoints)), &space, |out, permuted| {
        let mut index = permuted.to_vec();
        order.iter().zip(permuted).for_each(|(&axis, &at)| index[axis] = at);
        read(out, &source.adjoints, &index)
    })
}

/// Whether the reads happen at any point. Whatever uses this makes their checks at all points.
fn any(out: &mut BlockBuilder<'_>, source: &Source) -> Column {
    if source.space.is_empty() {
        return source.flag;
    }
    let operator =
        function(&[Type::Bool; 2], |out, both| vec![out.binary(Binary::Or, both[0], both[1])]);
    let kind = Kind::Fold(Box::new(Fold { kept: 0, operator, seed: None, offsets: None }));
    out.op(kind, &source.space, |out, index| vec![source.flag.at(out, index)])[0]
}

/// Updates that share a place, less the entries that add nothing. A test costs less than an atomic.
fn without_zeros(updates: Vec<Update>, source: &Source) -> Vec<Update> {
    let place = Rc::new(over(source.space.len(), |out, index| {
        let (mut place, mut adds) =
            (inline(out, &mut Plain, &updates[0].place, index), out.constant(Type::Bool, 0));
        for adjoint in read(out, &source.adjoints, index) {
            for part in components(out, adjoint) {
                let zero = zero(out, type_of(out, part));
                let is_nonzero = out.binary(Binary::Ne, part, zero);
                adds = out.binary(Binary::Or, adds, is_nonzero);
            }
        }
        place[0] = out.binary(Binary::And, place[0], adds);
        place
    }));
    updates.into_iter().map(|own| Update { place: place.clone(), ..own }).collect()
}

/// Updates that share a place, with the entries for each element summed in their order.
fn in_order(out: &mut BlockBuilder<'_>, shape: &[SizeId], updates: &[Update]) -> Vec<Update> {
    let Update { space, place, .. } = &updates[0];
    let entry = over(space.len(), |out, index| {
        let codes = [&**place].into_iter().chain(updates.iter().map(|own| &own.value));
        codes.flat_map(|code| inline(out, &mut Plain, code, index)).collect()
    });
    let runs = Runs::of(
        out,
        [space, shape],
        &entry,
        &addition(&entry.types(&entry.body.yields[1 + shape.len()..])),
    );
    let place = Rc::new(over(1, |out, at| runs.place(out, at[0])));
    let update = |total: &Column| Update {
        space: vec![runs.count],
        place: place.clone(),
        value: over(1, |out, at| vec![total.at(out, at)]),
    };
    runs.totals.iter().map(update).collect()
}
