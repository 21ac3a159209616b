//! Lowers a [`Pipeline`] to the code of one GPU thread, which runs all the stages with their arrays
//! on chip, and for a loop over arrays does so for many iterations.
//!
//! Each thread owns a box of the pipeline's [`Domain`], and keeps its elements of every array in
//! registers. It *publishes* the elements that other threads read, in shared memory, or in global
//! memory if the domain is spread over the whole grid. There are two forms:
//!
//! - `held` keeps a whole tile on chip, and loops over any iterations. This is loop interchange
//!   along the axes whose points are independent, overlapped tiling along those with a bounded
//!   reach, and a persistent kernel if the tile is the whole grid.
//! - `streamed` sweeps a tile along the first axis, and keeps only a few planes of each of a fixed
//!   number of iterations. This is known as 3.5D blocking.
//!
//! Every stage computes exactly the operations that its own kernel would, so results differ only in
//! the grouping of folds and scans. Threads outside the domain or in a stale part of a halo run the
//! same code on valid indices, and neither store nor report what they compute.

mod barriers;
mod buffers;
mod exchange;
mod held;
mod promote;
mod reduce;
mod scan;
mod skew;
mod speculate;
mod stage;
mod streamed;
mod threads;
mod unroll;

use accel_ir::builder::{Builder, Rules};
use accel_ir::error::Result;
use accel_ir::limits::MAX_RANK;
use accel_ir::{ArrayId, Code, Def, Op, Stmt, Store, Type, Value, verify};
use accel_opt::kernel::Kernel;
use accel_opt::pipeline::{Domain, Pipeline, Variance};

use self::buffers::Buffers;
pub use self::buffers::{Memory, Pointer};
use self::promote::Promotion;
pub use self::skew::{Node, Queue, Skew};
use self::stage::StageCode;
use self::threads::Threads;
use crate::tile::Tiler;

/// The threads of a warp.
pub const WARP: u32 = 32;

/// Everything that the code of a pipeline is specialised for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Schedule {
    /// The pipeline's domain.
    pub domain: Domain,
    /// How each axis of the domain is divided.
    pub tiles: Vec<AxisTile>,
    /// What a thread keeps on chip.
    pub form: Form,
    /// As [`Tiling::multiples`](crate::tile::Tiling::multiples).
    pub multiples: (u32, u32),
    /// Whether the iterations that are unrolled together share vectors along the rows that they
    /// [walk](Pipeline::walks_rows). Their number must then divide that of a launch's first.
    pub shares_vectors: bool,
    /// Whether the numbers of the iterations are small enough to be compared in 32 bits.
    pub has_narrow_counter: bool,
    /// If set, a launch runs exactly this many iterations from the first, as straight-line code.
    pub whole_loop: Option<u32>,
}

/// The division of one axis among blocks and threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AxisTile {
    /// The threads of a block along the axis, a power of two.
    pub threads: u32,
    /// The points of each thread. They are adjacent unless there are `stripes`.
    pub points: u32,
    /// How the points of several threads interleave, if they do. The axis is then whole, and no
    /// point reads a neighbour along it.
    pub stripes: Option<Stripes>,
    /// How blocks share the axis.
    pub cut: Cut,
    /// The points at the start and at the end of a tile that it computes only for the sake of
    /// others.
    pub halo: [u32; 2],
    /// Whether an end of the axis or of a halo may fall between adjacent points of one thread.
    pub is_ragged: bool,
    /// Whether the axis is whole, and has exactly as many points as the threads of a block.
    pub is_exact: bool,
}

/// A striped arrangement, in which adjacent threads take adjacent runs of points, so that their
/// accesses to memory coalesce.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stripes {
    /// The points of a run, a power of two that divides the points of a thread.
    pub run: u32,
    /// The threads whose runs make a stripe. Each such group has adjacent stripes. If one group has
    /// the whole axis, only its last stripe may pass the end.
    pub lanes: u32,
}

/// How the blocks of a launch share an axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// Each block holds all of it.
    Whole,
    /// Each block has a tile, which overlaps its neighbours by its halo. Blocks do not communicate.
    Tiled,
    /// Each block has a part, and blocks communicate through global memory and grid barriers.
    Spread,
}

/// What a thread keeps on chip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Its whole box, for any number of iterations.
    Held {
        /// The iterations whose loop-invariant arrays are loaded together, to hide their latency.
        unroll: u32,
        /// Whether the elements that every iteration reads of such arrays stay in registers.
        holds_inputs: bool,
        /// A bit for each of the first [held columns](Pipeline::held_columns), which is set if the
        /// column lives in shared memory instead of registers.
        parked: u32,
        /// The most blocks of a grid that is spread.
        most_blocks: u32,
    },
    /// A few planes across the first axis, for each of a fixed number of iterations.
    Streamed {
        /// The iterations of a launch.
        iterations: u32,
        /// The steps of the sweep that are unrolled, which saves moving planes between registers.
        unroll: u32,
    },
}

