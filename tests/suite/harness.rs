//! The test harness. It finds the back ends and tools that this machine has, and registers each
//! test once for every target that the test applies to.
//!
//! Most targets use a shrunken tuning, with tiny tiles and thresholds, so that small inputs reach
//! the code paths that only large inputs reach in production.

use std::fmt::Debug;
use std::ops::Deref;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use accel::{Acc, Backend, Cpu, Cuda, Dim, Elt, ErrorKind, Gpus, Interpreter, Result};
use accel_cpu::Processor;
use accel_cuda::driver::{Driver, NvidiaDriver};
use accel_cuda::nvrtc::{Compiler, Nvrtc};
use accel_cuda::runtime::{Gpu, Options};
use accel_cuda::strategy::Tuning;
use accel_emulator::{Emulator, HostCompiler, SHRUNKEN};
use accel_runtime::cache::{Cache, Key};
use accel_runtime::exec::PartitionLimits;
use accel_runtime::settings::{Settings, Synchrony};
use libtest_mimic::{Arguments, Failed, Trial};

/// The stack size of every test. It is that of an ordinary spawned thread, so a test overflows
/// wherever a user's thread would.
const STACK_BYTES: usize = 2 << 20;
const EMULATED_BYTES: usize = 256 << 20;

static HOST_COMPILER: LazyLock<Result<Arc<HostCompiler>>> =
    LazyLock::new(|| HostCompiler::find().map(Arc::new));
static C_COMPILER: LazyLock<Result<Arc<accel_cpu::Compiler>>> =
    LazyLock::new(|| accel_cpu::Compiler::find(Settings::from_env()?.cc.as_deref()).map(Arc::new));
static CUDA: LazyLock<Result<Cuda>> = LazyLock::new(|| Cuda::new(0));

/// NVRTC for the oldest architecture that all its versions know, and for Hopper.
pub static NVRTC: LazyLock<Result<[Nvrtc; 2]>> = LazyLock::new(|| {
    let chosen = Settings::from_env()?.nvrtc;
    let find = |architecture| Nvrtc::find(chosen.as_deref(), architecture, u32::MAX);
    Ok([find(75)?, find(90)?])
});

/// Kernels compiled for the host, which are kept from one test run to the next.
static CACHE: LazyLock<Arc<Cache>> = LazyLock::new(|| {
    let cache_dir = Some(std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernels"));
    Arc::new(Cache::new(&Settings { cache_dir, cache_limit: 256 << 20, ..Settings::default() }))
});

/// The CPU's counterpart of [`SHRUNKEN`]: the input sizes that reach every code path on the
/// emulator do so on the CPU too.
pub const SHRUNKEN_CPU: accel_cpu::Tuning = accel_cpu::Tuning {
    strip: 64,
    lanes: 16,
    block_bytes: 1024,
    sequential_steps: 16,
    tiny_points: 64,
    large: SHRUNKEN.large,
    task_work: 512,
    partition_points: 256,
    streamed_bytes: 8 << 10,
    overlapped_tile_bytes: 1024,
    overlapped_iterations: 2,
    loop_tile_bytes: 256 << 10,
    merged_bytes: 256,
    sort_leaf_keys: 64,
    library_products: 64,
};

/// Splits every kernel into the shortest chunks that it allows, or nearly.
pub const IN_CHUNKS: PartitionLimits =
    PartitionLimits { least_points: 1, chunk_bytes: 2048, is_forced: true };
/// Shards every kernel across the devices, with chunks large enough that each shard stays on its
/// device.
pub const SHARDED: PartitionLimits =
    PartitionLimits { least_points: 2, chunk_bytes: 1 << 20, is_forced: false };

/// How a target splits its kernels.
#[derive(Clone, Copy, PartialEq)]
pub enum SplitMode {
    Whole,
    Chunks,
    /// Sharded across three CUDA contexts. The CPU back end has no such mode.
    Devices,
}

impl SplitMode {
    /// The mode of the tests that are not about splitting, which `ACCEL_TEST_SPLIT` chooses.
    fn from_env() -> SplitMode {
        match std::env::var("ACCEL_TEST_SPLIT").as_deref() {
            Ok("chunks") => SplitMode::Chunks,
            Ok("devices") => SplitMode::Devices,
            _ => SplitMode::Whole,
        }
    }

    fn gpus(self, open: impl Fn(usize) -> Cuda) -> Backend {
        match self {
            SplitMode::Whole => open(0).into(),
            SplitMode::Chunks => accel::__rt::with_splitting(open(0).into(), IN_CHUNKS),
            SplitMode::Devices => {
                accel::__rt::with_splitting(Gpus::new((0..3).map(open)).unwrap().into(), SHARDED)
            }
        }
    }
}

/// A CPU back end that shares the suite's compiler and kernel cache.
pub fn cpu_with(threads: usize, tuning: accel_cpu::Tuning) -> Cpu {
    accel::__rt::from_processor(processor(threads, tuning))
}

pub fn processor(threads: usize, tuning: accel_cpu::Tuning) -> Arc<Processor> {
    let options = accel_cpu::Options { threads: Some(threads), tuning, ..Default::default() };
    Arc::new(Processor::new(C_COMPILER.clone().unwrap(), CACHE.clone(), options).unwrap())
}

/// A tool or device that a test needs and a machine may lack.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tool {
    Cpu,
    Cuda,
    Nvrtc,
    Emulator,
    Mpi,
}

