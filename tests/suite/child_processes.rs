//! Tests behaviour that needs a process of its own: environment variables, the disk cache, and
//! exit. Each test starts this binary again, with [`CHILD`] naming a task for [`run_as_child`].

use std::cell::RefCell;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::{Arc, OnceLock};

use accel::*;
use accel_cuda::nvrtc::Compiler;
use accel_cuda::runtime::{Gpu, Options};
use accel_emulator::{Emulator, HostCompiler};
use accel_runtime::cache::{Cache, Key};
use accel_runtime::settings::Settings;

use crate::harness::{Machine, NVRTC, Suite, Target, tests};

pub const CHILD: &str = "ACCEL_TEST_CHILD";
/// What the emulator's compiler adds to its identity.
const IDENTITY: &str = "ACCEL_TEST_IDENTITY";
/// Set when the child may write only small files.
const PADDED: &str = "ACCEL_TEST_PADDED";

/// Registers each test for the emulator and for the GPU. A test's argument is the task that its
/// child processes run.
macro_rules! on_both {
    ($suite:ident: $($test:ident),* $(,)?) => {$(
        let name = concat!("child_processes::", stringify!($test));
        $suite.emulated(name, |_| $test("emulator"));
        $suite.on_gpu(name, |_| $test("run"));
    )*};
}

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: without_a_c_compiler_run_warns_once_and_answers, unreadable_variables_are_errors);
    tests!(suite.with_cpu: without_a_gpu_run_still_answers, the_cpu_compiles_once_for_each_compiler);
    tests!(suite.with_cpu: the_cpu_runs_fused_kernels_in_overlapped_tiles, the_cpu_runs_a_scalar_state_in_one_launch);
    #[cfg(unix)]
    tests!(suite.with_cpu: a_compiler_that_cannot_link_is_skipped, the_cache_stands_in_for_tmpdir);
    #[cfg(unix)]
    tests!(suite.with_cpu: the_cache_is_private, cache_entries_that_others_can_write_are_ignored);
    #[cfg(target_os = "linux")]
    tests!(suite.plain: a_huge_program_is_refused_in_little_memory);
    #[cfg(all(unix, feature = "npy"))]
    tests!(suite.plain: arrays_are_appended_to_standard_output);
    tests!(suite.emulated: a_second_process_compiles_nothing_for_the_emulator);
    tests!(suite.on_gpu: a_second_process_compiles_nothing, without_nvrtc_run_warns_once_and_answers);
    tests!(suite.emulated: another_compiler_misses_the_cache);
    tests!(suite.with_nvrtc: version_architecture_and_options_are_in_the_key);
    on_both!(suite: damaged_entries_are_replaced, racing_processes_survive_clearing);
    on_both!(suite: a_file_in_the_folders_place_warns_once, arrays_held_at_exit_are_silent);
    #[cfg(target_os = "linux")]
    on_both!(suite: no_home_folder_warns_once, a_read_only_cache_still_hits, a_full_disk_warns_once);
    #[cfg(target_os = "linux")]
    on_both!(suite: many_calls_leave_memory_flat);
}

/// Runs the task that [`CHILD`] names, or returns `None` if this process is not a test's child.
pub fn run_as_child() -> Option<ExitCode> {
    let outcome = match std::env::var(CHILD).ok()?.as_str() {
        "open" => Cuda::new(0).map(drop),
        "doctor" => return Some(crate::doctor::print()),
        "libraries" => crate::doctor::use_libraries(),
        #[cfg(feature = "mpi")]
        task if let Some(task) = task.strip_prefix("rank ") => {
            return Some(crate::split::rank::run(task));
        }
        "fused" => fused_kernels(),
        "recurrence" => {
            let halve = |mean: Acc<i64, Dim0>, x: Acc<i64, Dim0>| ((&mean + x) / 2, mean);
            let (last, means) = (iota(1000) * 2).compute().ascan(halve, unit(0i64));
            run(last + means.sum()).and_then(|total| total.item()).map(|total| println!("{total}"))
        }
        "dbg" => Backend::from_env().and_then(|on| crate::assertions::print_values(&on)),
        "emulator dbg" => emulated().and_then(|gpu| crate::assertions::print_values(&gpu.into())),
        "callers" => crate::assertions::print_callers(),
        "root" => run(unit(-1.0f32).sqrt()).map(drop),
        "huge" => huge_programs(),
        #[cfg(feature = "npy")]
        "save" => {
            print!("no newline");
            [1, 2].into_iter().try_for_each(|k| Scalar::new(k).save_npy("/dev/stdout"))
        }
        "emulator" => emulated().and_then(|gpu| answer(gpu.into())),
        "emulator growth" => emulated().and_then(|gpu| memory_growth(&gpu, 2000)),
        "run growth" => Cuda::new(0).and_then(|gpu| memory_growth(&gpu, 1_000_000)),
        _ => Backend::from_env().and_then(answer),
    };
    outcome.unwrap_or_else(|error| println!("{error:?}"));
    Some(ExitCode::SUCCESS)
}

