//! Specialises the code of each stage of a pipeline for its domain, and classifies the stage's
//! reads.

use accel_ir::builder::{Builder, Plain, remove_dead_code, rewrite};
use accel_ir::{ArrayId, Code, Def, Id, IdVec, Op, Region, Stmt, Type, Value};
use accel_opt::kernel::Operand;
use accel_opt::pipeline::{Near, Shifts, Stage, Variance};
use rustc_hash::FxHashSet;

use super::speculate::{ReadAhead, speculate};
use super::unroll::{Mode, Source, Unroller};
use super::{Form, Lowering, Point, points};

/// In specialised code, read `k` of a stage is of the array with this number plus `k`.
const FIRST_READ: usize = 1 << 30;

/// A stage, specialised for a domain.
pub(super) struct StageCode<'a> {
    code: Code,
    /// The place in the domain of each of its axes.
    pub places: &'a [Option<usize>],
    /// As [`Stage::is_reversed`].
    pub is_reversed: bool,
    /// As [`Stage::assumed`].
    pub assumed: &'a Shifts,
    /// The columns that it defines.
    pub writes: &'a [Operand],
    /// The reads that depend on the loop's state.
    pub reads: Vec<Read<'a>>,
}

/// A read whose element or index depends on the loop's state.
pub(super) struct Read<'a> {
    pub array: ArrayId,
    pub kind: ReadKind,
    /// For an array on chip, as [`Domain::along`](accel_opt::pipeline::Domain::along).
    pub along: Vec<(usize, usize, Option<&'a Near>)>,
    /// For each part of the index, whether it depends on the state, and so may be stale.
    pub may_be_stale: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadKind {
    /// Of an array on chip, at an index that follows the point along every axis.
    Regular,
    /// Of an array on chip, at any other index.
    Gather,
    /// Of a column of the state that is updated in place.
    InMemory,
    /// Of a loop-invariant array.
    Input,
}

impl Read<'_> {
    /// The points that a regular read may touch, for one point of its stage.
    pub fn reached(&self, point: Point) -> Vec<Point> {
        let range = |&(place, _, near): &(usize, usize, Option<&Near>)| {
            Some((place, near?.offsets.map(|offset| point[place] + offset as i32)))
        };
        points(Point::default(), self.along.iter().filter_map(range))
    }
}

impl<'a> StageCode<'a> {
    /// Specialises a stage. The checks that the host has proved go, and so does the arithmetic of
    /// each index whose offset is a constant.
    pub fn new(lowering: &Lowering<'a>, number: usize, stage: &'a Stage) -> Self {
        let (pipeline, domain) = (lowering.pipeline, &lowering.schedule.domain);
        let mut code = if domain.is_proved[number] {
            stage.unchecked_code()
        } else {
            stage.kernel.code.clone()
        };
        let mut reads = Vec::new();
        let zero = code.values.push(Def::new(Type::I64, Op::Const(0), &[]));
        stage.kernel.code.body.each_stmt(&mut |stmt, _| {
            let Stmt::Let(value) = *stmt else { return };
            let def = &mut code.values[value];
            let Op::Read(array) = def.op else { return };
            let may_be_stale =
                Vec::from_iter(def.args.iter().map(|&at| stage.variance[at] == Variance::State));
            let access = stage.reads().find(|access| access.value == Some(value));
            let along = Vec::from_iter(
                access.into_iter().flat_map(|one| domain.along(pipeline, number, one)),
            );
            let kind = match access {
                None if may_be_stale.contains(&true) => ReadKind::Input,
                None => return,
                Some(_) if pipeline.in_memory.contains_key(&array) => ReadKind::InMemory,
                Some(_) if along.iter().all(|(.., near)| near.is_some()) => ReadKind::Regular,
                Some(_) => ReadKind::Gather,
            };
            let is_exact = |near: &Near| near.offsets[0] == near.offsets[1];
            if kind == ReadKind::Regular && along.iter().filter_map(|along| along.2).all(is_exact) {
                // A read with no index at all would be taken for a scalar, and hoisted.
                def.args.iter_mut().for_each(|arg| *arg = zero);
            }
            def.op = Op::Read(ArrayId::new(FIRST_READ + reads.len()));
            reads.push(Read { array, kind, along, may_be_stale });
        });
        remove_dead_code(&mut code);
        let is_on_chip = |name: ArrayId| {
            let read: &Read<'_> = reads.get(name.index().checked_sub(FIRST_READ)?)?;
            Some(matches!(read.kind, ReadKind::Regular | ReadKind::Gather))
        };
        if let Form::Held { holds_inputs, .. } = lowering.schedule.form
            && pipeline.is_loop()
        {
            let ahead = match (lowering.tiler.kernel.holds_slices(), holds_inputs) {
                (true, _) => ReadAhead::Scalars,
                (false, false) => ReadAhead::Broadcasts,
                (false, true) => ReadAhead::Held,
            };
            speculate(&mut code, stage, ahead, &is_on_chip);
        }
        let mut stage = StageCode {
            code: rewrite(&mut Plain, &code),
            places: &domain.stages[number],
            is_reversed: stage.is_reversed,
            assumed: &stage.assumed,
            writes: &stage.kernel.writes,
            reads,
        };
        let mut lifted = stage.code.clone();
        stage.lift_gathers(&mut lifted.body);
        stage.code = rewrite(&mut Plain, &lifted);
        stage
    }

