//! Lowers a pipeline whose tile stays on chip while a sequential loop runs the iterations.
//!
//! The loop's state is the thread's elements of the carried columns. An element that other threads
//! read is published as soon as it is defined and its buffer is no longer needed, so that one
//! barrier can serve several arrays and the fold that follows them.

use std::collections::{BTreeMap, BTreeSet};

use accel_ir::builder::{Builder, Rules};
use accel_ir::{ArrayId, Binary, Def, Level, Op, Type, Value};
use accel_opt::kernel::Operand;
use accel_opt::pipeline::{Carried, Variance};
use rustc_hash::FxHashMap;

use super::buffers::Buffer;
use super::exchange::{Coordinate, Exchange, Version, folded, in_box};
use super::stage::{ReadKind, StageCode};
use super::unroll::{Mode, Source};
use super::{Cut, Form, Lowering, Memory, Point, Pointer, promote, store_at, uint, when};

/// The parts of a pipeline that are the same in every iteration.
struct Plan<'a> {
    stages: &'a [StageCode<'a>],
    /// The buffer of each array that is read from other threads, or is parked in shared memory.
    exchanges: BTreeMap<ArrayId, Exchange>,
    /// The elements that the loop carries in registers.
    registers: Vec<(Carried, Point)>,
}

/// The elements of one iteration.
struct Iteration<'a> {
    plan: &'a Plan<'a>,
    /// Its number.
    counter: Value,
    /// The thread's own elements that are in registers.
    elements: FxHashMap<(ArrayId, Point), Value>,
    /// For each array that has been published, the array whose buffer holds it, and its version
    /// there.
    published: FxHashMap<ArrayId, (ArrayId, Version)>,
    /// The arrays whose buffers this iteration has yet to write.
    unwritten: Vec<ArrayId>,
    in_memory: FxHashMap<ArrayId, ArrayId>,
    /// The stages that have finished.
    done: usize,
}

pub(super) fn lower(
    out: &mut Builder,
    lowering: &mut Lowering<'_>,
    stages: &[StageCode<'_>],
    [first, end]: [Value; 2],
) {
    let Form::Held { unroll, holds_inputs, parked, .. } = lowering.schedule.form else { return };
    let (pipeline, plan) = (lowering.pipeline, &Plan::new(lowering, stages, parked));
    let whole_loop = lowering.schedule.whole_loop;
    let first = if whole_loop.is_some() { out.constant(Type::I64, 0) } else { first };
    let mut start = Iteration::new(plan, first, &[]);
    for carried in pipeline.on_chip() {
        for point in lowering.own_points(carried.current) {
            let element = lowering.load(out, carried.current, carried.current, point);
            start.define(carried.current, point, element);
        }
        if let Some(exchange) = plan.exchanges.get(&carried.current) {
            let version = exchange.version(out, lowering, first, 0);
            let elements = Vec::from_iter(
                exchange.published.iter().map(|&at| start.elements[&(carried.current, at)]),
            );
            exchange.publish(out, lowering, version, &elements);
        }
    }
    for stage in stages.iter().filter(|_| holds_inputs) {
        stage.preload(out, lowering, &mut start, first, (Variance::Invariant, Mode::Preload));
    }

    // The state is the iteration's number, whether the test held, and then the registers.
    let mut state = vec![first, out.constant(Type::Bool, 1)];
    state
        .extend(plan.registers.iter().map(|(carried, at)| start.elements[&(carried.current, *at)]));
    for _ in 0..whole_loop.unwrap_or(0) {
        state = trip(out, lowering, plan, &state, 1);
    }
    for count in BTreeSet::from([unroll, 1]).into_iter().rev().filter(|_| whole_loop.is_none()) {
        state = promote::while_loop(out, &state, |out, which, state| {
            if which == 1 {
                return trip(out, lowering, plan, state, count);
            }
            let last = out.offset(end, -i64::from(count));
            let remain = out.binary(Binary::Le, state[0], last);
            vec![if pipeline.test.is_some() {
                out.binary(Binary::And, remain, state[1])
            } else {
                remain
            }]
        });
    }

    let mut last = Iteration::new(plan, state[0], &state[2..]);
    last.find_state(out, lowering);
    for carried in pipeline.on_chip() {
        let points = lowering.own_points(carried.current).into_iter();
        let elements =
            Vec::from_iter(points.map(|at| (at, last.element(out, lowering, carried.current, at))));
        lowering.store(out, carried.result, carried.current, &elements);
    }
    if pipeline.test.is_some() {
        let pointer = Pointer::Scratch { memory: Memory::Progress, ty: Type::I64, offset: 0 };
        let name = lowering.buffers.version(Buffer { pointer, level: None, is_double: false }, 0);
        let (count, at) = (out.binary(Binary::Sub, state[0], first), uint(out, 0));
        let writes = lowering.threads.writes(out, &[], Point::default());
        when(out, writes, |out| store_at(out, name, at, count));
    }
}

/// Lowers straight-line code. Each stage first issues all its loads, and stores its outputs as soon
/// as it has them.
pub(super) fn lower_once(out: &mut Builder, lowering: &mut Lowering<'_>, stages: &[StageCode<'_>]) {
    let (plan, zero) = (&Plan::new(lowering, stages, 0), out.constant(Type::I64, 0));
    let (mut once, outputs) = (Iteration::new(plan, zero, &[]), &lowering.pipeline.outputs);
    for stage in stages {
        stage.preload(out, lowering, &mut once, zero, (Variance::Invariant, Mode::Preload));
        stage.emit(out, lowering, &mut once, zero);
        once.done += 1;
        once.publish(out, lowering);
        for &Operand { array, .. } in stage.writes.iter().filter(|one| outputs.contains(&one.array))
        {
            let points = lowering.own_points(array).into_iter();
            let elements = Vec::from_iter(points.map(|at| (at, once.elements[&(array, at)])));
            lowering.store(out, array, array, &elements);
        }
    }
}

