//! This pass turns an `update` inside a loop into a generate that chooses by index, where updating
//! in place would save nothing.
//!
//! Boundary conditions are often written as updates of a stencil's result, and a step of the
//! interior as an update of the state. As scatters they would each be a kernel, and would keep the
//! loop's state in memory. As generates they fuse with their neighbours.

use accel_ir::builder::{Builder, Plain, Rules, inline};
use accel_ir::poly::{Forms, Poly, SizeForms};
use accel_ir::{
    ArrayId, ArrayOp, Binary, Block, Dataflow, Def, Instr, Kind, Op, Program, Scatter, SizeId,
    Type, Value, columns_of,
};
use rustc_hash::FxHashSet;

use crate::analysis::Extents;

/// A copy is followed through this many views, such as a `replicate` of an `index_axis`.
const MAX_VIEWS: usize = 2;

/// Rewrites the updates in all the loops of a simplified program.
pub(crate) fn updates_to_generates(program: &mut Program, extents: &Extents) {
    fn visit(body: &mut [Instr], extents: &Extents) {
        for instr in body {
            let Instr::Control(control) = instr else { continue };
            let is_loop = control.is_loop();
            for inner in &mut control.blocks {
                visit(&mut inner.body, extents);
                if is_loop {
                    block(inner, extents);
                }
            }
        }
    }
    visit(&mut program.body, extents);
    super::remove_dead_columns(program);
}

fn block(block: &mut Block, extents: &Extents) {
    let flow = Dataflow::of(&block.body, &block.yields);
    let state = FxHashSet::<ArrayId>::from_iter(columns_of(&block.params));
    let updates =
        (0..block.body.len()).filter_map(|at| Some((at, Update::of(flow.op(at)?, extents, &[])?)));
    let updates = Vec::from_iter(updates);

    // The updates whose results kernels only read, perhaps after further such updates.
    let mut only_read = FxHashSet::default();
    for (at, update) in updates.iter().rev() {
        let reads = |&user: &usize| {
            flow.op(user).is_some_and(|op| !matches!(op.kind, Kind::Scatter(_)))
                || only_read.contains(&user)
        };
        if update.op.results.iter().flat_map(|&result| flow.users(result)).all(reads) {
            only_read.insert(*at);
        }
    }

    let (mut generates, mut converted) = (Vec::new(), FxHashSet::default());
    for (at, update) in &updates {
        let shift = update.shift(&flow, extents);
        let is_written_anyway = |target: &ArrayId| {
            let is_generated = flow.generate(*target).is_some() || converted.contains(target);
            is_generated && (shift.is_some() || flow.users(*target) == [*at])
        };
        let targets = &update.scatter.defaults;
        if update.is_nearly_whole(extents)
            || targets.iter().all(is_written_anyway)
            || only_read.contains(at) && targets.iter().all(|target| state.contains(target))
        {
            converted.extend(update.op.results.iter().copied());
            generates.push((*at, update.as_generate(extents, shift)));
        }
    }
    generates.into_iter().for_each(|(at, op)| block.body[at] = Instr::Work(Box::new(op)));
}

/// A scatter that copies a block to a place along one axis of its target.
pub(super) struct Update<'a> {
    pub op: &'a ArrayOp,
    pub scatter: &'a Scatter,
    pub axis: usize,
    pub start: Start,
}

/// Where a block starts along its axis.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Constant(i64),
    Size(SizeId),
}

