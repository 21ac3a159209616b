//! This module moves the host's arithmetic and checks to the device, for the sizes that vary.
//!
//! Reads are unchecked on the strength of those checks, so the host waits for them before it starts
//! any further work. It usually has to wait for the total of a ragged axis at that point anyway. The
//! check of a single index is instead made by the operations that read at it, and costs no wait.

use accel_ir::build::{Column, function, index_at, position};
use accel_ir::builder::Builder;
use accel_ir::{
    Binary, Check, Def, Fault, Fold, HostStmt, Instr, Kind, Op, Requirement, Rule, SizeDef, SizeId,
    SizeOp, Type, Unary, Value,
};
use rustc_hash::FxHashMap;

use super::Flattener;
use super::arrays::{Extent, MAX_INLINED, Source};
use super::scalar::Point;
use super::variance::{GATES, Levels};

/// This many pending checks are searched for one that makes another needless.
const RECENT_CHECKS: usize = 8;

/// A check of sizes, for each slice of some levels.
#[derive(Clone)]
pub(super) struct Condition {
    check: Check,
    operands: Vec<Extent>,
    pub levels: Levels,
}

impl Flattener<'_> {
    /// The instructions of a block, with each statement on varying sizes as early as its operands
    /// allow. The host then waits once for many checks.
    pub fn checks_first<'b>(&self, body: &'b [Instr]) -> Vec<&'b Instr> {
        let (mut sizes, mut arrays) = (FxHashMap::default(), FxHashMap::default());
        // The fold of a fused filter precedes its check for an empty row, and gives padding until then.
        let (mut timed, mut not_empty) = (Vec::from_iter(body.iter().zip(1..)), 0);
        for (instr, time) in &mut timed {
            if let Instr::Host(stmt) = instr
                && self.parallel(self.variance.of_instr(instr)) != 0
            {
                let operands =
                    stmt.operands().into_iter().flat_map(|n| [n, self.origins.canonical(n)]);
                let defined = operands
                    .map(|size| sizes.get(&size))
                    .chain(stmt.array().map(|own| arrays.get(&own)));
                let least = if stmt.array().is_some() { not_empty } else { 0 };
                *time = defined.flatten().copied().fold(least, usize::max);
            }
            if let Instr::Host(HostStmt::Require(Requirement {
                rule: Rule::NonEmpty { .. }, ..
            })) = instr
            {
                not_empty = not_empty.max(*time);
            }
            sizes.extend(instr.new_sizes().into_iter().map(|size| (size, *time)));
            arrays.extend(instr.results().into_iter().map(|array| (array, *time)));
        }
        timed.sort_by_key(|&(_, time): &(_, usize)| time);
        timed.into_iter().map(|(instr, _)| instr).collect()
    }

    /// `a op b`, for each slice of `varies` and of the operands' levels.
    pub fn arithmetic(&mut self, op: SizeOp, operands: [Extent; 2], varies: Levels) -> Extent {
        if let [Extent::Uniform(a), Extent::Uniform(b)] = operands {
            return Extent::Uniform(self.out.size(a, op, b));
        }
        let varies = varies | self.levels_of(operands[0]) | self.levels_of(operands[1]);
        let (levels, cost) =
            (self.parallel(varies), 1 + self.cost_of(operands[0]) + self.cost_of(operands[1]));
        let is_total = match (op, operands[1]) {
            (SizeOp::Div | SizeOp::Rem | SizeOp::DivCeil, Extent::Uniform(divisor)) => {
                self.constants.get(&divisor).is_some_and(|&divisor| divisor > 0)
            }
            (SizeOp::Sub, _) => operands.iter().all(|&own| self.is_never_negative(own)),
            _ => matches!(op, SizeOp::Min | SizeOp::Max | SizeOp::Le | SizeOp::Scale),
        };
        if !is_total {
            let check = Check::new(Fault::Arithmetic(op), self.out.site);
            self.pending.push(Condition { check, operands: operands.to_vec(), levels: varies });
        }
        let result = self.add(levels, Type::I64, Source::Arithmetic(op, operands), cost);
        if op == SizeOp::Sub
            && let Some(size) = self.uniform_value(result)
        {
            // With no slices, nothing checks the range whose length this is.
            let is_length = self.is_never_negative(Extent::Varying(result))
                && !self.is_never_negative(Extent::Uniform(size));
            return Extent::Uniform(if is_length {
                self.out.size_by(size, SizeOp::Max, 0)
            } else {
                size
            });
        }
        Extent::Varying(match cost {
            ..=MAX_INLINED => result,
            _ => self.scalar(levels, |point, out| point.read(out, result, &[])),
        })
    }

    /// Whether a size is a constant that is not negative, or an end or the length of a range that
    /// has just been checked.
    fn is_never_negative(&self, size: Extent) -> bool {
        let array = match size {
            Extent::Uniform(size) => return self.constants.get(&size).is_some_and(|&own| own >= 0),
            Extent::Varying(array) => self.array(array),
        };
        let recent = self.pending.iter().rev().take(RECENT_CHECKS);
        recent.filter(|own| matches!(own.check.fault, Fault::Rule(Rule::Range, _))).any(|range| {
            range.operands.contains(&size)
                || matches!(array.source, Source::Arithmetic(SizeOp::Sub, [end, start]) if range.operands[..2] == [start, end])
        })
    }

    pub fn require(&mut self, old: &Requirement, varies: Levels) {
        let outer = std::mem::replace(&mut self.out.site, old.site);
        match old.rule {
            Rule::Index => {
                let operands = self.extents(&old.operands);
                let condition = self.condition(Rule::Index, operands, varies);
                let index = self.origins.canonical(old.operands[0]);
                self.index_checks.extend(condition.map(|own| (index, own)));
            }
            rule => self.require_of(
                rule,
                old.operands.iter().map(|&size| self.extent(size)).collect(),
                varies,
            ),
        }
        self.out.site = outer;
    }

    /// Checks that `operands` satisfy a rule, before any further work.
    pub fn require_of(&mut self, rule: Rule, operands: Vec<Extent>, varies: Levels) {
        let condition = self.condition(rule, operands, varies);
        self.pending.extend(condition);
    }

    /// Has the host make a check if it can, and otherwise returns it.
    fn condition(
        &mut self,
        mut rule: Rule,
        operands: Vec<Extent>,
        varies: Levels,
    ) -> Option<Condition> {
        let uniform =
            |own: &Extent| if let Extent::Uniform(size) = *own { Some(size) } else { None };
        let Some(mut sizes) = operands.iter().map(uniform).collect::<Option<Vec<_>>>() else {
            let check = Check::new(Fault::Rule(rule, operands.len() as u8), self.out.site);
            let levels = operands.iter().fold(varies, |all, &own| all | self.levels_of(own));
            return Some(Condition { check, operands, levels });
        };
        // With no slices there is no row to fold.
        if let Rule::NonEmpty { kept, .. } = &mut rule {
            let levels = self
                .levels
                .iter()
                .filter(|level| level.bit & GATES == 0 && level.current.is_none());
            let counts = Vec::from_iter(levels.filter_map(|level| uniform(&level.count)));
            *kept += counts.len();
            sizes.splice(..0, counts);
        }
        let requirement = Requirement { rule, operands: sizes, site: self.out.site };
        self.out.body.push(Instr::Host(HostStmt::Require(requirement)));
        None
    }

    /// Makes the host wait for the pending checks.
    pub fn run_pending_checks(&mut self) {
        let zeros = self.emit_pending_checks();
        if !zeros.is_empty() {
            self.size_after(&zeros, |out| out.constant(Type::I64, 0));
        }
    }

    /// Emits the pending checks, and returns scalars that are zero once they have passed.
    pub fn emit_pending_checks(&mut self) -> Vec<Column> {
        let (pending, outer) = (std::mem::take(&mut self.pending), self.out.site);
        let zeros = pending
            .chunk_by(|a, b| a.levels == b.levels)
            .map(|own| self.emit_checks(own))
            .collect();
        self.out.site = outer;
        zeros
    }

    /// Finds the first slice that fails any of some checks of the same levels, and makes them there.
    fn emit_checks(&mut self, conditions: &[Condition]) -> Column {
        let levels = conditions[0].levels;
        self.out.site = conditions[0].check.site;
        let space = self.layout(levels, &[]);
        let (shape, none) =
            (self.shape(&space), |out: &mut Builder| out.constant(Type::I64, i64::MAX as u64));
        let operator =
            function(&[Type::I64; 2], |out, both| vec![out.binary(Binary::Min, both[0], both[1])]);
        let fold = Fold {
            kept: 0,
            operator,
            seed: Some(function(&[], |out, _| vec![none(out)])),
            offsets: None,
        };
        let element = function(&vec![Type::I64; shape.len()], |out, index| {
            let mut point = Point::new(self, levels);
            point.decode(out, &space, index);
            let tests = Vec::from_iter(conditions.iter().map(|own| own.test(&mut point, out).0));
            let (passes, none, own) = (all(out, tests), none(out), position(out, index, &shape));
            vec![out.select(passes, none, own)]
        });
        let first = self.push(Kind::Fold(Box::new(fold)), &shape, element)[0];
        let report = function(&[], |out, _| {
            let (first, none, zero) = (first.at(out, &[]), none(out), out.constant(Type::I64, 0));
            let passes = out.binary(Binary::Eq, first, none);
            out.if_else(passes, |out, which| {
                if which == 0 {
                    return vec![zero];
                }
                let (mut point, index) = (Point::new(self, levels), index_at(out, first, &shape));
                point.decode(out, &space, &index);
                // Each check yields the zero of the one before, so they are made in order.
                conditions
                    .iter()
                    .fold(vec![zero], |zero, own| own.guard(&mut point, out, |_, _| zero.clone()))
            })
        });
        self.out.push(Kind::Generate { barrier: false }, &[], report)[0]
    }

    /// A size that the host reads only once the checks that gave `zeros` have passed.
    pub fn size_after(
        &mut self,
        zeros: &[Column],
        size: impl FnOnce(&mut Builder) -> Value,
    ) -> SizeId {
        let column = self.out.generate(&[], |out, _| {
            let size = size(out);
            vec![zeros.iter().fold(size, |size, zero| {
                let zero = zero.at(out, &[]);
                out.binary(Binary::Add, size, zero)
            })]
        });
        let size = self.out.define(SizeDef::Read(column[0].id));
        // This always passes. It keeps the checks alive even if nothing else needs the size.
        let (rule, site) = (Rule::AtLeast(0, "a total length is negative"), self.out.site);
        let requirement = Requirement { rule, operands: vec![size], site };
        self.out.body.push(Instr::Host(HostStmt::Require(requirement)));
        size
    }
}

