//! Runs the peers, each in a process of its own. Their sources are built in, so the binary is all
//! that a machine needs beside nvcc and the Python packages.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::measure::Outcome;

const CUB: &str = include_str!("../peers/cub.cu");
const FRAMEWORKS: &str = include_str!("../peers/frameworks.py");

/// One peer's time for one workload.
pub struct Timing {
    pub peer: String,
    pub workload: String,
    pub milliseconds: f64,
}

/// The times of the peers, and what went wrong where they gave none.
#[derive(Default)]
pub struct Timings {
    pub timings: Vec<Timing>,
    pub problems: Vec<String>,
}

/// The peers' sources in a folder, and the compiler that is at work on CUB's.
pub struct Peers {
    folder: TempDir,
    compiler: std::io::Result<Child>,
}

impl Peers {
    /// Starts the compiler, which takes one core and leaves the GPU idle.
    pub fn start() -> Outcome<Peers> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("cub.cu"), CUB)?;
        std::fs::write(folder.path().join("frameworks.py"), FRAMEWORKS)?;
        let options = ["-O3", "-std=c++17", "-arch=native", "-o", "cub", "cub.cu"];
        let compiler = Command::new("nvcc").args(options).current_dir(folder.path()).spawn();
        Ok(Peers { folder, compiler })
    }

    /// Waits for the compiler.
    pub fn compiled(&mut self) -> Outcome<()> {
        finish("nvcc", self.compiler.as_mut().map_err(|error| format!("nvcc: {error}"))?)
    }

    /// Times `workloads` in one peer after another, and prints each time as it comes.
    pub fn time(mut self, workloads: &[&str]) -> Timings {
        let (mut all, folder) = (Timings::default(), self.folder.path().to_owned());
        let mut outcomes = vec![(
            "cub",
            self.compiled()
                .and_then(|()| all.read(Command::new(folder.join("cub")).args(workloads))),
        )];
        for name in ["torch", "jax", "cupy"] {
            let mut python = Command::new("python3");
            python.arg(folder.join("frameworks.py")).arg(name).args(workloads);
            outcomes.push((name, all.read(&mut python)));
        }
        for (name, outcome) in outcomes {
            all.problems.extend(outcome.err().map(|error| format!("{name}: {error}")));
        }
        all
    }
}

fn finish(program: &str, child: &mut Child) -> Outcome<()> {
    let status = child.wait()?;
    if status.success() { Ok(()) } else { Err(format!("{program} ended with {status}").into()) }
}

impl Timings {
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
