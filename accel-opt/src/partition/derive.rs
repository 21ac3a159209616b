//! This module rewrites a kernel into the forms that run its parts and combine their results. Each
//! form is an ordinary kernel, so a back end needs no special code for partitioning.

use std::sync::OnceLock;

use accel_ir::builder::{Builder, Copier, Plain, Rules, Runs};
use accel_ir::{
    ArrayId, Binary, Code, Def, Loop, Op, Region, Shape, Sink, Stmt, Store, Type, Value,
};
use rustc_hash::FxHashSet;

use super::form::has_overlapped_tiles;
use super::names::Names;
use super::{Form, Output, aliases, outputs};
use crate::kernel::{Kernel, Layout, Purpose};

/// All the forms of one kernel.
#[derive(Debug)]
pub struct Split {
    /// Runs parts that hold whole rows, or the whole kernel.
    pub rows: Form,
    /// As `rows`, for a map, but in a kernel variant that can be cut at any point.
    pub flat: Option<Form>,
    /// As `rows`, but reading each array of several axes through a packed
    /// [`Subarray`](super::Subarray).
    pub with_subarrays: Option<Form>,
    /// The forms for parts of the inner loop, if there is one that can be cut.
    pub steps: Option<InnerForms>,
    /// For a scatter whose operator has an identity: the bits of each field of the identity, and
    /// the map that merges two copies of the target.
    pub merge: Option<(Vec<u64>, Combiner)>,
}

/// The forms for cutting an inner loop.
#[derive(Debug)]
pub struct InnerForms {
    /// Runs a range of the inner loop, and writes that range's total.
    pub part: Form,
    /// Combines the totals of adjacent parts.
    pub combine: Combiner,
    /// Runs the code after the inner loop, given the total of all its points.
    pub finish: Form,
    /// The columns to which `part` writes a total, and from which `finish` reads one.
    pub totals: Vec<ArrayId>,
    /// The further forms for a scan whose points need the prefix of all earlier parts.
    pub sharded_scan: Option<ShardedScan>,
}

impl InnerForms {
    /// Whether a part can hold only one row.
    pub fn is_by_rows(&self) -> bool {
        let is_own = |output: &Output| matches!(output, Output::Own | Output::Mirrored);
        self.sharded_scan.is_some() || self.part.outputs.iter().any(is_own)
    }
}

/// The forms that let several devices scan one row at once, by reducing and then scanning.
#[derive(Debug)]
pub struct ShardedScan {
    /// Computes only the total of a shard, and stores none of the scan's results.
    pub survey: Form,
    /// Scans one shard, starting from the prefix of the earlier shards. The total that it writes
    /// excludes that prefix.
    pub carried: Form,
    /// The columns that hold the prefix of the earlier shards.
    pub carry: Vec<ArrayId>,
    /// The column that holds the position of the shard's first point.
    pub first: ArrayId,
}

/// A map that combines two arrays element by element.
#[derive(Debug)]
pub struct Combiner {
    /// The map.
    pub form: Form,
    /// The columns of the earlier operand, and of the later one.
    pub operands: [Vec<ArrayId>; 2],
}

