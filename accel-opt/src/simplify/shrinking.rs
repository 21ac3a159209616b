//! This pass pads the state of a counted loop that loses a fixed number of elements along some axis
//! in each iteration, as a stencil without a boundary rule does.
//!
//! The state keeps its first extent, so every iteration launches the same kernels and the loop can
//! become one. The true extents follow from the iteration number, and the host still checks them.
//! No result depends on the padding, which at most doubles the work for each such axis. A loop that
//! would go on for long after its state is empty keeps its plain form.

use accel_ir::build::{BlockBuilder, control, function, ids, read};
use accel_ir::builder::{Builder, Plain, Rules, inline};
use accel_ir::poly::SizeForms;
use accel_ir::{
    ArrayOp, Binary, Block, Code, Control, Def, Flow, HostStmt, Instr, Kind, Op, Program, Renaming,
    Signature, SizeDef, SizeId, SizeOp, Sizes, Stmt, Type, Value, columns_of, sizes_of,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::Extents;

/// The most that the constants in the definition of a shrinking extent may add up to.
const MAX_INTERCEPT: i64 = 128;

/// Pads the loops whose states shrink, and returns whether there were any.
pub(crate) fn pad_shrinking_states(program: &mut Program, extents: &Extents) -> bool {
    let scratch = Sizes::filled(program.signature.size_count, 0);
    Pass { signature: &mut program.signature, extents, scratch }.block(&mut program.body)
}

struct Pass<'a> {
    signature: &'a mut Signature,
    extents: &'a Extents,
    scratch: Sizes,
}

/// How the sizes of a loop's step depend on the extents of its state that shrink.
#[derive(Default)]
struct Shrinkage {
    /// For each extent of the state, how much it loses in an iteration.
    losses: Vec<i64>,
    /// For each size that never exceeds a shrinking extent, the first value of that extent.
    padded: FxHashMap<SizeId, SizeId>,
    /// All the sizes that depend on a shrinking extent.
    dependent: FxHashSet<SizeId>,
}

