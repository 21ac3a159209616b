//! This module finds the operations that a table's elements pass through on their way into folds.

use std::collections::BTreeSet;

use accel_ir::builder::{Builder, Rules, inline};
use accel_ir::{ArrayId, ArrayOp, Dataflow, Def, Kind, Op, SizeId, Stmt, Type, Value, Work};
use rustc_hash::{FxHashMap, FxHashSet};

/// A longer chain, or one with more statements, would not become one kernel.
const MAX_MEMBERS: usize = 20;
const MAX_STATEMENTS: usize = 128;
/// The table is computed at most this many times.
const MAX_PHASES: usize = 3;

/// What an operation does in a [`Chain`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It is the table, or a map of it.
    Column,
    /// It folds along the table's last axis.
    Fold,
    /// It lies between two such folds.
    Between,
}

pub(super) struct Member {
    /// The operation, with the generates that follow the table's last axis inlined.
    pub op: ArrayOp,
    pub role: Role,
    /// The number of loops that must end before it can run.
    pub phase: usize,
}

pub(super) struct Chain {
    /// The table comes first.
    pub members: Vec<Member>,
    /// The number of the axes that tell the table's rows apart.
    pub rank: usize,
    /// The extents that the folds have beside those.
    pub widths: Vec<SizeId>,
    /// The instructions that the chain replaces.
    pub positions: BTreeSet<usize>,
    /// The columns that other instructions use.
    pub results: Vec<ArrayId>,
}

fn folds_last_axis(op: &ArrayOp) -> bool {
    matches!(&op.kind, Kind::Fold(fold) if fold.offsets.is_none() && fold.kept + 1 == op.space.len())
}

pub(super) fn may_be_table(op: &ArrayOp) -> bool {
    folds_last_axis(op) && op.space.len() >= 3
}

/// The instructions before `end` that use the results of any of `from`, directly or through those
/// for which `passes` holds.
fn users(
    flow: &Dataflow<'_>,
    from: &BTreeSet<usize>,
    end: usize,
    passes: impl Fn(usize) -> bool,
) -> Option<BTreeSet<usize>> {
    let (mut found, mut pending) = (BTreeSet::new(), from.clone());
    while let Some(at) = pending.pop_first() {
        for array in flow.op(at)?.results() {
            for &user in flow.users(array).iter().take_while(|&&user| user < end) {
                pending.extend((found.insert(user) && passes(user)).then_some(user));
                (found.len() <= 2 * MAX_MEMBERS).then_some(())?;
            }
        }
    }
    Some(found)
}

impl Chain {
    pub fn table(&self) -> &ArrayOp {
        &self.members[0].op
    }

