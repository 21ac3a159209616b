//! Unrolls one stage of a pipeline over the box of a thread.
//!
//! A read at a constant offset becomes the value of another point. If a boundary rule may move the
//! index, the read selects among the points that it could reach, and range analysis removes that
//! choice wherever the offset stays within the box. Any other read is a gather from published
//! points.

use accel_ir::builder::{Builder, Copier, Rules};
use accel_ir::poly::Forms;
use accel_ir::{ArrayId, Binary, Code, Def, Loop, Op, Sink, Stmt, Store, Type, Value};
use accel_opt::pipeline::Near;

use super::exchange::Coordinate;
use super::reduce::{Partial, Reduction};
use super::scan::Scanned;
use super::stage::{Read, ReadKind, StageCode};
use super::threads::mul_add;
use super::{Cut, Lowering, Point, uint, when};

/// Where a stage finds the elements that earlier stages and iterations have defined.
pub(super) trait Source {
    /// The element at a point that is near the thread's box.
    fn element(
        &mut self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        array: ArrayId,
        point: Point,
    ) -> Value;

    /// The element at any coordinates.
    fn gather(
        &mut self,
        _: &mut Builder,
        _: &mut Lowering<'_>,
        _: ArrayId,
        _: &[(usize, Coordinate)],
    ) -> Value {
        unreachable!("only a held tile has irregular reads")
    }

    /// The name of a version of a column in memory, and the operand that holds it.
    fn in_memory(&mut self, _: &mut Lowering<'_>, _: ArrayId) -> [ArrayId; 2] {
        unreachable!("only a held tile updates columns in place")
    }

    /// Receives an element that the stage defines.
    fn define(&mut self, array: ArrayId, point: Point, value: Value);

    /// Hears that the stage is about to wait for other threads, to finish a fold.
    fn before_waiting(&mut self, _: &mut Builder, _: &mut Lowering<'_>) {}
}

/// What the code that is unrolled is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// It is the whole stage.
    Whole,
    /// It is a part that does not read the loop's state, and its results are used later.
    Preload,
    /// It is such a part, and only brings its inputs into L2.
    Prefetch,
}

/// The rules that copy a stage's code for one point after another.
pub(super) struct Unroller<'a, 'l, S> {
    pub lowering: &'a mut Lowering<'l>,
    stage: &'a StageCode<'a>,
    source: &'a mut S,
    /// The number of the iteration.
    counter: Value,
    mode: Mode,
    pub point: Point,
    /// The places of the axes whose loops are open.
    places: &'a [Option<usize>],
    forms: Forms<'static>,
}

impl<'a, 'l, S: Source> Unroller<'a, 'l, S> {
    pub fn new(
        lowering: &'a mut Lowering<'l>,
        stage: &'a StageCode<'a>,
        source: &'a mut S,
        counter: Value,
        mode: Mode,
    ) -> Self {
        let (point, places, forms) = Default::default();
        Unroller { lowering, stage, source, counter, mode, point, places, forms }
    }

