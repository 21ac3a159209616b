//! Defines the interface that a back end implements for the executor.
//!
//! A [`Device`] allocates memory, compiles kernels and launches them. The executor does the rest:
//! sizes, control flow, buffer lifetimes, partitioning and the reporting of failed checks. The
//! `runtime` modules of `accel-cuda` and `accel-cpu` implement the trait.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use accel_ir::error::{Result, Site};
use accel_ir::{
    ArithmeticChecks, Capacities, Library, MAX_CHECK_OPERANDS, Signature, Sizes, Sort, Type,
};
use accel_opt::CostModel;
use accel_opt::kernel::{Geometry, Kernel};
use accel_opt::partition::CutUnits;
use parking_lot::RwLock;

use super::{CallMonitor, ExecCounters, Fence, Gemm, GemmShape, Signal};
use crate::array::{Column, CopyRange, RawArray};
use crate::settings::Log;

/// The length of a call's failure record, in 64-bit words. The first word is zero until a check
/// fails, and then one more than the [number](Launch::failure) of that check. The other words hold
/// the check's operands. A loop that is stopped by its call's [`Signal`] sets all the bits of the
/// first word instead.
pub const FAILURE_WORDS: usize = 1 + MAX_CHECK_OPERANDS;

/// A GPU or a CPU. Work runs in the order in which it was queued.
///
/// The default methods suit a device that shares the host's memory and launches synchronously.
pub trait Device: Debug + Send + Sync + Sized + 'static {
    /// A handle to the memory of a column on this device.
    type Buffer: Send + Sync;
    /// A kernel variant: every choice that is compiled into a kernel but depends on the sizes of a
    /// launch. A kernel has few variants, so that new sizes seldom need a compilation.
    type Variant: Clone + PartialEq + Send + Sync;
    /// A kernel that has been compiled for one variant.
    type Executable: Send + Sync;
    /// Receives the work of one call. The `Default` queue submits work immediately.
    type Queue: Default;
    /// State that a plan keeps between calls so that its next [batch](Device::batch) starts sooner,
    /// such as a CUDA graph.
    type Replay: Default + Send + Sync;
    /// A guard that keeps the device current on this thread.
    type Entered<'a>;

    /// The language of the [snippets](accel_ir::Snippet) that this device can compile.
    const DIALECT: &'static str;

    /// The cost model that guides fusion for this device.
    const COST_MODEL: CostModel;

    /// The topics to log.
    fn log(&self) -> Log;

    /// Which results of arithmetic are failures.
    fn arithmetic_checks(&self) -> ArithmeticChecks;

    /// Hands over the values of `dbg!` from a launch that has ended. A device with failure records has
    /// them in those instead.
    fn take_samples(&self, _: &Self::Executable, _: &super::Samples) {}

    /// What a program may read of this device to choose among its versions.
    fn capacities(&self) -> Capacities;

    /// Makes the device current. The methods below are called only while it is.
    fn enter(&self) -> Result<Self::Entered<'_>>;

    /// Allocates uninitialised memory for `len` elements, where `len` is not zero. A host scalar is
    /// a single element that the host is more likely to read than a kernel is.
    fn allocate(&self, ty: Type, len: usize, is_host_scalar: bool) -> Result<Self::Buffer>;

    /// Wraps a buffer as a column. The elements need only be there once the queued work is done.
    fn wrap_buffer(&self, ty: Type, len: usize, buffer: Arc<Self::Buffer>) -> Column;

    /// Returns the buffer of a non-empty column on this device, and transfers the column if need
    /// be.
    fn to_device(&self, column: &Column) -> Result<Arc<Self::Buffer>>;

    /// Whether [`to_device`](Device::to_device) would return without a transfer.
    fn holds(&self, column: &Column) -> bool;

    /// Allocates memory for `len` elements, where `len` is not zero, and copies `stretches` into it
    /// from wherever they are. The copies are complete when this returns.
    fn assemble(&self, ty: Type, len: usize, stretches: &[CopyRange]) -> Result<Self::Buffer>;

    /// Takes the buffer of a column for an update in place, if the buffer is on this device and
    /// nothing else holds it. The caller must then drop the column.
    fn take(&self, column: &mut Column) -> Option<Arc<Self::Buffer>>;

    /// Allocates a buffer, and queues a copy of the first `bytes` of `source` into it.
    fn copy(
        &self,
        queue: &mut Self::Queue,
        source: &Self::Buffer,
        bytes: usize,
    ) -> Result<Self::Buffer>;

    /// Whether a fused kernel other than a pipeline is better than its unfused fallback at these
    /// sizes.
    fn prefers_fused(&self, kernel: &Kernel, sizes: &Sizes) -> bool;

    /// The longest run of sequential additions into one element that an unpartitioned launch of a
    /// scatter can make. This decides whether the scatter needs wider accumulators.
    fn longest_sum(&self, kernel: &Kernel, sizes: &Sizes) -> u64;

    /// Chooses the variant for a launch of a kernel other than a pipeline.
    fn choose_variant(&self, launch: &Launch<'_, Self::Buffer>) -> Self::Variant;

    /// Chooses how a [pipeline](Kernel::pipeline) runs some of its iterations, of which
    /// straight-line code has one. Returns `None` if its own kernels should be launched instead.
    fn choose_pipeline_variant(
        &self,
        _kernel: &Kernel,
        _sizes: &Sizes,
        _iterations: &Range<i64>,
    ) -> Option<PipelineLaunches<Self::Variant>> {
        None
    }

    /// The boundaries at which a launch of this variant may be cut into shards or chunks.
    fn units(&self, variant: &Self::Variant, launch: &Launch<'_, Self::Buffer>) -> CutUnits;

    /// Compiles one variant of a kernel. If `is_cancellable`, its loops poll a [`Signal`].
    fn compile(
        &self,
        kernel: &Kernel,
        variant: &Self::Variant,
        is_cancellable: bool,
    ) -> Result<Self::Executable>;

    /// Makes a signal that is not yet raised, in memory that this device's kernels can read.
    fn new_signal(&self) -> Result<Arc<dyn Signal>> {
        Ok(Arc::new(AtomicU64::new(0)))
    }

    /// Compiles the kernels of a sort.
    fn compile_sort(&self, kind: &SortKind) -> Result<()>;

    /// Queues a launch. `executable` must have been compiled for a variant that fits `launch`.
    fn launch(
        &self,
        queue: &mut Self::Queue,
        executable: &Self::Executable,
        launch: &Launch<'_, Self::Buffer>,
    ) -> Result<()>;

    /// Queues a sort, and returns a buffer for each sorted column.
    fn sort(
        &self,
        queue: &mut Self::Queue,
        sorting: &SortLaunch<'_, Self::Buffer>,
    ) -> Result<Vec<Self::Buffer>>;

    /// The counters in which the executor records this device's partitioned launches and its
    /// traffic with files and other ranks.
    fn exec_counters(&self) -> &ExecCounters;

    /// The memory limit in bytes, or `None` if the device shares the host's memory.
    fn memory_limit(&self) -> Option<u64> {
        None
    }

    /// The allocation lock of a device that can evict. Each step holds it for reading while it
    /// allocates. A step that runs out of memory retries with the write lock: no other step then
    /// pins any buffer, so all of theirs can be evicted.
    fn allocation_lock(&self) -> Option<&RwLock<()>> {
        None
    }

    /// The allocator of failure records, or `None` if a launch returns its failed checks directly.
    fn records(&self) -> Option<&dyn FailureRecords<Self::Buffer>> {
        None
    }

    /// The support for running a loop over arrays without the host, if the device has any.
    fn loops(&self) -> Option<&dyn DeviceLoops<Self>> {
        None
    }

    /// Queues a library function. Returns `None` if no library handles these arguments.
    fn library(&self, _: Library, _: Site, _args: &[RawArray]) -> Result<Option<RawArray>> {
        Ok(None)
    }

    /// Whether a library is at hand that computes products of this shape faster than a generated
    /// fold does.
    fn prefers_library(&self, _: &GemmShape) -> bool {
        false
    }

    /// Queues a matrix product whose shape [suits the library](Self::prefers_library), and returns
    /// its elements. Returns `None` if the library declines its strides or its epilogue.
    fn multiply(&self, _: &Gemm<'_>, _: Site) -> Result<Option<Column>> {
        Ok(None)
    }

    /// Runs a user's native function, and adds the work that it queues to any active profile.
    /// Nothing is added if the function declines the call.
    fn observe(
        &self,
        _name: &str,
        _: Site,
        _args: &[RawArray],
        code: &dyn Fn() -> Result<Option<Vec<RawArray>>>,
    ) -> Result<Option<Vec<RawArray>>> {
        code()
    }

    /// Makes a queue that may defer its work until it is [flushed](Device::flush), so as to submit
    /// all of the work at once.
    fn batch(&self) -> Self::Queue {
        Self::Queue::default()
    }

    /// Submits all the work that a batch has deferred.
    fn flush(&self, _: Self::Queue, _: &Self::Replay) -> Result<()> {
        Ok(())
    }

    /// Returns a fence that waits for the work queued so far.
    fn fence(&self) -> Result<Fence> {
        Ok(Box::new(|| Ok(())))
    }

    /// Waits for all queued work.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

/// Manages the failure records of a device. Each is [`FAILURE_WORDS`] long.
pub trait FailureRecords<B> {
    /// Returns a record that holds zeros, and is followed by so many words for a
    /// [log](super::Samples).
    fn new_record(&self, log_words: usize) -> Result<B>;

    /// The log after a record that has just been read.
    fn read_log(&self, record: &B, words: usize) -> Result<Vec<i64>>;

    /// Waits for the queued work, and returns the contents of a record.
    fn read_record(&self, record: &B) -> Result<[i64; FAILURE_WORDS]>;

    /// Takes back a record for reuse. It must still hold zeros, and have no log.
    fn recycle_record(&self, record: B);
}

/// Runs loops over arrays on the device, by recording one iteration and replaying it.
pub trait DeviceLoops<D: Device> {
    /// Compiles the kernels that [`repeat`](DeviceLoops::repeat) needs.
    fn compile_loops(&self) -> Result<()>;

    /// Starts a recording, or returns `None` if the device cannot run a loop now. Returns a queue
    /// that records the work of one iteration without running it, and a buffer whose first `i64`
    /// will hold the number of the current iteration.
    fn record(&self) -> Result<Option<(D::Queue, D::Buffer)>>;

    /// Returns another handle to the same memory.
    fn alias(&self, buffer: &D::Buffer) -> D::Buffer;

    /// Replays a recorded iteration repeatedly, and waits for the device. The device may stop after
    /// any iteration, and the caller then continues the loop.
    fn repeat(
        &self,
        recording: D::Queue,
        repetition: &LoopReplay<'_, D::Buffer>,
    ) -> Result<LoopProgress>;
}

/// How a device launches a pipeline. The iterations of a launch of a loop are its
/// [inner positions](Launch::geometry).
#[derive(Debug, Clone)]
pub struct PipelineLaunches<V> {
    /// The variant of the fused kernel.
    pub variant: V,
    /// The most iterations of one launch.
    pub iterations: u64,
    /// Whether each launch must have exactly that many. If that is one, the kernel does not write
    /// the columns that are only [shifted](accel_opt::pipeline::Pipeline::shifted_from).
    pub is_exact: bool,
    /// How a launch may take only a range of the first axis, if it may.
    pub slices: Option<Slices>,
}

/// How the launches of a pipeline are cut along the first axis of all its columns.
#[derive(Debug, Clone, Copy, Hash)]
pub struct Slices {
    /// The slices before and after its range that a launch reads.
    pub halo: [u64; 2],
    /// Ranges start at multiples of this, as in [`Device::units`]. Ranks must agree on it.
    pub unit: u64,
}

/// Describes how to replay a recorded iteration.
#[derive(Debug)]
pub struct LoopReplay<'a, B> {
    /// The numbers of the iterations to run.
    pub iterations: Range<i64>,
    /// The iteration counter that [`DeviceLoops::record`] returned.
    pub counter: &'a B,
    /// For each column of the loop's state, the buffer that an iteration reads and the buffer that
    /// it writes. The two are swapped after each iteration.
    pub swaps: Vec<[&'a B; 2]>,
    /// The buffer in which an iteration leaves the `bool` that says whether to continue.
    pub test: Option<&'a B>,
    /// The call's failure record. The loop stops once a kernel has written to it.
    pub failure: Option<&'a B>,
    /// The cancellation flag. The loop stops soon after it is set.
    pub cancel: Option<&'a AtomicBool>,
}

/// Reports how much of a loop the device has run.
#[derive(Debug, Clone, Copy, Default)]
pub struct LoopProgress {
    /// The number of iterations that ran.
    pub iterations: i64,
    /// Whether the loop has ended, because the test of the last iteration was false.
    pub is_over: bool,
}

/// The argument that a launch receives for one column.
#[derive(Debug)]
pub enum Binding<B> {
    /// A buffer with all or part of the column. It covers every element that the launch touches.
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

/// One launch of a kernel, over all of its points or over one chunk.
#[derive(Debug)]
pub struct Launch<'a, B> {
    /// The kernel to run.
    pub kernel: &'a Kernel,
    /// The sizes of the call.
    pub sizes: &'a Sizes,
    /// The points to run. Their bounds respect the [`CutUnits`] of the kernel variant.
    pub geometry: Geometry,
    /// A binding for each of the kernel's [operands](Kernel::operands).
    pub bindings: Vec<Binding<B>>,
    /// The failure record and the number of the kernel's first check, if the kernel
    /// [sees failures](Kernel::sees_failures) or has a signal. The low 32 bits of the number are a
    /// position among the plan's checks, and the high 32 bits count the call's launches.
    pub failure: Option<(&'a B, u64)>,
    /// The [address](Signal::address) of the call's signal, if the kernel is cancellable.
    pub signal: Option<u64>,
    /// Set if this launch scans only part of a row, and other launches scan the rest.
    pub resume: Option<ScanResume<'a, B>>,
    /// Where to report progress, if this launch covers the whole kernel and the call is
    /// asynchronous.
    pub watch: Option<&'a Arc<CallMonitor>>,
}

/// What the kernels of a [`Sort`] are compiled for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SortKind {
    /// The type of the key, then those of the columns that move with it.
    pub types: Vec<Type>,
    /// See [`Sort::hashed`].
    pub hashed_bytes: Option<u32>,
}

impl SortKind {
    /// The kind of a sort at these sizes.
    pub fn of(sort: &Sort, signature: &Signature, sizes: &Sizes) -> SortKind {
        SortKind {
            types: sort.sources.iter().map(|&array| signature.arrays[array].ty).collect(),
            hashed_bytes: sort.hashed.map(|bytes| sizes[bytes].clamp(1, 3) as u32),
        }
    }

    /// The kind of a sort whose kernel computes these words, the first of which is a `key`.
    pub fn produced(key: Type, words: &[Type]) -> SortKind {
        SortKind { types: [&[key], &words[1..]].concat(), hashed_bytes: None }
    }

    /// The size of an element of all the columns.
    pub fn element_bytes(&self) -> u64 {
        self.types.iter().map(|ty| ty.bytes() as u64).sum()
    }
}

/// One run of a [`Sort`].
#[derive(Debug)]
pub struct SortLaunch<'a, B> {
    /// The types of the columns, and their order.
    pub kind: &'a SortKind,
    /// The key, then the columns that move with it.
    pub columns: Vec<Arc<B>>,
    /// The number of rows, which is not zero.
    pub rows: u64,
    /// The length of each row, which is not zero.
    pub len: u64,
    /// The user's operation that needs the sort.
    pub site: Site,
}

/// Links the consecutive launches that scan one row, so that they group their operations exactly as
/// a single launch would.
#[derive(Debug)]
pub struct ScanResume<'a, B> {
    /// The points of all the launches together. Every launch but the last covers the same number of
    /// leaves of the scan's tree.
    pub whole: Range<u64>,
    /// The [state](CutUnits::carry_bytes) that each launch leaves for the next. It starts as zeros.
    pub state: &'a B,
}

impl<'a, B> Launch<'a, B> {
    /// A launch over all the points of a kernel, with nothing bound yet.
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

    /// The number of points of the outer loop for each index of its first axis.
    pub fn slice(&self) -> u64 {
        self.sizes.count(self.kernel.outer.get(1..).unwrap_or_default()).max(1)
    }

    /// The range of the first axis that this launch touches.
    pub fn slices(&self) -> Range<u64> {
        self.geometry.outer.start / self.slice()..self.geometry.outer.end.div_ceil(self.slice())
    }
}
