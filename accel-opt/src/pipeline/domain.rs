//! This module lines up the axes of all the stages and arrays of a pipeline, and does dependence
//! analysis along each.
//!
//! The *domain* is one index space in which every stage and every on-chip array has a place. Each
//! has some of the domain's axes, and is the same all along the others. Two axes are the same axis
//! of the domain if an access indexes one by the other, or else if they merely have equal extents.
//! Axes of extent 1 are left out. A domain names sizes but holds none of their values, so it stays
//! the same as sizes vary.

use std::collections::BTreeMap;
use std::ops::Range;

use accel_ir::{ArrayId, SizeId, Sizes};
use rustc_hash::FxHashMap;

use super::{Access, Near, Pipeline};

/// The index space of a pipeline, and the dependences between its points.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Domain {
    /// The axes, in the order that they have in the stage of the highest rank.
    pub axes: Vec<Axis>,
    /// For each stage, the place of each of its axes in the domain.
    pub stages: Vec<Vec<Option<usize>>>,
    /// For each [root](Pipeline::root) column, the place of each of its axes in the domain.
    pub arrays: BTreeMap<ArrayId, Vec<Option<usize>>>,
    /// Maps each size that equals the extent of an axis to the size that stands for that extent.
    pub equal_sizes: BTreeMap<SizeId, SizeId>,
    /// For each stage, whether all its affine bounds checks hold.
    pub is_proved: Vec<bool>,
}

/// One axis of a [`Domain`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    /// Its extent.
    pub extent: SizeId,
    /// How far back and how far ahead along the axis a point depends on the previous iteration.
    pub reach: [u64; 2],
    /// Whether any point may depend on any other along the axis, so that it cannot be cut into
    /// tiles.
    pub is_whole: bool,
    /// Whether some reads wrap around its ends.
    pub wraps: bool,
}

/// What an axis belongs to. No owner has two axes in one class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Stage(usize),
    Array(ArrayId),
}

type Member = (Owner, usize);

/// A partition of axes into classes that have one extent each.
struct Classes {
    class_of: FxHashMap<Member, usize>,
    classes: Vec<(i64, Vec<Member>)>,
}

impl Classes {
    fn add(&mut self, owner: Owner, shape: &[SizeId], sizes: &Sizes) {
        for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| sizes[size] > 1) {
            self.class_of.insert((owner, axis), self.classes.len());
            self.classes.push((sizes[size], vec![(owner, axis)]));
        }
    }

    /// Puts two axes in one class if that is allowed, and returns whether they are in one.
    fn unite(&mut self, a: Member, b: Member) -> bool {
        let (Some(&to), Some(&from)) = (self.class_of.get(&a), self.class_of.get(&b)) else {
            return self.class_of.contains_key(&a) == self.class_of.contains_key(&b);
        };
        let [(extent, own), (other_extent, other)] = [&self.classes[to], &self.classes[from]];
        let collides = own.iter().any(|(owner, _)| other.iter().any(|(same, _)| same == owner));
        if to != from && extent == other_extent && !collides {
            let moved = std::mem::take(&mut self.classes[from].1);
            self.class_of.extend(moved.iter().map(|&member| (member, to)));
            self.classes[to].1.extend(moved);
        }
        self.class_of[&a] == self.class_of[&b]
    }
}