    /// Emits `code`, which is that of the stage or a part of it, for all the thread's points.
    pub fn unroll(&mut self, out: &mut Builder, code: &Code) {
        let (hoisted, outer, _) =
            code.body.split_at_loop().expect("a kernel has its outermost loop");
        let (mut from, rank, all) =
            (Copier::new(&code.values), outer.body.params.len(), self.stage.places);
        let (row_places, step_places) = all.split_at(rank);
        self.enter(out, Point::default(), &[]);
        from.stmts(out, self, hoisted);
        let rows = self.lowering.threads.points(Point::default(), row_places);
        let Some((before, inner, after)) = outer.body.split_at_loop() else {
            for row in rows {
                let index = self.enter(out, row, row_places);
                from.region(out, self, &outer.body, &index);
            }
            return;
        };
        // The points past the end of a forward scan change only its total.
        let mut may_fail = false;
        inner.operator.each_stmt(&mut |stmt, _| {
            may_fail |= matches!(stmt, Stmt::If(check) if check.is_check(&code.values))
        });
        let is_scan = matches!(inner.sink, Sink::Scan { .. }) && !self.stage.is_reversed;
        let masked = if is_scan && after.is_empty() && !may_fail { &[] } else { step_places };
        let (mut copiers, mut partials, mut carried) = (Vec::new(), Vec::new(), Vec::new());
        for &row in &rows {
            let (mut from, index) = (from.clone(), self.enter(out, row, row_places));
            from.bind(&outer.body.params, &index);
            from.stmts(out, self, before);
            let points = self.lowering.threads.points(row, step_places);
            let step = |point: Point| {
                let steps = self.enter_step(out, &mut from, inner, point);
                let mut fields = from.region(out, self, &inner.body, &steps);
                carried.push(fields.split_off(inner.results.len()));
                Partial { fields, is_live: self.lowering.threads.owns(out, masked, point) }
            };
            partials.push(Vec::from_iter(points.into_iter().map(step)));
            copiers.push((row, from));
        }
        if !inner.results.is_empty() {
            self.source.before_waiting(out, self.lowering);
            self.places = row_places;
            let (operator, counter) = (&inner.operator, self.counter);
            let mut reduction = Reduction { unroller: self, rows: &mut copiers, operator, counter };
            let totals = match &inner.sink {
                Sink::Scan { sweep, .. } => {
                    let is_reversed = reduction.unroller.stage.is_reversed;
                    let rows = reduction.scan(out, step_places[0], is_reversed, partials);
                    let mut carried = carried.into_iter();
                    let finish = |((row, from), Scanned { prefixes, total }): (&mut (_, _), _)| {
                        let points = self.lowering.threads.points(*row, step_places);
                        for ((point, prefixes), carried) in
                            points.into_iter().zip(prefixes).zip(&mut carried)
                        {
                            let step = self.enter_step(out, from, inner, point)[0];
                            let args = self.sweep_arguments(out, step, prefixes);
                            from.region(out, self, sweep, &[args, carried].concat());
                        }
                        total
                    };
                    copiers.iter_mut().zip(rows).map(finish).collect()
                }
                _ => reduction.all_reduce(out, step_places, partials),
            };
            copiers
                .iter_mut()
                .zip(totals)
                .for_each(|((_, from), total)| from.bind(&inner.results, &total));
        }
        for (row, mut from) in copiers {
            self.enter(out, row, row_places);
            from.stmts(out, self, after);
        }
    }

    /// Moves to a point of the inner loop, and returns the parameters of that loop there.
    fn enter_step(
        &mut self,
        out: &mut Builder,
        from: &mut Copier<'_>,
        inner: &Loop,
        point: Point,
    ) -> Vec<Value> {
        let places = self.stage.places;
        let mut steps =
            self.enter(out, point, places).split_off(places.len() - inner.extents.len());
        if self.stage.is_reversed {
            let extents: Vec<Value> = from.translate(out, self, &inner.extents);
            let last = out.offset(extents[0], -1);
            steps[0] = out.binary(Binary::Sub, last, steps[0]);
        }
        steps
    }

    /// The step and the two prefixes that a scan's sweep takes. The first exclusive prefix is zero.
    fn sweep_arguments(
        &mut self,
        out: &mut Builder,
        step: Value,
        [inclusive, exclusive]: [Vec<Value>; 2],
    ) -> Vec<Value> {
        let (narrow, zero) = (out.cast(step, Type::U32), uint(out, 0));
        let is_first = out.binary(Binary::Eq, narrow, zero);
        let zeros = out.zeros(&out.types(&exclusive));
        let exclusive =
            zeros.iter().zip(exclusive).map(|(&zero, own)| out.select(is_first, zero, own));
        [step].into_iter().chain(inclusive).chain(exclusive).collect()
    }

    /// Moves to a point, and returns its index. The elements that the point may read are fetched
    /// now, so that the branches of its boundary rules hold no loads and become selects.
    fn enter(
        &mut self,
        out: &mut Builder,
        point: Point,
        places: &'a [Option<usize>],
    ) -> Vec<Value> {
        (self.point, self.places) = (point, places);
        for read in self.stage.reads_of(ReadKind::Regular).filter(|_| self.mode == Mode::Whole) {
            if read.along.iter().all(|&(place, ..)| places.contains(&Some(place))) {
                for reached in read.reached(point) {
                    self.source.element(out, self.lowering, read.array, reached);
                }
            }
        }
        self.lowering.index(out, places, point)
    }

