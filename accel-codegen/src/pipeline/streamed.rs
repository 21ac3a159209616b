//! Lowers a pipeline whose tile sweeps along the first axis, with a fixed number of iterations
//! skewed behind each other.
//!
//! A thread keeps a queue of the latest planes of each column in registers. In each step it
//! publishes the edges of some planes, waits at one barrier, fetches its neighbours' edges, and
//! then advances every stage of every iteration by one plane. A sweep starts early and ends late,
//! by the planes that its first and last results depend on.

use std::collections::{BTreeMap, BTreeSet};

use accel_ir::builder::Builder;
use accel_ir::{ArrayId, Binary, Level, Stmt, Type, Value};
use accel_opt::pipeline::{Carried, Variance};

use super::exchange::{Exchange, folded, in_box};
use super::skew::{Node, Skew, node};
use super::stage::{ReadKind, StageCode};
use super::threads::mul_add;
use super::unroll::{Mode, Source};
use super::{Form, Lowering, Point, promote};

/// Planes are brought into L2 this many steps before they are loaded, since one step's loads alone
/// are too few to keep memory busy.
const PREFETCH_STEPS: i64 = 2;

/// An element of a queue: its column, its point in the plane, and its age.
type Entry = (Node, Point, i32);

/// The parts of a sweep that are the same in every step.
struct Sweep<'a> {
    stages: &'a [StageCode<'a>],
    skew: Skew,
    exchanges: BTreeMap<Node, Exchange>,
    /// The elements that each step fetches from other threads.
    fetched: Vec<Entry>,
    /// The elements that pass from one step to the next, with the ages that they then have.
    kept: Vec<Entry>,
    /// The carried columns that the launch stores, each with its last value.
    results: Vec<(Carried, Node)>,
    /// The `i32` range of planes that the tile is responsible for.
    planes: [Value; 2],
    /// The number of the first iteration.
    first: Value,
}

/// The elements of one step, as one stage sees them.
struct Planes<'a> {
    skew: &'a Skew,
    entries: &'a mut BTreeMap<Entry, Value>,
    iteration: u32,
    lag: i32,
}

