//! What needs a process of its own: the environment, the disk cache, and exit.

use std::cell::RefCell;
use std::process::{Command, ExitCode};
use std::sync::{Arc, OnceLock};

use accel::*;
use accel_core::cache::Cache;
use accel_core::settings::Settings;
use accel_cuda::runtime::Gpu;
use accel_emulator::{Emulator, HostCompiler, SHRUNKEN};

use crate::harness::{Machine, Suite, Target, backend, tests};

const CHILD: &str = "ACCEL_TEST_CHILD";

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: without_a_gpu_run_still_answers, unreadable_variables_are_errors);
    tests!(suite.emulated: a_second_process_compiles_nothing_for_the_emulator);
    tests!(suite.on_gpu: a_second_process_compiles_nothing, without_nvrtc_run_warns_once_and_answers);
}

/// Does a test's work, if this process was started for that.
pub fn run_as_child() -> Option<ExitCode> {
    let outcome = match std::env::var(CHILD).ok()?.as_str() {
        "open" => Cuda::new(0).map(drop),
        "emulator" => emulated().and_then(answer),
        _ => Backend::from_env().and_then(answer),
    };
    outcome.unwrap_or_else(|error| println!("{error:?}"));
    Some(ExitCode::SUCCESS)
}

fn emulated() -> Result<Backend> {
    let settings = Settings::from_env()?;
    let (driver, compiler) = (Arc::new(Emulator::new(1 << 20)), Arc::new(HostCompiler::find()?));
    Gpu::new(driver, 0, compiler, Arc::new(Cache::new(&settings)), SHRUNKEN, settings.log)
        .map(backend)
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

/// The standard output and the standard error of a child, which must exit cleanly.
fn child(task: &str, variables: &[(&str, &str)]) -> (String, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(CHILD, task).env_remove("ACCEL_BACKEND").env_remove("ACCEL_LOG");
    let output =
        command.env_remove("ACCEL_CACHE_LIMIT").envs(variables.iter().copied()).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{err}");
    (out, err)
}

#[track_caller]
fn assert_mentions(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

fn without_a_gpu_run_still_answers() {
    let hidden = ("CUDA_VISIBLE_DEVICES", "-1");
    assert_eq!(child("run", &[hidden]), ("Interpreter 14\n".into(), String::new()));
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

fn without_nvrtc_run_warns_once_and_answers(_: &Target) {
    let nowhere = [("ACCEL_NVRTC", "/nowhere")];
    let cure = ["no usable NVRTC", "Tried:", "/nowhere", "pip install nvidia-cuda-nvrtc"];
    assert_mentions(&child("open", &nowhere).0, &cure);
    let (out, warning) = child("run", &nowhere);
    assert_eq!((&*out, warning.matches("accel: warning").count()), ("Interpreter 14\n", 1));
    assert_mentions(&warning, &cure);
}

fn unreadable_variables_are_errors() {
    for (name, value) in
        [("ACCEL_BACKEND", "cuda:x"), ("ACCEL_CACHE_LIMIT", "lots"), ("ACCEL_LOG", "all")]
    {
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