impl Pass<'_> {
    fn block(&mut self, body: &mut Vec<Instr>) -> bool {
        let mut has_changed = false;
        for mut instr in std::mem::take(body) {
            if let Instr::Control(control) = &mut instr {
                if let Some((count, shrinkage)) = self.shrinkage(control) {
                    body.extend(self.versions(Control::clone(control), count, &shrinkage));
                    has_changed = true;
                    continue;
                }
                control.blocks.iter_mut().for_each(|own| has_changed |= self.block(&mut own.body));
            }
            body.push(instr);
        }
        has_changed
    }

    /// The guard that chooses between the padded loop and the plain one.
    fn versions(&mut self, mut repeat: Control, count: SizeId, found: &Shrinkage) -> Vec<Instr> {
        let (site, results, mut copies) =
            (repeat.site, repeat.results.clone(), Renaming::default());
        let plain = copies.copy([&Instr::Control(Box::new(repeat.clone()))], self.signature);
        let mut out = BlockBuilder { signature: self.signature, site, body: Vec::new() };
        let mut lasts = Vec::new();
        for (first, &loss) in
            sizes_of(&repeat.init).zip(&found.losses).filter(|(_, loss)| **loss > 0)
        {
            let iterations = out.size_by(first, SizeOp::DivCeil, loss);
            lasts.push(out.size(count, SizeOp::Le, iterations));
        }
        let (lasts, mut body) = (out.reduce(SizeOp::Min, &lasts), out.body);

        let cuts = self.pad(&mut repeat, count, found);
        let (padded, mut names) =
            ([vec![Instr::Control(Box::new(repeat))], cuts].concat(), Renaming::default());
        let padded = names.copy(&padded, self.signature);
        let blocks = [(padded, names), (plain, copies)].map(|(body, names)| Block {
            params: Vec::new(),
            body,
            yields: names.ports(&results),
        });
        body.push(control(site, Flow::Guard(lasts), Vec::new(), blocks.into(), results));
        body
    }

    /// The count of a loop and how its state shrinks, if it does and can be padded.
    fn shrinkage(&mut self, control: &Control) -> Option<(SizeId, Shrinkage)> {
        let Flow::For(count) = control.flow else { return None };
        let (step, mut found) = (&control.blocks[0], Shrinkage::default());
        let ends = sizes_of(&step.params).zip(sizes_of(&step.yields));
        for ((own, next), first) in ends.zip(sizes_of(&control.init)) {
            let shrinks = self.extents.canonical(own) != self.extents.canonical(next);
            let loss =
                if shrinks { self.loss(control, [own, next, first], &mut found) } else { None };
            found.losses.push(loss.unwrap_or(0));
        }
        found.losses.iter().any(|&loss| loss > 0).then_some(())?;
        let mut states = sizes_of(&step.params).zip(sizes_of(&step.yields)).zip(&found.losses);
        let is_apart = |size: SizeId| !found.dependent.contains(&size);
        states
            .all(|((own, next), &loss)| loss > 0 || is_apart(own) && is_apart(next))
            .then_some(())?;
        let can_pad = |instr: &Instr| match instr {
            Instr::Host(_) => true,
            Instr::Work(op) if matches!(op.kind, Kind::Generate { .. }) => {
                op.space.iter().all(|size| is_apart(*size) || found.padded.contains_key(size))
            }
            Instr::Work(op) => {
                op.shapes().into_iter().flatten().chain(&op.space).all(|&n| is_apart(n))
            }
            _ => false,
        };
        step.body.iter().all(can_pad).then_some((count, found))
    }

    /// The constant `c` for which `next` is `max(own - c, 0)` in every iteration that passes its
    /// checks. Sums, differences and extremes are linear beyond twice their constants, so trying the
    /// extents up to there proves that.
    fn loss(
        &mut self,
        control: &Control,
        [own, next, first]: [SizeId; 3],
        found: &mut Shrinkage,
    ) -> Option<i64> {
        let (step, extents, sizes) = (&control.blocks[0], self.extents, &mut self.scratch);
        let is_own = |size: &SizeId| extents.canonical(*size) == extents.canonical(own);
        let roots = Vec::from_iter(sizes_of(&step.params).filter(is_own));
        roots.contains(&extents.canonical(own)).then_some(())?;
        let mut intercepts = FxHashMap::from_iter(roots.iter().map(|&root| (root, 0)));
        let (mut stmts, mut dependent) = (Vec::new(), FxHashSet::from_iter(roots.iter().copied()));
        for instr in &step.body {
            let Instr::Host(stmt) = instr else { continue };
            if !stmt.operands().iter().any(|size| dependent.contains(size)) {
                continue;
            }
            dependent.extend(instr.new_sizes());
            let intercept = |size: SizeId| {
                intercepts.get(&size).copied().or_else(|| {
                    sizes[size] = extents.form(size).as_constant()?;
                    sizes[size].checked_abs()
                })
            };
            let Some(all) = stmt.operands().into_iter().map(intercept).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            if let HostStmt::Size(size, SizeDef::Binary(op, ..)) = *stmt {
                match op {
                    SizeOp::Add | SizeOp::Sub => {
                        intercepts.insert(size, all[0].saturating_add(all[1]))
                    }
                    SizeOp::Min | SizeOp::Max => intercepts.insert(size, all[0].max(all[1])),
                    _ => continue,
                };
            }
            stmts.push(stmt);
        }
        let linear_from =
            2 * intercepts.values().copied().max().filter(|&most| most <= MAX_INTERCEPT)? + 1;
        intercepts.contains_key(&next).then_some(())?;

        let mut run = |extent: i64| {
            roots.iter().for_each(|&root| sizes[root] = extent);
            stmts.iter().try_for_each(|stmt| stmt.run(sizes, 0)).ok()?;
            Some((extent, FxHashMap::from_iter(intercepts.keys().map(|&size| (size, sizes[size])))))
        };
        let (far, further) = (run(linear_from)?, run(linear_from + 1)?);
        let loss = Some(far.0 - far.1[&next]).filter(|&loss| loss > 0)?;
        let trials = Vec::from_iter((0..=further.0).filter_map(run));
        trials.iter().all(|(extent, all)| all[&next] == (extent - loss).max(0)).then_some(())?;
        let fits = |size: &&SizeId| {
            further.1[size] - far.1[size] == 1
                && trials.iter().all(|(extent, all)| all[size] <= *extent)
        };
        found
            .padded
            .extend(intercepts.keys().filter(fits).map(|&size| (size, extents.canonical(first))));
        found.dependent.extend(dependent);
        Some(loss)
    }

    /// Pads a loop, and returns the instructions that cut its results to their true extents.
    fn pad(&mut self, control: &mut Control, count: SizeId, found: &Shrinkage) -> Vec<Instr> {
        let Control { site, init, blocks, results, .. } = control;
        let (step, padded) =
            (&mut blocks[0], |size: &SizeId| *found.padded.get(size).unwrap_or(size));
        for instr in &mut step.body {
            if let Instr::Work(op) = instr
                && op.space.iter().any(|size| found.padded.contains_key(size))
            {
                op.element = self.clamped(op, found).unwrap_or_else(|| guarded(op, found));
                op.space = op.space.iter().map(padded).collect();
            }
        }
        for array in columns_of(&step.params).chain(step.body.iter().flat_map(Instr::results)) {
            self.signature.arrays[array].shape.iter_mut().for_each(|size| *size = padded(size));
        }

        let mut out = BlockBuilder { signature: self.signature, site: *site, body: Vec::new() };
        let shrink = |out: &mut BlockBuilder<'_>,
                      sizes: &mut dyn Iterator<Item = &mut SizeId>,
                      done: SizeId| {
            let all = sizes.zip(sizes_of(init)).zip(&found.losses);
            for ((size, first), &loss) in all.filter(|&(_, &loss)| loss > 0) {
                let done = out.size(done, SizeOp::Min, first);
                let lost = out.size_by(done, SizeOp::Mul, loss);
                let (left, zero) = (out.size(first, SizeOp::Sub, lost), out.constant(0));
                let size = std::mem::replace(size, out.signature.new_size());
                out.body.push(Instr::Host(HostStmt::Size(
                    size,
                    SizeDef::Binary(SizeOp::Max, left, zero, *site),
                )));
            }
        };
        let done = out.define(SizeDef::Read(step.params[0].columns[0]));
        shrink(&mut out, &mut step.params.iter_mut().flat_map(|port| &mut port.shape), done);
        step.body.splice(..0, std::mem::take(&mut out.body));
        step.yields
            .iter_mut()
            .flat_map(|port| &mut port.shape)
            .for_each(|size| *size = padded(size));

        let old = results.clone();
        shrink(&mut out, &mut results.iter_mut().flat_map(|port| &mut port.shape), count);
        for (port, old) in results
            .iter_mut()
            .zip(old)
            .filter(|(new, old)| new.shape != old.shape && !old.columns.is_empty())
        {
            let types = Vec::from_iter(old.columns.iter().map(|&array| out.column(array).ty));
            let whole = out.new_columns(&port.shape, &types);
            port.columns = ids(&whole);
            old.columns
                .iter()
                .for_each(|&array| out.signature.arrays[array].shape = old.shape.clone());
            let element =
                function(&vec![Type::I64; old.shape.len()], |out, index| read(out, &whole, index));
            let kind = Kind::Generate { barrier: false };
            out.body.push(Instr::Work(Box::new(ArrayOp {
                site: *site,
                space: old.shape,
                element,
                kind,
                results: old.columns,
            })));
        }
        out.body
    }

    /// An element function for the padded space that needs no test, if `op` is a plain stencil.
    fn clamped(&self, op: &ArrayOp, found: &Shrinkage) -> Option<Code> {
        let (code, mut is_plain) = (&op.element, true);
        code.body.each_stmt(&mut |stmt, _| is_plain &= !matches!(stmt, Stmt::While(_)));
        code.each_op(|op| is_plain &= !matches!(op, Op::Fail(_) | Op::Native(..)));
        let (mut out, axes) = Builder::new(&vec![Type::I64; op.space.len()]);
        let mut rules = Clamps { pass: self, found, axes: &axes, space: &op.space, is_plain };
        let yields = inline(&mut out, &mut rules, code, &axes);
        rules.is_plain.then(|| out.finish(yields))
    }
}

