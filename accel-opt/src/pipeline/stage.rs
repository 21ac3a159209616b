//! This module analyses one stage of a pipeline, without knowing any size: where it reads and
//! writes the arrays of the pipeline, which loop-invariant arrays it reads, and how much work it
//! does.

use accel_ir::builder::{Plain, rewrite};
use accel_ir::poly::{Atom, Forms, Poly};
use accel_ir::{
    ArrayId, Binary, Code, Def, IdVec, Loop, Op, Region, Sink, SizeId, Stmt, Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Shifts;
use super::guards::{Guard, guards};
use crate::analysis::compile_cost::code_cost;
use crate::analysis::statement_cost;
use crate::kernel::{Kernel, Operand, Purpose};

/// An index further than this from its axis counts as irregular.
pub(super) const MAX_OFFSET: i64 = 32;

/// A kernel, as a stage of a pipeline.
#[derive(Debug)]
pub struct Stage {
    /// A map, a fold or a scan. Its axes are numbered through its outer loop and then its inner
    /// loop.
    pub kernel: Kernel,
    /// Whether it is a scan that starts at the end of its axis. Its inner loop then counts from
    /// there, but its accesses are described by the index along the axis.
    pub is_reversed: bool,
    /// Its reads and stores of the pipeline's own columns.
    pub accesses: Vec<Access>,
    /// Its reads of loop-invariant arrays of rank 1 or more.
    pub inputs: Vec<Input>,
    /// What each value of its code changes with.
    pub variance: IdVec<Value, Variance>,
    /// The estimated instructions of one point, not counting index arithmetic.
    pub work: u64,
    /// For each branch that depends on no element: a bit for each axis that it does depend on, and
    /// the part of the work that lies inside it.
    pub branches: Vec<(u32, u64)>,
    /// Whether it has checks that no sizes can prove.
    pub has_data_checks: bool,
    /// The values that sizes must have for the accesses to be as described.
    pub assumed: Shifts,
    pub(super) guards: Vec<Guard>,
}

/// What a value changes with, from one iteration to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variance {
    /// Nothing: the value is loop-invariant.
    Invariant,
    /// Only the iteration number, so the value can be computed ahead of its iteration.
    Counter,
    /// The loop's state.
    State,
}

/// A read or a store of one of the pipeline's own columns.
#[derive(Debug, Clone, PartialEq)]
pub struct Access {
    /// The column.
    pub array: ArrayId,
    /// The value that a read defines, or `None` for a store.
    pub value: Option<Value>,
    /// For each axis of the column, how the index follows an axis of the stage, if it does.
    pub index: Vec<Option<Near>>,
    /// As [`Input::walks_rows`].
    pub walks_rows: bool,
}

/// An index that stays within a constant distance of one axis of its stage.
#[derive(Debug, Clone, PartialEq)]
pub struct Near {
    /// That axis.
    pub axis: usize,
    /// The least and the greatest offset from the axis. They differ if a boundary rule may move the
    /// index back towards the point.
    pub offsets: [i64; 2],
    /// Whether the offset is taken modulo the extent.
    pub wraps: bool,
    /// The extents that the boundary rules use. The offsets hold only if each equals the axis's.
    pub bounds: SmallVec<[SizeId; 1]>,
}

/// A read of a loop-invariant array.
#[derive(Debug, Clone)]
pub struct Input {
    /// The column.
    pub array: ArrayId,
    /// The size of an element.
    pub bytes: u64,
    /// A bit for each axis of the stage that the index depends on.
    pub axes: u32,
    /// The same for each part of the index.
    pub index: SmallVec<[u32; 4]>,
    /// What the index changes with.
    pub variance: Variance,
    /// Whether each point has a row of its own, along which it moves with the iteration number,
    /// unconditionally. Such accesses coalesce across iterations, and not across points.
    pub walks_rows: bool,
}

/// What a stage does, without the names of its columns and sizes, so that two plans can be
/// compared.
#[derive(Debug, Clone, PartialEq)]
pub struct StageSummary {
    costs: [u64; 3],
    flags: [bool; 2],
    branches: Vec<(u32, u64)>,
    indices: Vec<Vec<Option<NearSummary>>>,
    inputs: Vec<(u64, u32, SmallVec<[u32; 4]>, Variance)>,
}

type NearSummary = (usize, [i64; 2], bool);

impl Near {
    /// Whether the index is the axis itself.
    pub fn is_own(&self) -> bool {
        self.offsets == [0, 0]
    }
}

