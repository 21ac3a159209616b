//! This module holds what is known of sizes and columns at some point of a program.
//!
//! Reverse code runs after the checks of its block, so it may rely on them all. That is more than the
//! simplifier knows, which names two sizes alike only where it can do so throughout their scope.

use accel_ir::poly::{Atom, Poly};
use accel_ir::{
    ArrayId, Control, Flow, HostStmt, Id, Instr, Kind, Op, Program, Renaming, Requirement, Rule,
    Signature, SizeDef, SizeId, SizeOp, sizes_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::prune::dependences;
use crate::dependence::dependents;
use crate::origins::Origins;

/// A size is expanded through at most this many definitions.
const MAX_DEPTH: usize = 6;

/// What a check has shown, which holds only within its block.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Checked {
    /// The size has an alias.
    Equal(SizeId),
    Positive(SizeId),
    EqualCounts([Poly; 2]),
}

#[derive(Default)]
pub(super) struct Facts {
    /// A union-find forest of equal sizes.
    aliases: FxHashMap<SizeId, SizeId>,
    definitions: FxHashMap<SizeId, Poly>,
    checked: FxHashSet<Checked>,
    /// The members of `checked` in order, so that a block can remove its own when it ends.
    log: Vec<Checked>,
    /// The extents of the states of loops that are the same at the start of each iteration.
    steady: FxHashSet<SizeId>,
    /// The columns that follow from sizes and scalars alone.
    regular: FxHashSet<ArrayId>,
    /// For each column that only repeats another along new leading axes, that other.
    replicas: FxHashMap<ArrayId, ArrayId>,
}

impl Facts {
    /// What holds throughout a simplified program, whose operations use `canonical` names.
    pub fn of(program: &Program, canonical: &dyn Fn(SizeId) -> SizeId) -> Facts {
        let (mut facts, origins) = (Facts::default(), Origins::of(program, canonical));
        let sizes = (0..program.signature.size_count).map(SizeId::new);
        facts.aliases.extend(sizes.map(|size| (size, canonical(size))).filter(|(a, b)| a != b));
        let mut visit = |instr: &Instr| match instr {
            Instr::Control(own) if matches!(own.flow, Flow::For(_) | Flow::While) => {
                let params = own.blocks.iter().flat_map(|block| sizes_of(&block.params));
                facts.steady.extend(params.filter(|&size| origins.link(size).is_some()));
            }
            _ => {}
        };
        program.body.iter().for_each(|instr| instr.each(&mut visit));
        facts
    }

    /// Learns that what held of some sizes holds of their copies.
    pub fn learn_copies(&mut self, defined: &[SizeId], names: &Renaming) {
        for size in defined {
            if self.steady.contains(size) {
                self.steady.insert(names.size(*size));
            }
            if let Some(&alias) =
                self.aliases.get(size).filter(|_| !self.checked.contains(&Checked::Equal(*size)))
            {
                let [own, alias] = [*size, alias].map(|size| self.root(names.size(size)));
                self.aliases
                    .extend((own == names.size(*size) && own != alias).then_some((own, alias)));
            }
        }
    }

    /// A mark for [`forget_since`](Self::forget_since).
    pub fn mark(&self) -> usize {
        self.log.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        for fact in self.log.drain(mark..) {
            self.checked.remove(&fact);
            if let Checked::Equal(size) = fact {
                self.aliases.remove(&size);
            }
        }
    }

    /// Learns from instructions that have run, leaving out their blocks.
    pub fn learn(&mut self, body: &[Instr], signature: &Signature) {
        self.learn_regular(body, signature);
        // A loop saves its states before the checks that follow it, so it may not rely on those.
        let (mark, mut known) = (self.mark(), 0);
        for (at, instr) in body.iter().enumerate() {
            if let Instr::Control(control) = instr
                && matches!(control.flow, Flow::For(_) | Flow::While)
            {
                self.learn_sizes(&body[std::mem::replace(&mut known, at)..at]);
                self.learn_steady(control, signature);
            }
        }
        self.forget_since(mark);
        self.learn_sizes(body);
        self.replicas.extend(body.iter().filter_map(replica));
    }