    /// Moves each gather out of the branches that do not compute its index, so that points can
    /// share it. A gather is safe at any index.
    fn lift_gathers(&self, region: &mut Region) {
        for mut stmt in std::mem::take(&mut region.stmts) {
            stmt.regions_mut().into_iter().for_each(|inner| self.lift_gathers(inner));
            if let Stmt::If(choice) = &mut stmt {
                for branch in &mut choice.branches {
                    let own =
                        FxHashSet::from_iter(branch.stmts.iter().flat_map(Stmt::results).copied());
                    let is_free = |stmt: &mut Stmt| {
                        let Stmt::Let(value) = stmt else { return false };
                        let Def { op: Op::Read(name), args, .. } = &self.code.values[*value] else {
                            return false;
                        };
                        self.read(*name).is_some_and(|read| read.kind == ReadKind::Gather)
                            && !args.iter().any(|arg| own.contains(arg))
                    };
                    region.stmts.extend(branch.stmts.extract_if(.., is_free));
                }
            }
            region.stmts.push(stmt);
        }
    }

    /// The read that an array name in the specialised code stands for, if any.
    pub fn read(&self, name: ArrayId) -> Option<&Read<'a>> {
        self.reads.get(name.index().checked_sub(FIRST_READ)?)
    }

    /// The stage's reads of one kind.
    pub fn reads_of(&self, kind: ReadKind) -> impl Iterator<Item = &Read<'a>> {
        self.reads.iter().filter(move |read| read.kind == kind)
    }

    /// Emits the stage for all the thread's points, in the iteration whose number is `counter`.
    pub fn emit(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        source: &mut impl Source,
        counter: Value,
    ) {
        Unroller::new(lowering, self, source, counter, Mode::Whole).unroll(out, &self.code);
    }

    /// Emits just the unconditional statements that vary with no more than `most`. When the stage
    /// itself is emitted, CSE finds their results, so their loads have been issued early.
    pub fn preload(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        source: &mut impl Source,
        counter: Value,
        (most, mode): (Variance, Mode),
    ) {
        let mut early = self.code.clone();
        let mut is_late = IdVec::filled(early.values.len(), false);
        let varies = |array: ArrayId| match Some(array) == lowering.pipeline.counter {
            true => most == Variance::Invariant,
            false => self.read(array).is_some(),
        };
        keep_early(&mut early.body, &self.code, &varies, &mut is_late);
        Unroller::new(lowering, self, source, counter, mode).unroll(out, &early);
    }
}

/// Removes from `region` all but its parallel loops and the values that do not read what `varies`.
fn keep_early(
    region: &mut Region,
    code: &Code,
    varies: &dyn Fn(ArrayId) -> bool,
    is_late: &mut IdVec<Value, bool>,
) {
    region.yields.clear();
    region.stmts.retain_mut(|stmt| {
        let is_early = match stmt {
            Stmt::Let(value) => {
                let def = &code.values[*value];
                !matches!(def.op, Op::Read(array) if varies(array))
                    && !def.args.iter().any(|&arg| is_late[arg])
            }
            _ => false,
        };
        stmt.results().iter().for_each(|&value| is_late[value] = !is_early);
        let Stmt::Loop(nest) = stmt else { return is_early };
        keep_early(&mut nest.body, code, varies, is_late);
        nest.results.clear();
        true
    });
}