/// An element function for the padded space, which gives zeros in the padding.
fn guarded(op: &ArrayOp, found: &Shrinkage) -> Code {
    function(&vec![Type::I64; op.space.len()], |out, axes| {
        let padded = axes.iter().zip(&op.space).filter(|(_, size)| found.padded.contains_key(size));
        let is_inside = padded.fold(out.constant(Type::Bool, 1), |all, (&at, &extent)| {
            let extent = out.size(extent);
            let is_inside = out.binary(Binary::Lt, at, extent);
            out.binary(Binary::And, all, is_inside)
        });
        out.if_else(is_inside, |out, which| match which {
            0 => inline(out, &mut Plain, &op.element, axes),
            _ => out.zeros(&op.fields()),
        })
    })
}

/// Keeps within the padding each read that lies a constant distance ahead of its point.
struct Clamps<'a> {
    pass: &'a Pass<'a>,
    found: &'a Shrinkage,
    axes: &'a [Value],
    space: &'a [SizeId],
    /// Whether the code is harmless in the padding, so far.
    is_plain: bool,
}

impl Clamps<'_> {
    fn index(&self, out: &mut Builder, at: Value, extent: SizeId) -> Option<Value> {
        let (mut axis, mut ahead) = (at, 0i64);
        while let Def { op: Op::Binary(Binary::Add), args, .. } = &out.values()[axis] {
            let constant = |value: Value| match out.values()[value].op {
                Op::Size(size) => self.pass.extents.form(size).as_constant(),
                _ => out.as_const(value).map(|bits| bits as i64),
            };
            let (rest, step) =
                [0, 1].into_iter().find_map(|k| Some((args[1 - k], constant(args[k])?)))?;
            (axis, ahead) = (rest, ahead.checked_add(step)?);
        }
        let own = self.space[self.axes.iter().position(|&own| own == axis)?];
        let Some(whole) = self.found.padded.get(&own) else {
            return (own == extent && ahead == 0).then_some(axis);
        };
        (self.found.padded.get(&extent) == Some(whole)).then_some(())?;
        let (moved, whole) = (out.offset(axis, ahead), out.size(*whole));
        Some(if ahead == 0 { axis } else { out.binary(Binary::Clamp, moved, whole) })
    }
}

