//! Passes the elements of one array between threads.
//!
//! The buffer has a row for each published point of a box, and in each row an element for each
//! thread of the group. Adjacent threads thus access adjacent elements, which avoids bank
//! conflicts. If all reads are at constant offsets, only the points at the faces of a box are
//! published.

use accel_ir::builder::Builder;
use accel_ir::{ArrayId, Binary, Def, Level, Op, Type, Value};

use super::buffers::Buffer;
use super::threads::{Threads, mul_add};
use super::{AxisTile, Cut, Lowering, Memory, Point, Schedule, Stripes, store_at, uint};

/// The buffer of one array.
pub(super) struct Exchange {
    pub buffer: Buffer,
    ty: Type,
    /// The elements of a row. This is a constant, so that rows cost no address registers.
    pitch: u32,
    /// The points that each thread publishes, in the order of their rows.
    pub published: Vec<Point>,
}

/// One version of an [`Exchange`].
#[derive(Clone, Copy)]
pub(super) struct Version {
    array: ArrayId,
    /// The row at which its half of the buffer starts.
    first_row: Value,
}

/// Where a read lies along one axis.
#[derive(Clone, Copy)]
pub(super) enum Coordinate {
    /// This far from the corner of the thread's box.
    Near(i32),
    /// At this `u32` position among the points of the thread's group.
    Any(Value),
}

/// The point of its owner's box that `point` is.
pub(super) fn in_box(schedule: &Schedule, mut point: Point) -> Point {
    point
        .iter_mut()
        .zip(&schedule.tiles)
        .for_each(|(at, tile)| *at = at.rem_euclid(tile.points as i32));
    point
}

/// Moves `point` into the thread's box along each axis that the thread holds alone. That is right
/// if the axis wraps, and otherwise the point lies outside the domain and its element is never
/// used.
pub(super) fn folded(schedule: &Schedule, mut point: Point) -> Point {
    for (at, tile) in point.iter_mut().zip(&schedule.tiles) {
        if tile.threads == 1 && tile.cut == Cut::Whole {
            *at = at.rem_euclid(tile.points as i32);
        }
    }
    point
}

impl Exchange {
    /// Reserves a buffer. `level` and `is_double` are as in [`Buffer`].
    pub fn new(
        lowering: &mut Lowering<'_>,
        ty: Type,
        published: Vec<Point>,
        level: Option<Level>,
        is_double: bool,
    ) -> Exchange {
        let memory = if level == Some(Level::Grid) { Memory::Exchange } else { Memory::Shared };
        let rows = published.len() as u32 * (1 + u32::from(is_double));
        let blocks =
            if memory == Memory::Exchange { lowering.schedule.sharing_blocks() } else { 1 };
        let pitch = blocks * lowering.schedule.threads();
        let pointer = lowering.buffers.reserve(memory, ty, rows * pitch);
        Exchange { buffer: Buffer { pointer, level, is_double }, ty, pitch, published }
    }

    /// A version for the iteration that has this `number`, and this position in its unrolled group.
    pub fn version(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        number: Value,
        position: u32,
    ) -> Version {
        let number = out.cast(number, Type::U32);
        let [mask, rows] =
            [self.buffer.is_double.into(), self.published.len() as u32].map(|n| uint(out, n));
        let half = out.binary(Binary::And, number, mask);
        let first_row = out.binary(Binary::Mul, half, rows);
        Version { array: lowering.buffers.version(self.buffer, position), first_row }
    }

    /// The position of this thread among those that share the buffer.
    fn position(&self, lowering: &Lowering<'_>) -> Value {
        if self.buffer.level == Some(Level::Grid) {
            lowering.threads.position
        } else {
            lowering.threads.thread
        }
    }

    /// The offset of a row's element for the thread at `position`.
    fn offset(&self, out: &mut Builder, version: Version, row: Value, position: Value) -> Value {
        let pitch = uint(out, self.pitch);
        let base = mul_add(out, version.first_row, pitch, position);
        mul_add(out, row, pitch, base)
    }

    /// Publishes `elements`, which has a value for each published point.
    pub fn publish(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        version: Version,
        elements: &[Value],
    ) {
        for (row, &element) in (0..).zip(elements) {
            let row = uint(out, row);
            let offset = self.offset(out, version, row, self.position(lowering));
            lowering.buffers.note_row(version.array, offset, out.as_const(row));
            store_at(out, version.array, offset, element);
        }
    }