    fn learn_steady(&mut self, control: &Control, signature: &Signature) {
        let (mark, step) = (self.mark(), &control.blocks[control.blocks.len() - 1]);
        self.learn_sizes(&step.body);
        // An extent that each iteration checks against an invariant is steady until the last has run.
        let (varying, mut invariants) = (dependents(step, signature).1.sizes, FxHashSet::default());
        for instr in &step.body {
            if let Instr::Host(HostStmt::Require(check)) = instr {
                let fixed = check.operands.iter().filter(|&own| !varying.contains(own));
                invariants.extend(fixed.map(|&own| self.form(own)));
            }
        }
        let state = sizes_of(&step.params[step.params.len() - control.init.len()..]);
        for ((own, next), first) in state.zip(sizes_of(&step.yields)).zip(sizes_of(&control.init)) {
            let is_checked = invariants.contains(&self.form(own));
            if is_checked || self.are_equal(next, own) || self.are_equal(next, first) {
                self.steady.insert(own);
            }
        }
        self.forget_since(mark);
    }

    fn learn_regular(&mut self, body: &[Instr], signature: &Signature) {
        let computes = |instr: &&Instr| {
            matches!(instr, Instr::Work(_) | Instr::Sort(_) | Instr::Trim(_) | Instr::Control(_))
        };
        let computed = || body.iter().filter(computes);
        let defined = FxHashSet::from_iter(computed().flat_map(|instr| instr.definitions().1));
        let is_plain = |regular: &FxHashSet<ArrayId>, own: &ArrayId| {
            regular.contains(own) || signature.arrays[*own].shape.is_empty()
        };
        let sources = computed()
            .flat_map(Instr::uses)
            .filter(|own| !defined.contains(own) && !is_plain(&self.regular, own));
        let (graph, _) = dependences(body, &[], signature);
        let data = graph.after(sources);
        for instr in computed() {
            // A scalar counts as no data, wherever it comes from.
            let is_regular = instr.uses().iter().all(|own| is_plain(&self.regular, own));
            self.regular.extend(
                instr.results().into_iter().filter(|&own| is_regular || !data.contains(own)),
            );
        }
    }

    fn learn_sizes(&mut self, body: &[Instr]) {
        let mut checks = Vec::new();
        for instr in body {
            match instr {
                &Instr::Host(HostStmt::Size(size, def)) => {
                    self.definitions.extend(form(def).map(|own| (size, own)))
                }
                Instr::Host(HostStmt::Require(requirement)) => checks.push(requirement),
                _ => {}
            }
        }
        checks.iter().for_each(|check| self.learn_equalities(check));
        for Requirement { rule, operands, .. } in checks {
            match *rule {
                Rule::AtLeast(1.., _) => self.add(Checked::Positive(self.root(operands[0]))),
                Rule::EqualCounts { rank } => {
                    let counts = self.counts([&operands[..rank], &operands[rank..]]);
                    counts.into_iter().for_each(|own| self.add(Checked::EqualCounts(own)));
                }
                _ => {}
            }
        }
    }

    fn learn_equalities(&mut self, Requirement { rule, operands, .. }: &Requirement) {
        let (first, second) = operands.split_at(operands.len() / 2);
        for axis in 0..first.len() {
            let other = match *rule {
                Rule::EqualShapes | Rule::EqualSlices => axis,
                Rule::EqualBeside(differing) if axis != differing => axis,
                Rule::Product if axis + 2 < first.len() => axis,
                Rule::Product if axis + 1 == first.len() => axis - 1,
                _ => continue,
            };
            let mut roots = [first[axis], second[other]].map(|size| self.root(size));
            roots.sort_by_key(|size| (self.definitions.contains_key(size), *size));
            if roots[0] != roots[1] {
                self.aliases.insert(roots[1], roots[0]);
                self.add(Checked::Equal(roots[1]));
            }
        }
    }

    fn add(&mut self, fact: Checked) {
        if self.checked.insert(fact.clone()) {
            self.log.push(fact);
        }
    }