impl Condition {
    /// Whether the condition holds, and its operands.
    fn test(&self, point: &mut Point<'_, '_>, out: &mut Builder) -> (Value, Vec<Value>) {
        let operands = Vec::from_iter(self.operands.iter().map(|&own| point.extent(out, own)));
        let test = match self.check.fault {
            Fault::Rule(rule, _) => holds(out, rule, &operands),
            Fault::Arithmetic(op) => is_defined(out, op, operands[0], operands[1]),
            _ => unreachable!("a condition is on sizes"),
        };
        (test, operands)
    }

    /// What `body` computes if the condition holds. Otherwise it reports the failure.
    pub fn guard<'f, 'a>(
        &self,
        point: &mut Point<'f, 'a>,
        out: &mut Builder,
        mut body: impl FnMut(&mut Point<'f, 'a>, &mut Builder) -> Vec<Value>,
    ) -> Vec<Value> {
        let (test, operands) = self.test(point, out);
        let mut types = Vec::new();
        out.if_else(test, |out, which| {
            if which == 1 {
                return types
                    .iter()
                    .map(|&ty| point.fail(out, ty, self.check, &operands))
                    .collect();
            }
            let results = body(point, out);
            types = out.types(&results);
            results
        })
    }
}

fn all(out: &mut Builder, tests: impl IntoIterator<Item = Value>) -> Value {
    let always = out.constant(Type::Bool, 1);
    tests.into_iter().fold(always, |all, test| out.binary(Binary::And, all, test))
}

