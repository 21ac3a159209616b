//! A pass: the work of one kernel.

use rustc_hash::FxHashSet;

use crate::error::Site;
use crate::ir::{ArrayId, Check, Code, Loop, Op, Region, Shape, Signature, Stmt, Type};

/// One outermost loop, with what was hoisted out of it.
///
/// The loop's body may hold one loop of its own, which folds. What stands before that inner loop
/// was hoisted out of it and has no effects; what stands after it finishes each row.
#[derive(Debug, Clone)]
pub struct Pass {
    /// The code, which has no parameters and yields nothing.
    pub code: Code,
    /// The extents of the outermost loop. There may be none.
    pub outer: Shape,
    /// The extents of the loop inside it, if there is one.
    pub inner: Option<Shape>,
    /// The columns that it reads.
    pub reads: Vec<Operand>,
    /// The columns that it defines.
    pub writes: Vec<Operand>,
    /// The checks that it makes. A failure is reported by its position here.
    pub checks: Vec<Check>,
    /// The number of statements in its code.
    pub weight: usize,
    /// The user's operations that it does, in program order.
    pub sites: Vec<Site>,
}

/// A column that a pass reads or writes.
#[derive(Debug, Clone, PartialEq)]
pub struct Operand {
    /// Which one.
    pub array: ArrayId,
    /// The type of its elements.
    pub ty: Type,
    /// Its extents.
    pub shape: Shape,
    /// Whether it is an input of rank 0, which is passed by value when the host holds it.
    pub is_scalar_input: bool,
}

impl Region {
    /// The statements before the region's loop, the loop, and the statements after it.
    pub fn split_at_loop(&self) -> Option<(&[Stmt], &Loop, &[Stmt])> {
        self.stmts.iter().enumerate().find_map(|(at, stmt)| match stmt {
            Stmt::Loop(nest) => Some((&self.stmts[..at], &**nest, &self.stmts[at + 1..])),
            _ => None,
        })
    }
}

impl Pass {
    /// Surveys fused code. Gives `None` if it turned out to have nothing to do.
    pub(super) fn new(
        code: Code,
        sites: Vec<Site>,
        signature: &Signature,
        is_input: impl Fn(ArrayId) -> bool,
    ) -> Option<Pass> {
        let shape = |nest: &Loop| -> Shape {
            let size = |&extent| match code.values[extent].op {
                Op::Size(size) => size,
                _ => unreachable!("the extents of a fused loop are sizes"),
            };
            nest.extents.iter().map(size).collect()
        };
        let (_, nest, _) = code.body.split_at_loop()?;
        let (outer, inner) = (shape(nest), nest.body.split_at_loop().map(|parts| shape(parts.1)));

        let operand = |array: ArrayId| {
            let column = &signature.arrays[array];
            let is_scalar_input = column.shape.is_empty() && is_input(array);
            Operand { array, ty: column.ty, shape: column.shape.clone(), is_scalar_input }
        };
        let (mut reads, mut writes, mut checks) = (Vec::new(), Vec::new(), Vec::new());
        let mut seen = FxHashSet::default();
        code.body.each_stmt(&mut |stmt, _| match stmt {
            Stmt::Store(store) => writes.push(operand(store.array)),
            Stmt::Let(value) => match code.values[*value].op {
                op @ Op::Read(array) if seen.insert(op) => reads.push(operand(array)),
                op @ Op::Fail(check) if seen.insert(op) => checks.push(check),
                _ => {}
            },
            _ => {}
        });
        Some(Pass { weight: code.body.weight(), code, outer, inner, reads, writes, checks, sites })
    }

    /// The columns that it reads, then those that it writes.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.reads.iter().chain(&self.writes)
    }

    /// The extents of all its axes, outermost first.
    pub fn space(&self) -> Shape {
        self.outer.iter().chain(self.inner.iter().flatten()).copied().collect()
    }
}
