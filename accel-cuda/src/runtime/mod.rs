//! A GPU as a [`Device`]: its context, its memory and its modules.
//!
//! All work goes on one stream, so memory that is freed, or scratch that is shared, needs no events.

mod context;
mod launch;
mod memory;
mod module;
mod sort;

use std::fmt;
use std::sync::Arc;

use accel_core::array::Place;
use accel_core::cache::{Cache, Key, Lru};
use accel_core::error::Result;
use accel_core::exec::{Binding, Device, Launch, Sorting};
use accel_core::ir::Type;
use accel_core::plan::Pass;
use accel_core::settings::{Log, Topic};
use accel_core::tile::VECTOR_BYTES;
use parking_lot::Mutex;

use self::context::{Context, Entered};
pub use self::memory::Allocation;
use self::memory::Scratch;
use self::module::Module;
use crate::driver::Driver;
use crate::nvrtc::Compiler;
use crate::skeleton::{self, Signature};
use crate::strategy::{Class, Tuning};

/// How many modules stay loaded for programs that may come again. A prepared function holds its own.
const LOADED_MODULES: usize = 256;
/// Likewise for the kernels of sorts, which belong to no function.
const LOADED_SORTERS: usize = 32;

/// One GPU, ready to run plans.
pub struct Gpu {
    context: Arc<Context>,
    compiler: Arc<dyn Compiler>,
    cache: Arc<Cache>,
    tuning: Tuning,
    modules: Mutex<Lru<Key, Arc<Module>>>,
    sorters: Mutex<Lru<Vec<Type>, sort::Sorter>>,
    partials: Scratch,
    /// Holds zeros between launches.
    zeros: Scratch,
    /// Only scans use this, since they tell what is new from what an earlier one left.
    links: Scratch,
}

/// A pass that is compiled and linked.
#[derive(Debug)]
pub struct Kernel {
    module: Arc<Module>,
    class: Class,
    signature: Signature,
}

impl Gpu {
    /// Opens the primary context of a device.
    pub fn new(
        driver: Arc<dyn Driver>,
        ordinal: usize,
        compiler: Arc<dyn Compiler>,
        cache: Arc<Cache>,
        tuning: Tuning,
        log: Log,
    ) -> Result<Gpu> {
        Ok(Gpu {
            context: Arc::new(Context::new(driver, ordinal, log)?),
            compiler,
            cache,
            tuning,
            modules: Mutex::new(Lru::new(LOADED_MODULES)),
            partials: Scratch::default(),
            sorters: Mutex::new(Lru::new(LOADED_SORTERS)),
            zeros: Scratch::default(),
            links: Scratch::default(),
        })
    }

    /// The module for a translation unit: from the table, else from the cache, else compiled.
    fn module(&self, text: &str, name: &'static str) -> Result<Arc<Module>> {
        let key = Key::new(&[self.compiler.identity(), text]);
        if let Some(module) = self.modules.lock().get(&key) {
            return Ok(module);
        }
        self.log().say(Topic::Source, format_args!("{key:.16}\n{text}"));
        let image = self.cache.get_or_compile(key, || {
            let start = std::time::Instant::now();
            let image = self.compiler.compile(text, name)?;
            let (time, with) = (start.elapsed(), self.compiler.identity());
            self.log()
                .say(Topic::Compile, format_args!("{key:.16} {name} in {time:.0?} with {with}"));
            Ok(image)
        })?;
        let module = Arc::new(Module::load(&self.context, &image, name)?);
        // Unloading waits for the GPU, so the evicted module must outlive the lock.
        let _evicted = self.modules.lock().insert(key, module.clone());
        Ok(module)
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cuda").field(&self.context.ordinal).finish()
    }
}

impl Device for Gpu {
    type Buffer = Allocation;
    type Class = Class;
    type Kernel = Kernel;
    type Entered<'a> = Entered<'a>;

    fn place(&self) -> Place {
        self.context.place
    }

    fn log(&self) -> Log {
        self.context.log
    }

    fn enter(&self) -> Result<Entered<'_>> {
        self.context.enter()
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        Allocation::new(&self.context, bytes)
    }

    fn allocate_zeroed(&self, bytes: usize) -> Result<Allocation> {
        Allocation::zeroed(&self.context, bytes)
    }

    fn upload(&self, bytes: &[u8]) -> Result<Allocation> {
        Allocation::uploaded(&self.context, bytes)
    }

    fn copy(&self, source: &Allocation, bytes: usize) -> Result<Allocation> {
        source.copied(bytes)
    }

    fn classify(&self, launch: &Launch<'_, Allocation>) -> Class {
        // No vector has more elements than this.
        let is_round = |position: u64| position.is_multiple_of(VECTOR_BYTES as u64);
        let geometry = launch.geometry();
        let tiled = if launch.pass.inner.is_some() { geometry.inner } else { geometry.outer };
        let is_aligned = |binding: &Binding<Allocation>| match binding {
            Binding::Buffer { origin, .. } => is_round(*origin),
            Binding::Value(_) | Binding::Empty => true,
        };
        let aligned = is_round(tiled.start) && launch.bindings.iter().all(is_aligned);
        self.tuning.classify(launch.pass, launch.sizes, aligned)
    }

    fn compile(&self, pass: &Pass, &class: &Class) -> Result<Kernel> {
        let source = skeleton::print(pass, class, &self.tuning)?;
        let module = self.module(&source.text(), source.name)?;
        Ok(Kernel { module, class, signature: source.signature })
    }

    fn launch(&self, kernel: &Kernel, launch: &Launch<'_, Allocation>) -> Result<()> {
        launch::launch(self, kernel, launch)
    }

    fn sort(&self, sorting: &Sorting<Allocation>) -> Result<Vec<Allocation>> {
        sort::sort(self, sorting)
    }

    fn synchronize(&self) -> Result<()> {
        self.context.synchronize()
    }
}
