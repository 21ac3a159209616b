//! Rewrites a pass into the forms that its parts and their joining need. Each is an ordinary pass, so
//! a device needs no kernels of its own for them.

use std::sync::OnceLock;

use accel_ir::builder::{Builder, Copier, Plain, Rules, Runs};
use accel_ir::{
    ArrayId, Binary, Code, Def, Loop, Op, Region, Shape, Sink, Stmt, Store, Type, Value,
};
use rustc_hash::FxHashSet;

use super::form::has_overlapped_tiles;
use super::names::Names;
use super::{Form, Output, aliases, outputs};
use crate::kernel::{Fusion, Kernel, Layout, Purpose};

/// All the forms of one pass.
#[derive(Debug)]
pub struct Split {
    /// For parts that hold whole rows, or all of the pass.
    pub rows: Form,
    /// The same for a map, in a class that can be cut anywhere.
    pub flat: Option<Form>,
    /// The same for parts that take only a box of each array of several axes.
    pub framed: Option<Form>,
    /// For parts of its inner loop.
    pub steps: Option<Steps>,
    /// If it scatters with an operator that has an identity: the bits of each field of that, and what
    /// joins two copies of the target.
    pub merge: Option<(Vec<u64>, Combiner)>,
}

/// The forms for cutting an inner loop.
#[derive(Debug)]
pub struct Steps {
    /// Does the work of some points, and gives their fold.
    pub part: Form,
    /// Joins the folds of adjacent parts.
    pub combine: Combiner,
    /// Does what follows the loop, from the fold of all its points.
    pub finish: Form,
    /// The columns under which `part` writes a fold, and `finish` reads it.
    pub totals: Vec<ArrayId>,
    /// For a scan whose points need the fold of all before them.
    pub carrying: Option<Carrying>,
}

impl Steps {
    /// Whether a part can hold only one row.
    pub fn is_by_rows(&self) -> bool {
        let is_own = |output: &Output| matches!(output, Output::Own | Output::Mirrored);
        self.carrying.is_some() || self.part.outputs.iter().any(is_own)
    }
}

/// What lets several devices scan one row at once.
#[derive(Debug)]
pub struct Carrying {
    /// Only folds.
    pub survey: Form,
    /// As [`Steps::part`], for points that follow a carry. Its total leaves that out.
    pub carried: Form,
    /// The columns of the carry.
    pub carry: Vec<ArrayId>,
    /// The column with the position of the first point after it.
    pub first: ArrayId,
}

/// A map that combines two elements in each place.
#[derive(Debug)]
pub struct Combiner {
    /// The map.
    pub form: Form,
    /// The columns of its earlier operand, and of its later one.
    pub operands: [Vec<ArrayId>; 2],
}

impl Split {
    /// Derives the forms, for a plan with this many sizes.
    pub fn of(kernel: &Kernel, size_count: usize) -> Split {
        let (_, outer, _) =
            kernel.code.body.split_at_loop().expect("a pass has its outermost loop");
        let mut deriver = Deriver { kernel, outer, names: Names::of(kernel), derivations: 0 };
        let nest = outer.body.first_loop().filter(|_| kernel.fusion != Some(Fusion::Rows));
        let nest = nest.filter(|_| matches!(kernel.purpose, Purpose::Fold | Purpose::Scan(_)));
        let (code, is_map) =
            (deriver.apart(), kernel.purpose == Purpose::Map && kernel.fusion.is_none());
        Split {
            rows: deriver.rows(&code),
            flat: is_map.then(|| plain(deriver.rows(&code))),
            framed: kernel
                .fusion
                .is_none()
                .then(|| deriver.rows(&code).framed(size_count))
                .flatten(),
            steps: nest.map(|nest| deriver.steps(nest)),
            merge: deriver.merge(),
        }
    }
}

struct Deriver<'p> {
    kernel: &'p Kernel,
    outer: &'p Loop,
    names: Names,
    derivations: usize,
}

