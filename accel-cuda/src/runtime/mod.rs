//! Implements the executor's [`Device`] trait for one GPU: its context, its memory and its modules.
//!
//! To compile a kernel, [`Gpu`] has [`skeleton`] print it, compiles the text with NVRTC unless the
//! kernel cache has the result, and loads it as a `module`. To run the kernel, `launch` computes
//! its grid and arguments, and `queue` hands it to the driver.
//!
//! All kernels go on one stream, so freeing memory and sharing scratch memory need no events.

mod context;
mod counters;
mod graph_loop;
mod launch;
mod library;
mod matmul;
mod memory;
mod module;
mod profile;
mod queue;
mod relu;
mod result_slots;
mod sharing;
mod signal;
mod sort;
mod transfer;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use accel_codegen::pipeline::Form;
use accel_ir::error::{Result, Site};
use accel_ir::{Capacities, Library, Sizes, Type};
use accel_opt::CostModel;
use accel_opt::kernel::Kernel;
use accel_opt::partition::{CutUnits, WINDOW_ALIGNMENT};
use accel_runtime::array::{Buffer, Column, CopyRange, HostPool, Place, RawArray};
use accel_runtime::cache::{Cache, Key, LOADED_MODULES, Lru};
use accel_runtime::exec::{
    Binding, Device, DeviceLoops, ExecCounters, FAILURE_WORDS, FailureRecords, Fence, Gemm,
    GemmShape, Launch, LoopProgress, LoopReplay, PipelineLaunches, Signal, Slices, SortKind,
    SortLaunch,
};
use accel_runtime::settings::{Log, Synchrony, Topic};
use parking_lot::{Mutex, RwLock};

use self::context::{Context, Entered, Event};
pub use self::counters::{Counters, tallied};
pub use self::memory::Allocation;
use self::memory::Scratch;
use self::module::Module;
use self::profile::Profiler;
pub use self::profile::{KernelProfile, Profile};
use self::queue::{Label, Mode, Queue, Replay};
pub use self::sharing::{Adopted, Owner};
use crate::driver::Driver;
use crate::libraries::Search;
use crate::nvrtc::Compiler;
use crate::skeleton::{self, Signature, Source};
use crate::strategy::{PipelineVariant, Tuning, Variant};

/// How many sets of sort kernels stay loaded. No prepared function holds these.
const LOADED_SORTS: usize = 32;

/// How to open a [`Gpu`].
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Which device.
    pub ordinal: usize,
    /// Whether to make a context instead of using the device's primary one.
    pub has_own_context: bool,
    /// The most bytes to hold on it.
    pub memory_limit: Option<u64>,
    /// Which operations wait for the device before they return.
    pub synchrony: Synchrony,
    /// The tuning parameters of its kernels.
    pub tuning: Tuning,
    /// Which results of arithmetic are failures.
    pub checks: accel_ir::ArithmeticChecks,
    /// What to print.
    pub log: Log,
}

/// Filled by the first thread that needs the module, while the others wait.
type ModuleSlot = Arc<Mutex<Option<Arc<Module>>>>;

/// One GPU, ready to run plans.
pub struct Gpu {
    context: Arc<Context>,
    compiler: Arc<dyn Compiler>,
    cache: Arc<Cache>,
    tuning: Tuning,
    modules: Mutex<Lru<Key, ModuleSlot>>,
    sort_kernels: Mutex<Lru<SortKind, sort::SortModules>>,
    /// The partial results of reductions.
    partials: Scratch,
    /// Arrival counters and locks, which are zero between launches.
    zeros: Scratch,
    /// Only look-back uses this, because it tells new values from stale ones by their epoch.
    lookback_state: Scratch,
    /// The word of the grid barrier.
    barrier: Scratch,
    /// A failure record that no call is using.
    record: Mutex<Option<Allocation>>,
    spares: Arc<HostPool>,
    libraries: library::Libraries,
    profiler: Profiler,
    exec_counters: ExecCounters,
    /// See [`Device::allocation_lock`].
    pub allocation_lock: RwLock<()>,
}