impl Rules for Clamps<'_> {
    fn value(&mut self, out: &mut Builder, mut def: Def) -> Value {
        if let Op::Read(array) = def.op {
            for (at, &extent) in def.args.iter_mut().zip(&self.pass.signature.arrays[array].shape) {
                let clamped = self.index(out, *at, extent);
                self.is_plain &= clamped.is_some();
                *at = clamped.unwrap_or(*at);
            }
        }
        out.push(def)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    type V = Acc<f32, Dim1>;

    fn is_fused(step: fn(V) -> V) -> bool {
        let plan = planned(afor(3, |_, xs| step(xs), input()));
        plan.fused_loops().iter().any(|kernel| {
            kernel.pipeline.iter().flat_map(|own| &own.carried_shapes).all(|[a, b]| a == b)
        })
    }

    #[test]
    fn a_state_that_shrinks_steadily_keeps_its_shape() {
        assert!(is_fused(|xs| xs.skip(1) + xs.take(xs.len() - 1)));
        assert!(is_fused(|xs| xs.slice(0, 2..) * xs.slice(0, ..xs.len() - 2).reverse(0)));
    }

    #[test]
    fn a_loop_that_outlasts_its_state_has_a_plain_version() {
        check(
            &planned(afor(3, |_, xs| xs.skip(2), input::<f32>())),
            &["div_ceil(", "times", "else", "times"],
        );
    }

    #[test]
    fn other_states_are_left_alone() {
        assert!(!is_fused(|xs| xs.take(xs.len() / 2)));
        assert!(!is_fused(|xs| xs.skip(1) - xs.sum()));
    }
}