fn not(out: &mut Builder, test: Value) -> Value {
    out.push(Def::new(Type::Bool, Op::Unary(Unary::Not), &[test]))
}

fn compare(
    out: &mut Builder,
    op: Binary,
    pairs: impl IntoIterator<Item = (Value, Value)>,
) -> Value {
    let tests = Vec::from_iter(pairs.into_iter().map(|(a, b)| out.binary(op, a, b)));
    all(out, tests)
}

/// The scalar form of a [`Rule`].
fn holds(out: &mut Builder, rule: Rule, sizes: &[Value]) -> Value {
    let ((a, b), [zero, one]) =
        (sizes.split_at(sizes.len() / 2), [0, 1].map(|n| out.constant(Type::I64, n)));
    let pairs = a.iter().copied().zip(b.iter().copied());
    let from_zero = |sizes: &[Value]| Vec::from_iter(sizes.iter().map(|&size| (zero, size)));
    match rule {
        Rule::Shape => {
            let mut tests = vec![compare(out, Binary::Le, from_zero(sizes))];
            let factors =
                Vec::from_iter(sizes.iter().map(|&own| out.binary(Binary::Max, own, one)));
            factors.into_iter().reduce(|count, factor| {
                tests.push(is_defined(out, SizeOp::Mul, count, factor));
                out.binary(Binary::Mul, count, factor)
            });
            all(out, tests)
        }
        Rule::EqualShapes | Rule::EqualSlices => compare(out, Binary::Eq, pairs),
        Rule::Stacks => compare(out, Binary::Eq, pairs.skip(1)),
        Rule::EqualBeside(axis) => compare(
            out,
            Binary::Eq,
            pairs.enumerate().filter(|&(k, _)| k != axis).map(|(_, pair)| pair),
        ),
        Rule::Product => {
            let batch = a.len() - 2;
            compare(out, Binary::Eq, pairs.take(batch).chain([(a[batch + 1], b[batch])]))
        }
        Rule::AtLeast(least, _) => {
            let least = out.constant(Type::I64, least as u64);
            out.binary(Binary::Le, least, sizes[0])
        }
        Rule::EqualCounts { rank } => {
            let [a, b] = [&sizes[..rank], &sizes[rank..]].map(|shape| {
                shape.iter().fold(one, |count, &own| out.binary(Binary::Mul, count, own))
            });
            out.binary(Binary::Eq, a, b)
        }
        Rule::Broadcasts { rank } => {
            let stretches = |(&from, &to): (&Value, &Value)| {
                let [is_one, is_equal] = [one, to].map(|other| out.binary(Binary::Eq, from, other));
                out.binary(Binary::Or, is_one, is_equal)
            };
            let tests =
                Vec::from_iter(sizes[..rank].iter().rev().zip(sizes.iter().rev()).map(stretches));
            all(out, tests)
        }
        Rule::Range => {
            compare(out, Binary::Le, [(zero, sizes[0]), (sizes[0], sizes[1]), (sizes[1], sizes[2])])
        }
        Rule::Index => out.binary(Binary::InBounds, sizes[0], sizes[1]),
        Rule::NonEmpty { kept, .. } => {
            let [has_rows, has_points] = [&sizes[..kept], &sizes[kept..]]
                .map(|shape| compare(out, Binary::Lt, from_zero(shape)));
            let has_no_rows = not(out, has_rows);
            out.binary(Binary::Or, has_no_rows, has_points)
        }
    }
}

