//! Times accel beside CUB, PyTorch, JAX and CuPy on one GPU, and prints the table of ratios.
//!
//! [`USAGE`] lists the other measurements. Each fails if a result is wrong, a peer cannot run or a
//! figure misses its bound, but only after the rest have run.

mod bare_transfers;
mod cases;
mod chart;
mod check;
mod chunks;
mod compilation;
mod cpu;
mod keys;
mod libraries;
mod measure;
mod nesting;
mod overheads;
mod peers;
mod planning;
mod programs;
mod suite;
mod sweep;
mod trial;

use std::process::ExitCode;

use cases::Selection;
use measure::{Outcome, verdict};
use trial::Steps;

const USAGE: &str = "usage: cargo bench -- ARGUMENTS, which are one of
  [--no-peers] [--no-check] [--profile] [NAME...]       the workloads, beside the peers
  --sweep [--no-check] [--profile] [FILTER...]          many shapes and types, beside a copy
  --cpu [--no-peers] [--no-check] [NAME...]             the workloads on the CPU, beside rayon or JAX
  --chunks [GIB...]                                     data beyond the GPU's memory limit
  --smoke                                               all four of those, tiny, with no GPU
  --keys                                                sorts, groups and joins of skewed keys
  --nesting                                             slices of many shapes, and skewed rows
  --overheads                                           the runtime
  --libraries                                           matmul and fft, beside bare calls
  --cpu-libraries                                       the same on the CPU
  --planning                                            the compiler
  --compilation                                         the first result of long scalar code
  --chart FILE < TABLE                                  an SVG chart of a saved table of ratios
A NAME is that of a workload, or of a suite: core, ordinary, classics, nested or gradients.";

fn main() -> ExitCode {
    bench().map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn bench() -> Outcome<()> {
    let mut steps = Steps { checks: true, times: true, profiles: false };
    let (mut names, mut with_peers, mut is_sweep, mut is_smoke) = (Vec::new(), true, false, false);
    let mut is_cpu = false;
    // `cargo bench` passes `--bench` to the binary.
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--no-peers" => with_peers = false,
            "--no-check" => steps.checks = false,
            "--profile" => steps.profiles = true,
            "--sweep" => is_sweep = true,
            "--cpu" => is_cpu = true,
            "--smoke" => is_smoke = true,
            "--chart" => return chart::write(&arguments.next().ok_or(USAGE)?),
            "--chunks" => return chunks::report(&Vec::from_iter(arguments)),
            "--keys" => return keys::report(),
            "--nesting" => return nesting::report(),
            "--libraries" => return libraries::report(),
            "--cpu-libraries" => return cpu::libraries::report(),
            "--compilation" => return compilation::report(),
            compilation::ONCE => return compilation::once(),
            "--planning" => return planning::report(),
            "--overheads" => return overheads::report(),
            overheads::FIRST_RESULT => return overheads::first_result(),
            planning::ONCE => return planning::once(),
            _ if argument.starts_with('-') => {
                return Err(format!("{argument} is not an option\n{USAGE}").into());
            }
            _ => names.push(argument),
        }
    }
    if is_smoke {
        let mut problems =
            if is_sweep { Vec::new() } else { suite::smoke(&Selection::named(&names)?) };
        if !is_sweep {
            problems.extend(cpu::smoke(&Selection::named(&names)?)?);
        }
        if is_sweep || names.is_empty() {
            problems.extend(sweep::smoke(&names)?);
        }
        if !is_sweep && names.is_empty() {
            problems.extend(chunks::smoke());
        }
        return verdict(problems);
    }
    let outcome = match is_sweep {
        _ if is_cpu => cpu::report(&Selection::named(&names)?, steps, with_peers),
        true => sweep::report(&names, steps),
        false => suite::report(&Selection::named(&names)?, steps, with_peers),
    };
    if !steps.checks {
        println!("\nNo result was checked, because of --no-check.");
    }
    outcome
}
