//! This module emits the code of each kernel, following a [`Placement`].
//!
//! It copies the element functions of a loop's members into one builder, and replaces each read of
//! an inlined array by the code that computes the element. The builder's CSE and hoisting then
//! apply across operations.

use std::cmp::Reverse;
use std::ops::Range;

use accel_ir::builder::{Builder, Rules, Runs, inline};
use accel_ir::{
    Args, ArrayId, ArrayOp, Binary, Def, Fold, Instr, Kind, Loop, Op, Region, Scatter, Sink,
    SizeId, Stmt, Store, Type, Value, columns_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Unit;
use super::placement::{Nest, Placement, Role};
use super::wide_sum::{Accumulators, Conversion};
use crate::analysis::colliding_axes;
use crate::kernel::{Kernel, Purpose, Step};

/// The steps of a block, in the order in which they run.
pub(super) fn steps(unit: &Unit<'_>, placement: &Placement) -> Vec<Step> {
    let mut needed: FxHashSet<ArrayId> = columns_of(unit.yields).collect();
    let mut roots: Vec<&Nest> = placement.nests.iter().filter(|n| n.outer.is_none()).collect();
    roots.sort_by_key(|nest| Reverse(nest.level));
    let mut fixed = placement.fixed.iter().peekable();

    // Go backwards, so that a column is stored only if a later step really loads it.
    let mut steps = Vec::new();
    loop {
        let level = roots.last().map_or(usize::MAX, |nest| nest.level);
        let step = if let Some(&(at, _)) = fixed.next_if(|(_, before)| *before < level) {
            Some(unit.fixed(at))
        } else if let Some(root) = roots.pop() {
            let form = Form::Plain;
            let emitter =
                Emitter { unit, placement, needed: &needed, form, kernel: Draft::default() };
            emitter.with_wide_sum(root).map(|kernel| Instr::Work(Box::new(kernel)))
        } else {
            steps.reverse();
            return steps;
        };
        needed.extend(step.iter().flat_map(Instr::uses));
        steps.extend(step);
    }
}

/// Emits one kernel.
struct Emitter<'a> {
    unit: &'a Unit<'a>,
    placement: &'a Placement,
    needed: &'a FxHashSet<ArrayId>,
    form: Form<'a>,
    kernel: Draft,
}

/// What a kernel does with the entries of its scatter.
#[derive(Clone, Copy)]
enum Form<'a> {
    /// The kernel scatters them as the program says.
    Plain,
    /// The kernel adds them to wide accumulators.
    Wide(&'a Accumulators),
    /// The kernel only converts the target's elements that they go to.
    Converts(&'a Accumulators, Conversion),
}

/// The state of the kernel that is being emitted.
#[derive(Default)]
struct Draft {
    /// The elements that have been computed or loaded, by column and index.
    known: FxHashMap<(ArrayId, Args), Value>,
    /// The positions of the operations whose code has been emitted.
    evaluated: Vec<usize>,
    /// The columns that the kernel defines, each with its default.
    writes: Vec<(ArrayId, Option<ArrayId>)>,
    sweep: Option<Sweep>,
}

/// The sweep of a scan, while it is being emitted.
struct Sweep {
    depth: usize,
    index: Args,
    /// The elements that the scan's body already has at the point's own index.
    offered: FxHashMap<ArrayId, Value>,
    /// The offered elements that the sweep has used, and which must therefore be carried to it.
    carried: Vec<Value>,
}

/// Operations that are folded or scanned together, each with the range of its fields in the
/// combined element.
type Siblings = Vec<(usize, Range<usize>)>;

impl Rules for Emitter<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let Op::Read(array) = def.op else { return out.push(def) };
        let key = (array, def.args.clone());
        if let Some(&value) = self.kernel.known.get(&key).filter(|&&value| out.is_visible(value)) {
            return value;
        }
        let sweep = self.kernel.sweep.as_mut().filter(|sweep| sweep.index == def.args);
        let value = if let Some(sweep) = sweep
            && let Some(&early) = sweep.offered.get(&array)
        {
            if out.is_visible(early) {
                return early;
            }
            sweep.carried.push(early);
            out.add_param(sweep.depth, def.ty)
        } else if let Some(&at) = self.unit.producers.get(&array)
            && self.placement.inlined[at]
        {
            let values = self.element(out, at, &def.args);
            self.remember(&self.unit.op(at).results, &def.args, &values);
            self.kernel.known[&key]
        } else {
            out.push(def)
        };
        self.kernel.known.insert(key, value);
        value
    }
}