impl Tool {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn why_absent(self) -> Option<String> {
        match self {
            Tool::Cpu => C_COMPILER.as_ref().err(),
            Tool::Cuda => CUDA.as_ref().err(),
            Tool::Nvrtc => NVRTC.as_ref().err(),
            Tool::Emulator => HOST_COMPILER.as_ref().err(),
            Tool::Mpi if cfg!(feature = "mpi") => None,
            Tool::Mpi => return Some("the feature `mpi` is off".into()),
        }
        .map(ToString::to_string)
    }
}

/// A back end under test.
pub struct Target {
    backend: Backend,
    /// The tuning of its kernels, for choosing sizes around their edges.
    pub tuning: Tuning,
    /// Whether it is a real GPU, on which large inputs are quick.
    pub is_gpu: bool,
}

impl Deref for Target {
    type Target = Backend;

    fn deref(&self) -> &Backend {
        &self.backend
    }
}

impl Target {
    /// A target whose kernels have shrunken tiles.
    pub fn shrunken(backend: Backend) -> Target {
        Target { backend, tuning: SHRUNKEN, is_gpu: false }
    }

    /// The elements of a computation that must succeed.
    #[track_caller]
    pub fn eval<T: Elt, D: Dim>(&self, xs: Acc<T, D>) -> Vec<T> {
        self.run(xs).and_then(|xs| xs.to_vec()).unwrap()
    }

    /// Checks the shape and the elements of a computation.
    #[track_caller]
    pub fn check<T: Elt + PartialEq + Debug, D: Dim>(
        &self,
        xs: Acc<T, D>,
        shape: &[usize],
        want: &[T],
    ) {
        let got = self.run(xs).unwrap();
        assert_eq!(got.shape().as_ref(), shape);
        assert_same(&got.to_vec().unwrap(), want);
    }

    /// Checks that a computation fails with a message that begins with `start` and names the line
    /// on which this call begins, so the faulty operation must stand on that line.
    #[track_caller]
    pub fn fails<T: Elt + Debug, D: Dim>(&self, xs: Acc<T, D>, kind: ErrorKind, start: &str) {
        let here = std::panic::Location::caller();
        let error = self.run(xs).unwrap_err();
        let wanted = format!("{start} at {}:{}", here.file(), here.line());
        assert!(error.kind() == kind && error.to_string().starts_with(&wanted), "{error:?}");
    }
}

