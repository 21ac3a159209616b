//! This module emits the code of a fused kernel: a copy of the second kernel, in which each read of
//! a result of the first is replaced by the code that computes it.

use accel_ir::builder::{Builder, Copier, Plain, Rules, Runs};
use accel_ir::poly::{Atom, Forms};
use accel_ir::{Args, ArrayId, Code, Def, Loop, Op, Region, Stmt, Store, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::kernel::{Kernel, Nesting};

/// Returns `None` if the second kernel reads at an index where the first cannot be computed for it,
/// or if the code would have more than `most` values.
pub(super) fn splice(
    first: &Kernel,
    second: &Kernel,
    nesting: Nesting,
    kept: &[ArrayId],
    most: usize,
) -> Option<Code> {
    let (hoisted, outer, _) = first.code.body.split_at_loop()?;
    let sources = sources(outer);
    if !first.writes.iter().all(|write| sources.contains_key(&write.array)) {
        return None;
    }
    let (mut out, _) = Builder::new(&[]);
    let mut producer = Copier::new(&first.code.values);
    producer.stmts(&mut out, &mut Plain, hoisted);
    let (known, index, forms) = (FxHashMap::default(), Vec::new(), Forms::interior());
    let mut splicer = Splicer {
        nesting,
        outer,
        producer,
        sources,
        kept,
        known,
        index,
        forms,
        most,
        is_sound: true,
    };
    Copier::new(&second.code.values).stmts(&mut out, &mut splicer, &second.code.body.stmts);
    splicer.is_sound.then(|| out.finish(Vec::new()))
}

/// For each column that is stored at every point of a loop, the body of that loop.
fn sources(outer: &Loop) -> FxHashMap<ArrayId, &Region> {
    let inner = outer.body.stmts.iter().filter_map(|stmt| match stmt {
        Stmt::Loop(nest) => {
            Some((&nest.body, [&outer.body.params[..], &nest.body.params].concat()))
        }
        _ => None,
    });
    let mut found = FxHashMap::default();
    for (region, index) in inner.chain([(&outer.body, outer.body.params.clone())]) {
        for stmt in &region.stmts {
            if let Stmt::Store(store) = stmt
                && store.index[..] == index
            {
                found.insert(store.array, region);
            }
        }
    }
    found
}

struct Splicer<'a> {
    nesting: Nesting,
    /// The outermost loop of the first kernel.
    outer: &'a Loop,
    producer: Copier<'a>,
    sources: FxHashMap<ArrayId, &'a Region>,
    kept: &'a [ArrayId],
    /// The elements of the first kernel that have been computed.
    known: FxHashMap<(ArrayId, Args), Value>,
    /// The axes of the loops that are open.
    index: Vec<Value>,
    forms: Forms<'a>,
    most: usize,
    is_sound: bool,
}

/// Copies code of the first kernel, and records what it would store.
struct Noting<'a> {
    known: &'a mut FxHashMap<(ArrayId, Args), Value>,
    kept: FxHashSet<ArrayId>,
}

impl Rules for Noting<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        out.push(def)
    }

    fn store(&mut self, out: &mut Builder, store: Store) {
        self.known.insert((store.array, store.index.clone()), store.value);
        if self.kept.contains(&store.array) {
            out.stmt(Stmt::Store(store));
        }
    }
}

impl Splicer<'_> {
    fn produce(&mut self, out: &mut Builder, region: &Region, index: &[Value], kept: &[ArrayId]) {
        let mut noting = Noting { known: &mut self.known, kept: kept.iter().copied().collect() };
        self.producer.region(out, &mut noting, region, index);
    }

    /// Begins the body of a loop with these axes.
    fn enter(&mut self, out: &mut Builder, axes: &[Value]) {
        self.index.extend(axes);
        let is_whole = !axes.is_empty() && self.index.len() == self.outer.extents.len();
        if is_whole && self.nesting.length.is_some() {
            self.produce(out, &self.outer.body, &self.index.clone(), self.kept);
        }
    }

    /// Whether each part of `index` is its own axis plus a constant, away from the edges.
    fn is_near(&mut self, out: &Builder, index: &[Value]) -> bool {
        index.len() == self.index.len()
            && index.iter().zip(&self.index).all(|(&at, &axis)| {
                let shift = self.forms.of(out.values(), at).minus(&Atom::Value(axis).into());
                shift.is_some_and(|shift| shift.as_constant().is_some())
            })
    }
}

impl Rules for Splicer<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let Op::Read(array) = def.op else { return out.push(def) };
        let Some(&source) = self.sources.get(&array) else { return out.push(def) };
        let key = (array, def.args);
        let find = |this: &Self, out: &Builder| {
            this.known.get(&key).copied().filter(|&value| out.is_visible(value))
        };
        let (index, rank) = (&key.1[..], self.outer.extents.len());
        if find(self, out).is_none() && self.is_sound && out.values().len() < self.most {
            let Nesting { length, rank: own_rank, .. } = self.nesting;
            match length {
                None if self.is_near(out, index) => self.produce(out, source, index, &[]),
                // Unrolling will find that the earlier loop has computed the same.
                Some(_) if rank < own_rank && index == self.index => {
                    self.produce(out, source, &index[rank..], &[]);
                }
                _ => {}
            }
        }
        find(self, out).unwrap_or_else(|| {
            self.is_sound = false;
            out.constant(def.ty, 0)
        })
    }

    fn nest(&mut self, out: &mut Builder, from: &mut Copier<'_>, nest: &Loop) -> Vec<Value> {
        let (open, rank) = (self.index.len(), self.outer.extents.len());
        if open > 0 || nest.extents.len() <= rank {
            let results = from.nest(out, self, nest, Self::enter);
            self.index.truncate(open);
            return results;
        }
        // A map over all the points becomes a loop over each row.
        let mut extents: Vec<Value> = from.translate(out, self, &nest.extents);
        let row = out.open(Runs::Repeatedly, &vec![Type::I64; rank]);
        self.enter(out, &row);
        let column = out.open(Runs::Repeatedly, &[Type::I64]);
        self.index.extend(column);
        from.region(out, self, &nest.body, &self.index.clone());
        let body = out.close(Vec::new());
        out.nest(Loop { extents: extents.split_off(rank), body, ..Loop::default() });
        let body = out.close(Vec::new());
        out.nest(Loop { extents, body, ..Loop::default() })
    }
}