/// The host's compiler, under the identity that the test chose.
#[derive(Debug)]
struct RenamedCompiler {
    compiler: HostCompiler,
    identity: String,
    /// The emulator loads each kernel image from a file, so a file-size limit that stops the cache
    /// would stop the emulator too. Under such a limit the disk cache is used here instead, and its
    /// images are padded until they exceed the limit.
    padded: Option<Cache>,
}

impl Compiler for RenamedCompiler {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn compile(&self, source: &str, entry: &str) -> Result<Vec<u8>> {
        const PADDING: usize = 4 << 20;
        let compile = || self.compiler.compile(source, entry);
        let Some(cache) = &self.padded else { return compile() };
        let pad = || Ok([vec![0; PADDING], compile()?].concat());
        Ok(cache.get_or_compile(Key::new(&[source]), pad)?[PADDING..].to_vec())
    }
}

fn emulated() -> Result<Cuda> {
    let (settings, compiler) = (Settings::from_env()?, HostCompiler::find()?);
    let identity = compiler.identity().to_string() + &std::env::var(IDENTITY).unwrap_or_default();
    let (cache, padded) = match std::env::var_os(PADDED) {
        Some(_) => (Cache::new(&Settings::default()), Some(Cache::new(&settings))),
        None => (Cache::new(&settings), None),
    };
    let driver = Arc::new(Emulator::new(1 << 20));
    let compiler = Arc::new(RenamedCompiler { compiler, identity, padded });
    let options = Options { log: settings.log, ..crate::harness::shrunken() };
    Gpu::new(driver, compiler, Arc::new(cache), options).map(|gpu| __rt::from_gpu(Arc::new(gpu)))
}

/// Runs two kernels, and keeps their results until the process exits.
fn answer(backend: Backend) -> Result<()> {
    static KEPT: OnceLock<Vector<i64>> = OnceLock::new();
    thread_local!(static ALSO_KEPT: RefCell<Option<Scalar<i64>>> = const { RefCell::new(None) });
    let squares = backend.run(iota(4).map(|i| i * i))?;
    let total = backend.run(sum(KEPT.get_or_init(|| squares)))?;
    println!("{backend:?} {}", total.item()?);
    ALSO_KEPT.set(Some(total));
    Ok(())
}

/// Runs a chain of stencils, and then a fold of rows that is broadcast back.
fn fused_kernels() -> Result<()> {
    let m = use_(Vector::from(vec![1.0f32; 1 << 18]).reshape([1024, 256])?);
    let blur = |m: &Acc<f32, Dim2>| {
        let taps = [[-1, 0], [1, 0], [0, -1], [0, 1], [0, 0]];
        m.stencil(|w| taps.iter().map(|&tap| w.at(tap)).sum::<Exp<f32>>(), Boundary::Clamp)
    };
    let cpu = Cpu::builder().threads(2).build()?;
    let (blurred, fractions) =
        (cpu.run(blur(&blur(&m)))?, cpu.run(&m / m.sum().replicate(1, 256))?);
    println!("{} {}", blurred.as_slice()?[0], fractions.as_slice()?[0]);
    Ok(())
}

/// Prints the kinds of error for a program with too many array operations, and for one with too
/// many scalar operations.
fn huge_programs() -> Result<()> {
    let arrays = (0..2_100_000).fold(iota(2), |xs, _| xs + 1);
    let scalars = iota(2).map(|x| (0..5_000_000).fold(x, |x, _| x * x));
    println!("{:?}", [arrays, scalars].map(|xs| Interpreter.run(xs).unwrap_err().kind()));
    Ok(())
}

