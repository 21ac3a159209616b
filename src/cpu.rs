//! Defines [`Cpu`], the public handle to the CPU back end, and its builder. `accel-cpu` generates
//! and runs the code.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use accel_cpu::{Compiler, Options, Processor};
use accel_runtime::cache::Cache;
use accel_runtime::exec::{Device, Executor};
use accel_runtime::settings::Settings;

use crate::debugging::{ChosenChecks, check_options};
use crate::{CacheStatistics, Counters, Result};

/// This machine's processor. Cloning is cheap, and any thread may use it.
///
/// Programs are fused as for a GPU, and compiled by the system's C compiler. Arrays are used in
/// place, without a copy. Work on large arrays is divided between the calling thread and rayon's
/// threads, and no result depends on the number of threads.
///
/// ```
/// # use accel::*;
/// match Cpu::new() {
///     Ok(cpu) => assert_eq!(cpu.run(iota(4).sum())?.item()?, 6),
///     Err(why) => println!("{why}"),
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Cpu(pub(crate) Arc<Executor<Processor>>);

/// Options for a [`Cpu`]. Whatever is not set here comes from the environment, or is the default.
///
/// ```
/// # use accel::*;
/// if let Ok(cpu) = Cpu::builder().threads(2).cache_limit(0).build() {
///     assert_eq!((cpu.threads(), cpu.run(iota(4).sum())?.item()?), (2, 6));
/// }
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct CpuBuilder {
    threads: Option<usize>,
    compiler: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    cache_limit: Option<u64>,
    checks: ChosenChecks,
}

impl Cpu {
    /// Finds a C compiler, and checks that its output can be loaded. That takes some milliseconds,
    /// so keep the result.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if there is none. The message
    /// lists what was tried, and how to mend it.
    pub fn new() -> Result<Cpu> {
        Cpu::builder().build()
    }

    /// Returns a builder for a `Cpu` with other options. See [`CpuBuilder`] for an example.
    pub fn builder() -> CpuBuilder {
        CpuBuilder::default()
    }

    /// The most threads that work on a call made from this thread, including this thread.
    pub fn threads(&self) -> usize {
        self.0.device.threads()
    }

    /// Counts the chunks that this back end has run, and the bytes that it has moved to and from
    /// files. All other counts are zero.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(cpu) = Cpu::new() else { return Ok(()) };
    /// cpu.run(iota(4).sum())?;
    /// assert_eq!(cpu.counters().bytes_from_files, 0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn counters(&self) -> Counters {
        accel_cuda::runtime::tallied(self.0.device.exec_counters())
    }

    /// How often kernels were found in the cache, and what the cache holds on disk.
    ///
    /// ```
    /// # use accel::*;
    /// # let Ok(cpu) = Cpu::new() else { return Ok(()) };
    /// cpu.run(iota(4).sum())?;
    /// let before = cpu.cache_statistics().compilations;
    /// cpu.run(iota(4).sum())?;
    /// assert_eq!(cpu.cache_statistics().compilations, before);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cache_statistics(&self) -> CacheStatistics {
        self.0.device.cache().statistics()
    }

    /// Removes every compiled kernel from the cache's folder, those of GPUs too. Loaded kernels go
    /// on working.
    ///
    /// # Errors
    /// [`ErrorKind::Io`](crate::ErrorKind::Io) if one cannot be removed.
    pub fn clear_cache(&self) -> Result<()> {
        self.0.device.cache().clear()
    }

    /// Frees the memory of dropped results. The back end keeps up to 512 MiB of it for later
    /// results.
    ///
    /// # Errors
    /// None at present.
    pub fn trim(&self) -> Result<()> {
        self.0.device.trim();
        Ok(())
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl CpuBuilder {
    /// The most threads that work on a call, from 1 to 4096. One is the caller, and the rest form a
    /// pool that belongs to this `Cpu`.
    ///
    /// By default a call uses the rayon pool that the caller is in, or else the global pool, whose
    /// size `RAYON_NUM_THREADS` sets.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count);
        self
    }

    /// The C compiler, in place of `ACCEL_CC`: a path, or a name to look for in `PATH`. It must
    /// take GCC's options, as Clang does.
    ///
    /// ```
    /// # use accel::*;
    /// let error = Cpu::builder().compiler("/nowhere/cc").build().unwrap_err();
    /// assert!(error.to_string().starts_with("no usable C compiler: /nowhere/cc was not found"));
    /// ```
    pub fn compiler(mut self, program: impl Into<PathBuf>) -> Self {
        self.compiler = Some(program.into());
        self
    }

    /// The folder for compiled kernels, in place of `ACCEL_CACHE_DIR`. They are run as code of this
    /// process, so a folder that another user can write is not used.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(folder.into());
        self
    }

    /// The size limit of the cache's folder, in place of `ACCEL_CACHE_LIMIT`. Zero turns the disk
    /// cache off.
    pub fn cache_limit(mut self, bytes: u64) -> Self {
        self.cache_limit = Some(bytes);
        self
    }

    check_options!(Cpu);

    /// Opens the processor.
    ///
    /// # Errors
    /// As for [`Cpu::new`]; also if the threads cannot be started. A thread count that is out of
    /// range gives [`Limit`](crate::ErrorKind::Limit).
    pub fn build(self) -> Result<Cpu> {
        let given = Settings::from_env()?;
        open(
            &Settings {
                cc: self.compiler.or(given.cc),
                cache_dir: self.cache_dir.or(given.cache_dir),
                cache_limit: self.cache_limit.unwrap_or(given.cache_limit),
                checks: self.checks.or(given.checks),
                ..given
            },
            self.threads,
        )
    }
}

pub(crate) fn open(settings: &Settings, threads: Option<usize>) -> Result<Cpu> {
    let (other_folder, cache) = (settings.cache_dir.clone(), Arc::new(Cache::new(settings)));
    let options = Options {
        threads,
        other_folder,
        log: settings.log,
        checks: settings.checks,
        ..Options::default()
    };
    let trial = |compiler| Processor::new(Arc::new(compiler), cache.clone(), options.clone());
    Compiler::find_for(settings.cc.as_deref(), trial).map(Arc::new).map(from_processor)
}

/// Wraps an open processor as a `Cpu`. Tests use this to set options that the public API lacks.
pub fn from_processor(processor: Arc<Processor>) -> Cpu {
    Cpu(Arc::new(Executor::new(processor)))
}
