//! Uniformity analysis: finds how each value varies across the lanes of a batch.
//!
//! The result decides whether a statement is hoisted before the lane loop, stays inside it, or is
//! run by all lanes in lockstep between two lane loops. A value that has not been analysed counts
//! as uniform, so callers must first mark the parameters that vary.

use std::slice;

use accel_ir::{Binary, Code, Def, If, Op, Region, Stmt, Type, Unary, Value, Values, While};
use accel_opt::analysis::compile_cost::cost;
use accel_opt::kernel::Kernel;
use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{INLINE_LIMIT, MAX_LOOP_COST};

const MAX_ARITHMETIC: usize = 32;
/// An outlined kernel with more sequential loops than this runs them for one lane at a time.
const MAX_LOCKSTEP_LOOPS: usize = 8;

/// How a value varies from one lane to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variation {
    /// It is the same in all lanes.
    Uniform,
    /// It increases by one.
    UnitStride,
    /// It is another cheap function of the lane index. Like a unit-stride value, it is recomputed
    /// in each loop that needs it, so that the C compiler sees the stride of addresses.
    Derived,
    /// It may vary arbitrarily.
    Varying,
}

/// Where a statement is printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Placement {
    /// Hoisted before the lane loop.
    Before,
    /// Also hoisted: a comparison that becomes uniform once the batch is cut short where its
    /// outcome changes.
    Split,
    /// Recomputed at the start of each lane loop that needs it.
    Rematerialized,
    /// In the lane loop.
    Inside,
    /// Between two lane loops, with lane loops of its own. C compilers vectorise only innermost
    /// loops.
    Between,
}

#[derive(Clone)]
pub(super) struct Uniformity<'a> {
    values: &'a Values,
    /// The values that are not uniform.
    variations: FxHashMap<Value, Variation>,
    /// The first result of each statement that is placed between lane loops.
    lockstep: FxHashSet<Value>,
    split_tests: FxHashSet<Value>,
    /// Whether the current batch may still be cut short. The next batch then repeats whatever the
    /// dropped lanes have already done.
    pub may_split: bool,
    /// Whether all statements must stay in one lane loop in their original order. `Local`s rely on
    /// that order to share storage.
    pub is_verbatim: bool,
    /// Whether the kernel is so long that each lane loop is outlined into a function.
    pub is_outlined: bool,
    has_many_loops: bool,
    has_checks: bool,
}

/// Whether `def` is a function that branches for rare arguments, and so has a second form that
/// takes a whole batch.
pub(super) fn has_batch_form(def: &Def) -> bool {
    matches!(def.op, Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan))
}

impl<'a> Uniformity<'a> {
    pub fn new(kernel: &Kernel, Code { values, body, .. }: &'a Code) -> Self {
        let is_verbatim = kernel.layout().has_locals;
        let ((variations, lockstep, split_tests), mut loops) = (Default::default(), 0);
        body.each_stmt(&mut |stmt, _| loops += usize::from(matches!(stmt, Stmt::While(_))));
        Uniformity {
            values,
            variations,
            lockstep,
            split_tests,
            may_split: false,
            is_verbatim,
            is_outlined: !is_verbatim && cost(&body.stmts, values) > INLINE_LIMIT,
            has_many_loops: loops > MAX_LOCKSTEP_LOOPS,
            has_checks: !kernel.checks.is_empty(),
        }
    }

    /// Turns off hoisting, splitting and outlining, so that the kernel needs no arrays between
    /// loops.
    pub fn verbatim(self) -> Self {
        Uniformity { is_verbatim: true, is_outlined: false, ..self }
    }

    /// Whether a region may be printed a second time, specialised for a common case.
    pub fn may_repeat_code(&self) -> bool {
        !self.is_verbatim && !self.is_outlined
    }

    /// The number of comparisons at which batches are split.
    pub fn split_count(&self) -> usize {
        self.split_tests.len()
    }

    pub fn variation(&self, value: Value) -> Variation {
        self.variations.get(&value).copied().unwrap_or(Variation::Uniform)
    }

    pub fn set(&mut self, value: Value, variation: Variation) {
        self.variations.insert(value, variation);
    }

