//! This module copies scalar code into a [`Builder`], under rules that may rewrite it on the way.
//!
//! Simplification, inlining and unrolling are all such copies. They differ in their [`Rules`], and
//! in the values that they bind to the parameters.

use super::{Builder, Runs};
use crate::induction::counter;
use crate::{Code, Def, IdVec, Loop, Region, Sink, SizeId, Stmt, Store, Value, Values};

/// The hooks by which a copy rewrites code. A hook sees arguments that have already been translated
/// to values of the destination.
pub trait Rules: Sized {
    /// Copies the definition of one value.
    fn value(&mut self, out: &mut Builder, def: Def) -> Value;

    /// Copies a store.
    fn store(&mut self, out: &mut Builder, store: Store) {
        out.stmt(Stmt::Store(store));
    }

    /// Copies a loop, whose contents are not yet translated, and returns its results.
    fn nest(&mut self, out: &mut Builder, from: &mut Copier<'_>, nest: &Loop) -> Vec<Value> {
        from.nest(out, self, nest, |_, _, _| {})
    }

    /// Reports that the induction variable of a sequential loop is at least `first` and less than
    /// `end`.
    fn counter(&mut self, _out: &Builder, _counter: Value, _first: Value, _end: SizeId) {}
}

/// Rules that change nothing.
#[derive(Debug)]
pub struct Plain;

impl Rules for Plain {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        out.push(def)
    }
}

/// The state of a copy: a map from each value of the source to its value in the destination.
#[derive(Debug, Clone)]
pub struct Copier<'a> {
    source: &'a Values,
    copies: IdVec<Value, Option<Value>>,
}

/// Copies the body of `code` with `args` for its parameters, and returns what it yields.
pub fn inline(
    out: &mut Builder,
    rules: &mut impl Rules,
    code: &Code,
    args: &[Value],
) -> Vec<Value> {
    Copier::new(&code.values).region(out, rules, &code.body, args)
}

/// Copies a whole function under `rules`. A kernel keeps its inner loops even if the copy no longer
/// uses their results, since its schedule is chosen for them.
pub fn rewrite(rules: &mut impl Rules, code: &Code) -> Code {
    let (mut out, params) = Builder::new(&code.types(&code.body.params));
    let yields = inline(&mut out, rules, code, &params);
    let mut code = out.into_code(yields);
    super::dead::remove_dead_code_within(&mut code, 2);
    code
}

impl<'a> Copier<'a> {
    /// A copy that has not begun.
    pub fn new(source: &'a Values) -> Self {
        Copier { source, copies: IdVec::filled(source.len(), None) }
    }

