//! This module recognises *contractions*: folds in which every read ignores some axis of the
//! result, as in a matrix product, a convolution or a table of distances. The operator and the
//! element may be anything.
//!
//! The outer axes fall into three groups. The *left* operands ignore the axes of the right group,
//! the *right* operands ignore those of the left group, and both may depend on the *batch*. With
//! each group flattened into one index, the fold has the shape of a batched matrix product (an
//! implicit GEMM). An operand is any value that one side can compute alone, so producers, boundary
//! conditions and checks are all part of the operands. What depends on both sides is the *core*.

use accel_ir::poly::Poly;
use accel_ir::{Loop, Op, Stmt, Value, Values, struct_bytes};
use rustc_hash::FxHashSet;

use super::dependence::{Axes, Dependence, work};
use super::{Kernel, Purpose};
use crate::analysis::{Read, region_cost};

/// The core is copied for every output of a tile, so it may have at most this many instructions.
/// A longer one would gain little from the reuse of its operands.
const MAX_CORE_WORK: u64 = 128;

/// A core with at most this many operands is a single section.
const FEW_OPERANDS: usize = 4;

/// What a back end needs to know to tile a contraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Contraction {
    /// The left side, and then the right side, which has the last outer axis.
    pub sides: [Side; 2],
    /// The instructions of the core and the operator.
    pub work: u64,
    /// The size of the value that each output keeps between [`sections`] of the core, or 0 if there
    /// is only one.
    pub partial_bytes: usize,
}

/// One side of a contraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Side {
    /// The outer axes that only this side depends on.
    pub axes: Axes,
    /// The size of a struct of this side's operands for one step.
    pub bytes: usize,
    /// The instructions that compute them, apart from those that all steps share.
    pub work: u64,
    /// The most bytes of them that one of the core's [`sections`] uses.
    pub section_bytes: usize,
    /// Whether the operands of adjacent steps lie closer in memory than those of adjacent indices.
    pub follows_steps: bool,
}

/// The code of a contraction's element, divided between the sides and the core.
#[derive(Debug)]
pub struct Operands<'a> {
    /// For each side, the statements that it can compute alone.
    pub stmts: [Vec<&'a Stmt>; 2],
    /// For each side, the values that the core takes from it.
    pub values: [Vec<Value>; 2],
    /// The statements that depend on both sides.
    pub core: Vec<&'a Stmt>,
}

/// The statements that a fold's element depends on, from before its loop and from within it.
struct Element<'a> {
    stmts: Vec<&'a Stmt>,
    axes: Vec<Value>,
    yields: &'a [Value],
    dependence: Dependence<'a>,
}

impl<'a> Element<'a> {
    fn of(values: &'a Values, outer: &'a Loop) -> Option<Self> {
        let (before, nest, _) = outer.body.split_at_loop()?;
        let mut live = FxHashSet::from_iter(nest.body.yields.iter().copied());
        let mut stmts = Vec::new();
        for stmt in before.iter().chain(&nest.body.stmts).rev() {
            if stmt.results().iter().any(|value| live.contains(value)) {
                stmt.each_use(values, &mut |value| _ = live.insert(value));
                stmts.push(stmt);
            }
        }
        stmts.reverse();
        let axes = [&outer.body.params[..], &nest.body.params].concat();
        let dependence = Dependence::new(values, &axes, stmts.iter().copied());
        Some(Element { stmts, axes, yields: &nest.body.yields, dependence })
    }

    fn divide(&self, values: &Values, sides: [Axes; 2]) -> Operands<'a> {
        let ignores = |stmt: &Stmt, side: usize| self.dependence.of(stmt) & sides[side] == 0;
        let those = |wanted: &dyn Fn(&Stmt) -> bool| {
            Vec::from_iter(self.stmts.iter().copied().filter(|stmt| wanted(stmt)))
        };
        let stmts = [1, 0].map(|other| those(&|stmt| ignores(stmt, other)));
        let core = those(&|stmt| !ignores(stmt, 0) && !ignores(stmt, 1));

        let results = stmts.iter().flatten().flat_map(|stmt| stmt.results());
        let mut offered: FxHashSet<Value> = results.chain(&self.axes).copied().collect();
        let mut taken = [Vec::new(), Vec::new()];
        let mut take = |value: Value| {
            if offered.remove(&value) {
                taken[usize::from(self.dependence.of_value(value) & sides[1] != 0)].push(value);
            }
        };
        core.iter().for_each(|stmt| stmt.each_use(values, &mut take));
        self.yields.iter().copied().for_each(take);
        Operands { stmts, values: taken, core }
    }
}

impl<'a> Operands<'a> {
    /// Divides the element of the fold inside `outer` between sides that have these axes.
    pub fn of(values: &'a Values, outer: &'a Loop, sides: [Axes; 2]) -> Option<Self> {
        Some(Element::of(values, outer)?.divide(values, sides))
    }
}