impl<'p> Deriver<'p> {
    /// The code of the pass. A map that would overwrite its input reads that where it lies instead.
    fn apart(&mut self) -> Code {
        let (mut code, Region { params, stmts, .. }) = (self.kernel.code.clone(), &self.outer.body);
        for stmt in stmts.iter().filter(|_| self.kernel.fusion.is_none()) {
            if let Stmt::Store(Store { array, index, .. }) = stmt
                && index[..] == params[..]
                && self.names.operand(*array).shape == self.kernel.outer
                && let Some(old) = self.names.detach(*array)
            {
                let defs = code.values.items_mut().iter_mut();
                defs.filter(|def| def.op == Op::Read(*array))
                    .for_each(|def| def.op = Op::Read(old));
            }
        }
        code
    }

    /// Surveys some code that stands for `like`.
    fn form(
        &mut self,
        like: &Kernel,
        code: &Code,
        writes: &[(ArrayId, Output)],
        keeps_variant: bool,
    ) -> Form {
        let code = if has_overlapped_tiles(like) {
            code.clone()
        } else {
            aliases::separate(code, &mut self.names)
        };
        let (names, mut seen) = (&self.names, FxHashSet::default());
        let mut reads = code.reads();
        reads.retain(|&array| names.source(array).is_some() && seen.insert(array));
        if has_overlapped_tiles(like) {
            reads = like.reads.iter().map(|read| read.array).collect();
        }
        self.derivations += 1;
        let kernel = Kernel {
            code,
            reads: reads.iter().map(|&array| names.operand(array).clone()).collect(),
            writes: writes.iter().map(|&(array, _)| names.operand(array).clone()).collect(),
            // The host has seen any earlier failure, and runs any loop.
            follows_checks: false,
            is_repeated: false,
            derivation: self.derivations,
            layout: if keeps_variant {
                self.kernel.layout().clone().into()
            } else {
                OnceLock::new()
            },
            ..like.clone()
        };
        let sources = reads.iter().filter_map(|&array| names.source(array)).collect();
        Form::new(
            kernel,
            sources,
            writes.iter().map(|&(_, output)| output).collect(),
            keeps_variant,
        )
    }

    /// The writes of the pass that are `wanted`, for parts that hold whole rows.
    fn by_rows(&self, wanted: impl Fn(ArrayId) -> bool) -> Vec<(ArrayId, Output)> {
        let found = outputs::of_rows(self.kernel, self.outer);
        let arrays =
            self.kernel.writes.iter().map(|write| write.array).filter(|&array| wanted(array));
        arrays
            .map(|array| (array, found.get(&array).copied().unwrap_or(Output::Scattered)))
            .collect()
    }

    fn rows(&mut self, code: &Code) -> Form {
        let keeps_variant = self.kernel.inner.is_some() || has_overlapped_tiles(self.kernel);
        self.form(self.kernel, code, &self.by_rows(|_| true), keeps_variant)
    }

    /// The pass as a map over `outer`.
    fn as_map(&self, outer: &Shape) -> Kernel {
        let (inner, fusion, element, parts) = Default::default();
        let (outer, purpose) = (outer.clone(), Purpose::Map);
        // Short folds may stand before or after the inner loop.
        let fusion = self.kernel.fusion.filter(|_| self.kernel.inner.is_some()).or(fusion);
        Kernel { outer, inner, purpose, element, fusion, unfused: parts, ..self.kernel.clone() }
    }

