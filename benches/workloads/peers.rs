//! Runs the peers, each in a process of its own. Their sources are built in, so the binary is all
//! that a machine needs beside nvcc and the Python packages.

use std::process::{Command, Stdio};

use crate::measure::Outcome;

const CUB: &str = include_str!("../peers/cub.cu");
const FRAMEWORKS: &str = include_str!("../peers/frameworks.py");

/// One peer's time for one workload.
pub struct Timing {
    pub peer: String,
    pub workload: String,
    pub milliseconds: f64,
}

/// The times of all peers for `workloads`, and what went wrong with those that gave none.
pub fn time(workloads: &[&str]) -> Outcome<(Vec<Timing>, Vec<String>)> {
    let folder = tempfile::tempdir()?;
    let [source, binary, script] =
        ["cub.cu", "cub", "frameworks.py"].map(|f| folder.path().join(f));
    std::fs::write(&source, CUB)?;
    std::fs::write(&script, FRAMEWORKS)?;

    let options = ["-O3", "-std=c++17", "-arch=native", "-o"];
    let cub = output(Command::new("nvcc").args(options).arg(&binary).arg(&source))
        .and_then(|_| output(Command::new(&binary).args(workloads)));
    let frameworks = ["torch", "jax", "cupy"]
        .map(|name| (name, output(Command::new("python3").arg(&script).arg(name).args(workloads))));

    let (mut timings, mut problems) = (Vec::new(), Vec::new());
    for (name, outcome) in [("cub", cub)].into_iter().chain(frameworks) {
        match outcome {
            Ok(text) => text.lines().for_each(|line| match parse(line) {
                Some(timing) => timings.push(timing),
                None => problems.push(line.to_string()),
            }),
            Err(error) => problems.push(format!("{name}: {error}")),
        }
    }
    Ok((timings, problems))
}

fn output(command: &mut Command) -> Outcome<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output =
        command.stderr(Stdio::inherit()).output().map_err(|e| format!("{program}: {e}"))?;
    if !output.status.success() {
        return Err(format!("{program} ended with {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Reads `peer workload milliseconds`.
fn parse(line: &str) -> Option<Timing> {
    let mut words = line.split_whitespace();
    let (peer, workload) = (words.next()?.to_string(), words.next()?.to_string());
    Some(Timing { peer, workload, milliseconds: words.next()?.parse().ok()? })
}