impl Domain {
    /// The domain of a pipeline for some of its iterations. Returns `None` if anything is empty, if
    /// a size is not as a stage assumes, if a carried column is reshaped, or if no stage has all the
    /// axes.
    pub fn of(pipeline: &Pipeline, sizes: &Sizes, iterations: &Range<i64>) -> Option<Domain> {
        let spaces = Vec::from_iter(pipeline.stages.iter().map(|stage| stage.kernel.space()));
        let operands = pipeline.stages.iter().flat_map(|stage| stage.kernel.operands());
        let shapes = operands.chain(pipeline.columns.values()).map(|one| &one.shape).chain(&spaces);
        let all_extents = Vec::from_iter(shapes.flatten());
        all_extents.iter().all(|&&size| sizes[size] > 0).then_some(())?;
        let mut assumed = pipeline.stages.iter().flat_map(|stage| &stage.assumed);
        assumed.all(|(&size, &value)| sizes[size] == value).then_some(())?;
        let extents = |shape: &[SizeId]| Vec::from_iter(shape.iter().map(|&size| sizes[size]));
        pipeline.carried_shapes.iter().all(|[a, b]| extents(a) == extents(b)).then_some(())?;
        let roots = pipeline.columns.iter().filter(|&(&array, _)| pipeline.root(array) == array);
        let roots: BTreeMap<_, _> = roots.map(|(&array, column)| (array, &column.shape)).collect();

        let mut classes = Classes { class_of: FxHashMap::default(), classes: Vec::new() };
        spaces.iter().enumerate().for_each(|(k, space)| classes.add(Owner::Stage(k), space, sizes));
        roots.iter().for_each(|(&array, shape)| classes.add(Owner::Array(array), shape, sizes));
        unite_by_accesses(pipeline, &mut classes)?;

        // The axes of the widest stage become those of the domain, and all other classes join them.
        let rank = |k: &usize| spaces[*k].iter().filter(|&&size| sizes[size] > 1).count();
        let widest = (0..spaces.len()).rev().max_by_key(rank)?;
        let own = (0..spaces[widest].len()).map(|axis| (Owner::Stage(widest), axis));
        let own = Vec::from_iter(own.filter(|member| classes.class_of.contains_key(member)));
        let mut place = |owner: Owner, rank: usize, is_needed: bool| {
            let place_of = |axis: usize| {
                let (member, class_of) = ((owner, axis), &classes.class_of);
                let Some(class) = class_of.get(&member) else { return Some(None) };
                match own.iter().position(|own| class_of[own] == *class) {
                    None if is_needed => {
                        own.iter().rposition(|&own| classes.unite(own, member)).map(Some)
                    }
                    found => Some(found),
                }
            };
            (0..rank).map(place_of).collect::<Option<Vec<_>>>()
        };
        let stages = spaces.iter().enumerate().map(|(k, s)| place(Owner::Stage(k), s.len(), true));
        let stages = stages.collect::<Option<_>>()?;
        let array = |(&array, shape): (&ArrayId, &&Vec<SizeId>)| {
            let is_on_chip = !pipeline.in_memory.contains_key(&array);
            Some((array, place(Owner::Array(array), shape.len(), is_on_chip)?))
        };
        let arrays = roots.iter().map(array).collect::<Option<_>>()?;

        let extents = Vec::from_iter(own.iter().map(|&(_, axis)| spaces[widest][axis]));
        let standing_for =
            |size: SizeId| extents.iter().copied().find(|&extent| sizes[extent] == sizes[size]);
        let nears = pipeline.stages.iter().flat_map(|stage| &stage.accesses).flat_map(|a| &a.index);
        let named = all_extents.into_iter().chain(nears.flatten().flat_map(|near| &near.bounds));
        let equal_sizes: BTreeMap<_, _> =
            named.filter_map(|&size| Some((size, standing_for(size)?))).collect();
        let axis = |extent: &SizeId| Axis {
            extent: equal_sizes[extent],
            reach: [0; 2],
            is_whole: false,
            wraps: false,
        };
        let is_proved = pipeline.stages.iter().zip(&spaces).map(|(stage, space)| {
            stage.guards.iter().all(|guard| guard.always_holds(space, sizes, iterations))
        });
        let (axes, is_proved) = (extents.iter().map(axis).collect(), is_proved.collect());
        let mut domain = Domain { axes, stages, arrays, equal_sizes, is_proved };
        domain.analyse_dependences(pipeline)?;
        Some(domain)
    }

