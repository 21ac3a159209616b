//! This module analyses sizes symbolically: it finds which are equal, and expresses each as a
//! polynomial of the others.
//!
//! A check that two shapes are equal lets later code use one size for both. That is sound only if
//! the check runs before any such code. So a program is cut into *stages*: one begins at each
//! block, and at each size that comes from a computed array. Every host statement moves to the
//! start of the earliest stage of its block in which its operands exist, and a size is replaced by
//! an equal one only on the strength of a check in its own stage.
//!
//! A size is never replaced by an equal one that varies with more loops: arrays of that size could
//! no longer be hoisted.

use accel_ir::poly::{Atom, Poly, SizeForms};
use accel_ir::{
    ArrayId, Flow, HostStmt, Id, IdVec, Instr, Library, Native, Port, Program, Requirement, Rule,
    SizeDef, SizeId, SizeOp, columns_of, sizes_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::LoopInvariance;

/// What is known of a program's sizes once its checks have passed.
#[derive(Debug)]
pub struct Extents {
    /// A union-find forest, in which each size points to an equal size of the same or an earlier
    /// stage.
    equals: IdVec<SizeId, SizeId>,
    forms: IdVec<SizeId, Poly>,
    never_negative: IdVec<SizeId, bool>,
    stages: IdVec<SizeId, usize>,
    last_stage: usize,
    invariance: LoopInvariance,
}

/// Moves the host statements of `program` as early as they can go, and returns what they establish
/// about its sizes.
pub fn analyse_extents(program: &mut Program) -> Extents {
    let (count, inputs) = (program.signature.size_count, &program.signature.inputs);
    let mut extents = Extents {
        equals: IdVec::default(),
        forms: IdVec::default(),
        never_negative: IdVec::filled(count, false),
        stages: IdVec::filled(count, 0),
        last_stage: 0,
        invariance: LoopInvariance::of(program),
    };
    for size in (0..count).map(SizeId::new) {
        extents.equals.push(size);
        extents.forms.push(Atom::Size(size).into());
    }
    extents.hoist(inputs, &mut program.body, &columns_of(inputs).collect());
    extents.learn_definitions(&program.body, &mut FxHashMap::default());
    for size in (0..count).map(SizeId::new) {
        extents.equals[size] = extents.root(size);
    }
    extents
}

type Definitions = FxHashMap<(SizeOp, SizeId, SizeId), SizeId>;

impl SizeForms for Extents {
    fn form(&self, size: SizeId) -> &Poly {
        &self.forms[self.canonical(size)]
    }
}

impl Extents {
    /// The representative of all the sizes that are known to equal `size`.
    pub fn canonical(&self, size: SizeId) -> SizeId {
        self.equals[size]
    }

    /// Whether a size, as an atom of a polynomial, is known to be zero or more.
    pub fn is_never_negative(&self, size: SizeId) -> bool {
        self.never_negative[size]
    }

    fn root(&mut self, mut size: SizeId) -> SizeId {
        while self.equals[size] != size {
            self.equals[size] = self.equals[self.equals[size]];
            size = self.equals[size];
        }
        size
    }

    /// Begins a stage that defines `extents`, and returns its number.
    fn begin_stage(&mut self, extents: impl IntoIterator<Item = SizeId>) -> usize {
        self.last_stage += 1;
        for size in extents {
            (self.stages[size], self.never_negative[size]) = (self.last_stage, true);
        }
        self.last_stage
    }

    /// Moves the host statements of a block to the starts of their stages, and learns from its
    /// checks.
    fn hoist(&mut self, params: &[Port], body: &mut Vec<Instr>, inputs: &FxHashSet<ArrayId>) {
        let first = self.begin_stage(sizes_of(params));
        let mut current = first;
        let mut keyed = Vec::with_capacity(body.len());
        for mut instr in body.drain(..) {
            if let Instr::Host(stmt) = &instr {
                let mut stage = stmt.operands().iter().fold(first, |at, &n| at.max(self.stages[n]));
                if stmt.array().is_some_and(|array| !inputs.contains(&array)) {
                    current = self.begin_stage([]);
                    stage = current;
                }
                match stmt {
                    HostStmt::Size(size, _) => self.stages[*size] = stage,
                    HostStmt::Require(requirement) => self.learn_check(requirement, stage),
                }
                keyed.push(((stage, 0), instr));
                continue;
            }
            if let Instr::Control(control) = &mut instr {
                control.blocks.iter_mut().for_each(|b| self.hoist(&b.params, &mut b.body, inputs));
            }
            let (key, defined) = ((current, 1), instr.new_sizes());
            if !defined.is_empty() {
                current = self.begin_stage(defined);
            }
            // A product has the shape that its fallback yields, whose sizes come from outside.
            if let Instr::Control(call) = &instr
                && call.flow == Flow::Foreign(Native::Library(Library::Matmul))
            {
                let pairs = sizes_of(&call.blocks[0].yields).zip(sizes_of(&call.results));
                pairs.for_each(|(known, size)| self.union(known, size, current));
            }
            keyed.push((key, instr));
        }
        keyed.sort_by_key(|(key, _)| *key);
        body.extend(keyed.into_iter().map(|(_, instr)| instr));
    }

    /// Records that `a` equals `b` from the start of `stage` on.
    fn union(&mut self, a: SizeId, b: SizeId, stage: usize) {
        let mut roots = [self.root(a), self.root(b)];
        let depth = |size| self.invariance.size_depth(size);
        roots.sort_by_key(|&size| (self.stages[size], depth(size), size));
        let [earlier, later] = roots;
        if self.stages[later] == stage && depth(earlier) <= depth(later) {
            self.equals[later] = earlier;
        }
    }

    fn learn_check(&mut self, Requirement { rule, operands, .. }: &Requirement, stage: usize) {
        let (first, second) = operands.split_at(operands.len() / 2);
        match rule {
            Rule::EqualShapes | Rule::EqualSlices | Rule::EqualBeside(_) => {
                for axis in (0..first.len()).filter(|&axis| *rule != Rule::EqualBeside(axis)) {
                    self.union(first[axis], second[axis], stage);
                }
            }
            Rule::Product => {
                let batch = first.len() - 2;
                (0..batch).for_each(|axis| self.union(first[axis], second[axis], stage));
                self.union(first[batch + 1], second[batch], stage);
            }
            Rule::Shape | Rule::AtLeast(0.., _) => {
                for &size in operands.iter().filter(|&&size| self.stages[size] == stage) {
                    self.never_negative[size] = true;
                }
            }
            _ => {}
        }
    }

    /// Numbers sizes by value: equal operations on equal sizes are equal, if the first is in scope
    /// at the second. Also records the polynomial of each size.
    fn learn_definitions(&mut self, body: &[Instr], known: &mut Definitions) {
        let mut own = Vec::new();
        for instr in body {
            match *instr {
                Instr::Host(HostStmt::Size(size, SizeDef::Const(value))) => {
                    self.forms[size] = value.into();
                }
                Instr::Host(HostStmt::Size(size, SizeDef::Binary(op, a, b, _))) => {
                    let (a, b) = (self.root(a), self.root(b));
                    let first = *known.entry((op, a, b)).or_insert(size);
                    own.extend((first == size).then_some((op, a, b)));
                    self.union(first, size, self.stages[first].max(self.stages[size]));
                    let (a, b) = (&self.forms[a], &self.forms[b]);
                    let form = match op {
                        SizeOp::Add => a.plus(b),
                        SizeOp::Sub => a.minus(b),
                        SizeOp::Mul => a.times(b),
                        _ => None,
                    };
                    if let Some(form) = form {
                        self.forms[size] = form;
                    }
                }
                Instr::Control(ref control) => {
                    control.blocks.iter().for_each(|b| self.learn_definitions(&b.body, known));
                }
                _ => {}
            }
        }
        own.iter().for_each(|key| _ = known.remove(key));
    }
}
