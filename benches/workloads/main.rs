//! Times accel beside CUB, PyTorch, JAX and CuPy on one GPU, and prints the table of ratios.
//!
//! Usage: `cargo bench -- [--no-peers] [WORKLOAD...]`. It fails if a result is wrong, a peer cannot
//! run, or a ratio is under its floor. `cargo bench -- --planning` times the compiler instead,
//! and `cargo bench -- --overheads` the runtime.

mod cases;
mod measure;
mod overheads;
mod peers;
mod planning;
mod programs;

use std::process::ExitCode;

use accel::Cuda;
use cases::{WORKLOADS, Workload};
use measure::Outcome;
use peers::Timing;

fn main() -> ExitCode {
    bench().map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn bench() -> Outcome<()> {
    let (mut chosen, mut with_peers) = (Vec::new(), true);
    for argument in std::env::args().skip(1) {
        match WORKLOADS.iter().find(|workload| workload.name == argument) {
            Some(workload) => chosen.push(workload),
            None if argument == "--no-peers" => with_peers = false,
            None if argument == "--planning" => return planning::report(),
            None if argument == "--overheads" => return overheads::report(),
            None if argument == overheads::FIRST_RESULT => return overheads::first_result(),
            None if argument == planning::ONCE => return planning::once(),
            // Cargo passes this one.
            None if argument == "--bench" => {}
            None => {
                let known: Vec<&str> = WORKLOADS.iter().map(|workload| workload.name).collect();
                return Err(format!(
                    "{argument} is not --no-peers, --planning, --overheads or one of {known:?}"
                )
                .into());
            }
        }
    }
    if chosen.is_empty() {
        chosen.extend(WORKLOADS);
    }

    let mut ours = Vec::new();
    for workload in &chosen {
        // Opened anew each time, so that the peers find the memory free.
        let time =
            (workload.time)(&Cuda::new(0)?).map_err(|e| format!("{}: {e}", workload.name))?;
        println!("accel {} {time:.4} ms", workload.name);
        ours.push(time);
    }
    if !with_peers {
        return Ok(());
    }
    let (timings, mut problems) = peers::time(&chosen.iter().map(|w| w.name).collect::<Vec<_>>())?;
    timings.iter().for_each(|t| println!("{} {} {:.4} ms", t.peer, t.workload, t.milliseconds));
    problems.extend(table(&chosen, &ours, &timings));
    if problems.is_empty() { Ok(()) } else { Err(problems.join("\n").into()) }
}

/// Prints the table, and gives the rows that fall short.
fn table(workloads: &[&Workload], ours: &[f64], timings: &[Timing]) -> Vec<String> {
    println!("\n| Workload | accel (ms) | Best peer | Its time (ms) | Ratio | Floor |");
    println!("|---|---|---|---|---|---|");
    let (mut ratios, mut short) = (Vec::new(), Vec::new());
    for (&&Workload { name, floor, .. }, ours) in workloads.iter().zip(ours) {
        let peers = timings.iter().filter(|timing| timing.workload == name);
        let Some(best) = peers.min_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds)) else {
            short.push(format!("no peer ran {name}"));
            continue;
        };
        let (peer, theirs, ratio) = (&best.peer, best.milliseconds, best.milliseconds / ours);
        println!("| `{name}` | {ours:.4} | {peer} | {theirs:.4} | {ratio:.2} | {floor} |");
        short.extend((ratio < floor).then(|| format!("{name} is under its floor")));
        ratios.push(ratio);
    }
    if !ratios.is_empty() {
        let mean = ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64;
        println!("\nGeometric mean of the ratios: {:.2}", mean.exp());
    }
    short
}