/// Cuts a `core` with many `operands` wherever a single value of its own is live, as it is between
/// the taps of a convolution. If a tile runs one section for all its outputs before the next, it
/// holds only a few operands at a time. Returns the end of each section but the last, and the
/// value.
pub fn sections<'a>(
    core: impl IntoIterator<Item = &'a Stmt>,
    yields: &[Value],
    operands: &[Value],
    values: &Values,
) -> Vec<(usize, Value)> {
    let core = Vec::from_iter(core);
    let own: FxHashSet<Value> = core.iter().flat_map(|stmt| stmt.results()).copied().collect();
    let mut live: FxHashSet<Value> = yields.iter().copied().filter(|v| own.contains(v)).collect();
    let (mut cuts, mut has_operands) = (Vec::new(), false);
    for (at, stmt) in core.iter().enumerate().rev().filter(|_| operands.len() > FEW_OPERANDS) {
        stmt.results().iter().for_each(|value| _ = live.remove(value));
        stmt.each_use(values, &mut |value| {
            has_operands |= operands.contains(&value);
            live.extend(own.get(&value));
        });
        if has_operands && live.len() == 1 {
            cuts.extend(live.iter().map(|&value| (at, value)));
            has_operands = false;
        }
    }
    cuts.reverse();
    cuts
}

fn loads(stmt: &Stmt, values: &Values) -> bool {
    match stmt {
        Stmt::Let(value) => matches!(values[*value].op, Op::Read(_)),
        _ => stmt.regions().iter().flat_map(|inner| &inner.stmts).any(|s| loads(s, values)),
    }
}

/// Whether most of the `reads` that move along the last of `axes` move less along the axis `step`.
/// A stride with fewer sizes among its factors counts as the smaller.
fn follows_steps(reads: &[Read], axes: Axes, step: usize) -> bool {
    let factors = |slope: &Option<Poly>| match slope {
        Some(slope) => (!slope.terms().is_empty()).then(|| slope.atoms().count()),
        None => Some(usize::MAX),
    };
    let vote = |read: &Read| {
        let (across, along) = (&read.slopes[axes.ilog2() as usize], &read.slopes[step]);
        Some(factors(across)?.cmp(&factors(along)?) as i32)
    };
    reads.iter().filter(|read| read.value.is_some()).filter_map(vote).sum::<i32>() > 0
}

impl Contraction {
    /// Analyses a kernel that has no sequential loops and no `Local`s, and makes these `reads`.
    pub(super) fn of(kernel: &Kernel, reads: &[Read]) -> Option<Contraction> {
        let (values, rank) = (&kernel.code.values, kernel.outer.len());
        (kernel.purpose == Purpose::Fold && kernel.nesting.is_none() && rank > 1).then_some(())?;
        let outer = kernel.code.body.first_loop()?;
        let nest =
            outer.body.first_loop().filter(|own| !own.body.stmts.iter().any(Stmt::writes))?;
        let element = Element::of(values, outer)?;

        let (all, mut read_along): (Axes, _) = ((1 << rank) - 1, [0, 0]);
        for stmt in element.stmts.iter().filter(|stmt| loads(stmt, values)) {
            let axes = element.dependence.of(stmt) & all;
            read_along[axes as usize >> (rank - 1)] |= axes;
        }
        let axes = [read_along[0] & !read_along[1], all & !read_along[0]];
        let operands = element.divide(values, axes);
        let core = operands.core.iter().map(|stmt| work(stmt, values)).sum::<u64>();
        let fetches = operands.stmts.each_ref().map(|stmts| {
            let varying = stmts.iter().filter(|stmt| element.dependence.of(stmt) >> rank != 0);
            varying.map(|stmt| work(stmt, values)).sum::<u64>()
        });
        let work = (core + region_cost(&nest.operator, values)).max(1);
        let is_scalar = |&value: &Value| values[value].ty.as_local().is_none();
        let has_operands = |own: &Vec<Value>| !own.is_empty() && own.iter().all(is_scalar);
        if axes[0] == 0 || work > MAX_CORE_WORK || !operands.values.iter().all(has_operands) {
            return None;
        }
        let (core, yields) = (&operands.core, element.yields);
        let cuts = sections(core.iter().copied(), yields, &operands.values.concat(), values);
        let ends = Vec::from_iter([0].into_iter().chain(cuts.iter().map(|cut| cut.0)));
        let section_bytes = |side: usize, section: usize| {
            let (mut used, end) = (Vec::new(), ends.get(section + 1).copied());
            for stmt in &core[ends[section]..end.unwrap_or(core.len())] {
                stmt.each_use(values, &mut |value| used.push(value));
            }
            used.extend(yields.iter().filter(|_| end.is_none()));
            let own = operands.values[side].iter().filter(|value| used.contains(value));
            own.map(|&value| values[value].ty.bytes().max(4)).sum::<usize>()
        };
        let partial_bytes = cuts.iter().map(|cut| values[cut.1].ty.bytes()).max().unwrap_or(0);
        let side = |k: usize| Side {
            section_bytes: (0..ends.len()).map(|at| section_bytes(k, at)).max().unwrap_or(0),
            axes: axes[k],
            work: fetches[k],
            bytes: struct_bytes(&kernel.code.types(&operands.values[k])),
            follows_steps: follows_steps(reads, axes[k], element.axes.len() - 1),
        };
        Some(Contraction { sides: [side(0), side(1)], work, partial_bytes })
    }

    /// The axes of the batch, of the left side and of the right side, for a result of this rank.
    pub fn groups(&self, rank: usize) -> [Axes; 3] {
        let [left, right] = self.sides.map(|side| side.axes);
        [((1 << rank) - 1) & !(left | right), left, right]
    }
}