    /// For each axis of the domain that the accessed column has: its place, its position among the
    /// column's axes, and how the index follows the point along it, if it does.
    pub fn along<'a>(
        &'a self,
        pipeline: &Pipeline,
        stage: usize,
        access: &'a Access,
    ) -> impl Iterator<Item = (usize, usize, Option<&'a Near>)> + use<'a> {
        let places = self.arrays[&pipeline.root(access.array)].iter().zip(&access.index);
        places.enumerate().filter_map(move |(position, (&place, near))| {
            let extent = self.axes[place?].extent;
            let follows = |near: &&Near| {
                self.stages[stage][near.axis] == place
                    && near.bounds.iter().all(|bound| self.equal_sizes.get(bound) == Some(&extent))
            };
            Some((place?, position, near.as_ref().filter(follows)))
        })
    }

    /// Whether the first axis of the domain is the first of every stage and every column, and can
    /// be cut into ranges with halos.
    pub fn has_slices(&self) -> bool {
        let mut all = self.stages.iter().chain(self.arrays.values());
        all.all(|places| places.first() == Some(&Some(0)))
            && !self.axes[0].is_whole
            && !self.axes[0].wraps
    }

    /// Whether any check of the pipeline may fail.
    pub fn may_fail(&self, pipeline: &Pipeline) -> bool {
        pipeline
            .stages
            .iter()
            .zip(&self.is_proved)
            .any(|(stage, &is_proved)| stage.has_data_checks || !is_proved)
    }

    /// The axes of the domain along which a stage folds.
    pub fn folded(&self, pipeline: &Pipeline, stage: usize) -> impl Iterator<Item = usize> {
        self.stages[stage][pipeline.stages[stage].kernel.outer.len()..].iter().flatten().copied()
    }

    /// Whether every access to a column in memory is at the point's own place along an axis, so
    /// that different places never touch the same element.
    pub fn is_private(&self, pipeline: &Pipeline, root: ArrayId, place: usize) -> bool {
        pipeline.stages.iter().enumerate().all(|(k, stage)| {
            stage.accesses.iter().filter(|access| pipeline.root(access.array) == root).all(
                |access| {
                    let mut along = self.along(pipeline, k, access);
                    along.any(|(own, _, near)| own == place && near.is_some_and(Near::is_own))
                },
            )
        })
    }

    fn analyse_dependences(&mut self, pipeline: &Pipeline) -> Option<()> {
        let mut axes = self.axes.clone();
        // How far each column depends on the state at the start of the iteration.
        let mut reaches = FxHashMap::<ArrayId, Vec<[u64; 2]>>::default();
        for (k, stage) in pipeline.stages.iter().enumerate() {
            let mut reach = vec![[0; 2]; axes.len()];
            for access in stage.reads() {
                for (place, _, near) in self.along(pipeline, k, access) {
                    let Some(near) = near else {
                        axes[place].is_whole = true;
                        continue;
                    };
                    let [back, ahead] = reaches.get(&access.array).map_or([0; 2], |all| all[place]);
                    let own = [-near.offsets[0], near.offsets[1]].map(|end| end.max(0) as u64);
                    reach[place] = further(reach[place], [back + own[0], ahead + own[1]]);
                    axes[place].wraps |= near.wraps;
                }
            }
            axes.iter_mut()
                .zip(&reach)
                .for_each(|(axis, own)| axis.reach = further(axis.reach, *own));
            reaches.extend(stage.kernel.writes.iter().map(|write| (write.array, reach.clone())));
            let folded = self.folded(pipeline, k).filter(|_| !pipeline.tests_flags(k));
            folded.for_each(|place| axes[place].is_whole = true);
            // Threads that share several axes cannot keep the operands of a fold in order.
            (stage.kernel.layout().commutes || self.folded(pipeline, k).count() < 2)
                .then_some(())?;
        }
        for &root in pipeline.in_memory.values() {
            let mut reads = pipeline.stages.iter().flat_map(|stage| stage.reads());
            let is_read = reads.any(|read| pipeline.root(read.array) == root);
            // The halo of a tile would read elements that another tile is updating.
            for (place, axis) in axes.iter_mut().enumerate() {
                axis.is_whole |=
                    !self.is_private(pipeline, root, place) || is_read && axis.reach != [0; 2];
            }
        }
        self.axes = axes;
        Some(())
    }
}