/// As `assert_eq`, but shows only the first difference of long slices.
#[track_caller]
pub fn assert_same<T: PartialEq + Debug>(got: &[T], want: &[T]) {
    assert_eq!(got.len(), want.len(), "the lengths differ");
    if let Some(at) = got.iter().zip(want).position(|(a, b)| a != b) {
        panic!("element {at} of {} is {:?}, not {:?}", got.len(), got[at], want[at]);
    }
}

/// A compiler that checks that NVRTC accepts kernels, and then returns the host's build of the
/// kernel for the emulator to run.
#[derive(Debug)]
struct AlsoNvrtc(Arc<HostCompiler>, String);

impl Compiler for AlsoNvrtc {
    fn identity(&self) -> &str {
        &self.1
    }

    fn compile(&self, source: &str, entry: &str) -> Result<Vec<u8>> {
        // An eighth of the kernels are compiled for each of the two architectures. The suite's ten
        // thousand kernels are much alike, and all of them would take twice as long.
        let both = NVRTC.as_ref().map_err(Clone::clone)?;
        if let Some(nvrtc) = both.get(source.len() % 8) {
            assert!(nvrtc.compile(source, entry)?.starts_with(b"\x7fELF"));
        }
        let key = Key::new(&[self.0.identity(), source]);
        Ok(CACHE.get_or_compile(key, || self.0.compile(source, entry))?.to_vec())
    }
}

/// An emulated CUDA driver and its devices. The emulator records misuse and leaks, which
/// [`Machine::audit`] turns into test failures.
#[derive(Clone)]
pub struct Machine(pub Arc<Emulator>);

impl Machine {
    pub fn new(capacity: usize) -> Machine {
        Machine(Arc::new(Emulator::new(capacity)))
    }

    /// Opens a new context on this machine.
    pub fn gpu(&self) -> Result<Gpu> {
        self.gpu_with(HOST_COMPILER.clone()?)
    }

    pub fn gpu_with(&self, compiler: Arc<dyn Compiler>) -> Result<Gpu> {
        Gpu::new(self.0.clone(), compiler, CACHE.clone(), shrunken())
    }

    pub fn open(&self, options: Options) -> Result<Cuda> {
        let gpu = Gpu::new(self.0.clone(), HOST_COMPILER.clone()?, CACHE.clone(), options)?;
        Ok(accel::__rt::from_gpu(Arc::new(gpu)))
    }

    pub fn backend(&self) -> Result<Backend> {
        self.gpu().map(backend)
    }

    /// Runs `test`, and checks that it neither misused the driver nor leaked a resource.
    pub fn audit(&self, test: impl FnOnce(&Machine) + Send + 'static) {
        let machine = self.clone();
        // The thread-local tracing arena can hold arrays, so the test runs on a thread that ends
        // before leaks are counted.
        on_new_thread(move || test(&machine));
        assert_eq!(self.0.complaints(), [""; 0]);
    }
}

/// The options of an emulated GPU.
pub fn shrunken() -> Options {
    Options { tuning: SHRUNKEN, ..Options::default() }
}

/// Opens contexts that no other test shares: on an emulated machine, or else on the real GPU.
pub struct Rig(pub Option<Machine>);

impl Rig {
    pub fn open(&self) -> Cuda {
        self.open_with(None, Synchrony::Off).unwrap()
    }

    /// Opens a context in which even a small loop launches each of its kernels, or becomes a graph.
    pub fn open_without_fused_loops(&self, memory_limit: Option<u64>) -> Cuda {
        self.open_tuned(memory_limit, |tuning| tuning.chip.multiprocessors = 0)
    }

    /// Opens a context whose tuning `change` has altered.
    pub fn open_tuned(&self, memory_limit: Option<u64>, change: fn(&mut Tuning)) -> Cuda {
        let mut options = Options { memory_limit, has_own_context: true, ..shrunken() };
        if let Some(machine) = &self.0 {
            change(&mut options.tuning);
            return machine.open(options).unwrap();
        }
        let driver = NvidiaDriver::load().map_err(|unusable| unusable.error).unwrap();
        let card = driver.devices().unwrap().remove(0);
        let nvrtc = Nvrtc::find(None, card.architecture, card.newest_major(driver.major_version()))
            .unwrap();
        options.tuning = Tuning::for_card(&card);
        // compute-sanitizer needs `ACCEL_SYNC=launches`.
        options.synchrony = Settings::from_env().unwrap().synchrony;
        change(&mut options.tuning);
        let gpu = Gpu::new(Arc::new(driver), Arc::new(nvrtc), CACHE.clone(), options).unwrap();
        accel::__rt::from_gpu(Arc::new(gpu))
    }

