//! Stores the cached routines, and chooses which constants to promote.
//!
//! A structure may have several specializations, each with different constants compiled in. The
//! least recently used routine is evicted first.

use std::hash::BuildHasher;
use std::sync::Arc;

use accel_ir::Program;
use rustc_hash::FxBuildHasher;

use super::constants::{Constant, Pattern};
use super::grouping::Groupings;
use crate::exec::Routine;

/// The most routines that are cached in all. Each keeps its kernels loaded.
const MAX_ROUTINES: usize = 128;
/// The most routines for one structure, so that a structure whose constants cannot be promoted does
/// not evict all the others.
const MAX_SPECIALIZATIONS: usize = 8;
/// How many prepared functions of one structure may each have their own constants compiled in.
const MAX_EXACT: usize = 4;

/// A program without its constants. Source locations are part of it, since errors report them.
#[derive(PartialEq, Eq)]
pub(super) struct Structure {
    /// The hash is the first field, so that comparing unequal structures usually stops here.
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

/// A routine for one structure, with the pattern of constants that is compiled into it.
#[derive(Clone)]
pub(super) struct Specialization {
    pub pattern: Pattern,
    pub routine: Arc<dyn Routine>,
}

/// The outcome of a search.
pub(super) enum Found {
    Specialization(Specialization),
    /// No specialization fits, and the caller should make one with this pattern.
    Wanted(Pattern),
}

pub(super) struct Entry {
    /// Shared by all the specializations of the structure.
    structure: Arc<Structure>,
    specialization: Specialization,
    groupings: Groupings,
    /// The most recent constants whose literal plan was found to have these groupings.
    checked: Pattern,
    used: u64,
}

/// The cached routines. There are few enough for a linear search.
#[derive(Default)]
pub(super) struct Table {
    entries: Vec<Entry>,
    clock: u64,
}

impl Table {
    /// Returns the specialization for `constants`, if it can be identified without planning.
    pub fn lookup(
        &mut self,
        structure: &Structure,
        constants: &[Constant],
    ) -> Option<Specialization> {
        let is_known =
            |entry: &Entry| entry.groupings.is_empty() || entry.checked.admits(constants);
        let at = self.best(&self.siblings(structure), constants, is_known)?;
        Some(self.touch(at))
    }

    /// Among the `suitable` specializations that admit `constants`, finds the one with the most
    /// constants compiled in.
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

    /// Finds the specialization for `constants`, whose literal plan has `groupings`, or else
    /// chooses the pattern for a new one.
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
        // `run` drops its routine and `run1` keeps it. So a routine that is still held suggests a
        // family of prepared functions, each called often enough to repay its own compilation.
        // Concurrent runs on several threads look the same, but `MAX_EXACT` bounds that cost.
        let is_prepared = specializations().any(|known| Arc::strong_count(&known.routine) > 1);
        let never_promoted = specializations().all(|known| known.pattern.promoted() == 0);
        if is_prepared && never_promoted && siblings.len() < MAX_EXACT {
            return Found::Wanted(exact);
        }
        // A constant that has varied once stays promoted, so each new specialization admits more.
        Found::Wanted(specializations().fold(exact, |pattern, known| pattern.join(&known.pattern)))
    }

    /// Adds a specialization. Returns the one to use, and any evicted entry, which the caller
    /// should drop outside the lock.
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
        // Another thread may have added the same specialization meanwhile. Using its routine shares
        // its compiled kernels.
        let is_duplicate = |&&at: &&usize| {
            let other = &self.entries[at];
            other.specialization.pattern == entry.specialization.pattern
                && other.groupings == entry.groupings
        };
        if let Some(&duplicate) = siblings.iter().find(is_duplicate) {
            return (self.touch(duplicate), Some(entry));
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

    /// The positions of all the specializations of a structure.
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