impl Emitter<'_> {
    /// Emits the kernel of a loop nest, with a wide form if it has a scatter that may need one.
    fn with_wide_sum(self, root: &Nest) -> Option<Kernel> {
        let Emitter { unit, placement, needed, .. } = self;
        let mut kernel = self.kernel(root)?;
        for op in root.members.iter().map(|member| unit.op(member.at)) {
            if let Some(sums) = unit.accumulators.get(&op.results[0])
                && let Kind::Scatter(target) = &op.kind
            {
                let write = |form, needed: &FxHashSet<ArrayId>| {
                    Emitter { unit, placement, needed, form, kernel: Draft::default() }.kernel(root)
                };
                let convert =
                    |conversion| write(Form::Converts(sums, conversion), &FxHashSet::default());
                let sparse = [convert(Conversion::Fill)?, convert(Conversion::Round)?];
                let scatter = write(Form::Wide(sums), needed)?;
                kernel.wide = Some(Box::new(sums.wide_sum(unit, (op, target), scatter, sparse)));
            }
        }
        Some(kernel)
    }

    /// Emits the kernel of a loop nest, or returns `None` if it would write nothing.
    fn kernel(mut self, root: &Nest) -> Option<Kernel> {
        let (mut out, _) = Builder::new(&[]);
        let index = open_loop(&mut out, &root.space, &[]);
        if let Some(inner) = root.inner {
            match &self.placement.nests[inner] {
                nest if nest.role == Role::Sort => self.sort_loop(&mut out, nest, &index),
                nest => self.inner_loop(&mut out, nest, &index),
            }
        }
        let (mut yields, scatters) = self.members(&mut out, root, &index, |_| true);
        match (self.form, &scatters[..]) {
            (Form::Wide(sums), &[(at, _)]) => {
                let element = yields.split_off(yields.len() - self.unit.op(at).results.len());
                yields.extend(inline(&mut out, &mut self, &sums.functions.widen, &element));
            }
            (Form::Converts(..), _) => yields.clear(),
            _ => {}
        }
        let body = out.close(yields);
        let extents = root.space.iter().map(|&extent| out.size(extent)).collect();
        let (operator, sink, results) = Default::default();
        let mut nest = Loop { extents, body, operator, sink, results, tile: None };
        match (self.form, &scatters[..]) {
            (Form::Plain, &[(at, _)]) => {
                let (op, fields) = (self.unit.op(at), 0..self.unit.op(at).results.len());
                nest.operator = self.operator(&mut out, &vec![(at, fields)], &op.fields());
                nest.sink = Sink::Scatter(op.results.clone());
            }
            (Form::Wide(sums), _) => {
                let params = out.open(Runs::Repeatedly, &sums.functions.fields().repeat(2));
                let combined = inline(&mut out, &mut self, &sums.functions.operator, &params);
                (nest.operator, nest.sink) =
                    (out.close(combined), Sink::Scatter(sums.after.clone()));
            }
            _ => {}
        }
        out.stmt(Stmt::Loop(Box::new(nest)));

        let Draft { mut evaluated, writes, .. } = self.kernel;
        evaluated.sort_unstable();
        let mut sites: Vec<_> = evaluated.iter().map(|&at| self.unit.op(at).site).collect();
        sites.dedup();
        let is_input = |array| !self.unit.producers.contains_key(&array);
        (!writes.is_empty()).then_some(())?;
        let code = out.finish(Vec::new());
        let mut kernel = Kernel::new(code, &writes, sites, self.unit.signature, is_input);
        if let (Purpose::Scatter { collides, .. }, &[(at, _)]) =
            (&mut kernel.purpose, &scatters[..])
            && let op @ ArrayOp { kind: Kind::Scatter(target), .. } = self.unit.op(at)
        {
            *collides = !colliding_axes(op, target).is_empty();
        }
        Some(kernel)
    }

    /// Emits the inner loop of a sort, which is its only member.
    fn sort_loop(&mut self, out: &mut Builder, nest: &Nest, row: &[Value]) {
        let at = nest.members[0].at;
        let op @ ArrayOp { kind: Kind::Sort(sort), .. } = self.unit.op(at) else { return };
        let (index, _) = open_inner(out, nest, row, &[]);
        let words = self.element(out, at, &index);
        let types = out.types(&words);
        let body = out.close(words);

        let (place, words) = open_inner(out, nest, row, &types);
        let values = inline(out, self, &sort.finish, &[row, &words].concat());
        self.define(out, &op.results, &place, &values);
        let finish = out.close(Vec::new());
        let window = sort.first.map(|first| [first, sort.shape[row.len()]].map(|n| out.size(n)));
        let extents = vec![out.size(nest.space[row.len()])];
        out.nest(Loop {
            extents,
            body,
            sink: Sink::Sort { window, radix_key: sort.radix_key, finish },
            ..Loop::default()
        });
    }

    /// Emits the inner loop, which folds or scans, and then the code that applies the seeds.
    fn inner_loop(&mut self, out: &mut Builder, nest: &Nest, row: &[Value]) {
        let is_scan = matches!(nest.role, Role::Scan { .. });
        let (index, _) = open_inner(out, nest, row, &[]);
        let (yields, siblings) = self.members(out, nest, &index, |is_early| is_early || !is_scan);
        let available = |(key, &value): (&(ArrayId, Args), _)| {
            (is_scan && key.1[..] == index && out.is_visible(value)).then_some((key.0, value))
        };
        let offered = self.kernel.known.iter().filter_map(available).collect();
        let types = out.types(&yields);
        let mut body = out.close(yields);
        let operator = self.operator(out, &siblings, &types);

        let mut sink = Sink::Fold;
        if let Some(offsets) = self.unit.op(siblings[0].0).kind.offsets() {
            let k = out.open(Runs::Repeatedly, &[Type::I64]);
            let offset = inline(out, self, offsets, &k);
            sink = Sink::Segment(out.close(offset));
        } else if is_scan {
            let (index, steps) = open_inner(out, nest, row, &types.repeat(2));
            let (depth, own) = (out.depth(), index[..].into());
            self.kernel.sweep = Some(Sweep { depth, index: own, offered, carried: Vec::new() });
            let (through, before) = steps.split_at(types.len());
            for (at, fields) in &siblings {
                let values = [&through[fields.clone()], &before[fields.clone()]].concat();
                self.define(out, &self.unit.op(*at).results[fields.len()..], &index, &values);
            }
            self.members(out, nest, &index, |is_early| !is_early);
            body.yields
                .extend(self.kernel.sweep.take().into_iter().flat_map(|sweep| sweep.carried));
            sink = Sink::Scan { sweep: out.close(Vec::new()), tile: None };
        }

        let extents: Vec<Value> = nest.space[row.len()..].iter().map(|&n| out.size(n)).collect();
        let mut lengths = extents.clone();
        let folded = out.nest(Loop { extents, body, operator, sink, ..Loop::default() });
        if let Some(offsets) = self.unit.op(siblings[0].0).kind.offsets() {
            let [start, end] =
                [row[0], out.offset(row[0], 1)].map(|k| inline(out, self, offsets, &[k])[0]);
            lengths = vec![out.binary(Binary::Sub, end, start)];
        }
        for (at, fields) in siblings {
            let op = self.unit.op(at);
            let values = match &op.kind {
                Kind::Fold(fold) => self.seeded(out, fold, &folded[fields], &lengths),
                _ => folded[fields].to_vec(),
            };
            self.define(out, &op.results[..values.len()], row, &values);
        }
    }

    /// Emits one operator that applies each sibling's operator to that sibling's fields.
    fn operator(&mut self, out: &mut Builder, siblings: &Siblings, types: &[Type]) -> Region {
        let params = out.open(Runs::Repeatedly, &types.repeat(2));
        let (left, right) = params.split_at(types.len());
        let mut combined = Vec::new();
        for (at, fields) in siblings {
            let args = [&left[fields.clone()], &right[fields.clone()]].concat();
            combined.extend(inline(out, self, self.unit.op(*at).kind.codes()[0], &args));
        }
        out.close(combined)
    }

    /// Combines a fold's seed with the `folded` total of a row. An empty row gives the seed alone.
    fn seeded(
        &mut self,
        out: &mut Builder,
        fold: &Fold,
        folded: &[Value],
        extents: &[Value],
    ) -> Vec<Value> {
        let Some(seed) = &fold.seed else { return folded.to_vec() };
        let seed = inline(out, self, seed, &[]);
        let (zero, mut has_points) = (out.constant(Type::I64, 0), out.constant(Type::Bool, 1));
        for &extent in extents {
            let is_positive = out.binary(Binary::Lt, zero, extent);
            has_points = out.binary(Binary::And, has_points, is_positive);
        }
        out.if_else(has_points, |out, which| match which {
            0 => inline(out, self, &fold.operator, &[&seed, folded].concat()),
            _ => seed.clone(),
        })
    }

    /// Emits the members of a loop for which `wanted(member.is_early)` holds. Returns the combined
    /// element that the threads fold, scan or scatter, and the operations that contribute to it.
    fn members(
        &mut self,
        out: &mut Builder,
        nest: &Nest,
        index: &[Value],
        wanted: impl Fn(bool) -> bool,
    ) -> (Vec<Value>, Siblings) {
        let (mut combined, mut siblings) = (Vec::new(), Siblings::new());
        for member in nest.members.iter().rev().filter(|member| wanted(member.is_early)) {
            let (op, values) = (self.unit.op(member.at), self.element(out, member.at, index));
            match &op.kind {
                Kind::Generate { .. } => self.define(out, &op.results, index, &values),
                Kind::Scatter(scatter) => self.scatter(out, (op, scatter), &values),
                Kind::Fold(_) | Kind::Scan(_) | Kind::Sort(_) => {}
            }
            if Role::of(op) != Role::Map {
                siblings.push((member.at, combined.len()..combined.len() + values.len()));
                combined.extend(values);
            }
        }
        (combined, siblings)
    }

    /// Defines the results of a scatter. A scatter without an operator is also carried out here, by
    /// plain stores.
    fn scatter(&mut self, out: &mut Builder, both: (&ArrayOp, &Scatter), entry: &[Value]) {
        let ((ArrayOp { results, .. }, scatter), writes) = (both, &mut self.kernel.writes);
        let (index, values) = entry[1..].split_at(scatter.shape.len());
        let default = |k: usize| (results[k], scatter.defaults.get(k).copied());
        match (self.form, &scatter.operator) {
            (Form::Plain, _) | (Form::Wide(_), None) => {
                writes.extend((0..results.len()).map(default))
            }
            (Form::Wide(sums), Some(_)) => {
                writes.extend(sums.after.iter().zip(&sums.before).map(|(&a, &b)| (a, Some(b))));
            }
            (Form::Converts(..), None) => return,
            (Form::Converts(sums, conversion), Some(_)) => {
                match conversion {
                    Conversion::Fill => writes.extend(sums.before.iter().map(|&a| (a, None))),
                    Conversion::Round => writes.extend((0..results.len()).map(default)),
                }
                out.if_else(entry[0], |out, which| {
                    if which == 0 {
                        sums.convert(conversion, out, both, index);
                    }
                    Vec::new()
                });
            }
        }
        if scatter.operator.is_some() {
            return;
        }
        out.if_else(entry[0], |out, which| {
            for (&array, &value) in results.iter().zip(values).filter(|_| which == 0) {
                out.stmt(Stmt::Store(Store { array, index: index.into(), value }));
            }
            Vec::new()
        });
    }

    fn element(&mut self, out: &mut Builder, at: usize, index: &[Value]) -> Vec<Value> {
        self.kernel.evaluated.push(at);
        inline(out, self, &self.unit.op(at).element, index)
    }

    /// Records the elements of some columns at `index`, and stores those that a later step needs.
    fn define(&mut self, out: &mut Builder, arrays: &[ArrayId], index: &[Value], values: &[Value]) {
        self.remember(arrays, index, values);
        for (&array, &value) in arrays.iter().zip(values) {
            if self.needed.contains(&array) {
                self.kernel.writes.push((array, None));
                out.stmt(Stmt::Store(Store { array, index: index.into(), value }));
            }
        }
    }

    fn remember(&mut self, arrays: &[ArrayId], index: &[Value], values: &[Value]) {
        for (&array, &value) in arrays.iter().zip(values) {
            self.kernel.known.insert((array, index.into()), value);
        }
    }
}

/// Opens a region that takes an index into `space`, and then values of the types `extra`.
fn open_loop(out: &mut Builder, space: &[SizeId], extra: &[Type]) -> Vec<Value> {
    let runs = if space.is_empty() { Runs::AtMostOnce } else { Runs::Repeatedly };
    out.open(runs, &[&vec![Type::I64; space.len()], extra].concat())
}

/// Opens a region of an inner loop. Returns the full index of its point, and the extra parameters.
fn open_inner(
    out: &mut Builder,
    nest: &Nest,
    row: &[Value],
    extra: &[Type],
) -> (Vec<Value>, Vec<Value>) {
    let space = &nest.space[row.len()..];
    let mut index = open_loop(out, space, extra);
    let extra = index.split_off(space.len());
    if nest.role == (Role::Scan { reversed: true }) {
        let extent = out.size(space[0]);
        let last = out.offset(extent, -1);
        index[0] = out.binary(Binary::Sub, last, index[0]);
    }
    ([row, &index].concat(), extra)
}
