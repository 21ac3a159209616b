//! Decides where each array operation runs: inlined where it is read, or as a member of a loop.
//!
//! The program is walked backwards, so every use of an array is known when its producer is met.
//! Each loop has a *level*, and higher levels run first. A producer shares the level of a consumer
//! that reads it at the loop's own index, and otherwise lies above it. Operations of one level over
//! one space are merged; since nothing else connects the loops of a level, no cycle can arise.

use rustc_hash::{FxHashMap, FxHashSet};

use super::cost::{self, Demand, Profile};
use crate::analysis::Reach;
use crate::ir::{ArrayId, ArrayOp, IdVec, Instr, Kind, Program, Shape, SizeId};

/// A loop takes no more operations once it has this many statements: compile time grows faster
/// than the code, and by then a pass is bound by arithmetic, not by memory.
const MAX_WEIGHT: usize = 1024;
/// One function cannot be cut up however large it is, so it never fills a loop alone.
const MAX_CHARGE: usize = MAX_WEIGHT / 2;
/// A loop is also full once it folds or stores this many columns, which all need registers.
const MAX_COLUMNS: usize = 16;
/// How deep inlining at other indices than the loop's own may go. Emission recurses on it.
const MAX_DEPTH: usize = 64;

/// The operations of one loop.
#[derive(Debug, Default)]
pub(super) struct Nest {
    pub level: usize,
    /// All the axes that its members see, those of the outer loop included.
    pub space: Shape,
    /// The operations evaluated at the loop's own index, as positions in the program, last first.
    pub members: Vec<usize>,
    pub outer: Option<usize>,
    pub inner: Option<usize>,
    weight: usize,
    columns: usize,
}

/// The outcome of [`place`].
#[derive(Debug)]
pub(super) struct Placement {
    pub nests: Vec<Nest>,
    /// For each column, the position of the operation that defines it.
    pub producers: IdVec<ArrayId, Option<usize>>,
    /// For each position, whether that operation is inlined.
    pub inlined: Vec<bool>,
    /// Host statements, last first, each with the highest level that runs after it.
    pub host: Vec<(usize, usize)>,
}

/// A place where an array's element is needed.
#[derive(Debug, Clone, Copy)]
struct Use {
    nest: usize,
    /// Names the function from the loop's index to the array's. Zero is the identity.
    path: usize,
    repeated: bool,
    depth: usize,
}

#[derive(Default)]
struct Placer {
    nests: Vec<Nest>,
    by_level: FxHashMap<(usize, Shape), usize>,
    /// Where operations of some space and some number of kept axes last went.
    latest: FxHashMap<(Shape, usize), usize>,
    /// The highest level of a loop over each space.
    highest: FxHashMap<Shape, usize>,
    paths: usize,
    top: usize,
}

pub(super) fn place(program: &Program) -> Placement {
    let mut producers = IdVec::filled(program.signature.arrays.len(), None);
    for (at, instr) in program.body.iter().enumerate() {
        if let Instr::Array(op) = instr {
            op.results.iter().for_each(|&array| producers[array] = Some(at));
        }
    }
    let profiles = cost::profile(program, &producers);
    let mut uses: Vec<Vec<Use>> = vec![Vec::new(); program.body.len()];
    let mut floors = vec![0; program.body.len()];
    let mut inlined = vec![false; program.body.len()];
    let mut host = Vec::new();
    let mut placer = Placer::default();

    for (at, instr) in program.body.iter().enumerate().rev() {
        match (instr, &profiles[at]) {
            (Instr::Array(op), Some(profile)) => {
                let mut places = distinct(std::mem::take(&mut uses[at]));
                inlined[at] = placer.try_inline(at, profile, &places);
                if !inlined[at] {
                    let nest = placer.settle(at, op, profile, &places, floors[at]);
                    places = vec![Use { nest, path: 0, repeated: false, depth: 0 }];
                }
                placer.pass_on(profile, &places, |array, found| {
                    producers[array].into_iter().for_each(|producer| uses[producer].push(found));
                });
            }
            (Instr::Host(stmt), _) => {
                host.push((at, placer.top));
                if let Some(producer) = stmt.array().and_then(|array| producers[array]) {
                    placer.top += 1;
                    floors[producer] = placer.top;
                }
            }
            (Instr::Array(_), None) => unreachable!("every array operation has a profile"),
        }
    }
    Placement { nests: placer.nests, producers, inlined, host }
}

fn distinct(mut uses: Vec<Use>) -> Vec<Use> {
    uses.sort_by_key(|found| (found.nest, found.path));
    uses.dedup_by_key(|found| (found.nest, found.path));
    uses
}

