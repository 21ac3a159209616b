//! Starts this test binary under `mpirun`. Each rank then runs a task of [`super::rank`].

use std::process::Command;

use crate::child_processes::CHILD;
use crate::harness::{Suite, Tool};

pub fn register(suite: &mut Suite) {
    let cpu =
        [(1, "iterations"), (2, "iterations"), (3, "iterations"), (3, "primitives"), (3, "random")];
    let mistakes =
        [(2, "manual_sharding"), (3, "failures"), (2, "own_mpi"), (2, "retry"), (2, "give_up")];
    let jobs = cpu.into_iter().chain(mistakes).map(|job| (Tool::Cpu, job));
    let others = [Tool::Emulator, Tool::Cuda].map(|device| (device, (2, "iterations")));
    for (device, (ranks, task)) in jobs.chain(others) {
        suite.on_ranks(&format!("split::{task}_on_{ranks}"), device, move || {
            job(ranks, &format!("{device:?} {task}"))
        });
    }
}

fn job(ranks: usize, task: &str) {
    let [folder, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let output = Command::new("mpirun")
        .args([
            "--oversubscribe",
            "--bind-to",
            "none",
            "--timeout",
            "3000",
            "-n",
            &ranks.to_string(),
        ])
        .arg(std::env::current_exe().unwrap())
        .current_dir(folder.path())
        .env(CHILD, format!("rank {task}"))
        // Jobs that start together would race to create the same folder there.
        .env("TMPDIR", scratch.path())
        // Containers run as root, and do not allow direct copies between processes.
        .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")])
        .envs([
            ("OMPI_MCA_btl_vader_single_copy_mechanism", "none"),
            ("OMPI_MCA_mpi_yield_when_idle", "1"),
        ])
        .output()
        .expect("mpirun starts");
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && out.matches("passed").count() == ranks, "{out}{errors}");
}
