//! The processor as a [`Device`]. Its work is done by the time that a launch returns.

mod bands;
mod crew;
mod launch;
mod library;
mod memory;
mod meter;
mod module;
mod seats;
mod sort;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use accel_ir::error::{ErrorKind, Result, Site, error, without_blame};
use accel_ir::{Library, Sizes, Type};
use accel_opt::CostModel;
use accel_opt::kernel::{Fusion, Kernel};
use accel_opt::partition::Units;
use accel_runtime::array::{Column, RawArray, Spares, Stretch};
use accel_runtime::cache::{Cache, Key, Lru, private_folder};
use accel_runtime::exec::{Device, Launch, Sorting, Tally};
use accel_runtime::settings::{Log, Topic};
use parking_lot::Mutex;
use tempfile::TempDir;

use self::crew::Crew;
use self::memory::Block;
use self::module::Module;
use crate::compiler::{Compiler, unusable};
use crate::skeleton::{self, Source};
use crate::strategy::{Tuning, Variant};

/// How many modules stay loaded for programs that may come again. A prepared function holds its
/// own.
const LOADED_MODULES: usize = 256;
const LOADED_SORTERS: usize = 32;

/// How to open a [`Processor`].
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The most threads that work on a launch, in a pool of its own. Without this it uses rayon's.
    pub threads: Option<usize>,
    /// Where to compile and load modules, if the system's temporary folder does not allow that.
    pub other_folder: Option<PathBuf>,
    /// The sizes that its kernels are built around.
    pub tuning: Tuning,
    /// What to print.
    pub log: Log,
}

/// The processor, ready to run plans.
pub struct Processor {
    compiler: Arc<Compiler>,
    cache: Arc<Cache>,
    options: Options,
    crew: Crew,
    modules: Mutex<Lru<Key, Arc<Module>>>,
    sorters: Mutex<Lru<Vec<Type>, Arc<Module>>>,
    #[cfg(feature = "complex")]
    plans: library::Plans,
    spares: Arc<Spares>,
    tally: Tally,
}

/// A pass that is compiled and loaded.
#[derive(Debug)]
pub struct Executable {
    module: Arc<Module>,
    variant: Variant,
    source: Source,
    /// The instructions that a point takes, roughly.
    cost: u64,
    /// What finds out which check has failed, once one has.
    twin: OnceLock<Arc<Module>>,
}

/// Something for a pass, or else for each of its parts, which run in bands.
#[derive(Debug, PartialEq)]
pub enum Form<T> {
    Whole(T),
    Bands(Vec<T>),
}

impl Processor {
    /// Checks that what `compiler` makes can be loaded.
    pub fn new(compiler: Arc<Compiler>, cache: Arc<Cache>, options: Options) -> Result<Processor> {
        let processor = Processor {
            compiler,
            cache,
            crew: Crew::new(options.threads)?,
            options,
            modules: Mutex::new(Lru::new(LOADED_MODULES)),
            sorters: Mutex::new(Lru::new(LOADED_SORTERS)),
            #[cfg(feature = "complex")]
            plans: library::Plans::default(),
            spares: Arc::default(),
            tally: Tally::default(),
        };
        let probe =
            [skeleton::PRELUDE, "EXPORT void accel_kernel(const u64* args, Task* task) {}\n"]
                .concat();
        match processor.module(&probe, true, Log::default()) {
            Ok(_) => Ok(processor),
            Err(why) => {
                // The compiler is to blame only if it had somewhere to work.
                processor.workshop()?;
                Err(unusable(without_blame(&why)))
            }
        }
    }

    /// The most threads that work on a launch from this one.
    pub fn threads(&self) -> usize {
        self.crew.threads()
    }

    /// What compiles its kernels.
    pub fn compiler(&self) -> &Compiler {
        &self.compiler
    }

    /// Where its kernels are kept.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Frees the memory of dropped results that is kept for reuse, and the plans of transforms.
    pub fn trim(&self) {
        #[cfg(feature = "complex")]
        self.plans.clear();
        self.spares.clear();
    }

    /// An empty folder for the compiler, which only this user can enter.
    fn workshop(&self) -> Result<TempDir> {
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

    /// The module of some text: from the table, else from the cache, else compiled.
    fn module(&self, text: &str, is_slight: bool, log: Log) -> Result<Arc<Module>> {
        let key =
            Key::new(&[self.compiler.identity(), if is_slight { "slight" } else { "full" }, text]);
        if let Some(module) = self.modules.lock().get(&key) {
            return Ok(module);
        }
        log.say(Topic::Source, format_args!("{key:.16}\n{text}"));
        let image = self.cache.get_or_compile(key, || {
            let start = std::time::Instant::now();
            let image = self.compiler.compile(text, is_slight, self.workshop()?.path())?;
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
        let module = self.module(&source.text, variant.is_slight, self.log())?;
        if !source.has_twin {
            source.text = String::new();
        }
        Ok(Executable {
            module,
            variant,
            source,
            cost: launch::cost(kernel),
            twin: OnceLock::new(),
        })
    }

    /// The form of a kernel that says which check failed.
    fn reporting(&self, executable: &Executable) -> Result<Arc<Module>> {
        if !executable.source.has_twin {
            return Ok(executable.module.clone());
        }
        if let Some(twin) = executable.twin.get() {
            return Ok(twin.clone());
        }
        let twin =
            self.module(&[skeleton::REPORTS, &executable.source.text].concat(), true, self.log())?;
        Ok(executable.twin.get_or_init(|| twin).clone())
    }

    fn sorter(&self, types: Vec<Type>) -> Result<Arc<Module>> {
        if let Some(module) = self.sorters.lock().get(&types) {
            return Ok(module);
        }
        let module = self.module(&skeleton::sort::print(&types), false, self.log())?;
        let _evicted = self.sorters.lock().insert(types, module.clone());
        Ok(module)
    }
}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cpu")
    }
}

impl Device for Processor {
    type Buffer = Block;
    type Variant = Form<Variant>;
    type Executable = Form<Executable>;
    type Queue = ();
    type Replay = ();
    type Entered<'a> = ();