    /// The values of the source.
    pub fn source(&self) -> &'a Values {
        self.source
    }

    /// Copies the statements of `region` into the open region of `out`, and returns what `region`
    /// yields. A region may be copied many times.
    pub fn region(
        &mut self,
        out: &mut Builder,
        rules: &mut impl Rules,
        region: &Region,
        args: &[Value],
    ) -> Vec<Value> {
        self.bind(&region.params, args);
        self.stmts(out, rules, &region.stmts);
        self.translate(out, rules, &region.yields)
    }

    /// Copies some statements into the open region of `out`.
    pub fn stmts(&mut self, out: &mut Builder, rules: &mut impl Rules, stmts: &[Stmt]) {
        stmts.iter().for_each(|stmt| self.stmt(out, rules, stmt));
    }

    /// Copies a region of a loop into a new region with its own parameters. `prelude` receives
    /// those parameters, and may emit code before the copied statements.
    pub fn whole<R: Rules>(
        &mut self,
        out: &mut Builder,
        rules: &mut R,
        region: &Region,
        prelude: impl FnOnce(&mut R, &mut Builder, &[Value]),
    ) -> Region {
        let types: Vec<_> = region.params.iter().map(|&param| self.source[param].ty).collect();
        let runs = if types.is_empty() { Runs::AtMostOnce } else { Runs::Repeatedly };
        let params = out.open(runs, &types);
        prelude(rules, out, &params);
        let yields = self.region(out, rules, region, &params);
        out.close(yields)
    }

    /// Copies a loop that is not tiled, and returns its results. `prelude` runs at the start of its
    /// body, as for [`Copier::whole`].
    pub fn nest<R: Rules>(
        &mut self,
        out: &mut Builder,
        rules: &mut R,
        nest: &Loop,
        prelude: impl FnOnce(&mut R, &mut Builder, &[Value]),
    ) -> Vec<Value> {
        let extents = self.translate(out, rules, &nest.extents);
        let body = self.whole(out, rules, &nest.body, prelude);
        let mut copy = |region| self.whole(out, rules, region, |_, _, _| {});
        let operator = copy(&nest.operator);
        let sink = match &nest.sink {
            Sink::Scan { sweep, .. } => Sink::Scan { sweep: copy(sweep), tile: None },
            Sink::Segment(offsets) => Sink::Segment(copy(offsets)),
            Sink::Sort { window, radix_key, finish } => Sink::Sort {
                radix_key: *radix_key,
                finish: copy(finish),
                window: window.map(|ends| ends.map(|end| self.translate_one(out, rules, end))),
            },
            other => other.clone(),
        };
        out.nest(Loop { extents, body, operator, sink, results: Vec::new(), tile: None })
    }

    /// Maps values of the source to their copies.
    pub fn translate<C: FromIterator<Value>>(
        &mut self,
        out: &mut Builder,
        rules: &mut impl Rules,
        values: &[Value],
    ) -> C {
        values.iter().map(|&value| self.translate_one(out, rules, value)).collect()
    }

    /// Maps one value of the source to its copy.
    pub fn translate_one(
        &mut self,
        out: &mut Builder,
        rules: &mut impl Rules,
        value: Value,
    ) -> Value {
        self.copies[value].unwrap_or_else(|| {
            // Only a floating value can be missing here, since no statement defines it. If the rules
            // compute it, that copy is in scope only in the open region.
            let copy = rules.value(out, self.source[value].clone());
            self.copies[value] = out.values()[copy].op.is_floating().then_some(copy);
            copy
        })
    }

    /// Records `copies` as the translations of the source's `values`.
    pub fn bind(&mut self, values: &[Value], copies: &[Value]) {
        for (&value, &copy) in values.iter().zip(copies) {
            self.copies[value] = Some(copy);
        }
    }

    fn stmt(&mut self, out: &mut Builder, rules: &mut impl Rules, stmt: &Stmt) {
        match stmt {
            Stmt::Let(value) => {
                let def = &self.source[*value];
                let args = self.translate(out, rules, &def.args);
                self.copies[*value] = Some(rules.value(out, Def { args, ..*def }));
            }
            Stmt::If(choice) => {
                let test = self.translate_one(out, rules, choice.test);
                let results = out.if_else(test, |out, which| {
                    self.region(out, rules, &choice.branches[which], &[])
                });
                self.bind(&choice.results, &results);
            }
            Stmt::While(repeat) => {
                let init: Vec<Value> = self.translate(out, rules, &repeat.init);
                let counter = counter(repeat, self.source).map(|(k, end)| (k, init[k], end));
                let results = out.while_loop(init, repeat.is_bounded, |out, which, state| {
                    if let (Some((k, first, end)), 1) = (counter, which) {
                        rules.counter(out, state[k], first, end);
                    }
                    self.region(out, rules, &repeat.regions[which], state)
                });
                self.bind(&repeat.results, &results);
            }
            Stmt::Loop(nest) => {
                let results = rules.nest(out, self, nest);
                self.bind(&nest.results, &results);
            }
            Stmt::Store(store) => {
                let index = self.translate(out, rules, &store.index);
                let value = self.translate_one(out, rules, store.value);
                rules.store(out, Store { array: store.array, index, value });
            }
            Stmt::Vector(_) | Stmt::Barrier(_) | Stmt::Prefetch(..) => {
                unreachable!("the code of a thread is made last, and never copied")
            }
        }
    }
}