    pub fn varies(&self, value: Value) -> bool {
        self.variation(value) != Variation::Uniform
    }

    /// The placement of a statement that has been [analysed](Self::analyze).
    pub fn placement(&self, stmt: &Stmt) -> Placement {
        match (stmt, stmt.results().first()) {
            _ if self.is_verbatim => Placement::Inside,
            (_, Some(first)) if self.split_tests.contains(first) => Placement::Split,
            (_, Some(first)) if self.lockstep.contains(first) => Placement::Between,
            (Stmt::Let(value), _)
                if matches!(self.variation(*value), Variation::UnitStride | Variation::Derived) =>
            {
                Placement::Rematerialized
            }
            _ if self.is_uniform(stmt) => Placement::Before,
            _ => Placement::Inside,
        }
    }

    fn is_uniform(&self, stmt: &Stmt) -> bool {
        let mut varies = stmt.writes();
        stmt.each_use(self.values, &mut |value| varies |= self.varies(value));
        !varies
    }

    /// Finds the variation of every value that `stmts` define, from that of the values that they
    /// use.
    pub fn analyze(&mut self, stmts: &[Stmt]) {
        for stmt in stmts {
            if !self.is_verbatim && self.is_uniform(stmt) {
                continue;
            }
            let is_lockstep = match stmt {
                _ if self.is_verbatim => false,
                Stmt::Let(value) if self.is_split_test(&self.values[*value]) => {
                    self.split_tests.insert(*value);
                    continue;
                }
                Stmt::Let(value) => {
                    self.set(*value, self.derive(&self.values[*value]));
                    self.lockstep.extend(has_batch_form(&self.values[*value]).then_some(*value));
                    continue;
                }
                // Each branch between loops would add loops that are not outlined.
                Stmt::If(choice) if self.is_outlined => {
                    self.choice(choice) && cost(slice::from_ref(stmt), self.values) > MAX_LOOP_COST
                }
                Stmt::If(choice) => self.choice(choice),
                Stmt::While(_) if self.is_outlined && self.has_many_loops => false,
                Stmt::While(repeat) => self.without_splitting(|this| this.repeat(repeat)),
                _ => false,
            };
            match stmt.results().first() {
                Some(&first) if is_lockstep => _ = self.lockstep.insert(first),
                Some(first) => _ = self.lockstep.remove(first),
                None => {}
            }
            stmt.results()
                .iter()
                .filter(|_| !is_lockstep)
                .for_each(|&value| self.set(value, Variation::Varying));
        }
    }

    fn without_splitting<T>(&mut self, analyze: impl FnOnce(&mut Self) -> T) -> T {
        let may_split = std::mem::replace(&mut self.may_split, false);
        let outcome = analyze(self);
        self.may_split = may_split;
        outcome
    }

    /// Whether `def` compares a unit-stride value with a uniform bound, so that the batch can be
    /// split there.
    fn is_split_test(&self, def: &Def) -> bool {
        use Binary::*;
        let (Op::Binary(InBounds | Eq | Ne | Lt | Le), &[a, b]) = (def.op, &def.args[..]) else {
            return false;
        };
        let variations = [self.variation(a), self.variation(b)];
        self.may_split
            && !self.is_outlined
            && variations.contains(&Variation::UnitStride)
            && variations.contains(&Variation::Uniform)
            && (variations[0] == Variation::UnitStride || def.op != Op::Binary(InBounds))
    }

