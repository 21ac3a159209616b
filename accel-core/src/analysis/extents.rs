//! Symbolic extents: which sizes are equal, and what each is in terms of the others.
//!
//! A check that two shapes are equal lets later code use one size for both. That is sound only if
//! the check has run before any such code does. So a program is cut into *stages* at each size that
//! is read from a computed array, every host statement moves to the start of the earliest stage that
//! has its operands, and a size takes another's name only on a check in its own stage.

use rustc_hash::FxHashMap;

use super::{Atom, Poly};
use crate::ir::{HostStmt, Id, IdVec, Instr, Program, Rule, SizeDef, SizeId, SizeOp};

/// What is known of a program's sizes once its checks have passed.
#[derive(Debug)]
pub struct Extents {
    /// A forest in which each size points to an equal, earlier one.
    equals: IdVec<SizeId, SizeId>,
    forms: IdVec<SizeId, Poly>,
    never_negative: IdVec<SizeId, bool>,
}

/// Moves the host statements of `program` forward, and finds what they establish.
pub fn settle_extents(program: &mut Program) -> Extents {
    let stages = hoist_host_statements(program);
    let count = program.signature.size_count;
    let mut extents = Extents {
        equals: IdVec::default(),
        forms: IdVec::default(),
        never_negative: IdVec::filled(count, false),
    };
    for size in (0..count).map(SizeId::new) {
        extents.equals.push(size);
        extents.forms.push(Atom::Size(size).into());
    }
    for port in &program.signature.inputs {
        port.shape.iter().for_each(|&size| extents.never_negative[size] = true);
    }
    let statements = || {
        program.body.iter().filter_map(|instr| match instr {
            Instr::Host(stmt) => Some(stmt),
            Instr::Array(_) => None,
        })
    };
    statements().for_each(|stmt| extents.learn_check(stmt, &stages));
    let mut definitions = FxHashMap::default();
    for stmt in statements() {
        if let HostStmt::Size(size, def) = stmt {
            extents.learn_definition(*size, *def, &stages, &mut definitions);
        }
    }
    for size in (0..count).map(SizeId::new) {
        extents.equals[size] = extents.root(size);
    }
    extents
}

/// Gives the stage of each size.
fn hoist_host_statements(program: &mut Program) -> IdVec<SizeId, usize> {
    let mut is_input = IdVec::filled(program.signature.arrays.len(), false);
    for port in &program.signature.inputs {
        port.columns.iter().for_each(|&array| is_input[array] = true);
    }
    let mut stages = IdVec::filled(program.signature.size_count, 0);
    let mut current = 0;
    let mut keyed = Vec::with_capacity(program.body.len());
    for instr in program.body.drain(..) {
        let Instr::Host(stmt) = &instr else {
            keyed.push(((current, 1), instr));
            continue;
        };
        let mut stage = stmt.operands().iter().map(|&size| stages[size]).max().unwrap_or(0);
        if stmt.array().is_some_and(|array| !is_input[array]) {
            current += 1;
            stage = current;
        }
        if let HostStmt::Size(size, _) = stmt {
            stages[*size] = stage;
        }
        keyed.push(((stage, 0), instr));
    }
    keyed.sort_by_key(|(key, _)| *key);
    program.body.extend(keyed.into_iter().map(|(_, instr)| instr));
    stages
}

impl Extents {
    /// The one name of all the sizes that are known to equal `size`.
    pub fn canonical(&self, size: SizeId) -> SizeId {
        self.equals[size]
    }

    /// A size in terms of those that have no arithmetic definition.
    pub fn form(&self, size: SizeId) -> &Poly {
        &self.forms[self.canonical(size)]
    }

    /// Whether an atom of a form is known to be zero or more.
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

    /// Records that `a` equals `b` from the start of `stage` on.
    fn unite(&mut self, a: SizeId, b: SizeId, stage: usize, stages: &IdVec<SizeId, usize>) {
        let mut roots = [self.root(a), self.root(b)];
        roots.sort_by_key(|&size| (stages[size], size));
        let [earlier, later] = roots;
        if stages[later] == stage {
            self.equals[later] = earlier;
        }
    }

    fn learn_check(&mut self, stmt: &HostStmt, stages: &IdVec<SizeId, usize>) {
        let HostStmt::Require(requirement) = stmt else { return };
        let sizes = &requirement.operands;
        let stage = sizes.iter().map(|&size| stages[size]).max().unwrap_or(0);
        match requirement.rule {
            Rule::EqualShapes => {
                let (first, second) = sizes.split_at(sizes.len() / 2);
                first.iter().zip(second).for_each(|(&a, &b)| self.unite(a, b, stage, stages));
            }
            Rule::Shape => {
                for &size in sizes.iter().filter(|&&size| stages[size] == stage) {
                    self.never_negative[size] = true;
                }
            }
            _ => {}
        }
    }

    /// Equal operations on equal sizes are equal.
    fn learn_definition(
        &mut self,
        size: SizeId,
        def: SizeDef,
        stages: &IdVec<SizeId, usize>,
        definitions: &mut FxHashMap<(SizeOp, SizeId, SizeId), SizeId>,
    ) {
        let form = match def {
            SizeDef::Const(value) => Some(value.into()),
            SizeDef::Read(_) => None,
            SizeDef::Binary(op, a, b, _) => {
                let (a, b) = (self.root(a), self.root(b));
                let twin = *definitions.entry((op, a, b)).or_insert(size);
                self.unite(twin, size, stages[twin].max(stages[size]), stages);
                let (a, b) = (&self.forms[a], &self.forms[b]);
                match op {
                    SizeOp::Add => a.plus(b),
                    SizeOp::Sub => a.minus(b),
                    SizeOp::Mul => a.times(b),
                    _ => None,
                }
            }
        };
        if let Some(form) = form {
            self.forms[size] = form;
        }
    }
}