    fn root(&self, mut size: SizeId) -> SizeId {
        while let Some(&alias) = self.aliases.get(&size) {
            size = alias;
        }
        size
    }

    /// A polynomial in terms of the sizes that have no arithmetic definition.
    pub fn expand(&self, form: &Poly) -> Poly {
        self.expand_within(form, MAX_DEPTH).unwrap_or_else(|| form.clone())
    }

    fn expand_within(&self, form: &Poly, depth: usize) -> Option<Poly> {
        let factor = |atom: Atom| {
            let Atom::Size(size) = atom else { return atom.into() };
            let (root, is_shallow) = (self.root(size), depth > 0);
            let defined = self.definitions.get(&root).filter(|_| is_shallow);
            defined
                .and_then(|own| self.expand_within(own, depth - 1))
                .unwrap_or(Atom::Size(root).into())
        };
        form.terms().iter().try_fold(Poly::default(), |sum, term| {
            let mut factors = term.factors.iter().map(|&atom| factor(atom));
            sum.plus(&factors.try_fold(Poly::from(term.coefficient), |all, own| all.times(&own))?)
        })
    }

    /// A size, [expanded](Self::expand).
    pub fn form(&self, size: SizeId) -> Poly {
        self.expand(&Atom::Size(size).into())
    }

    pub fn are_equal(&self, a: SizeId, b: SizeId) -> bool {
        self.form(a) == self.form(b)
    }

    fn counts(&self, shapes: [&[SizeId]; 2]) -> Option<[Poly; 2]> {
        let count = |shape: &[SizeId]| {
            shape.iter().try_fold(Poly::from(1), |all, &own| all.times(&self.form(own)))
        };
        Some([count(shapes[0])?, count(shapes[1])?])
    }

    /// Whether `to` has as many elements as `from`.
    pub fn is_reshape(&self, from: &[SizeId], to: &[SizeId]) -> bool {
        self.counts([from, to]).is_some_and(|own| {
            own[0] == own[1] || self.checked.contains(&Checked::EqualCounts(own))
        })
    }

    /// Whether an expanded polynomial is known to be at least 1.
    pub fn is_positive(&self, form: &Poly) -> bool {
        let is_checked = |atom| matches!(atom, Atom::Size(size) if self.checked.contains(&Checked::Positive(size)));
        matches!(form.terms(), [term] if term.coefficient > 0) && form.atoms().all(is_checked)
    }

    /// Whether an extent of the state of a loop is that of its initial state in every iteration.
    pub fn is_steady(&self, param: SizeId) -> bool {
        self.steady.contains(&param)
    }

    /// Whether a column follows from sizes and scalars alone, and so is no data.
    pub fn is_regular(&self, array: ArrayId) -> bool {
        self.regular.contains(&array)
    }

    /// The column that `array` repeats along new leading axes, if it does.
    pub fn replicated(&self, array: ArrayId) -> Option<ArrayId> {
        self.replicas.get(&array).copied()
    }
}

fn form(def: SizeDef) -> Option<Poly> {
    let (op, [a, b]) = match def {
        SizeDef::Const(value) => return Some(value.into()),
        SizeDef::Binary(op, a, b, _) => (op, [a, b].map(|own| Poly::from(Atom::Size(own)))),
        SizeDef::Read(_) => return None,
    };
    match op {
        SizeOp::Add => a.plus(&b),
        SizeOp::Sub => a.minus(&b),
        SizeOp::Mul => a.times(&b),
        SizeOp::Min | SizeOp::Max if a == b => Some(a),
        _ => None,
    }
}

fn replica(instr: &Instr) -> Option<(ArrayId, ArrayId)> {
    let Instr::Work(op) = instr else { return None };
    let (Kind::Generate { .. }, &[value]) = (&op.kind, &op.element.body.yields[..]) else {
        return None;
    };
    let (def, axes) = (&op.element.values[value], &op.element.body.params);
    let Op::Read(source) = def.op else { return None };
    (def.args.len() < axes.len() && axes.ends_with(&def.args)).then_some((op.results[0], source))
}
