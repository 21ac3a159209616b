//! Gives reads that move differently through one column a name each, so that each gets a window of
//! its own. `xs[i] - xs[0]` then needs two short stretches, and not all that lies between them.

use rustc_hash::FxHashMap;

use super::names::Names;
use crate::analysis::{Atom, Forms, Term};
use crate::ir::{ArrayId, Binary, Code, Def, Op, Value};
use crate::simplify::{Builder, Rules, rewrite};

/// Further ways of reading one column share a name, which bounds the arguments of a kernel.
const MAX_ALIASES: usize = 8;

/// What the reads under one name have in common.
#[derive(PartialEq)]
struct Motion {
    /// Their first index without its constant, or `None` if that depends on more than axes and sizes.
    terms: Option<Vec<Term>>,
    /// -1 or 1 for those that have wrapped around the start or the end.
    edge: i8,
}

struct Aliaser<'a> {
    names: &'a mut Names,
    forms: Forms<'static>,
    aliases: FxHashMap<ArrayId, Vec<(Motion, ArrayId)>>,
    wrapped: FxHashMap<Def, Value>,
}

pub(super) fn separate(code: &Code, names: &mut Names) -> Code {
    let (aliases, wrapped) = Default::default();
    rewrite(&mut Aliaser { names, forms: Forms::inside(), aliases, wrapped }, code)
}

impl Rules for Aliaser<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let (Op::Read(array), Some(&first)) = (def.op, def.args.first()) else {
            return out.push(def);
        };
        if self.names.source(array).is_none() {
            return out.push(def);
        }
        let index = out.values()[first].clone();
        if index.op != Op::Binary(Binary::Wrap) {
            return self.read(out, array, &def, [first; 2], 0);
        }
        if let Some(&value) = self.wrapped.get(&def).filter(|&&value| out.is_visible(value)) {
            return value;
        }
        let (at, extent) = (index.args[0], index.args[1]);
        let is_inside = out.binary(Binary::InBounds, at, extent);
        let value = out.choose(is_inside, |out, which| {
            if which == 0 {
                return vec![self.read(out, array, &def, [at; 2], 0)];
            }
            let last = out.constant(index.ty, u64::MAX);
            let is_before = out.binary(Binary::Le, at, last);
            out.choose(is_before, |out, which| {
                // This changes no index that comes here, but lets intervals see where it lies.
                let (op, limit, edge) = [(Binary::Min, last, -1), (Binary::Max, extent, 1)][which];
                let beyond = out.binary(op, at, limit);
                let within = out.binary(Binary::Wrap, beyond, extent);
                vec![self.read(out, array, &def, [at, within], edge)]
            })
        })[0];
        self.wrapped.insert(def, value);
        value
    }
}

impl Aliaser<'_> {
    /// `def` with `first` as its first index, under the name for those that move as `like` does.
    fn read(
        &mut self,
        out: &mut Builder,
        array: ArrayId,
        def: &Def,
        [like, first]: [Value; 2],
        edge: i8,
    ) -> Value {
        let form = self.forms.of(out.values(), like);
        let is_plain = form.atoms().all(|atom| match atom {
            Atom::Size(_) => true,
            Atom::Value(value) => out.values()[value].op == Op::Bound,
        });
        let moving = form.terms().iter().filter(|term| !term.factors.is_empty()).cloned();
        let motion = Motion { terms: is_plain.then(|| moving.collect()), edge };
        let known = self.aliases.entry(array).or_default();
        let name = match known.iter().find(|(other, _)| *other == motion) {
            Some((_, name)) => *name,
            None if known.len() == MAX_ALIASES => known[MAX_ALIASES - 1].1,
            None => {
                let source = self.names.source(array).filter(|_| !known.is_empty());
                let name = source.map_or(array, |source| self.names.alias(array, source));
                known.push((motion, name));
                name
            }
        };
        let mut args = def.args.clone();
        args[0] = first;
        out.push(Def { ty: def.ty, op: Op::Read(name), args })
    }
}