    fn derive(&self, def: &Def) -> Variation {
        use Variation::*;
        let variations = Vec::from_iter(def.args.iter().map(|&arg| self.variation(arg)));
        let is_full = def.ty.bytes() == 8;
        match (def.op, &variations[..]) {
            _ if !def.ty.is_int() || variations.contains(&Varying) => Varying,
            (Op::Cast, [UnitStride]) | (Op::Binary(Binary::Sub), [UnitStride, Uniform])
                if is_full =>
            {
                UnitStride
            }
            (Op::Binary(Binary::Add), [UnitStride, Uniform] | [Uniform, UnitStride]) if is_full => {
                UnitStride
            }
            (Op::Cast | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul), _) => Derived,
            _ => Varying,
        }
    }

    /// Analyses a branch, and returns whether it runs in lockstep: its condition must be uniform,
    /// and it must hold a read or a lockstep statement. Inside a lane loop, a conditional read
    /// becomes a masked load, which is slow when its address is invalid.
    fn choice(&mut self, choice: &If) -> bool {
        let is_uniform_test = !self.varies(choice.test) && !choice.results.is_empty();
        let mut has_reads = false;
        for branch in &choice.branches {
            branch.each_stmt(&mut |stmt, _| {
                has_reads |= matches!(stmt, Stmt::Let(value) if matches!(self.values[*value].op, Op::Read(_)));
            });
        }
        let analyze = |this: &mut Self| {
            for branch in &choice.branches {
                this.analyze(&branch.stmts);
                this.propagate(&[&choice.results], &branch.yields);
            }
        };
        if is_uniform_test && has_reads {
            analyze(self);
            return true;
        }
        self.without_splitting(analyze);
        let mut stmts = choice.branches.iter().flat_map(|branch| &branch.stmts);
        is_uniform_test && stmts.any(|stmt| self.placement(stmt) == Placement::Between)
    }

    /// Marks the `k`th value of each list in `targets` as varying if `sources[k]` varies. Returns
    /// whether anything changed.
    fn propagate(&mut self, targets: &[&Vec<Value>], sources: &[Value]) -> bool {
        let mut changed = false;
        for (k, &source) in sources.iter().enumerate() {
            for target in targets.iter().filter(|_| self.varies(source)).collect::<Vec<_>>() {
                changed |= self.variations.insert(target[k], Variation::Varying)
                    != Some(Variation::Varying);
            }
        }
        changed
    }

    /// Analyses a sequential loop to a fixed point, and returns whether it should run in lockstep.
    fn repeat(
        &mut self,
        While { init, regions: [test, step], results, is_bounded }: &While,
    ) -> bool {
        let state = [&test.params, &step.params, results];
        self.propagate(&state, init);
        loop {
            self.analyze(&test.stmts);
            self.analyze(&step.stmts);
            // If lanes leave in different iterations, all of the loop's state varies.
            let by_test = self.propagate(&state, &vec![test.yields[0]; init.len()]);
            if !(self.propagate(&state, &step.yields) | by_test) {
                break;
            }
        }
        let is_masked = self.varies(test.yields[0]);
        (*is_bounded || !self.has_checks)
            && [test, step].iter().all(|one| self.vectorises(one, is_masked))
    }

    /// Whether a region vectorises. Under a mask, it must be straight-line vector code.
    fn vectorises(&self, region: &Region, is_masked: bool) -> bool {
        region.stmts.iter().all(|stmt| match (self.placement(stmt), stmt) {
            (Placement::Between, _) => !is_masked,
            (Placement::Before, _) if !is_masked => true,
            (_, Stmt::Let(value)) => self.has_vector_form(&self.values[*value]),
            (_, Stmt::If(choice)) => {
                choice.branches.iter().all(|branch| self.vectorises(branch, true))
            }
            _ => false,
        })
    }

    /// Whether a region is a few vectorisable operations that neither read memory nor fail.
    pub fn is_arithmetic(&self, region: &Region) -> bool {
        region.stmts.len() <= MAX_ARITHMETIC
            && region.stmts.iter().all(|stmt| {
                let Stmt::Let(value) = stmt else { return false };
                let def = &self.values[*value];
                !matches!(def.op, Op::Read(_) | Op::Fail(_))
                    && !has_batch_form(def)
                    && self.has_vector_form(def)
            })
    }

    fn has_vector_form(&self, def: &Def) -> bool {
        match def.op {
            Op::Read(_) => {
                def.args.iter().all(|&offset| self.variation(offset) <= Variation::UnitStride)
            }
            Op::Binary(Binary::Div | Binary::Rem) if def.ty.is_int() => {
                matches!(self.values[def.args[1]].op, Op::Const(_)) && def.ty.bytes() < 8
            }
            Op::Binary(Binary::Powf) => def.ty == Type::F32,
            Op::Binary(Binary::Rem | Binary::Powi | Binary::Wrap | Binary::Mirror)
            | Op::Extract => false,
            _ => true,
        }
    }
}