    /// How far `index` lies from the current point along an axis, as an `i32`.
    fn distance(&mut self, out: &mut Builder, place: usize, index: Value) -> Value {
        let own = self.lowering.index(out, &[Some(place)], self.point)[0];
        let [far, near] = [index, own].map(|value| self.forms.of(out.values(), value));
        match far.minus(&near).and_then(|distance| distance.as_constant()) {
            Some(distance) => out.constant(Type::I32, distance as u64),
            None => {
                let [index, own] = [index, own].map(|value| out.cast(value, Type::I32));
                out.binary(Binary::Sub, index, own)
            }
        }
    }

    /// The value of a regular read, whose coordinates are fixed in `at` for the first `done` axes.
    fn select(
        &mut self,
        out: &mut Builder,
        read: &Read<'_>,
        index: &[Value],
        done: usize,
        mut at: Point,
    ) -> Value {
        let Some(&(place, position, Some(near))) = read.along.get(done) else {
            return self.source.element(out, self.lowering, read.array, at);
        };
        let [low, high] = near.offsets.map(|offset| offset as i32);
        let distance = (low < high).then(|| self.distance(out, place, index[position]));
        let known = distance.and_then(|distance| out.as_const(distance)).map(|bits| bits as i32);
        let [low, high] = known.map_or([low, high], |known| [known.clamp(low, high); 2]);
        let mut chosen = None;
        for offset in low..=high {
            at[place] = self.point[place] + offset;
            let element = self.select(out, read, index, done + 1, at);
            chosen = Some(chosen.zip(distance).map_or(element, |(other, distance)| {
                let offset = out.constant(Type::I32, offset as u64);
                let is_this = out.binary(Binary::Eq, distance, offset);
                let ty = out.values()[element].ty;
                self.value(out, Def::new(ty, Op::Select, &[is_this, element, other]))
            }));
        }
        chosen.expect("a read has an offset")
    }

    fn gather(&mut self, out: &mut Builder, read: &Read<'_>, index: &[Value]) -> Value {
        let coordinate = |&(place, position, near): &(usize, usize, Option<&Near>)| {
            let (tile, own) = (self.lowering.schedule.tiles[place], self.point[place]);
            let coordinate = match near {
                Some(near) if near.offsets[0] == near.offsets[1] => {
                    Coordinate::Near(own + near.offsets[0] as i32)
                }
                _ if tile.is_one_box()
                    && let Some(at) = out.as_const(index[position]) =>
                {
                    Coordinate::Near(at.min(u64::from(tile.points) - 1) as i32)
                }
                _ if tile.cut != Cut::Tiled => {
                    Coordinate::Any(out.cast(index[position], Type::U32))
                }
                _ => {
                    let distance = self.distance(out, place, index[position]);
                    let (distance, count) = (out.cast(distance, Type::U32), uint(out, tile.points));
                    let within = out.offset(distance, own.into());
                    Coordinate::Any(mul_add(
                        out,
                        self.lowering.threads.axes[place].coordinate,
                        count,
                        within,
                    ))
                }
            };
            (place, coordinate)
        };
        let mut coordinates = Vec::from_iter(read.along.iter().map(coordinate));
        coordinates.sort_by_key(|&(place, _)| place);
        let mut point = Point::default();
        for &(place, coordinate) in &coordinates {
            let Coordinate::Near(at) = coordinate else {
                return self.source.gather(out, self.lowering, read.array, &coordinates);
            };
            point[place] = at;
        }
        self.source.element(out, self.lowering, read.array, point)
    }

