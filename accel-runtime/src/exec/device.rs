//! What the executor asks of a processor.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use accel_ir::error::{Result, Site};
use accel_ir::{Library, MAX_CHECK_OPERANDS, Sizes, Type};
use accel_opt::CostModel;
use accel_opt::kernel::{Geometry, Kernel};
use accel_opt::partition::Units;
use parking_lot::RwLock;

use super::{Fence, Signal, Tally, Watch};
use crate::array::{Column, RawArray, Stretch};
use crate::settings::Log;

/// The length of a call's failure record, in 64-bit words. The first is zero until a check fails,
/// and then one more than its [number](Launch::failure). The rest are its operands. A loop that sees
/// its call's [`Signal`] sets all the bits of the first word instead.
pub const FAILURE_WORDS: usize = 1 + MAX_CHECK_OPERANDS;

/// A processor. Its work runs in the order in which it was queued.
///
/// The defaults suit one that shares the host's memory, and is done when a launch returns.
pub trait Device: Debug + Send + Sync + Sized + 'static {
    /// Its hold on the memory of a column.
    type Buffer: Send + Sync;
    /// All that decides which kernel suits a launch. A pass has few classes.
    type Variant: PartialEq + Send + Sync;
    /// A pass, compiled for one class.
    type Executable: Send + Sync;
    /// Takes the work of one call. The default one passes it straight on.
    type Queue: Default;
    /// What lets a plan's next [batch](Device::batch) start sooner.
    type Replay: Default + Send + Sync;
    /// Keeps the device current on this thread while it lives.
    type Entered<'a>;

    /// That of the [snippets](accel_ir::Snippet) that it can compile.
    const DIALECT: &'static str;

    /// How programs are fused for it.
    const COST_MODEL: CostModel;

    /// What to print.
    fn log(&self) -> Log;

    /// Makes the device current. The methods below are called only while it is.
    fn enter(&self) -> Result<Self::Entered<'_>>;

    /// Memory with any contents for `len` elements, which is not zero. An answer is one element
    /// that the host is more likely to read than a kernel.
    fn create(&self, ty: Type, len: usize, is_answer: bool) -> Result<Self::Buffer>;

    /// The column whose elements a buffer holds, or will hold once the queued work is done.
    fn hold(&self, ty: Type, len: usize, buffer: Arc<Self::Buffer>) -> Column;

    /// Brings a column that has elements to this device.
    fn bring(&self, column: &Column) -> Result<Arc<Self::Buffer>>;

    /// Whether bringing a column would cost nothing.
    fn holds(&self, column: &Column) -> bool;

    /// New memory for `len` elements, which is not zero, with some copied in from wherever they lie.
    /// It is ready when this returns.
    fn assemble(&self, ty: Type, len: usize, stretches: &[Stretch]) -> Result<Self::Buffer>;

    /// The memory of a column, to be overwritten, if it is here and nothing else holds it. The
    /// caller must then drop the column.
    fn take(&self, column: &mut Column) -> Option<Arc<Self::Buffer>>;

    /// Memory that holds a copy of the first `bytes` of `source`.
    fn copy(
        &self,
        queue: &mut Self::Queue,
        source: &Self::Buffer,
        bytes: usize,
    ) -> Result<Self::Buffer>;

    /// Whether a joint pass is better than its parts at these sizes.
    fn suits(&self, kernel: &Kernel, sizes: &Sizes) -> bool;

    /// The most additions in a row that one launch of a whole scatter makes towards one element.
    fn longest_sum(&self, kernel: &Kernel, sizes: &Sizes) -> u64;

    /// Chooses how to run a launch.
    fn choose_variant(&self, launch: &Launch<'_, Self::Buffer>) -> Self::Variant;

    /// Where a launch in a class may be cut.
    fn units(&self, variant: &Self::Variant, launch: &Launch<'_, Self::Buffer>) -> Units;

    /// Makes the kernel for a class. The loops of one that `is_cancellable` poll a [`Signal`].
    fn compile(
        &self,
        kernel: &Kernel,
        variant: &Self::Variant,
        is_cancellable: bool,
    ) -> Result<Self::Executable>;

    /// A signal that is not raised, where its kernels can see it.
    fn new_signal(&self) -> Result<Arc<dyn Signal>> {
        Ok(Arc::new(AtomicU64::new(0)))
    }

    /// Makes the kernels that sort columns of these types.
    fn compile_sort(&self, types: &[Type]) -> Result<()>;

    /// Queues a kernel that was compiled for the class of `launch`.
    fn launch(
        &self,
        queue: &mut Self::Queue,
        executable: &Self::Executable,
        launch: &Launch<'_, Self::Buffer>,
    ) -> Result<()>;

    /// Queues a sort, and gives a buffer for each column.
    fn sort(
        &self,
        queue: &mut Self::Queue,
        sorting: &Sorting<Self::Buffer>,
    ) -> Result<Vec<Self::Buffer>>;

    /// What has been split for it, and moved for it by others.
    fn tally(&self) -> &Tally;

    /// The most bytes that it may hold, unless it shares the host's.
    fn room(&self) -> Option<u64> {
        None
    }

    /// If it can evict: each step holds this while it gathers its memory. One that finds too little
    /// tries again with the device to itself, when all that the others use can be evicted.
    fn turns(&self) -> Option<&RwLock<()>> {
        None
    }

    /// Where failed checks wait for the host, unless a launch reports its own.
    fn records(&self) -> Option<&dyn Records<Self::Buffer>> {
        None
    }

    /// What runs loops over arrays without the host, if anything can.
    fn loops(&self) -> Option<&dyn Loops<Self>> {
        None
    }

    /// Queues a function of a library, unless there is none for these arguments.
    fn library(&self, _: Library, _: Site, _args: &[RawArray]) -> Result<Option<RawArray>> {
        Ok(None)
    }

    /// Runs foreign code, and enters the work that it queues in any profile, unless it declines.
    fn observe(
        &self,
        _name: &str,
        _: Site,
        _args: &[RawArray],
        code: &dyn Fn() -> Result<Option<Vec<RawArray>>>,
    ) -> Result<Option<Vec<RawArray>>> {
        code()
    }

    /// A queue that may hold work back until it is [flushed](Device::flush), to start it as one.
    fn batch(&self) -> Self::Queue {
        Self::Queue::default()
    }

    /// Passes on all that a batch held back.
    fn flush(&self, _: Self::Queue, _: &Self::Replay) -> Result<()> {
        Ok(())
    }

    /// Marks the work that is queued so far.
    fn fence(&self) -> Result<Fence> {
        Ok(Box::new(|| Ok(())))
    }

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

/// The failure records of a device, each of [`FAILURE_WORDS`].
pub trait Records<B> {
    /// One that holds zeros.
    fn new_record(&self) -> Result<B>;

    /// Waits for the queued work, and gives what a record then holds.
    fn read_record(&self, record: &B) -> Result<[i64; FAILURE_WORDS]>;

    /// Takes back one that still holds zeros.
    fn recycle_record(&self, record: B);
}

/// The loops of a device.
pub trait Loops<D: Device> {
    /// Makes the kernels that [`repeat`](Loops::repeat) needs.
    fn compile_loops(&self) -> Result<()>;

    /// If it can run a loop now: a queue that only notes the work of one round, and memory that
    /// will start with the number of each round as an `i64`.
    fn record(&self) -> Result<Option<(D::Queue, D::Buffer)>>;

    /// Another handle to the same memory.
    fn alias(&self, buffer: &D::Buffer) -> D::Buffer;

    /// Runs a recorded round again and again, and waits for that. It may stop after any round.
    fn repeat(&self, round: D::Queue, plan: &Repetition<'_, D::Buffer>) -> Result<Advance>;
}

/// How to repeat a recorded round.
#[derive(Debug)]
pub struct Repetition<'a, B> {
    /// The numbers of the rounds.
    pub iterations: Range<i64>,
    /// The memory that came with the queue.
    pub counter: &'a B,
    /// Where the round reads each column of the state, and where it leaves that. The two change
    /// places after each round.
    pub swaps: Vec<[&'a B; 2]>,
    /// Where the round leaves the `bool` that says whether to go on.
    pub test: Option<&'a B>,
    /// The call's failure record. The loop stops once that is written.
    pub failure: Option<&'a B>,
    /// The loop stops soon after this is set.
    pub cancel: Option<&'a AtomicBool>,
}

/// How far a device took a loop.
#[derive(Debug, Clone, Copy, Default)]
pub struct Advance {
    /// The rounds that it ran.
    pub iterations: i64,
    /// Whether the last one's test was false.
    pub is_over: bool,
}

/// What stands for a column in a launch.
#[derive(Debug)]
pub enum Binding<B> {
    /// Some of the column, or all of it. It holds whatever the launch touches.
    Buffer {
        /// The memory.
        buffer: Arc<B>,
        /// The position in the column of the buffer's first element.
        origin: u64,
    },
    /// The bits of a scalar input.
    Value(u64),
    /// The column has no elements.
    Empty,
}

impl<B> Clone for Binding<B> {
    fn clone(&self) -> Self {
        match *self {
            Binding::Buffer { ref buffer, origin } => {
                Binding::Buffer { buffer: buffer.clone(), origin }
            }
            Binding::Value(bits) => Binding::Value(bits),
            Binding::Empty => Binding::Empty,
        }
    }
}

/// One run of a pass.
#[derive(Debug)]
pub struct Launch<'a, B> {
    /// What to run.
    pub kernel: &'a Kernel,
    /// The sizes of the call.
    pub sizes: &'a Sizes,
    /// The points to run. They are cut as its class's [`Units`] allow.
    pub geometry: Geometry,
    /// One for each of the pass's [operands](Kernel::operands).
    pub bindings: Vec<Binding<B>>,
    /// If the pass [sees failures](Kernel::sees_failures) or has a signal, their record and the number
    /// of its first check. The low half of that counts the checks of the plan, and the high half the launches.
    pub failure: Option<(&'a B, u64)>,
    /// If its kernel is cancellable, the [address](Signal::address) of the call's signal.
    pub signal: Option<u64>,
    /// The launches before and after it, if it shares a row with them.
    pub resume: Option<Resume<'a, B>>,
    /// If it is all of its pass and another thread follows the call, where to report.
    pub watch: Option<&'a Arc<Watch>>,
}

/// One run of a [`Sort`](accel_ir::Sort).
#[derive(Debug)]
pub struct Sorting<B> {
    /// The key, then the columns that move with it.
    pub columns: Vec<(Type, Arc<B>)>,
    /// The length of each, which is not zero.
    pub len: u64,
    /// Keys differ only in this many low bits, and at least one.
    pub bits: u32,
    /// The operation that asked for it.
    pub site: Site,
}

/// Makes a launch one of several that scan one row in turn, grouped as a single launch would be.
#[derive(Debug)]
pub struct Resume<'a, B> {
    /// The points of all of them. Each but the last has the same number of leaves.
    pub whole: Range<u64>,
    /// The [memory](Units::carry_bytes) that they share, which starts as zeros.
    pub state: &'a B,
}

impl<'a, B> Launch<'a, B> {
    /// A launch of all of a pass, with nothing bound yet.
    pub fn whole(kernel: &'a Kernel, sizes: &'a Sizes) -> Self {
        let geometry = kernel.whole(sizes);
        Launch {
            kernel,
            sizes,
            geometry,
            bindings: Vec::new(),
            failure: None,
            signal: None,
            resume: None,
            watch: None,
        }
    }

    /// The points of the outer loop that share their first index.
    pub fn slice(&self) -> u64 {
        self.sizes.count(self.kernel.outer.get(1..).unwrap_or_default()).max(1)
    }

    /// The part of the first axis that it touches.
    pub fn slices(&self) -> Range<u64> {
        self.geometry.outer.start / self.slice()..self.geometry.outer.end.div_ceil(self.slice())
    }
}