impl AxisTile {
    /// The points that each block is responsible for.
    pub fn stride(&self) -> u32 {
        self.threads * self.points - self.halo[0] - self.halo[1]
    }

    /// The adjacent points of a thread.
    pub fn run(&self) -> u32 {
        self.stripes.map_or(self.points, |stripes| stripes.run)
    }

    /// How far a thread's point number `at` lies from its first.
    fn distance(&self, at: i32) -> i32 {
        let Some(Stripes { run, lanes }) = self.stripes else { return at };
        at / run as i32 * (run * lanes) as i32 + at % run as i32
    }

    /// How many of the first points of every thread are known to lie inside the axis.
    fn inside(&self) -> u32 {
        let is_one_group = self.stripes.is_some_and(|stripes| stripes.lanes == self.threads);
        match () {
            _ if self.is_exact => self.points,
            _ if is_one_group => self.points - self.run(),
            _ => 0,
        }
    }

    /// Whether the box of each thread spans exactly the whole axis, whose extent is thus a
    /// constant.
    pub fn is_one_box(&self) -> bool {
        self.is_exact && self.threads == 1
    }
}

impl Schedule {
    /// The threads of a block.
    pub fn threads(&self) -> u32 {
        self.tiles.iter().map(|tile| tile.threads).product()
    }

    /// The most blocks that share the memory of an exchange.
    fn sharing_blocks(&self) -> u32 {
        if let Form::Held { most_blocks: blocks @ 1.., .. } = self.form { blocks } else { 1 }
    }

    /// The slices before and after a range of the first axis that a launch over that range reads,
    /// if such a launch is possible and worthwhile.
    pub fn halo(&self, pipeline: &Pipeline) -> Option<[u64; 2]> {
        // Each part would need the whole of an input of which each iteration takes another slice.
        let mut inputs = pipeline.stages.iter().flat_map(|stage| &stage.inputs);
        let is_streamed =
            inputs.any(|input| input.variance == Variance::Counter && input.axes != 0);
        let keeps_shapes = pipeline.carried_shapes.iter().all(|[a, b]| a.len() == b.len());
        let is_plain = pipeline.test.is_none() && pipeline.in_memory.is_empty() && !is_streamed;
        (is_plain && keeps_shapes && self.domain.has_slices() && self.tiles[0].cut == Cut::Tiled)
            .then(|| match self.form {
                Form::Held { .. } => self.tiles[0].halo.map(u64::from),
                Form::Streamed { iterations, .. } => {
                    self.domain.axes[0].reach.map(|reach| reach * u64::from(iterations))
                }
            })
    }

    /// Whether blocks wait for each other, so that all must be resident at once.
    pub fn is_cooperative(&self) -> bool {
        self.tiles.iter().any(|tile| tile.cut == Cut::Spread)
    }
}

/// The code of one thread.
#[derive(Debug)]
pub struct Lowered {
    /// It takes the numbers of its thread and its block; the range of the iterations; the range of
    /// the first axis, if the kernel [holds slices](Kernel::holds_slices); the planes of a streamed
    /// tile; and the number of blocks along each axis.
    pub code: Code,
    /// Where each array lies that the code accesses beside the kernel's operands.
    pub pointers: Vec<(ArrayId, Pointer)>,
    /// The shared memory of a block.
    pub shared_bytes: u32,
    /// The global memory through which the blocks of a spread grid publish.
    pub exchange_bytes: u32,
}

/// A point relative to the corner of a thread's box. It is 0 along the axes that its array lacks.
type Point = [i32; MAX_RANK];

/// The state of lowering that all its parts share.
struct Lowering<'a> {
    pipeline: &'a Pipeline,
    schedule: &'a Schedule,
    tiler: Tiler<'a>,
    threads: Threads<'a>,
    buffers: Buffers,
    promotion: Promotion,
    /// While iterations share vectors, their stores, each with whether this thread makes it.
    delayed: Option<Vec<(Value, Store)>>,
}