impl Stage {
    /// Analyses a kernel, or returns `None` if it cannot be a stage. A back end also computes
    /// points whose inputs are stale, and discards them, so the code must be harmless on any input.
    pub(super) fn of(
        kernel: Kernel,
        columns: &FxHashMap<ArrayId, Operand>,
        counter: Option<ArrayId>,
        shifts: &Shifts,
    ) -> Option<Stage> {
        let (code, layout) = (&kernel.code, kernel.layout());
        let is_harmless = !layout.has_unbounded_loops
            && !layout.has_locals
            && !layout.may_tear
            && code.snippet_site().is_none();
        let is_supported = match kernel.purpose {
            Purpose::Map | Purpose::Fold => true,
            Purpose::Scan(_) => kernel.inner.as_ref().is_some_and(|inner| inner.len() == 1),
            Purpose::Segments
            | Purpose::Scatter { .. }
            | Purpose::Sort { .. }
            | Purpose::RadixSort { .. } => false,
        };
        (is_harmless && is_supported).then_some(())?;
        let loops = std::iter::successors(code.body.first_loop(), |nest| nest.body.first_loop());
        let axes = Vec::from_iter(loops.clone().flat_map(|nest| nest.body.params.clone()));
        let mut params: FxHashMap<_, _> = axes.iter().copied().zip(0..).collect();
        let (mut indices, mut is_reversed) = (params.clone(), false);
        if let Some(nest @ Loop { sink: Sink::Scan { sweep, .. }, .. }) = loops.last() {
            let (steps, last) = ([nest.body.params[0], sweep.params[0]], axes.len() - 1);
            let mirrored = mirrored_indices(code, nest, steps);
            is_reversed = !mirrored.is_empty();
            params.insert(steps[1], last);
            indices.remove(&steps[0]);
            let own = if is_reversed { &mirrored[..] } else { &steps };
            indices.extend(own.iter().map(|&index| (index, last)));
        }
        let mut walk = Walk {
            code,
            columns,
            counter,
            shifts,
            assumed: Shifts::default(),
            facts: IdVec::filled(code.values.len(), Fact::INDEX),
            params: &params,
            indices,
            accesses: Vec::new(),
            inputs: Vec::new(),
            work: 0,
            branches: Vec::new(),
            conditions: 0,
        };
        params.iter().for_each(|(&param, &axis)| walk.facts[param].axes = 1 << axis);
        walk.region(&code.body);
        let Walk { facts, accesses, inputs, work, branches, assumed, .. } = walk;
        // A store to a column without a default defines each element at its own index.
        let is_dense = |store: &&Access| {
            let is_own = |(k, near): (usize, &Option<Near>)| {
                near.as_ref().is_some_and(|near| near.axis == k && near.is_own())
            };
            store.index.iter().enumerate().all(is_own)
                || kernel.writes.iter().any(|w| w.array == store.array && w.default.is_some())
        };
        accesses
            .iter()
            .filter(|access| access.value.is_none())
            .all(|s| is_dense(&s))
            .then_some(())?;
        let mut variance = IdVec::default();
        facts.iter().for_each(|(_, fact)| _ = variance.push(fact.variance));
        let guards = guards(code, &axes, counter);
        let mut stage = Stage {
            kernel,
            is_reversed,
            accesses,
            inputs,
            variance,
            work,
            branches,
            has_data_checks: false,
            assumed,
            guards,
        };
        stage.has_data_checks =
            !stage.kernel.checks.is_empty() && !stage.unchecked_kernel().checks.is_empty();
        Some(stage)
    }

    /// All that a back end may choose a schedule by, apart from sizes.
    pub fn summary(&self) -> StageSummary {
        let near =
            |near: &Option<Near>| near.as_ref().map(|near| (near.axis, near.offsets, near.wraps));
        StageSummary {
            costs: [
                self.work,
                self.kernel.statement_count as u64,
                code_cost(&self.kernel.code) as u64,
            ],
            flags: [self.has_data_checks, self.kernel.layout().commutes],
            branches: self.branches.clone(),
            indices: self
                .accesses
                .iter()
                .map(|access| access.index.iter().map(near).collect())
                .collect(),
            inputs: self
                .inputs
                .iter()
                .map(|input| (input.bytes, input.axes, input.index.clone(), input.variance))
                .collect(),
        }
    }