impl<'a> Update<'a> {
    /// Recognises an update. `equal` has pairs of sizes that are equal though their names differ.
    pub fn of(op: &'a ArrayOp, extents: &Extents, equal: &[[SizeId; 2]]) -> Option<Self> {
        let Kind::Scatter(scatter) = &op.kind else { return None };
        let (values, body) = (&op.element.values, &op.element.body);
        let is_copy = scatter.operator.is_none()
            && !scatter.compacts
            && !scatter.defaults.is_empty()
            && scatter.shape.len() == op.space.len()
            && values[body.yields[0]].op == Op::Const(1);
        let index = &body.yields[1..];
        let is_equal = |a, b| a == b || equal.contains(&[a, b]);
        let differs =
            |&k: &usize| index[k] != body.params[k] || !is_equal(scatter.shape[k], op.space[k]);
        let mut axes = is_copy.then_some(0..op.space.len())?.filter(differs);
        let (axis, None) = (axes.next()?, axes.next()) else { return None };

        let mut forms = Forms::expanding(extents);
        let [to, from] = [index[axis], body.params[axis]].map(|at| forms.of(values, at));
        let start = match to.minus(&from)?.as_constant() {
            Some(constant) => Start::Constant(constant),
            None => {
                let Def { op: Op::Binary(Binary::Add), args, .. } = &values[index[axis]] else {
                    return None;
                };
                let own = args.iter().position(|&arg| arg == body.params[axis])?;
                let Op::Size(size) = values[args[1 - own]].op else { return None };
                Start::Size(size)
            }
        };
        Some(Update { op, scatter, axis, start })
    }

    /// Whether the block lacks only a fixed number of its target's slices.
    fn is_nearly_whole(&self, extents: &Extents) -> bool {
        let [whole, part] =
            [&self.scatter.shape, &self.op.space].map(|s| extents.form(s[self.axis]));
        // Any two constants differ by a constant.
        whole.as_constant().is_none()
            && whole.minus(part).is_some_and(|rest| rest.as_constant().is_some())
    }

    /// If the block is a copy of nearby slices of the target itself, as at a reflecting boundary,
    /// how far along the axis those lie.
    fn shift(&self, flow: &Dataflow<'_>, extents: &Extents) -> Option<i64> {
        let &Update { op, scatter, axis, start } = self;
        let (mut out, mut index) = Builder::new(&vec![Type::I64; op.space.len()]);
        if extents.form(op.space[axis]).as_constant() == Some(1) {
            index[axis] = out.constant(Type::I64, 0);
        }
        let mut views = Views { flow, targets: &scatter.defaults, depth: 0 };
        let entry = inline(&mut out, &mut views, &op.element, &index);
        let (values, element) = (out.values(), op.kind.value(&entry));
        let source = &values[element[0]].args;
        let is_copy = |(&value, &target): (&Value, &ArrayId)| {
            values[value].op == Op::Read(target) && values[value].args == *source
        };
        let is_aligned = || (0..index.len()).all(|k| k == axis || source[k] == index[k]);
        (element.iter().zip(&scatter.defaults).all(is_copy) && is_aligned()).then_some(())?;
        let mut forms = Forms::expanding(extents);
        let start = match start {
            Start::Constant(constant) => constant.into(),
            Start::Size(size) => extents.form(size).clone(),
        };
        let own = forms.of(values, index[axis]).plus(&start)?;
        forms.of(values, source[axis]).minus(&own)?.as_constant()
    }

    /// The generate that does the same. With a [`shift`](Self::shift) it is a view of the target.
    fn as_generate(&self, extents: &Extents, shift: Option<i64>) -> ArrayOp {
        let &Update { op, scatter, axis, start } = self;
        let (mut out, index) = Builder::new(&vec![Type::I64; op.space.len()]);
        let extent = scatter.shape[axis];
        // A bound at a fixed distance from an end is written as such, so that a back end sees that
        // the interior of a stencil needs no test.
        let near_an_end = |out: &mut Builder, bound: Poly| -> Option<Value> {
            if let Some(constant) = bound.as_constant() {
                return Some(out.constant(Type::I64, constant as u64));
            }
            let distance = bound.minus(extents.form(extent))?.as_constant()?;
            let extent = out.size(extent);
            Some(out.offset(extent, distance))
        };
        let (form, first) = match start {
            Start::Constant(constant) => {
                (constant.into(), out.constant(Type::I64, constant as u64))
            }
            Start::Size(size) => (extents.form(size).clone(), out.size(size)),
        };
        let first = near_an_end(&mut out, Poly::clone(&form)).unwrap_or(first);
        let end =
            form.plus(extents.form(op.space[axis])).and_then(|end| near_an_end(&mut out, end));
        let end = end.unwrap_or_else(|| {
            let length = out.size(op.space[axis]);
            out.binary(Binary::Add, first, length)
        });
        let has_begun = out.binary(Binary::Le, first, index[axis]);
        let goes_on = out.binary(Binary::Lt, index[axis], end);
        let is_inside = out.binary(Binary::And, has_begun, goes_on);
        let (mut source, mut is_new) = (index.clone(), is_inside);
        if let Some(shift) = shift {
            let moved = out.offset(index[axis], shift);
            source[axis] = out.select(is_inside, moved, index[axis]);
            is_new = out.constant(Type::Bool, 0);
        }
        let yields = out.if_else(is_new, |out, which| {
            if which == 1 {
                let old = |(&target, ty)| out.push(Def::new(ty, Op::Read(target), &source));
                return scatter.defaults.iter().zip(op.fields()).map(old).collect();
            }
            let mut within = index.clone();
            within[axis] = match start {
                Start::Size(_) => out.binary(Binary::Sub, index[axis], first),
                Start::Constant(constant) => out.offset(index[axis], constant.wrapping_neg()),
            };
            op.kind.value(&inline(out, &mut Plain, &op.element, &within)).to_vec()
        });
        ArrayOp {
            site: op.site,
            space: scatter.shape.clone(),
            element: out.finish(yields),
            kind: Kind::Generate { barrier: false },
            results: op.results.clone(),
        }
    }
}

