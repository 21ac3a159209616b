//! How each value differs between the lanes, and which statements they must go through together.

use std::slice;

use accel_codegen::c::outline::cost;
use accel_ir::{Binary, Code, Def, If, Op, Region, Stmt, Type, Unary, Value, Values, While};
use accel_opt::kernel::Kernel;
use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{INLINE_LIMIT, MAX_LOOP_COST};

const MAX_ARITHMETIC: usize = 32;
/// An outlined kernel with more sequential loops than this runs them for one lane at a time.
const MAX_LOOPS_IN_STEP: usize = 8;

/// How a value differs from a lane to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// Not at all.
    Uniform,
    /// By one.
    Step,
    /// It is some other cheap function of the lane's number. Like a step, it is computed again
    /// where it is needed, so that the compiler sees how addresses move.
    Derived,
    /// In any way.
    Data,
}

/// Where a statement is printed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Before the loop over the lanes.
    Before,
    /// The same, for a comparison that is uniform once the piece has been cut short where its
    /// outcome changes.
    Pivot,
    /// At the start of each such loop that needs it.
    OnDemand,
    /// In the loop.
    Inside,
    /// Between two loops, with loops of its own. A compiler vectorises no loop that holds another.
    Between,
}

#[derive(Clone)]
pub(super) struct Spread<'a> {
    values: &'a Values,
    /// Those that are not uniform.
    kinds: FxHashMap<Value, Kind>,
    /// The first result of each statement whose place is between loops.
    wide: FxHashSet<Value>,
    pivots: FxHashSet<Value>,
    /// Whether the piece at hand may still be cut short. What its lanes have done is then done
    /// again.
    pub may_cut: bool,
    /// Whether statements must stay as they stand. `Local`s share their variables by that order.
    pub is_plain: bool,
    /// Whether the kernel is so long that its loops over the lanes are functions of their own.
    pub is_outlined: bool,
    has_many_loops: bool,
    has_checks: bool,
}

/// Whether `def` is a function whose rare arguments need a branch.
pub(super) fn has_lane_form(def: &Def) -> bool {
    matches!(def.op, Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan))
}

impl<'a> Spread<'a> {
    pub fn new(kernel: &Kernel, Code { values, body }: &'a Code) -> Self {
        let is_plain = kernel.layout().has_locals;
        let ((kinds, wide, pivots), mut loops) = (Default::default(), 0);
        body.each_stmt(&mut |stmt, _| loops += usize::from(matches!(stmt, Stmt::While(_))));
        Spread {
            values,
            kinds,
            wide,
            pivots,
            may_cut: false,
            is_plain,
            is_outlined: !is_plain && cost(&body.stmts, values) > INLINE_LIMIT,
            has_many_loops: loops > MAX_LOOPS_IN_STEP,
            has_checks: !kernel.checks.is_empty(),
        }
    }

    /// The same for a kernel of one loop, which keeps no arrays.
    pub fn plain(self) -> Self {
        Spread { is_plain: true, is_outlined: false, ..self }
    }

    /// Whether a region may be printed a second time, in a form for a common case.
    pub fn may_repeat_code(&self) -> bool {
        !self.is_plain && !self.is_outlined
    }

    pub fn kind(&self, value: Value) -> Kind {
        self.kinds.get(&value).copied().unwrap_or(Kind::Uniform)
    }

    pub fn set(&mut self, value: Value, kind: Kind) {
        self.kinds.insert(value, kind);
    }

    pub fn varies(&self, value: Value) -> bool {
        self.kind(value) != Kind::Uniform
    }

    /// The place of a statement that was [surveyed](Self::survey).
    pub fn place(&self, stmt: &Stmt) -> Place {
        match (stmt, stmt.results().first()) {
            _ if self.is_plain => Place::Inside,
            (_, Some(first)) if self.pivots.contains(first) => Place::Pivot,
            (_, Some(first)) if self.wide.contains(first) => Place::Between,
            (Stmt::Let(value), _) if matches!(self.kind(*value), Kind::Step | Kind::Derived) => {
                Place::OnDemand
            }
            _ if self.is_uniform(stmt) => Place::Before,
            _ => Place::Inside,
        }
    }

    fn is_uniform(&self, stmt: &Stmt) -> bool {
        let mut varies = stmt.writes();
        stmt.each_use(self.values, &mut |value| varies |= self.varies(value));
        !varies
    }

    /// Finds the kinds of all that some statements define, from those of what they use.
    pub fn survey(&mut self, stmts: &[Stmt]) {
        for stmt in stmts {
            if !self.is_plain && self.is_uniform(stmt) {
                continue;
            }
            let is_wide = match stmt {
                _ if self.is_plain => false,
                Stmt::Let(value) if self.is_pivot(&self.values[*value]) => {
                    self.pivots.insert(*value);
                    continue;
                }
                Stmt::Let(value) => {
                    self.set(*value, self.derive(&self.values[*value]));
                    self.wide.extend(has_lane_form(&self.values[*value]).then_some(*value));
                    continue;
                }
                // Each branch between loops would add loops that are not outlined.
                Stmt::If(choice) if self.is_outlined => {
                    self.choice(choice) && cost(slice::from_ref(stmt), self.values) > MAX_LOOP_COST
                }
                Stmt::If(choice) => self.choice(choice),
                Stmt::While(_) if self.is_outlined && self.has_many_loops => false,
                Stmt::While(repeat) => self.uncut(|this| this.repeat(repeat)),
                _ => false,
            };
            match stmt.results().first() {
                Some(&first) if is_wide => _ = self.wide.insert(first),
                Some(first) => _ = self.wide.remove(first),
                None => {}
            }
            stmt.results()
                .iter()
                .filter(|_| !is_wide)
                .for_each(|&value| self.set(value, Kind::Data));
        }
    }