/// The scalar form of a [`SizeOp`]. It is harmless where the operation is not defined.
pub(super) fn arithmetic(out: &mut Builder, op: SizeOp, a: Value, b: Value) -> Value {
    let [zero, one] = [0, 1].map(|n| out.constant(Type::I64, n));
    let by_divisor = |out: &mut Builder, op| {
        let is_zero = out.binary(Binary::Eq, b, zero);
        let divisor = out.select(is_zero, one, b);
        out.binary(op, a, divisor)
    };
    match op {
        SizeOp::Add | SizeOp::WrappingAdd => out.binary(Binary::Add, a, b),
        SizeOp::Sub | SizeOp::WrappingSub => out.binary(Binary::Sub, a, b),
        SizeOp::Mul | SizeOp::WrappingMul => out.binary(Binary::Mul, a, b),
        SizeOp::Min => out.binary(Binary::Min, a, b),
        SizeOp::Max => out.binary(Binary::Max, a, b),
        SizeOp::Div => by_divisor(out, Binary::Div),
        SizeOp::Rem => by_divisor(out, Binary::Rem),
        SizeOp::DivCeil => {
            let [whole, rest] = [Binary::Div, Binary::Rem].map(|op| by_divisor(out, op));
            let signs = out.binary(Binary::Xor, a, b);
            let tests = [out.binary(Binary::Ne, rest, zero), out.binary(Binary::Le, zero, signs)];
            let rounds_up = all(out, tests);
            let carry = out.cast(rounds_up, Type::I64);
            out.binary(Binary::Add, whole, carry)
        }
        SizeOp::Le => {
            let test = out.binary(Binary::Le, a, b);
            out.cast(test, Type::I64)
        }
        SizeOp::GeometricMean => unreachable!("only a flat loop has checkpoints"),
        SizeOp::Scale => {
            let (size, factor) =
                (out.cast(a, Type::F64), out.push(Def::new(Type::F64, Op::Bitcast, &[b])));
            let scaled = out.binary(Binary::Mul, size, factor);
            let floor = out.push(Def::new(Type::F64, Op::Unary(Unary::Floor), &[scaled]));
            out.cast(floor, Type::I64)
        }
    }
}

