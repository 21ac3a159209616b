//! Implements [`Device`] for the CPU: compiles, caches, loads and launches kernels.
//!
//! Launches are synchronous, so there is no queue. Buffers are ordinary host memory.

mod launch;
mod library;
mod memory;
mod module;
mod overlapped_tiles;
mod progress;
mod sort;
mod tiled_loop;
mod worker_slots;
mod workers;

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use accel_ir::error::{ErrorKind, Result, Site, error, without_blame};
use accel_ir::{ArithmeticChecks, Capacities, Check, Library, Sizes, Type};
use accel_opt::CostModel;
use accel_opt::kernel::Kernel;
use accel_opt::partition::CutUnits;
use accel_runtime::array::{Column, CopyRange, HostPool, RawArray};
use accel_runtime::cache::{Cache, Key, LOADED_MODULES, Lru, private_folder};
use accel_runtime::exec::{
    Device, ExecCounters, Gemm, GemmShape, Launch, PipelineLaunches, Samples, SortKind, SortLaunch,
    log_words,
};
use accel_runtime::settings::{Log, Topic};
use parking_lot::Mutex;
use tempfile::TempDir;

use self::memory::HostBuffer;
use self::module::Module;
use self::workers::Workers;
use crate::compiler::{Compiler, unusable};
use crate::skeleton::{self, Source};
use crate::strategy::{LoopTiles, Tuning, Variant};

const LOADED_SORTERS: usize = 32;

/// How to open a [`Processor`].
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The most threads that work on a launch, in a private pool. `None` uses rayon's current pool.
    pub threads: Option<usize>,
    /// Where to compile and load modules, if the system's temporary folder does not allow that.
    pub other_folder: Option<PathBuf>,
    /// The sizes and thresholds from which schedules are chosen.
    pub tuning: Tuning,
    /// Which results of arithmetic are failures.
    pub checks: accel_ir::ArithmeticChecks,
    /// The topics to log.
    pub log: Log,
}

/// The processor, ready to run plans.
pub struct Processor {
    compiler: Arc<Compiler>,
    cache: Arc<Cache>,
    options: Options,
    workers: Workers,
    modules: Mutex<Lru<Key, Arc<Module>>>,
    sorters: Mutex<Lru<SortKind, Arc<Module>>>,
    #[cfg(feature = "complex")]
    plans: library::Plans,
    spares: Arc<HostPool>,
    exec_counters: ExecCounters,
}

/// A kernel that is compiled and loaded.
#[derive(Debug)]
pub struct Executable {
    module: Arc<Module>,
    variant: Variant,
    source: Source,
    /// The instructions that a point takes, roughly.
    cost: u64,
    /// The checks of its kernel, by the numbers that it reports.
    checks: Vec<Check>,
    /// The version that reports which check failed. It is compiled at the first failure.
    reporting_module: OnceLock<Arc<Module>>,
}

/// One `T` for a kernel, or one for each kernel that runs on an overlapped tile, with that kernel's
/// slot, or one for each stage of a tiled loop.
#[derive(Debug, Clone, PartialEq)]
pub enum KernelForm<T> {
    Single(T),
    OverlappedTiles(Vec<(usize, T)>),
    TiledLoop(Arc<LoopTiles>, Vec<T>),
}

impl Processor {
    /// Opens the processor, after checking that `compiler` produces a library that can be loaded.
    pub fn new(compiler: Arc<Compiler>, cache: Arc<Cache>, options: Options) -> Result<Processor> {
        let processor = Processor {
            compiler,
            cache,
            workers: Workers::new(options.threads)?,
            options,
            modules: Mutex::new(Lru::new(LOADED_MODULES)),
            sorters: Mutex::new(Lru::new(LOADED_SORTERS)),
            #[cfg(feature = "complex")]
            plans: library::Plans::default(),
            spares: Arc::default(),
            exec_counters: ExecCounters::default(),
        };
        let probe =
            [skeleton::PRELUDE, "EXPORT void accel_kernel(const u64* args, Task* task) {}\n"]
                .concat();
        match processor.module(&probe, true, Log::default()) {
            Ok(_) => Ok(processor),
            Err(why) => {
                // Blame the compiler only if a build folder could be created.
                processor.build_folder()?;
                Err(unusable(without_blame(&why)))
            }
        }
    }

    /// The most threads that work on a launch that the current thread makes.
    pub fn threads(&self) -> usize {
        self.workers.threads()
    }

    /// The C compiler.
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// The cache of compiled kernels.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Frees the memory of dropped results that is kept for reuse, and the cached FFT plans.
    pub fn trim(&self) {
        #[cfg(feature = "complex")]
        self.plans.clear();
        self.spares.clear();
    }

    /// Creates an empty folder for the compiler, which only this user can enter.
    fn build_folder(&self) -> Result<TempDir> {
        let usual = std::env::temp_dir();
        let inside = |parent: &Path| {
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
            builder.prefix("accel-").tempdir_in(parent)
        };
        let other = || {
            let other = self.options.other_folder.as_deref()?;
            private_folder(other).and_then(|()| inside(other)).ok()
        };
        inside(&usual).or_else(|why| other().ok_or(why)).map_err(|why| {
            let what = format!("cannot make a folder in {}: {why}", usual.display());
            error(ErrorKind::Io, format!("{what}; set TMPDIR to one that you may write"))
        })
    }