/// Inlines the views through which some code reads `targets`.
struct Views<'a> {
    flow: &'a Dataflow<'a>,
    targets: &'a [ArrayId],
    depth: usize,
}

impl Rules for Views<'_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        if let Op::Read(array) = def.op
            && self.depth < MAX_VIEWS
            && !self.targets.contains(&array)
            && let Some((_, view)) = self.flow.generate(array)
            && view.element.reads().len() <= view.results.len()
            && let Some(field) = view.results.iter().position(|&result| result == array)
        {
            self.depth += 1;
            let fields = inline(out, self, &view.element, &def.args);
            self.depth -= 1;
            return fields[field];
        }
        out.push(def)
    }
}

#[cfg(test)]
mod tests {
    use accel_ir::Work;

    use crate::testing::*;

    type V = Acc<f32, Dim1>;

    /// The kernels of a loop with this step, and how many of them update an array.
    fn kernels(step: impl Fn(Acc<i64, Dim0>, V) -> V) -> [usize; 2] {
        let plan = planned(afor(3, step, input::<f32>()));
        [plan.work().len(), plan.work().iter().filter(|one| !one.defaults().is_empty()).count()]
    }

    fn blur(xs: V) -> V {
        xs.stencil(|w| w.at([-1]) + w.at([1]), Boundary::Clamp)
    }

    fn pin_ends(xs: V) -> V {
        xs.update(0, 0, fill([1], 1.0f32)).update(0, xs.len() - 1, fill([1], 2.0f32))
    }

    #[test]
    fn boundary_conditions_fuse_with_a_stencil() {
        assert_eq!(kernels(|_, xs| pin_ends(blur(xs))), [1, 0]);
        assert_eq!(kernels(|_, xs| blur(pin_ends(xs))), [1, 0]);
    }

    #[test]
    fn copies_to_the_edges_fuse_with_a_stencil() {
        let reflect = |xs: V| {
            let xs = xs.update(0, 0, xs.slice(0, 1..2));
            xs.update(0, xs.len() - 1, xs.index_axis(0, xs.len() - 2).replicate(0, 1))
        };
        assert_eq!(kernels(|_, xs| reflect(blur(xs))), [1, 0]);
    }

    #[test]
    fn a_step_of_the_interior_is_one_kernel() {
        let step = |_, xs: V| xs.update(0, 1, xs.slice(0, 2..) + xs.slice(0, ..xs.len() - 2));
        assert_eq!(kernels(step), [1, 0]);
    }

    #[test]
    fn a_small_update_of_the_state_stays_in_place() {
        assert_eq!(kernels(|k, xs| xs.update(0, k, fill([1], 1.0f32))), [1, 1]);
        assert_eq!(kernels(|_, xs| pin_ends(xs)), [2, 2]);
    }
}