/// The least reach, back and ahead, that covers both of these.
pub fn further(a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
    [a[0].max(b[0]), a[1].max(b[1])]
}

/// Unites the axes that accesses tie together. Returns `None` if a carried column cannot keep its
/// place from one iteration to the next.
fn unite_by_accesses(pipeline: &Pipeline, classes: &mut Classes) -> Option<()> {
    let accesses = pipeline
        .stages
        .iter()
        .enumerate()
        .flat_map(|(k, stage)| stage.accesses.iter().map(move |access| (k, access)));
    let unite = |classes: &mut Classes, (stage, access): (usize, &Access)| {
        let array = Owner::Array(pipeline.root(access.array));
        for (axis, near) in access.index.iter().enumerate() {
            if let Some(near) = near {
                classes.unite((Owner::Stage(stage), near.axis), (array, axis));
            }
        }
    };
    let (mut reads, stores): (Vec<_>, Vec<_>) = accesses
        .partition(|(_, one)| one.value.is_some() || pipeline.in_memory.contains_key(&one.array));
    stores.into_iter().for_each(|store| unite(classes, store));
    for carried in pipeline.on_chip().filter(|one| pipeline.columns.contains_key(&one.next)) {
        let [current, next] = [carried.current, carried.next].map(Owner::Array);
        let rank = pipeline.columns[&carried.current].shape.len();
        (0..rank).all(|axis| classes.unite((current, axis), (next, axis))).then_some(())?;
    }
    // Of two reads that conflict, the one that follows the stage's axes more closely wins.
    reads.sort_by_key(|(_, read)| read.index.iter().filter(|near| near.is_none()).count());
    reads.into_iter().for_each(|read| unite(classes, read));
    Some(())
}

#[cfg(test)]
mod tests {
    use accel_ir::{Instr, Sizes};

    use super::Domain;
    use crate::testing::*;

    type M = Acc<i32, Dim2>;

    /// For each axis of a loop over a square: its reach, and whether it must stay whole.
    fn dependences(step: impl Fn(M) -> M) -> Option<Vec<([u64; 2], bool)>> {
        let square = use_(Matrix::from_vec([8, 8], vec![0; 64]).unwrap());
        let plan = planned(afor(3, |_, xs| step(xs), square));
        let pipeline = plan.body.iter().find_map(|instr| match instr {
            Instr::Control(control) => control.fused.as_ref()?.pipeline.clone(),
            _ => None,
        })?;
        let domain = Domain::of(&pipeline, &Sizes::filled(plan.signature.size_count, 8), &(0..3))?;
        Some(domain.axes.iter().map(|axis| (axis.reach, axis.is_whole)).collect())
    }

    #[test]
    fn a_map_couples_no_axis() {
        assert_eq!(dependences(|xs| xs + 1).unwrap(), [([0, 0], false); 2]);
    }

    #[test]
    fn the_reaches_of_stages_add_up() {
        let shift = |xs: M| xs.stencil(|w| w.at([0, -2]) + w.at([0, 1]), Boundary::Clamp);
        let twice = dependences(|xs| shift(shift(xs).compute()));
        assert_eq!(twice.unwrap(), [([0, 0], false), ([4, 2], false)]);
    }

    #[test]
    fn a_fold_keeps_only_its_own_axis_whole() {
        let centred = dependences(|xs| &xs - xs.sum().replicate(1, xs.extent(1)));
        assert_eq!(centred.unwrap(), [([0, 0], false), ([0, 0], true)]);
    }

    #[test]
    fn a_scan_needs_its_whole_axis() {
        assert_eq!(
            dependences(|xs| xs.scanl1(|a, b| a + b)),
            Some(vec![([0, 0], false), ([0, 0], true)])
        );
    }
}