pub(super) fn lower(
    out: &mut Builder,
    lowering: &mut Lowering<'_>,
    stages: &[StageCode<'_>],
    first: Value,
    span: Value,
) {
    let (pipeline, domain) = (lowering.pipeline, &lowering.schedule.domain);
    let Form::Streamed { iterations, unroll } = lowering.schedule.form else { return };
    let ([begin, end], tile) = (lowering.threads.axes[0].range, lowering.threads.axes[0].block);
    let [begin, end, tile, span] = [begin, end, tile, span].map(|value| out.cast(value, Type::I32));
    let own = mul_add(out, tile, span, begin);
    let beyond = out.binary(Binary::Add, own, span);
    let planes = [own, out.binary(Binary::Min, beyond, end)];
    let stores_all = iterations > 1 || lowering.tiler.kernel.holds_slices();
    let is_stored = |carried: &&Carried| stores_all || pipeline.shifted_from(carried).is_none();
    let result = |&carried: &Carried| (carried, node(pipeline, iterations, carried.current));
    let results = pipeline.carried.iter().filter(is_stored).map(result).collect();
    let (skew, (exchanges, fetched, kept)) =
        (Skew::of(pipeline, domain, iterations), Default::default());
    let mut sweep = Sweep { stages, skew, exchanges, fetched, kept, results, planes, first };
    sweep.lay_out_queues(lowering);

    let latest =
        sweep.results.iter().map(|(_, node)| sweep.skew.queues[node].lag).fold(0, i32::max);
    let start = out.offset(planes[0], -(domain.axes[0].reach[0] as i64) * i64::from(iterations));
    let end = out.offset(planes[1], latest.into());
    let types =
        Vec::from_iter(sweep.kept.iter().map(|((_, array), ..)| pipeline.columns[array].ty));
    let state = [vec![start], out.zeros(&types)].concat();
    promote::while_loop(out, &state, |out, which, state| match which {
        0 => vec![out.binary(Binary::Lt, state[0], end)],
        _ => (0..unroll).fold(state.to_vec(), |state, _| sweep.step(out, lowering, &state)),
    });
}

/// `point`, moved into plane 0.
fn in_plane(lowering: &Lowering<'_>, mut point: Point) -> Point {
    point[0] = 0;
    folded(lowering.schedule, point)
}

impl Sweep<'_> {
    fn lay_out_queues(&mut self, lowering: &mut Lowering<'_>) {
        let (pipeline, schedule) = (lowering.pipeline, lowering.schedule);
        let mut oldest = BTreeMap::<(Node, Point), i32>::new();
        let mut need = |node: Node, point: Point, age: i32| {
            oldest.entry((node, point)).and_modify(|known| *known = age.max(*known)).or_insert(age);
        };
        let mut published = BTreeMap::<Node, BTreeSet<Point>>::new();
        for (iteration, lags) in (0..).zip(&self.skew.stages) {
            for (stage, (lag, _)) in self.stages.iter().zip(lags) {
                let points = lowering.threads.points(Point::default(), stage.places);
                for read in stage.reads_of(ReadKind::Regular) {
                    let node = node(pipeline, iteration, read.array);
                    let queue = self.skew.queues[&node];
                    for reached in points.iter().flat_map(|&point| read.reached(point)) {
                        let point = in_plane(lowering, reached);
                        need(node, point, lag - queue.lag - reached[0]);
                        let own = in_box(schedule, point);
                        if let Some([age, _]) =
                            queue.foreign.filter(|_| own != point && !queue.is_reloaded)
                        {
                            need(node, own, age);
                            published.entry(node).or_default().insert(own);
                        }
                    }
                }
            }
        }
        for ((node, point), oldest) in oldest {
            let is_foreign = in_box(schedule, point) != point;
            let newest =
                self.skew.queues[&node].foreign.filter(|_| is_foreign).map_or(0, |ages| ages[0]);
            self.fetched.extend(is_foreign.then_some((node, point, newest)));
            self.kept.extend((newest + 1..=oldest).map(|age| (node, point, age)));
        }
        for (node, points) in published {
            let (ty, points) = (pipeline.columns[&node.1].ty, Vec::from_iter(points));
            self.exchanges.insert(node, Exchange::new(lowering, ty, points, None, true));
        }
    }

    /// Makes the thread's points those of the plane that lags this far behind `step`. No result
    /// depends on a plane that lies more than `needed` before or after the tile, so in place of
    /// such a plane the points take one that is in the cache.
    fn move_to(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        step: Value,
        lag: i32,
        needed: [i32; 2],
    ) {
        let (plane, zero) = (out.offset(step, -i64::from(lag)), out.constant(Type::I32, 0));
        let [from, to] = [
            out.binary(Binary::Le, self.planes[0], plane),
            out.binary(Binary::Lt, plane, self.planes[1]),
        ];
        let (is_owned, is_zero) =
            (out.binary(Binary::And, from, to), out.binary(Binary::Eq, plane, zero));
        let axis = &mut lowering.threads.axes[0];
        let [least, most] = [(0, -needed[0]), (1, needed[1] - 1)]
            .map(|(end, by)| out.offset(self.planes[end], by.into()));
        let below = out.binary(Binary::Min, plane, most);
        axis.origin = out.binary(Binary::Max, below, least);
        (axis.is_owned, axis.is_first) =
            (vec![is_owned], out.binary(Binary::And, is_owned, is_zero));
    }

    /// Emits one step. The state is the step's number, and then the kept elements.
    fn step(&self, out: &mut Builder, lowering: &mut Lowering<'_>, state: &[Value]) -> Vec<Value> {
        let (pipeline, step) = (lowering.pipeline, state[0]);
        let mut entries =
            BTreeMap::from_iter(self.kept.iter().copied().zip(state[1..].iter().copied()));
        let later = out.offset(step, PREFETCH_STEPS);
        for &Carried { current, .. } in &pipeline.carried {
            let (queue, points) = (self.skew.queues[&(0, current)], lowering.own_points(current));
            self.move_to(out, lowering, step, queue.lag, queue.needed);
            for &point in &points {
                entries
                    .insert(((0, current), point, 0), lowering.load(out, current, current, point));
            }
            self.move_to(out, lowering, later, queue.lag, queue.needed);
            for &point in &points {
                let index = lowering.index(out, &lowering.schedule.domain.arrays[&current], point);
                lowering.prefetch(out, current, &index, point);
            }
        }
        for (step, mode) in [(step, Mode::Preload), (later, Mode::Prefetch)] {
            self.each_stage(
                out,
                lowering,
                step,
                &mut entries,
                |stage, out, lowering, planes, counter| {
                    stage.preload(out, lowering, planes, counter, (Variance::Counter, mode));
                },
            );
        }
        self.exchange(out, lowering, step, &mut entries);
        self.each_stage(
            out,
            lowering,
            step,
            &mut entries,
            |stage, out, lowering, planes, counter| {
                stage.emit(out, lowering, planes, counter);
                planes.share_bounds(out, lowering, stage);
            },
        );
        for (carried, node) in &self.results {
            self.move_to(
                out,
                lowering,
                step,
                self.skew.queues[node].lag,
                self.skew.queues[node].needed,
            );
            let points = lowering.own_points(carried.current).into_iter();
            let elements = Vec::from_iter(points.map(|point| (point, entries[&(*node, point, 0)])));
            lowering.store(out, carried.result, carried.current, &elements);
        }
        let kept = self.kept.iter().map(|&(node, point, age)| entries[&(node, point, age - 1)]);
        [out.offset(step, 1)].into_iter().chain(kept).collect()
    }

    fn each_stage(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        step: Value,
        entries: &mut BTreeMap<Entry, Value>,
        visit: impl Fn(&StageCode<'_>, &mut Builder, &mut Lowering<'_>, &mut Planes<'_>, Value),
    ) {
        for (iteration, lags) in (0..).zip(&self.skew.stages) {
            let counter = out.offset(self.first, iteration.into());
            for (stage, &(lag, needed)) in self.stages.iter().zip(lags) {
                self.move_to(out, lowering, step, lag, needed);
                visit(
                    stage,
                    out,
                    lowering,
                    &mut Planes { skew: &self.skew, entries, iteration, lag },
                    counter,
                );
            }
        }
    }

    /// Swaps edges with the neighbouring threads. Successive steps use different halves of each
    /// buffer, so no second barrier is needed.
    fn exchange(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        step: Value,
        entries: &mut BTreeMap<Entry, Value>,
    ) {
        let mut versions = BTreeMap::default();
        for (&node, exchange) in &self.exchanges {
            let age = self.skew.queues[&node].foreign.map_or(0, |ages| ages[0]);
            let version = *versions.entry(node).or_insert(exchange.version(out, lowering, step, 0));
            let elements =
                Vec::from_iter(exchange.published.iter().map(|&at| entries[&(node, at, age)]));
            exchange.publish(out, lowering, version, &elements);
        }
        if !self.exchanges.is_empty() {
            out.stmt(Stmt::Barrier(Level::Block));
        }
        for &entry @ (node @ (_, array), point, age) in &self.fetched {
            let element = match self.exchanges.get(&node) {
                Some(exchange) => exchange.fetch(out, lowering, versions[&node], point),
                None => {
                    let queue = self.skew.queues[&node];
                    self.move_to(out, lowering, step, queue.lag + age, queue.needed);
                    lowering.load(out, array, array, point)
                }
            };
            entries.insert(entry, element);
        }
    }
}

impl Planes<'_> {
    /// Extends what is known of the range of a stage's new elements to the older ones in its
    /// queues.
    fn share_bounds(&self, out: &mut Builder, lowering: &mut Lowering<'_>, stage: &StageCode<'_>) {
        for write in stage.writes {
            let node = (self.iteration, write.array);
            let of_node = self
                .entries
                .range((node, [i32::MIN; _], 0)..)
                .take_while(|(entry, _)| entry.0 == node);
            let of_age = |is_new: bool| {
                Vec::from_iter(
                    of_node
                        .clone()
                        .filter(|(entry, _)| (entry.2 == 0) == is_new)
                        .map(|(_, &value)| value),
                )
            };
            lowering.promotion.share_bound(out, &of_age(true), &of_age(false));
        }
    }
}

impl Source for Planes<'_> {
    fn element(
        &mut self,
        _: &mut Builder,
        lowering: &mut Lowering<'_>,
        array: ArrayId,
        point: Point,
    ) -> Value {
        let node = node(lowering.pipeline, self.iteration, array);
        self.entries
            [&(node, in_plane(lowering, point), self.lag - self.skew.queues[&node].lag - point[0])]
    }

    fn define(&mut self, array: ArrayId, point: Point, value: Value) {
        self.entries.insert(((self.iteration, array), point, 0), value);
    }
}