    /// Returns the module for a C source. Tries the loaded modules, then the kernel cache, and then
    /// compiles.
    fn module(&self, text: &str, is_tiny: bool, log: Log) -> Result<Arc<Module>> {
        let key =
            Key::new(&[self.compiler.identity(), if is_tiny { "tiny" } else { "full" }, text]);
        if let Some(module) = self.modules.lock().get(&key) {
            return Ok(module);
        }
        log.say(Topic::Source, format_args!("{key:.16}\n{text}"));
        let image = self.cache.get_or_compile(key, || {
            let start = std::time::Instant::now();
            let image = self.compiler.compile(text, is_tiny, self.build_folder()?.path())?;
            let (time, with) = (start.elapsed(), self.compiler.describe());
            log.say(Topic::Compile, format_args!("{key:.16} in {time:.0?} with {with}"));
            Ok(image)
        })?;
        let module = Arc::new(Module::load(&image, self.options.other_folder.as_deref())?);
        let _evicted = self.modules.lock().insert(key, module.clone());
        Ok(module)
    }

    fn executable(
        &self,
        kernel: &Kernel,
        variant: Variant,
        is_cancellable: bool,
    ) -> Result<Executable> {
        let mut source = skeleton::print(kernel, variant, is_cancellable, &self.options.tuning)?;
        let module = self.module(&source.text, variant.is_tiny, self.log())?;
        let words = log_words(&kernel.checks);
        if words > 0 {
            module.log.get_or_init(|| (0..words).map(|_| 0.into()).collect());
        }
        if !source.has_reporting_version {
            source.text = String::new();
        }
        Ok(Executable {
            module,
            variant,
            source,
            cost: launch::cost(kernel),
            checks: kernel.checks.clone(),
            reporting_module: OnceLock::new(),
        })
    }

    /// Returns the version of a kernel that reports which check failed.
    fn reporting(&self, executable: &Executable) -> Result<Arc<Module>> {
        if !executable.source.has_reporting_version {
            return Ok(executable.module.clone());
        }
        if let Some(reporting_module) = executable.reporting_module.get() {
            return Ok(reporting_module.clone());
        }
        let reporting_module =
            self.module(&[skeleton::REPORTS, &executable.source.text].concat(), true, self.log())?;
        Ok(executable.reporting_module.get_or_init(|| reporting_module).clone())
    }

    fn sorter(&self, kind: &SortKind) -> Result<Arc<Module>> {
        if let Some(module) = self.sorters.lock().get(kind) {
            return Ok(module);
        }
        let module = self.module(&skeleton::radix_sort::print(kind), false, self.log())?;
        let _evicted = self.sorters.lock().insert(kind.clone(), module.clone());
        Ok(module)
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cpu")
    }
}

impl Device for Processor {
    type Buffer = HostBuffer;
    type Variant = KernelForm<Variant>;
    type Executable = KernelForm<Executable>;
    type Queue = ();
    type Replay = ();
    type Entered<'a> = ();

    const DIALECT: &'static str = "c";
    const COST_MODEL: CostModel =
        CostModel { has_costly_arithmetic: true, stencil_tile: [4, 8, 2] };

    fn arithmetic_checks(&self) -> ArithmeticChecks {
        self.options.checks
    }

    fn take_samples(&self, form: &KernelForm<Executable>, samples: &Samples) {
        let executables = match form {
            KernelForm::Single(one) => vec![one],
            KernelForm::OverlappedTiles(all) => all.iter().map(|(_, one)| one).collect(),
            KernelForm::TiledLoop(_, all) => all.iter().collect(),
        };
        for Executable { module, checks, .. } in executables {
            let log = module.log.get().into_iter().flatten();
            let log =
                Vec::from_iter(log.map(|word| word.swap(0, std::sync::atomic::Ordering::Relaxed)));
            samples.add_log(checks, &log, &[]);
        }
    }

    fn log(&self) -> Log {
        self.options.log
    }

    fn capacities(&self) -> Capacities {
        self.options.tuning.capacities(self.threads() as u64)
    }

    fn enter(&self) -> Result<()> {
        Ok(())
    }

    fn allocate(&self, ty: Type, len: usize, _is_answer: bool) -> Result<HostBuffer> {
        HostBuffer::new(ty, len, &self.spares)
    }

    fn wrap_buffer(&self, _: Type, _: usize, buffer: Arc<HostBuffer>) -> Column {
        buffer.column.clone()
    }

    fn to_device(&self, column: &Column) -> Result<Arc<HostBuffer>> {
        HostBuffer::reading(column).map(Arc::new)
    }

    fn holds(&self, column: &Column) -> bool {
        column.on_host().is_some()
    }

    fn assemble(&self, ty: Type, len: usize, stretches: &[CopyRange]) -> Result<HostBuffer> {
        memory::assemble(ty, len, stretches, &self.spares)
    }