    pub fn open_with(&self, memory_limit: Option<u64>, synchrony: Synchrony) -> Result<Cuda> {
        let Some(machine) = &self.0 else {
            let options = Cuda::builder().device(0).new_context(true);
            let options = options.synchronous_copies(synchrony == Synchrony::Copies);
            let options = options.synchronous_launches(synchrony == Synchrony::Launches);
            return options.memory_limit(memory_limit.unwrap_or(u64::MAX)).build();
        };
        machine.open(Options { has_own_context: true, memory_limit, synchrony, ..shrunken() })
    }

    /// Returns `size` on the emulator, and 1024 times `size` on a real GPU.
    pub fn scaled(&self, size: usize) -> usize {
        if self.0.is_some() { size } else { size << 10 }
    }
}

pub fn backend(gpu: Gpu) -> Backend {
    accel::__rt::from_gpu(Arc::new(gpu)).into()
}

fn on_new_thread(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(test).unwrap();
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// The registered tests. Each registering method prefixes a test's name with its target, such as
/// `cuda::`.
pub struct Suite {
    trials: Vec<Trial>,
    required: Vec<Tool>,
}

/// Registers functions under their own names: `tests!(suite.everywhere: first, second)`.
macro_rules! tests {
    ($suite:ident.$method:ident: $($test:ident),* $(,)?) => {$(
        let module = module_path!().trim_start_matches("suite::");
        $suite.$method(&format!("{module}::{}", stringify!($test)), $test);
    )*};
}
pub(crate) use tests;

impl Suite {
    pub fn new() -> Suite {
        let names = std::env::var("ACCEL_TEST_REQUIRE").unwrap_or_default();
        let find = |name: &str| {
            let tool = [Tool::Cpu, Tool::Cuda, Tool::Nvrtc, Tool::Emulator, Tool::Mpi]
                .into_iter()
                .find(|t| t.name() == name);
            tool.unwrap_or_else(|| panic!("ACCEL_TEST_REQUIRE names the unknown tool {name:?}"))
        };
        Suite { trials: Vec::new(), required: names.split_terminator(',').map(find).collect() }
    }

    fn add(&mut self, name: String, tools: &[Tool], test: impl FnOnce() + Send + 'static) {
        let absent: Vec<(Tool, String)> =
            tools.iter().filter_map(|&tool| Some((tool, tool.why_absent()?))).collect();
        let is_ignored = absent.iter().any(|(tool, _)| !self.required.contains(tool));
        let trial = Trial::test(name, move || match absent.first() {
            Some((tool, why)) => Err(Failed::from(format!("{} is absent: {why}", tool.name()))),
            None => {
                on_new_thread(test);
                Ok(())
            }
        });
        self.trials.push(trial.with_ignored_flag(is_ignored));
    }

    /// A test that needs no back end.
    pub fn plain(&mut self, name: &str, test: fn()) {
        self.add(format!("plain::{name}"), &[], test);
    }

    /// A test that needs NVRTC alone.
    pub fn with_nvrtc(&mut self, name: &str, test: fn()) {
        self.add(format!("nvrtc::{name}"), &[Tool::Nvrtc], test);
    }

    /// A test of the runtime, on the emulated driver.
    pub fn emulated(&mut self, name: &str, test: fn(&Machine)) {
        let audited = move || Machine::new(EMULATED_BYTES).audit(test);
        self.add(format!("emulator::{name}"), &[Tool::Emulator], audited);
    }

    /// A test of the runtime, on the emulated driver and on the real one.
    pub fn on_both_drivers(&mut self, name: &str, test: fn(&Rig)) {
        let on = move |machine: &Machine| test(&Rig(Some(machine.clone())));
        let audited = move || Machine::new(EMULATED_BYTES).audit(on);
        self.add(format!("emulator::{name}"), &[Tool::Emulator], audited);
        self.add(format!("cuda::{name}"), &[Tool::Cuda], move || test(&Rig(None)));
    }

    /// A test that only a real GPU can run.
    pub fn on_gpu(&mut self, name: &str, test: fn(&Target)) {
        self.split_on_gpu(name, SplitMode::Whole, test);
    }

    fn split_on_gpu(&mut self, name: &str, mode: SplitMode, test: fn(&Target)) {
        self.add(format!("cuda::{name}"), &[Tool::Cuda], move || {
            let backend =
                mode.gpus(|k| if k == 0 { CUDA.clone().unwrap() } else { Rig(None).open() });
            test(&Target { backend, tuning: Tuning::default(), is_gpu: true });
        });
    }

    /// A test that starts an MPI job. `device` is what its ranks compute on: `Tool::Cpu`,
    /// `Tool::Emulator` or `Tool::Cuda`.
    pub fn on_ranks(&mut self, name: &str, device: Tool, test: impl FnOnce() + Send + 'static) {
        self.add(format!("mpi::{}::{name}", device.name()), &[Tool::Mpi, device], test);
    }

    /// A test that needs the C compiler alone.
    pub fn with_cpu(&mut self, name: &str, test: fn()) {
        self.add(format!("cpu::{name}"), &[Tool::Cpu], test);
    }

    /// A test of the back ends that compile kernels: the CPU, the emulator with NVRTC's check or
    /// else without it, and the GPU.
    pub fn compiled(&mut self, name: &str, test: fn(&Target)) {
        self.with_split(name, SplitMode::from_env(), test);
    }

    /// As [`Suite::compiled`], but with kernels split as `mode` says.
    pub fn with_split(&mut self, name: &str, mode: SplitMode, test: fn(&Target)) {
        if mode != SplitMode::Devices {
            self.add(format!("cpu::{name}"), &[Tool::Cpu], move || {
                let cpu = cpu_with(3, SHRUNKEN_CPU).into();
                let is_whole = mode == SplitMode::Whole;
                test(&Target::shrunken(if is_whole {
                    cpu
                } else {
                    accel::__rt::with_splitting(cpu, IN_CHUNKS)
                }));
            });
        }
        let emulated = move |compiler: Arc<dyn Compiler>| {
            Machine::new(EMULATED_BYTES).audit(move |machine| {
                test(&Target::shrunken(mode.gpus(|k| {
                    let options = Options { ordinal: k % 2, has_own_context: k > 0, ..shrunken() };
                    let gpu = Gpu::new(machine.0.clone(), compiler.clone(), CACHE.clone(), options);
                    accel::__rt::from_gpu(Arc::new(gpu.unwrap()))
                })));
            });
        };
        let host = || HOST_COMPILER.clone().unwrap();
        // The test with NVRTC runs the same kernels on the emulator.
        if Tool::Nvrtc.why_absent().is_some() {
            self.add(format!("emulator::{name}"), &[Tool::Emulator], move || emulated(host()));
        }
        self.add(format!("nvrtc::{name}"), &[Tool::Nvrtc, Tool::Emulator], move || {
            let identity =
                format!("{} {}", host().identity(), NVRTC.as_ref().unwrap()[0].identity());
            emulated(Arc::new(AlsoNvrtc(host(), identity)));
        });
        self.split_on_gpu(name, mode, test);
    }

    /// A test of every back end.
    pub fn everywhere(&mut self, name: &str, test: fn(&Target)) {
        self.add(format!("interp::{name}"), &[], move || {
            test(&Target::shrunken(Interpreter.into()));
        });
        self.compiled(name, test);
    }

    pub fn run(self) -> ExitCode {
        libtest_mimic::run(&Arguments::from_args(), self.trials).exit_code()
    }
}