/// A variant of a kernel, or of a pipeline.
#[derive(Debug, Clone, PartialEq)]
pub enum AnyVariant {
    /// Of a kernel.
    Kernel(Variant),
    /// Of a pipeline.
    Pipeline(Arc<PipelineVariant>),
}

/// A kernel variant that is compiled and loaded.
#[derive(Debug)]
pub struct Executable {
    module: Arc<Module>,
    variant: AnyVariant,
    signature: Signature,
}

impl Gpu {
    /// Opens a context that uses no library.
    pub fn new(
        driver: Arc<dyn Driver>,
        compiler: Arc<dyn Compiler>,
        cache: Arc<Cache>,
        options: Options,
    ) -> Result<Gpu> {
        Gpu::open(driver, compiler, cache, options, None, Search::OFF)
    }

    /// Opens a context, or works in one that was `adopted`.
    pub fn open(
        driver: Arc<dyn Driver>,
        compiler: Arc<dyn Compiler>,
        cache: Arc<Cache>,
        options: Options,
        adopted: Option<Adopted>,
        libraries: Search,
    ) -> Result<Gpu> {
        let spares = Arc::default();
        Ok(Gpu {
            context: Arc::new(Context::new(driver, options, adopted, Arc::downgrade(&spares))?),
            spares,
            compiler,
            cache,
            tuning: options.tuning,
            modules: Mutex::new(Lru::new(LOADED_MODULES)),
            partials: Scratch::default(),
            sort_kernels: Mutex::new(Lru::new(LOADED_SORTS)),
            zeros: Scratch::default(),
            lookback_state: Scratch::default(),
            barrier: Scratch::default(),
            record: Mutex::default(),
            libraries: library::Libraries::new(libraries),
            profiler: Profiler::default(),
            exec_counters: ExecCounters::default(),
            allocation_lock: RwLock::default(),
        })
    }

    /// The ordinal of its device.
    pub fn ordinal(&self) -> usize {
        self.context.options.ordinal
    }

    /// Identifies this GPU's memory.
    pub fn place(&self) -> Place {
        self.context.place
    }

    /// Allocates uninitialised memory. `bytes` must not be zero, and the context must be current.
    pub fn allocate(&self, bytes: usize) -> Result<Allocation> {
        Allocation::new(&self.context, bytes)
    }

    /// Allocates memory and copies `bytes` into it. The context must be current.
    pub fn upload(&self, bytes: &[u8], is_pinned: bool) -> Result<Allocation> {
        self.context.watch(transfer::upload(&self.context, bytes, is_pinned))
    }

    /// The cache of its compiled kernels.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// A snapshot of its counters.
    pub fn counters(&self) -> Counters {
        self.context.counters.lock().clone().with(&self.exec_counters)
    }

    /// The bytes that came straight from `peer`.
    pub fn bytes_from(&self, peer: &Gpu) -> u64 {
        let by_peer = self.counters().by_peer;
        by_peer.iter().find(|(place, _)| *place == peer.place()).map_or(0, |(_, bytes)| *bytes)
    }

    /// Runs `action`, and times each kernel that is launched meanwhile.
    pub fn profile<T>(&self, action: impl FnOnce() -> T) -> Result<(T, Profile)> {
        self.profiler.take(action)
    }

    /// Page-locks the host's copy of a column for as long as that copy lives.
    pub fn pin(&self, column: &Column) -> Result<()> {
        column.pin(|memory| transfer::pin(&self.context, memory))
    }

    /// Frees the memory that is kept for reuse, on the device and on the host.
    pub fn trim(&self) -> Result<()> {
        self.spares.clear();
        self.libraries.clear();
        [&self.partials, &self.zeros, &self.lookback_state, &self.barrier]
            .into_iter()
            .for_each(Scratch::clear);
        drop(self.record.lock().take());
        self.context.within(|_| self.context.trim())
    }