    fn take(&self, column: &mut Column) -> Option<Arc<HostBuffer>> {
        HostBuffer::writing(column).map(Arc::new)
    }

    fn copy(&self, _: &mut (), source: &HostBuffer, _bytes: usize) -> Result<HostBuffer> {
        memory::copy(self, source)
    }

    fn prefers_fused(&self, kernel: &Kernel, sizes: &Sizes) -> bool {
        let tuning = &self.options.tuning;
        match kernel.point_folds() {
            Some(_) => tuning.suits_short_folds(kernel, sizes),
            None if kernel.is_interchanged() => tuning.suits_column_scan(kernel, sizes),
            _ => tuning.overlapped_tiles(kernel, sizes).is_some_and(|overlapped_tiles| {
                overlapped_tiles.count >= 2 * self.threads() as u64
            }),
        }
    }

    fn longest_sum(&self, kernel: &Kernel, sizes: &Sizes) -> u64 {
        self.options.tuning.longest_sum(kernel, sizes)
    }

    fn choose_variant(
        &self,
        &Launch { kernel, sizes, .. }: &Launch<'_, HostBuffer>,
    ) -> KernelForm<Variant> {
        let tuning = &self.options.tuning;
        match kernel.has_tiles() {
            true => KernelForm::OverlappedTiles(tuning.choose_tile_variants(kernel, sizes)),
            false => KernelForm::Single(tuning.choose_variant(kernel, sizes)),
        }
    }

    fn choose_pipeline_variant(
        &self,
        kernel: &Kernel,
        sizes: &Sizes,
        iterations: &Range<i64>,
    ) -> Option<PipelineLaunches<KernelForm<Variant>>> {
        let (pipeline, threads) = (kernel.pipeline.as_deref()?, self.threads() as u64);
        if !pipeline.is_loop() {
            let variant = self.choose_variant(&Launch::whole(kernel, sizes));
            let launches =
                PipelineLaunches { variant, iterations: 1, is_exact: false, slices: None };
            return self.prefers_fused(kernel, sizes).then_some(launches);
        }
        let (tiles, variants, iterations) =
            self.options.tuning.loop_tiles(pipeline, sizes, iterations, threads)?;
        Some(PipelineLaunches {
            variant: KernelForm::TiledLoop(Arc::new(tiles), variants),
            iterations,
            is_exact: false,
            slices: None,
        })
    }

    fn units(&self, variant: &KernelForm<Variant>, launch: &Launch<'_, HostBuffer>) -> CutUnits {
        match variant {
            KernelForm::Single(variant) => self.options.tuning.units(variant, launch),
            KernelForm::OverlappedTiles(_) | KernelForm::TiledLoop(..) => {
                CutUnits::of_rows(launch.slice())
            }
        }
    }

    fn exec_counters(&self) -> &ExecCounters {
        &self.exec_counters
    }

    fn compile(
        &self,
        kernel: &Kernel,
        variant: &KernelForm<Variant>,
        is_cancellable: bool,
    ) -> Result<KernelForm<Executable>> {
        match variant {
            KernelForm::Single(variant) => {
                self.executable(kernel, *variant, is_cancellable).map(KernelForm::Single)
            }
            KernelForm::OverlappedTiles(variants) => {
                let forms = kernel.forms();
                let executables = variants.iter().map(|&(slot, variant)| {
                    Ok((slot, self.executable(forms[slot - kernel.slot], variant, is_cancellable)?))
                });
                executables.collect::<Result<_>>().map(KernelForm::OverlappedTiles)
            }
            KernelForm::TiledLoop(tiles, variants) => {
                let stages = kernel.pipeline.iter().flat_map(|pipeline| tiles.kernels(pipeline));
                let executables = stages
                    .zip(variants)
                    .map(|(stage, &variant)| self.executable(&stage, variant, false));
                Ok(KernelForm::TiledLoop(tiles.clone(), executables.collect::<Result<_>>()?))
            }
        }
    }

    fn compile_sort(&self, kind: &SortKind) -> Result<()> {
        self.sorter(kind).map(drop)
    }

    fn launch(
        &self,
        _: &mut (),
        executable: &KernelForm<Executable>,
        launch: &Launch<'_, HostBuffer>,
    ) -> Result<()> {
        match executable {
            KernelForm::Single(executable) => launch::launch(self, executable, launch),
            KernelForm::OverlappedTiles(executables) => {
                overlapped_tiles::launch(self, executables, launch)
            }
            KernelForm::TiledLoop(tiles, executables) => {
                tiled_loop::launch(self, tiles, executables, launch)
            }
        }
    }

    fn sort(&self, _: &mut (), sorting: &SortLaunch<'_, HostBuffer>) -> Result<Vec<HostBuffer>> {
        sort::sort(self, sorting)
    }

    fn library(&self, function: Library, _: Site, args: &[RawArray]) -> Result<Option<RawArray>> {
        library::call(self, function, args)
    }

    fn prefers_library(&self, shape: &GemmShape) -> bool {
        library::prefers_library(self, shape)
    }

    fn multiply(&self, gemm: &Gemm<'_>, _: Site) -> Result<Option<Column>> {
        library::multiply(self, gemm)
    }
}