/// Whether `a op b` neither overflows nor divides by zero.
fn is_defined(out: &mut Builder, op: SizeOp, a: Value, b: Value) -> Value {
    let (result, zero) = (arithmetic(out, op, a, b), out.constant(Type::I64, 0));
    // A sum overflows if its sign differs from those of both terms.
    let is_sum = |out: &mut Builder, sum, terms: [Value; 2]| {
        let [first, second] = terms.map(|term| out.binary(Binary::Xor, term, sum));
        let both = out.binary(Binary::And, first, second);
        out.binary(Binary::Le, zero, both)
    };
    match op {
        SizeOp::Add => is_sum(out, result, [a, b]),
        SizeOp::Sub => is_sum(out, a, [result, b]),
        SizeOp::Mul => {
            let shift = out.constant(Type::U32, 63);
            let [high, sign] =
                [out.binary(Binary::MulHi, a, b), out.binary(Binary::Shr, result, shift)];
            out.binary(Binary::Eq, high, sign)
        }
        SizeOp::Rem => out.binary(Binary::Ne, b, zero),
        SizeOp::Div | SizeOp::DivCeil => {
            let [least, minus_one] = [i64::MIN, -1].map(|n| out.constant(Type::I64, n as u64));
            let overflows = compare(out, Binary::Eq, [(a, least), (b, minus_one)]);
            let tests = [out.binary(Binary::Ne, b, zero), not(out, overflows)];
            all(out, tests)
        }
        _ => out.constant(Type::Bool, 1),
    }
}