    /// Whether launches must be made one by one, to be waited for or timed.
    fn is_observed(&self) -> bool {
        self.context.options.synchrony == Synchrony::Launches || self.profiler.is_active()
    }

    fn has_loops(&self) -> bool {
        self.context.driver.has_conditions() && self.compiler.has_conditions()
    }

    /// The module of a kernel: from the table, else from the cache, else compiled.
    fn module(&self, source: &Source) -> Result<Arc<Module>> {
        let (text, name) = (source.text(), &source.name);
        let key = Key::new(&[self.compiler.identity(), &text]);
        let mut modules = self.modules.lock();
        let slot = modules.get(&key).unwrap_or_default();
        // Unloading waits for the GPU, so the evicted module must outlive the lock.
        let _evicted = modules.insert(key, slot.clone());
        drop(modules);
        let mut slot = slot.lock();
        if let Some(module) = &*slot {
            return Ok(module.clone());
        }
        self.log().say(Topic::Source, format_args!("{key:.16}\n{text}"));
        let image = self.cache.get_or_compile(key, || {
            let start = std::time::Instant::now();
            let image = self.compiler.compile(&text, name)?;
            let (time, with) = (start.elapsed(), self.compiler.identity());
            self.log()
                .say(Topic::Compile, format_args!("{key:.16} {name} in {time:.0?} with {with}"));
            Ok(image)
        })?;
        let module = self.context.watch(Module::load(&self.context, &image, name))?;
        if let bytes @ 1.. = source.signature.shared_bytes {
            self.context.watch(self.context.driver.allow_shared_memory(module.function, bytes))?;
        }
        Ok(slot.insert(Arc::new(module)).clone())
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cuda").field(&self.ordinal()).finish()
    }
}

impl Device for Gpu {
    type Buffer = Allocation;
    type Variant = AnyVariant;
    type Executable = Executable;
    type Queue = Queue;
    type Replay = Replay;
    type Entered<'a> = Entered<'a>;

    const DIALECT: &'static str = crate::DIALECT;
    const COST_MODEL: CostModel = crate::strategy::COST_MODEL;

    fn arithmetic_checks(&self) -> accel_ir::ArithmeticChecks {
        self.context.options.checks
    }

    fn log(&self) -> Log {
        self.context.options.log
    }

    fn capacities(&self) -> Capacities {
        self.tuning.capacities(self.context.limit)
    }

