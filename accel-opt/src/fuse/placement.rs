//! This module decides where each array operation runs: inlined where it is read, or as a member of
//! a loop.
//!
//! The program is walked backwards, so every use of an array is known when its producer is reached.
//! Each loop has a *level*, and higher levels run first. A producer shares the level of a consumer
//! that reads it at the loop's own index, and otherwise gets a higher level. Operations with the
//! same level and index space are merged into one loop. No other dependence connects the loops of a
//! level, so merging cannot create a cycle. An instruction that is not an array operation runs
//! before all the levels that were in use when the walk reached it.

use accel_ir::{ArrayId, ArrayOp, Instr, Kind, Shape, SizeId, Work};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Unit;
use super::cost::{self, CostModel, Demand, Profile};
use crate::analysis::Reach;

/// A loop takes no more operations once it has this many statements: compile time grows faster than
/// the code, and by then a kernel is bound by arithmetic, not by memory.
const MAX_STATEMENTS: usize = 1024;
/// The most statements that one operation counts for. A single function cannot be split however
/// large it is, so it should not fill a loop alone.
const MAX_CHARGE: usize = MAX_STATEMENTS / 2;
/// A loop is also full once it folds or stores this many columns, which all need registers.
const MAX_COLUMNS: usize = 20;
/// The deepest chain of inlining at indices other than the loop's own. Emission recurses along such
/// a chain.
const MAX_DEPTH: usize = 64;

/// The collective operation that the threads of a loop perform. A loop can have only one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Map,
    Fold,
    Segments,
    Sort,
    Scan {
        reversed: bool,
    },
    Scatter,
}

impl Role {
    pub fn of(op: &ArrayOp) -> Role {
        match &op.kind {
            Kind::Fold(fold) if fold.offsets.is_some() => Role::Segments,
            Kind::Fold(_) => Role::Fold,
            Kind::Scan(scan) => Role::Scan { reversed: scan.reversed },
            Kind::Scatter(scatter) if scatter.operator.is_some() => Role::Scatter,
            Kind::Sort(_) => Role::Sort,
            Kind::Generate { .. } | Kind::Scatter(_) => Role::Map,
        }
    }

    /// Whether the loop has just one member, since it does not visit each point exactly once.
    pub fn is_exclusive(self) -> bool {
        matches!(self, Role::Segments | Role::Sort)
    }
}

/// An operation that is evaluated at its loop's own index.
#[derive(Debug, Clone, Copy)]
pub(super) struct Member {
    /// The operation's position in the block.
    pub at: usize,
    /// Whether the member is evaluated before the loop's collective operation. A late member may
    /// use the results of a scan.
    pub is_early: bool,
}

/// The operations of one loop.
#[derive(Debug, Default)]
pub(super) struct Nest {
    pub level: usize,
    /// All the axes that its members see, those of the outer loop included.
    pub space: Shape,
    /// The members, in reverse program order.
    pub members: Vec<Member>,
    pub role: Role,
    pub outer: Option<usize>,
    pub inner: Option<usize>,
    /// The depth of the innermost loop over arrays that the stored members vary with, which is the
    /// same for all of them.
    invariance: usize,
    statement_count: usize,
    columns: usize,
}

/// The outcome of [`place`].
#[derive(Debug)]
pub(super) struct Placement {
    pub nests: Vec<Nest>,
    /// For each position, whether that operation is inlined.
    pub inlined: Vec<bool>,
    /// The instructions that are not array operations, in reverse program order. Each is a
    /// position, and the highest level that runs after it.
    pub fixed: Vec<(usize, usize)>,
}

/// A place where an array's element is needed.
#[derive(Debug, Clone, Copy)]
struct Use {
    nest: usize,
    /// Identifies the function from the loop's index to the array's index. Zero is the identity.
    path: usize,
    repeated: bool,
    is_early: bool,
    depth: usize,
}

/// An operation that is being placed.
struct Candidate<'a> {
    at: usize,
    op: &'a ArrayOp,
    profile: &'a Profile,
    uses: Vec<Use>,
    invariance: usize,
}

