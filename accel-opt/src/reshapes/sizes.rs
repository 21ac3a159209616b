//! This module tells which shapes hold equally many elements at a point of a program, and defines
//! the extents into which a merged axis is split.

use std::hash::Hash;

use accel_ir::error::Site;
use accel_ir::poly::{Atom, Poly, SizeForms};
use accel_ir::{HostStmt, Instr, Requirement, Rule, Shape, Signature, SizeDef, SizeId, SizeOp};
use rustc_hash::FxHashMap;

use crate::analysis::Extents;

/// What is known of sizes at the current point of a walk through the program.
pub(super) struct SizeFacts<'a> {
    extents: &'a Extents,
    /// The polynomials of the sizes that this pass has defined, which `extents` does not know.
    forms: FxHashMap<SizeId, Poly>,
    /// The definitions of those sizes that are in scope, so that equal ones get one name.
    defined: Scoped<(SizeOp, SizeId, SizeId), SizeId>,
    /// The pairs of shapes that the checks in scope have found to hold equally many elements.
    equal_counts: Scoped<[Shape; 2], ()>,
}

/// A map that can forget its latest entries.
struct Scoped<K, V> {
    entries: FxHashMap<K, V>,
    order: Vec<K>,
}

impl<K: Clone + Eq + Hash, V> Scoped<K, V> {
    fn new() -> Self {
        Scoped { entries: FxHashMap::default(), order: Vec::new() }
    }

    fn insert(&mut self, key: K, value: V) {
        if self.entries.insert(key.clone(), value).is_none() {
            self.order.push(key);
        }
    }

    fn truncate(&mut self, len: usize) {
        self.order.drain(len..).for_each(|key| _ = self.entries.remove(&key));
    }
}

/// Marks the facts that were known at the start of a block.
pub(super) struct Scope([usize; 2]);

impl<'a> SizeFacts<'a> {
    pub fn new(extents: &'a Extents) -> Self {
        let (forms, defined, equal_counts) = (FxHashMap::default(), Scoped::new(), Scoped::new());
        SizeFacts { extents, forms, defined, equal_counts }
    }

    pub fn scope(&self) -> Scope {
        Scope([self.defined.order.len(), self.equal_counts.order.len()])
    }

    /// Forgets what has been learnt since `scope` began.
    pub fn end_scope(&mut self, Scope([defined, equal_counts]): Scope) {
        self.defined.truncate(defined);
        self.equal_counts.truncate(equal_counts);
    }

    /// Learns from a statement that the walk has passed.
    pub fn learn(&mut self, stmt: &HostStmt) {
        if let HostStmt::Require(Requirement {
            rule: Rule::EqualCounts { rank }, operands, ..
        }) = stmt
        {
            let mut from = Vec::from_iter(operands.iter().map(|&n| self.extents.canonical(n)));
            let to = from.split_off(*rank);
            self.equal_counts.insert([from, to], ());
        }
    }

    /// Whether the extents of two shapes have the same product by their definitions.
    pub fn are_equal_products(&self, a: &[SizeId], b: &[SizeId]) -> bool {
        self.product(a).is_some_and(|product| Some(product) == self.product(b))
    }

    /// Whether two shapes hold equally many elements, by their definitions or by a check.
    pub fn hold_as_many(&self, from: &[SizeId], to: &[SizeId]) -> bool {
        self.equal_counts.entries.contains_key(&[from.to_vec(), to.to_vec()])
            || self.are_equal_products(from, to)
    }

    /// An extent for each of `shapes`, which together make up the axis `merged`. Their definitions
    /// are appended to `body`.
    ///
    /// The first extent is zero if the merged axis is empty. So a fold over a later part never has
    /// an empty row, and needs no seed.
    pub fn parts<'s>(
        &mut self,
        merged: SizeId,
        shapes: impl Iterator<Item = &'s [SizeId]>,
        site: Site,
        signature: &mut Signature,
        body: &mut Vec<Instr>,
    ) -> Shape {
        let mut define = |key @ (op, a, b)| {
            if let Some(&size) = self.defined.entries.get(&key) {
                return size;
            }
            let size = signature.new_size();
            body.push(Instr::Host(HostStmt::Size(size, SizeDef::Binary(op, a, b, site))));
            let form = self.product(&[a, b]).filter(|_| op == SizeOp::Mul);
            self.forms.insert(size, form.unwrap_or_else(|| Atom::Size(size).into()));
            self.defined.insert(key, size);
            size
        };
        let product =
            |shape: &[SizeId]| shape.iter().copied().reduce(|a, b| define((SizeOp::Mul, a, b)));
        let mut parts: Shape = shapes.filter_map(product).collect();
        parts[0] = define((SizeOp::Min, parts[0], merged));
        parts
    }

    fn product(&self, shape: &[SizeId]) -> Option<Poly> {
        let form = |size: &SizeId| self.forms.get(size).unwrap_or_else(|| self.extents.form(*size));
        shape.iter().try_fold(Poly::from(1), |product, size| product.times(form(size)))
    }
}