    /// The chain whose table is the instruction at `at`, if that can be streamed.
    pub fn from(flow: &Dataflow<'_>, at: usize) -> Option<Chain> {
        let table = flow.op(at).filter(|op| may_be_table(op))?;
        let (rank, shape) = (table.space.len() - 2, table.rows());
        let is_map =
            |at: usize| flow.op(at).is_some_and(|op| op.kind == Kind::Generate { barrier: false });
        let reached = users(flow, &[at].into(), usize::MAX, is_map)?;
        let (mut maps, folds): (BTreeSet<usize>, BTreeSet<usize>) =
            reached.iter().partition(|&&at| is_map(at));
        let mut widths = Vec::new();
        for &at in &folds {
            let space = &flow.op(at).filter(|op| folds_last_axis(op))?.space;
            let own = space.strip_prefix(&shape[..rank])?.strip_suffix(&shape[rank..])?;
            widths.extend(Some(own).filter(|own| own.len() <= 1)?);
        }
        (!widths.is_empty()).then_some(())?;
        maps.insert(at);
        let mut positions = users(flow, &folds, *folds.last()?, |_| true)?;
        positions.extend(maps.iter().chain(&folds));

        let results = |at: &usize| flow.body[*at].results();
        let is_column = |at: &usize| flow.op(*at).is_some_and(|op| op.rows() == shape);
        let columns = maps.iter().filter(|at| is_column(at)).flat_map(results).collect();
        let mut inliner = Inliner {
            flow,
            columns,
            of_table: maps.iter().flat_map(results).collect(),
            point: Vec::new(),
            left: MAX_STATEMENTS,
            is_valid: true,
        };
        let (mut members, mut phases) = (Vec::new(), FxHashMap::<ArrayId, usize>::default());
        for at in positions.iter().filter(|at| !maps.contains(at) || is_column(at)) {
            let mut op = flow.op(*at)?.clone();
            let role = match () {
                _ if maps.contains(at) => Role::Column,
                _ if folds.contains(at) => Role::Fold,
                _ => Role::Between,
            };
            if role != Role::Between {
                let axis = if role == Role::Column { rank } else { op.space.len() - 1 };
                inliner.inline_into(&mut op, rank, axis);
            }
            let phase = op
                .reads()
                .iter()
                .chain(&op.defaults())
                .filter_map(|array| phases.get(array).copied())
                .max()
                .unwrap_or(0);
            phases.extend(
                op.results.iter().map(|&array| (array, phase + usize::from(role == Role::Fold))),
            );
            members.push(Member { op, role, phase });
        }
        let is_used =
            |&array: &ArrayId| flow.users(array).iter().any(|user| !positions.contains(user));
        let results = positions.iter().flat_map(results).filter(is_used).collect();
        let fits =
            members.len() <= MAX_MEMBERS && members.iter().all(|member| member.phase < MAX_PHASES);
        (fits && inliner.is_valid).then_some(Chain { members, rank, widths, positions, results })
    }
}

/// Inlines the generates that are read along the table's last axis, if they are views or differ from
/// row to row. Any other is worth storing.
struct Inliner<'f, 'a> {
    flow: &'f Dataflow<'a>,
    /// The arrays that are made of the table, and those of them that have its shape.
    of_table: FxHashSet<ArrayId>,
    columns: FxHashSet<ArrayId>,
    /// The index of the current element of the table.
    point: Vec<Value>,
    /// The statements that the chain may still have.
    left: usize,
    /// Whether all the code so far is plain, and reads the table only at its own point.
    is_valid: bool,
}

impl Inliner<'_, '_> {
    fn inline_into(&mut self, op: &mut ArrayOp, rank: usize, axis: usize) {
        let (mut out, index) = Builder::new(&vec![Type::I64; op.space.len()]);
        self.point = [&index[..rank], &[index[axis]]].concat();
        let yields = inline(&mut out, self, &op.element, &index);
        op.element = out.finish(yields);
        for code in op.codes() {
            code.body.each_stmt(&mut |stmt, _| self.is_valid &= !matches!(stmt, Stmt::While(_)));
            code.each_op(|op| self.is_valid &= !matches!(op, Op::Pack | Op::Native(..)));
        }
        let mut others = op.kind.codes().into_iter().flat_map(|code| code.reads());
        self.is_valid &= others.all(|array| !self.of_table.contains(&array));
    }
}

impl Rules for Inliner<'_, '_> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        self.left = self.left.saturating_sub(1);
        self.is_valid &= self.left > 0;
        let (Op::Read(array), &[.., row, column], true) = (def.op, &self.point[..], self.is_valid)
        else {
            return out.push(def);
        };
        if self.columns.contains(&array) {
            self.is_valid &= def.args[..] == self.point;
            return out.push(def);
        }
        let is_wanted = |(_, op): &(usize, &ArrayOp)| {
            let code = &op.element;
            let is_view =
                code.body.yields.iter().all(|&value| matches!(code.values[value].op, Op::Read(_)));
            self.of_table.contains(&array)
                || def.args.contains(&column) && (is_view || def.args.contains(&row))
        };
        let Some((_, op)) = self.flow.generate(array).filter(is_wanted) else {
            return out.push(def);
        };
        let fields = inline(out, self, &op.element, &def.args);
        op.results
            .iter()
            .zip(fields)
            .find_map(|(&own, field)| (own == array).then_some(field))
            .expect("it defines the column")
    }
}