    /// Reads the element at `point`, which its owner has published.
    pub fn fetch(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        version: Version,
        point: Point,
    ) -> Value {
        let own = in_box(lowering.schedule, point);
        let row = self.published.iter().position(|&published| published == own);
        let row = uint(out, row.expect("all that is read was published") as u32);
        let steps = (0..lowering.schedule.tiles.len()).map(|place| {
            thread_step(out, lowering.schedule, &lowering.threads, place, point[place])
        });
        let steps = Vec::from_iter(steps);
        self.read(out, lowering, version, row, (&steps, own != point))
    }

    /// Reads the element with these coordinates along the array's axes, each given with its place
    /// in the domain and in the order of those places. All points must have been published.
    pub fn gather(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        version: Version,
        coordinates: &[(usize, Coordinate)],
    ) -> Value {
        let (schedule, threads) = (lowering.schedule, &lowering.threads);
        let (mut row, mut may_leave) = (uint(out, 0), false);
        let mut steps = vec![row; schedule.tiles.len()];
        for &(place, coordinate) in coordinates {
            let tile @ AxisTile { points, .. } = schedule.tiles[place];
            let count = uint(out, points);
            let within = match coordinate {
                Coordinate::Near(at) => {
                    steps[place] = thread_step(out, schedule, threads, place, at);
                    may_leave |= out.as_const(steps[place]) != Some(0);
                    uint(out, at.rem_euclid(points as i32) as u32)
                }
                Coordinate::Any(at) => {
                    // The index may be stale, or outside the branch that checks it.
                    let (axis, [owner, within]) = (&threads.axes[place], owner_of(out, tile, at));
                    let last = out.offset(axis.length, -1);
                    let owner = out.binary(Binary::Min, owner, last);
                    steps[place] = out.binary(Binary::Sub, owner, axis.coordinate);
                    within
                }
            };
            row = mul_add(out, row, count, within);
        }
        self.read(out, lowering, version, row, (&steps, may_leave))
    }

    /// Reads a row's element for the thread that lies `steps` away along the axes. Those
    /// `may_leave` the group.
    fn read(
        &self,
        out: &mut Builder,
        lowering: &mut Lowering<'_>,
        version: Version,
        row: Value,
        (steps, may_leave): (&[Value], bool),
    ) -> Value {
        let own = self.position(lowering);
        let axes = lowering.threads.axes.iter().zip(steps);
        let mut position =
            axes.fold(own, |sum, (axis, &step)| mul_add(out, step, axis.stride, sum));
        // A thread at the edge of its group reads some element, which no owned point depends on.
        if may_leave {
            let last = uint(out, self.pitch - 1);
            position = out.binary(Binary::Min, position, last);
        }
        let offset = self.offset(out, version, row, position);
        lowering.buffers.note_row(version.array, offset, out.as_const(row));
        out.push(Def::new(self.ty, Op::Read(version.array), &[offset]))
    }
}

/// The thread that has the `u32` position `at` along an axis, and the number of that point in its
/// box.
fn owner_of(out: &mut Builder, tile: AxisTile, at: Value) -> [Value; 2] {
    let mut split = |value: Value, count: u32| {
        let count = uint(out, count);
        [Binary::Div, Binary::Rem].map(|op| out.binary(op, value, count))
    };
    let Some(Stripes { run, lanes }) = tile.stripes else { return split(at, tile.points) };
    let [runs, in_run] = split(at, run);
    let [stripes, lane] = split(runs, lanes);
    let [group, stripe] = split(stripes, tile.points / run);
    let [lanes, run] = [lanes, run].map(|count| uint(out, count));
    [mul_add(out, group, lanes, lane), mul_add(out, stripe, run, in_run)]
}

/// How many threads away along an axis the owner of the point at `at` is, modulo 2^32.
fn thread_step(
    out: &mut Builder,
    schedule: &Schedule,
    threads: &Threads<'_>,
    place: usize,
    at: i32,
) -> Value {
    let (axis, tile) = (schedule.domain.axes[place], schedule.tiles[place]);
    let step = at.div_euclid(tile.points as i32);
    if step == 0 || !axis.wraps || tile.cut == Cut::Tiled {
        return uint(out, step as u32);
    }
    let (extent, points) = (out.size(axis.extent), out.constant(Type::I64, tile.points.into()));
    let (owners, own) = (out.binary(Binary::Div, extent, points), threads.axes[place].coordinate);
    let wide = out.cast(own, Type::I64);
    let beyond = out.offset(wide, step.into());
    let owner = out.binary(Binary::Wrap, beyond, owners);
    let owner = out.cast(owner, Type::U32);
    out.binary(Binary::Sub, owner, own)
}