    fn enter(&self) -> Result<Entered<'_>> {
        self.context.enter()
    }

    fn allocate(&self, ty: Type, len: usize, is_answer: bool) -> Result<Allocation> {
        let allocate = if is_answer { Allocation::for_result } else { Allocation::new };
        allocate(&self.context, len * ty.bytes())
    }

    fn wrap_buffer(&self, ty: Type, len: usize, buffer: Arc<Allocation>) -> Column {
        Column::on_device(ty, len, buffer)
    }

    fn to_device(&self, column: &Column) -> Result<Arc<Allocation>> {
        // The error of a peer copy may be the peer's, so it must not mark this context as faulted.
        let fetch = |peer: &Allocation| transfer::fetch(&self.context, peer, column.bytes());
        column.buffer(self.place(), fetch, |bytes, is_pinned| self.upload(bytes, is_pinned))
    }

    fn holds(&self, column: &Column) -> bool {
        column.is_in(self.place())
    }

    fn assemble(&self, ty: Type, len: usize, stretches: &[CopyRange]) -> Result<Allocation> {
        transfer::assemble(&self.context, ty.bytes(), len, stretches)
    }

    fn take(&self, column: &mut Column) -> Option<Arc<Allocation>> {
        column.take_buffer(self.place())
    }

    fn copy(&self, queue: &mut Queue, source: &Allocation, bytes: usize) -> Result<Allocation> {
        self.context.watch(match queue.mode {
            Mode::Record => graph_loop::copy(self, queue, source, bytes),
            _ => queue.release(&self.context).and_then(|()| transfer::copy(source, bytes)),
        })
    }

    fn prefers_fused(&self, kernel: &Kernel, sizes: &Sizes) -> bool {
        self.tuning.prefers_fused(kernel, sizes)
    }

    fn longest_sum(&self, kernel: &Kernel, sizes: &Sizes) -> u64 {
        self.tuning.longest_sum(kernel, sizes)
    }

    fn choose_variant(&self, launch: &Launch<'_, Allocation>) -> AnyVariant {
        let (is_aligned_position, geometry) =
            (|position: u64| position.is_multiple_of(WINDOW_ALIGNMENT), &launch.geometry);
        let is_aligned = |binding: &Binding<Allocation>| match binding {
            Binding::Buffer { origin, .. } => is_aligned_position(*origin),
            Binding::Value(_) | Binding::Empty => true,
        };
        let aligned = is_aligned_position(geometry.outer.start)
            && is_aligned_position(geometry.inner.start)
            && launch.bindings.iter().all(is_aligned);
        AnyVariant::Kernel(self.tuning.choose_variant(launch.kernel, launch.sizes, aligned))
    }

    fn choose_pipeline_variant(
        &self,
        kernel: &Kernel,
        sizes: &Sizes,
        iterations: &Range<i64>,
    ) -> Option<PipelineLaunches<AnyVariant>> {
        let (variant, iterations) =
            self.tuning.choose_pipeline_variant(kernel, sizes, iterations)?;
        let is_exact = matches!(variant.schedule.form, Form::Streamed { .. });
        let halo = kernel.pipeline.as_ref().and_then(|pipeline| variant.schedule.halo(pipeline));
        let slices =
            halo.map(|halo| Slices { halo, unit: variant.schedule.tiles[0].points.into() });
        Some(PipelineLaunches {
            slices,
            variant: AnyVariant::Pipeline(Arc::new(variant)),
            iterations,
            is_exact,
        })
    }

    fn units(&self, variant: &AnyVariant, launch: &Launch<'_, Allocation>) -> CutUnits {
        match variant {
            AnyVariant::Kernel(variant) => self.tuning.units(variant, launch),
            AnyVariant::Pipeline(own) => CutUnits::of_rows(own.schedule.tiles[0].points.into()),
        }
    }

    fn compile(
        &self,
        kernel: &Kernel,
        variant: &AnyVariant,
        is_cancellable: bool,
    ) -> Result<Executable> {
        let source = match variant {
            AnyVariant::Kernel(own) => skeleton::print(kernel, *own, is_cancellable, &self.tuning)?,
            AnyVariant::Pipeline(own) => skeleton::pipeline::print(kernel, own, &self.tuning)?,
        };
        Ok(Executable {
            module: self.module(&source)?,
            variant: variant.clone(),
            signature: source.signature,
        })
    }

    fn new_signal(&self) -> Result<Arc<dyn Signal>> {
        Ok(Arc::new(self.context.watch(signal::PinnedSignal::new(&self.context))?))
    }

    fn compile_sort(&self, kind: &SortKind) -> Result<()> {
        sort::sort_modules(self, kind).map(drop)
    }

    fn launch(
        &self,
        queue: &mut Queue,
        executable: &Executable,
        launch: &Launch<'_, Allocation>,
    ) -> Result<()> {
        self.context.watch(launch::launch(self, queue, executable, launch))
    }

    fn sort(
        &self,
        queue: &mut Queue,
        sorting: &SortLaunch<'_, Allocation>,
    ) -> Result<Vec<Allocation>> {
        self.context.watch(sort::sort(self, queue, sorting))
    }

    fn exec_counters(&self) -> &ExecCounters {
        &self.exec_counters
    }

    fn memory_limit(&self) -> Option<u64> {
        Some(self.context.limit)
    }

    fn allocation_lock(&self) -> Option<&RwLock<()>> {
        Some(&self.allocation_lock)
    }

    fn records(&self) -> Option<&dyn FailureRecords<Allocation>> {
        Some(self)
    }

    fn loops(&self) -> Option<&dyn DeviceLoops<Gpu>> {
        Some(self)
    }

    fn library(
        &self,
        function: Library,
        site: Site,
        args: &[RawArray],
    ) -> Result<Option<RawArray>> {
        self.context.watch(library::call(self, function, site, args))
    }

    fn prefers_library(&self, shape: &GemmShape) -> bool {
        matmul::prefers_library(self, shape)
    }

    fn multiply(&self, gemm: &Gemm<'_>, site: Site) -> Result<Option<Column>> {
        self.context.watch(matmul::multiply(self, gemm, site))
    }

    fn observe(
        &self,
        name: &str,
        site: Site,
        args: &[RawArray],
        code: &dyn Fn() -> Result<Option<Vec<RawArray>>>,
    ) -> Result<Option<Vec<RawArray>>> {
        let sites = [site];
        let labelled = |results: Vec<RawArray>| {
            let columns = args.iter().chain(&results).flat_map(|array| &array.columns);
            (
                Label { sites: &sites, bytes: columns.map(Column::bytes).sum::<usize>() as u64 },
                results,
            )
        };
        let results = self.profiler.around(&self.context, name, || Ok(code()?.map(labelled)))?;
        if self.context.options.synchrony == Synchrony::Launches {
            self.context.synchronize()?;
        }
        Ok(results)
    }

    fn batch(&self) -> Queue {
        Queue::new(if self.is_observed() { Mode::Direct } else { Mode::Batch })
    }

    fn flush(&self, queue: Queue, replay: &Replay) -> Result<()> {
        self.context.watch(queue.flush(&self.context, replay))
    }

    fn fence(&self) -> Result<Fence> {
        let event = Event::now(&self.context, false)?;
        Ok(Box::new(move || event.wait()))
    }

    fn synchronize(&self) -> Result<()> {
        self.context.synchronize()
    }
}

