//! The routines that are kept, and the choice of what to promote.

use std::hash::BuildHasher;
use std::sync::Arc;

use accel_ir::Program;
use rustc_hash::FxBuildHasher;

use super::constants::{Constant, Pattern};
use super::grouping::Groupings;
use crate::exec::Routine;

/// The routines that are kept in all. Each keeps its kernels loaded.
const MAX_ROUTINES: usize = 128;
/// Those of one structure, so that one that cannot be promoted does not push out the others.
const MAX_SPECIALIZATIONS: usize = 8;
/// How many functions of one structure may each have their own constants compiled in.
const MAX_EXACT: usize = 4;

/// A program without its constants. It has its sites, which errors name.
#[derive(PartialEq, Eq)]
pub(super) struct Structure {
    /// It comes first, so that unequal structures are told apart at once.
    hash: u64,
    program: Program,
}

impl Structure {
    pub fn new(program: Program) -> Structure {
        Structure { hash: FxBuildHasher.hash_one(&program), program }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }
}

/// One way in which a structure was planned.
#[derive(Clone)]
pub(super) struct Specialization {
    pub pattern: Pattern,
    pub routine: Arc<dyn Routine>,
}

/// The outcome of a search.
pub(super) enum Found {
    Specialization(Specialization),
    /// None fits, and this is the one to make.
    Wanted(Pattern),
}

pub(super) struct Entry {
    /// Shared by all its variants.
    structure: Arc<Structure>,
    specialization: Specialization,
    groupings: Groupings,
    /// The latest constants that were found to have those groupings.
    checked: Pattern,
    used: u64,
}

/// It is small enough to scan.
#[derive(Default)]
pub(super) struct Table {
    entries: Vec<Entry>,
    clock: u64,
}

impl Table {
    /// The variant for `constants`, if that can be told without planning.
    pub fn recall(
        &mut self,
        structure: &Structure,
        constants: &[Constant],
    ) -> Option<Specialization> {
        let is_known =
            |entry: &Entry| entry.groupings.is_empty() || entry.checked.admits(constants);
        let at = self.best(&self.siblings(structure), constants, is_known)?;
        Some(self.touch(at))
    }

    /// Of the `suitable` variants that admit `constants`, the one that has most of them compiled in.
    fn best(
        &self,
        siblings: &[usize],
        constants: &[Constant],
        suitable: impl Fn(&Entry) -> bool,
    ) -> Option<usize> {
        let entries = siblings.iter().map(|&at| (at, &self.entries[at]));
        let fitting = entries
            .filter(|(_, one)| one.specialization.pattern.admits(constants) && suitable(one));
        fitting.min_by_key(|(_, entry)| entry.specialization.pattern.promoted()).map(|(at, _)| at)
    }

    /// The variant for `constants`, whose literal plan has `groupings`.
    pub fn find(
        &mut self,
        structure: &Structure,
        constants: &[Constant],
        groupings: &Groupings,
    ) -> Found {
        let (siblings, exact) = (self.siblings(structure), Pattern::exact(constants));
        if let Some(at) = self.best(&siblings, constants, |entry| entry.groupings == *groupings) {
            self.entries[at].checked = exact;
            return Found::Specialization(self.touch(at));
        }
        let specializations = || siblings.iter().map(|&at| &self.entries[at].specialization);
        // `run` lets go of its routine and `run1` does not. So one that is still held marks a family
        // of prepared functions, which are called often enough to repay a compilation each. Runs
        // on several threads look the same, but only until `MAX_EXACT` is reached.
        let is_prepared = specializations().any(|known| Arc::strong_count(&known.routine) > 1);
        let never_promoted = specializations().all(|known| known.pattern.promoted() == 0);
        if is_prepared && never_promoted && siblings.len() < MAX_EXACT {
            return Found::Wanted(exact);
        }
        // What has varied once stays promoted, so each new variant admits more than the last.
        Found::Wanted(specializations().fold(exact, |pattern, known| pattern.join(&known.pattern)))
    }

    /// Gives the variant to use, and what had to go, for the caller to drop outside the lock.
    pub fn insert(
        &mut self,
        structure: Structure,
        specialization: Specialization,
        groupings: Groupings,
        checked: Pattern,
    ) -> (Specialization, Option<Entry>) {
        let siblings = self.siblings(&structure);
        let structure = match siblings.first() {
            Some(&at) => self.entries[at].structure.clone(),
            None => Arc::new(structure),
        };
        let entry = Entry { structure, specialization, groupings, checked, used: 0 };
        // Another thread may have planned the same meanwhile. Sharing its routine shares its kernels.
        let is_twin = |&&at: &&usize| {
            let other = &self.entries[at];
            other.specialization.pattern == entry.specialization.pattern
                && other.groupings == entry.groupings
        };
        if let Some(&twin) = siblings.iter().find(is_twin) {
            return (self.touch(twin), Some(entry));
        }
        let used = |&at: &usize| self.entries[at].used;
        let oldest = if siblings.len() >= MAX_SPECIALIZATIONS {
            siblings.into_iter().min_by_key(used)
        } else if self.entries.len() >= MAX_ROUTINES {
            (0..self.entries.len()).min_by_key(used)
        } else {
            None
        };
        let evicted = oldest.map(|at| self.entries.swap_remove(at));
        self.entries.push(entry);
        (self.touch(self.entries.len() - 1), evicted)
    }

    /// The positions of the variants of a structure.
    fn siblings(&self, structure: &Structure) -> Vec<usize> {
        let Some(first) = self.entries.iter().position(|entry| *entry.structure == *structure)
        else {
            return Vec::new();
        };
        let shared = &self.entries[first].structure;
        let is_sibling = |&at: &usize| Arc::ptr_eq(&self.entries[at].structure, shared);
        (first..self.entries.len()).filter(is_sibling).collect()
    }

    fn touch(&mut self, at: usize) -> Specialization {
        self.clock += 1;
        self.entries[at].used = self.clock;
        self.entries[at].specialization.clone()
    }
}
