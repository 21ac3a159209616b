//! Finds where a thread's box lies in the domain, and which of its points it is responsible for.
//!
//! The number of a thread within its block holds one bit field for each axis, with the last axis in
//! the lowest bits. Every point has a valid index, even outside the domain: the index wraps if the
//! axis has periodic boundaries, and is clamped otherwise. Nothing that a point reads therefore
//! needs a guard.

use accel_ir::builder::Builder;
use accel_ir::{Binary, Level, Type, Value};

use super::{AxisTile, Cut, Point, Schedule, Stripes, WARP, points, uint};
use crate::tile::{Start, Tiler};

/// The place of the current thread.
pub(super) struct Threads<'a> {
    schedule: &'a Schedule,
    /// Its number within its block.
    pub thread: Value,
    /// The number of its block.
    pub block: Value,
    /// The number of blocks in the grid.
    pub blocks: Value,
    pub axes: Vec<ThreadAxis>,
    /// Its number in the *group* of threads that publish to each other, which is the grid if that
    /// is spread, and otherwise the block.
    pub position: Value,
}

/// The place of the current thread along one axis.
pub(super) struct ThreadAxis {
    /// The coordinate of its block.
    pub block: Value,
    /// Its coordinate in its group.
    pub coordinate: Value,
    /// The threads of its group along the axis.
    pub length: Value,
    /// How much its position grows with that coordinate.
    pub stride: Value,
    /// The lowest bit of the axis's field in the thread's number.
    pub shift: u32,
    /// The `i32` index of its first point, before that is moved into the axis.
    pub origin: Value,
    /// The range of the axis that the launch is responsible for.
    pub range: [Value; 2],
    /// The end of what it may read.
    end: Value,
    /// Whether each point lies in the domain and outside the halo.
    pub is_owned: Vec<Value>,
    /// Whether it is the one that stores the arrays which lack this axis.
    pub is_first: Value,
}

impl<'a> Threads<'a> {
    /// `counts` has the number of blocks along each axis. If there are `slices`, the launch takes
    /// only that range of the first axis, and may read so many slices past it.
    pub fn new(
        out: &mut Builder,
        schedule: &'a Schedule,
        [thread, block]: [Value; 2],
        counts: &[Value],
        slices: Option<([Value; 2], u64)>,
    ) -> Self {
        let [zero, one] = [0, 1].map(|number| uint(out, number));
        let (mut rest, mut blocks, mut group, mut position) = (block, one, one, zero);
        let (mut axes, mut shift) = (Vec::new(), 0);
        for (place, tile) in schedule.tiles.iter().enumerate().rev() {
            let count = if tile.cut == Cut::Whole { one } else { counts[place] };
            let own_block = if count == one { zero } else { out.binary(Binary::Rem, rest, count) };
            (rest, blocks) =
                (out.binary(Binary::Div, rest, count), out.binary(Binary::Mul, blocks, count));
            let [by, mask, threads] = [shift, tile.threads - 1, tile.threads].map(|n| uint(out, n));
            let shifted = out.binary(Binary::Shr, thread, by);
            let local = out.binary(Binary::And, shifted, mask);
            let (coordinate, length) = match tile.cut {
                Cut::Spread => (
                    mul_add(out, own_block, threads, local),
                    out.binary(Binary::Mul, count, threads),
                ),
                Cut::Whole | Cut::Tiled => (local, threads),
            };
            let whole = [out.constant(Type::I64, 0), out.size(schedule.domain.axes[place].extent)];
            let (range, end) = match slices.filter(|_| place == 0) {
                Some((range, after)) => {
                    let beyond = out.offset(range[1], after as i64);
                    (range, out.binary(Binary::Min, beyond, whole[1]))
                }
                None => (whole, whole[1]),
            };
            let (origin, is_owned) = locate(out, *tile, range, [own_block, local]);
            let either = out.binary(Binary::Or, own_block, local);
            let is_first = out.binary(Binary::Eq, either, zero);
            let (block, stride) = (own_block, group);
            axes.push(ThreadAxis {
                block,
                coordinate,
                length,
                stride,
                shift,
                origin,
                range,
                end,
                is_owned,
                is_first,
            });
            position = mul_add(out, coordinate, stride, position);
            (group, shift) = (out.binary(Binary::Mul, group, length), shift + tile.threads.ilog2());
        }
        axes.reverse();
        let position = if schedule.is_cooperative() { position } else { thread };
        Threads { schedule, thread, block, blocks, axes, position }
    }