    /// The code of the pass, with what `rest` builds in place of its inner loop and all after that.
    fn around(&self, rest: impl FnOnce(&mut Builder, &mut Copier<'_>, &[Value])) -> Code {
        let is_loop = |stmt: &Stmt| matches!(stmt, Stmt::Loop(_));
        let before = |region: &'p Region| region.stmts.split(is_loop).next().unwrap_or_default();
        let (mut out, mut from) = (Builder::new(&[]).0, Copier::new(&self.kernel.code.values));
        from.stmts(&mut out, &mut Plain, before(&self.kernel.code.body));
        over(out, &self.kernel.outer, |out, row| {
            from.bind(&self.outer.body.params, row);
            from.stmts(out, &mut Plain, before(&self.outer.body));
            rest(out, &mut from, row);
        })
    }

    fn steps(&mut self, nest: &'p Loop) -> Steps {
        let Deriver { kernel, outer, .. } = *self;
        let types = &kernel.element;
        let (inside, is_chained) = outputs::of_steps(kernel, outer, nest);
        let totals = self.names.fresh(types, &kernel.outer);
        let stored = kernel.writes.iter().filter_map(|w| Some((w.array, *inside.get(&w.array)?)));
        let folded = Vec::from_iter(totals.iter().zip(0..).map(|(&a, k)| (a, Output::Total(k))));
        let writes = Vec::from_iter(stored.chain(folded.iter().copied()));

        let code = self.around(|out, from, row| {
            let total = from.nest(out, &mut Plain, nest, |_, _, _| {});
            store(out, &totals, row, &total);
        });
        let part = self.form(kernel, &code, &writes, true);

        let (map, operands) =
            (self.as_map(&kernel.outer), [0, 1].map(|_| self.names.fresh(types, &kernel.outer)));
        let code = self.around(|out, from, row| {
            let args = operands.each_ref().map(|arrays| load(out, arrays, types, row)).concat();
            let total = from.region(out, &mut Plain, &nest.operator, &args);
            store(out, &totals, row, &total);
        });
        let own = Vec::from_iter(totals.iter().map(|&array| (array, Output::Own)));
        let combine = Combiner { form: plain(self.form(&map, &code, &own, false)), operands };

        let code = self.around(|out, from, row| {
            from.bind(&nest.results, &load(out, &totals, types, row));
            let after = outer.body.split_at_loop().map_or(&[][..], |(.., after)| after);
            from.stmts(out, &mut Plain, after);
        });
        let rest = self.by_rows(|array| !inside.contains_key(&array));
        let finish = plain(self.form(&map, &code, &rest, false));

        let carrying = match &nest.sink {
            Sink::Scan { sweep, .. } if is_chained => {
                Some(self.carrying(nest, sweep, &totals, [&folded, &writes]))
            }
            _ => None,
        };
        Steps { part, combine, finish, totals, carrying }
    }

    fn carrying(
        &mut self,
        nest: &Loop,
        sweep: &Region,
        totals: &[ArrayId],
        [folded, writes]: [&[(ArrayId, Output)]; 2],
    ) -> Carrying {
        let (kernel, none) = (self.kernel, &Shape::new());
        let (types, fields) = (&kernel.element, kernel.element.len());
        let code = self.around(|out, from, row| {
            let fold = Loop { sink: Sink::Fold, ..nest.clone() };
            let body = Region { yields: nest.body.yields[..fields].to_vec(), ..nest.body.clone() };
            let total = from.nest(out, &mut Unstored, &Loop { body, ..fold }, |_, _, _| {});
            store(out, totals, row, &total);
        });
        let survey =
            self.form(&Kernel { purpose: Purpose::Fold, ..kernel.clone() }, &code, folded, false);

        let (carry, first) = (self.names.fresh(types, none), self.names.fresh(&[Type::I64], none));
        let code = self.around(|out, from, row| {
            let (earlier, start) =
                (load(out, &carry, types, &[]), load(out, &first, &[Type::I64], &[]));
            let extents: Vec<Value> = from.translate(out, &mut Plain, &nest.extents);
            let [body, operator] =
                [&nest.body, &nest.operator].map(|r| from.whole(out, &mut Plain, r, |_, _, _| {}));
            let params = out.open(Runs::Repeatedly, &kernel.code.types(&sweep.params));
            let (index, rest) = params.split_at(extents.len());
            let position =
                index.iter().zip(&extents).skip(1).fold(index[0], |outer, (&at, &extent)| {
                    let whole = out.binary(Binary::Mul, outer, extent);
                    out.binary(Binary::Add, whole, at)
                });
            let is_first = out.binary(Binary::Eq, position, start[0]);
            let mut follow = |out: &mut Builder, own: &[Value]| {
                from.region(out, &mut Plain, &nest.operator, &[&earlier, own].concat())
            };
            let through = follow(out, &rest[..fields]);
            let before = out.choose(is_first, |out, which| match which {
                0 => earlier.clone(),
                _ => follow(out, &rest[fields..2 * fields]),
            });
            from.region(
                out,
                &mut Plain,
                sweep,
                &[index, &through, &before, &rest[2 * fields..]].concat(),
            );
            let sink = Sink::Scan { sweep: out.close(Vec::new()), tile: None };
            let total = out.nest(Loop { extents, body, operator, sink, ..Loop::default() });
            store(out, totals, row, &total);
        });
        Carrying {
            survey,
            carried: self.form(kernel, &code, writes, false),
            carry,
            first: first[0],
        }
    }

    fn merge(&mut self) -> Option<(Vec<u64>, Combiner)> {
        let (Sink::Scatter(targets), Purpose::Scatter { shape, fieldwise: Some(ops) }) =
            (&self.outer.sink, &self.kernel.purpose)
        else {
            return None;
        };
        let (types, scattered) = (&self.kernel.element, self.by_rows(|_| true));
        let scattered = scattered.iter().filter(|(_, output)| *output == Output::Scattered);
        scattered.map(|(array, _)| array).eq(targets).then_some(())?;
        let identities =
            ops.iter().zip(types).map(|(op, &ty)| op.identity(ty)).collect::<Option<_>>()?;
        let [earlier, later, merged] = [0, 1, 2].map(|_| self.names.fresh(types, shape));
        let code = over(Builder::new(&[]).0, shape, |out, at| {
            let [a, b] = [&earlier, &later].map(|arrays| load(out, arrays, types, at));
            let both = Vec::from_iter((0..ops.len()).map(|k| out.binary(ops[k], a[k], b[k])));
            store(out, &merged, at, &both);
        });
        let own = Vec::from_iter(merged.iter().map(|&array| (array, Output::Own)));
        let form = plain(self.form(&self.as_map(shape), &code, &own, false));
        Some((identities, Combiner { form, operands: [earlier, later] }))
    }
}

/// Hides how a map meets memory, so that a device gives it no class that takes only whole slices.
fn plain(mut form: Form) -> Form {
    let Layout { has_loops, has_locals, may_tear, .. } = *form.kernel.layout();
    form.kernel.layout = Layout { has_loops, has_locals, may_tear, ..Layout::default() }.into();
    form
}

/// Finishes `out` with a loop over `shape`.
fn over(mut out: Builder, shape: &Shape, body: impl FnOnce(&mut Builder, &[Value])) -> Code {
    let runs = if shape.is_empty() { Runs::AtMostOnce } else { Runs::Repeatedly };
    let index = out.open(runs, &vec![Type::I64; shape.len()]);
    body(&mut out, &index);
    let body = out.close(Vec::new());
    let extents = shape.iter().map(|&extent| out.size(extent)).collect();
    out.nest(Loop { extents, body, ..Loop::default() });
    out.finish(Vec::new())
}

fn load(out: &mut Builder, arrays: &[ArrayId], types: &[Type], index: &[Value]) -> Vec<Value> {
    arrays.iter().zip(types).map(|(&a, &ty)| out.push(Def::new(ty, Op::Read(a), index))).collect()
}

fn store(out: &mut Builder, arrays: &[ArrayId], index: &[Value], values: &[Value]) {
    for (&array, &value) in arrays.iter().zip(values) {
        out.stmt(Stmt::Store(Store { array, index: index.into(), value }));
    }
}

/// Copies code without its stores.
struct Unstored;

impl Rules for Unstored {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        out.push(def)
    }

    fn store(&mut self, _: &mut Builder, _: Store) {}
}