#[derive(Default)]
struct Placer {
    nests: Vec<Nest>,
    by_level: FxHashMap<(usize, Shape), usize>,
    /// The level that was last given to an operation with this space and this number of kept axes.
    latest: FxHashMap<(Shape, usize), usize>,
    /// The highest level of a loop over each space.
    highest: FxHashMap<Shape, usize>,
    /// For each column that could be updated in place, the loop that would do it.
    updates: FxHashMap<ArrayId, usize>,
    paths: usize,
    top: usize,
}

pub(super) fn place(unit: &Unit<'_>) -> Placement {
    let profiles = cost::profile(unit);
    let mut uses: Vec<Vec<Use>> = vec![Vec::new(); unit.body.len()];
    // The lowest level at which each operation may run.
    let mut floors = vec![0; unit.body.len()];
    let mut inlined = vec![false; unit.body.len()];
    let mut fixed = Vec::new();
    let mut placer = Placer::default();
    let producers = |arrays: Vec<ArrayId>| -> Vec<usize> {
        arrays.iter().filter_map(|array| unit.producers.get(array).copied()).collect()
    };

    for (at, instr) in unit.body.iter().enumerate().rev() {
        let (Instr::Work(op), Some(profile)) = (instr, &profiles[at]) else {
            fixed.push((at, placer.top));
            let sources = producers(instr.uses());
            placer.top += usize::from(!sources.is_empty());
            sources.into_iter().for_each(|source| floors[source] = placer.top);
            continue;
        };
        let invariance = unit.invariance.depth(op.results[0]);
        let mut candidate =
            Candidate { at, op, profile, uses: distinct(&mut uses[at]), invariance };
        let floor = placer.before_updates(&candidate).max(floors[at]);
        inlined[at] = placer.try_inline(&candidate, floor, unit.model);
        if !inlined[at] {
            let place = placer.assign_loop(&candidate, floor);
            for source in producers(op.defaults()) {
                floors[source] = floors[source].max(placer.nests[place.nest].level + 1);
            }
            placer.updates.extend(op.defaults().into_iter().map(|array| (array, place.nest)));
            candidate.uses = vec![place];
        }
        placer.propagate_uses(profile, &candidate.uses, |array, found| {
            unit.producers.get(&array).into_iter().for_each(|&source| uses[source].push(found));
        });
    }
    Placement { nests: placer.nests, inlined, fixed }
}

fn distinct(uses: &mut Vec<Use>) -> Vec<Use> {
    uses.sort_by_key(|found| (found.nest, found.path, !found.is_early));
    uses.dedup_by_key(|found| (found.nest, found.path));
    std::mem::take(uses)
}

impl Placer {
    /// The lowest level at which the candidate runs before any in-place update of a column that it
    /// reads.
    fn before_updates(&self, Candidate { profile, uses, .. }: &Candidate<'_>) -> usize {
        let floor = |read: &crate::analysis::Read| {
            let &update = self.updates.get(&read.array)?;
            // Storing the reader must not cost more than the copy that it saves.
            let is_small = read.reach != Reach::Repeated
                || !profile.is_optional
                || uses.iter().all(|found| found.nest == update && !found.repeated);
            is_small.then_some(self.nests[update].level + 1)
        };
        profile.reads.iter().filter_map(floor).max().unwrap_or(0)
    }

    /// Inlines the operation at all its uses, if that pays and fits.
    fn try_inline(&mut self, candidate: &Candidate<'_>, floor: usize, model: CostModel) -> bool {
        let Candidate { at, profile, uses, invariance, .. } = candidate;
        let is_barred =
            |found: &Use| found.depth > MAX_DEPTH || self.nests[found.nest].level < floor;
        if !profile.is_optional || uses.is_empty() || uses.iter().any(is_barred) {
            return false;
        }
        let by_nest = || uses.chunk_by(|a, b| a.nest == b.nest);
        let demand = Demand {
            copies: uses.len() as u64,
            loops: by_nest().count() as u64,
            repeated: uses.iter().any(|found| found.repeated),
            every_iteration: uses
                .iter()
                .any(|found| self.nests[found.nest].invariance > *invariance),
        };
        // The first copy is free, since that code has to be in some kernel anyway.
        let fits = |group: &[Use]| {
            self.nests[group[0].nest].statement_count + (group.len() - 1) * profile.statement_count
                <= MAX_STATEMENTS
        };
        if !profile.prefers_inlining(demand, model) || !by_nest().all(fits) {
            return false;
        }
        for found in uses {
            let nest = &mut self.nests[found.nest];
            nest.statement_count += profile.statement_count.min(MAX_CHARGE);
            if found.path == 0 {
                nest.members.push(Member { at: *at, is_early: found.is_early });
            }
        }
        true
    }