    /// The stage's code, in which the tests of its affine bounds checks are true. Its values keep
    /// their numbers.
    pub fn unchecked_code(&self) -> Code {
        let mut code = self.kernel.code.clone();
        for guard in &self.guards {
            code.values[guard.test] = Def::new(Type::Bool, Op::Const(1), &[]);
        }
        code
    }

    /// The stage's kernel, without its affine bounds checks.
    pub fn unchecked_kernel(&self) -> Kernel {
        let (code, mut checks) =
            (rewrite(&mut Plain, &self.unchecked_code()), FxHashSet::default());
        code.each_op(|op| checks.extend(if let Op::Fail(check) = op { Some(check) } else { None }));
        let mut kernel = Kernel { code, ..self.kernel.clone() };
        kernel.checks.retain(|check| checks.contains(check));
        kernel
    }

    /// The stage's reads of the pipeline's own columns.
    pub fn reads(&self) -> impl Iterator<Item = &Access> {
        self.accesses.iter().filter(|access| access.value.is_some())
    }
}

/// The values in a scan's loop that count back from the end of its axis, as its `steps` count up.
/// There are none unless the scan stores at such an index.
fn mirrored_indices(code: &Code, nest: &Loop, steps: [Value; 2]) -> Vec<Value> {
    let (values, mut forms) = (&code.values, Forms::default());
    let last = forms.of(values, nest.extents[0]).minus(&1.into());
    let mirrors = steps.map(|step| last.as_ref()?.minus(&Poly::from(Atom::Value(step))));
    let (mut found, mut is_stored) = (Vec::new(), false);
    code.body.each_stmt(&mut |stmt, _| match stmt {
        Stmt::Let(value) if values[*value].ty == Type::I64 => {
            found.extend(mirrors.contains(&Some(forms.of(values, *value))).then_some(*value));
        }
        Stmt::Store(store) => is_stored |= store.index.iter().any(|at| found.contains(at)),
        _ => {}
    });
    if is_stored { found } else { Vec::new() }
}

/// What a value depends on.
#[derive(Clone, Copy)]
struct Fact {
    variance: Variance,
    axes: u32,
    /// Whether it depends on an element of an array, and so is more than index arithmetic.
    is_data: bool,
}

impl Fact {
    const INDEX: Fact = Fact { variance: Variance::Invariant, axes: 0, is_data: false };
    const STATE: Fact = Fact { variance: Variance::State, axes: u32::MAX, is_data: true };

    fn is_position(self) -> bool {
        !self.is_data && self.variance == Variance::Invariant
    }

    fn join(self, other: Fact) -> Fact {
        Fact {
            variance: self.variance.max(other.variance),
            axes: self.axes | other.axes,
            is_data: self.is_data || other.is_data,
        }
    }
}

struct Walk<'a> {
    code: &'a Code,
    columns: &'a FxHashMap<ArrayId, Operand>,
    counter: Option<ArrayId>,
    /// The sizes whose values may be assumed, and those that have been.
    shifts: &'a Shifts,
    assumed: Shifts,
    /// The parameters of the loops, each with its axis.
    params: &'a FxHashMap<Value, usize>,
    /// The values that are the index along an axis, each with that axis.
    indices: FxHashMap<Value, usize>,
    facts: IdVec<Value, Fact>,
    accesses: Vec<Access>,
    inputs: Vec<Input>,
    work: u64,
    branches: Vec<(u32, u64)>,
    /// How many branches and sequential loops are open.
    conditions: usize,
}