/// Emits `count` iterations, and returns the state after them.
fn trip(
    out: &mut Builder,
    lowering: &mut Lowering<'_>,
    plan: &Plan<'_>,
    state: &[Value],
    count: u32,
) -> Vec<Value> {
    let mut state = state.to_vec();
    if lowering.schedule.has_narrow_counter {
        lowering.tiler.assume_narrow(state[0]);
    }
    if lowering.schedule.shares_vectors && count > 1 {
        lowering.tiler.assume_multiple(state[0], count);
        lowering.delayed = Some(Vec::new());
    }
    for ahead in 0..count {
        let counter = out.offset(state[0], ahead.into());
        for stage in plan.stages.iter().filter(|_| count > 1) {
            stage.preload(
                out,
                lowering,
                &mut Iteration::new(plan, counter, &[]),
                counter,
                (Variance::Counter, Mode::Preload),
            );
        }
    }
    for _ in 0..count {
        let mut iteration = Iteration::new(plan, state[0], &state[2..]);
        iteration.find_state(out, lowering);
        iteration.publish(out, lowering);
        for stage in plan.stages {
            stage.emit(out, lowering, &mut iteration, state[0]);
            iteration.done += 1;
            iteration.publish(out, lowering);
        }
        let holds = lowering.pipeline.test.map_or(state[1], |test| {
            match lowering.pipeline.columns.contains_key(&test) {
                true => iteration.element(out, lowering, test, Point::default()),
                false => lowering.tiler.value(out, Def::new(Type::Bool, Op::Read(test), &[])),
            }
        });
        state = vec![out.offset(state[0], 1), holds];
        state.extend(
            plan.registers.iter().map(|(carried, at)| iteration.next(out, lowering, carried, *at)),
        );
    }
    let mut stores = lowering.delayed.take().unwrap_or_default();
    stores.sort_by_key(|(writes, _)| *writes);
    for run in stores.chunk_by(|a, b| a.0 == b.0) {
        when(out, run[0].0, |out| {
            run.iter().for_each(|(_, store)| lowering.tiler.store(out, store.clone()))
        });
    }
    state
}

impl<'a> Plan<'a> {
    fn new(lowering: &mut Lowering<'_>, stages: &'a [StageCode<'a>], parked: u32) -> Self {
        let (pipeline, schedule, level) =
            (lowering.pipeline, lowering.schedule, lowering.threads.level());
        let mut wanted = BTreeMap::<ArrayId, BTreeSet<Point>>::new();
        for stage in stages {
            for read in stage.reads_of(ReadKind::Gather) {
                wanted.entry(read.array).or_default().extend(lowering.own_points(read.array));
            }
            for read in stage.reads_of(ReadKind::Regular) {
                let points = lowering.threads.points(Point::default(), stage.places);
                let reached = points
                    .into_iter()
                    .flat_map(|at| read.reached(at))
                    .map(|at| folded(schedule, at));
                for foreign in reached.filter(|&at| in_box(schedule, at) != at) {
                    wanted.entry(read.array).or_default().insert(in_box(schedule, foreign));
                }
            }
        }
        let mut exchanges = BTreeMap::new();
        let ty = |array| pipeline.columns[&array].ty;
        for (array, points) in wanted {
            let (points, is_double) = (Vec::from_iter(points), level == Level::Grid);
            exchanges
                .insert(array, Exchange::new(lowering, ty(array), points, Some(level), is_double));
        }
        for (array, _) in
            pipeline.held_columns().zip(0..u32::BITS).filter(|(_, bit)| parked >> bit & 1 == 1)
        {
            let points = lowering.own_points(array);
            exchanges.insert(array, Exchange::new(lowering, ty(array), points, None, false));
        }
        let is_parked =
            |array| exchanges.get(&array).is_some_and(|own: &Exchange| own.buffer.level.is_none());
        let in_registers = pipeline.on_chip().filter(|carried| !is_parked(carried.current));
        let registers = in_registers
            .flat_map(|&carried| {
                lowering.own_points(carried.current).into_iter().map(move |at| (carried, at))
            })
            .collect();
        Plan { stages, exchanges, registers }
    }
}

impl<'a> Iteration<'a> {
    fn new(plan: &'a Plan<'a>, counter: Value, registers: &[Value]) -> Self {
        let keys = plan.registers.iter().map(|(carried, at)| (carried.current, *at));
        let elements = keys.zip(registers.iter().copied()).collect();
        let (unwritten, (published, in_memory, done)) =
            (plan.exchanges.keys().copied().collect(), Default::default());
        Iteration { plan, counter, elements, published, unwritten, in_memory, done }
    }