    /// Makes the operation a member of a loop that runs early enough, and returns its place there.
    fn assign_loop(&mut self, candidate: &Candidate<'_>, floor: usize) -> Use {
        let &Candidate { at, op, profile, ref uses, invariance } = candidate;
        let can_share = |found: &Use| match op.kind {
            Kind::Generate { barrier: true } | Kind::Scatter(_) | Kind::Sort(_) => false,
            Kind::Scan(_) => found.path == 0 && !found.is_early,
            Kind::Generate { .. } | Kind::Fold(_) => found.path == 0,
        };
        let level_for = |found: &Use| self.nests[found.nest].level + usize::from(!can_share(found));
        let earliest = uses.iter().map(level_for).fold(floor, usize::max);
        let (space, rows, role) = (&op.space[..], op.rows(), Role::of(op));
        let key = (op.space.clone(), rows.len());
        let untouched = [space, rows].map(|s| self.highest.get(s).map_or(0, |level| level + 1));
        let mut levels = [Some(earliest), self.latest.get(&key).copied()];
        // Prefer a sibling fold, which saves a pass over memory. Joining the consumer of a scalar
        // saves only a launch.
        if role == Role::Fold && rows.is_empty() && self.is_folding(levels[1], space) {
            levels.reverse();
        }
        let level = levels
            .into_iter()
            .flatten()
            .find(|&level| level >= earliest && self.admits(level, candidate))
            .unwrap_or(earliest.max(untouched[0]).max(untouched[1]));
        self.latest.insert(key, level);

        let id = self.nest_at(level, space, invariance);
        if rows.len() < space.len() {
            let outer = self.nest_at(level, rows, invariance);
            self.nests[outer].inner = Some(id);
            self.nests[id].outer = Some(outer);
        }
        let is_early = role != Role::Map || uses.iter().any(|u| u.nest == id && u.is_early);
        let nest = &mut self.nests[id];
        nest.members.push(Member { at, is_early });
        nest.statement_count += profile.statement_count.min(MAX_CHARGE);
        nest.columns += op.fields().len();
        if role != Role::Map {
            nest.role = role;
        }
        Use { nest: id, path: 0, repeated: false, is_early, depth: 0 }
    }

    fn is_folding(&self, level: Option<usize>, space: &[SizeId]) -> bool {
        let nest = level.and_then(|level| self.by_level.get(&(level, space.to_vec())));
        nest.is_some_and(|&id| self.nests[id].role == Role::Fold)
    }

    /// Whether the operation can join the loops of `level`.
    fn admits(&self, level: usize, Candidate { op, invariance, .. }: &Candidate<'_>) -> bool {
        let find = |space: &[SizeId]| self.by_level.get(&(level, space.to_vec())).copied();
        let (own, outer, role) = (find(&op.space), find(op.rows()), Role::of(op));
        let holds = |id: Option<usize>, test: &dyn Fn(&Nest) -> bool| {
            id.is_none_or(|id| test(&self.nests[id]))
        };
        let has_room = |nest: &Nest| {
            let is_empty = nest.members.is_empty();
            is_empty
                || nest.statement_count <= MAX_STATEMENTS
                    && nest.columns + op.fields().len() <= MAX_COLUMNS
        };
        let varies_alike = |nest: &Nest| nest.invariance == *invariance;
        // A kernel is at most one loop inside another, and only the innermost has a role.
        let is_plain = |nest: &Nest| nest.role == Role::Map && nest.inner.is_none();
        let has_siblings =
            |nest: &Nest| nest.role == role && outer.is_some() && nest.outer == outer;
        // No thread finishes a row of a sort, so the outer loop has no members either.
        let has_sort = |nest: &Nest| nest.inner.is_some_and(|id| self.nests[id].role == Role::Sort);
        holds(own, &|nest| !nest.role.is_exclusive() && !role.is_exclusive() && !has_sort(nest))
            && (role != Role::Sort || outer.is_none())
            && holds(own, &has_room)
            && holds(own, &varies_alike)
            && holds(outer, &varies_alike)
            && (role == Role::Map
                || own.is_some() && holds(own, &has_siblings)
                || holds(own, &is_plain) && holds(outer, &is_plain))
    }

