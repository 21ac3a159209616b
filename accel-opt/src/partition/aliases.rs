//! This module gives a separate name, an *alias*, to each pattern in which a kernel reads one
//! column, so that each pattern gets its own window. `xs[i] - xs[0]` then needs two short ranges,
//! and not everything between them.

use accel_ir::builder::{Builder, Copier, Rules, rewrite};
use accel_ir::poly::{Atom, Forms, Term};
use accel_ir::{ArrayId, Binary, Code, Def, Id, IdVec, Loop, Op, Value, Values};
use rustc_hash::FxHashMap;

use super::names::Names;

/// The most aliases of one column. Further patterns share the last alias, which bounds the number
/// of a kernel's arguments.
const MAX_ALIASES: usize = 8;

/// What the reads under one alias have in common.
#[derive(PartialEq)]
struct Pattern {
    /// The first index without its constant term, or `None` if it depends on more than axes and
    /// sizes.
    terms: Option<Vec<Term>>,
    /// -1 for reads that have wrapped around the start, 1 for those that have wrapped around the
    /// end, and otherwise 0.
    edge: i8,
}

struct Aliaser<'a> {
    names: &'a mut Names,
    forms: Forms<'static>,
    aliases: FxHashMap<ArrayId, Vec<(Pattern, ArrayId)>>,
    /// The reads that have been turned into branches, with an alias in each.
    branched: FxHashMap<Def, Value>,
    plain: IdVec<Value, bool>,
    /// The indices of the loops.
    axes: Vec<Value>,
}

/// Rewrites `code` to read through aliases, which it adds to `names`.
pub(super) fn separate(code: &Code, names: &mut Names) -> Code {
    let (aliases, branched, plain, axes) = Default::default();
    rewrite(&mut Aliaser { names, forms: Forms::interior(), aliases, branched, plain, axes }, code)
}

impl Rules for Aliaser<'_> {
    fn nest(&mut self, out: &mut Builder, from: &mut Copier<'_>, nest: &Loop) -> Vec<Value> {
        from.nest(out, self, nest, |own, _, axes| own.axes.extend(axes))
    }

    fn value(&mut self, out: &mut Builder, mut def: Def) -> Value {
        if def.op == Op::Binary(Binary::Wrap)
            && let Some((axis, offset)) = self.congruent(out, def.args[0], def.args[1])
        {
            def.args[0] = out.offset(axis, offset);
        }
        let (Op::Read(array), Some(&first)) = (def.op, def.args.first()) else {
            return out.push(def);
        };
        if self.names.source(array).is_none() {
            return out.push(def);
        }
        let index = out.values()[first].clone();
        let is_choice = index.op == Op::Select
            && index.args[1..].iter().all(|&arm| self.is_plain(out.values(), arm));
        if !is_choice && index.op != Op::Binary(Binary::Wrap) {
            return self.read(out, array, &def, [first; 2], 0);
        }
        if let Some(&value) = self.branched.get(&def).filter(|&&value| out.is_visible(value)) {
            return value;
        }
        let value = match is_choice {
            true => out.if_else(index.args[0], |out, which| {
                vec![self.read(out, array, &def, [index.args[1 + which]; 2], 0)]
            })[0],
            false => self.wrapping(out, array, &def, &index),
        };
        self.branched.insert(def, value);
        value
    }
}

impl Aliaser<'_> {
    /// An axis and an offset whose sum is congruent to `index` modulo `extent`, if `index` has
    /// already wrapped around that extent. A chain of periodic stencils then wraps only once.
    fn congruent(&self, out: &Builder, index: Value, extent: Value) -> Option<(Value, i64)> {
        // Short offsets cannot make an axis overflow.
        let split = |index: Value| match &out.values()[index] {
            Def { op: Op::Binary(Binary::Add), args, .. } => {
                Some((args[0], i64::from(i32::try_from(out.as_const(args[1])? as i64).ok()?)))
            }
            _ => Some((index, 0)),
        };
        let (inner, last) = split(index)?;
        let Def { op, args, .. } = &out.values()[inner];
        (*op == Op::Binary(Binary::Wrap) && args[1] == extent).then_some(())?;
        let (axis, first) = split(args[0])?;
        self.axes.contains(&axis).then_some((axis, first + last))
    }

    /// Whether a value depends on axes and sizes alone, perhaps through the divisions of a reshape.
    fn is_plain(&mut self, values: &Values, value: Value) -> bool {
        while self.plain.len() <= value.index() {
            let next = Value::new(self.plain.len());
            let is_known = |value: Value| value < next && self.plain[value];
            let is_plain = match &values[next] {
                Def { op: Op::Bound, .. } => true,
                Def { op: Op::Cast | Op::Binary(Binary::Div | Binary::Rem), args, .. } => {
                    args.iter().all(|&arg| is_known(arg))
                }
                _ => self.forms.of(values, next).atoms().all(|atom| match atom {
                    Atom::Size(_) => true,
                    Atom::Value(value) => is_known(value),
                }),
            };
            self.plain.push(is_plain);
        }
        self.plain[value]
    }

    /// Emits the read `def`, whose first `index` wraps around, with an alias for the interior and
    /// for each edge.
    fn wrapping(&mut self, out: &mut Builder, array: ArrayId, def: &Def, index: &Def) -> Value {
        let (at, extent) = (index.args[0], index.args[1]);
        let is_inside = out.binary(Binary::InBounds, at, extent);
        out.if_else(is_inside, |out, which| {
            if which == 0 {
                return vec![self.read(out, array, def, [at; 2], 0)];
            }
            let last = out.constant(index.ty, u64::MAX);
            let is_before = out.binary(Binary::Le, at, last);
            out.if_else(is_before, |out, which| {
                // This changes no index that reaches this branch, but lets interval analysis bound
                // it.
                let (op, limit, edge) = [(Binary::Min, last, -1), (Binary::Max, extent, 1)][which];
                let beyond = out.binary(op, at, limit);
                let within = out.binary(Binary::Wrap, beyond, extent);
                vec![self.read(out, array, def, [at, within], edge)]
            })
        })[0]
    }

    /// Emits the read `def` with `first` as its first index, under the alias for the pattern of
    /// `like`.
    fn read(
        &mut self,
        out: &mut Builder,
        array: ArrayId,
        def: &Def,
        [like, first]: [Value; 2],
        edge: i8,
    ) -> Value {
        let form = self.forms.of(out.values(), like);
        let is_plain = self.is_plain(out.values(), like);
        let moving = form.terms().iter().filter(|term| !term.factors.is_empty()).cloned();
        let pattern = Pattern { terms: is_plain.then(|| moving.collect()), edge };
        let known = self.aliases.entry(array).or_default();
        let name = match known.iter().find(|(other, _)| *other == pattern) {
            Some((_, name)) => *name,
            None if known.len() == MAX_ALIASES => known[MAX_ALIASES - 1].1,
            None => {
                let source = self.names.source(array).filter(|_| !known.is_empty());
                let name = source.map_or(array, |source| self.names.alias(array, source));
                known.push((pattern, name));
                name
            }
        };
        let mut args = def.args.clone();
        args[0] = first;
        out.push(Def { ty: def.ty, op: Op::Read(name), args })
    }
}
