//! Defines `run` and its relatives for every back end, and chooses the default back end.
//!
//! Each back end is a thin handle to an [`Engine`] of `accel-runtime`. `run` passes that engine and
//! the user's arrays to `accel_core::call`, which lowers them to a program and calls it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use accel_ir::error::Site;
use accel_runtime::exec::{DeviceGroup, Engine, Executor, PartitionLimits};
use accel_runtime::settings::{BackendName, Settings, warn};

use crate::{ArrayFn, Arrays, Cpu, Cuda, Gpus, Pending, Prepared, Result};

/// Runs a computation on the [default back end](Backend::from_env).
///
/// It returns once all the program's checks have passed. On a GPU that is as soon as the work is
/// queued, unless it has checks that can fail there. The result stays on the GPU until it is read.
///
/// Each call traces the program again and looks up its plan; for one that runs often, use [`run1`].
///
/// # Errors
/// Whatever the program's operations report, and those of [`Backend::from_env`].
///
/// ```
/// # use accel::*;
/// assert_eq!(run(iota(4).map(|i| i * i).sum())?.item()?, 14);
/// # Ok::<(), Error>(())
/// ```
pub fn run<A: Arrays>(arrays: A) -> Result<A::Host> {
    default()?.run(arrays)
}

/// As [`run`], but returns once the computation is traced. Opening the device, planning, compiling
/// and running happen on another thread.
///
/// `run_async(arrays).wait()` gives what `run(arrays)` gives.
///
/// # Errors
/// All come from [`Pending::wait`].
///
/// ```
/// # use accel::*;
/// let (total, greatest) = (run_async(iota(4).sum()), run_async(iota(4).maximum()));
/// assert_eq!((total.wait()?.item()?, greatest.wait()?.item()?), (6, 3));
/// # Ok::<(), Error>(())
/// ```
pub fn run_async<A: Arrays>(arrays: A) -> Pending<A::Host> {
    accel_core::call::run_async(|| default().map(Backend::engine), arrays)
}

/// Traces and plans a function of arrays once, for the [default back end](Backend::from_env).
///
/// Its kernels are compiled when a call first needs them.
///
/// # Errors
/// The mistakes that do not depend on the arguments, such as a missing axis. The rest come from
/// [`Prepared::call`].
///
/// ```
/// # use accel::*;
/// let double = run1(|xs: Acc<i32, Dim1>| xs * 2)?;
/// let mut xs = Vector::from(vec![1, 3]);
/// for _ in 0..3 {
///     xs = double.call(&xs)?;
/// }
/// assert_eq!(xs.to_vec()?, [8, 24]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn run1<M, F: ArrayFn<M>>(function: F) -> Result<Prepared<F::In, F::Out>> {
    default()?.run1(function)
}

/// Waits for all work queued on the [default back end](Backend::from_env).
///
/// Reading a result waits by itself, so this is only needed for timing. An asynchronous call may
/// not have queued its work yet; [`Pending::wait`] waits for that.
///
/// # Errors
/// [`ErrorKind::Device`](crate::ErrorKind::Device) if the device has faulted.
///
/// ```
/// # use accel::*;
/// let start = std::time::Instant::now();
/// let _squares = run(iota(1000).map(|i| i * i))?;
/// synchronize()?;
/// println!("took {:?}", start.elapsed());
/// # Ok::<(), Error>(())
/// ```
pub fn synchronize() -> Result<()> {
    default()?.synchronize()
}

/// The reference interpreter: sequential, slow, and the same on every machine.
///
/// It runs a program as it was written, and stores every intermediate array.
///
/// ```
/// # use accel::*;
/// assert_eq!(Interpreter.run(iota(4).sum())?.item()?, 6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct Interpreter;

/// Any back end, chosen at run time. Cloning is cheap, and any thread may use it.
///
/// ```
/// # use accel::*;
/// let backend = Cuda::new(0).map_or(Backend::from(Interpreter), Backend::from);
/// assert_eq!(backend.run(iota(4).sum())?.item()?, 6);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Backend(Kind);

#[derive(Clone)]
enum Kind {
    Cuda(Cuda),
    Gpus(Gpus),
    Cpu(Cpu),
    Other(Arc<dyn Engine>),
}