impl FailureRecords<Allocation> for Gpu {
    fn new_record(&self, log_words: usize) -> Result<Allocation> {
        let spare = self.record.lock().take_if(|_| log_words == 0);
        spare.map_or_else(|| Allocation::zeroed(&self.context, 8 * (FAILURE_WORDS + log_words)), Ok)
    }

    fn read_log(&self, record: &Allocation, words: usize) -> Result<Vec<i64>> {
        let mut log = vec![[0; 8]; words];
        record.download(8 * FAILURE_WORDS, log.as_flattened_mut(), false)?;
        Ok(log.into_iter().map(i64::from_ne_bytes).collect())
    }

    fn read_record(&self, record: &Allocation) -> Result<[i64; FAILURE_WORDS]> {
        let mut words = [[0; 8]; FAILURE_WORDS];
        self.context.synchronize()?;
        if self.context.result_slots.has_failure() {
            record.download(0, words.as_flattened_mut(), false)?;
        }
        Ok(words.map(i64::from_ne_bytes))
    }

    fn recycle_record(&self, record: Allocation) {
        let _older = self.record.lock().replace(record);
    }
}

impl DeviceLoops<Gpu> for Gpu {
    fn compile_loops(&self) -> Result<()> {
        let sources = [skeleton::loops::decide(), skeleton::loops::copy()];
        sources.iter().filter(|_| self.has_loops()).try_for_each(|one| self.module(one).map(drop))
    }

    fn record(&self) -> Result<Option<(Queue, Allocation)>> {
        if self.is_observed() || !self.has_loops() {
            return Ok(None);
        }
        Ok(Some((Queue::new(Mode::Record), self.allocate(graph_loop::CONTROL_BYTES)?)))
    }

    fn alias(&self, buffer: &Allocation) -> Allocation {
        buffer.clone()
    }

    fn repeat(&self, iteration: Queue, plan: &LoopReplay<'_, Allocation>) -> Result<LoopProgress> {
        self.context.watch(graph_loop::repeat(self, &iteration, plan))
    }
}