    /// The index of a read from `operand`, with each part that may be stale clamped. The program
    /// need not have checked such an index, if it knows how the element behind it was made.
    fn clamped(
        &self,
        out: &mut Builder,
        read: &Read<'_>,
        operand: ArrayId,
        index: &[Value],
    ) -> Vec<Value> {
        let mut operands = self.lowering.tiler.kernel.operands();
        let shape = operands.find(|one| one.array == operand).map_or(&[][..], |one| &one.shape);
        let clamp = |k: usize| match read.may_be_stale[k] {
            true => {
                let extent = out.size(shape[k]);
                out.binary(Binary::Clamp, index[k], extent)
            }
            false => index[k],
        };
        (0..index.len()).map(clamp).collect()
    }

    fn read(&mut self, out: &mut Builder, read: &Read<'_>, def: Def) -> Value {
        match read.kind {
            ReadKind::Regular => self.select(out, read, &def.args, 0, Point::default()),
            ReadKind::Gather => self.gather(out, read, &def.args),
            ReadKind::InMemory => {
                let [version, operand] = self.source.in_memory(self.lowering, read.array);
                let index = self.clamped(out, read, operand, &def.args);
                let offset = self.lowering.tiler.offset_in(out, operand, &index);
                out.push(Def::new(def.ty, Op::Read(version), offset.as_slice()))
            }
            ReadKind::Input => {
                let index = self.clamped(out, read, read.array, &def.args);
                self.lowering.tiler.value(out, Def::new(def.ty, Op::Read(read.array), &index))
            }
        }
    }
}

impl<S: Source> Rules for Unroller<'_, '_, S> {
    fn value(&mut self, out: &mut Builder, def: Def) -> Value {
        let (Lowering { pipeline, schedule, .. }, stage) = (&*self.lowering, self.stage);
        match def.op {
            Op::Read(name) if let Some(read) = stage.read(name) => self.read(out, read, def),
            Op::Read(array) if Some(array) == pipeline.counter => self.counter,
            Op::Size(size) if let Some(&shift) = stage.assumed.get(&size) => {
                out.constant(Type::I64, shift as u64)
            }
            Op::Size(size) if let Some(&extent) = schedule.domain.equal_sizes.get(&size) => {
                let mut axes = schedule.domain.axes.iter().zip(&schedule.tiles);
                match axes.find(|(axis, tile)| axis.extent == extent && tile.is_one_box()) {
                    Some((_, tile)) => out.constant(Type::I64, tile.points.into()),
                    None => out.size(extent),
                }
            }
            Op::Fail(_) => {
                let is_owned = self.lowering.threads.owns(out, self.places, self.point);
                out.if_else(is_owned, |out, which| match which {
                    0 => vec![out.push(def.clone())],
                    _ => out.zeros(&[def.ty]),
                })[0]
            }
            Op::Read(array) if self.mode == Mode::Prefetch && !def.args.is_empty() => {
                self.lowering.prefetch(out, array, &def.args, self.point);
                self.lowering.tiler.value(out, def)
            }
            _ => self
                .lowering
                .promotion
                .promote(out, &def)
                .unwrap_or_else(|| self.lowering.tiler.value(out, def)),
        }
    }

    fn store(&mut self, out: &mut Builder, Store { array, index, value }: Store) {
        if !self.lowering.pipeline.in_memory.contains_key(&array) {
            return self.source.define(array, self.point, value);
        }
        let [version, operand] = self.source.in_memory(self.lowering, array);
        let writes = self.lowering.threads.writes(out, self.places, self.point);
        let pipeline = self.lowering.pipeline;
        if let Some(delayed) = &mut self.lowering.delayed {
            // The only access to a column may wait for those of the next iterations.
            let all = pipeline.stages.iter().flat_map(|stage| &stage.accesses);
            let mut own = all.filter(|access| pipeline.root(access.array) == pipeline.root(array));
            if own.next().is_some_and(|access| access.walks_rows) && own.next().is_none() {
                return delayed.push((writes, Store { array: operand, index, value }));
            }
        }
        when(out, writes, |out| {
            let index = self.lowering.tiler.offset_in(out, operand, &index).into_iter().collect();
            out.stmt(Stmt::Store(Store { array: version, index, value }));
        });
    }
}