#[cfg(target_os = "linux")]
fn a_huge_program_is_refused_in_little_memory() {
    let limited = ["sh", "-c", r#"ulimit -v 3000000; exec "$0""#];
    assert_eq!(child_through(&limited, "huge", &[]).0, "[Limit, Limit]\n");
}

#[cfg(all(unix, feature = "npy"))]
fn arrays_are_appended_to_standard_output() {
    let folder = tempfile::tempdir().unwrap();
    let (log, mut want) = (folder.path().join("log"), b"before\nno newline".to_vec());
    [1, 2].into_iter().for_each(|k| Scalar::new(k).write_npy(&mut want).unwrap());
    want.extend(b"after\n");
    let appending = r#"echo before >"$LOG"; "$0" >>"$LOG"; echo after >>"$LOG""#;
    for script in [
        appending,
        r#"{ echo before; "$0"; echo after; } >"$LOG""#,
        r#"{ echo before; "$0"; echo after; } | cat >"$LOG""#,
    ] {
        child_through(&["sh", "-c", script], "save", &[("LOG", log.to_str().unwrap())]);
        assert_eq!(fs::read(&log).unwrap(), want);
    }
}

/// Runs a child on the CPU with no umask, and counts its compilations and its warnings.
#[cfg(unix)]
fn run_without_umask(folder: &Path) -> [usize; 2] {
    let cache = ("ACCEL_CACHE_DIR", folder.to_str().unwrap());
    let variables = [cache, ("ACCEL_LOG", "compile"), ("ACCEL_BACKEND", "cpu")];
    let (out, log) = child_through(&["sh", "-c", r#"umask 000; exec "$0""#], "run", &variables);
    assert_eq!(out, "Cpu 14\n", "{log}");
    ["accel: compile ", "accel: warning"].map(|start| log.matches(start).count())
}

#[cfg(unix)]
fn the_cache_is_private() {
    use std::os::unix::fs::MetadataExt;

    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("cache/accel");
    assert_eq!([run_without_umask(&folder), run_without_umask(&folder)], [[2, 0], [0, 0]]);
    let mode = |path: &Path| fs::metadata(path).unwrap().mode() & 0o777;
    assert_eq!([mode(&folder), mode(&root.path().join("cache"))], [0o700; 2]);
    assert!(entries(&folder).iter().all(|entry| mode(entry) & 0o022 == 0));
}

#[cfg(unix)]
fn cache_entries_that_others_can_write_are_ignored() {
    use std::os::unix::fs::{PermissionsExt, chown};

    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("cache");
    let set_mode = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode));
    assert_eq!(run_without_umask(&folder), [2, 0]);
    entries(&folder).iter().for_each(|entry| set_mode(entry, 0o666).unwrap());
    assert_eq!([run_without_umask(&folder), run_without_umask(&folder)], [[2, 1], [0, 0]]);
    for (mode, counts) in [(0o770, [2, 1]), (0o1777, [2, 1]), (0o755, [0, 0])] {
        set_mode(&folder, mode).unwrap();
        assert_eq!(run_without_umask(&folder), counts, "with mode {mode:o}");
    }
    // Only root can give a file away.
    if entries(&folder).iter().all(|entry| chown(entry, Some(12345), None).is_ok()) {
        assert_eq!(run_without_umask(&folder), [2, 1]);
    }
}

/// Prints how much the device's memory, in bytes, and the host's, in pages, grow over many calls.
fn memory_growth(gpu: &Cuda, calls: usize) -> Result<()> {
    let small = gpu.run1(|xs: Acc<f32, Dim1>| (&xs * 2.0, xs.sum()))?;
    let xs = Vector::from(vec![1.0; 64]);
    let after = |calls: usize| -> Result<[i64; 2]> {
        (0..calls).try_for_each(|_| small.call(&xs).map(drop))?;
        gpu.synchronize()?;
        let pages = fs::read_to_string("/proc/self/statm").unwrap();
        Ok([gpu.counters().bytes_in_use as i64, pages.split(' ').nth(1).unwrap().parse().unwrap()])
    };
    let (early, late) = (after(calls / 10)?, after(calls)?);
    println!("{} {}", late[0] - early[0], late[1] - early[1]);
    Ok(())
}

#[cfg(target_os = "linux")]
fn many_calls_leave_memory_flat(task: &str) {
    let (out, _) = child(&format!("{task} growth"), &[]);
    let pages = out.trim().strip_prefix("0 ").and_then(|pages| pages.parse::<i64>().ok());
    assert!(pages.is_some_and(|pages| pages < 1024), "{out}");
}

/// The standard output and the standard error of a child, which must exit cleanly.
pub fn child(task: &str, variables: &[(&str, &str)]) -> (String, String) {
    child_through(&[], task, variables)
}

/// As [`child`], but started by the command `launcher`, if that is not empty.
fn child_through(launcher: &[&str], task: &str, variables: &[(&str, &str)]) -> (String, String) {
    let mut words = launcher.iter().map(PathBuf::from).chain([std::env::current_exe().unwrap()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command.env(CHILD, task).env_remove("ACCEL_BACKEND").env_remove("ACCEL_LOG");
    let output =
        command.env_remove("ACCEL_CACHE_LIMIT").envs(variables.iter().copied()).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{err}");
    (out, err)
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

fn without_a_gpu_run_still_answers() {
    let hidden = ("CUDA_VISIBLE_DEVICES", "-1");
    assert_eq!(child("run", &[hidden]), ("Cpu 14\n".into(), String::new()));
    let (error, _) = child("open", &[hidden, ("ACCEL_NVRTC", "/nowhere")]);
    assert_mentions(
        &error,
        &["Unavailable: no usable CUDA driver. Tried:", "no usable NVRTC", "/nowhere"],
    );
    assert_eq!(error.matches("To mend this").count(), 2, "{error}");
    // A back end that is asked for by name never falls back.
    assert_mentions(
        &child("run", &[hidden, ("ACCEL_BACKEND", "cuda")]).0,
        &["no usable CUDA driver"],
    );
}

fn without_a_c_compiler_run_warns_once_and_answers() {
    let bare = [("CUDA_VISIBLE_DEVICES", "-1"), ("PATH", "/nowhere"), ("CC", ""), ("ACCEL_CC", "")];
    let (out, warning) = child("run", &bare);
    assert_eq!((&*out, warning.matches("accel: warning").count()), ("Interpreter 14\n", 1));
    let cure = ["no usable C compiler: cc was not found; gcc", "install GCC or Clang"];
    assert_mentions(&warning, &cure);
    assert_mentions(&child("run", &[&bare[..], &[("ACCEL_BACKEND", "cpu")]].concat()).0, &cure);
}

fn the_cpu_runs_fused_kernels_in_overlapped_tiles() {
    let (out, log) = child("fused", &[("ACCEL_LOG", "launch")]);
    assert_eq!(out, "25 0.00390625\n");
    assert_eq!(log, "accel: launch pass 1 in 32 overlapped tiles of 32 rows\n".repeat(2));
}

fn the_cpu_runs_a_scalar_state_in_one_launch() {
    let (out, log) = child("recurrence", &[("ACCEL_LOG", "launch")]);
    let means = (0..1000).scan(0, |mean, x| {
        *mean = (*mean + 2 * x) / 2;
        Some(*mean)
    });
    assert_eq!(out, format!("{}\n", means.sum::<i64>()));
    assert!(log.contains("iterations 0..1000 in 1 tiles") && log.lines().count() < 9, "{log}");
}

fn the_cpu_compiles_once_for_each_compiler() {
    let folder = tempfile::tempdir().unwrap();
    let compilations = |more: &[(&str, &str)]| {
        let usual = [
            ("ACCEL_CACHE_DIR", folder.path().to_str().unwrap()),
            ("ACCEL_LOG", "compile"),
            ("ACCEL_BACKEND", "cpu"),
        ];
        let (out, log) = child("run", &[&usual, more].concat());
        assert_eq!(out, "Cpu 14\n", "{log}");
        log.matches("accel: compile ").count()
    };
    assert_eq!([compilations(&[]), compilations(&[])], [2, 0]);
    // The same compiler, on a processor with one more feature.
    #[cfg(unix)]
    {
        let other = folder.path().join("other-cc");
        write_script(&other, r#"exec cc -D__ONE_MORE_FEATURE__ "$@""#);
        let chosen = [("ACCEL_CC", other.to_str().unwrap())];
        assert_eq!([compilations(&chosen), compilations(&chosen)], [2, 0]);
    }
}

#[cfg(unix)]
fn a_compiler_that_cannot_link_is_skipped() {
    let folder = tempfile::tempdir().unwrap();
    let broken = folder.path().join("broken-cc");
    write_script(&broken, r#"case "$*" in *-shared*) exit 1;; esac; exec cc "$@""#);
    let cpu = [("ACCEL_BACKEND", "cpu"), ("ACCEL_CACHE_LIMIT", "0"), ("ACCEL_CC", "")];
    let with = |name| child("run", &[&cpu[..], &[(name, broken.to_str().unwrap())]].concat()).0;
    assert_eq!(with("CC"), "Cpu 14\n");
    assert_mentions(&with("ACCEL_CC"), &["no usable C compiler", "broken-cc"]);
}

#[cfg(unix)]
fn the_cache_stands_in_for_tmpdir() {
    let folder = tempfile::tempdir().unwrap();
    let [absent, cache] = ["absent", "cache"].map(|name| folder.path().join(name));
    let usual = [("ACCEL_BACKEND", "cpu"), ("TMPDIR", absent.to_str().unwrap())];
    let with = |cache| child("run", &[&usual[..], &[("ACCEL_CACHE_DIR", cache)]].concat()).0;
    assert_eq!(with(cache.to_str().unwrap()), "Cpu 14\n");
    assert_mentions(&with("/dev/null/cache"), &["Io: cannot make a folder in", "set TMPDIR"]);
}

/// Writes an executable script. A shell does the writing, because a child that another test forks
/// could inherit this process's open descriptor, and the script could then not be executed.
#[cfg(unix)]
fn write_script(path: &Path, body: &str) {
    let writer = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
    assert!(
        Command::new("sh").args(["-c", writer]).arg(path).arg(body).status().unwrap().success()
    );
}

fn without_nvrtc_run_warns_once_and_answers(_: &Target) {
    let nowhere = [("ACCEL_NVRTC", "/nowhere")];
    let cure = ["no usable NVRTC", "Tried:", "/nowhere", "pip install nvidia-cuda-nvrtc"];
    assert_mentions(&child("open", &nowhere).0, &cure);
    let (out, warning) = child("run", &nowhere);
    assert_eq!((&*out, warning.matches("accel: warning").count()), ("Cpu 14\n", 1));
    assert_mentions(&warning, &cure);
}

fn unreadable_variables_are_errors() {
    for (name, value) in [
        ("ACCEL_BACKEND", "cuda:x"),
        ("ACCEL_CACHE_LIMIT", "lots"),
        ("ACCEL_LOG", "all"),
        ("ACCEL_LIBRARIES", "no"),
    ] {
        assert_mentions(
            &child("run", &[(name, value)]).0,
            &[&format!("Unavailable: {name} is {value:?}")],
        );
    }
    assert_eq!(child("run", &[("ACCEL_BACKEND", "interp")]).0, "Interpreter 14\n");
}

fn compiles_once(task: &str) {
    let folder = tempfile::tempdir().unwrap();
    let variables =
        [("ACCEL_CACHE_DIR", folder.path().to_str().unwrap()), ("ACCEL_LOG", "compile")];
    let (out, log) = child(task, &variables);
    assert!(out.starts_with("Cuda(") && out.ends_with(" 14\n"), "{out}");
    assert_eq!(log.matches("accel: compile ").count(), 2, "{log}");
    assert_eq!(child(task, &variables), (out, String::new()));
}

fn a_second_process_compiles_nothing(_: &Target) {
    compiles_once("run");
}

fn a_second_process_compiles_nothing_for_the_emulator(_: &Machine) {
    compiles_once("emulator");
}

/// Runs a child with its cache in `folder`, checks its answer, and counts its compilations and its
/// warnings.
fn cached(launcher: &[&str], task: &str, folder: &Path, more: &[(&str, &str)]) -> [usize; 2] {
    let variables = [("ACCEL_CACHE_DIR", folder.to_str().unwrap()), ("ACCEL_LOG", "compile")];
    let (out, log) = child_through(launcher, task, &[&variables, more].concat());
    assert!(out.starts_with("Cuda(") && out.ends_with(" 14\n"), "{out}{log}");
    ["accel: compile ", "accel: warning"].map(|start| log.matches(start).count())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "kernel")).collect()
}

fn cache_in(folder: &Path) -> Cache {
    let cache_dir = Some(folder.into());
    Cache::new(&Settings { cache_dir, cache_limit: 1 << 30, ..Settings::default() })
}

fn damaged_entries_are_replaced(task: &str) {
    let folder = tempfile::tempdir().unwrap();
    let start = || cached(&[], task, folder.path(), &[]);
    assert_eq!(start(), [2, 0]);
    let entry = &entries(folder.path())[0];
    let whole = fs::read(entry).unwrap();
    let (mut flipped, middle) = (whole.clone(), whole.len() / 2);
    flipped[middle] ^= 1;
    for damaged in [&[], &whole[..middle], &flipped[..]] {
        fs::write(entry, damaged).unwrap();
        assert_eq!([start(), start()], [[1, 0], [0, 0]]);
    }
}

fn racing_processes_survive_clearing(task: &str) {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("cache");
    let cache = cache_in(&folder);
    std::thread::scope(|scope| {
        let racers: [_; 16] =
            std::array::from_fn(|_| scope.spawn(|| cached(&[], task, &folder, &[])));
        for iteration in (0..).take_while(|_| !racers.iter().all(|racer| racer.is_finished())) {
            cache.clear().unwrap();
            // Users also clear a cache by removing its folder, which fails if a racer refills it.
            if iteration % 8 == 7 {
                let _ = fs::remove_dir_all(&folder);
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        racers.into_iter().for_each(|racer| assert!(racer.join().unwrap()[1] <= 1));
    });
    cache.clear().unwrap();
    assert_eq!([(); 2].map(|()| cached(&[], task, &folder, &[])), [[2, 0], [0, 0]]);
    assert_eq!(cache.statistics().disk_entries, 2);
}

fn a_file_in_the_folders_place_warns_once(task: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(cached(&[], task, file.path(), &[]), [2, 1]);
}

#[cfg(target_os = "linux")]
fn no_home_folder_warns_once(task: &str) {
    // Without `HOME` the user's real home is looked up, so name a folder that not even root can
    // create.
    let file = tempfile::NamedTempFile::new().unwrap();
    let home = file.path().join("home");
    let variables = [("HOME", home.to_str().unwrap()), ("XDG_CACHE_HOME", "")];
    assert_eq!(cached(&[], task, Path::new(""), &variables), [2, 1]);
}

#[cfg(target_os = "linux")]
fn a_read_only_cache_still_hits(task: &str) {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let set_mode = |mode| fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
    assert_eq!(cached(&[], task, folder, &[]), [2, 0]);
    fs::remove_file(&entries(folder)[0]).unwrap();
    set_mode(0o555);
    // Root ignores the mode, so its child gives up that privilege.
    let unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"];
    let is_root = fs::write(folder.join("probe"), "").is_ok();
    let launcher = if is_root { &unprivileged[..] } else { &[] };
    let mut probe = Command::new("env");
    probe.args(launcher).args(["sh", "-c", r#"! touch "$0""#]).arg(folder.join("second"));
    let is_read_only = probe.output().unwrap().status.success();
    let counts = is_read_only.then(|| cached(launcher, task, folder, &[]));
    set_mode(0o755);
    let counts = counts.expect("as root, this test needs setpriv to make a folder read-only");
    assert_eq!((counts, entries(folder).len()), ([1, 1], 1));
}

#[cfg(target_os = "linux")]
fn a_full_disk_warns_once(task: &str) {
    let folder = tempfile::tempdir().unwrap();
    // With the signal ignored, a write beyond the limit is cut short and fails, as on a full disk.
    let blocks = if task == "emulator" { 2048 } else { 1 };
    let script = format!(r#"trap '' XFSZ; ulimit -f {blocks}; exec "$0""#);
    assert_eq!(cached(&["sh", "-c", &script], task, folder.path(), &[(PADDED, "1")]), [2, 1]);
    assert!(entries(folder.path()).is_empty(), "a part of an entry was left");
}

fn another_compiler_misses_the_cache(_: &Machine) {
    let folder = tempfile::tempdir().unwrap();
    let first = "12.8 sm_90";
    let compilations = [first, "13.0 sm_90", "12.8 sm_80", "12.8 sm_90 --fmad=true", first]
        .map(|identity| cached(&[], "emulator", folder.path(), &[(IDENTITY, identity)])[0]);
    assert_eq!(compilations, [2, 2, 2, 2, 0]);
}

/// Checks only the compiler's identity. [`another_compiler_misses_the_cache`] shows that the
/// identity is part of the key.
fn version_architecture_and_options_are_in_the_key() {
    for (nvrtc, architecture) in NVRTC.as_ref().unwrap().iter().zip(["sm_75", "sm_90"]) {
        assert_mentions(nvrtc.identity(), &[architecture, "--fmad=", "--std="]);
        let version = nvrtc.identity().split(' ').nth(1).unwrap();
        assert!(version.contains('.') && version.parse::<f32>().unwrap() >= 12.0, "{version}");
    }
}

/// [`answer`] leaves one array in a static and one in a thread-local, and [`child`] checks the
/// status.
fn arrays_held_at_exit_are_silent(task: &str) {
    let (out, err) = child(task, &[("ACCEL_CACHE_LIMIT", "0")]);
    assert!(out.starts_with("Cuda(") && out.ends_with(" 14\n") && err.is_empty(), "{out}{err}");
}