    /// The valid index along an axis of the point at `at`, which may lie in a neighbour's box.
    pub fn index(&self, out: &mut Builder, tiler: &mut Tiler<'_>, place: usize, at: i32) -> Value {
        let (axis, tile) = (self.schedule.domain.axes[place], self.schedule.tiles[place]);
        if tile.is_one_box() {
            return out.constant(Type::I64, at.rem_euclid(tile.points as i32) as u64);
        }
        // A run that lies wholly inside or outside the axis moves as one, so its accesses stay
        // adjacent.
        let count = if tile.is_ragged { 1 } else { tile.run() };
        let (step, extent) = (at.rem_euclid(count as i32), out.size(axis.extent));
        let multiple = 1 << count.trailing_zeros();
        if (0..tile.inside() as i32).contains(&at) {
            let slack = tile.distance(tile.inside() as i32 - 1) + 1;
            let start = Start { multiple, range: Some((extent, 0, slack.into())) };
            let narrow = out.cast(self.axes[place].origin, Type::U32);
            let first = tiler.widen(out, narrow, Some(start));
            return out.offset(first, tile.distance(at).into());
        }
        let first = out.offset(self.axes[place].origin, tile.distance(at - step).into());
        let first = if axis.wraps {
            let wide = out.cast(first, Type::I64);
            out.binary(Binary::Wrap, wide, extent)
        } else {
            let (length, zero) =
                (out.cast(self.axes[place].end, Type::I32), out.constant(Type::I32, 0));
            let last = out.offset(length, -i64::from(count));
            let below = out.binary(Binary::Min, first, last);
            out.binary(Binary::Max, below, zero)
        };
        // An axis that is held whole is at least as long as a box.
        let is_in_box = (0..tile.points as i32).contains(&at) && tile.stripes.is_none();
        let least = if is_in_box && tile.cut == Cut::Whole && !axis.wraps { at - step } else { 0 };
        let start = Start { multiple, range: Some((extent, least.into(), count.into())) };
        let narrow = out.cast(first, Type::U32);
        let first = tiler.widen(out, narrow, Some(start));
        out.offset(first, step.into())
    }

    /// The thread's own points along some axes, starting from `base`.
    pub fn points(&self, base: Point, places: &[Option<usize>]) -> Vec<Point> {
        let range = |&place: &usize| (place, [0, self.schedule.tiles[place].points as i32 - 1]);
        points(base, places.iter().flatten().map(range))
    }

    /// Whether a point lies in the domain and outside the halo, along some axes.
    pub fn owns(&self, out: &mut Builder, places: &[Option<usize>], point: Point) -> Value {
        let each = places.iter().flatten().map(|&k| self.axes[k].is_owned[point[k] as usize]);
        all(out, each)
    }

    /// Whether this is the one thread that stores a point of an array that has only some axes.
    pub fn writes(&self, out: &mut Builder, places: &[Option<usize>], point: Point) -> Value {
        let lacking = (0..self.axes.len()).filter(|&place| !places.contains(&Some(place)));
        let owns = self.owns(out, places, point);
        all(out, lacking.map(|place| self.axes[place].is_first).chain([owns]))
    }

    /// The smallest level that holds all the threads that depend on each other.
    pub fn level(&self) -> Level {
        let Schedule { domain, tiles, .. } = self.schedule;
        let spans_warps = |place: usize| {
            let is_coupled = domain.axes[place].is_whole || domain.axes[place].reach != [0; 2];
            is_coupled
                && tiles[place].threads > 1
                && tiles[place].threads << self.axes[place].shift > WARP
        };
        match self.schedule.is_cooperative() {
            true => Level::Grid,
            false if (0..tiles.len()).any(spans_warps) || self.schedule.threads() < WARP => {
                Level::Block
            }
            false => Level::Warp,
        }
    }
}

/// `a * b + c`.
pub(super) fn mul_add(out: &mut Builder, a: Value, b: Value, c: Value) -> Value {
    let product = out.binary(Binary::Mul, a, b);
    out.binary(Binary::Add, product, c)
}

fn all(out: &mut Builder, tests: impl Iterator<Item = Value>) -> Value {
    tests.fold(out.constant(Type::Bool, 1), |all, test| out.binary(Binary::And, all, test))
}

/// The `i32` index of the first point of a thread along an axis, which may lie outside the axis,
/// and whether the thread owns each of its points.
fn locate(
    out: &mut Builder,
    tile @ AxisTile { points, halo, is_ragged, .. }: AxisTile,
    [begin, end]: [Value; 2],
    [block, local]: [Value; 2],
) -> (Value, Vec<Value>) {
    let [begin, length, block, local] =
        [begin, end, block, local].map(|value| out.cast(value, Type::I32));
    let [count, stride] = [points, tile.stride()].map(|n| out.constant(Type::I32, n.into()));
    let mut in_tile = out.binary(Binary::Mul, local, count);
    if let Some(Stripes { run, lanes }) = tile.stripes {
        let [mask, gap] = [lanes - 1, points - run].map(|n| out.constant(Type::I32, n.into()));
        let lane = out.binary(Binary::And, local, mask);
        let skipped = out.binary(Binary::Mul, lane, gap);
        in_tile = out.binary(Binary::Sub, in_tile, skipped);
    }
    let past_halo = out.offset(in_tile, -i64::from(halo[0]));
    let origin = mul_add(out, block, stride, past_halo);
    let origin = out.binary(Binary::Add, origin, begin);
    let owns = |step: u32| {
        let distance =
            tile.distance(if is_ragged { step } else { step - step % tile.run() } as i32);
        let [at, own] = [origin, past_halo].map(|base| out.offset(base, distance.into()));
        let is_inside = (step >= tile.inside()).then(|| out.binary(Binary::Lt, at, length));
        let [own, stride] = [own, stride].map(|value| out.cast(value, Type::U32));
        let is_central = (halo != [0; 2]).then(|| out.binary(Binary::Lt, own, stride));
        all(out, is_inside.into_iter().chain(is_central))
    };
    (origin, (0..points).map(owns).collect())
}