    /// Names the versions that the previous iteration has published.
    fn find_state(&mut self, out: &mut Builder, lowering: &mut Lowering<'_>) {
        for &Carried { current, .. } in lowering.pipeline.on_chip() {
            if let Some(exchange) = self.plan.exchanges.get(&current) {
                self.published
                    .insert(current, (current, exchange.version(out, lowering, self.counter, 0)));
            }
        }
    }

    /// The thread's element of a carried column in the next iteration.
    fn next(
        &mut self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        carried: &Carried,
        at: Point,
    ) -> Value {
        match lowering.pipeline.columns.contains_key(&carried.next) {
            true => self.element(out, lowering, carried.next, at),
            false => lowering.load(out, carried.next, carried.current, at),
        }
    }

    /// Writes each buffer whose new elements are defined, and whose old ones no stage still needs.
    fn publish(&mut self, out: &mut Builder, lowering: &mut Lowering<'_>) {
        let (pipeline, plan) = (lowering.pipeline, self.plan);
        for array in std::mem::take(&mut self.unwritten) {
            let (exchange, carried) =
                (&plan.exchanges[&array], pipeline.on_chip().find(|one| one.current == array));
            let source = carried.map_or(array, |carried| carried.next);
            let is_defined = self.elements.contains_key(&(source, Point::default()))
                || !pipeline.columns.contains_key(&source);
            let mut later_reads = plan.stages[self.done..].iter().flat_map(|stage| &stage.reads);
            let is_needed =
                !exchange.buffer.is_double && later_reads.any(|read| read.array == array);
            if !is_defined || carried.is_some() && is_needed {
                self.unwritten.push(array);
                continue;
            }
            let element = |&at: &Point| match carried {
                Some(carried) => self.next(out, lowering, carried, at),
                None => self.elements[&(array, at)],
            };
            let elements = Vec::from_iter(exchange.published.iter().map(element));
            let ahead = u32::from(carried.is_some());
            let iteration = out.offset(self.counter, ahead.into());
            let version = exchange.version(out, lowering, iteration, ahead);
            exchange.publish(out, lowering, version, &elements);
            let is_parked = exchange.buffer.level.is_none();
            if is_parked {
                self.elements.retain(|&(own, _), _| own != source);
            }
            if is_parked || carried.is_none() {
                self.published.insert(source, (array, version));
            }
        }
    }
}

impl Source for Iteration<'_> {
    fn element(
        &mut self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        array: ArrayId,
        point: Point,
    ) -> Value {
        let point = folded(lowering.schedule, point);
        self.elements.get(&(array, point)).copied().unwrap_or_else(|| {
            let (owner, version) = self.published[&array];
            self.plan.exchanges[&owner].fetch(out, lowering, version, point)
        })
    }

    fn gather(
        &mut self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        array: ArrayId,
        coordinates: &[(usize, Coordinate)],
    ) -> Value {
        let (owner, version) = self.published[&array];
        self.plan.exchanges[&owner].gather(out, lowering, version, coordinates)
    }

    fn in_memory(&mut self, lowering: &mut Lowering<'_>, array: ArrayId) -> [ArrayId; 2] {
        let (pipeline, schedule, root) =
            (lowering.pipeline, lowering.schedule, lowering.pipeline.root(array));
        let carried = pipeline.carried.iter().find(|one| one.current == root);
        let operand = carried.expect("a column in memory is carried").result;
        let is_shared = |place: usize| {
            let tile = schedule.tiles[place];
            (tile.threads > 1 || tile.cut == Cut::Spread)
                && !schedule.domain.is_private(pipeline, root, place)
        };
        let level = (0..schedule.tiles.len()).any(is_shared).then(|| lowering.threads.level());
        let buffer = Buffer { pointer: Pointer::Operand(operand), level, is_double: false };
        [
            *self.in_memory.entry(array).or_insert_with(|| lowering.buffers.version(buffer, 0)),
            operand,
        ]
    }

    fn define(&mut self, array: ArrayId, point: Point, value: Value) {
        self.elements.insert((array, point), value);
    }

    fn before_waiting(&mut self, out: &mut Builder, lowering: &mut Lowering<'_>) {
        self.publish(out, lowering);
    }
}