impl Backend {
    /// The back end that [`run`] uses. It is chosen once for the process.
    ///
    /// `ACCEL_BACKEND` may name it: `cuda`, `cuda:N`, `cpu` or `interp`, or for several GPUs
    /// `cuda:0,1` or `cuda:all`. Otherwise it is the GPU with the highest `f32` throughput. With no
    /// GPU it is the CPU, and with no C compiler either, the interpreter. If a GPU is present but
    /// unusable, or the interpreter has to be used, accel prints one warning that says how to fix
    /// that.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`](crate::ErrorKind::Unavailable) if an `ACCEL_` variable is
    /// invalid, or if `ACCEL_BACKEND` names a back end that cannot be used. A named back end has no
    /// fallback.
    ///
    /// ```
    /// println!("running on {:?}", accel::Backend::from_env()?);
    /// # Ok::<(), accel::Error>(())
    /// ```
    pub fn from_env() -> Result<Backend> {
        default().cloned()
    }

    /// The [`Cuda`] behind this back end, if it is a single GPU.
    ///
    /// ```
    /// # use accel::*;
    /// if let Some(gpu) = Backend::from_env()?.as_cuda() {
    ///     println!("{} kernels so far", gpu.counters().launches);
    /// }
    /// assert!(Backend::from(Interpreter).as_cuda().is_none());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn as_cuda(&self) -> Option<&Cuda> {
        if let Kind::Cuda(gpu) = &self.0 { Some(gpu) } else { None }
    }

    /// The [`Gpus`] behind this back end, if it is a group of GPUs.
    ///
    /// ```
    /// # use accel::*;
    /// if let Some(gpus) = Backend::from_env()?.as_gpus() {
    ///     println!("on {} GPUs", gpus.members().len());
    /// }
    /// assert!(Backend::from(Interpreter).as_gpus().is_none());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn as_gpus(&self) -> Option<&Gpus> {
        if let Kind::Gpus(gpus) = &self.0 { Some(gpus) } else { None }
    }

    /// The [`Cpu`] behind this back end, if it is the CPU.
    ///
    /// ```
    /// # use accel::*;
    /// if let Some(cpu) = Backend::from_env()?.as_cpu() {
    ///     println!("on {} threads", cpu.threads());
    /// }
    /// assert!(Backend::from(Interpreter).as_cpu().is_none());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn as_cpu(&self) -> Option<&Cpu> {
        if let Kind::Cpu(cpu) = &self.0 { Some(cpu) } else { None }
    }
}

fn default() -> Result<&'static Backend> {
    default_and_why().map(|(backend, _)| backend)
}

/// The default back end, and why it was chosen.
pub(crate) fn default_and_why() -> Result<&'static (Backend, &'static str)> {
    static DEFAULT: OnceLock<Result<(Backend, &str)>> = OnceLock::new();
    DEFAULT.get_or_init(choose).as_ref().map_err(Clone::clone)
}

fn choose() -> Result<(Backend, &'static str)> {
    const NAMED: &str = "ACCEL_BACKEND names it";
    // A mistyped variable is an error on every machine, and not only on those with a GPU.
    Settings::from_env()?;
    Ok(match BackendName::from_env()? {
        Some(BackendName::Interpreter) => (Interpreter.into(), NAMED),
        Some(BackendName::Cuda(Some(ordinal))) => (Cuda::new(ordinal)?.into(), NAMED),
        Some(BackendName::Cuda(None)) => (Cuda::builder().build()?.into(), NAMED),
        Some(BackendName::Gpus(None)) => (Gpus::all()?.into(), NAMED),
        Some(BackendName::Gpus(Some(ordinals))) => (
            Gpus::new(ordinals.into_iter().map(Cuda::new).collect::<Result<Vec<_>>>()?)?.into(),
            NAMED,
        ),
        Some(BackendName::Cpu) => (Cpu::new()?.into(), NAMED),
        None => best(),
    })
}