impl Placer {
    /// Inlines the operation at all its `uses`, if that pays and fits.
    fn try_inline(&mut self, at: usize, profile: &Profile, uses: &[Use]) -> bool {
        if !profile.is_optional || uses.iter().any(|found| found.depth > MAX_DEPTH) {
            return false;
        }
        let by_nest = || uses.chunk_by(|a, b| a.nest == b.nest);
        let demand = Demand {
            copies: uses.len() as u64,
            loops: by_nest().count() as u64,
            repeated: uses.iter().any(|found| found.repeated),
        };
        // The first copy is free: that code has to stand in some kernel.
        let fits = |group: &[Use]| {
            self.nests[group[0].nest].weight + (group.len() - 1) * profile.weight <= MAX_WEIGHT
        };
        if uses.is_empty() || !profile.prefers_inlining(demand) || !by_nest().all(fits) {
            return false;
        }
        for found in uses {
            let nest = &mut self.nests[found.nest];
            nest.weight += profile.weight.min(MAX_CHARGE);
            if found.path == 0 {
                nest.members.push(at);
            }
        }
        true
    }

    /// Makes the operation a member of a loop that runs early enough, and gives that loop.
    fn settle(
        &mut self,
        at: usize,
        op: &ArrayOp,
        profile: &Profile,
        uses: &[Use],
        floor: usize,
    ) -> usize {
        let is_barrier = matches!(op.kind, Kind::Generate { barrier: true });
        let level_for =
            |found: &Use| self.nests[found.nest].level + usize::from(found.path != 0 || is_barrier);
        let earliest = uses.iter().map(level_for).fold(floor, usize::max);
        let (space, kept) = (&op.space[..], op.shape());
        let key = (op.space.clone(), kept.len());
        let untouched = [space, kept].map(|s| self.highest.get(s).map_or(0, |level| level + 1));
        let level = [Some(earliest), self.latest.get(&key).copied()]
            .into_iter()
            .flatten()
            .find(|&level| level >= earliest && self.admits(level, space, kept, op.results.len()))
            .unwrap_or(earliest.max(untouched[0]).max(untouched[1]));
        self.latest.insert(key, level);

        let id = self.nest_at(level, space);
        if kept.len() < space.len() {
            let outer = self.nest_at(level, kept);
            self.nests[outer].inner = Some(id);
            self.nests[id].outer = Some(outer);
        }
        let nest = &mut self.nests[id];
        nest.members.push(at);
        nest.weight += profile.weight.min(MAX_CHARGE);
        nest.columns += op.results.len();
        id
    }

    /// Whether `level` has room for an operation over `space` with results of shape `kept`.
    fn admits(&self, level: usize, space: &[SizeId], kept: &[SizeId], columns: usize) -> bool {
        let find = |space: &[SizeId]| self.by_level.get(&(level, space.to_vec())).copied();
        let (own, outer) = (find(space), find(kept));
        let has_room = own.map(|id| &self.nests[id]).is_none_or(|nest| {
            let is_empty = nest.members.is_empty();
            is_empty || nest.weight <= MAX_WEIGHT && nest.columns + columns <= MAX_COLUMNS
        });
        // A pass is at most one loop inside another.
        let joins = |id: Option<usize>, links: &dyn Fn(&Nest) -> bool| {
            id.is_none_or(|id| links(&self.nests[id]))
        };
        let is_unlinked = |nest: &Nest| nest.inner.is_none() && nest.outer.is_none();
        has_room
            && (kept.len() == space.len()
                || own.is_some_and(|id| outer.is_some() && self.nests[id].outer == outer)
                || joins(own, &is_unlinked) && joins(outer, &is_unlinked))
    }

    fn nest_at(&mut self, level: usize, space: &[SizeId]) -> usize {
        self.top = self.top.max(level);
        let highest = self.highest.entry(space.to_vec()).or_default();
        *highest = level.max(*highest);
        *self.by_level.entry((level, space.to_vec())).or_insert_with(|| {
            self.nests.push(Nest { level, space: space.to_vec(), ..Nest::default() });
            self.nests.len() - 1
        })
    }

    /// Tells `record` of each use that follows from evaluating an operation at `places`.
    fn pass_on(&mut self, profile: &Profile, places: &[Use], mut record: impl FnMut(ArrayId, Use)) {
        let groups = profile.reads.iter().map(|read| read.group + 1).max().unwrap_or(0);
        for place in places {
            let mut seen = FxHashSet::default();
            for read in profile.reads.iter().filter(|read| seen.insert((read.array, read.group))) {
                let path = match read.reach {
                    Reach::Same => place.path,
                    Reach::Once | Reach::Repeated => self.paths + 1 + read.group,
                };
                let depth = if path == 0 { 0 } else { place.depth + 1 + read.nesting };
                let repeated = place.repeated || read.reach == Reach::Repeated;
                record(read.array, Use { nest: place.nest, path, repeated, depth });
            }
            self.paths += groups;
        }
    }
}