impl Split {
    /// Derives the forms of a kernel whose plan has `size_count` sizes.
    pub fn of(kernel: &Kernel, size_count: usize) -> Split {
        let (_, outer, _) =
            kernel.code.body.split_at_loop().expect("a kernel has its outermost loop");
        let mut deriver = Deriver { kernel, outer, names: Names::of(kernel), derivations: 0 };
        let nest = outer.body.first_loop().filter(|_| !kernel.holds_slices());
        let nest = nest.filter(|_| matches!(kernel.purpose, Purpose::Fold | Purpose::Scan(_)));
        let (code, is_map) =
            (deriver.out_of_place(), kernel.purpose == Purpose::Map && kernel.nesting.is_none());
        Split {
            rows: deriver.rows(&code),
            flat: is_map.then(|| hide_access_pattern(deriver.rows(&code))),
            with_subarrays: kernel
                .nesting
                .is_none()
                .then(|| deriver.rows(&code).with_subarrays(size_count))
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
    /// The kernel's code, with in-place updates undone: a map that would overwrite its input reads
    /// that input under a separate name.
    fn out_of_place(&mut self) -> Code {
        let (mut code, Region { params, stmts, .. }) = (self.kernel.code.clone(), &self.outer.body);
        for stmt in stmts.iter().filter(|_| self.kernel.nesting.is_none()) {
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

    /// Makes a form from `code`, taking all other properties of its kernel from `like`.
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
            // The host has already seen any earlier failure, and runs any loop over arrays itself.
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

    /// Classifies the `wanted` writes of the kernel, for parts that hold whole rows.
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

    /// A copy of the kernel that is described as a map over `outer`. The caller replaces its code.
    fn as_map(&self, outer: &Shape) -> Kernel {
        let (inner, element, unfused) = Default::default();
        let (outer, purpose) = (outer.clone(), Purpose::Map);
        // Short folds may come before or after the inner loop.
        let nesting = self.kernel.nesting.filter(|_| self.kernel.inner.is_some());
        Kernel { outer, inner, purpose, element, nesting, unfused, ..self.kernel.clone() }
    }

    /// The kernel's code up to its inner loop, followed by what `rest` builds in place of that loop
    /// and everything after it.
    fn replacing_inner_loop(
        &self,
        rest: impl FnOnce(&mut Builder, &mut Copier<'_>, &[Value]),
    ) -> Code {
        let is_loop = |stmt: &Stmt| matches!(stmt, Stmt::Loop(_));
        let before = |region: &'p Region| region.stmts.split(is_loop).next().unwrap_or_default();
        let (mut out, mut from) = (Builder::new(&[]).0, Copier::new(&self.kernel.code.values));
        from.stmts(&mut out, &mut Plain, before(&self.kernel.code.body));
        finish_with_loop(out, &self.kernel.outer, |out, row| {
            from.bind(&self.outer.body.params, row);
            from.stmts(out, &mut Plain, before(&self.outer.body));
            rest(out, &mut from, row);
        })
    }

    fn steps(&mut self, nest: &'p Loop) -> InnerForms {
        let Deriver { kernel, outer, .. } = *self;
        let types = &kernel.element;
        let (inside, needs_prefix) = outputs::of_steps(kernel, outer, nest);
        let totals = self.names.fresh(types, &kernel.outer);
        let stored = kernel.writes.iter().filter_map(|w| Some((w.array, *inside.get(&w.array)?)));
        let folded = Vec::from_iter(totals.iter().zip(0..).map(|(&a, k)| (a, Output::Total(k))));
        let writes = Vec::from_iter(stored.chain(folded.iter().copied()));

        let code = self.replacing_inner_loop(|out, from, row| {
            let total = from.nest(out, &mut Plain, nest, |_, _, _| {});
            store(out, &totals, row, &total);
        });
        let part = self.form(kernel, &code, &writes, true);

        let (map, operands) =
            (self.as_map(&kernel.outer), [0, 1].map(|_| self.names.fresh(types, &kernel.outer)));
        let code = self.replacing_inner_loop(|out, from, row| {
            let args = operands.each_ref().map(|arrays| load(out, arrays, types, row)).concat();
            let total = from.region(out, &mut Plain, &nest.operator, &args);
            store(out, &totals, row, &total);
        });
        let own = Vec::from_iter(totals.iter().map(|&array| (array, Output::Own)));
        let combine =
            Combiner { form: hide_access_pattern(self.form(&map, &code, &own, false)), operands };

        let code = self.replacing_inner_loop(|out, from, row| {
            from.bind(&nest.results, &load(out, &totals, types, row));
            let after = outer.body.split_at_loop().map_or(&[][..], |(.., after)| after);
            from.stmts(out, &mut Plain, after);
        });
        let rest = self.by_rows(|array| !inside.contains_key(&array));
        let finish = hide_access_pattern(self.form(&map, &code, &rest, false));

        let sharded_scan = match &nest.sink {
            Sink::Scan { sweep, .. } if needs_prefix => {
                Some(self.sharded_scan(nest, sweep, &totals, [&folded, &writes]))
            }
            _ => None,
        };
        InnerForms { part, combine, finish, totals, sharded_scan }
    }

    fn sharded_scan(
        &mut self,
        nest: &Loop,
        sweep: &Region,
        totals: &[ArrayId],
        [folded, writes]: [&[(ArrayId, Output)]; 2],
    ) -> ShardedScan {
        let (kernel, none) = (self.kernel, &Shape::new());
        let (types, fields) = (&kernel.element, kernel.element.len());
        let code = self.replacing_inner_loop(|out, from, row| {
            let fold = Loop { sink: Sink::Fold, ..nest.clone() };
            let body = Region { yields: nest.body.yields[..fields].to_vec(), ..nest.body.clone() };
            let total = from.nest(out, &mut DropStores, &Loop { body, ..fold }, |_, _, _| {});
            store(out, totals, row, &total);
        });
        let survey =
            self.form(&Kernel { purpose: Purpose::Fold, ..kernel.clone() }, &code, folded, false);

        let (carry, first) = (self.names.fresh(types, none), self.names.fresh(&[Type::I64], none));
        let code = self.replacing_inner_loop(|out, from, row| {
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
            let before = out.if_else(is_first, |out, which| match which {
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
        ShardedScan {
            survey,
            carried: self.form(kernel, &code, writes, false),
            carry,
            first: first[0],
        }
    }

    fn merge(&mut self) -> Option<(Vec<u64>, Combiner)> {
        let (Sink::Scatter(targets), Purpose::Scatter { shape, fieldwise: Some(ops), .. }) =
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
        let code = finish_with_loop(Builder::new(&[]).0, shape, |out, at| {
            let [a, b] = [&earlier, &later].map(|arrays| load(out, arrays, types, at));
            let both = Vec::from_iter((0..ops.len()).map(|k| out.binary(ops[k], a[k], b[k])));
            store(out, &merged, at, &both);
        });
        let own = Vec::from_iter(merged.iter().map(|&array| (array, Output::Own)));
        let form = hide_access_pattern(self.form(&self.as_map(shape), &code, &own, false));
        Some((identities, Combiner { form, operands: [earlier, later] }))
    }
}

/// Hides a map's access pattern, so that no back end chooses a kernel variant that takes only whole
/// slices.
fn hide_access_pattern(mut form: Form) -> Form {
    let Layout { has_loops, has_locals, may_tear, .. } = *form.kernel.layout();
    form.kernel.layout = Layout { has_loops, has_locals, may_tear, ..Layout::default() }.into();
    form
}

/// Finishes `out` with a loop over `shape`.
fn finish_with_loop(
    mut out: Builder,
    shape: &Shape,
    body: impl FnOnce(&mut Builder, &[Value]),
) -> Code {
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
struct DropStores;

impl Rules for DropStores {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        out.push(def)
    }

    fn store(&mut self, _: &mut Builder, _: Store) {}
}
