//! Tests what `doctor` and the warnings report on a machine that lacks a driver, compiler or
//! library. Each test runs a child process whose environment hides those tools.

use std::process::ExitCode;

use accel::*;

use crate::child_processes::{assert_mentions, child};
use crate::harness::{Suite, Target, tests};

pub fn register(suite: &mut Suite) {
    tests!(suite.plain: each_missing_tool_has_a_cure, a_bad_variable_is_named_and_the_rest_examined);
    tests!(suite.with_nvrtc: installed_tools_are_reported_fine);
    tests!(suite.on_gpu: a_complete_machine_is_reported_fine, a_missing_library_warns_once);
}

/// Runs in a child process. Prints the diagnosis, and then the subjects that are not fine.
pub fn print() -> ExitCode {
    let diagnosis = doctor();
    let faults = diagnosis.findings.iter().filter(|finding| !finding.is_fine);
    let faults = Vec::from_iter(faults.map(|finding| (&finding.subject, finding.cure.is_some())));
    println!("{diagnosis}{faults:?}");
    ExitCode::SUCCESS
}

/// Runs in a child process. Calls `matmul` twice, so that a repeated warning would show.
pub fn use_libraries() -> Result<()> {
    let ones = fill([32, 32], 1.0f32);
    println!("{}", run(ones.matmul(&ones).matmul(&ones).sum_all())?.item()?);
    Ok(())
}

const HIDDEN: (&str, &str) = ("CUDA_VISIBLE_DEVICES", "-1");

fn each_missing_tool_has_a_cure() {
    let folder = tempfile::tempdir().unwrap();
    let (empty, file) = (folder.path().to_str().unwrap(), folder.path().join("file"));
    std::fs::write(&file, "").unwrap();
    let places = [
        ("ACCEL_NVRTC", empty),
        ("ACCEL_LIBRARIES", empty),
        ("ACCEL_CC", empty),
        ("ACCEL_CACHE_DIR", file.to_str().unwrap()),
    ];
    let (text, warnings) = child("doctor", &[&places[..], &[HIDDEN]].concat());
    assert_mentions(
        &text,
        &[
            r#"[("Driver", true), ("NVRTC", true), ("cuBLAS", true), ("cuFFT", true), ("CPU", true), ("Cache", true)]"#,
            "pip install nvidia-cuda-nvrtc",
            "pip install nvidia-cublas",
            "pip install nvidia-cufft",
            "install GCC or Clang",
            "ok Back end   Interpreter, since there is neither",
        ],
    );
    assert_eq!(warnings.matches("accel: warning").count(), 1, "{warnings}");
}

fn a_bad_variable_is_named_and_the_rest_examined() {
    let bad = [("ACCEL_BACKEND", "gpu"), ("ACCEL_LOG", "all")];
    let (text, _) = child("doctor", &[HIDDEN, bad[0], bad[1], ("ACCEL_NVRTC", "/nowhere")]);
    assert_mentions(&text, &["ACCEL_LOG is \"all\"", "/nowhere"]);
    assert_mentions(
        &text,
        &["!! Variables  ACCEL_BACKEND is \"gpu\"", " NVRTC ", "!! Back end   `run` fails"],
    );
}

fn installed_tools_are_reported_fine() {
    let folder = tempfile::tempdir().unwrap();
    let cache = ("ACCEL_CACHE_DIR", folder.path().to_str().unwrap());
    let (text, _) =
        child("doctor", &[HIDDEN, cache, ("ACCEL_LIBRARIES", "off"), ("ACCEL_BACKEND", "interp")]);
    let words = [
        "ok NVRTC      1",
        "ok cuFFT      turned off",
        "ok CPU        ",
        "holds 0 kernels",
        "since ACCEL_BACKEND names it",
    ];
    assert_mentions(
        &text,
        &[&words[..], &[r#"[("Driver", true)]"#, "ACCEL_LIBRARIES=off"]].concat(),
    );
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

fn a_complete_machine_is_reported_fine(_: &Target) {
    let (text, _) = child("doctor", &[]);
    assert_mentions(
        &text,
        &["ok GPU 0 ", "ok cuBLAS     from ", "since it is the GPU that computes most\n[]"],
    );
    let (text, _) = child("doctor", &[("ACCEL_NVRTC", "/nowhere")]);
    assert_mentions(&text, &["Cpu, since the GPU cannot be used\n[(\"NVRTC\", true)]"]);
}

fn a_missing_library_warns_once(_: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let (out, warning) =
        child("libraries", &[("ACCEL_LIBRARIES", folder.path().to_str().unwrap())]);
    assert_eq!((&*out, warning.matches("matmul will be slow").count()), ("1048576\n", 1));
    assert_eq!(child("libraries", &[("ACCEL_LIBRARIES", "off")]), (out, String::new()));
}