    fn uncut<T>(&mut self, survey: impl FnOnce(&mut Self) -> T) -> T {
        let may_cut = std::mem::replace(&mut self.may_cut, false);
        let outcome = survey(self);
        self.may_cut = may_cut;
        outcome
    }

    /// Whether `def` compares a step with a bound.
    fn is_pivot(&self, def: &Def) -> bool {
        use Binary::*;
        let (Op::Binary(InBounds | Eq | Ne | Lt | Le), &[a, b]) = (def.op, &def.args[..]) else {
            return false;
        };
        let kinds = [self.kind(a), self.kind(b)];
        self.may_cut
            && !self.is_outlined
            && kinds.contains(&Kind::Step)
            && kinds.contains(&Kind::Uniform)
            && (kinds[0] == Kind::Step || def.op != Op::Binary(InBounds))
    }

    fn derive(&self, def: &Def) -> Kind {
        use Kind::*;
        let kinds = Vec::from_iter(def.args.iter().map(|&arg| self.kind(arg)));
        let is_full = def.ty.bytes() == 8;
        match (def.op, &kinds[..]) {
            _ if !def.ty.is_int() || kinds.contains(&Data) => Data,
            (Op::Cast, [Step]) | (Op::Binary(Binary::Sub), [Step, Uniform]) if is_full => Step,
            (Op::Binary(Binary::Add), [Step, Uniform] | [Uniform, Step]) if is_full => Step,
            (Op::Cast | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul), _) => Derived,
            _ => Data,
        }
    }

    /// Whether all lanes take the same branch, and must go through some of it together. Within a
    /// loop, a read under a branch would be masked, which is slow where it points nowhere.
    fn choice(&mut self, choice: &If) -> bool {
        let is_common = !self.varies(choice.test) && !choice.results.is_empty();
        let mut has_reads = false;
        for branch in &choice.branches {
            branch.each_stmt(&mut |stmt, _| {
                has_reads |= matches!(stmt, Stmt::Let(value) if matches!(self.values[*value].op, Op::Read(_)));
            });
        }
        let survey = |this: &mut Self| {
            for branch in &choice.branches {
                this.survey(&branch.stmts);
                this.inherit(&[&choice.results], &branch.yields);
            }
        };
        if is_common && has_reads {
            survey(self);
            return true;
        }
        self.uncut(survey);
        let mut stmts = choice.branches.iter().flat_map(|branch| &branch.stmts);
        is_common && stmts.any(|stmt| self.place(stmt) == Place::Between)
    }

    /// Makes each of `targets` vary where its source does. Says whether that is news.
    fn inherit(&mut self, targets: &[&Vec<Value>], sources: &[Value]) -> bool {
        let mut is_news = false;
        for (k, &source) in sources.iter().enumerate() {
            for target in targets.iter().filter(|_| self.varies(source)).collect::<Vec<_>>() {
                is_news |= self.kinds.insert(target[k], Kind::Data) != Some(Kind::Data);
            }
        }
        is_news
    }

    /// Whether the lanes should run a loop in step.
    fn repeat(
        &mut self,
        While { init, regions: [test, step], results, is_bounded }: &While,
    ) -> bool {
        let state = [&test.params, &step.params, results];
        self.inherit(&state, init);
        loop {
            self.survey(&test.stmts);
            self.survey(&step.stmts);
            // Lanes that leave at different times differ in everything.
            let by_test = self.inherit(&state, &vec![test.yields[0]; init.len()]);
            if !(self.inherit(&state, &step.yields) | by_test) {
                break;
            }
        }
        let is_masked = self.varies(test.yields[0]);
        (*is_bounded || !self.has_checks)
            && [test, step].iter().all(|one| self.vectorises(one, is_masked))
    }

    /// Under a mask, a region must be one straight run of vector instructions.
    fn vectorises(&self, region: &Region, is_masked: bool) -> bool {
        region.stmts.iter().all(|stmt| match (self.place(stmt), stmt) {
            (Place::Between, _) => !is_masked,
            (Place::Before, _) if !is_masked => true,
            (_, Stmt::Let(value)) => self.has_vector_form(&self.values[*value]),
            (_, Stmt::If(choice)) => {
                choice.branches.iter().all(|branch| self.vectorises(branch, true))
            }
            _ => false,
        })
    }

    /// Whether a region is a few operations that have vector forms, and that touch nothing.
    pub fn is_arithmetic(&self, region: &Region) -> bool {
        region.stmts.len() <= MAX_ARITHMETIC
            && region.stmts.iter().all(|stmt| {
                let Stmt::Let(value) = stmt else { return false };
                let def = &self.values[*value];
                !matches!(def.op, Op::Read(_) | Op::Fail(_))
                    && !has_lane_form(def)
                    && self.has_vector_form(def)
            })
    }

    fn has_vector_form(&self, def: &Def) -> bool {
        match def.op {
            Op::Read(_) => def.args.iter().all(|&offset| self.kind(offset) <= Kind::Step),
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
