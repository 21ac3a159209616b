//! Runs the peers, each in a process of its own. Their sources are built in, so the binary is all
//! that a machine needs beside nvcc and the Python packages.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::cases::{Selection, Suite};
use crate::measure::Outcome;

const SOURCES: [(&str, &str); 12] = [
    ("classics.py", include_str!("../peers/classics.py")),
    ("cub.cu", include_str!("../peers/cub.cu")),
    ("dense.py", include_str!("../peers/dense.py")),
    ("frameworks.py", include_str!("../peers/frameworks.py")),
    ("gradients.py", include_str!("../peers/gradients.py")),
    ("graphs.py", include_str!("../peers/graphs.py")),
    ("nested.py", include_str!("../peers/nested.py")),
    ("ordinary.py", include_str!("../peers/ordinary.py")),
    ("signals.py", include_str!("../peers/signals.py")),
    ("simulations.py", include_str!("../peers/simulations.py")),
    ("tables.py", include_str!("../peers/tables.py")),
    ("timing.py", include_str!("../peers/timing.py")),
];

/// The scripts that hold a suite's peers, each with the frameworks that it can use on a GPU.
fn scripts(suite: Suite) -> &'static [(&'static str, &'static [&'static str])] {
    match suite {
        Suite::Core => &[("frameworks.py", &["torch", "jax", "cupy"])],
        Suite::Classics => &[("classics.py", &["torch", "jax"]), ("signals.py", &["torch", "jax"])],
        Suite::Nested => &[("nested.py", &["torch", "jax"])],
        Suite::Gradients => &[("gradients.py", &["torch", "jax"])],
        Suite::Ordinary => &[
            ("dense.py", &["torch", "jax"]),
            ("simulations.py", &["torch", "jax", "cupy"]),
            ("graphs.py", &["torch", "jax", "cupy"]),
            ("tables.py", &["torch", "jax", "cupy"]),
        ],
    }
}

fn write_sources() -> Outcome<TempDir> {
    let folder = tempfile::tempdir()?;
    SOURCES.iter().try_for_each(|(name, text)| std::fs::write(folder.path().join(name), text))?;
    Ok(folder)
}

/// One peer's time for one workload.
pub struct Timing {
    pub peer: String,
    pub workload: String,
    pub milliseconds: f64,
}

/// The times of the peers, and what went wrong where they gave none.
#[derive(Default)]
pub struct Timings {
    timings: Vec<Timing>,
    pub problems: Vec<String>,
}

/// One suite's peers: their sources in a folder, and the compiler that is at work on CUB's, if CUB
/// is among them.
pub struct Peers {
    suite: Suite,
    folder: TempDir,
    compiler: Option<std::io::Result<Child>>,
}

impl Peers {
    /// Starts the compiler, which takes one core and leaves the GPU idle.
    pub fn start(suite: Suite) -> Outcome<Peers> {
        let folder = write_sources()?;
        let options = ["-O3", "-std=c++17", "-arch=native", "-o", "cub", "cub.cu"];
        let compiler = (suite == Suite::Core)
            .then(|| Command::new("nvcc").args(options).current_dir(folder.path()).spawn());
        Ok(Peers { suite, folder, compiler })
    }

    /// Waits for the compiler.
    pub fn compiled(&mut self) -> Outcome<()> {
        let Some(compiler) = &mut self.compiler else { return Ok(()) };
        finish("nvcc", compiler.as_mut().map_err(|error| format!("nvcc: {error}"))?)
    }

    /// Times `workloads` in one peer after another, and prints each time as it comes.
    pub fn time(mut self, workloads: &[&str]) -> Timings {
        let mut all = Timings::default();
        if self.compiler.is_some() {
            let mut cub = Command::new(self.folder.path().join("cub"));
            let outcome = self.compiled().and_then(|()| all.read(cub.args(workloads)));
            all.problems.extend(outcome.err().map(|error| format!("cub: {error}")));
        }
        for (script, frameworks) in scripts(self.suite) {
            for framework in *frameworks {
                all.read_script(&self.folder.path().join(script), framework, workloads);
            }
        }
        all
    }
}

/// Times some ordinary programs in JAX on the CPU, at the sizes of `Scale::CPU`.
pub fn time_jax_on_cpu(selection: &Selection) -> Outcome<Timings> {
    let (mut all, folder) = (Timings::default(), write_sources()?);
    for (script, _) in scripts(selection.suite) {
        all.read_script(&folder.path().join(script), "jax-cpu", &selection.names());
    }
    Ok(all)
}

fn finish(program: &str, child: &mut Child) -> Outcome<()> {
    let status = child.wait()?;
    if status.success() { Ok(()) } else { Err(format!("{program} ended with {status}").into()) }
}

impl Timings {
    /// The shortest time for a workload.
    pub fn best(&self, workload: &str) -> Option<&Timing> {
        let timings = self.timings.iter().filter(|timing| timing.workload == workload);
        timings.min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds))
    }

    fn read_script(&mut self, script: &Path, framework: &str, workloads: &[&str]) {
        let outcome = self.read(Command::new("python3").arg(script).arg(framework).args(workloads));
        self.problems.extend(outcome.err().map(|error| format!("{framework}: {error}")));
    }

    /// Runs a peer. What it printed counts even if it then dies.
    fn read(&mut self, command: &mut Command) -> Outcome<()> {
        let program = command.get_program().to_string_lossy().into_owned();
        let mut child = command
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| format!("{program}: {error}"))?;
        let lines = child.stdout.take().into_iter().flat_map(|out| BufReader::new(out).lines());
        for line in lines.map_while(Result::ok) {
            match parse(&line) {
                Some(timing) => {
                    println!("{line} ms");
                    self.timings.push(timing);
                }
                None if line.split_whitespace().nth(2) == Some("failed:") => {
                    println!("{line}");
                    self.problems.push(line);
                }
                // A framework may print remarks of its own.
                None => println!("{line}"),
            }
        }
        finish(&program, &mut child)
    }
}

/// Reads `peer workload milliseconds`.
fn parse(line: &str) -> Option<Timing> {
    let [peer, workload, time] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Timing { peer: peer.into(), workload: workload.into(), milliseconds: time.parse().ok()? })
}