    const DIALECT: &'static str = "c";
    const COST_MODEL: CostModel =
        CostModel { has_costly_arithmetic: true, stencil_tile: [4, 8, 2] };

    fn log(&self) -> Log {
        self.options.log
    }

    fn enter(&self) -> Result<()> {
        Ok(())
    }

    fn create(&self, ty: Type, len: usize, _is_answer: bool) -> Result<Block> {
        Block::new(ty, len, &self.spares)
    }

    fn hold(&self, _: Type, _: usize, block: Arc<Block>) -> Column {
        block.column.clone()
    }

    fn bring(&self, column: &Column) -> Result<Arc<Block>> {
        Block::reading(column).map(Arc::new)
    }

    fn holds(&self, column: &Column) -> bool {
        column.on_host().is_some()
    }

    fn assemble(&self, ty: Type, len: usize, stretches: &[Stretch]) -> Result<Block> {
        memory::assemble(ty, len, stretches, &self.spares)
    }

    fn take(&self, column: &mut Column) -> Option<Arc<Block>> {
        Block::writing(column).map(Arc::new)
    }

    fn copy(&self, _: &mut (), source: &Block, _bytes: usize) -> Result<Block> {
        memory::copy(self, source)
    }

    fn suits(&self, kernel: &Kernel, sizes: &Sizes) -> bool {
        let tuning = &self.options.tuning;
        match kernel.fusion {
            Some(Fusion::ShortFolds(length)) => tuning.suits_short_folds(kernel, sizes, length),
            _ => tuning
                .bands(kernel, sizes)
                .is_some_and(|bands| bands.count >= 2 * self.threads() as u64),
        }
    }

    fn longest_sum(&self, kernel: &Kernel, sizes: &Sizes) -> u64 {
        self.options.tuning.longest_sum(kernel, sizes)
    }

    fn choose_variant(&self, &Launch { kernel, sizes, .. }: &Launch<'_, Block>) -> Form<Variant> {
        let tuning = &self.options.tuning;
        match kernel.fusion {
            None | Some(Fusion::ShortFolds(_)) => Form::Whole(tuning.choose_variant(kernel, sizes)),
            _ => Form::Bands(
                kernel
                    .unfused
                    .iter()
                    .map(|part| tuning.choose_unfused_variant(kernel, part, sizes))
                    .collect(),
            ),
        }
    }

    fn units(&self, variant: &Form<Variant>, launch: &Launch<'_, Block>) -> Units {
        match variant {
            Form::Whole(variant) => self.options.tuning.units(variant, launch),
            Form::Bands(_) => Units::of_rows(launch.slice()),
        }
    }

    fn tally(&self) -> &Tally {
        &self.tally
    }

    fn compile(
        &self,
        kernel: &Kernel,
        variant: &Form<Variant>,
        is_cancellable: bool,
    ) -> Result<Form<Executable>> {
        match variant {
            Form::Whole(variant) => {
                self.executable(kernel, *variant, is_cancellable).map(Form::Whole)
            }
            Form::Bands(variants) => {
                let executables = kernel
                    .unfused
                    .iter()
                    .zip(variants)
                    .map(|(part, &variant)| self.executable(part, variant, is_cancellable));
                executables.collect::<Result<_>>().map(Form::Bands)
            }
        }
    }

    fn compile_sort(&self, types: &[Type]) -> Result<()> {
        self.sorter(types.to_vec()).map(drop)
    }

    fn launch(
        &self,
        _: &mut (),
        executable: &Form<Executable>,
        launch: &Launch<'_, Block>,
    ) -> Result<()> {
        match executable {
            Form::Whole(executable) => launch::launch(self, executable, launch),
            Form::Bands(executables) => bands::launch(self, executables, launch),
        }
    }

    fn sort(&self, _: &mut (), sorting: &Sorting<Block>) -> Result<Vec<Block>> {
        sort::sort(self, sorting)
    }

    fn library(&self, function: Library, _: Site, args: &[RawArray]) -> Result<Option<RawArray>> {
        library::call(self, function, args)
    }
}