impl Walk<'_> {
    fn region(&mut self, region: &Region) {
        let values = &self.code.values;
        for stmt in &region.stmts {
            let (work_before, conditions) = (self.work, self.conditions);
            self.conditions += usize::from(!matches!(stmt, Stmt::Loop(_)));
            for inner in stmt.regions() {
                let params = inner.params.iter().filter(|param| !self.params.contains_key(param));
                params.for_each(|&param| self.facts[param] = Fact::STATE);
                self.region(inner);
            }
            self.conditions = conditions;
            if let Stmt::If(choice) = stmt
                && !self.facts[choice.test].is_data
                && !choice.is_check(values)
            {
                self.branches.push((self.facts[choice.test].axes, self.work - work_before));
            }
            let mut fact = Fact::INDEX;
            stmt.each_use(values, &mut |value| fact = fact.join(self.facts[value]));
            match stmt {
                Stmt::Store(store) => self.access(store.array, None, &store.index),
                Stmt::Let(value) if let Op::Read(array) = values[*value].op => {
                    let Fact { variance, axes, .. } = fact;
                    if self.columns.contains_key(&array) {
                        self.access(array, Some(*value), &values[*value].args);
                        fact = Fact::STATE;
                    } else if Some(array) == self.counter {
                        fact.variance = Variance::Counter;
                    } else if !values[*value].args.is_empty() {
                        let bytes = values[*value].ty.bytes() as u64;
                        let index =
                            values[*value].args.iter().map(|&at| self.facts[at].axes).collect();
                        let walks_rows = self.walks_rows(&values[*value].args);
                        self.inputs.push(Input { array, bytes, axes, index, variance, walks_rows });
                        fact.is_data = true;
                    }
                }
                // Away from the edges, a branch on the index needs no select for its results.
                Stmt::If(choice) if !self.facts[choice.test].is_data => {}
                Stmt::Let(value)
                    if values[*value].op == Op::Select
                        && self.facts[values[*value].args[0]].is_position() => {}
                Stmt::Let(value) if self.adds_at_edge(*value) => {}
                _ if fact.is_data => self.work += statement_cost(stmt, values),
                _ => {}
            }
            stmt.results().iter().for_each(|&value| self.facts[value] = fact);
        }
    }

    fn access(&mut self, array: ArrayId, value: Option<Value>, index: &[Value]) {
        let (walks_rows, index) =
            (self.walks_rows(index), index.iter().map(|&at| self.near(at)).collect());
        self.accesses.push(Access { array, value, index, walks_rows });
    }

    /// Whether a value adds a term that is -0, and so has no effect, except at some positions.
    fn adds_at_edge(&self, value: Value) -> bool {
        let values = &self.code.values;
        let is_edge = |&term: &Value| {
            let Def { ty, op, args } = &values[term];
            (*op == Op::Select && ty.is_float() && self.facts[args[0]].is_position())
                && values[args[2]].op == Op::Const(ty.round(-0.0))
        };
        values[value].op == Op::Binary(Binary::Add) && values[value].args.iter().any(is_edge)
    }

    fn walks_rows(&self, index: &[Value]) -> bool {
        let Some((&last, row)) = index.split_last() else { return false };
        let (last, row) =
            (self.facts[last], row.iter().fold(Fact::INDEX, |all, &at| all.join(self.facts[at])));
        (last.variance, last.axes, last.is_data) == (Variance::Counter, 0, false)
            && (row.variance, self.conditions) == (Variance::Invariant, 0)
            && row.axes != 0
    }

    /// Follows an index back through shifts and boundary rules to an axis.
    fn near(&mut self, mut index: Value) -> Option<Near> {
        let (values, mut steps) = (&self.code.values, Vec::new());
        let axis = loop {
            match self.indices.get(&index) {
                Some(&axis) => break axis,
                None if steps.len() < MAX_OFFSET as usize => {
                    let def = &values[index];
                    steps.push((def.op, values[*def.args.get(1)?].op));
                    index = def.args[0];
                }
                None => return None,
            }
        };
        let mut near = Near { axis, offsets: [0, 0], wraps: false, bounds: SmallVec::new() };
        let mut assumed = Vec::new();
        for step in steps.into_iter().rev() {
            let [low, high] = near.offsets;
            match step {
                (Op::Binary(Binary::Sub), Op::Size(size)) => {
                    let shift = *self.shifts.get(&size)?;
                    near.offsets = [low - shift, high - shift];
                    assumed.push((size, shift));
                }
                (Op::Binary(Binary::Add), Op::Const(bits)) => {
                    near.offsets = [low.checked_add(bits as i64)?, high.checked_add(bits as i64)?];
                }
                (Op::Binary(rule), Op::Size(bound)) => {
                    near.bounds.push(bound);
                    match rule {
                        Binary::Wrap => near.wraps = true,
                        Binary::Clamp => near.offsets = [low.min(0), high.max(0)],
                        Binary::Mirror => near.offsets = [low.min(-high), high.max(-low)],
                        _ => return None,
                    }
                    // Another rule would compare positions from different periods.
                    (!near.wraps || rule == Binary::Wrap && low == high).then_some(())?;
                }
                _ => return None,
            }
            (-MAX_OFFSET <= near.offsets[0] && near.offsets[1] <= MAX_OFFSET).then_some(())?;
        }
        self.assumed.extend(assumed);
        Some(near)
    }
}