    fn nest_at(&mut self, level: usize, space: &[SizeId], invariance: usize) -> usize {
        self.top = self.top.max(level);
        let highest = self.highest.entry(space.to_vec()).or_default();
        *highest = level.max(*highest);
        *self.by_level.entry((level, space.to_vec())).or_insert_with(|| {
            self.nests.push(Nest { level, space: space.to_vec(), invariance, ..Nest::default() });
            self.nests.len() - 1
        })
    }

    /// Calls `record` for each use of an input that follows from evaluating an operation at
    /// `places`.
    fn propagate_uses(
        &mut self,
        profile: &Profile,
        places: &[Use],
        mut record: impl FnMut(ArrayId, Use),
    ) {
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
                record(read.array, Use { path, repeated, depth, ..*place });
            }
            self.paths += groups;
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::CostModel;
    use crate::testing::*;

    #[test]
    fn a_producer_that_is_read_once_is_inlined() {
        check(
            &planned(input::<f32>().sin().reverse(0).sum()),
            &["pass 1", "fold", "sin(", "!pass"],
        );
    }

    #[test]
    fn a_producer_that_is_read_repeatedly_is_stored_unless_it_is_trivial() {
        let gathered = |xs: Acc<f32, Dim1>| planned(xs.gather(input::<i64>()));
        check(&gathered(input::<f32>() + 1.0), &["pass 1", " + 1.0", "!pass"]);
        check(&gathered(input::<f32>().sin().exp()), &["pass 1", "exp(", "<-", "pass 2", "!exp("]);
    }

    #[test]
    fn the_cost_model_decides_whether_to_recompute() {
        let sines = input::<f32>().sin();
        let program = traced(&sines + sines.reverse(0));
        let cpu = CostModel { has_costly_arithmetic: true, ..GPU };
        check(&crate::plan(program.clone(), GPU).unwrap(), &["pass 1", "sin(", "sin(", "!pass"]);
        check(&crate::plan(program, cpu).unwrap(), &["pass 1", "sin(", "!sin(", "pass 2", "!sin("]);
    }

    #[test]
    fn a_table_of_pairs_is_recomputed_even_on_a_cpu() {
        let xs = input::<f32>();
        let pairs = generate([xs.len(), xs.len()], |[i, j]| (xs.at([i]) - xs.at([j])).exp());
        let cpu = CostModel { has_costly_arithmetic: true, ..GPU };
        let plan = crate::plan(traced((pairs.sum(), pairs.sum_axis(0))), cpu).unwrap();
        check(&plan, &["pass 1", "exp(", "exp(", "!pass"]);
    }

    #[test]
    fn compute_forces_a_store() {
        check(
            &planned((input::<f32>() + 1.0).compute().sum()),
            &[" + 1.0", "<-", "pass 2", "fold"],
        );
    }

    #[test]
    fn sibling_folds_share_a_loop_and_its_loads() {
        let xs = input::<f32>();
        let plan = planned((xs.sum(), (&xs * &xs).sum()));
        check(&plan, &["pass 1", "fold", "a0[", "!a0[", "!fold", "!pass"]);
    }

    #[test]
    fn a_fold_and_a_scan_do_not_share_a_loop() {
        let xs = input::<f32>();
        assert_eq!(planned((xs.sum(), xs.scanl1(|a, b| a + b))).work().len(), 2);
    }

    #[test]
    fn maps_fuse_into_both_sides_of_a_scan() {
        let plan = planned(input::<f32>().sin().scanl1(|a, b| a + b).cos());
        check(&plan, &["pass 1", "scan", "sin(", "then", "cos(", "!pass"]);
    }
}