fn best() -> (Backend, &'static str) {
    let no_gpu = match accel_cuda::has_gpu().then(|| Cuda::builder().build()) {
        Some(Ok(gpu)) => return (gpu.into(), "it is the GPU that computes most"),
        Some(Err(why)) => Some(why),
        None => None,
    };
    match (Cpu::new(), no_gpu) {
        (Ok(cpu), None) => (cpu.into(), "there is no GPU"),
        (Ok(cpu), Some(why)) => {
            warn(format_args!("using the CPU, since the GPU cannot be used: {why}"));
            (cpu.into(), "the GPU cannot be used")
        }
        (Err(no_cpu), no_gpu) => {
            let also = no_gpu
                .map(|why| format!("\nThe GPU cannot be used either: {why}"))
                .unwrap_or_default();
            warn(format_args!("using the slow interpreter, since there is {no_cpu}{also}"));
            (Interpreter.into(), "there is neither a usable GPU nor a C compiler")
        }
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.engine().fmt(f)
    }
}

impl From<Interpreter> for Backend {
    fn from(_: Interpreter) -> Backend {
        from_engine(Arc::new(accel_interp::Interpreter))
    }
}

impl From<Cuda> for Backend {
    fn from(gpu: Cuda) -> Backend {
        Backend(Kind::Cuda(gpu))
    }
}

impl From<Gpus> for Backend {
    fn from(gpus: Gpus) -> Backend {
        Backend(Kind::Gpus(gpus))
    }
}

impl From<Cpu> for Backend {
    fn from(cpu: Cpu) -> Backend {
        Backend(Kind::Cpu(cpu))
    }
}

/// Wraps any engine as a back end, for tests.
pub fn from_engine(engine: Arc<dyn Engine>) -> Backend {
    Backend(Kind::Other(engine))
}

/// Returns a back end on the same devices with other thresholds for partitioning, for tests. A back
/// end that is not a `Cuda`, a `Cpu` or a `Gpus` is returned unchanged.
pub fn with_splitting(backend: Backend, splitting: PartitionLimits) -> Backend {
    match backend.0 {
        Kind::Cuda(gpu) => {
            let group = DeviceGroup::of_devices(Vec::new(), splitting);
            Cuda(Arc::new(Executor::with_group(gpu.0.device.clone(), group))).into()
        }
        Kind::Cpu(cpu) => {
            let group = DeviceGroup::of_devices(Vec::new(), splitting);
            Cpu(Arc::new(Executor::with_group(cpu.0.device.clone(), group))).into()
        }
        Kind::Gpus(gpus) => Gpus::of(gpus.members().into(), splitting).into(),
        Kind::Other(_) => backend,
    }
}

/// Defines `run` and its relatives as methods of each back end, given the way to its engine.
macro_rules! backends {
    ($($Backend:ident |$this:pat_param| $engine:expr;)*) => {$(
        impl $Backend {
            // Inlined, this would make the user's crate instantiate the whole executor for its
            // vtable.
            #[inline(never)]
            fn engine(&self) -> Arc<dyn Engine> {
                let $this = self;
                $engine
            }

            /// As [`run`], on this back end.
            pub fn run<A: Arrays>(&self, arrays: A) -> Result<A::Host> {
                accel_core::call::run(&*self.engine(), arrays)
            }

            /// As [`run_async`], on this back end.
            pub fn run_async<A: Arrays>(&self, arrays: A) -> Pending<A::Host> {
                accel_core::call::run_async_on(self.engine(), arrays)
            }

            /// As [`run1`], for this back end.
            #[track_caller]
            pub fn run1<M, F: ArrayFn<M>>(&self, function: F) -> Result<Prepared<F::In, F::Out>> {
                accel_core::call::run1(self.engine(), Site::here("run1"), function)
            }

            /// As [`synchronize`], on this back end.
            pub fn synchronize(&self) -> Result<()> {
                self.engine().synchronize()
            }
        }
    )*};
}
#[cfg(feature = "mpi")]
pub(crate) use backends;

backends! {
    Interpreter |_| Arc::new(accel_interp::Interpreter);
    Cuda |gpu| gpu.0.clone();
    Gpus |gpus| gpus.executor.clone();
    Cpu |cpu| cpu.0.clone();
    Backend |backend| match &backend.0 {
        Kind::Cuda(gpu) => gpu.engine(),
        Kind::Gpus(gpus) => gpus.engine(),
        Kind::Cpu(cpu) => cpu.engine(),
        Kind::Other(engine) => engine.clone(),
    };
}