/// Lowers the fused kernel whose pipeline is `pipeline`.
pub fn lower(kernel: &Kernel, pipeline: &Pipeline, schedule: &Schedule) -> Result<Lowered> {
    let mut types = [&[Type::U32; 2][..], &[Type::I64; 4], &[Type::U32]].concat();
    types.extend(schedule.tiles.iter().map(|_| Type::U32));
    let (mut out, params) = Builder::new(&types);
    let extents = schedule.domain.axes.iter().map(|axis| axis.extent);
    let tiler = Tiler::without_loops(kernel, schedule.multiples, extents);
    let halo = schedule.halo(pipeline).filter(|_| kernel.holds_slices());
    let slices = halo.map(|[_, after]| ([params[4], params[5]], after));
    let threads = Threads::new(&mut out, schedule, [params[0], params[1]], &params[7..], slices);
    let mut lowering = Lowering {
        pipeline,
        schedule,
        tiler,
        threads,
        buffers: Buffers::default(),
        promotion: Promotion::default(),
        delayed: None,
    };
    let specialise = |(number, stage)| StageCode::new(&lowering, number, stage);
    let stages = Vec::from_iter(pipeline.stages.iter().enumerate().map(specialise));
    match schedule.form {
        _ if !pipeline.is_loop() => held::lower_once(&mut out, &mut lowering, &stages),
        Form::Held { .. } => held::lower(&mut out, &mut lowering, &stages, [params[2], params[3]]),
        Form::Streamed { .. } => {
            streamed::lower(&mut out, &mut lowering, &stages, params[2], params[6])
        }
    }
    let Lowering { tiler, buffers, .. } = lowering;
    let mut code = out.finish(Vec::new());
    let has_loop = pipeline.is_loop() && schedule.whole_loop.is_none();
    if schedule.whole_loop.is_some() {
        buffers.drop_unread_rows(&mut code);
    }
    barriers::insert(&mut code, &buffers, has_loop);
    tiler.vectorise(&mut code);
    let layout = |array| {
        let operand = |array| kernel.operands().find(|operand| operand.array == array);
        let of_operand = |array| operand(array).map(|one| (one.ty, one.shape.len().min(1)));
        let (ty, rank) = match buffers.pointer(array) {
            Some(Pointer::Operand(array)) => of_operand(array)?,
            Some(Pointer::Scratch { ty, .. }) => (ty, 1),
            None => of_operand(array)?,
        };
        Some((ty, vec![Type::U32; rank]))
    };
    verify::after("lowering a pipeline", || verify::scalar_code(&code, &layout))?;
    Ok(buffers.finish(code))
}

impl Lowering<'_> {
    /// The points of the thread's box in one of the pipeline's columns.
    fn own_points(&self, array: ArrayId) -> Vec<Point> {
        self.threads.points(Point::default(), &self.schedule.domain.arrays[&array])
    }

    /// The index of a point, in an array with these places in the domain.
    fn index(&mut self, out: &mut Builder, places: &[Option<usize>], point: Point) -> Vec<Value> {
        let zero = out.constant(Type::I64, 0);
        let mut at = |place: usize| self.threads.index(out, &mut self.tiler, place, point[place]);
        places.iter().map(|place| place.map_or(zero, &mut at)).collect()
    }

    /// Loads the element at `point` of the operand `from`, which lies in the domain as the
    /// pipeline's column `like` does.
    fn load(&mut self, out: &mut Builder, from: ArrayId, like: ArrayId, point: Point) -> Value {
        let index = self.index(out, &self.schedule.domain.arrays[&like], point);
        self.tiler.value(out, Def::new(self.pipeline.columns[&like].ty, Op::Read(from), &index))
    }

    /// Brings an operand's element into L2. Only the first of the thread's adjacent points does so.
    fn prefetch(&mut self, out: &mut Builder, array: ArrayId, index: &[Value], point: Point) {
        if point[self.schedule.tiles.len() - 1] == 0
            && let Some(offset) = self.tiler.offset_in(out, array, index)
        {
            out.stmt(Stmt::Prefetch(array, offset));
        }
    }

    /// Stores to the operand `to` the elements that the thread is responsible for. The operand lies
    /// in the domain as `like` does.
    fn store(
        &mut self,
        out: &mut Builder,
        to: ArrayId,
        like: ArrayId,
        elements: &[(Point, Value)],
    ) {
        let places = &self.schedule.domain.arrays[&like];
        let guard = |&(point, value): &(Point, Value)| {
            (self.threads.writes(out, places, point), point, value)
        };
        let guarded = Vec::from_iter(elements.iter().map(guard));
        for run in guarded.chunk_by(|a, b| a.0 == b.0) {
            when(out, run[0].0, |out| {
                for &(_, point, value) in run {
                    let index = self.index(out, places, point).into();
                    self.tiler.store(out, Store { array: to, index, value });
                }
            });
        }
    }
}

/// Builds statements that run only if `test` holds.
fn when(out: &mut Builder, test: Value, mut then: impl FnMut(&mut Builder)) {
    out.if_else(test, |out, which| {
        if which == 0 {
            then(out);
        }
        Vec::new()
    });
}

/// Stores `value` at `offset` in a buffer.
fn store_at(out: &mut Builder, array: ArrayId, offset: Value, value: Value) {
    out.stmt(Stmt::Store(Store { array, index: [offset][..].into(), value }));
}

fn uint(out: &mut Builder, number: u32) -> Value {
    out.constant(Type::U32, number.into())
}

/// All the points whose coordinate along each listed axis lies in its range, in row-major order.
/// The other coordinates are those of `base`.
fn points(base: Point, ranges: impl IntoIterator<Item = (usize, [i32; 2])>) -> Vec<Point> {
    ranges.into_iter().fold(vec![base], |all, (place, [low, high])| {
        let moved = |point: Point| {
            (low..=high)
                .map(move |at| std::array::from_fn(|k| if k == place { at } else { point[k] }))
        };
        all.into_iter().flat_map(moved).collect()
    })
}
